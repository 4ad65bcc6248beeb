"""Which rule carries out each operation."""

from collections.abc import Callable
from typing import Any

from brokerd.engine.core import Engine
from brokerd.engine.rules import access
from brokerd.engine.rules.catalog import contracts, databases, routes, services, users
from brokerd.engine.rules.dialogs import dialogs, groups, receiving
from brokerd.engine.rules.links import peers
from brokerd.engine.rules.maintenance import repairs, sweeps
from brokerd.engine.rules.transactions import prepared, transactions
from brokerd.engine.state.catalog import Named
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import operations as ops

#: A rule completes, raises a BrokerError, or raises Wait to be run again when it is woken.
Rule = Callable[[Engine, Transaction, Any], Any]


def _unreadable(engine: Engine, tx: Transaction, op: ops.Unreadable) -> None:
    raise op.error


def _guarded(rule: Rule) -> Rule:
    """The rule as its caller may use it. What the caller creates, it owns."""

    def run(engine: Engine, tx: Transaction, op: ops.Operation) -> Any:
        if tx.user is None:
            return rule(engine, tx, op)
        access.authorize(engine, tx, op)
        first = engine.instance.next_definition
        result = rule(engine, tx, op)
        for created in range(first, engine.instance.next_definition):
            engine.catalog.need(Named, created).owner_id = tx.user.id
        return result

    return run


#: For the admin, who may do anything.
ADMIN_RULES: dict[type[ops.Operation], Rule] = {
    ops.Unreadable: _unreadable,
    ops.BeginDialog: dialogs.begin_dialog,
    ops.Send: dialogs.send,
    ops.Post: dialogs.post,
    ops.Publish: dialogs.publish,
    ops.End: dialogs.end,
    ops.SetTimer: dialogs.set_timer,
    ops.Move: dialogs.move,
    ops.Receive: receiving.receive,
    ops.NextGroup: receiving.next_group,
    ops.Bury: receiving.bury,
    ops.GetState: groups.get_state,
    ops.SetState: groups.set_state,
    ops.ClaimKey: transactions.claim_key,
    ops.Savepoint: transactions.savepoint,
    ops.ReleaseSavepoint: transactions.release_savepoint,
    ops.RollbackSavepoint: transactions.rollback_savepoint,
    ops.Commit: transactions.commit,
    ops.Rollback: transactions.rollback,
    ops.CreateDatabase: databases.create_database,
    ops.AlterDatabase: databases.alter_database,
    ops.DropDatabase: databases.drop_database,
    ops.CreateMessageType: contracts.create_message_type,
    ops.AlterMessageType: contracts.alter_message_type,
    ops.DropMessageType: contracts.drop_message_type,
    ops.CreateContract: contracts.create_contract,
    ops.DropContract: contracts.drop_contract,
    ops.CreatePriority: contracts.create_priority,
    ops.AlterPriority: contracts.alter_priority,
    ops.DropPriority: contracts.drop_priority,
    ops.CreateQueue: services.create_queue,
    ops.AlterQueue: services.alter_queue,
    ops.DropQueue: services.drop_queue,
    ops.CreateService: services.create_service,
    ops.AlterService: services.alter_service,
    ops.DropService: services.drop_service,
    ops.CreateTopic: services.create_topic,
    ops.DropTopic: services.drop_topic,
    ops.Subscribe: services.subscribe,
    ops.Unsubscribe: services.unsubscribe,
    ops.CreateEventNotification: services.create_event_notification,
    ops.DropEventNotification: services.drop_event_notification,
    ops.CreateRoute: routes.create_route,
    ops.AlterRoute: routes.alter_route,
    ops.DropRoute: routes.drop_route,
    ops.AlterLink: peers.alter_link,
    ops.ResetLink: peers.reset_link,
    ops.DropLink: peers.drop_link,
    ops.Prepare: prepared.prepare_operation,
    ops.Settle: prepared.settle_operation,
    ops.InDoubt: prepared.in_doubt,
    ops.Resolve: prepared.resolve,
    ops.DropUser: users.drop_user,
    ops.Grant: users.grant,
    ops.Revoke: users.revoke,
    ops.Kill: users.kill,
    ops.Retry: repairs.retry,
    ops.Discard: repairs.discard,
    ops.Purge: repairs.purge,
    ops.AwaitSweep: sweeps.await_sweep,
}

RULES = {kind: _guarded(rule) for kind, rule in ADMIN_RULES.items()}

"""Every operation as one row: its rule, who may ask for it, and what a fault in it costs."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple, TypeVar

from brokerd.engine import internal
from brokerd.engine.core import Engine
from brokerd.engine.permissions import denied
from brokerd.engine.rules import access
from brokerd.engine.rules.catalog import (
    contracts,
    databases,
    outboxes,
    routes,
    schedules,
    services,
    tokens,
    users,
)
from brokerd.engine.rules.delivery import schemas, subscriptions
from brokerd.engine.rules.dialogs import dialogs, groups, receiving
from brokerd.engine.rules.links import peers
from brokerd.engine.rules.maintenance import repairs, sweeps
from brokerd.engine.rules.transactions import clients, intents, prepared, remainders, transactions
from brokerd.engine.state import entries
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.users import User
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

Op = TypeVar("Op", bound=ops.Operation)

#: What `execute` returns for an operation that does I/O. The runtime has a handler for each.
HANDLER: Final = object()


class Row(NamedTuple):
    #: It returns, raises a BrokerError, or raises Wait to be run again once it is woken.
    rule: Callable[[Engine, Transaction, Any], object]
    permission: Callable[[Engine, Transaction, User, Any], None] | None  # None: not even `connect`
    #: Whether it changes committed state. A fault half-way through that must end the daemon.
    is_fatal: bool


def _row(
    kind: type[Op],
    rule: Callable[[Engine, Transaction, Op], object],
    permission: Callable[[Engine, Transaction, User, Op], None] | None,
    is_fatal: bool = False,
) -> tuple[type[ops.Operation], Row]:
    return kind, Row(rule, permission, is_fatal)


def _handler(engine: Engine, tx: Transaction, op: ops.Operation) -> object:
    return HANDLER


def _unreadable(engine: Engine, tx: Transaction, op: ops.Unreadable) -> None:
    raise op.error


_FATAL: Final = True
_admin, _anyone, _create, _change = access.admin, access.anyone, access.create, access.change

# fmt: off
OPERATIONS = dict([
    _row(ops.Unreadable, _unreadable, None),

    _row(ops.BeginDialog, dialogs.begin_dialog, access.open_dialog),
    _row(ops.Post, dialogs.post, access.open_dialog),
    _row(ops.Withdraw, dialogs.withdraw, access.withdraw),
    _row(ops.Publish, dialogs.publish, access.publish),
    _row(ops.Send, dialogs.send, access.send),
    _row(ops.End, dialogs.end, access.use_dialog),
    _row(ops.SetTimer, dialogs.set_timer, access.use_dialog),
    _row(ops.Move, dialogs.move, access.use_dialog),
    _row(ops.Receive, receiving.receive, access.read),
    _row(ops.NextGroup, receiving.next_group, access.read),
    _row(ops.Bury, receiving.bury, _anyone),
    _row(ops.GetState, groups.get_state, access.use_state),
    _row(ops.SetState, groups.set_state, access.use_state),

    _row(ops.ClaimKey, transactions.claim_key, _anyone),
    _row(ops.Savepoint, transactions.savepoint, _anyone),
    _row(ops.ReleaseSavepoint, transactions.release_savepoint, _anyone),
    _row(ops.RollbackSavepoint, transactions.rollback_savepoint, _anyone),
    _row(ops.Commit, transactions.commit, _anyone, _FATAL),
    _row(ops.Rollback, transactions.rollback, None, _FATAL),
    # Settling needs the marker table's random identity, which only its readers know.
    _row(ops.Prepare, prepared.prepare, _anyone, _FATAL),
    _row(ops.Settle, prepared.settle, _anyone, _FATAL),
    _row(ops.InDoubt, prepared.in_doubt, _anyone),
    _row(ops.Resolve, prepared.resolve, _admin, _FATAL),

    _row(ops.CreateDatabase, databases.create_database, access.create_database, _FATAL),
    _row(ops.AlterDatabase, databases.alter_database, _admin, _FATAL),
    _row(ops.DropDatabase, databases.drop_database, _admin, _FATAL),
    _row(ops.CreateMessageType, contracts.create_message_type,
         _create(entries.MessageType), _FATAL),
    _row(ops.AlterMessageType, contracts.alter_message_type, _change(entries.MessageType), _FATAL),
    _row(ops.DropMessageType, contracts.drop_message_type, _change(entries.MessageType), _FATAL),
    _row(ops.CreateContract, contracts.create_contract, _create(entries.Contract), _FATAL),
    _row(ops.AlterContract, contracts.alter_contract, _change(entries.Contract), _FATAL),
    _row(ops.DropContract, contracts.drop_contract, _change(entries.Contract), _FATAL),
    _row(ops.CreatePriority, contracts.create_priority, _create(entries.Priority), _FATAL),
    _row(ops.AlterPriority, contracts.alter_priority, _change(entries.Priority), _FATAL),
    _row(ops.DropPriority, contracts.drop_priority, _change(entries.Priority), _FATAL),
    _row(ops.CreateQueue, services.create_queue, _create(entries.Queue), _FATAL),
    _row(ops.AlterQueue, services.alter_queue, _change(entries.Queue), _FATAL),
    _row(ops.DropQueue, services.drop_queue, _change(entries.Queue), _FATAL),
    _row(ops.CreateService, services.create_service, access.create_service, _FATAL),
    _row(ops.AlterService, services.alter_service, access.alter_service, _FATAL),
    _row(ops.DropService, services.drop_service, _change(entries.Service), _FATAL),
    _row(ops.CreateTopic, services.create_topic, _create(entries.Topic), _FATAL),
    _row(ops.DropTopic, services.drop_topic, _change(entries.Topic), _FATAL),
    _row(ops.Subscribe, services.subscribe, access.subscribe, _FATAL),
    _row(ops.Unsubscribe, services.unsubscribe, access.subscribe, _FATAL),
    _row(ops.CreateEventNotification, services.create_event_notification,
         _create(entries.EventNotification), _FATAL),
    _row(ops.DropEventNotification, services.drop_event_notification,
         _change(entries.EventNotification), _FATAL),
    _row(ops.CreateRoute, routes.create_route, _create(entries.Route), _FATAL),
    _row(ops.AlterRoute, routes.alter_route, _change(entries.Route), _FATAL),
    _row(ops.DropRoute, routes.drop_route, _change(entries.Route), _FATAL),
    _row(ops.CreateSchedule, schedules.create_schedule, access.schedule, _FATAL),
    _row(ops.AlterSchedule, schedules.alter_schedule, access.schedule, _FATAL),
    _row(ops.DropSchedule, schedules.drop_schedule, _change(entries.Schedule), _FATAL),

    _row(ops.RegisterOutbox, outboxes.register_outbox, access.use_outbox, _FATAL),
    _row(ops.DropOutbox, outboxes.drop_outbox, access.use_outbox, _FATAL),
    _row(ops.GetReceipt, outboxes.get_receipt, access.use_outbox),
    _row(ops.SetReceipt, outboxes.set_receipt, access.use_outbox),
    _row(ops.ReportOutbox, outboxes.report_outbox, access.use_outbox, _FATAL),

    _row(ops.InviteLink, _handler, _admin),
    _row(ops.JoinLink, _handler, _admin),
    _row(ops.CreateLink, _handler, _admin),
    _row(ops.Certificate, _handler, _admin),
    _row(ops.RotateKey, _handler, _admin),
    _row(ops.AlterLink, peers.alter_link, _admin, _FATAL),
    _row(ops.ResetLink, peers.reset_link, _admin, _FATAL),
    _row(ops.DropLink, peers.drop_link, _admin, _FATAL),

    _row(ops.CreateUser, _handler, _admin),
    _row(ops.AlterUser, _handler, access.change_password),
    _row(ops.DropUser, users.drop_user, _admin, _FATAL),
    _row(ops.CreateToken, tokens.create_token, _admin, _FATAL),
    _row(ops.RevokeToken, tokens.revoke_token, _admin, _FATAL),
    _row(ops.Grant, users.grant, access.grant, _FATAL),
    _row(ops.Revoke, users.revoke, access.grant, _FATAL),

    _row(ops.Tsql, _handler, _anyone),  # each statement is checked by itself
    _row(ops.View, _handler, _anyone),  # a view leaves out the rows that the user may not see
    _row(ops.Peek, _handler, access.read),
    _row(ops.Find, _handler, access.search),
    _row(ops.Causes, _handler, access.search),
    _row(ops.Status, _handler, access.monitor),
    _row(ops.Diagnose, _handler, access.monitor),
    _row(ops.Backup, _handler, _admin),
    _row(ops.ReadBackup, _handler, _admin),
    _row(ops.SwitchPrimary, _handler, _admin),
    _row(ops.Kill, users.kill, _admin, _FATAL),
    _row(ops.Retry, repairs.retry, access.repair, _FATAL),
    _row(ops.Discard, repairs.discard, access.repair, _FATAL),
    _row(ops.Repair, _handler, access.search),
    _row(ops.Redirect, repairs.redirect, access.redirect, _FATAL),
    _row(ops.Purge, repairs.purge, access.purge, _FATAL),
    _row(ops.AwaitSweep, sweeps.await_sweep, _anyone),

    _row(internal.Abort, transactions.abort, None, _FATAL),
    _row(internal.RollbackTo, transactions.rollback_to, None, _FATAL),
    _row(internal.JoinSends, lambda engine, tx, op: intents.join_sends(tx), None),
    _row(internal.NoteCommit,
         lambda engine, tx, op: clients.note_commit(engine, op.client, op.slot, op.number), None),
    _row(internal.PrepareTables, prepared.prepare, _anyone, _FATAL),
    _row(internal.AwaitRemainder, remainders.await_remainder, None),
    _row(internal.NoteTableCommits, databases.note_table_commits, None),
    _row(internal.NoteTableChanges, subscriptions.note_changes, None, _FATAL),
    _row(internal.SubscribeToQuery, subscriptions.subscribe, subscriptions.authorize, _FATAL),
    _row(internal.EndSubscriptions, subscriptions.end, _anyone, _FATAL),
    _row(internal.GetOutcome, transactions.get_outcome, _anyone),
    _row(internal.SetOutcome, transactions.set_outcome, _anyone),
    _row(internal.RepairSome, repairs.repair_some, None, _FATAL),
    _row(internal.LockTables, transactions.lock_tables, None),
    _row(internal.CheckSchema,
         lambda engine, tx, op: schemas.require_usable(engine, tx, "valid_xml", op.schema),
         access.define),
    _row(internal.RevokeAll, users.revoke_all, _admin, _FATAL),
    _row(internal.SetOwner, users.set_owner, None, _FATAL),
    _row(internal.ActivateProcedure, services.activate_procedure, None, _FATAL),
])
# fmt: on


def execute(engine: Engine, tx: Transaction, op: ops.Operation) -> object:
    """Run the operation as `tx.user` in `tx.database`. What a user creates, that user owns."""
    if tx.database.dropped:
        databases.check_dropped(tx, op)
    if tx.underway is not None:
        (started, go_on), tx.underway = tx.underway, None
        if started is op:  # it has made intents already, so it is not authorised again
            return go_on()
    rule, user = OPERATIONS[type(op)].rule, tx.user
    if user is None:
        return rule(engine, tx, op)
    authorize(engine, tx, op)
    first = engine.instance.next_definition
    result = rule(engine, tx, op)
    for created in range(first, engine.instance.next_definition):
        engine.catalog.need(entries.Named, created).owner_id = user.id
    return result


def authorize(engine: Engine, tx: Transaction, op: ops.Operation) -> None:
    permission, user = OPERATIONS[type(op)].permission, tx.user
    if user is None or user.is_admin or permission is None:
        return
    try:
        if not (user.has("connect", tx.database.id) or tx.database.dropped):  # its grants are gone
            raise denied(user, "connect", f"to {tx.database}")
        permission(engine, tx, user, op)
    except errors.PermissionDenied:
        user.denied_at = engine.now
        raise

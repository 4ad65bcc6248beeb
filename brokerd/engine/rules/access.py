"""Who may do what. An operation that is not in `_CHECKS` is for admins alone.

A refusal does not say whether the object exists.
"""

import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from brokerd.engine.core import Engine
from brokerd.engine.rules.dialogs import groups
from brokerd.engine.state.catalog import Database, Named, Names, Queue, Service, quote
from brokerd.engine.state.entities import DeadLetter, Endpoint
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.users import User
from brokerd_protocol import errors
from brokerd_protocol import operations as ops


def may_connect(user: User | None, database: Database) -> bool:
    return user is None or user.is_admin or user.has("connect", database.id)


def may_monitor(user: User | None) -> bool:
    return user is None or user.is_admin or user.has("monitor", 0)


def may_define(user: User | None, database: Database) -> bool:
    return user is None or user.is_admin or user.has("define", database.id)


def may_receive(user: User | None, database: Database, queue: Queue | None) -> bool:
    """With no queue: whether it may receive on all of them."""
    if user is None or user.is_admin:
        return True
    return user.has("receive", database.id, queue.id if queue else None) or user.owns(queue)


def may_send(engine: Engine, user: User, home: Database, name: str, broker: bytes | None) -> bool:
    """A service elsewhere, or not yet created, needs the grant in the sender's database."""
    service = engine.catalog.find_service(home, name, broker)
    database = home if service is None else service.database
    return user.is_admin or user.has("send", database.id, name) or user.owns(service)


def may_read(user: User | None, database: Database, letter: DeadLetter) -> bool:
    """A dead letter belongs to whichever of its two services is in the database that lists it."""
    names = [letter.from_service] if letter.from_database_id == database.id else []
    if not letter.link or not letter.from_database_id:
        names.append(letter.to_service)
    queues = [service.queue for name in names if (service := database.services.get(name))]
    return any(may_receive(user, database, queue) for queue in (*queues, None))


def authorize(engine: Engine, tx: Transaction, op: ops.Operation) -> None:
    user = tx.user
    if user is None or user.is_admin or isinstance(op, ops.Rollback | ops.Unreadable):
        return
    try:
        if not user.has("connect", tx.database.id):
            raise denied(user, "connect", f"to {tx.database}")
        _CHECKS.get(type(op), _nobody)(engine, tx, user, op)
    except errors.PermissionDenied:
        user.denied_at = engine.now
        raise


def denied(user: User, permission: str, what: str, *scope: str) -> errors.PermissionDenied:
    """`scope` is the rest of the command that would grant it, as far as the caller may know it."""
    cause = f"The {user} lacks the permission {permission!r} {what}."
    cure = shlex.join(["brokerd", "grant", permission, *scope, "--to", user.name])
    if not user.id:  # an activated reader, which no grant can name
        return errors.PermissionDenied(f"{cause} Its token is good only for its own queue.")
    if permission != "admin":  # which is no cure to suggest
        user.last_denial = cause, cure
    return errors.PermissionDenied(f"{cause} An admin can give it: {cure}")


def _nobody(engine: Engine, tx: Transaction, user: User, op: Any) -> None:
    raise denied(user, "admin", "on this daemon")


def _find(names: Names[Any], name: str) -> Any:
    with suppress(errors.BrokerError):
        return names.need(name)
    return None


def _need_queue(
    tx: Transaction, user: User, queue: Queue | None, what: str, name: str = "QUEUE"
) -> None:
    if not may_receive(user, tx.database, queue):
        raise denied(user, "receive", what, "--queue", name[:256])


def _need_service(tx: Transaction, user: User, name: str) -> None:
    service: Service | None = tx.database.services.get(name)
    _need_queue(
        tx, user, service.queue if service else None, f"on the queue of service {quote(name)}"
    )


def _need_send(engine: Engine, tx: Transaction, user: User, name: str, broker: Any) -> None:
    if not may_send(engine, user, tx.database, name, broker):
        raise denied(user, "send", f"on service {quote(name)}", "--service", name[:256])


def _need_dialog(engine: Engine, tx: Transaction, user: User, handle: bytes) -> Endpoint | None:
    endpoint = engine.cache.endpoint(handle)
    if endpoint is None or endpoint.service.database is not tx.database:
        return None  # the rule says that there is no such dialog
    _need_queue(tx, user, endpoint.service.queue, "on the queue of that dialog")
    return endpoint


def _anyone(engine: Engine, tx: Transaction, user: User, op: Any) -> None:
    pass


def _open(engine: Engine, tx: Transaction, user: User, op: ops.BeginDialog | ops.Post) -> None:
    _need_service(tx, user, op.from_service)
    _need_send(engine, tx, user, op.to_service, op.broker_instance)


def _publish(engine: Engine, tx: Transaction, user: User, op: ops.Publish) -> None:
    _need_service(tx, user, op.from_service)
    if not (
        user.has("send", tx.database.id, op.topic) or user.owns(tx.database.topics.get(op.topic))
    ):
        raise denied(user, "send", f"on topic {quote(op.topic)}", "--service", op.topic[:256])


def _send(engine: Engine, tx: Transaction, user: User, op: ops.Send) -> None:
    for handle in op.dialogs:
        endpoint = _need_dialog(engine, tx, user, handle)
        if endpoint is not None and endpoint.is_initiator:  # a target may always answer
            broker = None if endpoint.peer_id else endpoint.far_broker or endpoint.broker_instance
            _need_send(engine, tx, user, endpoint.far_service, broker)


def _on_dialog(engine: Engine, tx: Transaction, user: User, op: Any) -> None:
    _need_dialog(engine, tx, user, op.dialog)


def _read(engine: Engine, tx: Transaction, user: User, op: Any) -> None:
    if op.queue is not None:
        queue = _find(tx.database.queues, op.queue)
        _need_queue(tx, user, queue, f"on queue {quote(op.queue)}", op.queue)
    elif op.dialog is not None:
        _need_dialog(engine, tx, user, op.dialog)
    user.has_received |= not isinstance(op, ops.Peek)


def _state(engine: Engine, tx: Transaction, user: User, op: ops.GetState | ops.SetState) -> None:
    if op.service is not None:
        _need_service(tx, user, op.service)
    elif isinstance(op.group, bytes) and (group := groups.existing(engine, tx, op.group)):
        _need_queue(tx, user, group.service.queue, "on the queue of that group")


def _monitor(engine: Engine, tx: Transaction, user: User, op: Any) -> None:
    if not may_monitor(user):
        raise denied(user, "monitor", "on this daemon")


def _define(engine: Engine, tx: Transaction, user: User, op: Any) -> None:
    if not may_define(user, tx.database):
        raise denied(user, "define", f"in {tx.database}")


def _change(names: str, field: str = "name") -> Callable[[Engine, Transaction, User, Any], None]:
    def check(engine: Engine, tx: Transaction, user: User, op: Any) -> None:
        entry: Named | None = _find(getattr(tx.database, names), getattr(op, field))
        if not user.owns(entry):
            _define(engine, tx, user, op)

    return check


def _create_service(engine: Engine, tx: Transaction, user: User, op: ops.CreateService) -> None:
    _define(engine, tx, user, op)
    if queue := _find(tx.database.queues, op.queue or op.name):
        _need_queue(tx, user, queue, f"on {queue}")


def _alter_service(engine: Engine, tx: Transaction, user: User, op: ops.AlterService) -> None:
    _change("services")(engine, tx, user, op)
    if op.queue is not None:  # or its messages could be moved to where the user can read them
        _need_service(tx, user, op.name)
        _need_queue(tx, user, _find(tx.database.queues, op.queue), f"on queue {quote(op.queue)}")


def _repair(engine: Engine, tx: Transaction, user: User, op: ops.Retry | ops.Discard) -> None:
    letter = engine.dead_letters.get(op.id)
    if letter is not None and may_read(user, tx.database, letter):
        return
    handle = None if letter else engine.cache.owner_of_message(op.id)
    if handle is None or _need_dialog(engine, tx, user, handle) is None:
        _need_queue(tx, user, None, "on the queue of that message")


def _purge(engine: Engine, tx: Transaction, user: User, op: ops.Purge) -> None:
    if op.service is not None:
        _need_service(tx, user, op.service)
    else:
        queue = None if op.queue is None else _find(tx.database.queues, op.queue)
        _need_queue(tx, user, queue, "on what it would purge")


def _grant(engine: Engine, tx: Transaction, user: User, op: ops.Granting) -> None:
    """An owner shares its own queue, service or topic with other users."""
    database, name = tx.database, op.service or ""
    entry = database.queues.get(op.queue) if op.queue else database.services.get(name)
    if op.to not in engine.users or not user.owns(entry or database.topics.get(name)):
        raise denied(user, "admin", "on this daemon")


def _own_password(engine: Engine, tx: Transaction, user: User, op: ops.AlterUser) -> None:
    if op.name != user.name or engine.users.get(op.name) is not user:
        raise denied(user, "admin", "on this daemon")


def _kinds(check: Any, *kinds: type[ops.Operation]) -> dict[type[ops.Operation], Any]:
    return dict.fromkeys(kinds, check)


_CHECKS: dict[type[ops.Operation], Callable[[Engine, Transaction, User, Any], None]] = {
    **_kinds(_anyone, ops.Commit, ops.Savepoint, ops.ReleaseSavepoint, ops.RollbackSavepoint),
    **_kinds(
        _anyone, ops.ClaimKey, ops.Bury, ops.AwaitSweep, ops.View
    ),  # a view filters its own rows
    # A marker table's random identity is known only to those who can read that table.
    **_kinds(_anyone, ops.Prepare, ops.Settle, ops.InDoubt),
    ops.Tsql: _anyone,  # each of its statements is checked
    **_kinds(_open, ops.BeginDialog, ops.Post),
    ops.Publish: _publish,
    ops.Send: _send,
    **_kinds(_on_dialog, ops.End, ops.SetTimer, ops.Move),
    **_kinds(_read, ops.Receive, ops.NextGroup, ops.Peek),
    **_kinds(_state, ops.GetState, ops.SetState),
    **_kinds(_monitor, ops.Status, ops.Diagnose),
    **_kinds(_define, ops.CreateMessageType, ops.CreateContract, ops.CreateQueue, ops.CreateTopic),
    **_kinds(_define, ops.CreatePriority, ops.CreateRoute, ops.CreateEventNotification),
    ops.CreateService: _create_service,
    ops.AlterService: _alter_service,
    ops.DropService: _change("services"),
    **_kinds(_change("message_types"), ops.AlterMessageType, ops.DropMessageType),
    ops.DropContract: _change("contracts"),
    **_kinds(_change("queues"), ops.AlterQueue, ops.DropQueue),
    **_kinds(_change("priorities"), ops.AlterPriority, ops.DropPriority),
    **_kinds(_change("routes"), ops.AlterRoute, ops.DropRoute),
    ops.DropTopic: _change("topics"),
    **_kinds(_change("topics", "topic"), ops.Subscribe, ops.Unsubscribe),
    ops.DropEventNotification: _change("notifications"),
    **_kinds(_repair, ops.Retry, ops.Discard),
    ops.Purge: _purge,
    **_kinds(_grant, ops.Grant, ops.Revoke),
    ops.AlterUser: _own_password,
}

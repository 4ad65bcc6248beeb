"""The permission checks that the rows of `operations.py` name. Admins are never checked.

A refusal does not say whether the object exists.
"""

import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from typing import Any, Protocol, TypeVar

from brokerd.engine.core import Engine
from brokerd.engine.permissions import (
    denied,
    may_connect,
    may_define,
    may_monitor,
    may_read,
    may_receive,
    may_send,
)
from brokerd.engine.rules.dialogs import groups
from brokerd.engine.state.entities import Endpoint
from brokerd.engine.state.entries import (
    Contract,
    EventNotification,
    Named,
    Names,
    Queue,
    Schedule,
    Service,
    Topic,
    quote,
)
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.users import User
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

N = TypeVar("N", bound=Named)


class _Naming(Protocol):
    name: str


def admin(engine: Engine, tx: Transaction, user: User, op: object) -> None:
    raise denied(user, "admin", "on this daemon")


def _need_queue(
    tx: Transaction, user: User, queue: Queue | None, what: str, name: str = "QUEUE"
) -> None:
    if not may_receive(user, tx.database, queue):
        raise denied(user, "receive", what, "--queue", name[:256])


def _need_some_queue(tx: Transaction, user: User, what: str) -> None:
    is_granted = any(one[:2] == ("receive", tx.database.id) for one in user.grants)
    if not (is_granted or any(map(user.owns, tx.database.queues.values()))):
        _need_queue(tx, user, None, what)


def _need_service(tx: Transaction, user: User, name: str) -> None:
    service: Service | None = tx.database.services.get(name)
    _need_queue(
        tx, user, service.queue if service else None, f"on the queue of service {quote(name)}"
    )


def _need_send(
    engine: Engine, tx: Transaction, user: User, name: str, broker: bytes | None
) -> None:
    if not may_send(engine, user, tx.database, name, broker):
        raise denied(user, "send", f"on service {quote(name)}", "--service", name[:256])


def _need_dialog(engine: Engine, tx: Transaction, user: User, handle: bytes) -> Endpoint | None:
    endpoint = engine.cache.endpoint(handle)
    if endpoint is None or endpoint.service.database is not tx.database:
        return None  # the operation's rule will refuse the unknown dialog
    _need_queue(tx, user, endpoint.service.queue, "on the queue of that dialog")
    return endpoint


def anyone(engine: Engine, tx: Transaction, user: User, op: object) -> None:
    pass


def open_dialog(
    engine: Engine, tx: Transaction, user: User, op: ops.BeginDialog | ops.Post
) -> None:
    _need_service(tx, user, op.from_service)
    _need_send(engine, tx, user, op.to_service, op.broker_instance)


def withdraw(engine: Engine, tx: Transaction, user: User, op: ops.Withdraw) -> None:
    _need_service(tx, user, op.from_service)


def publish(engine: Engine, tx: Transaction, user: User, op: ops.Publish) -> None:
    _need_service(tx, user, op.from_service)
    if not (
        user.has("send", tx.database.id, op.topic) or user.owns(tx.database.topics.get(op.topic))
    ):
        raise denied(user, "send", f"on topic {quote(op.topic)}", "--service", op.topic[:256])


def send(engine: Engine, tx: Transaction, user: User, op: ops.Send) -> None:
    if len(op.dialogs) > 1:
        engine.cache.prefetch(op.dialogs)
    for handle in op.dialogs:
        endpoint = _need_dialog(engine, tx, user, handle)
        if endpoint is not None and endpoint.is_initiator:  # a target may always answer
            broker = None if endpoint.peer_id else endpoint.far_broker or endpoint.broker_instance
            _need_send(engine, tx, user, endpoint.far_service, broker)


def use_dialog(
    engine: Engine, tx: Transaction, user: User, op: ops.End | ops.SetTimer | ops.Move
) -> None:
    _need_dialog(engine, tx, user, op.dialog)


def read(
    engine: Engine, tx: Transaction, user: User, op: ops.Receive | ops.NextGroup | ops.Peek
) -> None:
    if op.queue is not None:
        queue = _find(tx.database.queues, op.queue)
        _need_queue(tx, user, queue, f"on queue {quote(op.queue)}", op.queue)
    elif isinstance(op, ops.Receive) and op.dialog is not None:
        _need_dialog(engine, tx, user, op.dialog)
    user.has_received |= not isinstance(op, ops.Peek)


def use_state(engine: Engine, tx: Transaction, user: User, op: ops.GetState | ops.SetState) -> None:
    if op.service is not None:
        _need_service(tx, user, op.service)
    elif isinstance(op.group, bytes) and (group := groups.existing(engine, tx, op.group)):
        _need_queue(tx, user, group.service.queue, "on the queue of that group")


def monitor(engine: Engine, tx: Transaction, user: User, op: object) -> None:
    if not may_monitor(user):
        raise denied(user, "monitor", "on this daemon")


def define(engine: Engine, tx: Transaction, user: User, op: object) -> None:
    if not may_define(user, tx.database):
        raise denied(user, "define", f"in {tx.database}")


def change(kind: type[Named]) -> Callable[[Engine, Transaction, User, _Naming], None]:
    """The check for altering or dropping an object, which its owner may also do."""

    def check(engine: Engine, tx: Transaction, user: User, op: _Naming) -> None:
        if not user.owns(_find(tx.database.names[kind], op.name)):
            define(engine, tx, user, op)

    return check


def subscribe(
    engine: Engine, tx: Transaction, user: User, op: ops.Subscribe | ops.Unsubscribe
) -> None:
    topic = tx.database.topics.get(op.topic)
    is_local = isinstance(op, ops.Subscribe) and op.link is None
    if is_local and topic and op.service in topic.subscribers and _may_use(engine, user, topic):
        return  # it would change nothing
    if not user.owns(topic):
        define(engine, tx, user, op)


def create(kind: type[Named]) -> Callable[[Engine, Transaction, User, _Naming], None]:
    """The check for creating an object, which a program may repeat each time that it starts."""

    def check(engine: Engine, tx: Transaction, user: User, op: _Naming) -> None:
        if not _is_repeat(engine, user, tx.database.names[kind].get(op.name), op):
            define(engine, tx, user, op)

    return check


def create_database(engine: Engine, tx: Transaction, user: User, op: ops.CreateDatabase) -> None:
    database = engine.catalog.databases.get(op.name)
    if database is None or not may_connect(user, database):
        admin(engine, tx, user, op)


def _is_repeat(engine: Engine, user: User, entry: Named | None, op: Any) -> bool:
    """Whether the object is just as the operation would create it, and the user may use it."""
    if entry is None or not (user.owns(entry) or _may_use(engine, user, entry)):
        return False
    if isinstance(entry, Contract):
        return entry.agrees(op.types)
    given = ((field.name, getattr(op, field.name)) for field in fields(op))
    return all(value is None or _agrees(getattr(entry, name, None), value) for name, value in given)


def _agrees(stored: object, given: object) -> bool:
    if isinstance(stored, Named):
        return stored.name == given
    if isinstance(stored, tuple) and isinstance(given, list):
        return set(stored) == set(given)
    return stored == given or (stored is None and given in ("", "ANY"))  # which unset an option


def _may_use(engine: Engine, user: User, entry: Named) -> bool:
    """Whoever may connect uses the database's types, contracts, priorities and routes."""
    database = entry.database
    if isinstance(entry, Schedule):
        return may_receive(user, database, database.services[entry.from_service].queue)
    if isinstance(entry, Service | Topic) and user.has("send", database.id, entry.name):
        return True
    if isinstance(entry, Topic):
        queues = (database.services[name].queue for name in entry.subscribers)
        return any(may_receive(user, database, queue) for queue in queues)
    if isinstance(entry, Service | EventNotification):
        return may_receive(user, database, entry.queue)
    return not isinstance(entry, Queue) or may_receive(user, database, entry)


def schedule(engine: Engine, tx: Transaction, user: User, op: ops.ScheduleOptions) -> None:
    """Whoever defines a schedule must be allowed its posts."""
    before = tx.database.schedules.get(op.name)
    if isinstance(op, ops.AlterSchedule):
        change(Schedule)(engine, tx, user, op)
        before = _find(tx.database.schedules, op.name)
    elif _is_repeat(engine, user, before, op):
        return
    else:
        define(engine, tx, user, op)
    _need_service(tx, user, op.from_service or (before.from_service if before else ""))
    _need_send(engine, tx, user, op.to_service or (before.to_service if before else ""), None)


def use_outbox(engine: Engine, tx: Transaction, user: User, op: _Naming) -> None:
    """An outbox belongs to the user of its first relay."""
    outbox = tx.database.outboxes.get(op.name)
    if isinstance(op, ops.RegisterOutbox) and op.owner is not None:
        admin(engine, tx, user, op)
    if outbox is None:
        _need_some_queue(tx, user, "on the queue of a service to send from")
    elif not user.owns(outbox):
        raise errors.PermissionDenied(
            f"The {outbox} belongs to another user. An admin can hand it over: "
            + shlex.join(["brokerd", "outbox", "adopt", "--owner", user.name])
        )


def create_service(engine: Engine, tx: Transaction, user: User, op: ops.CreateService) -> None:
    if _is_repeat(engine, user, tx.database.services.get(op.name), op):
        return
    define(engine, tx, user, op)
    if queue := _find(tx.database.queues, op.queue or op.name):
        _need_queue(tx, user, queue, f"on {queue}")


def alter_service(engine: Engine, tx: Transaction, user: User, op: ops.AlterService) -> None:
    change(Service)(engine, tx, user, op)
    if op.queue is not None:  # otherwise it could move messages to a queue that it can read
        _need_service(tx, user, op.name)
        _need_queue(tx, user, _find(tx.database.queues, op.queue), f"on queue {quote(op.queue)}")


def repair(engine: Engine, tx: Transaction, user: User, op: ops.Retry | ops.Discard) -> None:
    letter = engine.dead_letters.get(op.id)
    if letter is not None and may_read(user, tx.database, letter):
        return
    handle = None if letter else engine.cache.owner_of_message(op.id)
    if handle is None or _need_dialog(engine, tx, user, handle) is None:
        _need_queue(tx, user, None, "on the queue of that message")


def purge(engine: Engine, tx: Transaction, user: User, op: ops.Purge) -> None:
    if op.service is not None:
        _need_service(tx, user, op.service)
    else:
        queue = None if op.queue is None else _find(tx.database.queues, op.queue)
        _need_queue(tx, user, queue, "on what it would purge")


def redirect(engine: Engine, tx: Transaction, user: User, op: ops.Redirect) -> None:
    _need_send(engine, tx, user, op.new, None)
    _need_some_queue(tx, user, "on the queue of a service that sends")


def search(engine: Engine, tx: Transaction, user: User, op: ops.Searching) -> None:
    """A search leaves out what the user may not see. A monitor may look, and not repair."""
    if may_monitor(user) and not isinstance(op, ops.Repair):
        return
    if op.queue is None:
        _need_some_queue(tx, user, "on any queue")
    else:
        queue = _find(tx.database.queues, op.queue)
        _need_queue(tx, user, queue, f"on queue {quote(op.queue)}", op.queue)


def grant(engine: Engine, tx: Transaction, user: User, op: ops.Granting) -> None:
    """An owner shares its own queue, service or topic with other users."""
    database, name = tx.database, op.service or ""
    entry = database.queues.get(op.queue) if op.queue else database.services.get(name)
    if op.to not in engine.users or not user.owns(entry or database.topics.get(name)):
        raise denied(user, "admin", "on this daemon")


def change_password(engine: Engine, tx: Transaction, user: User, op: ops.AlterUser) -> None:
    if op.name != user.name or engine.users.get(op.name) is not user:
        raise denied(user, "admin", "on this daemon")


def _find(names: Names[N], name: str) -> N | None:
    with suppress(errors.BrokerError):  # an ambiguous name
        return names.find(name)
    return None

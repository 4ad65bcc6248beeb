"""Views of who is doing what: users, transactions and activated readers."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from uuid import UUID

from brokerd.admin.views.base import EngineView, View, moment, uuid
from brokerd.engine import queries
from brokerd.engine.core import Engine
from brokerd.engine.state.entries import Database, OutboxTable, Queue
from brokerd.engine.state.monitors import ActivatedReader, Monitor
from brokerd.engine.state.prepared import Prepared
from brokerd.engine.state.subscriptions import QuerySubscription
from brokerd.engine.state.transaction import LockKey, Take, Transaction
from brokerd.engine.state.users import ADMIN, Token, User, sid_of

_LOCKS_SHOWN = 20


class _Grant(NamedTuple):
    user: User
    permission: str
    database: Database | None
    queue: Queue | None
    service: str | None


def describe_lock(engine: Engine, key: LockKey) -> str:
    if not isinstance(key, bytes):
        return f"key {str(key).partition('/')[2] or key}"
    group = engine.cache.groups.get(key)
    name = UUID(bytes=key) if group is None or group.name is None else group.name
    return f"group {name}" + ("" if group is None else f" of {group.service.name}")


def _locks(engine: Engine, tx: Transaction) -> list[str]:
    return [describe_lock(engine, key) for key in tx.locks[:_LOCKS_SHOWN]]


def _blocker(engine: Engine, tx: Transaction) -> int | None:
    holder = engine.locks.blocker_of(tx)
    return None if holder is None or holder is tx else queries.number_of(engine, holder)


def _grants(engine: Engine) -> Iterable[_Grant]:
    for user in engine.users.values():
        for permission, database_id, target in user.grants:
            database = engine.catalog.get(Database, database_id)
            queue = engine.catalog.get(Queue, target) if isinstance(target, int) else None
            if bool(database) == bool(database_id) and bool(queue) == isinstance(target, int):
                service = target if isinstance(target, str) else None
                yield _Grant(user, permission, database, queue, service)


VIEWS: dict[str, View[Any]] = {
    "users": EngineView[User](
        lambda engine: engine.users.values(),
        name=lambda _, user: user.name,
        principal_id=lambda _, user: user.id,
        is_admin=lambda _, user: user.is_admin,
    ),
    "tokens": EngineView[Token](
        lambda engine: engine.catalog.tokens.values(),
        name=lambda _, token: token.name,
        user=lambda engine, token: getattr(engine.catalog.get(User, token.user_id), "name", ADMIN),
        database=lambda engine, token: engine.catalog.need(Database, token.home_id).name,
        created_at=lambda _, token: moment(token.created_at),
        expires_at=lambda _, token: moment(token.expires_at),
    ),
    "grants": EngineView[_Grant](
        _grants,
        user=lambda _, grant: grant.user.name,
        permission=lambda _, grant: grant.permission,
        database=lambda _, grant: grant.database and grant.database.name,
        queue=lambda _, grant: grant.queue and grant.queue.name,
        service=lambda _, grant: grant.service,
    ),
    "outboxes": EngineView[OutboxTable](
        lambda engine: list(engine.catalog.outboxes),
        name=lambda _, outbox: outbox.name,
        database=lambda _, outbox: outbox.database.name,
        place=lambda _, outbox: outbox.place,
        user=lambda engine, outbox: getattr(
            engine.catalog.get(User, outbox.owner_id), "name", ADMIN
        ),
        pending=lambda _, outbox: outbox.report and outbox.report.pending,
        refused=lambda _, outbox: outbox.report and outbox.report.refused,
        oldest_age=lambda _, outbox: outbox.report and outbox.report.oldest_age,
        reported_at=lambda _, outbox: outbox.report and moment(outbox.report.at),
        last_error=lambda _, outbox: outbox.report and outbox.report.error,
    ),
    "transactions": EngineView[Transaction](
        lambda engine: [tx for tx in queries.open_transactions(engine) if tx.locks or tx.wanted],
        id=queries.number_of,
        user=lambda _, tx: ADMIN if tx.login is None else tx.login.name,
        client=lambda _, tx: tx.client and tx.client.address,
        database=lambda _, tx: tx.home.name,
        state=lambda _, tx: "prepared" if tx.owner is None else "waiting" if tx.watched else "open",
        locked_since=lambda _, tx: moment(tx.locked_at),
        locks=_locks,
        blocked_by=_blocker,
        received=lambda _, tx: sum(i.last - i.first + 1 for i in tx.intents if isinstance(i, Take)),
        sent=lambda _, tx: tx.overlay.sent_count,
        waits_for=lambda engine, tx: tx.wanted and describe_lock(engine, tx.wanted),
    ),
    "prepared_transactions": EngineView[Prepared](
        lambda engine: engine.prepared.values(),
        id=lambda _, entry: uuid(entry.marker),
        database=lambda _, entry: entry.tx.database.name,
        marker_table=lambda _, entry: uuid(entry.table),
        prepared_at=lambda _, entry: moment(entry.prepared_at),
        is_orphan=queries.is_orphan,
        locks=lambda engine, entry: _locks(engine, entry.tx),
        place=lambda _, entry: entry.place,
    ),
    "dm_qn_subscriptions": EngineView[QuerySubscription](
        lambda engine: engine.subscriptions.by_purpose.values(),
        id=lambda _, one: queries.subscription_number(one),
        database_id=lambda _, one: one.database_id,
        sid=lambda _, one: sid_of(one.user_id),
        object_id=lambda _, one: one.tables[0],
        created=lambda _, one: moment(one.created_at),
        timeout=lambda _, one: (one.expires_at - one.created_at) // 1000,
        status=lambda _, one: 0,
        user=lambda engine, one: getattr(engine.catalog.get(User, one.user_id), "name", ADMIN),
        service=lambda _, one: one.service,
    ),
    "dm_broker_queue_monitors": EngineView[Monitor](
        lambda engine: engine.monitors.values(),
        database_id=lambda _, monitor: monitor.queue.database_id,
        queue_id=lambda _, monitor: monitor.queue.id,
        state=lambda _, monitor: queries.monitor_state(monitor),
        last_empty_rowset_time=lambda _, monitor: moment(monitor.queue.last_empty_at),
        last_activated_time=lambda _, monitor: moment(monitor.activated_at),
        tasks_waiting=lambda engine, monitor: len(engine.waits.watchers.get(monitor.queue, ())),
        queue=lambda _, monitor: monitor.queue.name,
        readers=lambda _, monitor: len(monitor.readers),
        failures=lambda _, monitor: monitor.failures,
        last_failure=lambda _, monitor: monitor.last_failure or None,
    ),
    "dm_broker_activated_tasks": EngineView[ActivatedReader](
        lambda engine: [one for monitor in engine.monitors.values() for one in monitor.readers],
        spid=lambda _, reader: reader.process,
        database_id=lambda _, reader: reader.queue.database_id,
        queue_id=lambda _, reader: reader.queue.id,
        procedure_name=lambda _, reader: reader.program,
        execute_as=lambda _, reader: reader.user.id,
        queue=lambda _, reader: reader.queue.name,
        started_at=lambda _, reader: moment(reader.started_at),
    ),
}

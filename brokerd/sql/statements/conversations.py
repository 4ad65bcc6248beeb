"""The conversation verbs. Each evaluates its arguments and leaves the rest to the engine."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from brokerd.engine.queries import find_endpoint, find_group
from brokerd.engine.state.entries import Database, Queue
from brokerd.sql.compile import queries
from brokerd.sql.compile.scope import row_scope
from brokerd.sql.errors import SqlError, unknown_object
from brokerd.sql.interpreter import interpreter
from brokerd.sql.interpreter.resolver import Resolver, Value
from brokerd.sql.session.frame import Frame, Step
from brokerd.sql.session.session import SqlSession
from brokerd.sql.statements import broker_objects, inserts, results
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax import tree
from brokerd.sql.values import bodies, casts, types
from brokerd.sql.values.types import GUID, INT, NVARCHAR
from brokerd.sql.views import queues
from brokerd.tables.rows import Row
from brokerd_protocol import errors
from brokerd_protocol import operations as ops
from brokerd_protocol.system import DEFAULT

_ALL = 2**62
_DIALOG_TYPES = {"lifetime": INT, "related_conversation": GUID, "related_conversation_group": GUID}
_MISSING = {
    "from_service": (8421, "service name"),
    "to_service": (8421, "service name"),
    "contract": (8417, "service contract name"),
    "lifetime": (8406, "dialog lifetime"),
    "related_conversation": (8418, "conversation handle"),
    "related_conversation_group": (8420, "conversation group"),
}


async def _id(frame: Frame, value: Value, option: str = "related_conversation") -> bytes:
    return casts.guid_bytes(_required(await value(frame), option))


def _required(value: Any, option: str) -> Any:
    if value is None and option in _MISSING:
        number, what = _MISSING[option]
        raise SqlError(number, f"The {what} is missing or NULL.")
    return value


def _verb(action: Callable[[Frame], Awaitable[None]], can_fail_late: bool = False) -> Step:
    async def step(frame: Frame) -> None:
        frame.session.tran.check_writable()
        await interpreter.atomically(frame, lambda: action(frame), can_fail_late)

    return step


def compile_begin_dialog(names: Resolver, statement: st.BeginDialog) -> Step:
    values = {
        option: names.value(node, _DIALOG_TYPES.get(option, NVARCHAR))
        for option, node in statement.values.items()
    }
    store = casts.converter(GUID, statement.handle.type)

    async def begin(frame: Frame) -> None:
        session = frame.session
        given = {option: _required(await value(frame), option) for option, value in values.items()}
        related = given.pop("related_conversation", None)
        group = given.pop("related_conversation_group", None)
        if instance := given.pop("broker_instance", None):
            given["broker_instance"] = broker_objects.broker_instance(session.database, instance)
        handle = session.engine.new_uuid()
        op = ops.BeginDialog(handle=handle, group=group and casts.guid_bytes(group), **given)

        def begin_related() -> None:
            if related:
                viewer = session.viewer(session.database)
                endpoint = find_endpoint(session.engine, viewer, casts.guid_bytes(related))
                op.group = viewer.overlay.moved.get(endpoint, endpoint.group).id
            session.caller.run(op, session.settings.database, session.settings.user)

        await session.atomically(begin_related)
        frame.variables[statement.handle.name] = store(casts.guid_text(op.handle))
        session.row_count = 0

    return _verb(begin)


def compile_send(names: Resolver, statement: st.Send) -> Step:
    handles = [names.value(node, GUID) for node in statement.handles]
    kind = names.optional(statement.type, NVARCHAR)
    body = names.optional(statement.body)
    to_bytes = casts.converter(body.type if body else types.NULL, types.VARBINARY, True)

    async def send(frame: Frame) -> None:
        session = frame.session
        dialog_handles = [await _id(frame, handle) for handle in handles]
        value = await body(frame) if body else b""
        if value is None:
            raise SqlError(8433, "The message body may not be NULL. A zero-length body is allowed.")
        content, encoding = bodies.encoded(to_bytes(value))
        name = (await kind(frame) or "") if kind else DEFAULT
        op = ops.Send(dialogs=dialog_handles, bodies=[content], type=name, encoding=encoding)
        await session.perform(op)
        for handle in dialog_handles:
            if (endpoint := session.engine.cache.endpoints.get(handle)) is not None:
                session.tran.sent_to.add(endpoint.far_service)
                if name != DEFAULT and endpoint.contract == DEFAULT:
                    _notice_undeclared(session, name)
        session.row_count = 0

    return _verb(send)


def _notice_undeclared(session: SqlSession, name: str) -> None:
    if name not in session.database.message_types:
        session.notice(
            f"The message type '{name}' does not exist, so SQL Server would refuse it. Here the "
            "contract DEFAULT carries any type."
        )


def _notice_unknown_group(session: SqlSession, database: Database, group: bytes) -> None:
    viewer = session.viewer(database)
    if session.engine.locks.holders.get(group) is None and not session.runtime.call(
        find_group, session.engine, viewer, group
    ):
        session.notice(
            "The conversation group does not exist, so SQL Server would raise an error. Here "
            "RECEIVE returns no rows."
        )


def _queue(frame: Frame, name: tree.Name) -> tuple[Database, Queue]:
    database = frame.session.find_database(name.database)
    queue = queues.find(database, queues.nearby(database, name, frame.module))
    if queue is None:
        raise unknown_object(name)
    if frame.session.reader is not None:
        frame.session.reader.user.has_received = True
    return database, queue


async def _seconds(frame: Frame, timeout: Value | None) -> float | None:
    milliseconds = await timeout(frame) if timeout else 0
    return None if milliseconds is None or milliseconds < 0 else milliseconds / 1000


def compile_receive(names: Resolver, statement: st.Receive) -> Step:
    scope = row_scope(queues.COLUMNS, statement.queue.name)
    projection = results.Projection(names, statement.items, scope)
    into = statement.into and inserts.Inserter(names, statement.into, None)
    if into:
        into.storers(projection.columns)
    elif not projection.variables:
        names.results.append((projection.columns, projection.traits))
    binder = names.binder()
    top = statement.top and Value(binder.unit, queries.count_of(binder, statement.top))
    timeout = names.optional(statement.timeout, INT)
    wanted = statement.filter and names.value(statement.filter[1], GUID)
    by_handle = statement.filter is not None and statement.filter[0] == "conversation_handle"

    def take_all(session: SqlSession, database: Database, op: ops.Receive) -> list[Row]:
        """The engine stops at a size that suits one reply, but RECEIVE takes the whole group."""
        engine, tx, rows = session.engine, session.tx, list[Row]()
        while takes := session.caller.run(op, database, session.settings.user):
            for take in takes:
                group = tx.overlay.moved.get(take.endpoint, take.endpoint.group)
                rows += queues.rows_of(take.endpoint, group, take.run, take.first, take.last)
                op.top -= take.last - take.first + 1
            if not op.top or tx.overlay.received_size > engine.limits.max_transaction:
                break
            op.timeout, op.group = 0, None if op.dialog else group.id
        return rows

    async def receive(frame: Frame) -> None:
        session = frame.session
        await session.tran.pause_after_shortage()
        await session.tran.await_remainder()  # an error's rollback may still hold the groups
        database, queue = _queue(frame, statement.queue)
        op = ops.Receive(queue=queue.name, top=await top(frame) if top else _ALL)
        op.timeout = await _seconds(frame, timeout)
        if wanted and by_handle:
            op.dialog = await _id(frame, wanted)
        elif wanted:
            op.group = await _id(frame, wanted, "related_conversation_group")
        if session.tran.sent_to and op.timeout != 0 and not queue.depth:
            await queues.notice_unseen_sends(session, queue)
        op.top, group = min(op.top, session.settings.rowcount or _ALL), op.group
        attempt = partial(take_all, session, database, op)
        rows = await session.atomically(attempt, is_timed=timeout is not None) if op.top else []
        if not rows:
            if isinstance(group, bytes):
                _notice_unknown_group(session, database, group)
            await queues.notice_unseen_sends(session, queue)
        if projection.variables:
            await projection.assign(frame, rows)
            session.row_count = len(rows)
            return
        found = await projection.rows(frame, rows)
        if into:
            await into.insert(frame, projection.columns, found)
        else:
            await results.send(frame, projection.columns, found, projection.traits)
        await results.count(frame, "INSERT" if into else "SELECT", len(rows))

    return _verb(receive, can_fail_late=True)


def compile_get_group(names: Resolver, statement: st.GetGroup) -> Step:
    timeout, variable = names.optional(statement.timeout, INT), statement.variable

    async def get(frame: Frame) -> None:
        await frame.session.tran.await_remainder()  # an error's rollback may still hold the groups
        database, queue = _queue(frame, statement.queue)
        op = ops.NextGroup(queue=queue.name, timeout=await _seconds(frame, timeout))
        group = await frame.session.perform(op, database, is_timed=timeout is not None)
        text = group and casts.guid_text(group)
        frame.variables[variable.name] = casts.convert(text, GUID, variable.type)
        frame.session.row_count = int(group is not None)

    return _verb(get)


def compile_end(names: Resolver, statement: st.EndConversation) -> Step:
    handle = names.value(statement.handle, GUID)
    error = list(map(names.value, statement.error or (), (INT, NVARCHAR)))

    async def end(frame: Frame) -> None:
        op = ops.End(dialog=await _id(frame, handle), cleanup=statement.cleanup)
        if error:
            op.error, op.description = [await value(frame) for value in error]
            if op.error is None and op.description is None:
                raise SqlError(8419, "Both the error code and the description must be provided.")
        await frame.session.perform(op)

    return _verb(end)


def compile_move(names: Resolver, statement: st.MoveConversation) -> Step:
    handle, group = names.value(statement.handle, GUID), names.value(statement.group, GUID)

    async def move(frame: Frame) -> None:
        dialog, to = await _id(frame, handle), await _id(frame, group, "related_conversation_group")
        await frame.session.perform(ops.Move(dialog=dialog, group=to))

    return _verb(move)


def compile_begin_timer(names: Resolver, statement: st.BeginTimer) -> Step:
    handle, seconds = names.value(statement.handle, GUID), names.value(statement.seconds, INT)

    async def begin(frame: Frame) -> None:
        dialog, delay = await _id(frame, handle), await seconds(frame)
        if delay is None or delay < 0:
            raise errors.InvalidArgument("The TIMEOUT of a timer cannot be NULL or negative.")
        await frame.session.perform(ops.SetTimer(dialog=dialog, seconds=delay))

    return _verb(begin)

"""The `sys.` views and peeks: what is committed, filtered and in pages."""

import asyncio
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from brokerd.admin.slices import in_slices
from brokerd.admin.views import activity, cluster, definitions, dialogs, links, visibility
from brokerd.admin.views.base import PageRequest, View
from brokerd.engine.state.entries import quote
from brokerd.engine.state.spelling import did_you_mean
from brokerd.engine.state.transaction import Transaction
from brokerd.runtime import messages
from brokerd.runtime.runtime import Runtime
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

VIEWS: dict[str, View[Any]] = (
    definitions.VIEWS | dialogs.VIEWS | links.VIEWS | activity.VIEWS | cluster.VIEWS
)

_MAX_PAGE = 1000
MAX_PEEK = 100_000
#: Bytes in a peek's answer: room for the largest body, and for the rest of a peek.
MAX_RESULT = 640 * 1024 * 1024
_PAGE_SIZE = 16 * 1024 * 1024  # a page of one row may be larger
_VALUE_SIZE = 16
_VALUES_PER_TURN = 20_000


async def answer(runtime: Runtime, tx: Transaction, op: ops.Peek | ops.View) -> object:
    """The page or the peek, with fewer rows than were asked for if those would be too large."""
    while True:
        if isinstance(op, ops.View):
            found = await page(runtime, tx, op)
            op.limit = min(op.limit, len(found["rows"])) // 2
            if not op.limit or await _weigh(found["rows"]) <= _PAGE_SIZE:
                return found
        else:
            runs = await peek(runtime, tx, op)
            op.top = sum(len(run["bodies"]) for run in runs) // 2
            if not op.top or await _weigh(runs) <= MAX_RESULT:
                return runs


async def page(runtime: Runtime, tx: Transaction, op: ops.View) -> dict[str, Any]:
    name = op.name.lower().removeprefix("sys.")
    view = VIEWS.get(name)
    if view is None:
        cure = did_you_mean(name, VIEWS) or f" The views are: {', '.join(sorted(VIEWS))}."
        raise errors.UnknownObject(f"There is no view {quote(op.name)}.{cure}")
    where = op.where or {}
    for column in where:
        if column not in view.columns:
            cure = did_you_mean(column, view.columns) or f" It has: {', '.join(view.columns)}."
            raise errors.InvalidArgument(f"View {name!r} has no column {quote(column)}.{cure}")
    await runtime.gate.passed()  # so that a client sees its own commits
    request = PageRequest(runtime, tx, where, op.after or b"", min(op.limit, _MAX_PAGE))
    sources, after = await view.fetch(request)
    readers, rows = view.columns, []
    is_limited = tx.user is not None and not tx.user.is_admin
    for source in sources:
        if is_limited:
            if not visibility.may_see(runtime.engine, tx, source):
                continue
            is_message = "message_body" in view.columns
            is_hidden = is_message and not visibility.may_read(tx, source)
            readers = _without_private(view) if is_hidden else view.columns
        if all(_equal(readers[column](source), wanted) for column, wanted in where.items()):
            rows.append([read(source) for read in readers.values()])
    if op.body_limit is not None and "message_body" in view.columns:
        at = list(view.columns).index("message_body")
        for row in rows:
            if isinstance(body := row[at], bytes):
                row[at] = body[: op.body_limit]
    return {"columns": list(view.columns), "rows": rows, "after": after}


async def peek(runtime: Runtime, tx: Transaction, op: ops.Peek) -> list[dict[str, Any]]:
    services = {service.id: service for service in tx.database.queues.need(op.queue).services}
    room = min(op.top, MAX_PEEK)
    found = await runtime.scan(lambda scanner: scanner.peek(services, room, op.dialog))
    described = []
    async for endpoint, group, run, first in in_slices(found):
        endpoint.service = services[endpoint.service_id]
        last = min(run.last, first + room - 1)
        room -= last - first + 1
        described += messages.describe(endpoint, group, run, first, last)
    return described


def _without_private(view: View[Any]) -> dict[str, Any]:
    private = view.columns.keys() & visibility.PRIVATE
    return view.columns | dict.fromkeys(private, lambda _: None)


def _equal(value: object, wanted: object) -> bool:
    """A value also matches its own text, since a command line can give only text."""
    if isinstance(value, UUID) and isinstance(wanted, bytes):
        return value.bytes == wanted
    if isinstance(value, bytes) and isinstance(wanted, str):
        return value == wanted.encode()
    if isinstance(wanted, str) and isinstance(value, UUID | int | float):
        spellings = (str(value).lower(), str(int(value))) if type(value) is bool else (str(value),)
        return wanted.lower() in spellings
    return value == wanted


async def _weigh(rows: Iterable[object]) -> int:
    """Rows may share one large value, so a result that is small in memory can be huge as bytes."""
    size = seen = 0
    async for row in in_slices(rows):
        values = [row]
        while values:
            value = values.pop()
            size, seen = size + _VALUE_SIZE, seen + 1
            if not seen % _VALUES_PER_TURN:
                await asyncio.sleep(0)
            if type(value) is str or type(value) is bytes:
                size += len(value)
            elif type(value) is list:
                values += value
            elif type(value) is dict:
                values += value.values()
    return size

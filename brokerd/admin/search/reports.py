"""The answers to `find`, `causes` and `peek`."""

from typing import Any

from brokerd.admin import views
from brokerd.admin.search.scanning import Search, read_places
from brokerd.admin.search.selection import DEAD, FAILING, QUEUED, Found, has_filters
from brokerd.admin.slices import in_slices
from brokerd.admin.views.base import moment, uuid
from brokerd.engine.state.entities import PARKED, DeadLetter, weigh_headers
from brokerd.engine.state.transaction import Transaction
from brokerd.runtime import messages
from brokerd.runtime.runtime import Runtime
from brokerd_protocol import operations as ops
from brokerd_protocol import values

_PAGE_SIZE = 8 * 1024 * 1024  # a page of one message may be larger
_PEEK_SIZE = 64 * 1024 * 1024
_MESSAGE_WEIGHT = 1024
_PRIVATE = ("body", "headers", "reason", "last_failure", "exception", "cause")


async def find(runtime: Runtime, tx: Transaction, op: ops.Find) -> dict[str, object]:
    page = await Search(runtime, tx, op, read_places(op.places, ops.PLACES)).page(op.after)
    rows: list[dict[str, Any]] = []
    room = _PAGE_SIZE
    async for one in in_slices(page.found[op.offset :]):
        rows.append(_describe(tx, one, op.body_limit))
        room -= _weigh(one, op.body_limit)
        if (room < 0 or len(rows) == op.limit) and one is not page.found[-1]:
            page = page._replace(after=page.after_message(one))
            break
    return page.describe() | {"found": rows, "passed_over": min(op.offset, len(page.found))}


async def count_causes(runtime: Runtime, tx: Transaction, op: ops.Causes) -> dict[str, object]:
    page = await Search(runtime, tx, op, read_places(op.places, (FAILING, DEAD))).page(op.after)
    rows: dict[object, dict[str, Any]] = {}
    async for one in in_slices(page.found):
        cause = one.cause if one.is_readable else None
        row = rows.get(key := (cause and cause.id, one.place, one.to_service))
        if row is None:
            row = rows[key] = {
                "cause": cause and cause.id,
                "pattern": cause and cause.pattern,
                "exception": cause and cause.exception,
                "place": one.place,
                "queue": _queue_of(tx, one),
                "to_service": one.to_service,
                "messages": 0,
                "stopped": 0,  # those that are dead, paused or parked
                "first": one.time,
                "last": one.time,
                "example": one.id,
            }
            if op.tracebacks:
                row["traceback"] = cause and cause.traceback
        elif cause and cause.exception != row["exception"]:
            row["exception"] = cause.pattern
        row["messages"] += 1
        row["stopped"] += one.place == DEAD or _due_at(one) > 0
        row["first"], row["last"] = min(row["first"], one.time), max(row["last"], one.time)
    found = [row | {end: moment(row[end]) for end in ("first", "last")} for row in rows.values()]
    return page.describe() | {"found": found}


async def peek(runtime: Runtime, tx: Transaction, op: ops.Peek) -> object:
    """With filters: the oldest matches. Failing messages are in a stage of their own."""
    if not has_filters(op):
        return await views.answer(runtime, tx, op)
    top = min(op.top, views.MAX_PEEK)
    found: list[Found] = []
    for place in (QUEUED, FAILING):
        search, after, room, stop = (
            Search(runtime, tx, op, {place}),
            None,
            _PEEK_SIZE,
            len(found) + top,
        )
        while room > 0 and len(found) < stop:
            page = await search.page(after)
            for one in page.found:
                if one.is_readable and room > 0:
                    found.append(one)
                    room -= _weigh(one, None)
            if (after := page.after) is None:
                break
    described = []
    async for one in in_slices(sorted(found, key=lambda one: one.id)[:top]):
        assert not isinstance(one.source, DeadLetter)
        described += messages.describe(*one.source[:3], one.id, one.id)
    return described


def _describe(tx: Transaction, one: Found, body_limit: int | None) -> dict[str, Any]:
    cause, due_at = one.cause, _due_at(one)
    if isinstance(source := one.source, DeadLetter):
        link, enqueued_at = source.link, source.enqueued_at
    else:
        endpoint, _, run, _ = source
        link, enqueued_at = endpoint.link, run.time
    row = {
        "id": one.id,
        "place": one.place,
        "queue": _queue_of(tx, one),
        "from_service": one.from_service,
        "to_service": one.to_service,
        "link": link,
        "dialog": uuid(one.dialog),
        "sequence": one.sequence,
        "group": uuid(one.group),
        "group_name": one.group_name,
        "type": one.type,
        "headers": one.headers or {},
        "body": one.body[:body_limit],
        "size": len(one.body),
        "encoding": one.encoding,
        "enqueued_at": moment(enqueued_at),
        "dead_at": moment(one.time) if one.place == DEAD else None,
        "due_at": None if due_at == PARKED else moment(due_at),
        "is_parked": due_at == PARKED,
        "attempts": one.attempts,
        "reason": one.reason,
        "last_failure": one.failure,
        "exception": cause and cause.exception,
        "cause": cause and cause.id,
    }
    return row if one.is_readable else row | dict.fromkeys(_PRIVATE)


def _due_at(one: Found) -> int:
    if isinstance(one.source, DeadLetter):
        return 0
    endpoint, _, run, _ = one.source
    return (
        endpoint.failures.retry_at if one.place == FAILING and endpoint.failures else run.not_before
    )


def _queue_of(tx: Transaction, one: Found) -> str | None:
    service = tx.database.services.get(one.to_service)
    return None if service is None else service.queue.name


def _weigh(one: Found, body_limit: int | None) -> int:
    """The messages of a run share their headers in memory, and not in an answer."""
    headers = weigh_headers(one.headers, len(values.pack(one.headers))) if one.headers else 0
    body = len(one.body) if body_limit is None else min(body_limit, len(one.body))
    return _MESSAGE_WEIGHT + headers + body + len(one.reason or "") + len(one.failure or "")

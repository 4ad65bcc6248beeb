"""Searches and repairs, which the daemon answers a page at a time."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from brokerd_client._core import arguments
from brokerd_client._core.client import Client, Progress
from brokerd_client._transport.steps import Steps
from brokerd_protocol.errors import InvalidArgument
from brokerd_protocol.framing import MAX_ARRAY, Frame
from brokerd_protocol.text import decode

Row = dict[str, Any]


def read_filters(filters: Mapping[str, Any], known: Iterable[str]) -> Frame:
    """A misspelt filter must not widen a discard."""
    if unknown := filters.keys() - set(known):
        raise TypeError(f"There is no filter {min(unknown)!r}. They are: {', '.join(known)}.")
    op = arguments.without_none(**filters)
    for name, value in list(op.items()):
        if name == "since" and isinstance(value, datetime):
            op[name] = arguments.timestamp(name, value)
        elif name == "since":
            op["newer_than"] = arguments.seconds(name, op.pop(name))
        elif name == "group":
            op[name] = arguments.group_reference(value)
        elif name == "dialog":
            op[name] = arguments.uuid_bytes(name, value)
        elif name == "headers":
            op[name] = arguments.copy_headers(value)[0]
        elif name in ("places", "ids"):
            op[name] = arguments.listed(value)
            if isinstance(op[name], list) and len(op[name]) > MAX_ARRAY:
                raise InvalidArgument(f"{name!r} may list at most {MAX_ARRAY}.")
    return {name: value for name, value in op.items() if value != {}}


class _Pages:
    """Each page is a request of its own, so a broken connection costs at most one."""

    def __init__(self, client: Client, op: Frame, progress: Progress | None) -> None:
        self._client, self.op, self._progress = client, op, progress
        self._examined = self._total = 0
        self.has_more = True

    def next(self) -> Steps[Row]:
        page: Row = yield from self._client.ask(self.op.copy())
        self.op["after"], self.has_more = page["after"], page["after"] is not None
        self._examined, self._total = (
            self._examined + page["examined"],
            page["total"] or self._total,
        )
        if self._progress is not None:
            self._progress(min(1.0, self._examined / max(1, self._total)) if self.has_more else 1.0)
        return page


def find(
    client: Client, op: Frame, limit: int | None, progress: Progress | None
) -> Steps[list[Row]]:
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InvalidArgument("'limit' must be an integer from 1, or None.")
    pages = _Pages(client, op | {"op": "find"}, progress)
    found: dict[int, Row] = {}  # a message that has moved on meanwhile is listed where it is now
    while pages.has_more and len(found) != limit:
        if limit is not None:
            pages.op["limit"] = limit - len(found)
        page = yield from pages.next()
        pages.op["offset"] -= page["passed_over"]
        found |= {row["id"]: row | {"text": _text_of(row)} for row in page["found"]}
    return list(found.values())


def _text_of(row: Row) -> str | None:
    body = row["body"]
    if body is not None:
        for spare in range(4 if len(body) < row["size"] else 1):  # a cut may split a character
            with suppress(UnicodeError):
                return decode(body[: len(body) - spare], row["encoding"])
    return None


def count_causes(client: Client, op: Frame, progress: Progress | None) -> Steps[list[Row]]:
    pages = _Pages(client, op | {"op": "causes"}, progress)
    causes: dict[object, Row] = {}
    while pages.has_more:
        for row in (yield from pages.next())["found"]:
            known = causes.setdefault((row["cause"], row["place"], row["to_service"]), row)
            if known is not row:
                if known["exception"] != row["exception"]:
                    known["exception"] = row["pattern"]
                known["messages"] += row["messages"]
                known["stopped"] += row["stopped"]
                known["first"] = min(known["first"], row["first"])
                known["last"] = max(known["last"], row["last"])
    return sorted(causes.values(), key=lambda row: -row["messages"])


def repair(client: Client, op: Frame, progress: Progress | None) -> Steps[Row]:
    pages = _Pages(client, op | {"op": "repair"}, progress)
    done, skipped = Counter[str](), Counter[str]()
    id_ranges: list[int] = []
    woken: list[int] = []
    while pages.has_more:
        page = yield from pages.next()
        pages.op |= {"before": page["before"], "held_back": page["held_back"]}
        done.update(dead=page["dead"], failing=page["failing"])
        skipped.update(page["skipped"])
        id_ranges += page["id_ranges"]
        woken += page["woken"]
    failed_again = 0
    # A message that was woken counts as failing until it succeeds, but only a new failure stops it.
    for field, ids, counter in (("id_ranges", id_ranges, "messages"), ("ids", woken, "stopped")):
        for start in range(0, len(ids), MAX_ARRAY):
            rows = yield from count_causes(client, {field: ids[start : start + MAX_ARRAY]}, None)
            failed_again += sum(row[counter] for row in rows)
    return {
        "messages": done.total(),
        "dead": done["dead"],
        "failing": done["failing"],
        "failed_again": failed_again,
        "before": page["before"],
        "skipped": dict(skipped.most_common()),
    }

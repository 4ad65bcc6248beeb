"""A message as a search sees it, and the filters that it must pass. These run off the loop."""

import json
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, fields
from uuid import UUID

from brokerd.admin.search.causes import Cause, cause_of
from brokerd.engine.state.entities import DeadLetter, Headers
from brokerd.store.scanner import Stored
from brokerd_protocol import errors
from brokerd_protocol import operations as ops
from brokerd_protocol.text import decode

QUEUED, DELAYED, HELD, FAILING, DEAD = ops.PLACES

_HIGHEST_ID = 2**56 - 1
_FOLDED_AT_ONCE = 1024 * 1024  # characters; no other thread runs meanwhile


@dataclass(slots=True, kw_only=True)
class Found:
    place: str
    id: int
    position: int  # from which a search goes on
    source: DeadLetter | Stored
    dialog: bytes
    sequence: int
    from_service: str
    to_service: str
    group: bytes | None
    group_name: str | None
    type: str
    encoding: str | None
    headers: Headers | None
    body: bytes
    time: int  # when it came to this place
    attempts: int = 0
    reason: str | None = None  # why it is held or dead
    failure: str | None = None
    is_readable: bool = False  # whether the user may receive it

    @property
    def cause(self) -> Cause | None:
        said = self.reason or self.failure
        return None if said is None else cause_of(said)


def has_filters(op: ops.Selecting) -> bool:
    return any(
        getattr(op, one.name) is not None for one in fields(ops.Selecting) if one.name != "dialog"
    )


class Selection:
    def __init__(self, op: ops.Selecting, now: int, targets: set[str] | None) -> None:
        """`targets` are the services of the queue that was asked for."""
        self._op, self._targets = op, targets
        self._group = None if op.group is None else spellings_of(op.group)
        self._ids = None if op.ids is None else set(op.ids)
        self._reason = op.reason and op.reason.casefold()
        # JSON may spell a character as an escape.
        spellings = () if op.text is None else (op.text, json.dumps(op.text)[1:-1])
        self._texts = {one.casefold() for one in spellings}
        self._headers = {name: _as_text(value) for name, value in (op.headers or {}).items()}
        if op.since is not None and (op.newer_than is not None or op.since != op.since):
            raise errors.InvalidArgument("Pass a number for only one of 'since' and 'newer_than'.")
        self._since = (
            (op.since or 0) * 1000 if op.newer_than is None else now - op.newer_than * 1000
        )
        if op.id_ranges is not None and op.id_ranges != sorted(op.id_ranges):
            raise errors.InvalidArgument("'id_ranges' must rise.")
        #: Only ids above the one and up to the other can pass.
        self.floor = max(0, min(min(op.ids or op.id_ranges or [0]) - 1, _HIGHEST_ID))
        self.ceiling = max(op.ids or op.id_ranges or [_HIGHEST_ID])
        #: Whether passing it tells something of what applications wrote.
        self.is_private = bool(op.text or op.headers or op.reason or op.cause)

    def takes(self, one: Found) -> bool:
        """All but the filters on its cause."""
        op = self._op
        return (
            (self._ids is None or one.id in self._ids)
            and (op.before is None or one.id < op.before)
            and (op.id_ranges is None or bisect_right(op.id_ranges, one.id) % 2 == 1)
            and (self._targets is None or one.to_service in self._targets)
            and op.to_service in (None, one.to_service)
            and op.type in (None, one.type)
            and op.dialog in (None, one.dialog)
            and (self._group is None or one.group in self._group or one.group_name in self._group)
            and one.time >= self._since
            and (not self._headers or self._has_headers(one.headers or {}))
            and (not self._texts or self._has_text(one))
        )

    def takes_cause(self, one: Found) -> bool:
        if self._op.cause is not None and getattr(one.cause, "id", None) != self._op.cause:
            return False
        said = (one.reason, one.failure)
        return not self._reason or any(self._reason in text.casefold() for text in said if text)

    def _has_headers(self, headers: Headers) -> bool:
        return all(_as_text(headers.get(name)) == text for name, text in self._headers.items())

    def _has_text(self, one: Found) -> bool:
        try:
            body = decode(one.body, one.encoding)
        except UnicodeError:
            body = one.body.decode(errors="replace")
        overlap = max(map(len, self._texts))
        for start in range(0, len(body), _FOLDED_AT_ONCE):
            part = body[start : start + _FOLDED_AT_ONCE + overlap].casefold()
            if any(text in part for text in self._texts):
                return True
        return False


def spellings_of(group: bytes | str) -> set[bytes | str]:
    """A command line cannot tell a group's id from a name that looks like one."""
    if isinstance(group, bytes):
        return {group, str(UUID(bytes=group))}
    with suppress(ValueError):
        if len(group) == 36:
            return {group, UUID(group).bytes}
    return {group}


def _as_text(value: object) -> str | None:
    """A header also matches its own text, since a command line can give only text."""
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    return value if isinstance(value, str) else None

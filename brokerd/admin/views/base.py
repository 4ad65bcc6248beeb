"""What a view is: a way to fetch a page of things, and a way to read each column from one."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from brokerd.engine.state.transaction import Transaction
from brokerd.runtime.runtime import Runtime
from brokerd_protocol.errors import InvalidArgument

_EPOCH = datetime.fromtimestamp(0, UTC)


class PageRequest(NamedTuple):
    runtime: Runtime
    tx: Transaction
    where: dict[str, Any]
    after: bytes
    limit: int

    @property
    def position(self) -> int:
        if len(self.after) > 7:
            raise InvalidArgument("'after' must come from the view's previous page.")
        return int.from_bytes(self.after)

    def wanted_id(self, column: str) -> bytes | None:
        value = self.where.get(column)
        try:
            return (
                UUID(value).bytes if isinstance(value, str) else value and UUID(bytes=value).bytes
            )
        except (ValueError, TypeError, AssertionError):
            raise InvalidArgument(f"{column!r} must be a UUID.") from None


Page = tuple[Sequence[Any], bytes | None]


class View(NamedTuple):
    fetch: Callable[[PageRequest], Awaitable[Page]]
    columns: dict[str, Callable[[Any], Any]]


def cursor(position: int | None) -> bytes | None:
    return None if position is None else position.to_bytes(7)


def page_of(things: Sequence[Any], request: PageRequest) -> Page:
    stop = request.position + request.limit
    return things[request.position : stop], cursor(stop if stop < len(things) else None)


def uuid(value: bytes | None) -> UUID | None:
    return None if value is None else UUID(bytes=value)


def moment(milliseconds: int) -> datetime | None:
    return _EPOCH + timedelta(milliseconds=milliseconds) if milliseconds else None

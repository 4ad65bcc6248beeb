"""What a view is: a way to fetch a page of things, and a way to read each column from one."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice, repeat
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID

from brokerd.engine.core import Engine
from brokerd.engine.state.transaction import Transaction
from brokerd.runtime.runtime import Runtime
from brokerd_protocol.errors import InvalidArgument

T = TypeVar("T")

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


#: The things behind one page of rows, and the cursor for the next page.
Page = tuple[Sequence[T], bytes | None]
Fetch = Callable[[PageRequest], Awaitable[Page[T]]]


class View(Generic[T]):
    def __init__(self, fetch: Fetch[T], /, **columns: Callable[[T], object]) -> None:
        self.fetch, self.columns = fetch, columns


class EngineView(View[tuple[Engine, T]]):
    """A view of things in memory, whose columns are read from the engine and one thing."""

    def __init__(
        self, things: Callable[[Engine], Iterable[T]], /, **columns: Callable[[Engine, T], object]
    ) -> None:
        async def fetch(request: PageRequest) -> Page[tuple[Engine, T]]:
            engine = request.runtime.engine
            return page_of(zip(repeat(engine), things(engine)), request)

        def unpacking(read: Callable[[Engine, T], object]) -> Callable[[tuple[Engine, T]], object]:
            return lambda row: read(*row)

        super().__init__(fetch, **{name: unpacking(read) for name, read in columns.items()})


def cursor(position: int | None) -> bytes | None:
    return None if position is None else position.to_bytes(7)


def page_of(things: Iterable[T], request: PageRequest) -> Page[T]:
    stop = request.position + request.limit
    found = list(islice(things, request.position, stop + 1))
    return found[: request.limit], cursor(stop if len(found) > request.limit else None)


def uuid(value: bytes | None) -> UUID | None:
    return None if value is None else UUID(bytes=value)


def moment(milliseconds: int) -> datetime | None:
    return _EPOCH + timedelta(milliseconds=milliseconds) if milliseconds else None

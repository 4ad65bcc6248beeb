"""How a query reads a view or a queue: its columns, and a way to fetch its rows."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from brokerd.engine.state.entries import Database
from brokerd.sql.session.output import Columns
from brokerd.sql.session.session import SqlSession
from brokerd.sql.values import dates
from brokerd.sql.values.types import DATETIME, Type
from brokerd.tables.rows import Row

#: Values that the query requires of some columns, with their types.
Wanted = dict[str, tuple[Any, Type]]


#: A view that is listed from memory: its columns' names, and what gives its rows.
Listing = tuple[str, Callable[[SqlSession, Database], Iterable[Row]]]


class ViewSource(NamedTuple):
    columns: Columns
    fetch: Callable[[SqlSession, Database, Wanted], Awaitable[Sequence[Row]]]


@lru_cache(maxsize=16)
def moment(milliseconds: int) -> int | str:
    """A Unix time as a datetime. The messages of one commit share theirs, hence the cache."""
    return dates.fit(dates.YEAR_1970 + milliseconds * dates.MILLISECOND, 0, DATETIME)

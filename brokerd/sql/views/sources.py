"""How a query reads a view or a queue: its columns, and a way to fetch its rows."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from brokerd.engine.state.catalog import Database
from brokerd.sql.session.session import Columns, SqlSession
from brokerd.sql.values import dates
from brokerd.sql.values.types import DATETIME, Type
from brokerd.tables.connection import Row

#: Values that the query requires of some columns, with their types.
Wanted = dict[str, tuple[Any, Type]]


class ViewSource(NamedTuple):
    columns: Columns
    fetch: Callable[[SqlSession, Database, Wanted], Awaitable[Sequence[Row]]]


def moment(milliseconds: int) -> Any:
    return dates.fit(dates.YEAR_1970 + milliseconds * dates.MILLISECOND, 0, DATETIME)

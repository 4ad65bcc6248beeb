"""Compiled queries and select lists, which several kinds of statement use."""

from collections.abc import Sequence

from brokerd.sql.compile import queries
from brokerd.sql.compile.expr import convert
from brokerd.sql.compile.scope import Scope
from brokerd.sql.interpreter.resolver import Resolver, Value
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.session import Columns
from brokerd.sql.syntax import tree
from brokerd.tables.connection import MAX_RESULT, ResultTooLarge, Row, weigh


class CompiledQuery:
    def __init__(self, names: Resolver, query: tree.Query, prefix: tree.Prefix) -> None:
        binder = names.binder(prefix=prefix)
        self._unit, clause = binder.unit, queries.with_common_tables(binder)
        rows = queries.bind(binder, query, is_outermost=True)
        self.columns: Columns = list(zip(rows.names, rows.types, strict=True))
        self.traits = rows.traits
        self._direct = None if rows.tail else [Value(self._unit, e, clause) for e in rows.exprs]
        self._sql = clause + rows.render(self._unit) if rows.tail else ""

    async def rows(self, frame: Frame) -> list[Row]:
        if self._direct is not None:
            return [(await _evaluate(frame, self._direct, MAX_RESULT))[0]]
        return await frame.session.query(self._unit, self._sql, frame)

    def versions(self, frame: Frame) -> dict[str, object]:
        return {name: version(frame) for name, version in self._unit.versions.items()}


class Projection:
    """A select list over rows that are already in memory, as in RECEIVE and OUTPUT."""

    def __init__(self, names: Resolver, items: list[tree.Item], scope: Scope) -> None:
        binder = names.binder(scope)
        rows = queries.select_list(binder, items)
        self.columns: Columns = list(zip(rows.names, rows.types, strict=True))
        self.variables = [item.variable for item in items if item.variable]
        exprs = list(map(convert, rows.exprs, (v.type for v in self.variables))) or rows.exprs
        self._values = [Value(binder.unit, expr) for expr in exprs]

    async def rows(self, frame: Frame, rows: Sequence[Row]) -> list[Row]:
        found: list[Row] = []
        room = MAX_RESULT
        for row in rows:
            await frame.session.yield_if_due()
            frame.row = row  # it is in memory already, so its size is added to the allowance
            made, room = await _evaluate(frame, self._values, room + weigh(row))
            found.append(made)
        return found

    async def assign(self, frame: Frame, rows: Sequence[Row]) -> None:
        for row in rows:
            await frame.session.yield_if_due()
            frame.row = row
            for variable, value in zip(self.variables, self._values, strict=True):
                frame.variables[variable.name] = await value(frame)


async def _evaluate(frame: Frame, values: Sequence[Value], room: int) -> tuple[Row, int]:
    """Returns a row and the bytes left. A row that is too wide is refused while it is built."""
    row = []
    for value in values:
        row.append(found := await value(frame))
        if type(found) is str or type(found) is bytes:
            if (room := room - len(found)) < 0:
                raise ResultTooLarge
            frame.session.memory.keep(len(found))
    return row, room


async def count(frame: Frame, rows: int) -> None:
    session = frame.session
    session.row_count = rows
    if not session.settings.nocount and not session.in_function:
        await session.output.say("count", rows)

"""Compiled queries and select lists, which several kinds of statement use."""

from collections.abc import Sequence
from typing import Any

from brokerd.sql.compile import queries
from brokerd.sql.compile.expr import Traits, convert
from brokerd.sql.compile.scope import Scope
from brokerd.sql.errors import invalid
from brokerd.sql.interpreter.resolver import Resolver, Value
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.output import Columns
from brokerd.sql.syntax import parser, tree
from brokerd.sql.values import bodies, units
from brokerd.sql.values.types import MAX, MAX_VALUE, NODE, Type
from brokerd.tables.connection import Spill
from brokerd.tables.rows import MAX_RESULT, ResultTooLarge, Row, weigh


class CompiledQuery:
    def __init__(self, names: Resolver, query: tree.Query, prefix: tree.Prefix) -> None:
        binder = names.binder(prefix=prefix)
        self._unit, clause = binder.unit, queries.with_common_tables(binder)
        rows = queries.bind(binder, query, is_outermost=True)
        self.columns: Columns = list(zip(rows.names, rows.types, strict=True))
        self.traits = rows.traits
        if NODE in rows.types:
            raise invalid(493, "A column from nodes() can only be used through an xml method.")
        self._direct = None if rows.tail else [Value(self._unit, e, clause) for e in rows.exprs]
        self._clause, self._body = clause, rows.render(self._unit) if rows.tail else ""
        self._sql = clause + self._body

    async def rows(
        self, frame: Frame, spill: Spill | None = None, obeys_rowcount: bool = True
    ) -> list[Row]:
        if self._direct is not None:
            return [(await _evaluate(frame, self._direct, MAX_RESULT))[0]]
        session, sql = frame.session, self._sql
        if (most := session.settings.rowcount) and obeys_rowcount and not session.in_function:
            sql = f"{self._clause}SELECT * FROM ({self._body}) LIMIT {most}"
        return await session.query(self._unit, sql, frame, spill=spill)

    async def send(self, frame: Frame) -> int:
        """Give the rows to the session's output, and return how many there were."""
        session, sent = frame.session, 0

        async def pass_on(rows: list[Row]) -> None:
            nonlocal sent
            if sent:
                await session.output.more_rows(_cut(frame, self.columns, rows))
            else:
                await send(frame, self.columns, rows, self.traits)
            sent += len(rows)

        def spill(rows: list[Row]) -> None:
            session.on_loop(lambda: pass_on(rows))

        await pass_on(await self.rows(frame, spill if session.output.streams else None))
        return sent

    def versions(self, frame: Frame) -> dict[str, object]:
        return {name: version(frame) for name, version in self._unit.versions.items()}


class Projection:
    """A select list over rows that are already in memory, as in RECEIVE and OUTPUT."""

    def __init__(self, names: Resolver, items: list[tree.Item], scope: Scope) -> None:
        binder = names.binder(scope)
        rows = queries.select_list(binder, items)
        self.columns: Columns = list(zip(rows.names, rows.types, strict=True))
        self.traits = rows.traits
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


def declared(columns: str) -> Columns:
    """Columns from text such as "id int, name sysname"."""
    parts = (column.split() for column in columns.split(", "))
    return [(name, parser.parse_type(kind)) for name, kind in parts]


async def send(
    frame: Frame, columns: Columns, rows: Sequence[Row], traits: Sequence[Traits] = ()
) -> None:
    await frame.session.output.rows(columns, _cut(frame, columns, rows), traits)


def _cut(frame: Frame, columns: Columns, rows: Sequence[Row]) -> Sequence[Row]:
    """SET TEXTSIZE bounds the values of the (max) types."""
    size = frame.session.settings.textsize
    if not 0 <= size < 2 * MAX_VALUE or all(kind.size != MAX for _, kind in columns):
        return rows

    def cut(value: Any, kind: Type) -> Any:
        if value is None or kind.size != MAX or 4 * len(value) <= size:
            return value
        if kind.family == "binary":
            return value if len(content := bodies.raw(value)) <= size else content[:size]
        return units.cut(value, size // (1 + kind.is_unicode))

    return [
        [cut(value, kind) for value, (_, kind) in zip(row, columns, strict=True)] for row in rows
    ]


def is_enough(frame: Frame, rows: int, top: int | None) -> bool:
    """Whether a statement has changed as many rows as TOP or SET ROWCOUNT lets it."""
    session = frame.session
    return rows == top or (0 < session.settings.rowcount == rows and not session.in_function)


async def count(frame: Frame, verb: str, rows: int) -> None:
    session = frame.session
    session.row_count = rows
    if not session.settings.nocount and not session.in_function:
        await session.output.count(verb, rows)

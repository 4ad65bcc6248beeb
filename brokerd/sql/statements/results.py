"""SELECT as a statement: to the client, into variables, or into a new table."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter

from brokerd.sql.compile import queries, sources
from brokerd.sql.compile.expr import Expr, cell, convert
from brokerd.sql.compile.scope import Scope
from brokerd.sql.interpreter import interpreter
from brokerd.sql.interpreter.interpreter import compiles
from brokerd.sql.interpreter.resolver import Resolver, Value
from brokerd.sql.session.frame import Frame, Step
from brokerd.sql.session.session import Columns
from brokerd.sql.statements import inserts, schema
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax import tree
from brokerd.sql.values import types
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
    """A select list over rows that are in hand."""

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
            await yield_to_loop(frame)
            frame.row = row  # which is in memory already, so as much again may be made of it
            made, room = await _evaluate(frame, self._values, room + weigh(row))
            found.append(made)
        return found

    async def assign(self, frame: Frame, rows: Sequence[Row]) -> None:
        for row in rows:
            await yield_to_loop(frame)
            frame.row = row
            for variable, value in zip(self.variables, self._values, strict=True):
                frame.variables[variable.name] = await value(frame)


async def _evaluate(frame: Frame, values: Sequence[Value], room: int) -> tuple[Row, int]:
    """A row, and how many bytes are left. One that is too wide is refused before it is whole."""
    row = []
    for value in values:
        row.append(found := await value(frame))
        if (type(found) is str or type(found) is bytes) and (room := room - len(found)) < 0:
            raise ResultTooLarge
    return row, room


async def yield_to_loop(frame: Frame) -> None:
    if perf_counter() > frame.session.yield_at:
        await frame.session.yield_to_loop()


async def count(frame: Frame, rows: int) -> None:
    session = frame.session
    session.row_count = rows
    if not session.settings.nocount and not session.in_function:
        await session.output.say("count", rows)


@compiles(st.Read)
def _read(names: Resolver, statement: st.Read) -> Step:
    first = statement.query.first
    assert first is not None
    if first.items[0].variable is not None:
        return _assign(names, statement, first)
    query = CompiledQuery(names, statement.query, statement.prefix)
    if first.into is not None:
        return _into(query, first.into)

    async def step(frame: Frame) -> None:
        rows = await query.rows(frame)
        await frame.session.output.rows(query.columns, rows)
        await count(frame, len(rows))

    return step


def _assign(names: Resolver, statement: st.Read, select: tree.Select) -> Step:
    """SQLite supplies only the columns, so that each row sees what the one before assigned."""
    binder = names.binder(prefix=statement.prefix)
    unit, clause = binder.unit, queries.with_common_tables(binder)
    rows = queries.bind(binder, statement.query)
    if rows.distinct:
        leaves, sql = [], rows.render(unit)
        exprs = [cell(index, kind) for index, kind in enumerate(rows.types)]
    else:
        leaves = list(dict.fromkeys(text for expr in rows.exprs for text in expr.leaves))
        sql = f"SELECT {', '.join(leaves) or 'NULL'}{rows.tail}"
        exprs = [Expr(expr.type, expr.run, (), expr.flags) for expr in rows.exprs]
    targets = [item.variable for item in select.items if item.variable]
    pairs = [
        (v.name, Value(unit, convert(e, v.type))) for v, e in zip(targets, exprs, strict=False)
    ]

    async def step(frame: Frame) -> None:
        session, held = frame.session, list[object]()
        found = (
            await session.query(unit, clause + sql, frame, held) if leaves or rows.tail else [()]
        )
        for row in found:
            await yield_to_loop(frame)
            for name, value in pairs:
                frame.row, frame.inputs, frame.held = (
                    row,
                    dict(zip(leaves, row, strict=False)),
                    held,
                )
                frame.variables[name] = await value(frame)
        session.row_count, frame.held = len(found), []

    return step


def _into(query: CompiledQuery, name: tree.Name) -> Step:
    shape = queries.Rows([n for n, _ in query.columns], [cell(0, t) for _, t in query.columns])
    keeps_identity = sum(traits.identity is not None for traits in query.traits) == 1
    columns = [
        st.ColumnDefinition(
            column,
            types.INT if kind.name in ("null", "int") else kind,
            not traits.is_required,
            traits.identity if keeps_identity else None,
        )
        for (column, kind), traits in zip(
            sources.named(shape, None, name.name), query.traits, strict=True
        )
    ]

    async def step(frame: Frame) -> None:
        async def create_and_fill() -> None:
            rows = await query.rows(frame)
            await schema.create_table(frame, name, st.Layout(tuple(columns)))
            await inserts.fill(frame, name, query.columns, rows)
            await count(frame, len(rows))

        await interpreter.atomically(frame, create_and_fill)

    return step

"""INSERT, and the OUTPUT clause."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from brokerd.sql.compile import queries
from brokerd.sql.compile.expr import Traits
from brokerd.sql.compile.scope import Scope, row_scope
from brokerd.sql.errors import SqlError, invalid, unsupported
from brokerd.sql.interpreter import interpreter
from brokerd.sql.interpreter.resolver import Resolver, Value
from brokerd.sql.session.frame import Frame, Step
from brokerd.sql.session.output import Columns, OutputSink
from brokerd.sql.session.storage import Table
from brokerd.sql.statements import results, target
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax import tree
from brokerd.sql.values import casts, types
from brokerd.sql.values.casts import Converter
from brokerd.sql.values.types import XML, Type
from brokerd.tables.connection import MAX_HELD
from brokerd.tables.rows import Row, weigh

_Given = list[dict[int, Any]]  # for each row, the values given, by the column's place


class Inserter:
    """Puts rows into some of a table's columns."""

    def __init__(self, names: Resolver, table: tree.Name, columns: list[str] | None) -> None:
        self.target = target.TargetTable(names, table)
        self.places = self.target.places_of(columns)

    def check_width(self, width: int) -> None:
        if width != len(self.places):
            raise invalid(213, "Column name or number of supplied values does not match the table.")

    def storer(self, place: int, kind: Type) -> Converter:
        return target.storer(kind, self.target.name, self.target.layout.columns[place])

    def storers(self, columns: Columns) -> list[Converter]:
        self.check_width(len(columns))
        return [self.storer(p, kind) for p, (_, kind) in zip(self.places, columns, strict=True)]

    def parsed_as(self, place: int) -> Type | None:
        """Text is slow to store only as xml, so that conversion may have to leave the loop."""
        return XML if self.target.layout.columns[place].type == XML else None

    async def convert(self, frame: Frame, columns: Columns, rows: Sequence[Row]) -> _Given:
        session, given = frame.session, _Given()
        cells = [
            (place, store, kind if kind != XML and self.parsed_as(place) else None)
            for place, store, (_, kind) in zip(
                self.places, self.storers(columns), columns, strict=True
            )
        ]
        for row in rows:
            await session.yield_if_due()
            values = {}
            for (place, store, unparsed), value in zip(cells, row, strict=True):
                if unparsed is not None:
                    values[place] = await session.work.convert(value, unparsed, XML)
                else:
                    values[place] = None if value is None else store(value)
            session.memory.keep(weigh(list(values.values())))
            given.append(values)
        return given

    async def add(
        self, frame: Frame, table: Table, given: _Given, outputs: "Outputs | None" = None
    ) -> None:
        into, stand_in = self.target, self.target.stand_in(frame, "INSERT")
        if stand_in is None:
            into.check_identity(frame, self.places)
        added = await into.complete(frame, None if stand_in else table, given)
        if stand_in is None:
            await into.apply(frame, table, "INSERT", {}, added)
        if outputs is not None:
            await outputs.send(frame, [row for _, row in added])
        await into.fire(frame, "INSERT", {}, added, stand_in=stand_in)

    async def insert(self, frame: Frame, columns: Columns, rows: Sequence[Row]) -> None:
        table = await self.target.open(frame, "INSERT")
        await self.add(frame, table, await self.convert(frame, columns, rows))


async def fill(frame: Frame, name: tree.Name, columns: Columns, rows: Sequence[Row]) -> None:
    """Fill the new table of SELECT INTO. The rows bring their own identity values."""
    inserter = Inserter(Resolver(frame), name, [column for column, _ in columns])
    into, given = inserter.target, await inserter.convert(frame, columns, rows)
    table = await into.open(frame, "INSERT")
    await into.apply(frame, table, "INSERT", {}, await into.complete(frame, table, given))


class Outputs:
    def __init__(self, names: Resolver, outputs: list[st.Output], scope: Scope) -> None:
        self._clauses = [
            (results.Projection(names, items, scope), into and Inserter(names, into, columns))
            for items, into, columns in outputs
        ]
        names.results += [
            (shown.columns, shown.traits) for shown, into in self._clauses if not into
        ]

    async def send(self, frame: Frame, rows: Sequence[Row]) -> None:
        for projection, inserter in self._clauses:
            found = await projection.rows(frame, rows)
            if inserter:
                await inserter.insert(frame, projection.columns, found)
            else:
                await results.send(frame, projection.columns, found, projection.traits)


class _Capture(OutputSink):
    """The output sink that collects the rows of INSERT ... EXEC."""

    def __init__(self, frame: Frame, inserter: Inserter) -> None:
        self._frame, self._outer, self._inserter = frame, frame.session.output, inserter
        self.size = 0
        self.given: _Given = []

    async def rows(
        self, columns: Columns, rows: Sequence[Row], traits: Sequence[Traits] = ()
    ) -> None:
        memory = self._frame.session.memory
        working = memory.working
        self.given += await self._inserter.convert(self._frame, columns, rows)
        size, memory.working = memory.working - working, working
        self.size += size
        memory.captured += size
        if len(self.given) > MAX_HELD:
            raise unsupported(f"INSERT ... EXEC of more than {MAX_HELD:,} rows")

    async def say(self, kind: str, content: Any) -> None:
        await self._outer.say(kind, content)


def _compile_rows(
    names: Resolver, values: tree.Values, prefix: tree.Prefix, inserter: Inserter
) -> list[list[tuple[int, Value, Converter]]]:
    """As in a UNION, a column's values take their common type before they take the column's."""
    rows = [
        {
            place: names.value(node, inserter.parsed_as(place), prefix=prefix)
            for place, node in zip(inserter.places, row, strict=False)
            if not isinstance(node, tree.Default)
        }
        for row in values.rows
    ]
    common = dict.fromkeys(inserter.places, types.NULL)
    for row in rows:
        for place, value in row.items():
            common[place] = types.common(common[place], value.type)

    def storer(place: int, kind: Type) -> Converter:
        if kind in (common[place], types.NULL) or kind.family == common[place].family == "text":
            return inserter.storer(place, kind)
        widen, store = casts.converter(kind, common[place]), inserter.storer(place, common[place])
        return lambda value: store(widen(value))

    return [[(at, value, storer(at, value.type)) for at, value in row.items()] for row in rows]


def _rows_to_insert(
    names: Resolver, statement: st.Insert, inserter: Inserter
) -> Callable[[Frame], Awaitable[_Given]]:
    source, prefix = statement.rows, statement.prefix
    if isinstance(source, st.Statement):

        async def executed(frame: Frame) -> _Given:
            outer = frame.session.output
            capture = frame.session.output = _Capture(frame, inserter)
            try:
                await interpreter.run(frame, source)
            finally:
                frame.session.output = outer
                frame.session.memory.captured -= capture.size
            frame.session.memory.keep(capture.size)
            return capture.given

        return executed
    if not isinstance(source.body, tree.Values):
        query = results.CompiledQuery(names, source, prefix)
        inserter.storers(query.columns)

        async def selected(frame: Frame) -> _Given:
            return await inserter.convert(frame, query.columns, await query.rows(frame))

        return selected
    if source.body.rows[0]:
        inserter.check_width(len(source.body.rows[0]))
    plan = _compile_rows(names, source.body, prefix, inserter)

    async def listed(frame: Frame) -> _Given:
        given: _Given = []
        for cells in plan:
            if given:
                await frame.session.yield_if_due()
            given.append({})
            for place, value, store in cells:
                found = await value(frame)
                given[-1][place] = None if found is None else store(found)
                if type(found) is str or type(found) is bytes:
                    frame.session.memory.keep(len(found))
        return given

    return listed


def compile_insert(names: Resolver, statement: st.Insert) -> Step:
    if any(one.name.lower() == str(statement.table).lower() for one in statement.prefix.tables):
        raise unsupported("INSERT through a common table expression")
    inserter = Inserter(names, statement.table, statement.columns)
    fetch, into = _rows_to_insert(names, statement, inserter), inserter.target
    outputs = Outputs(names, statement.outputs, row_scope(into.columns, "inserted"))
    binder = names.binder()
    top = statement.top and queries.count_of(binder, statement.top)

    async def insert(frame: Frame) -> int:
        is_call = isinstance(statement.rows, st.Statement)
        given = await fetch(frame) if is_call else None
        table = await into.open(frame, "INSERT")
        given = await fetch(frame) if given is None else given
        if top:
            given = given[: await frame.session.work.run(lambda: top.run(frame))]
        if (most := frame.session.settings.rowcount) and not frame.session.in_function:
            given = given[:most]
        session = frame.session
        if into.identity is None and not (session.triggers or session.in_function):
            session.identity = None
        await inserter.add(frame, table, given, outputs)
        return len(given)

    async def step(frame: Frame) -> None:
        count = await interpreter.atomically(frame, lambda: insert(frame))
        await results.count(frame, "INSERT", count)

    return step


def compile_set_identity_insert(names: Resolver, statement: st.SetIdentityInsert) -> Step:
    if (names.memory(statement.table) or names.find(statement.table)[1]) is None:
        raise invalid(1088, f'Cannot find the object "{statement.table}".')
    into = target.TargetTable(names, statement.table)
    if into.identity is None:
        raise invalid(8106, f"The table '{into.name}' has no identity column.")

    async def step(frame: Frame) -> None:
        settings = frame.session.settings
        if settings.identity_insert in (None, into.key):
            settings.identity_insert = into.key if statement.is_on else None
        elif statement.is_on:
            raise SqlError(8107, "IDENTITY_INSERT is already ON for another table.")
        frame.session.row_count = 0

    return step

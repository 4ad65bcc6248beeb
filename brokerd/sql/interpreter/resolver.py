"""Resolves the names of tables, views, queues and functions while a statement is compiled."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Any

from brokerd.engine.state.entries import Database
from brokerd.sql import views
from brokerd.sql.catalog import Stored
from brokerd.sql.compile import queries
from brokerd.sql.compile.binder import Binder
from brokerd.sql.compile.expr import (
    HEAVY,
    Expr,
    Origin,
    Relation,
    TableFunction,
    Traits,
    Unit,
    convert,
)
from brokerd.sql.compile.layouts import settled
from brokerd.sql.compile.scope import Scope
from brokerd.sql.errors import SqlError, invalid, unknown_object, unsupported
from brokerd.sql.interpreter import builtins, calls, security_functions
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.output import Columns
from brokerd.sql.session.session import SqlSession
from brokerd.sql.session.storage import FileTable, MemoryTable, fill_scratch
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax import tree
from brokerd.sql.syntax.tree import Name
from brokerd.sql.values.operators import Signature
from brokerd.sql.values.types import INT, NULL, Type
from brokerd.sql.views import queues
from brokerd.tables.connection import NeedsThread

_SHORT_VALUE = 256  # characters; a variable of this size is counted with its program
_NODES_PER_CHECK = 500
_DEEPEST_FUNCTION = 32
_COPIES_OF_SQL = 6  # that exist at once while a query is put together


class Value:
    """A compiled expression. It runs in Python, unless a subquery or a function needs SQLite."""

    __slots__ = ("_is_long", "_run", "_sql", "_unit", "type")

    def __init__(self, unit: Unit, expr: Expr, clause: str = "") -> None:
        self.type, self._unit, self._run = expr.type, unit, expr.run
        self._is_long = expr.type.may_exceed(_SHORT_VALUE)
        needs_sqlite = expr.leaves or expr.flags & HEAVY
        self._sql = f"{clause}SELECT {unit.sql(expr)}" if needs_sqlite else None

    async def __call__(self, frame: Frame) -> Any:
        if self._sql is not None:
            memory = frame.session.memory
            working = memory.working
            value = (await frame.session.query(self._unit, self._sql, frame))[0][0]
            memory.working = working
        else:
            try:
                value = self._run(frame)
            except NeedsThread:
                value = await frame.session.work.on_thread(lambda: self._run(frame))
        if self._is_long and value is not None and len(value) > _SHORT_VALUE:
            frame.session.memory.grow(len(value))
        return value


def memory_table(frame: Frame, name: str) -> MemoryTable | None:
    if name.startswith("#"):
        return frame.session.temporary_table(name)
    if name not in frame.tables and name in frame.program.tables:
        layouts = frame.program.tables
        if name not in frame.program.settled:
            layouts[name] = settled(Resolver(frame).binder(), name, layouts[name])
            frame.program.settled.add(name)
        frame.tables[name] = MemoryTable(name, layouts[name])
    return frame.tables.get(name)


class Resolver:
    """Resolves one statement's names. Plans are shared, so they must not keep this frame."""

    def __init__(self, frame: Frame, may_leave_loop: bool = False) -> None:
        self._may_leave_loop, self._nodes = may_leave_loop, 0
        self.frame, self.session = frame, frame.session
        self.temporary: list[tuple[str, st.Layout]] = []  # the temporary tables that are used
        self.reads_rows = False  # of a table, view or queue
        #: The results that the statement returns.
        self.results: list[tuple[Columns, Sequence[Traits]]] = []
        self._expanding: list[Stored] = []  # the inline functions whose columns are being sought
        self._viewing: list[tuple[Database, Stored]] = []

    def count_node(self) -> None:
        self._nodes += 1
        if self._may_leave_loop and not self._nodes % _NODES_PER_CHECK:
            self.session.work.check()

    def _count_copy(self, sql: str) -> None:
        self.session.memory.keep(_COPIES_OF_SQL * len(sql))
        if self._may_leave_loop:
            self.session.work.check()

    def finish(self) -> None:
        """The plan is made. It refers to this, and must not keep the frame's values in memory."""
        self._may_leave_loop = False
        del self.frame, self.session

    def binder(self, scope: Scope | None = None, prefix: tree.Prefix | None = None) -> Binder:
        return Binder(Unit(self), scope or Scope(), prefix or tree.Prefix())

    def value(
        self,
        node: tree.Node,
        kind: Type | None = None,
        scope: Scope | None = None,
        prefix: tree.Prefix | None = None,
    ) -> Value:
        binder = self.binder(scope, prefix)
        clause = queries.with_common_tables(binder)
        expr = binder.bind(node)
        return Value(binder.unit, expr if kind is None else convert(expr, kind), clause)

    def optional(self, node: tree.Node | None, kind: Type | None = None) -> Value | None:
        return None if node is None else self.value(node, kind)

    def find(self, name: Name) -> tuple[Database, Stored | None]:
        return find(self.session, self._qualified(name), self.frame.module)

    def memory(self, name: Name) -> MemoryTable | None:
        key = name.name.lower()
        found = memory_table(self.frame, key) if key[:1] == "#" or not name.schema else None
        if found is not None and key.startswith("#"):
            self.temporary.append((key, found.layout))
        return found

    def relation(self, unit: Unit, table: tree.Table, equal: dict[str, Expr]) -> Relation:
        name, self.reads_rows = table.name, True
        if (in_memory := self.memory(name)) is not None:
            return self._memory_relation(unit, name.name.lower(), in_memory.layout)
        database, stored = self.find(name)
        if stored is not None and stored.kind in ("TABLE", "VIEW"):
            return self._stored_relation(unit, database, stored, table.locks)
        name = queues.nearby(database, name, self.frame.module)
        source = views.named(name) or queues.source(database, name)
        if source is None:
            if (name.schema or "").lower() in ("sys", "information_schema"):
                raise unsupported(f"the view {name}")
            raise unknown_object(name)
        scratch = self._scratch_name(f"{name} {unit.alias()}", len(source.columns))

        async def load(frame: Frame) -> None:
            session = frame.session
            wanted = {column: (expr.run(frame), expr.type) for column, expr in equal.items()}

            async def fetch() -> Any:
                return await source.fetch(session, session.find_database(database.name), wanted)

            rows = session.on_loop(fetch) if session.in_function else await fetch()
            numbered = ((None, *row) for row in rows)
            await fill_scratch(session.connection, scratch, len(source.columns), numbered)

        unit.preparations.append(load)
        if (queue := queues.find(database, name)) is not None:
            unit.versions[queue.name] = lambda frame: (queue.enqueued, queue.received)
        return Relation(scratch, source.columns)

    def function(self, name: Name) -> tuple[st.Module, Callable[..., Any]]:
        database, stored = self.find(name)
        if stored is None or stored.kind != "FUNCTION" or stored.module.returns_rows:
            raise invalid(4121, f'Cannot find the user-defined function "{name}".')
        return stored.module, lambda frame, *given: calls.function(frame, database, stored, given)

    def table_function(self, name: Name) -> TableFunction:
        database, stored = self.find(name)
        if stored is None and (name.schema or "sys").lower() == "sys":
            if (known := security_functions.TABLE_FUNCTIONS.get(name.name.lower())) is not None:
                return known
            if name.name.lower().startswith(("fn_", "dm_", "open", "generate_")):
                raise unsupported(f"the table-valued function {name}")
        if stored is None:
            raise unknown_object(name)
        if stored.kind != "FUNCTION" or not stored.module.returns_rows:
            raise invalid(215, f"Parameters supplied for object '{name}' which is not a function.")
        self.reads_rows = True
        return TableFunction(
            stored.module.parameters,
            self._result_of(database, stored),
            lambda frame, *given: calls.function(frame, database, stored, given) or [],
        )

    def _result_of(self, database: Database, stored: Stored) -> Relation:
        module = stored.module
        inner = Resolver(calls.module_frame(self.session, database, stored, {}))
        if module.result_table is not None:
            table = memory_table(inner.frame, module.result_table)
            assert table is not None
            return _relation("", table.layout)
        if stored in self._expanding or len(self._expanding) >= _DEEPEST_FUNCTION:
            raise invalid(4429, f"The function '{stored}' refers to itself, or nests too deeply.")
        (body,) = module.program.body.statements
        assert isinstance(body, st.ReturnRows)
        inner._expanding, inner._viewing = [*self._expanding, stored], [(database, stored)]
        inner._may_leave_loop, inner._nodes = self._may_leave_loop, self._nodes
        binder = inner.binder(prefix=body.read.prefix)
        relation = queries.view(binder, body.read.query, None, stored.name)
        self._nodes = inner._nodes
        return relation

    def builtin(self, name: str, given: list[Type]) -> tuple[Signature, int] | None:
        return builtins.signature(name, given)

    def _qualified(self, name: Name) -> Name:
        if self._viewing and name.database is None:
            return name._replace(database=self._viewing[-1][0].name)
        return name

    def _scratch_name(self, name: str, width: int) -> str:
        """A function gets scratch tables of its own: its caller's query may be reading others."""
        module = self.frame.module
        key = f"{module and module.kind == 'FUNCTION' and module.id} {name} {width}"
        return f"temp.m{blake2b(key.encode(), digest_size=8).hexdigest()}"

    def _memory_relation(self, unit: Unit, name: str, layout: st.Layout) -> Relation:
        scratch = self._scratch_name(name, len(layout.columns))

        async def copy(frame: Frame) -> None:
            table = memory_table(frame, name)
            assert table is not None
            await table.copy_to(frame.session.connection, scratch)

        unit.preparations.append(copy)
        unit.versions[name] = lambda frame: (t := memory_table(frame, name)) and (t, t.version)
        return _relation(scratch, layout)

    def _stored_relation(
        self, unit: Unit, database: Database, stored: Stored, locks: bool
    ) -> Relation:
        is_chained = bool(self._viewing) and self._viewing[-1][0] is database

        async def prepare(frame: Frame) -> None:
            session = frame.session
            if not is_chained:
                calls.permit(frame, database, stored, "SELECT")
            keeps_writers_out = locks or session.settings.reads_lock
            if keeps_writers_out and session.tran.count and not session.in_function:
                await session.tran.lock(database)
            file = session.service.files.by_database.get(database.id)
            if file is None:
                raise unknown_object(stored)
            session.connection.attach(file.alias, file.path)

        unit.preparations.append(prepare)
        if stored.kind == "TABLE":
            sql = FileTable(database, stored).sql
            unit.versions[stored.name] = lambda frame: frame.session.service.table_versions[sql]
            return _relation(sql, stored.layout, stored)
        if any(stored is outer for _, outer in self._viewing):
            raise invalid(4429, f"The view '{stored}' refers to itself.")
        if (known := unit.views.get((database.id, stored.id))) is not None:
            self._count_copy(known.sql)
            return known
        (read,) = stored.module.program.body.statements
        assert isinstance(read, st.Read)
        self._viewing.append((database, stored))
        binder = replace(self.binder(prefix=read.prefix), unit=unit)
        relation = queries.view(binder, read.query, stored.module.columns, stored.name)
        self._viewing.pop()
        unit.views[database.id, stored.id] = relation
        return relation


def _relation(sql: str, layout: st.Layout, table: Stored | None = None) -> Relation:
    keys = [rule.columns for rule in layout.constraints if rule.kind == st.PRIMARY_KEY]
    key, traits = {name.lower() for names in keys for name in names}, []
    for name, _, is_nullable, identity, formula in layout.columns:
        marks = name.lower() in key, len(key), formula is not None
        origin = None if table is None else Origin(table.schema, table.name, name, *marks)
        traits.append(Traits(not is_nullable, identity, origin=origin))
    return Relation(sql, [column[:2] for column in layout.columns], traits)


def describe_view(session: SqlSession, database: Database, stored: Stored) -> st.Layout:
    """A view that no longer compiles has no columns."""
    names = Resolver(calls.module_frame(session, database, stored, {}), may_leave_loop=True)
    try:
        relation = names._stored_relation(Unit(names), database, stored, locks=False)
    except SqlError:
        return st.Layout(())
    return layout_of(relation)


def layout_of(relation: Relation) -> st.Layout:
    return st.Layout(
        tuple(
            st.ColumnDefinition(name, INT if kind is NULL else kind, not traits.is_required)
            for (name, kind), traits in zip(relation.columns, relation.traits, strict=True)
        )
    )


def find(
    session: SqlSession, name: Name, module: Stored | None = None
) -> tuple[Database, Stored | None]:
    """Within a module, a name with no schema is first sought in the module's."""
    database = session.find_database(name.database)
    catalog = session.catalog(database)
    nearby = module and not name.schema and catalog.find(name._replace(schema=module.schema))
    return database, nearby or catalog.find(name)

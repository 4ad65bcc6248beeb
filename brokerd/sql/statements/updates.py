"""UPDATE and DELETE. Each reads the rows that it affects, then writes them by id."""

from typing import Any

from brokerd.sql.compile import dml_target, queries, sources
from brokerd.sql.compile.expr import Expr, cell, convert, leaf
from brokerd.sql.compile.layouts import positions
from brokerd.sql.compile.scope import Range, Scope
from brokerd.sql.errors import invalid, unsupported
from brokerd.sql.interpreter import interpreter
from brokerd.sql.interpreter.resolver import Resolver, Value
from brokerd.sql.session.frame import Frame, Step
from brokerd.sql.session.storage import MemoryTable, RowsById
from brokerd.sql.statements import inserts, results, target
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax import tree
from brokerd.sql.values import casts, types
from brokerd.tables.rows import Row, weigh


class _Change:
    """A compiled UPDATE or DELETE. Its query returns the row id, the columns, then other inputs."""

    def __init__(self, names: Resolver, statement: st.Change) -> None:
        self.verb = "UPDATE" if statement.settings else "DELETE"
        dml = dml_target.find(
            statement, lambda name: [c for c, _ in target.TargetTable(names, name).columns]
        )
        into = self._target = target.TargetTable(names, dml.table)
        binder = self._binder = names.binder(prefix=statement.prefix)
        unit, clause = binder.unit, queries.with_common_tables(binder)
        tail = sources.clauses(binder, dml.source, statement.where)
        own = self._own = next(r for r in binder.scope.ranges if r.source is dml.own)
        self._exprs = [expr for _, expr in own.columns]
        if into.is_view and dml.behind is not None:
            raise unsupported("changing a view through a common or derived table")
        if into.is_view:  # whose rows have no ids
            self._exprs.insert(0, leaf("row_number() OVER ()", types.BIGINT))
        elif dml.behind is None:
            self._exprs.insert(0, leaf(f"{own.alias}.id", types.BIGINT))
        else:
            del self._exprs[: len(dml.behind)], own.columns[len(dml.behind) :]
        self._behind = dml.behind or [name for name, _ in into.columns]
        self._updated: list[str] = []
        self._leaves: dict[str, int] = {}  # each assignment input's place in the query's row
        self._compile_settings(statement.settings)
        self._outputs = self._compile_outputs(names, statement.outputs)
        if self._assignments:  # their result depends on the order, which is the primary key's
            keys = (rule for rule in into.layout.constraints if rule.kind == st.PRIMARY_KEY)
            order = [
                self._exprs[1 + n] for key in keys for n in positions(into.layout, key.columns)
            ]
            terms = [unit.collated(expr, ordering=True) for expr in order or self._exprs[:1]]
            tail += f" ORDER BY {', '.join(terms)}"
        is_plain = isinstance(dml.source, tree.Table) and not (statement.where or statement.top)
        self._clears = is_plain and self.verb == "DELETE" and not statement.outputs
        self._top = statement.top and queries.count_of(binder, statement.top)
        if statement.top and not isinstance(dml.source, tree.Join):
            tail += f" LIMIT {queries.limit(binder, statement.top)}"
        self._sql = (
            f"{clause}SELECT {', '.join(map(unit.sql, queries.measured(self._exprs)))}{tail}"
        )

    def _select(self, expr: Expr) -> int:
        self._exprs.append(expr)
        return len(self._exprs) - 1

    def _place_of(self, column: str) -> int:
        shown = [name.lower() for name, _ in self._own.columns]
        if column.lower() not in shown:
            raise invalid(207, f"Invalid column name '{column}'.")
        behind = self._behind[shown.index(column.lower())]
        if behind is None:
            raise invalid(4406, f"'{column}' cannot be updated: it is derived or constant.")
        place = self._target.place_of(behind)
        if place == self._target.identity:
            raise invalid(8102, f"Cannot update identity column '{column}'.")
        if behind.lower() in self._updated:
            raise invalid(264, f"The column '{column}' is specified more than once in SET.")
        self._updated.append(behind.lower())
        return place

    def _compile_settings(self, settings: list[st.Setting]) -> None:
        into, assigned = self._target, {s.variable.name for s in settings if s.variable}
        self._copies: list[tuple[int, int, casts.Converter]] = []  # to, from, and how
        self._defaults: list[int] = []
        self._assignments: list[
            tuple[tree.Variable | None, int | None, Value, casts.Converter]
        ] = []
        # SQL Server sets a row's variables first, and then its other columns.
        for column, variable, node in sorted(settings, key=lambda one: one.variable is None):
            place = None if column is None else self._place_of(column)
            if isinstance(node, tree.Default) and place is not None and variable is None:
                self._defaults.append(place)
                continue
            expr = self._binder.bind(node)
            store: casts.Converter = casts.same
            if place is not None:
                if into.columns[place][1] == types.XML:  # parsing may have to leave the loop
                    expr = convert(expr, types.XML)
                store = target.storer(expr.type, into.name, into.layout.columns[place])
            if place is not None and not assigned:
                self._copies.append((place, self._select(expr), store))
                continue
            for query in tree.walk(node, tree.Query):
                if any(one.name in assigned for one in tree.walk(query, tree.Variable)):
                    raise unsupported("a subquery that reads a variable which its UPDATE sets")
            for sql in expr.leaves:
                self._leaves[sql] = self._select(leaf(sql, types.NULL))
            value = Value(self._binder.unit, Expr(expr.type, expr.run, (), expr.flags))
            self._assignments.append((variable, place, value, store))

    def _compile_outputs(self, names: Resolver, outputs: list[st.Output]) -> inserts.Outputs | None:
        """OUTPUT reads a row that is the query's row followed by the new row."""
        if not outputs:
            return None

        def as_it_was(source: Range) -> list[tuple[str, Expr]]:
            return [(name, cell(self._select(e), e.type)) for name, e in source.columns]

        scope, layout = Scope(ranges=[Range("deleted", as_it_was(self._own))]), self._target.layout
        for other in self._binder.scope.ranges:
            if other is not self._own and other.name.lower() not in ("inserted", "deleted"):
                scope.ranges.append(Range(other.name, as_it_was(other)))
        if self.verb == "UPDATE":
            fresh = []
            for (name, old), behind in zip(self._own.columns, self._behind, strict=True):
                place = layout.position(behind or "")
                new = (
                    Expr(old.type, _derived)
                    if place is None
                    else cell(len(self._exprs) + place, old.type)
                )
                fresh.append((name, new))
            scope.ranges.insert(1, Range("inserted", fresh))
        return inserts.Outputs(names, outputs, scope)

    async def _new_row(self, frame: Frame, row: Row, held: list[Any]) -> list[Any]:
        into = self._target
        new = list(row[1 : len(into.columns) + 1])
        for place, at, store in self._copies:
            new[place] = None if row[at] is None else store(row[at])
        for place in self._defaults:
            new[place] = await into.default(frame, place)
        for variable, column, value, store in self._assignments:
            frame.inputs, frame.held = {sql: row[at] for sql, at in self._leaves.items()}, held
            found, kind = await value(frame), value.type
            if column is not None:
                found = new[column] = None if found is None else store(found)
                kind = into.columns[column][1]
            if variable is not None:
                await frame.assign_any(variable, found, kind)
        frame.held = []
        return new

    async def run(self, frame: Frame) -> int:
        into, held = self._target, list[Any]()
        table = await into.open(frame, self.verb)
        is_unlimited = not frame.session.settings.rowcount
        if self._clears and isinstance(table, MemoryTable) and is_unlimited:  # no query is needed
            count = len(table.rows)
            await table.change(frame.session, dict(table.rows), [])
            return count
        session, top = frame.session, self._top
        found = await session.query(self._binder.unit, self._sql, frame, held)
        most = await session.work.run(lambda: top.run(frame)) if top else None
        before = dict(frame.variables) if self._outputs and self._assignments else frame.variables
        rows: list[Row] = []
        removed: RowsById = {}
        added: target.Added = []
        for row in found:
            if row is not found[0]:
                await session.yield_if_due()
            if row[0] is None or row[0] in removed:  # a join may miss a row, or repeat it
                continue
            if results.is_enough(frame, len(rows), most):
                break
            rows.append(row)
            removed[row[0]] = row[1 : len(into.columns) + 1]
            if self.verb == "UPDATE":
                added.append((row[0], new := await self._new_row(frame, row, held)))
                session.memory.keep(weigh(new))
        if (stand_in := into.stand_in(frame, self.verb)) is None:
            await into.apply(frame, table, self.verb, removed, added, self._updated)
        if self._outputs:
            for place, (_, new) in enumerate(added):
                await session.yield_if_due()
                rows[place] = (*rows[place], *new)
            after, frame.variables = frame.variables, before  # OUTPUT sees none of the assignments
            try:
                await self._outputs.send(frame, rows)
            finally:
                frame.variables = after
        await into.fire(frame, self.verb, removed, added, self._updated, stand_in)
        return len(rows)


def _derived(frame: Frame) -> None:
    raise unsupported("a derived column of `inserted` in OUTPUT")


def compile_change(names: Resolver, statement: st.Change) -> Step:
    change = _Change(names, statement)

    async def step(frame: Frame) -> None:
        count = await interpreter.atomically(frame, lambda: change.run(frame))
        await results.count(frame, change.verb, count)

    return step

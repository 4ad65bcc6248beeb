"""MERGE. It reads what each row calls for, and then deletes, updates and inserts."""

from typing import Any

from brokerd.sql.compile import queries, sources
from brokerd.sql.compile.expr import Expr, cell, convert, leaf
from brokerd.sql.compile.scope import Range, Scope
from brokerd.sql.errors import SqlError, invalid, unsupported
from brokerd.sql.interpreter import interpreter
from brokerd.sql.interpreter.resolver import Resolver
from brokerd.sql.session.frame import Frame, Step
from brokerd.sql.session.storage import RowsById
from brokerd.sql.statements import inserts, results, target
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax import tree
from brokerd.sql.values import casts, types
from brokerd.tables.rows import Row, weigh

_ACTION = types.Type("nvarchar", 10)
_ROW_ID = "$target row"
_NOTHING = tree.Literal(None, types.NULL)
#: For a column that a clause sets: its place, and where the query has its value and how to store
#: that. DEFAULT has no value.
_Copy = tuple[int, int | None, casts.Converter]


class _Search:
    """One query. Each of its rows has the number of the clause that applies, the target row's id
    and columns, the source's columns if OUTPUT may need them, and the values that clauses set.
    """

    def __init__(
        self, names: Resolver, merge: st.Merge, into: target.TargetTable, is_for_orphans: bool
    ) -> None:
        self._into = into
        binder = self._binder = names.binder(prefix=merge.prefix)
        unit, common = binder.unit, queries.with_common_tables(binder)
        self.clauses = [
            one for one in merge.clauses if (one.match is st.Match.TARGET_ONLY) == is_for_orphans
        ]
        if is_for_orphans:
            matched = tree.Join("INNER", merge.source, merge.table, merge.on)
            ids = tree.Query(tree.Select([tree.Item(tree.RowId(merge.table))], matched))
            where = tree.Not(tree.In(tree.RowId(merge.table), ids))
            tail = sources.clauses(binder, merge.table, where)
        else:
            joined = tree.Join("LEFT", merge.source, merge.table, merge.on)
            tail = sources.clauses(binder, joined, None)
        own = next(r for r in binder.scope.ranges if r.source is merge.table)
        self.others = [r for r in binder.scope.ranges if r is not own]
        row_id = leaf(f"{own.alias}.id", types.BIGINT)
        hidden = Range("", [(_ROW_ID, row_id)])
        # A clause for rows that the target lacks sees only the source's columns.
        self._binders = {
            match: binder.within(
                Scope(ranges=[hidden, *self.others, *[own] * (match is not st.Match.SOURCE_ONLY)])
            )
            for match in (clause.match for clause in self.clauses)
        }
        choices = ", ".join(unit.sql(self._choice(match)) for match in self._binders)
        chosen = leaf(f"coalesce({choices}, NULL)", types.INT)
        self._exprs = [chosen, row_id, *(expr for _, expr in own.columns)]
        self.source_starts = len(self._exprs)
        if merge.outputs:
            self._exprs += [expr for other in self.others for _, expr in other.columns]
        self.source_stops = len(self._exprs)
        self.copies = [self._compile_values(number) for number in range(len(self.clauses))]
        listed = ", ".join(map(unit.sql, queries.measured(self._exprs)))
        wanted = f" {'AND' if is_for_orphans else 'WHERE'} {unit.sql(chosen)} IS NOT NULL"
        self._sql = f"{common}SELECT {listed}{tail}{wanted}"

    async def rows(self, frame: Frame) -> list[Row]:
        return await frame.session.query(self._binder.unit, self._sql, frame)

    def _choice(self, match: st.Match) -> Expr:
        """The number of the first clause of this kind that takes the row."""
        branches: list[tuple[tree.Node, tree.Node]] = [
            (_test(clause), tree.Literal(number, types.INT))
            for number, clause in enumerate(self.clauses)
            if clause.match is match
        ]
        return self._binders[match].bind(tree.Case(branches, None))

    def _compile_values(self, number: int) -> list[_Copy]:
        """A value is worked out only for the rows that its clause takes, since it may fail."""
        into, clause, copies = self._into, self.clauses[number], list[_Copy]()
        places = into.places_of(clause.columns)
        if len(places) != len(clause.values):
            raise invalid(213, "Column name or number of supplied values does not match the table.")
        if clause.verb == "UPDATE" and into.identity in places:
            raise invalid(
                8102, f"Cannot update identity column '{into.columns[into.identity][0]}'."
            )
        earlier = [_test(one) for one in self.clauses[:number] if one.match is clause.match]
        for place, node in zip(places, clause.values, strict=True):
            if isinstance(node, tree.Default):
                copies.append((place, None, casts.same))
                continue
            branches: list[tuple[tree.Node, tree.Node]] = [(test, _NOTHING) for test in earlier]
            expr = self._binders[clause.match].bind(
                tree.Case([*branches, (_test(clause), node)], None)
            )
            if into.columns[place][1] == types.XML:  # parsing may have to leave the loop
                expr = convert(expr, types.XML)
            store = target.storer(expr.type, into.name, into.layout.columns[place])
            copies.append((place, len(self._exprs), store))
            self._exprs.append(expr)
        return copies


def _test(clause: st.When) -> tree.Node:
    absent = tree.IsNull(tree.Column([_ROW_ID]))
    test: tree.Node = absent if clause.match is st.Match.SOURCE_ONLY else tree.Not(absent)
    return test if clause.condition is None else tree.Logic("AND", [test, clause.condition])


class _Merge:
    def __init__(self, names: Resolver, merge: st.Merge) -> None:
        if any(one.name.lower() == str(merge.table.name).lower() for one in merge.prefix.tables):
            raise unsupported("MERGE into a common table expression")
        into = self._target = target.TargetTable(names, merge.table.name)
        self._verbs = [v for v in target.VERBS if any(c.verb == v for c in merge.clauses)]
        if any(into.has_stand_in(verb) for verb in self._verbs):
            raise unsupported("MERGE into a table that has an INSTEAD OF trigger")
        kinds = {clause.match is st.Match.TARGET_ONLY for clause in merge.clauses}
        self._searches = [_Search(names, merge, into, kind) for kind in sorted(kinds)]
        self._top = merge.top and queries.count_of(names.binder(), merge.top)
        self._updated = {
            into.columns[place][0].lower()
            for search in self._searches
            for clause, copies in zip(search.clauses, search.copies, strict=True)
            for place, _, _ in (copies if clause.verb == "UPDATE" else ())
        }
        self._outputs = merge.outputs and inserts.Outputs(names, merge.outputs, self._scope())

    def _scope(self) -> Scope:
        """OUTPUT reads a row that is the action, the old row, the new row and the source's row."""
        search, at, ranges = self._searches[0], 1, [Range("", [("$action", cell(0, _ACTION))])]
        parts = [("deleted", self._target.columns), ("inserted", self._target.columns)]
        parts += [(r.name, [(name, e.type) for name, e in r.columns]) for r in search.others]
        for name, columns in parts:
            cells: list[tuple[str, Expr]] = [
                (column, cell(at + n, kind)) for n, (column, kind) in enumerate(columns)
            ]
            ranges.append(Range(name, cells))
            at += len(columns)
        self._output_width = at
        return Scope(ranges=ranges)

    async def run(self, frame: Frame) -> int:
        into, session, top = self._target, frame.session, self._top
        for verb in self._verbs:
            table = await into.open(frame, verb)
        most = await session.work.run(lambda: top.run(frame)) if top else None
        deleted, replaced, updates = RowsById(), RowsById(), target.Added()
        given: list[dict[int, Any]] = []
        done: list[tuple[str, Row, Any, Row]] = []  # the verb, the old and new rows, the source's
        width = len(into.columns)
        for search in self._searches:
            for row in await search.rows(frame):
                await session.yield_if_due()
                if results.is_enough(frame, len(done), most):
                    break
                verb, row_id, old = search.clauses[row[0]].verb, row[1], row[2 : 2 + width]
                if verb == "DELETE" and row_id in deleted:
                    continue
                if row_id in deleted or row_id in replaced:
                    raise _touched_twice()
                values = await self._values(frame, search.copies[row[0]], row)
                new: Any = None
                if verb == "INSERT":
                    new = len(given)
                    given.append(values)
                elif verb == "UPDATE":
                    new = [values.get(place, was) for place, was in enumerate(old)]
                    replaced[row_id] = old
                    updates.append((row_id, new))
                else:
                    deleted[row_id] = old
                session.memory.keep(weigh(list(values.values())))
                done.append((verb, old, new, row[search.source_starts : search.source_stops]))
        if given:
            into.check_identity(frame, given[0])
        added = await into.complete(frame, table, given)
        changes = {"DELETE": (deleted, []), "UPDATE": (replaced, updates), "INSERT": ({}, added)}
        for verb, (old_rows, new_rows) in changes.items():
            if old_rows or new_rows:
                await into.apply(frame, table, verb, old_rows, new_rows, self._updated)
        if self._outputs:
            shown = []
            for verb, old, new, source in done:
                await session.yield_if_due()
                new = added[new][1] if verb == "INSERT" else new or [None] * width
                row = [verb, *old, *new, *source]
                shown.append(row + [None] * (self._output_width - len(row)))
            await self._outputs.send(frame, shown)
        for verb in self._verbs:
            updated = self._updated if verb == "UPDATE" else ()
            await into.fire(frame, verb, *changes[verb], updated, count=len(done))
        return len(done)

    async def _values(self, frame: Frame, copies: list[_Copy], row: Row) -> dict[int, Any]:
        values = {}
        for place, at, store in copies:
            if at is None:
                values[place] = await self._target.default(frame, place)
            else:
                values[place] = None if row[at] is None else store(row[at])
        return values


def _touched_twice() -> SqlError:
    return SqlError(
        8672,
        "The MERGE statement attempted to UPDATE or DELETE the same row more than once, because "
        "it matches several source rows. Refine the ON clause, or group the source's rows.",
    )


def compile_merge(names: Resolver, statement: st.Merge) -> Step:
    merge = _Merge(names, statement)

    async def step(frame: Frame) -> None:
        count = await interpreter.atomically(frame, lambda: merge.run(frame))
        await results.count(frame, "MERGE", count)

    return step

"""SELECT as SQLite text. No name or value of the user's is ever part of that text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from brokerd.sql.compile import sources
from brokerd.sql.compile.expr import (
    Expr,
    Relation,
    Traits,
    Unit,
    combine,
    common_type,
    constant,
    convert,
    leaf,
    over_rows,
    restored,
)
from brokerd.sql.compile.scope import Range, Scope
from brokerd.sql.errors import Ends, SqlError, invalid, unsupported
from brokerd.sql.syntax import tree
from brokerd.sql.values import for_json, for_xml, types
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.types import Type
from brokerd.tables import expansion
from brokerd.tables.connection import MAX_SQL, QueryTooLarge
from brokerd.tables.rows import MAX_RESULT

if TYPE_CHECKING:
    from brokerd.sql.compile.binder import Binder
    from brokerd.sql.session.frame import Frame

_DOCUMENT_COLUMN = "F52E2B61-18A1-11d1-B105-00805F49916B"
_MOST_COLUMNS = 65_535
_PARTS_AT_ONCE = 400  # SQLite allows 500 in one compound
_MOST_COPIED = 8192  # characters that SQLite may copy into a subquery's column from those below


@dataclass
class Rows:
    """A SELECT whose list can still be changed."""

    names: list[str]
    exprs: list[Expr]
    tail: str = ""  # the SQL after the select list
    distinct: bool = False
    is_single: bool = False  # it has at most one row
    tables: list[str | None] = field(default_factory=list)  # the table that each column is from
    first_table: str | None = None
    is_sealed: bool = False  # it has ORDER BY or LIMIT, so cannot be part of a compound
    order: list[tuple[str, bool]] = field(default_factory=list)  # each term, and if it descends
    #: Set by `render`: each column's size once expanded, and the most that is copied into any.
    sizes: list[int] = field(default_factory=list)
    copied: int = 0

    @property
    def types(self) -> list[Type]:
        return [expr.type for expr in self.exprs]

    @property
    def traits(self) -> list[Traits]:
        return [expr.traits for expr in self.exprs]

    def render(
        self, unit: Unit, exprs: Sequence[Expr] | None = None, compared: bool = False
    ) -> str:
        write = unit.collated if self.distinct or compared else unit.sql
        exprs = self.exprs if exprs is None else exprs
        texts = [write(expr) for expr in measured(exprs)]
        self.sizes = [expansion.size(text) for text in texts]
        self.copied = max(map(expansion.copied, texts), default=0)
        columns = [f"{text} AS c{n}" for n, text in enumerate(texts)]
        sql = f"SELECT {'DISTINCT ' * self.distinct}{', '.join(columns) or 'NULL'}{self.tail}"
        return _restore(sql, [e.type for e in exprs]) if self.distinct and not compared else sql

    def as_source(self, unit: Unit) -> str:
        """The SQL for another query to read from.

        Columns that each read several of the query below would double at every level. So past a
        size this adds an OFFSET, across which SQLite copies nothing.
        """
        sql = self.render(unit)
        if self.copied > _MOST_COPIED:
            sql = f"SELECT * FROM ({sql})" if self.is_sealed else sql
            sql, self.sizes = f"{sql} LIMIT -1 OFFSET 0", []
        if expansion.size(sql) > MAX_SQL:
            raise QueryTooLarge
        return sql


def measured(exprs: Sequence[Expr]) -> Sequence[Expr]:
    """If a row could be too wide, its large columns pass through calls, which count their size."""
    are_large = [expr.type.size == types.MAX or expr.type.family == "xml" for expr in exprs]
    if sum(are_large) * types.MAX_VALUE <= MAX_RESULT:
        return exprs
    pairs = zip(exprs, are_large, strict=True)
    return [replace(expr, native=None) if is_large else expr for expr, is_large in pairs]


def _restore(sql: str, kinds: Sequence[Type]) -> str:
    """The values of a query whose columns were made comparable."""
    if all(kind.family != "binary" for kind in kinds):
        return sql
    columns = [f"{restored(f'c{n}', kind)} AS c{n}" for n, kind in enumerate(kinds)]
    return f"SELECT {', '.join(columns)} FROM ({sql})"


def over(sql: str, like: Rows, kinds: Sequence[Type] | None = None) -> Rows:
    """`like` has been rendered."""
    exprs = [
        leaf(expansion.marked(f"c{n}", like.sizes[n]), kind)
        for n, kind in enumerate(kinds or like.types)
    ]
    for expr, traits in zip(exprs, like.traits, strict=False):
        expr.traits = traits
    return Rows(like.names, exprs, f" FROM ({sql})", False, False, like.tables, like.first_table)


def bind(binder: Binder, query: tree.Query, is_outermost: bool = False) -> Rows:
    unit, body = binder.unit, query.body
    if isinstance(body, tree.Select):
        rows = _select(binder, body, query.order)
    else:
        rows = _body(binder, body)
        if query.order:
            rows = over(rows.render(unit), rows)
            scope = Scope(binder.scope, [Range("", list(zip(rows.names, rows.exprs, strict=True)))])
            order = [o._replace(value=_as_output(query, rows, o.value)) for o in query.order]
            _order(binder.within(scope), rows, order)
    if query.offset is not None:
        fetch = "-1" if query.fetch is None else limit(binder, query.fetch)
        rows.tail += f" LIMIT {fetch} OFFSET {limit(binder, query.offset)}"
    elif isinstance(body, tree.Select) and (body.is_percent or body.keeps_ties):
        rows = _ranked_top(binder, rows, body)
    elif isinstance(body, tree.Select) and body.top is not None:
        rows.tail += f" LIMIT {limit(binder, body.top)}"
        rows.is_sealed = True
        rows.is_single |= isinstance(body.top, tree.Literal) and body.top.value == 1
    elif query.order:
        rows.tail += " LIMIT -1"  # without which SQLite may drop a subquery's order
    return rows if query.shape is None else _as_document(binder, rows, query.shape, is_outermost)


def _as_output(query: tree.Query, rows: Rows, node: tree.Node) -> tree.Node:
    """A UNION is ordered by a column's name, or by what its first SELECT computes it from."""
    names = [name.lower() for name in rows.names]
    if isinstance(node, tree.Literal) or (
        isinstance(node, tree.Column) and ".".join(node.parts).lower() in names
    ):
        return node
    values = [item.value for item in query.first.items] if query.first else []
    for place, value in enumerate(values if len(values) == len(names) else (), 1):
        if _is_same(node, value):
            return tree.Literal(place, types.INT)
    return tree.Column(node.parts[-1:]) if isinstance(node, tree.Column) else node


def _is_same(a: object, b: object) -> bool:
    """Whether two pieces of syntax differ only in how they spell and qualify their columns."""
    if isinstance(a, tree.Column) and isinstance(b, tree.Column):
        pairs = zip(reversed(a.parts), reversed(b.parts), strict=False)
        return all(x.lower() == y.lower() for x, y in pairs)
    if isinstance(a, tree.Node) and type(a) is type(b):
        return _is_same(list(vars(a).values()), list(vars(b).values()))
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return a == b


def with_common_tables(binder: Binder) -> str:
    """Define the statement's common tables, and return the clause that goes before its SQL."""
    clauses = [_common_table(binder, table) for table in binder.prefix.tables]
    return f"WITH RECURSIVE {', '.join(clauses)} " if clauses else ""


def one_column(binder: Binder, query: tree.Query) -> Rows:
    rows = bind(binder, query)
    if len(rows.exprs) != 1:
        raise invalid(116, "A subquery that is not under EXISTS can have only one column.")
    return rows


def scalar(binder: Binder, query: tree.Query) -> Expr:
    rows = one_column(binder, query)
    sql = rows.render(binder.unit)
    if not rows.is_single:
        only = binder.unit.call("gather", _only, ["c0"])
        sql = f"SELECT {only} FROM (SELECT c0 FROM ({sql}) LIMIT 2)"
    return leaf(f"({sql})", rows.types[0], Traits(is_json=rows.traits[0].is_json))


def count_of(binder: Binder, node: tree.Node) -> Expr:
    count = convert(binder.bind(node), types.BIGINT)

    def run(frame: Frame) -> Any:
        if (number := count.run(frame)) is None or number < 0:
            raise SqlError(1014, "A TOP, OFFSET or FETCH clause contains an invalid value.")
        return number

    return combine(types.BIGINT, run, [count])


def limit(binder: Binder, node: tree.Node) -> str:
    if isinstance(node, tree.Literal) and isinstance(node.value, int):
        return str(node.value)
    return binder.unit.sql(count_of(binder, node))


def select_list(binder: Binder, items: list[tree.Item]) -> Rows:
    rows = Rows([], [])
    for item in items:
        found: list[tuple[Range | None, str, Expr]]
        if isinstance(item.value, tree.Star):
            found = list(binder.scope.expand(item.value.qualifier))
        elif isinstance(item.value, tree.Column):
            source, expr = binder.scope.find(item.value.parts)
            found = [(source, item.value.parts[-1], expr)]
        else:
            found = [(None, "", binder.bind(item.value))]
        for origin, name, expr in found:
            rows.names.append(name if item.alias is None else item.alias)
            rows.exprs.append(expr)
            rows.tables.append(origin.title if origin else None)
        if len(rows.exprs) > _MOST_COLUMNS:
            raise invalid(1056, f"A select list has at most {_MOST_COLUMNS:,} columns.")
    return rows


def _only(frame: Frame, rows: list[Any]) -> Any:
    if len(rows) > 1:
        raise SqlError(512, "Subquery returned more than 1 value, where only one is permitted.")
    return rows[0][0]


def _body(binder: Binder, body: tree.Select | tree.Values | tree.Combined | tree.Query) -> Rows:
    if isinstance(body, tree.Query):
        rows = bind(binder, body)
        return over(rows.render(binder.unit), rows) if rows.is_sealed else rows
    if isinstance(body, tree.Select):
        return _body(binder, tree.Query(body))
    if isinstance(body, tree.Values):
        parts = [Rows([""] * len(row), [binder.bind(node) for node in row]) for row in body.rows]
        return _combine(binder.unit, "UNION ALL", parts)
    return _combine(binder.unit, body.operator, [_body(binder, part) for part in body.parts])


def _combine(unit: Unit, operator: str, parts: list[Rows]) -> Rows:
    if any(len(part.exprs) != len(parts[0].exprs) for part in parts):
        raise invalid(205, f"All queries combined by {operator} must have equally many columns.")
    kinds = [common_type(column) for column in zip(*(part.exprs for part in parts), strict=True)]
    texts = [
        part.render(unit, list(map(convert, part.exprs, kinds)), operator != "UNION ALL")
        for part in parts
    ]
    glue = f" {operator} "
    while len(texts) > _PARTS_AT_ONCE:
        texts[:_PARTS_AT_ONCE] = [f"SELECT * FROM ({glue.join(texts[:_PARTS_AT_ONCE])})"]
    sql = glue.join(texts)
    parts[0].sizes = [max(sizes) for sizes in zip(*(part.sizes for part in parts), strict=True)]
    rows = over(sql if operator == "UNION ALL" else _restore(sql, kinds), parts[0], kinds)
    for place, expr in enumerate(rows.exprs):
        expr.traits = Traits(all(part.traits[place].is_required for part in parts))
    return rows


def _select(outer: Binder, select: tree.Select, order: list[tree.Order]) -> Rows:
    scope = Scope(outer.scope)
    binder, unit = outer.within(scope), outer.unit
    tail = sources.clauses(binder, select.source, select.where)
    groups = [binder.bind(node) for node in select.groups]
    scope.bare, scope.allows_aggregates = {}, True
    rows = select_list(binder, select.items)
    rows.distinct, rows.first_table = select.distinct, next((r.title for r in scope.ranges), None)
    if groups:
        tail += " GROUP BY " + ", ".join(map(unit.collated, groups))
    if select.having is not None:
        tail += " HAVING " + unit.sql(binder.bind(select.having))
        if not (groups or scope.has_aggregate):
            raise unsupported("HAVING without GROUP BY or an aggregate")
    rows.tail = tail
    _order(binder, rows, order)
    if groups or scope.has_aggregate:
        grouped = {sql for group in groups for sql in group.leaves}
        for sql, name in scope.bare.items():
            if sql not in grouped:
                raise invalid(8120, f"Column '{name}' is in neither an aggregate nor GROUP BY.")
    if groups or isinstance(select.source, tree.Join):
        rows.exprs = [replace(e, traits=e.traits._replace(identity=None)) for e in rows.exprs]
    rows.is_single = not groups and (scope.has_aggregate or select.source is None)
    return rows


def _order(binder: Binder, rows: Rows, order: list[tree.Order]) -> None:
    terms, names = [], [name.lower() for name in rows.names]
    for node, descending in order:
        if isinstance(node, tree.Literal) and isinstance(node.value, int):
            if not 1 <= node.value <= len(names):
                raise invalid(108, f"The ORDER BY position number {node.value} is out of range.")
            expr = rows.exprs[node.value - 1]
        elif isinstance(node, tree.Column) and ".".join(node.parts).lower() in names:
            expr = rows.exprs[names.index(node.parts[0].lower())]
        else:
            expr = binder.bind(node)
        terms.append((binder.unit.collated(expr, ordering=True), descending))
    if terms:
        rows.tail += _order_by(terms)
        rows.order, rows.is_sealed = terms, True


def _order_by(terms: list[tuple[str, bool]]) -> str:
    listed = ", ".join(sql + " DESC" * descending for sql, descending in terms)
    return listed and f" ORDER BY {listed}"


def _ranked_top(binder: Binder, rows: Rows, select: tree.Select) -> Rows:
    """PERCENT and WITH TIES, where the count depends on the rows."""
    assert select.top is not None
    if select.keeps_ties and not rows.order:
        raise invalid(1062, "TOP ... WITH TIES is not allowed without ORDER BY.")
    if select.distinct:
        raise unsupported("DISTINCT with TOP ... PERCENT or WITH TIES")
    unit, place = binder.unit, len(rows.exprs)
    # The terms become columns first, since one may be a window function itself.
    keys = [leaf(sql, types.BIGINT) for sql, _ in rows.order]
    keyed = over(rows.render(unit, [*rows.exprs, *keys]), rows)
    order = _order_by([(f"c{n}", term[1]) for n, term in enumerate(rows.order, place)])
    rank = f"{'rank' if select.keeps_ties else 'row_number'}() OVER ({order})"
    if select.is_percent:
        share = unit.sql(convert(binder.bind(select.top), types.FLOAT))
        most = unit.call("pure", _share, [share, f"c{place + 1}"])
    else:
        most = limit(binder, select.top)
    extra = [leaf(sql, types.BIGINT) for sql in (rank, "count(*) OVER ()")]
    ranked = over(keyed.render(unit, [*keyed.exprs, *extra]), rows)
    ranked.tail += f" WHERE c{place} <= {most} ORDER BY c{place} LIMIT -1"
    ranked.is_sealed = True
    return ranked


def _share(frame: Frame, percent: float | None, count: int) -> int:
    if percent is None or not 0 <= percent <= 100:
        raise SqlError(1031, "Percent values must be between 0 and 100.")
    return math.ceil(percent * count / 100)


def _as_document(
    binder: Binder, rows: Rows, shape: for_xml.Shape | for_json.Shape, is_outermost: bool
) -> Rows:
    unit, tables = binder.unit, rows.tables or [None] * len(rows.names)
    are_json = [traits.is_json for traits in rows.traits]
    fields = list(map(for_xml.Field, rows.names, rows.types, tables, are_json))
    if isinstance(shape, for_json.Shape):
        job = Job(for_json.writer, (shape, fields, rows.first_table))
        prefix, kind, traits = "JSON", types.NVARCHAR, Traits(is_json=shape.is_array)
    else:
        job = Job(for_xml.writer, (shape, fields, rows.first_table, binder.prefix.namespaces))
        prefix, kind, traits = "XML", types.XML if shape.typed else types.NVARCHAR, Traits()
    columns = [f"c{n}" for n in range(len(fields))]
    document = unit.call("gather", over_rows(job), columns)
    is_streamed = is_outermost and kind != types.XML
    tail = f" FROM (SELECT {document} AS c0 FROM ({rows.render(unit)}))"
    tail += " WHERE c0 IS NOT NULL" * is_streamed
    name = f"{prefix}_{_DOCUMENT_COLUMN}" * is_streamed
    return Rows([name], [leaf("c0", kind, traits)], tail, is_single=True)


def _common_table(binder: Binder, table: tree.CommonTable) -> str:
    unit, name, body = binder.unit, table.name.lower(), table.query.body
    alias, parts = unit.alias(), body.parts if isinstance(body, tree.Combined) else []
    steps = [p for p in parts if isinstance(p, tree.Select) and sources.names(p.source, name)]
    if not steps:
        rows = bind(binder, table.query)
        described = sources.named(rows, table.columns, table.name)
        sql = rows.as_source(unit)
        reference = expansion.marked(alias, expansion.size(sql))
        binder.common_tables[name] = Relation(reference, described, rows.traits, rows.sizes)
        return f"{alias} AS ({sql})"
    assert isinstance(body, tree.Combined)
    anchors = [part for part in parts if not any(part is step for step in steps)]
    if body.operator != "UNION ALL" or not anchors:
        raise invalid(252, f"The recursive table '{table.name}' needs an anchor and UNION ALL.")
    rows = _body(binder, tree.Combined("UNION ALL", anchors))
    binder.common_tables[name] = Relation(alias, sources.named(rows, table.columns, table.name))
    most = binder.prefix.max_recursion

    def deeper(frame: Frame, level: int) -> int:
        if most and level >= most:
            raise SqlError(530, f"The maximum recursion {most} has been exhausted.", Ends.BATCH)
        return level + 1

    texts = [rows.render(unit, [*rows.exprs, constant(0, types.INT)])]
    for step in steps:
        if step.top or step.distinct or step.groups:
            raise unsupported("TOP, DISTINCT or GROUP BY in the recursive part of a common table")
        more = _select(binder, step, [])
        if len(more.exprs) != len(rows.exprs):
            raise invalid(205, "All queries combined by UNION ALL must have equally many columns.")
        level = leaf(unit.call("pure", deeper, [f"{alias}_level"]), types.INT)
        texts.append(more.render(unit, [*map(convert, more.exprs, rows.types), level]))
    columns = ", ".join(f"c{n}" for n in range(len(rows.exprs)))
    sql = " UNION ALL ".join(texts)
    if (size := expansion.size(sql)) > MAX_SQL:
        raise QueryTooLarge
    reference = expansion.marked(alias, size)
    binder.common_tables[name] = binder.common_tables[name]._replace(sql=reference)
    return f"{alias}({columns}, {alias}_level) AS ({sql})"


def view(binder: Binder, query: tree.Query, columns: list[str] | None, name: str) -> Relation:
    inner = replace(binder, common_tables={})
    clause = with_common_tables(inner)
    rows = bind(inner, query)
    sql = f"({clause}{rows.as_source(inner.unit)})"
    return Relation(sql, sources.named(rows, columns, name), rows.traits, rows.sizes)

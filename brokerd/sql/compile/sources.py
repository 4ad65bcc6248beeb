"""FROM and WHERE. SQLite has no lateral join, so APPLY goes through json_each of row handles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from brokerd.sql.compile import methods
from brokerd.sql.compile.expr import HEAVY, PLAIN, Expr, Relation, Traits, apply, leaf, placed
from brokerd.sql.compile.scope import Range, Scope
from brokerd.sql.errors import SqlError, invalid
from brokerd.sql.syntax import tree
from brokerd.sql.values import json_paths, types
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.operators import Signature
from brokerd.sql.values.types import NVARCHAR, Type
from brokerd.tables import expansion
from brokerd.tables.connection import MAX_HELD
from brokerd.tables.rows import Row, weigh

if TYPE_CHECKING:
    from brokerd.sql.compile.binder import Binder
    from brokerd.sql.compile.queries import Rows
    from brokerd.sql.session.frame import Frame

_SPLIT_AT_ONCE = 16 * 1024  # characters
_NULL = tree.Literal(None, types.NULL)
_JOINS = {"CROSS": "JOIN", "CROSS APPLY": "CROSS JOIN", "OUTER APPLY": "LEFT JOIN"}


def clauses(binder: Binder, source: tree.Source | None, where: tree.Node | None) -> str:
    """Adds the sources to the binder's scope."""
    equal = _equalities(binder, where) if isinstance(source, tree.Table) else {}
    sql = "" if source is None else " FROM " + _source(binder, source, equal)
    return sql if where is None else f"{sql} WHERE {binder.unit.sql(binder.bind(where))}"


def names(source: tree.Source | None, name: str) -> bool:
    if isinstance(source, tree.Join):
        return names(source.left, name) or names(source.right, name)
    return isinstance(source, tree.Table) and str(source.name).lower() == name


def named(rows: Rows, columns: list[str] | None, name: str) -> list[tuple[str, Type]]:
    columns = columns or rows.names
    if len(columns) != len(rows.exprs):
        raise invalid(8158, f"'{name}' does not have as many columns as its column list.")
    if "" in columns:
        raise invalid(
            8155, f"No name was specified for column {columns.index('') + 1} of '{name}'."
        )
    if len({column.lower() for column in columns}) < len(columns):
        raise invalid(8156, f"A column was specified more than once for '{name}'.")
    # Outside its query, a COLLATE counts only as a column's collation.
    kinds = [replace(kind, is_collated=False) if kind.is_collated else kind for kind in rows.types]
    return list(zip(columns, kinds, strict=True))


def _equalities(binder: Binder, where: tree.Node | None) -> dict[str, Expr]:
    match where:
        case tree.Logic("AND", operands):
            return {k: v for operand in operands for k, v in _equalities(binder, operand).items()}
        case tree.Comparison("=", tree.Column([name]), tree.Variable() | tree.Literal() as value):
            return {name.lower(): binder.bind(value)}
    return {}


def _source(
    binder: Binder, source: tree.Source, equal: dict[str, Expr], lateral: bool = False
) -> str:
    unit, scope = binder.unit, binder.scope
    if isinstance(source, tree.Join):
        first = len(scope.ranges)
        left = _source(binder, source.left, {})
        middle = len(scope.ranges)
        right = _source(binder, source.right, {}, "APPLY" in source.kind)
        start = first if source.kind in ("RIGHT", "FULL") else middle
        stop = None if source.kind in ("LEFT", "FULL", "OUTER APPLY") else middle
        for optional in scope.ranges[start:stop]:
            optional.columns = [
                (c, replace(e, traits=Traits(is_json=e.traits.is_json)))
                for c, e in optional.columns
            ]
        right = f"({right})" if isinstance(source.right, tree.Join) else right
        on = "" if source.on is None else f" ON {unit.sql(binder.bind(source.on))}"
        return f"{left} {_JOINS.get(source.kind, source.kind + ' JOIN')} {right}{on}"
    alias, name = unit.alias(), source.alias or ""
    if isinstance(source, tree.Table):
        relation = binder.common_tables.get(str(source.name).lower())
        relation = relation or unit.environment.relation(unit, source, equal)
        sql, columns = unit.count(relation.sql), _columns(alias, relation)
        name = name or source.name.name
    elif isinstance(source, tree.Derived):
        rows = (binder if lateral else binder.within(scope.parent or Scope())).query(source.query)
        sql, described = f"({rows.as_source(unit)})", named(rows, source.columns, name)
        columns = _columns(alias, Relation(sql, described, rows.traits, rows.sizes))
        if lateral:
            cells = [f"c{n}" for n in range(len(columns))]
            handles = unit.call("gather", _hold_rows, cells)
            sql = f"json_each((SELECT {handles} FROM {sql}))"
            columns = [
                (c, _held(alias, n, kind, rows.traits[n].is_json))
                for n, (c, kind) in enumerate(described)
            ]
    elif isinstance(source, tree.Nodes):
        if len(source.columns or ()) != 1:
            raise invalid(318, "nodes() needs an alias for its table and one column, as in T(c).")
        sql = f"json_each({unit.sql(methods.bind(binder, source.method, is_source=True))})"
        columns = [(column, leaf(f"{alias}.value", types.NODE)) for column in source.columns or ()]
    elif isinstance(source, tree.TableCall):
        sql, columns = _call(binder, source, alias)
        name = name or source.name.name
    elif isinstance(source, tree.OpenJson):
        sql, columns = _open_json(binder, source, alias)
    else:
        assert isinstance(source, tree.Split)
        parts = [binder.bind(source.text), binder.bind(source.separator)]
        pieces = apply(Signature((NVARCHAR, NVARCHAR), NVARCHAR, _split), parts, with_frame=True)
        sql, columns = f"json_each({unit.sql(pieces)})", [("value", _held(alias, 0, NVARCHAR))]
    if name and any(known.name.lower() == name.lower() for known in scope.ranges) and source.alias:
        raise invalid(1011, f"The correlation name '{name}' is specified more than once.")
    scope.ranges.append(Range(name, columns, alias, source))
    return f"{sql} AS {alias}"


def _columns(alias: str, relation: Relation) -> list[tuple[str, Expr]]:
    columns = []
    for n, (name, kind) in enumerate(relation.columns):
        sql = expansion.marked(f"{alias}.c{n}", relation.sizes[n] if relation.sizes else 0)
        columns.append((name, leaf(sql, kind, relation.traits[n] if relation.traits else PLAIN)))
    return columns


def _held(alias: str, index: int, kind: Type, is_json: bool = False) -> Expr:
    signature = Signature((types.INT,), kind, lambda frame, handle: frame.held[handle][index])
    value = apply(signature, [leaf(f"{alias}.value", types.INT)], with_frame=True)
    return replace(value, traits=Traits(is_json=is_json))


def _call(binder: Binder, source: tree.TableCall, alias: str) -> tuple[str, list[tuple[str, Expr]]]:
    parameters, result, call = binder.unit.environment.table_function(source.name)
    if len(source.arguments) != len(parameters):
        is_short = len(source.arguments) < len(parameters)
        said = f"The function {source.name} takes {len(parameters)} argument(s)."
        raise invalid(313 if is_short else 8144, said)
    arguments = [
        binder.bind(parameter.default or _NULL if isinstance(given, tree.Default) else given)
        for given, parameter in zip(source.arguments, parameters, strict=True)
    ]

    def hold(frame: Frame, *values: Any) -> str:
        return _hold_rows(frame, call(frame, *values))

    takes = [parameter.type for parameter in parameters]
    handles = apply(Signature(takes, NVARCHAR, hold, True), arguments, with_frame=True)
    handles.flags |= HEAVY
    names = source.columns or [name for name, _ in result.columns]
    if len(names) != len(result.columns):
        raise invalid(8158, f"'{source.alias}' does not have as many columns as its column list.")
    columns = [_held(alias, n, kind) for n, (_, kind) in enumerate(result.columns)]
    for column, traits in zip(columns, result.traits, strict=False):
        column.traits = Traits(traits.is_required, is_json=traits.is_json)
    return f"json_each({binder.unit.sql(handles)})", list(zip(names, columns, strict=True))


def _open_json(
    binder: Binder, source: tree.OpenJson, alias: str
) -> tuple[str, list[tuple[str, Expr]]]:
    job = Job(_json_reader, (source.schema,))
    read = placed(job, _json_reader(source.schema))

    def hold(frame: Frame, text: str, path: str) -> str:
        return _hold_rows(frame, read(frame, text, path))

    parts = [binder.bind(source.text), binder.bind(source.path)]
    handles = apply(Signature((NVARCHAR, NVARCHAR), NVARCHAR, hold), parts, with_frame=True)
    schema = source.schema or json_paths.PLAIN_COLUMNS
    names = source.columns or [column.name for column in schema]
    if len(names) != len(schema):
        raise invalid(8158, f"'{source.alias}' does not have as many columns as its column list.")
    columns = [_held(alias, n, column.type, column.is_json) for n, column in enumerate(schema)]
    return f"json_each({binder.unit.sql(handles)})", list(zip(names, columns, strict=True))


def _split(frame: Frame, text: str, separator: str) -> Any:
    if len(separator) != 1:
        raise SqlError(214, "STRING_SPLIT needs a separator of one character.")
    pieces: list[Row] = []
    at = 0
    while at <= len(text) and len(pieces) <= MAX_HELD:
        if (stop := text.find(separator, at + _SPLIT_AT_ONCE)) < 0:
            stop = len(text)
        pieces += [(piece,) for piece in text[at:stop].split(separator)]
        if (at := stop + 1) <= len(text):
            frame.session.work.check()
    return frame.hold(pieces, len(text) + weigh(("",)) * len(pieces))


def _hold_rows(frame: Frame, rows: Sequence[Row]) -> str:
    return frame.hold(rows, sum(weigh(row) for row in rows))


def _json_reader(schema: Sequence[json_paths.Column] | None) -> Callable[[str, str], list[Row]]:
    read = json_paths.shaped_rows(schema) if schema else json_paths.plain_rows
    return lambda text, path: list(islice(read(text, path), MAX_HELD + 1))

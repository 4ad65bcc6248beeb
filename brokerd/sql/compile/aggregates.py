"""Aggregates and window functions."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from functools import reduce
from typing import TYPE_CHECKING, Any

from brokerd.sql.compile.expr import Expr, apply, comparable, convert, leaf, over_rows, restored
from brokerd.sql.errors import invalid, unsupported
from brokerd.sql.syntax import tree
from brokerd.sql.values import casts, operators, types
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.types import BIGINT, INT, Type
from brokerd.tables import collations

if TYPE_CHECKING:
    from brokerd.sql.compile.binder import Binder

_AGGREGATES = dict.fromkeys(("COUNT", "COUNT_BIG", "SUM", "AVG", "MIN", "MAX"), (1, 1))
_WINDOWED = dict.fromkeys(("ROW_NUMBER", "RANK", "DENSE_RANK"), (0, 0)) | {
    "NTILE": (1, 1),
    "LAG": (1, 3),
    "LEAD": (1, 3),
    "FIRST_VALUE": (1, 1),
    "LAST_VALUE": (1, 1),
}
NAMES = _AGGREGATES | _WINDOWED | {"STRING_AGG": (2, 2)}


def bind(binder: Binder, node: tree.Call) -> Expr:
    scope, name = binder.scope, node.name
    least, most = NAMES[name]
    if not least <= len(node.arguments) <= most:
        raise invalid(174, f"The {name} function was given the wrong number of arguments.")
    if not scope.allows_aggregates:
        raise invalid(147, f"{name} may only stand in a select list, HAVING or ORDER BY.")
    if node.window is not None:
        over = _window(binder, node.window)
        arguments = [binder.bind(argument) for argument in node.arguments]
        if name in _WINDOWED:
            return _windowed(binder, name, arguments, over)
        if name == "STRING_AGG" or arguments[0].type.family == "decimal" or node.distinct:
            raise unsupported(f"this use of {name} with OVER")
        return _aggregate(binder, node, arguments[0], over)
    if name in _WINDOWED:
        raise invalid(10753, f"The function '{name}' must have an OVER clause.")
    bare, scope.allows_aggregates = dict(scope.bare), False
    arguments = [binder.bind(argument) for argument in node.arguments]
    keys = [binder.bind(order.value) for order in node.within]
    scope.bare, scope.allows_aggregates, scope.has_aggregate = bare, True, True
    if name == "STRING_AGG":
        return _string_agg(binder, node, arguments, keys)
    return _aggregate(binder, node, arguments[0], "")


def _window(binder: Binder, window: tree.Window) -> str:
    unit = binder.unit
    partition = ", ".join(unit.collated(binder.bind(node)) for node in window.partition)
    order = ", ".join(
        unit.collated(binder.bind(node), ordering=True) + " DESC" * descending
        for node, descending in window.order
    )
    return f" OVER ({partition and 'PARTITION BY '}{partition}{order and ' ORDER BY '}{order})"


def _windowed(binder: Binder, name: str, arguments: list[Expr], over: str) -> Expr:
    kind = arguments[0].type if arguments and name != "NTILE" else BIGINT
    arguments[2:] = [convert(default, kind) for default in arguments[2:]]
    return leaf(f"{name}({', '.join(map(binder.unit.sql, arguments))}){over}", kind)


def _aggregate(binder: Binder, node: tree.Call, value: Expr, over: str) -> Expr:
    unit, name, kind = binder.unit, node.name, value.type
    if name in ("MIN", "MAX"):
        return leaf(restored(f"{name}({unit.collated(value, ordering=True)}){over}", kind), kind)
    operand = "DISTINCT " + unit.collated(value) if node.distinct else unit.sql(value)
    count = leaf(f"count({operand}){over}", BIGINT if name == "COUNT_BIG" else INT)
    if name.startswith("COUNT"):
        return count
    if kind.family not in types.NUMBERS or kind.name == "bit":
        raise invalid(8117, f"Operand data type {kind} is invalid for the {name.lower()} operator.")
    if kind.family == "decimal":
        return _decimal_total(binder, node, value)
    if kind.family == "float":
        return leaf(f"{name}({operand}){over}", types.FLOAT)
    total = convert(leaf(f"sum({operand}){over}", BIGINT), types.common(kind, INT))
    return total if name == "SUM" else apply(operators.binary("/", total.type, INT), [total, count])


def _decimal_total(binder: Binder, node: tree.Call, value: Expr) -> Expr:
    kind, is_mean = value.type, node.name == "AVG"
    if kind.name == "decimal":
        kind = Type("decimal", 38, max(kind.scale, 6 * is_mean))
    total = over_rows(Job(_totaller, (kind, is_mean, node.distinct)))
    return leaf(binder.unit.call("gather", total, [binder.unit.sql(value)]), kind)


def _totaller(kind: Type, is_mean: bool, is_distinct: bool) -> Callable[[list[Any]], str | None]:
    check = casts.decimal_check(kind)

    def total(rows: list[Any]) -> str | None:
        numbers = [Decimal(text) for (text,) in rows if text is not None]
        numbers = list(set(numbers)) if is_distinct else numbers
        if not numbers:
            return None
        added = reduce(casts.EXACT.add, numbers)
        return check(casts.EXACT.divide(added, len(numbers)) if is_mean else added)

    return total


def _string_agg(binder: Binder, node: tree.Call, arguments: list[Expr], keys: list[Expr]) -> Expr:
    kind = types.VARCHAR if arguments[0].type.name in ("char", "varchar") else types.NVARCHAR
    order = [(key.type, one.descending) for key, one in zip(keys, node.within, strict=True)]
    join = over_rows(Job(_joiner, (order,)))
    parts = [*(convert(argument, kind) for argument in arguments), *map(comparable, keys)]
    return leaf(binder.unit.call("gather", join, [binder.unit.sql(p) for p in parts]), kind)


def _joiner(order: list[tuple[Type, bool]]) -> Callable[[list[Any]], str | None]:
    """Each row has a text, the separator, and a key for each type and direction in `order`."""

    def join(rows: list[Any]) -> str | None:
        rows = [row for row in rows if row[0] is not None]
        types.check_size(sum(len(row[0]) + len(row[1] or "") for row in rows))
        for place, (kind, is_descending) in reversed(list(enumerate(order, 2))):
            fold = collations.KEYS.get(kind.collation(True) or "", casts.same)
            rows.sort(
                key=lambda row: (0,) if row[place] is None else (1, fold(row[place])),
                reverse=is_descending,
            )
        return str(rows[0][1] or "").join(row[0] for row in rows) if rows else None

    return join

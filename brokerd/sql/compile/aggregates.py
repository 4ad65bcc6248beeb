"""Aggregates and window functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from brokerd.sql.compile.expr import (
    Expr,
    apply,
    combine,
    comparable,
    convert,
    leaf,
    over_rows,
    restored,
)
from brokerd.sql.errors import SqlError, bad_syntax, invalid
from brokerd.sql.syntax import tree
from brokerd.sql.values import casts, operators, types, units
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.number_functions import promoted
from brokerd.sql.values.operators import Signature
from brokerd.sql.values.types import BIGINT, FLOAT, INT, MAX, Type
from brokerd.tables import collations

if TYPE_CHECKING:
    from brokerd.sql.compile.binder import Binder
    from brokerd.sql.session.frame import Frame

_SPREADS = ("STDEV", "STDEVP", "VAR", "VARP")
_AGGREGATES = dict.fromkeys(("COUNT", "COUNT_BIG", "SUM", "AVG", "MIN", "MAX", *_SPREADS), (1, 1))
_UNFRAMED = {
    **dict.fromkeys(("ROW_NUMBER", "RANK", "DENSE_RANK", "PERCENT_RANK", "CUME_DIST"), (0, 0)),
    "NTILE": (1, 1),
    "LAG": (1, 3),
    "LEAD": (1, 3),
}
_WINDOWED = _UNFRAMED | {"FIRST_VALUE": (1, 1), "LAST_VALUE": (1, 1)}
NAMES = _AGGREGATES | _WINDOWED | {"STRING_AGG": (2, 2)}

_LIMB = 10  # digits; SQLite can add up 900 million of these


def bind(binder: Binder, node: tree.Call) -> Expr:
    scope, name = binder.scope, node.name
    least, most = NAMES[name]
    if not least <= len(node.arguments) <= most:
        raise invalid(174, f"The {name} function was given the wrong number of arguments.")
    if node.within and name != "STRING_AGG":
        raise invalid(10757, f"The function '{name}' may not have a WITHIN GROUP clause.")
    if node.window is not None:
        return _over(binder, node, node.window)
    if name in _WINDOWED:
        raise invalid(10753, f"The function '{name}' must have an OVER clause.")
    if binder.aggregating is scope:
        raise invalid(130, "Cannot aggregate an expression that contains an aggregate.")
    if not scope.allows_aggregates:
        raise invalid(147, f"{name} may only stand in a select list, HAVING or ORDER BY.")
    bare, inner = dict(scope.bare), replace(binder, aggregating=scope)
    arguments = [inner.bind(argument) for argument in node.arguments]
    keys = [inner.bind(order.value) for order in node.within]
    scope.bare, scope.has_aggregate = bare, True
    if name == "STRING_AGG":
        return _string_agg(binder, node, arguments, keys)
    return _aggregate(binder, node, arguments[0], "")


def _over(binder: Binder, node: tree.Call, window: tree.Window) -> Expr:
    scope, name = binder.scope, node.name
    if binder.aggregating is scope or binder.windowing is scope:
        raise invalid(4109, "A window function cannot stand within another, or in an aggregate.")
    if not scope.allows_aggregates:
        raise invalid(4108, "A window function may only stand in a select list or ORDER BY.")
    if name == "STRING_AGG":
        raise invalid(4113, "The function 'STRING_AGG' cannot be used with the OVER clause.")
    if node.distinct:
        raise invalid(10759, "DISTINCT is not allowed with the OVER clause.")
    if name in _WINDOWED and not window.order:
        raise invalid(4112, f"The function '{name}' must have an OVER clause with ORDER BY.")
    if name in _UNFRAMED and window.frame:
        raise invalid(10752, f"The function '{name}' may not have a window frame.")
    inner = replace(binder, windowing=scope)
    over = _window(inner, window)
    arguments = [inner.bind(argument) for argument in node.arguments]
    if name in _WINDOWED:
        return _windowed(binder, name, arguments, over)
    return _aggregate(binder, node, arguments[0], over)


def _window(binder: Binder, window: tree.Window) -> str:
    unit = binder.unit
    partition = ", ".join(unit.collated(binder.bind(node)) for node in window.partition)
    order = ", ".join(
        unit.collated(binder.bind(node), ordering=True) + " DESC" * descending
        for node, descending in window.order
    )
    if frame := window.frame:
        order += f" {frame.unit} BETWEEN {_bound(frame.start)} AND {_bound(frame.end)}"
    return f" OVER ({partition and 'PARTITION BY '}{partition}{order and ' ORDER BY '}{order})"


def _bound(rows: float) -> str:
    count = "UNBOUNDED" if math.isinf(rows) else abs(rows)
    return f"{count} {'PRECEDING' if rows < 0 else 'FOLLOWING'}" if rows else "CURRENT ROW"


def _windowed(binder: Binder, name: str, arguments: list[Expr], over: str) -> Expr:
    kind = FLOAT if name in ("PERCENT_RANK", "CUME_DIST") else BIGINT
    if name == "NTILE":
        said = "The function 'NTILE' takes only a positive int or bigint."
        arguments = [_at_least(1, arguments[0], 4116, said)]
    elif arguments:
        kind, said = arguments[0].type, f"The offset of {name} cannot be negative or NULL."
        arguments[1:2] = [_at_least(0, offset, 8730, said) for offset in arguments[1:2]]
        arguments[2:] = [convert(default, kind) for default in arguments[2:]]
    return leaf(f"{name}({', '.join(map(binder.unit.sql, arguments))}){over}", kind)


def _at_least(least: int, given: Expr, error: int, message: str) -> Expr:
    count = convert(given, BIGINT)

    def run(frame: Frame) -> Any:
        if (number := count.run(frame)) is None or number < least:
            raise SqlError(error, message)
        return min(number, 2**31 - 1)  # SQLite's sums of row numbers must not overflow

    return combine(BIGINT, run, [count])


def _aggregate(binder: Binder, node: tree.Call, value: Expr, over: str) -> Expr:
    unit, name, kind = binder.unit, node.name, value.type
    if name in ("MIN", "MAX"):
        is_valid = kind.name not in ("bit", "xml", "null")
    else:
        is_valid = name.startswith("COUNT") or (kind.family in types.NUMBERS and kind.name != "bit")
    if not is_valid:
        raise invalid(8117, f"Operand data type {kind} is invalid for the {name.lower()} operator.")
    if name in ("MIN", "MAX"):
        return leaf(restored(f"{name}({unit.collated(value, ordering=True)}){over}", kind), kind)
    if name in _SPREADS:
        return _spread(binder, node, convert(value, FLOAT), over)
    if kind.family == "decimal" and not name.startswith("COUNT"):
        return _decimal_total(binder, node, value, over)
    operand = "DISTINCT " + unit.collated(value) if node.distinct else unit.sql(value)
    count = leaf(f"count({operand}){over}", BIGINT if name == "COUNT_BIG" else INT)
    if name.startswith("COUNT"):
        return count
    if kind.family == "float":
        total = leaf(f"{name}({operand}){over}", FLOAT)
        return apply(Signature((FLOAT,), FLOAT, casts.float_check), [total])
    total = convert(leaf(f"sum({operand}){over}", BIGINT), promoted(kind))
    return total if name == "SUM" else apply(operators.binary("/", total.type, INT), [total, count])


def _decimal_total(binder: Binder, node: tree.Call, value: Expr, over: str) -> Expr:
    unit, kind, is_mean = binder.unit, promoted(value.type), node.name == "AVG"
    if kind.name == "decimal":
        kind = Type("decimal", 38, max(kind.scale, 6 * is_mean))
    if not over:
        total = over_rows(Job(_totaller, (kind, is_mean, node.distinct)))
        return leaf(unit.call("gather", total, [unit.sql(value)]), kind)
    # SQLite has no exact window sum but that of integers, so each run of digits is added apart.
    operand, scale, finish = unit.sql(value), value.type.scale, _finisher(kind, is_mean)
    sums = [
        leaf(f"sum({unit.call('pure', partial(_limb, scale, place), [operand])}){over}", BIGINT)
        for place in range(0, value.type.size, _LIMB)
    ]

    def put_together(count: int, *limbs: int) -> str:
        whole = sum(limb * 10 ** (_LIMB * place) for place, limb in enumerate(limbs))
        return finish(Decimal(whole).scaleb(-scale, casts.EXACT), count)

    parts = [leaf(f"count({operand}){over}", BIGINT), *sums]
    return apply(Signature([BIGINT] * len(parts), kind, put_together), parts)


def _limb(scale: int, place: int, frame: Frame, text: str | None) -> int | None:
    if text is None:
        return None
    whole = int(Decimal(text).scaleb(scale, casts.EXACT))
    return int(abs(whole) // 10**place % 10**_LIMB) * (-1 if whole < 0 else 1)


def _finisher(kind: Type, is_mean: bool) -> Callable[[Decimal, int], str]:
    check = casts.decimal_check(kind)
    if not is_mean:
        return lambda total, count: check(total)
    check_total = check if kind.name != "decimal" else casts.same

    def mean(total: Decimal, count: int) -> str:
        check_total(total)
        return check(operators.quotient_result(total, Decimal(count), kind))

    return mean


def _totaller(kind: Type, is_mean: bool, is_distinct: bool) -> Callable[[list[Any]], str | None]:
    finish = _finisher(kind, is_mean)

    def total(rows: list[Any]) -> str | None:
        numbers = [Decimal(text) for (text,) in rows if text is not None]
        numbers = list(set(numbers)) if is_distinct else numbers
        return finish(reduce(casts.EXACT.add, numbers), len(numbers)) if numbers else None

    return total


def _spread(binder: Binder, node: tree.Call, value: Expr, over: str) -> Expr:
    unit, name = binder.unit, node.name
    operand = unit.sql(value)
    if not over:
        spread = over_rows(Job(_spreader, (name, node.distinct)))
        return leaf(unit.call("gather", spread, [operand]), FLOAT)

    def from_sums(count: int, total: float, squares: float) -> float | None:
        deviations = casts.float_check(squares - total * total / count)
        return _from_deviations(name, max(0.0, deviations), count)

    sums = (f"count({operand})", f"sum({operand})", f"sum(({operand}) * ({operand}))")
    parts = [leaf(sql + over, FLOAT) for sql in sums]
    return apply(Signature([FLOAT] * 3, FLOAT, from_sums), parts)


def _spreader(name: str, is_distinct: bool) -> Callable[[list[Any]], float | None]:
    def spread(rows: list[Any]) -> float | None:
        numbers = [number for (number,) in rows if number is not None]
        numbers = list(set(numbers)) if is_distinct else numbers
        mean = sum(numbers) / (len(numbers) or 1)
        deviations = casts.float_check(sum((n - mean) * (n - mean) for n in numbers))
        return _from_deviations(name, deviations, len(numbers))

    return spread


def _from_deviations(name: str, squared: float, count: int) -> float | None:
    """The names that end in P are for a whole population, and the others for a sample."""
    if (freedom := count - (not name.endswith("P"))) < 1:
        return None
    return squared / freedom if name.startswith("VAR") else math.sqrt(squared / freedom)


def _string_agg(binder: Binder, node: tree.Call, arguments: list[Expr], keys: list[Expr]) -> Expr:
    given, separator = (argument.type for argument in arguments)
    if node.distinct:
        raise bad_syntax(102, "STRING_AGG does not take DISTINCT.", 0)
    if given.family in ("binary", "guid", "xml", "variant"):
        raise operators.bad_argument(given, 1, "string_agg")
    if separator.family not in ("text", "null") or (given.is_narrow and separator.is_unicode):
        raise operators.bad_argument(separator, 2, "string_agg")
    whole = types.VARCHAR if given.is_narrow else types.NVARCHAR
    kind = types.collated(whole if given.size == MAX else Type(whole.name, whole.longest), given)
    order = [(key.type, one.descending) for key, one in zip(keys, node.within, strict=True)]
    join = over_rows(Job(_joiner, (order, kind.size)))
    parts = [*(convert(argument, whole) for argument in arguments), *map(comparable, keys)]
    return leaf(binder.unit.call("gather", join, [binder.unit.sql(p) for p in parts]), kind)


def _joiner(order: list[tuple[Type, bool]], size: int) -> Callable[[list[Any]], str | None]:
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
        text = str(rows[0][1] or "").join(row[0] for row in rows) if rows else None
        if text and size != MAX and units.length(text) > size:
            cure = "Cast its argument to varchar(max) or nvarchar(max)."
            raise SqlError(9829, f"STRING_AGG's result exceeded the limit of 8000 bytes. {cure}")
        return text

    return join

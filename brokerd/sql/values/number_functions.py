"""The mathematical functions."""

import math
from collections.abc import Callable
from decimal import Context, Decimal
from typing import Any

from brokerd.sql.errors import SqlError
from brokerd.sql.values import casts
from brokerd.sql.values.operators import MONEY, Function, Signature
from brokerd.sql.values.types import BIGINT, FLOAT, INT, Type

_ANY_FLOAT = Context(prec=800)
_MOST_PLACES = 350  # no float has a digit that counts beyond this, on either side of the point


def promoted(kind: Type) -> Type:
    """The type in which a function or an aggregate works on a number."""
    if kind.family == "decimal":
        return kind if kind.name == "decimal" else MONEY
    if kind.name in ("tinyint", "smallint", "int", "null"):
        return INT
    return BIGINT if kind.name == "bigint" else FLOAT


def _exact(
    compute: Callable[..., Any],
    of_decimal: Callable[[Type], Type] = casts.same,
    least: int = 1,
    most: int = 1,
) -> Function:
    def make(given: Type, *others: Type) -> Signature:
        kind = promoted(given)
        gives = of_decimal(kind) if kind.name == "decimal" else kind
        back = _fitting(gives)
        takes = (kind, *[INT] * len(others))
        return Signature(takes, gives, lambda n, *more: back(Decimal(compute(Decimal(n), *more))))

    return Function(least, most, make)


def _fitting(kind: Type) -> Callable[[Decimal], Any]:
    if kind.family == "decimal":
        return casts.decimal_check(kind)
    if kind.family == "float":
        return lambda number: casts.float_check(float(number) + 0.0)  # which drops a zero's sign
    check = casts.integer_check(kind)
    return lambda number: check(int(number))


def _round(number: Decimal, places: int, truncates: int = 0) -> Decimal:
    step = Decimal(1).scaleb(-max(-_MOST_PLACES, min(places, _MOST_PLACES)))
    return number.quantize(step, "ROUND_DOWN" if truncates else "ROUND_HALF_UP", _ANY_FLOAT)


def _checked(compute: Callable[..., float]) -> Callable[..., float]:
    def apply(*numbers: float) -> float:
        try:
            return casts.float_check(compute(*numbers))
        except OverflowError:
            raise casts.overflow(FLOAT) from None
        except (ZeroDivisionError, ValueError):
            raise SqlError(3623, "An invalid floating point operation occurred.") from None

    return apply


def _on_float(compute: Callable[..., float], least: int = 1, most: int = 1) -> Function:
    return Function.fixed((FLOAT,) * most, FLOAT, _checked(compute), most - least)


def _through_float(compute: Callable[..., float], count: int, least_scale: int) -> Function:
    """It works in floats, and gives the result the type of its first argument."""

    def make(given: Type, *_: Type) -> Signature:
        gives = promoted(given)
        if gives.name == "decimal":
            gives = Type("decimal", 38, max(gives.scale, least_scale))
        work_out, back = _checked(compute), _fitting(gives)

        def apply(*numbers: float) -> Any:
            result = work_out(*numbers)
            if gives == INT and not -(2**31) - 1 < result < 2**31:
                raise SqlError(232, f"Arithmetic overflow error for type int, value = {result:f}.")
            return back(Decimal(result))

        return Signature((FLOAT,) * count, gives, apply)

    return Function(count, count, make)


def _angle(y: float, x: float) -> float:
    if not (x or y):
        raise ValueError
    return math.atan2(y, x)


def _whole(kind: Type) -> Type:
    return Type("decimal", kind.size, 0)


NUMBER_FUNCTIONS = {
    "ABS": _exact(Decimal.copy_abs),
    "SIGN": _exact(
        lambda number: (number > 0) - (number < 0),
        lambda kind: Type("decimal", min(38, max(kind.size, kind.scale + 1)), min(37, kind.scale)),
    ),
    "FLOOR": _exact(math.floor, _whole),
    "CEILING": _exact(math.ceil, _whole),
    "ROUND": _exact(_round, least=2, most=3),
    "POWER": _through_float(math.pow, 2, 0),
    "DEGREES": _through_float(math.degrees, 1, 18),
    "RADIANS": _through_float(math.radians, 1, 18),
    "SQRT": _on_float(math.sqrt),
    "SQUARE": _on_float(lambda number: number * number),
    "EXP": _on_float(math.exp),
    "LOG": _on_float(math.log, 1, 2),
    "LOG10": _on_float(math.log10),
    "PI": Function.fixed((), FLOAT, lambda: math.pi),
    "SIN": _on_float(math.sin),
    "COS": _on_float(math.cos),
    "TAN": _on_float(math.tan),
    "COT": _on_float(lambda angle: 1 / math.tan(angle)),
    "ASIN": _on_float(math.asin),
    "ACOS": _on_float(math.acos),
    "ATAN": _on_float(math.atan),
    "ATN2": _on_float(_angle, 2, 2),
}

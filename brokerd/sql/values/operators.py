"""Arithmetic, joining and comparing. Like a function, an operator is never given NULL."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from brokerd.sql.errors import SqlError, invalid
from brokerd.sql.values import bodies, casts, dates, types, units
from brokerd.sql.values.casts import EXACT
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.types import INT, MAX, NULL, Type
from brokerd.tables import collations

MONEY = types.named("money", [], 0)
_REAL = Type("real")
_OLD_DATES = ("datetime", "smalldatetime")


class Signature(NamedTuple):
    """An operator or function, made for the types that it is given."""

    takes: Sequence[Type]
    gives: Type
    apply: Callable[..., Any]
    takes_null: bool = False
    job: Job | None = None  # gives `apply`, if that can be slow on large values


class Function(NamedTuple):
    least: int
    most: int
    make: Callable[..., Signature]  # given the types of the arguments

    @classmethod
    def fixed(
        cls, takes: tuple[Type, ...], gives: Type, apply: Callable[..., Any], optional: int = 0
    ) -> "Function":
        return cls(
            len(takes) - optional,
            len(takes),
            lambda *got: Signature(takes[: len(got)], gives, apply),
        )


def bad_argument(kind: Type, place: int, function: str) -> SqlError:
    said = f"Argument data type {kind} is invalid for argument {place} of {function} function."
    return invalid(8116, said)


def quotient_result(dividend: Decimal, divisor: Decimal, kind: Type) -> Decimal:
    """Division drops the digits that its type has no room for."""
    step = Decimal(1).scaleb(-kind.scale)
    return EXACT.divide(dividend, divisor).quantize(step, "ROUND_DOWN", EXACT)


def _quotient(left: int, right: int) -> int:
    whole = abs(left) // abs(right)
    return whole if (left < 0) == (right < 0) else -whole


_Table = dict[str, Callable[[Any, Any], Any]]
_COMMON: _Table = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BITWISE: _Table = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_INTEGER: _Table = {
    **_COMMON,
    **_BITWISE,
    "/": _quotient,
    "%": lambda a, b: a - b * _quotient(a, b),
}
_FLOAT: _Table = {**_COMMON, "/": operator.truediv}
_DECIMAL: _Table = {
    "+": EXACT.add,
    "-": EXACT.subtract,
    "*": EXACT.multiply,
    "/": EXACT.divide,
    "%": EXACT.remainder,
}
COMPARISONS: _Table = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def binary(symbol: str, left: Type, right: Type) -> Signature:
    if (left.family == "variant") != (right.family == "variant"):  # it takes the other's type
        other = right if left.family == "variant" else left
        other = types.MESSAGE if other.family == "text" else other
        left, right = (other if kind.family == "variant" else kind for kind in (left, right))
    kind = INT if left is NULL and right is NULL else types.common(left, right)
    _check_operands(symbol, left, right)
    if kind.family in ("text", "binary") and symbol == "+":
        return _join(left, right, kind)
    if kind.family == "integer" and (kind.name != "bit" or symbol in _BITWISE):
        kind = Type(kind.name)
        return _arithmetic(symbol, (kind, kind), kind, _INTEGER, casts.integer_check(kind))
    if kind.family == "float" and symbol in _FLOAT:
        check = _real_check if kind.name == "real" else casts.float_check
        return _arithmetic(symbol, (kind, kind), kind, _FLOAT, check)
    if kind.family == "decimal" and symbol in _DECIMAL:
        return _decimal(symbol, left, right, kind)
    if kind.name in _OLD_DATES and symbol in "+-":
        sign = 1 if symbol == "+" else -1
        return Signature(
            (kind, kind), kind, lambda a, b: dates.fit(a + sign * (b - dates.YEAR_1900), 0, kind)
        )
    raise invalid(8117, f"The data types {left} and {right} are invalid for the {symbol} operator.")


def _check_operands(symbol: str, left: Type, right: Type) -> None:
    """Refuses the pairs that have a common type, but not for this operator."""
    families = {left.family, right.family}
    new_dates = [k for k in (left, right) if k.family == "time" and k.name not in _OLD_DATES]
    if new_dates and families & {*types.NUMBERS}:
        raise invalid(206, f"Operand type clash: {left} is incompatible with {right}.")
    if (
        (symbol in _BITWISE and ("integer" not in families or families & {"decimal", "float"}))
        or (symbol == "%" and "float" in families)
        or (new_dates and left.name != right.name)
        or families in ({"text", "binary"}, {"text", "guid"})
    ) and "null" not in families:
        said = f"The data types {left} and {right} are incompatible in the {symbol} operator."
        raise invalid(402, said)


def unary(symbol: str, kind: Type) -> Signature:
    if symbol == "+" or kind is NULL:
        return Signature((kind,), kind, casts.same)
    if kind.family == "integer" and symbol == "~":
        mask = {"bit": 1, "tinyint": 255}.get(kind.name, -1)
        return Signature((kind,), kind, lambda number: number ^ mask)
    if kind.family == "integer" and kind.name != "bit":
        gives = types.SMALLINT if kind.name == "tinyint" else kind
        check = casts.integer_check(gives)
        return Signature((kind,), gives, lambda number: check(-number))
    if kind.family == "decimal" and symbol == "-":
        fit = casts.decimal_check(kind)
        return Signature((kind,), kind, lambda number: fit(Decimal(number).copy_negate()))
    if kind.family == "float" and symbol == "-":
        return Signature((kind,), kind, lambda number: 0.0 - number)
    raise invalid(8117, f"Operand data type {kind} is invalid for the {symbol} operator.")


def _real_check(number: float) -> Any:
    try:
        return casts.convert(number, types.FLOAT, _REAL)
    except SqlError:  # an operator's overflow has another number than a cast's
        raise casts.overflow(_REAL) from None


def _by_zero() -> SqlError:
    return SqlError(8134, "Divide by zero error encountered.")


def _arithmetic(
    symbol: str, takes: tuple[Type, Type], gives: Type, table: _Table, check: casts.Converter
) -> Signature:
    compute = table[symbol]

    def apply(left: Any, right: Any) -> Any:
        try:
            return check(compute(left, right))
        except ZeroDivisionError:
            raise _by_zero() from None

    return Signature(takes, gives, apply)


def _decimal(symbol: str, left: Type, right: Type, kind: Type) -> Signature:
    a, b = (types.as_decimal(t) if t.family in types.NUMBERS else kind for t in (left, right))
    if symbol in "+-":
        whole, scale = max(a.size - a.scale, b.size - b.scale) + 1, max(a.scale, b.scale)
    elif symbol == "*":
        whole, scale = a.size - a.scale + b.size - b.scale + 1, a.scale + b.scale
    elif symbol == "/":
        whole, scale = a.size - a.scale + b.scale, max(6, a.scale + b.size + 1)
    else:
        whole, scale = min(a.size - a.scale, b.size - b.scale), max(a.scale, b.scale)
    if whole + scale > 38:
        scale = min(scale, 39 - whole) if symbol in "+-" else max(min(scale, 6), 38 - whole)
    gives = Type("decimal", min(38, whole + scale), scale) if kind.name == "decimal" else kind
    compute, check = _DECIMAL[symbol], casts.decimal_check(gives)

    def apply(left: str, right: str) -> str:
        if symbol in "/%" and not Decimal(right):
            raise _by_zero()
        a, b = Decimal(left), Decimal(right)
        return check(quotient_result(a, b, gives) if symbol == "/" else compute(a, b))

    return Signature((a, b), gives, apply)


def _join(left: Type, right: Type, kind: Type) -> Signature:
    size = MAX if MAX in (left.size, right.size) else min(left.size + right.size, kind.longest)
    is_text = kind.family == "text"
    gives = types.varying(kind, size) if is_text else Type("varbinary", size)
    takes = [t if t.family == kind.family else gives for t in (left, right)]
    if {left.name, right.name} <= {"char", "nchar", "binary"}:
        gives = replace(gives, name=kind.name)

    def apply(a: Any, b: Any) -> Any:
        types.check_size(len(a) + len(b))
        joined: Any = a + b if is_text else bodies.raw(a) + bodies.raw(b)
        return joined if size == MAX else units.cut(joined, size) if is_text else joined[:size]

    return Signature(takes, gives, apply)


def comparison(symbol: str, collation: str) -> Callable[[Any, Any], Any]:
    holds, key = COMPARISONS[symbol], collations.KEYS[collation]
    return lambda left, right: holds(key(left), key(right))

"""XQuery's atomic values: their text, casts, comparisons and arithmetic.

Strings, booleans, integers, decimals and doubles are Python's own. SQL Server turns most errors at
run time into the empty sequence, which is None here.
"""

import base64
import math
import operator
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal
from typing import Any

from brokerd.sql.errors import SqlError, invalid
from brokerd.sql.values import bodies, dates, xml
from brokerd.sql.values.casts import EXACT
from brokerd.sql.values.types import Type

_LIMIT = 10**28  # SQL Server holds integers and decimals as numeric(38, 10)
_INTEGERS = {
    "integer": (1 - _LIMIT, _LIMIT - 1),
    "nonNegativeInteger": (0, _LIMIT - 1),
    "positiveInteger": (1, _LIMIT - 1),
    "nonPositiveInteger": (1 - _LIMIT, 0),
    "negativeInteger": (1 - _LIMIT, -1),
}
for _name, _bits in {"long": 64, "int": 32, "short": 16, "byte": 8}.items():
    _INTEGERS[_name] = (-(2 ** (_bits - 1)), 2 ** (_bits - 1) - 1)
    _INTEGERS["unsigned" + _name.title()] = (0, 2**_bits - 1)
_INTEGER = re.compile(r"[+-]?[0-9]{1,60}")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]{1,60}(?:\.[0-9]{0,60})?|\.[0-9]{1,60})")
_DOUBLE = re.compile(_DECIMAL.pattern + r"(?:[eE][+-]?[0-9]{1,3})?|-?INF")
_DATE, _TIME = r"(?P<date>\d{4}-\d\d-\d\d)", r"(?P<time>\d\d:\d\d:\d\d)(?P<part>\.\d{1,20})?"
_MOMENTS = {
    name: re.compile(form + r"(?P<zone>Z|[+-](?:0\d|1[0-4]):[0-5]\d)?", re.ASCII)
    for name, form in {"dateTime": f"{_DATE}T{_TIME}", "date": _DATE, "time": _TIME}.items()
}
_BINARIES = ("base64Binary", "hexBinary")
NUMBER_TYPES = (*_INTEGERS, "decimal", "double", "float")
TYPES = (*NUMBER_TYPES, *_MOMENTS, *_BINARIES, "string", "boolean")


class Untyped(str):
    """The value of a node. It takes the type of whatever it meets."""


class Single(float):
    """An xs:float, which shows fewer digits than a double."""


@dataclass(frozen=True, slots=True)
class Typed:
    """A date, a time or bytes. `key` is what comparisons use."""

    name: str
    text: str
    key: Any


ATOMS = (str, int, float, Decimal, Typed)


def fault(number: int, message: str) -> SqlError:
    return invalid(number, f"XQuery: {message}.")


def is_number(atom: Any) -> bool:
    return isinstance(atom, int | float | Decimal) and not isinstance(atom, bool)


def type_of(atom: Any) -> str:
    if isinstance(atom, Typed):
        return atom.name
    if isinstance(atom, float):
        return "double"
    return {bool: "boolean", int: "integer", Decimal: "decimal"}.get(type(atom), "string")


def text_of(atom: Any) -> str:
    if isinstance(atom, bool):
        return str(atom).lower()
    if isinstance(atom, float):
        if math.isinf(atom):
            return "INF" if atom > 0 else "-INF"
        written = format(atom, ".6e" if isinstance(atom, Single) else ".14e")
        if 1e-6 <= abs(atom) < 1e6:
            return text_of(Decimal(written))
        digits, _, exponent = written.partition("e")
        whole, _, fraction = digits.partition(".")
        return f"{whole}.{fraction.rstrip('0') or '0'}E{int(exponent)}"
    if isinstance(atom, Decimal):
        return f"{atom.normalize(EXACT):f}" if atom else "0"
    return atom.text if isinstance(atom, Typed) else str(atom)


def from_sql(value: Any, kind: Type) -> Any:
    """What sql:variable and sql:column give."""
    if kind.name == "bit":
        return bool(value)
    if kind.name == "real":
        return Single(value)
    if kind.family == "decimal":
        return Decimal(value)
    if kind.family == "binary":
        return _binary("base64Binary", bodies.raw(value))
    if kind.family == "time":
        name = kind.name if kind.name in _MOMENTS else "dateTime"
        return _moment(name, dates.write(value, kind, 121).replace(" ", "T", 1).replace(" ", ""))
    return value


def _binary(name: str, data: bytes) -> Typed:
    text = data.hex().upper() if name == "hexBinary" else base64.b64encode(data).decode()
    return Typed(name, text, data)


def _moment(name: str, text: str) -> Typed | None:
    if not (found := _MOMENTS[name].fullmatch(text)):
        return None
    parts = {"date": "2000-01-01", "time": "00:00:00", "part": "0", "zone": "Z"}
    parts |= {key: value for key, value in found.groupdict().items() if value}
    try:
        moment = datetime.fromisoformat("{date}T{time}{zone}".format_map(parts))
    except ValueError:
        return None
    return Typed(name, text, (moment, Decimal(parts["part"])))


def _from_text(text: str, name: str) -> Any:
    if name in _MOMENTS:
        return _moment(name, text)
    if name == "boolean":
        return {"true": True, "1": True, "false": False, "0": False}.get(text)
    if name == "base64Binary":
        return None if (data := xml.from_base64(text)) is None else _binary(name, data)
    if name == "hexBinary":
        try:
            return _binary(name, bytes.fromhex(text))
        except ValueError:
            return None
    form = _INTEGER if name in _INTEGERS else _DECIMAL if name == "decimal" else _DOUBLE
    return _from_number(Decimal(text), name) if form.fullmatch(text) else None


def _from_number(number: Any, name: str) -> Any:
    if name == "boolean":
        return bool(number)
    if name == "double":
        return float(number)
    if name == "float":
        if abs(number) > 3.4e38:
            return Single(math.copysign(math.inf, number))
        return Single(struct.unpack("f", struct.pack("f", float(number)))[0])
    if not -_LIMIT < number < _LIMIT:
        return None
    if name == "decimal":
        return rounded(Decimal(number), 10)
    low, high = _INTEGERS[name]
    return int(number) if low <= int(number) <= high else None


def rounded(number: Decimal, places: int, how: str = ROUND_HALF_UP) -> Decimal:
    return number.quantize(Decimal(1).scaleb(-places), how, EXACT)


def cast(atom: Any, name: str) -> Any:
    if name == "string":
        return text_of(atom)
    if isinstance(atom, str):
        return _from_text(atom.strip(xml.BLANKS), name)
    if not isinstance(atom, Typed):
        if name in NUMBER_TYPES or name == "boolean":
            return _from_number(atom, name)
    elif atom.name == name:
        return atom
    elif atom.name in _BINARIES and name in _BINARIES:
        return _binary(name, atom.key)
    elif name in _MOMENTS and (atom.name, name) == ("date", "dateTime"):
        return _moment(name, f"{atom.text[:10]}T00:00:00{atom.text[10:]}")
    elif name in _MOMENTS and atom.name == "dateTime":
        zone = atom.text[19:].lstrip(".0123456789")
        return _moment(name, atom.text[:10] + zone if name == "date" else atom.text[11:])
    raise fault(2365, f"cannot convert from xs:{type_of(atom)} to xs:{name}")


def _like(text: Untyped, other: Any) -> Any:
    if isinstance(other, float) or not is_number(other):
        return cast(text, type_of(other))
    # A double would make neighbouring bigints equal.
    written = text.strip(xml.BLANKS)
    return Decimal(written) if _DOUBLE.fullmatch(written) else None


def compare(holds: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
    if isinstance(left, str) and isinstance(right, str):
        return bool(holds(left, right))
    if isinstance(left, Untyped):
        left = _like(left, right)
    elif isinstance(right, Untyped):
        right = _like(right, left)
    if left is None or right is None:
        return False
    if is_number(left) and is_number(right):
        if isinstance(left, float) or isinstance(right, float):
            left, right = float(left), float(right)
    elif type_of(left) != type_of(right):
        raise fault(2234, f"cannot compare xs:{type_of(left)} with xs:{type_of(right)}")
    return bool(holds(left.key, right.key) if isinstance(left, Typed) else holds(left, right))


def as_number(atom: Any, user: str) -> Any:
    if isinstance(atom, Untyped):
        return cast(atom, "double")
    if not is_number(atom):
        raise fault(9308, f"the argument of '{user}' must be a number, not xs:{type_of(atom)}")
    return atom


_ON_DOUBLES: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "div": operator.truediv,
    "mod": math.fmod,
}
_ON_DECIMALS: dict[str, Callable[[Decimal, Decimal], Decimal]] = {
    "+": EXACT.add,
    "-": EXACT.subtract,
    # These two have the six places that numeric(38, 10) leaves them.
    "*": lambda a, b: rounded(EXACT.multiply(a, b), 6),
    "div": lambda a, b: rounded(EXACT.divide(a, b), 6, ROUND_DOWN),
    "mod": EXACT.remainder,
}


def calculate(symbol: str, left: Any, right: Any) -> Any:
    left, right = as_number(left, symbol), as_number(right, symbol)
    if left is None or right is None:
        return None
    try:
        if isinstance(left, float) or isinstance(right, float):
            double = _ON_DOUBLES[symbol](float(left), float(right))
            name = "double" if float in (type(left), type(right)) else "float"
            return _from_number(double, name) if math.isfinite(double) else None
        exact = _ON_DECIMALS[symbol](Decimal(left), Decimal(right))
    except (ArithmeticError, ValueError):
        return None
    is_whole = type(left) is type(right) is int and symbol != "div"
    return _from_number(exact, "integer" if is_whole else "decimal")

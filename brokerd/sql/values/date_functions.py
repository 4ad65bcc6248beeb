"""The functions of dates and times, apart from those that read the clock."""

import calendar
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from brokerd.sql.errors import SqlError, bad_syntax, invalid, unsupported
from brokerd.sql.values import dates, types
from brokerd.sql.values.operators import Function, Signature
from brokerd.sql.values.types import BIGINT, DATE, DATETIME, DATETIMEOFFSET, INT, NVARCHAR, Type

#: Their first argument is a bare word, which the parser turns into a string.
TAKE_DATE_PART = ("DATEADD", "DATEDIFF", "DATEDIFF_BIG", "DATEPART", "DATENAME")
#: Their last argument is a literal that decides their type. `scaled` gives that type, which the
#: binder passes in place of the literal's own.
TAKE_PRECISION = {
    "TIMEFROMPARTS": "time",
    "DATETIME2FROMPARTS": "datetime2",
    "DATETIMEOFFSETFROMPARTS": "datetimeoffset",
}

_Maker = Callable[..., Signature]


def _moment(kind: Type) -> Type:
    if kind.family == "text":
        return DATETIMEOFFSET
    return kind if kind.family == "time" else DATETIME


def _for_part(part: str, value: Any, kind: Type) -> Any:
    is_fine = kind.name == "datetime" and part in ("microsecond", "nanosecond")
    return dates.exact(value) if is_fine else value


def _dateadd(part: Type, count: Type, kind: Type) -> Signature:
    gives = kind if kind.family == "time" else DATETIME
    return Signature((part, INT, gives), gives, lambda p, n, at: dates.add(p, n, at, gives))


def _datediff(gives: Type) -> _Maker:
    low, high = types.INTEGER_RANGES[gives.name]

    def make(name: Type, *kinds: Type) -> Signature:
        first, last = map(_moment, kinds)

        def apply(part: str, start: Any, end: Any) -> int:
            count = dates.difference(
                part, _for_part(part, start, first), _for_part(part, end, last)
            )
            if low <= count <= high:
                return count
            raise SqlError(
                535, "The datediff function resulted in an overflow. Use a larger datepart."
            )

        return Signature((name, first, last), gives, apply)

    return make


def _reading(function: str, gives: Type, read: Callable[[str, Any], int | str]) -> _Maker:
    def make(name: Type, given: Type) -> Signature:
        kind = _moment(given)

        def apply(part: str, value: Any) -> int | str:
            dates.check_part(part, kind, function)
            return read(part, _for_part(part, value, kind))

        return Signature((name, kind), gives, apply)

    return make


def _part(part: str) -> _Maker:
    def make(kind: Type) -> Signature:
        general = _reading(part, INT, dates.part_of)(NVARCHAR, kind)
        return Signature(general.takes[1:], INT, partial(general.apply, part))

    return make


def _build(kind: Type, parts: Sequence[int]) -> int | str:
    """The parts run from the year to the offset's minutes. Those left off the end are 0."""
    year, month, day, hour, minute, second, fraction, hours, minutes = (*parts, *[0] * 6)[:9]
    offset = hours * 60 + minutes
    is_zone = hours * minutes >= 0 and abs(minutes) < 60 and abs(offset) <= dates.MOST_OFFSET
    if is_zone and 0 <= fraction < 10**kind.scale:
        with suppress(ValueError, OverflowError, SqlError):
            ticks = dates.ticks_of(datetime(year, month, day, hour, minute, second))
            return dates.fit(ticks + fraction * 10 ** (7 - kind.scale), offset, kind)
    raise SqlError(289, f"Cannot construct data type {kind}: an argument is not valid.")


def _from_parts(kind: Type, count: int) -> Function:
    return Function.fixed((INT,) * count, kind, lambda *parts: _build(kind, parts))


def scaled(function: str, precision: object) -> Type:
    """The type that one of TAKE_PRECISION gives, for the value of its last argument."""
    if not isinstance(precision, int):
        raise invalid(10760, f"The precision given to {function} must be an integer literal.")
    if not 0 <= precision <= 7:
        raise bad_syntax(1002, f"Specified scale {precision} is invalid.", 0)
    return Type(TAKE_PRECISION[function], 0, precision)


def _from_scaled_parts(function: str, count: int) -> Function:
    def make(*given: Type) -> Signature:
        kind = given[-1]
        if kind.name != TAKE_PRECISION[function]:
            raise unsupported(f"{function} with this precision")
        day = (1900, 1, 1) if kind.name == "time" else ()
        return Signature((INT,) * count, kind, lambda *parts: _build(kind, (*day, *parts[:-1])))

    return Function(count, count, make)


def _end_of_month(day: int, months: int = 0) -> int:
    at = dates.moment_of(dates.utc(dates.add("month", months, day, DATE)))
    return dates.ticks_of(at.replace(day=calendar.monthrange(at.year, at.month)[1]))


def _offset(zone: int | str) -> int:
    with suppress(ValueError):
        offset = zone if isinstance(zone, int) else dates.parse_offset(zone.strip(" "))
        if abs(offset) <= dates.MOST_OFFSET:
            return offset
    raise SqlError(9812, "The time zone offset is not valid.")


def _zoned(keeps_instant: bool) -> _Maker:
    def make(kind: Type, zone: Type) -> Signature:
        gives = Type("datetimeoffset", 0, kind.scale) if kind.family == "time" else DATETIMEOFFSET

        def apply(value: Any, given: int | str) -> int | str:
            offset, (local, before) = _offset(given), dates.split(value)
            if keeps_instant:
                local += (offset - before) * dates.MINUTE
            try:
                return dates.fit(local, offset, gives)
            except SqlError:
                raise SqlError(9813, "The time zone offset puts the date out of range.") from None

        return Signature((gives, zone if zone.family == "text" else INT), gives, apply)

    return make


DATE_FUNCTIONS = {
    **{name.upper(): Function(1, 1, _part(name)) for name in ("year", "month", "day")},
    "DATEADD": Function(3, 3, _dateadd),
    "DATEDIFF": Function(3, 3, _datediff(INT)),
    "DATEDIFF_BIG": Function(3, 3, _datediff(BIGINT)),
    "DATEPART": Function(2, 2, _reading("datepart", INT, dates.part_of)),
    "DATENAME": Function(2, 2, _reading("datename", Type("nvarchar", 30), dates.name_of)),
    "SWITCHOFFSET": Function(2, 2, _zoned(True)),
    "TODATETIMEOFFSET": Function(2, 2, _zoned(False)),
    "DATEFROMPARTS": _from_parts(DATE, 3),
    "SMALLDATETIMEFROMPARTS": _from_parts(Type("smalldatetime"), 5),
    "DATETIMEFROMPARTS": _from_parts(DATETIME, 7),
    **{
        name: _from_scaled_parts(name, count)
        for name, count in zip(TAKE_PRECISION, (5, 8, 10), strict=True)
    },
    "EOMONTH": Function.fixed((DATE, INT), DATE, _end_of_month, 1),
}

"""Dates and times: reading, writing, rounding and arithmetic, in ticks of 100 ns."""

import calendar
import re
from datetime import datetime, timedelta
from typing import Any

from brokerd.sql.errors import SqlError, bad_value, invalid, unsupported
from brokerd.sql.values.types import DATETIME2, Type

MILLISECOND = 10_000
SECOND = 1000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MONTHS = (
    "January February March April May June July August September October November December"
).split()
WEEKDAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split()


def ticks_of(moment: datetime) -> int:
    return (moment.replace(tzinfo=None) - datetime.min) // timedelta(microseconds=1) * 10


def moment_of(ticks: int) -> datetime:
    return datetime.min + timedelta(microseconds=ticks // 10)


YEAR_1900, YEAR_1970 = ticks_of(datetime(1900, 1, 1)), ticks_of(datetime(1970, 1, 1))
#: The two types that count days from 1900. They read text by rules of their own.
OLD_TYPES = ("datetime", "smalldatetime")
MOST_OFFSET = 14 * 60  # minutes
_END = ticks_of(datetime.max) + 10
_RANGES = {
    "datetime": (ticks_of(datetime(1753, 1, 1)), _END),
    "smalldatetime": (YEAR_1900, ticks_of(datetime(2079, 6, 7))),
}
_PARTS = {
    spelling: spellings.split()[0]
    for spellings in (
        "year yy yyyy,quarter qq q,month mm m,dayofyear dy y,day dd d,week wk ww,weekday dw w,"
        "hour hh,minute mi n,second ss s,millisecond ms,microsecond mcs,nanosecond ns,"
        "iso_week isowk isoww,tzoffset tz"
    ).split(",")
    for spelling in spellings.split()
}
_MONTHS_IN = {"year": 12, "quarter": 3, "month": 1}
_TICKS_IN = {
    "week": 7 * DAY,
    "day": DAY,
    "dayofyear": DAY,
    "weekday": DAY,
    "hour": HOUR,
    "minute": MINUTE,
    "second": SECOND,
    "millisecond": MILLISECOND,
    "microsecond": 10,
}
_ZONE = r"(?P<zone>Z|[+-]\d\d?:\d\d?)"
_ISO = re.compile(
    r"(?P<day>\d{4}-\d\d?-\d\d?)(?:T(?P<hour>\d\d?):(?P<minute>\d\d?):(?P<second>\d\d?)"
    rf"(?:\.(?P<fraction>\d{{1,9}}))?|(?=[Z+-])) ?{_ZONE}?",
    re.ASCII,
)
_CLOCK = re.compile(
    r"(?<!\S)(?:(?P<hour>0?\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)"
    r"(?:\. ?(?P<fraction>\d{0,9})|:(?P<thousandths>\d{1,3}))?)?|(?= *[AP]M)) *(?P<half>[AP]M)?"
    rf"|^(?=[+-])) *{_ZONE}?(?!\S)",
    re.ASCII,
)
_NUMERIC_DAY = re.compile(r"(\d{1,4}) *[-/.] *(\d{1,4}) *[-/.] *(\d{1,4})", re.ASCII)
_MONTH_NUMBERS = {
    spelling.upper(): str(number)
    for number, name in enumerate(MONTHS, 1)
    for spelling in (name, name[:3])
}
#: The styles that have a date in three numbers: the order of those, and the digits of the year.
_ORDERS = {
    **dict.fromkeys((1, 10, 22), ("mdy", 2)),
    **dict.fromkeys((101, 110), ("mdy", 4)),
    **dict.fromkeys((3, 4, 5), ("dmy", 2)),
    **dict.fromkeys((103, 104, 105), ("dmy", 4)),
    **dict.fromkeys((2, 11), ("ymd", 2)),
    **dict.fromkeys((102, 111, 20, 21, 23, 25, 120, 121, 126, 127), ("ymd", 4)),
}
#: A style is its date, what comes between, and its time. A type leaves out the half that it lacks.
_STYLES = {
    0: ("{b} {d:2} {Y}", " ", "{I:2}:{M:02}{p}{zone}"),
    1: ("{m:02}/{d:02}/{y}", "", ""),
    2: ("{y}.{m:02}.{d:02}", "", ""),
    3: ("{d:02}/{m:02}/{y}", "", ""),
    4: ("{d:02}.{m:02}.{y}", "", ""),
    5: ("{d:02}-{m:02}-{y}", "", ""),
    6: ("{d:02} {b} {y}", "", ""),
    7: ("{b} {d:02}, {y}", "", ""),
    8: ("", "", "{clock}{zone}"),
    9: ("{b} {d:2} {Y}", " ", "{I:2}:{M:02}:{S:02}{old_fraction}{p}{zone}"),
    10: ("{m:02}-{d:02}-{y}", "", ""),
    11: ("{y}/{m:02}/{d:02}", "", ""),
    12: ("{y}{m:02}{d:02}", "", ""),
    13: ("{d:02} {b} {Y}", " ", "{clock}{old_fraction}{zone}"),
    14: ("", "", "{clock}{old_fraction}{zone}"),
    20: ("{date}", " ", "{clock}{zone}"),
    21: ("{date}", " ", "{clock}{fraction}{zone}"),
}
_STYLES |= {style + 100: halves for style, halves in _STYLES.items()} | {
    22: ("{m:02}/{d:02}/{y}", " ", "{I:2}:{M:02}:{S:02} {p}{zone}"),
    23: ("{date}", "", ""),
    24: _STYLES[8],
    25: _STYLES[21],
    **dict.fromkeys((126, 127), ("{date}", "T", "{clock}{iso_fraction}{iso_zone}")),
}
_OTHER_STYLES = (*range(26, 36), 115, 130, 131)  # undocumented, or of the Hijri calendar


def split(value: Any) -> tuple[int, int]:
    """Local ticks, and the offset in minutes. A datetimeoffset is UTC ticks, then its offset."""
    if isinstance(value, int):
        return value, 0
    offset = int(value[19:])
    return int(value[:19]) + offset * MINUTE, offset


def utc(value: Any) -> int:
    return value if isinstance(value, int) else int(value[:19])


def steps_of(ticks: int) -> int:
    """The nearest count of 300ths of a second, which is what a datetime counts."""
    return (ticks * 300 + SECOND // 2) // SECOND


def _as_datetime(ticks: int) -> int:
    return (steps_of(ticks) * 10 + 1) // 3 * MILLISECOND


def exact(ticks: int) -> int:
    """A datetime is held as it is written, in milliseconds. Its .003 stands for .0033333."""
    return (steps_of(ticks) * SECOND + 150) // 300


def fit(ticks: int, offset: int, kind: Type) -> int | str:
    """Round to what the type holds. A time is held on the first day of 1900."""
    if kind.name == "date":
        ticks -= ticks % DAY
    elif kind.name == "datetime":
        ticks = _as_datetime(ticks)
    else:
        step = MINUTE if kind.name == "smalldatetime" else 10 ** (7 - kind.scale)
        ticks = (ticks + step // 2) // step * step
    if kind.name == "time":
        return YEAR_1900 + ticks % DAY
    low, high = _RANGES.get(kind.name, (0, _END))
    if not low <= ticks < high or not 0 <= ticks - offset * MINUTE < _END:
        raise _out_of_range(kind)
    return f"{ticks - offset * MINUTE:019}{offset:+}" if kind.name == "datetimeoffset" else ticks


def fit_within(ticks: int, offset: int, kind: Type) -> int | str:
    """As `fit`, but a time does not round up past its day, nor a datetime2 past the calendar."""
    if kind.name in ("time", "datetime2", "datetimeoffset"):
        end = ticks - ticks % DAY + DAY if kind.name == "time" else _END
        ticks = min(ticks, end - 10 ** (7 - kind.scale))
    return fit(ticks, offset, kind)


def _out_of_range(kind: Type) -> SqlError:
    return SqlError(242, f"The value is out of range for the {kind} data type.")


class _NoSuchMoment(ValueError):
    """The text has the right form, but the calendar or the clock lacks what it names."""


def parse(text: str, style: int | None = None, kind: Type = DATETIME2) -> tuple[int, int]:
    """Local ticks and the offset, as the type reads them."""
    if style in _OTHER_STYLES:
        raise unsupported(f"style {style} for dates")
    if style is not None and style not in _STYLES:
        raise SqlError(9809, f"The style {style} is not supported for conversions to {kind}.")
    try:
        return _parse(text.strip().upper(), style, kind)
    except ValueError as error:
        if isinstance(error, _NoSuchMoment) and kind.name in OLD_TYPES:
            raise _out_of_range(kind) from None
        if kind.name == "smalldatetime":
            raise bad_value(
                295, "Conversion failed when converting character string to smalldatetime."
            ) from None
        raise bad_value(
            241, "Conversion failed when converting date and/or time from character string."
        ) from None


def parse_offset(zone: str) -> int:
    found = re.fullmatch(r"([+-])([0-9]{1,2}):([0-5]?[0-9])", zone)
    if found is None or (offset := int(found[2]) * 60 + int(found[3])) > MOST_OFFSET:
        raise ValueError
    return -offset if found[1] == "-" else offset


def offset_text(offset: int) -> str:
    return f"{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}"


def _parse(text: str, style: int | None, kind: Type) -> tuple[int, int]:
    if len(text) > 64:
        raise ValueError
    is_old = kind.name in OLD_TYPES
    if found := _ISO.fullmatch(text):
        text, style = found["day"], None
    elif found := _CLOCK.search(text):
        before, after = text[: found.start()], text[found.end() :]
        if after and (before or not is_old):  # only the old types take the time first
            raise ValueError
        text = (before + after).strip()
    clock = found.groupdict("") if found else {}
    zone = clock.get("zone", "")
    if is_old and (zone not in ("", "Z") or len(clock.get("fraction", "")) > 3):
        raise ValueError
    offset = 0 if zone in ("", "Z") else parse_offset(zone)
    day, ticks = _parse_day(text, style, is_old) if text else YEAR_1900, _parse_clock(clock)
    if kind.name in ("date", "time"):
        ticks = min(ticks, DAY - 1)
    return day + (_as_datetime(ticks) if is_old else ticks), offset


def _parse_clock(clock: dict[str, str]) -> int:
    hour, minute, second, thousandths = (
        int(clock.get(name) or 0) for name in ("hour", "minute", "second", "thousandths")
    )
    if hour > 23 or minute > 59 or second > 59:
        raise _NoSuchMoment
    if half := clock.get("half"):
        if hour > 12 if half == "AM" else hour == 0:
            raise ValueError
        hour = hour % 12 + (12 if half == "PM" else 0)
    fraction = (int(clock.get("fraction", "").ljust(9, "0")) + 50) // 100
    return hour * HOUR + minute * MINUTE + second * SECOND + thousandths * MILLISECOND + fraction


def _parse_day(text: str, style: int | None, is_old: bool) -> int:
    if numbers := _NUMERIC_DAY.fullmatch(text):
        year, month, day = _in_order(list(numbers.groups()), style, is_old)
    elif text.isascii() and text.isdigit() and len(text) in (4, 6, 8):
        year, month, day = (
            (text, "1", "1") if len(text) == 4 else (text[:-4], text[-4:-2], text[-2:])
        )
    else:
        year, month, day = _with_month_name(text)
    if len(year) not in (1, 2, 4) or len(month) > 2 or len(day) > 2:
        raise ValueError
    century = 0 if len(year) > 2 else 2000 if int(year) < 50 else 1900
    try:
        return ticks_of(datetime(century + int(year), int(month), int(day)))
    except ValueError:
        raise _NoSuchMoment from None


def _in_order(numbers: list[str], style: int | None, is_old: bool) -> tuple[str, str, str]:
    """The year, month and day."""
    order, digits = _ORDERS.get(style or 0, ("mdy", 0))
    if style and not digits and not is_old:
        raise bad_value(9807, f"The input character string does not follow style {style}.")
    place, lengths = order.index("y"), [len(number) for number in numbers]
    if 4 in lengths and (is_old or not style):  # four digits are the year, wherever they stand
        place = lengths.index(4)
    year = numbers.pop(place)
    if digits and (len(year) == 4) != (digits == 4):
        raise ValueError
    month, day = reversed(numbers) if order == "dmy" else numbers
    return year, month, day


def _with_month_name(text: str) -> tuple[str, str, str]:
    if not re.fullmatch(r"[-/.,\sA-Z0-9]+", text):
        raise ValueError
    (name,), numbers = re.findall("[A-Z]+", text), re.findall("[0-9]+", text)
    if name not in _MONTH_NUMBERS:
        raise ValueError
    if [len(number) for number in numbers] == [4]:
        numbers.append("1")
    day, year = sorted(numbers, key=lambda number: len(number) == 4)
    return year, _MONTH_NUMBERS[name], day


def _pattern(kind: Type, style: int) -> str:
    if style in _OTHER_STYLES:
        raise unsupported(f"style {style} for dates")
    if style not in _STYLES or (kind.name == "date" and style in (14, 114)):
        raise SqlError(
            281, f"{style} is not a valid style number when converting from {kind} to a string."
        )
    day, between, clock = _STYLES[style]
    if kind.name == "time" and style != 22:
        clock = clock.replace("{I:2}", "{I}")
    pattern = (
        day if kind.name == "date" else clock if kind.name == "time" else day + between + clock
    )
    if not pattern:
        raise bad_value(8114, f"Error converting data type {kind} to varchar.")
    return pattern


def write(value: Any, kind: Type, style: int | None = None) -> str:
    is_old = kind.name in OLD_TYPES
    style = (0 if is_old else 121) if style is None else style
    pattern = _pattern(kind, style)
    ticks, offset = (utc(value), 0) if style == 127 else split(value)
    at = moment_of(ticks)
    digits = f"{ticks % SECOND:07}"[: 3 if is_old else kind.scale]
    fraction = digits and "." + digits
    zone = offset_text(offset) if kind.name == "datetimeoffset" else ""
    return pattern.format(
        Y=f"{at.year:04}",
        y=f"{at.year:04}" if style >= 100 else f"{at.year % 100:02}",
        m=at.month,
        b=MONTHS[at.month - 1][:3],
        d=at.day,
        I=at.hour % 12 or 12,
        M=at.minute,
        S=at.second,
        p="AM" if at.hour < 12 else "PM",
        date=at.date().isoformat(),
        clock=f"{at.hour:02}:{at.minute:02}:{at.second:02}",
        fraction=fraction,
        old_fraction=":" + digits if is_old else fraction,
        iso_fraction=fraction if ticks % SECOND else "",
        zone=zone and " " + zone,
        iso_zone="Z" if zone and style == 127 else zone,
    )


def part_named(name: str, function: str, line: int) -> str:
    part = _PARTS.get(name.lower())
    if part is None:
        raise invalid(155, f"'{name}' is not a part of a date that {function} takes.", line)
    if part in ("iso_week", "tzoffset") and function not in ("DATEPART", "DATENAME"):
        number = 9810 if function == "DATEADD" else 9806
        raise invalid(number, f"The datepart {part} is not supported by {function.lower()}.", line)
    return part


def check_part(part: str, kind: Type, function: str) -> None:
    """Refuses a part that the type lacks."""
    if part == "tzoffset":
        lacks = kind.name not in ("datetime2", "datetimeoffset")
    elif part in ("microsecond", "nanosecond") and kind.name in OLD_TYPES:
        lacks = function == "dateadd"
    else:
        is_clock = part == "nanosecond" or _TICKS_IN.get(part, DAY) < DAY
        lacks = kind.name == ("date" if is_clock else "time")
    if lacks:
        raise SqlError(9810, f"The datepart {part} is not supported by {function} for type {kind}.")


def add(part: str, count: int, value: Any, kind: Type) -> int | str:
    check_part(part, kind, "dateadd")
    ticks, offset = split(value)
    try:
        if part in _MONTHS_IN:
            at = moment_of(ticks)
            year, month = divmod(at.year * 12 + at.month - 1 + count * _MONTHS_IN[part], 12)
            day = min(at.day, calendar.monthrange(year, month + 1)[1])
            ticks = ticks_of(datetime(year, month + 1, day)) + ticks % DAY
        else:
            ticks += (count + 50) // 100 if part == "nanosecond" else count * _TICKS_IN[part]
        return fit(_as_datetime(ticks) if kind.name in OLD_TYPES else ticks, offset, kind)
    except (ValueError, OverflowError, SqlError):
        raise SqlError(517, f"Adding a value to a '{kind}' column caused an overflow.") from None


def difference(part: str, start: Any, end: Any) -> int:
    """How many of the part's boundaries lie between."""

    def count(ticks: int) -> int:
        if part in _MONTHS_IN:
            at = moment_of(ticks)
            return (at.year * 12 + at.month - 1) // _MONTHS_IN[part]
        if part == "nanosecond":
            return ticks * 100
        return (ticks + (DAY if part == "week" else 0)) // _TICKS_IN[part]  # weeks start on Sunday

    return count(utc(end)) - count(utc(start))


def part_of(part: str, value: Any) -> int:
    ticks = split(value)[0]
    at = moment_of(ticks)
    match part:
        case "quarter":
            return (at.month + 2) // 3
        case "dayofyear":
            return at.timetuple().tm_yday
        case "week":
            return difference(part, ticks_of(datetime(at.year, 1, 1)), ticks) + 1
        case "weekday":
            return at.isoweekday() % 7 + 1
        case "iso_week":
            return at.isocalendar().week
        case "tzoffset":
            return split(value)[1]
        case "millisecond":
            return at.microsecond // 1000
        case "nanosecond":
            return ticks % SECOND * 100
    return int(getattr(at, part))


def name_of(part: str, value: Any) -> str:
    number = part_of(part, value)
    if part == "tzoffset":
        return offset_text(number)
    names = {"month": MONTHS, "weekday": WEEKDAYS}.get(part)
    return str(number) if names is None else names[number - 1]

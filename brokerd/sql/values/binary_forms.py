"""The bytes that a number, a date or a time becomes when it is cast to a binary type."""

import struct
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

from brokerd.sql.errors import SqlError, bad_value, unsupported
from brokerd.sql.values import dates
from brokerd.sql.values.types import MAX, Type

WIDTHS = {"bit": 1, "tinyint": 1, "smallint": 2, "int": 4, "bigint": 8}

_MONEY_WIDTHS = {"smallmoney": 4, "money": 8}
_LAST_DAY = date.max.toordinal() - 1
#: Days since 1900, then 300ths of a second or minutes.
_OLD_FORMS = {"datetime": struct.Struct(">iI"), "smalldatetime": struct.Struct(">HH")}


def pack(value: Any, source: Type, target: Type) -> bytes:
    if source.family == "time" and source.name not in _OLD_FORMS:
        content = _pack_moment(value, source)
        if target.size != MAX and target.size < len(content):
            raise SqlError(8152, "String or binary data would be truncated.")
        if target.name == "binary" and target.size > len(content):
            raise unsupported(f"padding a {source} to a longer binary", instead="Use varbinary.")
        return content
    content = _pack_number(value, source)
    if target.size == MAX:
        return content
    return content[-target.size :].rjust(target.size if target.name == "binary" else 0, b"\0")


def _pack_number(value: Any, kind: Type) -> bytes:
    if kind.family == "integer":
        return int(value).to_bytes(WIDTHS[kind.name], signed=WIDTHS[kind.name] > 1)
    if kind.family == "float":
        return struct.pack(">f" if kind.name == "real" else ">d", value)
    if kind.family == "time":
        days, rest = divmod(value - dates.YEAR_1900, dates.DAY)
        steps = dates.steps_of(rest) if kind.name == "datetime" else rest // dates.MINUTE
        return _OLD_FORMS[kind.name].pack(days, steps)
    digits = int(value.replace(".", ""))  # the text has all the digits of its scale
    if kind.name in _MONEY_WIDTHS:
        return digits.to_bytes(_MONEY_WIDTHS[kind.name], signed=True)
    words = max(1, (digits.bit_length() + 31) // 32)
    head = bytes((kind.size, kind.scale, 0, digits >= 0))
    return head + abs(digits).to_bytes(4 * words, "little")


def number_in(content: bytes, kind: Type) -> Decimal:
    """Reads a decimal or money."""
    if width := _MONEY_WIDTHS.get(kind.name):
        return Decimal(f"{int.from_bytes(content[-width:].rjust(width, bytes(1)), signed=True)}e-4")
    if 4 < len(content) <= 20:
        precision, scale, _, is_positive = content[:4]
        digits = int.from_bytes(content[4:], "little")
        if scale <= precision and 0 < precision <= 38 and digits < 10**precision:
            return Decimal(f"{'' if is_positive else '-'}{digits}e-{scale}")
    raise bad_value(8114, "Error converting data type varbinary to numeric.")


def _clock_width(scale: int) -> int:
    return 3 + (scale > 2) + (scale > 4)


def _pack_moment(value: Any, kind: Type) -> bytes:
    """The scale and the time, the day, then the offset: those that the type has, in UTC."""
    days, rest = divmod(dates.utc(value), dates.DAY)
    content = b""
    if kind.name != "date":
        steps = rest // 10 ** (7 - kind.scale)
        content += bytes([kind.scale]) + steps.to_bytes(_clock_width(kind.scale), "little")
    if kind.name != "time":
        content += days.to_bytes(3, "little")
    if kind.name == "datetimeoffset":
        content += dates.split(value)[1].to_bytes(2, "little", signed=True)
    return content


def moment_in(content: bytes, kind: Type) -> int | str:
    is_old = kind.name in _OLD_FORMS
    with suppress(ValueError, SqlError):
        days, rest, offset = (_unpack_old if is_old else _unpack_moment)(content, kind)
        if rest < dates.DAY and abs(offset) <= dates.MOST_OFFSET and days <= _LAST_DAY:
            return dates.fit_within(days * dates.DAY + rest + offset * dates.MINUTE, offset, kind)
    raise bad_value(
        210 if is_old else 241, f"Conversion failed when converting {kind} from binary."
    )


def _unpack_old(content: bytes, kind: Type) -> tuple[int, int, int]:
    form = _OLD_FORMS[kind.name]
    days, steps = form.unpack(content[-form.size :].rjust(form.size, b"\0"))
    rest = steps * dates.SECOND // 300 if kind.name == "datetime" else steps * dates.MINUTE
    return dates.YEAR_1900 // dates.DAY + days, rest, 0


def _unpack_moment(content: bytes, kind: Type) -> tuple[int, int, int]:
    """The day, the ticks within it, and the offset."""
    rest = 0
    if kind.name != "date":
        if not content or (scale := content[0]) > 7:
            raise ValueError
        end = 1 + _clock_width(scale)
        if len(content) < end:
            raise ValueError
        rest, content = int.from_bytes(content[1:end], "little") * 10 ** (7 - scale), content[end:]
    length = {"time": 0, "datetimeoffset": 5}.get(kind.name, 3)
    if len(content) < length or content[length:].strip(b"\0"):
        raise ValueError
    offset = int.from_bytes(content[3:length], "little", signed=True)
    return int.from_bytes(content[:3], "little"), rest, offset

"""Conversions between types. A converter is never given NULL."""

import decimal
import math
import re
import struct
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from brokerd.sql.errors import SqlError, bad_value, invalid, unsupported
from brokerd.sql.values import bodies, dates, jobs, units, variants, xml
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.types import INTEGER_RANGES, MAX, NULL, NUMBERS, NVARCHAR, Type
from brokerd_protocol.system import XML_ENCODING
from brokerd_protocol.text import decode

Converter = Callable[[Any], Any]

EXACT = decimal.Context(prec=120, rounding=decimal.ROUND_HALF_UP)
WIDTHS = {"bit": 1, "tinyint": 1, "smallint": 2, "int": 4, "bigint": 8}

_INTEGER = re.compile(r" *+([+-]?) *+([0-9]{0,60}) *+")
_DECIMAL = re.compile(r"[+-]?([0-9]{1,60}\.?[0-9]{0,60}|\.[0-9]{1,60})")
_FLOAT = re.compile(_DECIMAL.pattern + r"([eE][+-]?[0-9]{1,3})?")
_GUID = re.compile(r"\{?([0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12})")
_OLD_DATES = ("datetime", "smalldatetime")
_ONLY_EXPLICIT = {("xml", "text"), ("xml", "binary"), ("text", "binary"), ("time", "binary")} | {
    ("time", family) for family in NUMBERS
}


def same(value: Any) -> Any:
    return value


@lru_cache(maxsize=4096)
def converter(
    source: Type, target: Type, explicit: bool = False, style: int | None = None
) -> Converter:
    if source is NULL or (source == target and style is None):
        return same
    if source.name == "node":
        raise invalid(493, "A column from nodes() can only be used through an xml method.")
    if source.family == "variant":
        return lambda variant: _from_variant(variant, target, style)
    convert = _BUILDERS[target.family](source, target, style)
    if convert is None:
        if "binary" in (source.family, target.family) and target.family != "float":
            raise unsupported(f"converting {source} to {target}")
        if explicit:
            raise invalid(529, f"Explicit conversion from {source} to {target} is not allowed.")
        raise invalid(206, f"Operand type clash: {source} is incompatible with {target}.")
    if not explicit and (source.family, target.family) in _ONLY_EXPLICIT:
        raise invalid(
            257, f"Implicit conversion from {source} to {target} is not allowed. Use CONVERT."
        )
    return convert


def job(source: Type, target: Type, explicit: bool = False, style: int | None = None) -> Job:
    """A converter, for values that may be large."""
    only_copies = target.family in ("text", "binary") and style not in (1, 2)
    effort = _no_effort if only_copies else jobs.size
    return Job(converter, (source, target, explicit, style), effort)


def _no_effort(values: object) -> int:
    return 0


def convert(value: Any, source: Type, target: Type) -> Any:
    return None if value is None else converter(source, target)(value)


def as_text(value: Any, source: Type) -> str:
    return str(converter(source, NVARCHAR, True)(value))


def overflow(target: Type) -> SqlError:
    return SqlError(8115, f"Arithmetic overflow error converting expression to data type {target}.")


def integer_check(target: Type) -> Callable[[int], int]:
    low, high = INTEGER_RANGES[target.name]

    def check(number: int) -> int:
        if low <= number <= high:
            return number
        raise overflow(target)

    return check


def decimal_check(target: Type) -> Callable[[Decimal], str]:
    step, limit = Decimal(1).scaleb(-target.scale), 10 ** (target.size - target.scale)

    def check(number: Decimal) -> str:
        if number.copy_abs() < limit:
            number = number.quantize(step, context=EXACT)
            if number.copy_abs() < limit:
                return f"{number if number else number.copy_abs():f}"
        raise overflow(target)

    return check


def float_check(number: float) -> float:
    if math.isfinite(number):
        return number
    raise overflow(Type("float"))


@lru_cache(maxsize=256)  # a loop of SEND and RECEIVE names the same few dialogs
def guid_text(value: bytes) -> str:
    text = value.hex().upper()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


@lru_cache(maxsize=256)
def guid_bytes(text: str) -> bytes:
    return bytes.fromhex(text.replace("-", ""))


def _days(ticks: int) -> float:
    return (ticks - dates.YEAR_1900) / dates.DAY


def _to_integer(source: Type, target: Type, style: int | None) -> Converter | None:
    is_bit = target.name == "bit"
    check: Converter = (lambda n: int(n != 0)) if is_bit else integer_check(target)

    def from_text(text: str) -> Any:
        if match := _INTEGER.fullmatch(text):
            return check(int(match[1] + (match[2] or "0")))
        if is_bit and (word := text.strip().lower()) in ("true", "false"):
            return int(word == "true")
        raise bad_value(
            245,
            f"Conversion failed when converting the {source} value '{text[:200]}' to data type "
            f"{target}.",
        )

    width = WIDTHS[target.name]
    match source.family:
        case "integer":
            return check
        case "decimal" | "float" if is_bit:
            return lambda value: check(Decimal(value))
        case "decimal" if source.name != "decimal":  # money rounds
            return lambda value: check(int(Decimal(value).to_integral(context=EXACT)))
        case "decimal" | "float":
            return lambda value: check(int(Decimal(value)))
        case "text":
            return from_text
        case "binary":
            return lambda value: check(
                int.from_bytes(bodies.raw(value)[-width:].rjust(width, b"\0"), signed=width > 1)
            )
        case "time" if source.name in _OLD_DATES:
            return lambda value: check(math.floor(_days(value) + 0.5))
    return None


def _number_in(text: str, form: re.Pattern[str], source: Type, target: Type) -> str:
    if form.fullmatch(text := text.strip()):
        return text
    raise bad_value(8114, f"Error converting data type {source} to {target}.")


def _to_decimal(source: Type, target: Type, style: int | None) -> Converter | None:
    check = decimal_check(target)
    if source.family in NUMBERS:
        return lambda value: check(Decimal(value))
    if source.family == "text":
        return lambda text: check(Decimal(_number_in(text, _DECIMAL, source, target)))
    return (lambda value: check(Decimal(_days(value)))) if source.name in _OLD_DATES else None


def _to_float(source: Type, target: Type, style: int | None) -> Converter | None:
    def check(number: float) -> float:
        if target.name == "float":
            return float_check(number)
        if abs(number) > 3.4e38:
            raise overflow(target)
        return float(struct.unpack("f", struct.pack("f", number))[0])

    if source.family in NUMBERS:
        return lambda value: check(float(value))
    if source.family == "text":
        return lambda text: check(float(_number_in(text.strip() or "0", _FLOAT, source, target)))
    return _days if source.name in _OLD_DATES else None


def _float_text(number: float, style: int | None) -> str:
    form = {None: ".6g", 0: ".6g", 1: ".7e", 2: ".15e", 3: ".16e"}.get(style)
    if form is None:
        raise unsupported(f"style {style} for floats")
    digits, e, exponent = format(number, form).partition("e")
    return f"{digits}e{int(exponent):+04}" if e else digits


def _binary_text(value: Any, target: Type, style: int | None) -> str:
    if style in (1, 2):
        return ("0x" if style == 1 else "") + bodies.raw(value).hex().upper()
    if isinstance(value, str):
        return value[1:]
    if target.is_unicode:
        return str((value + b"\0" * (len(value) % 2)).decode(bodies.UTF16, "replace"))
    return str(value.decode(bodies.CODE_PAGE, "replace"))


def _to_text(source: Type, target: Type, style: int | None) -> Converter | None:
    write: Converter = str
    if source.family == "float":
        write = lambda number: _float_text(number, style)  # noqa: E731
    elif source.family == "time":
        write = lambda value: dates.write(value, source, style)  # noqa: E731
    elif source.family == "binary":
        write = lambda value: _binary_text(value, target, style)  # noqa: E731
    elif source.name in ("money", "smallmoney") and style != 2:
        form = ",f" if style == 1 else "f"
        write = lambda value: format(  # noqa: E731
            Decimal(value).quantize(Decimal("0.01"), context=EXACT), form
        )
    size, pads = target.size, "var" not in target.name
    if size == MAX:
        return same if source.family == "text" else write
    if source.family == "text" and not pads and 0 < source.size <= size:
        return same

    def fit(value: Any) -> str:
        text: str = write(value)
        if len(text) > size or units.length(text) > size:
            if source.family == "integer" and source.name != "bigint" and not target.is_unicode:
                text = "*"
            elif source.family == "xml":
                raise SqlError(6354, "Target string size is too small to represent the XML.")
            elif source.family in (*NUMBERS, "guid"):
                raise overflow(target)
            text = units.cut(text, size)
        return text + " " * (size - units.length(text)) if pads else text

    return fit


def _from_hex(text: str, style: int) -> bytes:
    try:
        if style == 1 and text[:2].lower() != "0x":
            raise ValueError
        return bytes.fromhex(text[2:] if style == 1 else text)
    except ValueError:
        raise bad_value(8114, "Error converting data type varchar to varbinary.") from None


def _pack_datetime(ticks: int) -> int:
    """Days since 1900 in four bytes, then 300ths of a second in four."""
    days, rest = divmod(ticks - dates.YEAR_1900, dates.DAY)
    return (days << 32) + round(rest * 300 / dates.SECOND)


def _unpack_datetime(value: Any) -> int:
    days, steps = struct.unpack(">iI", bodies.raw(value)[-8:].rjust(8, b"\0"))
    return int(dates.YEAR_1900 + days * dates.DAY + steps * dates.SECOND // 300)


def _to_binary(source: Type, target: Type, style: int | None) -> Converter | None:
    size, pads = target.size, target.name == "binary"
    if source.family == "integer" or source.name == "datetime":
        width = WIDTHS.get(source.name, 8)
        pack: Converter = _pack_datetime if source.name == "datetime" else same
        return lambda value: (
            pack(value)
            .to_bytes(width, signed=width > 1)[-max(size, 0) :]
            .rjust(size if pads else 0, b"\0")
        )
    writers: dict[str, Converter] = {
        "binary": same,
        "guid": lambda text: UUID(text).bytes_le,
        "xml": lambda text: bodies.from_text(text, XML_ENCODING),
        "text": lambda text: (
            _from_hex(text, style)
            if style in (1, 2)
            else bodies.from_text(
                text, bodies.UTF16 if source.is_unicode else bodies.narrow(text)[1]
            )
        ),
    }
    write = writers.get(source.family)
    if write is None or size == MAX:
        return write
    return lambda value: bodies.raw(write(value))[:size].ljust(size if pads else 0, b"\0")


def _read_guid(text: str) -> str:
    if match := _GUID.match(text):
        return match[1].upper()
    raise bad_value(
        8169, "Conversion failed when converting from a character string to uniqueidentifier."
    )


def _to_guid(source: Type, target: Type, style: int | None) -> Converter | None:
    if source.family == "binary":
        return lambda value: str(UUID(bytes_le=bodies.raw(value)[:16].ljust(16, b"\0"))).upper()
    return {"text": _read_guid, "guid": same}.get(source.family)


def _to_time(source: Type, target: Type, style: int | None) -> Converter | None:
    if source.family == "text":
        return lambda text: dates.fit(*dates.parse(text, style), target)
    if source.family == "time" and {source.name, target.name} != {"date", "time"}:
        return lambda value: dates.fit(*dates.split(value), target)
    if source.family == "binary" and target.name == "datetime":
        return lambda value: dates.fit(_unpack_datetime(value), 0, target)
    if source.family in NUMBERS and target.name in _OLD_DATES:
        return lambda days: dates.fit(dates.YEAR_1900 + int(Decimal(days) * dates.DAY), 0, target)
    return None


def _to_xml(source: Type, target: Type, style: int | None) -> Converter | None:
    keeps_blanks = style == 1

    def from_binary(value: Any) -> str:
        try:
            text = value[1:] if isinstance(value, str) else decode(value)
        except UnicodeError:
            raise bad_value(9420, "XML parsing: the bytes are not UTF-8 or UTF-16 text.") from None
        return xml.canonical(text, keeps_blanks)

    if source.family == "text":
        return lambda text: xml.canonical(text, keeps_blanks)
    return {"binary": from_binary, "xml": same}.get(source.family)


def _to_variant(source: Type, target: Type, style: int | None) -> Converter | None:
    return None if source.family == "xml" else lambda value: variants.pack(value, source)


def _from_variant(variant: str, target: Type, style: int | None) -> Any:
    value, kind = variants.unpack(variant)
    return converter(kind, target, True, style)(value)


_BUILDERS: dict[str, Callable[[Type, Type, int | None], Converter | None]] = {
    "integer": _to_integer,
    "decimal": _to_decimal,
    "float": _to_float,
    "text": _to_text,
    "binary": _to_binary,
    "guid": _to_guid,
    "time": _to_time,
    "xml": _to_xml,
    "variant": _to_variant,
}

"""Conversions between types. A converter is never given NULL."""

import binascii
import decimal
import math
import re
import struct
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, NoReturn
from uuid import UUID

from brokerd.sql.errors import SqlError, bad_value, invalid, unsupported
from brokerd.sql.values import binary_forms, bodies, dates, jobs, units, variants, xml
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.types import INTEGER_RANGES, MAX, NULL, NUMBERS, NVARCHAR, Type
from brokerd_protocol.system import XML_ENCODING
from brokerd_protocol.text import decode

Converter = Callable[[Any], Any]

EXACT = decimal.Context(prec=120, rounding=decimal.ROUND_HALF_UP)
WIDTHS = binary_forms.WIDTHS

_INTEGER = re.compile(r" *+([+-]?) *+([0-9]{0,60}) *+")
_DECIMAL = re.compile(r"[+-]?([0-9]{1,60}\.?[0-9]{0,60}|\.[0-9]{1,60})")
_FLOAT = re.compile(_DECIMAL.pattern + r"([eEdD][+-]?[0-9]{1,3})?")
# Every part is optional, and commas may stand anywhere. A backslash is the yen of some code pages.
_MONEY = re.compile(
    r"\s*+(?P<sign>[+-]?) *+"
    r"[$\\\xa2-\xa5\u09f2\u09f3\u0e3f\u17db\u20a0-\u20b1\ufdfc\ufe69\uff04\uffe0\uffe1\uffe5\uffe6]?"
    r" *+(?P<late_sign>[+-]?) *+(?P<digits>[0-9,]{0,60}+(?:\.[0-9,]{0,60}+)?)\s*+"
)
_GUID = re.compile(r"\{?([0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12})")
_MONEY_LIMITS = {"money": Decimal(2**63).scaleb(-4), "smallmoney": Decimal(2**31).scaleb(-4)}
#: A number that does not fit its new type is error 8115, but for these pairs of types.
_OVERFLOWS = {
    **{(s, t): 220 for s in ("smallint", "int") for t in ("tinyint", "smallint", "smallmoney")},
    **{
        (s, t): 232
        for s in ("real", "float")
        for t in ("tinyint", "smallint", "int", "smallmoney", "money", "real", "char", "varchar")
    },
    **{("money", t): 234 for t in ("char", "varchar", "nchar", "nvarchar")},
    **{("smallmoney", t): 292 for t in ("char", "varchar", "nchar", "nvarchar")},
    ("money", "tinyint"): 232,
    ("money", "smallint"): 220,
    ("money", "int"): 237,
    ("money", "smallmoney"): 237,
    ("uniqueidentifier", "char"): 8170,
    ("uniqueidentifier", "varchar"): 8170,
}
_IN_MILLISECONDS = Type("datetime2", 0, 3)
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
    if source.name == "datetime" and target.family == "time" and not explicit:
        source = _IN_MILLISECONDS  # so that it equals the datetime2 that a client sends it back as
    convert: Converter | None
    if source.family == "variant":
        convert = None if target.family == "xml" else partial(_from_variant, target, style)
    else:
        convert = _BUILDERS[target.family](source, target, style)
    if convert is None:
        if explicit:
            raise invalid(529, f"Explicit conversion from {source} to {target} is not allowed.")
        raise invalid(206, f"Operand type clash: {source} is incompatible with {target}.")
    if not explicit and _is_only_explicit(source, target):
        raise invalid(
            257, f"Implicit conversion from {source} to {target} is not allowed. Use CONVERT."
        )
    return convert


def _is_only_explicit(source: Type, target: Type) -> bool:
    if (source.family, target.family) == ("binary", "time"):
        return target.name not in dates.OLD_TYPES
    if source.family == "variant":  # as text, SERVERPROPERTY needs no cast in released programs
        return target.family != "text"
    return (source.family, target.family) in _ONLY_EXPLICIT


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


def _too_large(source: Type | None, target: Type) -> SqlError:
    number = _OVERFLOWS.get((source.name, target.name)) if source else None
    if number is None:
        return overflow(target)
    return SqlError(number, f"Arithmetic overflow error: the {source} does not fit the {target}.")


def integer_check(target: Type, source: Type | None = None) -> Callable[[int], int]:
    """`source` is the type being converted, which decides the error."""
    low, high = INTEGER_RANGES[target.name]

    def check(number: int) -> int:
        if low <= number <= high:
            return number
        raise _too_large(source, target)

    return check


def decimal_check(target: Type, source: Type | None = None) -> Callable[[Decimal], str]:
    step, limit = Decimal(1).scaleb(-target.scale), 10 ** (target.size - target.scale)
    high = _MONEY_LIMITS.get(target.name, limit)
    low = -high if target.name in _MONEY_LIMITS else EXACT.subtract(step, limit)

    def check(number: Decimal) -> str:
        if number.copy_abs() < limit:
            number = number.quantize(step, context=EXACT)
            if low <= number < high:
                return f"{number if number else number.copy_abs():f}"
        raise _too_large(source, target)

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
    return dates.steps_of(ticks - dates.YEAR_1900) / dates.steps_of(dates.DAY)


def _to_integer(source: Type, target: Type, style: int | None) -> Converter | None:
    is_bit = target.name == "bit"
    check: Converter = (lambda n: int(n != 0)) if is_bit else integer_check(target, source)
    low, high = INTEGER_RANGES[target.name]

    def from_text(text: str) -> Any:
        if match := _INTEGER.fullmatch(text):
            number = int(match[1] + (match[2] or "0"))
            if low <= number <= high or target.name in ("bit", "bigint"):
                return check(number)
            raise bad_value(
                248 if target.name == "int" else 244,
                f"The conversion of the {source} value '{number}' overflowed the type {target}.",
            )
        if is_bit and (word := text.strip().lower()) in ("true", "false"):
            return int(word == "true")
        if target.name == "bigint":
            raise _bad_form(source, target)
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
        case "time" if source.name in dates.OLD_TYPES:
            return lambda value: check(math.floor(_days(value) + 0.5))
    return None


def _bad_form(source: Type, target: Type) -> SqlError:
    return bad_value(8114, f"Error converting data type {source} to {target}.")


def _money_in(text: str, target: Type) -> Decimal:
    found = _MONEY.fullmatch(text)
    if found and not (found["sign"] and found["late_sign"]):
        return Decimal(f"{found['sign']}{found['late_sign']}0{found['digits'].replace(',', '')}")
    raise bad_value(
        235 if target.name == "money" else 293,
        f"Cannot convert a char value to {target}. The char value has incorrect syntax.",
    )


def _to_decimal(source: Type, target: Type, style: int | None) -> Converter | None:
    check = decimal_check(target, source)

    def from_text(text: str) -> str:
        if _DECIMAL.fullmatch(text := text.strip(" ")):
            return check(Decimal(text))
        raise _bad_form(source, target)

    if source.family in NUMBERS:
        return lambda value: check(Decimal(value))
    if source.family == "text" and target.name in _MONEY_LIMITS:
        return lambda text: check(_money_in(text, target))
    if source.family == "binary":
        return lambda value: check(binary_forms.number_in(bodies.raw(value), target))
    if source.name in dates.OLD_TYPES:
        return lambda value: check(Decimal(_days(value)))
    return from_text if source.family == "text" else None


def _to_float(source: Type, target: Type, style: int | None) -> Converter | None:
    def check(number: float) -> float:
        if target.name == "float":
            return float_check(number)
        try:
            return float_check(struct.unpack(">f", struct.pack(">f", number))[0])
        except OverflowError:
            raise _too_large(source, target) from None

    def from_text(text: str) -> float:
        if _FLOAT.fullmatch(text := text.strip() or "0"):
            return check(float(text.lower().replace("d", "e")))
        raise _bad_form(source, target)

    if source.family in NUMBERS:
        return lambda value: check(float(value))
    if source.name in dates.OLD_TYPES:
        return lambda value: check(_days(value))
    return from_text if source.family == "text" else None


def _float_text(number: float, style: int | None) -> str:
    form = {None: ".6g", 0: ".6g", 1: ".7e", 2: ".15e", 3: ".16e"}.get(style)
    if form is None:
        raise unsupported(f"style {style} for floats")
    digits, e, exponent = format(number, form).partition("e")
    return f"{digits}e{int(exponent):+04}" if e else digits


def _bad_style(source: Type, target: Type, style: int) -> Converter:
    """The error waits for a value, so that TRY_CONVERT can give NULL."""

    def fail(value: object) -> NoReturn:
        raise SqlError(
            9809, f"The style {style} is not supported for conversions from {source} to {target}."
        )

    return fail


def _binary_text(value: Any, target: Type, style: int | None) -> str:
    if style in (1, 2):
        text = ("0x" if style == 1 else "") + bodies.raw(value).hex().upper()
        return text if target.size == MAX else text[: target.size // 2 * 2]  # only whole bytes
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
        if style and style not in (1, 2):
            return _bad_style(source, target, style)
        write = lambda value: _binary_text(value, target, style)  # noqa: E731
    elif source.name in _MONEY_LIMITS and style not in (2, 126):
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
                raise _too_large(source, target)
            text = units.cut(text, size)
        return text + " " * (size - units.length(text)) if pads else text

    return fit


def _from_hex(text: str, style: int) -> bytes:
    try:
        if style == 1 and text[:2].lower() != "0x":
            raise ValueError
        return binascii.unhexlify((text[2:] if style == 1 else text).rstrip(" "))
    except ValueError:
        raise bad_value(8114, "Error converting data type varchar to varbinary.") from None


def _to_binary(source: Type, target: Type, style: int | None) -> Converter | None:
    size, pads = target.size, target.name == "binary"
    if source.family in (*NUMBERS, "time"):
        return lambda value: binary_forms.pack(value, source, target)
    if source.family == "text" and style and style not in (1, 2):
        return _bad_style(source, target, style)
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
    def from_days(days: Any) -> int | str:
        try:
            return dates.fit(dates.YEAR_1900 + int(Decimal(days) * dates.DAY), 0, target)
        except SqlError:
            raise overflow(target) from None

    if source.family == "text":
        return lambda text: dates.fit_within(*dates.parse(text, style, target), target)
    if source.family == "binary":
        return lambda value: binary_forms.moment_in(bodies.raw(value), target)
    if source.family in NUMBERS and target.name in dates.OLD_TYPES:
        return from_days
    if source.family != "time" or {source.name, target.name} == {"date", "time"}:
        return None
    is_zoned = source.name == "datetimeoffset"
    if style and is_zoned != (target.name == "datetimeoffset"):
        if style != 1:
            return _bad_style(source, target, style)
        if is_zoned:
            return lambda value: dates.fit_within(dates.utc(value), 0, target)
    fit = dates.fit if target.name == "time" and source.name != "time" else dates.fit_within
    if source.name == "datetime":
        return lambda ticks: fit(dates.exact(ticks), 0, target)
    return lambda value: fit(*dates.split(value), target)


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


def _from_variant(target: Type, style: int | None, variant: str) -> Any:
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

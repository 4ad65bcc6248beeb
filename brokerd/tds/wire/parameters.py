"""Reads a parameter's type and value, into the form that T-SQL holds."""

import math
import struct
from decimal import Decimal
from typing import Any
from uuid import UUID

from brokerd.sql.errors import SqlError, unsupported
from brokerd.sql.values import casts, dates, types, units, variants
from brokerd.sql.values.types import MAX, Type
from brokerd.tds.wire import codes
from brokerd.tds.wire.reader import BadPacket, Reader, utf16
from brokerd_protocol.text import decode

_Bytes = bytes | bytearray
_BY_CODE = {
    code: (types.named(name, [], 1), width) for name, (code, _, width) in codes.FIXED.items()
}
_BY_WIDTH = {(code, width): _BY_CODE[fixed][0] for fixed, code, width in codes.FIXED.values()}
_NULLABLE = {code for code, _ in _BY_WIDTH}
_SCALED = {code: name for name, code in codes.SCALED.items()}
_SIZED = {code: name for name, code in codes.SIZED.items()}
_OLD_LARGE = {codes.IMAGE: types.VARBINARY, codes.TEXT: types.VARCHAR, codes.NTEXT: types.NVARCHAR}
_OLD_SMALL = {0x25: "varbinary", 0x27: "varchar", 0x2D: "varbinary", 0x2F: "varchar"}
_DECIMALS = (codes.DECIMAL, codes.NUMERIC, 0x37, 0x3F)
_REFUSED = {
    codes.TABLE: (
        "table-valued parameters",
        "Pass xml or JSON, and read it with nodes() or OPENJSON.",
    ),
    codes.UDT: ("parameters of CLR types", ""),
    0xF4: ("the type json", "Pass nvarchar."),
    0xF5: ("the type vector", ""),
}
_IS_UTF8 = 0x04  # in a collation's fourth byte


def read(r: Reader) -> tuple[Any, Type]:
    """An xml value is returned as it came, and is not yet parsed.

    Raises SqlError for a type that is refused, or a value that is not one of its type.
    """
    code = r.byte()
    if code in _SIZED:
        return _sized(r, _SIZED[code])
    if code in _NULLABLE:
        width, content = r.byte(), r.take(r.byte())
        if (kind := _BY_WIDTH.get((code, len(content) or width))) is None:
            raise BadPacket(f"a parameter of the type {code} has a wrong length")
        return _fixed(content, kind) if content else None, kind
    if code in _BY_CODE:
        kind, width = _BY_CODE[code]
        return _fixed(r.take(width), kind), kind
    if code in _DECIMALS:
        kind, content = _decimal_type(*r.take(3)[1:]), r.take(r.byte())
        return _decimal(content, kind) if content else None, kind
    if code in _SCALED:
        kind, content = _scaled_type(code, r.take(code != codes.DATE)), r.take(r.byte())
        return _moment(content, kind) if content else None, kind
    return _rare(r, code)


def _rare(r: Reader, code: int) -> tuple[Any, Type]:
    if code == codes.NULL:
        return None, types.NVARCHAR
    if code in _OLD_LARGE:
        kind = _OLD_LARGE[code]
        collation = r.take(4 if code == codes.IMAGE else 9)[4:]
        size = r.number(4)
        return None if size == 2**32 - 1 else _string(r.take(size), kind, collation), kind
    if code in _OLD_SMALL:
        kind, content = Type(_OLD_SMALL[code], 255), r.take(r.take(2)[1])
        return _string(content, kind, b"") if content else None, kind
    if code == codes.VARIANT:
        r.take(4)
        content = r.take(r.number(4))
        return _variant(Reader(content)) if content else None, types.VARIANT
    if code == codes.XML:
        if r.byte():  # the names of a schema collection
            for width in (1, 1, 2):
                r.text(r.number(width))
        chunks = _chunks(r)
        try:
            return None if chunks is None else decode(bytes(chunks)), types.XML
        except UnicodeError:
            raise _invalid(types.XML) from None
    if code in _REFUSED:
        raise unsupported(_REFUSED[code][0], instead=_REFUSED[code][1])
    raise BadPacket(f"a parameter has the unknown type {code}")


def _invalid(kind: Type) -> SqlError:
    return SqlError(8023, f"The value of a parameter is not a valid instance of data type {kind}.")


def _chunks(r: Reader) -> bytearray | None:
    if r.number(8) == codes.NULL_IN_CHUNKS:
        return None
    content = bytearray()
    while size := r.number(4):
        content += r.take(size)
    return content


def _string(content: _Bytes, kind: Type, collation: _Bytes) -> str | bytes:
    if kind.family == "binary":
        return bytes(content)
    if kind.is_unicode:
        return utf16(content)
    is_utf8 = collation and collation[3] & _IS_UTF8
    return content.decode(errors="replace") if is_utf8 else codes.from_code_page(content)


def _sized(r: Reader, name: str) -> tuple[Any, Type]:
    size, collation = r.number(2), r.take(0 if "binary" in name else 5)
    content: _Bytes | None
    if size == codes.UNLIMITED:
        content = _chunks(r)
    else:
        length = r.number(2)
        content = None if length == codes.UNLIMITED else r.take(length)
    return _with_size(content, name, max(size, len(content or b"")), collation)


def _with_size(content: _Bytes | None, name: str, size: int, collation: _Bytes) -> tuple[Any, Type]:
    if size > 8000:
        kind = types.NVARCHAR if name.startswith("n") else types.VARCHAR
        kind = types.VARBINARY if "binary" in name else kind
    else:
        kind = types.named(name, [max(size // (1 + name.startswith("n")), 1)], 1)
    if content is None:
        return None, kind
    value = _string(content, kind, collation)
    if "var" in kind.name:
        return value, kind
    if isinstance(value, bytes):
        return value.ljust(kind.size, b"\0"), kind
    return value + " " * (kind.size - units.length(value)), kind


def _fixed(content: _Bytes, kind: Type) -> Any:
    if kind.family == "integer":
        number = int.from_bytes(content, "little", signed=len(content) > 1)
        return int(number != 0) if kind.name == "bit" else number
    if kind.family == "guid":
        return str(UUID(bytes_le=bytes(content))).upper()
    if kind.family == "float":
        (real,) = struct.unpack("<f" if kind.name == "real" else "<d", content)
        if not math.isfinite(real):
            raise _invalid(kind)
        return real
    if kind.family == "decimal":  # money has its high half first
        amount = int.from_bytes(content[4:] + content[:4], "little", signed=True)
        return casts.decimal_check(kind)(Decimal(amount).scaleb(-4))
    if kind.name == "smalldatetime":
        days, minutes = struct.unpack("<HH", content)
        return _fit(days, minutes * dates.MINUTE, kind, codes.EPOCH)
    days, steps = struct.unpack("<iI", content)
    return _fit(days, steps * dates.SECOND // 300, kind, codes.EPOCH)


def _fit(days: int, clock: int, kind: Type, epoch: int = 0, offset: int = 0) -> int | str:
    """A clock of a whole day comes from a driver that has rounded up."""
    if clock > dates.DAY or abs(offset) > 14 * 60:
        raise _invalid(kind)
    try:
        return dates.fit(epoch + days * dates.DAY + clock + offset * dates.MINUTE, offset, kind)
    except SqlError:
        raise _invalid(kind) from None


def _decimal_type(precision: int, scale: int) -> Type:
    if not 0 <= scale <= max(precision, 1) <= 38:
        raise _invalid(Type("decimal"))
    return types.named("decimal", [max(precision, 1), scale], 1)


def _decimal(content: _Bytes, kind: Type) -> str:
    digits = int.from_bytes(content[1:], "little")
    if digits >= 10**kind.size:
        raise _invalid(kind)
    number = Decimal(digits if content[0] else -digits).scaleb(-kind.scale, casts.EXACT)
    return casts.decimal_check(kind)(number)


def _scaled_type(code: int, scale: _Bytes) -> Type:
    if len(scale) != (code != codes.DATE) or (scale and scale[0] > 7):
        raise BadPacket("a time has a wrong scale")
    return types.named(_SCALED[code], list(scale), 1)


def _moment(content: _Bytes, kind: Type) -> int | str:
    """A clock, days since the year 1, and an offset, of which each type has some. It is in UTC."""
    r = Reader(content)
    clock = 0 if kind.name == "date" else r.number(codes.clock_width(kind.scale))
    days = codes.EPOCH // dates.DAY if kind.name == "time" else r.number(3)
    offset = int.from_bytes(r.take(2 * (kind.name == "datetimeoffset")), "little", signed=True)
    return _fit(days, clock * 10 ** (7 - kind.scale), kind, 0, offset)


def _variant(r: Reader) -> str:
    code, properties = r.byte(), r.take(r.byte())
    content, value = r.take(len(r.data) - r.at), None
    if code in _BY_CODE and len(content) == _BY_CODE[code][1]:
        kind = _BY_CODE[code][0]
        value = _fixed(content, kind)
    elif code in _DECIMALS and len(properties) == 2 and 1 < len(content) <= 17:
        value = _decimal(content, kind := _decimal_type(*properties))
    elif code in _SCALED:
        value = _moment(content, kind := _scaled_type(code, properties))
    elif code in _SIZED and len(properties) == (2 if "binary" in _SIZED[code] else 7):
        size = max(int.from_bytes(properties[-2:], "little"), len(content))
        value, kind = _with_size(content, _SIZED[code], size, properties[:-2])
    if value is None or (kind.size == MAX and len(content) > 8000):
        raise BadPacket("a sql_variant has a wrong base type or length")
    return variants.pack(value, kind)

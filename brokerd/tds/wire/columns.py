"""Writes a column's type, and its values from the form that T-SQL holds."""

import struct
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from brokerd.sql.values import bodies, casts, dates, types, units, variants
from brokerd.sql.values.types import MAX, Type
from brokerd.tds.wire import codes
from brokerd.tds.wire.reader import TDS_72, TDS_73

_Write = Callable[[Any], bytes]
_NUMBERS = {"tinyint": "B", "bit": "B", "smallint": "h", "int": "i", "bigint": "q"}
_NUMBERS |= {"real": "f", "float": "d"}
_IN_CHUNKS = struct.Struct("<QI")
_TEXT_POINTER = b"\x10" + bytes(24)  # with its timestamp; no driver uses them
_AS_TEXT = Type("nvarchar", 34)


class Codec(NamedTuple):
    type_info: bytes
    write: _Write  # never given NULL
    null: bytes | None = b"\0"
    names_table: bool = False  # as the types before (max) do


@lru_cache(maxsize=1024)
def codec(kind: Type, version: int, is_required: bool = False) -> Codec:
    """A type that is newer than the client's version goes as text, as from SQL Server."""
    kind = types.INT if kind is types.NULL else kind
    if kind.name in codes.FIXED and is_required and kind.family != "guid":
        # ODBC tells by the code, not by the flag, that such a column has no NULL.
        return Codec(bytes([codes.FIXED[kind.name][0]]), _bare(kind), None)
    if kind.name in codes.FIXED:
        _, code, width = codes.FIXED[kind.name]
        return _short(bytes([code, width]), kind, width)
    if kind.name == "decimal":
        width = _decimal_width(kind)
        return _short(bytes([codes.DECIMAL, width, kind.size, kind.scale]), kind, width)
    if kind.name in codes.SCALED and version >= TDS_73:
        return _short(
            bytes([codes.SCALED[kind.name], *_properties(kind)]), kind, _moment_width(kind)
        )
    if kind.name in codes.SCALED:
        text = codec(_AS_TEXT, version)
        return text._replace(write=lambda value: text.write(dates.write(value, kind, 121)))
    if kind.family == "variant":
        info = struct.pack("<BI", codes.VARIANT, 8009)
        return Codec(info, lambda value: _variant(value, version), bytes(4))
    if kind.size == MAX or kind.family == "xml":
        return _large(kind) if version >= TDS_72 else _old_large(kind)
    return _sized(kind)


def _short(type_info: bytes, kind: Type, width: int) -> Codec:
    if (form := _NUMBERS.get(kind.name)) is not None:
        pack = struct.Struct("<B" + form).pack
        return Codec(type_info, lambda number: pack(width, number))
    length, write = bytes([width]), _bare(kind)
    return Codec(type_info, lambda value: length + write(value))


def _sized(kind: Type) -> Codec:
    """A view's text may be longer than its type says, which drivers would take for a fault."""
    size, write = _size(kind), _bare(kind)

    def with_length(value: Any) -> bytes:
        content = write(value)
        if len(content) > size:
            content = write(units.cut(value, kind.size)) if kind.is_unicode else content[:size]
        return len(content).to_bytes(2, "little") + content

    info = struct.pack("<BH", codes.SIZED[kind.name], size) + _collation(kind)
    return Codec(info, with_length, b"\xff\xff")


def _large(kind: Type) -> Codec:
    write = _bare(kind)

    def in_chunks(value: Any) -> bytes:
        size = len(content := write(value))
        return b"".join((_IN_CHUNKS.pack(size, size), content, bytes(4 if size else 0)))

    if kind.family == "xml":
        return Codec(bytes([codes.XML, 0]), in_chunks, b"\xff" * 8)
    info = struct.pack("<BH", codes.SIZED[kind.name], codes.UNLIMITED) + _collation(kind)
    return Codec(info, in_chunks, b"\xff" * 8)


def _old_large(kind: Type) -> Codec:
    kind = types.NVARCHAR if kind.family == "xml" else kind
    code = (
        codes.IMAGE if kind.family == "binary" else codes.NTEXT if kind.is_unicode else codes.TEXT
    )
    write = _bare(kind)

    def with_pointer(value: Any) -> bytes:
        content = write(value)
        return b"".join((_TEXT_POINTER, len(content).to_bytes(4, "little"), content))

    info = struct.pack("<BI", code, 2**31 - 1 - kind.is_unicode) + _collation(kind)
    return Codec(info, with_pointer, names_table=True)


def _variant(variant: str, version: int) -> bytes:
    value, kind = variants.unpack(variant)
    if kind.name in codes.SCALED and version < TDS_73:
        value, kind = dates.write(value, kind, 121), _AS_TEXT
    code = codes.FIXED[kind.name][0] if kind.name in codes.FIXED else None
    code = code or codes.SCALED.get(kind.name) or codes.SIZED.get(kind.name) or codes.DECIMAL
    content = _bare(kind)(value)
    if kind.family in ("text", "binary"):
        kind = replace(kind, size=min(max(kind.size, len(value)), kind.longest))
        content = content[:8000]
    properties = _properties(kind)
    size = 2 + len(properties) + len(content)
    return struct.pack("<IBB", size, code, len(properties)) + properties + content


def _properties(kind: Type) -> bytes:
    if kind.family in ("text", "binary"):
        return _collation(kind) + _size(kind).to_bytes(2, "little")
    if kind.name == "decimal":
        return bytes([kind.size, kind.scale])
    return bytes([kind.scale]) if kind.name in codes.SCALED and kind.name != "date" else b""


def _collation(kind: Type) -> bytes:
    return codes.COLLATION if kind.family == "text" else b""


def _size(kind: Type) -> int:
    return min(max(kind.size, 1), kind.longest) * (1 + kind.is_unicode)


def _decimal_width(kind: Type) -> int:
    return 5 + 4 * ((kind.size > 9) + (kind.size > 19) + (kind.size > 28))


def _moment_width(kind: Type) -> int:
    clock = 0 if kind.name == "date" else codes.clock_width(kind.scale)
    return clock + {"time": 0, "datetimeoffset": 5}.get(kind.name, 3)


def _bare(kind: Type) -> _Write:
    """Writes a value without its length."""
    if (form := _NUMBERS.get(kind.name)) is not None:
        return struct.Struct("<" + form).pack
    if kind.is_unicode or kind.family == "xml":
        return lambda text: text.encode("utf-16-le", "replace")
    if kind.family == "decimal":
        return lambda text: _decimal(text, kind)
    if kind.family == "time":
        return lambda value: _moment(value, kind)
    writers: dict[str, _Write] = {"text": codes.to_code_page, "binary": bodies.raw, "guid": _guid}
    return writers[kind.family]


def _guid(text: str) -> bytes:
    value = casts.guid_bytes(text)
    return value[3::-1] + value[5:3:-1] + value[7:5:-1] + value[8:]


def _decimal(text: str, kind: Type) -> bytes:
    whole, _, fraction = text.partition(".")
    digits = int(whole + fraction.ljust(kind.scale, "0")[: kind.scale])
    if kind.name == "decimal":
        return bytes([digits >= 0]) + abs(digits).to_bytes(_decimal_width(kind) - 1, "little")
    content = digits.to_bytes(codes.FIXED[kind.name][2], "little", signed=True)
    return content[4:] + content[:4]  # money has its high half first


def _moment(value: Any, kind: Type) -> bytes:
    if kind.name in codes.FIXED:
        days, clock = divmod(value - codes.EPOCH, dates.DAY)
        if kind.name == "smalldatetime":
            return struct.pack("<HH", days, clock // dates.MINUTE)
        return struct.pack("<iI", days, (clock * 300 + dates.SECOND // 2) // dates.SECOND)
    days, clock = divmod(dates.utc(value), dates.DAY)
    content = b"" if kind.name == "time" else days.to_bytes(3, "little")
    if kind.name != "date":
        steps = clock // 10 ** (7 - kind.scale)
        content = steps.to_bytes(codes.clock_width(kind.scale), "little") + content
    if kind.name == "datetimeoffset":
        content += dates.split(value)[1].to_bytes(2, "little", signed=True)
    return content

"""The tokens that answers are made of."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from brokerd.sql.compile.expr import PLAIN, Traits
from brokerd.sql.errors import SqlError
from brokerd.sql.session.output import Columns
from brokerd.sql.values import units
from brokerd.sql.values.types import Type
from brokerd.tables.rows import Row
from brokerd.tds.wire.columns import Codec, codec
from brokerd.tds.wire.reader import TDS_72

#: The three tokens that end a statement: in a batch, as a procedure, and within a procedure.
DONE, DONE_PROCEDURE, DONE_WITHIN = 0xFD, 0xFE, 0xFF
MORE, HAS_ERROR, HAS_COUNT, ATTENTION = 0x01, 0x02, 0x10, 0x20
#: Drivers tell by these whether a count is of rows that were changed.
COMMANDS = {"SELECT": 193, "SELECT INTO": 194, "INSERT": 195, "DELETE": 196, "UPDATE": 197}
COMMANDS |= {"EXECUTE": 224, "MERGE": 279}
MOST_COLUMNS = 4096
_RETURN_STATUS, _COLUMNS, _TABLE_NAMES, _COLUMN_INFO = 0x79, 0x81, 0xA4, 0xA5
_ERROR, _INFO, _RETURN_VALUE, _LOGIN_ACK, _ROW, _CHANGE = 0xAA, 0xAB, 0xAC, 0xAD, b"\xd1", 0xE3
_NULLABLE, _MINDS_CASE, _MAY_BE_WRITABLE, _IDENTITY, _COMPUTED = 0x01, 0x02, 0x08, 0x10, 0x20
_IS_EXPRESSION, _IS_KEY, _IS_RENAMED = 0x04, 0x08, 0x20
_DONE, _OLD_DONE = struct.Struct("<BHHQ"), struct.Struct("<BHHI")
_SERVER = "brokerd"


class Change(IntEnum):
    DATABASE = 1
    LANGUAGE = 2
    PACKET_SIZE = 4
    COLLATION = 7
    BEGIN = 8
    COMMIT = 9
    ROLLBACK = 10
    RESET = 18


def _name(text: str) -> bytes:
    content = units.cut(text, 128).encode("utf-16-le", "replace")
    return bytes([len(content) // 2]) + content


def _text(text: str) -> bytes:
    content = text.encode("utf-16-le", "replace")
    return (len(content) // 2).to_bytes(2, "little") + content


def _with_length(token: int, content: bytes) -> bytes:
    return struct.pack("<BH", token, len(content)) + content


def done(version: int, token: int, status: int, command: int = 0, count: int = 0) -> bytes:
    return (_DONE if version >= TDS_72 else _OLD_DONE).pack(token, status, command, count)


def change(what: Change, new: str | bytes, old: str | bytes) -> bytes:
    values = (_name(one) if isinstance(one, str) else bytes([len(one)]) + one for one in (new, old))
    return _with_length(_CHANGE, bytes([what]) + b"".join(values))


def login_ack(version: int, product: tuple[int, int, int]) -> bytes:
    content = struct.pack(">BI", 1, version) + _name(_SERVER) + struct.pack(">BBH", *product)
    return _with_length(_LOGIN_ACK, content)


def message(version: int, said: SqlError, text: str | None = None) -> bytes:
    """An error, or below severity 11 a message. `text` may be longer than an error holds."""
    line = (
        struct.pack("<I", said.line) if version >= TDS_72 else struct.pack("<H", said.line % 2**16)
    )
    content = (
        struct.pack("<iBB", said.number, said.state % 256, said.severity)
        + _text(units.cut(said.message if text is None else text, 8000))
        + _name(_SERVER)
        + _name(said.procedure or "")
    )
    return _with_length(_ERROR if said.severity > 10 else _INFO, content + line)


def return_status(status: int) -> bytes:
    return struct.pack("<Bi", _RETURN_STATUS, status)


def return_value(
    version: int, place: int, name: str, value: Any, kind: Type, is_result: bool = False
) -> bytes:
    """An output parameter, or the result of a function."""
    writer = codec(kind, version)
    head = struct.pack("<BH", _RETURN_VALUE, place) + _name(name) + bytes([1 + is_result])
    content = writer.null or b"" if value is None else writer.write(value)
    return head + _described(version, writer, _NULLABLE) + content


def _described(version: int, writer: Codec, flags: int) -> bytes:
    user_type = bytes(4 if version >= TDS_72 else 2)
    return (
        user_type + flags.to_bytes(2, "little") + writer.type_info + bytes(2 * writer.names_table)
    )


class Result:
    """The tokens of one result's columns and rows."""

    def __init__(self, version: int, columns: Columns, traits: Sequence[Traits]) -> None:
        self.columns, self._traits = columns, traits or [PLAIN] * len(columns)
        pairs = zip(columns, self._traits, strict=True)
        codecs = [codec(kind, version, known.is_required) for (_, kind), known in pairs]
        self._writers: list[tuple[Any, Any]] = [(one.write, one.null) for one in codecs]
        parts = [struct.pack("<BH", _COLUMNS, len(columns))]
        for (name, kind), writer, known in zip(columns, codecs, self._traits, strict=True):
            parts += [_described(version, writer, _flags(kind, known)), _name(name)]
        self.metadata = b"".join(parts)

    def row(self, values: Row) -> bytes:
        cells = zip(self._writers, values, strict=True)
        return b"".join([_ROW, *[null if v is None else write(v) for (write, null), v in cells]])

    def origins(self) -> bytes:
        """The tables and keys behind the columns. A key counts only if all of it is there."""
        origins = [known.origin for known in self._traits]
        tables = list(dict.fromkeys(one[:2] for one in origins if one is not None))
        if not 0 < len(tables) <= 32 or len(origins) > 200:
            return b""
        keys = {one for one in origins if one is not None and one.is_key}
        parts = []
        for number, ((name, _), origin) in enumerate(zip(self.columns, origins, strict=True), 1):
            if origin is None:
                parts.append(bytes([number, 0, _IS_EXPRESSION]))
                continue
            is_key = origin.is_key and sum(k[:2] == origin[:2] for k in keys) == origin.key_width
            status = _IS_KEY * is_key | _IS_RENAMED * (name != origin.column)
            parts.append(bytes([number, 1 + tables.index(origin[:2]), status]))
            parts.append(_name(origin.column) if status & _IS_RENAMED else b"")
        names = (b"\x02" + _text(schema[:128]) + _text(table[:128]) for schema, table in tables)
        return _with_length(_TABLE_NAMES, b"".join(names)) + _with_length(
            _COLUMN_INFO, b"".join(parts)
        )


def _flags(kind: Type, known: Traits) -> int:
    flags = _NULLABLE * (not known.is_required) | _MINDS_CASE * kind.minds_case
    if known.identity is not None:
        return flags | _IDENTITY
    is_computed = known.origin is not None and known.origin.is_computed
    return flags | (_COMPUTED if is_computed else _MAY_BE_WRITABLE)

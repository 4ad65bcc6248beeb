"""PRELOGIN, which settles encryption, and LOGIN7."""

import struct
from enum import IntEnum
from typing import NamedTuple

from brokerd.tds.wire.reader import TDS_71, TDS_72, TDS_73, TDS_74, BadPacket, Reader, utf16

_VERSION, _ENCRYPTION, _INSTANCE, _THREAD, _MARS, _END = 0, 1, 2, 3, 4, 0xFF
_OPTION = struct.Struct(">BHH")
_MOST_OPTIONS = 64
_FIXED = struct.Struct("<4xII4xI4xxBxB8x")
_USES_WINDOWS, _HAS_FEATURES, _CHANGES_PASSWORD = 0x80, 0x10, 0x01
_FEDERATED = 0x02
_VERSIONS = {0x71: TDS_71, 0x72: TDS_72, 0x73: TDS_73}
_UNSCRAMBLED = bytes(((byte ^ 0xA5) << 4 | (byte ^ 0xA5) >> 4) & 0xFF for byte in range(256))


class Encryption(IntEnum):
    LOGIN_ONLY = 0
    ON = 1
    NOT_SUPPORTED = 2
    REQUIRED = 3


class Login(NamedTuple):
    version: int  # the one to speak; 0 if the client's is too old
    packet_size: int
    process_id: int
    host: str
    user: str
    password: str
    application: str
    interface: str
    language: str
    database: str
    #: What it asks for that brokerd cannot do, by name.
    refused: str | None


def read_prelogin(content: bytes | bytearray) -> Encryption:
    """What the client says of encryption. Its other options need no answer but ours."""
    r = Reader(content)
    for _ in range(_MOST_OPTIONS):
        if (option := r.byte()) == _END:
            return Encryption.NOT_SUPPORTED
        at, size = struct.unpack(">HH", r.take(4))
        if option == _ENCRYPTION and size and at < len(content):
            return Encryption(content[at] & 3)  # a higher bit offers a client's certificate
    raise BadPacket("PRELOGIN has too many options")


def prelogin_answer(encryption: Encryption, version: tuple[int, int, int]) -> bytes:
    """MARS is declined."""
    options = {_VERSION: struct.pack(">BBHH", *version, 0), _ENCRYPTION: bytes([encryption])}
    options |= {_INSTANCE: b"\0", _THREAD: b"", _MARS: b"\0"}
    heads, at = [], len(options) * _OPTION.size + 1
    for option, value in options.items():
        heads.append(_OPTION.pack(option, at, len(value)))
        at += len(value)
    return b"".join([*heads, bytes([_END]), *options.values()])


def read_login(content: bytes | bytearray) -> Login:
    r = Reader(content)
    version, packet_size, process_id, second_flags, third_flags = _FIXED.unpack(r.take(_FIXED.size))

    def field(unit: int = 2) -> bytes | bytearray:
        at, size = r.number(2), r.number(2) * unit
        if size and at + size > len(content):
            raise BadPacket("a field of LOGIN7 lies outside it")
        return content[at : at + size]

    host, user, password = utf16(field()), utf16(field()), utf16(field().translate(_UNSCRAMBLED))
    application, _ = utf16(field()), field()
    extension = field(1) if third_flags & _HAS_FEATURES else r.take(4)[:0]
    interface, language, database = utf16(field()), utf16(field()), utf16(field())
    r.take(6)
    has_ticket, attached = r.number(4) >> 16, field()
    refused = None
    if second_flags & _USES_WINDOWS or has_ticket:
        refused = "Windows logins (integrated security)"
    elif len(extension) == 4 and _FEDERATED in _features(content, extension):
        refused = "Microsoft Entra logins (federated authentication)"
    elif third_flags & _CHANGES_PASSWORD:
        refused = "changing a password while logging in"
    elif attached:
        refused = "AttachDbFilename"
    major = version >> 24
    spoken = TDS_74 if major >= 0x74 or major == 0x08 else _VERSIONS.get(major, 0)
    names = host[:128], user[:128], password, application[:128], interface[:128]
    return Login(spoken, packet_size, process_id % 2**31, *names, language, database[:128], refused)


def _features(content: bytes | bytearray, pointer: bytes | bytearray) -> list[int]:
    r, found = Reader(content), list[int]()
    r.at = int.from_bytes(pointer, "little")
    while len(found) < _MOST_OPTIONS and (feature := r.byte()) != _END:
        found.append(feature)
        r.take(r.number(4))
    return found

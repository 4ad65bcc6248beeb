"""Reads the fields of a message. Integers are little-endian, and text is UTF-16."""

#: The versions, as LOGIN7 numbers them. TDS 8 is 7.4 within TLS.
TDS_71, TDS_72, TDS_73, TDS_74 = 0x71000001, 0x72090002, 0x730B0003, 0x74000004


class BadPacket(Exception):
    """The bytes are not TDS, so the connection cannot go on. The message says what is wrong."""


class Reader:
    __slots__ = ("at", "data")

    def __init__(self, data: bytes | bytearray) -> None:
        self.data, self.at = data, 0

    @property
    def is_done(self) -> bool:
        return self.at >= len(self.data)

    def take(self, size: int) -> bytes | bytearray:
        start, self.at = self.at, self.at + size
        if size < 0 or self.at > len(self.data):
            raise BadPacket("a field goes past the end of its message")
        return self.data[start : self.at]

    def byte(self) -> int:
        return self.take(1)[0]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def text(self, characters: int) -> str:
        return utf16(self.take(2 * characters))


def utf16(content: bytes | bytearray) -> str:
    """Half a surrogate pair becomes U+FFFD, as it does in T-SQL."""
    if len(content) % 2:
        raise BadPacket("a UTF-16 text has an odd number of bytes")
    return content.decode("utf-16-le", "replace")

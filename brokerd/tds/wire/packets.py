"""Packets, which carry messages in parts."""

import struct
from typing import NamedTuple

from brokerd.tds.wire.reader import BadPacket

BATCH, OLD_LOGIN, RPC, REPLY, ATTENTION, BULK_LOAD = 1, 2, 3, 4, 6, 7
TRANSACTION_MANAGER, LOGIN, PRELOGIN = 14, 16, 18
_KINDS = (BATCH, OLD_LOGIN, RPC, ATTENTION, BULK_LOAD, TRANSACTION_MANAGER, LOGIN, PRELOGIN)
_IS_LAST, IGNORE, RESET, RESET_BUT_TRANSACTION = 0x01, 0x02, 0x08, 0x10
_HEADER = struct.Struct(">BBHHBx")
DEFAULT_SIZE, SMALLEST_SIZE, LARGEST_SIZE = 4096, 512, 32767
LARGEST_ENCRYPTED = 16384
_SMALLEST_PART = 64  # bytes in a packet that is not its message's last; fewer would cost too much


class Message(NamedTuple):
    kind: int
    status: int  # the flags of all its packets
    content: bytearray | None  # None if it was over the limit, and has been dropped


class Splitter:
    """Joins packets into messages."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.buffer = bytearray()
        self._kind = self._status = 0
        self._content: bytearray | None = bytearray()

    @property
    def held(self) -> int:
        return len(self._content or b"")

    @property
    def is_dropping(self) -> bool:
        return self._content is None

    def drop(self) -> None:
        """Keep nothing more of the message that is arriving."""
        self._content = None

    def next(self) -> Message | None:
        buffer = self.buffer
        while len(buffer) >= _HEADER.size:
            kind, status, size, _, _ = _HEADER.unpack_from(buffer)
            if kind not in _KINDS or self._kind not in (0, kind):
                raise BadPacket(f"a packet has the unexpected type {kind}")
            if size < (_HEADER.size if status & _IS_LAST else _SMALLEST_PART):
                raise BadPacket(f"a packet has the length {size}")
            if len(buffer) < size:
                break
            if self.held + size - _HEADER.size > self.limit:
                self.drop()
            if self._content is not None:
                self._content += buffer[_HEADER.size : size]
            del buffer[:size]
            self._kind, self._status = kind, self._status | status
            if status & _IS_LAST:
                message = Message(kind, self._status, self._content)
                self._kind, self._status, self._content = 0, 0, bytearray()
                return message
        return None


class Packer:
    """Cuts a message into packets, as its content is added to `content`."""

    def __init__(self, kind: int = REPLY) -> None:
        self.kind, self.size, self.spid = kind, DEFAULT_SIZE, 0
        self.content = bytearray()
        self._number = 0

    def full_packets(self, most: int) -> bytes:
        """Up to about `most` bytes. At least a byte stays behind, for the last packet."""
        room = self.size - _HEADER.size
        count = min(max(len(self.content) - 1, 0), max(most, room)) // room
        return b"".join([self._packet(room, 0) for _ in range(count)])

    def everything(self, ends_message: bool) -> bytes:
        room = self.size - _HEADER.size
        leading = self.full_packets(len(self.content)) if len(self.content) > room else b""
        last = self._packet(len(self.content), ends_message)
        self._number *= not ends_message
        return leading + last

    def _packet(self, size: int, status: int) -> bytes:
        self._number = (self._number + 1) % 256
        packet = _HEADER.pack(self.kind, status, _HEADER.size + size, self.spid, self._number)
        packet += self.content[:size]
        del self.content[:size]
        return packet


def whole(kind: int, content: bytes) -> bytes:
    packer = Packer(kind)
    packer.content += content
    return packer.everything(ends_message=True)

"""A frame is a 4-byte big-endian length, then one msgpack map."""

import struct
from collections.abc import Sized
from typing import Any, Final, TypeVar

import msgpack

from brokerd_protocol.errors import ProtocolError
from brokerd_protocol.values import decode_extension, encode_extension

Frame = dict[str, Any]

MAX_LOGIN_FRAME: Final = 64 * 1024
MAX_LENGTH: Final = 2**32 - 1
#: What a frame may hold besides its largest body.
FRAME_ALLOWANCE: Final = 1024 * 1024

# A few bytes of msgpack can stand for far more memory, so a client's frames are bounded in shape.
MAX_ARRAY: Final = 16_384
MAX_MAP: Final = 1024
MAX_VALUES: Final = 1_000_000
_COUNTED_FROM: Final = 64 * 1024
#: A longer frame from a client is decoded in slices of this size.
SLICE = 128 * 1024
# msgpack reports an array only at its end, so the values in open arrays go uncounted. It lets
# 1,024 be open at once, and has no option for fewer. Wrapping a frame in arrays leaves it 128.
_WRAPPERS: Final = 1024 - 128

_LENGTH: Final = struct.Struct(">I")
_Container = TypeVar("_Container", bound=Sized)


class Encoder:
    """Turns frames into bytes. Not to be shared between threads."""

    def __init__(self) -> None:
        self._pack = _packer()

    def encode(self, frame: Frame) -> bytes:
        payload: bytes = self._pack(frame)
        if len(payload) > FRAME_ALLOWANCE:
            self._pack = _packer()  # a packer keeps the largest buffer it ever needed
        return _LENGTH.pack(len(payload)) + payload


def _packer() -> Any:
    return msgpack.Packer(default=encode_extension, datetime=True, buf_size=4096).pack


def encode(frame: Frame) -> bytes:
    return Encoder().encode(frame)


class Splitter:
    """Cuts a stream of bytes into payloads, refusing an oversized one from its length alone."""

    def __init__(self, limit: int = MAX_LENGTH) -> None:
        self.limit = limit
        self.buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self.buffer += data

    def next(self) -> bytearray | None:
        buffer = self.buffer
        if len(buffer) < 4:
            return None
        (length,) = _LENGTH.unpack_from(buffer)
        if length > self.limit:
            raise ProtocolError(f"a frame of {length} bytes is past the limit of {self.limit}")
        end = length + 4
        if len(buffer) < end:
            return None
        if length > FRAME_ALLOWANCE and len(buffer) < 2 * end:  # copy the shorter part
            self.buffer = buffer[end:]
            del buffer[end:], buffer[:4]
            return buffer
        payload = buffer[4:end]
        del buffer[:end]
        return payload


def decode_from_daemon(payload: bytes | bytearray) -> Frame:
    try:
        return _as_frame(msgpack.unpackb(payload, ext_hook=decode_extension, timestamp=3))
    except ValueError as error:
        raise _malformed(error) from None


def decode_from_client(payload: bytes | bytearray) -> Frame:
    try:
        if len(payload) <= MAX_MAP:  # msgpack bounds each length by the size of its input
            return _as_frame(msgpack.unpackb(payload))
        count = _ValueCounter() if len(payload) > _COUNTED_FROM else None
        return _as_frame(
            msgpack.unpackb(
                payload,
                max_array_len=MAX_ARRAY,
                max_map_len=MAX_MAP,
                list_hook=count,
                object_hook=count,
            )
        )
    except (ValueError, TypeError) as error:
        raise _malformed(error) from None


class SlicedDecoder:
    """Decodes a client's long frame a slice at a time, so that others are served in between."""

    def __init__(self, payload: bytearray) -> None:
        self.size = len(payload)
        self._rest = payload
        self._wrappers = _WRAPPERS if self.size > MAX_VALUES else 0
        self._counter = _ValueCounter(self._wrappers)
        self._unpacker = msgpack.Unpacker(
            read_size=SLICE,
            max_buffer_size=self.size + self._wrappers,
            max_array_len=MAX_ARRAY,
            max_map_len=MAX_MAP,
            list_hook=self._counter,
            object_hook=self._counter,
        )
        self._unpacker.feed(b"\x91" * self._wrappers)

    @property
    def values(self) -> int:
        """How many have been decoded, in the arrays and maps that are complete."""
        return self._counter.count

    def advance(self) -> Frame | None:
        """Decode the next slice, and return the frame after the last."""
        try:
            self._unpacker.feed(self._rest[:SLICE])
            del self._rest[:SLICE]
            for value in self._unpacker:
                if self._unpacker.tell() != self.size + self._wrappers:
                    raise ValueError("it has bytes after its end")
                for _ in range(self._wrappers):
                    (value,) = value
                return _as_frame(value)
            if not self._rest:
                raise ValueError("it is incomplete")
        except (ValueError, TypeError) as error:
            raise _malformed(error) from None
        return None


class _ValueCounter:
    def __init__(self, spare: int = 0) -> None:
        self.count, self._most = 0, MAX_VALUES + spare

    def __call__(self, container: _Container) -> _Container:
        self.count += len(container)
        if self.count > self._most:
            raise ValueError(f"it holds more than {MAX_VALUES} values")
        return container


def _as_frame(value: object) -> Frame:
    if type(value) is not dict or type(value.get("t")) is not str:
        raise ValueError("it is not a map with a string under 't'")
    return value


def _malformed(error: Exception) -> ProtocolError:
    # The decoder's own text for bad UTF-8 would quote the bytes.
    detail = "a string is not UTF-8" if isinstance(error, UnicodeError) else str(error)
    return ProtocolError(f"malformed frame: {detail or 'it is not msgpack'}")

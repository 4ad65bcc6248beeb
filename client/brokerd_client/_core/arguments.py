"""Converts Python's values to the wire's. The daemon does all other checks of arguments."""

import os
import time
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from brokerd_client._values import UNNAMED, Unchecked, is_model, to_json
from brokerd_protocol import values
from brokerd_protocol.errors import BodyMissing, InvalidArgument
from brokerd_protocol.fields import HEADERS, are_headers
from brokerd_protocol.system import DEFAULT

Time = float | timedelta

_PLAIN_BODIES = (bytes, str, dict, list, bytearray)

_VERSION_7 = 0x7 << 76 | 0b10 << 62
_RANDOM_BITS = 0xFFF << 64 | (2**62 - 1)


def new_handle() -> UUID:
    """Version 7: handles made together sort together, which keeps the store's index compact."""
    noise = int.from_bytes(os.urandom(10)) & _RANDOM_BITS
    return UUID(int=time.time_ns() // 1_000_000 << 80 | _VERSION_7 | noise)


def seconds(field: str, value: object) -> int | float | None:
    if value is None or type(value) is int or type(value) is float:
        return value
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, float):
        return float(value)
    raise InvalidArgument(f"{field!r} must be seconds or a timedelta, not {type(value).__name__}.")


def timestamp(field: str, value: object) -> float:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise InvalidArgument(f"{field!r} must be a datetime with a zone, as in datetime.now(UTC).")
    return value.timestamp()


def uuid_bytes(field: str, value: object) -> bytes:
    if isinstance(value, UUID):
        return value.int.to_bytes(16)  # `bytes` is a property, and slower
    if isinstance(value, str):
        try:
            return UUID(value).bytes
        except ValueError:
            raise InvalidArgument(f"{field!r} must be a UUID, not {value[:64]!r}.") from None
    raise InvalidArgument(f"{field!r} must be a UUID, not {type(value).__name__}.")


def optional_uuid(field: str, value: object) -> bytes | None:
    return None if value is None else uuid_bytes(field, value)


def group_reference(group: Unchecked) -> Unchecked:
    return group.bytes if isinstance(group, UUID) else group


def type_of(body: object, type_name: Unchecked) -> Unchecked:
    """The message's type: the one that was passed, else the name of a model's class."""
    if type_name is not UNNAMED:
        return type_name
    if isinstance(body, _PLAIN_BODIES) or not is_model(type(body)):
        return DEFAULT
    return type(body).__name__


def encode_body(body: object) -> tuple[bytes, str | None]:
    """The bytes, and their encoding if they are text."""
    try:
        if isinstance(body, str):
            return body.encode(), "utf-8"
        if isinstance(body, bytes | bytearray | memoryview):
            return bytes(body), None
        if isinstance(body, dict | list) or is_model(type(body)):
            return to_json(body).encode(), "utf-8"
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgument(f"'body' cannot be sent as text or JSON: {error}.") from None
    if body is None:
        raise BodyMissing("'body' is None. Send b'' for an empty message.")
    given = f"the class {body.__name__} itself" if isinstance(body, type) else type(body).__name__
    raise InvalidArgument(
        f"'body' must be bytes, str, dict or list, a dataclass or a pydantic model, not {given}."
    )


def copy_headers(headers: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """A deep copy, since the caller may change the headers before they are sent; and its size."""
    if not isinstance(headers, Mapping) or not are_headers(plain := dict(headers)):
        raise InvalidArgument(f"'headers' must be {HEADERS.wanted}.")
    packed = pack("headers", plain)
    return values.unpack(packed), len(packed)


def pack(field: str, value: object) -> bytes:
    try:
        return values.pack(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgument(f"{field!r} cannot be stored: {error}.") from None


def pack_state(value: object) -> bytes:
    packed = pack("value", value)
    try:
        values.unpack(packed)
    except (TypeError, ValueError):  # such as a tuple for a key, which comes back a list
        raise InvalidArgument("'value' has a key that could not be read back.") from None
    return packed


def listed(names: object) -> object:
    """One name or several, as a list. Any other value is left for the daemon to refuse."""
    if isinstance(names, str):
        return [names]
    return list(names) if isinstance(names, Iterable) else names


def without_none(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}

"""Reads decoded frames, and a request's operations, as typed values."""

from typing import Any, TypeVar

from brokerd_protocol.declaring import READERS, Operation, Query, Unreadable
from brokerd_protocol.errors import InvalidArgument, ProtocolError, UnknownOperation
from brokerd_protocol.fields import Reader
from brokerd_protocol.framing import Frame

F = TypeVar("F")


def read_frame(frame: Frame, readers: dict[str, Reader[F]]) -> F:
    reader = readers.get(frame["t"])
    if reader is None:
        raise ProtocolError(f"unknown kind of frame {frame['t'][:64]!r}")
    try:
        return reader.quick(frame)
    except (KeyError, TypeError):
        try:
            return reader.read(frame)
        except InvalidArgument as error:
            raise ProtocolError(f"malformed frame: {error}") from None


def read_operations(request: list[Any]) -> list[Operation]:
    return [read_operation(request, index) for index in range(len(request))]


def read_operation(request: list[Any], index: int) -> Operation:
    fields = request[index]
    try:
        typed: Operation = READERS[fields["op"]].quick(fields)
    except (LookupError, TypeError):
        typed = _read_carefully(fields)
    if isinstance(typed, Query) and index + 1 < len(request):
        return Unreadable(InvalidArgument("An operation with a result must be its request's last."))
    return typed


def _read_carefully(fields: object) -> Operation:
    if isinstance(fields, Operation):  # from a caller within the daemon; no frame decodes to one
        return fields
    if type(fields) is not dict or type(name := fields.get("op")) is not str:
        return Unreadable(InvalidArgument("An operation must be a map with a string under 'op'."))
    reader = READERS.get(name)
    if reader is None:
        return Unreadable(UnknownOperation(f"There is no operation {name[:64]!r} in this daemon."))
    try:
        typed: Operation = reader.read(fields)
    except InvalidArgument as error:
        return Unreadable(error, issubclass(reader.cls, Query))
    return typed

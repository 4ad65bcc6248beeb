"""What operations have in common, and how a request's are read."""

import re
from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

from brokerd_protocol.errors import BrokerError, InvalidArgument, UnknownOperation
from brokerd_protocol.fields import Reader


class Operation:
    __slots__ = ()


class Query(Operation):
    """Has a result, so it comes last in its request. Its failure rolls nothing back."""

    __slots__ = ()


class Definition(Operation):
    """Takes effect at once, whatever becomes of its transaction."""

    __slots__ = ()


READERS: dict[str, Reader[Any]] = {}
_Op = TypeVar("_Op", bound=Operation)


@dataclass_transform(kw_only_default=True)
def operation(cls: type[_Op]) -> type[_Op]:
    made: type[_Op] = dataclass(slots=True, kw_only=True)(cls)
    name = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
    READERS[name] = Reader(made, name, "op")
    return made


@dataclass(slots=True)
class Unreadable(Operation):
    """Stands for an operation that could not be read, and fails when its turn comes."""

    error: BrokerError
    is_query: bool = False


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

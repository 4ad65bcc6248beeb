"""What operations have in common, and how one is declared."""

import re
from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

from brokerd_protocol.errors import BrokerError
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

"""How the logic is written once: as generators that yield the I/O they need.

`@call` marks such a generator as a public method, and `@deferred` a plain function. A class
that inherits `Blocking` or `Awaiting` gets each of them as an ordinary method of that kind. A
deferred call does no I/O, except in a shared transaction, whose SQL side counts it.
"""

from collections.abc import Awaitable, Generator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from brokerd_client._transport.connection import Line
from brokerd_protocol.errors import BrokerError
from brokerd_protocol.framing import Frame

R = TypeVar("R")


class Committer(Protocol):
    def abandon(self) -> bool:
        """The caller has stopped waiting. True if a commit has begun and must be seen through."""


@dataclass(slots=True)
class Dial:
    """Make one attempt to connect, after a pause."""

    owner: Committer
    line: Line
    pause: float


@dataclass(slots=True)
class Exchange:
    """Send a request and wait for its answer."""

    owner: Committer
    line: Line
    id: int
    data: bytes
    has_committed: bool = False  # the daemon said so, and went on waiting
    answer: "Frame | Interrupted | None" = None
    waiter: Any = None


@dataclass(slots=True)
class Await:
    """Something of the user's to wait for. Only the async client meets this."""

    work: Awaitable[Any]


@dataclass(slots=True)
class Pause:
    seconds: float


@dataclass(slots=True)
class Uninterrupted:
    """Steps that a cancellation must wait for."""

    steps: "Steps[None]"


class Interrupted(Exception):
    """The connection broke. `refusal` is the daemon's reason, if it gave one."""

    def __init__(self, refusal: BrokerError | None = None) -> None:
        self.refusal = refusal


Steps = Generator[Dial | Exchange | Await | Pause | Uninterrupted, Any, R]

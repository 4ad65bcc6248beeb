"""The client's logic is written once, as generators that yield the I/O that they need.

Such a generator has the type `Steps`. `blocking.drive` and `awaiting.drive` perform what it yields.
"""

from asyncio import Future
from collections.abc import Awaitable, Generator
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, TypeVar

from brokerd_client._transport.connection import Connection
from brokerd_protocol.errors import BrokerError
from brokerd_protocol.framing import Frame

if TYPE_CHECKING:
    from brokerd_client._transport.requester import Requester

R = TypeVar("R")


class Connect:
    """Make one attempt to connect, after a pause."""

    def __init__(self, owner: "Requester", connection: Connection, pause: float) -> None:
        self.owner, self.connection, self.pause = owner, connection, pause


class Exchange:
    """Send a request and wait for its answer."""

    def __init__(self, owner: "Requester", connection: Connection, id: int, data: bytes) -> None:
        self.owner, self.connection = owner, connection
        self.id, self.data = id, data
        self.has_committed = False  # the daemon has reported the commit, and a receive still waits
        self.answer: Frame | Interrupted | None = None
        self.waiter: Future[None] | None = None


class Await:
    """Wait for a user's handler or SQL library. Only the async client can do that."""

    def __init__(self, work: Awaitable[object]) -> None:
        self.work = work


class Pause:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Uninterrupted:
    """Steps that a cancellation must wait for."""

    def __init__(self, steps: "Steps[None]") -> None:
        self.steps = steps


class Interrupted(Exception):
    """The connection broke. `refusal` is the daemon's reason, if it gave one."""

    def __init__(self, refusal: BrokerError | None = None) -> None:
        self.refusal = refusal


Effect = Connect | Exchange | Await | Pause | Uninterrupted
Steps = Generator[Effect, Any, R]


def awaited(result: Any) -> Steps[Any]:
    """The result of a foreign call, which may have been a blocking or an async one."""
    return (yield Await(result)) if isawaitable(result) else result

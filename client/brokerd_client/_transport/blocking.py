"""The blocking client's I/O. A transaction borrows a connection, and its thread reads it."""

from time import monotonic, sleep
from typing import TypeVar, cast
from weakref import ref

from brokerd_client._transport import process
from brokerd_client._transport.connection import Connection, ConnectionPool
from brokerd_client._transport.steps import (
    Connect,
    Effect,
    Exchange,
    Interrupted,
    Pause,
    Steps,
    Uninterrupted,
)
from brokerd_client._values import Unchecked
from brokerd_protocol import errors
from brokerd_protocol.framing import Frame

R = TypeVar("R")

_JUST_NOW = 0.001


class BlockingConnection(Connection):
    def __init__(self, url: Unchecked, database: Unchecked) -> None:
        super().__init__(url, database)
        self._heard_at = 0.0

    def is_up(self) -> bool:
        """Checks for a close that came while idle, so that no commit goes to a dead socket."""
        if monotonic() - self._heard_at < _JUST_NOW:
            return self.transport is not None
        try:
            while self.transport is not None and self.transport.read_available():
                pass
        except OSError as error:
            self.disconnect()
            process.reraise_if_foreign(error)
        return self.transport is not None

    def connect(self, patience: float = 0) -> None:
        self.adopt(*self.log_in(patience))
        if self.is_closed:
            self.close()

    def exchange(self, exchange: Exchange) -> Frame:
        transport, refusal = self.transport, None
        try:
            if transport is not None and not transport.write(exchange.data):
                transport.drain(also_read=True)
            while transport is not None:
                frame = transport.read_frame()
                if self.read_answer(frame, exchange if frame.get("id") == exchange.id else None):
                    self._heard_at = monotonic()
                    return frame
        except OSError as error:
            self.disconnect()
            process.reraise_if_foreign(error)
        except errors.BrokerError as error:
            refusal = error
        except BaseException:  # Ctrl-C may have left half a frame written or read
            self.disconnect()
            raise
        self.disconnect()
        raise Interrupted(refusal)


class BlockingPool(ConnectionPool):
    """Keeps a connection for each concurrent transaction, and starts afresh after a fork."""

    def __init__(self, url: Unchecked, database: Unchecked, reconnect_timeout: float) -> None:
        super().__init__(url, database, reconnect_timeout)
        self.is_closed = False
        self._reset()
        connection = self.borrow()
        connection.connect(reconnect_timeout)
        self.give_back(connection)

    def borrow(self) -> BlockingConnection:
        if self._process is not process.identity:
            self._reset()
        try:
            return self._idle.pop()
        except IndexError:
            connection = BlockingConnection(self.url, self.database)
            self._connections.add(ref(connection, self._connections.discard))
            connection.is_closed = self.is_closed
            return connection

    def give_back(self, connection: Connection) -> None:
        super().give_back(connection)
        assert isinstance(connection, BlockingConnection)
        self._idle.append(connection)

    def close(self) -> None:
        self.is_closed = True
        if self._process is process.identity:
            for reference in self._connections.copy():
                if (connection := reference()) is not None:
                    connection.close()
        self._idle.clear()

    def _reset(self) -> None:
        self._process = process.identity
        self._idle: list[BlockingConnection] = []
        # Weak, so that a forgotten transaction loses its connection and with it its locks.
        # A WeakSet's callback is in Python, and would swallow a signal handler's exception.
        self._connections: set[ref[BlockingConnection]] = set()


def drive(steps: Steps[R]) -> R:
    """Every exception is thrown into the steps, even a signal's, so that they can clean up."""
    failure: BaseException | None = None
    while True:
        is_performing = False
        try:
            effect = steps.send(None) if failure is None else steps.throw(failure)
            while True:
                failure, is_performing = None, True
                outcome = _perform(effect)
                is_performing = False
                effect = steps.send(outcome)
        except StopIteration as stop:
            result: R = stop.value
            return result
        except BaseException as error:
            if not (is_performing or getattr(steps, "gi_suspended", False)):
                failure = None  # or the traceback's cycle would keep a transaction alive
                raise
            failure = error


def _perform(effect: Effect) -> Frame | None:
    if isinstance(effect, Exchange):
        return cast(BlockingConnection, effect.connection).exchange(effect)
    if isinstance(effect, Connect):
        sleep(effect.pause)
        cast(BlockingConnection, effect.connection).connect()
    elif isinstance(effect, Pause):
        sleep(effect.seconds)
    elif isinstance(effect, Uninterrupted):
        drive(effect.steps)
    else:
        raise errors.InvalidArgument("Something async was used with the blocking client.")
    return None

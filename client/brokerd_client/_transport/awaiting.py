"""The async client's I/O. Its concurrent transactions share one connection."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar, cast

from brokerd_client._transport.connection import Connection, ConnectionPool
from brokerd_client._transport.steps import (
    Await,
    Connect,
    Effect,
    Exchange,
    Interrupted,
    Pause,
    Steps,
    Uninterrupted,
)
from brokerd_client._transport.transport import BEATS_OF_SILENCE, Transport
from brokerd_client._values import Unchecked
from brokerd_protocol import errors, framing

R = TypeVar("R")

# Requests are written in batches of this many, so the daemon can start while more are made.
_FRAMES_PER_WRITE = 8
_LARGE_FRAME = 8 * 1024  # such a one took long to make, and so will the next


class LoopReader(asyncio.BufferedProtocol):
    """The event loop reads a duplicate of the socket, and the Transport does the writing."""

    def __init__(self, connection: "AsyncConnection", transport: Transport) -> None:
        self._connection = connection
        self._transport = transport
        self._silent_beats = 0
        # A plain Protocol allocates this much for each read, which malloc may map and unmap.
        self._buffer = memoryview(bytearray(256 * 1024))
        self.is_lost = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._duplicate = transport
        self._timer = self._connection.loop.call_later(self._transport.heartbeat, self._beat)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.data_received(bytes(self._buffer[:nbytes]))

    def data_received(self, data: bytes) -> None:
        self._silent_beats = 0
        try:
            self._transport.feed(data)
            self._connection.dispatch(self._transport)
        except errors.BrokerError as refusal:
            self._connection.disconnect(refusal)
        except OSError:  # TLS has failed
            self._connection.disconnect()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost = True
        self._timer.cancel()
        if self._connection.transport is self._transport:
            self._connection.disconnect()

    def close(self) -> None:
        self._duplicate.close()

    def _beat(self) -> None:
        # Counted in beats, so that a blocked event loop is not taken for a silent daemon.
        self._silent_beats += 1
        if self._silent_beats > BEATS_OF_SILENCE:
            self.close()
        else:
            self._timer = self._connection.loop.call_later(self._transport.heartbeat, self._beat)


class AsyncConnection(Connection):
    def __init__(self, url: Unchecked, database: Unchecked) -> None:
        super().__init__(url, database)
        self.loop = asyncio.get_running_loop()
        self.commits_to_finish: set[asyncio.Task[None]] = set()
        self._exchanges: dict[int, Exchange] = {}
        self._outgoing: list[bytes] = []
        # The last read woke only one caller, so no other request will join that caller's next.
        self._writes_at_once = False
        self._reader: LoopReader | None = None
        self._attempt: asyncio.Task[errors.BrokerError | None] | None = None
        self._draining: asyncio.Future[None] | None = None

    async def connect(self, pause: float = 0, patience: float = 0) -> None:
        """Concurrent callers share one attempt."""
        await asyncio.sleep(pause)
        if self.transport is None:
            if self._attempt is None or self._attempt.done():
                self._attempt = self.loop.create_task(self._try_to_connect(patience))
            error = await asyncio.shield(self._attempt)
            if error is not None:
                raise errors.from_wire(error.number, str(error))

    def start(self, exchange: Exchange) -> "asyncio.Future[None]":
        """Send the request, unless it has been sent, and return a future for its answer."""
        is_new = exchange.waiter is None
        waiter = exchange.waiter = self.loop.create_future()
        if is_new:
            self._exchanges[exchange.id] = exchange
            self._write(exchange.data)
        return waiter

    def dispatch(self, transport: Transport) -> None:
        """Hand the answers that have come to their callers."""
        splitter, exchanges, answered = transport.splitter, self._exchanges, 0
        while self.transport is transport and (payload := splitter.next()) is not None:
            frame = framing.decode_from_daemon(payload)
            if self.read_answer(frame, exchanges.get(frame.get("id", 0))):
                _answer(exchanges.pop(frame["id"]), frame)
                answered += 1
        self._writes_at_once = answered == 1

    def cancel(self, tx_id: int, reason: str | None) -> None:
        if self.transport is not None and not self.loop.is_closed():
            self._write(self.encoder.encode({"t": "cancel", "tx": tx_id, "reason": reason}))

    def disconnect(self, refusal: errors.BrokerError | None = None) -> None:
        super().disconnect()
        if self._reader is not None:
            self._reader.close()
        self._outgoing.clear()
        self._draining = None
        exchanges, self._exchanges = self._exchanges, {}
        for exchange in exchanges.values():
            _answer(exchange, Interrupted(refusal))

    def flush(self) -> None:
        if self.transport is None or not self._outgoing:
            return
        data = b"".join(self._outgoing)
        self._outgoing.clear()
        try:
            if not self.transport.write(data):
                self._drain(self.transport)
        except OSError:
            self.disconnect()

    def _write(self, data: bytes) -> None:
        outgoing = self._outgoing
        outgoing.append(data)
        if len(outgoing) >= _FRAMES_PER_WRITE or len(data) > _LARGE_FRAME or self._writes_at_once:
            self._writes_at_once = False
            self.flush()
        elif len(outgoing) == 1:
            self.loop.call_soon(self.flush)  # one system call for all of this turn's frames

    def _drain(self, transport: Transport) -> None:
        def drain() -> None:
            with suppress(OSError):  # the reader sees the break too
                transport.drain(also_read=False)

        def check(_: object) -> None:  # more may have been written just as the thread finished
            if self.transport is transport:
                self._draining = None
                self._write(b"")

        if self._draining is None:
            self._draining = self.loop.run_in_executor(None, drain)
            self._draining.add_done_callback(check)

    async def _try_to_connect(self, patience: float) -> errors.BrokerError | None:
        try:
            transport, welcome = await asyncio.to_thread(self.log_in, patience)
            reader = LoopReader(self, transport)
            await self.loop.create_connection(lambda: reader, sock=transport.duplicate())
        except errors.BrokerError as error:
            return error
        except OSError as error:
            return errors.ConnectionLost(f"Cannot reach brokerd: {error}.")
        self._reader = reader
        self.adopt(transport, welcome)
        if reader.is_lost or self.is_closed:
            self.disconnect()
            return errors.ConnectionLost("The connection to brokerd closed at once.")
        return None


class AsyncPool(ConnectionPool):
    """Lends its one connection to every transaction."""

    def __init__(self, connection: AsyncConnection, reconnect_timeout: float) -> None:
        super().__init__(connection.url, connection.database, reconnect_timeout)
        self._connection, self.limits, self.is_async = connection, connection.welcome, True

    def borrow(self) -> Connection:
        return self._connection

    async def close(self) -> None:
        connection = self._connection
        if connection.commits_to_finish:
            await asyncio.wait(connection.commits_to_finish, timeout=self.reconnect_timeout)
        connection.flush()
        connection.close()
        await asyncio.sleep(0)  # for the event loop to close its socket


def _answer(exchange: Exchange, answer: framing.Frame | Interrupted) -> None:
    exchange.answer = answer
    if exchange.waiter is not None and not exchange.waiter.done():
        exchange.waiter.set_result(None)


async def drive(steps: Steps[R], effect: Effect | None = None) -> R:
    resume = steps.send
    outcome: Any = None
    while True:
        if effect is None:
            try:
                effect = resume(outcome)
            except StopIteration as stop:
                result: R = stop.value
                return result
        if not isinstance(effect, (Exchange, Connect)):
            try:
                resume, outcome = steps.send, await _perform(effect)
            except (Exception, asyncio.CancelledError) as error:
                resume, outcome = steps.throw, error
            effect = None
            continue
        connection = cast(AsyncConnection, effect.connection)
        try:
            if isinstance(effect, Connect):
                await connection.connect(effect.pause)
                resume, outcome = steps.send, None
            else:
                if effect.answer is None:
                    await connection.start(effect)
                outcome = effect.answer
                resume = steps.send if type(outcome) is dict else steps.throw
        except asyncio.CancelledError as error:
            if (
                effect.owner.abandon()
                and asyncio.current_task() not in connection.commits_to_finish
            ):
                task = connection.loop.create_task(_quietly(drive(steps, effect)))
                connection.commits_to_finish.add(task)
                task.add_done_callback(connection.commits_to_finish.discard)
                raise
            resume, outcome = steps.throw, error
        except Exception as error:
            resume, outcome = steps.throw, error
        effect = None


def _perform(effect: Await | Pause | Uninterrupted) -> Awaitable[object]:
    if isinstance(effect, Await):
        return effect.work
    return asyncio.sleep(effect.seconds) if isinstance(effect, Pause) else _finish(effect.steps)


async def _finish(steps: Steps[None]) -> None:
    task, cancellation = asyncio.ensure_future(drive(steps)), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is not None:
        task.exception()
        raise cancellation
    task.result()


async def _quietly(work: Awaitable[object]) -> None:
    with suppress(errors.BrokerError):  # its caller was cancelled, so no one is left to tell
        await work

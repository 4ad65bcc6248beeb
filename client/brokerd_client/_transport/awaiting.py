"""The async client's I/O. Its concurrent transactions share one connection."""

import asyncio
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from brokerd_client._transport.connection import Line
from brokerd_client._transport.steps import (
    Await,
    Dial,
    Exchange,
    Interrupted,
    Pause,
    Steps,
    Uninterrupted,
)
from brokerd_client._transport.transport import BEATS_OF_SILENCE, Channel
from brokerd_protocol import errors, framing

R = TypeVar("R")

# The daemon starts on these while the next ones are being made.
_FRAMES_PER_WRITE = 8


class _Reader(asyncio.Protocol):
    """The loop reads a duplicate of the socket; writing stays with the channel."""

    def __init__(self, line: "_AsyncLine", channel: Channel) -> None:
        self._line = line
        self._channel = channel
        self._silent_beats = 0
        self.is_lost = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._timer = self._line.loop.call_later(self._channel.heartbeat, self._beat)

    def data_received(self, data: bytes) -> None:
        self._silent_beats = 0
        try:
            self._channel.feed(data)
            self._line.dispatch(self._channel)
        except errors.BrokerError as refusal:
            self._line.hang_up(refusal)
        except OSError:  # of TLS
            self._line.hang_up()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost = True
        self._timer.cancel()
        if self._line.channel is self._channel:
            self._line.hang_up()

    def close(self) -> None:
        self._transport.close()

    def _beat(self) -> None:
        # Counted in beats, so that a blocked event loop is not taken for a silent daemon.
        self._silent_beats += 1
        if self._silent_beats > BEATS_OF_SILENCE:
            self.close()
        else:
            self._timer = self._line.loop.call_later(self._channel.heartbeat, self._beat)


class _AsyncLine(Line):
    def __init__(self, url: str | None, database: str | None) -> None:
        super().__init__(url, database)
        self.loop = asyncio.get_running_loop()
        self.commits_to_finish: set[asyncio.Task[None]] = set()
        self._exchanges: dict[int, Exchange] = {}
        self._outgoing: list[bytes] = []
        self._is_alone = (
            False  # the last read woke one caller, whose request need wait for no other
        )
        self._reader: _Reader | None = None
        self._attempt: asyncio.Task[errors.BrokerError | None] | None = None
        self._draining: asyncio.Future[None] | None = None

    async def connect(self, pause: float = 0) -> None:
        """Concurrent callers share one attempt."""
        await asyncio.sleep(pause)
        if self.channel is None:
            if self._attempt is None or self._attempt.done():
                self._attempt = self.loop.create_task(self._try_to_connect())
            error = await asyncio.shield(self._attempt)
            if error is not None:
                raise errors.from_wire(error.number, str(error))

    def start(self, exchange: Exchange) -> "asyncio.Future[None]":
        """Send the request, unless that is done, and return what its answer will wake."""
        is_new = exchange.waiter is None
        waiter = exchange.waiter = self.loop.create_future()
        if is_new:
            self._exchanges[exchange.id] = exchange
            self._write(exchange.data)
        return waiter

    def dispatch(self, channel: Channel) -> None:
        """Hand the answers that have come to their callers."""
        splitter, exchanges, answered = channel.splitter, self._exchanges, 0
        while self.channel is channel and (payload := splitter.next()) is not None:
            frame = framing.decode_from_daemon(payload)
            if self.note(frame, exchanges.get(frame.get("id", 0))):
                _answer(exchanges.pop(frame["id"]), frame)
                answered += 1
        self._is_alone = answered == 1

    def cancel(self, tx_id: int, reason: str | None) -> None:
        if self.channel is not None and not self.loop.is_closed():
            self._write(self.encoder.encode({"t": "cancel", "tx": tx_id, "reason": reason}))

    def hang_up(self, refusal: errors.BrokerError | None = None) -> None:
        super().hang_up()
        if self._reader is not None:
            self._reader.close()
        self._outgoing.clear()
        self._draining = None
        exchanges, self._exchanges = self._exchanges, {}
        for exchange in exchanges.values():
            _answer(exchange, Interrupted(refusal))

    def flush(self) -> None:
        if self.channel is None or not self._outgoing:
            return
        data = b"".join(self._outgoing)
        self._outgoing.clear()
        try:
            if not self.channel.write(data):
                self._drain(self.channel)
        except OSError:
            self.hang_up()

    def _write(self, data: bytes) -> None:
        outgoing = self._outgoing
        outgoing.append(data)
        if len(outgoing) >= _FRAMES_PER_WRITE or self._is_alone:
            self._is_alone = False
            self.flush()
        elif len(outgoing) == 1:
            self.loop.call_soon(self.flush)  # one system call for all of this turn's frames

    def _drain(self, channel: Channel) -> None:
        def drain() -> None:
            with suppress(OSError):  # the reader sees the break too
                channel.drain(also_read=False)

        def check(_: object) -> None:  # more may have been written just as the thread finished
            if self.channel is channel:
                self._draining = None
                self._write(b"")

        if self._draining is None:
            self._draining = self.loop.run_in_executor(None, drain)
            self._draining.add_done_callback(check)

    async def _try_to_connect(self) -> errors.BrokerError | None:
        try:
            channel, welcome = await asyncio.to_thread(self.dial)
            reader = _Reader(self, channel)
            await self.loop.create_connection(lambda: reader, sock=channel.socket.dup())
        except errors.BrokerError as error:
            return error
        except OSError as error:
            return errors.ConnectionLost(f"Cannot reach brokerd: {error}.")
        self._reader = reader
        self.adopt(channel, welcome)
        if reader.is_lost or self.is_closed:
            self.hang_up()
            return errors.ConnectionLost("The connection to brokerd closed at once.")
        return None


def _answer(exchange: Exchange, answer: framing.Frame | Interrupted) -> None:
    exchange.answer = answer
    if not exchange.waiter.done():
        exchange.waiter.set_result(None)


async def _drive(steps: Steps[R], effect: Any = None) -> R:
    resume = steps.send
    outcome: Any = None
    while True:
        if effect is None:
            try:
                effect = resume(outcome)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
        if type(effect) is not Exchange and type(effect) is not Dial:
            try:
                resume, outcome = steps.send, await _perform(effect)
            except (Exception, asyncio.CancelledError) as error:
                resume, outcome = steps.throw, error
            effect = None
            continue
        line: _AsyncLine = effect.line  # type: ignore[assignment]
        try:
            if type(effect) is Dial:
                await line.connect(effect.pause)
                resume, outcome = steps.send, None
            elif type(effect) is Exchange:
                if effect.answer is None:
                    await line.start(effect)
                outcome = effect.answer
                resume = steps.send if type(outcome) is dict else steps.throw
        except asyncio.CancelledError as error:
            if effect.owner.abandon() and asyncio.current_task() not in line.commits_to_finish:
                task = line.loop.create_task(_quietly(_drive(steps, effect)))
                line.commits_to_finish.add(task)
                task.add_done_callback(line.commits_to_finish.discard)
                raise
            resume, outcome = steps.throw, error
        except Exception as error:
            resume, outcome = steps.throw, error
        effect = None


def _perform(effect: Await | Pause | Uninterrupted) -> Awaitable[Any]:
    if isinstance(effect, Await):
        return effect.work
    return asyncio.sleep(effect.seconds) if isinstance(effect, Pause) else _finish(effect.steps)


async def _finish(steps: Steps[None]) -> None:
    task, cancellation = asyncio.ensure_future(_drive(steps)), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is not None:
        task.exception()
        raise cancellation
    task.result()


async def _quietly(work: Coroutine[Any, Any, Any]) -> None:
    with suppress(errors.BrokerError):  # its caller was cancelled, so no one is left to tell
        await work

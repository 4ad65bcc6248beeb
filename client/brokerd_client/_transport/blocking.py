"""The blocking client's I/O. A transaction borrows a connection, and its thread reads it."""

import time
from contextlib import suppress
from typing import Any, TypeVar

from brokerd_client._transport.connection import Line
from brokerd_client._transport.steps import Dial, Exchange, Interrupted, Pause, Steps, Uninterrupted
from brokerd_protocol import errors
from brokerd_protocol.framing import Frame

R = TypeVar("R")

_JUST_NOW = 0.001


class _BlockingLine(Line):
    _heard_at = 0.0

    def is_up(self) -> bool:
        """Looks for a close that came while idle, lest a commit be sent into doubt."""
        if time.monotonic() - self._heard_at < _JUST_NOW:
            return self.channel is not None
        try:
            while self.channel is not None and self.channel.read_available():
                pass
        except OSError:
            self.hang_up()
        return self.channel is not None

    def connect(self) -> None:
        self.adopt(*self.dial())
        if self.is_closed:
            self.close()

    def cancel(self, tx_id: int, reason: str | None) -> None:
        if self.channel is not None:
            with suppress(OSError):
                self.channel.write(
                    self.encoder.encode({"t": "cancel", "tx": tx_id, "reason": reason})
                )

    def exchange(self, exchange: Exchange) -> Frame:
        channel, refusal = self.channel, None
        try:
            if channel is not None and not channel.write(exchange.data):
                channel.drain(also_read=True)
            while channel is not None:
                frame = channel.read_frame()
                if self.note(frame, exchange if frame.get("id") == exchange.id else None):
                    self._heard_at = time.monotonic()
                    return frame
        except OSError:
            pass
        except errors.BrokerError as error:
            refusal = error
        except BaseException:  # Ctrl-C may have left half a frame either way
            self.hang_up()
            raise
        self.hang_up()
        raise Interrupted(refusal)


def _drive(steps: Steps[R]) -> R:
    resume = steps.send
    outcome: Any = None
    while True:
        try:
            effect: Any = resume(outcome)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        resume, outcome = steps.send, None
        try:
            if type(effect) is Exchange:
                outcome = effect.line.exchange(effect)  # type: ignore[attr-defined]
            elif type(effect) is Dial:
                time.sleep(effect.pause)
                effect.line.connect()  # type: ignore[attr-defined]
            elif type(effect) is Pause:
                time.sleep(effect.seconds)
            elif type(effect) is Uninterrupted:
                _drive(effect.steps)
            else:
                raise errors.InvalidArgument("Something async was used with the blocking client.")
        except BaseException as error:
            resume, outcome = steps.throw, error

"""Carries one transaction's calls to the daemon, through broken connections.

After a break it learns how the commit ended. Calls whose results no one has seen are simply
sent again.
"""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from brokerd_client._transport.connection import Line
from brokerd_client._transport.steps import Dial, Exchange, Interrupted, Steps
from brokerd_protocol import errors, frames
from brokerd_protocol.framing import Frame, encode

log = logging.getLogger("brokerd_client")

_FRAME_SIZE = 512 * 1024
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25
_STEADY = 1.0  # a connection that lasted this long was a recovery, not a failed attempt
_WARNING_INTERVAL = 60.0


@dataclass(slots=True)
class Pending:
    """An operation that has not been sent."""

    op: dict[str, Any]
    size: int
    number: int  # which of the transaction's calls made it, from 1
    ended_before: set[bytes] | None = None  # for a savepoint: the dialogs ended until then


class Lines(Protocol):
    reconnect_timeout: float
    _warned_at: dict[str, float]
    _owed: list[dict[str, Any]]

    def _send_owed(self) -> Steps[None]: ...

    def _borrow(self) -> Line: ...

    def _give_back(self, line: Line) -> None: ...


class Courier:
    __slots__ = (
        "_commit",
        "_commit_is_out",
        "_generation",
        "_id",
        "_is_abandoned",
        "_is_blank",
        "_line",
        "_lines",
        "has_committed",
    )

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._line: Line | None = None
        self._id = 0
        self._generation = 0  # of the connection that the daemon has the transaction on
        self._commit: dict[str, Any] | None = None
        self._commit_is_out = self._is_abandoned = False
        self._is_blank = True  # nothing is lost if the daemon forgets the transaction
        self.has_committed = False  # during the last `carry`

    @property
    def has_begun(self) -> bool:
        return bool(self._generation)

    def carry(
        self, calls: list[Pending], commit: dict[str, Any] | None
    ) -> Steps[tuple[Frame, list[Pending]]]:
        """Returns the daemon's last answer, and the calls that it was the answer to."""
        line = self._line
        if line is None:
            line = self._line = self._lines._borrow()
            self._id = next(line.numbers)
        self.has_committed = self._commit_is_out = False
        if commit is not None:
            self._commit = commit
            commit["number"], commit["slot"] = next(line.numbers), line.take_slot()
        try:
            if (owed := self._lines._owed) and calls[0].op not in owed:
                yield from self._lines._send_owed()
            answer, part = yield from self._persist(line, calls)
        finally:
            if commit is not None:
                self._commit = None
                line.free_slot(commit["slot"])
        was_blank = self.has_committed or (self._is_blank and len(calls) == 1)
        self._is_blank = was_blank and calls[-1].op["op"] == "receive" and not answer.get("result")
        return answer, part

    def abandon(self) -> bool:
        if self._commit is None:
            return False
        self._is_abandoned = True
        if self._commit_is_out and self._line is not None:
            self._line.cancel(self._id, None)  # for whatever follows the commit
        return True

    def forfeit(self, reason: str) -> None:
        if (
            (line := self._line)
            and (channel := line.channel)
            and self._generation == line.generation
        ):
            with suppress(OSError):
                channel.write(encode({"t": "cancel", "tx": self._id, "reason": reason}))

    def finish(self, cancel: bool = False, reason: str | None = None) -> None:
        line, self._line = self._line, None
        if line is not None:
            if cancel and self._generation == line.generation:
                line.cancel(self._id, reason)
            self._generation = 0
            self._lines._give_back(line)

    def _persist(self, line: Line, calls: list[Pending]) -> Steps[tuple[Frame, list[Pending]]]:
        can_repeat, patience = self._is_blank, self._lines.reconnect_timeout
        last_op = calls[-1].op
        attempted = time.monotonic()
        give_up_at = attempted + patience
        timeout = last_op.get("timeout")
        wait_ends = math.inf if timeout is None else attempted + timeout
        while True:
            if not self._generation and not line.is_up():
                try:
                    yield from self._reconnect(
                        line, wait_ends if self.has_committed else give_up_at
                    )
                except errors.ConnectionLost:
                    if not self.has_committed or line.is_closed:
                        raise
                    return {"t": "reply"}, calls  # the wait ran out with the daemon away
                attempted = time.monotonic()
                _shorten(last_op, wait_ends)
            client = line.welcome["client"]
            try:
                return (yield from self._send(line, calls))
            except Interrupted as interrupted:
                refusal = interrupted.refusal
            self._generation = 0
            broke_at = time.monotonic()
            if broke_at - attempted > _STEADY:
                give_up_at = broke_at + patience
            if self._commit_is_out:
                self._commit_is_out = False
                if self.has_committed or (yield from self._learn_outcome(line, client)):
                    self.has_committed = True
                    if last_op is self._commit or self._is_abandoned:
                        return {"t": "reply"}, calls
                    calls = calls[-1:]
            if refusal is not None:
                raise refusal
            if not self.has_committed and not (can_repeat and broke_at < give_up_at):
                raise errors.ConnectionLost(
                    "The connection to brokerd broke, and the transaction was rolled back. Run it "
                    "again."
                )
            attempted = time.monotonic()
            _shorten(last_op, wait_ends)

    def _send(self, line: Line, calls: list[Pending]) -> Steps[tuple[Frame, list[Pending]]]:
        for part in _split(calls) if len(calls) > 2 or calls[-1].size else (calls,):
            if self._generation and (self._generation != line.generation or not line.is_up()):
                raise Interrupted
            ops = [pending.op for pending in part]
            commits = self._commit is not None and part[-1] is calls[-1] and not self.has_committed
            if self._is_abandoned and commits and ops[-1] is not self._commit:
                ops.pop()
            request_id = next(line.numbers)
            request = {"t": "request", "id": request_id, "tx": self._id, "ops": ops}
            if not self._generation:
                request["begin"] = True
            exchange = Exchange(self, line, request_id, _encode(line, request))
            self._generation, self._commit_is_out = line.generation, commits
            try:
                answer: Frame = yield exchange
            except Interrupted:
                self.has_committed |= exchange.has_committed
                raise
            if "warnings" in answer:
                self._warn(answer["warnings"])
            if answer["t"] == "error":
                break
        self.has_committed |= "commits" in answer
        if answer.get("fate") == frames.ROLLED_BACK:
            self._generation = 0
        return answer, part

    def _learn_outcome(self, line: Line, client: bytes) -> Steps[bool]:
        assert self._commit is not None
        try:
            yield from self._reconnect(line, time.monotonic() + self._lines.reconnect_timeout)
        except errors.BrokerError as error:
            raise errors.CommitUnknown(
                f"The connection broke during a commit, which may or may not have happened. {error}"
            ) from None
        outcome = line.has_committed(client, self._commit["slot"], self._commit["number"])
        if outcome is None:
            raise errors.CommitUnknown(
                "The connection broke during a commit, and the daemon no longer knows this client: "
                "its store was replaced, or too much time has passed."
            )
        return outcome

    def _reconnect(self, line: Line, give_up_at: float) -> Steps[None]:
        pause = 0.0
        while not line.is_up():
            if line.is_closed or (self._is_abandoned and self.has_committed):
                raise errors.ConnectionLost("The broker has been closed.")
            try:
                yield Dial(self, line, pause)
            except (errors.ConnectionLost, errors.TooManyConnections):
                if time.monotonic() >= give_up_at:
                    raise
            pause = min(max(pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)

    def _warn(self, warnings: list[str]) -> None:
        warned_at, now = self._lines._warned_at, time.monotonic()
        for warning in warnings:
            if now - warned_at.get(warning, -math.inf) > _WARNING_INTERVAL:
                if len(warned_at) > 1000:
                    warned_at.clear()
                warned_at[warning] = now
                log.warning("A message is held in the transmission queue. %s", warning)


def _shorten(op: dict[str, Any], wait_ends: float) -> None:
    """An operation that is sent again waits only for what is left of its time."""
    if op.get("timeout"):
        op["timeout"] = max(0, wait_ends - time.monotonic())


def _split(calls: list[Pending]) -> Iterator[list[Pending]]:
    """Calls of size 0 (a commit, and what follows it) stay with the one before."""
    start = size = 0
    for index, pending in enumerate(calls):
        if pending.size and size and size + pending.size > _FRAME_SIZE:
            yield calls[start:index]
            start, size = index, 0
        size += pending.size
    yield calls[start:]


def _encode(line: Line, request: Frame) -> bytes:
    try:
        data = line.encoder.encode(request)
    except (TypeError, ValueError, OverflowError) as error:
        raise errors.InvalidArgument(
            f"{_culprit(line, request)} cannot be sent: {error}."
        ) from None
    if len(data) - 4 > line.welcome["max_frame"]:
        raise errors.InvalidArgument(
            f"The arguments take {len(data)} bytes; the daemon takes "
            f"{line.welcome['max_frame']} (max_frame)."
        )
    return data


def _culprit(line: Line, request: Frame) -> str:
    for op in request["ops"]:
        for field, value in op.items():
            try:
                line.encoder.encode({field: value})
            except (TypeError, ValueError, OverflowError):
                return f"{op['op']}: {field!r}"
    return "An argument"

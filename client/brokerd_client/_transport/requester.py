"""Sends one transaction's operations to the daemon, and reconnects if the socket breaks.

After a break it learns how a commit ended. Operations whose results the program has not seen are
sent again.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic
from typing import Final

from brokerd_client._transport.connection import Connection, ConnectionPool
from brokerd_client._transport.steps import Connect, Exchange, Interrupted, Steps
from brokerd_protocol import errors, frames
from brokerd_protocol.framing import Frame

log = logging.getLogger("brokerd_client")

_FRAME_SIZE: Final = 512 * 1024
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25
_STABLE_AFTER = 1.0  # a connection that lasted this long was a recovery, not a failed attempt
_WARNING_INTERVAL = 60.0


class Pending:
    """An operation that has not been sent."""

    def __init__(self, op: Frame, size: int, number: int) -> None:
        self.op, self.size = op, size
        self.number = number  # which of the transaction's calls made it, from 1


class Requester:
    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._connection: Connection | None = None
        self._id = 0
        self._generation = 0  # of the socket on which the daemon has begun the transaction
        self._commit: Frame | None = None
        self._commit_is_out = self._is_abandoned = False
        self._can_repeat = True  # nothing is lost if the daemon forgets the transaction
        self.has_committed = False  # during the last `request`

    @property
    def has_begun(self) -> bool:
        return bool(self._generation)

    def request(
        self, calls: list[Pending], commit: Frame | None
    ) -> Steps[tuple[Frame, list[Pending]]]:
        """Returns the daemon's last answer, and the calls of the frame that it answers."""
        connection = self._connection
        if connection is None:
            connection = self._connection = self._pool.borrow()
            self._id = next(connection.numbers)
        self.has_committed = self._commit_is_out = False
        if commit is not None:
            self._commit = commit
            commit["number"], commit["slot"] = next(connection.numbers), connection.take_slot()
        try:
            if (owed := self._pool.owed) and calls[0].op not in owed:
                yield from _send_owed(self._pool)
            answer, part = yield from self._send_until_answered(connection, calls)
        finally:
            if commit is not None:
                self._commit = None
                connection.free_slot(commit["slot"])
        had_no_work = self.has_committed or (self._can_repeat and len(calls) == 1)
        self._can_repeat = (
            had_no_work and calls[-1].op["op"] == "receive" and not answer.get("result")
        )
        return answer, part

    def abandon(self) -> bool:
        """The caller has stopped waiting. True if a commit has begun and must be seen through."""
        if self._commit is None:
            return False
        self._is_abandoned = True
        if self._commit_is_out and self._connection is not None:
            self._connection.cancel(self._id, None)  # ends a receive that follows the commit
        return True

    def cancel_from_any_thread(self, reason: str) -> None:
        if (connection := self._connection) and self._generation == connection.generation:
            connection.notify({"t": "cancel", "tx": self._id, "reason": reason})

    def finish(self, cancel: bool = False, reason: str | None = None) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            if cancel and self._generation == connection.generation:
                connection.cancel(self._id, reason)
            self._generation = 0
            self._pool.give_back(connection)

    def _send_until_answered(
        self, connection: Connection, calls: list[Pending]
    ) -> Steps[tuple[Frame, list[Pending]]]:
        can_repeat, retry_for = self._can_repeat, self._pool.reconnect_timeout
        last_op = calls[-1].op
        attempted = monotonic()
        give_up_at = attempted + retry_for
        timeout = last_op.get("timeout")
        wait_ends = math.inf if timeout is None else attempted + timeout
        while True:
            if not self._generation and not connection.is_up():
                try:
                    yield from self._reconnect(
                        connection, wait_ends if self.has_committed else give_up_at
                    )
                except errors.ConnectionLost:
                    if not self.has_committed or connection.is_closed:
                        raise
                    return {"t": "reply"}, calls  # the wait ran out with the daemon away
                attempted = monotonic()
                _shorten(last_op, wait_ends)
            client = connection.welcome["client"]
            try:
                return (yield from self._send(connection, calls))
            except Interrupted as interrupted:
                refusal = interrupted.refusal
            self._generation = 0
            broke_at = monotonic()
            if broke_at - attempted > _STABLE_AFTER:
                give_up_at = broke_at + retry_for
            if self._commit_is_out:
                self._commit_is_out = False
                if self.has_committed or (yield from self._learn_outcome(connection, client)):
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
            attempted = monotonic()
            _shorten(last_op, wait_ends)

    def _send(
        self, connection: Connection, calls: list[Pending]
    ) -> Steps[tuple[Frame, list[Pending]]]:
        for part in _split(calls) if len(calls) > 2 or calls[-1].size else (calls,):
            if self._generation and (
                self._generation != connection.generation or not connection.is_up()
            ):
                raise Interrupted
            ops = [pending.op for pending in part]
            commits = self._commit is not None and part[-1] is calls[-1] and not self.has_committed
            if self._is_abandoned and commits and ops[-1] is not self._commit:
                ops.pop()
            request_id = next(connection.numbers)
            request = {"t": "request", "id": request_id, "tx": self._id, "ops": ops}
            if not self._generation:
                request["begin"] = True
            exchange = Exchange(self, connection, request_id, _encode(connection, request))
            self._generation, self._commit_is_out = connection.generation, commits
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

    def _learn_outcome(self, connection: Connection, client: bytes) -> Steps[bool]:
        assert self._commit is not None
        try:
            yield from self._reconnect(connection, monotonic() + self._pool.reconnect_timeout)
        except errors.BrokerError as error:
            raise errors.CommitUnknown(
                f"The connection broke during a commit, which may or may not have happened. {error}"
            ) from None
        outcome = connection.has_committed(client, self._commit["slot"], self._commit["number"])
        if outcome is None:
            raise errors.CommitUnknown(
                "The connection broke during a commit, and the daemon no longer knows this client: "
                "its store was replaced, or too much time has passed."
            )
        return outcome

    def _reconnect(self, connection: Connection, give_up_at: float) -> Steps[None]:
        pause = 0.0
        while not connection.is_up():
            if connection.is_closed or (self._is_abandoned and self.has_committed):
                raise errors.ConnectionLost("The broker has been closed.")
            try:
                yield Connect(self, connection, pause)
            except (errors.ConnectionLost, errors.TooManyConnections):
                if monotonic() >= give_up_at:
                    raise
            pause = min(max(pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)

    def _warn(self, warnings: list[str]) -> None:
        warned_at, now = self._pool.warned_at, monotonic()
        for warning in warnings:
            if now - warned_at.get(warning, -math.inf) > _WARNING_INTERVAL:
                if len(warned_at) > 1000:
                    warned_at.clear()
                warned_at[warning] = now
                log.warning("A message is held in the transmission queue. %s", warning)


def _send_owed(pool: ConnectionPool) -> Steps[None]:
    """Report shared commits first, as another request could wait for them or overtake them.

    Each stays listed until it is answered, so a concurrent request repeats it and never passes it.
    """
    for op in pool.owed.copy():
        requester = Requester(pool)
        try:
            answer, _ = yield from requester.request([Pending(op, 0, 1)], None)
        finally:
            requester.finish(cancel=True)
        if answer["t"] == "error":
            log.warning("The daemon refused a shared commit's outcome: %s", answer["message"])
        with suppress(ValueError):  # a concurrent request has sent it too
            pool.owed.remove(op)


def _shorten(op: Frame, wait_ends: float) -> None:
    """An operation that is sent again waits only for what is left of its time."""
    if op.get("timeout"):
        op["timeout"] = max(0, wait_ends - monotonic())


def _split(calls: list[Pending]) -> Iterator[list[Pending]]:
    """One part per frame. Calls of size 0, such as a commit, stay with the call before them."""
    start = size = 0
    for index, pending in enumerate(calls):
        if pending.size and size and size + pending.size > _FRAME_SIZE:
            yield calls[start:index]
            start, size = index, 0
        size += pending.size
    yield calls[start:]


def _encode(connection: Connection, request: Frame) -> bytes:
    try:
        data = connection.encoder.encode(request)
    except (TypeError, ValueError, OverflowError) as error:
        raise errors.InvalidArgument(
            f"{_unencodable_field(connection, request)} cannot be sent: {error}."
        ) from None
    if len(data) - 4 > connection.welcome["max_frame"]:
        raise errors.InvalidArgument(
            f"The arguments take {len(data)} bytes; the daemon takes "
            f"{connection.welcome['max_frame']} (max_frame)."
        )
    return data


def _unencodable_field(connection: Connection, request: Frame) -> str:
    for op in request["ops"]:
        for field, value in op.items():
            try:
                connection.encoder.encode({field: value})
            except (TypeError, ValueError, OverflowError):
                return f"{op['op']}: {field!r}"
    return "An argument"

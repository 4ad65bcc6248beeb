"""A transaction's state: its unsent calls, its savepoints, and how it ends."""

from contextlib import suppress
from typing import Any, Final

from brokerd_client._transport import process
from brokerd_client._transport.connection import ConnectionPool
from brokerd_client._transport.requester import Pending, Requester
from brokerd_client._transport.steps import Steps
from brokerd_client._values import Unchecked
from brokerd_client.message import Message
from brokerd_protocol import errors, frames
from brokerd_protocol.framing import Frame

CALL_SIZE: Final = 512
_MAX_REASON: Final = 8000


class Savepoint:
    def __init__(self, call: Pending, ended: set[bytes]) -> None:
        self.call = call
        self.ended = ended  # the dialogs that had been ended before it
        self.shared: object = None  # the shared commit that has a SQL savepoint for it, if any
        self.counted_calls = 0  # what that commit had counted before it


class TransactionState:
    def __init__(self, pool: ConnectionPool, key: Unchecked, names_calls: bool) -> None:
        self.pool = pool
        self.is_over = self.has_received = False
        self.ended: set[bytes] = set()  # the dialogs that this transaction has ended
        self.trace: dict[str, object] | None = None  # headers that a worker adds to what is sent
        self.is_in_batch = False  # a worker has received more messages than the handler's one
        self.message: Message | None = None  # the one that a worker is handling
        self.blame: Frame = {}  # what a worker's rollback says of the message that failed
        self._names_calls = names_calls  # an error that surfaces later says which call caused it
        self._process = process.identity
        self._requester = Requester(pool)
        self._pending: list[Pending] = []
        self._calls = 0
        self._body_size = 0
        self._savepoints: list[Savepoint] = []
        self._live_savepoints = 0  # an error may have rolled back the inner ones
        self._refusal: str | None = None  # why no call can be made now
        self._is_busy = self._has_failed = False
        # The last call, if it is a send that a like one can join, and what they must agree in.
        self._last_send: tuple[tuple[object, ...], Pending] | None = None
        if key is not None:
            self._pending.append(Pending({"op": "claim_key", "key": key}, 0, 0))

    @property
    def is_inherited(self) -> bool:
        """Whether this is a fork's copy of its parent's transaction."""
        return self._process is not process.identity

    def check_open(self) -> None:
        if self._process is not process.identity:
            raise errors.TransactionClosed(
                "The transaction belongs to the process that this one was forked from. Start a "
                "new one."
            )
        if self._refusal is not None:
            raise errors.TransactionClosed(self._refusal)
        if self._is_busy:
            raise errors.InvalidArgument(
                "The transaction is busy with another call. Give each thread or task its own."
            )

    def defer(self, op: Frame, size: int = CALL_SIZE) -> Pending:
        self.check_open()
        self._calls += 1
        self._last_send = None
        pending = Pending(op, size, self._calls)
        self._pending.append(pending)
        return pending

    def ask(self, op: Frame) -> Steps[Any]:
        self.defer(op, 0)
        return self._send_pending()

    def flush(self) -> Steps[None]:
        self.check_open()
        if self._pending:
            yield from self._send_pending()

    def commit(self, then: Frame | None = None, prepare: Frame | None = None) -> Steps[Any]:
        """`then` runs in the next transaction, for its result. `prepare` replaces the commit."""
        if self._refusal is not None and not self.is_over:  # the innermost savepoint failed
            refusal = self._refusal
            yield from self.rollback(refusal)
            raise errors.TransactionClosed(refusal)
        commit = prepare or {"op": "commit"}
        self.defer(commit, 0)
        if then is not None:
            self.defer(then, 0)
        self._savepoints.clear()
        self._live_savepoints = 0
        if then is None and len(self._pending) == 1 and not self._requester.has_begun:
            self.finish()
            return None
        try:
            return (yield from self._send_pending(commit))
        except errors.BrokerError as error:
            error.committed = self._requester.has_committed
            if not error.committed:  # an error within a savepoint has undone only that
                yield from self.rollback(str(error))
            raise
        finally:
            self._body_size = 0
            if then is None:
                self.finish()

    def rollback(self, reason: str | None) -> Steps[None]:
        if self.is_over:
            return
        if reason is not None:
            reason = reason[-_MAX_REASON:].encode(errors="replace").decode()
        if self._is_busy:  # in another task, or in a commit that outlives its caller
            if not self._requester.abandon():
                self.finish(cancel=True, reason=reason)
            return
        self._pending, self._refusal = [], None
        try:
            if self._requester.has_begun:
                with suppress(errors.BrokerError):  # whatever it was, it has rolled back
                    yield from self.ask({"op": "rollback", "reason": reason} | self.blame)
        finally:
            self.finish()

    def leave(self, error: BaseException | None) -> Steps[None]:
        """At the end of the `with` block."""
        if error is not None:
            yield from self.rollback(describe(error))
        elif not self.is_over:
            yield from self.commit()
        elif self._has_failed:  # the block caught the error, and must not seem to have committed
            self.check_open()

    def enter_savepoint(self) -> Savepoint:
        savepoint = Savepoint(self.defer({"op": "savepoint"}), self.ended.copy())
        self._savepoints.append(savepoint)
        self._live_savepoints += 1
        return savepoint

    def leave_savepoint(self, savepoint: Savepoint, failed: bool) -> Steps[None]:
        if savepoint not in self._savepoints[-1:]:
            return  # a commit or a rollback has ended it
        try:
            if not failed:
                yield from self.ask({"op": "release_savepoint"})
            elif self._refusal is None:
                self._undo_savepoint(savepoint.call)
        finally:
            del self._savepoints[-1:]
            if self._live_savepoints >= len(self._savepoints) and not self.is_over:
                self._live_savepoints, self._refusal = len(self._savepoints), None

    def _undo_savepoint(self, savepoint: Pending) -> None:
        unsent = savepoint in self._pending
        # Undoing an inner savepoint is itself an unsent call, which must still go.
        self._pending = [
            pending
            for pending in self._pending
            if pending.number < savepoint.number
            or (not unsent and pending.op["op"] == "rollback_savepoint")
        ]
        self._last_send, self._body_size = None, 0
        if not unsent:
            self.defer({"op": "rollback_savepoint"})

    def _send_pending(self, commit: Frame | None = None) -> Steps[Any]:
        calls, self._pending, self._last_send = self._pending, [], None
        self._is_busy = True
        try:
            answer, part = yield from self._requester.request(calls, commit)
        except BaseException as error:
            reason = describe(error)
            seen = self.has_received and not self._requester.has_committed
            self.finish(_rolled_back(reason), cancel=True, reason=reason if seen else None)
            raise
        finally:
            self._is_busy = False
        if self._requester.has_committed:
            self.has_received = False
        if answer["t"] == "error":
            raise self._read_error(answer, part)
        return answer.get("result")

    def _read_error(self, answer: Frame, part: list[Pending]) -> errors.BrokerError:
        message = answer["message"]
        if "op" in answer and (failed_call := part[answer["op"]]).size and self._names_calls:
            name = "reply" if failed_call.op.get("reply") else failed_call.op["op"]
            message = f"{name} (call {failed_call.number} of the transaction): {message}"
        error = errors.from_wire(answer["number"], message)
        if answer["fate"] == frames.ROLLED_BACK:
            self.finish(_rolled_back(message))
        elif answer["savepoints"] < self._live_savepoints:
            self._live_savepoints = answer["savepoints"]
            self._refusal = (
                f"An error rolled this savepoint back. Leave its block. It was: {message}"
            )
        return error

    def _reopen(self) -> None:
        self._requester, self._refusal = Requester(self.pool), None
        self.is_over = self.has_received = self._has_failed = False

    def cancel_from_any_thread(self, reason: str) -> None:
        """Have the daemon roll back, while a handler may still be using the transaction."""
        self._refusal, self._has_failed = reason, True
        self._requester.cancel_from_any_thread(reason)

    def finish(
        self, why: str | None = None, cancel: bool = False, reason: str | None = None
    ) -> None:
        self._refusal, self.is_over = why or _ENDED, True
        self._has_failed = why is not None
        self._pending, self._last_send = [], None
        self._savepoints.clear()
        self._requester.finish(cancel, reason)


_ENDED: Final = "The transaction has ended. Start a new one."


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _rolled_back(reason: str) -> str:
    return f"An error ended the transaction. Start a new one. It was: {reason}"

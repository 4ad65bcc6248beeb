"""A transaction's state: its unsent calls, its savepoints, and how it ends."""

from contextlib import suppress
from typing import Any, Protocol

from brokerd_client._transport.requester import Courier, Lines, Pending
from brokerd_client._transport.steps import Steps
from brokerd_protocol import errors, frames
from brokerd_protocol.framing import Frame

CALL_SIZE = 512
_MAX_REASON = 8000


class Owner(Lines, Protocol):
    @property
    def _limits(self) -> Frame: ...


class TransactionState:
    _names_calls = True  # in the messages of errors that surface at a later call
    _trace: dict[str, Any] | None = None  # headers that a worker carries over to what is sent
    _is_in_batch = False  # a worker has more messages in it than the one that a handler sees
    _ended: set[bytes] | None = None  # the dialogs that it has ended

    def __init__(self, owner: Owner, key: str | None = None) -> None:
        self._owner = owner
        self._courier = Courier(owner)
        self._pending: list[Pending] = []
        self._calls = 0
        self._body_size = 0
        self._savepoints: list[Pending] = []
        self._live_savepoints = 0  # an error may have rolled back the inner ones
        self._refusal: str | None = None  # why no call can be made now
        self._is_busy = self._is_over = self._has_received = False
        self._batch: tuple[Any, ...] | None = None  # lets the next send join the last one
        if key is not None:
            self._pending.append(Pending({"op": "claim_key", "key": key}, 0, 0))

    def _check_open(self) -> None:
        if self._refusal is not None:
            raise errors.TransactionClosed(self._refusal)
        if self._is_busy:
            raise errors.InvalidArgument(
                "The transaction is busy with another call. Give each thread or task its own."
            )

    def _defer(self, op: dict[str, Any], size: int = CALL_SIZE) -> Pending:
        self._check_open()
        self._calls += 1
        self._batch = None
        pending = Pending(op, size, self._calls)
        self._pending.append(pending)
        return pending

    def _ask(self, op: dict[str, Any]) -> Steps[Any]:
        self._defer(op, 0)
        return self._flush()

    def _commit(self, then: dict[str, Any] | None = None, how: Any = None) -> Steps[Any]:
        if self._refusal is not None and not self._is_over:  # the innermost savepoint failed
            refusal = self._refusal
            yield from self._rollback(refusal)
            raise errors.TransactionClosed(refusal)
        commit = how or {"op": "commit"}
        self._defer(commit, 0)
        if then is not None:
            self._defer(then, 0)
        self._savepoints.clear()
        self._live_savepoints = 0
        if then is None and len(self._pending) == 1 and not self._courier.has_begun:
            self._end()
            return None
        try:
            return (yield from self._flush(commit))
        except errors.BrokerError as error:
            error.committed = self._courier.has_committed
            if not error.committed:  # an error within a savepoint has undone only that
                yield from self._rollback(str(error))
            raise
        finally:
            self._body_size = 0
            if then is None:
                self._end()

    def _rollback(self, reason: str | None) -> Steps[None]:
        if self._is_over:
            return
        if reason is not None:
            reason = reason[-_MAX_REASON:].encode(errors="replace").decode()
        if self._is_busy:  # in another task, or in a commit that outlives its caller
            if not self._courier.abandon():
                self._end(cancel=True, reason=reason)
            return
        self._pending, self._refusal = [], None
        try:
            if self._courier.has_begun:
                with suppress(errors.BrokerError):  # whatever it was, it has rolled back
                    yield from self._ask({"op": "rollback", "reason": reason})
        finally:
            self._end()

    def _leave(self, error: BaseException | None) -> Steps[None]:
        """The end of the `with` block."""
        if error is not None:
            yield from self._rollback(f"{type(error).__name__}: {error}".removesuffix(": "))
        elif not self._is_over:
            yield from self._commit()
        elif self._refusal != _ENDED:  # its error was caught, and must not pass for a commit
            self._check_open()

    def _enter_savepoint(self) -> Pending:
        savepoint = self._defer({"op": "savepoint"})
        self._savepoints.append(savepoint)
        self._live_savepoints += 1
        return savepoint

    def _leave_savepoint(self, savepoint: Pending, failed: bool) -> Steps[None]:
        if not any(mark is savepoint for mark in self._savepoints[-1:]):
            return  # a commit or a rollback has ended it
        try:
            if not failed:
                yield from self._ask({"op": "release_savepoint"})
            elif self._refusal is None:
                self._undo_savepoint(savepoint)
        finally:
            del self._savepoints[-1:]
            if self._live_savepoints >= len(self._savepoints) and not self._is_over:
                self._live_savepoints, self._refusal = len(self._savepoints), None

    def _undo_savepoint(self, savepoint: Pending) -> None:
        unsent = any(pending is savepoint for pending in self._pending)
        # Undoing an inner savepoint is itself an unsent call, which must still go.
        self._pending = [
            pending
            for pending in self._pending
            if pending.number < savepoint.number
            or (not unsent and pending.op["op"] == "rollback_savepoint")
        ]
        self._batch, self._body_size = None, 0
        if not unsent:
            self._defer({"op": "rollback_savepoint"})

    def _flush(self, commit: dict[str, Any] | None = None) -> Steps[Any]:
        calls, self._pending, self._batch = self._pending, [], None
        self._is_busy = True
        try:
            answer, part = yield from self._courier.carry(calls, commit)
        except BaseException as error:
            reason = f"{type(error).__name__}: {error}".removesuffix(": ")
            seen = self._has_received and not self._courier.has_committed
            self._end(_rolled_back(reason), cancel=True, reason=reason if seen else None)
            raise
        finally:
            self._is_busy = False
        if self._courier.has_committed:
            self._has_received = False
        if answer["t"] == "error":
            raise self._read_error(answer, part)
        return answer.get("result")

    def _read_error(self, answer: Frame, part: list[Pending]) -> errors.BrokerError:
        message = answer["message"]
        if "op" in answer and (culprit := part[answer["op"]]).size and self._names_calls:
            name = "reply" if culprit.op.get("reply") else culprit.op["op"]
            message = f"{name} (call {culprit.number} of the transaction): {message}"
        error = errors.from_wire(answer["number"], message)
        if answer["fate"] == frames.ROLLED_BACK:
            self._end(_rolled_back(message))
        elif answer["savepoints"] < self._live_savepoints:
            self._live_savepoints = answer["savepoints"]
            self._refusal = (
                f"An error rolled this savepoint back. Leave its block. It was: {message}"
            )
        return error

    def _reopen(self) -> None:
        self._courier, self._refusal = Courier(self._owner), None
        self._is_over = self._has_received = False

    def _forfeit(self, reason: str) -> None:
        """From any thread: have the daemon roll back, while the owner may still be running."""
        self._refusal = reason
        self._courier.forfeit(reason)

    def _end(self, why: str | None = None, cancel: bool = False, reason: str | None = None) -> None:
        self._refusal, self._is_over = why or _ENDED, True
        self._pending, self._batch = [], None
        self._savepoints.clear()
        self._courier.finish(cancel, reason)


_ENDED = "The transaction has ended. Start a new one."


def _rolled_back(reason: str) -> str:
    return f"An error ended the transaction. Start a new one. It was: {reason}"

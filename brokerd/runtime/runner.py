"""Runs one transaction of a client: hands its requests to the executor, and answers them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, Protocol, cast

from brokerd.engine.internal import Abort, AwaitRemainder
from brokerd.engine.state.entities import weigh_values
from brokerd.engine.state.entries import Database
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.waits import Wait
from brokerd.runtime import answers, budgets, messages
from brokerd.runtime.executor import Caller, internal_error
from brokerd_protocol import errors, frames, values
from brokerd_protocol import operations as ops
from brokerd_protocol.framing import SLICE, Frame
from brokerd_protocol.reading import read_operation

if TYPE_CHECKING:
    from brokerd.runtime.session import ClientSession, Line

_COMMITS: Final = {ops.Commit, ops.Prepare}
_ENDING: Final = {*_COMMITS, ops.Rollback}
#: A report's answer is large, and is built before it is counted. So a client runs one at a time.
_REPORTS = {ops.Peek, ops.Find, ops.Causes, ops.View, ops.Status, ops.Diagnose, ops.ReadBackup}
_ONE_AT_A_TIME: Final = {*_REPORTS, ops.Repair}  # which also takes the views' thread
_AWAIT_REMAINDER: Final = AwaitRemainder()
# An operation or an intent costs 1 of a client's turn. Definitions and headers cost more.
_DEFINITION_COST: Final = 20
_ENTRIES_PER_COST: Final = 50
_HEADER_BYTES_PER_COST: Final = 128
_SHORT_REQUEST: Final = 4096  # bytes; its headers are not worth measuring
#: A request up to this weight is never refused while it waits for the client's next turn. Such
#: requests cannot pile up, since the connection reads no frames meanwhile.
_LIGHT_REQUEST: Final = 2 * 1024 * 1024


class Participant(Protocol):
    """A T-SQL session, whose tables commit and roll back with the transaction."""

    is_committing: bool

    @property
    def tx(self) -> Transaction:
        """The client's transaction, or the one that a script has to itself."""

    @property
    def holds_locks(self) -> bool: ...

    @property
    def is_busy(self) -> bool: ...

    @property
    def is_lost(self) -> bool:
        """Whether it has rolled its side back, so that the transaction must end."""

    @property
    def must_commit(self) -> bool:
        """Whether it has changed tables, so that the commit has to go through it."""

    async def request(self, op: ops.Tsql) -> object: ...

    async def commit(self, op: ops.Commit) -> None: ...

    def left_savepoint(self, is_undone: bool) -> None: ...

    def end(self, failure: str | None) -> None:
        """A commit that is under way is decided before this returns."""


class Runner(Caller):
    """A client's transaction, and the one request that it may have in progress."""

    __slots__ = """_session _database id request_id idle participant _cancel _ops _index _commits
        _commits_told _warnings _result _cancel_from _read _op _is_weighed _request_weight _weight
        line""".split()

    def __init__(self, session: ClientSession, tx_id: int, database: Database) -> None:
        tx = Transaction(database, session.client, self, session.user)
        Caller.__init__(self, session.executor, tx, builds_operations=False)
        self._session, self._database, self.id = session, database, tx_id
        self.request_id = 0
        self.participant: Participant | None = None
        self.idle = 0.0
        self.line: Line | None = None  # where it waits for the session, if it does
        self._cancel: frames.Cancel | None = None
        self._weight = self._request_weight = 0  # as last counted in the session's budget

    def start(self, request: frames.Request, size: int) -> None:
        """`size` is that of the request's frame, with its values if it was decoded in slices."""
        self.request_id, self.idle = request.id, 0.0
        self._ops = request.ops  # each is read when its turn comes, and dropped once it has run
        self._op: ops.Operation | None = None  # the one that was read last
        self._index = self._read = self._commits = self._commits_told = 0
        self._warnings: list[str] | None = None
        self._result: object = None
        self._request_weight, self._is_weighed = size, False
        self.resume()

    def resume(self) -> None:
        """Run the request's operations from `_index` on, until one waits or the turn is over."""
        session, operations, tx = self._session, self._ops, self.tx
        if self.line is not None:
            self._leave_line()
        while tx.remainder is not None or self._index < len(operations):
            if self._cancel is not None and self._try_cancel():
                return
            has_turn = session.work_left > 0
            op = self._next_operation() if tx.remainder is None else _AWAIT_REMAINDER
            if not has_turn or isinstance(op, ops.Query):
                line = self._line_for(op, has_turn)
                if line is not None:
                    session.line_up(self, line)
                    self._suspend(op)
                    return
            try:
                self._run_one(op)
            except Wait:
                session.work_left -= 1
                self._suspend(op)
                return
            except errors.BrokerError as error:
                self._fail(op, error)
                return
            except Exception as error:
                self._fail(op, self.executor.contain(error, op))
                return
        self._reply()

    def _next_operation(self) -> ops.Operation:
        index = self._index
        if self._op is None or self._read == index:
            op = self._op = read_operation(self._ops, index)
            self._read += 1
            is_long = self._request_weight > _SHORT_REQUEST
            if is_long and (headers := getattr(op, "headers", None)):
                self._session.work_left -= len(values.pack(headers)) // _HEADER_BYTES_PER_COST
        return self._op

    def _line_for(self, op: ops.Operation, has_turn: bool) -> Line | None:
        """Where to wait before running `op`. A receive waits there without watching its queue."""
        session = self._session
        if op is self._handled:  # its answer is in memory already
            return None
        if not has_turn:
            return session.paused
        if type(op) in _ONE_AT_A_TIME:
            return None if session.can_report() else session.reports
        return None if session.can_answer() else session.queries

    def _leave_line(self) -> None:
        if self.line is not None:
            del self.line[self]
            self.line = None

    def _suspend(self, op: ops.Operation) -> None:
        """Leave the request waiting at `op`, or roll it back if the budget has no room for it."""
        if not self._is_weighed:  # most requests never wait, and so are never weighed
            self._is_weighed, index = True, self._index
            self._ops[:index] = [None] * index
            is_plain = type(op) is ops.Receive and self._request_weight <= _SHORT_REQUEST
            if not is_plain and self._request_weight <= SLICE:
                self._request_weight += weigh_values(self._ops[index:])
        refusal = self._count_memory()
        is_paused = self.line is self._session.paused
        if op is _AWAIT_REMAINDER or (is_paused and self._request_weight <= _LIGHT_REQUEST):
            return
        # A commit is not refused, as it frees memory. Nor is a started handler that changes things.
        is_revocable = op is not self._handled or type(op) in _REPORTS or type(op) is ops.Tsql
        if refusal is not None and is_revocable and type(op) not in _ENDING:
            self._roll_back(refusal, None)
        elif not is_paused:
            self._tell_commits()

    def _count_memory(self) -> errors.BrokerError | None:
        """Update the budget. Returns the error to roll back with, if a limit is now passed."""
        weight = budgets.weigh_transaction(self.tx) + self._request_weight
        if self.participant is not None and self.participant.tx is not self.tx:
            weight += budgets.weigh_transaction(self.participant.tx)
        growth, self._weight = weight - self._weight, weight
        session = self._session
        session.held += growth
        session.budget.used += growth
        if growth <= 0 or session.held <= budgets.ALLOWANCE:
            return None
        limit = session.runtime.engine.limits.max_transaction
        if budgets.has_too_many_locks(self.tx, limit):
            return errors.transaction_too_large(limit)
        # This transaction's weight is left out, since max_transaction and max_frame limit it.
        return session.no_room if session.budget.used - weight > session.budget.limit else None

    def _run_one(self, op: ops.Operation) -> None:
        session, tx, kind = self._session, self.tx, type(op)
        if self.participant is not None and op is not _AWAIT_REMAINDER:
            self._check_participant(self.participant, op)
        before = len(tx.intents)
        if isinstance(op, ops.Receive):
            result: object = messages.describe_takes(tx, self.run(op, self._database, session.user))
        elif kind in _ONE_AT_A_TIME:
            result = self._report(op)
        else:
            result = self.run(op, self._database, session.user)
        session.work_left -= abs(len(tx.intents) - before) + 1
        if isinstance(op, ops.Definition):  # some of them look at every entry
            entries = len(session.runtime.engine.catalog.by_id)
            session.work_left -= _DEFINITION_COST + entries // _ENTRIES_PER_COST
        if kind in _COMMITS or kind is AwaitRemainder:
            if isinstance(result, list):
                self._warnings, result = result, None
            if kind is AwaitRemainder:
                return
            self._commits += 1
        elif self.participant and kind in (ops.ReleaseSavepoint, ops.RollbackSavepoint):
            self.participant.left_savepoint(is_undone=kind is ops.RollbackSavepoint)
        self._result = result
        self._index += 1

    def _report(self, op: ops.Operation) -> object:
        try:
            return self.run(op, self._database, self._session.user)
        except Wait:
            self._session.is_reporting = True  # until `call_handler` ends
            raise

    async def call_handler(self, op: ops.Operation) -> object:
        if isinstance(op, ops.Tsql):
            if self.participant is None:
                if op is not self._handled:
                    raise errors.TransactionClosed("The transaction has already ended.")
                self.participant = cast(Participant, await super().call_handler(op))
            return await self.participant.request(op)
        if type(op) not in _ONE_AT_A_TIME:
            return await super().call_handler(op)
        try:
            return await super().call_handler(op) if op is self._handled else None
        finally:
            self._session.is_reporting = False
            self._session.schedule_turn()

    def cancel(self, cancel: frames.Cancel) -> None:
        if self.request_id:
            if self._cancel is None:
                commits = [at for at, op in enumerate(self._ops) if _is_commit(op)]
                self._cancel_from = commits[-1] + 1 if commits else 0
            self._cancel = cancel
            self._try_cancel()
        else:
            self.abort(cancel.reason)

    def kill(self, error: errors.BrokerError) -> None:
        """Roll back for a reason that is not the client's, and tell it at the first chance."""
        if self.participant is not None and self.participant.is_committing:
            return  # too late to promise a rollback
        if self.request_id and self._has_ended():
            return
        if self.request_id:
            self._send_error(error, frames.ROLLED_BACK)
        else:
            self._session.killed[self.id] = error
        self.abort(answers.encodable(str(error)))

    def halt(self, failure: str | None) -> None:
        """Make sure that nothing more runs or commits. `abort` must follow."""
        self._end_participant(failure)
        self._session.runtime.engine.waits.stop(self.tx)
        self._finish(ends=False)

    def abort(self, failure: str | None, is_lost: bool = False) -> None:
        self._session.work_left -= 2 + len(self.tx.intents) + len(self.tx.locks)
        self._end_participant(failure)
        self.executor.run_own(self.tx, Abort(failure, is_lost=is_lost))
        self._finish(ends=True)

    def _has_ended(self) -> bool:
        """Whether the request waits only for its last commit or rollback to be applied."""
        is_last = self._index == len(self._ops) and type(self._op) in _ENDING
        return is_last and self.tx.remainder is not None

    def _check_participant(self, participant: Participant, op: ops.Operation) -> None:
        """Before each operation: the participant may refuse it, take the commit over, or end."""
        kind = type(op)
        if participant.is_busy and kind not in (ops.Tsql, ops.Rollback):
            raise errors.InvalidArgument("A T-SQL batch is running. Read its output first.")
        if participant.must_commit and kind in _COMMITS:
            if not isinstance(op, ops.Commit):
                raise errors.NotSupported("A shared transaction cannot change brokerd's tables.")
            participant.is_committing = True
            self._session.runtime.spawn(self._await_commit(participant, op, self.request_id))
            raise Wait
        if kind in _ENDING:
            self._end_participant(None)

    async def _await_commit(
        self, participant: Participant, op: ops.Commit, request_id: int
    ) -> None:
        runtime = self._session.runtime
        try:
            if self.request_id == request_id:
                await participant.commit(op)
        except errors.BrokerError as error:
            if self.request_id == request_id:
                runtime.step(self._fail, op, error)
        except Exception:
            # No answer is known to be true. The client learns the outcome when it connects again.
            internal_error()
            runtime.step(self._session.socket.fence)
        else:
            if self.request_id == request_id:
                runtime.step(self.resume)  # the commit runs again, and finds nothing left to do

    def _end_participant(self, failure: str | None) -> None:
        participant, self.participant = self.participant, None
        if participant is not None:
            participant.end(failure)

    def _tell_commits(self) -> None:
        """A request that waits after a commit tells the client of that commit at once."""
        if self._commits > self._commits_told:
            self._commits_told = self._commits
            self._send({"t": "committed", "id": self.request_id, "tx": self.id})

    def _try_cancel(self) -> bool:
        """Carry out a cancel, unless a commit is still to come. Returns whether it did."""
        assert self._cancel is not None
        if self._index < self._cancel_from or self._has_ended():
            return False
        self._send_error(errors.Cancelled("The request was cancelled."), frames.ROLLED_BACK)
        self.abort(self._cancel.reason)
        return True

    def _fail(self, op: ops.Operation, error: errors.BrokerError) -> None:
        tx, participant = self.tx, self.participant
        fatal = isinstance(error, errors.Deadlock | errors.InternalError | errors.UnknownDatabase)
        asks = isinstance(op, ops.Query) or (isinstance(op, ops.Unreadable) and op.is_query)
        fatal = fatal or bool(participant and (participant.is_lost or participant.is_busy))
        if fatal or self._cancel is not None or not (asks or tx.savepoints):
            said = answers.encodable(f"{type(error).__name__}: {error}")
            self._roll_back(error, None if isinstance(error, errors.Deadlock) else said)
            return
        if not asks:
            self.executor.run_own(tx, ops.RollbackSavepoint())
            if participant is not None:
                participant.left_savepoint(is_undone=True)
        self._request_weight = 0
        if (refusal := self._count_memory()) is not None:
            self._roll_back(refusal, None)
        else:
            self._send_error(error, frames.ACTIVE)
            self._finish(ends=False)

    def _roll_back(self, error: errors.BrokerError, failure: str | None) -> None:
        """Fail the request. With a `failure`, received messages are charged an attempt."""
        self._end_participant(failure)
        self.executor.run_own(self.tx, Abort(failure))
        self._send_error(error, frames.ROLLED_BACK)  # after the rollback, to share its sync
        self._finish(ends=True)

    def _reply(self) -> None:
        last = type(self._op)
        ends, self._request_weight = last in _ENDING, 0
        refusal = None if ends else self._count_memory()
        frame: Frame = {"t": "reply", "id": self.request_id, "tx": self.id}
        if self._result is not None:
            frame["result"] = self._result
        try:
            if refusal is not None and last is ops.Receive:
                self._index -= 1
                self._roll_back(refusal, None)
                return
            self._send(frame)
        except (errors.InternalError, errors.DaemonBusy) as error:
            # It may be a commit's reply, which must not be called a rollback.
            if self._result is None or self._op is None:
                raise
            self._index -= 1
            if isinstance(error, errors.DaemonBusy):
                self._roll_back(error, None)
            else:
                self._fail(self._op, error)
            return
        self._finish(ends)
        if refusal is not None:  # the request may have taken effect, so the next one is refused
            self._session.killed[self.id] = refusal
            self.abort(None)

    def _send_error(self, error: errors.BrokerError, fate: str) -> None:
        savepoints = len(self.tx.savepoints) if fate == frames.ACTIVE else 0
        where = {"id": self.request_id, "tx": self.id, "op": self._index}
        self._send(answers.error_frame(error, **where, fate=fate, savepoints=savepoints))

    def _send(self, frame: Frame) -> None:
        if self._commits:
            frame["commits"] = self._commits
        if self._warnings:
            frame["warnings"], self._warnings = list(map(answers.encodable, self._warnings)), None
        self._session.runtime.gate.send(self._session.socket, frame)

    def _finish(self, ends: bool) -> None:
        self.request_id, self._ops, self._op, self._result = 0, [], None, None
        if self.line is not None:
            self._leave_line()
        self.stop_waiting()
        if ends:
            if self._weight:
                self._session.held -= self._weight
                self._session.budget.used -= self._weight
            del self._session.open[self.id]
            self.tx.owner = None  # this also breaks the cycle between the two


def _is_commit(fields: object) -> bool:
    return type(fields) is dict and fields.get("op") in ("commit", "prepare")

"""One client's transactions: runs their requests, parks those that wait, and answers."""

import asyncio
from typing import Any, Protocol

from brokerd.admin import status
from brokerd.engine.operations import ADMIN_RULES, RULES
from brokerd.engine.rules import access
from brokerd.engine.rules.catalog import databases
from brokerd.engine.rules.transactions import transactions
from brokerd.engine.state.catalog import Database
from brokerd.engine.state.transaction import Client, Transaction
from brokerd.engine.state.users import User
from brokerd.engine.state.waits import Wait
from brokerd.runtime import answers, faults, messages
from brokerd.runtime.gate import Outlet
from brokerd.runtime.runtime import Runtime
from brokerd_protocol import errors, frames
from brokerd_protocol import operations as ops
from brokerd_protocol.framing import Frame

_COMMITS = {ops.Commit, ops.Prepare}
_ENDING = {*_COMMITS, ops.Rollback}
_Timed = ops.Receive | ops.NextGroup | ops.AwaitSweep


class ClientSocket(Outlet, Protocol):
    name: str

    def fence(self) -> None:
        """Close the session and drop the connection: the client has come back on another."""

    async def caught_up(self) -> None:
        """Return once the client has read most of what it was sent, or has gone."""


class Participant(Protocol):
    """A T-SQL session, whose tables commit and roll back with the transaction."""

    holds_locks: bool
    is_busy: bool
    is_committing: bool
    is_lost: bool  # it has rolled its side back, so the transaction must end
    must_commit: bool  # it has changed tables, so the commit goes through it

    async def commit(self, op: ops.Commit) -> None: ...

    def left_savepoint(self, is_undone: bool) -> None: ...

    def end(self, failure: str | None) -> None:
        """A commit that is under way is decided before this returns."""


class ClientSession:
    """Every method must be called within a step of the runtime."""

    def __init__(
        self,
        runtime: Runtime,
        socket: ClientSocket,
        client: Client,
        database: Database,
        user: User | None,
        max_open: int,
    ) -> None:
        self.runtime = runtime
        self.socket = socket
        self.client = client
        self.user = user
        self.open: dict[int, _Runner] = {}
        self.looking = asyncio.Lock()
        self.killed: dict[int, errors.BrokerError] = {}  # until the client hears of it
        self._database = database
        self._max_open = max_open

    def request(self, request: frames.Request) -> None:
        runner = self.open.get(request.tx)
        if runner is not None and (request.begin or runner.request_id):
            self.cancel(frames.Cancel(request.tx))
            self._refuse(request, errors.InvalidArgument(f"Transaction {request.tx} was in use."))
        elif runner is not None:
            runner.start(request)
        elif not request.begin:
            ended = errors.TransactionClosed("The transaction has already ended.")
            self._refuse(request, self.killed.pop(request.tx, ended))
        elif len(self.open) + len(self.killed) >= self._max_open:
            limit = f"The connection has {self._max_open} open transactions, its limit."
            self._refuse(request, errors.TooManyTransactions(f"{limit} End some first."))
        else:
            if self._database.dropped:  # it may have been created again
                names = self.runtime.engine.catalog.databases
                self._database = names.get(self._database.name, self._database)
            runner = self.open[request.tx] = _Runner(self, request.tx, self._database)
            runner.start(request)

    def cancel(self, cancel: frames.Cancel) -> None:
        runner = self.open.get(cancel.tx)
        if runner is not None:
            runner.cancel(cancel)
        self.killed.pop(cancel.tx, None)

    def age(self, seconds: float, limit: float) -> None:
        """Time has passed. Roll back what holds locks and has been left alone for too long."""
        for runner in list(self.open.values()):
            participant = runner.tx.participant
            if (
                runner.tx.locks or (participant and participant.holds_locks)
            ) and not runner.request_id:
                runner.idle += seconds
                if runner.idle > limit + seconds / 2:
                    why = f"The transaction was idle for {limit:g} s (idle_transaction_timeout)."
                    runner.kill(errors.TransactionTimeout(f"{why} Commit sooner."))

    def close(self, failure: str | None) -> None:
        """Roll everything back. With a `failure`, received messages are charged an attempt."""
        for runner in list(self.open.values()):
            runner.abort(failure)

    def send(self, frame: Frame) -> None:
        self.runtime.gate.send(self.socket, frame)

    def _refuse(self, request: frames.Request, error: errors.BrokerError) -> None:
        fate = frames.ACTIVE if request.tx in self.open else frames.ROLLED_BACK
        self.send(answers.error_frame(error, id=request.id, tx=request.tx, fate=fate))


class _Runner:
    """A transaction, and the one request that it may have in progress."""

    __slots__ = (
        "_cancel",
        "_commits",
        "_commits_told",
        "_deadline",
        "_index",
        "_ops",
        "_session",
        "_warnings",
        "id",
        "idle",
        "request_id",
        "tx",
    )

    def __init__(self, session: ClientSession, tx_id: int, database: Database) -> None:
        self._session = session
        self.id = tx_id
        self.tx = Transaction(database, session.client, self, session.user)
        self.request_id = 0
        self._deadline: asyncio.TimerHandle | None = None
        self._cancel: frames.Cancel | None = None

    def start(self, request: frames.Request) -> None:
        self.request_id, self.idle = request.id, 0.0
        self._ops = ops.read_operations(request.ops)
        self._index = self._commits = self._commits_told = 0
        self._warnings: list[str] | None = None
        self.resume()

    def resume(self) -> None:
        if not self.request_id:
            return  # it ended between being woken and being run
        engine, tx, operations = self._session.runtime.engine, self.tx, self._ops
        rules = ADMIN_RULES if tx.user is None else RULES
        result: Any = None
        kind = None
        for self._index in range(self._index, len(operations)):  # noqa: B020
            if self._cancel is not None and self._give_up():
                return
            op = operations[self._index]
            kind = type(op)
            try:
                if tx.database.dropped:
                    databases.check_dropped(tx, op)
                if tx.participant is not None:
                    result = self._with_participant(tx.participant, op)
                else:
                    result = rules[kind](engine, tx, op) if kind in rules else self._look(op)
                if kind is ops.Receive:
                    result = messages.describe_takes(tx, result)
            except Wait:
                self._park(op)
                return
            except errors.BrokerError as error:
                self._fail(op, error)
                return
            except Exception as error:
                if faults.ends_daemon(op, error):
                    raise
                self._fail(op, faults.internal_error())
                return
            if kind in _COMMITS:
                self._commits += 1
                self._warnings, result = result or self._warnings, None
        self._reply(result, ends=kind in _ENDING)

    def cancel(self, cancel: frames.Cancel) -> None:
        if self.request_id:
            self._cancel = cancel
            self._give_up()
        else:
            self.abort(cancel.reason)

    def kill(self, error: errors.BrokerError) -> None:
        """Roll back for a reason that is not the client's, and tell it at the first chance."""
        if self.tx.participant is not None and self.tx.participant.is_committing:
            return  # too late to promise a rollback
        if self.request_id:
            self._send_error(error, frames.ROLLED_BACK)
        else:
            self._session.killed[self.id] = error
        self.abort(answers.encodable(str(error)))

    def abort(self, failure: str | None) -> None:
        self._dismiss(failure)
        transactions.abort(self._session.runtime.engine, self.tx, failure)
        self._finish(ends=True)

    @property
    def is_ended(self) -> bool:
        return False

    def _with_participant(self, participant: Participant, op: ops.Operation) -> Any:
        runtime, kind = self._session.runtime, type(op)
        if participant.is_busy and kind not in (ops.Tsql, ops.Rollback):
            raise errors.InvalidArgument("A T-SQL batch is running. Read its output first.")
        if participant.must_commit and kind in _COMMITS:
            if not isinstance(op, ops.Commit):
                raise errors.NotSupported("A shared transaction cannot change brokerd's tables.")
            participant.is_committing = True
            runtime.spawn(self._await_commit(participant, op, self.request_id))
            raise Wait
        if kind in _ENDING:
            self._dismiss(None)
        result = RULES[kind](runtime.engine, self.tx, op) if kind in RULES else self._look(op)
        if kind in (ops.ReleaseSavepoint, ops.RollbackSavepoint):
            participant.left_savepoint(is_undone=kind is ops.RollbackSavepoint)
        return result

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
            faults.internal_error()
            runtime.step(self._session.socket.fence)
        else:
            if self.request_id == request_id:
                runtime.step(self.resume)  # the commit runs again, and finds nothing left to do

    def _dismiss(self, failure: str | None) -> None:
        participant, self.tx.participant = self.tx.participant, None
        if participant is not None:
            participant.end(failure)

    def _look(self, op: ops.Operation) -> Any:
        runtime = self._session.runtime
        access.authorize(runtime.engine, self.tx, op)
        runtime.spawn(self._await_look(op, self.request_id))
        raise Wait

    async def _await_look(self, op: ops.Operation, request_id: int) -> None:
        runtime = self._session.runtime
        outcome: Any
        try:
            if isinstance(op, ops.Peek | ops.View):
                async with self._session.looking:  # their answers are large, so one at a time
                    await self._session.socket.caught_up()
                    if self.request_id != request_id:
                        return
                    outcome = await answers.look(runtime, self.tx, op)
            elif isinstance(op, ops.Status):
                await runtime.folded()
                outcome = status.report(runtime, self.tx.database)
            else:
                outcome = await runtime.errands[type(op)](self.tx, op)
        except errors.BrokerError as error:
            outcome = error
        except Exception as error:
            if faults.ends_daemon(op, error):
                runtime.fail(error)
                return
            outcome = faults.internal_error()
        if self.request_id == request_id:
            if isinstance(outcome, errors.BrokerError):
                runtime.step(self._fail, op, outcome)
            else:
                runtime.step(self._reply, outcome, False)

    def _park(self, op: ops.Operation) -> None:
        if self._commits > self._commits_told:
            self._commits_told = self._commits
            self._send({"t": "committed", "id": self.request_id, "tx": self.id})
        if isinstance(op, _Timed) and op.timeout and self._deadline is None:
            runtime = self._session.runtime
            # uvloop's timers have steps of a millisecond, and may fire one early.
            self._deadline = runtime.loop.call_later(
                op.timeout + 0.002, runtime.step, self._time_out, op
            )

    def _time_out(self, op: _Timed) -> None:
        op.timeout = 0
        self._session.runtime.engine.waits.stop(self.tx)
        self.resume()

    def _give_up(self) -> bool:
        """Carry out a cancel, unless a commit is still to come."""
        assert self._cancel is not None
        if any(type(op) in _COMMITS for op in self._ops[self._index :]):
            return False
        self._send_error(errors.Cancelled("The request was cancelled."), frames.ROLLED_BACK)
        self.abort(self._cancel.reason)
        return True

    def _fail(self, op: ops.Operation, error: errors.BrokerError) -> None:
        engine, tx = self._session.runtime.engine, self.tx
        fatal = isinstance(error, errors.Deadlock | errors.InternalError | errors.UnknownDatabase)
        asks = isinstance(op, ops.Query) or (isinstance(op, ops.Unreadable) and op.is_query)
        fatal = fatal or bool(tx.participant and (tx.participant.is_lost or tx.participant.is_busy))
        if fatal or self._cancel is not None or not (asks or tx.savepoints):
            said = answers.encodable(f"{type(error).__name__}: {error}")
            failure = None if isinstance(error, errors.Deadlock) else said
            self._dismiss(failure)
            transactions.abort(engine, tx, failure)
            self._send_error(error, frames.ROLLED_BACK)
            self._finish(ends=True)
            return
        if not asks:
            transactions.rollback_savepoint(engine, tx, op)
            if tx.participant is not None:
                tx.participant.left_savepoint(is_undone=True)
        self._send_error(error, frames.ACTIVE)
        self._finish(ends=False)

    def _reply(self, result: Any, ends: bool) -> None:
        frame = {"t": "reply", "id": self.request_id, "tx": self.id}
        if result is not None:
            frame["result"] = result
        try:
            self._send(frame)
        except errors.InternalError as error:
            if result is None:  # it may tell of a commit, which must not be called a rollback
                raise
            self._fail(self._ops[self._index], error)
        else:
            self._finish(ends)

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
        self.request_id, self._ops = 0, []
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None
        if ends:
            del self._session.open[self.id]
            self.tx.owner = _ENDED


class _Ended:
    """Takes a runner's place, which frees it without the garbage collector."""

    is_ended = True

    def resume(self) -> None:
        pass

    def kill(self, error: errors.BrokerError) -> None:
        pass


_ENDED = _Ended()

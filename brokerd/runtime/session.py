"""One client's transactions: hands their requests to the executor, and answers."""

import asyncio
from typing import Protocol, cast

from brokerd.engine.internal import Abort, AwaitRemainder
from brokerd.engine.state.catalog import Database
from brokerd.engine.state.transaction import Client, Transaction
from brokerd.engine.state.users import User
from brokerd.engine.state.waits import Wait
from brokerd.runtime import answers, messages
from brokerd.runtime.executor import Caller, Executor, internal_error
from brokerd.runtime.gate import Outlet
from brokerd_protocol import errors, frames
from brokerd_protocol import operations as ops
from brokerd_protocol.framing import Frame

_COMMITS = {ops.Commit, ops.Prepare}
_ENDING = {*_COMMITS, ops.Rollback}
_AWAIT_REMAINDER = AwaitRemainder()
#: How much a client may do before the loop serves others. An operation or an intent counts 1.
_TURN = 1000
_DEFINITION_COST, _ENTRIES_PER_UNIT = 20, 50


class ClientSocket(Outlet, Protocol):
    name: str

    def fence(self) -> None:
        """Close the session and drop the connection: the client has come back on another."""

    async def caught_up(self) -> None:
        """Return once the client has read most of what it was sent, or has gone."""


class Participant(Protocol):
    """A T-SQL session, whose tables commit and roll back with the transaction."""

    is_committing: bool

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


class ClientSession:
    """Every method must be called within a step of the runtime."""

    def __init__(
        self,
        executor: Executor,
        socket: ClientSocket,
        client: Client,
        database: Database,
        user: User | None,
        max_open: int,
    ) -> None:
        self.executor, self.runtime = executor, executor.runtime
        self.socket = socket
        self.client = client
        self.user = user
        self.open: dict[int, _Runner] = {}
        self.reading = asyncio.Lock()  # for views and peeks
        self.killed: dict[int, errors.BrokerError] = {}  # kept until the client is told
        self.work_left = _TURN
        self.paused: dict[_Runner, None] = {}  # requests that wait for the client's next turn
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
            if self._database.dropped:  # a database of that name may exist again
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
            participant = runner.participant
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

    def pause(self, runner: "_Runner") -> None:
        """The client has had its turn. Its requests go on later, in the order that they came."""
        if not self.paused:
            self.runtime.loop.call_soon(self.runtime.step, self._take_turn)
        self.paused[runner] = None

    def _take_turn(self) -> None:
        self.work_left = _TURN
        paused, self.paused = self.paused, {}
        for runner in paused:
            if runner.request_id:
                runner.resume()

    def send(self, frame: Frame) -> None:
        self.runtime.gate.send(self.socket, frame)

    def _refuse(self, request: frames.Request, error: errors.BrokerError) -> None:
        fate = frames.ACTIVE if request.tx in self.open else frames.ROLLED_BACK
        self.send(answers.error_frame(error, id=request.id, tx=request.tx, fate=fate))


class _Runner(Caller):
    """A client's transaction, and the one request that it may have in progress."""

    __slots__ = """_session _database id request_id idle participant _cancel _ops _index _commits
        _commits_told _warnings _result""".split()

    def __init__(self, session: ClientSession, tx_id: int, database: Database) -> None:
        tx = Transaction(database, session.client, self, session.user)
        Caller.__init__(self, session.executor, tx, builds_operations=False)
        self._session, self._database, self.id = session, database, tx_id
        self.request_id = 0
        self.participant: Participant | None = None
        self._cancel: frames.Cancel | None = None

    def start(self, request: frames.Request) -> None:
        self.request_id, self.idle = request.id, 0.0
        self._ops = ops.read_operations(request.ops)
        self._index = self._commits = self._commits_told = 0
        self._warnings: list[str] | None = None
        self._result: object = None
        self.resume()

    def resume(self) -> None:
        """Run the request's operations from `_index` on, until one waits or the turn is over."""
        session, operations, tx = self._session, self._ops, self.tx
        while tx.remainder is not None or self._index < len(operations):
            if self._cancel is not None and self._give_up():
                return
            if session.work_left <= 0:
                session.pause(self)
                return
            op = operations[self._index] if tx.remainder is None else _AWAIT_REMAINDER
            try:
                self._run_one(op)
            except Wait:
                if op is not _AWAIT_REMAINDER:
                    self._tell_commits()
                return
            except errors.BrokerError as error:
                self._fail(op, error)
                return
            except Exception as error:
                self._fail(op, self.executor.contain(error, op))
                return
        self._reply(self._result, ends=bool(operations) and type(operations[-1]) in _ENDING)

    def _run_one(self, op: ops.Operation) -> None:
        session, tx, kind = self._session, self.tx, type(op)
        if self.participant is not None and op is not _AWAIT_REMAINDER:
            self._check_participant(self.participant, op)
        before = len(tx.intents)
        if isinstance(op, ops.Receive):
            result: object = messages.describe_takes(tx, self.run(op, self._database, session.user))
        else:
            result = self.run(op, self._database, session.user)
        session.work_left -= abs(len(tx.intents) - before) + 1
        if isinstance(op, ops.Definition):  # some of them look at every entry
            entries = len(session.runtime.engine.catalog.by_id)
            session.work_left -= _DEFINITION_COST + entries // _ENTRIES_PER_UNIT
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

    async def call_handler(self, op: ops.Operation) -> object:
        if isinstance(op, ops.Tsql):
            if self.participant is None:
                if self.tx.owner is None:
                    raise errors.TransactionClosed("The transaction has already ended.")
                self.participant = cast(Participant, await super().call_handler(op))
            return await self.participant.request(op)
        if not isinstance(op, ops.Peek | ops.View):
            return await super().call_handler(op)
        async with self._session.reading:  # their answers are large, so one at a time
            await self._session.socket.caught_up()
            return await super().call_handler(op) if self.tx.owner is not None else None

    def cancel(self, cancel: frames.Cancel) -> None:
        if self.request_id:
            self._cancel = cancel
            self._give_up()
        else:
            self.abort(cancel.reason)

    def kill(self, error: errors.BrokerError) -> None:
        """Roll back for a reason that is not the client's, and tell it at the first chance."""
        if self.participant is not None and self.participant.is_committing:
            return  # too late to promise a rollback
        if self.request_id:
            self._send_error(error, frames.ROLLED_BACK)
        else:
            self._session.killed[self.id] = error
        self.abort(answers.encodable(str(error)))

    def abort(self, failure: str | None) -> None:
        self._end_participant(failure)
        self.executor.run_own(self.tx, Abort(failure))
        self._finish(ends=True)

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

    def _give_up(self) -> bool:
        """Carry out a cancel, unless a commit is still to come."""
        assert self._cancel is not None
        if any(type(op) in _COMMITS for op in self._ops[self._index :]):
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
            failure = None if isinstance(error, errors.Deadlock) else said
            self._end_participant(failure)
            self.executor.run_own(tx, Abort(failure))
            self._send_error(error, frames.ROLLED_BACK)
            self._finish(ends=True)
            return
        if not asks:
            self.executor.run_own(tx, ops.RollbackSavepoint())
            if participant is not None:
                participant.left_savepoint(is_undone=True)
        self._send_error(error, frames.ACTIVE)
        self._finish(ends=False)

    def _reply(self, result: object, ends: bool) -> None:
        frame: Frame = {"t": "reply", "id": self.request_id, "tx": self.id}
        if result is not None:
            frame["result"] = result
        try:
            self._send(frame)
        except errors.InternalError as error:
            if result is None:  # the reply may be a commit's, which must not be called a rollback
                raise
            self._index -= 1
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
        self.request_id, self._ops, self._result = 0, [], None
        self._session.paused.pop(self, None)
        self.stop_waiting()
        if ends:
            del self._session.open[self.id]
            self.tx.owner = None  # this also breaks the cycle between the two

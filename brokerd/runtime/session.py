"""One client's transactions, and the turns in which their requests run."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Protocol

from brokerd.engine.state.entries import Database
from brokerd.engine.state.transaction import Client
from brokerd.engine.state.users import User
from brokerd.runtime import answers
from brokerd.runtime.budgets import Budget
from brokerd.runtime.executor import Executor
from brokerd.runtime.gate import Outlet
from brokerd.runtime.runner import Runner
from brokerd_protocol import errors, frames
from brokerd_protocol.framing import Frame

#: How much a client may do before the loop serves others. An operation or an intent counts 1.
_TURN = 500

#: Transactions that wait for the same thing, in the order that they came.
Line = OrderedDict[Runner, None]


class ClientSocket(Outlet, Protocol):
    name: str

    def fence(self) -> None:
        """Close the session and drop the connection: the client has come back on another."""

    def is_backed_up(self) -> bool:
        """Whether too many answers are unread. Once they are read, it calls `schedule_turn`."""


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
        budget: Budget,
    ) -> None:
        self.executor, self.runtime = executor, executor.runtime
        self.socket = socket
        self.client = client
        self.user = user
        self.open: dict[int, Runner] = {}
        self.killed: dict[int, errors.BrokerError] = {}  # kept until the client is told
        self.budget, self.held = budget, 0  # `held` is this client's part of it
        self.no_room = errors.DaemonBusy(
            "Open transactions and waiting requests hold all the memory that max_pending allows, "
            "so this one was rolled back. Try again, with fewer at once."
        )
        self.work_left = _TURN
        self.is_reporting = False  # whether a view, a peek or the like is being built
        self.paused = Line()  # requests that wait for the client's next turn
        self.queries = Line()  # those that wait for the client to read its answers
        self.reports = Line()  # those that also wait for the report before them
        self._expired = Line()  # transactions to roll back
        self._expire: Callable[[Runner], None] = lambda runner: None
        self._is_turn_due = False
        self._database = database
        self._max_open = max_open

    def request(self, request: frames.Request, size: int) -> None:
        runner = self.open.get(request.tx)
        if runner is not None and (request.begin or runner.request_id):
            self.cancel(frames.Cancel(request.tx))
            self._refuse(request, errors.InvalidArgument(f"Transaction {request.tx} was in use."))
        elif runner is not None:
            runner.start(request, size)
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
            runner = self.open[request.tx] = Runner(self, request.tx, self._database)
            runner.start(request, size)

    def cancel(self, cancel: frames.Cancel) -> None:
        runner = self.open.get(cancel.tx)
        if runner is not None:
            runner.cancel(cancel)
        self.killed.pop(cancel.tx, None)

    def age(self, seconds: float, limit: float) -> None:
        """Time has passed. Roll back what holds locks and has been left alone for too long."""
        for runner in self.open.values():
            participant = runner.participant
            if (
                runner.tx.locks or (participant and participant.holds_locks)
            ) and not runner.request_id:
                runner.idle += seconds
                if runner.idle > limit + seconds / 2 and runner.line is None:
                    self.line_up(runner, self._expired)
        if self._expired:
            why = f"The transaction was idle for {limit:g} s (idle_transaction_timeout)."
            error = errors.TransactionTimeout(f"{why} Commit sooner.")
            self._expire = lambda runner: runner.kill(error)

    def close(self, failure: str | None) -> None:
        """Roll everything back. With a `failure`, received messages are charged an attempt.

        Nothing commits from here on, but the rollbacks of many transactions take turns.
        """
        for runner in list(self.open.values()):
            runner.halt(failure)
            runner.line, self._expired[runner] = self._expired, None
        self._expire = lambda runner: runner.abort(failure, is_lost=True)
        self._serve_lines()

    @property
    def silence(self) -> float:
        """For how many seconds a worker's handlers may keep the client from sending anything."""
        return max((runner.tx.silence for runner in self.open.values()), default=0)

    def can_answer(self) -> bool:
        return not self.socket.is_backed_up()

    def can_report(self) -> bool:
        return not (self.is_reporting or self.socket.is_backed_up())

    def line_up(self, runner: Runner, line: Line) -> None:
        runner.line, line[runner] = line, None
        if line is self.paused or line is self._expired:
            self.schedule_turn()

    def schedule_turn(self) -> None:
        """Give the client another turn, if it has work waiting. Safe to call outside a step."""
        lines = self.paused or self.queries or self.reports or self._expired
        if not self._is_turn_due and (lines or self.work_left <= 0):
            self._is_turn_due = True
            self.runtime.loop.call_soon(self.runtime.step, self._take_turn)

    def _take_turn(self) -> None:
        self._is_turn_due = False
        if not self.runtime.is_stopping:
            self._serve_lines()

    def _serve_lines(self) -> None:
        self.work_left = _TURN
        self._serve(self._expired, lambda: True, self._expire)
        self._serve(self.reports, self.can_report, Runner.resume)
        self._serve(self.queries, self.can_answer, Runner.resume)
        self._serve(self.paused, lambda: True, Runner.resume)
        if self.work_left <= 0:
            self.schedule_turn()

    def _serve(self, line: Line, may_go: Callable[[], bool], run: Callable[[Runner], None]) -> None:
        while line and self.work_left > 0 and may_go():
            runner, _ = line.popitem(last=False)
            runner.line = None
            run(runner)
            self.work_left -= 1
            if runner in line:  # a long request keeps its place
                line.move_to_end(runner, last=False)

    def send(self, frame: Frame) -> None:
        self.runtime.gate.send(self.socket, frame)

    def _refuse(self, request: frames.Request, error: errors.BrokerError) -> None:
        fate = frames.ACTIVE if request.tx in self.open else frames.ROLLED_BACK
        self.send(answers.error_frame(error, id=request.id, tx=request.tx, fate=fate))

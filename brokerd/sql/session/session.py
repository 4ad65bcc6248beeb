"""A T-SQL session: its settings, its temporary objects, and its calls to the executor."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from brokerd.engine import permissions
from brokerd.engine.core import Engine
from brokerd.engine.internal import Abort
from brokerd.engine.state.entries import Database
from brokerd.engine.state.monitors import ActivatedReader
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.users import User
from brokerd.runtime.executor import AwaitingCaller
from brokerd.sql.catalog import SqlCatalog
from brokerd.sql.compile.expr import Unit
from brokerd.sql.errors import Interrupted, SqlError
from brokerd.sql.session.disk_budget import DiskBudget
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.memory import SessionMemory
from brokerd.sql.session.transaction import SqlTransaction
from brokerd.sql.session.turns import Turns
from brokerd.sql.session.work import Work
from brokerd.sql.values.types import Type
from brokerd.tables.connection import Failure, NeedsThread, Row, TableConnection
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

if TYPE_CHECKING:
    from brokerd.sql.session.service import SqlService
    from brokerd.sql.session.storage import MemoryTable
    from brokerd.sql.statements.cursors import Cursor

T = TypeVar("T")
Columns = Sequence[tuple[str, Type]]

_MAX_SCRATCH = 64


class OutputSink(Protocol):
    """Where a session's output goes. A sink that is full may make the session wait."""

    async def rows(self, columns: Columns, rows: Sequence[Row]) -> None: ...

    async def say(self, kind: str, content: Any) -> None:
        """A "print", a "notice", a "count" of rows, or an "error"."""


@dataclass
class SessionSettings:
    """The settings that are restored when a procedure returns."""

    database: Database
    user: User | None  # None is the admin
    nocount: bool = False
    xact_abort: bool = False
    serializable: bool = False
    ansi_padding: bool = True

    def switch(self, options: list[str], is_on: bool) -> None:
        self.nocount = is_on if "NOCOUNT" in options else self.nocount
        self.xact_abort = is_on if "XACT_ABORT" in options else self.xact_abort
        self.serializable = is_on if "SERIALIZABLE" in options else self.serializable
        self.ansi_padding = is_on if "ANSI_PADDING" in options else self.ansi_padding


class SqlSession:
    def __init__(
        self, service: SqlService, tx: Transaction, output: OutputSink, shares_client_tx: bool
    ) -> None:
        """`tx` is the broker's side of `tran`. The session owns it, unless it is a client's."""
        self.service, self.runtime = service, service.runtime
        self.engine: Engine = service.runtime.engine
        self.tx, self.output, self.shares_client_tx = tx, output, shares_client_tx
        self.spid = service.new_spid()
        self.caller = AwaitingCaller(service.executor, tx)
        self.home, self.login = tx.database, tx.login
        self.application = self.host_name = ""
        self.settings: SessionSettings = SessionSettings(tx.database, tx.login)
        self.disk = DiskBudget(self.runtime.store.space)
        self.tran = SqlTransaction(self)
        self.frames: list[Frame] = []
        self.temporary: list[MemoryTable] = []
        self.cursors: dict[str, Cursor] = {}
        self.impersonated: list[User | None] = []  # the users to revert to
        self.handled: list[SqlError] = []  # the errors of the CATCH blocks that are running
        self.notices: dict[str, bool] = {}  # this batch's notices, and whether each has been sent
        self.has_notices = False
        self.context_info: bytes | None = None
        self.identity_insert: str | None = None
        self.row_count = self.error = self.fetch_status = 0
        self.identity: int | None = None
        self.tries = self.triggers = 0
        self.creates_databases = False
        self.reader: ActivatedReader | None = None  # if activation started the session
        self.is_interrupted = self.is_ended = False
        self.is_lost = False  # it has rolled back the client's transaction that it shares
        self.yield_at = 0.0
        self.turns = Turns(self)
        self.memory = SessionMemory(self, service.memory)
        self.work = Work(self)
        self._connection: TableConnection | None = None
        self._look_ups: dict[object, object] = {}
        self._sleeping: asyncio.Future[None] | None = None
        if not shares_client_tx:
            tx.owner = self

    @property
    def database(self) -> Database:
        return self.settings.database

    @property
    def connection(self) -> TableConnection:
        assert self._connection is not None
        return self._connection

    @property
    def in_function(self) -> bool:
        return self._connection is not None and self._connection.depth > 0

    def catalog(self, database: Database) -> SqlCatalog:
        tran = self.tran
        if tran.catalog is not None and tran.file and tran.file.database_id == database.id:
            return tran.catalog
        return self.service.catalog(database.id)

    def find_database(self, name: str | None) -> Database:
        if name is None:
            if self.database.dropped:
                raise SqlError(911, f"Database '{self.database.name}' was dropped. USE another.")
            return self.database
        found, user = self.database_named(name, creates=True), self.settings.user
        if user is not None and not (user.is_admin or found):
            raise SqlError(916, f"The {user} cannot access the database '{name}'.", severity=14)
        if found is None:
            raise SqlError(911, f"Database '{name}' does not exist.")
        return found

    def database_named(self, name: str, creates: bool = False) -> Database | None:
        """None if there is no such database, or if the user may not connect to it."""
        user = self.settings.user
        try:
            # A function may be on a query's thread, which cannot create a database.
            found = self.service.database_named(name, creates and not self.in_function)
        except errors.BrokerError:
            if user is None or user.is_admin:
                raise
            return None  # the error would name databases
        return found if found and permissions.may_connect(user, found) else None

    def temporary_table(self, name: str) -> MemoryTable | None:
        return next((t for t in reversed(self.temporary) if t.name.lower() == name.lower()), None)

    def may_define(self, database: Database) -> bool:
        return permissions.may_define(self.settings.user, database)

    def may_see_user(self, user: User) -> bool:
        return user is self.settings.user or permissions.may_monitor(self.settings.user)

    def notice(self, text: str) -> None:
        """Send a notice after the statement, once in a batch. This is safe within a query."""
        if text not in self.notices:
            self.notices[text], self.has_notices = False, True

    async def say_notices(self) -> None:
        unsaid = [text for text, is_said in self.notices.items() if not is_said]
        self.notices, self.has_notices = dict.fromkeys(self.notices, True), False
        for text in unsaid:
            await self.output.say("notice", text)

    # SQLite

    async def connect(self) -> TableConnection:
        if self._connection is None:
            self._connection = await self.service.lend_connection()
            self._connection.borrower = self.work
            self.check()
        return self._connection

    async def query(
        self, unit: Unit, sql: str, frame: Frame, held: list[Any] | None = None
    ) -> list[Any]:
        """`held` receives the nodes and rows that the result refers to."""
        connection = await self.connect()
        if self.tran.file is None and not self.in_function:
            self.disk.reset()
        for prepare in unit.preparations:
            await prepare(frame)
        outer, frame.held = frame.held, list(frame.held) if held is None else held
        kept, working = len(frame.held), self.memory.working

        def forget() -> None:
            del frame.held[kept:]
            self.memory.working = working

        try:
            return await connection.query(sql, unit.functions, frame, forget)
        finally:
            frame.held = outer
            self.end_look_ups()

    def end_look_ups(self) -> None:
        if self._look_ups and not self.in_function:
            self._look_ups.clear()

    def once_per_query(self, make: Callable[[SqlSession, Database], T], database: Database) -> T:
        """For a function that would otherwise list the database's objects for every row."""
        if not self.in_function:
            return make(self, database)
        key = make, database.id, self.settings.user and self.settings.user.id
        if key not in self._look_ups:
            self._look_ups[key] = make(self, database)
        return cast(T, self._look_ups[key])

    def on_loop(self, job: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """From a query's thread: run a coroutine on the event loop, and wait for its result."""
        if self.connection.is_on_loop:
            raise NeedsThread
        return asyncio.run_coroutine_threadsafe(job(), self.runtime.loop).result()

    # The engine

    def viewer(self, database: Database) -> Transaction:
        """A stand-in for `tx`, for a permission check or look-up that is not an operation."""
        seen = Transaction(database, login=self.settings.user)
        seen.overlay = self.tx.overlay
        return seen

    async def perform(self, op: ops.Operation, database: Database | None = None) -> Any:
        """Run an operation as the present user, and by default in the present database."""
        database, user = database or self.settings.database, self.settings.user
        return await self.atomically(lambda: self.caller.run(op, database, user))

    async def atomically(self, attempt: Callable[[], T]) -> T:
        """Run `attempt` in one step of the runtime. Raises Interrupted if the batch is stopped."""
        self.check()
        try:
            result = await self.caller.atomically(attempt)
        except errors.InternalError:
            if self.runtime.failure.done():
                raise Interrupted from None
            raise
        self.check()
        return result

    def run_own(self, op: ops.Operation) -> object:
        """Within a step: an operation that T-SQL decides on, and so needs no permission."""
        return self.service.executor.run_own(self.tx, op)

    async def rest(self, seconds: float) -> None:
        """Sleep, or return at once on an interrupt."""
        with suppress(Interrupted):
            await self.sleep(seconds)

    async def sleep(self, seconds: float) -> None:
        waiting = self._sleeping = self.runtime.loop.create_future()
        timer = self.runtime.loop.call_later(
            seconds, lambda: None if waiting.done() else waiting.set_result(None)
        )
        try:
            await waiting
        finally:
            self._sleeping = None
            timer.cancel()

    # Sharing the event loop, and stopping

    def check(self) -> None:
        if self.is_interrupted:
            raise Interrupted

    async def yield_if_due(self) -> None:
        """Once the time slice is used up, let the rest of the daemon have the event loop."""
        if time.perf_counter() <= self.yield_at:
            return
        if self.in_function:
            self.connection.check()
            return
        await self.turns.give_way()
        self.check()

    def interrupt(self) -> None:
        """Stop the batch. It can run no further operation."""
        self.is_interrupted, self.yield_at = True, 0.0
        if self._connection is not None:
            self._connection.stop()
        self.caller.interrupt(Interrupted())
        if self._sleeping is not None and not self._sleeping.done():
            self._sleeping.set_exception(Interrupted())

    def reset_for_next_batch(self) -> None:
        """Clear an interruption, and drop the scratch tables if they are many or space is short."""
        self.is_interrupted, self.tries = self.is_ended, 0
        if self._connection is not None:
            if self._connection.is_stopped and not self.is_ended:
                self._connection.resume()
            needs_space = self.disk.was_short and not self._connection.in_transaction
            if len(self._connection.scratch) > _MAX_SCRATCH or needs_space:
                self.disk.was_short &= not needs_space
                with suppress(Failure):  # closing the session tries again
                    self._connection.drop_scratch()

    def kill(self, error: errors.BrokerError) -> None:
        """The engine's way to end a transaction, within a step."""
        self.service.sessions[self](error)

    def end(self, failure: str | None) -> None:
        """Within a step: end the session. Call `close` once its batch has returned."""
        self.is_ended = True
        self.interrupt()
        self.tran.decide_now()
        if not self.shares_client_tx:
            self.run_own(Abort(failure))

    async def close(self) -> None:
        del self.service.sessions[self]
        self.memory.close()
        try:
            self.tran.abandon_tables()
        finally:
            if (connection := self._connection) is not None:
                self._connection = None
                await self.service.take_back(connection)

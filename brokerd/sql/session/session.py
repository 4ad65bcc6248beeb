"""A T-SQL session: its settings, its temporary objects, and its calls to the executor."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

from brokerd.engine import permissions
from brokerd.engine.core import Engine
from brokerd.engine.internal import Abort
from brokerd.engine.state.entries import Database
from brokerd.engine.state.monitors import ActivatedReader
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.users import User
from brokerd.runtime.executor import AwaitingCaller, LockTimeout
from brokerd.sql.catalog import SqlCatalog, Stored
from brokerd.sql.compile.expr import Unit
from brokerd.sql.errors import Interrupted, SqlError
from brokerd.sql.session.app_locks import Hold
from brokerd.sql.session.disk_budget import DiskBudget
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.memory import SessionMemory
from brokerd.sql.session.output import Link, NotificationRequest, Observer, OutputSink
from brokerd.sql.session.settings import SessionSettings
from brokerd.sql.session.transaction import SqlTransaction
from brokerd.sql.session.turns import Turns
from brokerd.sql.session.work import Work
from brokerd.tables.connection import Failure, NeedsThread, Spill, TableConnection
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

if TYPE_CHECKING:
    from brokerd.sql.session.service import SqlService
    from brokerd.sql.session.storage import MemoryTable
    from brokerd.sql.statements.cursors import Cursor

T = TypeVar("T")
_MAX_SCRATCH = 64
_UNOBSERVED = Observer()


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
        self.link: Link | None = None  # if a driver started the session
        self.observer = _UNOBSERVED
        self.started_at = self.last_batch_at = self.runtime.now()
        self.app_locks = Counter[Hold]()
        self.last_handle = 0  # of a prepared statement
        self.settings: SessionSettings = SessionSettings(tx.database, tx.login)
        self.disk = DiskBudget(self.runtime.store.space)
        self.tran = SqlTransaction(self)
        self.frames: list[Frame] = []
        self._clear_state()
        self.handled: list[SqlError] = []  # the errors of the CATCH blocks that are running
        self.notices: dict[str, bool] = {}  # this batch's notices, and whether each has been sent
        self.has_notices = False
        self.notification: NotificationRequest | None = None  # of the present request
        self.tries = self.triggers = 0
        self.creates_databases = False
        self.reader: ActivatedReader | None = None  # if activation started the session
        self.is_interrupted = self.is_ended = False
        self.has_fatal_error = False  # one of severity 20 or more, which ends the session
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

    def _clear_state(self) -> None:
        self.temporary: list[MemoryTable] = []
        self.procedures: dict[str, Stored] = {}  # the temporary ones, by name in lower case
        self.prepared: dict[int, tuple[str, str]] = {}  # by handle: a text and its parameters
        self.kept_size = 0  # the bytes of those two, and of `context`
        self.cursors: dict[str, Cursor] = {}
        self.impersonated: list[User | None] = []  # the users to revert to
        self.context_info: bytes | None = None
        self.context: dict[str, tuple[str | None, bool]] = {}  # each value, and if it is read-only
        self.row_count = self.error = self.fetch_status = self.cursor_rows = 0
        self.identity: int | None = None

    def reset(self, database: Database, keeps_transaction: bool) -> None:
        """Make it like a new session, for a pool's next user."""
        isolation = self.settings.isolation
        self.settings = SessionSettings(database, self.login)
        if keeps_transaction:
            self.settings.isolation = isolation
        else:
            self.tran.roll_back("The connection went back to its pool with the transaction open.")
        self.service.app_locks.release_all(self, ends_with_transaction=False)
        self._clear_state()

    def keep_text(self, size: int) -> None:
        """Count bytes that stay between batches, or with a negative size have gone."""
        self.memory.grow(max(size, 0))
        self.kept_size += size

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

    async def disconnect(self) -> None:
        """Give back the connection, and with it a thread. No table may be locked."""
        if (connection := self._connection) is not None:
            self._connection = None
            await self.service.take_back(connection)

    @property
    def can_disconnect(self) -> bool:
        return self._connection is not None and self.tran.file is None

    async def query(
        self,
        unit: Unit,
        sql: str,
        frame: Frame,
        held: list[Any] | None = None,
        spill: Spill | None = None,
    ) -> list[Any]:
        """`held` receives the nodes and rows that the result refers to.

        `spill` takes the leading parts of a long result, and then only the rest is returned.
        """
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
            return await connection.query(sql, unit.functions, frame, forget, spill)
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

    async def perform(
        self, op: ops.Operation, database: Database | None = None, is_timed: bool = False
    ) -> Any:
        """Run an operation as the present user, and by default in the present database."""
        database, user = database or self.settings.database, self.settings.user
        return await self.atomically(lambda: self.caller.run(op, database, user), is_timed)

    async def atomically(self, attempt: Callable[[], T], is_timed: bool = False) -> T:
        """Run `attempt` in one step of the runtime. Raises Interrupted if the batch is stopped.

        LOCK_TIMEOUT bounds its waits, unless it `is_timed` by a WAITFOR.
        """
        self.check()
        limit = self.settings.lock_timeout
        try:
            patience = None if limit < 0 or is_timed else limit / 1000
            result = await self.caller.atomically(attempt, patience)
        except LockTimeout:
            raise SqlError(1222, "Lock request time out period exceeded.") from None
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
        timer = self.runtime.loop.call_later(seconds, self.wake)
        try:
            await waiting
        finally:
            self._sleeping = None
            timer.cancel()

    @property
    def is_waiting(self) -> bool:
        return self._sleeping is not None or bool(self.tx.watched)

    def wake(self) -> None:
        """End a sleep early."""
        if self._sleeping is not None and not self._sleeping.done():
            self._sleeping.set_result(None)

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
        self.service.forget(self)
        self.memory.close()
        try:
            self.tran.abandon_tables()
        finally:
            await self.disconnect()

"""A T-SQL session: its settings, its temporary objects, and its way into the engine."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from brokerd.engine.operations import RULES
from brokerd.engine.rules import access
from brokerd.engine.rules.catalog import databases
from brokerd.engine.rules.transactions import transactions
from brokerd.engine.state.catalog import Database
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.users import User
from brokerd.engine.state.waits import Wait
from brokerd.runtime import faults
from brokerd.sql.compile.expr import Unit
from brokerd.sql.errors import Interrupted, SqlError
from brokerd.sql.run import entry
from brokerd.sql.run.catalog import Catalog
from brokerd.sql.run.frame import Frame
from brokerd.sql.run.room import Room
from brokerd.sql.run.work import Work
from brokerd.sql.values.types import Type
from brokerd.tables.workspace import Failure, NeedsThread, Row, Workspace
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

if TYPE_CHECKING:
    from brokerd.sql.run.cursors import Cursor
    from brokerd.sql.run.host import Host
    from brokerd.sql.run.storage import MemoryTable

T = TypeVar("T")
Columns = Sequence[tuple[str, Type]]

_TURN = 0.002  # seconds of statements before the rest of the daemon gets the loop
_MAX_SCRATCH = 64


class Listener(Protocol):
    """Where a session's output goes. It may make the session wait."""

    async def rows(self, columns: Columns, rows: Sequence[Row]) -> None: ...

    async def say(self, kind: str, content: Any) -> None:
        """A "print", a "notice", a "count" of rows, or an "error"."""


@dataclass
class Settings:
    """What a procedure's caller gets back as it was."""

    database: Database
    user: User | None  # None is the admin
    nocount: bool = False
    xact_abort: bool = False
    serializable: bool = False
    ansi_padding: bool = True


class Session:
    def __init__(self, host: Host, tx: Transaction, listener: Listener, is_guest: bool) -> None:
        """A guest works within a client's transaction. Any other session owns `tx`."""
        self.host, self.runtime, self.engine = host, host.runtime, host.runtime.engine
        self.tx, self.listener, self.is_guest = tx, listener, is_guest
        self.spid = host.new_spid()
        self.login = tx.user
        self.application = self.host_name = ""
        self.settings = Settings(tx.database, tx.user)
        self.room = Room(self.runtime.store.space)
        self.work = Work(self)
        self.frames: list[Frame] = []
        self.temporary: list[MemoryTable] = []
        self.cursors: dict[str, Cursor] = {}
        self.impersonated: list[User | None] = []  # the users to revert to
        self.handled: list[SqlError] = []  # by the CATCH blocks that are running
        self.notices: dict[str, bool] = {}  # the batch's, each with whether it has been said
        self.has_notices = False
        self.context_info: bytes | None = None
        self.identity_insert: str | None = None
        self.row_count = self.error = self.fetch_status = 0
        self.identity: int | None = None
        self.tries = self.triggers = 0
        self.creates_databases = False
        self.on_receive: Callable[[], None] | None = None
        self.is_interrupted = self.is_ended = False
        self.is_lost = False  # a guest has rolled its client's transaction back
        self.yield_at = 0.0
        self._workspace: Workspace | None = None
        self._waiting: asyncio.Future[Any] | None = None
        self._attempt: Callable[[], Any] | None = None
        self._op: ops.Operation | None = None  # what the attempt carries out
        if not is_guest:
            tx.owner = self

    @property
    def database(self) -> Database:
        return self.settings.database

    @property
    def open_workspace(self) -> Workspace:
        assert self._workspace is not None
        return self._workspace

    @property
    def in_function(self) -> bool:
        return self._workspace is not None and self._workspace.depth > 0

    def catalog(self, database: Database) -> Catalog:
        work = self.work
        if work.catalog is not None and work.file and work.file.database_id == database.id:
            return work.catalog
        return self.host.catalog(database.id)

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
        """None also if the user may not know of it."""
        user = self.settings.user
        try:
            # A function may be on a query's thread, which cannot create a database.
            found = self.host.database_named(name, creates and not self.in_function)
        except errors.BrokerError:
            if user is None or user.is_admin:
                raise
            return None  # the error would name databases
        return found if found and access.may_connect(user, found) else None

    def temporary_table(self, name: str) -> MemoryTable | None:
        return next((t for t in reversed(self.temporary) if t.name.lower() == name.lower()), None)

    def may_define(self, database: Database) -> bool:
        return access.may_define(self.settings.user, database)

    def may_see_user(self, user: User) -> bool:
        return user is self.settings.user or access.may_monitor(self.settings.user)

    def notice(self, text: str) -> None:
        """Said once in a batch, after the statement. Unlike the listener, a query may call this."""
        if text not in self.notices:
            self.notices[text], self.has_notices = False, True

    async def say_notices(self) -> None:
        unsaid = [text for text, is_said in self.notices.items() if not is_said]
        self.notices, self.has_notices = dict.fromkeys(self.notices, True), False
        for text in unsaid:
            await self.listener.say("notice", text)

    # SQLite

    async def workspace(self) -> Workspace:
        if self._workspace is None:
            self._workspace = await self.host.lend_workspace()
            self._workspace.watch = self.room.watch
            self.check()
        return self._workspace

    async def query(
        self, unit: Unit, sql: str, frame: Frame, held: list[Any] | None = None
    ) -> list[Any]:
        """`held` receives the nodes and rows that the result refers to."""
        workspace = await self.workspace()
        if self.work.file is None and not self.in_function:
            self.room.reset()
        for prepare in unit.preparations:
            await prepare(frame)
        outer, frame.held = frame.held, list(frame.held) if held is None else held
        try:
            return await workspace.query(sql, unit.functions, frame)
        finally:
            frame.held = outer

    def on_loop(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """From within a query: have the loop do something, and wait for it."""
        if self.open_workspace.is_on_loop:
            raise NeedsThread
        return asyncio.run_coroutine_threadsafe(work(), self.runtime.loop).result()

    # The engine

    def caller(self, database: Database) -> Transaction:
        """The transaction as a view should see it: in this database, as the present user."""
        seen = Transaction(database, user=self.settings.user)
        seen.overlay = self.tx.overlay
        return seen

    async def perform(
        self,
        op: ops.Operation,
        database: Database | None = None,
        rule: Callable[..., Any] | None = None,
    ) -> Any:
        """Run an operation by the engine's own rule, as the present user."""
        tx, engine, settings = self.tx, self.engine, self.settings
        entry.check_fields(op)

        def attempt() -> Any:
            home = tx.database, tx.user
            tx.database, tx.user = database or settings.database, settings.user
            try:
                if tx.database.dropped:
                    databases.check_dropped(tx, op)
                return (rule or RULES[type(op)])(engine, tx, op)
            finally:
                tx.database, tx.user = home

        return await self.wait_for(attempt, op)

    async def wait_for(self, attempt: Callable[[], Any], op: Any = None) -> Any:
        """Run it in a step, and again each time that it is woken, until it no longer waits."""
        self.check()
        tx, runtime = self.tx, self.runtime
        owner, tx.owner = tx.owner, self
        waiting = self._waiting = runtime.loop.create_future()
        self._attempt, self._op, timer = attempt, op, None
        try:
            runtime.step(self.resume)
            if not waiting.done():
                if runtime.failure.done():
                    raise Interrupted
                if timeout := getattr(op, "timeout", None):
                    timer = runtime.loop.call_later(
                        timeout + 0.002, runtime.step, self._time_out, op
                    )
            result = await waiting
            self.check()
            return result
        finally:
            self._waiting = self._attempt = self._op = None
            if tx.owner is self:
                tx.owner = owner
            if timer is not None:
                timer.cancel()

    def resume(self) -> None:
        if self._attempt is not None and self._waiting is not None and not self._waiting.done():
            try:
                self._waiting.set_result(self._attempt())
            except Wait:
                pass
            except errors.BrokerError as error:
                self._waiting.set_exception(error)
            except Exception as error:
                if faults.ends_daemon(self._op, error):
                    raise
                self._waiting.set_exception(faults.internal_error())

    def _time_out(self, op: ops.Receive) -> None:
        op.timeout = 0
        self.engine.waits.stop(self.tx)
        self.resume()

    async def sleep(self, seconds: float) -> None:
        waiting = self._waiting = self.runtime.loop.create_future()
        timer = self.runtime.loop.call_later(
            seconds, lambda: None if waiting.done() else waiting.set_result(None)
        )
        try:
            await waiting
        finally:
            self._waiting = None
            timer.cancel()

    # Taking turns, and stopping

    def check(self) -> None:
        if self.is_interrupted:
            raise Interrupted

    async def breathe(self) -> None:
        if self.in_function:
            self.open_workspace.check()
            return
        await asyncio.sleep(0)
        if self.runtime.is_saturated:
            await self.runtime.gate.passed()
        self.begin_turn()
        self.check()

    def begin_turn(self) -> None:
        """The rest of the daemon has just had the loop."""
        if not self.is_interrupted:
            self.yield_at = time.perf_counter() + _TURN

    def interrupt(self) -> None:
        """Stop the batch. From now on it cannot touch the engine."""
        self.is_interrupted, self.yield_at = True, 0.0
        if self._workspace is not None:
            self._workspace.is_stopped = True
        if self._waiting is not None and not self._waiting.done():
            self.engine.waits.stop(self.tx)
            self._waiting.set_exception(Interrupted())

    def carry_on(self) -> None:
        """After an interrupted batch."""
        self.is_interrupted, self.tries = self.is_ended, 0
        if self._workspace is not None:
            self._workspace.is_stopped = self.is_ended
            needs_space = self.room.was_short and not self._workspace.in_transaction
            if len(self._workspace.scratch) > _MAX_SCRATCH or needs_space:
                self.room.was_short &= not needs_space
                with suppress(Failure):  # they are dropped again when the session closes
                    self._workspace.drop_scratch()

    def kill(self, error: errors.BrokerError) -> None:
        """The engine's way to end a transaction, within a step."""
        self.host.killers[self](error)

    def end(self, failure: str | None) -> None:
        """Within a step. `close` must follow once the batch has returned."""
        self.is_ended = True
        self.interrupt()
        self.work.decide_now()
        if not self.is_guest:
            transactions.abort(self.engine, self.tx, failure)

    async def close(self) -> None:
        del self.host.killers[self]
        try:
            self.work.abandon_tables()
        finally:
            if (workspace := self._workspace) is not None:
                self._workspace = None
                await self.host.take_back(workspace)

"""A session's transaction: the broker's side and the tables' side, which commit as one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

from brokerd.engine.internal import (
    Abort,
    AwaitRemainder,
    JoinSends,
    LockTables,
    NoteCommit,
    NoteTableChanges,
    NoteTableCommits,
    PrepareTables,
    RollbackTo,
)
from brokerd.engine.state.entries import Database
from brokerd.engine.state.subscriptions import Occasion
from brokerd.engine.state.transaction import Take
from brokerd.runtime.replication import Deposed, Replication, TableCommit
from brokerd.sql.catalog import SqlCatalog, Stored, dump
from brokerd.sql.errors import TOO_LARGE, Ends, Interrupted, SqlError, unsupported
from brokerd.sqlite import faults, positions
from brokerd.tables.connection import Failure, TableConnection
from brokerd.tables.files import FOLDER, LastCommit, TableFile
from brokerd.tables.recording import Recording
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

if TYPE_CHECKING:
    from brokerd.sql.session.session import SqlSession

MAX_UNDO = 512 * 1024 * 1024

_UNDO_ENTRY = 512  # bytes, besides its rows
_COMMIT = ops.Commit()
_START = "start"
_LOCK_PATIENCE = 5.0  # seconds, for a file that another process has locked
_PAUSE_AFTER_SHORTAGE = 0.5


class RollbackPoint(NamedTuple):
    """A point to roll back to."""

    intents: int
    undo: int
    catalog: SqlCatalog | None
    savepoint: str | None  # None if no table had been written yet
    changed: dict[int, Occasion]


class SqlTransaction:
    def __init__(self, session: SqlSession) -> None:
        self._session, self._runtime, self._tx = session, session.runtime, session.tx
        self._marks = 0
        self.epoch = 0  # rises whenever a transaction ends
        self._decide: Callable[[], None] | None = None  # finishes the commit that is under way
        self.file: TableFile | None = None  # the file whose write lock it holds
        self._must_pause = False
        self._is_in_log = False  # a cluster's log has its commit, so nothing can undo it
        self._is_open = False  # it was begun, as against one that a statement has to itself
        self._reset()

    def _reset(self, is_committed: bool = False) -> None:
        if self._is_open:
            self._is_open = False
            self._note_end(is_committed)
        if self._session.app_locks:
            self._session.service.app_locks.release_all(self._session, ends_with_transaction=True)
        self.count: int = int(self._session.shares_client_tx)  # @@TRANCOUNT
        self.epoch += 1
        self.sent_to: set[str] = set()
        self.name: str | None = None
        self.is_doomed = False
        self.met_shortage = False  # if so, a rollback charges its messages no attempt
        self.savepoints: list[tuple[str, RollbackPoint]] = []
        #: What undoes each change to a temporary table, with the bytes held up to and with it.
        self._undo: list[tuple[Callable[[], object], int]] = []
        self.undo_size = 0
        self.catalog: SqlCatalog | None = None  # the catalog with its uncommitted definitions
        self.has_defined = False  # it has defined a broker object, which no rollback undoes
        self.changed: dict[int, Occasion] = {}  # by table, the first change, for its subscribers

    def begin(self, name: str | None = None) -> None:
        self.count += 1
        if self.count == 1:
            self.name, self._is_open = name, True
            self._session.observer.note_begin()

    def _note_end(self, is_committed: bool) -> None:
        session = self._session
        session.observer.note_end(is_committed)
        if session.settings.cursor_close_on_commit:
            for cursors in (session.cursors, *(frame.cursors for frame in session.frames)):
                for cursor in cursors.values():
                    if is_committed or not cursor.is_static:
                        cursor.close()

    def check_writable(self) -> None:
        if self.is_doomed:
            raise SqlError(
                3930, "The current transaction cannot be committed or changed. Roll it back."
            )

    async def lock(self, database: Database) -> None:
        if self._runtime.engine.locks.holders.get(database.tables_lock) is not self._tx:
            await self._session.perform(LockTables(), database)

    async def write_to(self, database: Database) -> TableConnection:
        self.check_writable()
        session = self._session
        connection = await session.connect()
        if self.file is not None:
            if self.file.database_id != database.id:
                raise unsupported("changing the tables of two databases in one transaction")
            return connection
        await self.lock(database)
        files = session.service.files
        file = files.by_database.get(database.id) or await files.create(database.id)
        await file.write_lock.acquire()  # a killed session may not have released it yet
        try:
            await self._begin(connection, database, file)
        except BaseException:
            file.write_lock.release()
            raise
        finally:
            file.lock_wait.end()
        session.disk.reset()
        self.file = file
        return connection

    async def _begin(
        self, connection: TableConnection, database: Database, file: TableFile
    ) -> None:
        """If another process has the file locked, wait here: SQLite's wait would stall the loop."""
        while True:
            self._session.check()
            if database.dropped:  # its file may be gone, and SQLite would make an empty one
                raise errors.UnknownDatabase(f"The {database} was dropped.")
            limit = self._runtime.engine.limits.max_transaction
            recording = Recording(file.alias, limit) if self._runtime.replication else None
            if connection.begin(file, _START, recording):
                return
            if file.lock_wait.seconds > _LOCK_PATIENCE:
                raise errors.DaemonBusy(
                    f"Another process holds the write lock of the tables of {database} "
                    f"({FOLDER}/{file.path.name}). End it or its transaction, and try again."
                )
            await file.lock_wait.pause()

    async def pause_after_shortage(self) -> None:
        """A reader that catches the error would otherwise take the same message again at once."""
        if self._must_pause:
            self._must_pause = False
            self._session.check()
            await self._session.sleep(_PAUSE_AFTER_SHORTAGE)

    def need_space(self, size: int) -> None:
        assert self.file is not None
        self._session.disk.need(size, self.file, self._session.connection)

    def define(self, database: Database, object_id: int, stored: Stored | None) -> None:
        """Store an object, or with None remove it."""
        assert self.file is not None
        connection, alias = self._session.connection, self.file.alias
        if stored is None:
            connection.execute(f"DELETE FROM {alias}.objects WHERE id = ?", (object_id,))
        else:
            old = self._session.catalog(database).by_id.get(object_id)
            if old is None or old.text != stored.text:
                self.need_space(len(dump(stored)))
            connection.execute(
                f"REPLACE INTO {alias}.objects VALUES (?, ?)", (object_id, dump(stored))
            )
        before = self._session.catalog(database).by_id.get(object_id)
        if before is not None and (stored is None or stored.layout != before.layout):
            self.changed[object_id] = Occasion("object", "alter" if stored else "drop")
        self.catalog = self._session.catalog(database).having(object_id, stored)

    def admit_undo(self, size: int) -> None:
        """Refuse a change to a temporary table whose old rows there is no room to keep."""
        if self.undo_size + size > MAX_UNDO:
            said = (
                "The old rows of temporary tables that this transaction keeps for a rollback are "
                f"over the limit of {MAX_UNDO >> 20} MiB. Commit sooner, or use a table variable."
            )
            raise SqlError(TOO_LARGE, said, Ends.BATCH)
        self._session.memory.grow(_UNDO_ENTRY)  # the rows are counted already

    def on_rollback(self, action: Callable[[], object], size: int = 0) -> None:
        """`size` is that of the rows that `action` keeps in memory."""
        self.undo_size += size + _UNDO_ENTRY
        self._undo.append((action, self.undo_size))

    def _undo_to(self, count: int) -> None:
        while len(self._undo) > count:
            self._undo.pop()[0]()
        self.undo_size = self._undo[-1][1] if self._undo else 0

    def mark(self) -> RollbackPoint:
        savepoint = None
        if self.file is not None:
            self._marks += 1
            savepoint = f"s{self._marks}"
            self._session.connection.execute(f"SAVEPOINT {savepoint}")
        return RollbackPoint(
            len(self._tx.intents), len(self._undo), self.catalog, savepoint, dict(self.changed)
        )

    def keep(self, mark: RollbackPoint) -> None:
        """Release a statement's rollback point, unless a later savepoint depends on it."""
        if mark.savepoint and not (
            self.savepoints and self._is_later(self.savepoints[-1][1], mark)
        ):
            self._session.connection.execute(f"RELEASE {mark.savepoint}")

    def return_to(self, mark: RollbackPoint) -> None:
        self.return_intents_to(mark.intents)
        self.return_tables_to(mark)

    def return_intents_to(self, count: int) -> None:
        if len(self._tx.intents) > count:
            self._runtime.call(self._session.run_own, RollbackTo(count))

    def return_tables_to(self, mark: RollbackPoint) -> None:
        self._undo_to(mark.undo)
        self.catalog, self.changed = mark.catalog, dict(mark.changed)
        if self.file is not None:
            self._session.connection.roll_back(mark.savepoint or _START)
        self.savepoints = [one for one in self.savepoints if not self._is_later(one[1], mark)]

    def roll_back(self, failure: str | None) -> None:
        """If `tx` is a client's, the client's session rolls the broker's side back."""
        if self._session.shares_client_tx:
            self._session.is_lost = True
        elif self._tx.locks or self._tx.intents:
            has_received = any(isinstance(intent, Take) for intent in self._tx.intents)
            reason = failure if has_received and not self.met_shortage else None
            self._must_pause = has_received and self.met_shortage
            self._runtime.step(self._session.run_own, Abort(reason))
        self.abandon_tables()

    def abandon_tables(self) -> None:
        if self._is_in_log:
            return
        try:
            if self.file is not None:
                self._session.connection.roll_back()
            self._undo_to(0)
        finally:
            self._leave()

    async def commit(self, op: ops.Commit = _COMMIT) -> list[str] | None:
        """Returns the broker's warnings."""
        self.check_writable()
        self._session.check()
        warnings = None
        if self.file is not None:
            try:
                await self._commit_both(self.file, op)
            except errors.BrokerError as error:
                raise SqlError(error.number, str(error), Ends.TRANSACTION) from None
        else:
            if len(self._tx.intents) > 1:
                self._runtime.call(self._session.run_own, JoinSends())
            if self._tx.locks:
                has_changes = bool(self._tx.intents)
                warnings = await self._end_messages(op, self._session.service.master)
                if has_changes:
                    self._session.turns.note_commit()
            self._reset(is_committed=True)
        if self._tx.remainder is not None:
            warnings = await self.await_remainder() or warnings
        return cast(list[str] | None, warnings)

    async def await_remainder(self) -> object:
        """Wait until a large commit or rollback has freed its locks. Returns a commit's warnings.

        A client's transaction waits in its own request instead.
        """
        if self._tx.remainder is None or self._session.shares_client_tx:
            return None
        return await self._session.perform(AwaitRemainder())

    async def _end_messages(
        self, op: ops.Commit | ops.Prepare, home: Database, then: Callable[[], None] = lambda: None
    ) -> object:
        """A large transaction takes many steps to store. An interrupt among them rolls it back.

        `then` is called in the last of those steps.
        """
        caller = self._session.caller

        def attempt() -> object:
            result = caller.run(op, home, None)
            then()
            return result

        try:
            return await caller.atomically(attempt)
        except Interrupted:
            if not self._session.is_ended:
                self.roll_back(None)
            raise

    def decide_now(self) -> None:
        """Within a step: finish a commit that is under way, so that its outcome is known."""
        if self._decide is not None:
            self._decide()

    async def _commit_both(self, file: TableFile, op: ops.Commit) -> None:
        """Prepare the broker's side, commit the tables, and settle the broker's side to match."""
        engine, replication = self._runtime.engine, self._runtime.replication
        connection, client = self._session.connection, self._tx.client
        is_prepared = bool(self._tx.intents) or replication is not None
        client_id = client.id if client is not None and op.number is not None else None
        shared = file.last_commit.shared + is_prepared
        last = LastCommit(engine.new_uuid(), client_id, op.slot, op.number or 0, shared)
        if not connection.in_transaction:
            raise errors.DiskFull("The tables' transaction was lost, as when the disk is full.")
        connection.execute(
            f"UPDATE {file.alias}.commits SET marker=?, client=?, slot=?, number=?, shared=?", last
        )
        database = engine.catalog.get(Database, file.database_id)
        home = self._session.home if self._session.shares_client_tx else database
        if database is None or database.dropped or home is None or home.dropped:
            raise errors.UnknownDatabase("The transaction's database was dropped.")
        assert last.marker is not None
        prepare = PrepareTables(marker=last.marker, table=file.identity) if is_prepared else None
        if replication is not None and prepare is not None:
            await self._decide_by_log(replication, file, last, prepare, home)
        else:
            await self._decide_by_file(file, last, prepare, home)
        self._leave(is_committed=True)
        self._session.turns.note_commit()
        if is_prepared:  # not yielding lets this Settle share a sync with the next Prepare
            self._session.turns.begin()

    async def _decide_by_file(
        self, file: TableFile, last: LastCommit, prepare: ops.Prepare | None, home: Database
    ) -> None:
        """The file's commit decides, once the prepare is on disk."""
        runtime, connection = self._runtime, self._session.connection
        has_begun, outcome = False, []

        def decide() -> None:
            self._decide = None
            failure = connection.finish_commit() if has_begun else None
            if failure is not None and not faults.left_no_commit(failure):
                runtime.fail(failure)  # no one knows what the disk holds, until a restart
                return
            outcome.append(has_begun and failure is None)
            self._settle(file, last, prepare, outcome[0])
            if outcome[0]:
                self._note_for_client(last)

        def await_decision() -> None:
            self._decide = decide

        if prepare is None:
            await_decision()
        else:
            await self._end_messages(prepare, home, await_decision)
        if runtime.engine.changes.newest > runtime.engine.changes.durable:
            await runtime.gate.passed()
        async with self._session.service.files.committing():
            if self._decide is not None:
                has_begun = True
                await connection.commit(file)
                runtime.step(self.decide_now)
        if outcome != [True]:
            if not has_begun:
                raise Interrupted
            self.met_shortage = True
            raise errors.DiskFull(
                "The daemon's disk is full, so nothing was committed. Free some space."
            )

    async def _decide_by_log(
        self,
        replication: Replication,
        file: TableFile,
        last: LastCommit,
        prepare: ops.Prepare,
        home: Database,
    ) -> None:
        """The record that holds both the rows and the prepare decides. The file only follows."""
        connection, is_settled = self._session.connection, asyncio.Event()

        def join() -> None:
            recording, connection.recording = connection.recording, None
            assert recording is not None
            naming = f"UPDATE {file.alias}.commits SET identity = ?"  # for a node that makes it
            statements = recording.finish(naming, (file.identity,))
            replication.join(TableCommit(file.database_id, statements, finish))
            self._note_for_client(last)
            self._is_in_log = True

        async def finish(position: positions.Position) -> None:
            try:
                for statement in positions.noting(file.alias, {positions.OWN: position}):
                    connection.execute(*statement)
                await connection.commit(file)
                if failure := connection.finish_commit():
                    raise failure
            except Failure as error:
                raise Deposed(f"{FOLDER}/{file.path.name} cannot be written: {error}") from error
            self._runtime.step(self._settle, file, last, prepare, True)
            is_settled.set()

        async with self._session.service.files.committing():
            await self._end_messages(prepare, home, join)
            await is_settled.wait()
        self._is_in_log = False

    def _settle(
        self, file: TableFile, last: LastCommit, prepare: ops.Prepare | None, is_committed: bool
    ) -> None:
        run = self._session.run_own
        if prepare is not None:
            run(
                ops.Settle(
                    marker=prepare.marker, table=prepare.table, commit=is_committed, own=True
                )
            )
        elif is_committed:
            run(_COMMIT)
        if is_committed:
            file.last_commit = last
            run(NoteTableCommits(file.database_id, last.shared))
            if self._runtime.engine.subscriptions.by_table:
                run(NoteTableChanges(file.database_id, self.changed))
            if self.catalog is not None:
                self._session.service.publish(file.database_id, self.catalog)

    def _note_for_client(self, last: LastCommit) -> None:
        if last.client is not None and self._tx.client is not None:
            self._session.run_own(NoteCommit(self._tx.client, last.slot, last.number))

    def _leave(self, is_committed: bool = False) -> None:
        if self.file is not None:
            self.file.write_lock.release()
            self._runtime.disk.trim_log(self.file)
            if self.met_shortage:
                self._session.disk.after_shortage()
            self.file = None
        self._reset(is_committed)

    @staticmethod
    def _is_later(one: RollbackPoint, other: RollbackPoint) -> bool:
        def place(mark: RollbackPoint) -> tuple[int, int, int]:
            return int((mark.savepoint or "s0")[1:]), mark.intents, mark.undo

        return place(one) > place(other)

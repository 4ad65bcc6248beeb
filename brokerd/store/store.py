"""The store's connections. One does every write and checkpoint; two others only read."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import aiosqlite

from brokerd.engine.state.changes import Batch
from brokerd.engine.state.entries import Entry
from brokerd.sqlite import connections, faults, pages, positions, syncs, version
from brokerd.sqlite.lock_wait import LockWait
from brokerd.sqlite.positions import Position
from brokerd.store import check, codec, files, journal
from brokerd.store.errors import Damaged
from brokerd.store.files import StoreError, membership_refusal
from brokerd.store.headroom import Headroom
from brokerd.store.reader import RowReader
from brokerd.store.scanner import Scanner
from brokerd.store.space import Space
from brokerd.store.statements import Statements, in_order, statements_for
from brokerd.sync_time import SyncTime

log = logging.getLogger("brokerd")

T = TypeVar("T")

# With temporary data in memory, an open store never needs another file descriptor.
_NO_TEMPORARY_FILES = "PRAGMA temp_store = MEMORY;"
_PRAGMAS = f"""
    {syncs.DURABLE}
    {_NO_TEMPORARY_FILES}
    PRAGMA journal_mode = WAL;
    PRAGMA secure_delete = OFF;
    PRAGMA cache_size = -32768;
    PRAGMA journal_size_limit = 67108864;
"""

_LARGE_BATCH = 2 * 1024 * 1024
_SLICE_SIZE = 512 * 1024
_ROW_WEIGHT = 512
_FULL_DISK_PAUSE = 0.25
_LOCK_WAIT_AT_STOP = 5.0


def is_damage(error: BaseException) -> bool:
    return isinstance(error, Damaged) or faults.is_corrupt(error)


def is_fatal(error: BaseException) -> bool:
    """Whether the daemon must stop. Any other fault fails only the work that met it."""
    return is_damage(error) or faults.is_fatal(error)


class _Connection(sqlite3.Connection):
    commit_time = 0.0  # seconds in the last commit, without the round trip to the thread

    def commit(self) -> None:
        started = time.perf_counter()
        super().commit()
        self.commit_time = time.perf_counter() - started


class Store:
    def __init__(
        self, path: Path, db: aiosqlite.Connection, raw: _Connection, space: Space
    ) -> None:
        self.path, self.space = path, space
        self._sync_time = SyncTime()  # of the journal's commits
        self._headroom = Headroom(path, space)
        self.is_closing = False  # a closing store does not wait for disk space
        self.was_full = False  # since the runtime last looked at the disk
        self.lock_wait = LockWait(path)
        self._deferred: list[Statements] = []
        self._deferred_through = Position(0, b"")
        self._db = db
        self._raw = raw  # the same connection; the loop leaves it alone while the thread has it
        # Each commit empties other connections' page caches, so the spare reads only during writes.
        self.rows, self._spare = RowReader(raw), _connect_reader(path)
        self._scanner = Scanner(_connect_reader(path))
        self._scanning = ThreadPoolExecutor(1, "brokerd-views")
        self._count_free_pages()

    @classmethod
    async def open(
        cls, path: Path, disk_reserve: int, is_logged: bool = False
    ) -> tuple[Self, list[Entry]]:
        """Open, recover or create the store, and load the entries.

        If a cluster's log makes the batches durable, the node has checked the files as a standby.
        """
        if fault := version.find_fault():
            raise StoreError(fault)
        db = None
        try:
            space = Space(path.parent, disk_reserve)
            files.create_if_missing(path)
            if not is_logged:
                check.refuse_if_damaged(path)
            files.upgrade(path)
            db, raw = await connections.connect(_Connection, path)
            await db.executescript(_PRAGMAS)
            if is_logged:
                raw.execute("PRAGMA synchronous = NORMAL")
            elif positions.read(raw):
                raise StoreError(membership_refusal(path.parent))
            await db.executescript(f"PRAGMA wal_autocheckpoint = {space.log_size // 4096 + 1}")
            raw.execute("BEGIN IMMEDIATE")
            journal.replay(raw)
            raw.commit()
            # A crash may have left commits that the kernel has and the disk has not.
            await db.executescript("PRAGMA wal_checkpoint(TRUNCATE)")
            raw.execute("PRAGMA busy_timeout = 0")  # SQLite's own wait would stall the loop
            store = cls(path, db, raw, space)
            return store, store.rows.entries()
        except BaseException as error:
            if db is not None:
                await db.close()  # or its thread would keep the process alive
            if not isinstance(error, sqlite3.Error | OSError | ValueError):
                raise
            raise StoreError(faults.cannot_open(path, error)) from error

    async def write(
        self,
        batch: Batch,
        statements: Statements | None = None,
        notes: dict[int, Position | None] | None = None,
    ) -> None:
        """Returns once the batch is on disk. It is copied before the first await.

        A cluster's primary has copied it already, and gives `notes` of its position in the log.

        Statements run on the loop, because a thread would fight it for the interpreter row by
        row. Very large rows and syncs go to the thread, except a journal's sync on a quick disk.
        """
        raw, pause = self._raw, 0.0
        statements = statements or statements_for(batch, batch.is_fold)
        self.rows.db = self._spare
        while True:
            try:
                raw.execute("BEGIN IMMEDIATE")
                if notes is not None:
                    positions.note(raw, notes)
                if batch.is_fold:
                    await self._fold(statements, is_large=batch.size >= _LARGE_BATCH)
                    break
                for one in (*self._deferred, statements):
                    journal.append(raw, one)
                if self._sync_time.is_quick:
                    raw.commit()
                else:
                    await self._db.commit()
                self._sync_time.note(raw.commit_time)
                self._headroom.note_commit()
                break
            except sqlite3.OperationalError as error:
                if faults.is_locked(error) and not self._has_waited_enough:
                    self._roll_back()
                    await self.lock_wait.pause()
                elif faults.is_full(error) and not (pause and self.is_closing):
                    await self._make_room(pause)
                    pause = _FULL_DISK_PAUSE
                else:  # the state of the file is unknown, so the daemon must stop
                    raise
        self.lock_wait.end()
        self.rows.db = raw
        self._deferred.clear()
        if batch.is_fold:
            self._count_free_pages()

    def defer(self, statements: Statements, position: Position) -> None:
        """A cluster's log has this batch. The next fold usually makes writing it needless."""
        self._deferred.append(statements)
        self._deferred_through = position

    def save_deferred(self) -> None:
        """As a primary steps down. If the log has lost its end, no other copy may be left."""
        if self._deferred and self.rows.db is self._raw:  # or else a write is under way
            with suppress(sqlite3.Error):
                self._raw.execute("BEGIN IMMEDIATE")
                positions.note(self._raw, {positions.OWN: self._deferred_through})
                while self._deferred:
                    journal.append(self._raw, self._deferred.pop(0))
                self._raw.execute("COMMIT")

    async def shrink(self, slack: int) -> bool:
        """Return a slice of the free pages beyond `slack` bytes to the disk. False if done.

        Call it between writes. It gives way to a reader that holds up checkpoints, as the log
        would only grow.
        """
        self.rows.db = self._spare
        try:
            (outcome,) = await self._db.execute_fetchall(pages.checkpoint(slack))
            if script := self.free_pages.next_slice(outcome, slack):
                await self._db.executescript(script)
            goes_on = script is not None
        except sqlite3.Error as error:
            goes_on = pages.abandon_slice(self._raw, error, self.space.release)
        self.rows.db = self._raw
        self._count_free_pages()
        return goes_on

    def note_damage(self) -> None:
        """Have the next start look at all of the store before it writes to it."""
        with suppress(OSError):
            check.suspect_marker(self.path).touch(mode=0o600)

    async def scan(self, scan: Callable[[Scanner], T]) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._scanning, self._scanner.in_snapshot, scan)

    async def close(self) -> None:
        self._scanning.shutdown(cancel_futures=True)
        self._scanner.db.close()
        self._spare.close()
        await self._db.close()
        self.space.release()

    @property
    def _has_waited_enough(self) -> bool:
        return self.is_closing and self.lock_wait.seconds > _LOCK_WAIT_AT_STOP

    def _count_free_pages(self) -> None:
        self.free_pages = pages.free_pages(self._raw)
        self.space.reusable = self.free_pages.size

    def _roll_back(self) -> None:
        if self._raw.in_transaction:
            self._raw.execute("ROLLBACK")

    async def _make_room(self, pause: float) -> None:
        if not pause:
            log.warning(
                "The disk is full. Using the space that was set aside, or waiting for more."
            )
        self.was_full = True
        self._roll_back()
        self.space.release()
        await asyncio.sleep(pause)
        try:
            await self._db.executescript("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.OperationalError as error:
            if not (faults.is_full(error) or faults.is_locked(error)):
                raise

    async def _fold(self, statements: Statements, is_large: bool) -> None:
        self._raw.execute(journal.CLEAR)
        for sql, rows in in_order(statements):
            if is_large:
                await self._write_in_slices(sql, rows)
            else:
                self._raw.executemany(sql, rows)
        await self._db.commit()

    async def _write_in_slices(self, sql: str, rows: list[codec.Row]) -> None:
        start = size = 0
        for index, row in enumerate(rows):
            weight = _ROW_WEIGHT + (len(row[-1]) if type(row[-1]) is bytes else 0)
            size += weight
            if size >= _SLICE_SIZE:
                if weight >= _SLICE_SIZE:
                    self._raw.executemany(sql, rows[start:index])
                    await self._db.execute(sql, row)
                else:
                    self._raw.executemany(sql, rows[start : index + 1])
                    await asyncio.sleep(0)
                start, size = index + 1, 0
        self._raw.executemany(sql, rows[start:])


def _connect_reader(path: Path) -> sqlite3.Connection:
    """SQLite opens the log at the first query, and later there may be no descriptor for it."""
    db = files.connect_read_only(path)
    db.executescript(f"{_NO_TEMPORARY_FILES} SELECT count(*) FROM sqlite_master")
    return db

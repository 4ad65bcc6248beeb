"""A session's connection: the table files that it has attached, and its scratch tables.

Writes go by row id, so they are bounded and run on the loop. A query starts there too, since
most are quick. One that takes over a few milliseconds is run again on aiosqlite's thread.
"""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import aiosqlite

from brokerd.sqlite import connections, faults
from brokerd.tables import collations
from brokerd.tables.files import SMALL_LOG, TableFile

Row = Sequence[Any]
Functions = Sequence[Callable[..., Any]]
Failure, Duplicate = sqlite3.Error, sqlite3.IntegrityError

MAX_RESULT = 256 * 1024 * 1024

_TIME_ON_LOOP = 0.004
_SLICE, _SLICE_SIZE = 256, 1024 * 1024  # rows and bytes
_MAX_ATTACHED = 10
_LARGE_VALUE = 32 * 1024  # no row has enough smaller ones to pass MAX_RESULT
# These versions' automatic indexes can miss rows that only a collation makes equal.
_MISJUDGES_COLLATIONS = (3, 38) <= sqlite3.sqlite_version_info < (3, 42)


class NeedsThread(Exception):
    """The query cannot go on on the event loop, and must be run again on the thread."""


class Stopped(Exception):
    pass


class ResultTooLarge(Exception):
    pass


def weigh(row: Row) -> int:
    weight = 64 + 32 * len(row)
    for value in row:
        if type(value) is str or type(value) is bytes:
            weight += 16 + len(value)
    return weight


def check_width(row: Row) -> int:
    """Weigh a row before it is copied: its values may still all be one shared string."""
    if (weight := weigh(row)) > MAX_RESULT:
        raise ResultTooLarge
    return weight


def stored_size(row: Row) -> int:
    """About what a row takes in a file, where a character may be several bytes."""
    texts = (value for value in row if type(value) is str and not value.isascii())
    return weigh(row) + 2 * sum(map(len, texts))


def slices(rows: Sequence[Row]) -> Iterator[tuple[Sequence[Row], int]]:
    """Parts that are quick to write, each with its stored size."""
    start = size = 0
    for stop, row in enumerate(rows, 1):
        if (more := stored_size(row)) > MAX_RESULT:
            check_width(row)
        size += more
        if size >= _SLICE_SIZE or stop - start == _SLICE or stop == len(rows):
            yield rows[start:stop], size
            start, size = stop, 0


class _Connection(sqlite3.Connection):
    """Two threads may both call `commit`. The first commits, and the other waits for it."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._committing = threading.Lock()
        self.to_commit: TableFile | None = None
        self.commit_failure: sqlite3.Error | None = None

    def commit(self) -> None:
        with self._committing:
            if (file := self.to_commit) is not None:
                self.to_commit, started = None, time.perf_counter()
                try:
                    super().commit()
                    file.sync_time.note(time.perf_counter() - started)
                except sqlite3.Error as error:
                    self.commit_failure = error


class TableConnection:
    """In a query, `pure(n, ...)` and `impure(n, ...)` call its function n with the context, and
    the aggregate `gather(n, ...)` calls it with the context and all the rows.
    """

    def __init__(self, db: aiosqlite.Connection, raw: _Connection) -> None:
        self._db, self._raw = db, raw  # one connection, used by one thread at a time
        #: The attached files, least recently used first, and whether each is set up for writing.
        self._attached: dict[str, bool] = {}
        #: For each scratch table, the table that it is a copy of. A rollback resets that to None.
        self.scratch: dict[str, object] = {}
        self.is_stopped = False
        #: Called during long work, which it may stop by raising.
        self.watch: Callable[[], None] = lambda: None
        self._is_watched = False
        self.depth = 0  # how many queries are running; a function may nest one in another
        self._deadline: float | None = None  # when a query must leave the loop; None on the thread
        self._functions: Functions = ()
        self._context: Any = None
        self._error: BaseException | None = None
        self._job: Callable[[], None] = lambda: None
        self._room = MAX_RESULT
        self._large: dict[int, int] = {}  # by function, the size of a result that SQLite holds
        collations.install(raw)
        raw.create_function("pure", -1, self._call, deterministic=True)
        raw.create_function("impure", -1, self._call)
        raw.create_function("job", 0, lambda: self._job())
        raw.create_aggregate("gather", -1, lambda: _Gatherer(self))
        raw.set_progress_handler(self._should_stop, 2000)
        raw.execute(f"PRAGMA automatic_index = {not _MISJUDGES_COLLATIONS}")
        raw.executescript("PRAGMA fullfsync = ON; PRAGMA secure_delete = OFF")

    @classmethod
    async def open(cls) -> Self:
        try:  # with no time-out, since waiting for a lock would stall the loop
            db, raw = await connections.connect(_Connection, ":memory:", timeout=0)
        except RuntimeError as error:  # its thread could not be started
            raise MemoryError from error
        return cls(db, raw)

    async def close(self) -> None:
        self.is_stopped = True
        await self._db.close()

    @property
    def in_transaction(self) -> bool:
        return self._raw.in_transaction

    @property
    def changes(self) -> int:
        return self._raw.total_changes

    @property
    def is_on_loop(self) -> bool:
        return self._deadline is not None or not self.depth

    def attach(self, alias: str, path: Path) -> None:
        if alias not in self._attached:
            if len(self._attached) >= _MAX_ATTACHED:
                oldest = next(iter(self._attached))
                self.execute(f"DETACH {oldest}")
                del self._attached[oldest]
            self.execute(f"ATTACH ? AS {alias}", (str(path),))
        self._attached[alias] = self._attached.pop(alias, False)

    def begin(self, file: TableFile, savepoint: str) -> bool:
        """Take the file's write lock, unless another process has it."""
        self._set_up_to_write(file)
        self.execute("BEGIN")  # IMMEDIATE would lock every attached file
        try:
            self.execute(f"DELETE FROM {file.alias}.commits WHERE 0")
            self.execute(f"SAVEPOINT {savepoint}")
        except BaseException as error:
            self.roll_back()
            if not faults.is_locked(error):
                raise
        return self.in_transaction

    def _set_up_to_write(self, file: TableFile) -> None:
        alias = file.alias
        self.attach(alias, file.path)
        if not self._attached[alias]:  # unlike ATTACH, these cannot run within a transaction
            self.execute(f"PRAGMA {alias}.synchronous = FULL")
            self.execute(f"PRAGMA {alias}.journal_size_limit = {SMALL_LOG}")
            self._attached[alias] = True

    def execute(self, sql: str, values: Row = ()) -> list[Any]:
        """A bounded statement, which is never interrupted: that would end the transaction."""
        depth, self.depth = self.depth, 0
        try:
            return self._raw.execute(sql, values).fetchall()
        finally:
            self.depth = depth

    async def execute_slowly(self, sql: str) -> None:
        """Run a long statement on the thread. If `watch` stops it, the transaction is lost."""
        self._is_watched = True
        try:
            await self._db.execute_fetchall(sql)
        except sqlite3.Error as failure:
            error, self._error = self._error, None
            raise error or failure from None
        finally:
            self._is_watched = False

    async def write(
        self, sql: str, rows: Sequence[Row], admit: Callable[[int], None] | None = None
    ) -> None:
        """`admit` is told the size of each part before it is written, and may refuse it."""
        for number, (part, size) in enumerate(slices(rows)):
            if number and not self.depth:
                await asyncio.sleep(0)
            if admit is not None:
                admit(size)
            elif number or size >= _SLICE_SIZE:
                self.watch()
            depth, self.depth = self.depth, 0
            try:
                self._raw.executemany(sql, part)
            finally:
                self.depth = depth

    def free_size(self, file: TableFile) -> int:
        """The bytes of the file's free pages, with those that this transaction has freed."""
        return self._size(file.alias, "freelist_count")

    def _size(self, alias: str, pages: str) -> int:
        ((number,),) = self.execute(f"PRAGMA {alias}.{pages}")
        ((size,),) = self.execute(f"PRAGMA {alias}.page_size")
        return int(number * size)

    def roll_back(self, savepoint: str | None = None) -> None:
        if self._raw.in_transaction:
            self.scratch = dict.fromkeys(self.scratch)
            self.execute(f"ROLLBACK TO {savepoint}" if savepoint else "ROLLBACK")

    def drop_scratch(self) -> None:
        """Outside a transaction, this also returns a large temporary file to the disk."""
        if (
            self.scratch
            and not self.in_transaction
            and self._size("temp", "page_count") > _SLICE_SIZE
        ):
            self._raw.executescript("PRAGMA temp_store = FILE; PRAGMA temp_store = DEFAULT")
            self.scratch = {}  # a change of that setting deletes the file
        for name in self.scratch:
            self.execute(f"DROP TABLE IF EXISTS {name}")
        self.scratch = {}

    async def commit(self, file: TableFile) -> None:
        """Commit on the thread if that may be slow. `finish_commit` must follow in any case."""
        self._raw.to_commit = file
        if not file.commits_quickly:
            await self._db.commit()

    def finish_commit(self) -> sqlite3.Error | None:
        """Commit, or wait for the thread's commit. Returns the error, if the commit failed."""
        self._raw.commit()
        failure, self._raw.commit_failure = self._raw.commit_failure, None
        return failure

    async def query(self, sql: str, functions: Functions, context: Any) -> list[Any]:
        if self.depth:
            return self._query(sql, functions, context)
        try:
            self._deadline, self._room = time.perf_counter() + _TIME_ON_LOOP, MAX_RESULT
            return self._query(sql, functions, context)
        except NeedsThread:
            self._deadline, self._room = None, MAX_RESULT
        found: list[Any] = []
        await self._on_thread(lambda: found.extend(self._query(sql, functions, context)))
        return found

    def check(self) -> None:
        """Raises if the query must stop or move to the thread. Long functions call this often."""
        if self.is_stopped:
            raise Stopped
        if self._deadline is None:
            self.watch()
        elif time.perf_counter() > self._deadline:
            raise NeedsThread

    def hold(self, row: Row) -> int:
        """Count a row that the query keeps in memory."""
        weight = weigh(row)
        self._room -= weight
        if self._room < 0:
            raise ResultTooLarge
        return weight

    async def _on_thread(self, job: Callable[[], object]) -> None:
        """aiosqlite's thread runs only statements, so a statement calls the job."""
        failures: list[Exception] = []

        def run() -> None:
            try:
                job()
            except Exception as error:
                failures.append(error)

        self._job = run
        await self._db.execute_fetchall("SELECT job()")
        if failures:
            raise failures[0]

    def _query(self, sql: str, functions: Functions, context: Any) -> list[Any]:
        outer = self._functions, self._context, self._large
        self._functions, self._context, self._large = functions, context, {}
        self.depth += 1
        room, rows = self._room, []
        try:
            with closing(self._raw.execute(sql)) as cursor:
                for row in cursor:
                    self.hold(row)
                    self.check()
                    rows.append(row)
            return rows
        except (sqlite3.Error, MemoryError):
            error, self._error = self._error, None
            if error is None:
                raise
            raise error from None
        finally:
            self._functions, self._context, self._large = outer
            self._room = room
            self.depth -= 1

    def _guard(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Call `action`, and keep its exception, which sqlite3 would replace with its own."""
        try:
            self.check()
            return action(*arguments)
        except Exception as error:
            self._error = self._error or error
            raise

    def _call(self, number: int, *values: Any) -> Any:
        value = self._guard(self._functions[number], self._context, *values)
        if (type(value) is str or type(value) is bytes) and len(value) > _LARGE_VALUE:
            self._guard(self._note_large, number, len(value))
        return value

    def _note_large(self, number: int, size: int) -> None:
        """SQLite copies each result, so a row that is too wide is refused while it is built."""
        self._large[number] = size
        if sum(self._large.values()) > MAX_RESULT:
            raise ResultTooLarge

    def _should_stop(self) -> bool:
        try:
            if self.depth:
                self._guard(bool)
            elif self._is_watched:
                self.watch()
        except Exception as error:
            self._error = self._error or error
            return True
        return False


class _Gatherer:
    def __init__(self, connection: TableConnection) -> None:
        self._connection = connection
        self._rows: list[Row] = []
        self._number = self._weight = 0

    def step(self, number: int, *row: Any) -> None:
        self._weight += self._connection._guard(self._connection.hold, row)
        self._number = number
        self._rows.append(row)

    def finalize(self) -> Any:
        self._connection._room += self._weight
        is_abandoned = self._connection._error is not None
        return None if is_abandoned else self._connection._call(self._number, self._rows)

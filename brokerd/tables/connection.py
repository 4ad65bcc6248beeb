"""A session's connection: the table files that it has attached, and its scratch tables.

Writes go by row id, so they are bounded and run on the loop. A query starts there too, since
most are quick. One that takes over a few milliseconds is run again on aiosqlite's thread.
"""

import math
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import aiosqlite

from brokerd.sqlite import connections, faults
from brokerd.tables import collations, expansion
from brokerd.tables.files import SMALL_LOG, TableFile
from brokerd.tables.pace import SLICE
from brokerd.tables.recording import Recording
from brokerd.tables.rows import MAX_RESULT, SLICE_SIZE, ResultTooLarge, Row, slices, weigh

T = TypeVar("T")
Functions = Sequence[Callable[..., Any]]
#: Takes a part of a result, on the thread, and returns once it has room for more.
Spill = Callable[[list[Row]], None]
Failure, Duplicate = sqlite3.Error, sqlite3.IntegrityError

MAX_HELD = 1_000_000  # rows that a statement takes from APPLY, nodes() or EXEC
MAX_SQL = 16 * 1024 * 1024  # characters of a query, once SQLite has expanded it

_TIME_ON_LOOP = 0.004
_SPILL_SIZE = 128 * 1024
_MAX_ATTACHED = 10
_LONG_SQL = 64 * 1024  # characters; nothing interrupts SQLite while it compiles them
_UNCACHED_SQL = 256 * 1024  # characters
_CACHED_STATEMENTS = 128  # sqlite3's default
_PER_CHARACTER = 24  # bytes that SQLite takes to compile a query
_LONG_TEXT = 2048  # characters in a comparison
_COMPARISONS_PER_CHECK = 64
_LARGE_VALUE = 32 * 1024  # no row has enough smaller ones to pass MAX_RESULT
# These versions' automatic indexes can miss rows that only a collation makes equal.
_MISJUDGES_COLLATIONS = (3, 38) <= sqlite3.sqlite_version_info < (3, 42)


class NeedsThread(Exception):
    """The query cannot go on on the event loop, and must be run again on the thread."""


class Stopped(Exception):
    pass


class QueryTooLarge(Exception):
    pass


class Borrower(Protocol):
    """What a connection needs of the session that has it."""

    def watch(self) -> None:
        """Called during long work, which it may stop by raising."""

    def rest_after(self, spent: float) -> float:
        """The seconds that the thread must rest after a slice of work."""

    def give_way(self) -> Awaitable[None]:
        """Called between the parts of a write on the event loop."""

    def keep(self, size: int) -> None:
        """Count bytes that a query holds, or with a negative size has let go. It may refuse."""

    def compare(self, collation: str, left: str, right: str) -> int:
        """Compare long texts for a query."""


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
        self.recording: Recording | None = None  # of the open transaction, in a cluster
        self.is_stopped = False
        self._woken = threading.Event()  # ends the thread's rest
        self.borrower: Borrower  # set while it is lent
        self._slice_ends = self._slice_began = 0.0  # by the clock, and in the thread's CPU time
        self._comparisons = 0
        self._is_watched = False
        self.depth = 0  # how many queries are running; a function may nest one in another
        self._deadline: float | None = None  # when a query must leave the loop; None on the thread
        self._functions: Functions = ()
        self._context: Any = None
        self._error: BaseException | None = None
        self._job: Callable[[], None] = lambda: None
        self._room = MAX_RESULT
        self._large: dict[int, int] = {}  # by function, the size of a result that SQLite holds
        collations.install(raw, self._checked)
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
        self.stop()
        await self._db.close()

    def stop(self) -> None:
        """End the query that is running, and refuse others until `resume`."""
        self.is_stopped = True
        self._woken.set()

    def resume(self) -> None:
        self.is_stopped = False
        self._woken.clear()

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

    def begin(self, file: TableFile, savepoint: str, recording: Recording | None) -> bool:
        """Take the file's write lock, unless another process has it."""
        self._set_up_to_write(file, is_logged=recording is not None)
        self.execute("BEGIN")  # IMMEDIATE would lock every attached file
        try:
            self.execute(f"DELETE FROM {file.alias}.commits WHERE 0")
            self.recording = recording
            self.execute(f"SAVEPOINT {savepoint}")
        except BaseException as error:
            self.roll_back()
            if not faults.is_locked(error):
                raise
        return self.in_transaction

    def _set_up_to_write(self, file: TableFile, is_logged: bool) -> None:
        alias = file.alias
        self.attach(alias, file.path)
        if not self._attached[alias]:  # unlike ATTACH, these cannot run within a transaction
            self.execute(f"PRAGMA {alias}.synchronous = {'NORMAL' if is_logged else 'FULL'}")
            self.execute(f"PRAGMA {alias}.journal_size_limit = {SMALL_LOG}")
            self._attached[alias] = True

    def execute(self, sql: str, values: Row = ()) -> list[Any]:
        """A bounded statement, which is never interrupted: that would end the transaction."""
        if self.recording is not None:
            self.recording.note(sql, [values])
        depth, self.depth = self.depth, 0
        try:
            return self._raw.execute(sql, values).fetchall()
        finally:
            self.depth = depth

    def rows(self, sql: str, values: Row) -> sqlite3.Cursor:
        """Outside any query: a look-up by an index, to read a row at a time and then close."""
        return self._raw.execute(sql, values)

    async def execute_slowly(self, sql: str) -> None:
        """Run a long statement on the thread. If `watch` stops it, the transaction is lost."""
        if self.recording is not None:
            self.recording.note(sql, [()])
        self._is_watched, self._slice_ends, self._slice_began = True, 0.0, math.inf
        try:
            await self._db.execute_fetchall(sql)
        except sqlite3.Error as failure:
            error, self._error = self._error, None
            raise error or failure from None
        finally:
            self._is_watched = False

    async def write(
        self, sql: str, rows: Iterable[Row], admit: Callable[[int], None] | None = None
    ) -> None:
        """`admit` is told the size of each part before it is written, and may refuse it."""
        for number, (part, size) in enumerate(slices(rows)):
            if number and not self.depth:
                await self.borrower.give_way()
            if admit is not None:
                admit(size)
            elif number or size >= SLICE_SIZE:
                self.borrower.watch()
            if self.recording is not None:
                self.recording.note(sql, part)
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
        if savepoint is None:
            self.recording = None
        if self._raw.in_transaction:
            self.scratch = dict.fromkeys(self.scratch)
            self.execute(f"ROLLBACK TO {savepoint}" if savepoint else "ROLLBACK")

    def drop_scratch(self) -> None:
        """Outside a transaction, this also returns a large temporary file to the disk."""
        if (
            self.scratch
            and not self.in_transaction
            and self._size("temp", "page_count") > SLICE_SIZE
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

    async def query(
        self,
        sql: str,
        functions: Functions,
        context: Any,
        forget: Callable[[], None] = lambda: None,
        spill: Spill | None = None,
    ) -> list[Any]:
        """`forget` drops what the functions kept, if the query has to be run again."""
        if len(sql) >= _LONG_SQL or expansion.size(sql) >= _LONG_SQL:
            if not self.depth:
                return await self.run(lambda: self._long_query(sql, functions, context, spill))
            if self.is_on_loop:
                raise NeedsThread
            return self._long_query(sql, functions, context, spill)
        if self.depth:
            return self._query(sql, functions, context)
        began = time.perf_counter()
        try:
            self._deadline, self._room = began + _TIME_ON_LOOP, MAX_RESULT
            return self._query(sql, functions, context, spill)
        except NeedsThread:
            forget()
        spent = min(time.perf_counter() - began, _TIME_ON_LOOP)
        return await self.run(lambda: self._query(sql, functions, context, spill), spent)

    async def run(self, job: Callable[[], T], spent: float = 0.0) -> T:
        """Run a job on the thread as if it were a query. It has had `spent` seconds on the loop."""
        self._deadline, self._room = None, MAX_RESULT
        results: list[T] = []
        failures: list[Exception] = []

        def run() -> None:
            self.depth += 1
            try:
                self._rest(spent)
                results.append(job())
            except Exception as error:
                failures.append(error)
            self.depth -= 1
            self.borrower.rest_after(time.thread_time() - self._slice_began)  # the next job rests

        self._job = run
        try:
            await self._db.execute_fetchall("SELECT job()")  # the thread runs only statements
        finally:
            self._job = lambda: None
        if failures:
            raise failures.pop()
        return results.pop()

    def check(self) -> None:
        """Raises if the query must stop or move to the thread. Long functions call this often."""
        if self.is_stopped:
            raise Stopped
        if self._deadline is None:
            if time.perf_counter() > self._slice_ends:
                self._rest(time.thread_time() - self._slice_began)
            self.borrower.watch()
        elif time.perf_counter() > self._deadline:
            raise NeedsThread

    def hold(self, row: Row) -> int:
        """Count a row that the query keeps in memory."""
        weight = weigh(row)
        self._room -= weight
        if self._room < 0:
            raise ResultTooLarge
        self.borrower.keep(weight)
        return weight

    def _rest(self, spent: float) -> None:
        if (seconds := self.borrower.rest_after(spent)) > 0:
            self._woken.wait(seconds)
        self._slice_ends, self._slice_began = time.perf_counter() + SLICE, time.thread_time()

    def _long_query(
        self, sql: str, functions: Functions, context: Any, spill: Spill | None
    ) -> list[Any]:
        if (size := expansion.size(sql)) > MAX_SQL:
            raise QueryTooLarge
        self.borrower.keep(size * _PER_CHARACTER)
        try:
            return self._query(sql, functions, context, spill)
        finally:
            if size >= _UNCACHED_SQL:  # sqlite3 has no other way to drop a compiled statement
                for number in range(_CACHED_STATEMENTS):
                    self.execute(f"SELECT {number}")
            self.borrower.keep(-size * _PER_CHARACTER)

    def _query(
        self, sql: str, functions: Functions, context: Any, spill: Spill | None = None
    ) -> list[Any]:
        outer = self._functions, self._context, self._large
        self._functions, self._context, self._large = functions, context, {}
        self.depth += 1
        room, rows, size = self._room, [], 0
        try:
            with closing(self._raw.execute(sql)) as cursor:
                for row in cursor:
                    size += self.hold(row)
                    self.check()
                    rows.append(row)
                    if size > _SPILL_SIZE and spill is not None and self._error is None:
                        if self.is_on_loop:
                            raise NeedsThread
                        spill(rows)
                        self.borrower.keep(-size)
                        self._room, rows, size = self._room + size, [], 0
            if self._error is not None:  # a comparison failed
                raise self._error
            return rows
        except Exception:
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
            if self._error is not None:
                raise self._error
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

    def _checked(self, name: str, compare: collations.Compare) -> collations.Compare:
        """SQLite calls no progress handler while it sorts, so the comparisons check instead."""

        def checked(left: str, right: str) -> int:
            self._comparisons += 1
            is_long = len(left) + len(right) > _LONG_TEXT
            if self._error is not None and self.depth:
                return 0  # a comparison cannot fail, but the query's result is discarded
            if is_long or not self._comparisons % _COMPARISONS_PER_CHECK:
                if self.depth:
                    with suppress(Exception):  # `_guard` keeps it
                        if is_long:
                            return int(self._guard(self.borrower.compare, name, left, right))
                        self._guard(bool)
                elif self._is_watched:
                    self._pace_slow_statement()
            return compare(left, right)

        return checked

    def _pace_slow_statement(self) -> None:
        if time.perf_counter() > self._slice_ends:
            self._rest(max(0.0, time.thread_time() - self._slice_began))

    def _should_stop(self) -> bool:
        try:
            if self.depth:
                self._guard(bool)
            elif self._is_watched:
                self._pace_slow_statement()
                self.borrower.watch()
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
        connection = self._connection
        connection._room += self._weight
        if connection._error is not None:
            return None
        connection._guard(connection.borrower.keep, -self._weight)
        return connection._call(self._number, self._rows)

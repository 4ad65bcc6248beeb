"""Watches the disk: refuses sends when it is low, and has the files return their free pages."""

from __future__ import annotations

import asyncio
import logging
from contextlib import nullcontext
from typing import TYPE_CHECKING

from brokerd.store import StoreFault, is_fatal
from brokerd.tables.files import SMALL_LOG, TableFile, TableFiles

if TYPE_CHECKING:
    from brokerd.runtime.runtime import Runtime

log = logging.getLogger("brokerd")

_CHECK_EVERY_MS = 1000
_REST_FACTOR, _LONGEST_REST = 4, 1.0


class Disk:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._engine, self._store = runtime, runtime.engine, runtime.store
        self._space = runtime.store.space
        self._checked_at = 0
        self._shrinking: set[TableFile] = set()
        self._large_logs: set[TableFile] = set()  # whose next slice must empty the log
        self._stranded = 0  # bytes of free pages in files that cannot return them
        self._store_is_shrinking = False
        self.is_slice_due = False  # whether the writer should call `shrink_store`
        self.written = 0  # bytes, since the last check
        #: The table files, once T-SQL has opened them.
        self.tables: TableFiles | None = None

    def check_if_due(self, now: int) -> None:
        if (
            abs(now - self._checked_at) >= _CHECK_EVERY_MS
            or self.written >= self._space.log_size // 4
            or self._store.was_full
        ):
            self.check(now)

    def check(self, now: int) -> None:
        engine, space = self._engine, self._space
        self._checked_at, self.written = now, 0
        is_low, self._store.was_full = space.is_low(), False
        # With more room, messages that were refused from a link may fit.
        if space.free > 2 * engine.disk_free or is_low != engine.disk_is_low:
            engine.links.unblock_all()
            self._runtime.loop.call_soon(self._runtime.wake_writer)
        engine.disk_free = space.free
        if is_low != engine.disk_is_low:
            engine.disk_is_low = is_low
            log.warning(
                "Free disk space is below disk_reserve, so sends are refused."
                if is_low
                else "There is disk space again, so sends are accepted."
            )
        self._shrink_files()

    async def shrink_store(self) -> None:
        """Return one slice of the store's free pages. The writer calls this between batches."""
        loop = self._runtime.loop
        self.is_slice_due, started = False, loop.time()
        with self._runtime.replication.writing() if self._runtime.replication else nullcontext():
            self._store_is_shrinking = await self._store.shrink(self._space.slack)
        if self._store_is_shrinking:
            loop.call_later(self._rest_since(started), self._ask_for_slice)

    def trim_log(self, file: TableFile) -> None:
        """A large transaction leaves a large log, even if it rolls back."""
        if file.log_size > SMALL_LOG:
            self._large_logs.add(file)
            self._start_shrinking(file)

    def problems(self) -> list[str]:
        """Why commits wait at this moment."""
        waits = [self._store.lock_wait, *(file.lock_wait for file in self._table_files())]
        return [wait.problem for wait in waits if wait.problem]

    def warnings(self) -> list[str]:
        waits = [self._store.lock_wait, *(file.lock_wait for file in self._table_files())]
        found = [warning for wait in waits if (warning := wait.warning)]
        if self._space.is_below_reserve and self._stranded >= self._space.log_size:
            found.append(
                f"The disk is low, and files hold {self._stranded / 1e6:,.1f} MB that they cannot "
                "return to it. Stop the daemon and run `brokerd compact`."
            )
        return found

    def _ask_for_slice(self) -> None:
        self.is_slice_due = self._store_is_shrinking = True
        self._runtime.wake_writer()

    def _rest_since(self, started: float) -> float:
        """The pause after a slice, so that commits have the file for most of the time."""
        return min(_REST_FACTOR * (self._runtime.loop.time() - started), _LONGEST_REST)

    def _table_files(self) -> list[TableFile]:
        return [] if self.tables is None else self.tables.open_files()

    def _shrink_files(self) -> None:
        slack, in_store = self._space.slack, self._store.free_pages
        self._stranded = 0 if in_store.can_shrink else in_store.size
        if in_store.can_shrink and in_store.size > slack and not self._store_is_shrinking:
            self._runtime.loop.call_soon(self._ask_for_slice)
        for file in self._table_files():
            if file in self._shrinking or file.is_in_slice:
                continue
            try:
                free = file.free_pages()
            except StoreFault as error:
                self._note(error)
                continue
            self._stranded += 0 if free.can_shrink else free.size
            if (free.can_shrink and free.size > slack) or (not slack and file.log_size):
                self._start_shrinking(file)

    def _start_shrinking(self, file: TableFile) -> None:
        if file not in self._shrinking:
            self._shrinking.add(file)
            self._runtime.spawn(self._shrink(file))

    async def _shrink(self, file: TableFile) -> None:
        loop = self._runtime.loop
        try:
            while True:
                started, slack = loop.time(), 0 if file in self._large_logs else self._space.slack
                self._large_logs.discard(file)
                goes_on = await file.shrink(slack, self._space.release)
                if not goes_on and file not in self._large_logs:
                    break
                await asyncio.sleep(self._rest_since(started))
        except StoreFault as error:
            self._note(error)
        finally:
            self._shrinking.discard(file)

    def _note(self, error: StoreFault) -> None:
        """After any but a fatal fault, the next check tries again."""
        if is_fatal(error):
            self._runtime.fail(error)

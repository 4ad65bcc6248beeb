"""How much of the disk a session may use.

A statement that makes tables grow must leave `disk_reserve`. A removal takes space too, in the log,
and so do sorts and the copies of temporary tables. Those may go into the reserve, so that a full
disk can be cured, but they never take more than half of what is left.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from brokerd.store.space import Space
from brokerd.tables.connection import TableConnection
from brokerd.tables.files import SMALL_LOG, TableFile
from brokerd_protocol import errors

_CHECK_INTERVAL = 0.001  # seconds, within one of SQLite's own statements


class DiskBudget:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._floor: int | None = None  # the free bytes to leave, fixed at the first check
        self._next_check = 0.0
        self._is_removing = False
        self._is_growing = False
        self.was_short = False

    def reset(self) -> None:
        self._floor = None

    def need(self, size: int, file: TableFile, connection: TableConnection) -> None:
        """Refuse new bytes that do not fit. They go to the log, and the whole log to the file."""
        space, logged = self._space, file.log_size
        growth = size + (logged if logged > SMALL_LOG else 0)
        if self._is_removing or space.has_room(size + growth):
            return
        # The file's free pages count as space, though not for the log.
        reusable = min(connection.free_size(file), growth + space.reserve // 2)
        if not space.has_room(size + growth - reusable):
            raise errors.DiskFull(
                "The daemon's disk has no room for this above disk_reserve. DELETE, TRUNCATE or "
                "DROP some of the tables, receive the waiting messages, or free some space."
            )

    def watch(self) -> None:
        """Called often during long work whose size is not known, also on a query's thread."""
        if (now := time.perf_counter()) < self._next_check:
            return
        self._next_check = now + _CHECK_INTERVAL
        free = self._space.measure()
        if self._floor is None:
            self._floor = min(self._space.reserve, free // 2)
        is_growing = self._is_growing and not self._is_removing
        if free < (self._space.reserve if is_growing else self._floor):
            self.was_short = True
            raise errors.DiskFull(
                "The daemon's disk has too little room for the statement's log and temporary "
                "files. Work on fewer rows in one transaction, use TRUNCATE, or free some space."
            )

    def after_shortage(self) -> None:
        """On a disk that something else has filled, only the ballast leaves room for a removal."""
        if self._space.measure() < SMALL_LOG:
            self._space.release()

    @contextmanager
    def growing(self, file: TableFile, connection: TableConnection) -> Iterator[None]:
        """Wraps a SQLite statement that adds an unknown amount to the file."""
        self._is_growing = True
        try:
            yield
        finally:
            self._is_growing = False
        self.need(0, file, connection)

    @contextmanager
    def removing(self, is_removing: bool) -> Iterator[None]:
        """Wraps a removal that rewrites the remaining rows, and so may use the reserve."""
        outer, self._is_removing = self._is_removing, is_removing
        try:
            yield
        finally:
            self._is_removing = outer

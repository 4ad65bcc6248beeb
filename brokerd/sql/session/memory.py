"""Keeps what all sessions hold in memory within `max_sql_memory`.

A session reports what it allocates, and is measured whenever that has added up. Nothing reports
what it frees, so no path out of a statement can leave memory counted that is not held.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from brokerd.sql.errors import TOO_LARGE, Ends, SqlError
from brokerd_protocol.errors import DaemonBusy

if TYPE_CHECKING:
    from brokerd.sql.session.session import SqlSession

_STEP = 256 * 1024  # bytes that a session allocates between two measurements
_STEP_PER_VALUE = 64  # so that measuring many variables costs no more than setting them
_ALWAYS_ALLOWED = 1024 * 1024  # so that small statements run beside a session that took the rest


class MemoryLimit:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.held: dict[SessionMemory, int] = {}  # as last measured

    def check(self, own: int) -> None:
        if own > self.limit:
            raise SqlError(
                TOO_LARGE,
                "The session's variables, temporary tables, cursors and rows are over "
                f"max_sql_memory ({self.limit >> 20} MiB). Work on less at once, or raise it.",
                Ends.BATCH,
            )
        if own <= _ALWAYS_ALLOWED or sum(self.held.copy().values()) <= self.limit:
            return
        if sum(other.measure() for other in self.held.copy()) > self.limit:
            raise DaemonBusy(
                f"The T-SQL sessions together hold max_sql_memory ({self.limit >> 20} MiB). Try "
                "again when others have finished, or raise that setting."
            )


class SessionMemory:
    __slots__ = ("_limit", "_session", "_until_measured", "captured", "working")

    def __init__(self, session: SqlSession, limit: MemoryLimit) -> None:
        self._session, self._limit = session, limit
        self._until_measured = _STEP
        self.working = 0  # held by the running statements; each restores it when it ends
        self.captured = 0  # by INSERT ... EXEC, whose rows outlast the statements that give them

    def keep(self, size: int) -> None:
        """Count bytes that are held until the statement ends."""
        self.working += size
        self._until_measured -= size
        if self._until_measured < 0:
            self._check(0)

    def grow(self, size: int) -> None:
        """Admit bytes that are about to go where `measure` finds them."""
        self._until_measured -= size
        if self._until_measured < 0:
            self._check(size)

    def measure(self) -> int:
        """Any thread may call this, so it copies each collection that it walks."""
        session = self._session
        cursors = list(session.cursors.copy().values())
        frames = {*session.frames, *(cursor.frame for cursor in cursors)}
        tables = set(session.temporary)
        values: list[object] = []
        for frame in frames:
            cursors += frame.cursors.copy().values()
            tables.update(frame.tables.copy().values())
            values += frame.variables.copy().values()
        distinct = {id(cursor): cursor for cursor in cursors}.values()
        for cursor in distinct:
            values += cursor.variables.values()
        self._until_measured = _STEP + _STEP_PER_VALUE * len(values)
        size = self.working + self.captured + session.tran.undo_size + session.kept_size
        size += sum({id(value): sys.getsizeof(value) for value in values}.values())
        size += sum(table.size for table in tables) + sum(cursor.size for cursor in distinct)
        if self in self._limit.held:
            self._limit.held[self] = size
        return size

    def close(self) -> None:
        self._limit.held.pop(self, None)

    def _check(self, coming: int) -> None:
        self._limit.held.setdefault(self, 0)
        self.working += coming
        try:
            self._limit.check(self.measure())
        finally:
            self.working -= coming

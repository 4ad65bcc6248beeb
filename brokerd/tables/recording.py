"""What a transaction has written to a table file, as statements that another node can repeat.

Writes are literal rows and definitions: functions that vary run only in queries.
"""

import sqlite3
from collections.abc import Iterable, Sequence

import msgpack

from brokerd.tables.rows import Row

_WRITES = ("INSERT ", "REPLACE ", "UPDATE ", "DELETE ", "CREATE ", "DROP ")
_SAVEPOINT, _RELEASE, _ROLLBACK = "SAVEPOINT ", "RELEASE ", "ROLLBACK TO "


class RecordingTooLarge(Exception):
    def __init__(self, limit: int) -> None:
        self.limit = limit


class Recording:
    def __init__(self, alias: str, limit: int) -> None:
        self._prefix, self._limit = f" {alias}.", limit
        self.statements: list[bytes] = []  # each packed with its rows
        self._size = 0
        self._savepoints: dict[str, tuple[int, int]] = {}

    def note(self, sql: str, rows: Sequence[Row]) -> None:
        """Called before each statement runs. One that then fails is undone by its savepoint."""
        if sql.startswith(_WRITES) and self._prefix in sql:
            packed = msgpack.packb((sql, rows))
            if self._size + len(packed) > self._limit:
                raise RecordingTooLarge(self._limit)
            self.statements.append(packed)
            self._size += len(packed)
        elif sql.startswith(_SAVEPOINT):
            self._savepoints[sql.removeprefix(_SAVEPOINT)] = len(self.statements), self._size
        elif sql.startswith(_RELEASE):
            del self._savepoints[sql.removeprefix(_RELEASE)]
        elif sql.startswith(_ROLLBACK):
            count, self._size = self._savepoints[sql.removeprefix(_ROLLBACK)]
            del self.statements[count:]

    def finish(self, sql: str, values: Row) -> list[bytes]:
        """All the statements, and a last one that need not run here."""
        return [*self.statements, msgpack.packb((sql, [values]))]


def replay(db: sqlite3.Connection, statements: Iterable[bytes]) -> None:
    """The connection has the file attached under its alias. The caller commits."""
    for packed in statements:
        sql, rows = msgpack.unpackb(packed, use_list=False)
        if len(rows) == 1:  # `executemany` takes no definitions
            db.execute(sql, rows[0])
        else:
            db.executemany(sql, rows)

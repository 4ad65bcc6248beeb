"""The standard library's sqlite3."""

from contextlib import closing
from typing import TYPE_CHECKING

from brokerd_client._shared_commit.adapters.base import Adapter, Rows, as_text
from brokerd_client._transport.steps import Steps
from brokerd_protocol.errors import SharingError

if TYPE_CHECKING:
    import sqlite3


class Sqlite(Adapter):
    """Transactions are begun and ended in SQL, which works under every value of `autocommit`."""

    def __init__(self, connection: "sqlite3.Connection") -> None:
        super().__init__("sqlite", None, (connection.Error,))
        self._connection = connection
        self._is_always_open = _is_always_open(connection)
        self._changed: list[tuple[str, object]] = []  # the user's settings, to be put back

    def is_busy(self) -> bool:
        if self._is_always_open and self._connection.in_transaction:
            return self._has_written()
        return self._connection.in_transaction

    def run(self, statement: str) -> Steps[Rows]:
        yield from ()
        return self._execute(statement)

    def run_alone(self, *statements: str) -> Steps[Rows]:
        try:
            self._begin()
            rows = yield from self._run_all(*statements)
            self._end("COMMIT")
        except BaseException:
            yield from self.rollback()
            raise
        return rows

    def begin(self) -> Steps[None]:
        yield from ()
        self._begin()
        # SQLite may roll back by itself. These make sqlite3 begin again before the next write,
        # which would otherwise commit alone. -1 is LEGACY_TRANSACTION_CONTROL.
        for name, wanted in (("autocommit", -1), ("isolation_level", "DEFERRED")):
            if (setting := getattr(self._connection, name, wanted)) in (True, False, None):
                self._changed.append((name, setting))
                setattr(self._connection, name, wanted)

    def commit(self, query: str, is_pooled: bool) -> Steps[Rows]:
        self._end("COMMIT")
        return (yield from self.run_alone(query))

    def rollback(self) -> Steps[None]:
        yield from ()
        self._end("ROLLBACK" if self._connection.in_transaction else None)

    def _begin(self) -> None:
        if self._is_always_open and self._connection.in_transaction:
            self._execute("COMMIT")  # it has only read, and its snapshot may be old
        self._execute("BEGIN")

    def _end(self, statement: str | None) -> None:
        if statement is not None:
            self._execute(statement)
        while self._changed:
            setattr(self._connection, *self._changed[-1])
            self._changed.pop()
        if self._is_always_open and not self._connection.in_transaction:
            self._execute("BEGIN")

    def _execute(self, statement: str) -> Rows:
        cursor = self._connection.cursor()
        cursor.row_factory = None
        return as_text(cursor.execute(statement).fetchall())

    def _has_written(self) -> bool:
        """sqlite3 lacks sqlite3_txn_state(), but a backup of a writing connection reports busy."""
        import sqlite3

        def stop(status: int, remaining: int, total: int) -> None:
            raise _FirstStep(status)

        for _, name, _ in self._execute("PRAGMA database_list"):
            quoted = name.replace('"', '""')
            self._execute(f'PRAGMA "{quoted}".schema_version')  # waits out other writers
            with closing(sqlite3.connect(":memory:")) as target:
                try:
                    self._connection.backup(target, pages=1, progress=stop, name=name)
                except _FirstStep as step:
                    if step.args[0] in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                        return True
        return False


class _FirstStep(Exception):
    pass


def _is_always_open(driver: "sqlite3.Connection") -> bool:
    return getattr(driver, "autocommit", None) is False  # from Python 3.12


def check_ended(driver: "sqlite3.Connection") -> None:
    """Check a library's commit. A marker read in a transaction still open would prove nothing."""
    if driver.in_transaction and not _is_always_open(driver):
        raise SharingError("The SQL driver's commit() left the transaction open.")

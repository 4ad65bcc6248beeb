"""Django's database connection."""

import logging
from typing import Any

from brokerd_client._shared_commit.adapters import base, sqlite
from brokerd_client._shared_commit.adapters.base import Adapter, Rows
from brokerd_client._shared_commit.adapters.psycopg import Psycopg
from brokerd_client._transport.steps import Steps
from brokerd_protocol.errors import SharingError

log = logging.getLogger("brokerd_client")

_UNDOCUMENTED = ("closed_in_transaction", "needs_rollback", "run_on_commit", "savepoint_ids")


class Django(Adapter):
    def __init__(self, connection: Any) -> None:
        from django.db import Error, connections, transaction

        self._connection = connections[connection.alias]
        super().__init__(connection.vendor, self._connection, (Error, connection.Database.Error))
        base.require("Django", self._connection, *_UNDOCUMENTED)
        self._atomic = transaction.atomic(connection.alias)  # it keeps its state in the connection
        self._depth = 0  # counts our atomic blocks: the transaction, and its savepoints
        self._hooks: list[Any] = []

    def is_busy(self) -> bool:
        return bool(self._connection.in_atomic_block or not self._connection.get_autocommit())

    def is_streaming(self) -> bool:
        return (driver := self._psycopg()) is not None and driver.is_streaming()

    def is_in_native_savepoint(self) -> bool:
        return sum(map(bool, self._connection.savepoint_ids)) >= self._depth

    def can_end(self) -> bool:
        is_nested = len(self._connection.savepoint_ids) >= self._depth > 0
        return not (is_nested or self.is_streaming())

    def is_pooled(self, backend: int) -> bool:
        return (driver := self._psycopg()) is not None and driver.is_pooled(backend)

    def run(self, statement: str) -> Steps[Rows]:
        yield from ()
        with self._connection.cursor() as cursor:
            cursor.execute(statement)
            return base.as_text(cursor.fetchall()) if cursor.description else []

    def run_alone(self, *statements: str) -> Steps[Rows]:
        connection = self._connection
        if getattr(connection.connection, "closed", False):
            connection.close()  # or Django would not connect again
        connection.ensure_connection()
        driver = (
            sqlite.Sqlite(connection.connection) if self.dialect == "sqlite" else self._psycopg()
        )
        if driver is not None:
            return (yield from driver.run_alone(*statements))
        with self._atomic:
            return (yield from self._run_all(*self._isolation(), *statements))

    def begin(self) -> Steps[None]:
        if self.dialect == "sqlite":
            base.refuse_autocommit(self._connection.connection)
        yield from self.enter_savepoint()
        if self.dialect == "sqlite":
            # If SQLite rolls back by itself, later writes must not commit. Django resets this.
            self._connection.connection.isolation_level = "DEFERRED"

    def enter_savepoint(self) -> Steps[None]:
        yield from ()
        self._atomic.__enter__()
        self._depth += 1

    def leave_savepoint(self, undo: bool) -> Steps[None]:
        yield from ()
        self._depth -= 1
        error = base.Undo() if undo else None
        self._atomic.__exit__(error and base.Undo, error, None)

    def flush(self) -> Steps[None]:
        yield from ()
        if self._connection.needs_rollback:  # Django would silently roll back its side alone
            raise SharingError(
                "The block caught a database error or called set_rollback(), so both sides were "
                "rolled back. To go on after an error, catch it outside `with tx.savepoint()`."
            )

    def before_commit(self) -> Steps[None]:
        yield from self.flush()
        while self._depth > 1:
            yield from self.leave_savepoint(undo=False)

    def commit(self, query: str, is_pooled: bool) -> Steps[Rows]:
        connection = self._connection
        if connection.closed_in_transaction:  # Django would leave its block without a word
            raise base.closed()
        self._hooks, connection.run_on_commit = connection.run_on_commit, []
        if is_pooled:
            rows = yield from self._run_all(base.COMMIT_AND_CHAIN, base.READ_COMMITTED, query)
            yield from self.leave_savepoint(undo=False)
            return rows
        yield from self.leave_savepoint(undo=False)
        if self.dialect == "sqlite":
            sqlite.check_ended(connection.connection)
        return (yield from self.run_alone(query))

    def after_commit(self) -> Steps[None]:
        yield from ()
        for _, hook, *_ in self._hooks:
            try:
                hook()
            except Exception:
                log.exception("The shared commit succeeded, but a commit hook raised.")

    def rollback(self) -> Steps[None]:
        connection = self._connection
        while connection.in_atomic_block:
            yield from self.leave_savepoint(undo=True)
        if (
            connection.connection is not None
        ):  # a failed or interrupted commit may have left it open
            connection.rollback()
            connection.set_autocommit(True)

    def _psycopg(self) -> Psycopg | None:
        return Psycopg.of(self._connection.connection)

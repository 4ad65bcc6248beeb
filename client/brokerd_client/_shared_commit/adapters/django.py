"""Django's database connection."""

from typing import Any

from brokerd_client._shared_commit.adapters import base, sqlite
from brokerd_client._shared_commit.adapters.base import Adapter, Rows
from brokerd_client._shared_commit.adapters.psycopg import Psycopg
from brokerd_client._transport.steps import Steps

_UNDOCUMENTED = (
    "closed_in_transaction",
    "run_and_clear_commit_hooks",
    "run_on_commit",
    "savepoint_ids",
    "wrap_database_errors",
)


class Django(Adapter):
    def __init__(self, connection: Any) -> None:
        from django.db import connections

        self._connection = connections[connection.alias]
        super().__init__(connection.vendor, self._connection)
        base.require("Django", self._connection, *_UNDOCUMENTED)
        self._blocks: list[Any] = []  # our atomic blocks: the transaction, then its savepoints
        self._hooks: list[object] = []

    def is_busy(self) -> bool:
        return bool(self._connection.in_atomic_block or not self._connection.get_autocommit())

    def is_streaming(self) -> bool:
        return (driver := self._psycopg()) is not None and driver.is_streaming()

    def is_in_native_savepoint(self) -> bool:
        return sum(map(bool, self._connection.savepoint_ids)) >= len(self._blocks)

    def can_end(self) -> bool:
        is_nested = len(self._connection.savepoint_ids) >= len(self._blocks) > 0
        return not (is_nested or self.is_streaming())

    def is_pooled(self, backend: int) -> bool:
        return (driver := self._psycopg()) is not None and driver.is_pooled(backend)

    def run(self, statement: str) -> Steps[Rows]:
        yield from ()
        with self._connection.cursor() as cursor:
            cursor.execute(statement)
            return base.as_text(cursor.fetchall()) if cursor.description else []

    def run_alone(self, *statements: str) -> Steps[Rows]:
        from django.db.transaction import atomic

        connection = self._connection
        if getattr(connection.connection, "closed", False):
            connection.close()  # or Django would not connect again
        connection.ensure_connection()
        if (driver := self._psycopg()) is not None:
            with connection.wrap_database_errors:
                return (yield from driver.run_alone(*statements))
        if self.dialect == "sqlite":
            with connection.wrap_database_errors:
                return (yield from sqlite.Sqlite(connection.connection).run_alone(*statements))
        with atomic(connection.alias):
            return (yield from self._run_all(*self._isolation(), *statements))

    def begin(self) -> Steps[None]:
        if self.dialect == "sqlite":
            base.refuse_autocommit(self._connection.connection)
        yield from self.enter_savepoint()

    def enter_savepoint(self) -> Steps[None]:
        from django.db.transaction import atomic

        yield from ()
        (block := atomic(self._connection.alias)).__enter__()
        self._blocks.append(block)

    def leave_savepoint(self, undo: bool) -> Steps[None]:
        yield from ()
        error = base.Undo() if undo else None
        self._blocks.pop().__exit__(error and base.Undo, error, None)

    def before_commit(self) -> Steps[None]:
        while len(self._blocks) > 1:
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
        self._connection.run_on_commit, self._hooks = self._hooks, []
        self._connection.run_and_clear_commit_hooks()

    def rollback(self) -> Steps[None]:
        while self._blocks:
            yield from self.leave_savepoint(undo=True)
        if self.dialect == "sqlite" and self._connection.connection is not None:
            self._connection.connection.rollback()  # after a commit that left it open

    def _psycopg(self) -> Psycopg | None:
        return Psycopg.of(self._connection.connection)

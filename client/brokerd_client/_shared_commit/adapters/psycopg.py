"""psycopg 3, by itself or as the driver under Django or SQLAlchemy."""

import inspect
from contextlib import suppress
from typing import Any

from brokerd_client._shared_commit.adapters import base
from brokerd_client._shared_commit.adapters.base import Adapter, Rows
from brokerd_client._transport.steps import Steps, awaited
from brokerd_protocol.errors import SharingError

_ACTIVE, _IN_TRANSACTION, _IN_ERROR = 1, 2, 3  # libpq's PGTransactionStatusType


class Psycopg(Adapter):
    def __init__(self, connection: Any) -> None:
        base.require("psycopg", connection, "lock", "_num_transactions")
        is_async = inspect.iscoroutinefunction(connection.commit)
        super().__init__("postgresql", connection, (connection.Error,), is_async)
        self._connection = connection
        self._block: Any = None

    @classmethod
    def of(cls, driver: object) -> "Psycopg | None":
        """An adapter for the driver under Django or SQLAlchemy, if that driver is psycopg."""
        return cls(driver) if "psycopg" in base.libraries_of(driver) else None

    def is_busy(self) -> bool:
        self._refuse_pipeline()
        return self._connection.pgconn.transaction_status in (_ACTIVE, _IN_TRANSACTION, _IN_ERROR)

    def is_streaming(self) -> bool:
        pgconn = self._connection.pgconn
        return bool(self._connection.lock.locked()) or (
            pgconn.transaction_status == _ACTIVE and not pgconn.pipeline_status
        )

    def is_in_native_savepoint(self) -> bool:
        depth: int = self._connection._num_transactions  # psycopg has no getter for it
        return depth > (self._block is not None)

    def can_end(self) -> bool:
        return not (self.is_in_native_savepoint() or self.is_streaming())

    def is_pooled(self, backend: int) -> bool:
        return bool(self._connection.pgconn.backend_pid != backend)  # a pooler invents a process id

    def run(self, statement: str) -> Steps[Rows]:
        return self._execute(statement, prepare=False)

    def run_constant(self, statement: str) -> Steps[Rows]:
        return self._execute(statement, prepare=None)  # as the connection's prepare_threshold says

    def run_alone(self, *statements: str) -> Steps[Rows]:
        """One round trip: statements that are sent together are one transaction."""
        was_on = self._connection.autocommit
        try:
            yield from self._set_autocommit(True)  # which psycopg refuses within a transaction
            return (yield from self.run("; ".join([base.READ_COMMITTED, *statements])))
        finally:
            with suppress(*self.errors):  # the connection has gone
                yield from self._set_autocommit(was_on)

    def begin(self) -> Steps[None]:
        block = self._block = self._connection.transaction()  # inside which commit() is refused
        yield from awaited(block.__aenter__() if self.is_async else block.__enter__())

    def before_commit(self) -> Steps[None]:
        yield from ()
        self._refuse_pipeline()

    def commit(self, query: str, is_pooled: bool) -> Steps[Rows]:
        if self._connection.closed:  # psycopg would leave its block without a word
            raise base.closed()
        if is_pooled:
            rows = yield from self.run(f"{base.COMMIT_AND_CHAIN}; {base.READ_COMMITTED}; {query}")
            yield from self._leave(None)
            return rows
        yield from self._leave(None)
        return (yield from self.run_alone(query))

    def rollback(self) -> Steps[None]:
        try:
            yield from self._leave(base.Undo())
        finally:
            if self.is_busy():  # a signal cut the block's exit short, and only closing ends it now
                yield from awaited(self._connection.close())

    def _execute(self, statement: str, prepare: bool | None) -> Steps[Rows]:
        connection = self._connection
        cursor = connection.cursor(row_factory=_tuples)
        # psycopg would refuse a schema's name that is not ASCII to a SQL_ASCII database.
        is_raw = not statement.isascii() and connection.info.encoding == "ascii"
        query = statement.encode(errors="surrogateescape") if is_raw else statement
        yield from awaited(cursor.execute(query, prepare=prepare))
        while cursor.nextset():
            pass
        has_rows = cursor.pgresult is not None and cursor.pgresult.nfields
        return base.as_text((yield from awaited(cursor.fetchall()))) if has_rows else []

    def _leave(self, error: BaseException | None) -> Steps[None]:
        block, self._block = self._block, None
        if block is not None:
            leave = block.__aexit__ if self.is_async else block.__exit__
            yield from awaited(leave(error and type(error), error, None))

    def _set_autocommit(self, is_on: bool) -> Steps[None]:
        if self.is_async:
            yield from awaited(self._connection.set_autocommit(is_on))
        else:
            self._connection.autocommit = is_on

    def _refuse_pipeline(self) -> None:
        if not self._connection.closed and self._connection.pgconn.pipeline_status:
            raise SharingError(
                "A shared transaction cannot begin or commit in psycopg's pipeline mode. Put the "
                "pipeline inside it."
            )


def _tuples(cursor: object) -> type[tuple[object, ...]]:
    """A row factory, in place of whichever the user has chosen."""
    return tuple

"""A SQLAlchemy Session or AsyncSession.

`Session.commit()` is taken apart. Its first half (`before_commit` hooks, flush) runs before the
marker. Then the connection is taken from the session, and its commit decides. The rest
(`after_commit` hooks, expiry) runs once the daemon has been told, and needs no connection.
SQLAlchemy has no public way to do that, so `begin` checks for each private member.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from brokerd_client._shared_commit.adapters import base, sqlite
from brokerd_client._shared_commit.adapters.base import Adapter, Rows
from brokerd_client._shared_commit.adapters.psycopg import Psycopg
from brokerd_client._transport.steps import Await, Steps
from brokerd_protocol.errors import SharingError

R = TypeVar("R")

_TOO_LATE_FOR_ISOLATION = "25001"  # an `after_begin` hook has run a query


class _OuterCommitHooks:
    """Stands in for a session's `after_commit` listeners, which a savepoint's release would run."""

    def __init__(self, listeners: Any) -> None:
        self.listeners = listeners

    def __call__(self, session: Any) -> None:
        if not session.in_nested_transaction():
            self.listeners(session)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.listeners, name)  # for event.listen() inside the block


class Alchemy(Adapter):
    def __init__(self, session: Any) -> None:
        from sqlalchemy.exc import SQLAlchemyError, UnboundExecutionError

        is_async = inspect.iscoroutinefunction(session.commit)
        self._given = session
        self._session = session.sync_session if is_async else session
        try:
            self._bind = session.get_bind()
        except UnboundExecutionError:
            raise SharingError(
                "The session has no default bind, so it is not clear which database shares the "
                "commit. Make it with Session(engine)."
            ) from None
        dialect = self._bind.dialect
        super().__init__(dialect.name, self._bind, (SQLAlchemyError, dialect.dbapi.Error), is_async)
        self._is_bound_to_connection = hasattr(self._bind, "in_transaction")
        self._transaction: Any = None
        self._connection: Any = None
        self._driver: Any = None
        self._psycopg: Psycopg | None = None
        self._savepoints: list[Any] = []
        self._has_taken_connection = False

    def is_busy(self) -> bool:
        is_outer_open = self._is_bound_to_connection and self._bind.in_transaction()
        return bool(self._session.in_transaction() or is_outer_open)

    def is_streaming(self) -> bool:
        return self._psycopg is not None and self._psycopg.is_streaming()

    def is_in_native_savepoint(self) -> bool:
        transaction = self._session.get_nested_transaction()
        while transaction is not None:
            if transaction.nested and transaction not in self._savepoints:
                return True
            transaction = transaction.parent
        return False

    def can_end(self) -> bool:
        return not self.is_streaming()

    def is_pooled(self, backend: int) -> bool:
        return self._psycopg is not None and self._psycopg.is_pooled(backend)

    def run(self, statement: str) -> Steps[Rows]:
        def work() -> Rows:
            if self._session.in_nested_transaction():
                self._session.connection()  # the session sends its SAVEPOINT only now
            return _execute(self._connection, statement)

        return self._call(work)

    def run_alone(self, *statements: str) -> Steps[Rows]:
        """Runs through the session, whose `after_begin` hooks may choose the schema or the role."""
        try:
            return (yield from self._call(lambda: self._run_alone(*self._isolation(), *statements)))
        except Exception as error:
            if base.sqlstate(error) != _TOO_LATE_FOR_ISOLATION:
                raise
        return (yield from self._call(lambda: self._run_alone(*statements)))

    def begin(self) -> Steps[None]:
        if self._session.twophase:
            raise SharingError("A session with twophase=True cannot share a commit. Turn it off.")
        self._connection = yield from self._call(self._begin)
        self._transaction = self._session.get_transaction()
        base.require("SQLAlchemy", self._transaction, "_prepare_impl", "_connections")
        events = self._session.dispatch
        base.require("SQLAlchemy", events.after_commit, "for_modify")
        events.after_commit = _OuterCommitHooks(events.after_commit.for_modify(events))
        pooled = self._connection.connection
        base.refuse_autocommit(pooled.dbapi_connection)
        self._driver = pooled.driver_connection
        self._psycopg = Psycopg.of(self._driver)
        if self.dialect == "sqlite":
            if self.is_async:  # aiosqlite hides `autocommit`, which only its own thread may read
                base.require("aiosqlite", self._driver, "_execute", "_conn")
                yield Await(self._driver._execute(base.refuse_autocommit, self._driver._conn))
            if not self._driver.in_transaction:  # sqlite3 begins only before a write
                yield from self.run("BEGIN")

    def enter_savepoint(self) -> Steps[None]:
        self._savepoints.append((yield from self._call(self._session.begin_nested)))

    def leave_savepoint(self, undo: bool) -> Steps[None]:
        savepoint = self._savepoints.pop()
        return self._call(savepoint.rollback if undo else savepoint.commit)

    def flush(self) -> Steps[None]:
        return self._call(self._session.flush)

    def before_commit(self) -> Steps[None]:
        if self._session.get_transaction() is not self._transaction:
            raise SharingError(
                "The session was committed, rolled back or closed inside the block, so the "
                "messages were rolled back. Leave its end to the block."
            )
        yield from self._call(self._transaction._prepare_impl)
        if any(used[0] is not self._connection for used in self._transaction._connections.values()):
            raise SharingError(
                "The session has used a second connection, whose commit could fail by itself, so "
                "nothing was committed. Give the other database a session of its own."
            )

    def commit(self, query: str, is_pooled: bool) -> Steps[Rows]:
        if self._connection.closed:
            raise base.closed()
        self._has_taken_connection = True
        self._transaction._connections.clear()
        if is_pooled:
            yield from self.run(base.COMMIT_AND_CHAIN)
        else:
            yield from self._call(self._connection.commit)
            if self._psycopg is not None:
                return (yield from self._psycopg.run_alone(query))
            if self.dialect == "sqlite" and not self.is_async:
                sqlite.check_ended(self._driver)
        rows = yield from self._run_all(*self._isolation(), query)
        yield from self._call(self._connection.commit)
        return rows

    def recover(self) -> Steps[None]:
        return self._call(self._reset) if self._has_taken_connection else self.rollback()

    def after_commit(self) -> Steps[None]:
        try:
            yield from self._call(self._release)
            yield from self._call(self._session.commit)
        except BaseException:  # a hook that raises leaves the session unusable
            yield from self._call(self._release)
            yield from self._call(self._transaction.close)
            raise

    def rollback(self) -> Steps[None]:
        yield from self._call(self._release)
        yield from self._call(self._session.rollback)

    def _run_alone(self, *statements: str) -> Rows:
        if self._has_taken_connection:
            with self._connection.begin():
                self._session.dispatch.after_begin(
                    self._session, self._transaction, self._connection
                )
                return [_execute(self._connection, statement) for statement in statements][-1]
        try:
            connection = self._begin()
            rows = [_execute(connection, statement) for statement in statements]
            connection.commit()
            return rows[-1]
        finally:
            if (transaction := self._session.get_transaction()) is not None:
                transaction.close()

    def _begin(self) -> Any:
        self._session.begin()  # which a session with autobegin=False needs
        return self._session.connection()

    def _reset(self) -> None:
        try:
            self._connection.rollback()
            self._connection.connection.rollback()  # which SQLAlchemy skips after a failed commit
        except Exception:
            self._connection.invalidate()  # so that its next use connects again

    def _release(self) -> None:
        """Give the session its listeners back, and the pool its connection."""
        events = self._session.dispatch
        if isinstance(events.after_commit, _OuterCommitHooks):
            events.after_commit = events.after_commit.listeners
        if self._has_taken_connection:
            if not self._connection.closed:
                self._reset()  # or the pool would get the open transaction of a failed commit
            if not self._is_bound_to_connection:
                self._connection.close()
            self._has_taken_connection = False

    def _call(self, work: Callable[[], R]) -> Steps[R]:
        if not self.is_async:
            return work()
        result: R = yield Await(self._given.run_sync(lambda _: work()))
        return result


def _execute(connection: Any, statement: str) -> Rows:
    result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
    return base.as_text(result) if result.returns_rows else []

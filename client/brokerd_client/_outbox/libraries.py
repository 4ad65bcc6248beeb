"""Runs a statement in whatever transaction a SQL library's connection has. None is imported here.

Unlike a shared commit's adapters, these neither begin nor end a transaction.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from brokerd_client._outbox.rows import Values
from brokerd_client._outbox.tables import COLUMNS, Dialect, dialect_named
from brokerd_client._shared_commit.adapters.base import libraries_of
from brokerd_client._transport.steps import Await, Steps, awaited
from brokerd_protocol.errors import InvalidArgument

R = TypeVar("R")
Rows = Sequence[Sequence[Any]]


def _insert(placeholder: str) -> str:
    places = (placeholder.format(number) for number, _ in enumerate(COLUMNS, 1))
    return f"INSERT INTO brokerd_outbox ({', '.join(COLUMNS)}) VALUES ({', '.join(places)})"


_WITH_PERCENTS, _WITH_DOLLARS, _WITH_MARKS = _insert("%s"), _insert("${}"), _insert("?")


class Library(ABC):
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.is_async = inspect.iscoroutinefunction(connection.close)

    def dialect(self) -> Steps[Dialect]:
        yield from ()
        return dialect_named("postgresql")

    @abstractmethod
    def insert(self, values: Values) -> Steps[None]: ...

    @abstractmethod
    def run(self, statement: str) -> Steps[Rows]:
        """Run a statement that has no parameters."""


class _Cursors(Library):
    """A library in the style of the DB-API, blocking or async."""

    insertion = _WITH_PERCENTS

    @abstractmethod
    def cursor(self) -> Steps[Any]:
        """One that gives tuples, whatever kind of row the user has chosen."""

    def insert(self, values: Values) -> Steps[None]:
        cursor = yield from self.cursor()
        yield from awaited(cursor.execute(self.insertion, values))
        yield from awaited(cursor.close())

    def run(self, statement: str) -> Steps[Rows]:
        cursor = yield from self.cursor()
        yield from awaited(cursor.execute(statement))
        is_query = statement.startswith("SELECT")
        rows: Rows = (yield from awaited(cursor.fetchall())) if is_query else []
        yield from awaited(cursor.close())
        return rows


class _Psycopg(_Cursors):
    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        if any(kind.__name__.endswith("RawCursor") for kind in connection.cursor_factory.__mro__):
            self.insertion = _WITH_DOLLARS

    def cursor(self) -> Steps[Any]:
        return awaited(self.connection.cursor(row_factory=lambda _: tuple))


class _Psycopg2(_Cursors):
    def cursor(self) -> Steps[Any]:
        from psycopg2.extensions import cursor

        return awaited(self.connection.cursor(cursor_factory=cursor))


class _Sqlite(_Cursors):
    insertion = _WITH_MARKS

    def dialect(self) -> Steps[Dialect]:
        yield from ()
        return dialect_named("sqlite")

    def cursor(self) -> Steps[Any]:
        cursor = yield from awaited(self.connection.cursor())
        cursor.row_factory = None
        return cursor


class _Django(_Cursors):
    """It keeps `django.db.connection` itself, which stands for each thread's own connection."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._dialect = dialect_named(connection.vendor)

    def dialect(self) -> Steps[Dialect]:
        yield from ()
        return self._dialect

    def cursor(self) -> Steps[Any]:
        return awaited(self.connection.cursor())


class _Asyncpg(Library):
    def __init__(self, connection: Any) -> None:
        self.connection, self.is_async = connection, True  # a pool's proxy hides its coroutines

    def insert(self, values: Values) -> Steps[None]:
        yield Await(self.connection.execute(_WITH_DOLLARS, *values))

    def run(self, statement: str) -> Steps[Rows]:
        rows: Rows = yield Await(self.connection.fetch(statement))
        return rows


class _Alchemy(Library):
    """A session or a connection. A scoped session is looked up anew for each statement."""

    def dialect(self) -> Steps[Dialect]:
        return self._call(lambda connection: dialect_named(connection.dialect.name))

    def insert(self, values: Values) -> Steps[None]:
        def work(connection: Any) -> None:
            dialect_named(connection.dialect.name)
            connection.execute(_alchemy_insert(), dict(zip(COLUMNS, values, strict=True)))

        return self._call(work)

    def run(self, statement: str) -> Steps[Rows]:
        def work(connection: Any) -> Rows:
            options = {"no_parameters": True}
            result = connection.exec_driver_sql(statement, execution_options=options)
            return list(result) if result.returns_rows else []

        return self._call(work)

    def _call(self, work: Callable[[Any], R]) -> Steps[R]:
        def on_connection(given: Any) -> R:
            return work(_flushed_connection(given) if hasattr(given, "get_bind") else given)

        given = self.connection() if hasattr(self.connection, "registry") else self.connection
        if not self.is_async:
            return on_connection(given)
        result: R = yield Await(given.run_sync(on_connection))
        return result


@cache
def _alchemy_insert() -> Any:
    import sqlalchemy as sa

    kinds: dict[str, Any] = {"data": sa.LargeBinary, "delay": sa.Float}
    columns = [sa.column(name, kinds.get(name, sa.Text)) for name in COLUMNS]
    return sa.insert(sa.table("brokerd_outbox", *columns))


def _flushed_connection(session: Any) -> Any:
    """The flush takes the session's row locks, which then order the messages of its writers."""
    binds = {session.bind, *session.binds.values()} - {None}
    if len(binds) > 1:
        raise _several_binds()
    if not session._flushing:  # a flush's own event may post
        session.flush()
    how = {"bind": binds.pop()} if session.binds else {"clause": _alchemy_insert()}
    connection = session.connection(bind_arguments=how)
    # A subclass may choose among binds of its own, as Flask-SQLAlchemy's does.
    if any(used[0] is not connection for used in session.get_transaction()._connections.values()):
        raise _several_binds()
    return connection


def _several_binds() -> InvalidArgument:
    return InvalidArgument(
        "The session has several binds, which commit one by one. Flush it, and pass the connection "
        "whose commit sends the message: session.connection(bind_arguments={'mapper': Order})."
    )


#: Each library, a member that its connections have and its pools and cursors lack, and its class.
_LIBRARIES: list[tuple[str, str, Callable[[Any], Library]]] = [
    ("django", "in_atomic_block", _Django),
    ("sqlalchemy", "begin_nested", _Alchemy),
    ("psycopg", "cursor_factory", _Psycopg),
    ("psycopg2", "cursor_factory", _Psycopg2),
    ("asyncpg", "is_in_transaction", _Asyncpg),
    ("sqlite3", "total_changes", _Sqlite),
    ("aiosqlite", "execute_insert", _Sqlite),
]


def library_of(connection: object) -> Library:
    libraries = libraries_of(connection)
    for name, member, kind in _LIBRARIES:
        if name in libraries and hasattr(connection, member):
            return kind(connection)
    raise InvalidArgument(
        "An outbox needs the connection that has your transaction: one of psycopg 2 or 3, asyncpg, "
        f"sqlite3, Django or SQLAlchemy, or a SQLAlchemy session. {type(connection).__name__} is "
        "none of these."
    )

"""`outbox(connection)`: sends as part of a SQL transaction, by inserting a row for a relay."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol, overload

from brokerd_client._api.calls import Awaiting, Blocking, call
from brokerd_client._core.arguments import Time
from brokerd_client._outbox.libraries import Library, library_of
from brokerd_client._outbox.rows import Values, values_of
from brokerd_client._outbox.tables import NO_TABLES, dialect_named
from brokerd_client._shared_commit.adapters.base import sqlstate
from brokerd_client._transport.steps import Steps
from brokerd_client._values import UNNAMED, Body
from brokerd_protocol.system import DEFAULT

_NO_TABLE = "42P01"


class _OutboxCalls:
    def __init__(self, library: Library) -> None:
        self._library = library

    @call
    def post(
        self,
        from_service: str,
        to_service: str,
        body: Body = b"",
        *,
        type: str = UNNAMED,
        headers: Mapping[str, Any] | None = None,
        delay: Time | None = None,
        contract: str = DEFAULT,
        target_group: str | None = None,
    ) -> Steps[None]:
        """Send one message, one way, if the connection's transaction commits."""
        to = "to_service", to_service
        row = values_of(from_service, to, body, type, headers, delay, contract, target_group)
        yield from self._insert(row)

    @call
    def publish(
        self,
        from_service: str,
        topic: str,
        body: Body = b"",
        *,
        type: str = UNNAMED,
        headers: Mapping[str, Any] | None = None,
        delay: Time | None = None,
        contract: str = DEFAULT,
        target_group: str | None = None,
    ) -> Steps[None]:
        """Post to each service that subscribes to the topic when the row is relayed."""
        to = "topic", topic
        row = values_of(from_service, to, body, type, headers, delay, contract, target_group)
        yield from self._insert(row)

    @call
    def create_tables(self) -> Steps[None]:
        """Create the outbox's tables if they are absent, in the connection's transaction."""
        for statement in (yield from self._library.dialect()).create():
            yield from self._library.run(statement)

    def _insert(self, row: Values) -> Steps[None]:
        try:
            yield from self._library.insert(row)
        except Exception as error:
            is_missing = sqlstate(error) == _NO_TABLE or "no such table" in str(error)
            if is_missing and "brokerd_outbox" in str(error):
                error.add_note(NO_TABLES)
            raise


class Outbox(_OutboxCalls, Blocking):
    """Each post is one INSERT on the connection, whose owner commits. No daemon is contacted."""


class AsyncOutbox(_OutboxCalls, Awaiting):
    """As `Outbox`, on an async connection."""


class _AsyncConnection(Protocol):
    async def close(self) -> None: ...


@overload
def outbox(connection: _AsyncConnection) -> AsyncOutbox: ...  # type: ignore[overload-overlap]
@overload
def outbox(connection: object) -> Outbox: ...
def outbox(connection: object) -> Outbox | AsyncOutbox:
    """The outbox in the database of a connection, or of a SQLAlchemy session."""
    library = library_of(connection)
    return AsyncOutbox(library) if library.is_async else Outbox(library)


def outbox_sql(dialect: Literal["postgresql", "sqlite"]) -> list[str]:
    """The statements that create the outbox's tables, for a migration."""
    return dialect_named(dialect).create()

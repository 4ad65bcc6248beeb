"""The SQL libraries that can share a commit, behind one interface. None is imported here."""

from typing import Any

from brokerd_client._shared_commit.adapters.alchemy import Alchemy
from brokerd_client._shared_commit.adapters.base import Adapter, libraries_of
from brokerd_client._shared_commit.adapters.django import Django
from brokerd_client._shared_commit.adapters.psycopg import Psycopg
from brokerd_client._shared_commit.adapters.sqlite import Sqlite
from brokerd_protocol.errors import SharingError

__all__ = ["Adapter", "adapt_idle"]


def adapt_idle(connection: object, is_async: bool) -> Adapter:
    """An adapter for a connection that is in no transaction, and that this client can use."""
    sql = _adapt(connection)
    if sql.is_async and not is_async:
        raise SharingError("An async SQL connection needs the async client.")
    if sql.is_busy():
        raise SharingError(
            "The SQL connection is in a transaction that someone else would commit. End that "
            "first, or put this transaction around it. If you can do neither, use the outbox: "
            "outbox(connection).post(...) joins whatever transaction the connection has."
        )
    return sql


def _adapt(connection: Any) -> Adapter:
    libraries = libraries_of(connection)
    if "sqlalchemy" in libraries and hasattr(connection, "registry"):  # a scoped session
        connection = connection()
    if "django" in libraries and hasattr(connection, "in_atomic_block"):
        return Django(connection)
    if "sqlalchemy" in libraries and hasattr(connection, "get_bind"):
        return Alchemy(connection)
    if "psycopg" in libraries and hasattr(connection, "transaction"):
        return Psycopg(connection)
    if "sqlite3" in libraries and hasattr(connection, "in_transaction"):
        return Sqlite(connection)
    raise SharingError(
        "'share_with' must be a connection of psycopg 3, sqlite3 or Django, or a SQLAlchemy "
        f"session, not {type(connection).__name__}."
    )

"""The SQL libraries that can share a commit, behind one face. Importing this imports none."""

from typing import Any

from brokerd_client._shared_commit.adapters.alchemy import Alchemy
from brokerd_client._shared_commit.adapters.base import Sql, libraries_of
from brokerd_client._shared_commit.adapters.django import Django
from brokerd_client._shared_commit.adapters.psycopg import Psycopg
from brokerd_client._shared_commit.adapters.sqlite import Sqlite
from brokerd_protocol.errors import SharingError

__all__ = ["Sql", "adapt"]


def adapt(connection: Any) -> Sql:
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

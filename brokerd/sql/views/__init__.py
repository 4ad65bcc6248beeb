"""The views of `sys` and `INFORMATION_SCHEMA`."""

from brokerd.sql.catalog import DBO
from brokerd.sql.syntax.tree import Name
from brokerd.sql.views import broker, listings
from brokerd.sql.views.sources import ViewSource

_OLD_VIEWS = (
    "sysobjects",
    "sysdatabases",
    "syslogins",
    "sysusers",
    "sysprocesses",
    "systypes",
    "syscolumns",
)
SOURCES = listings.sources() | broker.sources()


def named(name: Name) -> ViewSource | None:
    schema, view = (name.schema or DBO).lower(), name.name.lower()
    if schema == "sys" or (schema == DBO and view in _OLD_VIEWS):
        return SOURCES.get(view)
    return SOURCES.get(f"{schema}.{view}") if schema == "information_schema" else None

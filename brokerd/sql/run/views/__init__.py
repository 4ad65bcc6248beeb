"""The views of `sys` and `INFORMATION_SCHEMA`."""

from brokerd.sql.run.catalog import DBO
from brokerd.sql.run.views import broker, listings
from brokerd.sql.run.views.sources import Source
from brokerd.sql.syntax.tree import Name

_OLD_VIEWS = ("sysobjects", "sysdatabases", "syslogins", "sysusers")
_SOURCES = listings.sources() | broker.sources()


def named(name: Name) -> Source | None:
    schema, view = (name.schema or DBO).lower(), name.name.lower()
    if schema == "sys" or (schema == DBO and view in _OLD_VIEWS):
        return _SOURCES.get(view)
    return _SOURCES.get(f"{schema}.{view}") if schema == "information_schema" else None

"""The table of markers in the user's database. A marker's outcome decides a shared commit.

Only a committed marker commits messages. Only the database that took a marker may declare it
missing, which it does with a veto: a "rolled back" marker of the same id.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from brokerd_client._shared_commit import dialects
from brokerd_client._shared_commit.adapters import Adapter
from brokerd_client._shared_commit.adapters.base import Rows, sqlstate
from brokerd_client._shared_commit.dialects import (
    COMMITTED,
    ROLLED_BACK,
    TABLE,
    Location,
    dialect_of,
)
from brokerd_client._transport.steps import Steps
from brokerd_protocol.errors import SharingError

DDL = (
    f"CREATE TABLE IF NOT EXISTS {TABLE} "
    "(id varchar(32) PRIMARY KEY, daemon varchar(32) NOT NULL, outcome varchar(32) NOT NULL)"
)

_MOST_DELETED = 500


@dataclass(frozen=True, slots=True)
class Table:
    identity: bytes  # random, and kept in the row whose id is 'table'
    location: Location


def find(sql: Adapter, name: str, *first: str) -> Steps[Table | None]:
    """Run the statements `first`, and read the table's identity. None if it has none yet."""
    try:
        rows = yield from sql.run_alone(*first, dialect_of(sql).locate(name))
    except sql.errors as error:
        if sqlstate(error) != dialects.NO_PRIVILEGE or sql.key in dialects.restricted:
            raise
        rows = yield from sql.run_alone(*first, dialects.RESTRICTED_POSTGRES.locate(name))
        dialects.restricted.add(sql.key)
    return read_table(sql, rows)


def read_table(sql: Adapter, rows: Rows) -> Table | None:
    if not rows:
        return None
    identity, *location = rows[0]
    return Table(bytes.fromhex(identity), dialect_of(sql).read_location(location))


def find_or_create(sql: Adapter, name: str = TABLE) -> Steps[Table]:
    identify = f"INSERT INTO {name} VALUES ('table', '', '{os.urandom(16).hex()}')"
    create = [DDL, identify] if name == TABLE else [identify]
    fault: Exception | None = None
    # CREATE needs a grant even if the table exists. Another client may be doing the same.
    for statements in ([], create, [identify], []):
        try:
            if table := (yield from find(sql, name, *statements)):
                return table
        except sql.errors as error:
            if fault is None or (statements is create and sqlstate(fault) != dialects.NO_PRIVILEGE):
                fault = error
    cure = f"{dialects.GRANTS} If this user may not create the table, see docs/sharing.md."
    is_denied = fault is not None and sqlstate(fault) == dialects.NO_PRIVILEGE
    raise SharingError(
        f"The table {TABLE} cannot be read or created: {fault}. {cure}"
        if is_denied
        else f"The SQL database failed before the block began: {fault}"
    ) from fault


def outcome_query(table: Table, marker: bytes) -> str:
    return f"SELECT outcome FROM {table.location.name} WHERE id = '{marker.hex()}'"


def read_outcome(rows: Rows) -> bool | None:
    return {COMMITTED: True, ROLLED_BACK: False}.get(rows[0][0]) if rows else None


def look_up(sql: Adapter, table: Table, marker: bytes) -> Steps[bool | None]:
    """Whether the marker's transaction committed. None if no marker can be read."""
    try:
        return read_outcome((yield from sql.run_alone(outcome_query(table, marker))))
    except sql.errors:
        return None


def veto(sql: Adapter, table: Table, marker: bytes, daemon: bytes) -> Steps[bool | None]:
    """Stop the marker's transaction from committing, and return whether it had. None if unknown."""
    dialect, name = dialect_of(sql), table.location.name
    insert = (
        f"INSERT INTO {name} SELECT '{marker.hex()}', '{daemon.hex()}', '{ROLLED_BACK}' "
        f"FROM {name} WHERE id = 'table' AND outcome = '{table.identity.hex()}' "
        f"AND {dialect.is_at(table.location)}"
    )
    with suppress(*sql.errors):  # for a marker that is there already, or one that is still held
        yield from sql.run_alone(*dialect.before_maintenance, insert)
    return (yield from look_up(sql, table, marker))


def list_markers(sql: Adapter, table: Table, daemon: bytes) -> Steps[set[bytes]]:
    rows = yield from sql.run_alone(
        f"SELECT id FROM {table.location.name} WHERE daemon = '{daemon.hex()}' "
        f"LIMIT {_MOST_DELETED}"
    )
    markers = set()
    for (text,) in rows:
        with suppress(ValueError):  # no client wrote that row
            markers.add(bytes.fromhex(text))
    return markers


def delete(sql: Adapter, table: Table, markers: Iterable[bytes]) -> Steps[None]:
    listed = ", ".join(f"'{marker.hex()}'" for marker in sorted(markers))
    statement = f"DELETE FROM {table.location.name} WHERE id IN ({listed})"
    yield from sql.run_alone(*dialect_of(sql).before_maintenance, statement)

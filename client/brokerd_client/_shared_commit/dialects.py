"""The SQL of a shared commit that differs between databases.

Every value in it is hex, a constant or a name that the database has quoted, so it needs no
library's style of parameter.
"""

import os
from dataclasses import dataclass
from weakref import WeakSet

from brokerd_client._shared_commit.adapters import Adapter
from brokerd_client._shared_commit.adapters.base import sqlstate
from brokerd_client._transport.steps import Steps
from brokerd_protocol.errors import SharingError

TABLE = "brokerd_commits"
COMMITTED, ROLLED_BACK = "committed", "rolled back"
NO_PRIVILEGE = "42501"
#: The daemon puts this before the place of a transaction that came back with a restored backup.
RESTORED = "restored:"
GRANTS = (
    f"If that names a function, GRANT EXECUTE on it to this SQL user; if the table, GRANT SELECT, "
    f"INSERT, DELETE ON {TABLE}."
)

_IN_FAILED_TRANSACTION, _NULL_REFUSED, _NO_TABLE = "25P02", "23502", "42P01"
_LONGEST_PATH = 900  # the daemon takes a place of 1,024 characters


@dataclass(frozen=True, slots=True)
class Location:
    """Where a marker table is. A copy has the original's identity, but not its location."""

    name: str = TABLE
    place: str | None = None
    #: The server's start time; then, unless it is restricted, its timeline, address and port.
    server: tuple[str, ...] = ()

    @property
    def is_restricted(self) -> bool:
        """Whether PostgreSQL kept its system identifier, timeline and address from this user."""
        return len(self.server) == 1

    def is_same_as(self, place: str, server: tuple[str, ...]) -> bool:
        """Whether this is the table that was there, on the same server or on it restarted."""
        if server and self.server[:1] == server[:1]:  # the same run of one server: compare OIDs
            return (self.place or "").partition("/")[2] == place.partition("/")[2]
        return self.place == place and self.server[1:] == server[1:] and not self.is_restricted


@dataclass(frozen=True, slots=True)
class Marked:
    """What the database reports when a marker is inserted."""

    calls: int  # the counted broker calls that no SQL savepoint has undone
    location: Location | None = None  # None if it can only be the table that the block began with
    unsafe_setting: str | None = None  # a setting under which a crash can lose the commit
    is_pooled: bool = False


class Dialect:
    """Standard SQL, which can neither count calls nor tell a copy."""

    #: A statement that adds one to a counter that rolls back with a savepoint.
    count: str | None = None
    #: These precede a veto or a deletion, which must not wait long and may be lost.
    before_maintenance: tuple[str, ...] = ()

    def open(self, sql: Adapter, marker: bytes, daemon: bytes, will_write: bool) -> Steps[None]:
        """Put a guard in the new transaction, which disappears if the user ends that."""
        yield from sql.run("SAVEPOINT brokerd_guard")

    def mark(self, sql: Adapter, marker: bytes, daemon: bytes) -> Steps[Marked]:
        """Check that the transaction is still the one opened, and insert its marker."""
        try:
            yield from sql.run("RELEASE SAVEPOINT brokerd_guard")
        except sql.errors as error:
            raise _broken(error) from error
        values = f"'{marker.hex()}', '{daemon.hex()}', '{COMMITTED}'"
        yield from sql.run(f"INSERT INTO {TABLE} VALUES ({values})")
        return Marked(0)

    def locate(self, name: str) -> str:
        """A query for the table's identity, followed by the columns for `read_location`."""
        return f"SELECT outcome FROM {name} WHERE id = 'table'"

    def read_location(self, columns: list[str]) -> Location:
        return Location()

    def is_at(self, location: Location) -> str:
        """A SQL condition that holds only at `location`, as a pooler may switch servers."""
        return "1 = 1"

    def list_tables(self, sql: Adapter) -> Steps[list[str]]:
        """The names of the database's marker tables."""
        yield from ()
        return [TABLE]


class _Sqlite(Dialect):
    count = "UPDATE temp.brokerd_calls SET calls = calls + 1"

    def open(self, sql: Adapter, marker: bytes, daemon: bytes, will_write: bool) -> Steps[None]:
        if will_write:  # SQLite waits for its write lock only in a transaction that has not read
            yield from sql.run(f"DELETE FROM {TABLE} WHERE 0")
        yield from sql.run(
            "CREATE TEMP TABLE IF NOT EXISTS brokerd_calls (id PRIMARY KEY, calls) WITHOUT ROWID"
        )
        yield from sql.run("REPLACE INTO temp.brokerd_calls VALUES (1, 0)")
        yield from super().open(sql, marker, daemon, will_write)

    def mark(self, sql: Adapter, marker: bytes, daemon: bytes) -> Steps[Marked]:
        yield from super().mark(sql, marker, daemon)
        ((calls,),) = yield from sql.run("SELECT calls FROM temp.brokerd_calls")
        is_off = (yield from sql.run("PRAGMA synchronous")) == [["0"]]
        return Marked(int(calls), unsafe_setting="PRAGMA synchronous=OFF" if is_off else None)

    def locate(self, name: str) -> str:
        # In hex, as sqlite3 cannot read a file's name that is not UTF-8.
        file = "SELECT hex(file) FROM pragma_database_list WHERE name = 'main'"
        encoding = "SELECT encoding FROM pragma_encoding"
        return f"SELECT outcome, ({file}), ({encoding}) FROM {name} WHERE id = 'table'"

    def read_location(self, columns: list[str]) -> Location:
        file, encoding = columns
        if not file:  # it is in memory
            return Location()
        path = os.path.realpath(bytes.fromhex(file).decode(encoding, "surrogateescape"))
        text = path.encode(errors="backslashreplace").decode()[-_LONGEST_PATH:]
        return Location(TABLE, f"sqlite:{os.stat(path).st_ino}:{text}")

    def list_tables(self, sql: Adapter) -> Steps[list[str]]:
        found = yield from sql.run_alone(f"PRAGMA table_info({TABLE})")
        return [TABLE] if found else []


class _Postgres(Dialect):
    # These settings are local, so they are empty once the transaction has ended.
    _CALLS = "coalesce(nullif(current_setting('brokerd.calls', true), '')::int, 0)"
    _MARKER = "nullif(current_setting('brokerd.marker', true), '')"
    _STARTED = "extract(epoch FROM pg_postmaster_start_time())::text"
    # The control file has a promoted replica's new timeline only after its next checkpoint.
    _TIMELINE = "left(pg_walfile_name(pg_current_wal_lsn()), 8)"

    count = f"SELECT set_config('brokerd.calls', ({_CALLS} + 1)::text, true)"
    before_maintenance = ("SET LOCAL lock_timeout = '1s'", "SET LOCAL synchronous_commit = off")

    def __init__(self, is_restricted: bool) -> None:
        system = "''" if is_restricted else "(pg_control_system()).system_identifier"
        database = "(SELECT oid FROM pg_database WHERE datname = current_database())"
        self._place = f"concat('postgresql:', {system}, '/', {database}, '/', tableoid)"
        name = "(pg_identify_object('pg_class'::regclass, tableoid, 0)).identity"
        self._location = f"{name}, {self._place}, {self._STARTED}"
        if not is_restricted:
            self._location += (
                f", {self._TIMELINE}, host(inet_server_addr()), current_setting('port')"
            )
        # The INSERT's text never changes, so it can be prepared. It reads no table, so it adds no
        # conflict at SERIALIZABLE.
        self._mark = (
            f"INSERT INTO {TABLE} VALUES (left({self._MARKER}, 32), substr({self._MARKER}, 33), "
            f"'{COMMITTED}') RETURNING {self._CALLS}, current_setting('synchronous_commit'), "
            f"pg_backend_pid(), {self._location}"
        )

    def open(self, sql: Adapter, marker: bytes, daemon: bytes, will_write: bool) -> Steps[None]:
        yield from sql.run(f"SET LOCAL brokerd.marker = '{marker.hex()}{daemon.hex()}'")

    def mark(self, sql: Adapter, marker: bytes, daemon: bytes) -> Steps[Marked]:
        try:
            (row,) = yield from sql.run_constant(self._mark)
        except sql.errors as error:
            if (code := sqlstate(error)) in (None, _IN_FAILED_TRANSACTION):
                raise _broken(error) from error
            if code == _NULL_REFUSED:
                raise _broken(None) from error
            if code == _NO_TABLE:
                raise SharingError(
                    f"The table {TABLE} was dropped, or has left the search_path, so nothing was "
                    "committed. Set the search_path before the block, and run the work again."
                ) from error
            if code == NO_PRIVILEGE:
                raise SharingError(
                    f"The marker was refused, so nothing was committed: {error}. {GRANTS}"
                ) from error
            raise
        calls, synchronous, backend, *location = row
        unsafe = "synchronous_commit=off" if synchronous == "off" else None
        return Marked(int(calls), self.read_location(location), unsafe, sql.is_pooled(int(backend)))

    def locate(self, name: str) -> str:
        return f"SELECT outcome, {self._location} FROM {name} WHERE id = 'table'"

    def read_location(self, columns: list[str]) -> Location:
        name, place, *server = columns
        return Location(name, place, tuple(server))

    def is_at(self, location: Location) -> str:
        return f"{self._place} = '{location.place}' AND {self._STARTED} = '{location.server[0]}'"

    def list_tables(self, sql: Adapter) -> Steps[list[str]]:
        rows = yield from sql.run_alone(
            "SELECT (pg_identify_object('pg_class'::regclass, oid, 0)).identity FROM pg_class "
            f"WHERE relname = '{TABLE}' AND relkind IN ('r', 'p') AND relpersistence <> 't' "
            "ORDER BY oid"
        )
        return [name for (name,) in rows]


_STANDARD = Dialect()
_DIALECTS = {"sqlite": _Sqlite(), "postgresql": _Postgres(is_restricted=False)}
RESTRICTED_POSTGRES = _Postgres(is_restricted=True)
#: The keys of the connections whose user may not call PostgreSQL's monitoring functions.
restricted: WeakSet[object] = WeakSet()


def dialect_of(sql: Adapter) -> Dialect:
    return RESTRICTED_POSTGRES if sql.key in restricted else _DIALECTS.get(sql.dialect, _STANDARD)


def _broken(error: Exception | None) -> SharingError:
    return SharingError(
        "The SQL transaction failed, or was committed or rolled back, inside the block, so the "
        "messages were rolled back. Leave its end to the block." + (f" ({error})" if error else "")
    )

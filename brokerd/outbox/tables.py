"""An outbox's two tables as a relay uses them. No statement leaves a transaction or any state."""

import os
import sqlite3
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from brokerd.outbox.receipts import Receipt
from brokerd_client.internal import outbox_rows, outbox_tables

Rows = list[Sequence[Any]]

_TIMEOUT = 10  # seconds, for a statement and for connecting
_SHOWN_REFUSALS = 20
_DSN_FORMS = (
    "Write postgresql://USER:PASSWORD@HOST/NAME, with no +driver and with @ and % in a password as "
    "%40 and %25; or KEY=VALUE pairs with spaces between them."
)
_GRANTS = (
    "A relay needs: GRANT SELECT, UPDATE, DELETE ON brokerd_outbox, and GRANT SELECT, INSERT, "
    "UPDATE ON brokerd_outbox_state."
)

# The marks in `refused` that are no refusal of the daemon's. Queries know the rows by them.
BEHIND = "It is behind row "
_COPIED = "It was pending when this copy was adopted, so the original sends it. Delete it."


class SqlFailed(Exception):
    """The database could not be reached, or refused a statement."""

    def __init__(self, error: object, cure: str = "") -> None:
        words = " ".join(str(error).split("\nLINE ")[0].split()).rstrip(".")
        super().__init__(f"{words}{'' if words.endswith('?') else '.'} {cure}".rstrip())


class State(NamedTuple):
    identity: str | None  # None until a relay has run
    place: str | None  # where the tables were then
    receipt: str | None  # the id of the last receipt that they have applied
    here: str  # where they are now


class Backlog(NamedTuple):
    pending: int
    refused: int
    oldest_age: float


class Table(ABC):
    dialect: outbox_tables.Dialect
    title: str  # for people; it has no password
    _here: str  # an expression
    _mark: str  # for a parameter

    @abstractmethod
    def _run(self, statement: str, *parameters: object) -> Rows:
        """One statement, which commits durably. It connects if it must, or raises SqlFailed."""

    @abstractmethod
    def apply(self, identity: str, receipt: Receipt) -> None:
        """Delete the sent rows and mark the refused, if the table is at the receipt before."""

    @abstractmethod
    def close(self) -> None: ...

    def create(self) -> None:
        for statement in self.dialect.create():
            self._run(statement)

    def state(self) -> State:
        query = f"SELECT identity, place, receipt, {self._here} FROM brokerd_outbox_state"
        if not (rows := self._run(query)):  # a test framework may have emptied every table
            self._run(outbox_tables.STATE_ROW)
            rows = self._run(query)
        return State(*rows[0])

    def claim(self) -> State:
        """Draw an identity, unless the tables have one."""
        if (state := self.state()).identity is not None:
            return state
        self._run(f"{self._placing()}, identity = {self._mark} WHERE identity IS NULL", _new_id())
        return self.state()

    def has_pending(self) -> bool:
        return bool(
            self._run("SELECT id FROM brokerd_outbox WHERE refused IS NULL ORDER BY id LIMIT 1")
        )

    def read_batch(self, largest: int) -> tuple[State, list[outbox_rows.Row]]:
        """One statement, so that both come from one snapshot."""
        rows = self._run(
            f"SELECT s.identity, s.place, s.receipt, (SELECT {self._here}), b.* "
            f"FROM brokerd_outbox_state s LEFT JOIN ({self.dialect.batch(largest)}) b ON true "
            "ORDER BY b.id"
        )
        if not rows:
            return self.state(), []
        return State(*rows[0][:4]), [
            outbox_rows.Row(*row[4:]) for row in rows if row[4] is not None
        ]

    def backlog(self) -> Backlog:
        oldest = "FROM brokerd_outbox WHERE refused IS NULL ORDER BY id LIMIT 1"
        ((pending, refused, age),) = self._run(
            "SELECT (SELECT count(*) FROM brokerd_outbox WHERE refused IS NULL), "
            "(SELECT count(*) FROM brokerd_outbox WHERE refused IS NOT NULL), "
            f"(SELECT {self.dialect.age} {oldest})"
        )
        return Backlog(pending, refused, min(max(0.0, age or 0.0), 1e9))

    def refusals(self) -> list[tuple[int, str]]:
        rows = self._run(
            "SELECT id, substr(refused, 1, 1000) FROM brokerd_outbox WHERE refused IS NOT NULL "
            f"ORDER BY id LIMIT {_SHOWN_REFUSALS}"
        )
        return [(row_id, str(reason)) for row_id, reason in rows]

    def clear_refusals(self) -> None:
        self._run(
            f"UPDATE brokerd_outbox SET refused = NULL WHERE refused <> {self._mark}", _COPIED
        )

    def free_followers(self) -> None:
        """Clear the marks in each group whose refused row has since been retried or deleted."""
        group, is_own = (
            "from_service, target_group",
            f"substr(refused, 1, {len(BEHIND)}) <> '{BEHIND}'",
        )
        self._run(
            f"UPDATE brokerd_outbox SET refused = NULL WHERE refused IS NOT NULL AND ({group}) IN "
            f"(SELECT {group} FROM brokerd_outbox WHERE refused IS NOT NULL GROUP BY {group} "
            f"HAVING count(*) FILTER (WHERE {is_own}) = 0)"
        )

    def continue_here(self, receipt_id: str | None) -> None:
        self._run(f"{self._placing()}, receipt = {self._mark}", receipt_id)

    def become_copy(self) -> None:
        """The rows are marked first, so an interruption leaves none for a relay to send again."""
        self._run(
            f"UPDATE brokerd_outbox SET refused = {self._mark} WHERE refused IS NULL", _COPIED
        )
        self._run(f"{self._placing()}, receipt = NULL, identity = {self._mark}", _new_id())

    def _placing(self) -> str:
        return f"UPDATE brokerd_outbox_state SET place = {self._here}"


def _new_id() -> str:
    return str(uuid.uuid4())


class Postgres(Table):
    dialect, _mark = outbox_tables.DIALECTS["postgresql"], "%s"
    # A physical replica has the same three, and a dump that is restored has others.
    _here = (
        "(SELECT system_identifier FROM pg_control_system()) || '/' || "
        "(SELECT oid FROM pg_database WHERE datname = current_database()) || '/' || "
        "'brokerd_outbox'::regclass::oid"
    )
    # These last for one query, so a pooler may give the next one to another server.
    _SETTINGS = (
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL jit = off; "
        f"SET LOCAL statement_timeout = {_TIMEOUT * 1000}; "
        "SELECT set_config('synchronous_commit', 'on', true) "
        "WHERE current_setting('synchronous_commit') = 'off'; "
    )

    def __init__(self, dsn: str) -> None:
        """Raises ImportError without psycopg."""
        import psycopg

        self._psycopg = psycopg
        try:
            given = psycopg.conninfo.conninfo_to_dict(dsn)
        except psycopg.Error:  # whose text may quote the password
            raise SqlFailed("The DSN cannot be read", _DSN_FORMS) from None
        shown = " ".join(str(given.get(key)) for key in ("host", "port", "dbname", "user"))
        if "@" in f"{given.get('host')}{given.get('port')}" or "password=" in shown.lower():
            raise SqlFailed("The DSN seems to have its password in the wrong place", _DSN_FORMS)
        patience = {"connect_timeout": _TIMEOUT, "keepalives_idle": _TIMEOUT}
        patience |= {"tcp_user_timeout": 3 * _TIMEOUT * 1000}
        self._options: dict[str, Any] = {"application_name": "brokerd", **patience, **given}
        self._options["client_encoding"] = "utf8"
        self._connection: psycopg.Connection[Any] | None = None
        self.title = f"{given.get('dbname') or 'PostgreSQL'} at {given.get('host') or 'localhost'}"

    def state(self) -> State:
        if self._run("SELECT row_security_active('brokerd_outbox')")[0][0]:
            cure = "Give this role BYPASSRLS, or turn that off."
            raise SqlFailed("Row-level security may hide rows of brokerd_outbox", cure)
        return super().state()

    def apply(self, identity: str, receipt: Receipt) -> None:
        ids, tokens, reasons = map(list, zip(*receipt.rows, strict=True))
        is_listed = "o.id = r.id AND o.token::text = r.token AND EXISTS (SELECT FROM s)"
        self._run(
            "WITH s AS (UPDATE brokerd_outbox_state SET receipt = %s "
            "WHERE identity = %s AND receipt IS NOT DISTINCT FROM %s RETURNING 1), "
            "r (id, token, reason) AS "
            "(SELECT * FROM unnest(%s::bigint[], %s::text[], %s::text[])), "
            "d AS (DELETE FROM brokerd_outbox o USING r "
            f"WHERE o.id = ANY (%s::bigint[]) AND {is_listed} AND r.reason IS NULL) "
            "UPDATE brokerd_outbox o SET refused = r.reason FROM r "
            f"WHERE {is_listed} AND r.reason IS NOT NULL",
            *(receipt.id, identity, receipt.predecessor, ids, tokens, reasons, ids),
        )

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _run(self, statement: str, *parameters: object) -> Rows:
        psycopg = self._psycopg
        try:
            if self._connection is None:
                self._connection = psycopg.connect(autocommit=True, **self._options)
            with psycopg.ClientCursor(self._connection) as cursor:
                cursor.execute(self._SETTINGS + statement, parameters or None)
                while cursor.nextset():
                    pass
                return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            self.close()
            cures = {"42P01": outbox_tables.NO_TABLES, "42501": _GRANTS}
            raise SqlFailed(error, cures.get(error.sqlstate or "", "")) from None


class Sqlite(Table):
    dialect, _mark, _here = outbox_tables.DIALECTS["sqlite"], "?", "brokerd_place()"

    def __init__(self, path: Path, may_create: bool = False) -> None:
        self._path, self._mode = path.resolve(), "rwc" if may_create else "rw"
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self.title = str(self._path)

    def apply(self, identity: str, receipt: Receipt) -> None:
        is_listed = f"WHERE id = ? AND {self.dialect.token} = ?"
        try:
            self._run("BEGIN IMMEDIATE")
            db, state = self._connect(), self.state()
            if (state.identity, state.receipt) == (identity, receipt.predecessor):
                sent = [(row, token) for row, token, reason in receipt.rows if reason is None]
                refused = [(why, row, token) for row, token, why in receipt.rows if why is not None]
                db.executemany(f"DELETE FROM brokerd_outbox {is_listed}", sent)
                db.executemany(f"UPDATE brokerd_outbox SET refused = ? {is_listed}", refused)
                db.execute("UPDATE brokerd_outbox_state SET receipt = ?", [receipt.id])
            db.execute("COMMIT")
        except sqlite3.Error as error:
            self.close()
            raise SqlFailed(error) from None

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _run(self, statement: str, *parameters: object) -> Rows:
        try:
            return self._connect().execute(statement, parameters).fetchall()
        except (sqlite3.Error, OSError) as error:
            self.close()
            cure = outbox_tables.NO_TABLES if str(error).startswith("no such table") else ""
            raise SqlFailed(f"{self._path}: {error}", cure) from None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is not None and not self._connection.in_transaction:
            with suppress(FileNotFoundError):
                if os.stat(self._path).st_ino == self._inode:
                    return self._connection
            self.close()  # the file has been replaced
        if self._connection is None:
            address = f"{self._path.as_uri()}?mode={self._mode}"
            db = self._connection = sqlite3.connect(
                address, timeout=_TIMEOUT, isolation_level=None, uri=True
            )
            db.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")
            self._inode = os.stat(self._path).st_ino
            db.create_function("brokerd_place", 0, f"{self._inode}:{self._path}".__str__)
        return self._connection

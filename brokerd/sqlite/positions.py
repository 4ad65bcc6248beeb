"""How far a file of a cluster's node has followed the log. It is stored with the file's changes."""

import sqlite3
from typing import NamedTuple

#: In a data directory: it belongs to a cluster. The file holds the cluster's id and its own.
MEMBER_FILE = "cluster.member"
#: The key of a file's own position. The store also notes that of each table file, by database.
OWN = 0

Statement = tuple[str, tuple[object, ...]]


class Position(NamedTuple):
    """A record of the log."""

    number: int
    epoch: bytes


def noting(schema: str, notes: dict[int, Position | None]) -> list[Statement]:
    """The statements that store these positions. None removes one."""
    table = f"{schema}.log_positions"
    columns = "file INTEGER PRIMARY KEY, number INTEGER NOT NULL, epoch BLOB NOT NULL"
    statements: list[Statement] = [(f"CREATE TABLE IF NOT EXISTS {table} ({columns})", ())]
    for file, position in notes.items():
        if position is None:
            statements.append((f"DELETE FROM {table} WHERE file = ?", (file,)))
        else:
            statements.append((f"REPLACE INTO {table} VALUES (?, ?, ?)", (file, *position)))
    return statements


def note(db: sqlite3.Connection, notes: dict[int, Position | None], schema: str = "main") -> None:
    for statement in noting(schema, notes):
        db.execute(*statement)


def read(db: sqlite3.Connection, schema: str = "main") -> dict[int, Position]:
    if not db.execute(f"PRAGMA {schema}.table_info(log_positions)").fetchall():
        return {}
    rows = db.execute(f"SELECT * FROM {schema}.log_positions").fetchall()
    return {file: Position(number, epoch) for file, number, epoch in rows}


def forget(db: sqlite3.Connection) -> None:
    db.execute("DROP TABLE IF EXISTS log_positions")

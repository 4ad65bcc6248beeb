"""The journal: batches that are durable and not yet in the tables, usually one row each."""

import sqlite3
from collections.abc import Iterator

from brokerd.engine.state.entries import Entry
from brokerd.store import codec
from brokerd.store.statements import SQL, Statements, in_order

CLEAR = "DELETE FROM journal"

_APPEND = "INSERT INTO journal (content) VALUES (?)"
_ROW_HEADER = 64


def append(db: sqlite3.Connection, statements: Statements) -> None:
    """The caller commits. Many large definitions in one batch can be too much for one row."""
    content = codec.seal(statements)
    if len(content) + _ROW_HEADER <= db.getlimit(sqlite3.SQLITE_LIMIT_LENGTH):
        db.execute(_APPEND, (content,))
        return
    for name in SQL:
        for row in statements.get(name, ()):
            db.execute(_APPEND, (codec.seal({name: [row]}),))


def replay(db: sqlite3.Connection) -> None:
    """Bring the tables up to date after a crash. The caller commits."""
    for statements in _batches(db):
        for sql, rows in in_order(statements):
            db.executemany(sql, rows)
    db.execute(CLEAR)


def latest_entries(db: sqlite3.Connection) -> list[Entry]:
    """The entries as a replay would leave them."""
    rows = {row[0]: row for row in db.execute("SELECT id, kind, fields FROM entries")}
    for statements in _batches(db):
        for (entry_id,) in statements.get("-entry", ()):
            rows.pop(entry_id, None)
        rows.update((row[0], row) for row in statements.get("+entry", ()))
    return [codec.read_entry(kind, fields) for _, kind, fields in rows.values()]


def _batches(db: sqlite3.Connection) -> Iterator[Statements]:
    for (content,) in db.execute("SELECT content FROM journal ORDER BY number").fetchall():
        yield {name: list(rows) for name, rows in codec.unseal(content, use_list=False).items()}

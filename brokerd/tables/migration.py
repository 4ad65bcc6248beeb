"""Takes a table file from version 1 to 2.

Version 1 ordered text by the Unicode data of whichever Python wrote it, and version 2 orders it by
Unicode 14.0. So an index is rebuilt if it holds text on which Pythons may disagree.
"""

import logging
import re
import sqlite3
from pathlib import Path
from typing import NamedTuple

from brokerd.tables import collations, folding

log = logging.getLogger("brokerd")

_DEFINITION = re.compile(r"(?P<head>.*? ON \w+ )\((?P<terms>.*?)\)(?: WHERE (?P<only>.*))?", re.S)
_FOLDED_COLUMN = re.compile(rf"\b(c\d+)(?:, -1e999\))? COLLATE {collations.TEXT}\b")


class Index(NamedTuple):
    name: str
    table: str
    sql: str

    @property
    def text_columns(self) -> list[str]:
        return _FOLDED_COLUMN.findall(self.sql)


def doubtful_indexes(db: sqlite3.Connection) -> list[Index]:
    """The indexes of a version 1 file whose order depends on the Python that wrote them."""
    db.create_function("is_unsettled", 1, _is_unsettled, deterministic=True)
    query = "SELECT name, tbl_name, sql FROM sqlite_master WHERE type = 'index' AND sql NOT NULL"
    found = []
    for index in map(Index._make, db.execute(query).fetchall()):
        if tests := " OR ".join(f"is_unsettled({column})" for column in index.text_columns):
            query = f"SELECT 1 FROM {index.table} NOT INDEXED WHERE {tests} LIMIT 1"
            found += [index] * len(db.execute(query).fetchall())
    return found


def to_version_2(db: sqlite3.Connection, path: Path) -> None:
    """Migrates in one transaction. After a failure, close the connection to roll it back."""
    db.execute("BEGIN IMMEDIATE")
    for index in doubtful_indexes(db):
        log.info("Rebuilding the index %s of %s", index.name, path)
        db.execute(f"DROP INDEX {index.name}")
        try:
            db.execute(index.sql)
        except sqlite3.IntegrityError:
            _build_around_duplicates(db, index, path)
    db.execute("PRAGMA user_version = 2")
    db.execute("COMMIT")


def _build_around_duplicates(db: sqlite3.Connection, index: Index, path: Path) -> None:
    """Keep every row. The later ones are exempt from the key until their text is changed."""
    parts = _DEFINITION.fullmatch(index.sql)
    assert parts is not None
    terms, only = parts["terms"], parts["only"] or "1"
    label = " || ':' || ".join(["id", *(f"hex({column})" for column in index.text_columns)])
    rows = f"FROM {index.table} NOT INDEXED WHERE ({only})"
    later = db.execute(
        f"SELECT {label} {rows} AND id NOT IN (SELECT min(id) {rows} GROUP BY {terms})"
    ).fetchall()
    exempt = ", ".join(f"'{one}'" for (one,) in later)
    db.execute(f"{parts['head']}({terms}) WHERE ({only}) AND {label} NOT IN ({exempt})")
    log.warning(
        "In %s, the table with the object id %s has rows whose unique key equals an earlier "
        "row's: %d. All are kept. Change or delete them.",
        path,
        index.table.removeprefix("t"),
        len(later),
    )


def _is_unsettled(value: object) -> bool:
    return isinstance(value, str) and not folding.is_settled(value)

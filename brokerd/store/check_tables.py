"""Verifies the files of T-SQL tables, and that they and the store are from the same moment."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from brokerd.engine.state.entries import Database, Instance
from brokerd.sqlite import faults
from brokerd.store import files, journal, wal
from brokerd.tables import files as table_files


def find_faults(store: Path, largest_read: float) -> Iterator[str]:
    """A file above `largest_read` bytes is not read through.

    A daemon may be running, so the store is looked at both before and after the tables.
    """
    before, _ = _noted_commits(store)
    found: dict[int, table_files.LastCommit | None] = {}
    for path in table_files.paths_in(store.parent):
        lines, found[int(path.stem)] = _read(path, largest_read)
        yield from (f"{_name(int(path.stem))}: {fault}" for fault in lines)
    if files.is_member(store):  # whose files catch up by their positions in the log
        return
    after, next_id = _noted_commits(store)
    for database_id, last in found.items():
        if last is None:
            continue
        if database_id in after:
            # The file commits first, so it may be one ahead.
            is_newer = last.shared > (after[database_id] or 0) + 1
        else:
            is_newer = database_id >= next_id and last.marker is not None
        if is_newer:
            yield f"{_name(database_id)} has commits that {store.name} lacks"
        elif last.shared < (before.get(database_id) or 0):
            yield f"{store.name} has commits that {_name(database_id)} lacks"
    for database_id in (before.keys() & after.keys()) - found.keys():
        if before[database_id] is not None:
            yield f"{_name(database_id)} is missing"


def _name(database_id: int) -> str:
    return f"{table_files.FOLDER}/{database_id}.db"


def _read(path: Path, largest_read: float) -> tuple[list[str], table_files.LastCommit | None]:
    try:
        if not files.is_sqlite(path):  # SQLite would delete the log of an empty one
            return ["It is not a SQLite file"], None
        if fault := wal.find_fault(path):
            return [fault], None
        with closing(files.connect_to_inspect(path)) as db:
            version = table_files.read_version(db, path)
            is_read = path.stat().st_size <= largest_read
            found = table_files.find_faults(db, version) if is_read else []
            return found, None if found else table_files.last_commit(db)
    except table_files.TablesError as error:
        raise files.StoreError(str(error)) from None
    except (sqlite3.DatabaseError, OSError, ValueError, ArithmeticError) as error:
        if cause := faults.obstacle(error):
            raise files.StoreError(f"{path} cannot be checked. {cause}") from error
        return [f"It cannot be read: {error}"], None


def _noted_commits(store: Path) -> tuple[dict[int, int | None], int]:
    """The store's count of table commits by database, and the id of the next database."""
    with closing(files.connect_to_inspect(store)) as db:
        db.execute("BEGIN")
        entries = journal.latest_entries(db)
    return (
        {e.id: e.table_commits for e in entries if isinstance(e, Database) and not e.dropped},
        next((e.next_definition for e in entries if isinstance(e, Instance)), 0),
    )

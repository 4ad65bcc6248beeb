"""A standby's files, to which it applies the log's batches. No engine runs on them meanwhile.

Every call blocks, and only one thread at a time may make them.
"""

import hashlib
import shutil
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from brokerd.sqlite import positions, syncs
from brokerd.sqlite.positions import OWN, Position
from brokerd.store import check, files, journal
from brokerd.store.files import STORE_FILE, StoreError
from brokerd.store.statements import Statements, in_order
from brokerd.tables import collations, recording
from brokerd.tables import files as table_files

_PRAGMAS = "PRAGMA secure_delete = OFF; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;"
_FILE_PRAGMAS = """
    PRAGMA {0}.journal_mode = WAL;
    PRAGMA {0}.synchronous = NORMAL;
    PRAGMA {0}.cache_size = -32768;
    PRAGMA {0}.journal_size_limit = 67108864;
    PRAGMA wal_autocheckpoint = 8192;
"""
_NOWHERE = Position(-1, b"")  # before all of the log, so only a snapshot leads on from it
_KEPT_FREE_PAGES, _FREED_AT_ONCE = 4096, 256
_CURE = "Empty the directory, and the node will load the cluster's snapshot."

#: For each table file that a batch changes: its database, and its statements, or None to remove it.
TableWrites = Sequence[tuple[int, Sequence[bytes] | None]]


class LoggedBatch(NamedTuple):
    position: Position  # of its last record
    statements: Statements
    tables: TableWrites


class Replica:
    def __init__(self, directory: Path) -> None:
        """Opens the files after a stop of any kind, and migrates them if they are older."""
        self._directory, path = directory, directory / STORE_FILE
        check.refuse_if_damaged(path, _CURE)
        files.upgrade(path)
        self._store = _connect(str(path))
        self._tables: dict[int, sqlite3.Connection] = {}
        #: Each file's position, by database. After a loss of power, each has fallen back alone.
        self._reached: dict[int, Position] = {}
        try:
            self._store.executescript(_FILE_PRAGMAS.format("main"))
            self._store.execute("BEGIN IMMEDIATE")
            journal.replay(self._store)
            self._store.commit()
            noted = positions.read(self._store)
            if OWN not in noted:
                raise StoreError(f"{path} has no position in a cluster's log. {_CURE}")
            self._reached[OWN] = noted.pop(OWN)
            for found in table_files.paths_in(directory):
                if int(found.stem) in noted:
                    self._open_table(int(found.stem))
                else:  # all its commits, if it has any, are still to come
                    table_files.delete(found)
        except BaseException:
            self.close()
            raise
        lagging = [
            reached
            for file, position in noted.items()
            if (reached := self._reached.get(file, _NOWHERE)) < position
        ]
        #: Every file has all that the log has up to here.
        self.start = min([self._reached[OWN], *lagging])
        self.furthest = max(self._reached.values())

    @property
    def is_whole(self) -> bool:
        """Whether all the files were at one position when they were opened."""
        return self.start == self.furthest

    def apply(self, batches: Iterable[LoggedBatch], through: Position) -> None:
        """Each file skips what it has, so after a fault the same call can be made again."""
        reached, removed = dict(self._reached), []
        try:
            self._store.execute("BEGIN IMMEDIATE")
            for position, statements, tables in batches:
                for file, writes in tables:
                    if file not in reached and position <= reached[OWN]:
                        continue  # the store is further on, and there the file has been removed
                    if writes is None:
                        removed.append(file)
                    elif position > reached.get(file, _NOWHERE):
                        self._write_table(file, writes, position)
                        reached[file] = position
                if position > reached[OWN]:
                    for sql, rows in in_order(statements):
                        self._store.executemany(sql, rows)
                    if tables:
                        positions.note(self._store, table_notes(tables, position))
            reached[OWN] = max(reached[OWN], through)
            positions.note(self._store, {OWN: reached[OWN]})
            for file, db in (*self._tables.items(), (OWN, self._store)):
                if db.in_transaction:
                    db.commit()
                    self._reached[file] = reached[file]
        finally:
            for db in (*self._tables.values(), self._store):
                db.rollback()
        for file in removed:
            if file in self._tables:
                self._tables.pop(file).close()
                del self._reached[file]
                table_files.delete(table_files.path_of(self._directory, file))

    def shrink(self) -> None:
        """Return a slice of each file's free pages to the disk."""
        for file, db in ((OWN, self._store), *self._tables.items()):
            schema = "main" if file == OWN else table_files.alias_of(file)
            if db.execute(f"PRAGMA {schema}.freelist_count").fetchall()[0][0] > _KEPT_FREE_PAGES:
                db.executescript(f"PRAGMA {schema}.incremental_vacuum({_FREED_AT_ONCE})")

    def close(self) -> None:
        for db in (*self._tables.values(), self._store):
            db.close()

    def _write_table(self, file: int, writes: Sequence[bytes], position: Position) -> None:
        if file not in self._tables:
            table_files.create(self._directory, file)
            self._open_table(file)
        db = self._tables[file]
        if not db.in_transaction:
            db.execute("BEGIN IMMEDIATE")
        recording.replay(db, writes)
        positions.note(db, {OWN: position}, table_files.alias_of(file))

    def _open_table(self, file: int) -> None:
        path, alias = table_files.path_of(self._directory, file), table_files.alias_of(file)
        table_files.TableFile(path).close()  # which migrates it
        db = self._tables[file] = _connect(":memory:")
        collations.install(db)
        db.execute(f"ATTACH ? AS {alias}", (str(path),))
        db.executescript(_FILE_PRAGMAS.format(alias))
        self._reached[file] = positions.read(db, alias).get(OWN, _NOWHERE)


def table_notes(tables: TableWrites, position: Position) -> dict[int, Position | None]:
    """What the store notes of a batch's table files, so that a start finds one that fell back."""
    return {file: None if writes is None else position for file, writes in tables}


def _connect(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=0)
    db.executescript(_PRAGMAS)
    return db


def install(snapshot: Path, directory: Path) -> None:
    """Replace the files with a snapshot's. The store goes first and comes last, so a crash
    leaves a directory that counts as empty."""
    table_files.delete(directory / STORE_FILE)
    syncs.sync_path(directory)
    shutil.rmtree(directory / table_files.FOLDER, ignore_errors=True)
    for name in (table_files.FOLDER, STORE_FILE):
        if (snapshot / name).exists():
            syncs.sync_path(snapshot / name)
            (snapshot / name).rename(directory / name)
            syncs.sync_path(directory)


def stamp(directory: Path, position: Position | None) -> None:
    """Put every file at this position of a new log, or with None take them out of any.

    Whenever this is cut short, a store that has a position has all its table files there too.
    """
    tables = table_files.paths_in(directory)
    for path in (directory / STORE_FILE, *tables)[:: -1 if position else 1]:
        noted = [OWN, *(int(table.stem) for table in tables if path.name == STORE_FILE)]
        with closing(_connect(str(path))) as db:
            db.executescript(f"{syncs.DURABLE} BEGIN IMMEDIATE;")
            positions.forget(db)
            if position is not None:
                positions.note(db, dict.fromkeys(noted, position))
            db.commit()


def position_of(directory: Path) -> Position | None:
    """The store's, if there is one and it has one."""
    if not (directory / STORE_FILE).exists():
        return None
    with closing(files.connect_read_only(directory / STORE_FILE)) as db:
        return positions.read(db).get(OWN)


def digest(directory: Path) -> tuple[Position, str]:
    """A stopped node's position, and a hash of its rows, which is the same on every node there."""
    with closing(Replica(directory)) as replica:
        if not replica.is_whole:
            raise StoreError(f"The files in {directory} are at different positions of the log.")
        hashed = hashlib.sha256()
        for file, db in sorted({OWN: replica._store, **replica._tables}.items()):
            schema = "main" if file == OWN else table_files.alias_of(file)
            listed = f"SELECT name, sql, type FROM {schema}.sqlite_master ORDER BY name"
            for name, definition, kind in db.execute(listed).fetchall():
                hashed.update(repr((file, definition)).encode())
                if kind == "table" and name != "log_positions":
                    for row in db.execute(f"SELECT * FROM {schema}.{name} ORDER BY 1"):
                        hashed.update(repr(row).encode())
        return replica.start, hashed.hexdigest()

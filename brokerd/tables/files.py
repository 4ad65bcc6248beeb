"""The table files. Besides tables, each holds its database's objects and its last commit."""

import asyncio
import os
import sqlite3
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import NamedTuple

from brokerd.sqlite import faults, pages, syncs
from brokerd.sqlite.lock_wait import LockWait
from brokerd.sync_time import SyncTime
from brokerd.tables import collations, migration

FOLDER = "tables"
#: A log outgrows this only for a large transaction, or while a long query holds up checkpoints.
SMALL_LOG = 5 * 1024 * 1024

_VERSION = 2
_SHOWN, _ALL = 5, 2**31 - 1
_SUFFIXES = ("", "-wal", "-shm")
_SCHEMA = f"""
    CREATE TABLE objects (id INTEGER PRIMARY KEY, definition TEXT NOT NULL);
    CREATE TABLE identities (id INTEGER PRIMARY KEY, last INTEGER NOT NULL);
    CREATE TABLE commits (
        identity BLOB NOT NULL, marker BLOB, client BLOB, slot, number, shared INTEGER NOT NULL
    );
    INSERT INTO commits (identity, shared) VALUES (randomblob(16), 0);
    PRAGMA user_version = {_VERSION};
"""


class TablesError(Exception):
    """A file cannot be used. The message says which, and why."""


class LastCommit(NamedTuple):
    """One row is enough: a commit waits until the one before is settled on the broker's disk."""

    marker: bytes | None
    client: bytes | None = None
    slot: int = 0
    number: int = 0
    shared: int = 0  # how many commits so far have had a broker's side


class TableFile:
    """Only the holder of `write_lock` writes to the file, so only one connection checkpoints it."""

    def __init__(self, path: Path) -> None:
        self.path, self.database_id = path, int(path.stem)
        self.alias = alias_of(self.database_id)
        self.write_lock, self.sync_time = asyncio.Lock(), SyncTime()
        self.lock_wait = LockWait(path)
        self.is_closed = self.is_in_slice = False
        self._log = f"{path}-wal"
        self._in_use = threading.Lock()  # keeps `close` waiting while a thread shrinks the file
        try:
            self._open()
        except (sqlite3.Error, OSError) as error:
            raise TablesError(faults.cannot_open(path, error)) from error

    @property
    def log_size(self) -> int:
        try:
            return os.stat(self._log).st_size
        except OSError:
            return 0

    @property
    def commits_quickly(self) -> bool:
        return self.sync_time.is_quick and self.log_size <= SMALL_LOG

    def free_pages(self) -> pages.FreePages:
        """As of the last commit. Never call it while `is_in_slice`: a thread has the connection."""
        return pages.free_pages(self._db)

    async def shrink(self, slack: int, release: Callable[[], bool]) -> bool:
        """Return a slice of the free pages beyond `slack` bytes to the disk. False if done."""
        async with self.write_lock:
            self.is_in_slice = True
            try:
                return await asyncio.to_thread(self._shrink, slack, release)
            except RuntimeError:  # no thread could be started, so a later check tries again
                return False
            finally:
                self.is_in_slice = False

    def close(self) -> None:
        with self._in_use:
            self.is_closed = True
            self._db.close()

    def _open(self) -> None:
        # This connection stays open, or SQLite would remove the log whenever no session has it.
        db = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        try:
            db.executescript(f"{syncs.DURABLE} PRAGMA secure_delete = OFF")
            collations.install(db)
            version = read_version(db, self.path)
            db.execute("PRAGMA journal_mode = WAL")
            if version == 1:
                migration.to_version_2(db, self.path)
            # A crash may have left a commit that the kernel has and the disk has not.
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self.last_commit = last_commit(db)
            (self.identity,) = db.execute("SELECT identity FROM commits").fetchone()
            self.definitions = [row[1] for row in db.execute("SELECT * FROM objects")]
            self.identities = dict(db.execute("SELECT * FROM identities"))
            # SQLite skips its own sync of a new log's name when no descriptor is free.
            syncs.sync_path(self.path.parent)
            db.execute("PRAGMA busy_timeout = 0")
        except BaseException:
            db.close()
            raise
        self._db = db

    def _shrink(self, slack: int, release: Callable[[], bool]) -> bool:
        with self._in_use:
            if self.is_closed:
                return False
            try:
                (outcome,) = self._db.execute(pages.checkpoint(slack))
                if script := self.free_pages().next_slice(outcome, slack):
                    self._db.executescript(script)
                return script is not None
            except sqlite3.Error as error:
                return pages.abandon_slice(self._db, error, release)


class TableFiles:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.by_database = {f.database_id: f for f in map(TableFile, paths_in(directory))}
        self._creating = asyncio.Lock()
        self._pause = asyncio.Lock()
        self._commits = 0

    async def create(self, database_id: int) -> TableFile:
        async with self._creating:
            if database_id not in self.by_database:
                try:
                    made = await asyncio.to_thread(self._create, database_id)
                except (OSError, sqlite3.Error) as error:
                    cause = faults.obstacle(error) or f"{error}."
                    raise TablesError(f"The file for tables cannot be made. {cause}") from error
                self.by_database[database_id] = made
            return self.by_database[database_id]

    def open_files(self) -> list[TableFile]:
        return [file for file in self.by_database.values() if not file.is_closed]

    def remove(self, file: TableFile) -> None:
        del self.by_database[file.database_id]
        file.close()
        delete(file.path)

    def close(self) -> None:
        for file in self.by_database.values():
            file.close()

    @asynccontextmanager
    async def committing(self) -> AsyncIterator[None]:
        async with self._pause:
            self._commits += 1
        try:
            yield
        finally:
            self._commits -= 1

    @asynccontextmanager
    async def between_commits(self) -> AsyncIterator[None]:
        """Holds all commits back, as for a backup, which must see every file at one moment."""
        async with self._pause, self._creating:
            while self._commits:
                await asyncio.sleep(0.001)
            yield

    def _create(self, database_id: int) -> TableFile:
        return TableFile(create(self._directory, database_id))


def alias_of(database_id: int) -> str:
    """The name under which a connection attaches the database's file."""
    return f"d{database_id}"


def path_of(directory: Path, database_id: int) -> Path:
    return directory / FOLDER / f"{database_id}.db"


def create(directory: Path, database_id: int) -> Path:
    path = path_of(directory, database_id)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    if not path.exists():  # an earlier attempt may have failed only to open it
        draft = path.with_name("draft")
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
        with closing(sqlite3.connect(draft)) as db:
            db.executescript(
                f"{syncs.DURABLE} PRAGMA journal_mode = MEMORY; {pages.SHRINKABLE} "
                f"BEGIN; {_SCHEMA} COMMIT;"
            )
        draft.replace(path)
    syncs.sync_path(directory)
    return path


def delete(path: Path) -> None:
    """Delete a SQLite file that is closed, with its log."""
    for suffix in reversed(_SUFFIXES):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def paths_in(directory: Path) -> list[Path]:
    return sorted(path for path in (directory / FOLDER).glob("*.db") if path.stem.isdigit())


def read_version(db: sqlite3.Connection, path: Path) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > _VERSION:
        raise TablesError(
            f"{path} has format version {version}, and this brokerd reads up to {_VERSION}. "
            "Upgrade brokerd. The file was not changed."
        )
    if version < 1:
        raise sqlite3.DatabaseError("it is not a file of brokerd's tables")
    return version


def find_faults(db: sqlite3.Connection, version: int) -> list[str]:
    """Checks the file. An index that the migration will rebuild may be out of order."""
    collations.install(db)
    if (found := _integrity_faults(db, _SHOWN)) and version == 1:
        rebuilt = {index.name for index in migration.doubtful_indexes(db)}
        found = [line for line in _integrity_faults(db, _ALL) if rebuilt.isdisjoint(line.split())]
    return found[:_SHOWN]


def _integrity_faults(db: sqlite3.Connection, limit: int) -> list[str]:
    return [row[0] for row in db.execute(f"PRAGMA integrity_check({limit})") if row[0] != "ok"]


def last_commit(db: sqlite3.Connection) -> LastCommit:
    rows = db.execute("SELECT marker, client, slot, number, shared FROM commits").fetchall()
    if len(rows) != 1:
        raise sqlite3.DatabaseError("its record of the last commit is missing")
    return LastCommit(*rows[0])

"""The files, with what each holds besides its tables: its objects, and its last commit."""

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import NamedTuple

from brokerd.sync_time import SyncTime
from brokerd.tables import collations

FOLDER = "tables"
#: A log outgrows this only for a large transaction, or while a long query holds up checkpoints.
SMALL_LOG = 5 * 1024 * 1024

_VERSION = 1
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
    """Only the holder of `turn` writes to it, and so only one connection ever checkpoints it."""

    def __init__(self, path: Path) -> None:
        self.path, self.database_id = path, int(path.stem)
        self.alias = f"d{self.database_id}"
        self.turn, self.sync_time = asyncio.Lock(), SyncTime()
        self._log = f"{path}-wal"
        # Held open, so that the log is not folded and removed whenever the last session leaves.
        self._keeper = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            if self._keeper.execute("PRAGMA user_version").fetchone()[0] != _VERSION:
                raise sqlite3.DatabaseError("it is not in this brokerd's format")
            self._keeper.execute("PRAGMA journal_mode = WAL")
            # A crash may have left a commit that the kernel has and the disk has not.
            self._keeper.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self.last_commit = last_commit(self._keeper)
            (self.identity,) = self._keeper.execute("SELECT identity FROM commits").fetchone()
            self.definitions = [row[1] for row in self._keeper.execute("SELECT * FROM objects")]
            self.identities = dict(self._keeper.execute("SELECT * FROM identities"))
        except sqlite3.Error as error:
            self._keeper.close()
            raise TablesError(f"{path} cannot be opened: {error}. Restore a backup.") from None

    @property
    def commits_quickly(self) -> bool:
        try:
            return self.sync_time.is_quick and os.stat(self._log).st_size <= SMALL_LOG
        except OSError:
            return False

    def close(self) -> None:
        self._keeper.close()


class Files:
    def __init__(self, directory: Path) -> None:
        self._folder = directory / FOLDER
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
                    raise TablesError(f"The file for tables cannot be made: {error}.") from None
                self.by_database[database_id] = made
            return self.by_database[database_id]

    def remove(self, file: TableFile) -> None:
        del self.by_database[file.database_id]
        file.close()
        for suffix in reversed(_SUFFIXES):
            Path(f"{file.path}{suffix}").unlink(missing_ok=True)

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
        """For a backup, which needs one moment in all the files."""
        async with self._pause, self._creating:
            while self._commits:
                await asyncio.sleep(0.001)
            yield

    def _create(self, database_id: int) -> TableFile:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        draft, path = self._folder / "draft", self._folder / f"{database_id}.db"
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
        with closing(sqlite3.connect(draft)) as db:
            db.executescript(f"PRAGMA journal_mode = MEMORY; BEGIN; {_SCHEMA} COMMIT;")
        draft.replace(path)
        for folder in (self._folder, self._folder.parent):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        return TableFile(path)


def paths_in(directory: Path) -> list[Path]:
    return sorted(path for path in (directory / FOLDER).glob("*.db") if path.stem.isdigit())


def find_faults(db: sqlite3.Connection) -> list[str]:
    collations.install(db)
    return [row[0] for row in db.execute("PRAGMA integrity_check(5)") if row[0] != "ok"]


def last_commit(db: sqlite3.Connection) -> LastCommit:
    rows = db.execute("SELECT marker, client, slot, number, shared FROM commits").fetchall()
    if len(rows) != 1:
        raise sqlite3.DatabaseError("its record of the last commit is missing")
    return LastCommit(*rows[0])

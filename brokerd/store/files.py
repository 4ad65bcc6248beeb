"""Making, recognising and upgrading the store's file, before anything else opens it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from brokerd.sqlite import faults, pages, syncs
from brokerd.sqlite.positions import MEMBER_FILE
from brokerd.store import schema
from brokerd.tables import files as table_files

STORE_FILE = "broker.db"

_SQLITE_MAGIC = b"SQLite format 3\0"


class StoreError(Exception):
    """The store cannot be used. The message says why, and what to do."""


def is_member(path: Path) -> bool:
    """Whether the store or the table file at `path` is in the directory of a cluster's node."""
    directory = path.parent if path.name == STORE_FILE else path.parent.parent
    return (directory / MEMBER_FILE).exists()


def membership_refusal(directory: Path) -> str:
    return (
        f"{directory} belongs to a cluster, and alone it would hand out messages twice. Start it "
        "with --cluster and --cluster-key, or take it out with `brokerd cluster leave`."
    )


def connect_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.absolute().as_uri()}?mode=ro",
        uri=True,
        isolation_level=None,
        check_same_thread=False,
    )


def connect_to_inspect(path: Path) -> sqlite3.Connection:
    """Leaves no trace. With no log, no daemon is running, and SQLite need not make one."""
    if log_of(path).exists():
        return connect_read_only(path)
    uri = f"{path.absolute().as_uri()}?immutable=1"
    return sqlite3.connect(uri, uri=True, isolation_level=None)


def is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def create_if_missing(path: Path) -> None:
    if not path.exists():
        for rest in (log_of(path), *table_files.paths_in(path.parent)):
            if rest.exists():
                raise StoreError(f"{path} is missing, but {rest} is there. Put it back.")
        _create(path)


def upgrade(path: Path) -> None:
    if (version := read_version(path)) < len(schema.MIGRATIONS):
        _migrate(path, version)


def read_version(path: Path) -> int:
    """Refuses a file that is not ours, or is too new."""
    try:
        with path.open("rb") as file:
            header = file.read(100)
    except OSError as error:
        cure = faults.obstacle(error) or "Check --data."
        raise StoreError(f"Cannot read {path}: {error.strerror}. {cure}") from None
    if not header.startswith(_SQLITE_MAGIC) or header[68:72] != schema.APPLICATION_ID.to_bytes(4):
        raise StoreError(
            f"{path} is not a brokerd store, or is damaged. Restore a backup, or choose another "
            "--data directory. The file was not changed."
        )
    version = int.from_bytes(header[60:64])
    if log_of(path).exists():  # it may hold a newer header
        with closing(connect_read_only(path)) as db:
            version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(schema.MIGRATIONS):
        raise StoreError(
            f"{path} has format version {version}, and this brokerd reads up to "
            f"{len(schema.MIGRATIONS)}. Upgrade brokerd. The file was not changed."
        )
    return version


def log_of(path: Path) -> Path:
    return path.with_name(path.name + "-wal")


def _create(path: Path) -> None:
    """Build under another name, so that a crash never leaves half a store."""
    draft = path.with_name(path.name + ".new")
    for leftover in (draft, draft.with_name(draft.name + "-journal")):
        leftover.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    with closing(sqlite3.connect(draft)) as db:
        db.executescript(f"{pages.SHRINKABLE} PRAGMA application_id = {schema.APPLICATION_ID}")
    _migrate(draft, 0)
    draft.replace(path)
    syncs.sync_path(path.parent)


def _migrate(path: Path, version: int) -> None:
    steps = "\n".join(schema.MIGRATIONS[version:])
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(syncs.DURABLE)
        if version:  # with a rollback journal, a crash could leave the header ahead of the rows
            db.execute("PRAGMA journal_mode = WAL").fetchall()
        db.executescript(
            f"BEGIN IMMEDIATE; {steps}; PRAGMA user_version = {len(schema.MIGRATIONS)}; COMMIT"
        )

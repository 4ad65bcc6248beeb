"""A backup is a zip of the data directory's files, with a manifest of their hashes."""

import hashlib
import json
import os
import shutil
import sqlite3
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from brokerd.sqlite import positions, syncs
from brokerd.store import files
from brokerd.store.check import find_faults
from brokerd.store.files import STORE_FILE, StoreError
from brokerd.tables import files as table_files

FORMAT = 1
#: The secrets that a backup holds. A restore with --as-copy makes new ones.
SECRETS = ("admin.secret", "server.pem")
#: In a data directory: the next start must take a new identity before it links to anything.
AS_COPY = "as-copy"
#: In a data directory: the next start is the first since a restore.
RESTORED = "restored"

_MANIFEST = "manifest.json"
_PAGES_AT_ONCE = 4096


@contextmanager
def pinned(directory: Path) -> Iterator[dict[str, sqlite3.Connection]]:
    """The store and the tables as they are now, whatever the daemon writes next."""
    with ExitStack() as stack:
        sources = {}
        for path in (directory / STORE_FILE, *table_files.paths_in(directory)):
            source = stack.enter_context(closing(files.connect_read_only(path)))
            source.execute("BEGIN")
            source.execute("SELECT count(*) FROM sqlite_master").fetchall()
            sources[_name(path, directory)] = source
        yield sources


def snapshot(directory: Path, sources: dict[str, sqlite3.Connection], into: Path) -> None:
    """The files of a backup, which belong to no cluster."""
    copy(sources, into)
    for name in sources:
        with closing(sqlite3.connect(into / name, isolation_level=None)) as target:
            positions.forget(target)
    for name in SECRETS:
        if (directory / name).exists():
            shutil.copyfile(directory / name, into / name)


def copy(
    sources: dict[str, sqlite3.Connection], into: Path, watch: Callable[[], None] = lambda: None
) -> None:
    """`watch` is called between steps, and may stop the copy by raising.

    Each source is within a transaction, so later commits do not make its copy start again.
    """
    for name, source in sources.items():
        with closing(sqlite3.connect(place(into, name))) as target:
            target.execute("PRAGMA synchronous = OFF")  # a copy does not outlive the daemon
            source.backup(target, pages=_PAGES_AT_ONCE, progress=lambda *_: watch())


def pack(folder: Path, archive: Path) -> None:
    """Verify the files, and make the archive appear whole or not at all."""
    hashes = {_name(path, folder): _hash(path) for path in _files(folder)}
    _check(folder, "The daemon's store")
    manifest = {"format": FORMAT, "made_at": int(time.time()), "sha256": hashes}
    draft = folder / "archive"
    with open(draft, "xb", opener=_private) as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle:
            for name in hashes:
                bundle.write(folder / name, name)
            bundle.writestr(_MANIFEST, json.dumps(manifest))
        file.flush()
        syncs.sync_file(file.fileno())
    with zipfile.ZipFile(draft) as bundle:
        if bundle.testzip() is not None:
            raise StoreError(f"{archive} did not read back as it was written. Check that disk.")
    draft.replace(archive)
    syncs.sync_path(archive.parent)


def unpack(archive: Path, folder: Path) -> None:
    """Leave the verified files in an empty folder."""
    try:
        with zipfile.ZipFile(archive) as bundle:
            manifest = json.loads(bundle.read(_MANIFEST))
            if manifest["format"] > FORMAT:
                raise StoreError(f"{archive} was made by a newer brokerd. Upgrade this one.")
            for name, expected in manifest["sha256"].items():
                path = place(folder, name)
                with bundle.open(name) as source, open(path, "xb", opener=_private) as target:
                    shutil.copyfileobj(source, target)
                    target.flush()
                    syncs.sync_file(target.fileno())
                if _hash(path) != expected:
                    raise ValueError(f"{name} has changed")
    except (StoreError, OSError):
        raise
    except Exception as error:  # zipfile and zlib have a class for each kind of damage
        raise StoreError(
            f"{archive} is truncated, damaged, or not a brokerd backup ({error}). Use another."
        ) from None
    _check(folder, f"The store in {archive}")


def place(folder: Path, name: str) -> Path:
    """Where a file of a backup goes. Its name cannot lead out of the folder."""
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise StoreError(f"The backup names a file outside its directory: {name!r}.")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def listing(folder: Path) -> dict[str, int]:
    return {_name(path, folder): path.stat().st_size for path in _files(folder)}


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _name(path: Path, folder: Path) -> str:
    return path.relative_to(folder).as_posix()


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _check(folder: Path, what: str) -> None:
    if faults := find_faults(folder / STORE_FILE):
        raise StoreError(f"{what} is damaged. {faults[0]}.")


def _private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)

"""Rewrites a stopped daemon's files without their free pages, and so that they can shrink."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from brokerd.sqlite import faults, pages, syncs
from brokerd.store import check
from brokerd.store.files import STORE_FILE, StoreError, log_of
from brokerd.tables import collations
from brokerd.tables import files as table_files

_DRAFT = "compacting"


class Compacted(NamedTuple):
    file: str
    before: int
    after: int


def compact(directory: Path) -> Iterator[Compacted]:
    """The caller holds the directory's lock. Each file is replaced whole or not at all."""
    draft = directory / _DRAFT
    draft.unlink(missing_ok=True)
    check.refuse_if_damaged(directory / STORE_FILE, is_thorough=True)
    paths = [directory / STORE_FILE, *table_files.paths_in(directory)]
    for path in sorted(paths, key=_size):  # the small ones may make room for the large
        before = _size(path)
        try:
            _rewrite(path, draft)
        except (sqlite3.Error, OSError) as error:
            cause = faults.obstacle(error) or f"{error}."
            raise StoreError(f"{path} was not compacted, and has lost nothing. {cause}") from error
        finally:
            draft.unlink(missing_ok=True)
        yield Compacted(path.relative_to(directory).as_posix(), before, _size(path))


def _rewrite(path: Path, draft: Path) -> None:
    """A vacuum in place needs room for two copies of the rows, and this needs room for one."""
    draft.touch(mode=0o600)
    original = path.stat()
    if draft.stat().st_uid != original.st_uid:  # run by root, for the daemon's user
        os.chown(draft, original.st_uid, original.st_gid)
    with closing(sqlite3.connect(path, isolation_level=None, timeout=0)) as db:
        collations.install(db)
        # Leaving WAL mode takes in the log, and is refused while another process has the file open.
        db.executescript(
            f"{syncs.DURABLE} PRAGMA journal_mode = DELETE; PRAGMA locking_mode = EXCLUSIVE; "
            f"{pages.SHRINKABLE}"
        )
        db.execute("VACUUM INTO ?", (str(draft),))
        syncs.sync_path(draft)
        draft.replace(path)
    syncs.sync_path(path.parent)


def _size(path: Path) -> int:
    log = log_of(path)
    return path.stat().st_size + (log.stat().st_size if log.exists() else 0)

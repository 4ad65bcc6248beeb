"""Syncs that reach the medium. On macOS a plain fsync stops at the drive's cache."""

import os
import sys
from contextlib import suppress
from pathlib import Path

#: For every connection that writes or checkpoints a file.
DURABLE = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"


def sync_file(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # as in SQLite: some file systems have only fsync
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_path(path: Path) -> None:
    """Sync a directory or a file. SQLite must not have it open: closing drops SQLite's locks."""
    if sys.platform == "win32":  # only `brokerd backup` runs there, and it cannot open a directory
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)

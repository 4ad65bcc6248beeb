"""Tells a file that is damaged from one that cannot be used for the moment."""

import errno
import sqlite3
from enum import Enum
from pathlib import Path

# The log's index is a mapped file, and SQLite reports a failure to size it as an I/O error.
_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_SHMOPEN)
_NO_MEMORY = (sqlite3.SQLITE_IOERR_NOMEM, sqlite3.SQLITE_IOERR_SHMMAP)


class Obstacle(Enum):
    """A fault that says nothing against the file itself. Each value is a cause and a cure."""

    DISK_FULL = "The disk is full. Free some space, and try again."
    LOCKED = "Another process has locked it. End that process's transaction, and try again."
    NO_DESCRIPTOR = "No file descriptor is free. Raise the limit on open files, and try again."
    NO_MEMORY = "There is not enough memory. Free some, and try again."
    CANNOT_OPEN = (
        "A file could not be opened or made. Check the permissions, the limit on open files and "
        "the space on the disk."
    )
    DENIED = "Access is denied. Run as the daemon's user, on a disk that can be written."


def is_full(error: BaseException) -> bool:
    return _code(error) in _FULL or _errno(error) in (errno.ENOSPC, errno.EDQUOT)


def left_no_commit(error: BaseException) -> bool:
    """Whether a COMMIT that failed is known not to have happened. Only SQLITE_FULL says so."""
    return _code(error) == sqlite3.SQLITE_FULL


def is_locked(error: BaseException) -> bool:
    return _primary_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def is_corrupt(error: BaseException) -> bool:
    return _primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_fatal(error: BaseException) -> bool:
    """Whether the file is damaged or the disk has failed, so that the daemon must stop."""
    is_disk_failure = _primary_code(error) == sqlite3.SQLITE_IOERR and classify(error) is None
    return is_corrupt(error) or is_disk_failure


def classify(error: BaseException) -> Obstacle | None:
    number, primary = _errno(error), _primary_code(error)
    if is_full(error):
        return Obstacle.DISK_FULL
    if is_locked(error):
        return Obstacle.LOCKED
    if number in (errno.EMFILE, errno.ENFILE):
        return Obstacle.NO_DESCRIPTOR
    if _code(error) in _NO_MEMORY or number == errno.ENOMEM or isinstance(error, MemoryError):
        return Obstacle.NO_MEMORY
    if primary == sqlite3.SQLITE_CANTOPEN:
        return Obstacle.CANNOT_OPEN
    is_denied = number in (errno.EACCES, errno.EPERM, errno.EROFS)
    if is_denied or primary in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
        return Obstacle.DENIED
    return None


def obstacle(error: BaseException) -> str | None:
    found = classify(error)
    return None if found is None else found.value


def cannot_open(path: Path, error: BaseException) -> str:
    if (cause := obstacle(error)) is not None:
        return f"{path} cannot be opened. {cause}"
    return f"{path} cannot be opened: {error}. If it is damaged, restore a backup."


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0)


def _primary_code(error: BaseException) -> int:
    return _code(error) & 0xFF


def _errno(error: BaseException) -> int | None:
    return error.errno if isinstance(error, OSError) else None

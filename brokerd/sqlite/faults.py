"""Tells a file that is damaged from one that cannot be used for the moment."""

import errno
import sqlite3
from pathlib import Path

# The log's index is a mapped file, and SQLite reports a failure to size it as an I/O error.
_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_SHMOPEN)
_NO_MEMORY = (sqlite3.SQLITE_IOERR_NOMEM, sqlite3.SQLITE_IOERR_SHMMAP)


def is_full(error: BaseException) -> bool:
    return _code(error) in _FULL or _errno(error) in (errno.ENOSPC, errno.EDQUOT)


def is_locked(error: BaseException) -> bool:
    return _primary_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def is_corrupt(error: BaseException) -> bool:
    return _primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_disk_failure(error: BaseException) -> bool:
    return _primary_code(error) == sqlite3.SQLITE_IOERR and obstacle(error) is None


def obstacle(error: BaseException) -> str | None:
    """The cause and the cure, if the error says nothing against the file itself."""
    if is_full(error):
        return "The disk is full. Free some space, and try again."
    if is_locked(error):
        return "Another process has locked it. End that process's transaction, and try again."
    if _errno(error) in (errno.EMFILE, errno.ENFILE):
        return "No file descriptor is free. Raise the limit on open files, and try again."
    if _code(error) in _NO_MEMORY or _errno(error) == errno.ENOMEM:
        return "There is not enough memory. Free some, and try again."
    if _primary_code(error) == sqlite3.SQLITE_CANTOPEN:
        return (
            "A file could not be opened or made. Check the permissions, the limit on open files "
            "and the space on the disk."
        )
    if _errno(error) in (errno.EACCES, errno.EPERM, errno.EROFS) or _primary_code(error) in (
        sqlite3.SQLITE_READONLY,
        sqlite3.SQLITE_PERM,
    ):
        return "Access is denied. Run as the daemon's user, on a disk that can be written."
    return None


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

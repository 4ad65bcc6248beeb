"""Finds what SQLite passes over: a write-ahead log that is gone, or broken in the middle.

SQLite takes the first bad frame for the end of the log. That is right for a write that a crash cut
short, but such a write is the last, so it cannot have two commits behind it.

The layouts are in SQLite's documents of its file and WAL formats. Closing a file drops a process's
locks on it, so a daemon may do this only before it opens the store.
"""

import os
import struct
import sys
from contextlib import closing
from pathlib import Path

from brokerd.store import files

_HEADER, _FRAME_HEADER = 32, 24
_MAGIC = {b"\x37\x7f\x06\x82": "<", b"\x37\x7f\x06\x83": ">"}  # gives the checksums' byte order


def find_fault(path: Path) -> str | None:
    """The fault in the log of the SQLite file at `path`, which must have a header."""
    log, index = Path(f"{path}-wal"), Path(f"{path}-shm")
    names = os.listdir(path.parent)
    if log.name not in names:
        if index.name not in names:
            return None
        return (
            f"The log {log.name} is missing. Put it back; or, to go on without its commits, "
            f"delete {index.name}"
        )
    with path.open("rb") as file:
        frame_size = _FRAME_HEADER + int.from_bytes(file.read(18)[16:])
    with log.open("rb", buffering=0) as file:
        header = file.read(_HEADER)
        starts = range(_HEADER, os.fstat(file.fileno()).st_size - frame_size + 1, frame_size)
        frames = [os.pread(file.fileno(), _FRAME_HEADER, start) for start in starts]
    if not frames or files.is_member(path):  # a cluster's nodes do not sync each commit
        return None
    if _is_intact(header):
        salt, noted = header[16:24], _read_index(path, index)
        if noted[32:] != salt:  # a running daemon has begun the log afresh
            return None
        accepted = int.from_bytes(noted[16:20], sys.byteorder)
    else:
        salt, accepted = frames[0][8:16], 0
    commits = sum(frame[8:16] == salt and any(frame[4:8]) for frame in frames[accepted:])
    if commits < 2:
        return None
    return (
        f"The log {log.name} is broken before its last {commits} commits. To go on without them, "
        f"cut it to {_HEADER + accepted * frame_size} bytes"
    )


def _read_index(path: Path, index: Path) -> bytes:
    """Any query makes SQLite read the log, and note in the index how many frames it accepts."""
    with closing(files.connect_read_only(path)) as db:
        db.execute("PRAGMA user_version")
    with index.open("rb") as file:
        return file.read(40)


def _is_intact(header: bytes) -> bool:
    if (order := _MAGIC.get(header[:4])) is None:
        return False
    first = second = 0
    for one, other in struct.iter_unpack(f"{order}II", header[:24]):
        first = (first + one + second) % 2**32
        second = (second + other + first) % 2**32
    return struct.pack(">II", first, second) == header[24:]

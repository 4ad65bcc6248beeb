"""Lengthens the write-ahead log ahead of SQLite.

Each start empties the log, and a sync takes twice as long if the file has grown. SQLite takes
zeros for the end of the log. Zeros are only appended, so they never overwrite a frame. SQLite holds
no lock on this file, so closing it drops none.
"""

import os
from contextlib import suppress
from pathlib import Path

from brokerd.store.space import Space

_STEP = 2 * 1024 * 1024
_COMMITS_PER_STEP = 128  # for small ones, of up to four pages; larger ones outrun the zeros
_FIRST_STEP_AFTER = 16  # commits, so that a daemon that is barely used writes little


class Headroom:
    def __init__(self, store: Path, space: Space) -> None:
        self._log, self._space = f"{store}-wal", space
        self._commits_left = _FIRST_STEP_AFTER

    def note_commit(self) -> None:
        self._commits_left -= 1
        if not self._commits_left:
            self._commits_left = _COMMITS_PER_STEP
            with suppress(OSError):  # without the headroom, commits are only slower
                self._extend()

    def _extend(self) -> None:
        """The next commit's sync takes the zeros to the disk."""
        size = min(_STEP, self._space.log_size - os.stat(self._log).st_size)
        if size > 0 and self._space.has_room(size):
            with open(os.open(self._log, os.O_WRONLY | os.O_APPEND), "ab") as log:
                log.write(bytes(size))

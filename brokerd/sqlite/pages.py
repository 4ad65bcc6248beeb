"""A file's free pages. SQLite uses them again, and an incremental vacuum returns them."""

import sqlite3
from collections.abc import Callable, Iterable
from typing import NamedTuple

from brokerd.sqlite import faults

#: This takes effect only before a file's first table is made, or in a vacuum of all of it.
SHRINKABLE = "PRAGMA auto_vacuum = INCREMENTAL;"

_INCREMENTAL = 2
_SLICE_PAGES = range(16, 257)
_SLICE_EFFORT = 16_000_000  # pages in a slice, times free pages in the file


class FreePages(NamedTuple):
    number: int
    size: int  # of all of them, in bytes
    can_shrink: bool

    def next_slice(self, checkpointed: Iterable[int], slack: int) -> str | None:
        """The script that returns some of the pages beyond `slack` bytes, if one should run now.

        A reader, such as a backup, can keep the checkpoint from taking in all of the log. The log
        would then only grow.
        """
        is_blocked, logged, copied = checkpointed
        if is_blocked or logged != copied or not self.can_shrink or self.size <= slack:
            return None
        # SQLite searches the list of free pages for each page, so a long list gets short slices.
        pages = _SLICE_EFFORT // max(1, self.number)
        return f"PRAGMA incremental_vacuum({min(max(pages, _SLICE_PAGES[0]), _SLICE_PAGES[-1])})"


def free_pages(db: sqlite3.Connection) -> FreePages:
    number, size, mode = (
        db.execute(f"PRAGMA {name}").fetchall()[0][0]
        for name in ("freelist_count", "page_size", "auto_vacuum")
    )
    return FreePages(number, number * size, mode == _INCREMENTAL)


def checkpoint(slack: int) -> str:
    """A file gets shorter only in a checkpoint. With no slack, the log is emptied too."""
    return f"PRAGMA wal_checkpoint({'PASSIVE' if slack else 'TRUNCATE'})"


def abandon_slice(
    db: sqlite3.Connection, error: sqlite3.Error, release: Callable[[], bool]
) -> bool:
    """Whether to try again at once. A fatal fault is raised, and any other only ends the slice.

    Shrinking writes before it frees, so on a full disk it needs the space that was set aside.
    `release` frees that space, and says whether there was any.
    """
    if faults.is_fatal(error):
        raise error
    if db.in_transaction:
        db.execute("ROLLBACK")
    return faults.is_full(error) and release()

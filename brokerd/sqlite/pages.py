"""A file's free pages. SQLite uses them again, and an incremental vacuum returns them."""

import sqlite3
from typing import NamedTuple

#: This takes effect only before a file's first table is made, or in a vacuum of all of it.
SHRINKABLE = "PRAGMA auto_vacuum = INCREMENTAL;"

_INCREMENTAL = 2
_SLICE_PAGES = range(16, 257)
_SLICE_EFFORT = 16_000_000  # pages in a slice, times free pages in the file


class FreePages(NamedTuple):
    number: int
    size: int  # of all of them, in bytes
    can_shrink: bool

    @property
    def next_slice(self) -> str:
        """SQLite searches the list of free pages for each, so a long list gets short slices."""
        pages = _SLICE_EFFORT // max(1, self.number)
        return f"PRAGMA incremental_vacuum({min(max(pages, _SLICE_PAGES[0]), _SLICE_PAGES[-1])})"


def free_pages(db: sqlite3.Connection) -> FreePages:
    number, size, mode = (
        db.execute(f"PRAGMA {name}").fetchall()[0][0]
        for name in ("freelist_count", "page_size", "auto_vacuum")
    )
    return FreePages(number, number * size, mode == _INCREMENTAL)


def checkpoint(empties_log: bool) -> str:
    """A file gets shorter only in a checkpoint. Give the statement's row to `is_complete`."""
    return f"PRAGMA wal_checkpoint({'TRUNCATE' if empties_log else 'PASSIVE'})"


def is_complete(outcome: sqlite3.Row | tuple[int, int, int]) -> bool:
    """A reader, such as a backup, can keep a checkpoint from taking in all of the log."""
    is_blocked, logged, copied = outcome
    return not is_blocked and logged == copied

"""What has changed in memory and is not yet in the store's tables.

Most batches become durable as one row of a journal. Now and then one is a fold, which brings the
tables up to date. By then most short-lived messages and dialogs are gone, and need no row.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Final

from brokerd.engine.state.entities import Endpoint, Group, Run

if TYPE_CHECKING:
    from brokerd.engine.state.entries import Entry

RecordKey = bytes | str | int
#: When a record expires, and its value.
Record = tuple[int, object]

_ROW_WEIGHT: Final = 512
_LARGEST_JOURNALED = 256 * 1024  # writing a larger batch twice costs more than a fold
_FOLD_SIZE = 2 * 1024 * 1024  # commits wait for a fold, so it must stay small
_JOURNAL_SIZE: Final = 8 * 1024 * 1024


class Batch:
    """The changes that share one sync. Its number is their commit number."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.entries: dict[int, Entry | None] = {}  # None deletes
        self.endpoints: set[Endpoint] = set()
        self.rowless: list[Endpoint] = []  # removed endpoints that only the journal knows of
        self.groups: set[Group] = set()
        self.added_runs: dict[int, Run] = {}
        self.removed_runs: set[int] = set()
        #: By table and key. None deletes the record.
        self.records: defaultdict[str, dict[RecordKey, Record | None]] = defaultdict(dict)
        self.payload_size = 0
        self.is_fold = False
        self.is_awaited = False  # it must be written even if it has no changes

    def __bool__(self) -> bool:
        changes = self.endpoints or self.records or self.entries or self.groups
        return bool(changes or self.is_fold or self.is_awaited)

    @property
    def size(self) -> int:
        return self.payload_size + _ROW_WEIGHT * len(self.endpoints)

    def absorb(self, later: Batch) -> None:
        self.number = later.number
        self.entries |= later.entries
        self.endpoints |= later.endpoints
        self.endpoints.difference_update(later.rowless)
        self.groups |= later.groups
        self.payload_size += later.payload_size
        for last in later.removed_runs:
            if (run := self.added_runs.pop(last, None)) is None:
                self.removed_runs.add(last)
            else:
                self.payload_size -= run.size
        self.added_runs |= later.added_runs
        for table, records in later.records.items():
            self.records[table] |= records


class Changes:
    """One batch is open to new changes; at most one other is sealed, on its way to disk."""

    def __init__(self, durable: int) -> None:
        self.durable = self.folded = durable
        self.open = Batch(durable + 1)
        self.sealed: Batch | None = None
        self.sealed_size = 0
        #: All that was sealed since the last fold that has been written.
        self.unfolded = Batch(durable)
        self._journal_size = 0

    @property
    def newest(self) -> int:
        """The commit number that must be durable before the present state may be revealed."""
        batch = self.open
        return batch.number if batch.endpoints or batch else batch.number - 1  # usual case first

    def fold_soon(self) -> None:
        """Once `newest` is durable, the tables will have everything up to now."""
        if self.open or (self.unfolded and not self.unfolded.is_fold):
            self.open.is_fold = True

    def seal(self) -> Batch:
        assert self.sealed is None
        batch, unfolded = self.open, self.unfolded
        self.open = Batch(batch.number + 1)
        unfolded.absorb(batch)
        size = self.sealed_size = batch.size
        self._journal_size += size
        unfolded.is_fold = (
            batch.is_fold
            or size > _LARGEST_JOURNALED
            or unfolded.size > _FOLD_SIZE
            or self._journal_size > _JOURNAL_SIZE
        )
        self.sealed = unfolded if unfolded.is_fold else batch
        return self.sealed

    def written(self) -> None:
        assert self.sealed is not None
        self.durable, self.sealed, self.sealed_size = self.sealed.number, None, 0
        if self.unfolded.is_fold:
            self.folded, self.unfolded, self._journal_size = self.durable, Batch(self.durable), 0

    def has_removed_run(self, last: int) -> bool:
        return last in self.open.removed_runs or last in self.unfolded.removed_runs

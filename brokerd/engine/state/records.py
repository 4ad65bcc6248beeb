"""Stored records that are looked up by key and never cached."""

from collections.abc import Iterator
from typing import Generic, TypeVar, cast

from brokerd.engine.state.changes import Changes, Record, RecordKey
from brokerd.engine.state.rows import Rows

K = TypeVar("K", bound=RecordKey)
V = TypeVar("V")

# The tables' names in the store.
CLIENTS, COMMIT_KEYS, DEAD_LETTERS = "clients", "commit_keys", "dead_letters"
GROUP_LETTERS, GROUP_STATES, SETTLED = "group_letters", "group_states", "settled"
OUTCOMES = "outcomes"
RECORD_TABLES = (CLIENTS, COMMIT_KEYS, DEAD_LETTERS, GROUP_LETTERS, GROUP_STATES, OUTCOMES, SETTLED)
#: Those that the first format lacks.
LATER_TABLES = (GROUP_LETTERS, OUTCOMES)

NEVER = 2**62
_RECORD_WEIGHT = 512


class RecordTable(Generic[K, V]):
    """Invariant: a read sees the newest write, whether or not that has reached the store."""

    def __init__(self, name: str, changes: Changes, rows: Rows) -> None:
        self._name = name
        self._changes = changes
        self._rows = rows

    def get(self, key: K, now: int = 0) -> V | None:
        """The value, unless it has expired by `now`."""
        record = self._record(key)
        return None if record is None or record[0] <= now else cast(V, record[1])

    def put(self, key: K, value: V, expires_at: int = NEVER, size: int = 0) -> None:
        batch = self._changes.open
        batch.records[self._name][key] = (expires_at, value)
        batch.payload_size += size + _RECORD_WEIGHT

    def delete(self, key: K) -> None:
        self._changes.open.records[self._name][key] = None

    def expired(self, now: int, limit: int) -> Iterator[tuple[K, V]]:
        recent = self._changes.unfolded.records.get(self._name, ())
        for key in dict.fromkeys([*self._rows.expired_keys(self._name, now, limit), *recent]):
            record = self._record(key)
            if record is not None and record[0] <= now:
                yield cast(K, key), cast(V, record[1])

    def delete_expired(self, now: int, limit: int) -> int:
        keys = [key for key, _ in self.expired(now, limit)]
        for key in keys:
            self.delete(key)
        return len(keys)

    def _record(self, key: RecordKey) -> Record | None:
        for batch in (self._changes.open, self._changes.unfolded):
            records = batch.records.get(self._name)
            if records is not None and key in records:
                return records[key]
        return self._rows.record(self._name, key)

"""The part of a stored index that is in memory."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from typing import Final, Generic, TypeVar

Owner = TypeVar("Owner")
T = TypeVar("T")

#: A horizon beyond every key: nothing is left to load.
COMPLETE: Final = 1 << 200

_LONG = 2048  # items in one list; a change in a longer one would move too much memory


class Window(Generic[Owner, T]):
    """Cached items, sorted by a unique integer key.

    Invariant: every cached item of the index is here, and so is every item whose key is below
    `horizon`. From the horizon on, the store may have items that the window lacks.
    """

    __slots__ = ("_blocks", "_ends", "_items", "_keys", "horizon", "owner")

    def __init__(self, owner: Owner, horizon: int = COMPLETE) -> None:
        self.owner = owner  # tells the store which index this is
        self.horizon = horizon
        self._keys: list[int] = []
        self._items: list[T] = []
        # A long window has blocks before those two lists. None is empty, or has a key past its end.
        self._blocks: tuple[tuple[list[int], list[T]], ...] = ()
        self._ends: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return len(self._keys) + sum(len(keys) for keys, _ in self._blocks)

    @property
    def items(self) -> list[T]:
        if not self._blocks:
            return self._items
        return [item for _, items in self._blocks for item in items] + self._items

    def add(self, key: int, item: T) -> None:
        keys, items = self._block_for(key) if self._ends else (self._keys, self._items)
        if not keys or keys[-1] < key:
            keys.append(key)
            items.append(item)
        else:
            at = bisect_left(keys, key)
            keys.insert(at, key)
            items.insert(at, item)
        if len(keys) > _LONG:
            half, at = _LONG // 2, bisect_left(self._ends, key)
            self._blocks = (*self._blocks[:at], (keys[:half], items[:half]), *self._blocks[at:])
            self._ends = (*self._ends[:at], keys[half - 1], *self._ends[at:])
            del keys[:half], items[:half]

    def remove(self, key: int) -> None:
        keys, items = self._block_for(key) if self._ends else (self._keys, self._items)
        at = 0 if keys[0] == key else bisect_left(keys, key)
        assert keys[at] == key
        del keys[at], items[at]
        if not keys and keys is not self._keys:
            at = bisect_left(self._ends, key)
            self._blocks = self._blocks[:at] + self._blocks[at + 1 :]
            self._ends = self._ends[:at] + self._ends[at + 1 :]

    def has(self, key: int) -> bool:
        keys, _, at = self._find(key)
        return at < len(keys) and keys[at] == key

    def discard(self, key: int) -> None:
        if self.has(key):
            self.remove(key)

    def evict(self, key: int) -> None:
        """Drop an item from memory. The store still has it."""
        self.remove(key)
        self.horizon = min(self.horizon, key)

    def evict_below(self, key: int, kept: int) -> None:
        """Drop the items below a key from memory, except for the first `kept`."""
        keys = [one for block, _ in self._blocks for one in block] + self._keys
        for one in keys[kept : bisect_left(keys, key)]:
            self.evict(one)

    def at_or_after(self, key: int) -> T | None:
        """As `seek`, among the items in memory."""
        _, items, at = self._find(key)
        return items[at] if at < len(items) else None

    def seek(self, key: int, refill: Callable[[Window[Owner, T]], int]) -> T | None:
        """The first item at or after `key`. `refill` loads a page and returns the new horizon."""
        while True:
            if self._ends:
                keys, items, at = self._find(key)
            else:
                keys, items = self._keys, self._items
                at = key and bisect_left(keys, key)
            if at < len(keys) and keys[at] <= self.horizon:
                return items[at]
            if self.horizon == COMPLETE:
                return None
            self.horizon = refill(self)

    def _block_for(self, key: int) -> tuple[list[int], list[T]]:
        at = bisect_left(self._ends, key)
        return self._blocks[at] if at < len(self._blocks) else (self._keys, self._items)

    def _find(self, key: int) -> tuple[list[int], list[T], int]:
        """Where the first key from this one on is. Past the last key, that is the very end."""
        keys, items = self._block_for(key)
        if keys is not self._keys and keys[-1] < key:
            keys, items = self._block_for(self._ends[bisect_left(self._ends, key)] + 1)
        return keys, items, bisect_left(keys, key)

"""The part of a stored index that is in memory."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from typing import Generic, TypeVar, cast

Owner = TypeVar("Owner")
T = TypeVar("T")

#: A horizon beyond every key: nothing is left to load.
COMPLETE = 1 << 200

_LONG = 1024  # deleting the first of more items than this moves too much memory


class Window(Generic[Owner, T]):
    """Cached items, sorted by a unique integer key.

    Invariant: every cached item of the index is here, and so is every item whose key is below
    `horizon`. From the horizon on, the store may have items that the window lacks.
    """

    __slots__ = ("_items", "_keys", "_start", "horizon", "owner")

    def __init__(self, owner: Owner, horizon: int = COMPLETE) -> None:
        self.owner = owner  # tells the store which index this is
        self.horizon = horizon
        self._keys: list[int] = []
        self._items: list[T] = []
        self._start = 0  # the places before this one are unused

    @property
    def size(self) -> int:
        return len(self._keys) - self._start

    @property
    def items(self) -> list[T]:
        return self._items[self._start :]

    def add(self, key: int, item: T) -> None:
        keys = self._keys
        if not keys or keys[-1] < key:
            keys.append(key)
            self._items.append(item)
        elif (at := bisect_left(keys, key, self._start)) == self._start > 0:
            self._start = at = at - 1
            keys[at], self._items[at] = key, item
        else:
            keys.insert(at, key)
            self._items.insert(at, item)

    def remove(self, key: int) -> None:
        keys, start = self._keys, self._start
        at = start if keys[start] == key else bisect_left(keys, key, start)
        assert keys[at] == key
        if at > start or not (start or len(keys) > _LONG):
            del keys[at], self._items[at]
        elif 2 * at < len(keys) - 2:
            self._start, self._items[at] = at + 1, cast(T, None)
        else:
            del keys[: at + 1], self._items[: at + 1]
            self._start = 0

    def has(self, key: int) -> bool:
        at = bisect_left(self._keys, key, self._start)
        return at < len(self._keys) and self._keys[at] == key

    def discard(self, key: int) -> None:
        if self.has(key):
            self.remove(key)

    def evict(self, key: int) -> None:
        """Drop an item from memory. The store still has it."""
        self.remove(key)
        self.horizon = min(self.horizon, key)

    def evict_below(self, key: int, kept: int) -> None:
        """Drop the items below a key from memory, except for the first `kept`."""
        start, stop = self._start + kept, bisect_left(self._keys, key, self._start)
        if start < stop:
            self.horizon = min(self.horizon, self._keys[start])
            del self._keys[start:stop], self._items[start:stop]

    def at_or_after(self, key: int) -> T | None:
        """As `seek`, among the items in memory."""
        at = bisect_left(self._keys, key, self._start)
        return self._items[at] if at < len(self._keys) else None

    def seek(self, key: int, refill: Callable[[Window[Owner, T]], int]) -> T | None:
        """The first item at or after `key`. `refill` loads a page and returns the new horizon."""
        while True:
            keys = self._keys
            at = bisect_left(keys, key, self._start) if key else self._start
            if at < len(keys) and keys[at] <= self.horizon:
                return self._items[at]
            if self.horizon == COMPLETE:
                return None
            self.horizon = refill(self)

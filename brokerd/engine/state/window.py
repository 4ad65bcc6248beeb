"""The part of a stored index that is in memory."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from typing import Generic, TypeVar

Owner = TypeVar("Owner")
T = TypeVar("T")

#: A horizon beyond every key: nothing is left to load.
COMPLETE = 1 << 200


class Window(Generic[Owner, T]):
    """Cached items, sorted by a unique integer key.

    Invariant: every cached item of the index is here, and so is every item whose key is below
    `horizon`. From the horizon on, the store may have items that the window lacks.
    """

    __slots__ = ("horizon", "items", "keys", "owner")

    def __init__(self, owner: Owner, horizon: int = COMPLETE) -> None:
        self.owner = owner  # tells the store which index this is
        self.horizon = horizon
        self.keys: list[int] = []
        self.items: list[T] = []

    def add(self, key: int, item: T) -> None:
        keys = self.keys
        if not keys or keys[-1] < key:
            keys.append(key)
            self.items.append(item)
        else:
            at = bisect_left(keys, key)
            keys.insert(at, key)
            self.items.insert(at, item)

    def remove(self, key: int) -> None:
        keys = self.keys
        at = 0 if keys[0] == key else bisect_left(keys, key)
        assert keys[at] == key
        del keys[at], self.items[at]

    def has(self, key: int) -> bool:
        at = bisect_left(self.keys, key)
        return at < len(self.keys) and self.keys[at] == key

    def discard(self, key: int) -> None:
        if self.has(key):
            self.remove(key)

    def evict(self, key: int) -> None:
        """Drop an item from memory. The store still has it."""
        self.remove(key)
        self.horizon = min(self.horizon, key)

    def seek(self, key: int, refill: Callable[[Window[Owner, T]], int]) -> T | None:
        """The first item at or after `key`. `refill` loads a page and returns the new horizon."""
        while True:
            keys = self.keys
            at = key and bisect_left(keys, key)
            if at < len(keys) and keys[at] <= self.horizon:
                return self.items[at]
            if self.horizon == COMPLETE:
                return None
            self.horizon = refill(self)

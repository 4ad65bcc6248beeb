"""Items in order of a rank that is costly to find, and that mostly rises."""

from collections.abc import Callable
from typing import Generic, TypeVar

from brokerd.engine.state.window import Window

T = TypeVar("T")

_SERIAL_BITS = 48  # a key ends in a serial number, since two items may have one bound


class Ranking(Generic[T]):
    """Invariant: each item that has a rank is listed under that rank, or under a lower one.

    So only a rank that falls has to be reported. One that rises is found out by `seek`.
    """

    __slots__ = ("_keys", "_order", "_serial")

    def __init__(self) -> None:
        self._keys: dict[T, int] = {}
        self._order: Window[None, T] = Window(None)
        self._serial = 0

    def lower(self, item: T, bound: int = 1) -> None:
        """The item's rank may now be as low as `bound`."""
        key = self._keys.get(item)
        if key is None or bound < key >> _SERIAL_BITS:
            self.place(item, bound)

    def place(self, item: T, rank: int) -> None:
        """A rank of 0 removes the item."""
        if (key := self._keys.pop(item, None)) is not None:
            self._order.remove(key)
        if rank:
            self._serial += 1
            key = self._keys[item] = rank << _SERIAL_BITS | self._serial
            self._order.add(key, item)

    def seek(self, from_rank: int, rank_of: Callable[[T], int]) -> tuple[int, T] | None:
        """The first item from a rank on, with its rank. Seek from 0 first, and then upwards."""
        while (item := self._order.at_or_after(from_rank << _SERIAL_BITS)) is not None:
            rank = rank_of(item)
            if rank == self._keys[item] >> _SERIAL_BITS:
                return rank, item
            self.place(item, rank)
        return None

"""Finds the name that a misspelt one was meant to be, at a cost that no number of names raises."""

from bisect import bisect_left, insort
from collections.abc import Iterable

_LONGEST = 256  # characters that are compared
_LEAST_LIKENESS = 0.6
_FEW = 32  # with so few names, all are compared
_NEIGHBOURS = 4


def nearest(name: str, names: Iterable[str]) -> str | None:
    """The name that has the most letters in the same order, unless even that has too few."""
    folded = name[:_LONGEST].casefold()
    places: dict[str, int] = {}
    for index, letter in enumerate(folded):
        places[letter] = places.get(letter, 0) | 1 << index
    every = (1 << len(folded)) - 1

    def likeness(known: str) -> float:
        # The longest common subsequence, by the bit-vector method. difflib can take cubic time.
        other, unmatched = known[:_LONGEST].casefold(), every
        for letter in other:
            matched = unmatched & places.get(letter, 0)
            unmatched = (unmatched + matched | unmatched - matched) & every
        return 2 * (len(folded) - unmatched.bit_count()) / (len(folded) + len(other) or 1)

    best, found = max(((likeness(known), known) for known in names), default=(0, None))
    return found if best >= _LEAST_LIKENESS else None


def did_you_mean(name: str, names: Iterable[str]) -> str:
    """A sentence that offers the nearest name, or nothing."""
    near = nearest(name, names)
    return "" if near is None else f" Did you mean {near!r}?"


class Spellings:
    """A set of names, sorted from the front and from the back, whatever their letter case.

    A typing slip spares a name's start or its end, so the right name is near in one of the orders.
    A query's thread may look while the engine changes the names.
    """

    def __init__(self) -> None:
        self._forwards: list[tuple[str, str]] = []
        self._backwards: list[tuple[str, str]] = []

    def add(self, name: str) -> None:
        folded = name.casefold()
        insort(self._forwards, (folded, name))
        insort(self._backwards, (folded[::-1], name))

    def remove(self, name: str) -> None:
        folded = name.casefold()
        del self._forwards[bisect_left(self._forwards, (folded, name))]
        del self._backwards[bisect_left(self._backwards, (folded[::-1], name))]

    def in_any_case(self, name: str) -> list[str]:
        """The first few names that differ from this one in letter case at most."""
        folded = name.casefold()
        return [known for key, known in _around(self._forwards, folded) if key == folded]

    def candidates(self, name: str) -> set[str]:
        """The few names among which to look for the nearest."""
        if len(self._forwards) <= _FEW:
            return {known for _, known in self._forwards[:_FEW]}
        folded = name[: 4 * _LONGEST].casefold()
        near = _around(self._forwards, folded) + _around(self._backwards, folded[::-1])
        return {known for _, known in near}


def _around(order: list[tuple[str, str]], key: str) -> list[tuple[str, str]]:
    at = bisect_left(order, (key, ""))
    return order[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]

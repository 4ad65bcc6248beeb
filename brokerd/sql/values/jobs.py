"""Calls whose time grows with their arguments, described so that another process can make them.

An effort is about how many characters a loop in Python would get through in the call's time.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

#: No call on fewer characters than this is slow.
SMALL = 2048
#: The most effort for the event loop, and for a thread, which may hold the GIL throughout.
ON_LOOP, ON_THREAD = 32 * 1024, 512 * 1024

Effort = Callable[[Sequence[Any]], int]


def size(values: Sequence[Any]) -> int:
    return sum([len(value) for value in values if type(value) is str or type(value) is bytes])


def unless_ascii(values: Sequence[Any]) -> int:
    """For a call that only copies ASCII, which is quicker than sending it anywhere."""
    return 0 if all(type(value) is not str or value.isascii() for value in values) else size(values)


def search(text: str, wanted: str) -> int:
    """A regular expression is compiled, and may be tried in full at each place."""
    return len(text) * (1 + len(wanted) // 32) + 16 * len(wanted)


class Job(NamedTuple):
    """`make(*arguments)` gives the function. Both must be fit for pickle."""

    make: Callable[..., Callable[..., Any]]
    arguments: tuple[Any, ...]
    effort: Effort = size

    @classmethod
    def of(cls, function: Callable[..., Any], effort: Effort = size) -> "Job":
        """For a function that pickle can name."""
        return cls(_itself, (function,), effort)


def _itself(function: Callable[..., Any]) -> Callable[..., Any]:
    return function

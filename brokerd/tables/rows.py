"""What rows weigh, in memory and in a file."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Row = Sequence[Any]
MAX_RESULT = 256 * 1024 * 1024
_SLICE, SLICE_SIZE = 256, 1024 * 1024  # rows and bytes


class ResultTooLarge(Exception):
    pass


def weigh(row: Row) -> int:
    weight = 64 + 32 * len(row)
    for value in row:
        if type(value) is str or type(value) is bytes:
            weight += 16 + len(value)
    return weight


def check_width(row: Row) -> int:
    """Weigh a row before it is copied: its values may still all be one shared string."""
    if (weight := weigh(row)) > MAX_RESULT:
        raise ResultTooLarge
    return weight


def stored_size(row: Row) -> int:
    """About what a row takes in a file, where a character may be several bytes."""
    texts = (value for value in row if type(value) is str and not value.isascii())
    return weigh(row) + 2 * sum(map(len, texts))


def slices(rows: Iterable[Row]) -> Iterator[tuple[list[Row], int]]:
    """Parts that are quick to write, each with its stored size."""
    part, size = [], 0
    for row in rows:
        if (more := stored_size(row)) > MAX_RESULT:
            check_width(row)
        part.append(row)
        size += more
        if size >= SLICE_SIZE or len(part) == _SLICE:
            yield part, size
            part, size = [], 0
    if part:
        yield part, size

"""Lets a long report share the event loop."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_SLICE = 200


async def in_slices(things: Iterable[T]) -> AsyncIterator[T]:
    """The things as they are now. Other clients are served in between, and may change them."""
    for count, thing in enumerate(list(things), 1):
        yield thing
        if not count % _SLICE:
            await asyncio.sleep(0)

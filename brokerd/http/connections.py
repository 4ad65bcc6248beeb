"""Bounds HTTP's connections. Those that wait for nothing of the daemon's make way for new ones."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from brokerd import descriptors
from brokerd_protocol import errors


class Connections:
    def __init__(self) -> None:
        self._idle: dict[asyncio.Transport, None] = {}  # the oldest first
        self._busy: set[asyncio.Transport] = set()

    def add(self, transport: asyncio.Transport) -> None:
        """Connecting needs no login, so idle connections must not crowd clients out."""
        if transport not in self._busy:
            self._idle[transport] = None
        if len(self._idle) > descriptors.reserve():
            self._idle = {one: None for one in self._idle if not one.is_closing()}
        if len(self._idle) > descriptors.reserve():
            del self._idle[oldest := next(iter(self._idle))]
            oldest.abort()

    @contextmanager
    def in_use(self, transport: asyncio.Transport, limit: int) -> Iterator[None]:
        """For a call with a token, which has the rights and the limits of a client's connection."""
        if len(self._busy) >= limit:
            raise errors.TooManyConnections(
                f"{limit} calls are in progress, the limit (max_connections). Try again later."
            )
        if not descriptors.admits_client(transport.get_extra_info("socket").fileno()):
            raise errors.TooManyConnections(descriptors.note_shortage())
        self._idle.pop(transport, None)
        self._busy.add(transport)
        try:
            yield
        finally:
            self._busy.remove(transport)
            self.add(transport)

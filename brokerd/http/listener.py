"""Holds the HTTP socket, and loads the server behind it when the first connection comes.

aiohttp takes longer to import than the whole daemon takes to start.
"""

import asyncio
import importlib
import logging
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from brokerd import descriptors
from brokerd.acceptor import Acceptor
from brokerd.http.logins import Connect
from brokerd.runtime.runtime import Runtime
from brokerd.settings import Settings

log = logging.getLogger("brokerd")

_MAX_WAITING = 128  # connections that may wait for the server to load
_REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain\r\nContent-Length: 41\r\n"
    b"Connection: close\r\n\r\nThe daemon is short of file descriptors.\n"
)


class HttpListener:
    def __init__(
        self, bound: socket.socket, runtime: Runtime, settings: Settings, connect: Connect
    ) -> None:
        self._runtime = runtime
        self._settings = settings
        self._connect = connect
        self._stack = AsyncExitStack()
        self._loading: asyncio.Task[Callable[[], asyncio.Protocol] | None] | None = None
        self._open: list[asyncio.Transport] = []  # the oldest first
        self._acceptor = Acceptor(bound, self._adopt, _MAX_WAITING, _REFUSAL)

    async def stop(self) -> None:
        await self._acceptor.stop()
        if self._loading is not None:
            await self._loading
        await self._stack.aclose()

    async def _adopt(self, accepted: socket.socket, _: str) -> None:
        loop = self._runtime.loop
        self._loading = self._loading or loop.create_task(self._load())
        factory = await asyncio.shield(self._loading)
        if factory is None:
            accepted.close()
            return
        with suppress(OSError):
            transport, _protocol = await loop.connect_accepted_socket(factory, accepted)
            self._open = [one for one in self._open if not one.is_closing()]
            self._open.append(transport)
            # HTTP needs no login, so its idle connections must not crowd clients out.
            if len(self._open) > descriptors.reserve():
                self._open.pop(0).abort()

    async def _load(self) -> Callable[[], asyncio.Protocol] | None:
        try:
            site = await asyncio.to_thread(importlib.import_module, "brokerd.http.site")
            serving = site.serving(self._runtime, self._settings, self._connect)
            factory: Callable[[], asyncio.Protocol] = await self._stack.enter_async_context(serving)
            return factory
        except Exception:
            log.exception("HTTP cannot be served. The next connection tries again.")
            self._loading = None
            return None

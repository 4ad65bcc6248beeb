"""Holds the HTTP socket, and loads the server behind it when the first connection comes.

aiohttp takes longer to import than the whole daemon takes to start.
"""

import asyncio
import importlib
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from types import ModuleType

from brokerd.acceptor import Acceptor
from brokerd.http.connections import Connections
from brokerd.http.logins import Entrance
from brokerd.runtime.replication import ClusterStatus
from brokerd.runtime.runtime import Runtime
from brokerd.runtime.sessions import ClientSessions
from brokerd.settings import Settings

log = logging.getLogger("brokerd")

_HANDSHAKE_TIMEOUT = 10.0
_MAX_WAITING = 128  # connections that may wait for the server to load
_REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain\r\nContent-Length: 41\r\n"
    b"Connection: close\r\n\r\nThe daemon is short of file descriptors.\n"
)


Factory = Callable[[], asyncio.Protocol]
#: Takes the module `site`, once that is loaded, and gives what serves the connections.
Site = Callable[[ModuleType, Connections], AbstractAsyncContextManager[Factory]]


def daemon_site(
    runtime: Runtime, sessions: ClientSessions, settings: Settings, entrance: Entrance
) -> Site:
    return lambda site, connections: site.for_daemon(
        runtime, sessions, settings, entrance, connections
    )


def node_site(node: ClusterStatus, settings: Settings) -> Site:
    return lambda site, _: site.for_standby(node, settings)


class HttpListener:
    def __init__(self, bound: socket.socket, tls: ssl.SSLContext | None, site: Site) -> None:
        self._tls, self._site = tls, site
        self._stack = AsyncExitStack()
        self._loading: asyncio.Task[Factory | None] | None = None
        self._connections = Connections()
        self._acceptor = Acceptor(bound, self._adopt, _MAX_WAITING, b"" if tls else _REFUSAL)

    async def stop(self) -> None:
        await self._acceptor.stop()
        if self._loading is not None:
            await self._loading
        await self._stack.aclose()

    async def _adopt(self, accepted: socket.socket, _: str) -> None:
        loop = asyncio.get_running_loop()
        self._loading = self._loading or loop.create_task(self._load())
        factory = await asyncio.shield(self._loading)
        if factory is None:
            accepted.close()
            return
        with suppress(OSError):
            transport, _protocol = await loop.connect_accepted_socket(
                factory,
                accepted,
                ssl=self._tls,
                ssl_handshake_timeout=_HANDSHAKE_TIMEOUT if self._tls else None,
            )
            self._connections.add(transport)

    async def _load(self) -> Factory | None:
        try:
            site = await asyncio.to_thread(importlib.import_module, "brokerd.http.site")
            return await self._stack.enter_async_context(self._site(site, self._connections))
        except Exception:
            log.exception("HTTP cannot be served. The next connection tries again.")
            self._loading = None
            return None

"""Accepts clients, and keeps the heartbeat for all of them."""

import asyncio
import socket
import ssl
from contextlib import suppress
from functools import partial

from brokerd import descriptors
from brokerd.acceptor import Acceptor
from brokerd.runtime.stream import BEATS_OF_SILENCE
from brokerd.server.connection import MAX_STRANGERS, Connection, Shared


class Listener:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    def start(self, bound: socket.socket, tls: ssl.SSLContext | None) -> None:
        loop = self._shared.runtime.loop
        self._acceptor = Acceptor(bound, partial(self._adopt, tls), MAX_STRANGERS)
        self._tasks = [loop.create_task(work()) for work in (self._beat, self._renew, self._age)]

    async def stop_serving(self) -> None:
        """Take no more work, and roll back what is open without blaming any message."""
        await self._acceptor.stop()
        for task in self._tasks:
            task.cancel()
        self._shared.runtime.step(self._end_sessions)

    async def close_connections(self) -> None:
        for connection in list(self._shared.connections):
            connection.close()
        while self._shared.connections:
            await asyncio.sleep(0.005)

    async def _adopt(self, tls: ssl.SSLContext | None, accepted: socket.socket, _: str) -> None:
        shared = self._shared
        with suppress(OSError):  # a failed handshake, which only the client can mend
            await shared.runtime.loop.connect_accepted_socket(
                partial(Connection, shared, descriptors.admits_client(accepted.fileno())),
                accepted,
                ssl=tls,
                ssl_handshake_timeout=shared.settings.login_timeout if tls else None,
            )

    def _end_sessions(self) -> None:
        for connection in self._shared.connections:
            connection.end_session(None)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(self._shared.settings.client_timeout / BEATS_OF_SILENCE)
            for connection in list(self._shared.connections):
                connection.beat()

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(self._shared.settings.client_memory_time / 2)
            self._shared.runtime.step(self._shared.sessions.renew)

    async def _age(self) -> None:
        limit = self._shared.settings.idle_transaction_timeout
        while True:
            await asyncio.sleep(limit / 4)
            self._shared.runtime.step(self._shared.sessions.age, limit / 4, limit)

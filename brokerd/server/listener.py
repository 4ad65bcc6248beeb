"""Accepts clients, and keeps the heartbeat for all of them."""

import asyncio
import socket
import ssl
from contextlib import suppress
from functools import partial

from brokerd import descriptors
from brokerd.acceptor import Acceptor
from brokerd.server.connection import MAX_AWAITING_LOGIN, Connection, ServerState

_BEATS_PER_TURN = 256


class Listener:
    def __init__(self, server: ServerState) -> None:
        self._server = server

    def start(self, bound: socket.socket, tls: ssl.SSLContext | None) -> None:
        loop = self._server.runtime.loop
        self._acceptor = Acceptor(bound, partial(self._adopt, tls), MAX_AWAITING_LOGIN)
        timers = self._send_heartbeats, self._renew_clients, self._expire_idle_transactions
        self._tasks = [loop.create_task(timer()) for timer in timers]

    async def stop_serving(self) -> None:
        """Take no more work, and roll back what is open without blaming any message."""
        await self._acceptor.stop()
        for task in self._tasks:
            task.cancel()
        self._server.runtime.step(self._end_sessions)

    async def close_connections(self) -> None:
        for connection in list(self._server.connections):
            connection.close()
        while self._server.connections:
            await asyncio.sleep(0.005)

    async def _adopt(self, tls: ssl.SSLContext | None, accepted: socket.socket, _: str) -> None:
        server = self._server
        with suppress(OSError):  # a failed handshake, which only the client can mend
            await server.runtime.loop.connect_accepted_socket(
                partial(Connection, server, descriptors.admits_client(accepted.fileno())),
                accepted,
                ssl=tls,
                ssl_handshake_timeout=server.settings.login_timeout if tls else None,
            )

    def _end_sessions(self) -> None:
        for connection in self._server.connections:
            connection.end_session(None)

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(
                self._server.runtime.heartbeat(self._server.settings.client_timeout)
            )
            for number, connection in enumerate(list(self._server.connections), 1):
                connection.beat()
                if number % _BEATS_PER_TURN == 0:
                    await asyncio.sleep(0)

    async def _renew_clients(self) -> None:
        while True:
            await asyncio.sleep(self._server.settings.client_memory_time / 2)
            self._server.runtime.step(self._server.sessions.renew)

    async def _expire_idle_transactions(self) -> None:
        limit = self._server.settings.idle_transaction_timeout
        while True:
            await asyncio.sleep(limit / 4)
            self._server.runtime.step(self._server.sessions.age, limit / 4, limit)

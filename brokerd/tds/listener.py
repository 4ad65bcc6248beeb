"""Accepts drivers."""

import asyncio
import socket
from contextlib import suppress
from functools import partial

from brokerd import descriptors
from brokerd.acceptor import Acceptor
from brokerd.server.connection import MAX_AWAITING_LOGIN
from brokerd.tds.connection import Connection, TdsServer
from brokerd_protocol.errors import ConnectionLost


class TdsListener:
    def __init__(self, server: TdsServer) -> None:
        self._server, self._runtime = server, server.shared.runtime

    def start(self, bound: socket.socket) -> None:
        self._acceptor = Acceptor(bound, self._adopt, MAX_AWAITING_LOGIN)

    async def stop_serving(self) -> None:
        """Take no more work, and roll back what is open without blaming any message."""
        await self._acceptor.stop()
        for connection in list(self._server.connections):
            self._runtime.step(connection.kill, ConnectionLost("The daemon is stopping."))

    async def close_connections(self) -> None:
        for connection in list(self._server.connections):
            connection.close()
        while self._server.connections:
            await asyncio.sleep(0.005)

    async def _adopt(self, accepted: socket.socket, _: str) -> None:
        make = partial(Connection, self._server, descriptors.admits_client(accepted.fileno()))
        with suppress(OSError):
            await self._runtime.loop.connect_accepted_socket(make, accepted)

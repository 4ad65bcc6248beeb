"""The commands of redis.py through the least client that can send them: a control, not a peer."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any, cast
from urllib.parse import urlsplit

from bench.workloads import QUEUES, WAIT, Client, Worker
from brokerd.bench import CheckFailed

Command = tuple[bytes, ...]

_GROUP, _FIELD = b"readers", b"b"
_STRING, _ARRAY, _NUMBER, _ERROR = b"$*:-"


def _parse(data: bytes, at: int) -> tuple[Any, int]:
    """One reply of RESP 2, and where it ends. Raises ValueError if it is not all there."""
    end = data.index(b"\r\n", at)
    kind, line, at = data[at], data[at + 1 : end], end + 2
    if kind == _STRING:
        end = at + int(line)
        if len(data) < end + 2:
            raise ValueError
        return data[at:end], end + 2
    if kind == _ARRAY:
        items = []
        for _ in range(int(line)):
            item, at = _parse(data, at)
            items.append(item)
        return items, at
    if kind == _ERROR:
        raise CheckFailed(line.decode())
    return int(line) if kind == _NUMBER else line, at


class _Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self._unread = cast(asyncio.Transport, transport), b""

    def run(self, commands: list[Command]) -> asyncio.Future[Any]:
        """Send them in one write. The future has the last one's reply."""
        parts = []
        for command in commands:
            parts.append(b"*%d\r\n" % len(command))
            parts += [b"$%d\r\n%b\r\n" % (len(word), word) for word in command]
        self._awaited, self._answer = len(commands), asyncio.get_running_loop().create_future()
        self.transport.write(b"".join(parts))
        return self._answer

    def data_received(self, data: bytes) -> None:
        data, at = self._unread + data, 0
        try:
            while self._awaited:
                reply, at = _parse(data, at)
                self._awaited -= 1
            self._answer.set_result(reply)
        except CheckFailed as error:
            self._answer.set_exception(error)
        except ValueError:
            pass
        self._unread = data[at:]


class _Worker(Worker):
    def __init__(self, connection: _Connection, outbox: str, inbox: str, top: int) -> None:
        self._connection, self._outbox, self._inbox = connection, outbox.encode(), inbox.encode()
        limits = b"COUNT", b"%d" % top, b"BLOCK", b"%d" % (WAIT * 1000)
        reader = b"GROUP", _GROUP, b"%d" % id(self)
        self._read = b"XREADGROUP", *reader, *limits, b"STREAMS", self._inbox, b">"
        self._held: list[bytes] = []

    async def send(self, bodies: list[bytes]) -> None:
        await self._connection.run(self._commands(bodies))

    async def exchange(self, bodies: list[bytes]) -> list[bytes]:
        streams = await self._connection.run([*self._commands(bodies), self._read])
        entries = streams[0][1] if streams else []
        self._held = [entry_id for entry_id, _ in entries]
        return [fields[1] for _, fields in entries]

    async def settle(self) -> None:
        await self.send([])

    def _commands(self, bodies: list[bytes]) -> list[Command]:
        commands: list[Command] = [(b"XADD", self._outbox, b"*", _FIELD, one) for one in bodies]
        if held := self._held:
            commands.append((b"XACKDEL", self._inbox, _GROUP, b"IDS", b"%d" % len(held), *held))
            self._held = []
        return commands


class _Client(Client):
    admin: _Connection

    def __init__(self, url: str, stack: ExitStack) -> None:
        self._address, self._stack = urlsplit(url), stack

    async def open(self) -> _Connection:
        host, port = self._address.hostname or "", self._address.port or 0
        _, connection = await asyncio.get_running_loop().create_connection(_Connection, host, port)
        self._stack.callback(connection.transport.close)
        return connection

    async def worker(self, outbox: str | None, inbox: str | None, top: int) -> Worker:
        return _Worker(await self.open(), outbox or "", inbox or "", top)

    async def left(self) -> int:
        return sum([await self.admin.run([(b"XLEN", queue.encode())]) for queue in QUEUES])


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Client]:
    with ExitStack() as stack:
        client = _Client(url, stack)
        client.admin = await client.open()
        for queue in map(str.encode, QUEUES):
            create = b"XGROUP", b"CREATE", queue, _GROUP, b"$", b"MKSTREAM"
            await client.admin.run([(b"DEL", queue), create])
        yield client

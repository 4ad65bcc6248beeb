"""A stand-in for the network between two daemons, for the demo and the benchmarks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from brokerd.settings import address

_CHUNK = 256 * 1024


class Relay:
    """Passes TCP on to `target`, each way after `delay` seconds, unless it is cut."""

    def __init__(self, target: str, delay: float) -> None:
        self.address = ""
        self._target, self._delay = address(target), delay
        self._is_cut = False
        self._ends: set[asyncio.StreamWriter] = set()

    def cut(self) -> None:
        self._is_cut = True
        while self._ends:
            self._ends.pop().transport.abort()

    def heal(self) -> None:
        self._is_cut = False

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            if not self._is_cut:
                far_reader, far_writer = await asyncio.open_connection(*self._target, limit=_CHUNK)
                self._ends |= {writer, far_writer}
                await asyncio.gather(self._pass(reader, far_writer), self._pass(far_reader, writer))
        writer.close()

    async def _pass(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def deliver() -> None:
            while (chunk := await on_the_way.get())[1]:
                if (early := chunk[0] - loop.time()) > 0:
                    await asyncio.sleep(early)
                if not sink.is_closing():
                    sink.write(chunk[1])
            sink.close()

        delivering = loop.create_task(deliver())
        with suppress(OSError):
            while data := await source.read(_CHUNK):
                on_the_way.put_nowait((loop.time() + self._delay, data))
        on_the_way.put_nowait((0, b""))
        await delivering


@asynccontextmanager
async def relay(target: str, delay: float = 0) -> AsyncIterator[Relay]:
    between = Relay(target, delay)
    server = await asyncio.start_server(between.serve, "127.0.0.1", 0, limit=_CHUNK)
    between.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield between
    finally:
        server.close()
        between.cut()

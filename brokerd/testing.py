"""A temporary broker for tests: a real daemon on a thread, with a clock that can be advanced."""

import asyncio
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import uvloop

from brokerd import daemon, settings
from brokerd.runtime.runtime import utc_milliseconds
from brokerd_client import Broker
from brokerd_client.address import parse
from brokerd_client.internal import Time, seconds

_RECONNECT_TIMEOUT = 30


class ThreadDaemon:
    """A daemon on a thread, with the settings of `serve`. Restarts keep its port and clock."""

    def __init__(self, data: Path, **options: Any) -> None:
        chosen = {"listen": "127.0.0.1:0", "http": "off", "data": data} | options
        self.settings = settings.Settings(**{k: settings.parse(k, v) for k, v in chosen.items()})
        self.loop_factory: Callable[[], asyncio.AbstractEventLoop] = uvloop.new_event_loop
        self.url = ""
        self._ahead_ms = 0
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        started: Future[daemon.Daemon] = Future()
        self._thread = threading.Thread(target=self._run, args=(started,), daemon=True)
        self._thread.start()
        try:
            self.url, self.runtime, link, http, tds = started.result()
        except daemon.DaemonError:
            self._thread = None
            raise
        listen = self.settings.listen._replace(port=parse(self.url).port)
        self.settings = replace(
            self.settings, listen=listen, link=link, http=http or "off", tds=tds
        )

    def stop(self) -> None:
        """Also raises the fault, if one has ended the daemon's work."""
        thread, self._thread = self._thread, None
        if thread is not None:
            self.runtime.loop.call_soon_threadsafe(self._stopping.set)
            thread.join()
            if self.runtime.failure.done():
                raise self.runtime.failure.result()

    def restart(self) -> None:
        self.stop()
        self.start()

    def advance(self, time: Time) -> None:
        """Move the clock on, and return once all that has fallen due has happened."""
        self._ahead_ms += round((seconds("time", time) or 0) * 1000)
        if self._thread is not None:
            asyncio.run_coroutine_threadsafe(self.runtime.catch_up(), self.runtime.loop).result()

    def _run(self, started: Future[daemon.Daemon]) -> None:
        async def serve() -> None:
            self._stopping = asyncio.Event()
            async with daemon.running(self.settings, self._now) as running:
                started.set_result(running)
                await self._stopping.wait()

        try:
            with asyncio.Runner(loop_factory=self.loop_factory) as runner:
                runner.run(serve())
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    def _now(self) -> int:
        return utc_milliseconds() + self._ahead_ms


class TemporaryBroker(Broker):
    def __init__(self, running: ThreadDaemon) -> None:
        super().__init__(running.url, None, _RECONNECT_TIMEOUT)
        self.url = running.url
        self.advance = running.advance


@contextmanager
def temporary_broker(**options: Any) -> Iterator[TemporaryBroker]:
    """A connected broker with `url` and `advance(seconds)`. Its data goes when the block ends."""
    with tempfile.TemporaryDirectory(prefix="brokerd-") as directory:
        running = ThreadDaemon(Path(directory), **options)
        running.start()
        try:
            with TemporaryBroker(running) as broker:
                yield broker
        finally:
            running.stop()

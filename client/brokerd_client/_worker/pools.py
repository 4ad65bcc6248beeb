"""The two ways to run a worker's lanes: on threads, or as tasks."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from brokerd_client import awaiting, blocking
from brokerd_client._transport.awaiting import _drive as drive_async
from brokerd_client._transport.blocking import _drive
from brokerd_client._worker.consumer import Lane
from brokerd_client._worker.facade import Bridge
from brokerd_client._worker.handlers import Handler, is_async
from brokerd_protocol import errors

if TYPE_CHECKING:
    from brokerd_client.worker import Worker

log = logging.getLogger("brokerd_client")

_RECONNECT_TIMEOUT = 1  # a lane then tries again, so this only bounds how long a stop takes


class Crew:
    def __init__(self, worker: "Worker") -> None:
        self.worker = worker
        self.lanes: dict[Lane, asyncio.Future[None]] = {}
        self.broker: Any = None

    async def connect(self, url: str | None, database: str | None, must: bool) -> bool:
        try:
            self.broker = await self._connect(url, database)
        except errors.ConnectionLost as error:
            if must:
                raise
            log.warning("%s", error)
        return self.broker is not None

    def add(self, brief: bool) -> None:
        raise NotImplementedError

    def abandon(self, lane: Lane, reason: str) -> None:
        """Stop waiting for a lane that has lost its transaction."""
        log.error("A message of queue %r was rolled back. %s", self.worker.queue, reason)
        del self.lanes[lane]

    async def finish(self) -> None:
        raise NotImplementedError

    async def _connect(self, url: str | None, database: str | None) -> Any:
        raise NotImplementedError


class Threads(Crew):
    def add(self, brief: bool) -> None:
        loop, lane = asyncio.get_running_loop(), Lane(self.worker, self.broker, _call, brief)
        ended = self.lanes[lane] = loop.create_future()

        def run() -> None:
            try:
                _drive(lane.run())
                report = partial(ended.set_result, None)
            except BaseException as error:
                report = partial(ended.set_exception, error)
            if not lane.is_abandoned:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(report)

        threading.Thread(target=run, name="brokerd-worker", daemon=True).start()

    async def finish(self) -> None:
        await _let_end(self)
        if self.broker is not None:
            self.broker.close()

    async def _connect(self, url: str | None, database: str | None) -> Any:
        return await asyncio.to_thread(blocking.Broker, url, database, _RECONNECT_TIMEOUT)


class Tasks(Crew):
    def __init__(self, worker: "Worker") -> None:
        super().__init__(worker)
        self._threads = ThreadPoolExecutor(4 * worker.concurrency, "brokerd-worker")
        self._plain = {h for h in worker.handlers.values() if not is_async(h)}

    def add(self, brief: bool) -> None:
        lane = Lane(self.worker, self.broker, self._call, brief)
        self.lanes[lane] = asyncio.ensure_future(drive_async(lane.run()))

    def abandon(self, lane: Lane, reason: str) -> None:
        self.lanes[lane].cancel()
        super().abandon(lane, reason)

    async def finish(self) -> None:
        await _let_end(self)
        self._threads.shutdown(wait=False)
        if self.broker is not None:
            await self.broker.close()

    async def _connect(self, url: str | None, database: str | None) -> Any:
        return await awaiting.connect_async(
            url, database=database, reconnect_timeout=_RECONNECT_TIMEOUT
        )

    def _call(self, handler: Handler, tx: Any, message: Any) -> Any:
        if handler not in self._plain:
            return handler(tx, message)
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._threads, handler, Bridge(loop, tx), message)


def _call(handler: Handler, tx: Any, message: Any) -> Any:
    return handler(tx, message)


async def _let_end(crew: Crew) -> None:
    """After a failure or a cancellation too, running handlers get their time."""
    if crew.lanes:
        await asyncio.wait(crew.lanes.values(), timeout=crew.worker.timeout)
    for running in crew.lanes.values():
        if not running.cancel():
            running.exception()

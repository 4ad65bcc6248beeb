"""The two ways to run a worker's consumers: on threads, or as tasks."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING

from brokerd_client._transport import awaiting, blocking
from brokerd_client._worker.consumer import Consumer
from brokerd_client._worker.facade import BlockingFacade
from brokerd_client._worker.handlers import AnyBroker, AnyTransaction, Handler, is_async
from brokerd_client.awaiting import AsyncBroker, AsyncTransaction, connect_async
from brokerd_client.blocking import Broker
from brokerd_client.message import Message

if TYPE_CHECKING:
    from brokerd_client.worker import Worker

_RECONNECT_TIMEOUT = 1  # a consumer then tries again, so this only bounds how long a stop takes


class ThreadPool:
    def __init__(self, worker: "Worker") -> None:
        self.worker = worker
        self.consumers: dict[Consumer, asyncio.Future[None]] = {}

    async def connect(self, url: str | None, database: str | None) -> AnyBroker:
        return await asyncio.to_thread(Broker, url, database, _RECONNECT_TIMEOUT)

    def add(self, broker: AnyBroker, until_idle: bool) -> None:
        loop, consumer = (
            asyncio.get_running_loop(),
            Consumer(self.worker, broker, _call, until_idle),
        )
        ended = self.consumers[consumer] = loop.create_future()

        def run() -> None:
            try:
                blocking.drive(consumer.run())
                report = partial(ended.set_result, None)
            except BaseException as error:
                report = partial(ended.set_exception, error)
            if not consumer.is_abandoned:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(report)

        threading.Thread(target=run, name="brokerd-worker", daemon=True).start()

    async def close(self, broker: AnyBroker | None) -> None:
        if isinstance(broker, Broker):
            broker.close()


class TaskPool:
    def __init__(self, worker: "Worker") -> None:
        self.worker = worker
        self.consumers: dict[Consumer, asyncio.Future[None]] = {}
        self._threads = ThreadPoolExecutor(4 * worker.concurrency, "brokerd-worker")
        self._plain = {handler for handler in worker.handlers.values() if not is_async(handler)}

    async def connect(self, url: str | None, database: str | None) -> AnyBroker:
        return await connect_async(url, database=database, reconnect_timeout=_RECONNECT_TIMEOUT)

    def add(self, broker: AnyBroker, until_idle: bool) -> None:
        consumer = Consumer(self.worker, broker, self._call, until_idle)
        self.consumers[consumer] = asyncio.ensure_future(awaiting.drive(consumer.run()))

    async def close(self, broker: AnyBroker | None) -> None:
        self._threads.shutdown(wait=False)
        if isinstance(broker, AsyncBroker):
            await broker.close()

    def _call(self, handler: Handler, tx: AnyTransaction, message: Message) -> object:
        if handler not in self._plain:
            return handler(tx, message)
        assert isinstance(tx, AsyncTransaction)
        loop = asyncio.get_running_loop()
        call = partial(handler, BlockingFacade(loop, tx), message)
        return loop.run_in_executor(self._threads, copy_context().run, call)  # in the same span


def _call(handler: Handler, tx: AnyTransaction, message: Message) -> object:
    return handler(tx, message)

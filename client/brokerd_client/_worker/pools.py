"""The two ways to run a worker's consumers: on threads, or as tasks."""

import asyncio
import threading
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from brokerd_client._transport import awaiting, blocking
from brokerd_client._worker import django
from brokerd_client._worker.calling import TaskCalls, call_on_thread
from brokerd_client._worker.consumer import Consumer
from brokerd_client._worker.handlers import AnyBroker
from brokerd_client.awaiting import AsyncBroker, connect_async
from brokerd_client.blocking import Broker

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
        loop = asyncio.get_running_loop()
        consumer = Consumer(self.worker, broker, call_on_thread, until_idle)
        ended = self.consumers[consumer] = loop.create_future()

        def run() -> None:
            try:
                blocking.drive(consumer.run())
                report = partial(ended.set_result, None)
            except BaseException as error:
                report = partial(ended.set_exception, error)
            with suppress(Exception):
                django.close_connections()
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
        self._calls = TaskCalls(worker.registered.for_messages)

    async def connect(self, url: str | None, database: str | None) -> AnyBroker:
        return await connect_async(url, database=database, reconnect_timeout=_RECONNECT_TIMEOUT)

    def add(self, broker: AnyBroker, until_idle: bool) -> None:
        consumer = Consumer(self.worker, broker, self._calls.call, until_idle)
        self.consumers[consumer] = asyncio.ensure_future(awaiting.drive(consumer.run()))

    async def close(self, broker: AnyBroker | None) -> None:
        self._calls.threads.close()
        if isinstance(broker, AsyncBroker):
            await broker.close()

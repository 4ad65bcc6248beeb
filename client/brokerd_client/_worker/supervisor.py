"""One run of a worker: it connects, starts consumers, replaces late ones, and stops."""

import asyncio
import logging
import os
import signal
import threading
import time
from typing import TYPE_CHECKING

from brokerd_client._worker.handlers import AnyBroker, is_async
from brokerd_client._worker.pools import TaskPool, ThreadPool
from brokerd_protocol import errors

if TYPE_CHECKING:
    from brokerd_client.worker import Worker

log = logging.getLogger("brokerd_client")

_TICK = 0.01
_CONNECT_PAUSE = 0.25
_IDLE_AFTER_FAILURE = 0.5  # long enough for a failing message's first pauses


def run_until_signal(
    worker: "Worker", url: str | None, database: str | None, until_idle: bool
) -> None:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()

    def stop(number: int, frame: object) -> None:
        worker.stop()
        signal.signal(number, signal.SIG_DFL)  # a second signal ends the process at once

    previous = [(number, signal.signal(number, stop)) for number in numbers]
    try:
        asyncio.run(run(worker, url, database, until_idle))
    finally:
        for number, handler in previous:
            signal.signal(number, handler)


async def run(worker: "Worker", url: str | None, database: str | None, until_idle: bool) -> None:
    if not worker.handlers:
        raise errors.InvalidArgument("The worker has no handlers. Add one with @worker.on.")
    functions = [*worker.handlers.values(), worker.share_with]
    pool = TaskPool(worker) if any(map(is_async, functions)) else ThreadPool(worker)
    broker = None
    worker.note_activity()
    try:
        while broker is None and not worker.is_stopping:
            try:
                broker = await pool.connect(url, database)
            except errors.ConnectionLost as error:
                if until_idle:
                    raise
                log.warning("%s", error)
                await asyncio.sleep(_CONNECT_PAUSE)
        if broker is not None and not worker.is_stopping:
            await _supervise(pool, broker, until_idle)
    finally:
        worker.is_stopping = True
        if pool.consumers:  # after a failure or a cancellation too, running handlers get their time
            await asyncio.wait(pool.consumers.values(), timeout=worker.timeout)
        for running in pool.consumers.values():
            if not running.cancel():
                running.exception()
        await pool.close(broker)
        worker.is_stopping = False


async def _supervise(pool: ThreadPool | TaskPool, broker: AnyBroker, until_idle: bool) -> None:
    worker, consumers = pool.worker, pool.consumers
    idle_exit = 0 if until_idle else float(os.environ.get("BROKERD_IDLE_EXIT") or "inf")
    too_long = f"The handler was still running after {worker.timeout:g} s."
    for _ in range(worker.concurrency):
        pool.add(broker, until_idle)
    while consumers:
        await asyncio.wait(consumers.values(), timeout=_TICK * (1 if until_idle else 10))
        now = time.monotonic()
        for consumer, running in list(consumers.items()):
            if running.done():
                consumers.pop(consumer).result()
            elif consumer.deadline < now and consumer.abandon_if_late(too_long):
                log.error("A message of queue %r was rolled back. %s", worker.queue, too_long)
                consumers.pop(consumer).cancel()
                worker.note_activity(failed=True)
                pool.add(broker, until_idle)
        quiet_from = max(worker.active_at + idle_exit, worker.failed_at + _IDLE_AFTER_FAILURE)
        is_busy = any(consumer.is_busy for consumer in consumers)
        if not is_busy and any(consumer.found_empty_at > quiet_from for consumer in consumers):
            worker.stop()

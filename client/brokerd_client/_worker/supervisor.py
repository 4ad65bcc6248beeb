"""One run of a worker: it connects, starts consumers, replaces late ones, and stops."""

import asyncio
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, closing, suppress
from typing import TYPE_CHECKING, Any, cast

from brokerd_client._transport import process
from brokerd_client._worker.calling import is_async
from brokerd_client._worker.handlers import AnyBroker
from brokerd_client._worker.pools import TaskPool, ThreadPool
from brokerd_client._worker.threads import Threads
from brokerd_protocol import errors

if TYPE_CHECKING:
    from brokerd_client.worker import Worker

log = logging.getLogger("brokerd_client")

_TICK = 0.01
_CONNECT_PAUSE = 0.25
_IDLE_AFTER_FAILURE = 0.5  # long enough for a failing message's first pauses
_STANDSTILL = 0.5  # a tick that takes this long was held up by a handler
_TIME_TO_CANCEL = 1.0

_previous_handlers: dict[int, Any] = {}


def run_until_signal(
    workers: Sequence["Worker"], url: str | None, database: str | None, until_idle: bool
) -> None:
    is_main = threading.current_thread() is threading.main_thread()

    def stop(number: int, frame: object) -> None:
        for worker in workers:
            worker.stop()
        signal.signal(number, signal.SIG_DFL)  # a second signal ends the process at once

    for number in (signal.SIGTERM, signal.SIGINT) if is_main else ():
        _previous_handlers[number] = signal.signal(number, stop)
    try:
        _run_loop(_run_all(workers, url, database, until_idle))
    finally:
        if is_main:
            _restore_signals()


def _restore_signals() -> None:
    """Also in a handler's forked child, which SIGTERM must end as it would outside a worker."""
    while _previous_handlers:
        signal.signal(*_previous_handlers.popitem())


process.after_fork(_restore_signals)


def _run_loop(work: Coroutine[object, None, None]) -> None:
    """As `asyncio.run`, but it outlives a task's SystemExit, and waits for no task that hangs."""
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        work.close()
        raise errors.InvalidArgument("An event loop is running. Use `await worker.run_async()`.")
    with closing(asyncio.new_event_loop()) as loop:
        main = loop.create_task(work)
        main.add_done_callback(lambda _: loop.stop())
        while not main.done():
            with suppress(SystemExit, KeyboardInterrupt):  # whoever awaits that task gets it too
                loop.run_forever()
        loop.call_soon(loop.stop)
        loop.run_forever()  # so that no stop is still to come
        left = {*asyncio.all_tasks(loop)}
        for task in left:
            task.cancel()
        left.add(loop.create_task(loop.shutdown_asyncgens()))
        loop.run_until_complete(asyncio.wait(left, timeout=_TIME_TO_CANCEL))
    main.result()


async def _run_all(
    workers: Sequence["Worker"], url: str | None, database: str | None, until_idle: bool
) -> None:
    """If one fails, the others stop. Otherwise those that are idle wait until all are."""
    runs = [asyncio.ensure_future(run(one, url, database, until_idle, workers)) for one in workers]
    _, running = await asyncio.wait(runs, return_when=asyncio.FIRST_EXCEPTION)
    for worker, one in zip(workers, runs, strict=True):
        if one in running:
            worker.stop()
    for outcome in await asyncio.gather(*runs, return_exceptions=True):
        if outcome is not None:
            raise outcome


async def run(
    worker: "Worker",
    url: str | None,
    database: str | None,
    until_idle: bool,
    together: Sequence["Worker"],
) -> None:
    handlers = worker.registered
    if not (handlers.by_type or handlers.otherwise):
        raise errors.InvalidArgument(
            f"The worker of {worker.queue!r} has no handlers. Add one with @worker.on."
        )
    worker.found_empty_at, worker.first_error = 0, None
    try:
        for hook in handlers.on_start:
            await _call_hook(hook)
        async with AsyncExitStack() as stack:
            for hook in handlers.on_stop:
                stack.push_async_callback(_call_hook, hook)
            await _work(worker, url, database, until_idle, together)
    finally:
        worker.is_stopping, worker.found_empty_at = False, math.inf
    if worker.first_error is not None:
        raise worker.first_error


async def _call_hook(hook: Callable[[], object]) -> None:
    """A plain hook gets a thread, as libraries such as Django refuse to block an event loop."""
    if is_async(hook):
        await cast(Awaitable[object], hook())
        return
    with closing(Threads()) as threads:
        await threads.run(hook)


async def _work(
    worker: "Worker",
    url: str | None,
    database: str | None,
    until_idle: bool,
    together: Sequence["Worker"],
) -> None:
    functions = [*worker.registered.for_messages, worker.share_with]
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
            await _supervise(pool, broker, until_idle, together)
    finally:
        worker.is_stopping = True
        if pool.consumers:  # after a failure or a cancellation too, running handlers get their time
            await asyncio.wait(pool.consumers.values(), timeout=worker.timeout)
        for running in pool.consumers.values():
            if not running.cancel():
                running.exception()
        await pool.close(broker)


async def _supervise(
    pool: ThreadPool | TaskPool, broker: AnyBroker, until_idle: bool, together: Sequence["Worker"]
) -> None:
    worker, consumers = pool.worker, pool.consumers
    idle_exit = 0 if until_idle else float(os.environ.get("BROKERD_IDLE_EXIT") or "inf")
    too_long = f"The handler was still running after {worker.timeout:g} s."
    for _ in range(worker.concurrency):
        pool.add(broker, until_idle)
    while consumers:
        before = time.monotonic()
        await asyncio.wait(consumers.values(), timeout=_TICK * (1 if until_idle else 10))
        now = time.monotonic()
        for consumer, running in list(consumers.items()):
            if now - before > _STANDSTILL:
                consumer.excuse(now - before)
            if running.done():
                consumers.pop(consumer).result()
            elif consumer.deadline < now and consumer.abandon_if_late(too_long):
                worker.note_failure(consumer.message, TimeoutError(too_long))
                worker.has_abandoned = True
                consumers.pop(consumer).cancel()
                worker.note_activity(failed=True)
                pool.add(broker, until_idle)
        quiet_from = max(
            max(one.active_at + idle_exit, one.failed_at + _IDLE_AFTER_FAILURE) for one in together
        )
        is_busy = any(consumer.is_busy for consumer in consumers)
        found_empty_at = max((consumer.found_empty_at for consumer in consumers), default=math.inf)
        worker.found_empty_at = 0 if is_busy else found_empty_at
        if all(one.found_empty_at > quiet_from for one in together):
            worker.stop()

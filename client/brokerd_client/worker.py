"""Runs handlers on a queue's messages: on threads if all are plain functions, else in tasks."""

import asyncio
import inspect
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from brokerd_client import awaiting, blocking
from brokerd_client._core.arguments import Time, seconds
from brokerd_client._worker.handlers import Handler, is_async
from brokerd_client._worker.pools import Crew, Tasks, Threads
from brokerd_protocol import errors

H = TypeVar("H", bound=Callable[..., Any])
AnyBroker = blocking.Broker | awaiting.AsyncBroker

_TICK = 0.01
_CONNECT_PAUSE = 0.25
_IDLE_AFTER_FAILURE = 0.5  # long enough for a failing message's first pauses


class Worker:
    """Each handler runs inside the transaction that received its message."""

    def __init__(
        self,
        queue: str,
        *,
        concurrency: int = 8,
        timeout: Time = 300,
        share_with: Callable[[], Any] | None = None,
        batch: int = 1,
    ) -> None:
        self.queue, self.concurrency, self.batch = queue, concurrency, batch
        self.timeout, self.share_with = seconds("timeout", timeout) or 0, share_with
        for name, value in (("concurrency", concurrency), ("batch", batch)):
            if type(value) is not int or value < 1:
                raise errors.InvalidArgument(f"{name!r} must be an integer from 1.")
        if not self.timeout > 0:
            raise errors.InvalidArgument("'timeout' must be above 0.")
        if share_with is not None and (not callable(share_with) or hasattr(share_with, "cursor")):
            raise errors.InvalidArgument("'share_with' must be a function that makes a connection.")
        self.handlers: dict[str, Handler] = {}
        self.is_stopping = False
        self._active_at = self._failed_at = 0.0

    def on(self, type: str) -> Callable[[H], H]:
        """Decorates the handler of a message type, or of END, ERROR or TIMER."""
        if not isinstance(type, str) or type in self.handlers:
            raise errors.InvalidArgument('Write @worker.on("TYPE"), once for each type.')

        def register(handler: H) -> H:
            if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
                raise errors.InvalidArgument("A handler cannot yield: its body would never run.")
            self.handlers[type] = handler
            return handler

        return register

    def run(self, broker: AnyBroker | None = None, until_idle: bool = False) -> None:
        """Work until `stop`, SIGTERM or SIGINT; with `until_idle`, until nothing is ready."""
        self._run_at(*_whereabouts(broker), until_idle)

    async def run_async(self, broker: AnyBroker | None = None, until_idle: bool = False) -> None:
        """Of `broker`, only the address is used: a worker has connections of its own."""
        await self._serve(*_whereabouts(broker), until_idle)

    def _run_at(self, url: str | None, database: str | None, until_idle: bool) -> None:
        with _stopping_on_signals(self):
            asyncio.run(self._serve(url, database, until_idle))

    async def _serve(self, url: str | None, database: str | None, until_idle: bool) -> None:
        if not self.handlers:
            raise errors.InvalidArgument("The worker has no handlers. Add one with @worker.on.")
        functions = [*self.handlers.values(), self.share_with]
        crew = (Tasks if any(map(is_async, functions)) else Threads)(self)
        self._active_at = time.monotonic()
        try:
            while not (self.is_stopping or await crew.connect(url, database, until_idle)):
                await asyncio.sleep(_CONNECT_PAUSE)
            if not self.is_stopping:
                await self._supervise(crew, until_idle)
        finally:
            self.is_stopping = True
            await crew.finish()
            self.is_stopping = False

    def stop(self) -> None:
        """From any thread. Running handlers finish and commit."""
        self.is_stopping = True

    def note_activity(self, failed: bool = False) -> None:
        self._active_at = time.monotonic()
        if failed:
            self._failed_at = self._active_at

    async def _supervise(self, crew: Crew, until_idle: bool) -> None:
        idle_exit = 0 if until_idle else float(os.environ.get("BROKERD_IDLE_EXIT") or "inf")
        too_long = f"The handler was still running after {self.timeout:g} s."
        for _ in range(self.concurrency):
            crew.add(until_idle)
        while crew.lanes:
            await asyncio.wait(crew.lanes.values(), timeout=_TICK * (1 if until_idle else 10))
            now = time.monotonic()
            for lane, running in list(crew.lanes.items()):
                if running.done():
                    del crew.lanes[lane]
                    running.result()
                elif lane.deadline < now and lane.abandon_if_late(too_long):
                    crew.abandon(lane, too_long)
                    self.note_activity(failed=True)
                    crew.add(until_idle)
            quiet_from = max(self._active_at + idle_exit, self._failed_at + _IDLE_AFTER_FAILURE)
            if not any(lane.is_busy for lane in crew.lanes) and any(
                lane.found_none_since > quiet_from for lane in crew.lanes
            ):
                self.stop()


def _whereabouts(broker: AnyBroker | None) -> tuple[str | None, str | None]:
    return (None, None) if broker is None else broker._whereabouts()


@contextmanager
def _stopping_on_signals(worker: Worker) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()

    def stop(number: int, frame: object) -> None:
        worker.stop()
        signal.signal(number, signal.SIG_DFL)  # a second one does not wait

    previous = [(number, signal.signal(number, stop)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in previous:
            signal.signal(number, handler)

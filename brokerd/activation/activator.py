"""Looks at each watched queue many times a second, and runs the readers that the rule asks for."""

import asyncio
import logging
from typing import Protocol

from brokerd import descriptors
from brokerd.engine import events
from brokerd.engine.state.monitors import ActivatedReader, Monitor
from brokerd.runtime import answers
from brokerd.runtime.runtime import Runtime
from brokerd_protocol.errors import DaemonBusy

log = logging.getLogger("brokerd")

_INTERVAL = 0.025


class Launcher(Protocol):
    def handles(self, reader: ActivatedReader) -> bool: ...

    async def run(self, reader: ActivatedReader) -> str | None:
        """Run the reader to its end, and return how it failed ("exited with 3"), if it did.

        If this call is cancelled, it must stop the reader before it returns.
        """


class Activator:
    def __init__(self, runtime: Runtime, launchers: list[Launcher]) -> None:
        self._launchers = launchers
        self._runtime = runtime
        self._running: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None

    async def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def review(self) -> None:
        """A step: watch the queues that have activation or event notifications by now."""
        events.review_monitors(self._runtime.engine)
        if self._timer is None:
            self._start_readers()

    def _start_readers(self) -> None:
        runtime, engine = self._runtime, self._runtime.engine
        for monitor in engine.monitors.values():
            if monitor.failures:
                events.note_recovery(engine, monitor)
            if monitor.queue.depth and (reader := events.activate_if_needed(engine, monitor)):
                task = runtime.loop.create_task(self._run(monitor, reader))
                self._running.add(task)
                task.add_done_callback(self._running.discard)
        self._timer = None
        if engine.monitors:
            self._timer = runtime.loop.call_later(_INTERVAL, runtime.step, self._start_readers)

    async def _run(self, monitor: Monitor, reader: ActivatedReader) -> None:
        await self._runtime.gate.passed()  # a reader's start reveals that there is a message
        failure: str | None = "is not a program of this daemon's configuration file"
        for launcher in self._launchers:
            if launcher.handles(reader):
                try:
                    descriptors.require_spare()
                    failure = await launcher.run(reader)
                except DaemonBusy as error:
                    failure = f"was not started. {str(error).rstrip('.')}"
                except Exception as error:
                    log.exception("A reader could not be run")
                    failure = f"could not be run: {error}"
                break
        failure = failure and answers.encodable(failure)
        self._runtime.step(events.finish_reader, self._runtime.engine, monitor, reader, failure)
        self._runtime.wake_writer()  # which logs a failure

"""Threads for plain functions. One that hangs holds up neither others nor the program's exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue

from brokerd_client._worker import django

_Job = tuple[Callable[[], object], Future[object]]


class Threads:
    """ThreadPoolExecutor will not do: it has a most, and Python joins its threads at exit."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[_Job | None]] = []
        self._all: list[SimpleQueue[_Job | None]] = []

    def run(self, function: Callable[[], object]) -> asyncio.Future[object]:
        """From the event loop. The function runs in the caller's context, and so in its span."""
        if self._idle:
            jobs = self._idle.pop()
        else:
            self._all.append(jobs := SimpleQueue())
            name = "brokerd-worker"
            threading.Thread(target=self._serve, args=[jobs], name=name, daemon=True).start()
        outcome = Future[object]()
        outcome.set_running_or_notify_cancel()
        jobs.put((partial(copy_context().run, function), outcome))
        return asyncio.wrap_future(outcome)

    def close(self) -> None:
        for jobs in self._all:
            jobs.put(None)

    def _serve(self, jobs: SimpleQueue[_Job | None]) -> None:
        while job := jobs.get():
            function, outcome = job
            try:
                report = partial(outcome.set_result, function())
            except BaseException as error:
                report = partial(outcome.set_exception, error)
            self._idle.append(jobs)
            report()
        django.close_connections()

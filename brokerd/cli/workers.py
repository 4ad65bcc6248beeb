"""Loads the workers of `brokerd work`, and runs them here or in supervised processes."""

import importlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

import click

from brokerd.cli.common import log_to_stderr
from brokerd_client import BrokerError, Worker
from brokerd_client.internal import run_until_signal

log = logging.getLogger("brokerd")

_CANNOT_WORK = 78  # a child's status when starting it again would not help
_POLL = 0.2
_RESTART_PAUSE = 1.0  # from one start of a process to the next
_TIME_TO_EXIT = 2.0
_NOT_SOURCE = ("__pycache__", "node_modules")


class Job(NamedTuple):
    names: tuple[str, ...]
    url: str | None
    database: str | None
    until_idle: bool
    concurrency: int | None


def load(job: Job) -> list[Worker]:
    sys.path.insert(0, os.getcwd())
    workers = list(dict.fromkeys(map(_find, job.names)))
    for worker in workers:
        worker.concurrency = job.concurrency or worker.concurrency
    return workers


def _find(name: str) -> Worker:
    module, _, attribute = name.partition(":")
    try:
        worker = getattr(importlib.import_module(module), attribute, None)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the user's own import failed, and its traceback says where
        raise click.ClickException(f"There is no module {module!r} in {os.getcwd()}.") from None
    if not isinstance(worker, Worker):
        raise click.ClickException(f"The module {module!r} has no Worker called {attribute!r}.")
    return worker


def run(job: Job, workers: list[Worker]) -> None:
    log_to_stderr()
    run_until_signal(workers, job.url, job.database, job.until_idle)
    if any(worker.has_abandoned for worker in workers):
        # Python would wait at exit for a thread that a hung handler has started.
        timer = threading.Timer(_TIME_TO_EXIT, os._exit, [0])
        timer.daemon = True
        timer.start()


def supervise(job: Job, count: int, reload: bool) -> int:
    """Returns the command's exit status."""
    log_to_stderr()
    if reload:  # a cached file is trusted if its source changed within a second, at the same size
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    supervisor = _Supervisor(job, count, reload)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, supervisor.hear_signal)
    return supervisor.run()


class _Child:
    """It is stopped by closing a pipe, so it also stops if its parent dies."""

    def __init__(self, job: Job, is_replacement: bool = False) -> None:
        self.is_replacement = is_replacement  # of a process that was able to start
        context = multiprocessing.get_context("spawn")
        theirs, self.pipe = context.Pipe(duplex=False)
        self.process = context.Process(target=_work_in_child, args=(job, theirs))
        self.process.start()
        theirs.close()
        self.started_at = time.monotonic()


class _Supervisor:
    def __init__(self, job: Job, count: int, reload: bool) -> None:
        self._job, self._count, self._reload = job, count, reload
        self._children: list[_Child] = []
        self._is_stopping = False
        self._status = 0

    def hear_signal(self, number: int, frame: object) -> None:
        if self._is_stopping:  # a second signal does not wait
            for child in self._children:
                child.process.kill()
        self._is_stopping = True

    def run(self) -> int:
        sources = _sources() if self._reload else {}
        self._start_all()
        while not self._is_stopping and (self._children or self._reload):
            time.sleep(_POLL)
            self._replace_ended()
            if self._reload and sources != (sources := _sources()):
                log.info("A file has changed, so the workers restart.")
                self._stop_all()
                self._start_all()
        self._stop_all()
        return self._status

    def _start_all(self) -> None:
        self._children = (
            [] if self._is_stopping else [_Child(self._job) for _ in range(self._count)]
        )

    def _stop_all(self) -> None:
        for child in self._children:
            child.pipe.close()
        for child in self._children:
            child.process.join()

    def _replace_ended(self) -> None:
        for child in self._children.copy():
            status = child.process.exitcode
            if status is None or time.monotonic() < child.started_at + _RESTART_PAUSE:
                continue
            self._children.remove(child)
            child.pipe.close()
            is_done = self._job.until_idle or "BROKERD_IDLE_EXIT" in os.environ
            cannot_work = status == _CANNOT_WORK and not child.is_replacement
            if cannot_work and not self._reload:
                self._is_stopping, self._status = True, 1
            elif not (cannot_work or self._is_stopping or (is_done and not status)):
                how = f"by signal {-status}" if status < 0 else f"with status {status}"
                log.error("Process %d ended %s, and is replaced.", child.process.pid, how)
                self._children.append(_Child(self._job, is_replacement=True))


def _work_in_child(job: Job, pipe: Connection) -> None:
    multiprocessing.set_start_method(None, force=True)  # handlers get the usual default
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # until the workers run; the parent hears it too

    def await_parent() -> None:
        with suppress(EOFError, OSError):
            pipe.recv()
        for worker in workers:
            worker.stop()

    try:
        workers = load(job)
        threading.Thread(target=await_parent, daemon=True).start()
        run(job, workers)
    except (click.ClickException, BrokerError) as error:
        click.echo(f"brokerd: {error}", err=True)
        sys.exit(_CANNOT_WORK)
    except (Exception, SystemExit):
        traceback.print_exc()
        sys.exit(_CANNOT_WORK)


def _sources() -> dict[str, int]:
    """When each .py file under the current directory was changed, outside virtual environments."""
    found = {}
    for directory, folders, files in os.walk("."):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        folders[:] = [
            name
            for name in folders
            if not (is_environment or name.startswith(".") or name in _NOT_SOURCE)
        ]
        for path in (os.path.join(directory, name) for name in files if name.endswith(".py")):
            with suppress(OSError):  # an editor is replacing it
                found[path] = os.stat(path).st_mtime_ns
    return found

"""The end-to-end workloads: jobs from an application, through a system, to a worker's handler.

`python -m bench.jobs MODULE FUNCTION URL` is that worker. Its handlers note each job in a file.
"""

import asyncio
import importlib
import os
import sys
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from bench import processes
from bench.workloads import STALL, Run
from brokerd.bench import BODY_SIZE, CheckFailed
from brokerd.bench.speed import Figures
from brokerd.bench.traffic import together

WORKLOADS = ("worker", "outbox")
#: Producers, and also handlers that may run at once.
CONCURRENCY = 8

Handler = Callable[[str], None]
#: Commits each of the jobs, one at a time for each producer.
Produce = Callable[[Iterator[str]], Awaitable[None]]

_NOTED = 16  # characters of a job: its number
_DONE = "done"


def from_threads(submit: Callable[[str], object]) -> Produce:
    async def produce(jobs: Iterator[str]) -> None:
        def submit_all() -> None:
            for job in jobs:
                submit(job)

        with ThreadPoolExecutor(CONCURRENCY) as threads:
            running = [threads.submit(submit_all) for _ in range(CONCURRENCY)]
            await asyncio.gather(*map(asyncio.wrap_future, running))

    return produce


def start_afresh(url: str) -> None:
    """Leave the database with only the application's table, so that no run meets dead rows."""
    with importlib.import_module("psycopg").connect(url) as db:
        db.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        db.execute("CREATE TABLE orders (id bigserial PRIMARY KEY, body text)")


@asynccontextmanager
async def with_orders(
    url: str, enqueue: Callable[[Any, str], Awaitable[object]]
) -> AsyncIterator[Produce]:
    """Each job commits in one PostgreSQL transaction with a row of the application's."""
    connect = importlib.import_module("psycopg").AsyncConnection.connect

    async def write(db: Any, jobs: Iterator[str]) -> None:
        for job in jobs:
            async with db.transaction():
                await db.execute("INSERT INTO orders (body) VALUES (%s)", [job])
                await enqueue(db, job)

    async with AsyncExitStack() as stack:
        writers = [await stack.enter_async_context(await connect(url)) for _ in range(CONCURRENCY)]
        yield lambda jobs: together(write(db, jobs) for db in writers)


@asynccontextmanager
async def prepared(
    work: Callable[[str, Handler], None], url: str, produce: Produce, seconds: float
) -> AsyncIterator[Run]:
    """Starts `work` in a process. The clock stops when the last job's handler has run."""
    command = [sys.executable, "-m", __name__, work.__module__, work.__name__, url]
    path = [*filter(None, [os.environ.get("PYTHONPATH")]), str(Path(__file__).parents[1])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
    with tempfile.TemporaryDirectory(prefix="compare-jobs-") as directory:
        done, sent, numbering = Path(directory, _DONE), 0, threading.Lock()

        async def run_for(seconds: float) -> Figures:
            before, started = sent, time.perf_counter()

            def next_job() -> str | None:
                nonlocal sent
                with numbering:
                    if time.perf_counter() - started > seconds and sent > before:
                        return None
                    return _job((sent := sent + 1) - 1)

            await produce(iter(next_job, None))
            await _handled(done, sent)
            elapsed = time.perf_counter() - started
            return {"rate": (sent - before) / elapsed, "messages": sent - before}

        def check() -> None:
            if sorted(map(int, done.read_text().split())) != list(range(sent)):
                raise CheckFailed(f"the jobs that were handled are not the {sent} sent")

        with processes.running(
            command, Path(directory), lambda _: done.exists(), env=environment
        ) as pid:
            await run_for(0)  # so that the worker has connected
            yield Run(lambda: run_for(seconds), check, (pid,))


def _job(number: int) -> str:
    return f"{number:{_NOTED}}".ljust(BODY_SIZE, ".")


async def _handled(done: Path, count: int) -> None:
    size, grew_at = 0, time.perf_counter()
    while (now := done.stat().st_size) < count * _NOTED:
        if now > size:
            size, grew_at = now, time.perf_counter()
        elif time.perf_counter() - grew_at > STALL:
            raise CheckFailed(f"{size // _NOTED} of {count} jobs were handled")
        await asyncio.sleep(0.002)


def _work(module: str, function: str, url: str) -> None:
    work = getattr(importlib.import_module(module), function)
    with open(_DONE, "ab", buffering=0) as done:
        work(url, lambda job: done.write(job[:_NOTED].encode()))


if __name__ == "__main__":
    _work(*sys.argv[1:])

"""procrastinate, whose jobs are deferred on the application's own connection."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvloop
from procrastinate import App, PsycopgConnector

from bench import jobs
from bench.workloads import Run, settled


def _app(url: str, handle: jobs.Handler) -> Any:
    async def job(text: str) -> None:
        handle(text)

    app = App(connector=PsycopgConnector(conninfo=url, min_size=jobs.CONCURRENCY + 1))
    app.task(name="job")(job)
    return app


def work(url: str, handle: jobs.Handler) -> None:
    async def run() -> None:
        async with _app(url, handle).open_async() as app:
            await app.run_worker_async(concurrency=jobs.CONCURRENCY, delete_jobs="always")

    uvloop.run(run())


@asynccontextmanager
async def prepare(url: str, workload: str, seconds: float) -> AsyncIterator[Run]:
    jobs.start_afresh(url)
    async with _app(url, print).open_async() as app:

        async def defer(db: Any, job: str) -> None:
            await app.tasks["job"].configure(connection=db).defer_async(text=job)

        async def left() -> int:
            return len(list(await app.job_manager.list_jobs_async()))

        await app.schema_manager.apply_schema_async()
        async with (
            jobs.with_orders(url, defer) as produce,
            jobs.prepared(work, url, produce, seconds) as run,
        ):
            yield run
            await settled(left)

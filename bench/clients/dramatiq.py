"""Dramatiq on Redis, with its defaults."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from bench import jobs
from bench.workloads import Run, settled


def _actor(url: str, handle: jobs.Handler) -> Any:
    def job(text: str) -> None:
        handle(text)

    return dramatiq.actor(job, broker=RedisBroker(url=url))


def work(url: str, handle: jobs.Handler) -> None:
    dramatiq.Worker(_actor(url, handle).broker, worker_threads=jobs.CONCURRENCY).start()
    signal.pause()


@asynccontextmanager
async def prepare(url: str, workload: str, seconds: float) -> AsyncIterator[Run]:
    actor = _actor(url, print)
    with closing(actor.broker.client):
        async with jobs.prepared(work, url, jobs.from_threads(actor.send), seconds) as run:
            yield run
            await settled(lambda: asyncio.to_thread(actor.broker.do_qsize, actor.queue_name))

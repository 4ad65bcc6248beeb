"""Dramatiq on Redis."""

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
    """With its defaults, it would spend most of a run in the pauses between its polls."""
    broker = _actor(url, handle).broker
    worker = dramatiq.Worker(broker, worker_threads=jobs.CONCURRENCY, worker_timeout=20)
    worker.queue_prefetch = 500
    worker.start()
    signal.pause()


@asynccontextmanager
async def prepare(url: str, workload: str, seconds: float) -> AsyncIterator[Run]:
    actor = _actor(url, print)
    with closing(actor.broker.client):
        async with jobs.prepared(work, url, jobs.from_threads(actor.send), seconds) as run:
            yield run
            await settled(lambda: asyncio.to_thread(actor.broker.do_qsize, actor.queue_name))

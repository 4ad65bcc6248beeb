"""brokerd's side of each workload."""

import importlib
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import uvloop

from bench import jobs, processes
from bench.workloads import Run, settled
from brokerd.bench import speed
from brokerd.bench.databases import fresh_database, with_services
from brokerd.throwaway import ChildDaemon, brokerd_command, throwaway_daemon
from brokerd_client import (
    AsyncBroker,
    AsyncOutbox,
    AsyncTransaction,
    Message,
    Transaction,
    Worker,
    connect,
    outbox,
)


def work(url: str, handle: jobs.Handler) -> None:
    worker = Worker("server", concurrency=jobs.CONCURRENCY)

    @worker.on("DEFAULT")
    def job(tx: Transaction, message: Message) -> None:
        handle(message.text)

    worker.run(connect(url))


def work_async(url: str, handle: jobs.Handler) -> None:
    worker = Worker("server", concurrency=jobs.CONCURRENCY)

    @worker.on("DEFAULT")
    async def job(tx: AsyncTransaction, message: Message) -> None:
        handle(message.text)

    uvloop.run(worker.run_async(connect(url)))


@asynccontextmanager
async def prepare(url: str, workload: str, seconds: float) -> AsyncIterator[Run]:
    if workload in speed.WORKLOADS:
        async with fresh_database(url) as broker:
            yield Run(partial(speed.WORKLOADS[workload], broker, seconds))
        return
    async with with_services(url) as broker:
        with connect(url) as blocking:

            def post(job: str) -> None:
                with blocking.transaction() as tx:
                    tx.post("client", "server", job)

            async with jobs.prepared(work, url, jobs.from_threads(post), seconds) as run:
                yield run
                await settled(partial(_left, broker))


@asynccontextmanager
async def prepare_fresh(parent: Path | None, workload: str, seconds: float) -> AsyncIterator[Run]:
    with throwaway_daemon(parent=parent) as daemon:
        async with prepare(daemon.url, workload, seconds) as run:
            yield run._replace(pids=(_pid_of(daemon),))


@asynccontextmanager
async def prepare_outbox(
    parent: Path | None, postgres: str, workload: str, seconds: float
) -> AsyncIterator[Run]:
    async def post(db: Any, job: str) -> None:
        box: AsyncOutbox = outbox(db)
        await box.post("client", "server", job)

    jobs.start_afresh(postgres)
    with importlib.import_module("psycopg").connect(postgres) as db:
        outbox(db).create_tables()
    with throwaway_daemon(parent=parent) as daemon, tempfile.TemporaryDirectory() as directory:
        command = [*brokerd_command()[0], "outbox", "run", "--postgres", postgres]
        environment = os.environ | {"BROKERD_URL": daemon.url}
        async with with_services(daemon.url) as broker, jobs.with_orders(postgres, post) as produce:
            with processes.running(
                command, Path(directory), lambda _: True, env=environment
            ) as pid:
                async with jobs.prepared(work_async, daemon.url, produce, seconds) as run:
                    yield run._replace(pids=(*run.pids, pid, _pid_of(daemon)))
                    await settled(partial(_left, broker))


async def _left(broker: AsyncBroker) -> int:
    return len(await broker.peek("server"))


def _pid_of(daemon: ChildDaemon) -> int:
    assert daemon.process is not None
    return daemon.process.pid

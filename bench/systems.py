"""The systems that are compared, and how each is made ready for a run."""

import asyncio
import importlib
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from bench import Unavailable, programs, servers
from bench.programs import Spec
from bench.servers import Server
from bench.workloads import Client, Run
from brokerd.bench import SPEED_WORKLOADS, CheckFailed, speed
from brokerd.bench.databases import fresh_database
from brokerd.throwaway import throwaway_daemon

_SETTLING = 5.0


class Peer(NamedTuple):
    title: str
    spec: Spec
    serve: Callable[[Path, Path], AbstractContextManager[Server]]
    packages: tuple[str, ...]
    workloads: tuple[str, ...] = ("stream", "single", "request")


PEERS = {
    "postgresql": Peer(
        "PostgreSQL",
        Spec("postgres", "postgresql", "15", ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin")),
        servers.postgresql,
        ("asyncpg",),
        SPEED_WORKLOADS,
    ),
    "redis": Peer(
        "Redis Streams",
        Spec("redis-server", "redis-server", "8.2"),  # for XACKDEL
        servers.redis,
        ("redis", "hiredis"),
    ),
    "rabbitmq": Peer(
        "RabbitMQ quorum",
        Spec(
            "rabbitmq-server",
            "rabbitmq-server",
            "4",
            ("/usr/lib/rabbitmq/bin",),
            version=programs.rabbitmq_version,
        ),
        servers.rabbitmq,
        ("aio-pika",),
    ),
    "nats": Peer(
        "NATS JetStream",
        # Older ones lack sync_interval, and conda-forge has no build.
        Spec("nats-server", "nats-server", "2.10", ("/usr/sbin",), install=programs.from_debian),
        servers.nats,
        ("nats-py",),
    ),
}
TITLES = {"brokerd": "brokerd"} | {name: peer.title for name, peer in PEERS.items()}


class System(NamedTuple):
    """One that is up. `prepare` takes a workload and its seconds."""

    pid: int
    versions: dict[str, str]
    workloads: tuple[str, ...]
    prepare: Callable[[str, float], AbstractAsyncContextManager[Run]]


@contextmanager
def started(name: str, cache: Path, may_install: bool, parent: Path | None) -> Iterator[System]:
    if name == "brokerd":
        with throwaway_daemon(parent=parent) as daemon:
            assert daemon.process is not None
            versions = {"brokerd": metadata.version("brokerd")}
            prepare = partial(_prepare_brokerd, daemon.url)
            yield System(daemon.process.pid, versions, SPEED_WORKLOADS, prepare)
        return
    peer = PEERS[name]
    try:
        clients = {package: metadata.version(package) for package in peer.packages}
        connect = importlib.import_module(f"bench.clients.{name}").connect
    except ImportError as error:
        raise Unavailable(f"its client is missing ({error}): install the extra `compare`") from None
    program = programs.obtain(peer.spec, cache / name, may_install)
    with (
        tempfile.TemporaryDirectory(prefix=f"compare-{name}-", dir=parent) as directory,
        peer.serve(program.path, Path(directory)) as server,
    ):
        versions = {peer.spec.program: program.version} | clients
        prepare = partial(_prepare_peer, partial(connect, server.url))
        yield System(server.pid, versions, peer.workloads, prepare)


@asynccontextmanager
async def _prepare_brokerd(url: str, workload: str, seconds: float) -> AsyncIterator[Run]:
    async with fresh_database(url) as broker:
        yield Run(partial(speed.WORKLOADS[workload], broker, seconds))


@asynccontextmanager
async def _prepare_peer(
    connect: Callable[[], AbstractAsyncContextManager[Client]], workload: str, seconds: float
) -> AsyncIterator[Run]:
    async with connect() as client:
        yield await client.prepare(workload, seconds)
        deadline = time.monotonic() + _SETTLING  # some count their messages a moment late
        while left := await client.left():
            if time.monotonic() > deadline:
                raise CheckFailed(f"{left} messages or endpoints are still stored")
            await asyncio.sleep(0.05)

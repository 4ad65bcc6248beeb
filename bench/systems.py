"""The systems that are compared, and how each is made ready for a run."""

import importlib
import tempfile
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

from bench import Unavailable, jobs, programs, servers
from bench.clients import brokerd
from bench.programs import Spec
from bench.servers import Server
from bench.workloads import Client, Run, settled
from brokerd import build
from brokerd.bench import SPEED_WORKLOADS
from brokerd.throwaway import throwaway_daemon

Prepare = Callable[[str, float], AbstractAsyncContextManager[Run]]


class Peer(NamedTuple):
    title: str
    spec: Spec
    serve: Callable[[Path, Path], AbstractContextManager[Server]]
    packages: tuple[str, ...]
    workloads: tuple[str, ...] = ("stream", "single", "request")


_POSTGRESQL = Spec(
    "postgres", "postgresql", "15", ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin")
)
_REDIS = Spec("redis-server", "redis-server", "8.2")  # for XACKDEL

#: Each has a module of its name in clients/.
PEERS = {
    "postgresql": Peer(
        "PostgreSQL", _POSTGRESQL, servers.postgresql, ("asyncpg",), SPEED_WORKLOADS
    ),
    "redis": Peer("Redis Streams", _REDIS, servers.redis, ("redis", "hiredis")),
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
    "redis_minimal": Peer("Redis, minimal client", _REDIS, servers.redis, ()),
    "dramatiq": Peer(
        "Dramatiq on Redis", _REDIS, servers.redis, ("dramatiq", "redis"), ("worker",)
    ),
    "procrastinate": Peer(
        "procrastinate", _POSTGRESQL, servers.postgresql, ("procrastinate", "psycopg"), ("outbox",)
    ),
}
OURS = {
    "brokerd": "brokerd",
    "brokerd_fresh": "brokerd, just started",
    "brokerd_outbox": "brokerd's outbox",
}
#: No one would use these, so brokerd is not judged against them.
CONTROLS = ("redis_minimal",)
TITLES = OURS | {name: peer.title for name, peer in PEERS.items()}


class System(NamedTuple):
    """One that is up. `prepare` takes a workload and its seconds."""

    pids: tuple[int, ...]
    versions: dict[str, str]
    workloads: tuple[str, ...]
    prepare: Prepare


class Place(NamedTuple):
    """Where servers are installed, whether they may be, and where they keep their data."""

    cache: Path
    may_install: bool
    parent: Path | None


@contextmanager
def started(name: str, place: Place) -> Iterator[System]:
    ours = {"brokerd": f"{metadata.version('brokerd')} ({build.BUILD})"}
    if name == "brokerd":
        with throwaway_daemon(parent=place.parent) as daemon:
            assert daemon.process is not None
            prepare = partial(brokerd.prepare, daemon.url)
            yield System((daemon.process.pid,), ours, (*SPEED_WORKLOADS, "worker"), prepare)
    elif name == "brokerd_fresh":
        yield System((), ours, ("request",), partial(brokerd.prepare_fresh, place.parent))
    elif name == "brokerd_outbox":
        beside = PEERS["postgresql"]._replace(packages=("psycopg",))
        with _serving(beside, place) as (server, versions):
            prepare = partial(brokerd.prepare_outbox, place.parent, server.url)
            yield System((server.pid,), ours | versions, ("outbox",), prepare)
    else:
        with _serving(peer := PEERS[name], place) as (server, versions):
            module = importlib.import_module(f"bench.clients.{name}")
            if peer.workloads[0] in jobs.WORKLOADS:
                prepare = partial(module.prepare, server.url)
            else:
                prepare = partial(_prepare_peer, partial(module.connect, server.url))
            yield System((server.pid,), versions, peer.workloads, prepare)


@contextmanager
def _serving(peer: Peer, place: Place) -> Iterator[tuple[Server, dict[str, str]]]:
    try:
        clients = {package: metadata.version(package) for package in peer.packages}
    except ImportError as error:
        raise Unavailable(f"its client is missing ({error}): install the extra `compare`") from None
    folder = peer.serve.__name__
    program = programs.obtain(peer.spec, place.cache / folder, place.may_install)
    with (
        tempfile.TemporaryDirectory(prefix=f"compare-{folder}-", dir=place.parent) as directory,
        peer.serve(program.path, Path(directory)) as server,
    ):
        yield server, {peer.spec.program: program.version} | clients


@asynccontextmanager
async def _prepare_peer(
    connect: Callable[[], AbstractAsyncContextManager[Client]], workload: str, seconds: float
) -> AsyncIterator[Run]:
    async with connect() as client:
        yield await client.prepare(workload, seconds)
        await settled(client.left)

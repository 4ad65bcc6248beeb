"""A cluster on a PostgreSQL with a synchronous replica: its rate, its outages and its log."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from statistics import median

import asyncpg
import click
import uvloop

from brokerd.bench import BODY_SIZE, CheckFailed, scale, speed
from brokerd.bench.clusters import ChildCluster, throwaway_cluster
from brokerd.bench.databases import fresh_database, with_services
from brokerd.bench.postgres import replicated_postgres
from brokerd.bench.traffic import body
from brokerd.cli.common import clean_up_on_sigterm
from brokerd.throwaway import throwaway_daemon
from brokerd_client import AsyncBroker, ConnectionLost, connect

_LOAD = ("stream", "stream-random", "single", "dialogs")
_HEADER = 16
_SIZE = """SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
    WHERE relnamespace = $1::text::regnamespace AND relkind = 'r'"""
_NOISE = random.Random(0).randbytes(2**21)


def _random_body(stream: int, position: int) -> bytes:
    """The usual bodies are mostly zeros, which the log compresses. These are the worst case."""
    start = (stream * 1000 + position % 1000) * BODY_SIZE
    return body(stream, position)[:_HEADER] + _NOISE[start : start + BODY_SIZE - _HEADER]


_WORKLOADS = speed.WORKLOADS | {
    "stream-random": lambda broker, seconds: speed.flow(
        broker, seconds, *speed.SHAPES["stream"], make_body=_random_body
    )
}


@click.group()
def main() -> None:
    """Everything runs on this machine: two nodes, two PostgreSQL servers and the clients."""
    clean_up_on_sigterm()


@contextmanager
def _cluster() -> Iterator[ChildCluster]:
    with replicated_postgres() as postgres, throwaway_cluster(postgres.url) as cluster:
        yield cluster


async def _rate(url: str, name: str, seconds: float) -> float:
    async with fresh_database(url) as broker:
        return (await _WORKLOADS[name](broker, seconds))["rate"]


@main.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_WORKLOADS)))
@click.option("--seconds", default=3.0, show_default=True)
@click.option("--runs", default=5, show_default=True, help="Runs of each, taken in turn.")
@click.option("--warm-up", default=30.0, show_default=True, help="Seconds of load beforehand.")
def rates(names: tuple[str, ...], seconds: float, runs: int, warm_up: float) -> None:
    """Medians, beside a single daemon's."""
    with _cluster() as cluster, throwaway_daemon() as single:
        uvloop.run(_rate(single.url, "stream", seconds))
        uvloop.run(
            _rate(cluster.url, "stream-random", warm_up)
        )  # until PostgreSQL reuses WAL files
        for name in names or (*_LOAD, "request", "procedure"):
            urls = single.url, cluster.url
            pairs = [[uvloop.run(_rate(url, name, seconds)) for url in urls] for _ in range(runs)]
            alone, together = map(median, zip(*pairs, strict=True))
            click.echo(
                f"{name}: single {alone:,.0f}, cluster {together:,.0f}, {together / alone:.2f}"
            )


async def _longest_gap(broker: AsyncBroker, fault: Callable[[], object]) -> float:
    """The most seconds between two commits of a client that posts and receives all the while."""
    times = [time.perf_counter()]

    async def strike() -> None:
        await asyncio.sleep(1)
        await asyncio.to_thread(fault)

    striking, is_last = asyncio.create_task(strike()), False
    while not is_last:
        try:
            async with broker.transaction() as tx:
                await tx.post("client", "client", b"")
                await tx.receive("client")
        except ConnectionLost:
            continue
        times.append(time.perf_counter())
        is_last = striking.done()
    await striking
    return max(later - earlier for earlier, later in pairwise(times))


@main.command()
@click.option("--backlog", default=1_000_000, show_default=True, help="Messages that wait.")
@click.option("--runs", default=3, show_default=True)
def outages(backlog: int, runs: int) -> None:
    """The longest that a client went without a commit, in any of the runs."""

    def kill(cluster: ChildCluster) -> None:
        (old := cluster.primary()).kill()
        cluster.primary()
        old.start()

    def switch(cluster: ChildCluster) -> None:
        old = cluster.primary()
        with connect(cluster.url) as broker:
            broker.switch_primary(next(node.name for node in cluster.nodes if node is not old))
        while old.is_listening:
            time.sleep(0.01)
        cluster.primary()
        time.sleep(0.5)

    async def measure(cluster: ChildCluster) -> None:
        async with with_services(cluster.url) as broker:
            for waiting in (0, backlog):
                await scale.fill(
                    broker, waiting, lambda tx, n: tx.post("client", "server", body(n, 0))
                )
                for fault in (kill, switch):
                    gaps = []
                    for _ in range(runs):
                        gaps.append(await _longest_gap(broker, partial(fault, cluster)))
                        while (await broker.status())["warnings"]:  # until the standby is back
                            await asyncio.sleep(0.2)
                    click.echo(f"{fault.__name__}, with {waiting:,} waiting: {max(gaps):.2f} s")
            queues = (await broker.status())["queues"]
            if next(row["depth"] for row in queues if row["name"] == "server") != backlog:
                raise CheckFailed("the backlog did not survive")

    with _cluster() as cluster:
        uvloop.run(measure(cluster))


@main.command()
@click.option("--minutes", default=10, show_default=True)
def soak(minutes: int) -> None:
    """The size of the cluster's tables in PostgreSQL, under each workload in turn."""

    async def measure(cluster: ChildCluster) -> None:
        db = await asyncpg.connect(cluster.postgres, target_session_attrs="read-write")
        async with with_services(cluster.url) as broker:
            for minute in range(1, minutes + 1):
                sizes, lags, until = [], [], time.monotonic() + 60
                while time.monotonic() < until:
                    for name in _LOAD:
                        await _rate(cluster.url, name, 3)
                        sizes.append(await db.fetchval(_SIZE, cluster.name))
                        lags += [node["lag"] for node in await broker.view("cluster_nodes")]
                written = await db.fetchval(f"SELECT max(volume) FROM {cluster.name}.log")
                click.echo(
                    f"minute {minute}: {written / 1e6:,.0f} MB written so far, tables of at most "
                    f"{max(sizes) / 1e6:,.0f} MB, lag at most {max(lags):.1f} s"
                )
        await db.close()

    with _cluster() as cluster:
        uvloop.run(measure(cluster))


if __name__ == "__main__":
    main()

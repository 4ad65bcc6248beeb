"""The ratio workloads. Each sets a harder case against a base rate from the same run."""

import asyncio
import itertools
import random
import statistics
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from brokerd.bench import (
    CheckFailed,
    blocking,
    floor,
    orders,
    scale,
    slow_sync,
    soak,
    speed,
    workers,
)
from brokerd.bench.pump import begin, on_dialogs, pump
from brokerd.bench.speed import Figures
from brokerd.bench.traffic import Consumers, Tally, body, check_empty, together
from brokerd.bench.trial import PAIRS, Case, Result, Trial
from brokerd_client import connect_async

_MIB = 1024 * 1024
_TIMEOUT = 30


async def single_spread(trial: Trial) -> Result:
    """Each message goes on a dialog picked at random, among many that are open on both sides."""
    async with trial.rig() as rig:
        broker, count, pick = rig.broker, rig.scaled(64_000), random.Random(0).randrange
        handles = await scale.open_idle_dialogs(rig, count, "server")
        readers = [(broker, "server")] * PAIRS
        run = on_dialogs(
            trial.seconds, handles, PAIRS, lambda n: (broker, pick(n, count, PAIRS)), readers
        )
        return await trial.against_single(run) | {"count": count}


async def single_posts(trial: Trial) -> Result:
    async with trial.rig() as rig:
        numbers = itertools.count()

        async def post(producer: int) -> int:
            async with rig.broker.transaction() as tx:
                await tx.post("client", "server", body(next(numbers), 0))
            return 1

        readers = [(rig.broker, "server")] * PAIRS
        return await trial.against_single(lambda: pump(trial.seconds, PAIRS, post, readers))


async def _tenfold(
    trial: Trial, case: Callable[[Trial, int], AbstractAsyncContextManager[Case]], count: int
) -> Result:
    async with case(trial, count) as base, case(trial, 10 * count) as harder:
        return await trial.compare(base, harder) | {"count": 10 * count}


@asynccontextmanager
async def _connections(trial: Trial, count: int) -> AsyncIterator[Case]:
    """The load stays that of single: each producer takes its share of the connections in turn."""
    async with trial.rig() as rig, AsyncExitStack() as stack:
        brokers = [
            await stack.enter_async_context(await connect_async(rig.daemon.url))
            for _ in range(count)
        ]
        turns = [itertools.cycle(brokers[producer::PAIRS]) for producer in range(PAIRS)]
        handles = await begin(rig.broker, ["server"] * PAIRS)
        readers = [(broker, "server") for broker in brokers[:PAIRS]]
        yield on_dialogs(trial.seconds, handles, PAIRS, lambda n: (next(turns[n]), n), readers)


@asynccontextmanager
async def _queues(trial: Trial, count: int) -> AsyncIterator[Case]:
    """Only the queues vary. There are always enough dialogs and readers for the larger number."""
    async with trial.rig() as rig:
        broker, names = rig.broker, [f"server-{n % count}" for n in range(10 * PAIRS)]
        await together(broker.create_service(name) for name in names[:count])
        handles = await begin(broker, names)
        turns = [itertools.cycle(range(producer, len(names), PAIRS)) for producer in range(PAIRS)]
        readers = [(broker, name) for name in names]
        yield on_dialogs(trial.seconds, handles, PAIRS, lambda n: (broker, next(turns[n])), readers)


@asynccontextmanager
async def _backlog(trial: Trial, depth: int) -> AsyncIterator[Case]:
    """A queue of constant depth: each worker posts one, then takes one, in a commit each."""
    async with trial.rig() as rig:
        broker, tally, numbers = rig.broker, Tally(), itertools.count(depth)
        await scale.fill(broker, depth, lambda tx, n: tx.post("client", "server", body(n, 0)))

        async def run() -> Figures:
            before, started = tally.received, time.perf_counter()

            async def work() -> None:
                while time.perf_counter() - started < trial.seconds or tally.received == before:
                    async with broker.transaction() as tx:
                        await tx.post("client", "server", body(next(numbers), 0))
                        tally.check(await tx.commit_and_receive("server", top=1, timeout=_TIMEOUT))

            await together(work() for _ in range(PAIRS))
            moved = tally.received - before
            return {"rate": moved / (time.perf_counter() - started), "messages": moved}

        yield run
        await Consumers(broker, "server", tally, next(numbers)).run(4, top=100, groups=100)
        await check_empty(broker, "server")


async def large_bodies(trial: Trial) -> Result:
    """MiB a second through the daemon, against synced appends of 1 MiB to a plain file."""
    async with trial.rig() as rig:
        broker, pairs = rig.broker, speed.SHAPES["stream"][0]
        handles = await begin(broker, ["server"] * pairs)
        overwrites = []

        async def disk() -> Figures:
            rates = await asyncio.to_thread(floor.synced_writes, trial.seconds, _MIB, trial.parent)
            overwrites.append(rates["overwrite_rate"])
            return rates

        readers = [(broker, "server")] * pairs
        run = on_dialogs(trial.seconds, handles, pairs, lambda n: (broker, n), readers, 1, _MIB)
        result = await trial.compare(disk, run)
        return result | {"overwrite_rate": statistics.median(overwrites)}


@asynccontextmanager
async def _routed(trial: Trial, count: int) -> AsyncIterator[Case]:
    """Stream, from a daemon whose routes spread `server` over `count` others."""
    pairs, batch = speed.SHAPES["stream"]
    async with AsyncExitStack() as stack:
        near = (await stack.enter_async_context(trial.rig())).broker
        await near.drop_service("server")
        fars = []
        for name in (f"far-{number}" for number in range(count)):
            far = (await stack.enter_async_context(trial.rig("--link", "127.0.0.1:0"))).broker
            await near.join_link(name, await far.invite_link("near"))
            await far.alter_link("near", allow=["server"])
            await near.create_route(name, f"link://{name}", service="server")
            fars.append(far)
        # New dialogs pass over a daemon whose link is not up yet.
        async with asyncio.timeout(_TIMEOUT):
            while any(link["state"] != "up" for link in (await near.status())["links"]):
                await asyncio.sleep(0.01)
        handles = await begin(near, ["server"] * pairs)
        readers = [(far, "server") for far in fars] * (pairs // count)
        yield on_dialogs(trial.seconds, handles, pairs, lambda n: (near, n), readers, batch)
        for far in fars:
            if len(await far.view("conversation_endpoints")) != pairs // count:
                raise CheckFailed("the routes did not spread the dialogs evenly")


async def two_daemons(trial: Trial) -> Result:
    async with _routed(trial, 1) as base, _routed(trial, 2) as spread:
        return await trial.compare(base, spread)


WORKLOADS: dict[str, Callable[[Trial], Coroutine[Any, Any, Result]]] = {
    "single-spread": single_spread,
    "single-posts": single_posts,
    "single-blocking": blocking.measure,
    "more-connections": lambda trial: _tenfold(trial, _connections, PAIRS),
    "more-queues": lambda trial: _tenfold(trial, _queues, PAIRS),
    "more-backlog": lambda trial: _tenfold(trial, _backlog, trial.scaled(50_000)),
    "slow-sync": slow_sync.measure,
    "large-bodies": large_bodies,
    "two-daemons": two_daemons,
    "worker": workers.worker,
    "shared-commit": orders.shared_commit,
    "outbox": orders.through_outbox,
    "soak": soak.measure,
}

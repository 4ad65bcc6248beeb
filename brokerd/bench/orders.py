"""Orders that are each a PostgreSQL row and a post: through the outbox, and by a shared commit."""

import asyncio
import importlib
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from brokerd.bench import CheckFailed
from brokerd.bench.postgres import throwaway_postgres
from brokerd.bench.speed import Figures
from brokerd.bench.traffic import Consumers, Tally, body, check_empty, together
from brokerd.bench.trial import Result, Trial
from brokerd.throwaway import ChildFailed
from brokerd_client import AsyncBroker, AsyncOutbox, outbox

_WRITERS = 8
_IDLE_ORDERS = 200
_PATIENCE = 30


async def shared_commit(trial: Trial) -> Result:
    async with _shop(trial) as shop:
        return await trial.compare(lambda: shop.run(shop.relay), lambda: shop.run(shop.share))


async def through_outbox(trial: Trial) -> Result:
    async with _shop(trial) as shop:
        result = await trial.compare(lambda: shop.run(shop.share), lambda: shop.run(shop.relay))
        return result | await shop.time_idle_orders(max(2, round(_IDLE_ORDERS * trial.size)))


class _Shop:
    def __init__(self, broker: AsyncBroker, writers: list[Any], seconds: float) -> None:
        self._broker, self._writers, self._seconds = broker, writers, seconds

    async def share(self, db: Any, order: bytes) -> None:
        async with self._broker.transaction(share_with=db) as tx:
            await db.execute("INSERT INTO orders (body) VALUES (%s)", [order])
            await tx.post("client", "server", order)

    async def relay(self, db: Any, order: bytes) -> None:
        async with db.transaction():
            await db.execute("INSERT INTO orders (body) VALUES (%s)", [order])
            box: AsyncOutbox = outbox(db)
            await box.post("client", "server", order)

    async def run(self, place: Callable[[Any, bytes], Awaitable[None]]) -> Figures:
        """The clock runs until the last order has been received."""
        numbers, tally, started = itertools.count(), Tally(), time.perf_counter()
        consumers = Consumers(self._broker, "server", tally, float("inf"))

        async def write(db: Any) -> None:
            while time.perf_counter() - started < self._seconds:
                await place(db, body(next(numbers), 0))

        async def write_all() -> None:
            await together(map(write, self._writers))
            consumers.goal = next(numbers)

        await together([write_all(), consumers.run(2, top=100, groups=100)])
        await check_empty(self._broker, "server")
        return {"rate": tally.received / (consumers.finished_at - started)}

    async def time_idle_orders(self, count: int) -> Figures:
        """From the end of a lone order's commit to its receive."""
        waits = []
        for number in range(count):
            await asyncio.sleep(0.03 + number % 20 / 1000)  # so that it meets each phase of a poll
            await self.relay(self._writers[0], b"")
            committed = time.perf_counter()
            async with self._broker.transaction() as tx:
                if not await tx.receive("server", timeout=_PATIENCE):
                    raise CheckFailed("An order was not relayed.")
                waits.append(1000 * (time.perf_counter() - committed))
        percentiles = statistics.quantiles(waits, n=100, method="inclusive")
        return {"p50_ms": percentiles[49], "p99_ms": percentiles[98]}


@asynccontextmanager
async def _shop(trial: Trial) -> AsyncIterator[_Shop]:
    try:
        connect = importlib.import_module("psycopg").AsyncConnection.connect
    except ImportError:
        raise ChildFailed("This workload needs psycopg: pip install psycopg.") from None
    async with AsyncExitStack() as stack:
        server = stack.enter_context(throwaway_postgres(trial.parent))
        rig = await stack.enter_async_context(trial.rig())
        writers = [await connect(server.dsn) for _ in range(_WRITERS)]
        for db in writers:
            stack.push_async_callback(db.close)
        await db.execute("CREATE TABLE orders (id bigserial PRIMARY KEY, body bytea)")
        box: AsyncOutbox = outbox(db)
        await box.create_tables()
        await db.commit()
        command = [sys.executable, "-P", "-m", "brokerd", "outbox", "run", "--postgres", server.dsn]
        environment = os.environ | {"BROKERD_URL": rig.daemon.url}
        relay = stack.enter_context(
            subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
        )
        stack.callback(relay.kill)
        shop = _Shop(rig.broker, writers, trial.seconds)
        await shop.time_idle_orders(2)  # so that the relay has started
        yield shop

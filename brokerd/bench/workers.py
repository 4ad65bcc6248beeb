"""A Worker against the single workload, and a shared commit against a hand-written outbox."""

import asyncio
import importlib
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import Any

from brokerd.bench import CheckFailed
from brokerd.bench.postgres import throwaway_postgres
from brokerd.bench.pump import begin
from brokerd.bench.speed import Figures
from brokerd.bench.traffic import Consumers, Tally, body, check_empty, together
from brokerd.bench.trial import PAIRS, Result, Trial
from brokerd.throwaway import ChildFailed
from brokerd_client import AsyncBroker, AsyncTransaction, Message, Worker

_WRITERS = 8
_STALL = 30
_TAKE_FROM_OUTBOX = """
    DELETE FROM outbox WHERE id IN (SELECT id FROM outbox ORDER BY id LIMIT 100) RETURNING id, body
"""


async def worker(trial: Trial) -> Result:
    async with trial.rig() as rig:
        return await trial.against_single(lambda: _through_worker(rig.broker, trial.seconds))


async def _through_worker(broker: AsyncBroker, seconds: float) -> Figures:
    reader, tally, sent = Worker("server", concurrency=PAIRS), Tally(), [0] * PAIRS

    @reader.on("DEFAULT")
    async def check(tx: AsyncTransaction, message: Message) -> None:
        tally.check([message])

    async def produce(stream: int) -> None:
        while time.perf_counter() - started < seconds:
            async with broker.transaction() as tx:
                await tx.send(dialogs[stream], body(stream, sent[stream]))
            sent[stream] += 1

    dialogs = await begin(broker, ["server"] * PAIRS)
    working, started = asyncio.create_task(reader.run_async(broker)), time.perf_counter()
    try:
        await together(map(produce, range(PAIRS)))
        while tally.received < sum(sent):
            if time.perf_counter() - started > seconds + _STALL:
                raise CheckFailed(f"{tally.received} of {sum(sent)} messages came")
            await asyncio.sleep(0.002)
        elapsed = time.perf_counter() - started
    finally:
        reader.stop()
        await working
    await check_empty(broker, "server")
    return {"rate": tally.received / elapsed}


async def shared_commit(trial: Trial) -> Result:
    """Each order is a row and a post. The base relays an outbox, and so may repeat a message."""
    try:
        connect = importlib.import_module("psycopg").AsyncConnection.connect
    except ImportError:
        raise ChildFailed("This workload needs psycopg: pip install psycopg.") from None
    with throwaway_postgres(trial.parent) as server:
        async with trial.rig() as rig:
            relay, *writers = [await connect(server.dsn) for _ in range(_WRITERS + 1)]
            await relay.execute("CREATE TABLE orders (id bigserial PRIMARY KEY, body bytea)")
            await relay.execute("CREATE TABLE outbox (LIKE orders INCLUDING ALL)")
            await relay.commit()
            broker = rig.broker

            async def share(db: Any, order: bytes) -> None:
                async with broker.transaction(share_with=db) as tx:
                    await db.execute("INSERT INTO orders (body) VALUES (%s)", [order])
                    await tx.post("client", "server", order)

            async def write_outbox(db: Any, order: bytes) -> None:
                async with db.transaction():
                    await db.execute("INSERT INTO orders (body) VALUES (%s)", [order])
                    await db.execute("INSERT INTO outbox (body) VALUES (%s)", [order])

            async def pass_on() -> None:
                async with relay.transaction(), broker.transaction() as tx:
                    rows = await (await relay.execute(_TAKE_FROM_OUTBOX)).fetchall()
                    for _, order in sorted(rows):
                        await tx.post("client", "server", order)
                await asyncio.sleep(0 if rows else 0.002)

            try:
                return await trial.compare(
                    lambda: _orders(broker, writers, trial.seconds, write_outbox, pass_on),
                    lambda: _orders(broker, writers, trial.seconds, share, None),
                )
            finally:
                for db in (relay, *writers):
                    await db.close()


async def _orders(
    broker: AsyncBroker,
    writers: list[Any],
    seconds: float,
    place: Callable[[Any, bytes], Awaitable[None]],
    pass_on: Callable[[], Awaitable[None]] | None,
) -> Figures:
    numbers, tally, started = itertools.count(), Tally(), time.perf_counter()
    consumers = Consumers(broker, "server", tally, float("inf"))

    async def write(db: Any) -> None:
        while time.perf_counter() - started < seconds:
            await place(db, body(next(numbers), 0))

    async def write_all() -> None:
        await together(map(write, writers))
        consumers.goal = next(numbers)

    async def relay() -> None:
        while pass_on is not None and tally.received < consumers.goal:
            await pass_on()

    await together([write_all(), relay(), consumers.run(2, top=100, groups=100)])
    await check_empty(broker, "server")
    return {"rate": tally.received / (consumers.finished_at - started)}

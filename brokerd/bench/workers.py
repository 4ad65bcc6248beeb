"""A Worker against the single workload."""

import asyncio
import time

from brokerd.bench import CheckFailed
from brokerd.bench.pump import begin
from brokerd.bench.speed import Figures
from brokerd.bench.traffic import Tally, body, check_empty, together
from brokerd.bench.trial import PAIRS, Result, Trial
from brokerd_client import AsyncBroker, AsyncTransaction, Message, Worker

_STALL = 30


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

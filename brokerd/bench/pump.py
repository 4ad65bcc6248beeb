"""Producers and consumers like `speed.flow`'s, for any way of sending and any set of queues."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from uuid import UUID

from brokerd.bench import BODY_SIZE, CheckFailed
from brokerd.bench.speed import Figures
from brokerd.bench.traffic import Tally, check_empty, layout, together
from brokerd_client import AsyncBroker

_STALL = 30.0

#: Given a producer's number, it makes one commit and returns how many messages that sent.
Produce = Callable[[int], Awaitable[int]]
Reader = tuple[AsyncBroker, str]
#: Given a producer's number, it picks a connection and the index of a dialog.
Pick = Callable[[int], tuple[AsyncBroker, int]]


def on_dialogs(
    seconds: float,
    handles: Sequence[UUID],
    producers: int,
    pick: Pick,
    readers: Sequence[Reader],
    batch: int = 1,
    body_size: int = BODY_SIZE,
) -> Callable[[], Awaitable[Figures]]:
    """A case in which each commit sends `batch` messages. A dialog must have only one producer."""
    body = layout(body_size).pack

    def run() -> Awaitable[Figures]:
        sent: Counter[int] = Counter()

        async def send(producer: int) -> int:
            broker, stream = pick(producer)
            first = sent[stream]
            sent[stream] += batch
            async with broker.transaction() as tx:
                for position in range(first, first + batch):
                    await tx.send(handles[stream], body(stream, position))
            return batch

        return pump(seconds, producers, send, readers, batch, body_size)

    return run


async def begin(broker: AsyncBroker, services: Sequence[str]) -> list[UUID]:
    async with broker.transaction() as tx:
        return [await tx.begin_dialog("client", service) for service in services]


async def pump(
    seconds: float,
    producers: int,
    produce: Produce,
    readers: Sequence[Reader],
    top: int = 1,
    body_size: int = BODY_SIZE,
) -> Figures:
    """Readers wait without a timeout, so that having many does not add the cost of polling."""
    tally, sent = Tally(body_size), 0
    started = finished_at = time.perf_counter()

    async def consume(broker: AsyncBroker, queue: str) -> None:
        nonlocal finished_at
        async with broker.transaction() as tx:
            while True:
                tally.check(await tx.commit_and_receive(queue, top=top, timeout=None))
                finished_at = time.perf_counter()

    async def keep_producing(producer: int) -> None:
        nonlocal sent
        while time.perf_counter() - started < seconds or not sent:
            count = await produce(producer)
            sent += count

    consuming = asyncio.create_task(together(consume(*reader) for reader in readers))
    try:
        await together(map(keep_producing, range(producers)))
        while tally.received < sent and not consuming.done():
            if time.perf_counter() - finished_at > _STALL:
                break
            await asyncio.sleep(0.005)
    finally:
        consuming.cancel()  # the commits that have begun run to their end
        await asyncio.wait([consuming])
    if not consuming.cancelled():
        consuming.result()
    if tally.received != sent:
        raise CheckFailed(f"{tally.received} of {sent} messages came")
    for broker, queue in dict.fromkeys(readers):
        await check_empty(broker, queue)
    return {"rate": sent / (finished_at - started), "messages": sent}

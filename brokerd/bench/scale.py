"""The scale workloads. Each gets a daemon of its own, and compares its loaded and empty rates."""

import asyncio
import re
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from brokerd.bench import CheckFailed, speed
from brokerd.bench.speed import Figures
from brokerd.bench.traffic import Consumers, Tally, body, check_empty, together
from brokerd.throwaway import ChildDaemon
from brokerd_client import AsyncBroker, AsyncTransaction

_READERS = 4
_WRITERS = 4
_BATCH = 100


class Rig(NamedTuple):
    daemon: ChildDaemon
    broker: AsyncBroker
    size: float
    seconds: float

    def scaled(self, count: int, step: int = _BATCH) -> int:
        return max(1, round(count * self.size / step)) * step

    def memory_megabytes(self, field: str = "VmHWM") -> float:
        """The daemon's peak memory, or another field of its status in /proc."""
        assert self.daemon.process is not None
        status = Path(f"/proc/{self.daemon.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6

    def store_megabytes(self, file: str = "broker.db") -> float:
        return (self.daemon.data / file).stat().st_size / 1e6

    async def crash(self) -> Figures:
        """Seconds from kill -9 until a client is answered, and the memory used before."""
        peak, started = self.memory_megabytes(), time.perf_counter()
        self.daemon.kill()
        await asyncio.to_thread(self.daemon.start)
        await self.broker.status()
        return {"peak_mb": peak, "restart_s": time.perf_counter() - started}


Write = Callable[[AsyncTransaction, int], Awaitable[object]]


async def fill(broker: AsyncBroker, count: int, write: Write) -> None:
    starts = iter(range(0, count, _BATCH))

    async def writer() -> None:
        for start in starts:
            async with broker.transaction() as tx:
                for number in range(start, start + _BATCH):
                    await write(tx, number)

    await together(writer() for _ in range(_WRITERS))


async def _drain(broker: AsyncBroker, count: int, tally: Tally) -> float:
    """Messages a second, a hundred to a commit, from as many groups as that takes."""
    started = time.perf_counter()
    consumers = Consumers(broker, "server", tally, tally.received + count)
    await consumers.run(_READERS, top=_BATCH, groups=_BATCH)
    await check_empty(broker, "server")
    return count / (consumers.finished_at - started)


async def _backlog(
    rig: Rig, count: int, small: int, load: Callable[[int], Awaitable[Tally]]
) -> Figures:
    """Drain small backlogs that fit in the cache; then a large one, from disk, after a crash."""
    empty = [await _drain(rig.broker, small, await load(small)) for _ in range(9)]
    tally = await load(count)
    figures = await rig.crash()
    rate = await _drain(rig.broker, count, tally)
    figures["store_mb"] = rig.store_megabytes()
    await load(count // 2 // small * small)
    return figures | {
        "count": count,
        "rate": rate,
        "empty_rate": statistics.median(empty),
        "peak_mb": max(figures["peak_mb"], rig.memory_megabytes()),
        "store_half_refilled_mb": rig.store_megabytes(),
    }


async def many_posts(rig: Rig) -> Figures:
    async def load(count: int) -> Tally:
        await fill(rig.broker, count, lambda tx, n: tx.post("client", "server", body(n, 0)))
        return Tally()

    return await _backlog(rig, rig.scaled(1_000_000), rig.scaled(5000), load)


async def deep_dialogs(rig: Rig) -> Figures:
    async with rig.broker.transaction() as tx:
        dialogs = [await tx.begin_dialog("client", "server") for _ in range(100)]

    def send(tx: AsyncTransaction, number: int) -> Awaitable[None]:
        turn, stream = divmod(number // _BATCH, len(dialogs))
        return tx.send(dialogs[stream], body(stream, turn * _BATCH + number % _BATCH))

    async def load(count: int) -> Tally:
        await fill(rig.broker, count, send)
        return Tally()

    return await _backlog(rig, rig.scaled(5_000_000), rig.scaled(20_000), load)


async def open_idle_dialogs(rig: Rig, count: int, to_service: str) -> list[UUID]:
    handles = []

    async def begin(tx: AsyncTransaction, number: int) -> None:
        handles.append(dialog := await tx.begin_dialog("client", to_service))
        await tx.send(dialog, body(number, 0))

    readers = Consumers(rig.broker, to_service, Tally(), count)
    await together([fill(rig.broker, count, begin), readers.run(_READERS, _BATCH, _BATCH)])
    return handles


async def _single_rate(rig: Rig) -> float:
    runs = [await speed.WORKLOADS["single"](rig.broker, rig.seconds) for _ in range(3)]
    return statistics.median(run["rate"] for run in runs)


async def many_dialogs(rig: Rig) -> Figures:
    count = rig.scaled(1_000_000)
    empty_rate = await _single_rate(rig)
    await open_idle_dialogs(rig, count, "server")
    figures = await rig.crash()
    return figures | {"count": count, "rate": await _single_rate(rig), "empty_rate": empty_rate}


async def idle_readers(rig: Rig) -> Figures:
    """The single workload, with and without readers that wait on another queue."""
    count = rig.scaled(500, step=1)
    await rig.broker.create_service("idle")
    empty_rate = await _single_rate(rig)

    async def wait() -> None:
        async with rig.broker.transaction() as tx:
            await tx.receive("idle", timeout=None)

    readers = [asyncio.create_task(wait()) for _ in range(count)]
    try:
        return {"count": count, "rate": await _single_rate(rig), "empty_rate": empty_rate}
    finally:
        for reader in readers:
            reader.cancel()
        await asyncio.wait(readers)


async def drop_service(rig: Rig) -> Figures:
    """How long the drop and its clearing take, and the slowest other commit meanwhile."""
    broker, count = rig.broker, rig.scaled(200_000)
    await broker.create_service("doomed")
    await open_idle_dialogs(rig, count, "doomed")
    started, waits = time.perf_counter(), []

    async def drop() -> Figures:
        await broker.drop_service("doomed")
        returned = time.perf_counter() - started
        while (await broker.status())["sweeps"]:
            await asyncio.sleep(0.1)
        return {"drop_s": returned, "cleared_s": time.perf_counter() - started}

    dropping = asyncio.create_task(drop())
    while not dropping.done():
        before = time.perf_counter()
        async with broker.transaction() as tx:
            await tx.post("client", "server", body(0, 0))
        waits.append(time.perf_counter() - before)
    (queue,) = await broker.view("service_queues", name="client")
    if queue["depth"] != count:
        raise CheckFailed(f"{queue['depth']} of {count} far sides were told of the drop")
    return await dropping | {"count": count, "slowest_commit_ms": max(waits) * 1000}


WORKLOADS: dict[str, Callable[[Rig], Awaitable[Figures]]] = {
    "many-posts": many_posts,
    "many-dialogs": many_dialogs,
    "deep-dialogs": deep_dialogs,
    "idle-readers": idle_readers,
    "drop-service": drop_service,
}

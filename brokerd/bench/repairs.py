"""Finding and repairing in bulk, and what that costs another client."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

from brokerd.bench import CheckFailed
from brokerd.bench.scale import Rig, fill
from brokerd.bench.speed import Figures
from brokerd.bench.traffic import body

T = TypeVar("T")

_GROUPS = 1000
_PAUSE = 0.01


async def repair(rig: Rig) -> Figures:
    broker, count = rig.broker, rig.scaled(100_000)
    figures: Figures = {"count": count, "slowest_commit_ms": 0}
    await broker.create_service("bystander")

    async def timed(name: str, work: Awaitable[T]) -> T:
        started, task = time.perf_counter(), asyncio.ensure_future(work)
        while not task.done():
            before = time.perf_counter()
            async with broker.transaction() as tx:
                await tx.set_state("g", before, service="bystander")
            waited = (time.perf_counter() - before) * 1000
            figures["slowest_commit_ms"] = max(figures["slowest_commit_ms"], waited)
            await asyncio.wait([task], timeout=_PAUSE)
        figures[f"{name}_s"] = time.perf_counter() - started
        return await task

    async def reject_all() -> None:
        while (await broker.view("service_queues", name="server"))[0]["depth"]:
            async with broker.transaction() as tx:
                for message in await tx.receive("server", top=500, groups=500):
                    await tx.end(message.dialog, error=1, description=f"No order {message.id}.")

    await fill(
        broker,
        count,
        lambda tx, n: tx.post("client", "sevrer", body(0, n), target_group=str(n % _GROUPS)),
    )
    await timed("redirect", broker.redirect("sevrer", "server"))
    while (await broker.status())["transmission_queue"]:
        await asyncio.sleep(0.1)
    await reject_all()
    missing = await timed("find", broker.find(text="nowhere"))
    (cause,) = await timed("causes", broker.causes())
    retried = await timed("retry", broker.retry(all=True))
    await reject_all()
    discarded = await timed("discard", broker.discard(all=True))
    if missing or {count} != {one and one["messages"] for one in (cause, retried, discarded)}:
        raise CheckFailed("a search or a repair did not cover every letter once")
    return figures

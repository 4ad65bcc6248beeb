"""One daemon at full load for ten minutes. The last tenth is set against the first.

A machine's speed can drift in that time, so the daemon then takes turns with a fresh one.
"""

import asyncio
import statistics
from contextlib import AsyncExitStack

from brokerd.bench import speed
from brokerd.bench.databases import fresh_database
from brokerd.bench.scale import Rig
from brokerd.bench.speed import Figures
from brokerd.bench.trial import Result, Trial
from brokerd_client import AsyncBroker

_SECONDS = 600
_LOADS = ("stream", "single", "dialogs")
_SAMPLING = 0.25


async def measure(trial: Trial) -> Result:
    """The loads take turns, each in one database throughout. The rate reported is single's."""
    turn = _SECONDS * trial.size / 10 / len(_LOADS)
    rounds = max(1, round(turn / trial.seconds))
    async with trial.rig() as rig, AsyncExitStack() as stack:
        brokers = {
            load: await stack.enter_async_context(fresh_database(rig.daemon.url)) for load in _LOADS
        }
        tenths = [await _tenth(rig, brokers, rounds, turn / rounds) for _ in range(10)]
        aged = await trial.against_single(
            lambda: speed.WORKLOADS["single"](brokers["single"], trial.seconds)
        )
    first, last = tenths[0], tenths[-1]
    return {
        "rate": last["single"],
        "base_rate": first["single"],
        "ratio": last["single"] / first["single"],
        "stream_ratio": last["stream"] / first["stream"],
        "dialogs_ratio": last["dialogs"] / first["dialogs"],
        "fresh_ratio": aged["ratio"],
        **{f"first_{key}": first[key] for key in ("memory_mb", "wal_mb")},
        **{f"last_{key}": last[key] for key in ("memory_mb", "wal_mb")},
        "tenths": tenths,
    }


async def _tenth(rig: Rig, brokers: dict[str, AsyncBroker], rounds: int, seconds: float) -> Figures:
    """Each load's median rate, and the most that the memory and the WAL reached."""
    sizes = []

    async def watch() -> None:
        while True:
            sizes.append(_sizes(rig))
            await asyncio.sleep(_SAMPLING)

    rates: dict[str, list[float]] = {load: [] for load in brokers}
    watching = asyncio.create_task(watch())
    try:
        for _ in range(rounds):
            for load, broker in brokers.items():
                rates[load].append((await speed.WORKLOADS[load](broker, seconds))["rate"])
                await _clean_up(broker)
    finally:
        watching.cancel()
    memory, wal = map(max, zip(*sizes, _sizes(rig), strict=True))
    medians = {load: statistics.median(runs) for load, runs in rates.items()}
    return medians | {"memory_mb": memory, "wal_mb": wal}


async def _clean_up(broker: AsyncBroker) -> None:
    """A load leaves its dialogs open, and the daemon would rightly keep them in its cache."""
    async with broker.transaction() as tx:
        for row in await broker.view("conversation_endpoints"):
            await tx.end(row["conversation_handle"], cleanup=True)


def _sizes(rig: Rig) -> tuple[float, float]:
    return rig.memory_megabytes("VmRSS"), rig.store_megabytes("broker.db-wal")

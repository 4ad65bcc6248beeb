"""What the ratio workloads share: daemons, and a base and a harder case run by turns."""

import statistics
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from brokerd.bench import speed
from brokerd.bench.databases import with_services
from brokerd.bench.scale import Rig
from brokerd.bench.speed import Figures
from brokerd.throwaway.child import throwaway_daemon

Case = Callable[[], Awaitable[Figures]]
Result = dict[str, Any]

PAIRS = speed.SHAPES["single"][0]


class Trial(NamedTuple):
    parent: Path | None
    size: float
    seconds: float
    runs: int

    def scaled(self, count: int) -> int:
        """In whole hundreds, which `scale.fill` needs."""
        return max(1, round(count * self.size / 100)) * 100

    @asynccontextmanager
    async def rig(self, *flags: str) -> AsyncIterator[Rig]:
        with throwaway_daemon(*flags, parent=self.parent) as daemon:
            async with with_services(daemon.url) as broker:
                yield Rig(daemon, broker, self.size, self.seconds)

    async def compare(self, base: Case, harder: Case) -> Result:
        """Medians of the harder case's figures, and its rate against the base's."""
        bases: list[Figures] = []
        samples: list[Figures] = []
        turns = [(base, bases), (harder, samples)]
        for _ in range(self.runs):
            for case, gathered in turns:
                gathered.append(await case())
            turns.reverse()  # so that a drift in the machine's speed favours neither
        medians = {key: statistics.median(one[key] for one in samples) for key in samples[0]}
        base_rates = [one["rate"] for one in bases]
        return medians | {
            "base_rate": statistics.median(base_rates),
            "ratio": medians["rate"] / statistics.median(base_rates),
            "rates": [one["rate"] for one in samples],
            "base_rates": base_rates,
        }

    async def against_single(self, harder: Case) -> Result:
        """The base has a daemon of its own, which the harder case has not burdened."""
        async with self.rig() as plain:
            return await self.compare(
                lambda: speed.WORKLOADS["single"](plain.broker, self.seconds), harder
            )

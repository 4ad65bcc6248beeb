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
from brokerd.throwaway import throwaway_daemon

Case = Callable[[], Awaitable[Figures]]
Result = dict[str, Any]

PAIRS = speed.SHAPES["single"][0]


def summarise(samples: list[Figures]) -> Result:
    """Each figure's median, and the rate of each run."""
    medians = {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}
    return medians | {"rates": [sample["rate"] for sample in samples]}


class Trial(NamedTuple):
    parent: Path | None
    size: float
    seconds: float
    runs: int

    def scaled(self, count: int) -> int:
        """The count times the size, in the whole hundreds that `scale.fill` needs."""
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
        result, of_base = summarise(samples), summarise(bases)
        return result | {
            "base_rate": of_base["rate"],
            "ratio": result["rate"] / of_base["rate"],
            "base_rates": of_base["rates"],
        }

    async def against_single(self, harder: Case) -> Result:
        """The base has a daemon of its own, which the harder case has not burdened."""
        async with self.rig() as plain:
            return await self.compare(
                lambda: speed.WORKLOADS["single"](plain.broker, self.seconds), harder
            )

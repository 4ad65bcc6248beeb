"""Runs the chosen workloads, interleaved, and takes medians."""

import statistics
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import uvloop

from brokerd.bench import LINK_WORKLOADS, floor, linked, ratios, scale, speed
from brokerd.bench.databases import fresh_database, with_services
from brokerd.bench.speed import Figures
from brokerd.bench.trial import Trial
from brokerd.throwaway.child import ChildDaemon, throwaway_daemon


def run(
    names: list[str], url: str | None, seconds: float, runs: int, size: float, parent: Path | None
) -> dict[str, dict[str, Any]]:
    results: dict[str, dict[str, Any]] = {}
    timed = [name for name in names if name in speed.WORKLOADS or name in LINK_WORKLOADS]
    if timed:
        with ExitStack() as stack:
            url = url or stack.enter_context(throwaway_daemon(parent=parent)).url
            samples: defaultdict[str, list[Figures]] = defaultdict(list)
            for _ in range(runs):
                samples["floor"].append(floor.measure(seconds, parent))
                for name in timed:
                    samples[name].append(uvloop.run(_run_speed(name, url, seconds, parent)))
        results = {name: _summarise(figures) for name, figures in samples.items()}
        for name in timed:
            results[name]["times_floor"] = results[name]["rate"] / results["floor"]["rate"]
    for name in names:
        if name in scale.WORKLOADS:
            with throwaway_daemon(parent=parent) as daemon:
                results[name] = uvloop.run(_run_scale(name, daemon, size, seconds))
        elif name in ratios.WORKLOADS:
            results[name] = uvloop.run(ratios.WORKLOADS[name](Trial(parent, size, seconds, runs)))
        elif name not in timed:
            results[name] = uvloop.run(_run_linked(name, parent, size, seconds))
    return results


def _summarise(samples: list[Figures]) -> dict[str, Any]:
    medians = {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}
    return medians | {"rates": [sample["rate"] for sample in samples]}


async def _run_linked(name: str, parent: Path | None, size: float, seconds: float) -> Figures:
    return await linked.WORKLOADS[name](parent, size, seconds)


async def _run_speed(name: str, url: str, seconds: float, parent: Path | None) -> Figures:
    if name in LINK_WORKLOADS:
        return await _run_linked(name, parent, 1, seconds)
    async with fresh_database(url) as broker:
        return await speed.WORKLOADS[name](broker, seconds)


async def _run_scale(name: str, daemon: ChildDaemon, size: float, seconds: float) -> Figures:
    async with with_services(daemon.url) as broker:
        return await scale.WORKLOADS[name](scale.Rig(daemon, broker, size, seconds))

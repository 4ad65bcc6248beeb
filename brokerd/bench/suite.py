"""Runs the chosen workloads, interleaved, and takes medians."""

from collections import defaultdict
from contextlib import ExitStack

import uvloop

from brokerd.bench import LINK_WORKLOADS, floor, linked, ratios, repairs, scale, speed
from brokerd.bench.databases import fresh_database
from brokerd.bench.speed import Figures
from brokerd.bench.trial import Result, Trial, summarise
from brokerd.build import BUILD
from brokerd.throwaway import throwaway_daemon
from brokerd_client import connect


def run(names: list[str], url: str | None, trial: Trial) -> dict[str, Result]:
    results: dict[str, Result] = {}
    builds = _builds(url)
    timed = [name for name in names if name in speed.WORKLOADS or name in LINK_WORKLOADS]
    if timed:
        with ExitStack() as stack:
            url = url or stack.enter_context(throwaway_daemon(parent=trial.parent)).url
            samples: defaultdict[str, list[Figures]] = defaultdict(list)
            for _ in range(trial.runs):
                samples["floor"].append(floor.measure(trial.seconds, trial.parent))
                for name in timed:
                    samples[name].append(uvloop.run(_run_speed(name, url, trial)))
        results = {name: summarise(figures) for name, figures in samples.items()}
        for name in timed:
            results[name]["times_floor"] = results[name]["rate"] / results["floor"]["rate"]
    for name in names:
        if name not in timed:
            results[name] = uvloop.run(_run_once(name, trial))
    return {name: result | builds for name, result in results.items()}


def _builds(url: str | None) -> dict[str, str]:
    if url is None:
        return {"build": BUILD, "client_build": BUILD}
    with connect(url) as broker:
        return {"build": broker.status().get("build", "pure"), "client_build": BUILD}


async def _run_speed(name: str, url: str, trial: Trial) -> Figures:
    if name in LINK_WORKLOADS:
        return await linked.WORKLOADS[name](trial)
    async with fresh_database(url) as broker:
        return await speed.WORKLOADS[name](broker, trial.seconds)


async def _run_once(name: str, trial: Trial) -> Result:
    if workload := (scale.WORKLOADS | {"repair": repairs.repair}).get(name):
        async with trial.rig() as rig:
            return await workload(rig)
    return await (ratios.WORKLOADS.get(name) or linked.WORKLOADS[name])(trial)

"""Starts the systems, runs the cases interleaved, and gathers the figures."""

import asyncio
import gc
import os
import platform
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from bench import Unavailable, processes, systems
from bench.systems import System
from brokerd.bench import floor
from brokerd.bench.speed import Figures
from brokerd.build import BUILD

Results = dict[str, Any]

_WARM_UP = 0.5
_PATIENCE = 300  # beyond a run's own length, for its backlog to drain


class Plan(NamedTuple):
    systems: list[str]
    workloads: list[str]
    seconds: float
    runs: int
    cache: Path
    may_install: bool
    parent: Path | None


def compare(plan: Plan, say: Callable[[str], None]) -> Results:
    up: dict[str, System] = {}
    unavailable: dict[str, str] = {}
    samples: dict[str, dict[str, list[Figures]]] = {w: defaultdict(list) for w in plan.workloads}
    failed: dict[str, dict[str, str]] = defaultdict(dict)
    floors, place = [], systems.Place(plan.cache, plan.may_install, plan.parent)
    with ExitStack() as stack:
        for name in plan.systems:
            say(f"Setting up {name}")
            try:
                up[name] = stack.enter_context(systems.started(name, place))
            except (Unavailable, OSError, ImportError) as error:
                unavailable[name] = str(error)
                say(f"{name} is left out: {error}")
        # Run 0 is not counted: it lets each compile its code and grow its files.
        for run in range(plan.runs + 1):
            seconds = plan.seconds if run else min(plan.seconds, _WARM_UP)
            floors.append(floor.measure(min(seconds, 1), plan.parent))
            for workload in plan.workloads:
                names = [name for name in up if workload in up[name].workloads]
                for name in _rotated(names, run):
                    label = f"{f'run {run}' if run else 'warm-up'}: {workload} on {name}"
                    try:
                        figures = uvloop.run(_measure(up[name], workload, seconds))
                    except Exception as error:  # each client has errors of its own
                        failed[workload][name] = f"{type(error).__name__}: {error}"
                        say(f"{label} failed: {failed[workload][name]}")
                        continue
                    say(f"{label}: {figures['rate']:,.0f}/s")
                    if run:
                        samples[workload][name].append(figures)
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "machine": _machine() | {"sqlite_commits_per_second": _summarise(floors[1:])["rate"]},
        "build": BUILD,
        "seconds": plan.seconds,
        "runs": plan.runs,
        "versions": {name: system.versions for name, system in up.items()},
        "unavailable": unavailable,
        "failed": dict(failed),
        # A case that failed once has no figures: the runs that passed would flatter it.
        "workloads": {
            workload: {
                name: _summarise(cases[name])
                for name in up
                if name in cases and name not in failed.get(workload, ())
            }
            for workload, cases in samples.items()
        },
    }


def _rotated(names: list[str], by: int) -> list[str]:
    """So that no system always goes first."""
    return [names[(index + by) % len(names)] for index in range(len(names))]


async def _measure(system: System, workload: str, seconds: float) -> Figures:
    async with asyncio.timeout(seconds + _PATIENCE), system.prepare(workload, seconds) as run:
        gc.collect()  # the last system's garbage is not this one's cost
        pids = *system.pids, *run.pids
        server, client = sum(map(processes.cpu_seconds, pids)), time.process_time()
        figures = await run.go()
        client = time.process_time() - client
        server = sum(map(processes.cpu_seconds, pids)) - server
        run.check()
    each = 1e6 / figures["messages"]
    return figures | {"server_cpu_us": server * each, "client_cpu_us": client * each}


def _summarise(samples: list[Figures]) -> dict[str, dict[str, Any]]:
    columns = {key: [sample[key] for sample in samples] for key in samples[0]}
    return {
        key: {"median": statistics.median(runs), "min": min(runs), "max": max(runs), "runs": runs}
        for key, runs in columns.items()
    }


def _machine() -> dict[str, Any]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
    }

"""Runs a scenario at one size, on a daemon of its own and beside a bystander."""

import resource
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from bench.fairness import usage
from bench.fairness.bystander import Bystander
from bench.fairness.model import Case, Rig, Scenario, Share
from bench.fairness.wire import Refused, op
from bench.processes import cpu_seconds
from brokerd.throwaway import throwaway_daemon

_NO_HEARTBEATS = ("--client-timeout", "1h")


class Figures(NamedTuple):
    cpu: float = 0.0  # seconds, with the daemon's children
    stall: float = 0.0
    peak: float = 0.0  # MB
    share: float | None = None
    failure: str = ""


def measure(
    scenario: Scenario, size: int, chosen: Collection[str], cap: int
) -> Iterator[tuple[Case, Figures]]:
    """`cap` is the bytes of data that the system lets the daemon have."""
    cases = list(scenario.cases)
    while cases and cases[-1].name not in chosen:
        cases.pop()
    cases = [case for case in cases if case.name in chosen or not case.only_reads]
    with ExitStack() as stack:
        daemon = stack.enter_context(throwaway_daemon(*_NO_HEARTBEATS, *scenario.flags))
        assert daemon.process is not None
        pid = daemon.process.pid
        resource.prlimit(pid, resource.RLIMIT_DATA, (cap, cap))
        bystander = Bystander(daemon.url, pid)
        stack.callback(bystander.stop)
        rig, lost = Rig(daemon.url, size, bystander, stack), ""
        try:
            if scenario.build is not None:
                scenario.build(rig)
        except (Refused, OSError) as error:
            lost = f"its scenario could not be built: {error}"
        for case in cases:
            try:
                figures = Figures(failure=lost) if lost else _run(case, rig, pid)
            except Refused as error:
                figures = Figures(failure=f"it was refused: {error}")
            except (OSError, EOFError) as error:
                figures = Figures(failure=f"the daemon stopped answering: {error!r}")
                lost = f"the daemon was lost in {case.name}"
            if case.name in chosen:
                yield case, figures


def _run(case: Case, rig: Rig, pid: int) -> Figures:
    if case.prepare is not None:
        case.prepare(rig)
    _fold(rig)
    for wire in rig.wires:
        wire.used.clear()
    usage.forget_peaks(pid)
    rig.bystander.stall()
    before = cpu_seconds(pid)
    result = case.act(rig)
    kind, _, subject = case.name.split()[0].partition(":")
    if kind == "op" and not any(subject in wire.used for wire in rig.wires):
        return Figures(failure=f"it never sent {subject}")
    _fold(rig)
    stall, share = rig.bystander.stall(), result if isinstance(result, Share) else None
    return Figures(cpu_seconds(pid) - before, stall, usage.peak_megabytes(pid), share)


def _fold(rig: Rig) -> None:
    """Sweeps end, and a peek has all changes written to the tables: each case pays for its own."""
    if "folding" not in rig.kept:
        rig.kept["folding"] = rig.connect()
        rig.kept["folding"].commit([op("create_queue", name="empty")])
    rig.kept["folding"].ask(op("await_sweep"))
    rig.kept["folding"].ask(op("peek", queue="empty"))

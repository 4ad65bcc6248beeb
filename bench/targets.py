"""What brokerd aims for against the best peer of each workload."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bench.runner import Results
from bench.systems import CONTROLS, OURS


class Target(NamedTuple):
    workload: str
    figure: str
    unit: str
    ratio: float

    @property
    def is_latency(self) -> bool:
        return self.figure != "rate"

    def show(self, value: float) -> str:
        return f"{value:.2f}" if self.is_latency else f"{value:,.0f}"


TARGETS = (
    Target("stream", "rate", "messages/s", 3),
    Target("single", "rate", "messages/s", 2),
    Target("request", "p50_ms", "p50 ms", 0.9),
    Target("request", "p99_ms", "p99 ms", 1),
    Target("dialogs", "rate", "dialogs/s", 5),
    Target("worker", "rate", "jobs/s", 1),
    Target("outbox", "rate", "jobs/s", 1),
)


def measured(results: Results) -> Iterator[tuple[Target, dict[str, dict[str, Any]]]]:
    """Each target whose workload ran, with every system's figure for it."""
    for target in TARGETS:
        if cases := results["workloads"].get(target.workload):
            yield target, {name: figures[target.figure] for name, figures in cases.items()}


def verdicts(results: Results) -> Iterator[dict[str, Any]]:
    for target, figures in measured(results):
        medians = {name: figure["median"] for name, figure in figures.items()}
        peers = {name: one for name, one in medians.items() if name not in (*OURS, *CONTROLS)}
        for name in filter(medians.__contains__, OURS) if peers else ():
            best = (min if target.is_latency else max)(peers, key=peers.__getitem__)
            ratio = medians[name] / peers[best]
            yield {
                "system": name,
                "workload": target.workload,
                "unit": target.unit,
                "best_peer": best,
                "ratio": ratio,
                "target": f"{'at most' if target.is_latency else 'at least'} {target.ratio:g}",
                "is_met": ratio <= target.ratio if target.is_latency else ratio >= target.ratio,
            }

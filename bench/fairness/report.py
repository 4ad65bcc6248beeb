"""Judges each case against the bounds, and lists the worst."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bench.fairness.measuring import Figures
from bench.fairness.model import Case, Scenario

FACTOR = 10
#: Linear work gives 10, or somewhat more once it outgrows the caches. Quadratic work gives 100.
_LEAST_CPU = 0.03  # seconds; the system counts in hundredths, so less is mostly noise
_SHARE = 0.5
_WORST = 10


class Result(NamedTuple):
    scenario: Scenario
    case: Case
    size: int  # the larger one
    usual: Figures
    large: Figures

    @property
    def stall(self) -> float:
        return max(self.usual.stall, self.large.stall)

    @property
    def peak(self) -> float:
        return max(self.usual.peak, self.large.peak)

    @property
    def growth(self) -> float:
        is_timed = self.large.share is not None
        return 0 if is_timed else self.large.cpu / max(self.usual.cpu, _LEAST_CPU)

    def breaches(self) -> Iterator[str]:
        if failure := self.usual.failure or self.large.failure:
            yield failure
            return
        if self.stall > self.case.stall:
            yield f"it stalls another client for over {self.case.stall * 1000:.0f} ms"
        if self.peak > self.case.peak:
            yield f"it takes over {self.case.peak:.0f} MB"
        if self.growth > self.case.growth:
            yield f"{FACTOR} times the size costs over {self.case.growth:g} times the work"
        if any(one.share is not None and one.share < _SHARE for one in (self.usual, self.large)):
            yield f"messaging keeps under {_SHARE:.0%} of its rate"

    def line(self) -> str:
        share = self.large.share
        last = f"growth {self.growth:5.1f}" if share is None else f"keeps {share:6.0%}"
        return (
            f"{self.case.name:<46} stall {self.stall * 1000:5.0f} ms  peak {self.peak:5.0f} MB  "
            f"CPU {self.large.cpu:5.2f} s  {last}  at {self.size:,} {self.scenario.unit}"
        )


def summary(results: list[Result]) -> Iterator[str]:
    rankings: dict[str, Callable[[Result], float]] = {
        "The longest stalls": lambda result: result.stall,
        "The highest peaks": lambda result: result.peak,
        "The steepest growth": lambda result: result.growth,
    }
    for title, figure in rankings.items():
        yield f"\n{title}:"
        yield from (one.line() for one in sorted(results, key=figure, reverse=True)[:_WORST])
    broken = [(one, said) for one in results if (said := "; ".join(one.breaches()))]
    yield f"\n{len(broken)} of {len(results)} cases break a bound."
    yield from (f"{one.line()}\n    {said}" for one, said in broken)

"""`python -m bench.fairness`, which `make fairness` runs."""

import signal
import sys
from fnmatch import fnmatchcase

import click

from bench.fairness import report
from bench.fairness.measuring import measure
from bench.fairness.model import Scenario
from bench.fairness.scenarios import SCENARIOS
from brokerd.cli.common import POSITIVE


def _chosen(scenario: Scenario, pattern: str) -> list[str]:
    names = [case.name for case in scenario.cases]
    if pattern == scenario.name:
        return names
    return [n for n in names if fnmatchcase(n, pattern) or n.split()[0] == pattern]


@click.command(context_settings={"show_default": True, "max_content_width": 100})
@click.argument("patterns", nargs=-1)
@click.option("--scale", type=POSITIVE, default=1, help="Multiplies every size.")
@click.option("--cap", type=click.IntRange(256), default=3072, help="The daemon's memory, in MiB.")
@click.option("--list", "only_lists", is_flag=True, help="Name the cases, and run none.")
def main(patterns: tuple[str, ...], scale: float, cap: int, only_lists: bool) -> None:
    """Run each case at a usual size and at ten times it, and fail if one breaks a bound.

    PATTERNS name scenarios or cases, as in: dialogs 'function:JSON*' op:post
    """
    for pattern in patterns:
        if not any(_chosen(scenario, pattern) for scenario in SCENARIOS):
            raise click.UsageError(f"No scenario or case matches {pattern!r}. See --list.")
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    results = []
    for scenario in SCENARIOS:
        chosen = [name for pattern in patterns or ["*"] for name in _chosen(scenario, pattern)]
        size = max(1, round(scenario.size * scale))
        if not chosen:
            continue
        click.echo(f"{scenario.name}: {size:,} and {size * report.FACTOR:,} {scenario.unit}")
        if only_lists:
            click.echo("\n".join(f"  {name}" for name in dict.fromkeys(chosen)))
            continue
        usual = {case.name: found for case, found in measure(scenario, size, chosen, cap << 20)}
        size *= report.FACTOR
        for case, large in measure(scenario, size, chosen, cap << 20):
            results.append(report.Result(scenario, case, size, usual[case.name], large))
            click.echo(f"  {results[-1].line()}")
    if results:
        click.echo("\n".join(report.summary(results)))
    sys.exit(any(any(result.breaches()) for result in results))


if __name__ == "__main__":
    main()

"""`python -m bench`, which `make compare` runs."""

import json
import signal
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click

from bench import chart, jobs, runner, table, targets
from bench.systems import TITLES
from brokerd.bench import SPEED_WORKLOADS
from brokerd.cli.common import POSITIVE

_HERE = Path(__file__).parent
_DIRECTORY = click.Path(file_okay=False, resolve_path=True, path_type=Path)


def _some_of(flag: str, known: Collection[str]) -> Callable[[Any], Any]:
    def parse(context: click.Context, option: click.Parameter, value: str) -> list[str]:
        names = list(dict.fromkeys(value.split(",")))
        if not set(names) <= set(known):
            raise click.BadParameter(f"choose among {','.join(known)}.")
        return names

    return click.option(flag, default=",".join(known), callback=parse, metavar="NAME,...")


@click.command(context_settings={"show_default": True, "max_content_width": 100})
@_some_of("--systems", TITLES)
@_some_of("--workloads", (*SPEED_WORKLOADS, *jobs.WORKLOADS))
@click.option("--seconds", type=POSITIVE, default=3, help="The length of a run.")
@click.option("--runs", type=click.IntRange(3), default=3, help="Runs of each case.")
@click.option("--output", type=_DIRECTORY, default=_HERE / "results", help="Where results go.")
@click.option(
    "--cache",
    type=_DIRECTORY,
    default=_HERE / ".peers",
    envvar="COMPARE_CACHE",
    show_envvar=True,
    help="Where peers are installed.",
)
@click.option("--install/--no-install", "may_install", default=True, help="Fetch missing peers.")
@click.option(
    "--dir",
    "parent",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Where to keep the data. Default: the temporary directory.",
)
def main(output: Path, **plan: Any) -> None:
    """Measure brokerd beside its peers, and write compare.json, compare.md and compare.svg."""
    signals: list[int] = []

    def stop(number: int, frame: object) -> None:
        signals.append(number)
        sys.exit(128 + number)

    def say(progress: str) -> None:
        if signals:  # the exit was raised somewhere that swallowed it, such as a finalizer
            sys.exit(128 + signals[0])
        click.echo(progress, err=True)

    # The peers are in sessions of their own, so only our unwinding stops them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.UsageError(f"Cannot make {output}: {error.strerror}. Check --output.") from None
    results = runner.compare(runner.Plan(**plan), say)
    results["targets"] = list(targets.verdicts(results))
    (output / "compare.json").write_text(json.dumps(results, indent=2) + "\n")
    (output / "compare.md").write_text(text := table.markdown(results))
    (output / "compare.svg").write_text(chart.svg(results))
    click.echo(text, nl=False)
    if not any(results["workloads"].values()):
        raise click.ClickException("Nothing was measured. Check --systems and --workloads.")
    if results["failed"] or "brokerd" in results["unavailable"]:
        sys.exit(1)


if __name__ == "__main__":
    main()

"""`brokerd bench`."""

from pathlib import Path

import click

from brokerd.bench import GROUPS, SPEED_WORKLOADS, WORKLOADS, CheckFailed
from brokerd.cli.common import POSITIVE, TIME, clean_up_on_sigterm, json_option, target
from brokerd.cli.output import say, show_json


@click.command()
@click.argument("workloads", nargs=-1, type=click.Choice([*WORKLOADS, *GROUPS]))
@click.option("--url", help="Measure this daemon, in a database that is dropped afterwards.")
@click.option("--seconds", type=TIME, default="3", show_default=True, help="The length of a run.")
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Runs of each.")
@click.option(
    "--size",
    type=POSITIVE,
    default=1.0,
    show_default=True,
    help="Multiply the scale and ratio workloads' sizes, and the soak's length, by this.",
)
@click.option(
    "--dir",
    "directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where to keep the data. Default: the temporary directory.",
)
@json_option
def bench(
    workloads: tuple[str, ...],
    url: str | None,
    seconds: float,
    runs: int,
    size: float,
    directory: Path | None,
    as_json: bool,
) -> None:
    """Measure a throwaway daemon. The default is stream, single, request and dialogs.

    `scale` runs the workloads with large backlogs, which take minutes. `ratios` runs those that
    set a harder case against a base rate from the same run; its soak takes ten minutes.
    """
    from brokerd.bench import report, suite, trial

    url = url or target().url
    names = [n for w in workloads for n in GROUPS.get(w, [w])]
    names = list(dict.fromkeys(names or SPEED_WORKLOADS))
    if url is not None and set(names) - set(SPEED_WORKLOADS):
        raise click.UsageError("The link, scale and ratio workloads start daemons: drop --url.")
    if seconds <= 0:
        raise click.UsageError("--seconds must be above 0.")
    clean_up_on_sigterm()
    try:
        results = suite.run(names, url, trial.Trial(directory, size, seconds, runs))
    except CheckFailed as error:
        raise click.ClickException(f"The benchmark's check failed: {error}") from None
    if as_json:
        show_json(results)
    else:
        say(*report.lines(results))


COMMANDS = [bench]

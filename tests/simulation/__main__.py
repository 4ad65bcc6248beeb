"""`make simulate`: runs seeds for as long as asked, and says how to replay any that fails."""

import itertools
import random
import time
import traceback
from collections import Counter

import click

from brokerd.cli.common import POSITIVE
from simulation import cluster_faults
from simulation.storm import FAULTS
from simulation.work import FEATURES
from simulation.world import simulate


@click.command()
@click.option("--seed", type=int, help="Replay this seed, with a traceback if it fails.")
@click.option("--first", type=int, help="The seed to start from. Default: a random one.")
@click.option("--count", type=click.IntRange(1), help="Stop after this many seeds.")
@click.option("--minutes", type=POSITIVE, help="Stop after this long. Default: 1, without --count.")
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(
        [*FEATURES, *FAULTS, *cluster_faults.FAULTS, "links", "cluster", "snapshots"]
    ),
    help="A feature or fault to use; repeat it for more. Default: each seed chooses.",
)
@click.option("--cluster", is_flag=True, help="Make the first machine a cluster, with its faults.")
def main(seed, first, count, minutes, only, cluster):
    if seed is not None:
        trace, counts = simulate(seed, only or None, cluster)
        click.echo(f"Seed {seed} passed, with the trace {trace}: {dict(counts)}")
        return
    first = random.randrange(10**9) if first is None else first
    deadline = time.monotonic() + 60 * (minutes or (1 if count is None else float("inf")))
    totals, failures, done = Counter(), 0, 0
    for seed in itertools.islice(itertools.count(first), count):
        try:
            totals += simulate(seed, only or None, cluster)[1]
        except KeyboardInterrupt:
            break
        except Exception as error:
            failures += 1
            place = traceback.extract_tb(error.__traceback__)[-1]
            click.echo(f"--seed {seed} fails in {place.name}: {error!r:.300}")
        done += 1
        if time.monotonic() > deadline:
            break
    click.echo(f"{done} seeds from {first}, {failures} failed. In all: {dict(totals)}")
    raise SystemExit(bool(failures))


main()

"""A fixed set of the simulator's seeds, and proof that its checkers can fail."""

import os
import re
import subprocess
import sys

import pytest

from reference import ROOT
from simulation import bugs, disk
from simulation.history import Broken
from simulation.storm import POINTS
from simulation.world import simulate

_IN_A_CLUSTER = "cluster tsql links snapshots pause at_append log_failover lost_disk".split()

pytestmark = pytest.mark.skipif(not disk.is_available(), reason="this SQLite takes no VFS")


@pytest.mark.parametrize("seed", range(24))
def test_the_promises_hold(seed):
    assert simulate(seed)[1]["commits"] > 0


@pytest.mark.parametrize("seed", [*range(4), 20091, 20325, 407294])  # the large ones found faults
def test_the_promises_hold_across_failovers(seed):
    assert simulate(seed, has_cluster=True)[1]["nodes compared"] > 0


def test_rows_and_messages_commit_together_at_whichever_sync_a_fault_strikes():
    missing = {*POINTS, "in a recovery", "rows", "messages handled by procedures"}
    for seed in range(40):
        missing -= set(+simulate(seed, ["tsql", "aimed"])[1])
        if not missing:
            return
    pytest.fail(f"no seed came to {missing}")


@pytest.mark.parametrize(
    ("seed", "only"), [(1, []), (4, ["tsql", "aimed", "links"]), (2, _IN_A_CLUSTER)]
)
def test_a_seed_replays_exactly_in_another_process(seed, only):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "PYTHONHASHSEED": str(seed)}
    command = [sys.executable, "-m", "simulation", f"--seed={seed}"]
    command += [f"--only={name}" for name in only]
    said = subprocess.check_output(command, env=environment, text=True)
    assert simulate(seed, only or None)[0] in said


@pytest.mark.tools
@pytest.mark.parametrize("name", bugs.BUGS)
def test_a_planted_bug_is_caught(name):
    bug = bugs.BUGS[name]
    with bugs.planted(name):
        for seed in range(40):
            try:
                simulate(seed, bug.needs.split())
            except Exception as error:  # the daemon's own assertions do not count
                if isinstance(error, Broken) and re.search(bug.complaint, str(error)):
                    return
    pytest.fail("no checker noticed")

"""The fairness benchmark is complete, runs, and judges rightly. Nothing here judges speed."""

import subprocess
import sys

import pytest

from reference import ROOT

sys.path.insert(0, str(ROOT))
from bench.fairness import report, scenarios
from bench.fairness.measuring import Figures, measure
from bench.fairness.model import Case, Scenario, asking

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
CAP = 3 << 30


def test_every_operation_view_and_function_has_a_case():
    assert not scenarios.uncovered()


@pytest.mark.tools
@pytest.mark.parametrize("scenario", scenarios.SCENARIOS, ids=lambda scenario: scenario.name)
def test_every_case_runs(scenario):
    names = [case.name for case in scenario.cases]
    found = {
        case.name: one for case, one in measure(scenario, min(scenario.size // 4, 30), names, CAP)
    }
    assert list(found) == names
    assert {name: one.failure for name, one in found.items() if one.failure} == {}


def test_a_case_fails_if_it_is_refused_or_misses_its_operation():
    cases = [Case("op:peek", asking("peek", queue="none")), Case("op:post", asking("status"))]
    found = measure(Scenario("wrong", 1, "", cases), 1, ["op:peek", "op:post"], CAP)
    refused, missed = (figures.failure for _, figures in found)
    assert "no queue 'none'" in refused
    assert missed == "it never sent post"


@pytest.mark.parametrize(
    ("large", "breach"),
    [
        (Figures(cpu=12, stall=0.24, peak=900), ""),
        (Figures(stall=0.26), "it stalls another client for over 250 ms"),
        (Figures(peak=1100), "it takes over 1000 MB"),
        (Figures(cpu=40), "10 times the size costs over 25 times the work"),
        (Figures(cpu=40, share=0.4), "messaging keeps under 50% of its rate"),
    ],
)
def test_each_bound_is_judged(large, breach):
    result = report.Result(None, Case("op:post", None), 10, Figures(cpu=1), large)
    assert "".join(result.breaches()) == breach


def test_the_command_runs_only_what_is_chosen():
    command = [sys.executable, "-m", "bench.fairness", "--scale", "0.001", "function:LEN"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert "of 1 cases break a bound" in said
    assert "at 30,000 characters" in said

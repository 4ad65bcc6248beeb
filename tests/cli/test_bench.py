"""The ratio workloads and the comparison with peers run. Nothing here judges speed."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from brokerd.bench import RATIO_WORKLOADS, SPEED_WORKLOADS

ROOT = Path(__file__).parents[2]


@pytest.mark.tools
def test_every_ratio_workload_runs():
    brief = ["--seconds", "0.03", "--runs", "1", "--size", "0.0002", "--json"]
    command = [sys.executable, "-m", "brokerd", "bench", "ratios", *brief]
    results = json.loads(subprocess.check_output(command))
    assert list(results) == list(RATIO_WORKLOADS)
    for figures in results.values():
        assert figures["rate"] > 0 and figures["build"] in ("pure", "compiled")
        assert figures["ratio"] == pytest.approx(figures["rate"] / figures["base_rate"])
    assert {"commits_per_sync", "longest_gap_ms"} <= set(results["slow-sync"])
    assert {"fresh_ratio", "first_memory_mb", "last_wal_mb"} <= set(results["soak"])


@pytest.mark.tools
def test_the_comparison_goes_on_without_a_missing_peer(tmp_path):
    options = ["--systems", "brokerd,redis", "--seconds", "0.02", "--output", tmp_path]
    # With nothing on PATH there is no server, and no micromamba to install one.
    bare = {"PATH": str(tmp_path), "COMPARE_CACHE": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-m", "bench", *options], cwd=ROOT, env=bare, check=True)
    results = json.loads((tmp_path / "compare.json").read_text())
    for workload in (*SPEED_WORKLOADS, "worker"):
        assert list(results["workloads"][workload]) == ["brokerd"]
        figures = results["workloads"][workload]["brokerd"]
        assert len(figures["rate"]["runs"]) == 3
        assert {"server_cpu_us", "client_cpu_us"} <= set(figures)
    reason = results["unavailable"]["redis"]
    assert f"Redis Streams was not measured: {reason}" in (tmp_path / "compare.md").read_text()
    assert "brokerd" in ElementTree.parse(tmp_path / "compare.svg").getroot().itertext()


def test_brokerd_is_judged_against_the_best_peer(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench import targets

    def cases(*figures):
        medians = {"brokerd": 4, "redis": 2, "nats": 1, "redis_minimal": 9}
        return {name: {key: {"median": m} for key in figures} for name, m in medians.items()}

    workloads = {"single": cases("rate"), "request": cases("p50_ms", "p99_ms")}
    verdicts = targets.verdicts({"workloads": workloads})
    assert [(v["best_peer"], v["ratio"], v["is_met"]) for v in verdicts] == [
        ("redis", 2, True),
        ("nats", 4, False),
        ("nats", 4, False),
    ]

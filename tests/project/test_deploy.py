"""The files in deploy/ agree with the product, as far as that can be seen without deploying."""

import configparser
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from brokerd import settings
from brokerd.http import metrics
from brokerd.runtime.replication import ClusterStatus
from brokerd_client import connect
from reference import ROOT
from support.helpers import PATIENCE
from support.web import ANY_PORT, scrape

DEPLOY = ROOT / "deploy"
BROKERD = Path(sys.executable).with_name("brokerd")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def test_the_daemon_tells_systemd_when_it_is_ready_alive_and_stopping(tmp_path):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    with listener, tempfile.TemporaryDirectory() as short:  # a socket's path has little room
        listener.bind(f"{short}/notify")
        listener.settimeout(PATIENCE)
        environment = os.environ | {"NOTIFY_SOCKET": f"{short}/notify", "WATCHDOG_USEC": "200000"}
        command = [BROKERD, "serve", "--data", tmp_path, "--listen", ANY_PORT]
        with subprocess.Popen(command, env=environment) as daemon:
            try:
                assert listener.recv(100) == b"READY=1"
                connect((tmp_path / "admin.url").read_text()).close()
                assert listener.recv(100) == b"WATCHDOG=1"
            finally:
                daemon.terminate()
            while listener.recv(100) != b"STOPPING=1":
                pass
    assert daemon.returncode == 0


@needs("systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "brokerd.service"
    text = (DEPLOY / unit.name).read_text()
    unit.write_text(text.replace("=/opt/brokerd/bin/brokerd", f"={BROKERD}"))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr


def test_the_unit_outlives_its_readers_and_always_comes_back():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(DEPLOY / "brokerd.service")
    assert (unit["Service"]["OOMPolicy"], unit["Service"]["Restart"]) == ("continue", "always")
    assert unit["Unit"]["StartLimitIntervalSec"] == "0"


def test_the_configuration_files_examples_are_valid(tmp_path):
    text = re.sub(r"(?m)^# (\w+ = |\[)", r"\1", (DEPLOY / "brokerd.toml").read_text())
    (tmp_path / "all.toml").write_text(text)
    assert {"link", "http_names", "programs"} < set(settings.read_file(tmp_path / "all.toml"))


def test_the_containers_set_only_real_settings():
    text = "".join(
        path.read_text() for path in (DEPLOY / "Dockerfile", *DEPLOY.rglob("compose.yaml"))
    )
    found = re.findall(r'(?m)^(?:ENV| +) BROKERD_(?!URL)(\w+)(?:=|: )"?([^"\n]+)', text)
    assert len(found) > 5
    for name, value in found:
        settings.parse(name.lower(), value == "true" or value)


def test_the_alerts_and_the_dashboard_use_only_metrics_that_exist(open_site):
    shop, office = open_site("shop", "shop", http=ANY_PORT), open_site("office", "billing")
    shop.broker.join_link("office", office.broker.invite_link("shop", allow=["billing"]))
    with shop.broker.transaction() as tx:
        tx.post("shop", "nowhere")
    served = {name for name, *_ in scrape(shop.daemon)}
    served |= {f"brokerd_{name}" for name in metrics.read_standby(ClusterStatus("any"))}
    prefixes = "brokerd|process" if sys.platform == "linux" else "brokerd"
    for name in ("alerts.yml", "dashboard.json"):
        used = set(re.findall(rf"\b(?:{prefixes})_\w+", (DEPLOY / name).read_text()))
        assert len(used) > 10 and used <= served
    assert json.loads((DEPLOY / "dashboard.json").read_text())["panels"]


@needs("promtool")
def test_prometheus_accepts_the_alerts():
    subprocess.run(["promtool", "check", "rules", DEPLOY / "alerts.yml"], check=True)


@needs("bash")
def test_bash_completes_commands_and_options():
    script = """
        eval "$(_BROKERD_COMPLETE=bash_source brokerd)"
        try() { COMPREPLY=(); COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _brokerd_completion brokerd
            echo "${COMPREPLY[*]}"; }
        try brokerd expo; try brokerd apply --dry
    """
    environment = os.environ | {"PATH": f"{BROKERD.parent}{os.pathsep}{os.environ['PATH']}"}
    said = subprocess.check_output(["bash", "-c", script], env=environment, text=True)
    assert said.split() == ["export", "--dry-run"]

"""What is in examples/ and deploy/ works as it stands."""

import configparser
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from brokerd import settings
from brokerd.cli import cli
from brokerd.testing import temporary_broker
from reference import ROOT
from support.helpers import PATIENCE, do

SAGA = ROOT / "examples" / "order_saga.py"


def test_the_saga_confirms_one_order_and_compensates_for_three():
    done = subprocess.run([sys.executable, SAGA], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "order A: confirmed",
        "order B: cancelled, refused by payments",
        "order C: cancelled, refused by stock",
        "order D: cancelled, timed out",
        "ada's account: {'free': 70, 'holds': {}}",
        "lamps: {'free': 2, 'holds': {}}",
        "open dialogs: 0",
        "dead letters: 0",
    ]


def test_the_saga_gives_the_money_back_when_the_stock_dialog_fails():
    saga = runpy.run_path(str(SAGA))
    with temporary_broker() as broker:
        broker.create_service("orders")
        broker.create_service("payments")
        broker.create_service("stock", contracts=[])
        account = {"free": 100, "holds": {}}
        do(broker, "set_state", "ada", account, service="payments")
        saga["place"](broker, "A", "ada", 30, "lamp")
        saga["work"](broker, "payments", "orders")
        outcome = do(broker, "get_state", "A", service="orders")["outcome"]
        assert outcome == "cancelled, refused by stock"
        assert do(broker, "get_state", "ada", service="payments") == account
        assert broker.view("conversation_endpoints") == []


def test_the_sample_configuration_changes_only_the_data_directory():
    read = settings.Settings(**settings.read_file(ROOT / "deploy" / "brokerd.toml"))
    assert read == replace(settings.Settings(), data=Path("/var/lib/brokerd"))


def test_the_unit_serves_from_the_directory_that_systemd_makes():
    unit = configparser.ConfigParser()
    unit.read(ROOT / "deploy" / "brokerd.service")
    _, command, *flags = shlex.split(unit["Service"]["ExecStart"])
    config = cli.commands[command].make_context(command, flags).params["config"]
    data = settings.read_file(ROOT / "deploy" / config.name)["data"]
    assert data == Path("/var/lib", unit["Service"]["StateDirectory"])


def test_the_two_sites_link_and_converse(tmp_path, start_daemon):
    example = shutil.copytree(ROOT / "deploy" / "two-sites", tmp_path / "sites")
    for site in ("office", "shop"):
        chosen = settings.read_file(example / f"{site}.toml")
        free_ports = {name: "127.0.0.1:0" for name in ("listen", "link") if name in chosen}
        start_daemon(chosen["data"], **free_ports)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    output = subprocess.check_output(
        ["sh", example / "link.sh"], env=os.environ | {"PATH": path}, text=True, timeout=PATIENCE
    )
    assert re.search(r"order 42\n.*paid\n.*EndDialog.*office +up", output, re.DOTALL)


def test_the_linked_demo(command):
    output = command("demo", "--linked")
    assert re.search(r"is cut.*holds.*healed.*exactly once: 10 orders", output, re.DOTALL)

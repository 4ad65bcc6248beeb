"""Programs for Node, Java, Go and .NET, each where its driver is installed."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import drivers

PROGRAMS = Path(__file__).parent / "programs"
JTDS = Path("/usr/share/java/jtds.jar")


def need(is_there, what):
    if not is_there:
        (pytest.fail if os.environ.get("TESTS_NEED_DRIVERS") else pytest.skip)(f"needs {what}")


def lines(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


@pytest.fixture
def login(daemon):
    return daemon.settings.tds.port, drivers.secret_of(daemon)


def test_tedious(daemon, login):
    probe = ["node", "-e", "require.resolve('tedious')"]
    need(
        shutil.which("node") and not subprocess.run(probe, capture_output=True).returncode,
        "tedious",
    )
    found = lines("node", PROGRAMS / "tedious.js", *login, daemon.settings.data / "server.crt")
    typed = [1.25, "2031-03-03T20:06:07.000Z", 3]
    assert list(map(json.loads, found)) == [[["żółw"], "ECANCEL", 8134, typed]] * 3


def test_jtds(login):
    need(shutil.which("javac") and JTDS.exists(), "jTDS")
    assert lines("java", "-cp", JTDS, PROGRAMS / "Jtds.java", *login) == [
        *("7", "18000", "[1, 1, 1]", "3 1.25 2031-03-04 05:06:07.12", "HYT00", "3")
    ]


def test_sqlcmd(login, tmp_path):
    need(shutil.which("sqlcmd"), "go-sqlcmd")
    script = tmp_path / "script.sql"
    script.write_text(
        "CREATE DATABASE $(name)\nGO\nUSE $(name)\nGO\nCREATE TABLE t (n int)\n"
        "INSERT t VALUES (1), (2)\nPRINT 'done'\nSELECT SUM(n) FROM t\nGO\n"
    )
    place = "-S", f"127.0.0.1,{login[0]}", "-U", "admin", f"--password={login[1]}"
    found = lines("sqlcmd", *place, "-b", "-h", "-1", "-W", "-v", "name=shop", "-i", script)
    assert [line for line in found if line] == [
        *(
            "Changed database context to 'shop'.",
            "(2 rows affected)",
            "done",
            "3",
            "(1 row affected)",
        )
    ]


def test_sql_client(login):
    need(shutil.which("pwsh"), "PowerShell")
    port, password = f"-Port:{login[0]}", f"-Password:{login[1]}"
    assert lines("pwsh", "-NoProfile", "-File", PROGRAMS / "SqlClient.ps1", port, password) == [
        *("Change Data Insert", "Subscribe Statement Invalid", "Change Data Insert", "0"),
        *("id False 1", "7 changed", "2", "-2", "True"),
    ]

"""The Django and FastAPI examples, on PostgreSQL."""

import os
import subprocess
import sys

import pytest

from reference import ROOT
from support.shops import postgres as postgres
from support.shops import where


@pytest.mark.parametrize("name", ["django_shop", "fastapi_shop"])
def test_a_web_application_passes_its_own_tests(name, postgres, daemon, command):
    folder, server = ROOT / "examples" / name, where(postgres.dsn)
    environment = {f"PG{key.upper()}": server[key] for key in ("host", "port", "user")}
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "-W",
            "error::RuntimeWarning",
        ],
        cwd=folder,
        env=os.environ | environment | {"PGDATABASE": "postgres"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "3 passed" in done.stdout, done.stdout + done.stderr
    assert "billing" in command("--url", daemon.url, "apply", folder / "definitions.toml")

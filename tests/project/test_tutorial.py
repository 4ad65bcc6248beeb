"""A reader who follows docs/tutorial.md sees the output that it shows.

Only the install is left out, since the tests already run in an installed copy.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from reference import ROOT
from support.helpers import PATIENCE
from support.web import ANY_PORT

BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?^```(console|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
VARYING = {
    "UUID": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "TIME": r"\d{4}-\d\d-\d\d [\d:,]+|\d+\.\d+s( \([\d:]+\))?",
    "PORT": r"(?<=127\.0\.0\.1:)\d+",
    "HOME": r"/\S+(?=/\.local/share)",
    "ID": r"(?m)^\d+(?= +UUID)",
}


def words(output):
    """The words of each line, with a placeholder for whatever differs between runs."""
    for placeholder, pattern in VARYING.items():
        output = re.sub(pattern, placeholder, output)
    return [line.split() for line in output.splitlines()]


def test_each_step_prints_what_the_tutorial_shows(tmp_path):
    (_, _, first), *steps = BLOCK.findall((ROOT / "docs/tutorial.md").read_text("utf-8"))
    ((serve, log),) = COMMAND.findall(first)
    assert [name for name, language, _ in steps if language == "python"] == [
        "billing.py",
        "test_billing.py",
    ]
    environment = {
        "HOME": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "BROKERD_LISTEN": ANY_PORT,
        "BROKERD_HTTP": ANY_PORT,
    }
    terminal = {
        "env": environment,
        "cwd": tmp_path,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
    }
    with subprocess.Popen(serve.split(), **terminal) as daemon:
        try:
            for line in log.splitlines():
                assert words(daemon.stdout.readline()) == words(line)
            for name, language, text in steps:
                if language == "python":
                    (tmp_path / name).write_text(text)
                    continue
                for command, shown in COMMAND.findall(text):
                    done = subprocess.run(command, shell=True, timeout=PATIENCE, **terminal)
                    assert (done.returncode, words(done.stdout)) == (0, words(shown)), command
        finally:
            daemon.send_signal(signal.SIGINT)
    assert daemon.returncode == 0

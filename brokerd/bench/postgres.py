"""A throwaway PostgreSQL, for the benchmark of shared commits and for the tests."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from brokerd.throwaway import ChildFailed

_TIMEOUT = 60


def find_programs() -> Path | None:
    on_path = shutil.which("initdb")
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else Path(on_path).resolve().parent if on_path else None


class Postgres:
    def __init__(self, programs: Path, directory: Path) -> None:
        self._programs, self._directory = programs, directory
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.dsn = f"host=127.0.0.1 port={self._port} user=brokerd dbname=postgres"
        # PostgreSQL refuses to run as root.
        self._how: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}
        if self._how:
            shutil.chown(directory, "nobody")
        self._how |= {"cwd": directory, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        initdb = [str(programs / "initdb"), "-D", "data", "-U", "brokerd", "-A", "trust", "-N"]
        if subprocess.run(initdb, **self._how).returncode:
            raise ChildFailed(f"PostgreSQL's initdb failed in {directory}.")

    def start(self) -> None:
        place = ["-h", "127.0.0.1", "-p", str(self._port)]
        deadline = time.monotonic() + _TIMEOUT
        serve = [str(self._programs / "postgres"), "-D", "data", *place, "-k", ""]
        self._process = subprocess.Popen(serve, **self._how)
        while subprocess.run([str(self._programs / "pg_isready"), *place], **self._how).returncode:
            if time.monotonic() > deadline:
                raise ChildFailed("PostgreSQL did not start.")
            if self._process.poll() is not None:  # the previous server's children may linger
                self._process = subprocess.Popen(serve, **self._how)
            time.sleep(0.02)

    def crash(self) -> None:
        """An immediate shutdown: every process quits at once, and the next start recovers."""
        with suppress(ProcessLookupError):
            self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


@contextmanager
def throwaway_postgres(parent: Path | None = None) -> Iterator[Postgres]:
    programs = find_programs()
    if programs is None:
        raise ChildFailed("PostgreSQL's server programs are not installed.")
    with tempfile.TemporaryDirectory(prefix="brokerd-", dir=parent) as directory:
        server = Postgres(programs, Path(directory))
        server.start()
        try:
            yield server
        finally:
            server.crash()

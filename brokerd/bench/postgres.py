"""A throwaway PostgreSQL, alone or with a replica, for the demo, the benchmarks and the tests."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from brokerd.throwaway import ChildFailed, spare_port

_TIMEOUT = 60


def find_programs() -> Path | None:
    on_path = shutil.which("initdb")
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else Path(on_path).resolve().parent if on_path else None


class Postgres:
    def __init__(self, programs: Path, directory: Path) -> None:
        self._programs, self._directory = programs, directory
        self.port, self.data = spare_port(), directory / "data"
        self.dsn = f"host=127.0.0.1 port={self.port} user=brokerd dbname=postgres"
        # PostgreSQL refuses to run as root.
        self._how: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}
        if self._how:
            shutil.chown(directory, "nobody")
        self._how |= {"cwd": directory, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process: subprocess.Popen[bytes] | None = None

    def create(self, *settings: str) -> None:
        self._run("initdb", "-D", "data", "-U", "brokerd", "-A", "trust", "-N")
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{line}\n" for line in settings)

    def copy(self, primary: "Postgres") -> None:
        """Become its replica, whatever this server held before."""
        shutil.rmtree(self.data, ignore_errors=True)
        self._run("pg_basebackup", "-D", "data", "-d", primary.dsn, "-R", "-N", "-c", "fast")

    def promote(self) -> None:
        self._run("pg_ctl", "promote", "-D", "data", "-w")

    def _run(self, program: str, *arguments: str) -> None:
        if subprocess.run([str(self._programs / program), *arguments], **self._how).returncode:
            raise ChildFailed(f"PostgreSQL's {program} failed in {self._directory}.")

    def start(self) -> None:
        place = ["-h", "127.0.0.1", "-p", str(self.port)]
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
        if self._process is not None:
            with suppress(ProcessLookupError):
                self._process.send_signal(signal.SIGQUIT)
            self._process.wait()


class ReplicatedPostgres:
    """A primary whose commits wait for its replica."""

    def __init__(self, primary: Postgres, replica: Postgres) -> None:
        self.primary, self.replica = primary, replica
        self.url = (
            f"postgresql://brokerd@127.0.0.1:{primary.port},127.0.0.1:{replica.port}/postgres"
        )
        primary.create("synchronous_standby_names = '*'", "wal_keep_size = 64MB")
        primary.start()
        self._attach_replica()

    def fail_over(self) -> None:
        """Lose the primary for good, promote the replica, and give that a replica of its own."""
        self.primary.crash()
        self.primary, self.replica = self.replica, self.primary
        self.primary.promote()
        self._attach_replica()

    def _attach_replica(self) -> None:
        self.replica.copy(self.primary)
        self.replica.start()


@contextmanager
def _unstarted(parent: Path | None) -> Iterator[Postgres]:
    programs = find_programs()
    if programs is None:
        raise ChildFailed("PostgreSQL's server programs are not installed. Install them first.")
    with tempfile.TemporaryDirectory(prefix="brokerd-", dir=parent) as directory:
        server = Postgres(programs, Path(directory))
        try:
            yield server
        finally:
            server.crash()


@contextmanager
def throwaway_postgres(parent: Path | None = None) -> Iterator[Postgres]:
    with _unstarted(parent) as server:
        server.create()
        server.start()
        yield server


@contextmanager
def replicated_postgres(parent: Path | None = None) -> Iterator[ReplicatedPostgres]:
    with _unstarted(parent) as primary, _unstarted(parent) as replica:
        yield ReplicatedPostgres(primary, replica)

"""A real daemon in a child process, for the demo, the benchmarks and the tests."""

import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from brokerd_client.address import URL_FILE, parse

_START_TIMEOUT = 60


class ChildFailed(Exception):
    pass


def spare_port() -> int:
    """A free port that no outgoing connection will take, so it stays free for a restart."""
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := random.SystemRandom().randrange(10_000, 32_000)))
            return port


def brokerd_command(module: str = "brokerd") -> tuple[list[str], dict[str, str]]:
    """How a command starts, and its environment, which has none of the user's own settings."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("BROKERD_")}
    return [sys.executable, "-P", "-m", module], environment


class ChildDaemon:
    """A daemon in a child process. Restarts keep its ports, so that its URL stays good."""

    def __init__(self, directory: Path, *flags: str, module: str = "brokerd") -> None:
        self.module = module
        self.data = directory / "data"
        self.log = directory / "daemon.log"
        self.flags = list(flags)
        self.url = ""
        self.link = ""  # where it listens for links, if it was given --link
        self.tds = ""  # and for drivers, if it was given --tds
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        url_file = self.data / URL_FILE
        url_file.unlink(missing_ok=True)
        listen = f"127.0.0.1:{parse(self.url).port if self.url else 0}"
        command, environment = brokerd_command(self.module)
        command += ["serve", "--data", str(self.data)]
        command += ["--http", "off"]  # unless one of the flags, which come later, asks for it
        kept = [*(self.link and ("--link", self.link)), *(self.tds and ("--tds", self.tds))]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, "--listen", listen, *self.flags, *kept],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
            )
        deadline = time.monotonic() + _START_TIMEOUT
        while not url_file.exists():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                last_words = self.log.read_text().strip().rpartition("\n")[2]
                raise ChildFailed(f"The daemon did not start: {last_words}")
            time.sleep(0.005)
        self.url = url_file.read_text().strip()
        if "--link" in self.flags:
            self.link = re.findall(r"Listening for links on (\S+)", self.log.read_text())[-1]
        if "--tds" in self.flags:
            self.tds = re.findall(r"Listening for drivers on ([^\s,]+)", self.log.read_text())[-1]

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        if self.process is None:
            return None
        self.process.send_signal(how)
        return self.process.wait()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)


@contextmanager
def throwaway_daemon(
    *flags: str, parent: Path | None = None, module: str = "brokerd"
) -> Iterator[ChildDaemon]:
    with tempfile.TemporaryDirectory(prefix="brokerd-", dir=parent) as directory:
        daemon = ChildDaemon(Path(directory), *flags, module=module)
        try:
            daemon.start()
            yield daemon
        finally:
            daemon.kill()

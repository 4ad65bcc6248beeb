"""Single on a slow disk: how many commits share a sync, and whether heartbeats stay prompt."""

import itertools
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from brokerd.bench import CheckFailed, slow_daemon, speed
from brokerd.bench.databases import with_services
from brokerd.bench.speed import Figures
from brokerd.bench.trial import Result, Trial
from brokerd.throwaway.child import ChildFailed
from brokerd_client.address import URL_FILE, parse
from brokerd_client.internal import BEATS_OF_SILENCE
from brokerd_protocol import VERSION, framing

_HEARTBEAT = 0.25  # far more often than the default, so that a short run sees many
_TIMEOUT = 60


async def measure(trial: Trial) -> Result:
    gaps: list[float] = []
    with _slowed(trial.parent) as url:
        async with with_services(url) as broker:

            async def run() -> Figures:
                with _timing_heartbeats(url, gaps):
                    started, before = time.perf_counter(), (await broker.status())["syncs"]
                    figures = await speed.WORKLOADS["single"](broker, trial.seconds)
                    syncs = (await broker.status())["syncs"] - before
                    elapsed = time.perf_counter() - started
                if (syncs - 1) * slow_daemon.SYNC_TIME > elapsed:
                    raise CheckFailed("the syncs were not slowed: the store commits another way")
                # A message is committed twice: by its sender and by its receiver.
                return figures | {"commits_per_sync": 2 * figures["messages"] / syncs}

            result = await trial.against_single(run)
    return result | {"heartbeat_ms": _HEARTBEAT * 1000, "longest_gap_ms": max(gaps) * 1000}


@contextmanager
def _slowed(parent: Path | None) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="brokerd-", dir=parent) as directory:
        data, log = Path(directory, "data"), Path(directory, "daemon.log")
        command = [sys.executable, "-P", "-m", slow_daemon.__name__, "serve", "--data", str(data)]
        timeout = str(_HEARTBEAT * BEATS_OF_SILENCE)
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*command, "--listen", "127.0.0.1:0", "--client-timeout", timeout],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={k: v for k, v in os.environ.items() if not k.startswith("BROKERD_")},
            )
        try:
            deadline = time.monotonic() + _TIMEOUT
            while not (data / URL_FILE).exists():
                if process.poll() is not None or time.monotonic() > deadline:
                    last_words = log.read_text().strip().rpartition("\n")[2]
                    raise ChildFailed(f"The daemon did not start: {last_words}")
                time.sleep(0.005)
            yield (data / URL_FILE).read_text().strip()
        finally:
            process.kill()
            process.wait()


@contextmanager
def _timing_heartbeats(url: str, gaps: list[float]) -> Iterator[None]:
    """From a thread, so that our own busy loop adds little to the gaps."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        listening = thread.submit(_listen, url, stop)
        try:
            yield
        finally:
            stop.set()
        gaps.extend(listening.result())


def _listen(url: str, stop: threading.Event) -> list[float]:
    """The client hides heartbeats, so this speaks the protocol: it logs in, and then only pings."""
    address, splitter, times = parse(url), framing.Splitter(), list[float]()
    login = {"user": address.user, "secret": address.secret, "database": address.database}
    with socket.create_connection((address.host, address.port), _TIMEOUT) as connection:
        connection.sendall(framing.encode({"t": "hello", "versions": [VERSION], **login}))
        while not stop.is_set() or len(times) < 2:
            if not (data := connection.recv(4096)):
                raise CheckFailed("the daemon dropped the connection that timed its heartbeats")
            splitter.feed(data)
            while splitter.next() is not None:  # the welcome, and then pings
                times.append(time.perf_counter())
                connection.sendall(framing.encode({"t": "ping"}))
    return [later - earlier for earlier, later in itertools.pairwise(times)]

"""Single on a slow disk: how many commits share a sync, and whether heartbeats stay prompt."""

import itertools
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from brokerd.bench import CheckFailed, slow_daemon, speed
from brokerd.bench.databases import with_services
from brokerd.bench.speed import Figures
from brokerd.bench.trial import Result, Trial
from brokerd.runtime.runtime import BEATS_OF_SILENCE
from brokerd.throwaway import throwaway_daemon
from brokerd_client.address import parse
from brokerd_protocol import VERSION, framing

_HEARTBEAT = 0.25  # far more often than the default, so that a short run sees many
_TIMEOUT = 60


async def measure(trial: Trial) -> Result:
    gaps: list[float] = []
    flags = "--client-timeout", str(_HEARTBEAT * BEATS_OF_SILENCE)
    with throwaway_daemon(*flags, parent=trial.parent, module=slow_daemon.__name__) as daemon:
        async with with_services(url := daemon.url) as broker:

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

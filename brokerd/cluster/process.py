"""A node as a process: what becomes of it when it steps down, is halted or meets a fault."""

import asyncio
import logging
import os
import signal
import sys
from contextlib import suppress
from typing import Any, NoReturn

from brokerd import daemon, systemd
from brokerd.cluster.errors import ClusterError
from brokerd.cluster.keys import ClusterKey
from brokerd.cluster.node import Node
from brokerd.cluster.postgres import PostgresLog
from brokerd.runtime.replication import Deposed
from brokerd.runtime.runtime import utc_milliseconds
from brokerd.settings import Settings

log = logging.getLogger("brokerd")

_RESTARTED = "BROKERD_NODE_RESTARTED"
_HELD_SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
_LAST_CHILD_ENDS = 8.0  # seconds after a restart, since readers have a grace period


async def serve(settings: Settings, stop: asyncio.Event) -> None:
    """Serve in whichever role until `stop` is set."""
    environment = dict(os.environ)  # before systemd's variables are taken from it
    is_first_start = os.environ.pop(_RESTARTED, None) is None
    node = _make_node(settings, stop)
    if not is_first_start:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _HELD_SIGNALS)
        asyncio.get_running_loop().call_later(_LAST_CHILD_ENDS, _reap, _children())
    async with systemd.ready():
        running = asyncio.create_task(node.run(is_first_start))
        either: list[asyncio.Future[Any]] = [running, node.failure]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        fault = node.failure.result() if node.failure.done() else running.exception()
        if isinstance(fault, daemon.DaemonError):
            raise fault
        if isinstance(fault, Deposed):
            log.warning("Stepping down: %s.", str(fault).rstrip("."))
        elif isinstance(fault, ClusterError):
            log.critical("%s", node.explain(fault))
            _exit(1)
        elif fault is not None:
            daemon.crash(fault)
        if not stop.is_set():
            _restart(environment)
        if fault is not None:
            _exit(0)  # the log has all that was acknowledged
    log.info("Stopped")


def _make_node(settings: Settings, stop: asyncio.Event) -> Node:
    if settings.cluster is None or settings.cluster_key is None:
        raise daemon.DaemonError("A node needs both --cluster and --cluster-key.")
    try:
        key, trusts_storage = ClusterKey.read(settings.cluster_key), settings.cluster_trust_storage
        source = PostgresLog(
            settings.cluster, settings.cluster_name, trusts_storage, settings.failover_timeout
        )
    except ClusterError as error:
        raise daemon.DaemonError(str(error)) from None
    return Node(settings, source, key, stop, utc_milliseconds)


def _restart(environment: dict[str, str]) -> NoReturn:
    """Replacing the program closes every connection, ends the readers and discards all memory."""
    logging.shutdown()
    signal.pthread_sigmask(signal.SIG_BLOCK, _HELD_SIGNALS)  # until there are handlers again
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment | {_RESTARTED: "1"})


def _exit(status: int) -> NoReturn:
    logging.shutdown()
    os._exit(status)


def _children() -> list[int]:
    """Those that the process had before its restart. Only Linux lists them."""
    with suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children") as listed:
        return [int(child) for child in listed.read().split()]
    return []


def _reap(children: list[int]) -> None:
    for child in children:
        with suppress(OSError):
            os.waitpid(child, os.WNOHANG)

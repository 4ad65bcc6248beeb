"""Starts and stops a server's processes, and reads their CPU time from /proc."""

import os
import signal
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from bench import Unavailable
from bench.programs import last_words

HOST = "127.0.0.1"

_START_TIMEOUT = 120
_STOP_TIMEOUT = 20
# Places in /proc/PID/stat, counted from after the name.
_PARENT, _CPU, _BIRTH = 1, slice(11, 15), 19


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def running(
    command: Sequence[str | Path],
    directory: Path,
    is_ready: Callable[[str], bool],
    stop: signal.Signals = signal.SIGTERM,
    **options: Any,
) -> Iterator[int]:
    """Yields the process id once `is_ready`, which is given the output so far, says so."""
    name = Path(command[0]).name
    log = directory / f"{name}.log"
    with log.open("wb") as output:
        # In a session of its own, Ctrl-C reaches only us, and we stop it in good order.
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=directory,
            start_new_session=True,
            **options,
        )
    try:
        deadline = time.monotonic() + _START_TIMEOUT
        while not is_ready(said := log.read_text(errors="replace")):
            if process.poll() is not None or time.monotonic() > deadline:
                raise Unavailable(f"{name} did not start: {last_words(said)}")
            time.sleep(0.05)
        yield process.pid
    finally:
        _stop(process, stop)


def _stop(process: subprocess.Popen[bytes], how: signal.Signals) -> None:
    if process.poll() is not None:
        return
    family = family_of(process.pid)
    try:
        process.send_signal(how)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_TIMEOUT)
    finally:
        for pid, before in family.items():
            # The time of birth tells a survivor from a stranger that was given its id.
            if (now := _stat(pid)) and now[_BIRTH] == before[_BIRTH]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        process.wait()


def cpu_seconds(pid: int) -> float:
    """User and system time of a process and its descendants, with those that have exited."""
    ticks = sum(int(field) for stat in family_of(pid).values() for field in stat[_CPU])
    return ticks / os.sysconf("SC_CLK_TCK")


def _stat(pid: int) -> list[str]:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []


def family_of(root: int) -> dict[int, list[str]]:
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    stats = {pid: stat for pid in pids if (stat := _stat(pid))}
    children = defaultdict(list)
    for pid, stat in stats.items():
        children[int(stat[_PARENT])].append(pid)
    family = [root]
    for pid in family:
        family.extend(children[pid])
    return {pid: stats[pid] for pid in family if pid in stats}

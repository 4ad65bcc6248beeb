"""Another client, in a process of its own, that keeps committing and notes its longest wait."""

import multiprocessing
import time
from multiprocessing.connection import Connection

from bench.fairness.usage import cpu_clock
from brokerd_client import connect

_NAME = "bystander"
_PAUSE = 0.01  # between commits, so that they add little to the daemon's work


class Bystander:
    def __init__(self, url: str, pid: int) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        forking = multiprocessing.get_context("fork")
        self._process = forking.Process(target=_commit_forever, args=(url, pid, theirs))
        self._process.start()
        theirs.close()

    def stall(self) -> float:
        """The most CPU time that the daemon used during one commit, since the last call."""
        return self._ask(None)

    def rate(self, seconds: float) -> float:
        """Commits a second, without pauses."""
        return self._ask(seconds)

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _ask(self, seconds: float | None) -> float:
        self._pipe.send(seconds)
        return float(self._pipe.recv())


def _commit_forever(url: str, pid: int, pipe: Connection) -> None:
    with connect(url) as admin:
        admin.create_database(_NAME)
    broker, clock, worst = connect(url, database=_NAME), cpu_clock(pid), 0.0
    broker.create_service(_NAME)

    def commit() -> None:
        nonlocal worst
        before = clock()
        with broker.transaction() as tx:
            tx.post(_NAME, _NAME, b"")
        worst = max(worst, clock() - before)

    while True:
        is_asked = pipe.poll(_PAUSE)
        commit()
        if not is_asked:
            continue
        if (seconds := pipe.recv()) is None:
            pipe.send(worst)
            worst = 0.0
        else:
            count, started = 0, time.monotonic()
            while (elapsed := time.monotonic() - started) < seconds:
                commit()
                count += 1
            pipe.send(count / elapsed)

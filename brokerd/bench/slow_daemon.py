"""`python -m brokerd.bench.slow_daemon` is `brokerd` on a disk whose every sync takes 10 ms."""

import runpy
import sqlite3
import time

SYNC_TIME = 0.01


class _SlowConnection(sqlite3.Connection):
    def commit(self) -> None:
        """Blocks the committing thread and releases the GIL, as a real sync does."""
        due = time.perf_counter() + SYNC_TIME
        super().commit()
        time.sleep(max(0, due - time.perf_counter()))


if __name__ == "__main__":
    sqlite3.Connection = _SlowConnection  # type: ignore[misc]
    runpy.run_module("brokerd", run_name="__main__")

"""Waiting for a write lock that another process holds, without stalling the event loop."""

import asyncio
import logging
from pathlib import Path

log = logging.getLogger("brokerd")

_PAUSE = 0.05
_REPORTED_AFTER = 1.0
_REMEMBERED_FOR = 600.0


class LockWait:
    """The wait for one file's lock. Call `pause` after each refusal, and `end` afterwards."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._began_at: float | None = None
        self._last = 0.0, 0.0  # when the last reported wait ended, and how long it took
        self.problem: str | None = None

    @property
    def seconds(self) -> float:
        return 0.0 if self._began_at is None else _now() - self._began_at

    @property
    def warning(self) -> str | None:
        """Reports a wait after its end, since a status request is blocked during one."""
        ended_at, seconds = self._last
        if not seconds or _now() - ended_at > _REMEMBERED_FOR:
            return None
        return (
            f"Another process held the write lock of {self._path}, and commits waited "
            f"{seconds:.0f} s for it. Open the daemon's files only to read."
        )

    async def pause(self) -> None:
        if self._began_at is None:
            self._began_at = _now()
        if self.problem is None and self.seconds >= _REPORTED_AFTER:
            self.problem = (
                f"Another process holds the write lock of {self._path}, so commits wait. End its "
                "transaction."
            )
            log.warning("%s", self.problem)
        await asyncio.sleep(_PAUSE)

    def end(self) -> None:
        if self.problem is not None:
            self._last = _now(), self.seconds
            log.warning("The wait for the write lock of %s is over.", self._path)
        self._began_at = self.problem = None


def _now() -> float:
    return asyncio.get_running_loop().time()

"""Shares the daemon's CPU between messaging and long T-SQL, on the event loop and on threads.

Long work runs in slices. After each it books the time that it took in a timetable, and rests until
its booking ends. So sessions take turns, and none holds anything that another waits for. While
others commit, a slice is booked at several times its length, which leaves them the rest.
"""

import threading
import time
from collections.abc import Callable

SLICE = 0.002  # seconds

_STRETCH = 8  # so each of the two timetables gets an eighth of the time
_SHORT_BATCH = 0.025  # seconds of slices; until then a batch does not queue behind longer ones
_BUSY_FOR = 0.05  # seconds after another's commit, in which its next one is expected
_LONGEST_BOOKING = 0.25  # seconds; a longer slice ran in SQLite or lxml, without the GIL


class Pace:
    def __init__(
        self, last_commit: Callable[[], int], is_syncing: Callable[[], bool] = lambda: False
    ) -> None:
        """`last_commit` gives a number that changes when anything is committed.

        `is_syncing` says whether a commit is waiting for the disk.
        """
        self.last_commit, self.is_syncing = last_commit, is_syncing
        self._lock = threading.Lock()
        self._free_at = {True: 0.0, False: 0.0}  # by whether the timetable is for short batches

    def book(self, now: float, spent: float, stretch: int, is_short: bool) -> float:
        """Returns the seconds until the booking ends."""
        with self._lock:
            end = max(self._free_at[is_short], now - spent) + spent * stretch
            self._free_at[is_short] = end
        return end - now


class Share:
    """Books one session's slices. One thread uses it at a time."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._used = self._busy_until = self._elsewhere = 0.0
        self._seen = pace.last_commit()
        self._is_anothers = False  # the last commit that it saw

    def begin_batch(self) -> None:
        self._used = 0.0

    def ignore_own_commit(self) -> None:
        self._seen, self._is_anothers = self._pace.last_commit(), False

    def note_work_elsewhere(self, spent: float) -> None:
        """A child process's CPU time. It joins the next slice, but only while others commit."""
        self._elsewhere += spent

    def rest_after(self, spent: float) -> float:
        """Book a slice that took `spent` seconds of CPU. Returns how long to rest."""
        now, elsewhere, self._elsewhere = time.monotonic(), self._elsewhere, 0.0
        if (last := self._pace.last_commit()) != self._seen:
            self._seen, self._busy_until, self._is_anothers = last, now + _BUSY_FOR, True
        elif self._is_anothers and self._pace.is_syncing():  # a slow sync is not an idle daemon
            self._busy_until = now + _BUSY_FOR
        is_busy = now < self._busy_until
        spent = min(spent + elsewhere * is_busy, _LONGEST_BOOKING)
        self._used += spent
        stretch = _STRETCH if is_busy else 1
        return self._pace.book(now, spent, stretch, self._used < _SHORT_BATCH)

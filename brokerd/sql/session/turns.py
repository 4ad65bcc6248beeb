"""A session's turns on the event loop."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

from brokerd.tables.pace import SLICE, Share

if TYPE_CHECKING:
    from brokerd.sql.session.session import SqlSession

_SHORTEST_REST = 0.001  # seconds; uvloop's timers have no finer steps
#: So many count as messaging, as a reader that handles a batch of messages needs several.
_SLICES_AFTER_COMMIT = 12


class Turns:
    def __init__(self, session: SqlSession) -> None:
        self._session, self._service = session, session.service
        self.share = Share(session.service.pace)
        self._began = 0.0  # in the loop's CPU time
        self._is_unbroken = False  # the session has not waited for anything in this slice
        self._slices_of_messaging = 0

    def begin(self) -> None:
        """Call this when the rest of the daemon has just had the event loop."""
        session = self._session
        if not session.is_interrupted:
            session.yield_at = time.perf_counter() + SLICE
        if not self._is_unbroken:
            self._is_unbroken, self._began = True, time.thread_time()
            session.runtime.loop.call_soon(self._note_break)

    def note_commit(self) -> None:
        self._slices_of_messaging = _SLICES_AFTER_COMMIT
        self._service.commits += 1
        self.share.ignore_own_commit()

    async def give_way(self) -> None:
        """If the slice is used up, wait for the next. An interrupt only cuts the wait short."""
        session = self._session
        if time.perf_counter() <= session.yield_at or session.in_function:
            return
        if not self._is_unbroken or session.is_interrupted:
            await asyncio.sleep(0)
        elif self._slices_of_messaging:  # it waits only for other committers
            self._slices_of_messaging -= 1
            async with self._service.committers_turn:
                await asyncio.sleep(0)
        elif (rest := self.share.rest_after(time.thread_time() - self._began)) > _SHORTEST_REST:
            await session.rest(rest)
        else:
            await asyncio.sleep(0)
        if session.runtime.is_saturated:
            await session.runtime.gate.passed()
        self.begin()

    def _note_break(self) -> None:
        self._is_unbroken = False

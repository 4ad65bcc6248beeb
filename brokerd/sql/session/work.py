"""Decides where a session's work runs: on the event loop, on its thread, or in a child process.

Work starts on the loop. If it proves long it raises NeedsThread, and is run again on the thread.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from brokerd.sql.values import casts, jobs
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.types import Type
from brokerd.tables import collations
from brokerd.tables.connection import NeedsThread

if TYPE_CHECKING:
    from brokerd.sql.session.session import SqlSession

T = TypeVar("T")

_OVERRUN = 0.01  # seconds by which one expression may outlast the slice before it is moved


class Work:
    """It is also the `Borrower` of the session's connection."""

    def __init__(self, session: SqlSession) -> None:
        self._session = session
        self.watch, self.keep = session.disk.watch, session.memory.keep
        self.give_way, self.rest_after = session.turns.give_way, session.turns.share.rest_after

    async def run(self, work: Callable[[], T]) -> T:
        """`work` must change nothing, since it may be run twice."""
        try:
            return work()
        except NeedsThread:
            pass
        return await self.on_thread(work)

    async def on_thread(self, work: Callable[[], T]) -> T:
        session = self._session
        if session.in_function:
            self.require_thread()
            return work()
        await session.yield_if_due()
        try:
            return await (await session.connect()).run(work)
        finally:
            session.end_look_ups()

    async def call(self, job: Job, *values: Any) -> Any:
        function = job.make(*job.arguments)
        if jobs.size(values) < jobs.SMALL:
            return function(*values)
        return await self.run(lambda: self.compute(job, function, values))

    async def convert(self, value: Any, source: Type, target: Type) -> Any:
        return None if value is None else await self.call(casts.job(source, target), value)

    def check(self) -> None:
        """Within `run` or a query: long work calls this often, and may be moved or made to rest."""
        session = self._session
        if session.in_function:
            session.connection.check()
        elif time.perf_counter() > session.yield_at + _OVERRUN:
            raise NeedsThread

    def require_thread(self) -> None:
        if not self._session.in_function or self._session.connection.is_on_loop:
            raise NeedsThread

    def compute(self, job: Job, function: Callable[..., T], values: Sequence[Any]) -> T:
        """Within `run` or a query: make a call where its effort belongs. `job` gives `function`."""
        self.check()
        effort = job.effort(values)
        if effort > jobs.ON_LOOP:
            self.require_thread()
        if effort <= jobs.ON_THREAD:
            return function(*values)
        charge = self._session.turns.share.note_work_elsewhere
        result: T = self._session.service.children.call(job, values, self.check, charge)
        return result

    def compare(self, collation: str, left: str, right: str) -> int:
        job = Job(collations.comparer, (collation,), jobs.unless_ascii)
        return self.compute(job, collations.comparer(collation), (left, right))

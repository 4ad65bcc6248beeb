"""Application locks, which sp_getapplock takes. They are in memory only."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from brokerd.sql.errors import SqlError

if TYPE_CHECKING:
    from brokerd.sql.session.session import SqlSession

GRANTED, GRANTED_AFTER_WAIT, TIMED_OUT, DEADLOCKED = 0, 1, -1, -3
#: Each mode, with those that others may hold beside it.
MODES = {
    "IntentShared": {"IntentShared", "Shared", "Update", "IntentExclusive"},
    "Shared": {"IntentShared", "Shared", "Update"},
    "Update": {"IntentShared", "Shared"},
    "IntentExclusive": {"IntentShared", "IntentExclusive"},
    "Exclusive": set(),
}
_BLOCKERS_FOLLOWED = 8  # a cycle through a later one is found once these have gone
_MOST_HELD = 10_000  # by one session


class Resource(NamedTuple):
    database_id: int
    principal: str
    name: str


class Hold(NamedTuple):
    resource: Resource
    ends_with_transaction: bool


@dataclass(eq=False)
class _Lock:
    #: For each owner, how often it has taken each mode. It keeps all until its last release.
    owners: dict[tuple[SqlSession, bool], Counter[str]] = field(default_factory=dict)
    line: dict[SqlSession, str] = field(default_factory=dict)  # who waits, and for which mode

    def blockers(self, session: SqlSession, mode: str) -> Iterator[SqlSession]:
        """Those who came first go first, unless the session has the lock already."""
        allowed = MODES[mode]
        for (other, _), modes in list(self.owners.items()):  # a query's thread may ask
            if other is not session and not allowed.issuperset(modes):
                yield other
        if (session, False) not in self.owners and (session, True) not in self.owners:
            for other, wanted in list(self.line.items()):
                if other is session:
                    return
                if wanted not in allowed:
                    yield other


class AppLocks:
    def __init__(self) -> None:
        self._locks: dict[Resource, _Lock] = {}

    def is_free(self, session: SqlSession, resource: Resource, mode: str) -> bool:
        lock = self._locks.get(resource)
        return lock is None or next(lock.blockers(session, mode), None) is None

    def mode_of(self, session: SqlSession, hold: Hold) -> str:
        lock = self._locks.get(hold.resource)
        modes = lock.owners.get((session, hold.ends_with_transaction), ()) if lock else ()
        held = [mode for mode in MODES if mode in modes]
        if held[-1:] == ["IntentExclusive"] and held[-2:-1] in (["Shared"], ["Update"]):
            return "".join(held[-2:])
        return held[-1] if held else "NoLock"

    async def acquire(self, session: SqlSession, hold: Hold, mode: str, seconds: float) -> int:
        """Returns sp_getapplock's status. `seconds` is negative for no limit."""
        if len(session.app_locks) >= _MOST_HELD and hold not in session.app_locks:
            said = f"A session holds at most {_MOST_HELD:,} application locks. Release some."
            raise SqlError(1204, said)
        lock, status = self._locks.setdefault(hold.resource, _Lock()), GRANTED
        if not self.is_free(session, hold.resource, mode):
            lock.line[session] = mode
            try:
                status = await self._wait(session, lock, mode, seconds)
            finally:
                del lock.line[session]
                if status != GRANTED_AFTER_WAIT:
                    self._review(hold.resource, lock)
        if status >= 0:
            lock.owners.setdefault((session, hold.ends_with_transaction), Counter())[mode] += 1
            session.app_locks[hold] += 1
        return status

    def release(self, session: SqlSession, hold: Hold) -> bool:
        """Take back one acquisition. False if there is none."""
        if hold not in session.app_locks:
            return False
        session.app_locks[hold] -= 1
        if not session.app_locks[hold]:
            self._free(session, hold)
        return True

    def release_all(self, session: SqlSession, ends_with_transaction: bool) -> None:
        for hold in list(session.app_locks):
            if hold.ends_with_transaction == ends_with_transaction:
                self._free(session, hold)

    def _free(self, session: SqlSession, hold: Hold) -> None:
        del session.app_locks[hold]
        lock = self._locks[hold.resource]
        del lock.owners[session, hold.ends_with_transaction]
        self._review(hold.resource, lock)

    async def _wait(self, session: SqlSession, lock: _Lock, mode: str, seconds: float) -> int:
        """The engine is told whom the session waits for, so that it finds every kind of cycle."""
        locks, loop = session.engine.locks, session.runtime.loop
        deadline = loop.time() + (seconds if seconds >= 0 else 1e9)
        try:
            while blockers := list(islice(lock.blockers(session, mode), _BLOCKERS_FOLLOWED)):
                session.check()
                if loop.time() >= deadline:
                    return TIMED_OUT
                if any(locks.closes_cycle(session.tx, other.tx) for other in blockers):
                    return DEADLOCKED
                locks.behind[session.tx] = blockers[0].tx
                await session.sleep(min(max(deadline - loop.time(), 0.001), 3600))
            return GRANTED_AFTER_WAIT
        finally:
            locks.behind.pop(session.tx, None)

    def _review(self, resource: Resource, lock: _Lock) -> None:
        """After a change, those who wait look again: at the lock, and at whom they wait for."""
        for session in lock.line:
            session.engine.locks.behind.pop(session.tx, None)
            session.wake()
        if not (lock.owners or lock.line):
            del self._locks[resource]

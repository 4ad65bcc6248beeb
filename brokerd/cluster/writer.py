"""Claims the log, and appends to it for as long as the claim holds."""

import asyncio
import secrets
from collections.abc import Callable
from typing import Self

from brokerd.cluster import records
from brokerd.cluster.errors import Unavailable
from brokerd.cluster.keys import ClusterKey
from brokerd.cluster.log import Kind, Log, Outcome, Record
from brokerd.cluster.records import Epoch
from brokerd.runtime.replication import Deposed
from brokerd.sqlite.positions import Position

_RETRY_AFTER = 0.05


class Unconfirmed(Deposed):
    """The cause is PostgreSQL, and not another node."""


def beat_interval(timeout: float) -> float:
    return min(1.0, timeout / 5)


class LogWriter:
    """One append is in flight at a time, so each record proves that the one before is confirmed."""

    def __init__(self, log: Log, epoch: Epoch, head: Record, timeout: float) -> None:
        self._log, self.epoch, self._timeout = log, epoch, timeout
        self.last = head  # the newest record that is confirmed
        self.claimed_at = head.number + 1
        self._loop = asyncio.get_running_loop()
        self._confirmed_at = self._loop.time()
        self._turn = asyncio.Lock()
        self._end: Deposed | None = None  # once it is set, a position's nonce may be spent

    @classmethod
    async def claim(
        cls, log: Log, key: ClusterKey, head: Record, node: str, timeout: float
    ) -> Self:
        """Raises Deposed if another node came first, or the outcome stayed unknown."""
        # Two standbys would draw the same number from a counter, and the log would confirm both.
        writer = cls(log, Epoch(key, secrets.token_bytes(16)), head, timeout)
        await writer._confirm(writer.epoch.claim(head, node))
        return writer

    async def append(self, batch: bytes) -> Position:
        """Returns once the batch is confirmed. Raises Deposed if it may not be."""
        async with self._turn:
            size = records.PART_SIZE
            for start in range(0, len(batch), size):
                kind = Kind.PART if start + size < len(batch) else Kind.BATCH
                await self._confirm(self.epoch.record(self.last, kind, batch[start : start + size]))
            return self.last.position

    async def beat(self, check: Callable[[], None] = lambda: None) -> None:
        """Keep the standbys from claiming, until Deposed is raised, here or by `check`."""
        interval = beat_interval(self._timeout)
        while True:
            check()
            if self._loop.time() - self._confirmed_at >= interval * 0.99:
                await self.mark(Kind.BEAT)
            await asyncio.sleep(self._confirmed_at + interval - self._loop.time())

    async def mark(self, kind: Kind, content: bytes = b"") -> None:
        """Append a record that changes no data. Cancelling this lets the append finish."""

        async def append() -> None:
            async with self._turn:
                await self._confirm(self.epoch.record(self.last, kind, content))

        task = self._loop.create_task(append())
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(task)

    async def _confirm(self, record: Record) -> None:
        """An unknown outcome is settled by repeating the append, and never by reading.

        A row can be visible while no replica has it.
        """
        if self._end is not None:
            raise self._end
        give_up_at, is_repeat = self._loop.time() + self._timeout, False
        self._end = Deposed("an append was cut short")
        while True:
            try:
                outcome = await self._log.append(record, self.last.epoch, is_repeat)
                cause = "PostgreSQL did not wait for its replica."
            except Unavailable as error:
                outcome, cause = None, str(error)
            if outcome is Outcome.STORED:
                self.last, self._confirmed_at, self._end = record, self._loop.time(), None
                return
            if outcome is Outcome.REFUSED:
                self._end = Deposed(
                    "another node has claimed the log, or PostgreSQL has lost its end"
                )
                raise self._end
            if self._loop.time() >= give_up_at:
                said = f"the log confirmed nothing for {self._timeout:g} s. {cause}"
                self._end = Unconfirmed(said)
                raise self._end
            await asyncio.sleep(_RETRY_AFTER * is_repeat)
            is_repeat = True

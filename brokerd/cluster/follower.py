"""Reads the log, and applies to a node's files what is known to be confirmed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from brokerd.cluster import log, records
from brokerd.cluster.errors import ClusterError, Halted, Outdated, Unavailable, foreign
from brokerd.cluster.keys import ClusterKey
from brokerd.cluster.log import Kind, Log, Page, Record
from brokerd.cluster.records import Epoch
from brokerd.sqlite.positions import Position
from brokerd.store.replica import Replica


class Trimmed(Exception):
    """The log no longer has what the files need next, so they must load a snapshot."""


class Follower:
    def __init__(
        self, source: Log, key: ClusterKey, cluster: bytes, node: str, directory: Path
    ) -> None:
        """This blocks, while it checks and opens the files."""
        self._log, self._key, self._cluster = source, key, cluster
        self._node, self._directory = node, directory
        self._replica = Replica(directory)
        #: All up to here is known to be confirmed. Only the parts of a batch are not yet applied.
        self.proven = self._replica.start
        self._parts: list[bytes] = []
        self._epoch = Epoch(key, self.proven.epoch)
        self._files = asyncio.Lock()
        self.head: Record | None = None  # if the last poll came to the log's end
        #: If the head is a resignation: the node that should take over, or "" for any.
        self.successor: str | None = None

    async def poll(self) -> None:
        """Raises Unavailable, Trimmed, Outdated, a ClusterError or a fault of the files."""
        self.head = self.successor = None
        known = max(self.proven, self._replica.furthest)
        page = await self._log.read(self.proven.number, known.number)
        await self._verify(page, known)
        found, newer = page.records, self._first_newer(page.records)
        # A claim proves nothing: its node may have read a record that no replica has.
        proof = max((n for n, one in enumerate(found) if one.kind != Kind.CLAIM), default=0)
        if proven := found[: proof if newer is None else min(proof, newer)]:
            async with self._files:
                await asyncio.to_thread(self._apply, proven)
        if newer is not None:
            raise Outdated(
                "A newer brokerd has taken over, and this one cannot follow. Upgrade it."
            )
        if (found[-1].number if found else self.proven.number) == page.head.number:
            self.head = page.head
            if found and found[-1].kind == Kind.RESIGNATION:
                self.successor = self._epoch_of(found[-1]).content(found[-1]).decode()

    @asynccontextmanager
    async def between_batches(self) -> AsyncIterator[None]:
        async with self._files:
            yield

    @property
    def is_whole(self) -> bool:
        """Whether no file is ahead of the others."""
        return self.proven >= self._replica.furthest

    def close(self) -> None:
        self._replica.close()

    async def _verify(self, page: Page, known: Position) -> None:
        if page.cluster != self._cluster:
            raise foreign(self._directory)
        if page.halted is not None:
            raise Halted(page.halted)
        if page.head.number < known.number or page.probed_epoch != known.epoch:
            why = (
                f"PostgreSQL has lost records that it had confirmed, as the node {self._node!r} "
                "found. Run `brokerd cluster init --force --data DIR` on the node that came "
                "furthest, and empty the others' directories."
            )
            if await self._log.halt_if_lacking(self._cluster, known, why):
                raise Halted(why)
            raise Unavailable("The log was read from a PostgreSQL server that has been replaced.")
        if self.proven.number < page.trimmed:
            raise Trimmed
        last = page.records[-1].number if page.records else page.head.number
        if last - self.proven.number != len(page.records):
            raise ClusterError(
                f"Someone has deleted records of the log after position {self.proven.number}. "
                "Take a backup from the primary, and make the cluster anew from that."
            )

    def _first_newer(self, found: list[Record]) -> int | None:
        for place, one in enumerate(found):
            if one.kind == Kind.CLAIM and self._epoch_of(one).read_claim(one).format > log.FORMAT:
                return place
        return None

    def _apply(self, proven: list[Record]) -> None:
        parts, batches, through = list(self._parts), [], None
        for record in proven:
            content = self._epoch_of(record).content(record)
            if record.kind == Kind.PART:
                parts.append(content)
                continue
            if record.kind == Kind.BATCH:
                batches.append(records.unpack_batch(record.position, [*parts, content]))
            parts, through = [], record.position  # a claim voids a batch that is unfinished
        if through is not None:
            self._replica.apply(batches, through)
        self._parts, self.proven = parts, proven[-1].position
        self._replica.shrink()

    def _epoch_of(self, record: Record) -> Epoch:
        if self._epoch.id != record.epoch:
            self._epoch = Epoch(self._key, record.epoch)
        return self._epoch

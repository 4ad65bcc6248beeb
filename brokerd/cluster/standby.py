"""A standby: it keeps its files up with the log, and claims the log when the primary has gone."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from brokerd.cluster import snapshots
from brokerd.cluster.errors import Outdated, Unavailable
from brokerd.cluster.follower import Follower, Trimmed
from brokerd.cluster.keys import ClusterKey
from brokerd.cluster.log import Kind, Log
from brokerd.cluster.snapshots import Snapshotter
from brokerd.cluster.writer import LogWriter, Unconfirmed
from brokerd.runtime.replication import ClusterStatus, Deposed
from brokerd.sqlite import faults
from brokerd.store import STORE_FILE, StoreFault, replica
from brokerd.tables.files import TablesError

log = logging.getLogger("brokerd")

POLL = 0.05
PAUSE_AFTER_FAULT = 0.25

_PAUSE_IF_OUTDATED = 2.0
_CANNOT_CLAIM = (
    "No node serves, as PostgreSQL confirms no write. Check its synchronous replica and its disk."
)


class Standby:
    def __init__(
        self,
        source: Log,
        key: ClusterKey,
        cluster: bytes,
        directory: Path,
        status: ClusterStatus,
        snapshotter: Snapshotter,
        watch: Callable[[], None],
    ) -> None:
        """`watch` is called between steps, and ends the work by raising."""
        self._log, self._key, self._cluster, self._directory = source, key, cluster, directory
        self._status, self._snapshotter, self._watch = status, snapshotter, watch
        self._loop = asyncio.get_running_loop()
        self._follower: Follower | None = None
        self._started_from = replica.position_of(directory)
        self.caught_up_at = self._loop.time()

    @property
    def position(self) -> int:
        position = self._started_from if self._follower is None else self._follower.proven
        return 0 if position is None else position.number

    async def claim(self, timeout: float) -> LogWriter:
        """Follow until the primary hands over, or adds nothing for `timeout`, and then claim.

        Only time in which the log could be read counts as the primary's silence.
        """
        last_head, quiet_since, node = None, math.inf, self._status.node
        tried_at = 0  # the head's position at the last claim
        while True:
            follower = await self._poll()
            if follower is None or (head := follower.head) is None:
                last_head = None
                continue
            if head != last_head:
                last_head, quiet_since = head, self._loop.time()
                if head.number > tried_at and head.kind != Kind.CLAIM:
                    self._status.note("claim", None)
            if follower.successor in ("", node) or self._loop.time() - quiet_since >= timeout:
                try:
                    writer = await LogWriter.claim(self._log, self._key, head, node, timeout)
                    await writer.mark(Kind.BEAT)  # which proves the claim, and all before it
                except Deposed as error:
                    last_head, tried_at = None, head.number
                    if isinstance(error, Unconfirmed):
                        self._status.note("claim", _CANNOT_CLAIM)
                else:
                    self._status.note("claim", None)
                    why = "is silent" if follower.successor is None else "has stopped"
                    log.info("Taking over at position %d: the primary %s.", head.number, why)
                    return writer
            await asyncio.sleep(POLL)

    async def reach(self, position: int) -> None:
        while self.position < position:
            await self._poll()

    async def close(self) -> None:
        await self._snapshotter.end()
        if self._follower is not None:
            self._follower.close()
            self._follower = None

    async def _poll(self) -> Follower | None:
        """None after a fault that may pass."""
        self._watch()
        try:
            with _waiting_for_disk():
                follower = await self._read()
        except (Unavailable, Outdated) as error:
            self._status.note("log", error)
            is_outdated = isinstance(error, Outdated)
            await asyncio.sleep(_PAUSE_IF_OUTDATED if is_outdated else PAUSE_AFTER_FAULT)
            return None
        if self._status.note("log", None):
            log.info("The node follows the log again.")
        if follower.head is not None:
            self.caught_up_at = self._loop.time()
        self._snapshotter.still = follower.between_batches if follower.is_whole else None
        return follower

    async def _read(self) -> Follower:
        if not (self._follower or (self._directory / STORE_FILE).exists()):
            await self._load_snapshot()
        while True:
            if self._follower is None:
                terms = self._log, self._key, self._cluster, self._status.node, self._directory
                self._follower = await asyncio.to_thread(Follower, *terms)
            try:
                await self._follower.poll()
                return self._follower
            except Trimmed:
                await self.close()
                await self._load_snapshot()

    async def _load_snapshot(self) -> None:
        snapshot = (await self._log.survey(None)).snapshot
        log.info("Loading the snapshot of position %d.", snapshot.position.number)
        await snapshots.load(self._log, self._key, snapshot, self._directory, self._watch)


@contextmanager
def _waiting_for_disk() -> Iterator[None]:
    try:
        yield
    except (OSError, StoreFault, TablesError) as error:
        cause = error.__cause__ or error
        if not (faults.is_full(cause) or faults.is_locked(cause)):
            raise
        cure = faults.obstacle(cause) or "End the process that has locked them."
        raise Unavailable(f"This node's files cannot be written: {cause}. {cure}") from None

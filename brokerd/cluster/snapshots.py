"""Snapshots: a node's files in the log's database, after which earlier records can go."""

import asyncio
import errno
import logging
import secrets
import shutil
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, contextmanager
from itertools import count
from pathlib import Path

import msgpack

from brokerd.cluster import log as cluster_log
from brokerd.cluster.errors import ClusterError, Outdated, Unavailable
from brokerd.cluster.keys import ClusterKey
from brokerd.cluster.log import Log, Overview, Snapshot
from brokerd.runtime.replication import ClusterStatus
from brokerd.sqlite import positions, syncs
from brokerd.sqlite.positions import Position
from brokerd.store import STORE_FILE, StoreError, StoreFault, backup, check, replica
from brokerd.tables.files import paths_in

log = logging.getLogger("brokerd")

Still = Callable[[], AbstractAsyncContextManager[None]]

SMALLEST_GAP = 256 * 1024 * 1024  # bytes of the log between two snapshots

_CHUNK = 1024 * 1024
_ANYONES_AT, _OVERGROWN_AT = 2, 4  # gaps
_MOST_LAG, _PAUSE_AFTER_FAULT = 2.0, 10.0  # seconds
_OUTGOING, _INCOMING = "snapshot.outgoing", "snapshot.incoming"


class Abandoned(Exception):
    pass


class Snapshotter:
    """Takes a snapshot when one is due. A standby does, so that the primary is spared."""

    def __init__(
        self, target: Log, key: ClusterKey, directory: Path, status: ClusterStatus
    ) -> None:
        self._log, self._key, self._directory, self._status = target, key, directory, status
        #: Keeps the files at one position for a moment. None while they cannot be copied.
        self.still: Still | None = None
        self._task: asyncio.Task[None] | None = None
        self._damage: list[str] = []

    def consider(self, overview: Overview) -> None:
        """A large snapshot is taken more rarely, so the cost for each message is bounded."""
        if self._damage:
            cure = "Empty the directory, and the node will catch up."
            raise ClusterError(f"{self._directory} is damaged. {self._damage[0]}. {cure}")
        status, is_idle = self._status, self._task is None or self._task.done()
        gaps = overview.since_snapshot / max(overview.snapshot.size, SMALLEST_GAP)
        is_ours = not (status.is_primary and status.standbys) and status.lag < _MOST_LAG
        is_due = gaps >= (1 if is_ours else _ANYONES_AT) and not overview.is_uploading
        if is_due and is_idle and self.still and "log" not in status.problems:
            self._task = asyncio.create_task(self._take(self.still))
        said = "The log has outgrown its snapshot, and no node has made another. See their logs."
        status.note("size", said if gaps >= _OVERGROWN_AT else None)

    async def end(self) -> None:
        self.still = None
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _take(self, still: Still) -> None:
        try:
            async with copied(self._directory, still) as (folder, position):
                # The log is trimmed behind a snapshot, and every new node loads it.
                self._damage = await asyncio.to_thread(
                    check.find_faults, folder / STORE_FILE, counts=False
                )
                if self._damage or not await self._log.begin_snapshot(begun := new(position)):
                    return
                async for snapshot, content in chunks(self._key, begun, folder):
                    await self._log.add_chunk(snapshot.id, snapshot.chunks - 1, content)
                await self._log.finish_snapshot(snapshot)
            log.info("Stored a snapshot of %.1f MB.", snapshot.size / 1e6)
            await self._log.trim()
        except (Unavailable, OSError, StoreFault, StoreError) as error:
            log.warning("A snapshot failed, and will be tried again: %s", error)
            await asyncio.sleep(_PAUSE_AFTER_FAULT)


def new(position: Position) -> Snapshot:
    return Snapshot(secrets.token_bytes(16), position, cluster_log.FORMAT)


@asynccontextmanager
async def copied(directory: Path, still: Still) -> AsyncIterator[tuple[Path, Position]]:
    """A folder with a copy of the files. Cancelling this lets go of them at once."""
    is_abandoned = threading.Event()

    def watch() -> None:
        if is_abandoned.is_set():
            raise Abandoned

    size = sum(path.stat().st_size for path in (directory / STORE_FILE, *paths_in(directory)))
    if shutil.disk_usage(directory).free < 2 * size:  # the copy must leave room for commits
        raise OSError(
            errno.ENOSPC, f"a snapshot needs {2 * size / 1e6:,.0f} MB free", str(directory)
        )
    with _scratch(directory / _OUTGOING) as folder:
        with ExitStack() as stack:
            async with still():
                sources = stack.enter_context(backup.pinned(directory))
            noted = positions.read(sources[STORE_FILE])
            logged = {
                name: db for name, db in sources.items() if name == STORE_FILE or _id(name) in noted
            }
            copying = asyncio.ensure_future(asyncio.to_thread(backup.copy, logged, folder, watch))
            try:
                await asyncio.shield(copying)
            finally:
                is_abandoned.set()
                await asyncio.gather(copying, return_exceptions=True)
        yield folder, noted[positions.OWN]


async def chunks(
    key: ClusterKey, snapshot: Snapshot, folder: Path
) -> AsyncIterator[tuple[Snapshot, bytes]]:
    """Each encrypted chunk, with the snapshot as it is once that is added."""
    cipher, label = key.cipher("snapshot", snapshot.id), _label(snapshot)
    pieces = _pieces(folder)
    while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
        content = cipher.seal(snapshot.chunks, msgpack.packb(piece), label)
        snapshot = snapshot._replace(chunks=snapshot.chunks + 1, size=snapshot.size + len(piece[1]))
        yield snapshot, content


def _pieces(folder: Path) -> Iterator[tuple[str | None, bytes]]:
    """The last has no name, so that a snapshot that was cut short cannot pass for whole."""
    for name in backup.listing(folder):
        with (folder / name).open("rb") as file:
            while piece := file.read(_CHUNK):
                yield name, piece
    yield None, b""


async def load(
    source: Log, key: ClusterKey, snapshot: Snapshot, directory: Path, watch: Callable[[], None]
) -> None:
    """Replace the node's files. `watch` is called for each chunk, and may raise."""
    if snapshot.format > cluster_log.FORMAT:
        raise Outdated("A newer brokerd has made the cluster's snapshot. Upgrade this one.")
    cipher, label = key.cipher("snapshot", snapshot.id), _label(snapshot)
    with _scratch(directory / _INCOMING) as folder:
        for number in count():
            watch()
            if (sealed := await source.read_chunk(snapshot.id, number)) is None:
                raise Unavailable("The snapshot was replaced while it was being loaded.")
            name, piece = msgpack.unpackb(cipher.open(number, sealed, label))
            if name is None:
                break
            await asyncio.to_thread(_add_to, backup.place(folder, name), piece)
        await asyncio.to_thread(_install, folder, directory)


def _add_to(path: Path, piece: bytes) -> None:
    path.touch(mode=0o600)
    with path.open("ab") as file:
        file.write(piece)


def _install(folder: Path, directory: Path) -> None:
    for name in backup.listing(folder):
        syncs.sync_path(folder / name)
    replica.install(folder, directory)


def _label(snapshot: Snapshot) -> bytes:
    return snapshot.position.number.to_bytes(8) + snapshot.position.epoch


def _id(name: str) -> int:
    return int(Path(name).stem)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def tidy(directory: Path) -> None:
    """Delete what a node that was killed has left."""
    for name in (_OUTGOING, _INCOMING):
        shutil.rmtree(directory / name, ignore_errors=True)

"""Takes a snapshot beside the store, and hands it to a client in pieces."""

import asyncio
import shutil
from contextlib import ExitStack
from typing import Any

from brokerd.engine.state.transaction import Transaction
from brokerd.runtime.runtime import Runtime
from brokerd.sqlite import faults
from brokerd.store import StoreFault, backup
from brokerd.tables.files import TableFiles
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

_PIECE = 1024 * 1024
_KEPT_UNREAD = 120.0


class Backups:
    """Keeps one snapshot at a time: a new one replaces the last."""

    def __init__(self, runtime: Runtime, tables: TableFiles) -> None:
        self._runtime, self._tables = runtime, tables
        self._directory = runtime.store.path.parent
        self._folder = self._directory / "snapshot"
        self._id: bytes | None = None
        self._sizes: dict[str, int] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._lock = asyncio.Lock()
        self.discard()

    def discard(self) -> None:
        self._id = None
        if self._timer is not None:
            self._timer.cancel()
        shutil.rmtree(self._folder, ignore_errors=True)

    async def begin(self, tx: Transaction, op: ops.Backup) -> dict[str, Any]:
        async with self._lock:
            self.discard()
            try:
                self._check_room()
                self._folder.mkdir(mode=0o700)
                with ExitStack() as stack:
                    async with self._tables.between_commits():
                        await self._runtime.folded()
                        sources = stack.enter_context(backup.pinned(self._directory))
                    await asyncio.to_thread(backup.snapshot, self._directory, sources, self._folder)
                self._sizes = backup.listing(self._folder)
            except (OSError, StoreFault) as error:
                self.discard()
                raise _snapshot_error("The snapshot could not be written", error) from None
            self._id = self._runtime.engine.new_uuid()
            self._postpone_discard()
            return {"id": self._id, "files": self._sizes}

    async def read(self, tx: Transaction, op: ops.ReadBackup) -> bytes:
        """The next piece of a file. A request without `file` discards the snapshot."""
        if op.id != self._id or (op.file is not None and op.file not in self._sizes):
            raise errors.UnknownObject("That snapshot is gone, or another replaced it. Try again.")
        if op.file is None:
            self.discard()
            return b""
        self._postpone_discard()
        try:
            with (self._folder / op.file).open("rb") as file:
                file.seek(min(op.offset, self._sizes[op.file]))
                return await asyncio.to_thread(file.read, _PIECE)
        except OSError as error:
            raise _snapshot_error("The snapshot could not be read", error) from None

    def _check_room(self) -> None:
        space = self._runtime.store.space
        need = sum(size for name, size in backup.listing(self._directory).items() if ".db" in name)
        if space.is_below_reserve or need > space.free * 0.9:
            raise errors.DiskFull(
                f"A backup first needs {need} bytes on the daemon's disk, and more than "
                "disk_reserve free. Free some, or stop the daemon and copy its directory."
            )

    def _postpone_discard(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._runtime.loop.call_later(_KEPT_UNREAD, self.discard)


def _snapshot_error(what: str, error: Exception) -> errors.BrokerError:
    kind = errors.DiskFull if faults.is_full(error) else errors.InternalError
    return kind(f"{what}: {error}. {faults.obstacle(error) or 'Run `brokerd check`.'}")

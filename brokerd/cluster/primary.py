"""The primary's commits: each batch goes to the log first, and to the local files after."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from brokerd.cluster import records
from brokerd.cluster.writer import LogWriter, beat_interval
from brokerd.engine.state.changes import Batch
from brokerd.runtime.replication import ClusterStatus, Deposed, TableCommit
from brokerd.sqlite.positions import OWN
from brokerd.store import Store
from brokerd.store.replica import table_notes
from brokerd.store.statements import statements_for

_DISK_PATIENCE = 2  # times the failover time-out


class Primary:
    """The runtime's `Replication`."""

    def __init__(
        self,
        writer: LogWriter,
        status: ClusterStatus,
        timeout: float,
        switch: Callable[[str], Awaitable[None]],
    ) -> None:
        self._writer, self._timeout, self._switch = writer, timeout, switch
        self.epoch, self.status, self.heartbeat = writer.epoch.id, status, beat_interval(timeout)
        self._loop = asyncio.get_running_loop()
        self._joined: list[TableCommit] = []
        self._files = asyncio.Lock()  # held while they are at different positions
        self._writing_since: float | None = None

    def join(self, commit: TableCommit) -> None:
        self._joined.append(commit)

    async def switch(self, node: str) -> None:
        await self._switch(node)

    async def write(self, store: Store, own: Batch, sealed: Batch) -> None:
        """All is copied before the first await. A standby has no use for a fold's statements."""
        joined, self._joined = self._joined, []
        tables = [(commit.database_id, commit.statements) for commit in joined]
        statements = statements_for(own, is_fold=False)
        content = records.pack_batch(statements, tables)
        if sealed.is_fold:
            runs = {row[0]: row for row in statements.get("+run", ())}
            statements = statements_for(sealed, is_fold=True, runs=runs)
        position = await self._writer.append(content)
        del content
        if not (sealed.is_fold or joined):
            store.defer(statements, position)  # the log is its journal
            return
        async with self._files:
            with self.writing():
                notes = {OWN: position, **table_notes(tables, position)}
                await store.write(sealed, statements, notes)
                for commit in joined:
                    if commit.finish is not None:
                        await commit.finish(position)

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._writing_since = self._loop.time()
        yield
        self._writing_since = None

    def check_disk(self) -> None:
        """Beats would otherwise keep the standbys waiting for a primary that serves no one."""
        limit = _DISK_PATIENCE * self._timeout
        if self._writing_since is not None and self._loop.time() - self._writing_since > limit:
            raise Deposed(f"its own files have taken no write for {limit:g} s")

    @asynccontextmanager
    async def between_batches(self) -> AsyncIterator[None]:
        async with self._files:
            yield

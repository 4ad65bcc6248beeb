"""What the sessions share: the table files, their catalogs, and idle connections."""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

from brokerd import descriptors
from brokerd.engine.internal import NoteCommit, NoteTableCommits
from brokerd.engine.state.entries import MASTER, Database
from brokerd.engine.state.transaction import Client, Transaction
from brokerd.runtime.executor import Executor
from brokerd.runtime.replication import TableCommit
from brokerd.sql.catalog import SqlCatalog, Stored, load
from brokerd.sql.session import stack
from brokerd.sql.session.app_locks import AppLocks
from brokerd.sql.session.children import Children
from brokerd.sql.session.frame import Frame, Plan
from brokerd.sql.session.memory import MemoryLimit
from brokerd.sql.session.programs import Parse
from brokerd.sql.syntax.statements import Layout, Statement
from brokerd.tables.connection import Failure, TableConnection
from brokerd.tables.files import TableFile, TableFiles
from brokerd.tables.pace import Pace
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

if TYPE_CHECKING:
    from brokerd.sql.session.session import SqlSession

T = TypeVar("T")
MakePlan = Callable[[Frame, Statement, object], Plan]

DescribeView = Callable[["SqlSession", Database, Stored], Layout]
#: Scripts assume that these databases exist, so each is created when it is first named.
_SYSTEM_DATABASES = ("msdb", "tempdb")
_IDLE_CONNECTIONS, _MOST_PARKED = 8, 16
_LAST_SPID = 2**15 - 1
_NO_OBJECTS = SqlCatalog()


class SqlService:
    def __init__(
        self,
        executor: Executor,
        files: TableFiles,
        parse: Parse,
        make_plan: MakePlan,
        describe_view: DescribeView,
        max_memory: int,
    ) -> None:
        """`parse` caches the programs of recent texts, and with them their statements' plans."""
        self.executor, self.runtime = executor, executor.runtime
        self.files, self.parse, self.make_plan = files, parse, make_plan
        self.describe_view = describe_view
        self.memory, self.children = MemoryLimit(max_memory), Children(max_memory)
        self.commits = 0  # by sessions, since those of tables alone leave the engine as it is
        self.pace = Pace(
            lambda: self.runtime.engine.changes.newest + self.commits,
            lambda: self.runtime.engine.changes.newest > self.runtime.engine.changes.durable,
        )
        self.committers_turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._last_sequential = 0
        self.generation = 0  # rises with each definition, which makes all plans stale
        self.table_versions = Counter[str]()  # each rises when its table is written
        #: Each open session, and how to end it within a step.
        self.sessions: dict[SqlSession, Callable[[errors.BrokerError], None]] = {}
        self.app_locks = AppLocks()
        #: Idle sessions that still have a connection, the longest idle first.
        self._parked: dict[SqlSession, None] = {}
        #: The columns of views, by database and id, as of `generation`.
        self.view_layouts: dict[tuple[int, int], Layout] = {}
        self._catalogs = {
            database_id: SqlCatalog(map(load, file.definitions))
            for database_id, file in files.by_database.items()
        }
        self._connections: set[TableConnection] = set()
        self._idle: list[TableConnection] = []
        self._leaving: set[TableFile] = set()
        self._spids = count(51)
        self._free_spids: deque[int] = deque()

    @property
    def master(self) -> Database:
        return self.runtime.engine.catalog.databases[MASTER]

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """These tasks are never cancelled. A session is interrupted instead, and cleans up."""
        task = self.runtime.loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def stop(self) -> None:
        while (self.sessions or self._tasks) and not self.runtime.failure.done():
            for kill in list(self.sessions.values()):  # a commit that is under way finishes
                self.runtime.step(kill, errors.ConnectionLost("The daemon is stopping."))
            await asyncio.sleep(0.002)
        for connection in self._connections:
            await connection.close()
        self.children.stop()
        self.files.close()

    def sequential_id(self) -> str:
        """A GUID that sorts after the earlier ones. SQL Server compares the last group first."""
        self._last_sequential = max(self._last_sequential + 1, self.runtime.now() << 16)
        digits = f"{self._last_sequential:016X}"
        return f"{str(uuid4()).upper()[:19]}{digits[12:]}-{digits[:12]}"

    def new_spid(self) -> int:
        """Drivers take it for a smallint. Numbers are used again only once none is left."""
        if (spid := next(self._spids)) <= _LAST_SPID:
            return spid
        if not self._free_spids:
            raise errors.DaemonBusy("The daemon has too many T-SQL sessions. Close some.")
        return self._free_spids.popleft()

    def forget(self, session: SqlSession) -> None:
        del self.sessions[session]
        self.unpark(session)
        self.app_locks.release_all(session, ends_with_transaction=False)
        self._free_spids.append(session.spid)

    async def park(self, session: SqlSession) -> None:
        """The session is idle. The last few keep their connections, which have a thread each."""
        if session.can_disconnect:
            self._parked[session] = None
            if len(self._parked) > _MOST_PARKED:
                self.unpark(oldest := next(iter(self._parked)))
                await oldest.disconnect()

    def unpark(self, session: SqlSession) -> None:
        self._parked.pop(session, None)

    def catalog(self, database_id: int) -> SqlCatalog:
        return self._catalogs.get(database_id, _NO_OBJECTS)

    def publish(self, database_id: int, catalog: SqlCatalog) -> None:
        self._catalogs[database_id] = catalog
        self.note_definition()

    def note_definition(self) -> None:
        self.generation += 1
        self.view_layouts.clear()

    def database_named(self, name: str, creates: bool = True) -> Database | None:
        engine, folded = self.runtime.engine, name.lower()
        known = engine.catalog.databases
        found = known.find(name)
        if found is None and creates and folded in _SYSTEM_DATABASES:
            stack.check_stack()  # the name may be in a deeply nested view
            tx = Transaction(self.master)
            self.runtime.call(self.executor.run_own, tx, ops.CreateDatabase(name=folded))
            return known[folded]
        return found

    async def lend_connection(self) -> TableConnection:
        if not self._idle:
            descriptors.require_spare()
        connection = self._idle.pop() if self._idle else await TableConnection.open()
        self._connections.add(connection)
        return connection

    async def take_back(self, connection: TableConnection) -> None:
        if len(self._idle) < _IDLE_CONNECTIONS and not connection.in_transaction:
            with suppress(Failure):
                connection.drop_scratch()
                connection.resume()
                del connection.borrower
                self._idle.append(connection)
                return
        await self._discard(connection)

    async def _discard(self, connection: TableConnection) -> None:
        self._connections.remove(connection)
        await connection.close()

    def recover(self) -> None:
        """Within a step, at the start: settle prepared transactions by each file's last commit."""
        engine, run = self.runtime.engine, partial(self.executor.run_own, Transaction(self.master))
        for file in self.files.by_database.values():
            last = file.last_commit
            run(NoteTableCommits(file.database_id, last.shared))
            for held in list(engine.prepared.values()):
                if held.table == file.identity:
                    commit = held.marker == last.marker
                    run(ops.Settle(marker=held.marker, table=held.table, commit=commit, own=True))
            if last.client and (commits := engine.clients.get(last.client)) is not None:
                run(NoteCommit(Client(last.client, list(commits)), last.slot, last.number))

    def remove_dropped(self) -> None:
        """Within a step: delete the table files of the databases that have been dropped."""
        for file in self.files.by_database.values():
            database = self.runtime.engine.catalog.get(Database, file.database_id)
            if (database is None or database.dropped) and file not in self._leaving:
                self._leaving.add(file)
                self.publish(file.database_id, _NO_OBJECTS)
                self.spawn(self._remove(file))

    async def _remove(self, file: TableFile) -> None:
        async with file.write_lock:
            if self.runtime.replication is not None:
                self.runtime.replication.join(TableCommit(file.database_id, None))
            await self.runtime.gate.passed()
            async with self.files.between_commits():
                self.files.remove(file)
        self._leaving.discard(file)
        self._catalogs.pop(file.database_id, None)
        while self._idle:  # idle connections may still have the file attached
            await self._discard(self._idle.pop())

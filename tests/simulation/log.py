"""A cluster's log in memory, with the faults of a replicated PostgreSQL and the network to it.

A write is visible at once, and safe only when the replica has it. A failover drops the rest.
"""

import asyncio
import copy
from contextvars import Context

from brokerd.cluster import roster
from brokerd.cluster.errors import Unavailable
from brokerd.cluster.log import Kind, Outcome, Overview, Page
from simulation.history import Broken

_UPLOAD_PATIENCE = 2.0


class Tables:
    """What the statements do."""

    def __init__(self, cluster, secrets, records, snapshot, chunks, page=2000):
        self.cluster, self.secrets, self.page = cluster, secrets, page
        self.records = {record.number: record for record in records}
        self.head = records[-1].number
        self.trimmed, self.halted, self.successor = 0, None, (None, None)
        self.whole, self.chunks = [(snapshot, records[0].volume)], {snapshot.id: chunks}
        self.uploading = {}  # by id: the volume at its position, and when it was last touched

    def copy(self):
        other = copy.copy(self)
        other.records, other.whole = dict(self.records), list(self.whole)
        other.chunks, other.uploading = dict(self.chunks), dict(self.uploading)
        return other

    def append(self, record, previous):
        before, there = self.records.get(record.number - 1), self.records.get(record.number)
        if before is None or before.epoch != previous or (there and there.epoch != record.epoch):
            return False
        if record.kind == Kind.CLAIM and (self.halted or self.trimmed >= record.number):
            return False
        self.records.setdefault(record.number, record)
        self.head = max(self.head, record.number)
        return True

    def read(self, after, probe):
        at = probe if probe in self.records else max(filter(probe.__ge__, self.records), default=0)
        found = range(after + 1, min(self.head, after + self.page) + 1)
        records = [self.records[n] for n in found if n in self.records and found[0] in self.records]
        head = self.records[self.head]._replace(content=b"")
        probed = self.records[at].epoch if at else None
        return Page(self.cluster, self.trimmed, self.halted, head, probed, records)

    def is_uploading(self, now):
        return any(now - touched < _UPLOAD_PATIENCE for _, touched in self.uploading.values())

    def begin_snapshot(self, snapshot, now):
        record = self.records.get(snapshot.position.number)
        is_there = record and record.position == snapshot.position
        if not is_there or record.number < self.trimmed or self.is_uploading(now):
            return False
        self.uploading[snapshot.id], self.chunks[snapshot.id] = (record.volume, now), ()
        return True

    def add_chunk(self, snapshot, content, now):
        if snapshot in self.uploading:
            self.uploading[snapshot] = self.uploading[snapshot][0], now
            self.chunks[snapshot] += (content,)
        return snapshot in self.uploading

    def finish_snapshot(self, snapshot):
        if started := self.uploading.pop(snapshot.id, None):
            self.whole = sorted([*self.whole, (snapshot, started[0])], key=lambda one: one[1])
        return bool(started)

    def raise_trimmed(self):
        self.trimmed = max(self.trimmed, self.whole[-2:][0][0].position.number)
        return self.trimmed

    def delete(self, trimmed):
        for snapshot, _ in self.whole[:-2]:
            del self.chunks[snapshot.id]
        del self.whole[:-2]
        for number, record in list(self.records.items()):
            if number < trimmed and record.kind != Kind.CLAIM:
                del self.records[number]


class Server:
    def __init__(self, chance, fail, delay):
        self.chance, self.fail, self.delay = chance, fail, delay
        self.loop = asyncio.get_running_loop()
        self.tables = None
        self.nodes = {}  # by name: its report, and when it came
        self.confirmed = {}  # by position: the epoch that was ever told so
        self.last_claim = None  # the epoch of the newest claim that is confirmed
        self.hastens_snapshots = False
        self.page = 2000
        #: While the replica is away: the tables as they were before each write that it lacks.
        self.unreplicated = None
        self.warns = self.loses = self.dawdles = 0.0  # each is a chance
        self.is_down, self.cut_off = False, set()
        self._waiting = []  # answers that wait for the replica
        #: Called as the server takes up a call, and again before its answer leaves.
        self.on_call = lambda caller, name, subject, is_done: None

    def lose_replica(self):
        if self.unreplicated is None:
            self.unreplicated = []

    def regain_replica(self):
        self.unreplicated, waiting, self._waiting = None, self._waiting, []
        for answer in waiting:
            answer()

    def fail_over(self):
        """The replica has some beginning of what was waiting for it. No one is answered."""
        if self.unreplicated:
            self.tables = self.chance.choice(
                [self.unreplicated[0], *self.unreplicated, self.tables]
            )
        self.unreplicated, self._waiting = None, []

    def write(self, change, answer):
        """`answer` gets the change's result, and whether PostgreSQL warned."""
        if self.unreplicated is not None:
            self.unreplicated.append(self.tables.copy())
        result = change(self.tables)
        if self.unreplicated is None or result is False:
            answer(result, False)
        elif self.chance.random() < self.warns:
            answer(result, True)
        else:
            self._waiting.append(lambda: answer(result, False))

    def note_confirmed(self, record):
        if self.confirmed.setdefault(record.number, record.epoch) != record.epoch:
            self.fail(Broken(f"position {record.number} was confirmed to two epochs"))
        if record.kind == Kind.CLAIM and record.number >= max(self.confirmed):
            self.last_claim = record.epoch

    def survey(self, report):
        now, tables = self.loop.time(), self.tables
        if report is not None:
            known, at = self.nodes.get(report.name, (report, now))
            is_same = (known.directory, known.address) == (report.directory, report.address)
            if is_same or now - at > roster.GONE_AFTER:
                self.nodes[report.name] = report, now
        head, (snapshot, volume) = tables.records[tables.head], tables.whole[-1]
        since = head.volume - volume
        return Overview(
            tables.cluster,
            tables.halted,
            tables.secrets,
            head.position,
            tables.successor[1] if tables.successor[0] == head.epoch else None,
            [(report, now - at) for _, (report, at) in sorted(self.nodes.items())],
            snapshot._replace(size=0) if self.hastens_snapshots else snapshot,
            tables.is_uploading(now),
            since,
            head.volume - (tables.records[tables.trimmed].volume if tables.trimmed else 0),
        )


class MemoryLog:
    """One node's `Log`. The server goes on with a call whatever becomes of the caller."""

    def __init__(self, server, caller=None, patience=1.0, is_dead=lambda: False):
        self._server, self._caller, self._patience = server, caller, patience
        self._is_dead = is_dead

    async def append(self, record, previous, is_repeat):
        def serve(answer):
            def conclude(is_stored, has_warned):
                if is_stored and not has_warned:
                    self._server.note_confirmed(record)
                stored = Outcome.WARNED if has_warned else Outcome.STORED
                answer(stored if is_stored else Outcome.REFUSED)

            self._server.write(lambda tables: tables.append(record, previous), conclude)

        return await self._call("append", serve, record)

    async def read(self, after, probe):
        return await self._call("read", lambda answer: answer(self._tables.read(after, probe)))

    async def survey(self, report):
        return await self._call("survey", lambda answer: answer(self._server.survey(report)))

    async def halt(self, why):
        await self._commit(lambda tables: setattr(tables, "halted", tables.halted or why))

    async def halt_if_lacking(self, cluster, position, why):
        def change(tables):
            page = tables.read(0, position.number)
            is_lacking = page.head.number < position.number or page.probed_epoch != position.epoch
            tables.halted = tables.halted or (why if is_lacking else None)
            return is_lacking

        return await self._commit(change)

    async def name_successor(self, epoch, node):
        await self._commit(lambda tables: setattr(tables, "successor", (epoch, node)))

    async def begin_snapshot(self, snapshot):
        return await self._commit(lambda tables: tables.begin_snapshot(snapshot, self._now))

    async def add_chunk(self, snapshot, number, content):
        if not await self._commit(lambda tables: tables.add_chunk(snapshot, content, self._now)):
            raise Unavailable("The snapshot is gone.")

    async def finish_snapshot(self, snapshot):
        if not await self._commit(lambda tables: tables.finish_snapshot(snapshot)):
            raise Unavailable("The snapshot is gone.")

    async def read_chunk(self, snapshot, number):
        def serve(answer):
            chunks = self._tables.chunks.get(snapshot, ())
            answer(chunks[number] if number < len(chunks) else None)

        return await self._call("read_chunk", serve)

    async def trim(self):
        trimmed = await self._commit(Tables.raise_trimmed)
        await self._commit(lambda tables: tables.delete(trimmed))

    async def has_cluster(self):
        return self._server.tables is not None

    async def create(self, cluster, secrets, records, chunks, replaces):
        found = [chunk async for chunk in chunks]
        contents = tuple(content for _, content in found)
        self._server.tables = Tables(
            cluster, secrets, records, found[-1][0], contents, self._server.page
        )

    async def close(self):
        pass

    @property
    def _tables(self):
        return self._server.tables

    @property
    def _now(self):
        return self._server.loop.time()

    async def _commit(self, change):
        def serve(answer):
            self._server.write(change, lambda *outcome: answer(outcome))

        result, has_warned = await self._call("commit", serve)
        if has_warned:
            raise Unavailable("The replica was not waited for.")
        return result

    async def _call(self, name, serve, subject=None):
        server, loop = self._server, self._server.loop
        outcome = loop.create_future()

        def is_lost():
            is_away = server.is_down or self._caller in server.cut_off
            return is_away or (server.loses and server.chance.random() < server.loses)

        def later(action, *arguments):
            is_late = server.dawdles and server.chance.random() < server.dawdles
            delay = server.chance.uniform(0, 5 * self._patience) if is_late else server.delay()
            loop.call_later(delay, action, *arguments, context=Context())

        def arrive():
            server.on_call(self._caller, name, subject, False)
            if not is_lost():
                serve(answer)

        def answer(result):
            server.on_call(self._caller, name, subject or result, True)
            if not is_lost():
                later(settle, result, None)

        def settle(result, error):
            if not (outcome.done() or self._is_dead()):
                outcome.set_exception(error) if error else outcome.set_result(result)

        if not self._is_dead():
            later(arrive)
        timer = loop.call_later(self._patience, settle, None, Unavailable("It did not answer."))
        try:
            return await outcome
        finally:
            timer.cancel()

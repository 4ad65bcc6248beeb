"""The log's rules, held against PostgreSQL and against the simulator's stand-in alike."""

import asyncio
import functools
import random
import secrets
from contextlib import asynccontextmanager

import asyncpg
import pytest

from brokerd.cluster.errors import Unavailable, Unfit
from brokerd.cluster.log import Kind, Outcome, Record, Report, Snapshot
from brokerd.cluster.postgres import PostgresLog
from simulation.log import MemoryLog, Server

A, B, C = (letter * 16 for letter in (b"a", b"b", b"c"))
STORED, REFUSED = Outcome.STORED, Outcome.REFUSED


def record(number, epoch, kind=Kind.BATCH):
    return Record(number, epoch, kind, b"content", 100 * number)


def snapshot_at(number, epoch=A):
    return Snapshot(secrets.token_bytes(16), record(number, epoch).position, 1, 1, 5)


@asynccontextmanager
async def opened(url, timeout=30):
    """Its first records are the claim of A and a beat. Without a URL, it is in memory."""

    async def chunks():
        yield snapshot_at(1), b"chunk"

    log = MemoryLog(Server(random.Random(0), pytest.fail, lambda: 0), patience=timeout)
    if url is not None:
        log = PostgresLog(url, f"log_{secrets.token_hex(4)}", False, timeout)
    first = [record(1, A, Kind.CLAIM), record(2, A, Kind.BEAT)]
    await log.create(b"id", b"secrets", first, chunks(), replaces=False)
    try:
        yield log
    finally:
        await log.close()


def on_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


@pytest.fixture(params=["memory", "postgres"])
def url(request):
    return request.getfixturevalue("servers").url if request.param == "postgres" else None


async def add(log, number, epoch, kind=Kind.BATCH, after=None):
    return await log.append(record(number, epoch, kind), after or epoch, False)


async def store_snapshot(log, number, epoch=A):
    made = snapshot_at(number, epoch)
    assert await log.begin_snapshot(made)
    assert not await log.begin_snapshot(snapshot_at(number, epoch))
    await log.add_chunk(made.id, 0, b"chunk")
    await log.finish_snapshot(made)
    await log.trim()
    return made


@on_a_loop
async def test_a_position_belongs_to_the_first_epoch_that_takes_it(url):
    async with opened(url) as log:
        assert [await add(log, n, A) for n in (3, 3, 5)] == [STORED, STORED, REFUSED]
        assert await add(log, 4, B, Kind.CLAIM, after=C) is REFUSED
        assert await add(log, 4, B, Kind.CLAIM, after=A) is STORED
        assert await add(log, 4, C, Kind.CLAIM, after=A) is REFUSED
        assert [await add(log, n, A) for n in (4, 5)] == [REFUSED, REFUSED]
        page = await log.read(2, 3)
        assert page.records == [record(3, A), record(4, B, Kind.CLAIM)]
        assert page[:5] == (b"id", 0, None, page.records[1]._replace(content=b""), A)
        assert not await log.halt_if_lacking(b"id", record(3, A).position, "it has that")
        assert await log.halt_if_lacking(b"id", record(4, A).position, "why")
        await log.halt("another reason")
        assert await add(log, 5, C, Kind.CLAIM, after=B) is REFUSED
        assert (await log.read(4, 4))[2:] == ("why", page.head, B, [])


@on_a_loop
async def test_trimming_keeps_two_snapshots_and_every_claim(url):
    async with opened(url) as log:
        first = (await log.survey(None)).snapshot
        await add(log, 3, B, Kind.CLAIM, after=A)
        for number in range(4, 10):
            await add(log, number, B)
        older = await store_snapshot(log, 6, B)
        assert (await log.read(0, 1)).trimmed == 1
        newer = await store_snapshot(log, 8, B)
        chunks = [await log.read_chunk(one.id, 0) for one in (first, older, newer)]
        assert chunks == [None, b"chunk", b"chunk"]
        assert [(await log.read(6, probe)).probed_epoch for probe in (2, 4, 6)] == [A, B, B]
        assert [one.number for one in (await log.read(6, 6)).records] == [7, 8, 9]
        assert (await log.read(3, 3)).records == []
        assert await add(log, 4, C, Kind.CLAIM, after=B) is REFUSED
        assert not await log.begin_snapshot(snapshot_at(3, B))
        overview = await log.survey(None)
        assert (overview.snapshot, overview.since_snapshot, overview.size) == (newer, 100, 300)


@on_a_loop
async def test_a_running_node_keeps_its_name_and_a_switch_is_for_one_epoch(url):
    report = Report("one", b"its own", None, 2, 0.0, 1, "1.0", "host:1", None, b"signed", None)
    async with opened(url) as log:
        await log.survey(report)
        await log.survey(report._replace(position=3))
        await log.survey(report._replace(address="copy:1"))
        ((kept, _),) = (await log.survey(report._replace(directory=b"other"))).nodes
        assert kept == report._replace(position=3)
        await log.name_successor(A, "one")
        assert (await log.survey(None)).successor == "one"
        await add(log, 3, B, Kind.CLAIM, after=A)
        assert (await log.survey(None)).successor is None


@asynccontextmanager
async def as_operator(servers, **settings):
    db = await asyncpg.connect(
        servers.url, target_session_attrs="read-write", server_settings=settings
    )
    try:
        yield db
    finally:
        db.terminate()


async def waiting_for_the_replica(db):
    while not (
        pid := await db.fetchval("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
    ):
        await asyncio.sleep(0.01)
    return pid


@on_a_loop
async def test_only_the_replica_s_answer_confirms_an_append(servers):
    async with opened(servers.url) as log, as_operator(servers) as db:
        servers.replica.crash()
        try:
            appending = asyncio.create_task(add(log, 3, A))
            await db.execute("SELECT pg_cancel_backend($1)", await waiting_for_the_replica(db))
            assert await appending is Outcome.WARNED
            assert (await log.read(2, 2)).records == [record(3, A)]
            repeating = asyncio.create_task(log.append(record(3, A), A, True))
            await waiting_for_the_replica(db)
            assert not repeating.done()
        finally:
            servers.replica.start()
        assert await repeating is STORED


@on_a_loop
async def test_a_server_without_its_replica_is_not_halted_for_what_it_lacks(servers):
    async with opened(servers.url, timeout=2) as log:
        servers.replica.crash()
        try:
            with pytest.raises(Unavailable):
                await log.halt_if_lacking(b"id", record(9, A).position, "why")
        finally:
            servers.replica.start()
        assert (await log.survey(None)).halted is None


@on_a_loop
async def test_a_claim_ends_a_paused_node_s_append_and_no_one_else_s(servers):
    async with opened(servers.url, timeout=2) as log:
        table = f"{log._server.schema}.log"
        async with as_operator(servers, application_name="brokerd cluster") as paused:
            await paused.execute(f"BEGIN; INSERT INTO {table} VALUES (3, 'a', 3, '', 0)")
            assert await add(log, 3, B, Kind.CLAIM, after=A) is STORED
        async with as_operator(servers) as operator:
            await operator.execute(f"BEGIN; LOCK {table}")
            with pytest.raises(Unavailable, match="in time"):
                await add(log, 4, C, Kind.CLAIM, after=B)
            await operator.execute("COMMIT")


@pytest.mark.parametrize(
    ("setting", "is_cured_by_trust"),
    [
        ("synchronous_standby_names = ''", True),
        ("full_page_writes = off", True),
        ("fsync = off", False),
    ],
)
@on_a_loop
async def test_a_server_that_could_lose_a_write_is_refused(servers, setting, is_cured_by_trust):
    name = setting.split()[0]
    async with opened(servers.url) as log, as_operator(servers) as db:
        trusting = PostgresLog(servers.url, log._server.schema, True, 30)
        await add(log, 3, A)
        try:
            await db.execute(f"ALTER SYSTEM SET {setting}")
            await db.execute("SELECT pg_reload_conf()")
            with pytest.raises(Unfit, match=f"could lose acknowledged writes: {name}"):
                while await add(log, 3, A):
                    await asyncio.sleep(0.01)
            with pytest.raises(Unfit):
                await log.survey(None)
            (outcome,) = await asyncio.gather(add(trusting, 4, A), return_exceptions=True)
            assert (outcome is STORED) == is_cured_by_trust
        finally:
            await trusting.close()
            await db.execute(f"ALTER SYSTEM RESET {name}")
            await db.execute("SELECT pg_reload_conf()")
            while await db.fetchval(f"SELECT current_setting('{name}') IN ('', 'off')"):
                await asyncio.sleep(0.01)

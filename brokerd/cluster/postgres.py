"""The log in PostgreSQL. Its primary key decides who writes, and its replica keeps the data."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from brokerd.cluster import roster
from brokerd.cluster.connections import APPLICATION, DURABILITY, Lane, Server
from brokerd.cluster.errors import Unavailable, Unfit
from brokerd.cluster.log import Kind, Outcome, Overview, Page, Record, Report, Snapshot
from brokerd.sqlite.positions import Position

_SLOW_PATIENCE = 30.0  # seconds, for a statement that no client waits for
_PAGE_RECORDS, _PAGE_SIZE = 2000, 8 * 1024 * 1024
_TRIMMED_AT_ONCE, _TRIMMED_SIZE, _CHUNKS_AT_ONCE = 5000, 16 * 1024 * 1024, 16

# Encrypted bytes do not compress. Shortening a file would lock its table against appends.
_CHURNS = "vacuum_truncate = off, toast.vacuum_truncate = off, toast_tuple_target = 8160"
_TABLES = ("chunks", "snapshots", "nodes", "log", "cluster")
_SCHEMA = f"""
    CREATE TABLE cluster (
        id bytea NOT NULL, trimmed bigint NOT NULL DEFAULT 0, halted text, secrets bytea NOT NULL,
        successor text, successor_of bytea
    );
    CREATE TABLE log (
        position bigint PRIMARY KEY, epoch bytea NOT NULL, kind smallint NOT NULL,
        content bytea NOT NULL, volume bigint NOT NULL
    ) WITH ({_CHURNS});
    CREATE TABLE snapshots (
        id bytea PRIMARY KEY, position bigint NOT NULL, epoch bytea NOT NULL, format int NOT NULL,
        chunks int NOT NULL DEFAULT 0, size bigint NOT NULL DEFAULT 0, volume bigint NOT NULL,
        is_whole bool NOT NULL DEFAULT false, touched_at timestamptz NOT NULL DEFAULT now()
    );
    CREATE TABLE chunks (
        snapshot bytea REFERENCES snapshots, number int, content bytea NOT NULL,
        PRIMARY KEY (snapshot, number)
    ) WITH ({_CHURNS});
    CREATE TABLE nodes (
        name text PRIMARY KEY, directory bytea NOT NULL, epoch bytea, position bigint NOT NULL,
        lag float8 NOT NULL, format int NOT NULL, version text NOT NULL, address text NOT NULL,
        link_address text, signature bytea NOT NULL, problem text, reported_at timestamptz NOT NULL
    );
    ALTER TABLE log ALTER content SET STORAGE EXTERNAL;
    ALTER TABLE chunks ALTER content SET STORAGE EXTERNAL;
"""

# DO UPDATE makes a repeated append wait for the replica, which DO NOTHING would not.
_APPEND = f"""
    INSERT INTO log AS l SELECT $1::bigint, $2::bytea, $3::smallint, $4::bytea, $5::bigint
    WHERE EXISTS (SELECT FROM log WHERE position = $1 - 1 AND epoch = $6) {{}}
    ON CONFLICT (position) DO UPDATE SET epoch = l.epoch WHERE l.epoch = excluded.epoch
    RETURNING {DURABILITY}"""
_ADD = _APPEND.format("")
# Trimming frees positions. The lock keeps it from passing a claim that has yet to commit.
_CLAIM = _APPEND.format(
    "AND EXISTS (SELECT FROM cluster WHERE trimmed < $1 AND halted IS NULL FOR SHARE)"
)
_UNBLOCK = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE pid = ANY (pg_blocking_pids($1)) AND application_name = $2"""
_HEAD = "SELECT position, epoch, kind, volume FROM log ORDER BY position DESC LIMIT 1"
# The first row is the head, and has what is known of the whole log.
_READ = f"""
    SELECT h.position, h.epoch, h.kind, ''::bytea, h.volume, c.id, c.trimmed, c.halted,
        (SELECT epoch FROM log WHERE position <= $2 ORDER BY position DESC LIMIT 1)
    FROM cluster c, ({_HEAD}) h
    UNION ALL
    SELECT position, epoch, kind, content, volume, NULL, NULL, NULL, NULL FROM log
    WHERE position > $1 AND position <= $1 + {_PAGE_RECORDS}
    AND volume <= (SELECT volume FROM log WHERE position = $1 + 1) + $3"""
_HALT = "UPDATE cluster SET halted = coalesce(halted, $1)"
_HALT_IF_LACKING = f"""{_HALT} WHERE id = $2 AND ((SELECT max(position) FROM log) < $3 OR $4
    IS DISTINCT FROM (SELECT epoch FROM log WHERE position <= $3 ORDER BY position DESC LIMIT 1))
    RETURNING 1"""
_FIELDS = ", ".join(Report._fields)
_REPORT = f"""
    INSERT INTO nodes AS n VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, now())
    ON CONFLICT (name) DO UPDATE
    SET ({_FIELDS}, reported_at) = ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, now())
    WHERE (n.directory, n.address) = ($2, $8)
    OR n.reported_at < now() - interval '{roster.GONE_AFTER} s'"""
_NODES = f"""
    SELECT {_FIELDS}, extract(epoch FROM now() - reported_at)::float8 FROM nodes
    WHERE reported_at > now() - interval '1 day' ORDER BY name"""
_UPLOADING = "SELECT FROM snapshots WHERE NOT is_whole AND touched_at > now() - interval '30 s'"
_SURVEY = f"""
    SELECT c.id, c.halted, c.secrets, h.position, h.epoch,
        CASE WHEN successor_of = h.epoch THEN successor END AS successor,
        s.id AS snapshot, s.position AS s_position, s.epoch AS s_epoch, s.format, s.chunks, s.size,
        EXISTS ({_UPLOADING}) AS is_uploading, h.volume - s.volume AS since,
        h.volume - coalesce((SELECT volume FROM log WHERE position = trimmed), 0) AS kept,
        {DURABILITY}
    FROM cluster c, ({_HEAD}) h,
        (SELECT * FROM snapshots WHERE is_whole ORDER BY position DESC LIMIT 1) s"""
_BEGIN_SNAPSHOT = f"""
    INSERT INTO snapshots (id, position, epoch, format, volume)
    SELECT $1, position, epoch, $4, volume FROM log, cluster
    WHERE position = $2 AND epoch = $3 AND position >= trimmed AND NOT EXISTS ({_UPLOADING})
    RETURNING 1"""
# An upload that has been given up for dead can neither go on nor finish.
_IS_ALIVE = "id = $1 AND NOT is_whole AND touched_at > '-infinity'"
_ADD_CHUNK = f"""
    WITH alive AS (UPDATE snapshots SET touched_at = now() WHERE {_IS_ALIVE} RETURNING id)
    INSERT INTO chunks SELECT id, $2, $3 FROM alive RETURNING 1"""
_FINISH_SNAPSHOT = f"""
    UPDATE snapshots SET is_whole = true, chunks = $2, size = $3 WHERE {_IS_ALIVE} RETURNING 1"""
_KEPT = "SELECT id, position FROM snapshots WHERE is_whole ORDER BY position DESC, id LIMIT 2"
_GIVE_UP = f"""
    UPDATE snapshots SET is_whole = false, touched_at = '-infinity'
    WHERE id NOT IN (SELECT id FROM ({_KEPT}) k)
    AND (is_whole OR touched_at < now() - interval '1 min') RETURNING id"""
_RAISE_TRIMMED = f"""
    UPDATE cluster SET trimmed = greatest(trimmed, (SELECT min(position) FROM ({_KEPT}) k))
    RETURNING trimmed"""
_TRIM = f"""
    WITH first AS (
        SELECT position, volume FROM log WHERE position > $1 AND kind != {Kind.CLAIM:d}
        ORDER BY position LIMIT 1
    ), gone AS (
        DELETE FROM log WHERE kind != {Kind.CLAIM:d} AND position >= (SELECT position FROM first)
        AND position < (SELECT least($2, position + {_TRIMMED_AT_ONCE}) FROM first)
        AND volume <= (SELECT volume + {_TRIMMED_SIZE} FROM first) RETURNING position
    ) SELECT max(position) FROM gone"""
_DELETE_CHUNKS = f"""
    DELETE FROM chunks WHERE snapshot = $1
    AND number IN (SELECT number FROM chunks WHERE snapshot = $1 LIMIT {_CHUNKS_AT_ONCE})
    RETURNING 1"""


class PostgresLog:
    """A `Log`. Appends and reads have a connection to themselves, so nothing else delays them."""

    def __init__(self, url: str, name: str, trusts_storage: bool, timeout: float) -> None:
        server = self._server = Server(url, name, trusts_storage)
        # An append that hangs leaves time for another attempt, perhaps on another host.
        self._main = Lane(server, timeout / 2)
        self._control = Lane(server, timeout)
        self._reports = Lane(server, timeout, synchronous_commit="off")
        self._slow = Lane(server, _SLOW_PATIENCE)
        self._endless = Lane(server, None)
        self._lock_patience = min(1.0, timeout / 5)
        self._page_size = _PAGE_SIZE

    async def append(self, record: Record, previous: bytes, is_repeat: bool) -> Outcome:
        is_claim = record.kind == Kind.CLAIM
        async with self._main.taken() as db:
            unblocking = None
            if is_claim or is_repeat:
                unblocking = asyncio.create_task(self._unblock(db.get_server_pid()))
            try:
                stored = await db.fetchrow(_CLAIM if is_claim else _ADD, *record, previous)
            finally:
                if unblocking is not None:
                    unblocking.cancel()
            if stored is None:
                return Outcome.REFUSED
            self._server.check_durability(stored)
            return Outcome.WARNED if self._main.has_warned else Outcome.STORED

    async def _unblock(self, pid: int) -> None:
        """A node that was paused or cut off in the middle of an append keeps its row's lock."""
        await asyncio.sleep(self._lock_patience)
        with suppress(Unavailable):
            async with self._control.taken() as db:
                await db.execute(_UNBLOCK, pid, APPLICATION)

    async def read(self, after: int, probe: int) -> Page:
        """A page shrinks after a fault, so that a node on a slow network still catches up."""
        size, self._page_size = self._page_size, max(1, self._page_size // 4)
        async with self._main.taken() as db:
            rows = await db.fetch(_READ, after, probe, size)
        self._page_size = min(_PAGE_SIZE, 2 * size)
        (head,) = (row for row in rows if row[5] is not None)
        found = sorted(Record(*row[:5]) for row in rows if row is not head)
        return Page(head[5], head[6], head[7], Record(*head[:5]), head[8], found)

    async def survey(self, report: Report | None) -> Overview:
        self._reports.follow(self._main)  # its own commits never wait, so it would not notice
        try:
            async with self._reports.taken() as db:
                if report is not None:
                    await db.execute(_REPORT, *report)
                row, nodes = await db.fetchrow(_SURVEY), await db.fetch(_NODES)
                self._server.check_durability(row)
        except Unfit:
            self._main.close()  # so that the next append checks for itself
            raise
        where = Position(row["s_position"], row["s_epoch"])
        return Overview(
            cluster=row["id"],
            halted=row["halted"],
            secrets=row["secrets"],
            head=Position(row["position"], row["epoch"]),
            successor=row["successor"],
            nodes=[(Report(*node[:-1]), node[-1]) for node in nodes],
            snapshot=Snapshot(row["snapshot"], where, row["format"], row["chunks"], row["size"]),
            is_uploading=row["is_uploading"],
            since_snapshot=row["since"],
            size=row["kept"],
        )

    async def halt(self, why: str) -> None:
        await self._commit(self._control, _HALT, why)

    async def halt_if_lacking(self, cluster: bytes, position: Position, why: str) -> bool:
        # A server that has been replaced also lacks records. It has no replica, so this fails.
        await self._commit(self._main, "UPDATE cluster SET halted = halted")
        return bool(await self._commit(self._main, _HALT_IF_LACKING, why, cluster, *position))

    async def name_successor(self, epoch: bytes, node: str) -> None:
        naming = "UPDATE cluster SET successor_of = $1, successor = $2"
        await self._commit(self._control, naming, epoch, node)

    async def replace_secrets(self, secrets: bytes) -> None:
        await self._commit(self._control, "UPDATE cluster SET secrets = $1", secrets)

    async def begin_snapshot(self, snapshot: Snapshot) -> bool:
        values = snapshot.id, *snapshot.position, snapshot.format
        return bool(await self._commit(self._slow, _BEGIN_SNAPSHOT, *values))

    async def add_chunk(self, snapshot: bytes, number: int, content: bytes) -> None:
        if not await self._commit(self._slow, _ADD_CHUNK, snapshot, number, content):
            raise Unavailable("The snapshot took too long, and was given up.")

    async def finish_snapshot(self, snapshot: Snapshot) -> None:
        values = snapshot.id, snapshot.chunks, snapshot.size
        if not await self._commit(self._slow, _FINISH_SNAPSHOT, *values):
            raise Unavailable("The snapshot took too long, and was given up.")

    async def read_chunk(self, snapshot: bytes, number: int) -> bytes | None:
        async with self._slow.taken() as db:
            reading = "SELECT content FROM chunks WHERE snapshot = $1 AND number = $2"
            content: bytes | None = await db.fetchval(reading, snapshot, number)
        return content

    async def trim(self) -> None:
        ((trimmed,),) = await self._commit(self._slow, _RAISE_TRIMMED)
        for (snapshot,) in await self._commit(self._slow, _GIVE_UP):
            while await self._commit(self._slow, _DELETE_CHUNKS, snapshot):
                pass
            await self._commit(self._slow, "DELETE FROM snapshots WHERE id = $1", snapshot)
        reached = 0
        while reached is not None:
            ((reached,),) = await self._commit(self._slow, _TRIM, reached, trimmed)
        # Autovacuum may come a minute late, and is throttled, while the log goes on growing.
        async with self._endless.taken() as db:
            await db.execute("VACUUM (SKIP_LOCKED) log, chunks")
        self._endless.close()

    async def has_cluster(self) -> bool:
        """Whether the schema has a table with any of our names, ours or not."""
        async with self._control.taken() as db:
            query = "SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = ANY ($2)"
            return bool(await db.fetch(query, self._server.schema, _TABLES))

    async def create(
        self,
        cluster: bytes,
        secrets: bytes,
        records: list[Record],
        chunks: AsyncIterator[tuple[Snapshot, bytes]],
        replaces: bool,
    ) -> None:
        """Make the tables with their first records and snapshot, all in one transaction."""
        async with self._endless.taken() as db, db.transaction():
            if not await db.fetchval("SELECT current_schema()"):
                await db.execute(f'CREATE SCHEMA "{self._server.schema}"')
            if replaces:
                await db.execute(f"DROP TABLE IF EXISTS {', '.join(_TABLES)}")
            await db.execute(_SCHEMA)
            await db.execute("INSERT INTO cluster (id, secrets) VALUES ($1, $2)", cluster, secrets)
            await db.executemany("INSERT INTO log VALUES ($1, $2, $3, $4, $5)", records)
            async for snapshot, content in chunks:
                if snapshot.chunks == 1:
                    values = snapshot.id, *snapshot.position, snapshot.format
                    await db.execute(_BEGIN_SNAPSHOT, *values)
                await db.execute(_ADD_CHUNK, snapshot.id, snapshot.chunks - 1, content)
            await db.execute(_FINISH_SNAPSHOT, snapshot.id, snapshot.chunks, snapshot.size)
            await db.execute("SET LOCAL synchronous_commit = local")
        # Unlike that commit, this one cannot wait for ever for a replica.
        await self._commit(self._slow, "UPDATE cluster SET halted = NULL")

    async def close(self) -> None:
        for lane in (self._main, self._control, self._reports, self._slow, self._endless):
            lane.close()

    async def _commit(self, lane: Lane, statement: str, *values: object) -> list[Any]:
        async with lane.taken() as db:
            rows: list[Any] = await db.fetch(statement, *values)
            if lane.has_warned:
                raise Unavailable("PostgreSQL did not wait for its replica.")
        return rows

"""Tables on a small disk: growth stops at the reserve, and removals work below it."""

import os
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from brokerd_client import DiskFull, connect
from support.helpers import begin, column, dead, drain, eventually, in_thread, texts
from support.sql_scripts import output, script, tsql

MIB = 1 << 20
RESERVE = 16 * MIB
FULL = DiskFull.number
ROWS = "(SELECT a.n * 100 + b.n n FROM numbers a, numbers b) x"
pytestmark = pytest.mark.settings(disk_reserve="16MiB")


class Disk:
    """What the daemon is told of its disk, which also holds SQLite's temporary files."""

    def __init__(self, directory):
        self.directory, self.capacity = directory, 1 << 40
        self.least = self.capacity

    def used(self):
        paths, total = list(self.directory.rglob("*")), 0
        for descriptor in Path("/proc/self/fd").glob("*"):
            with suppress(OSError):
                paths += [descriptor] if "etilqs" in os.readlink(descriptor) else []
        for path in paths:
            with suppress(OSError):
                total += path.stat().st_size
        return total

    def leave(self, free):
        self.capacity, self.least = self.used() + free, free

    def usage(self, path):
        free = max(0, self.capacity - self.used())
        self.least = min(self.least, free)
        return SimpleNamespace(free=free)


@pytest.fixture
def disk(daemon, monkeypatch):
    disk = Disk(daemon.settings.data)
    monkeypatch.setattr("shutil.disk_usage", disk.usage)
    return disk


@pytest.fixture
def broker(daemon, disk):
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        numbers = ", ".join(f"({n})" for n in range(100))
        tsql(broker, f"CREATE TABLE numbers (n INT) INSERT numbers VALUES {numbers}")
        tsql(broker, "CREATE TABLE t (n INT, text VARCHAR(8000)) INSERT t VALUES (-1, '')")
        yield broker


def count(broker):
    return tsql(broker, "SELECT COUNT(*) FROM t")[0][0]


@pytest.mark.parametrize(
    "statement",
    [
        f"INSERT t SELECT n, SPACE(4000) FROM {ROWS}",
        f"SELECT n, SPACE(4000) s INTO copy FROM {ROWS}",
        f"SELECT n, REPLICATE(N'€', 1000) s INTO copy FROM {ROWS}",
        "BEGIN TRAN WHILE 1 = 1 INSERT t SELECT n, SPACE(8000) FROM numbers",
        "BEGIN TRAN ALTER TABLE numbers ADD b CHAR(8000), c VARCHAR(MAX) "
        "UPDATE numbers SET c = REPLICATE(CAST('x' AS VARCHAR(MAX)), 400000)",
    ],
    ids=["insert", "into", "non-ascii", "loop", "update"],
)
def test_one_transaction_cannot_eat_the_reserve(broker, disk, statement):
    disk.leave(RESERVE + 20 * MIB)
    assert script(broker, statement)[1] == [FULL]
    assert disk.least >= RESERVE and count(broker) == 1
    eventually(lambda: disk.usage(None).free > RESERVE + 14 * MIB)  # its log is given back
    begin(broker, "sent")


def test_an_index_that_does_not_fit_is_refused(broker, disk):
    tsql(broker, f"INSERT t SELECT n, CONCAT(n, SPACE(700), 'x') FROM {ROWS}")
    eventually(lambda: not any(p.stat().st_size for p in disk.directory.glob("tables/*-wal")))
    disk.leave(RESERVE + 8 * MIB)
    assert script(broker, "CREATE INDEX i ON t (text)")[1] == [FULL]
    assert script(broker, "CREATE INDEX i ON t (n)")[1] == []


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="temporary files have no names")
@pytest.mark.parametrize(
    "statement",
    [
        f"SELECT n, SPACE(6000) s INTO #t FROM {ROWS} SELECT COUNT(*) FROM #t",
        f"SELECT x.n FROM {ROWS}, numbers c, numbers d ORDER BY CAST(SPACE(7000 + x.n % 2) AS VARCHAR(MAX)) COLLATE Latin1_General_BIN",
    ],
    ids=["temporary table", "sort"],
)
def test_temporary_files_leave_the_reserve(broker, disk, statement):
    disk.leave(2 * RESERVE + 4 * MIB)
    with broker.transaction() as tx:
        running = in_thread(lambda: list(output(tx, statement)))
        eventually(lambda: disk.usage(None) and running.done())
        assert running.result()[-1]["error"]["number"] == FULL
        assert disk.least >= RESERVE // 2  # it is stopped at the first look below the reserve
        eventually(lambda: disk.usage(None).free > 2 * RESERVE)  # though the session is open


def test_the_error_is_caught_and_the_transaction_cannot_commit(broker, disk):
    begin(broker, "kept")
    disk.leave(RESERVE // 2)
    with pytest.raises(DiskFull, match=r"disk_reserve\. DELETE, TRUNCATE or DROP"):
        tsql(broker, "INSERT t VALUES (1, '')")
    work = "BEGIN TRAN RECEIVE * FROM billing INSERT t VALUES (1, '') COMMIT"
    assert script(broker, work)[1] == [FULL]
    caught = f"BEGIN TRY {work} END TRY BEGIN CATCH SELECT ERROR_NUMBER(), XACT_STATE() ROLLBACK"
    assert script(broker, caught + " END CATCH") == ([(FULL, -1)], [])
    assert texts(drain(broker)) == ["kept"]


def test_removals_work_below_the_reserve_and_make_room(broker, disk):
    _, errors = script(
        broker,
        f"INSERT t SELECT n, SPACE(2000) FROM {ROWS}",
        "CREATE INDEX i ON t (n) CREATE UNIQUE INDEX j ON t (n) CREATE TABLE u (a INT, b INT)",
        "INSERT u VALUES (1, 2) CREATE TABLE w (a INT)",
        "CREATE PROC p AS RETURN",
    )
    assert errors == []
    eventually(lambda: disk.used() < 40 * MIB)  # with the ballast, but not the large log
    disk.leave(RESERVE - 4 * MIB)
    for refused in (
        "INSERT u VALUES (3, 4)",
        "CREATE TABLE v (n INT)",
        "CREATE VIEW v AS SELECT 1 n",
    ):
        assert script(broker, refused)[1] == [FULL], refused
    removals = [
        "DROP INDEX i ON t",
        "ALTER TABLE u DROP COLUMN b",
        "UPDATE t SET text = NULL WHERE n = 5",
        "SELECT n INTO #few FROM numbers DELETE t WHERE n IN (SELECT n FROM #few)",
        "DELETE u",
        "DROP PROC p DROP TABLE w",
        "TRUNCATE TABLE t",
    ]
    for removal in removals:
        assert script(broker, removal)[1] == [], removal
    eventually(lambda: script(broker, "INSERT t VALUES (1, '')")[1] == [])
    assert script(broker, "INSERT t VALUES (1, '')")[1] == [2601]  # the index that was left
    eventually(lambda: broker.status()["healthy"])
    begin(broker, "again")


@pytest.mark.parametrize("catches", [False, True])
def test_a_reader_that_has_no_room_blames_no_message(broker, disk, daemon, caplog, catches):
    work = """BEGIN TRAN DECLARE @b VARCHAR(9) RECEIVE @b = CAST(message_body AS VARCHAR) FROM billing
        IF @b IS NOT NULL INSERT t VALUES (1, @b) COMMIT"""
    if catches:
        work = f"BEGIN TRY {work} END TRY BEGIN CATCH ROLLBACK; THROW END CATCH"
    broker.alter_queue("billing", poison="dead_letter", max_attempts=1)
    begin(broker, "job")
    activation = "STATUS = ON, PROCEDURE_NAME = p, MAX_QUEUE_READERS = 1, EXECUTE AS OWNER"
    script(broker, f"CREATE PROC p AS {work}")
    disk.leave(RESERVE // 2)
    script(broker, f"ALTER QUEUE billing WITH ACTIVATION ({activation})")
    eventually(lambda: f"error {FULL}" in caplog.text)
    assert dead(broker) == [] and column(broker, "service_queues", "depth", name="billing") == [1]
    disk.leave(1 << 30)
    eventually(lambda: daemon.advance(10) or count(broker) == 2)

"""Space that was used comes back, and a disk that is only full is never called damaged."""

import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from brokerd.daemon import DaemonError
from brokerd.store import files
from brokerd.testing import ThreadDaemon
from brokerd_client import DiskFull, connect
from record_formats import FOLDER
from simulation import disk as disks
from support.helpers import begin, do, drain, eventually, texts

MIB = 1024 * 1024
BODY = bytes(100_000)

needs_vfs = pytest.mark.skipif(not disks.is_available(), reason="this SQLite takes no VFS")


@pytest.fixture
def data(tmp_path):
    return tmp_path.resolve() / "data"


@pytest.fixture
def small_disk(data, monkeypatch):
    """What the daemon is told is free: the capacity, less its own files."""
    disk = SimpleNamespace(capacity=12 * MIB)

    def usage(_):
        while True:
            try:
                used = sum(path.stat().st_size for path in data.rglob("*"))
            except FileNotFoundError:
                continue
            return SimpleNamespace(free=max(0, disk.capacity - used))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    return disk


@pytest.fixture
def released(data, command):
    """The first release's files, which cannot shrink."""
    command("restore", FOLDER / "backup-1.zip", "--data", data)


def fill(broker):
    broker.create_service("jobs")
    sent = 0
    with pytest.raises(DiskFull):
        while True:
            do(broker, "post", "jobs", "jobs", BODY)
            sent += 1
    assert sent > 20
    return sent


def size(path):
    return path.stat().st_size


def pragma(path, name):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(f"PRAGMA {name}").fetchone()[0]


def test_a_drained_store_returns_its_space_to_the_disk(small_disk, data, start_daemon):
    with connect(start_daemon(disk_reserve="4MiB").url) as broker:
        assert fill(broker) == len(drain(broker, "jobs"))
        eventually(lambda: broker.status()["healthy"] and size(data / "broker.db") < MIB)
        do(broker, "post", "jobs", "jobs", "again")
        assert texts(drain(broker, "jobs")) == ["again"]


def test_a_store_shrinks_around_the_messages_that_remain(data, start_daemon):
    with connect(start_daemon(disk_reserve="1MiB").url) as broker:
        for name in ("shop", "billing"):
            broker.create_service(name)
        for number in range(60):
            begin(broker, BODY)
            begin(broker, f"{number} " * 3000, source="billing", target="shop")
        eventually(lambda: size(data / "broker.db") > 5 * MIB)
        assert len(drain(broker)) == 60
        eventually(lambda: size(data / "broker.db") < 1.5 * MIB)
        assert texts(drain(broker, "shop")) == [f"{number} " * 3000 for number in range(60)]


def test_a_released_store_uses_its_free_pages_again(released, small_disk, data, start_daemon):
    daemon = start_daemon(disk_reserve="4MiB")
    with connect(daemon.url) as broker:
        sent = fill(broker)
        assert len(drain(broker, "jobs")) == sent
        small_disk.capacity -= MIB  # so that the disk itself stays below the reserve
        eventually(lambda: broker.status()["healthy"])
        largest = size(data / "broker.db") + size(data / "broker.db-wal")
        for _ in range(sent // 2):
            do(broker, "post", "jobs", "jobs", BODY)
        assert size(data / "broker.db") <= largest
        assert len(drain(broker, "jobs")) == sent // 2
        eventually(lambda: "brokerd compact" in " ".join(broker.status()["warnings"]))
        small_disk.capacity = 0  # the log needs real space
        eventually(lambda: not broker.status()["healthy"])


def test_a_table_file_returns_its_space_to_the_disk(data, start_daemon):
    with connect(start_daemon(disk_reserve="1MiB").url) as broker:
        do(broker, "tsql", "CREATE TABLE t (n INT PRIMARY KEY, b VARBINARY(MAX))")
        (path,) = data.glob("tables/*.db")
        for number in range(80):
            do(broker, "tsql", "INSERT t VALUES (@n, @b)", n=number, b=BODY)
        assert size(path) > 3 * MIB
        do(broker, "tsql", "DELETE t WHERE n < 79")
        eventually(lambda: size(path) < MIB)
        assert do(broker, "tsql", "SELECT * FROM t") == [{"n": 79, "b": BODY}]


def test_compact_converts_released_files(released, data, start_daemon, command):
    daemon = start_daemon()
    with connect(daemon.url) as broker:
        broker.create_service("jobs")
        do(broker, "tsql", "CREATE TABLE t (b VARBINARY(MAX)) INSERT t VALUES (@b)", b=BODY * 20)
        do(broker, "post", "jobs", "jobs", BODY * 20)
        do(broker, "tsql", "DELETE t")
        drain(broker, "jobs")
        do(broker, "post", "jobs", "jobs", "kept")
    assert "in use" in command("compact", "--data", data, status=1)
    daemon.stop()
    assert pragma(data / "broker.db", "auto_vacuum") == 0
    report = command("compact", "--data", data, "--json")
    assert {row["file"] for row in report} == {"broker.db", "tables/2.db"}
    for row in report:
        path = data / row["file"]
        assert row["before"] > 2_000_000 > 4 * row["after"] == 4 * size(path)
        assert pragma(path, "auto_vacuum") == 2 and path.stat().st_mode & 0o777 == 0o600
    daemon.start()
    with connect(daemon.url) as broker:
        assert texts(drain(broker, "jobs")) == ["kept"]
        assert do(broker, "tsql", "SELECT Item FROM Priced") == [{"Item": "thé"}]


def test_compact_refuses_what_is_missing_damaged_or_open(released, data, command, tmp_path):
    assert "--data" in command("compact", "--data", tmp_path / "nowhere", status=1)
    assert not (tmp_path / "nowhere").exists()
    with closing(sqlite3.connect(data / "tables/2.db")) as other:
        other.execute("SELECT * FROM commits").fetchall()
        assert "locked" in command("compact", "--data", data, status=1)
    store = data / "broker.db"
    store.write_bytes(damaged := store.read_bytes().replace(b"master", b"mister"))
    assert "damaged" in command("compact", "--data", data, status=1)
    assert store.read_bytes() == damaged


@needs_vfs
@pytest.mark.parametrize("what", ["a new store", "a migration", "a table's migration", "compact"])
def test_a_full_disk_is_named_and_no_restore_is_advised(data, command, start_daemon, what):
    data.mkdir()
    if what != "a new store":
        command("restore", FOLDER / "backup-1.zip", "--data", data)
    if what == "a table's migration":
        files.upgrade(data / "broker.db")
    disk = disks.Disk(data)
    disk.capacity, disk.tables_are_full = None if what == "a table's migration" else 1, True
    try:
        if what == "compact":
            said = command("compact", "--data", data, status=1)
        else:
            with pytest.raises(DaemonError) as caught:
                ThreadDaemon(data).start()
            said = str(caught.value)
    finally:
        disk.detach()
    assert "disk is full" in said and "restore" not in said.lower() and "damaged" not in said
    with connect(start_daemon().url) as broker:
        assert what == "a new store" or len(do(broker, "tsql", "SELECT * FROM Priced")) == 1


def test_a_backup_names_the_lack_of_space(small_disk, start_daemon, command, tmp_path):
    small_disk.capacity = MIB
    said = command("--url", start_daemon().url, "backup", tmp_path / "backup.zip", status=1)
    assert "Free some" in said and "restore" not in said.lower()


def test_the_log_is_lengthened_ahead_of_commits_and_no_further_than_its_size(data, start_daemon):
    with connect(start_daemon(disk_reserve="12MiB").url) as broker:
        broker.create_service("shop")
        sizes = []
        for number in range(300):
            do(broker, "post", "shop", "shop", str(number))
            sizes.append(size(data / "broker.db-wal"))
        assert len(set(sizes[20:])) < 10 and 2 * MIB < sizes[20] <= sizes[-1] < 4.2 * MIB
        shutil.copytree(data, data.with_name("crashed"))
    with connect(start_daemon("crashed").url) as broker:
        assert texts(drain(broker, "shop")) == [str(number) for number in range(300)]

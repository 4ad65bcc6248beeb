"""A disk that is full, fails or loses power."""

import random
import re
import sqlite3
from contextlib import suppress
from types import SimpleNamespace

import pytest

from brokerd.testing import ThreadDaemon
from brokerd_client import CommitUnknown, DiskFull, connect
from record_formats import FOLDER
from simulation import disk as disks
from support.helpers import PATIENCE, begin, do, drain, eventually, in_thread, take, texts

needs_vfs = pytest.mark.skipif(not disks.is_available(), reason="this SQLite takes no VFS")


@pytest.fixture
def on_disk(tmp_path):
    """A threaded daemon on a simulated disk, with `shop` and `billing`."""
    daemon = ThreadDaemon(tmp_path.resolve() / "data", disk_reserve="2MiB")
    daemon.start()
    daemon.stop()
    disk = disks.Disk(daemon.settings.data)
    daemon.start()
    with connect(daemon.url, reconnect_timeout=0.3) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield daemon, disk, broker
    with suppress(sqlite3.Error):
        daemon.stop()
    disk.detach()


def recover(start_daemon, tmp_path, name, files):
    (tmp_path / name).mkdir()
    for file, content in files.items():
        (tmp_path / name / file).write_bytes(content)
    with connect(start_daemon(name).url) as broker:
        return texts(drain(broker))


@needs_vfs
def test_power_loss_keeps_every_acknowledged_commit(on_disk, start_daemon, tmp_path):
    _, disk, broker = on_disk
    dialog = begin(broker)
    for count in range(1, 6):
        do(broker, "send", dialog, str(count))
        found = recover(start_daemon, tmp_path, str(count), dict(disk.synced))
        assert found == [str(number + 1) for number in range(count)]


@needs_vfs
@pytest.mark.parametrize("failing", ["write", "sync"])
def test_a_failed_write_or_sync_leaves_the_commit_unknown(on_disk, start_daemon, tmp_path, failing):
    daemon, disk, broker = on_disk
    dialog = begin(broker, "kept")
    disk.failing = failing
    committing = in_thread(do, broker, "send", dialog, "unsure")
    eventually(daemon.runtime.failure.done)
    images = [disk.after_power_loss(random.Random(seed)) for seed in range(4)]
    with pytest.raises(sqlite3.OperationalError):
        daemon.stop()
    with pytest.raises(CommitUnknown):
        committing.result(PATIENCE)
    for seed, files in enumerate(images):
        assert recover(start_daemon, tmp_path, str(seed), files) in (["kept"], ["kept", "unsure"])


def test_whatever_writes_a_file_asks_for_the_sync_that_macos_needs(tmp_path, monkeypatch, command):
    """Creating, migrating, committing, checkpointing and compacting."""
    open_file, traces = sqlite3.connect, []

    def traced(*arguments, **options):
        traces.append(statements := [])
        db = open_file(*arguments, **options)
        db.set_trace_callback(statements.append)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    command("restore", FOLDER / "backup-1.zip", "--data", tmp_path / "released")
    for name in ("released", "new"):
        daemon = ThreadDaemon(tmp_path / name)
        daemon.start()
        with connect(daemon.url) as broker:
            do(broker, "tsql", "CREATE TABLE t (n INT)")
        daemon.stop()
        command("compact", "--data", tmp_path / name)
    scripts = [" ".join(statements) for statements in traces]
    writers = [one for one in scripts if re.search("COMMIT|VACUUM INTO|wal_checkpoint", one)]
    assert len(writers) >= 12 and [one for one in writers if "fullfsync = ON" not in one] == []


@needs_vfs
@pytest.mark.parametrize("by", ["our messages", "another program"])
def test_a_full_disk_refuses_sends_drains_and_recovers(on_disk, monkeypatch, by):
    daemon, disk, broker = on_disk
    disk.capacity, sent = 8_000_000, 0
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=disk.free))
    hog = disk.directory / "hog"
    with pytest.raises(DiskFull, match="free some space"):
        while True:
            do(broker, "post", "shop", "billing", bytes(20_000))
            sent += 1
            if sent == 20 and by == "another program":
                hog.write_bytes(bytes(disk.free))
    assert not broker.status()["healthy"]
    assert sum(len(take(broker)) for _ in range(sent + 1)) == sent
    disk.capacity *= 4
    eventually(lambda: broker.status()["healthy"])
    begin(broker, "again")
    assert texts(drain(broker)) == ["again"] and not daemon.runtime.failure.done()


@needs_vfs
def test_a_disk_with_no_byte_free_recovers_once_it_is_drained(on_disk, monkeypatch):
    daemon, disk, broker = on_disk
    disk.capacity = 8_300_000
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=disk.free))
    with pytest.raises(DiskFull):
        while True:
            do(broker, "post", "shop", "billing", bytes(100_000))
    (disk.directory / "hog").write_bytes(bytes(disk.free))
    while do(broker, "receive", "billing", top=1000, groups=1000, timeout=0):
        pass  # few commits, so the log has room for them and no write finds the disk full
    eventually(lambda: broker.status()["healthy"])
    begin(broker, "again")
    assert texts(drain(broker)) == ["again"] and not daemon.runtime.failure.done()

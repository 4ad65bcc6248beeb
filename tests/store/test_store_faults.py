"""What keeps the store from working for a while, or at all, without being a fault of the disk."""

import lzma
import os
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from brokerd.daemon import DaemonError
from brokerd.sqlite import version
from brokerd.testing import ThreadDaemon
from brokerd_client import BrokerError, connect, internal
from record_formats import FOLDER
from support.helpers import PATIENCE, do, drain, eventually, in_thread, texts

_LOCKER = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=30)
db.execute("BEGIN IMMEDIATE")
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def locked_by_another_process(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _LOCKER, path], **pipes) as process:
        assert process.stdout.readline()
        yield


def is_healthy(daemon):
    try:
        build_opener(ProxyHandler({})).open(f"http://{daemon.settings.http}/healthz").close()
    except HTTPError as error:
        error.close()
        return False
    return True


@pytest.mark.parametrize("pattern", ["broker.db", "tables/*.db"])
def test_commits_wait_for_a_write_lock(start_daemon, caplog, monkeypatch, pattern):
    monkeypatch.setattr("brokerd.sql.session.transaction._LOCK_PATIENCE", 10 * PATIENCE)
    daemon = start_daemon(http="127.0.0.1:0")
    with connect(daemon.url) as broker:
        broker.create_service("jobs")
        do(broker, "tsql", "CREATE TABLE t (n INT)")

        def commit():
            with broker.transaction() as tx:
                tx.tsql("INSERT t VALUES (1)")
                tx.post("jobs", "jobs", "waited")

        (path,) = daemon.settings.data.glob(pattern)
        with locked_by_another_process(path):
            committing = in_thread(commit)
            eventually(lambda: f"holds the write lock of {path}" in caplog.text)
            assert not is_healthy(daemon) and not committing.done()
            if pattern != "broker.db":
                assert str(path) in broker.status()["problems"][0]
        committing.result(PATIENCE)
        assert is_healthy(daemon)
        assert f"held the write lock of {path}" in " ".join(broker.status()["warnings"])
        assert texts(drain(broker, "jobs")) == ["waited"]
        assert do(broker, "tsql", "SELECT n FROM t") == [{"n": 1}]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux limits another process")
def test_an_open_store_needs_no_descriptor(child):
    child.flags += ["--cache-dialogs", "10"]
    with connect(child.url) as broker:
        for name in ("shop", "billing"):
            broker.create_service(name)
    child.stop()
    child.start()  # so that nothing has been read yet
    with connect(child.url, reconnect_timeout=0) as broker:
        limits = resource.prlimit(child.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(child.process.pid, resource.RLIMIT_NOFILE, (0, limits[1]))
        with broker.transaction() as tx:
            for _ in range(2000):
                tx.post("shop", "billing", bytes(2000))
        assert len(broker.peek("billing", top=5)) == 5
        with pytest.raises(BrokerError, match="limit on open files"):
            ask_for_snapshot(broker)
        assert len(drain(broker)) == 2000
        resource.prlimit(child.process.pid, resource.RLIMIT_NOFILE, limits)
        assert "broker.db" in ask_for_snapshot(broker)["files"]


def ask_for_snapshot(broker):
    return internal.ask(broker, "backup")


def test_a_batch_that_is_too_large_for_one_row_of_the_journal(start_daemon, tmp_path, monkeypatch):
    daemon = start_daemon("running")
    monkeypatch.setattr("brokerd.engine.state.changes.Changes.fold_soon", lambda self: None)
    daemon.runtime.store._raw.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 100_000)
    bodies = [str(number) * 30_000 for number in range(6)]
    with connect(daemon.url) as broker:
        broker.create_service("jobs")
        with broker.transaction() as tx:
            for body in bodies:
                tx.post("jobs", "jobs", body)
    (tmp_path / "data").mkdir()
    with closing(sqlite3.connect(daemon.settings.data / "broker.db")) as db:
        assert db.execute("SELECT count(*) FROM runs").fetchall() == [(0,)]
        db.execute("VACUUM INTO ?", (str(tmp_path / "data" / "broker.db"),))
    monkeypatch.undo()
    with connect(start_daemon().url) as broker:
        assert texts(drain(broker, "jobs")) == bodies


def test_an_old_sqlite_is_refused_before_anything_is_stored(tmp_path, monkeypatch, command):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(DaemonError, match=r"needs SQLite 3\.32\.3 or later, not 3\.31\.1"):
        ThreadDaemon(tmp_path).start()
    assert not (tmp_path / "broker.db").exists()
    assert "needs SQLite" in command("check", "--data", tmp_path, status=1)
    refusal = sqlite3.OperationalError("RIGHT and FULL OUTER JOINs are not currently supported")
    assert "JOIN needs SQLite 3.39" in version.explain(refusal)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.db.xz")), ids=lambda path: path.name)
def test_a_store_of_any_version_is_checked_in_full_and_left_alone(path, tmp_path, command):
    store, content = tmp_path / "broker.db", lzma.decompress(path.read_bytes())
    store.write_bytes(content)
    faults = command("check", "--data", tmp_path, "--json")["faults"]
    assert faults == [] and store.read_bytes() == content and os.listdir(tmp_path) == ["broker.db"]
    store.write_bytes(content.replace(b"master", b"mister"))
    assert "checksum" in command("check", "--data", tmp_path, status=1)
    store.write_bytes(content)
    with closing(sqlite3.connect(store)) as db, db:
        db.execute("UPDATE groups SET members = members + 1")
    assert "disagree" in command("check", "--data", tmp_path, status=1)

"""A damaged data directory is refused and left as it is, and `brokerd check` says why."""

import math
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from brokerd.daemon import DaemonError
from brokerd.testing import ThreadDaemon
from brokerd_client import BrokerError, connect
from support.audit import count_rows
from support.helpers import PATIENCE, begin, do, drain, eventually, in_thread, texts


@pytest.fixture
def stored(tmp_path):
    """The store of a stopped daemon that has messages."""
    daemon = ThreadDaemon(tmp_path / "data")
    daemon.start()
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        for number in range(40):
            begin(broker, f"precious {number} " + "x" * 2000)
    daemon.stop()
    return daemon, daemon.settings.data / "broker.db"


DAMAGE = {
    "a byte of a body": lambda content: content.replace(b"precious 7", b"pr3cious 7"),
    "a name": lambda content: content.replace(b"\xa7billing", b"\xa7bil1ing"),
    "a kind of entry": lambda content: content.replace(b"instance", b"instancf"),
    "a page": lambda content: content[:8192] + bytes(4096) + content[12288:],
    "the end": lambda content: content[: len(content) // 2],
    "the header": lambda content: bytes(100) + content[100:],
}


@pytest.mark.parametrize("what", DAMAGE)
def test_a_damaged_store_is_refused_and_left_alone(stored, command, what):
    daemon, path = stored
    assert command("check", "--data", path.parent).endswith("is sound.\n")
    path.write_bytes(damaged := DAMAGE[what](path.read_bytes()))
    with pytest.raises(DaemonError, match=r"(?i)damaged.*restore a backup"):
        daemon.start()
    assert "damaged" in command("check", "--data", path.parent, status=1)
    assert path.read_bytes() == damaged


@pytest.mark.parametrize("content", ["zeroblob(9)", "'text'"])
def test_damage_in_a_large_store_stops_the_daemon_and_its_next_start(stored, monkeypatch, content):
    daemon, path = stored
    monkeypatch.setattr("brokerd.store.check._CHECKED_AT_START", 0)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(f"UPDATE runs SET content = {content} WHERE last = (SELECT max(last) FROM runs)")
    daemon.start()
    with connect(daemon.url, reconnect_timeout=0) as broker:
        draining = in_thread(drain, broker)
        eventually(daemon.runtime.failure.done)
        with pytest.raises(sqlite3.DatabaseError, match="checksum"):
            daemon.stop()
        with pytest.raises(BrokerError):
            draining.result(PATIENCE)
    with pytest.raises(DaemonError, match="damaged"):
        daemon.start()


@pytest.fixture
def unfolded(tmp_path, monkeypatch):
    """A copy of a running daemon's store, whose one message is only in the journal."""
    monkeypatch.setattr("brokerd.engine.state.changes.Changes.fold_soon", lambda self: None)
    daemon, path = ThreadDaemon(tmp_path / "running"), tmp_path / "data" / "broker.db"
    daemon.start()
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        begin(broker, "precious")
    path.parent.mkdir()
    with closing(sqlite3.connect(daemon.settings.data / "broker.db")) as db:
        db.execute("VACUUM INTO ?", (str(path),))
    monkeypatch.undo()
    daemon.stop()
    assert count_rows(daemon.settings.data, "journal") == count_rows(path.parent, "runs") == 0
    return path


def test_a_start_replays_the_journal(unfolded, start_daemon, command):
    assert command("check", "--data", unfolded.parent, "--json")["ok"]
    with connect(start_daemon().url) as broker:
        assert texts(drain(broker)) == ["precious"]


@pytest.mark.parametrize("checked_size", [0, 2**30])
def test_a_damaged_journal_is_refused(unfolded, monkeypatch, command, checked_size):
    monkeypatch.setattr("brokerd.store.check._CHECKED_AT_START", checked_size)
    unfolded.write_bytes(unfolded.read_bytes().replace(b"precious", b"pr3cious"))
    with pytest.raises(DaemonError, match=r"damaged.*restore a backup"):
        ThreadDaemon(unfolded.parent).start()
    assert "journal" in command("check", "--data", unfolded.parent, status=1)


def test_a_missing_store_is_not_replaced_by_an_empty_one(stored):
    daemon, path = stored
    for file in path.parent.glob("broker.db*"):
        file.unlink()
    with pytest.raises(DaemonError, match="is missing"):
        daemon.start()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("DELETE FROM runs WHERE last = (SELECT max(last) FROM runs)", "does not hold"),
        ("DELETE FROM groups WHERE rank > 0", "lack their group"),
        ("UPDATE endpoints SET state = 'DI' WHERE is_initiator", "half_closed"),
    ],
)
def test_check_knows_our_own_invariants(stored, command, change, words):
    with closing(sqlite3.connect(stored[1])) as db, db:
        db.execute(change)
    report = command("check", "--data", stored[1].parent, "--json", status=1)
    assert not report["ok"] and words in " ".join(report["faults"])


def test_check_runs_beside_a_daemon_and_names_a_wrong_directory(daemon, broker, command, tmp_path):
    begin(broker, "live")
    assert command("check", "--data", daemon.settings.data, "--json")["ok"]
    assert "--data" in command("check", "--data", tmp_path / "nowhere", status=1)


def contents(data):
    return {path: path.read_bytes() for path in data.rglob("*.db*") if path.suffix != ".db-shm"}


@pytest.fixture
def crashed(tmp_path):
    """As a kill leaves it: 20 rows with a post each, the last 10 in the logs. `old` has only 10."""
    daemon = ThreadDaemon(tmp_path / "running")
    for name in ("old", "data"):
        daemon.start()
        with connect(daemon.url) as broker:
            broker.create_service("billing")
            do(broker, "tsql", "IF OBJECT_ID('t') IS NULL CREATE TABLE t (n INT)")
            for number in range(10):
                with broker.transaction() as tx:
                    tx.tsql("INSERT t VALUES (@n)", n=number)
                    tx.post("billing", "billing", str(number))
            broker.status()
            if name == "old":
                daemon.stop()
            skipped = shutil.ignore_patterns("reserve", "admin.url")
            shutil.copytree(daemon.settings.data, tmp_path / name, ignore=skipped)
    daemon.stop()
    return tmp_path / "data"


def flip(path, at):
    content = bytearray(path.read_bytes())
    frame_size = 24 + 4096  # zeros may follow the last frame of a log
    end = 32 + math.ceil((len(content.rstrip(b"\0")) - 32) / frame_size) * frame_size
    content[int(at * (min(end, len(content)) - 1))] ^= 1
    path.write_bytes(content)


def remove(data, pattern):
    for path in data.glob(pattern):
        path.unlink()


def age(data, name):
    remove(data, f"{name}*")
    shutil.copy(data.parent / "old" / name, data / name)


MISHAPS = {
    "broker.db-wal is missing": lambda data: remove(data, "broker.db-wal"),
    "2.db-wal is missing": lambda data: remove(data, "tables/2.db-wal"),
    "broker.db-wal is broken": lambda data: flip(data / "broker.db-wal", 0.3),
    "2.db-wal is broken": lambda data: flip(data / "tables/2.db-wal", 0.3),
    "cut it to 32 bytes": lambda data: flip(data / "broker.db-wal", 0),
    "2.db: It is not a SQLite file": lambda data: (data / "tables/2.db").write_bytes(b""),
    "2.db is missing": lambda data: remove(data, "tables/*"),
    "that tables/2.db lacks": lambda data: age(data, "tables/2.db"),
    "that broker.db lacks": lambda data: age(data, "broker.db"),
    "99999.db has commits": lambda data: shutil.copy(
        data / "../old/tables/2.db", data / "tables/99999.db"
    ),
}


@pytest.mark.parametrize("words", MISHAPS)
def test_files_that_are_lost_or_disagree_are_refused(crashed, command, monkeypatch, words):
    monkeypatch.setattr("brokerd.store.check._CHECKED_AT_START", 0)  # however large they are
    MISHAPS[words](crashed)
    before = contents(crashed)
    assert words in command("check", "--data", crashed, status=1)
    with pytest.raises(DaemonError, match=f"damaged.*{words}.*restore a backup"):
        ThreadDaemon(crashed).start()
    assert contents(crashed) == before


def test_tables_do_not_get_a_new_store(crashed):
    remove(crashed, "broker.db*")
    with pytest.raises(DaemonError, match=r"is missing, but .*2\.db is there"):
        ThreadDaemon(crashed).start()


@pytest.mark.parametrize("is_torn", [False, True])
def test_a_crash_is_no_damage(crashed, command, start_daemon, is_torn):
    if is_torn:
        flip(crashed / "broker.db-wal", 1)
    assert command("check", "--data", crashed, "--json")["ok"]
    with connect(start_daemon().url) as broker:
        assert len(drain(broker)) == len(do(broker, "tsql", "SELECT n FROM t")) == 20


def test_a_broken_log_can_be_cut_as_the_message_says(stored, tmp_path, command, start_daemon):
    daemon, path = stored
    daemon.start()
    with connect(daemon.url) as broker:
        for number in range(20):
            begin(broker, str(number))
        broker.status()
        shutil.copytree(path.parent, tmp_path / "copy", ignore=shutil.ignore_patterns("reserve"))
    daemon.stop()
    flip(log := tmp_path / "copy" / "broker.db-wal", 0.2)
    size = re.search(r"(\d+) bytes", command("check", "--data", log.parent, status=1))[1]
    log.write_bytes(log.read_bytes()[: int(size)])
    with connect(start_daemon("copy").url) as broker:
        assert 40 <= len(drain(broker)) < 60

"""What earlier versions stored still opens, and what they said is still answered."""

import base64
import json
import lzma
import sqlite3
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import msgpack
import pytest

from brokerd.engine.state.records import LATER_TABLES, RECORD_TABLES
from brokerd.store import codec, schema
from brokerd_client import BrokerError, address, connect
from brokerd_protocol import system
from record_entries import MOMENT, observe, open_copy
from record_formats import FOLDER, SECRET
from support.audit import audit
from support.helpers import column, dead, do, drain, texts
from support.rogue import Rogue
from support.wire import Wire

#: A new object is numbered after the built-in ones, of which a later version may have more.
_COUNTED = ("service_id", "service_queue_id", "object_id")
_VARY = ("at", "time", "id", "held", "message", "warnings", "after", *_COUNTED)


def each(pattern):
    return pytest.mark.parametrize("path", sorted(FOLDER.glob(pattern)), ids=lambda path: path.name)


def recorded(path):
    for sender, payload in json.loads(path.read_text()):
        yield sender, msgpack.unpackb(base64.b64decode(payload))


def rows_of(page):
    return [dict(zip(page["columns"], row, strict=True)) for row in page["rows"]]


def agree(then, now, ids):
    """A later version may add fields. Random ids are learnt, so that requests can use them."""
    if isinstance(then, dict) and "columns" in then and "columns" in now:
        return agree(rows_of(then), rows_of(now), ids)
    if isinstance(then, dict):
        return all(key in now and (key in _VARY or agree(then[key], now[key], ids)) for key in then)
    if isinstance(then, list):
        return len(then) == len(now) and all(
            agree(*pair, ids) for pair in zip(then, now, strict=True)
        )
    if isinstance(then, bytes) and len(then) == 16:
        return ids.setdefault(then, now) == now
    return then == now


def test_the_present_store_format_is_recorded():
    for name in ("store", "entries"):
        assert (FOLDER / f"{name}-{len(schema.MIGRATIONS)}.db.xz").exists()


def stored_entries(path):
    with closing(sqlite3.connect(":memory:")) as db:
        image = bytearray(lzma.decompress(path.read_bytes()))
        image[18:20] = b"\1\1"  # a database in memory has no write-ahead log
        db.deserialize(bytes(image))
        is_first = db.execute("PRAGMA user_version").fetchone() == (1,)
        for name in set(RECORD_TABLES) - set(LATER_TABLES if is_first else ()):
            assert db.execute(f"SELECT 1 FROM {name}").fetchall(), name
        return db.execute("SELECT kind, fields FROM entries").fetchall()


@each("entries-*.xz")
def test_a_recording_holds_every_kind_of_entry_sweep_and_intent(path):
    entries = [(kind, msgpack.unpackb(fields[:-4])) for kind, fields in stored_entries(path)]
    assert len({kind for kind, _ in entries}) == {"1": 20, "2": 25}[path.name[8]]
    actions = {fields["action"] for kind, fields in entries if kind == "sweep"}
    assert len(actions) == {"1": 9, "2": 10}[path.name[8]]
    contents = [msgpack.unpackb(e["content"]) for kind, e in entries if kind == "prepared"]
    assert {intent[0] for _, intents, _ in contents for intent in intents} == set(
        "Open Send Take Bury End SetTimer Move SetState ClaimKey".split()
    )


@each("entries-*.xz")
def test_every_recorded_entry_is_written_again_as_it_was(path):
    for kind, fields in stored_entries(path):
        _, same_kind, written = codec.entry_row(codec.read_entry(kind, fields))
        assert same_kind == kind
        now = codec.unseal(written)
        for name, then in codec.unseal(fields).items():  # a later version may lengthen a key
            assert (now[name][: len(then)] if name == "key" else now[name]) == then


def is_for_queries(row):
    """The first release had no built-in type and contract for query notifications."""
    names = system.QUERY_NOTIFICATION, system.QUERY_CONTRACT
    return row.get("name") in names or row.get("service_contract_id") == "1"


@each("entries-*.xz")
def test_every_recorded_entry_and_intent_has_the_effect_that_it_had(path, tmp_path):
    daemon = open_copy(lzma.decompress(path.read_bytes()), tmp_path / "data")
    try:
        seen = observe(daemon)
    finally:
        daemon.stop()
    audit(tmp_path / "data")
    then = json.loads(path.with_name(path.name.replace(".db.xz", ".json")).read_text())
    for stage, parts in then.items():
        for name, rows in parts.items():
            columns = rows[0] if rows else ()  # a later version may add some
            shown = [row for row in seen[stage][name] if row in rows or not is_for_queries(row)]
            columns = [key for key in columns if stage == "opened" or key not in _COUNTED]
            now = [{key: row[key] for key in columns} for row in shown]
            assert now == [{key: row[key] for key in columns} for row in rows], (stage, name)


@each("store-*")
def test_a_stored_fixture_opens_whole(path, tmp_path, start_daemon, monkeypatch):
    # Its dead letter is kept for ten years from the recording.
    monkeypatch.setattr("brokerd.daemon.utc_milliseconds", lambda: MOMENT)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "broker.db").write_bytes(lzma.decompress(path.read_bytes()))
    daemon = start_daemon()
    with connect(daemon.url) as broker:
        assert column(broker, "databases", "name") == ["master", "other"]
        assert column(broker, "links", "name") == ["peer"]
        assert column(broker, "topics", "subscribers") == [["billing"]]
        assert column(broker, "failing_messages", "last_failure") == ["it failed"]
        assert column(broker, "transmission_queue", "message_body") == [
            b"held",
            b"delayed",
            b"in flight",
        ]
        assert dead(broker) == ["dead"]
        assert do(broker, "get_state", "moved", service="shop") == {"step": 1}
        broker.resolve(UUID(int=0), commit=True)
        messages = drain(broker)
        assert texts(messages) == ["[1]", "[2]", "published", "posted", "one", "two", "prepared"]
        assert (messages[0].headers, messages[0].priority, messages[0].attempts) == ({"n": 1}, 9, 2)
        assert "sent" in {message.status for message in broker.peek("kept")}
    place = str(address.parse(daemon.url))
    connect(address.format_url(place, "ada", "password", "master")).close()


@each("backup-*")
def test_a_recorded_backup_restores_with_its_tables(path, tmp_path, command, start_daemon):
    command("restore", path, "--data", tmp_path / "data", "--as-copy")
    with connect(start_daemon().url) as broker:
        do(broker, "tsql", "EXEC Place N'THÉ'")
        assert texts(drain(broker, "q")) == ["THÉ", "THÉ"]
        old, new = do(broker, "tsql", "SELECT * FROM Priced ORDER BY Id")
        placed, price = datetime(2020, 2, 29, 12), Decimal("1.25")
        assert [*old.values()] == [
            7,
            "thé",
            14,
            "<a/>",
            placed,
            UUID(int=0xAB),
            b"\1\xff",
            0.5,
            price,
        ]
        assert new == old | {"Id": 8, "Item": "THÉ", "Twice": 16}
        with pytest.raises(BrokerError, match="FOREIGN KEY"):
            do(broker, "tsql", "EXEC Place 'milk'")


@each("client-*")
def test_a_recorded_client_is_answered_as_it_was(path, tmp_path, start_daemon):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "admin.secret").write_text(SECRET)
    ids = {}
    with Wire(start_daemon().url) as wire:
        for sender, frame in recorded(path):
            if sender == "client":
                payload = msgpack.packb(frame)
                for then, now in ids.items():
                    payload = payload.replace(then, now)
                wire.write(payload)
            elif frame["t"] != "ping":
                assert agree(frame, answer := wire.read(), ids), (frame, answer)


@each("link-*")
def test_a_recorded_peer_is_answered_as_it_was(path, open_site):
    site = open_site("data", "billing")
    with Rogue(site) as rogue:
        for sender, frame in recorded(path):
            if sender == "peer":
                rogue.write(frame)
            else:
                assert agree(frame, rogue.expect(frame["t"]), {})
    assert texts(drain(site.broker)) == ["posted", "one", "two"]

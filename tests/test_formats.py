"""What earlier versions stored still opens, and what they said is still answered."""

import base64
import json
import lzma
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import msgpack
import pytest

from brokerd.store import schema
from brokerd_client import BrokerError, address, connect
from helpers import column, dead, do, drain, texts
from record_formats import FOLDER, SECRET
from rogue import Rogue
from wire import Wire

_VARY = ("at", "time", "id", "held", "message", "warnings", "rows", "columns", "after")


def each(pattern):
    return pytest.mark.parametrize("path", sorted(FOLDER.glob(pattern)), ids=lambda path: path.name)


def recorded(path):
    for sender, payload in json.loads(path.read_text()):
        yield sender, msgpack.unpackb(base64.b64decode(payload))


def agree(then, now, ids):
    """A later version may add fields. Random ids are learnt, so that requests can use them."""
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
    assert (FOLDER / f"store-{len(schema.MIGRATIONS)}.db.xz").exists()


@each("store-*")
def test_a_stored_fixture_opens_whole(path, tmp_path, start_daemon):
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
        assert dead(broker) in (["dead"], [])  # it is kept for ten years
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

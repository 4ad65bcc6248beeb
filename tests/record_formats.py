"""Records today's formats in tests/formats, which every later version must open and answer.

Run it once when a format changes, with the new version's number. Never rewrite an old recording.
"""

import base64
import json
import lzma
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, suppress
from pathlib import Path

import msgpack

from brokerd.testing import ThreadDaemon
from brokerd_client import NOTIFICATION_CONTRACT, BrokerError, connect
from brokerd_client._transport.blocking import drive
from brokerd_client.address import format_url, parse
from brokerd_protocol.framing import Splitter
from support.helpers import begin, do, fail, take
from support.rogue import Rogue, parcel
from support.sites import Site

FOLDER = Path(__file__).parent / "formats"
SECRET = "recorded"
DECADES = 60 * 365 * 86400  # so that nothing in a recording falls due
TABLES = """
CREATE SCHEMA shop
GO
CREATE QUEUE q CREATE SERVICE s ON QUEUE q ([DEFAULT])
CREATE TABLE shop.Items (Name NVARCHAR(9) PRIMARY KEY, Price DECIMAL(9, 2) CHECK (Price > 0))
CREATE TABLE shop.Orders (
    Id INT IDENTITY(7, 1), Item NVARCHAR(9) REFERENCES shop.Items, Twice AS Id * 2, Note XML,
    Placed DATETIME2 DEFAULT '2020-02-29 12:00', Tag UNIQUEIDENTIFIER, Raw VARBINARY(2),
    Weight FLOAT)
CREATE INDEX ByItem ON shop.Orders (Item)
GO
CREATE FUNCTION dbo.Loud (@text NVARCHAR(9)) RETURNS NVARCHAR(9) BEGIN RETURN UPPER(@text) END
GO
CREATE VIEW Priced AS SELECT o.*, Price FROM shop.Orders o JOIN shop.Items ON Name = Item
GO
CREATE TRIGGER Tell ON shop.Orders AFTER INSERT AS
    DECLARE @h UNIQUEIDENTIFIER, @body NVARCHAR(9) = (SELECT dbo.Loud(Item) FROM inserted)
    BEGIN DIALOG @h FROM SERVICE s TO SERVICE 's'; SEND ON CONVERSATION @h (@body)
GO
CREATE PROCEDURE Place @item NVARCHAR(9) AS INSERT shop.Orders (Item, Note, Tag, Raw, Weight)
    VALUES (@item, '<a/>', '00000000-0000-0000-0000-0000000000AB', 0x01FF, 0.5)
GO
INSERT shop.Items VALUES (N'thé', 1.25) EXEC Place N'thé'
"""


def furnish(broker):
    """Something of every kind that can be stored, by way of nearly every operation."""
    broker.create_database("other")
    broker.create_message_type("doc", validation="json")
    broker.create_contract("deal", {"doc": "any"})
    broker.create_queue("kept", retention=True, poison="dead_letter", max_messages=100)
    broker.create_service("shop", queue="kept", contracts=["DEFAULT", NOTIFICATION_CONTRACT])
    broker.create_service("billing", contracts=["DEFAULT", "deal"])
    broker.create_priority("high", 9, contract="deal")
    broker.create_topic("news")
    broker.subscribe("news", "billing")
    broker.create_event_notification("tell", "billing", "shop")
    broker.create_route("away", "link://peer", service="remote")
    broker.create_user("ada", "password")
    broker.grant("connect", to="ada")
    with broker.transaction() as tx:
        dialog = tx.begin_dialog("shop", "billing", contract="deal", target_group="g")
        for number in range(3):
            tx.send(dialog, [number], type="doc", headers={"n": number})
        tx.set_timer(dialog, DECADES)
        tx.move(dialog, "moved")
        tx.set_state("moved", {"step": 1}, service="shop")
        with tx.savepoint():
            tx.post("shop", "absent", "held")
        tx.post("shop", "billing", "delayed", delay=DECADES)
        tx.publish("shop", "news", "published")
    take(broker, top=1)
    fail(broker, top=1)
    with suppress(BrokerError):
        begin(broker, "refused", contract="absent")
    with broker.transaction() as tx:
        tx.post("shop", "billing", "prepared")
        drive(tx._core.commit(None, {"op": "prepare", "marker": bytes(16), "table": bytes(16)}))
    do(broker, "next_group", "billing")
    do(broker, "get_state", "moved", service="shop")
    broker.peek("billing")
    broker.view("services")


def record_client(daemon):
    """The frames of one connection, as (sender, bytes)."""
    frames = []

    def pump(source, sink, sender):
        splitter = Splitter()
        with suppress(OSError):
            while data := source.recv(1 << 16):
                splitter.feed(data)
                frames.extend((sender, bytes(payload)) for payload in iter(splitter.next, None))
                sink.sendall(data)

    def relay():
        near, far = (
            listener.accept()[0],
            socket.create_connection(("127.0.0.1", parse(daemon.url).port)),
        )
        threading.Thread(target=pump, args=(far, near, "daemon"), daemon=True).start()
        pump(near, far, "client")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        with connect(
            format_url(f"127.0.0.1:{listener.getsockname()[1]}", "admin", SECRET, "master")
        ) as broker:
            furnish(broker)
            return list(frames)


def record_link(site):
    parcels = [
        parcel(kind="post", headers={"a": 1}, target_group="linked", bodies=[b"posted"]),
        parcel(id=5, encoding="utf-8", type="t", bodies=[b"one", b"two"]),
        parcel(channel=2, id=9, to_service="forbidden"),
    ]
    frames = []
    with Rogue(site, "peer") as rogue:
        for frame in parcels:
            rogue.write(frame)
            frames += [
                ("peer", msgpack.packb(frame)),
                ("daemon", msgpack.packb(rogue.expect("ack"))),
            ]
    return frames


def record_backup(path):
    """It also holds the format of tables and of stored modules."""
    with tempfile.TemporaryDirectory() as directory:
        (Path(directory) / "admin.secret").write_text(SECRET)
        daemon = ThreadDaemon(Path(directory))
        daemon.start()
        command = [sys.executable, "-m", "brokerd", "--url", daemon.url]
        subprocess.run([*command, "sql"], input=TABLES.encode(), check=True)
        subprocess.run([*command, "backup", path], check=True)
        daemon.stop()


def save(name, frames):
    listed = [[sender, base64.b64encode(payload).decode()] for sender, payload in frames]
    with open(FOLDER / name, "x") as file:
        file.write("[\n" + ",\n".join(map(json.dumps, listed)) + "\n]\n")


def main(version):
    record_backup(FOLDER / f"backup-{version}.zip")
    with tempfile.TemporaryDirectory() as directory:
        (data := Path(directory)).joinpath("admin.secret").write_text(SECRET)
        daemon = ThreadDaemon(data, link="127.0.0.1:0", dead_letter_time="3650d")
        daemon.start()
        save(f"client-{version}.json", record_client(daemon))
        with connect(daemon.url) as broker:
            save(f"link-{version}.json", record_link(Site(daemon, broker)))
            begin(broker, "in flight", target="remote")
            begin(broker, "dead", contract="deal", type="doc")
            with closing(sqlite3.connect(data / "broker.db")) as db:  # as a crash would leave it
                db.execute("VACUUM INTO ?", (str(data / "copy.db"),))
        daemon.stop()
        with closing(sqlite3.connect(data / "copy.db")) as db:
            assert db.execute("SELECT * FROM journal").fetchall(), "Just folded. Run this again."
        with lzma.open(FOLDER / f"store-{version}.db.xz", "xb") as file:
            file.write((data / "copy.db").read_bytes())


if __name__ == "__main__":
    main(sys.argv[1])

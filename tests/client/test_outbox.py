"""The outbox: each library's INSERT, and relays under refusals, restores, kills and pauses."""

import asyncio
import os
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass

import aiosqlite
import asyncpg
import psycopg
import psycopg2
import pytest
import sqlalchemy
from opentelemetry.sdk.trace import TracerProvider
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import brokerd_client as client
from brokerd.outbox import relay
from brokerd.outbox.tables import Postgres, Sqlite
from brokerd.throwaway import ChildDaemon
from brokerd_client import outbox, tracing
from support.helpers import PATIENCE, column, drain, eventually, in_thread, texts
from support.shops import pgbouncer as pgbouncer
from support.shops import postgres as postgres
from support.shops import run, where

_LONGER = float(os.environ.get("OUTBOX_SECONDS", 0))


@dataclass
class Placed:
    order: int


@pytest.fixture
def broker(daemon):
    with client.connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


@pytest.fixture(autouse=True)
def keep_signals():
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


class Database:
    def __init__(self, kind, request):
        self.kind, self._command = kind, request.getfixturevalue("command")
        if kind == "sqlite":
            self.place = request.getfixturevalue("tmp_path") / "shop.db"
        else:
            self.place = request.getfixturevalue("postgres").dsn
            run(self.place, "DROP TABLE IF EXISTS brokerd_outbox, brokerd_outbox_state, orders")
        self.url = "brokerd://unused"
        self.command("init")
        self.command("init")

    def command(self, *words, status=0):
        place = f"--{self.kind}={self.place}"
        return self._command("--url", self.url, "outbox", *words, place, status=status)

    def relay(self, status=0):
        return self.command("run", "--until-idle", status=status)

    def connect(self):
        return closing((sqlite3 if self.kind == "sqlite" else psycopg).connect(self.place))

    def sql(self, statement):
        with self.connect() as db:
            cursor = db.execute(statement)
            rows = cursor.fetchall() if cursor.description else None
            db.commit()
            return rows

    def post(self, *bodies, source="shop", **options):
        with self.connect() as db:
            for body in bodies:
                outbox(db).post(source, "billing", body, **options)
            db.commit()


@pytest.fixture(params=["postgres", "sqlite"])
def db(request, daemon):
    database = Database(request.param, request)
    database.url = daemon.url
    return database


def use_blocking(connection):
    outbox(connection).post("shop", "billing", "undone")
    connection.rollback()
    outbox(connection).post("shop", "billing", "100% é", headers={"n": [1]}, target_group="g")
    outbox(connection).post("shop", "billing", b"\0\xff", target_group="g")
    outbox(connection).publish("shop", "news", Placed(1), target_group="g")
    connection.commit()
    connection.close()


async def use_async(opening):
    connection = await opening()
    block = connection.transaction() if isinstance(connection, asyncpg.Connection) else None
    if block:
        await block.start()
    await outbox(connection).post("shop", "billing", "undone")
    await (block or connection).rollback()
    await outbox(connection).post("shop", "billing", "100% é", headers={"n": [1]}, target_group="g")
    await outbox(connection).post("shop", "billing", b"\0\xff", target_group="g")
    await outbox(connection).publish("shop", "news", Placed(1), target_group="g")
    if not block:
        await connection.commit()
    await connection.close()


def ways_to_use(db):
    if db.kind == "sqlite":
        plain, awaiting = [f"sqlite:///{db.place}"], [f"sqlite+aiosqlite:///{db.place}"]
        yield lambda: use_blocking(sqlite3.connect(db.place))
        yield lambda: asyncio.run(use_async(lambda: aiosqlite.connect(db.place)))
    else:
        rest = "://{user}@{host}:{port}/{dbname}".format(**where(db.place))
        plain = [f"postgresql+psycopg{rest}", f"postgresql+psycopg2{rest}"]
        awaiting = [f"postgresql+psycopg{rest}", f"postgresql+asyncpg{rest}"]
        yield lambda: use_blocking(psycopg.connect(db.place, row_factory=psycopg.rows.dict_row))
        yield lambda: use_blocking(psycopg2.connect(db.place))
        yield lambda: asyncio.run(use_async(lambda: psycopg.AsyncConnection.connect(db.place)))
        yield lambda: asyncio.run(use_async(lambda: asyncpg.connect(f"postgresql{rest}")))
    for url in plain:
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        yield lambda engine=engine: use_blocking(engine.connect())
        yield lambda engine=engine: use_blocking(Session(engine))
    for url in awaiting:
        engine = create_async_engine(url, poolclass=sqlalchemy.NullPool)
        yield lambda engine=engine: asyncio.run(use_async(engine.connect))
        yield lambda e=engine: asyncio.run(use_async(lambda: asyncio.sleep(0, AsyncSession(e))))


def test_each_library_posts_in_its_own_transaction(db, broker):
    broker.create_topic("news")
    broker.subscribe("news", "billing")
    for use in ways_to_use(db):
        use()
        db.relay()
        text, raw, placed = drain(broker)
        assert (text.text, text.headers, text.group_name) == ("100% é", {"n": [1]}, "g")
        assert (raw.body, placed.type, placed.json) == (b"\0\xff", "Placed", {"order": 1})
    assert db.sql("SELECT id FROM brokerd_outbox") == []


def test_a_trace_and_a_delay_cross_the_outbox(db, daemon, broker, monkeypatch):
    monkeypatch.setattr(tracing, "_spans", None)
    tracing.use_provider(provider := TracerProvider())
    with provider.get_tracer("test").start_as_current_span("request") as span:
        db.post("later", delay=1000)
    db.relay()
    assert drain(broker) == []
    daemon.advance(1001)
    assert f"{span.context.trace_id:032x}" in drain(broker)[0].headers["traceparent"]


def test_a_trigger_sends_and_a_late_commit_is_not_skipped(request, daemon, broker):
    db = Database("postgres", request)
    db.url = daemon.url
    db.sql("""CREATE TABLE orders (item text);
        CREATE OR REPLACE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO brokerd_outbox (from_service, to_service, body)
            VALUES ('shop', 'billing', NEW.item);
            RETURN NEW;
        END $$;
        CREATE TRIGGER tell AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION tell()""")
    with db.connect() as slow:
        slow.execute("INSERT INTO orders VALUES ('late')")
        db.sql("INSERT INTO orders VALUES ('early')")
        db.relay()
        slow.commit()
    db.relay()
    assert texts(drain(broker)) == ["early", "late"]


@pytest.mark.settings(max_body="1KiB", max_transaction="64KiB")
def test_a_refused_row_holds_back_only_its_own_group(db, broker):
    db.post("first", source="absent", target_group="g")
    db.post("second", source="absent", target_group="g")
    db.post("x" * 2000)
    db.sql("INSERT INTO brokerd_outbox (from_service, topic, headers) VALUES ('shop', 't', '{')")
    db.post(*map(str, range(100)), target_group="g")
    db.relay()
    assert texts(drain(broker)) == list(map(str, range(100)))
    broker.create_service("absent")
    db.post("third", source="absent", target_group="g")
    db.relay()
    reasons = [row["reason"] for row in db.command("status", "--json")["refusals"]]
    wanted = ["no service 'absent'", "behind row 1", "max_body", "not valid JSON", "behind row 1"]
    assert [part in reason for part, reason in zip(wanted, reasons, strict=True)] == [True] * 5
    assert "5 refused rows" in str(broker.status()["warnings"])
    db.command("retry")
    db.relay()
    assert texts(drain(broker)) == ["first", "second", "third"]
    assert column(broker, "outboxes", "refused") == [2]


def test_a_batch_whose_rows_were_not_deleted_is_not_sent_again(db, broker, monkeypatch):
    db.post("a", "b")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Sqlite if db.kind == "sqlite" else Postgres, "apply", lambda *_: 1 / 0)
        db.relay()
    db.post("c")
    db.relay()
    assert texts(drain(broker)) == ["a", "b", "c"]


def test_a_restored_outbox_stops_until_it_is_adopted(db, broker):
    for body in "abc":
        db.post(body)
        db.relay()
        if body == "a":
            ((old,),) = db.sql("SELECT receipt FROM brokerd_outbox_state")
    db.sql(f"UPDATE brokerd_outbox_state SET receipt = '{old}'")
    db.post("d")
    assert "disagree" in db.relay(status=1)
    assert not broker.status()["healthy"]
    assert "--force" in db.command("adopt", "--moved", status=1)
    db.command("adopt", "--moved", "--force")
    db.relay()
    assert (texts(drain(broker)), broker.status()["healthy"]) == (list("abcd"), True)


@pytest.mark.parametrize(("how", "sent"), [("--moved", ["pending", "new"]), ("--copy", ["new"])])
def test_a_copy_is_not_relayed_until_it_is_adopted(db, broker, tmp_path, how, sent):
    db.relay()
    db.post("pending")
    original = db.place
    if db.kind == "sqlite":
        db.place = shutil.copy(db.place, tmp_path / "copy.db")
    else:
        other = db.place.replace("dbname=postgres", "dbname=template1")
        run(other, "DROP DATABASE IF EXISTS copy", "CREATE DATABASE copy TEMPLATE postgres")
        db.place = db.place.replace("dbname=postgres", "dbname=copy")
    assert "adopt --copy" in db.relay(status=1)
    db.command("adopt", how)
    db.command("retry")
    db.post("new")
    db.relay()
    copy, db.place = db.place, original
    if how == "--moved":
        assert "disagree" in db.relay(status=1)
    else:
        assert "is the original" in db.command("adopt", "--copy", status=1)
    db.place = copy
    assert texts(drain(broker)) == sent
    with db.connect() as connection, pytest.raises(client.InvalidArgument, match="A relay has run"):
        broker.drain_outbox(connection)


def test_an_outbox_belongs_to_its_relays_user_and_silence_is_unhealthy(db, daemon, broker, command):
    for user in "one", "two":
        broker.create_user(user, "password")
        broker.grant("connect", to=user)
        broker.grant("receive", to=user, queue="shop")
    broker.grant("send", to="two", service="billing")
    url = "brokerd://{}:password@" + daemon.url.partition("@")[2]
    db.post("a")
    db.url = url.format("one")
    db.relay()
    assert "lacks the permission 'send'" in db.command("status")
    db.url = url.format("two")
    assert "belongs to another user" in db.relay(status=1)
    db.url = daemon.url
    db.command("adopt", "--owner", "two")
    db.command("retry")
    db.url = url.format("two")
    db.relay()
    assert texts(drain(broker)) == ["a"]
    daemon.restart()
    daemon.advance(61)
    assert "No relay" in str(broker.status()["problems"]) and "forget" in str(broker.diagnose())
    command("--url", daemon.url, "outbox", "forget", *column(broker, "outboxes", "name"))
    assert broker.status()["healthy"]


def test_the_daemon_runs_a_configured_relay(db, start_daemon):
    daemon = start_daemon("other", outboxes={"shop": {db.kind: str(db.place), "user": "relay"}})
    db.post("a")
    with client.connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        assert "waits for user 'relay'" in str(broker.status()["problems"])
        broker.create_user("relay", "password")
        broker.grant("admin", to="relay")
        assert texts(eventually(lambda: drain(broker))) == ["a"]
        eventually(lambda: broker.status()["healthy"])


@pytest.mark.timeout(120 + _LONGER)
def test_kills_pauses_and_crashes_neither_lose_nor_repeat(request, postgres, pgbouncer, tmp_path):
    db, chance = Database("postgres", request), random.Random(1)
    db.sql("CREATE TABLE orders (n int, k int); INSERT INTO orders VALUES (0, 0), (0, 1), (0, 2)")
    daemon = ChildDaemon(tmp_path, "--client-timeout", "0.5s")
    daemon.start()
    request.addfinalizer(daemon.kill)
    broker = client.connect(daemon.url)
    broker.create_service("shop")
    broker.create_service("billing")
    pooled = db.place.replace(where(db.place)["port"], str(pgbouncer))
    places, stop = [db.place, db.place, pooled], threading.Event()

    def start_relay(number):
        words = ["--url", daemon.url, "outbox", "run", "--postgres", places[number]]
        return subprocess.Popen(
            [sys.executable, "-m", "brokerd", *words], stderr=subprocess.DEVNULL
        )

    def write(key):
        while not stop.is_set():
            with suppress(psycopg.OperationalError), psycopg.connect(db.place) as connection:
                while not stop.wait(0.004):
                    query = "UPDATE orders SET n = n + 1 WHERE k = %s RETURNING n"
                    ((number,),) = connection.execute(query, [key := (key + 1) % 3])
                    outbox(connection).post("shop", "billing", str(number), target_group=str(key))
                    connection.commit()
            time.sleep(0.05)

    relays = list(map(start_relay, range(3)))
    request.addfinalizer(lambda: [(relay.kill(), relay.wait()) for relay in relays])
    writers = [threading.Thread(target=write, args=[key], daemon=True) for key in range(3)]
    for writer in writers:
        writer.start()
    eventually(lambda: broker.peek("billing", top=1))
    faults, end = [], time.monotonic() + _LONGER
    while len(faults) < 8 or time.monotonic() < end:
        faults.append(
            fault := ["kill", "pause", "daemon", "kill", "pause", "database"][len(faults) % 6]
        )
        relay = relays[number := chance.randrange(3)]
        if fault == "kill":
            relay.kill()
            relay.wait()
            relays[number] = start_relay(number)
        elif fault == "pause":
            relay.send_signal(signal.SIGSTOP)
            time.sleep(0.9)
            relay.send_signal(signal.SIGCONT)
        elif fault == "daemon":
            daemon.kill()
            daemon.start()
        else:
            postgres.crash()
            postgres.start()
        time.sleep(chance.uniform(0.2, 0.8))
    stop.set()
    for writer in writers:
        writer.join(PATIENCE)
    relays.append(start_relay(0))  # the others may have started while the database was down
    eventually(lambda: not db.sql("SELECT id FROM brokerd_outbox"))
    received = defaultdict(list)
    for message in drain(broker):
        received[int(message.group_name)].append(int(message.text))
    assert received == {k: list(range(1, n + 1)) for n, k in db.sql("SELECT n, k FROM orders")}
    print(f"{sum(map(len, received.values()))} messages through {len(faults)} faults")


def test_a_relay_that_keeps_failing_says_so(request, daemon, broker, monkeypatch):
    db = Database("sqlite", request)
    db.sql("CREATE TRIGGER t BEFORE DELETE ON brokerd_outbox BEGIN SELECT RAISE(FAIL, 'no'); END")
    db.post("a")
    monkeypatch.setattr(relay, "_REPORT_EVERY", 0.1)
    ended = in_thread(relay.Relay(broker, Sqlite(db.place), 0.01).run)
    eventually(lambda: "cannot go on" in str(broker.status()["problems"]))
    db.sql("DROP TRIGGER t")
    eventually(lambda: broker.status()["healthy"])
    assert texts(drain(broker)) == ["a"]
    db.sql("UPDATE brokerd_outbox_state SET place = 'elsewhere'")
    assert isinstance(ended.exception(PATIENCE), relay.Stopped)


def test_a_row_that_delete_leaves_is_not_sent_again(db, broker):
    keep = "CREATE TRIGGER keep BEFORE DELETE ON brokerd_outbox "
    if db.kind == "sqlite":
        db.sql(f"{keep} BEGIN SELECT RAISE(IGNORE); END")
    else:
        body = "LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'"
        db.sql(f"CREATE OR REPLACE FUNCTION keep() RETURNS trigger {body}")
        db.sql(f"{keep} FOR EACH ROW EXECUTE FUNCTION keep()")
    db.post("a")
    for _ in range(2):
        assert "DELETE leaves it there" in db.relay(status=1)
    db.sql("DROP TRIGGER keep" + " ON brokerd_outbox" * (db.kind == "postgres"))
    db.post("b")
    db.relay()
    assert texts(drain(broker)) == ["a", "b"]


def test_rows_follow_once_the_refused_one_before_them_is_gone(db, broker):
    db.post("bad", contract="absent", target_group="g")
    db.post("a", "b", target_group="g")
    db.relay()
    assert drain(broker) == []
    db.sql("DELETE FROM brokerd_outbox WHERE id = 1")
    db.relay()
    assert texts(drain(broker)) == ["a", "b"]


def test_a_relay_that_cannot_see_its_rows_says_why(request, command):
    db = Database("postgres", request)
    clerk = db.place.replace("user=brokerd", "user=clerk")
    assert "GRANT SELECT" in command("outbox", "status", "--postgres", clerk, status=1)
    db.sql("ALTER TABLE brokerd_outbox ENABLE ROW LEVEL SECURITY")
    assert "BYPASSRLS" in command("outbox", "status", "--postgres", clerk, status=1)
    port = where(db.place)["port"]
    for dsn in (
        f"postgresql://clerk:a@s3cret@127.0.0.1:{port}/postgres?hostaddr=127.0.0.1",
        f"postgresql+psycopg://clerk:s3cret@127.0.0.1:{port}/postgres",
        f"{clerk};password=s3cret",
    ):
        said = command("outbox", "status", "--postgres", dsn, status=1)
        assert "no +driver" in said and "s3cret" not in said


def test_a_configured_relay_that_cannot_start_is_unhealthy(start_daemon):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        dsn = f"host=127.0.0.1 port={reserved.getsockname()[1]}"
        daemon = start_daemon(outboxes={"shop": {"postgres": dsn, "user": "admin"}})
        with client.connect(daemon.url) as broker:
            eventually(lambda: "refused" in str(broker.status()["problems"]))
        daemon.stop()

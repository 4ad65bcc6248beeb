"""Rows and messages commit together or not at all. test_sharing_faults.py tries each library."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.orm import Session

import brokerd_client as client
from brokerd.engine.rules.transactions import prepared
from brokerd_client._core.state import TransactionState
from brokerd_client._shared_commit import markers, reconciliation
from brokerd_client._shared_commit.commit import SharedCommit
from brokerd_client._transport import connection
from brokerd_client._worker.consumer import Consumer
from support import shops
from support.helpers import PATIENCE, begin, column, do, drain, eventually, in_thread, take, texts
from support.shops import Shop, run

postgres, dsn = shops.postgres, shops.dsn


@pytest.fixture
def broker(daemon):
    with client.connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


@pytest.fixture
def open_shop(request, daemon, broker):
    with ExitStack() as stack:
        yield lambda library: Shop(library, request, daemon, stack)


@pytest.mark.parametrize("library", ["django sqlite", "alchemy postgres"])
def test_the_markers_do_not_pile_up(broker, open_shop, library):
    shop = open_shop(library)
    begin(broker, *map(str, range(70)))
    with shop.transaction() as tx:
        while messages := tx.commit_and_receive("billing", top=1):
            shop.run(f"INSERT INTO orders VALUES ('{messages[0].text}')")
    assert len(shop.rows) == 70 and len(shop.select("SELECT id FROM brokerd_commits")) <= 34


def test_a_sql_commit_that_fails_rolls_the_messages_back(broker, dsn):
    begin(broker, "order")
    with psycopg.connect(dsn) as db, pytest.raises(psycopg.errors.UniqueViolation):  # noqa: SIM117
        with broker.transaction(share_with=db) as tx:
            tx.reply(tx.receive("billing")[0], "paid")
            db.execute("INSERT INTO orders VALUES ('twice'), ('twice')")
    assert (take(broker)[0].attempts, take(broker, "shop")) == (2, [])


def test_the_users_kind_of_row_and_schema_name_do_not_matter(broker, postgres, tmp_path):
    schema = '"caf\u00e9 100%"'
    run(f"{postgres.dsn} dbname=ascii", f"CREATE SCHEMA IF NOT EXISTS {schema}")
    on_server = psycopg.connect(postgres.dsn, dbname="ascii", row_factory=dict_row, autocommit=True)
    on_server.execute(f"SET search_path = {schema}".encode())
    on_file = sqlite3.connect(os.fsencode(tmp_path) + b"/\xff.db")
    on_file.text_factory, on_file.row_factory = bytes, lambda *_: None
    for db in (on_server, on_file, sqlite3.connect(":memory:")):
        with closing(db), broker.transaction(share_with=db) as tx:
            tx.post("shop", "billing", "sent")
    assert texts(drain(broker)) == ["sent"] * 3


def test_a_psycopg_pipeline_goes_inside_the_block(broker, open_shop):
    shop = open_shop("psycopg postgres")
    with shop.transaction() as tx, shop.connection.pipeline():
        shop.order(tx, "inside")
    with shop.connection.pipeline(), pytest.raises(client.SharingError, match="pipeline"):
        shop.commit_order("outside")
    shop.check("inside")


def test_a_sessions_hooks_choose_the_schema_and_join_the_commit(open_shop):
    shop = open_shop("alchemy postgres")
    shop.select("CREATE SCHEMA other")
    shop.connect(options="-c default_transaction_isolation=serializable")
    choose = sqlalchemy.text("SELECT set_config('search_path', 'other, public', true)")
    session, listen = shop.connection, sqlalchemy.event.listen
    listen(session, "after_begin", lambda _, __, connection: connection.execute(choose))
    listen(session, "before_commit", lambda _: shop.order(tx, "from the hook"))
    with shop.transaction() as tx:
        pass
    shop.check("from the hook")
    assert "committed" in shop.select("SELECT outcome FROM other.brokerd_commits")


def test_a_session_that_cannot_be_made_safe_is_refused(open_shop):
    shop = open_shop("alchemy postgres")
    engine = shop.connection.get_bind()
    for shop.connection, cure in [
        (Session(engine.execution_options(isolation_level="AUTOCOMMIT")), "AUTOCOMMIT"),
        (Session(engine, twophase=True), "twophase"),
        (Session(), r"Session\(engine\)"),
    ]:
        with pytest.raises(client.SharingError, match=cure):
            shop.commit_order("refused")
    with engine.connect() as connection:
        shop.connection = Session(connection)
        with pytest.raises(client.SharingError, match="inside the block"), shop.transaction() as tx:
            shop.connection.commit()
            shop.order(tx, "refused")
        shop.commit_order("kept")
    shop.check("kept")


def test_a_driver_whose_commit_does_nothing_commits_no_message(open_shop):
    class Idle(sqlite3.Connection):
        is_idle = False

        def commit(self):
            if not Idle.is_idle:
                super().commit()

    shop = open_shop("alchemy sqlite")
    shop.connect(factory=Idle)
    with pytest.raises(client.BrokerError), shop.transaction() as tx:
        shop.order(tx, "lost")
        Idle.is_idle = True
    Idle.is_idle = False
    shop.commit_order("next")
    shop.check("next")


def test_a_table_that_was_emptied_or_dropped_is_made_again(open_shop, monkeypatch):
    shop = open_shop("psycopg postgres")
    monkeypatch.setattr(reconciliation, "_RECONCILE_AFTER_SECONDS", 3600)
    shop.commit_order("a")
    shop.select("TRUNCATE brokerd_commits")
    shop.commit_order("b")
    shop.select("DROP TABLE brokerd_commits")
    with pytest.raises(client.SharingError, match="dropped"):
        shop.commit_order("refused")
    shop.commit_order("c")
    shop.select("CREATE SCHEMA other; CREATE TABLE other.brokerd_commits (LIKE brokerd_commits)")
    for attempt in (pytest.raises(client.SharingError, match="no identity"), ExitStack()):
        with attempt, shop.transaction() as tx:
            shop.run("SET LOCAL search_path = other, public")
            shop.order(tx, "d")
    shop.check(*"abcd")


def test_a_promoted_replica_commits_what_it_has_and_waits_for_the_rest(
    daemon, postgres, open_shop, command
):
    shop = open_shop("psycopg postgres")
    shop.die("before a restart", False)
    postgres.crash()
    postgres.start()
    shop.connect()
    assert list(shop.broker.settle(shop.connection).values()) == [False]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            reconciliation.SharingClient, "_settle_orphans", lambda *_, **__: settles_none()
        )
        shop.die("missing", False)
        shop.die("committed", True)
    (data,) = shop.select("SHOW data_directory")
    postgres.crash()
    Path(data, "standby.signal").touch()
    postgres.start()
    shop.select("SELECT pg_promote()")
    shop.connect()
    assert list(shop.broker.settle(shop.connection).values()) == [True]
    words = ["--url", daemon.url, "resolve", "--postgres", shop.dsn, "--json"]
    (left,) = command(*words)
    assert left["place"].startswith("postgresql:")
    shop.select("CREATE SCHEMA other; ALTER TABLE brokerd_commits SET SCHEMA other")
    assert command(*words, "--moved") == []
    assert shop.select("SELECT to_regclass('brokerd_commits')") == [None]
    shop.check("committed")


def settles_none():
    yield from ()
    return {}


def test_a_restored_sqlite_file_waits_to_be_called_moved(daemon, open_shop, command):
    shop = open_shop("sqlite3 sqlite")
    shop.die("missing", False)
    restored = shutil.copy(shop.file, shop.file.with_name("restored.db"))
    words = ["--url", daemon.url, "resolve", "--json"]
    assert len(command(*words, "--sqlite", restored)) == 1
    assert "--postgres or --sqlite" in command(*words, "--moved", status=2)
    assert command(*words, "--sqlite", restored, "--moved") == []
    shop.check()


def test_after_a_restore_a_missing_marker_decides_nothing(daemon, open_shop, caplog):
    shop = open_shop("sqlite3 sqlite")
    shop.die("missing", False)
    daemon.runtime.loop.call_soon_threadsafe(prepared.distrust_markers, daemon.runtime.engine)
    eventually(lambda: shop.in_doubt[0]["place"].startswith("restored:"))
    assert shop.broker.settle(shop.connection, moved=True) == {}
    assert "restored from a backup" in caplog.text and len(shop.in_doubt) == 1


def test_no_place_is_sent_unless_the_daemon_grants_the_feature(open_shop, monkeypatch):
    monkeypatch.setattr(connection, "FEATURES", ())
    shop = open_shop("psycopg postgres")
    shop.die("lost", False)
    assert [row["place"] for row in shop.in_doubt] == [None]
    shop.commit_order("next")
    shop.check("next")


def test_ctrl_c_in_the_commit_leaves_it_to_the_marker(open_shop, monkeypatch):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    shop = open_shop("psycopg postgres")
    monkeypatch.setattr(SharedCommit, "_tell", interrupt)
    with pytest.raises(KeyboardInterrupt):
        shop.commit_order("interrupted")
    shop.commit_order("next")
    shop.check("interrupted", "next")


def test_a_workers_time_out_leaves_a_commit_alone(broker, dsn, monkeypatch):
    """The time runs out, and the supervisor acts only when the handler has ended after all."""
    late, committing, judged = threading.Event(), threading.Event(), threading.Event()
    abandon, verdicts = Consumer.abandon_if_late, []

    def slowly(consumer, reason):
        late.set()
        committing.wait(PATIENCE)
        verdicts.append(abandon(consumer, reason))
        judged.set()
        return verdicts[-1]

    monkeypatch.setattr(Consumer, "abandon_if_late", slowly)
    before(STEPS[2], lambda: (committing.set(), judged.wait(PATIENCE)), monkeypatch.setattr)
    worker = client.Worker("billing", timeout=0.01, share_with=lambda: psycopg.connect(dsn))

    @worker.on("DEFAULT")
    def bill(tx, message):
        tx.connection.execute("INSERT INTO orders VALUES ('late')")
        tx.reply(message, "late")
        late.wait(PATIENCE)

    begin(broker, "order")
    worker.run(broker, until_idle=True)
    assert verdicts == [False]
    assert run(dsn, "SELECT item FROM orders") == texts(drain(broker, "shop")) == ["late"]


def test_concurrent_calls_of_an_async_transaction_all_commit(daemon, broker, dsn):
    async def main():
        async with (
            await client.connect_async(daemon.url) as connected,
            await psycopg.AsyncConnection.connect(dsn) as db,
            connected.transaction(share_with=db) as tx,
        ):
            await asyncio.gather(*(tx.post("shop", "billing", item) for item in "abc"))

    asyncio.run(main())
    assert texts(drain(broker)) == list("abc")


def test_a_receive_that_is_cancelled_while_it_is_counted_loses_nothing(open_shop, monkeypatch):
    def cancelled(*_):
        yield from ()
        raise asyncio.CancelledError

    async def main():
        async with shop.broker._target.transaction(share_with=shop.connection) as tx:
            with pytest.raises(asyncio.CancelledError):
                await tx.receive("billing")

    shop = open_shop("psycopg postgres async")
    begin(shop.broker, "unseen")
    monkeypatch.setattr(SharedCommit, "count", cancelled)
    with pytest.raises(client.TransactionClosed):
        shop.wait(main())
    assert texts(take(shop.broker, timeout=PATIENCE)) == ["unseen"]


STEPS = ["before the marker", "before the prepare", "before the SQL commit", "before the settle"]


def before(step, act, patch=setattr):
    """Runs `act` once, when the protocol reaches the step."""
    owner, name, applies = {
        STEPS[0]: (SharedCommit, "mark", lambda *a: True),
        STEPS[1]: (TransactionState, "commit", lambda *a: len(a) == 3 and a[2]),
        STEPS[2]: (SharedCommit, "finish", lambda *a: True),
        STEPS[3]: (SharedCommit, "_tell", lambda *a: True),
    }[step]
    acted, original = [], getattr(owner, name)

    def hooked(*arguments, **options):
        if not acted and applies(*arguments):
            acted.append(act())
        return original(*arguments, **options)

    patch(owner, name, hooked)
    return acted


def make_worker(dsn):
    worker = client.Worker("billing", concurrency=1, share_with=lambda: psycopg.connect(dsn))

    @worker.on("DEFAULT")
    def bill(tx, message):
        tx.connection.execute("INSERT INTO orders VALUES (%s)", [f"{message.text} {os.urandom(4)}"])
        tx.reply(message, message.text)

    return worker


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("victim", ["client", "daemon", "postgres"])
def test_a_kill_at_any_step_leaves_one_row_and_one_reply(
    child, postgres, dsn, monkeypatch, victim, step
):
    with client.connect(child.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        begin(broker, "a", "b")
        if victim == "client":
            script = (
                f"import os, test_sharing as t; t.before({step!r}, lambda: os.kill(os.getpid(), 9))"
            )
            script += f"; t.make_worker({dsn!r}).run()"
            environment = os.environ | {"BROKERD_URL": child.url, "PYTHONPATH": ".."}
            died = subprocess.run(
                [sys.executable, "-c", script], cwd=Path(__file__).parent, env=environment
            )
            assert died.returncode == -9
            acted = [died]
        else:
            kill, start = (
                (child.kill, child.start)
                if victim == "daemon"
                else (postgres.crash, postgres.start)
            )
            acted = before(step, lambda: (kill(), start()), monkeypatch.setattr)
        worker = make_worker(dsn)
        working = in_thread(worker.run, broker)
        eventually(
            lambda: len(broker.peek("shop")) == 2 and not broker.view("prepared_transactions")
        )
        worker.stop()
        working.result(PATIENCE)
        assert acted and texts(drain(broker, "shop")) == ["a", "b"] and drain(broker) == []
    with psycopg.connect(dsn) as db:
        assert sorted(row[0][0] for row in db.execute("SELECT item FROM orders")) == ["a", "b"]


@pytest.mark.parametrize("how", ["--sqlite", "--commit", "--rollback"])
def test_an_operator_sees_and_resolves_a_transaction_in_doubt(
    daemon, broker, tmp_path, monkeypatch, command, how
):
    begin(broker, "order")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db, monkeypatch.context() as patch:
        patch.setattr(SharedCommit, "_tell", lambda *_: iter(()))  # as if the client had died
        with broker.transaction(share_with=db, key="once") as tx:
            (message,) = tx.receive("billing")
            tx.reply(message, "paid", headers={"a": [1]})
            tx.set_state("named", 7, service="billing")
            tx.send(tx.begin_dialog("billing", "shop"), "new")
            tx.end(message.dialog, error=1, description="done")
    daemon.restart()
    daemon.advance(61)
    assert take(broker) == [] and not broker.status()["healthy"]
    assert [finding["kind"] for finding in broker.diagnose()].count("in doubt") == 1
    (doubtful,) = column(broker, "prepared_transactions", "id")
    words = [how, tmp_path / "shop.db"] if how == "--sqlite" else [doubtful, how]
    assert command("--url", daemon.url, "resolve", *words, "--json") == []
    done = how != "--rollback"
    assert texts(drain(broker, "shop")) == ["paid", "ERROR 1", "new"] * done
    assert texts(drain(broker)) == ["order"] * (not done)
    assert do(broker, "get_state", "named", service="billing") == (7 if done else None)


def test_the_manual_has_the_tables_ddl():
    assert markers.DDL in (Path(__file__).parents[2] / "docs" / "sharing.md").read_text()


def test_the_benchmark_beside_an_outbox_runs(postgres, command):
    brief = ["--seconds", "0.05", "--runs", "1", "--json"]
    assert command("bench", "shared-commit", *brief)["shared-commit"]["ratio"] > 0

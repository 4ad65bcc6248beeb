"""Every library that can share a commit, against every way in which a commit could split."""

import inspect
import itertools
import shutil
import sqlite3
import sys
import threading
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress

import psycopg
import pytest
import sqlalchemy
import sqlalchemy.orm

import brokerd_client as client
from brokerd_client import SharingError
from brokerd_client._shared_commit import dialects, markers, reconciliation
from brokerd_client._shared_commit.adapters import Adapter
from brokerd_client._shared_commit.commit import SharedCommit
from brokerd_client._transport.steps import Await
from support import shops
from support.helpers import PATIENCE, begin, dead, do, drain, eventually, in_thread, texts
from support.shops import LIBRARIES, Shop, run

postgres, dsn, pgbouncer = shops.postgres, shops.dsn, shops.pgbouncer

FAULTS = []


def fault(*needs, but=()):
    """A row of the table. A library needs one trait of each `needs`, and none of `but`."""

    def add(check):
        for library in LIBRARIES:
            traits = set(library.split())
            if all(traits & set(need.split("|")) for need in needs) and not traits & set(but):
                FAULTS.append(pytest.param(library, check, id=f"{check.__name__}: {library}"))
        return check

    return add


class Order:
    def __init__(self, item):
        self.item = item


sqlalchemy.orm.registry().map_imperatively(
    Order,
    sqlalchemy.Table(
        "orders",
        sqlalchemy.MetaData(),
        sqlalchemy.Column("item", sqlalchemy.Text, primary_key=True),
    ),
)


class Undone(Exception):
    pass


def once(patch, name, act):
    """Runs `act` when a shared commit first reaches that method."""
    original, acted = getattr(SharedCommit, name), []

    def hooked(shared, *arguments, **options):
        if not acted:
            acted.append(True)
            if (waiting := act()) is not None:
                yield Await(waiting)
        return (yield from original(shared, *arguments, **options))

    patch.setattr(SharedCommit, name, hooked)


def said(caplog, words):
    return sum(words in record.getMessage() for record in caplog.records)


@fault()
def either_side_fails(shop, patch, caplog):
    shop.commit_order("kept")
    with pytest.raises(Undone), shop.transaction() as tx:
        shop.order(tx, "undone")
        raise Undone
    with pytest.raises(client.UnknownService), shop.transaction() as tx:
        shop.order(tx, "refused")
        tx.post("nobody", "billing")
    if "postgres" in shop.traits:
        with pytest.raises(Exception, match="duplicate key"), shop.transaction() as tx:
            shop.order(tx, "kept")  # which is found only at the commit
        with pytest.raises(SharingError, match="failed"), shop.transaction() as tx:
            with suppress(Exception):
                shop.run("nonsense")
            tx.post("shop", "billing", "aborted")
    with pytest.raises(SharingError, match="inside the block"), shop.transaction() as tx:
        shop.run("ROLLBACK")
        tx.post("shop", "billing", "ended")
    shop.commit_order("later")
    shop.check("kept", "later")


@fault(but=["pgbouncer"])
def transaction_already_open(shop, patch, caplog):
    with shop.native_savepoint() if "django" in shop.traits else nullcontext():
        shop.run("INSERT INTO orders VALUES ('not ours')")
        with pytest.raises(SharingError, match=r"someone else would commit.*outbox"):
            shop.commit_order("refused")
        assert shop.rows == []
    assert drain(shop.broker) == []


@fault()
def closed_during_the_prepare(shop, patch, caplog):
    once(patch, "finish", shop.connection.close)
    with pytest.raises((SharingError, client.CommitUnknown)):
        shop.commit_order("lost")
    shop.connect()
    shop.commit_order("next")
    shop.check("next")


@fault()
def rolled_back_during_the_prepare(shop, patch, caplog):
    """The library then reports a commit, of nothing."""
    original = SharedCommit.finish

    def finish(shared):
        yield from shared.sql.run("ROLLBACK")
        yield from shared.sql.run("BEGIN")
        yield from original(shared)

    patch.setattr(SharedCommit, "finish", finish)
    with pytest.raises(SharingError, match="did not happen"):
        shop.commit_order("lost")
    shop.check()


@fault(but=["pgbouncer"])
def marker_deleted_before_it_is_read_back(shop, patch, caplog):
    """Other clients may delete it at once if the daemon's side is empty."""
    patch.setattr(markers, "outcome_query", lambda *_: "SELECT 1 WHERE 1 = 0")
    with shop.transaction():
        shop.run("INSERT INTO orders VALUES ('alone')")
    assert shop.rows == ["alone"]


@fault()
def client_dies(shop, patch, caplog):
    shop.die("committed", True)
    shop.die("lost", False)
    shop.commit_order("next")
    shop.check("committed", "next")


@fault()
def copied_database(shop, patch, caplog):
    original = shop.connection
    shop.commit_order("first")
    if "postgres" in shop.traits:
        (identity,) = shop.select("SELECT outcome FROM brokerd_commits WHERE id = 'table'")
        row = f"INSERT INTO brokerd_commits VALUES ('table', '', '{identity}')"
        run(f"{shop.dsn} dbname=ascii", "DROP TABLE IF EXISTS brokerd_commits", markers.DDL, row)
        copy = {"dbname": "ascii"}
    else:
        copy = {"file": shutil.copy(shop.file, shop.file.with_name("copy.db"))}
    shop.die("committed", True)
    shop.connect(**copy)
    with shop.transaction():
        pass
    assert shop.broker.settle(shop.connection) == {}
    assert len(shop.in_doubt) == 1 and said(caplog, "--moved")
    assert list(shop.broker.settle(original).values()) == [True]
    shop.check("first", "committed")


@fault("postgres")
def another_search_path(shop, patch, caplog):
    shop.commit_order("first")
    shop.select("CREATE SCHEMA other; CREATE TABLE other.brokerd_commits AS TABLE brokerd_commits")
    shop.select("ALTER TABLE other.brokerd_commits ADD PRIMARY KEY (id)")
    elsewhere = "SET LOCAL search_path = other, public"
    with shop.transaction() as tx:
        shop.run(elsewhere)
        shop.order(tx, "elsewhere")
    shop.die("committed", True, elsewhere)
    shop.another().commit_order("next")
    assert len(shop.in_doubt) == 1
    assert list(shop.broker.settle(shop.connection, moved=True).values()) == [True]
    shop.check("first", "elsewhere", "committed", "next")


@fault(but=["pgbouncer"])
def native_savepoint_rolled_back(shop, patch, caplog):
    dialog = begin(shop.broker, "unread", source="billing", target="shop")
    changes = [
        lambda tx: tx.post("shop", "billing"),
        lambda tx: tx.send(dialog),
        lambda tx: tx.set_state("group", 1, service="shop"),
        lambda tx: tx.receive("shop", timeout=PATIENCE),
    ]
    for change, savepoint in zip(
        changes, [shop.native_savepoint, shop.raw_savepoint] * 2, strict=True
    ):
        with pytest.raises(SharingError, match=r"tx\.savepoint\(\)"), shop.transaction() as tx:
            shop.order(tx, "before")
            with suppress(Undone), savepoint():
                change(tx)
                raise Undone
            shop.order(tx, "after")
    shop.check()
    assert texts(shop.broker.peek("shop")) == ["unread"]


@fault(but=["pgbouncer"])
def savepoints_that_agree(shop, patch, caplog):
    with shop.transaction() as tx:
        with suppress(Exception), tx.savepoint():
            tx.post("shop", "billing", "undone before any SQL")
            shop.run("nonsense")
        with shop.native_savepoint():
            shop.order(tx, "released")
        with suppress(Undone), shop.native_savepoint():
            shop.run("INSERT INTO orders VALUES ('no message')")
            assert tx.receive("shop") == []
            raise Undone
        with tx.savepoint():
            shop.order(tx, "outer")
            with suppress(Undone), tx.savepoint(), shop.native_savepoint():
                shop.order(tx, "inner")
                raise Undone
    shop.check("released", "outer")


@fault()
def ended_inside_a_savepoint(shop, patch, caplog):
    with shop.transaction() as tx, tx.savepoint():
        shop.order(tx, "committed")
        tx.commit()
    for savepoint in (lambda tx: tx.savepoint(), lambda tx: shop.native_savepoint()):
        with suppress(Exception), shop.transaction() as tx:
            shop.order(tx, "rolled back")
            with savepoint(tx):
                tx.rollback()
    if shop.traits & {"psycopg", "django"}:
        with pytest.raises(SharingError, match="nested block"), shop.transaction() as tx:
            shop.order(tx, "refused")
            with shop.native_savepoint():
                tx.commit()
    shop.commit_order("next")
    shop.check("committed", "next")


@fault("postgres", but=["async"])
def call_during_copy(shop, patch, caplog):
    def copying():
        connection = shop.connection
        if "alchemy" in shop.traits:
            connection = connection.connection().connection
        return connection.cursor().copy("COPY orders FROM STDIN")

    with shop.transaction() as tx:
        with copying() as copy:
            copy.write_row(["copied"])
            tx.post("shop", "billing", "copied")
        refusal = pytest.raises(SharingError, match=r"COPY.*tx\.savepoint")
        with refusal, shop.native_savepoint(), copying():
            tx.post("shop", "billing", "refused")
    shop.check("copied")


@fault("alchemy")
def second_connection(shop, patch, caplog):
    other = shop.make_connection().get_bind()
    with pytest.raises(SharingError, match="second connection"), shop.transaction() as tx:
        shop.order(tx, "split")
        select = sqlalchemy.text("SELECT 1")
        shop.wait(shop.connection.execute(select, bind_arguments={"bind": other}))
    shop.commit_order("next")
    shop.check("next")


@fault(but=["autocommit-off"])
def driver_in_autocommit_mode(shop, patch, caplog):
    if "sqlite" in shop.traits and sys.version_info < (3, 12):
        pytest.skip("sqlite3 has `autocommit` from Python 3.12")
    shop.connect(autocommit=True)
    if "alchemy" in shop.traits or shop.library == "django sqlite":
        with pytest.raises(SharingError, match="autocommit"):
            shop.commit_order("refused")
        shop.check()
    else:
        with suppress(Undone), shop.transaction() as tx:
            shop.order(tx, "undone")
            raise Undone
        shop.commit_order("kept")
        shop.check("kept")


@fault(but=["pgbouncer"])
def overtaken_after_the_sql_commit(shop, patch, caplog):
    def overtake():
        with ExitStack() as stack:
            shop.another(stack).commit_order("2", target_group="account")

    once(patch, "_tell", lambda: in_thread(overtake).result(PATIENCE))
    shop.commit_order("1", target_group="account")
    assert texts(drain(shop.broker)) == ["1", "2"]


@fault("django|alchemy")
def commit_hooks(shop, patch, caplog):
    seen = []

    def hook():
        seen.append(texts(other.peek("billing")))
        assert not other.view("prepared_transactions")
        do(other, "post", "shop", "shop", group="account")
        raise Undone

    with client.connect(shop.daemon.url) as other:
        if "alchemy" in shop.traits:
            shop.on_commit(hook)  # housekeeping must not run it
        with shop.transaction() as tx:
            shop.order(tx, "first", group="account")
            if "django" in shop.traits:
                shop.on_commit(hook)
    assert seen == [["first"]] and len(shop.broker.peek("shop")) == said(caplog, "hook") == 1
    with pytest.raises(client.UnknownService), shop.transaction() as tx:
        tx.post("nobody", "billing")
        if "django" in shop.traits:
            shop.on_commit(hook)
    shop.commit_order("next")
    assert len(seen) == 1
    shop.check("first", "next")


@fault("django|alchemy", but=["pgbouncer"])
def commit_hooks_and_savepoints(shop, patch, caplog):
    seen = []
    with client.connect(shop.daemon.url) as other, shop.transaction() as tx:
        with tx.savepoint():
            shop.on_commit(lambda: seen.append(texts(other.peek("billing"))))
            shop.order(tx, "ours")
        with shop.native_savepoint():
            shop.order(tx, "native")
        with tx.savepoint():
            assert seen == []
            tx.commit()
    assert seen == [["ours", "native"]]
    shop.check("ours", "native")


@fault("postgres", but=["pgbouncer"])
def connection_lost_before_the_proof(shop, patch, caplog):
    shop.commit_order("first")
    proofs, query = ["SELECT pg_terminate_backend(pg_backend_pid())"], markers.outcome_query
    patch.setattr(markers, "outcome_query", lambda *of: proofs.pop() if proofs else query(*of))
    hooks, order = [], Order("cut")
    if "psycopg" in shop.traits:  # which cannot connect again
        with pytest.raises(client.CommitUnknown):
            shop.commit_order("cut")
        shop.connect()
    else:
        with shop.transaction() as tx:
            shop.on_commit(lambda: hooks.append("ran"))
            if "alchemy" in shop.traits:
                shop.connection.add(order)
                tx.post("shop", "billing", "cut")
            else:
                shop.order(tx, "cut")
        assert hooks == ["ran"]
        assert sqlalchemy.inspect(order).persistent == ("alchemy" in shop.traits)
    shop.commit_order("next")
    shop.check("first", "cut", "next")


@fault("sqlite")
def commit_that_fails_and_stays_open(shop, patch, caplog):
    """A reader keeps SQLite from committing. The open transaction still shows its own marker."""
    shop.connect(timeout=0)
    shop.commit_order("first")
    with closing(sqlite3.connect(shop.file, check_same_thread=False)) as reader:
        once(patch, "finish", lambda: reader.executescript("BEGIN; SELECT * FROM orders") and None)
        with pytest.raises(Exception, match="locked"):
            shop.commit_order("lost")
    shop.commit_order("next")
    shop.check("first", "next")


@fault("psycopg|alchemy|django", but=["pgbouncer"])
def library_without_a_member_that_we_use(shop, patch, caplog):
    with pytest.MonkeyPatch.context() as removal:
        if "alchemy" in shop.traits:
            removal.delattr(sqlalchemy.orm.SessionTransaction, "_prepare_impl")
        else:
            member = "_num_transactions" if "psycopg" in shop.traits else "run_on_commit"
            removal.delattr(shop.connection, member)
        with pytest.raises(SharingError, match="This version of"), shop.transaction():
            pytest.fail("the block began")
    shop.commit_order("next")
    shop.check("next")


@fault("postgres", but=["pgbouncer"])
def monitoring_functions_revoked(shop, patch, caplog):
    @contextmanager
    def revoked(function):
        shop.select(f"REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC")
        try:
            shop.connect(user="clerk")
            yield
        finally:
            shop.select(f"GRANT EXECUTE ON FUNCTION {function} TO PUBLIC")

    shop.select(f"{markers.DDL}; GRANT ALL ON orders, brokerd_commits TO clerk")
    functions = ["pg_control_system", "pg_current_wal_lsn", "inet_server_addr"]
    shop.die("lost by a user who may call them", False)
    for function in functions:
        with revoked(function):
            shop.commit_order(function)
    assert said(caplog, "GRANT EXECUTE") == 1
    refusal = pytest.raises(SharingError, match=r"(?s)pg_postmaster_start_time.*GRANT EXECUTE")
    with revoked("pg_postmaster_start_time"), refusal:
        shop.commit_order("refused")
    shop.check(*functions)


@fault(but=["async", "pgbouncer", "autocommit-off"])
def signal_at_every_step(shop, patch, caplog):
    """Python runs signal handlers as a function starts. Nothing can guard those of `with`."""

    def profile(frame, event, argument):
        code = frame.f_code
        is_ours = event == "call" and "brokerd_client" in code.co_filename
        is_guarded = code.co_name not in ("__enter__", "__exit__")
        is_function = not code.co_flags & inspect.CO_GENERATOR  # others are also called to close
        if is_ours and is_guarded and is_function and code not in struck:
            struck.append(code)
            raise signal

    observer = shop.another().broker  # the shop's own client would first send what it owes
    shop.commit_order("first")
    for signal in (Undone, KeyboardInterrupt):
        struck = []
        for step in itertools.count():
            item, raised = f"{signal.__name__} {step}", False
            sys.setprofile(profile)
            try:
                shop.commit_order(item, target_group="account")
            except signal:
                raised = True
            finally:
                sys.setprofile(None)
            assert observer.view("prepared_transactions") == [], struck[-1]
            assert raised or item in shop.rows, struck[-1]
            if len(struck) == step:
                break
        assert step > 30
    shop.check(*shop.rows)


@fault()
def signal_while_a_call_is_counted(shop, patch, caplog):
    def interrupted(*_):
        raise Undone

    with pytest.raises(Undone), shop.transaction() as tx, pytest.MonkeyPatch.context() as signal:
        shop.run("INSERT INTO orders VALUES ('lost')")
        for adapter in Adapter.__subclasses__():
            signal.setattr(adapter, "run_constant", interrupted)
        tx.post("shop", "billing", "lost")
    shop.check()


@fault("sqlite")
def sqlite_rolls_back_by_itself(shop, patch, caplog):
    if shop.library == "sqlite3 sqlite":
        shop.connect(isolation_level=None)
    shop.select("CREATE UNIQUE INDEX once ON orders (item)")
    if {"alchemy", "autocommit-off"} <= shop.traits:
        pytest.skip("with autocommit=False under SQLAlchemy, later writes commit alone")
    with pytest.raises(SharingError, match="inside the block"), shop.transaction() as tx:
        shop.order(tx, "undone")
        with suppress(Exception):
            shop.run("INSERT OR ROLLBACK INTO orders VALUES ('undone')")
        shop.order(tx, "alone")
    assert getattr(shop.connection, "isolation_level", None) in (None, "")
    shop.commit_order("next")
    shop.check("next")


@fault("django")
def django_marks_a_savepoint_for_rollback(shop, patch, caplog):
    hooks = []
    with shop.transaction() as tx:
        with pytest.raises(SharingError, match="set_rollback"), tx.savepoint():
            shop.order(tx, "undone")
            shop.connection.set_rollback(True)
        shop.order(tx, "kept")
        shop.on_commit(lambda: 1 / 0)
        shop.on_commit(lambda: hooks.append("after one that raised"))
    assert hooks
    shop.check("kept")


@fault("alchemy")
def session_that_does_not_begin_by_itself(shop, patch, caplog):
    getattr(shop.connection, "sync_session", shop.connection).autobegin = False
    shop.commit_order("kept")
    shop.check("kept")


@fault("psycopg")
def connection_dead_at_the_start(shop, patch, caplog):
    shop.close(shop.connection)
    with pytest.raises(SharingError, match="failed before the block began") as refusal:
        shop.commit_order("lost")
    assert "GRANT" not in str(refusal.value)


@fault(but=["pgbouncer"])
def daemon_away_at_the_settle(shop, patch, caplog):
    once(patch, "_tell", shop.daemon.stop)
    shop.commit_order("owed", group="account")
    shop.daemon.start()
    shop.check("owed")  # without another shared transaction to settle it


@fault("postgres", but=["pgbouncer"])
def serializable(shop, patch, caplog):
    """Two unrelated transactions overlap from their first statements to their markers."""
    shop.commit_order("first")
    shop.select("ANALYZE brokerd_commits")  # so that a read of it would lock the whole table
    level, both = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", threading.Barrier(2, timeout=30)
    original = SharedCommit.finish
    patch.setattr(SharedCommit, "finish", lambda shared: (both.wait(), original(shared))[1])

    def order(item):
        with ExitStack() as stack, (one := shop.another(stack)).transaction() as tx:
            one.run(level)
            one.order(tx, item)

    for ordering in [in_thread(order, item) for item in "ab"]:
        ordering.result(PATIENCE)
    shop.check("first", "a", "b")


@fault("postgres", but=["pgbouncer"])
def housekeeping_under_a_serializable_default(shop, patch, caplog):
    with psycopg.connect(shop.dsn) as overlapping:  # predicate locks last as long as it does
        overlapping.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT 1")
        shop.connect(options="-c default_transaction_isolation=serializable")
        shop.die("lost", False)
        for item in "ab":
            shop.commit_order(item)
        assert shop.select("SELECT relation FROM pg_locks WHERE mode = 'SIReadLock'") == []
    shop.check("a", "b")


@fault("pgbouncer")
def pool_taken_by_a_waiter(shop, patch, caplog):
    """The next in line for the pool's one connection needs the group that we hold."""

    def wait_in_line():
        with ExitStack() as stack:
            other = shop.another(stack)
            other.connect(dbname="narrow")
            with other.transaction():
                pass  # its housekeeping is done
            ready.set()
            go.wait(PATIENCE)
            other.commit_order("second", group="account")

    def start_waiter():
        go.set()
        eventually(shop.is_waiting_for_pool)

    ready, go = threading.Event(), threading.Event()
    patch.setattr(reconciliation, "_RECONCILE_AFTER_SECONDS", 3600)
    waiter = in_thread(wait_in_line)
    assert ready.wait(PATIENCE)
    shop.connect(dbname="narrow")
    once(patch, "finish", start_waiter)
    shop.commit_order("first", group="account")
    waiter.result(PATIENCE)
    shop.check("first", "second")


@fault("postgres", but=["pgbouncer"])
def sql_ascii(shop, patch, caplog):
    shop.dsn += " dbname=ascii"
    run(shop.dsn, "DROP TABLE IF EXISTS orders, brokerd_commits", "CREATE TABLE orders (item text)")
    shop.connect()
    shop.die("committed", True)
    shop.commit_order("next")
    shop.check("committed", "next")


@fault(but=["autocommit-off", "pgbouncer"])
def commits_that_are_not_durable(shop, patch, caplog):
    shop.commit_order("safe")
    assert not said(caplog, "a crash can lose")
    if "sqlite" in shop.traits:
        shop.run("PRAGMA synchronous = OFF")
        if "alchemy" in shop.traits:
            shop.wait(shop.connection.commit())
    for item in "ab":
        with shop.transaction() as tx:
            if "postgres" in shop.traits:
                shop.run("SET LOCAL synchronous_commit = off")
            shop.order(tx, item)
    assert said(caplog, "a crash can lose") == 1
    shop.check("safe", "a", "b")


@fault("postgres", but=["pgbouncer"])
def missing_grants(shop, patch, caplog):
    patch.setattr(reconciliation, "_RECONCILE_AFTER_COMMITS", 1)
    shop.connect(user="clerk")
    shop.select("REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT INSERT ON orders TO clerk")
    with pytest.raises(SharingError, match="GRANT SELECT, INSERT, DELETE"):
        shop.commit_order("no table")
    shop.select(f"{markers.DDL}; GRANT SELECT, INSERT ON brokerd_commits TO clerk")
    for item in "abc":
        shop.commit_order(item)
    assert said(caplog, "GRANT DELETE") == 1
    shop.select("GRANT DELETE ON brokerd_commits TO clerk")
    shop.commit_order("d")
    assert len(shop.select("SELECT id FROM brokerd_commits")) == 2
    shop.select("REVOKE INSERT ON brokerd_commits FROM clerk")
    with pytest.raises(SharingError, match="GRANT SELECT, INSERT, DELETE"):
        shop.commit_order("no marker")
    shop.check(*"abcd")


@fault(but=["async"])
def worker_that_reads_and_then_writes(shop, patch, caplog):
    """SQLite refuses the write at once, unless the transaction began with the write lock."""
    items = list("abcdefgh")
    for item in items:
        do(shop.broker, "post", "billing", "shop", item)
    worker = client.Worker("shop", concurrency=4, share_with=shop.make_connection)

    @worker.on("DEFAULT")
    def order(tx, message):
        assert message.attempts == 1
        shop.execute("SELECT count(*) FROM orders", tx.connection)
        tx.get_state(message.group)  # a round trip, in which the other handlers read too
        shop.execute(f"INSERT INTO orders VALUES ('{message.text}')", tx.connection)
        tx.post("shop", "billing", message.text)

    while shop.broker.peek("shop") and not said(caplog, "rolled back"):
        worker.run(shop.broker, until_idle=True)
    assert dead(shop.broker) == [] and not said(caplog, "rolled back")
    shop.check(*items)


@fault("sqlite", but=["async"])
def worker_that_is_locked_out(shop, patch, caplog):
    shop.commit_order("first")
    do(shop.broker, "post", "billing", "shop", "second")
    worker = client.Worker(
        "shop", concurrency=1, share_with=lambda: shop.make_connection(timeout=0)
    )

    @worker.on("DEFAULT")
    def order(tx, message):
        shop.execute(f"INSERT INTO orders VALUES ('attempt {message.attempts}')", tx.connection)
        tx.post("shop", "billing", f"attempt {message.attempts}")
        worker.stop()

    with closing(sqlite3.connect(shop.file)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        working = in_thread(worker.run, shop.broker)
        eventually(lambda: said(caplog, "database is locked"))
    working.result(PATIENCE)
    shop.check("first", "attempt 1")


@fault("django|alchemy", but=["async", "pgbouncer"])
def database_of_another_dialect(shop, patch, caplog):
    """Standard SQL cannot count calls, so none may be made where it could be undone."""
    patch.setattr(dialects, "_DIALECTS", {})
    shop.die("lost", False)
    with shop.transaction() as tx:
        with tx.savepoint():
            shop.order(tx, "kept")
        with pytest.raises(SharingError, match=r"tx\.savepoint"), shop.native_savepoint():
            shop.order(tx, "refused")
    shop.check("kept")


def test_a_restricted_user_takes_a_restarted_server_for_a_copy():
    here = dialects.Location(place="postgresql:/5/9", server=("1.5",))
    assert here.is_same_as("postgresql:77/5/9", ("1.5", "00000001", "::1", "5432"))
    assert not here.is_same_as("postgresql:/6/9", ("1.5",))
    assert not here.is_same_as("postgresql:/5/9", ("0.5",))


@pytest.mark.parametrize(("library", "check"), FAULTS)
def test_both_commit_or_neither(library, check, request, daemon, monkeypatch, caplog):
    with ExitStack() as stack:
        shop = Shop(library, request, daemon, stack)
        shop.broker.create_service("shop")
        shop.broker.create_service("billing")
        check(shop, monkeypatch, caplog)

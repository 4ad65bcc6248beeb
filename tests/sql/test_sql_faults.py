"""What goes wrong beneath T-SQL costs a statement or a transaction, never the daemon."""

import os
import resource
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager, suppress

import pytest

from brokerd.engine.operations import OPERATIONS
from brokerd.sql.errors import TOO_LARGE
from brokerd.sql.values.functions import FUNCTIONS
from brokerd.sql.values.operators import Function
from brokerd.sql.values.types import NVARCHAR
from brokerd.tables.connection import TableConnection
from brokerd_client import BrokerError, DaemonBusy, InternalError, InvalidArgument, connect
from brokerd_client.internal import script_page
from brokerd_protocol import operations as ops
from support.helpers import PATIENCE, begin, column, dead, drain, eventually, in_thread, texts
from support.sql_scripts import output, script, tsql

DIALOG = "DECLARE @h UNIQUEIDENTIFIER BEGIN DIALOG @h FROM SERVICE shop TO SERVICE 'billing' "
ROW_AND_MESSAGE = DIALOG + "SEND ON CONVERSATION @h ('1') INSERT t VALUES (1) "
LARGE = "DECLARE @s VARCHAR(MAX) = REPLICATE(CAST('x' AS VARCHAR(MAX)), 10000000) "
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it sets another's limits")


@pytest.fixture
def broker(daemon):
    with connect(daemon.url, reconnect_timeout=1) as broker:
        yield set_up(broker)


def set_up(broker):
    broker.create_service("shop")
    broker.create_service("billing")
    tsql(broker, "CREATE TABLE t (n INT)")
    return broker


def committed(broker):
    return tsql(broker, "SELECT n FROM t"), texts(drain(broker))


def wide(form, count=30):
    return ", ".join(form.format(n) for n in range(count))


@needs_linux
def test_a_row_that_is_too_wide_is_refused_before_it_is_built(child):
    with connect(child.url, reconnect_timeout=1) as broker:
        begin(set_up(broker), "x")
        tsql(broker, LARGE + "INSERT t VALUES (1) SELECT @s s INTO one")
        tsql(broker, f"CREATE TABLE many ({wide('c{} VARCHAR(MAX)', 200)})")
        statements = [
            f"SELECT {wide('@s', 200)}",
            "SELECT " + wide("@s + '{}'", 200),
            f"SELECT {wide('@s', 200)} FROM t",
            f"SELECT {wide('s', 200)} FROM one",
            f"SELECT * FROM (SELECT TOP (1) {wide('s c{}', 200)} FROM one) x ORDER BY 1",
            f"RECEIVE {wide('@s', 200)} FROM billing",
            f"DELETE t OUTPUT {wide('@s', 200)}",
            f"INSERT many VALUES ({wide('@s', 200)})",
            f"INSERT many (c0) VALUES ('') UPDATE many SET {wide('c{} = @s', 200)}",
            f"DECLARE c CURSOR FOR SELECT {wide('@s', 200)} OPEN c FETCH c",
        ]
        for statement in statements:
            assert script(broker, LARGE + statement)[1] == [TOO_LARGE], statement[:40]
        assert committed(broker) == ([(1,)], ["x"])
    with open(f"/proc/{child.process.pid}/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    assert peak < 1_000_000  # in KiB, where one such row is 2 GB


def test_too_many_columns_are_refused(broker):
    tsql(broker, f"CREATE TABLE many ({wide('c{} INT', 1000)})")
    assert script(broker, f"SELECT {wide('*', 1000)} FROM many")[1] == [1056]
    name = "n" * 1_000_000
    source = f"(SELECT 1 [{name}]) x"
    assert script(broker, f"SELECT {wide('*', 300)} FROM {source}")[1] == [TOO_LARGE]


@pytest.mark.parametrize(
    "statement",
    [
        "PRINT @s",
        "RAISERROR (@s, 16, 1)",
        "RAISERROR ('%s', 1, 1, @s)",
        "THROW 50000, @s, 1",
        "SELECT CAST(@s AS INT)",
        "EXEC @s",
        "EXECUTE AS USER = @s",
    ],
)
def test_a_message_does_not_quote_all_of_a_large_value(broker, statement):
    with broker.transaction() as tx:
        (item,) = output(tx, LARGE.replace("10000000", "100000") + "; " + statement)
    assert "xxx" in str(item) and len(str(item)) < 9000


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE ROUTE r WITH ADDRESS = 'LOCAL', LIFETIME = 99999999999999999999999",
        "CREATE BROKER PRIORITY p FOR CONVERSATION SET (PRIORITY_LEVEL = 99999999999999999999)",
        "DECLARE @v NVARCHAR(MAX) = 'CREATE QUEUE ' + QUOTENAME(LOWER('')) EXEC (@v)",
        "DECLARE @v NVARCHAR(MAX) = LOWER('') "
        + DIALOG
        + "SEND ON CONVERSATION @h MESSAGE TYPE @v",
        DIALOG + "END CONVERSATION @h WITH ERROR = 1 DESCRIPTION = LOWER('')",
    ],
)
def test_the_engine_gets_only_what_the_wire_could_carry(broker, daemon, monkeypatch, statement):
    """No function is known to give half a surrogate pair, so LOWER is made to."""
    half = Function.fixed((NVARCHAR,), NVARCHAR, lambda _: "\ud83d", 0)
    monkeypatch.setitem(FUNCTIONS, "LOWER", half)
    with pytest.raises(InvalidArgument):
        tsql(broker, statement)
    daemon.restart()


@pytest.mark.parametrize("way", ["tx.tsql", "script", "caught", "activated"])
def test_a_fault_in_a_rule_rolls_back(broker, monkeypatch, way):
    monkeypatch.setitem(OPERATIONS, ops.End, OPERATIONS[ops.End]._replace(rule=lambda *_: 1 / 0))
    text = ROW_AND_MESSAGE + "END CONVERSATION @h "
    if way == "tx.tsql":
        with pytest.raises(InternalError):
            tsql(broker, text)
    elif way == "script":
        assert script(broker, f"BEGIN TRAN {text} COMMIT")[1] == [InternalError.number]
    elif way == "caught":
        caught = f"BEGIN TRAN BEGIN TRY {text} END TRY BEGIN CATCH COMMIT END CATCH"
        assert script(broker, caught)[1] == [3930, 3998]
    else:
        activation = "STATUS = ON, PROCEDURE_NAME = p, MAX_QUEUE_READERS = 1, EXECUTE AS OWNER"
        procedure = f"CREATE PROC p AS BEGIN TRAN {text} COMMIT"
        script(broker, procedure, f"ALTER QUEUE shop WITH ACTIVATION ({activation})")
        begin(broker, "go", target="shop")
        eventually(lambda: "60016" in str(broker.view("dm_broker_queue_monitors")))
    assert committed(broker) == ([], [])


@pytest.mark.parametrize("failing", ["SAVEPOINT s", "RELEASE", "ROLLBACK TO", "UPDATE d"])
def test_a_fault_of_the_tables_between_statements_rolls_back(broker, monkeypatch, failing):
    execute = TableConnection.execute

    def faulty(self, sql, *values):
        if sql.startswith(failing):
            raise sqlite3.OperationalError("unable to open database file")
        return execute(self, sql, *values)

    with monkeypatch.context() as patch, pytest.raises(BrokerError), broker.transaction() as tx:
        tx.tsql(ROW_AND_MESSAGE)
        patch.setattr(TableConnection, "execute", faulty)
        with suppress(ZeroDivisionError), tx.savepoint():
            tx.tsql("INSERT t VALUES (2)")
            raise ZeroDivisionError
    assert committed(broker) == ([], [])
    tsql(broker, ROW_AND_MESSAGE)
    assert committed(broker) == ([(1,)], ["1"])


def test_the_engine_is_reached_at_every_depth_of_calls(broker):
    """Somewhere on the way down, Python's stack would end in the middle of a commit."""
    send = f"{DIALOG} SEND ON CONVERSATION @h ('1')"
    for blocks in range(14, 26):
        call = f"{'BEGIN ' * blocks} {send} SET @n -= 1 IF @n > 0 EXEC p @n {'END ' * blocks}"
        assert script(broker, f"CREATE OR ALTER PROC p @n INT AS {call}", "EXEC p 32")[1] == []
    assert sum(column(broker, "service_queues", "depth", name="billing")) == 12 * 32


def test_a_database_is_not_created_at_the_end_of_the_stack(broker):
    """The first mention of tempdb creates it."""
    views = [f"CREATE VIEW v{n + 1} AS SELECT * FROM v{n}" for n in range(130)]
    script(broker, "CREATE VIEW v0 AS SELECT name FROM tempdb.sys.objects", *views)
    depth = 130
    while errors := script(broker, f"SELECT * FROM v{depth}")[1]:
        assert errors == [191]
        depth -= 1
    assert 10 < depth < 130


@pytest.mark.settings(max_transaction="1MiB", max_body="1MiB")
def test_a_send_that_is_refused_for_its_size_is_not_sent(broker):
    send = "SEND ON CONVERSATION @h (REPLICATE(CAST('{}' AS VARCHAR(MAX)), 600000)) "
    _, errors = script(broker, f"BEGIN TRAN {DIALOG} {send.format(1)} {send.format(2)} COMMIT")
    assert len(errors) == 1 and [text[0] for text in committed(broker)[1]] == ["1"]


def test_a_schema_is_compiled_and_applied_outside_the_loop(broker):
    schema = """<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema">
        <xs:element name="n" type="{}"/></xs:schema>"""
    create = "CREATE XML SCHEMA COLLECTION c AS @schema"
    with pytest.raises(InvalidArgument, match="not a usable XML schema"):
        tsql(broker, create, schema=schema.format("missing"))
    typed = " CREATE MESSAGE TYPE m VALIDATION = VALID_XML WITH SCHEMA COLLECTION c"
    tsql(broker, create + typed, schema=schema.format("xs:int"))
    sends = [f"SEND ON CONVERSATION @h MESSAGE TYPE m ('<n>{n}</n>') " for n in ("1", "x")]
    assert (
        script(broker, f"BEGIN TRAN {DIALOG} {''.join(sends)} INSERT t VALUES (1) COMMIT")[1] == []
    )
    assert eventually(lambda: dead(broker)) == ["<n>x</n>"]
    assert committed(broker) == ([(1,)], ["<n>1</n>", "ERROR -9615"])


@contextmanager
def locked(daemon):
    (path,) = (daemon.settings.data / "tables").glob("*.db")
    with closing(sqlite3.connect(path, isolation_level=None, timeout=PATIENCE)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def test_a_write_waits_for_anothers_lock_while_the_rest_goes_on(broker, daemon):
    with locked(daemon):
        writing = in_thread(tsql, broker, ROW_AND_MESSAGE)
        eventually(
            lambda: any(
                file.write_lock.locked() for file in daemon.runtime.disk.tables.open_files()
            )
        )
        begin(broker, "meanwhile")
        assert committed(broker) == ([], ["meanwhile"])
    writing.result(PATIENCE)
    assert committed(broker) == ([(1,)], ["1"])


def test_a_lock_that_lasts_fails_the_transaction(broker, daemon, monkeypatch):
    monkeypatch.setattr("brokerd.sql.session.transaction._LOCK_PATIENCE", 0.01)
    with locked(daemon), pytest.raises(DaemonBusy, match=r"Another process .*tables/2\.db"):
        tsql(broker, ROW_AND_MESSAGE)
    assert committed(broker) == ([], [])


def test_a_cancel_while_waiting_to_write_leaves_the_transaction_sound(broker, daemon):
    with broker.transaction() as tx:
        with locked(daemon):
            assert script_page(tx, text="BEGIN TRAN INSERT t VALUES (1)")["more"]
            while script_page(tx, cancel=True)["more"]:
                pass
        assert "error" not in str(list(output(tx, "INSERT t VALUES (2) ROLLBACK")))
    assert committed(broker) == ([], [])


@needs_linux
def test_no_free_descriptor_fails_only_what_needs_one(child):
    with connect(child.url, reconnect_timeout=1) as broker:
        set_up(broker)
        broker.create_database("other")
    child.stop()
    child.start()
    statements = [
        "SELECT * FROM t",
        f"BEGIN TRAN {ROW_AND_MESSAGE} COMMIT",
        "CREATE TABLE other..t (n INT)",
        LARGE + "SELECT @s s INTO #t SELECT LEN(s) FROM #t",
    ]
    pid, kind = child.process.pid, resource.RLIMIT_NOFILE
    with connect(child.url, reconnect_timeout=1) as broker:
        limits = resource.prlimit(pid, kind)
        resource.prlimit(pid, kind, (0, limits[1]))
        refusals = [script(broker, statement)[1] for statement in statements]
        begin(broker, "meanwhile")
        resource.prlimit(pid, kind, limits)
        assert refusals == [[DaemonBusy.number]] * len(statements)
        assert [script(broker, statement)[1] for statement in statements] == [[]] * len(statements)
        assert committed(broker) == ([(1,)], ["meanwhile", "1"])


def test_no_thread_fails_only_what_needs_one(broker, daemon, monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    daemon.restart()
    begin(broker, "before")
    with monkeypatch.context() as patch, pytest.raises(DaemonBusy, match="no thread"):
        patch.setattr(threading.Thread, "start", refuse)
        tsql(broker, ROW_AND_MESSAGE)
    assert committed(broker) == ([], ["before"])


def test_a_write_that_waited_does_not_bring_back_a_dropped_databases_file(broker, daemon):
    broker.create_database("other")
    tsql(broker, "CREATE TABLE other..t (n INT)")
    with suppress(BrokerError), broker.transaction() as tx:
        tx.tsql("INSERT other..t VALUES (1)")
        writing = in_thread(script, broker, "INSERT other..t VALUES (2)")
        eventually(lambda: daemon.runtime.engine.waits.watchers)
        broker.drop_database("other")
    assert writing.result(PATIENCE)[1] == [911]
    eventually(
        lambda: (
            len([n for n in os.listdir(daemon.settings.data / "tables") if n.endswith(".db")]) == 1
        )
    )
    daemon.restart()

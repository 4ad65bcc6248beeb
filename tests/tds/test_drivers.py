"""What applications do, through each of the drivers for Python."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytds
import pytest

from brokerd_client import connect
from support.helpers import eventually

BEGIN = """DECLARE @h uniqueidentifier
    BEGIN DIALOG @h FROM SERVICE shop TO SERVICE 'billing' SELECT CAST(@h AS char(36))"""
RECEIVE = "RECEIVE TOP (1) message_body FROM billing"
GUID = UUID("0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d")
VALUES = {
    "bit": True,
    "tinyint": 255,
    "smallint": -32768,
    "int": -(2**31),
    "bigint": 2**63 - 1,
    "real": 1.5,
    "float": -2.25e100,
    "decimal(5, 2)": Decimal("-123.45"),
    "decimal(28, 10)": Decimal("123456789012345678.0123456789"),
    "money": Decimal("-922337203685477.5807"),
    "smallmoney": Decimal("0.0001"),
    "char(4)": "ab  ",
    "varchar(9)": "Grüß €",
    "nchar(3)": "żó ",
    "nvarchar(9)": "語😀",
    "varchar(max)": "é" * 9000,
    "nvarchar(max)": "語" * 70_000,
    "binary(3)": b"\1\2\0",
    "varbinary(9)": b"\0\xff",
    "varbinary(max)": bytes(range(256)) * 500,
    "uniqueidentifier": GUID,
    "date": date(1753, 1, 1),
    "time(6)": time(23, 59, 59, 999999),
    "smalldatetime": datetime(2079, 6, 6, 23, 59),
    "datetime": datetime(1753, 1, 1, 1, 2, 3, 997000),
    "datetime2(6)": datetime(9999, 12, 31, 23, 59, 59, 999999),
    "xml": '<a b="ż"/>',
}
ZONED = datetime(2031, 3, 4, 0, 30, tzinfo=timezone(timedelta(hours=9, minutes=30)))


def as_given(found, given):
    return UUID(str(found)) if isinstance(given, UUID) else found


def test_every_type_as_parameter_and_column(db):
    wrong = []
    for number, (kind, value) in enumerate(VALUES.items()):
        if db.name == "pyodbc" and kind == "time(6)":  # it sends no fractions of a time
            value = value.replace(microsecond=0)
        given = str(value) if db.name == "pymssql" and kind[:4] in ("date", "time") else value
        given = given[:-3] if db.name == "pymssql" and kind == "datetime" else given
        db.run(f"CREATE TABLE t{number} (n int, v {kind})")
        db.run(f"INSERT t{number} VALUES (1, ?)", given)
        db.run(f"INSERT t{number} VALUES (2, ?)", None)
        (found,), (nothing,) = db.run(f"SELECT v FROM t{number} ORDER BY n")
        if (as_given(found, value), nothing) != (value, None):
            wrong.append((kind, str(found)[:50]))
    assert wrong == []


def test_empty_values_are_not_null(db):
    row = db.run("SELECT '', N'', 0x, CAST('' AS varchar(max)), CAST(0x AS varbinary(max)), NULL")
    assert row == [("", "", b"", "", b"", None)]


@pytest.mark.parametrize("kind", [*VALUES, "datetimeoffset(3)"])
def test_output_parameters(open_driver, kind):
    db, value = open_driver(), VALUES.get(kind, ZONED)
    db.run(f"CREATE PROC copy @from {kind}, @to {kind} OUTPUT AS SET @to = @from RETURN 7")
    given = pytds.Binary(value) if isinstance(value, bytes) else value
    declared = {"char": "varchar", "nchar": "nvarchar", "binary": "varbinary"}.get(kind[:-3])
    output = pytds.output(param_type=f"{declared}(9)" if declared else kind)
    assert db.cursor.callproc("copy", (given, output))[1] == value
    assert db.cursor.get_proc_return_status() == 7


def test_a_variant_has_its_base_type(open_driver):
    db = open_driver()
    for kind, value in {**VALUES, "datetimeoffset": ZONED}.items():
        if "max" not in kind and kind != "xml":
            given = pytds.Binary(value) if isinstance(value, bytes) else value
            assert db.value(f"SELECT CAST(CAST(? AS {kind}) AS sql_variant)", given) == value


@pytest.mark.parametrize("version", [0x71000001, 0x72090002, 0x730B0003])
def test_older_versions_get_the_types_that_they_know(open_driver, version):
    db = open_driver(tds_version=version, autocommit=False)
    row = db.run(
        "SELECT CAST('2031-03-04' AS date), CAST(? AS nvarchar(max)), CAST('<a/>' AS xml), "
        "CAST(0x01 AS varbinary(max)), CAST(NULL AS varchar(max))",
        "語" * 5000,
    )
    day = date(2031, 3, 4) if version >> 24 == 0x73 else "2031-03-04"
    assert row == [(day, "語" * 5000, "<a/>", b"\1", None)]
    db.run("CREATE TABLE t (n int)")
    db.connection.rollback()
    assert db.value("SELECT OBJECT_ID('t')") is None


@pytest.mark.parametrize("name", ["pytds", "pyodbc", "mssql_python"])
def test_nullability(db):
    db.run("CREATE TABLE t (a int NOT NULL, b int)")
    db.cursor.execute("SELECT t.a, t.b, u.a, 1 FROM t LEFT JOIN t u ON u.a = t.b")
    assert [bool(column[6]) for column in db.cursor.description] == [False, True, True, False]


def test_counts_results_and_errors(db):
    db.run("CREATE TABLE t (n int PRIMARY KEY)")
    db.cursor.execute("INSERT t VALUES (1), (2), (3)")
    assert db.cursor.rowcount == 3
    db.cursor.execute("SELECT 1 a SELECT n FROM t WHERE n > 1")
    assert [tuple(row) for row in db.cursor.fetchall()] == [(1,)]
    assert db.cursor.nextset() and len(db.cursor.fetchall()) == 2 and not db.cursor.nextset()
    with pytest.raises(Exception, match="PRIMARY KEY") as caught:
        db.run("INSERT t VALUES (?)", 1)
    assert type(caught.value).__name__ == "IntegrityError"
    with pytest.raises(Exception, match="too late"):
        db.run("SELECT 1 a; THROW 50001, 'too late', 1")
    with pytest.raises(Exception, match="Incorrect syntax"):
        db.run("SELECT FROM WHERE ?", 1)
    assert db.value("SELECT COUNT(*) FROM t") == 3


def test_prints_and_notices_are_messages(open_driver):
    db = open_driver("pyodbc")
    db.cursor.execute("PRINT 'one' RAISERROR('two', 1, 1) WITH NOWAIT SET DEADLOCK_PRIORITY LOW")
    said = list(db.cursor.messages)
    while db.cursor.nextset():
        said += db.cursor.messages
    assert [code[-7:] for code, _ in said] == ["00] (0)", "(50000)", "(60202)"]


def test_messages_and_rows_commit_together(open_driver, name):
    db, watcher = open_driver(name, autocommit=False), open_driver()
    db.run("CREATE TABLE t (n int)")
    dialog = db.value(BEGIN)
    db.connection.commit()
    for number in (1, 2):
        db.run("SEND ON CONVERSATION ? (?)", dialog, bytes([number]))
        db.run("INSERT t VALUES (?)", number)
        assert watcher.run("SELECT n FROM t") == watcher.run(RECEIVE) == []
        db.connection.rollback() if number == 1 else db.connection.commit()
    assert db.run(RECEIVE) == [(b"\2",)]
    db.run("SAVE TRAN one INSERT t VALUES (3) ROLLBACK TRAN one")
    db.connection.rollback()
    assert watcher.run("SELECT n FROM t") == [(2,)] and watcher.run(RECEIVE) == [(b"\2",)]


def test_a_driver_learns_that_an_error_rolled_back(open_driver):
    db = open_driver("pyodbc", autocommit=False)
    db.run("CREATE TABLE t (n int)")
    db.connection.commit()
    with pytest.raises(Exception, match="Conversion failed"):
        db.run("INSERT t VALUES (1) INSERT t VALUES ('x')")
    db.run("INSERT t VALUES (2)")
    db.connection.rollback()
    assert db.run("SELECT n FROM t") == []


def waiting(daemon):
    with connect(daemon.url) as broker:
        return broker.view("dm_broker_queue_monitors") or len(daemon.runtime.engine.waits.watchers)


@pytest.mark.parametrize("name", ["pytds", "pymssql", "pyodbc"])
def test_a_wait_that_timed_out_takes_nothing(daemon, open_driver, name):
    db, sender = open_driver(name, **({} if name == "pyodbc" else {"timeout": 1})), open_driver()
    if name == "pyodbc":
        db.connection.timeout = 1
        db.cursor = db.connection.cursor()
    with pytest.raises(Exception, match=r"(?i)time"):
        db.run(f"WAITFOR ({RECEIVE})")
    if name == "pymssql":
        db.close()
    else:
        assert db.value("SELECT 5") == 5
    eventually(lambda: not waiting(daemon))
    sender.run("SEND ON CONVERSATION ? (0x07)", sender.value(BEGIN))
    assert sender.run(RECEIVE) == [(b"\7",)]


def test_a_waiting_driver_wakes_at_a_commit(daemon, open_driver, name):
    db = open_driver(name)
    with ThreadPoolExecutor() as pool, connect(daemon.url) as broker:
        received = pool.submit(
            db.run, "WAITFOR (RECEIVE CAST(message_body AS nvarchar(9)) FROM billing)"
        )
        eventually(lambda: waiting(daemon))
        with broker.transaction() as tx:
            tx.post("shop", "billing", "żółw")
        assert received.result() == [("żółw",)]


def test_a_cancel_keeps_the_transaction(open_driver):
    db = open_driver("pyodbc", autocommit=False)
    db.run("CREATE TABLE t (n int) INSERT t VALUES (1)")
    threading.Timer(0.2, db.cursor.cancel).start()
    with pytest.raises(Exception, match="canceled"):
        db.run("DECLARE @n int WHILE 1 = 1 SET @n = 1")
    db.connection.commit()
    assert db.run("SELECT n FROM t") == [(1,)]


@pytest.mark.settings(max_sql_memory="16MiB")
def test_a_result_larger_than_memory_streams(open_driver):
    db = open_driver("pyodbc")
    numbers = "WITH d(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM d WHERE n < 80) "
    query = numbers + "SELECT REPLICATE('x', 8000) FROM d a, d b"
    db.cursor.execute(query)
    assert sum(len(row[0]) for row in db.cursor) == 80 * 80 * 8000
    db.cursor.execute(query + ", d c, d e")  # which is 300 GB
    assert len(db.cursor.fetchone()[0]) == 8000
    db.cursor.cancel()
    assert db.value("SELECT 1") == 1


def test_idle_connections_have_no_threads(open_driver):
    open_driver().run("CREATE TABLE t (n int)")
    before, pool = threading.active_count(), [open_driver() for _ in range(100)]
    for db in pool:
        db.run("CREATE TABLE #own (n int) INSERT #own SELECT @@SPID")
        db.run("SELECT * FROM t, #own")
    assert threading.active_count() - before < 30
    assert all(db.value("SELECT n - @@SPID FROM #own") == 0 for db in pool)


def test_a_driver_has_only_its_user_s_permissions(open_driver, name):
    admin = open_driver()
    admin.run("CREATE LOGIN Clerk WITH PASSWORD = 'sesame' CREATE DATABASE other")
    admin.run("CREATE USER clerk FOR LOGIN Clerk CREATE TABLE t (n int)")
    for wrong, said in [({"password": "guess"}, "Login failed"), ({"database": "other"}, "other")]:
        if (name, said) == ("pytds", "other"):
            continue  # it tries again until its time-out, in case the database is starting
        with pytest.raises(Exception, match=said if name != "pymssql" else None):
            open_driver(name, "Clerk", **{"password": "sesame"} | wrong)
    db = open_driver(name, "CLERK", "sesame")
    assert db.run("SELECT SUSER_SNAME(), USER_NAME()") == [("Clerk", "clerk")]
    for refused in ("SELECT * FROM t", RECEIVE):
        with pytest.raises(Exception, match="permission"):
            db.run(refused)
    assert open_driver(name, "sa").value("SELECT IS_SRVROLEMEMBER('sysadmin')") == 1


def test_a_fatal_error_or_a_kill_ends_the_connection(open_driver):
    first, second, admin = (open_driver("pyodbc") for _ in range(3))
    with pytest.raises(Exception, match="the end"):
        first.run("BEGIN TRY RAISERROR('the end', 20, 1) WITH LOG END TRY BEGIN CATCH END CATCH")
    second.run("BEGIN TRAN CREATE TABLE t (n int)")
    admin.run(f"KILL {second.value('SELECT @@SPID')}")
    for db in (first, second):
        with pytest.raises(Exception, match=r"08S01|08003"):
            db.run("SELECT 1")
    assert admin.value("SELECT OBJECT_ID('t')") is None


@pytest.mark.settings(idle_transaction_timeout="0.2s")
def test_an_idle_transaction_loses_its_locks_and_its_connection(open_driver):
    idle, other = open_driver("pyodbc"), open_driver()
    idle.run("BEGIN TRAN CREATE TABLE t (n int)")
    other.run("CREATE TABLE t (m int)")
    with pytest.raises(Exception, match="08S01"):
        idle.run("COMMIT")


def test_odbc_s_catalog_calls(open_driver):
    db = open_driver("pyodbc")
    db.run("CREATE TABLE t (id int PRIMARY KEY, name nvarchar(20) DEFAULT 'x')")
    db.run("CREATE PROC p @a money OUTPUT AS RETURN")
    cursor = db.cursor
    assert [row.table_name for row in cursor.tables(tableType="TABLE")] == ["t"]
    columns = [(c.column_name, c.type_name, c.column_size, c.nullable) for c in cursor.columns("t")]
    assert columns == [("id", "int", 10, 0), ("name", "nvarchar", 20, 1)]
    assert [row.column_name for row in cursor.primaryKeys("t")] == ["id"]
    assert [row[3] for row in cursor.procedureColumns("p")] == ["@RETURN_VALUE", "@a"]

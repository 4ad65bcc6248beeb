"""Scripts through `brokerd sql`: the examples, errors, crashes and backups."""

import json
import random
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from brokerd.cli.shell import converse
from brokerd.testing import ThreadDaemon
from brokerd_client import BrokerError, connect
from support.proxy import Proxy

EXAMPLES = Path(__file__).parents[2] / "examples" / "sql"
RESULTS = {
    "hello": [["Hello, wörld"]],
    "request-reply": [["7.50"]],
    "two-databases": [["kettle is in stock"]],
    "activation": [[1, "100.00"], [2, "49.75"], [2, "50.00"]],
    "group-state": [[2]],
    "priorities": [[9, "put out the fire"]],
    "timer": [[2]],
    "poison": [["-1", 547, 2]],
    "schema": [[-9615]],
    "cursor": [["ONE"], ["TWO"]],
}


def brokerd(url, *arguments, text=None):
    command = [sys.executable, "-m", "brokerd", "--url", url, *map(str, arguments)]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)


def last_rows(results):
    return [list(row.values()) for row in results[-1]]


@pytest.mark.parametrize("name", RESULTS)
def test_example(daemon, command, name):
    results = command("--url", daemon.url, "sql", "--json", EXAMPLES / f"{name}.sql")
    assert last_rows(results) == RESULTS[name]


def test_linked_example(open_site, command):
    shop, office = open_site("shop").daemon.url, open_site("office").daemon.url
    command("--url", office, "sql", EXAMPLES / "linked-office.sql")
    token = command("--url", office, "link", "invite", "shop", "--allow", "Invoices").strip()
    command("--url", shop, "link", "join", "office", token)
    results = command("--url", shop, "sql", "--json", EXAMPLES / "linked-shop.sql")
    assert last_rows(results) == [["invoiced order 7"]]
    query = "SELECT principal_name, state_desc FROM sys.dm_broker_connections"
    results = command("--url", shop, "sql", "--json", "-Q", query)
    assert last_rows(results) == [["office", "LOGGED_IN"]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(daemon, command, tmp_path, encoding):
    path = tmp_path / "script.sql"
    path.write_bytes("SELECT\xa0N'é' AS a\r\n  go 2\r\n".encode(encoding))
    assert command("--url", daemon.url, "sql", "--csv", path) == "a\né\n\na\né\n"


def test_the_shell_knows_where_a_batch_ends():
    ran = []
    session = SimpleNamespace(
        has_ended=False,
        database="master",
        transactions=0,
        names=list,
        run=lambda text, _: ran.append(text),
    )
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):
        keys.send_text("PRINT 1;\rDECLARE @a INT;\rPRINT @a;\rgo\rexit\r")
        converse(session)
    assert ran == ["PRINT 1;", "DECLARE @a INT;\nPRINT @a;\ngo"]


def test_what_each_error_ends(daemon):
    script = """CREATE TABLE t (n INT)
        GO
        PRINT 1 / 0 PRINT 'statement'
        BEGIN TRAN INSERT t VALUES (1)
        GO
        PRINT CAST('x' AS INT) PRINT 'not reached'
        GO
        PRINT 'not reached' DBCC t
        GO
        BEGIN TRY SELECT * FROM missing END TRY BEGIN CATCH PRINT 'not reached' END CATCH
        GO
        CREATE TRIGGER refuse ON t AFTER INSERT AS ROLLBACK
        GO
        INSERT t VALUES (2) PRINT 'not reached'
        GO
        SET XACT_ABORT ON
        BEGIN TRY BEGIN TRAN INSERT t VALUES (1 / 0) END TRY BEGIN CATCH PRINT XACT_STATE() END CATCH
        GO
        SELECT COUNT(*) AS n, @@TRANCOUNT AS depth FROM t"""
    done = brokerd(daemon.url, "sql", "--json", text=script)
    assert done.returncode == 1 and json.loads(done.stdout) == [[{"n": 0, "depth": 0}]]
    for expected in (":3: Msg 8134", "statement", ":6: Msg 245", ":8: Msg 60200", "\n-1\n"):
        assert expected in done.stderr
    assert all(f"Msg {number}" in done.stderr for number in (208, 3609, 3998))
    assert "not reached" not in done.stderr


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("SELECT 1 / 0", -6),
        ("RAISERROR('a', 14, 1) RAISERROR('b', 11, 1) RETURN", -4),
        ("PRINT 1 / 0 RETURN 0", 0),
        ("BEGIN TRAN RETURN 3", 3),
        ("SELECT * FROM missing", None),
    ],
)
def test_a_procedures_status_tells_of_its_errors(daemon, body, status):
    script = f"CREATE PROC p AS {body}\nGO\nDECLARE @r INT EXEC @r = p SELECT @r"
    assert last_rows(json.loads(brokerd(daemon.url, "sql", "--json", text=script).stdout)) == [
        [status]
    ]


def test_a_search_for_the_target_before_commit_has_a_notice(daemon):
    script = """CREATE QUEUE q CREATE SERVICE s ON QUEUE q ([DEFAULT])
        DECLARE @h UNIQUEIDENTIFIER BEGIN TRAN BEGIN DIALOG @h FROM SERVICE s TO SERVICE 's'
        SELECT state FROM sys.conversation_endpoints; SEND ON CONVERSATION @h
        SELECT state FROM sys.conversation_endpoints WHERE conversation_handle = @h
        SELECT state FROM sys.conversation_endpoints WHERE is_initiator = 0
        COMMIT"""
    said = brokerd(daemon.url, "sql", text=script).stderr
    assert ":5: Notice: The target's side" in said and said.count("Notice") == 1


def test_a_notice_comes_where_a_difference_shows(daemon):
    script = """CREATE TABLE t (v VARCHAR(9)) INSERT t VALUES (N'é'), ('€')
        DECLARE a CURSOR FOR SELECT v FROM t DECLARE b CURSOR STATIC FOR SELECT v FROM t
        OPEN a OPEN b FETCH a
        INSERT t VALUES (N'ж') FETCH b
        FETCH a
        GO
        PRINT 'ж'
        GO
        DECLARE @v VARCHAR(9) SELECT @v = MAX(N'ж') FROM t
        GO
        EXEC sp_executesql N'SET NOCOUNT ON', N'@v VARCHAR(9)', N'ж'"""
    said = re.findall(r":(\d+): Notice: \w+ (\w+)", brokerd(daemon.url, "sql", text=script).stderr)
    assert said == [("4", "varchar"), ("5", "cursor"), *((n, "varchar") for n in ("7", "9", "11"))]


def test_what_has_no_effect_says_so(daemon):
    script = """CREATE TABLE a (v VARCHAR(9)) SET ANSI_PADDING OFF SET ARITHABORT OFF
        CREATE TABLE b (v NVARCHAR(9), c CHAR(2) NOT NULL, m VARCHAR(max))
        CREATE TABLE c (v VARCHAR(9))
        EXEC sys.sp_addextendedproperty @name = N'Note', @value = N'x'
        SET DEADLOCK_PRIORITY LOW
        SET DEADLOCK_PRIORITY NORMAL SET STATISTICS IO, TIME OFF CHECKPOINT EXEC sp_recompile a
        CREATE USER u WITHOUT LOGIN GRANT SUBSCRIBE QUERY NOTIFICATIONS TO u"""
    done = brokerd(daemon.url, "sql", text=script)
    assert done.returncode == 0
    assert re.findall(r":(\d+): Notice: (\w+)", done.stderr) == [
        ("3", "ANSI_PADDING"),
        ("4", "sp_addextendedproperty"),
        ("5", "DEADLOCK_PRIORITY"),
        ("7", "This"),
    ]


def test_a_batch_that_is_cut_short_is_not_sent_again(daemon):
    script = "INSERT t VALUES (1) WAITFOR DELAY '0:0:20'"
    brokerd(daemon.url, "sql", "-Q", "CREATE TABLE t (n INT)")
    with Proxy(daemon.settings.listen.port) as proxy, connect(daemon.url) as broker:

        def count():
            with broker.transaction() as tx:
                return len(tx.tsql("SELECT n FROM t"))

        with ThreadPoolExecutor() as pool:
            url = daemon.url.replace(f":{proxy.target}", f":{proxy.port}")
            running = pool.submit(brokerd, url, "sql", "-Q", script)
            while not count():
                time.sleep(0.01)
            proxy.cut()
            done = running.result()
        assert done.returncode == 1 and count() == 1
        assert "batch at -Q:1 may have committed" in done.stderr and "60009" in done.stderr


@pytest.mark.parametrize(
    "runaway",
    [
        "WHILE 1 = 1 SET NOCOUNT ON",
        "SET NOCOUNT ON CREATE TABLE t (n INT) WHILE 1 = 1 INSERT t VALUES (1)",
        "WITH n AS (SELECT 1 x UNION ALL SELECT x FROM n) SELECT MAX(x) FROM n OPTION (MAXRECURSION 0)",
    ],
)
def test_a_runaway_leaves_messaging_alone_and_is_cancelled(daemon, runaway):
    command = [sys.executable, "-m", "brokerd", "--url", daemon.url, "sql", "-Q"]
    with subprocess.Popen([*command, f"PRINT 'on' ;{runaway}"], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"on\n"
        with connect(daemon.url) as broker:
            broker.create_service("shop")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


def test_each_committed_change_is_recorded_once_through_kills(child, tmp_path):
    assert brokerd(child.url, "sql", EXAMPLES / "activation.sql").returncode == 0
    committed, stop = set(), threading.Event()

    def change(number):
        with connect(child.url) as broker:
            while not stop.is_set():
                number += 1
                try:
                    with broker.transaction() as tx:
                        tx.tsql("INSERT Accounts VALUES (@id, 1)", id=number)
                    committed.add(number)
                except BrokerError as error:
                    assert error.retryable, error

    threads = [threading.Thread(target=change, args=(n * 10**6,)) for n in (1, 2)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(4):
            time.sleep(random.uniform(0.4, 0.8))
            child.kill()
            child.start()
        time.sleep(0.5)
        assert brokerd(child.url, "backup", tmp_path / "copy").returncode == 0
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert committed and recorded(child.url) == sorted(committed)

    restored = tmp_path / "restored"
    assert brokerd(child.url, "restore", tmp_path / "copy", "--data", restored).returncode == 0
    daemon = ThreadDaemon(restored)
    daemon.start()
    try:
        assert set(recorded(daemon.url)) <= committed
    finally:
        daemon.stop()
    (path,) = (restored / "tables").glob("*.db")
    path.write_bytes(path.read_bytes()[:5000])
    assert "tables/" in brokerd(child.url, "check", "--data", restored).stdout


def recorded(url):
    """The accounts, once each has exactly one entry."""
    with connect(url) as broker:
        while any(queue["depth"] for queue in broker.view("service_queues")):
            time.sleep(0.05)
        with broker.transaction() as tx:
            accounts = tx.tsql("SELECT Id FROM Accounts WHERE Id > 2 ORDER BY 1")
            assert accounts == tx.tsql("SELECT Account Id FROM Audit WHERE Account > 2 ORDER BY 1")
    return [row["Id"] for row in accounts]

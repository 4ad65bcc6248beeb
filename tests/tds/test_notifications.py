"""Query notifications."""

from xml.etree import ElementTree

import pytest

from brokerd_client import connect
from support.helpers import eventually
from support.tds import error_in

QUERY = "SELECT t.n FROM dbo.t JOIN dbo.u ON u.n = t.n"


@pytest.fixture
def db(open_driver):
    db = open_driver()
    db.run("""CREATE QUEUE heard CREATE TABLE t (n int) CREATE TABLE u (n int) CREATE TABLE v (n int)
        CREATE SERVICE [a;b] ON QUEUE heard
            ([http://schemas.microsoft.com/SQL/Notifications/PostQueryNotification])
        INSERT t VALUES (1) EXEC ('CREATE VIEW w AS SELECT n FROM dbo.t')""")
    return db


@pytest.fixture
def subscribe(open_raw):
    raw = open_raw()

    def run(query=QUERY, message="<one>", *timeout, options='Service="a;b"; local database=MASTER'):
        return error_in(raw.batch(query, (message, options, *timeout)))

    return run


def heard(db):
    """Ends each dialog, as listeners do."""
    found = []
    while rows := db.run("RECEIVE conversation_handle, CAST(message_body AS xml) FROM heard"):
        ((dialog, text),), root = rows, ElementTree.fromstring(rows[0][1])
        db.run("END CONVERSATION ?", dialog)
        assert "><qn:Message>" in text
        found.append((root[0].text, *(root.get(name) for name in ("type", "source", "info"))))
    return found


@pytest.mark.parametrize(
    ("change", "source", "info"),
    [
        ("INSERT u VALUES (2)", "data", "insert"),
        ("UPDATE t SET n = 2", "data", "update"),
        ("DELETE t", "data", "delete"),
        ("TRUNCATE TABLE t", "data", "truncate"),
        ("ALTER TABLE t ADD m int", "object", "alter"),
        ("DROP TABLE u", "object", "drop"),
        ("INSERT t VALUES (2) INSERT u VALUES (2)", "data", "insert"),
    ],
)
def test_it_fires_once_with_the_commit(db, open_driver, subscribe, change, source, info):
    writer = open_driver(autocommit=False)
    assert subscribe() is subscribe() is None
    db.run("INSERT v VALUES (1) DELETE t WHERE n = 9 BEGIN TRAN DELETE t ROLLBACK")
    writer.run(change)
    assert heard(db) == [] and db.run("SELECT timeout FROM sys.dm_qn_subscriptions") == [(432_000,)]
    writer.connection.commit()
    assert heard(db) == [("<one>", "change", source, info)]
    db.run("DELETE t INSERT t (n) VALUES (3)")
    assert heard(db) == db.run("SELECT * FROM sys.dm_qn_subscriptions") == []
    eventually(lambda: db.value("SELECT COUNT(*) FROM sys.conversation_endpoints") == 0)


def test_it_fires_on_its_time_out_and_at_a_restart(daemon, db, open_driver, subscribe):
    for message, timeout in (("short", 10), ("long", 100), ("ended", 100), ("ended", 0)):
        subscribe(QUERY, message, timeout)
    daemon.advance(11)
    assert heard(db) == [("short", "change", "timeout", "none")]
    for expected in ([("long", "change", "system", "restart")], []):
        daemon.restart()
        daemon.advance(0)
        assert heard(open_driver()) == expected


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM dbo.t", "SELECT n FROM t", "SELECT n FROM dbo.w", "SELECT DISTINCT n FROM dbo.t",
        "SELECT COUNT(*) FROM dbo.t", "SELECT n, GETDATE() FROM dbo.t", "SELECT TOP 1 n FROM dbo.t",
        "SELECT t.n FROM dbo.t LEFT JOIN dbo.u ON 1 = 1", "SELECT a.n FROM dbo.t a, dbo.t b",
        "SELECT n FROM dbo.t WHERE n IN (SELECT n FROM dbo.u)",
        "SELECT n FROM dbo.t UNION SELECT n FROM dbo.u",
    ],
)  # fmt: skip
def test_an_unfit_query_runs_and_fires_at_once(db, subscribe, query):
    assert subscribe(query) is None
    assert heard(db) == [("<one>", "subscribe", "statement", "invalid")]


def test_queries_in_procedures_and_with_groups_are_fit(db, subscribe):
    db.run("CREATE PROC p AS SELECT n, COUNT_BIG(*) c FROM dbo.t GROUP BY n")
    assert subscribe("EXEC p") is None and heard(db) == []
    assert subscribe(options="queue=heard") == 9241
    db.run("KILL QUERY NOTIFICATION SUBSCRIPTION ALL DELETE t")
    assert heard(db) == []


@pytest.mark.settings(max_subscriptions=250)
def test_their_number_is_bounded(daemon, db, subscribe):
    for number in range(251):
        subscribe(QUERY, str(number))
    assert heard(db) == [("250", "subscribe", "execution", "resource")]
    db.run("DELETE t")
    daemon.advance(0)
    assert sorted(int(one[0]) for one in heard(db)) == list(range(250))


def test_a_user_needs_the_table_and_the_service(daemon, db, open_raw):
    db.run("CREATE USER ada WITH PASSWORD = 'sesame'")
    raw, request = open_raw("ada", "sesame"), ("mine", 'service="a;b"')
    assert error_in(raw.batch("SELECT n FROM dbo.t", request)) == 229
    db.run("GRANT SELECT ON t TO ada")
    assert error_in(raw.batch("SELECT n FROM dbo.t", request)) == 229
    db.run("GRANT RECEIVE ON heard TO ada")
    assert error_in(raw.batch("SELECT n FROM dbo.t", request)) is None
    with connect(daemon.url) as broker:
        assert [row["user"] for row in broker.view("dm_qn_subscriptions")] == ["ada"]
        db.run("DROP SERVICE [a;b] DELETE t")
        assert broker.view("dm_qn_subscriptions") == broker.view("transmission_queue") == []

"""Which object a name means, and what goes with an object that is dropped."""

import pytest

from brokerd_client import BrokerError, PermissionDenied, connect
from brokerd_client.address import format_url, parse
from support.helpers import begin, column, dead, drain, eventually, texts
from support.sql_scripts import output, script, tsql

NOTIFY = "FOR QUEUE_ACTIVATION TO SERVICE 'x', 'current database'"


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


def log_in(daemon, name, password="secret"):
    address = parse(daemon.url)
    return connect(format_url(f"{address.host}:{address.port}", name, password, "master"))


def test_an_ambiguous_name_is_refused_and_an_exact_one_is_not(broker):
    for number, name in enumerate(("Twin", "TWIN")):
        broker.create_queue(name)
        broker.create_database(name)
        broker.create_route(name, address="local")
        broker.create_priority(name, level=1, remote_service=name)
        broker.create_user(name, "secret")
        broker.create_event_notification(name, queue="shop", service=str(number))
    statements = [
        "RECEIVE * FROM {}",
        "SELECT * FROM dbo.{}",
        "DECLARE @g UNIQUEIDENTIFIER GET CONVERSATION GROUP @g FROM {}",
        "SELECT OBJECT_ID('{}')",
        "ALTER QUEUE {} WITH RETENTION = ON",
        "CREATE SERVICE s ON QUEUE {} DROP SERVICE s",
        "CREATE EVENT NOTIFICATION n ON QUEUE {} " + NOTIFY,
        "GRANT RECEIVE ON {} TO Twin",
        "DROP QUEUE IF EXISTS {}",
        "USE {}",
        "SELECT DB_ID('{}')",
        "SELECT * FROM {}.sys.objects",
        "CREATE TABLE {}..t (n INT)",
        "GRANT CONNECT ON DATABASE::{} TO Twin",
        "ALTER DATABASE {} SET DISABLE_BROKER",
        "DROP DATABASE {}",
        "ALTER ROUTE {} WITH LIFETIME = 100",
        "DROP ROUTE {}",
        "ALTER BROKER PRIORITY {} FOR CONVERSATION SET (PRIORITY_LEVEL = 2)",
        "DROP BROKER PRIORITY {}",
        "DROP EVENT NOTIFICATION {} ON QUEUE shop",
        "GRANT CONNECT TO {}",
        "EXECUTE AS USER = '{}'",
        "CREATE USER u FOR LOGIN {}",
        "DROP LOGIN {}",
    ]
    for statement in statements:
        with pytest.raises(BrokerError, match="could mean 'Twin' and 'TWIN'"):
            tsql(broker, statement.format("twin"))
    ids = column(broker, "service_queues", "object_id", name="TWIN")
    assert tsql(broker, "SELECT OBJECT_ID('TWIN')") == [tuple(ids)]
    for statement in statements:
        assert script(broker, statement.format("TWIN"))[1] == [], statement
    for view in ("service_queues", "databases", "routes", "conversation_priorities"):
        assert [n for n in column(broker, view, "name") if n.lower() == "twin"] == ["Twin"]
    assert script(broker, "DROP QUEUE twin DROP DATABASE twin")[1] == []


def test_ambiguity_does_not_name_databases_to_a_stranger(broker, daemon):
    for name in ("Twin", "TWIN"):
        broker.create_database(name)
    script(broker, "CREATE USER ann WITH PASSWORD = 'secret'")
    with log_in(daemon, "ann") as ann, ann.transaction() as tx:
        said = str(list(output(tx, "USE twin")))
    assert "916" in said and "TWIN" not in said


@pytest.mark.parametrize(
    ("create", "grant", "use", "drop"),
    [
        ("CREATE TABLE x (n INT)", "SELECT ON x", "SELECT * FROM x", "DROP TABLE x"),
        ("CREATE VIEW x AS SELECT 1 n", "SELECT ON x", "SELECT * FROM x", "DROP VIEW x"),
        ("CREATE PROC x AS RETURN", "EXECUTE ON x", "EXEC x", "DROP PROC x"),
        (
            "CREATE FUNCTION x () RETURNS INT AS BEGIN RETURN 1 END",
            "EXECUTE ON x",
            "SELECT dbo.x()",
            "DROP FUNCTION x",
        ),
        (
            "CREATE SCHEMA s; CREATE TABLE s.x (n INT)",
            "SELECT ON SCHEMA::s",
            "SELECT * FROM s.x",
            "DROP TABLE s.x DROP SCHEMA s",
        ),
        ("CREATE QUEUE x", "RECEIVE ON x", "RECEIVE * FROM x", "DROP QUEUE x"),
        (
            "CREATE SERVICE x ON QUEUE billing ([DEFAULT])",
            "RECEIVE ON shop TO ann GRANT SEND ON SERVICE::x",
            "DECLARE @h UNIQUEIDENTIFIER BEGIN DIALOG @h FROM SERVICE shop TO SERVICE 'x'",
            "DROP SERVICE x",
        ),
        (
            "CREATE DATABASE d CREATE TABLE d..x (n INT)",
            "CONNECT ON DATABASE::d TO ann GRANT SELECT ON d..x",
            "SELECT * FROM d..x",
            "DROP DATABASE d",
        ),
    ],
    ids=lambda text: text.split()[1] if text.startswith("CREATE") else "",
)
def test_a_new_object_does_not_inherit_grants(broker, daemon, create, grant, use, drop):
    assert script(broker, "CREATE USER ann WITH PASSWORD = 'secret'", create)[1] == []
    assert script(broker, f"GRANT {grant} TO ann")[1] == []
    as_ann = f"EXECUTE AS USER = 'ann' {use}"
    assert script(broker, as_ann)[1] == []
    assert script(broker, drop, create)[1] == []
    assert script(broker, as_ann)[1] in ([229], [916], [PermissionDenied.number])


GRANTED = [
    "SELECT * FROM t",
    "INSERT t VALUES (1)",
    "EXEC p",
    "RECEIVE * FROM shop",
    "CREATE QUEUE q",
]


@pytest.mark.parametrize("how", ["FOR LOGIN bob", "WITHOUT LOGIN", "WITH PASSWORD = 'secret'"])
def test_a_new_user_does_not_inherit_grants(broker, how):
    create = f"CREATE USER ann {how}"
    _, errors = script(
        broker,
        f"CREATE LOGIN bob WITH PASSWORD = 'secret' {create} CREATE TABLE t (n INT)",
        "CREATE PROC p AS RETURN",
        "GRANT SELECT ON t TO ann GRANT INSERT ON SCHEMA::dbo TO ann GRANT EXECUTE TO ann",
        "GRANT RECEIVE ON shop TO ann GRANT CREATE QUEUE TO ann",
        f"EXECUTE AS USER = 'ann' {' '.join(GRANTED)} REVERT DROP QUEUE q",
        f"DROP USER ann {create}",
    )
    assert errors == []
    for statement in GRANTED:
        assert script(broker, f"EXECUTE AS USER = 'ann' {statement}")[1] == [229], statement


def test_a_user_takes_its_own_login_with_it_and_no_other(broker, daemon):
    again = "DROP USER ann CREATE USER ann WITH PASSWORD = 'new'"
    assert script(broker, "CREATE USER ann WITH PASSWORD = 'old'", again)[1] == []
    with log_in(daemon, "ann", "new") as ann:
        assert tsql(ann, "SELECT USER_NAME()") == [("ann",)]
    elsewhere = "CREATE DATABASE d USE d CREATE USER ann FOR LOGIN ann USE master DROP USER ann"
    assert script(broker, elsewhere, "USE d EXECUTE AS USER = 'ann' SELECT 1")[1] == []
    assert script(broker, "DROP LOGIN ann USE d DROP USER ann SELECT USER_ID('ann')") == (
        [(None,)],
        [],
    )


def test_a_refused_user_leaves_no_login(broker):
    broker.create_database("d")
    text = "BEGIN TRAN CREATE TABLE d..t (n INT) CREATE USER ann WITH PASSWORD = 'secret'"
    assert script(broker, text)[1] == [60200]
    assert script(broker, "DROP LOGIN ann")[1] == [15151]


def test_a_transaction_cannot_drop_the_database_that_it_must_commit_in(broker, daemon):
    broker.create_database("d")
    begin(broker, "taken")
    text = "BEGIN TRAN RECEIVE * FROM billing CREATE TABLE d..t (n INT) DROP DATABASE d COMMIT"
    assert script(broker, text)[1] == [574]
    assert tsql(broker, "SELECT * FROM d..t") == [] and texts(drain(broker)) == []
    with connect(daemon.url, database="d") as inside, pytest.raises(BrokerError, match="in use"):
        tsql(inside, "USE master DROP DATABASE d")
    assert script(broker, "DROP DATABASE d")[1] == []


@pytest.mark.parametrize("way", ["tx.tsql", "script"])
def test_a_transaction_that_drops_the_service_it_used_commits_whole(broker, daemon, way):
    begin(broker, "question", source="billing", target="shop")
    text = """
        DECLARE @h UNIQUEIDENTIFIER RECEIVE @h = conversation_handle FROM shop
        SEND ON CONVERSATION @h ('answer')
        SELECT 1 n INTO t
        DROP SERVICE shop DROP QUEUE shop
    """
    if way == "script":
        assert script(broker, f"BEGIN TRAN {text} COMMIT")[1] == []
    else:
        tsql(broker, text)
    eventually(lambda: column(broker, "service_queues", "depth", name="billing") == [2])
    daemon.restart()
    assert sorted(texts(drain(broker))) == ["ERROR -8470", "answer"]
    assert tsql(broker, "SELECT n FROM t") == [(1,)]
    assert dead(broker) == [] and broker.view("services", name="shop") == []

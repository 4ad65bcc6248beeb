"""The language, through `tx.tsql`."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest

from brokerd.sql.errors import SqlError
from brokerd.sql.syntax import lexer, parser
from brokerd.testing import temporary_broker
from brokerd_client import BrokerError, Deadlock, connect

SETUP = """
CREATE TABLE p (id INT PRIMARY KEY, name NVARCHAR(5) UNIQUE, price DECIMAL(6, 2) DEFAULT 1.5)
CREATE TABLE c (n INT IDENTITY(10, 5), p INT REFERENCES p ON DELETE CASCADE, x XML)
INSERT p VALUES (1, 'ann', 10), (2, 'Bob', 9.5), (3, NULL, DEFAULT)
INSERT c VALUES (1, '<a><b k="1">x</b><b k="2">y</b></a>'), (1, NULL), (2, '<a/>')
EXEC ('CREATE FUNCTION dbo.total (@p INT) RETURNS INT AS BEGIN RETURN (SELECT SUM(n) FROM c WHERE p = @p) END')
EXEC ('CREATE PROC twice @n INT = 4, @out INT OUTPUT AS SET @out = @n * 2 RETURN 7')
EXEC ('CREATE VIEW cheap AS SELECT id FROM p WHERE price < 10')
CREATE QUEUE q CREATE SERVICE s ON QUEUE q ([DEFAULT])
"""
VALUES = {
    "-7 / 2": -3,
    "1.0 / 3": Decimal("0.333333"),
    "'1' + 2": 3,
    "'a' + NULL": None,
    "IIF('A ' = 'a' AND 'abc' LIKE '[a-b]_%', 1, 0)": 1,
    "LEN('ab  ') + DATALENGTH(N'ab')": 6,
    "CONVERT(VARCHAR(10), DATEADD(month, 1, '2024-01-31'), 120)": "2024-02-29",
    "CAST(CAST('2024-03-05 14:07' AS DATETIME) AS VARCHAR)": "Mar  5 2024  2:07PM",
    "DATEDIFF(day, '2024-01-01 23:59', '2024-01-02 00:01')": 1,
    "CAST(N'a' AS VARBINARY(max))": b"a\0",
    "CONCAT(QUOTENAME('a]'), NULL, 1, REPLACE('aXb', 'x', '-'), RIGHT('abc', 2))": "[a]]]1a-bbc",
    "ISNULL(TRY_CAST('x' AS INT), ROUND(2.5, 0))": 3,
    "CAST('<a><b>1</b></a>' AS XML).query('/a/b').value('.', 'int')": 1,
    "CAST('<a><b>1</b><b>2</b></a>' AS XML).query('data(//b)')": "1 2",
    "OBJECTPROPERTY(OBJECT_ID('twice'), 'IsProcedure')": 1,
    "OBJECT_NAME(OBJECT_ID('dbo.q', 'SQ'))": "q",
    "CAST(CAST('1900-01-02 000:00:01' AS DATETIME) AS VARBINARY(8))": bytes.fromhex(
        "000000010000012c"
    ),
    "CAST(0xFFFFFFFF0000012C AS DATETIME)": datetime(1899, 12, 31, 0, 0, 1),
    "CONVERT(VARCHAR, DATETIMEFROMPARTS(2021, 1, 3, 14, 5, 6, 0), 22)": "01/03/21  2:05:06 PM",
    "CONCAT(DATEPART(isowk, '20210103'), DATEPART(tz, '2021-01-03 00:00 -01:00'))": "53-60",
    "CONCAT(PARSENAME('a.[b.]]c].d', 2), PARSENAME('a..d', 2), PARSENAME('a', 2), $1.5)": "b.]c1.50",
    "ABS(CHECKSUM(NEWID()) % 1) + CURSOR_STATUS('global', 'missing')": -3,
    "LEFT(OBJECT_DEFINITION(OBJECT_ID('twice')), 11)": "CREATE PROC",
    "CONCAT(100 / -10 * 2, ' ', 2 * -3 + 1, ' ', ~1 * 2)": "-5 -5 -4",
    "IIF(0x01 = 0x0100 AND 0x0001 > 0x AND 0x10 > 0x01 AND 0x IN (0x00), 1, 0)": 1,
    "CONCAT(IIF(N'a ' LIKE 'a', 1, 0), IIF('a ' LIKE 'a', 1, 0), PATINDEX(N'%a', N'a '))": "010",
    "IIF(N'Straße' = N'STRASSE' AND N'æ' = N'ae' AND N'é' <> N'e', 1, 0)": 1,
    "CAST(N'😀😀' AS NVARCHAR(2)) + CAST(N'😀' AS NCHAR(3)) + LEFT(N'😀', 1)": "😀😀 \ufffd",
    "CONCAT(CHARINDEX(N'b', N'😀b'), SUBSTRING(N'😀b', 3, 1), RIGHT(N'a😀', 2), STUFF(N'😀b', 3, 1, N'😀'))": "3b😀😀😀",
}
QUERIES = {
    "SELECT name FROM p ORDER BY name": [[None], ["ann"], ["Bob"]],
    "SELECT SUM(price), AVG(id), MAX(price) FROM p": [[21, 2, 10]],
    "SELECT p.id, COUNT(c.n) FROM p LEFT JOIN c ON c.p = p.id GROUP BY p.id HAVING p.id > 1": [
        [2, 1],
        [3, 0],
    ],
    "SELECT 'A' UNION SELECT 'a ' EXCEPT SELECT 'a'": [],
    "SELECT b.value('@k', 'int'), b.value('.', 'char') FROM c CROSS APPLY x.nodes('//b') t(b)": [
        [1, "x"],
        [2, "y"],
    ],
    "SELECT id, t.n FROM p OUTER APPLY (SELECT TOP 1 n FROM c WHERE c.p = p.id ORDER BY n DESC) t ORDER BY 1": [
        [1, 15],
        [2, 20],
        [3, None],
    ],
    "SELECT id '@id', name 'n/v' FROM p WHERE id = 1 FOR XML PATH('r'), ROOT": [
        ['<root><r id="1"><n><v>ann</v></n></r></root>']
    ],
    "SELECT p.id, c.n FROM p JOIN c ON c.p = p.id WHERE p.id = 1 FOR XML AUTO": [
        ['<p id="1"><c n="10"/><c n="15"/></p>']
    ],
    "WITH r AS (SELECT 1 n UNION ALL SELECT n + 1 FROM r WHERE n < 3) SELECT SUM(n) FROM r": [[6]],
    "SELECT ROW_NUMBER() OVER (ORDER BY price), dbo.total(id) FROM p WHERE id IN (SELECT id FROM cheap)": [
        [1, None],
        [2, 20],
    ],
    "DECLARE @s VARCHAR(9) = '' SELECT @s += name FROM p WHERE id < 3 ORDER BY id DESC SELECT @s": [
        ["Bobann"]
    ],
    "UPDATE p SET price += n OUTPUT deleted.price, inserted.price, c.n FROM p JOIN c ON c.p = id WHERE id = 2": [
        [9.5, 29.5, 20]
    ],
    "DELETE p WHERE name = 'ANN' INSERT c (p) VALUES (2) SELECT COUNT(*), SCOPE_IDENTITY() - MAX(n) FROM c": [
        [2, 0]
    ],
    "DECLARE @t TABLE (n INT) SELECT id INTO #t FROM p SAVE TRAN a DELETE #t OUTPUT deleted.id INTO @t ROLLBACK TRAN a SELECT COUNT(*) FROM @t, #t": [
        [9]
    ],
    "DECLARE @r INT, @o INT EXEC @r = twice @out = @o OUT EXEC sp_executesql N'SET @a += 1', N'@a INT OUTPUT', @o OUTPUT SELECT @r, @o": [
        [7, 9]
    ],
    "BEGIN TRY RAISERROR('%s %03d', 16, 2, 'a', 7) END TRY BEGIN CATCH SELECT ERROR_MESSAGE(), ERROR_STATE() END CATCH": [
        ["a 007", 2]
    ],
    "ALTER TABLE p ADD b BIT NOT NULL DEFAULT 1 CREATE INDEX i ON p (b) SELECT COUNT(*) FROM p WHERE b = 1": [
        [3]
    ],
    "DECLARE @h UNIQUEIDENTIFIER BEGIN DIALOG @h FROM SERVICE s TO SERVICE 's' SELECT e.state, s.name, GET_TRANSMISSION_STATUS(@h) FROM sys.conversation_endpoints e JOIN sys.services s ON s.service_id = e.service_id WHERE conversation_handle = @h": [
        ["SO", "s", ""]
    ],
    "WITH f AS (SELECT TOP 1 * FROM p ORDER BY price) DELETE FROM f OUTPUT deleted.id, deleted.price": [
        [3, 1.5]
    ],
    "WITH f (k, v) AS (SELECT TOP 2 id, price FROM p x ORDER BY x.id DESC) UPDATE f SET v += k OUTPUT deleted.v, inserted.* WHERE k < 3": [
        [9.5, 2, 11.5]
    ],
    "WITH d AS (SELECT ROW_NUMBER() OVER (PARTITION BY p ORDER BY n) r FROM c) DELETE d WHERE r > 1 SELECT n FROM c": [
        [10],
        [20],
    ],
    "DELETE f OUTPUT deleted.n, p.name FROM (SELECT TOP 1 n, p FROM c ORDER BY n DESC) f JOIN p ON id = f.p": [
        [20, "Bob"]
    ],
    "DECLARE @n INT = 0, @t TABLE (k INT PRIMARY KEY, i INT, j INT) INSERT @t (k) VALUES (2), (1) UPDATE @t SET j = @n + k, @n = i = @n + 10 SELECT *, @n FROM @t ORDER BY k": [
        [1, 10, 11, 20],
        [2, 20, 22, 20],
    ],
    "SELECT DISTINCT b FROM (VALUES (0x0100), (0x01), (NULL)) v (b) ORDER BY b DESC": [
        [b"\1\0"],
        [None],
    ],
    "SELECT 0x0100 INTERSECT SELECT DISTINCT 0x01": [[b"\1\0"]],
    "SELECT COUNT(*), COUNT(DISTINCT b), MAX(b) FROM (VALUES (0x01), (0x0100)) v (b) GROUP BY b": [
        [2, 1, b"\1"]
    ],
    "CREATE TABLE b (k BINARY(4) PRIMARY KEY) CREATE TABLE r (k BINARY(2) REFERENCES b) INSERT b VALUES (0x01) INSERT r VALUES (0x01) SELECT k FROM b WHERE k = 0x01 AND k IN (SELECT k FROM r)": [
        [b"\1\0\0\0"]
    ],
    "SELECT n, p INTO #t FROM c INSERT #t VALUES (7) SELECT MAX(n) FROM #t": [[25]],
    "SELECT id, n, ISNULL(name, '') a, 1 b, id + 1 e INTO t FROM p LEFT JOIN c ON c.p = id SELECT is_nullable, is_identity FROM sys.columns WHERE object_id = OBJECT_ID('t')": [
        [0, 0],
        [1, 0],
        [0, 0],
        [0, 0],
        [1, 0],
    ],
    "SELECT name FROM sys.service_message_types WHERE message_type_id > 65535 UNION ALL SELECT name FROM sys.service_contracts WHERE service_contract_id > 65535 UNION ALL SELECT name FROM sys.services WHERE service_id > 65535": [
        ["s"]
    ],
    "CREATE MASTER KEY ENCRYPTION BY PASSWORD = 'x' TRUNCATE TABLE c SELECT COUNT(*) FROM c": [[0]],
    "SELECT TOP 1 id FROM dbo.p ORDER BY id FOR XML AUTO": [['<dbo.p id="1"/>']],
    "SELECT COUNT(*) FROM p LEFT HASH JOIN c JOIN cheap v ON v.id = c.p ON c.p = p.id WHERE p.id IN ((SELECT 1 UNION SELECT 2))": [
        [2]
    ],
    "SELECT k.value('local-name(..)', 'char'), k.value('../text()[1]', 'char') FROM c CROSS APPLY x.nodes('//@k') t(k)": [
        ["b", "x"],
        ["b", "y"],
    ],
    "CREATE TABLE k (p INT DEFAULT 13 REFERENCES p ON UPDATE CASCADE ON DELETE SET DEFAULT) DELETE c INSERT k VALUES (1), (2) UPDATE p SET id += 10 DELETE p WHERE id = 11 SELECT p FROM k ORDER BY p": [
        [12],
        [13],
    ],
    "ALTER TABLE p ADD a INT CONSTRAINT d DEFAULT 1 WITH VALUES, b INT DEFAULT 2, e INT ALTER TABLE p DROP CONSTRAINT d, COLUMN e SELECT TOP 1 a, b FROM p": [
        [1, None]
    ],
    "DECLARE @n INT EXEC @n = dbo.total 1 SET DATEFIRST 7 SELECT @n, @@ROWCOUNT": [[25, 0]],
    "DECLARE @c CURSOR, @s INT SET @s = CURSOR_STATUS('variable', '@c') SET @c = CURSOR DYNAMIC FOR SELECT id FROM p OPEN @c SELECT @s, CURSOR_STATUS('variable', '@c')": [
        [-2, 1]
    ],
    "ALTER DATABASE CURRENT SET HONOR_BROKER_PRIORITY ON, PAGE_VERIFY CHECKSUM, TARGET_RECOVERY_TIME = 60 SECONDS SELECT is_honor_broker_priority_on FROM sys.databases": [
        [1]
    ],
    "SELECT xtype, OBJECT_NAME(parent_obj) FROM sysobjects WHERE type = 'K' AND uid = 1 ORDER BY 1": [
        ["PK", "p"],
        ["UQ", "p"],
    ],
    "DECLARE @h UNIQUEIDENTIFIER BEGIN DIALOG @h FROM SERVICE s TO SERVICE 's'; SEND ON CONVERSATION @h SELECT state, YEAR(dialog_timer), DATEDIFF(year, GETUTCDATE(), lifetime) / 10 FROM sys.conversation_endpoints": [
        ["CO", 1900, 6]
    ],
}
ERRORS = {
    "SELECT * FROM sys.allocation_units": 60200,
    "CREATE SCHEMA a CREATE TABLE t (n INT)": 60200,
    "SET DATEFIRST 5": 60200,
    "WITH c AS (SELECT id FROM p) INSERT c VALUES (9)": 60200,
    "SELECT DATEADD(tz, 1, 0)": 9810,
    "INSERT p (id, name) VALUES (4, N'😀😀😀')": 2628,
    "CREATE TABLE b (k VARBINARY(4) UNIQUE) INSERT b VALUES (0x01), (0x0100)": 2627,
    "DECLARE @b TABLE (k VARBINARY(4) UNIQUE) INSERT @b VALUES (0x01), (0x0100)": 2627,
    "SELECT id INTO #t FROM p INSERT #t VALUES (NULL)": 515,
    "WITH f AS (SELECT id + 1 k FROM p) UPDATE f SET k = 1": 4406,
    "WITH f AS (SELECT id FROM p) UPDATE f SET name = 'x'": 207,
    "WITH f AS (SELECT DISTINCT p FROM c) DELETE f": 4403,
    "WITH f AS (SELECT n FROM p, c) DELETE f": 60200,
    "DECLARE @n INT UPDATE p SET @n = (SELECT @n + 1)": 60200,
    "UPDATE p SET name = 'a', name = 'b'": 264,
    "SELECT 2147483647 + id FROM p": 8115,
    "SELECT (SELECT id FROM p)": 512,
    "SELECT name, COUNT(*) FROM p": 8120,
    "INSERT p (id, name) VALUES (4, NULL)": 2627,
    "INSERT p (id, name) VALUES (4, 'BOB ')": 2627,
    "INSERT p (id, name) VALUES (4, 'longer')": 2628,
    "INSERT c (p) VALUES (9)": 547,
    "DELETE c SELECT @missing": 137,
    "DELETE c THROW 50001, 'no', 1": 50001,
    "SELECT * FROM sqlite_master": 208,
    "SELECT load_extension('x')": 60200,
    "SELECT REPLICATE(CAST('x' AS VARCHAR(max)), 2000000000)": 60201,
    "SELECT " + "(" * 5000: 191,
}


@pytest.fixture(scope="module")
def shared():
    with temporary_broker() as broker:
        with broker.transaction() as tx:
            tx.tsql(SETUP)
        yield broker


@pytest.fixture
def tx(shared):
    with shared.transaction() as tx:
        yield tx
        tx.rollback()


def rows(tx, text, **variables):
    return [list(row.values()) for row in tx.tsql(text, **variables)]


@pytest.mark.parametrize("text", VALUES)
def test_a_value_is_the_same_alone_and_in_a_query(tx, text):
    assert rows(tx, f"SELECT {text}") == rows(tx, f"SELECT TOP 1 {text} FROM p") == [[VALUES[text]]]


@pytest.mark.parametrize("text", QUERIES, ids=lambda text: text[:50])
def test_query(tx, text):
    assert rows(tx, text) == QUERIES[text]


@pytest.mark.parametrize("text", ERRORS, ids=lambda text: text[:50])
def test_a_failed_call_changes_nothing(tx, text):
    with pytest.raises(BrokerError) as caught:
        tx.tsql(text)
    assert caught.value.number == ERRORS[text]
    assert rows(tx, "SELECT COUNT(*) FROM p, c") == [[9]]


def test_values_are_bound(tx):
    given = ["'; --", 2**40, 1.5, True, b"\0", None, uuid4(), Decimal("-1.20"), date(2024, 1, 2)]
    for value in [*given, datetime(2024, 1, 2, 3, 4, 5, 6, UTC)]:
        assert tx.tsql("SELECT @v AS v", v=value) == [{"v": value}]


def test_built_in_ids_agree_between_views_and_queues(broker):
    with broker.transaction() as tx:
        dialog = tx.begin_dialog("shop", "billing")
        tx.send(dialog, "a")
        tx.end(dialog)
    with broker.transaction() as tx:
        joined = """SELECT q.message_type_id, q.service_contract_id FROM billing q
            JOIN sys.service_message_types t ON t.message_type_id = q.message_type_id
            JOIN sys.service_contracts c ON c.service_contract_id = q.service_contract_id
            JOIN sys.service_contract_usages u ON u.service_contract_id = c.service_contract_id
            JOIN sys.conversation_endpoints e ON e.service_contract_id = c.service_contract_id
            WHERE u.service_id = q.service_id AND e.service_id = q.service_id ORDER BY queuing_order"""
        received = rows(
            tx,
            "RECEIVE message_type_id, service_contract_id FROM billing",
        )
        tx.rollback()
    with broker.transaction() as tx:
        assert rows(tx, joined) == received == [[14, 6], [2, 6]]
        with pytest.raises(BrokerError, match="The service 'shop' must list the contract"):
            tx.tsql(
                "CREATE EVENT NOTIFICATION n ON QUEUE billing FOR QUEUE_ACTIVATION TO SERVICE 'shop', 'current database'"
            )


def test_a_transaction_sees_the_dialogs_that_it_has_ended(broker):
    with broker.transaction() as tx:
        held, delivered = tx.begin_dialog("shop", "nowhere"), tx.begin_dialog("shop", "billing")
        tx.send(held, "a")
        tx.send(delivered, "a")
    with broker.transaction() as tx:
        tx.tsql("END CONVERSATION @a WITH CLEANUP END CONVERSATION @b", a=held, b=delivered)
        states = "SELECT state FROM sys.conversation_endpoints ORDER BY is_initiator"
        assert rows(tx, states) == [["CO"], ["DO"]]
        assert rows(tx, "SELECT * FROM sys.transmission_queue") == []


def test_a_notification_belongs_to_its_queue(broker):
    create = "CREATE EVENT NOTIFICATION n ON QUEUE {} FOR BROKER_QUEUE_DISABLED TO SERVICE 'x', 'current database'"
    with broker.transaction() as tx:
        tx.tsql(create.format("shop"))
        for text, number in (
            (create.format("billing"), 60200),
            ("DROP EVENT NOTIFICATION n ON QUEUE billing", 15151),
        ):
            with pytest.raises(BrokerError) as caught:
                tx.tsql(text)
            assert caught.value.number == number
        tx.tsql("DROP EVENT NOTIFICATION n ON QUEUE dbo.shop")
    assert not list(broker.view("event_notifications"))


def test_a_schemas_objects_find_each_other(broker):
    schema = '<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="a"/></schema>'
    with broker.transaction() as tx:
        tx.tsql(
            "CREATE SCHEMA sb CREATE QUEUE sb.q CREATE XML SCHEMA COLLECTION sb.c AS @s", s=schema
        )
        tx.tsql("CREATE MESSAGE TYPE m VALIDATION = VALID_XML WITH SCHEMA COLLECTION sb.c")
        tx.tsql("CREATE PROC sb.p AS RECEIVE * FROM q SELECT COUNT(*) FROM q")
        assert rows(tx, "EXEC sb.p") == [[0]]
        used = """SELECT t.name, SCHEMA_NAME(c.schema_id) FROM sys.service_message_types t
            JOIN sys.xml_schema_collections c ON c.xml_collection_id = t.xml_collection_id"""
        assert rows(tx, used) == [["m", "sb"]]


def test_text_reads_right_both_ways(broker):
    text = "<a>é😀</a>"
    for kind in ("XML", "NVARCHAR(50)", "VARCHAR(50)"):
        with broker.transaction() as tx:
            dialog = tx.begin_dialog("shop", "billing")
            tx.tsql(f"DECLARE @b {kind} = @t SEND ON CONVERSATION @d (@b)", t=text, d=dialog)
        with broker.transaction() as tx:
            (message,) = tx.receive("billing")
            tx.reply(message, message.text)
        with broker.transaction() as tx:
            assert rows(tx, "SELECT COUNT(*) FROM shop") == [[1]]
            assert rows(tx, f"RECEIVE CAST(message_body AS {kind}) FROM shop") == [[text]]


def test_tables_follow_the_clients_savepoints_and_rollback(broker):
    with broker.transaction() as tx:
        tx.tsql("CREATE TABLE t (n INT) INSERT t VALUES (1)")
        with suppress(ZeroDivisionError), tx.savepoint():
            tx.tsql("INSERT t VALUES (2)")
            raise ZeroDivisionError
    with broker.transaction() as tx:
        tx.tsql("INSERT t VALUES (3)")
        tx.rollback()
    with broker.transaction() as tx:
        assert rows(tx, "SELECT n FROM t") == [[1]]


def test_emptying_a_table_in_memory(broker):
    with broker.transaction() as tx:
        text = """
            DECLARE @t TABLE (n INT PRIMARY KEY) CREATE TABLE #t (n INT PRIMARY KEY)
            INSERT @t VALUES (1), (2) INSERT #t SELECT n FROM @t
            SAVE TRAN here DELETE #t DELETE @t
            DECLARE @deleted INT = @@ROWCOUNT
            ROLLBACK TRAN here INSERT @t VALUES (1)
            SELECT @deleted, (SELECT SUM(n) FROM @t), (SELECT SUM(n) FROM #t)
        """
        assert rows(tx, text) == [[2, 1, 3]]


def test_statements_run_with_the_callers_permissions(daemon):
    with connect(daemon.url) as admin, admin.transaction() as tx:
        tx.tsql(SETUP + "CREATE DATABASE other CREATE USER ann WITH PASSWORD = 'secret'")
        tx.tsql("GRANT SELECT ON p TO ann AS dbo GRANT EXECUTE TO ann GRANT AUTHENTICATE TO ann")
        tx.tsql("CREATE TABLE own (n INT) GRANT CONTROL ON own TO ann")
    with connect("brokerd://ann:secret@" + daemon.url.partition("@")[2]) as ann:
        with ann.transaction() as tx:
            assert rows(tx, "SELECT dbo.total(id) FROM p WHERE id = 2") == [[20]]
            assert rows(tx, "INSERT own VALUES (1) SELECT n FROM own") == [[1]]
        for text in (
            "DELETE p",
            "SELECT * FROM c",
            "SELECT * FROM q",
            "RECEIVE * FROM q",
            "USE other",
            "DROP TABLE c",
            "EXECUTE AS USER = 'dbo'",
        ):
            with pytest.raises(BrokerError, match=r"permission|cannot"), ann.transaction() as tx:
                tx.tsql(text)


def test_damaged_text_gets_only_syntax_errors():
    chance = random.Random(1)
    scripts = (Path(__file__).parents[2] / "examples" / "sql").glob("*.sql")
    texts = [b.text for path in sorted(scripts) for b in lexer.batches(path.read_text())]
    samples = [text.split(" ") for text in (*texts, *QUERIES, SETUP)]
    words = [word for sample in samples for word in sample] + list("()'[].,;@")
    for _ in range(3000):
        sample = list(chance.choice(samples))
        at = chance.randrange(len(sample))
        sample[at : at + chance.choice((0, 1, 3, 999))] = chance.sample(words, chance.randrange(3))
        with suppress(SqlError):
            parser.parse(" ".join(sample))
    for opener in ("BEGIN ", "IF 1=1 ", "SELECT (", "IF NOT ", "PRINT -", "/*", "("):
        with pytest.raises(SqlError):
            parser.parse(opener * 5000)


def test_a_deadlock_between_a_table_and_a_group_is_found(daemon):
    def wait_for_table():
        reader.tsql("DELETE c")
        reader.commit()

    with connect(daemon.url) as broker, ThreadPoolExecutor() as pool:
        with broker.transaction() as tx:
            tx.tsql(SETUP)
            dialog = tx.begin_dialog("s", "s")
        with broker.transaction() as reader, broker.transaction() as writer:
            reader.tsql("SEND ON CONVERSATION @d", d=dialog)
            writer.tsql("DELETE p")
            waiting = pool.submit(wait_for_table)
            while not any(row["blocked_by"] for row in broker.view("transactions")):
                time.sleep(0.01)
            with pytest.raises(Deadlock):
                writer.tsql("SEND ON CONVERSATION @d", d=dialog)
            writer.rollback()
            waiting.result()
        with broker.transaction() as tx:
            assert rows(tx, "SELECT COUNT(*), (SELECT COUNT(*) FROM c) FROM p") == [[3, 0]]


def test_activation_runs_as_its_user_up_to_its_limit(daemon):
    with connect(daemon.url) as broker:
        with broker.transaction() as tx:
            tx.tsql(SETUP + "CREATE TABLE seen (who SYSNAME, spid INT) CREATE USER u WITHOUT LOGIN")
            tx.tsql(
                "CREATE PROC r AS DECLARE @n INT RECEIVE @n = status FROM q INSERT seen SELECT USER_NAME(), @@SPID WAITFOR DELAY '01:00'"
            )
            tx.tsql("GRANT RECEIVE ON q TO u GRANT EXECUTE ON r TO u")
            tx.tsql(
                "ALTER QUEUE q WITH ACTIVATION (STATUS = ON, PROCEDURE_NAME = r, MAX_QUEUE_READERS = 2, EXECUTE AS 'u')"
            )
            for _ in range(4):
                tx.send(tx.begin_dialog("s", "s"))
        with broker.transaction() as tx:
            tx.tsql(
                "WHILE (SELECT COUNT(*) FROM seen) < 2 WAITFOR DELAY '0:0:0.02' WAITFOR DELAY '0:0:0.2'"
            )
            assert rows(tx, "SELECT who, COUNT(DISTINCT spid) FROM seen GROUP BY who") == [["u", 2]]

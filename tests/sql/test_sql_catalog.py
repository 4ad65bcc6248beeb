"""What generated and administrative scripts use: constraints' switches, the catalog, settings."""

import pytest

from brokerd.sql.catalog import Stored, dump, load
from brokerd.sql.syntax import parser
from brokerd.testing import temporary_broker
from brokerd_client import BrokerError

SETUP = """
CREATE TABLE a (id INT CONSTRAINT pk PRIMARY KEY, v NVARCHAR(7), d DECIMAL(6, 2), twice AS id * 2)
CREATE TABLE b (n INT, a INT CONSTRAINT fk REFERENCES a ON DELETE CASCADE, CONSTRAINT ck CHECK (n > 0))
INSERT a VALUES (1, 'x', 1), (2, 'X', 2), (3, NULL, 3), (4, NULL, 4)
INSERT b VALUES (1, 1)
EXEC ('CREATE PROC hidden @n INT, @t VARCHAR(5) OUTPUT WITH ENCRYPTION AS RETURN 3')
CREATE QUEUE q CREATE SERVICE s ON QUEUE q ([DEFAULT])
DECLARE @h UNIQUEIDENTIFIER BEGIN DIALOG @h FROM SERVICE s TO SERVICE 's';
SEND ON CONVERSATION @h; SEND ON CONVERSATION @h
"""
UNCHECKED = "ALTER TABLE b NOCHECK CONSTRAINT ALL INSERT b VALUES (-1, 9) "
BACK_ON = UNCHECKED + "ALTER TABLE b CHECK CONSTRAINT fk, ck "
FILTERED = "CREATE UNIQUE INDEX u ON a (v) WHERE ([v] IS NOT NULL AND id > (1)) "
QUERIES = {
    "EXEC ('CREATE TRIGGER t ON a AFTER DELETE AS RETURN') SELECT name FROM sys.triggers WHERE parent_class = 1 AND is_instead_of_trigger = 0": [
        ["t"]
    ],
    "SELECT i.type_desc, p.rows FROM sys.internal_tables t JOIN sys.indexes i ON i.object_id = t.object_id JOIN sys.partitions p ON p.object_id = i.object_id AND p.index_id = i.index_id WHERE i.type < 2": [
        ["CLUSTERED", 2]
    ],
    "SELECT name, index_id, type_desc FROM sys.indexes WHERE object_id = OBJECT_ID('b')": [
        [None, 0, "HEAP"]
    ],
    "CREATE TABLE #t (w NCHAR(3)) SELECT name, COL_LENGTH('tempdb..#t', 'w') FROM tempdb.sys.columns WHERE object_id = OBJECT_ID('tempdb..#t')": [
        ["w", 6]
    ],
    "USE msdb SELECT COL_LENGTH('master.dbo.a', 'v')": [[14]],
    "SELECT * FROM INFORMATION_SCHEMA.TABLES WHERE TABLE_NAME = 'a'": [
        ["master", "dbo", "a", "BASE TABLE"]
    ],
    "SELECT p.name FROM sys.services s JOIN sys.database_principals p ON p.principal_id = s.principal_id": [
        ["dbo"]
    ],
    "DROP INDEX IF EXISTS i ON missing SELECT DATALENGTH(CAST('ab' AS NATIONAL CHARACTER VARYING(5)))": [
        [4]
    ],
    "SELECT COUNT(*), FULLTEXTSERVICEPROPERTY('IsFullTextInstalled') FROM sys.message_type_xml_schema_collection_usages": [
        [0, 0]
    ],
    UNCHECKED + "DELETE a SELECT COUNT(*) FROM b": [[2]],
    UNCHECKED + "SELECT is_disabled FROM sys.foreign_keys": [[1]],
    BACK_ON + "ALTER TABLE b ADD z INT UPDATE b SET z = 5 SELECT SUM(z) FROM b": [[10]],
    BACK_ON + "UPDATE b SET n = 2 SELECT MAX(a) FROM b": [[9]],
    "ALTER TABLE b WITH NOCHECK ADD CHECK (n > 5) INSERT b VALUES (6, 1) SELECT SUM(n) FROM b": [
        [7]
    ],
    FILTERED + "INSERT a (id, v) VALUES (5, NULL), (0, 'x') SELECT COUNT(*) FROM a": [[6]],
    "SELECT TOP 30 PERCENT id FROM a ORDER BY id DESC": [[4], [3]],
    "SELECT SUM(id) FROM (SELECT TOP (1) WITH TIES id FROM a ORDER BY v DESC) t": [[3]],
    "SELECT TOP 1 WITH TIES COUNT(*) FROM a GROUP BY v ORDER BY 1": [[2], [2]],
    "SELECT TOP 1 WITH TIES id FROM a ORDER BY ROW_NUMBER() OVER (PARTITION BY v ORDER BY id), id": [
        [1]
    ],
    "SELECT p.rows FROM sys.objects o JOIN sys.partitions p ON p.object_id = o.object_id WHERE o.parent_object_id = OBJECT_ID('q') AND index_id = 1": [
        [2]
    ],
    "SELECT OBJECT_NAME(parent_id), internal_type FROM sys.internal_tables": [["q", 201]],
    "INSERT b VALUES (2, 2) SELECT index_id, row_count FROM sys.dm_db_partition_stats WHERE object_id > 0 ORDER BY 1": [
        [0, 2],
        [1, 4],
    ],
    "SELECT TYPE_NAME(user_type_id), max_length, precision, scale, is_computed FROM sys.columns WHERE object_id = OBJECT_ID('a') AND column_id > 1": [
        ["nvarchar", 14, 0, 0, 0],
        ["decimal", 5, 6, 2, 0],
        ["int", 4, 10, 0, 1],
    ],
    "SELECT p.name, t.name, is_output FROM sys.parameters p JOIN sys.types t ON t.user_type_id = p.user_type_id ORDER BY parameter_id": [
        ["@n", "int", 0],
        ["@t", "varchar", 1],
    ],
    "SELECT CHARACTER_MAXIMUM_LENGTH, NUMERIC_SCALE FROM INFORMATION_SCHEMA.COLUMNS WHERE COLUMN_NAME IN ('v', 'd') ORDER BY ORDINAL_POSITION": [
        [7, None],
        [None, 2],
    ],
    "SELECT CONSTRAINT_TYPE, COLUMN_NAME FROM INFORMATION_SCHEMA.TABLE_CONSTRAINTS t JOIN INFORMATION_SCHEMA.CONSTRAINT_COLUMN_USAGE u ON u.CONSTRAINT_NAME = t.CONSTRAINT_NAME ORDER BY 1": [
        ["CHECK", "n"],
        ["FOREIGN KEY", "a"],
        ["PRIMARY KEY", "id"],
    ],
    "CREATE TABLE #t (n INT) SELECT name FROM tempdb..sysobjects WHERE id = OBJECT_ID('tempdb..#t')": [
        ["#t"]
    ],
    "SELECT USER_NAME(principal_id), USER_ID() FROM sys.database_principals WHERE principal_id = 1": [
        ["dbo", 1]
    ],
    "DECLARE @r INT EXEC @r = hidden 1, '' SELECT @r, OBJECT_DEFINITION(OBJECT_ID('hidden'))": [
        [3, None]
    ],
    "SET CONTEXT_INFO 0x07 SELECT DATALENGTH(CONTEXT_INFO()), IIF(CONTEXT_INFO() = 0x07, 1, 0)": [
        [128, 1]
    ],
    "EXEC ('CREATE TRIGGER t ON a AFTER UPDATE AS SELECT COLUMNS_UPDATED() & 255') UPDATE a SET v = '', d = 0": [
        [6]
    ],
}
ERRORS = {
    "CREATE XML SCHEMA COLLECTION two AS '<schema/><!-- and --><schema/>'": 60200,
    "DROP TRIGGER t ON DATABASE": 60200,
    BACK_ON + "INSERT b VALUES (-1, 1)": 547,
    BACK_ON + "UPDATE b SET a = a": 547,
    BACK_ON + "UPDATE b SET n = n": 547,
    UNCHECKED + "ALTER TABLE b WITH CHECK CHECK CONSTRAINT fk": 547,
    "ALTER TABLE a NOCHECK CONSTRAINT pk": 4917,
    FILTERED + "INSERT a (id, v) VALUES (5, 'x')": 2601,
    FILTERED + "CREATE TABLE c (v NVARCHAR(7) REFERENCES a (v))": 1776,
    "CREATE UNIQUE INDEX u ON a (id) WHERE d = 1": 60200,
    "SELECT TOP 1 WITH TIES id FROM a": 1062,
    "SELECT TOP 101 PERCENT id FROM a": 1031,
    "DELETE TOP (50) PERCENT a": 60200,
}


def test_a_filter_is_stored_with_its_table():
    (index,) = parser.parse(FILTERED).body.statements
    stored = Stored(1, "TABLE", "dbo", "a", layout=index.added)
    assert load(dump(stored)).layout == index.added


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


@pytest.mark.parametrize("text", QUERIES, ids=lambda text: text[-50:])
def test_query(tx, text):
    assert [list(row.values()) for row in tx.tsql(text)] == QUERIES[text]


@pytest.mark.parametrize("text", ERRORS, ids=lambda text: text[-50:])
def test_error(tx, text):
    with pytest.raises(BrokerError) as caught:
        tx.tsql(text)
    assert caught.value.number == ERRORS[text]

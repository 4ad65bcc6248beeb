"""Seeded statements with awkward values. None may end the daemon, or split a commit."""

import logging
import os
import random
from contextlib import suppress

import pytest

from brokerd.sql.interpreter.builtins import BUILTINS
from brokerd.sql.values.functions import FUNCTIONS
from brokerd_client import BrokerError, InternalError, connect
from support.helpers import drain, texts
from support.sql_scripts import script, tsql

SEEDS = range(int(os.environ.get("SQL_SEEDS", "2")))
NUMBERS = """0 1 -1 2 5 255 55357 2147483647 -2147483648 9223372036854775807 18446744073709551616
    99999999999999999999999999999999999999""".split()
VALUES = [
    *NUMBERS,
    *"NULL 1e308 -1e308 5e-324 0.5 $922337203685477 '' 'nan' 'inf' '1e999' '%' '[' 0x 0x00D8".split(),
    *"N'😀' N'a😀b' N'%😀' NCHAR(0) CHAR(129) NEWID() GETDATE() SYSDATETIMEOFFSET() '$' '$.a'".split(),
    *("'9999-12-31 23:59:59.9999999'", "'0001-01-01 00:00 +14:00'", "'%s %d %.1s %*d'", "'json'"),
    *(r"""'{"a": "\ud83d", "\ude00": [1e999]}'""", "'<a b=\"1\">&#x1F600;</a>'", "'$.\"\\ud83d\"'"),
    *(
        "REPLICATE(CAST(N'😀' AS NVARCHAR(MAX)), 3000)",
        "REPLICATE(CAST('[' AS VARCHAR(MAX)), 3000)",
    ),
    "CAST('<a/>' AS XML)",
]
TYPES = """BIT TINYINT INT BIGINT DECIMAL(38,0) DECIMAL(38,38) MONEY FLOAT REAL CHAR(1) NCHAR(1)
    VARCHAR(MAX) NVARCHAR(MAX) BINARY(3) VARBINARY(MAX) UNIQUEIDENTIFIER XML DATE TIME DATETIME
    SMALLDATETIME DATETIME2(0) DATETIMEOFFSET""".split()
DIALOG = "DECLARE @h UNIQUEIDENTIFIER BEGIN DIALOG @h FROM SERVICE s TO SERVICE 's'"
USES = [
    "SELECT {v}",
    "SELECT x, x FROM (VALUES ({v}), ({v})) t (x) ORDER BY 1",
    "SELECT SUM(x), AVG(x) FROM (VALUES ({v}), ({v})) t (x)",
    "SELECT * FROM OPENJSON({v})",
    "SELECT * FROM STRING_SPLIT({v}, {v})",
    "SELECT {v} a FOR JSON PATH",
    "SELECT {v} a FOR XML PATH",
    "SELECT {v} a INTO #t SELECT * FROM #t",
    "PRINT {v}",
    "DECLARE @o {t} EXEC sp_executesql N'SET @p = @q', N'@p {t} OUT, @q {t}', @o OUT, {n} SELECT @o",
    "DECLARE @v {t} = {v} RAISERROR ('%s', 16, {n}, @v)",
    "DECLARE @v NVARCHAR(MAX) = {v} BEGIN TRAN RECEIVE * FROM q; THROW 50000, @v, 1",
    "BEGIN TRAN RECEIVE * FROM q SELECT CAST({v} AS {t}) COMMIT",
    "DECLARE @v NVARCHAR(MAX) = 'CREATE QUEUE ' + QUOTENAME({v}) EXEC (@v)",
    "DECLARE @v NVARCHAR(MAX) = {v} " + DIALOG + " SEND ON CONVERSATION @h MESSAGE TYPE @v ({v})",
    "DECLARE @v NVARCHAR(MAX) = {v} " + DIALOG[:-3] + "@v SEND ON CONVERSATION @h",
    DIALOG + " WITH LIFETIME = {v} SEND ON CONVERSATION @h ({v})",
    DIALOG + " BEGIN CONVERSATION TIMER (@h) TIMEOUT = {v}",
    DIALOG + " SEND ON CONVERSATION @h END CONVERSATION @h WITH ERROR = {n} DESCRIPTION = {v}",
    "RECEIVE TOP ({v}) * FROM q",
    "SELECT * FROM sys.conversation_endpoints WHERE far_service = {v} AND priority = {v}",
    "CREATE ROUTE r WITH ADDRESS = 'LOCAL', LIFETIME = {n} SELECT * FROM sys.routes DROP ROUTE r",
    "CREATE BROKER PRIORITY p FOR CONVERSATION SET (PRIORITY_LEVEL = {n}) DROP BROKER PRIORITY p",
    "ALTER QUEUE q WITH ACTIVATION (MAX_QUEUE_READERS = {n})",
    "CREATE TABLE i (n BIGINT IDENTITY({n}, {n}), v {t}) INSERT i VALUES ({v}), ({v}) DROP TABLE i",
]

OBJECTS = """
    IF DB_ID('d') IS NULL CREATE DATABASE d
    CREATE MESSAGE TYPE m CREATE CONTRACT c (m SENT BY ANY)
    CREATE QUEUE q WITH RETENTION = ON CREATE SERVICE s ON QUEUE q ([DEFAULT], c)
    CREATE TABLE t (n INT)
    CREATE QUEUE d.dbo.q EXEC d..sp_executesql N'CREATE SERVICE far ON QUEUE q ([DEFAULT])'
"""
STATEMENTS = [
    *(
        "BEGIN DIALOG @h FROM SERVICE s TO SERVICE 's' SEND ON CONVERSATION @h ('x')",
        "BEGIN DIALOG @h FROM SERVICE s TO SERVICE 'far' SEND ON CONVERSATION @h ('x')",
        "BEGIN DIALOG @h FROM SERVICE s TO SERVICE 's' ON CONTRACT c",
        "SEND ON CONVERSATION @h MESSAGE TYPE m ('x')",
        "RECEIVE TOP (1) @h = conversation_handle, @g = conversation_group_id FROM q",
        "SELECT TOP (1) @h = conversation_handle FROM sys.conversation_endpoints "
        "WHERE far_service IN ('s', 'far')",
        "INSERT t VALUES (1)",
    )
    * 3,
    "USE d RECEIVE TOP (1) @h = conversation_handle FROM q SEND ON CONVERSATION @h USE master",
    "USE d BEGIN DIALOG @h FROM SERVICE far TO SERVICE 's' SEND ON CONVERSATION @h USE master",
    "END CONVERSATION @h",
    "END CONVERSATION @h WITH CLEANUP",
    "END CONVERSATION @h WITH ERROR = 1 DESCRIPTION = 'no'",
    "MOVE CONVERSATION @h TO @g",
    "BEGIN CONVERSATION TIMER (@h) TIMEOUT = 0",
    "SAVE TRAN here",
    "ROLLBACK TRAN here",
    "DROP SERVICE s",
    "DROP SERVICE s DROP QUEUE q",
    "DROP SERVICE s CREATE SERVICE s ON QUEUE q ([DEFAULT], c)",
    "DROP SERVICE s WAITFOR DELAY '00:00:00.01'",
    "ALTER SERVICE s (DROP CONTRACT c) DROP CONTRACT c DROP MESSAGE TYPE m",
    "CREATE QUEUE q2 ALTER SERVICE s ON QUEUE q2 DROP QUEUE q",
    "ALTER QUEUE q WITH STATUS = OFF ALTER QUEUE q WITH STATUS = ON",
    "ALTER MESSAGE TYPE m VALIDATION = EMPTY",
    "CREATE BROKER PRIORITY p FOR CONVERSATION SET (PRIORITY_LEVEL = 9) DROP BROKER PRIORITY p",
    "DROP ROUTE AutoCreatedLocal CREATE ROUTE AutoCreatedLocal WITH ADDRESS = 'LOCAL'",
    "DROP DATABASE d",
    "DROP DATABASE d WAITFOR DELAY '00:00:00.01'",
    "ALTER DATABASE d SET NEW_BROKER",
    "ALTER DATABASE d SET ERROR_BROKER_CONVERSATIONS",
    "DROP TABLE t",
    "TRUNCATE TABLE t",
    "ALTER TABLE t ADD CONSTRAINT k CHECK (n > 0) ALTER TABLE t DROP CONSTRAINT k",
    "EXEC ('CREATE OR ALTER TRIGGER g ON t AFTER INSERT AS SAVE TRAN here')",
    "SELECT 1 a INTO #a DELETE #a DROP TABLE #a",
]
ATTEMPT = """
    BEGIN TRY EXEC sp_executesql N'{}', N'@h UNIQUEIDENTIFIER OUT, @g UNIQUEIDENTIFIER OUT', @h OUT, @g OUT
    END TRY BEGIN CATCH PRINT ERROR_MESSAGE() END CATCH
"""
WITNESS = """
    INSERT witness VALUES ({0})
    DECLARE @w UNIQUEIDENTIFIER, @h UNIQUEIDENTIFIER, @g UNIQUEIDENTIFIER
    BEGIN DIALOG @w FROM SERVICE witnesses TO SERVICE 'witnesses' SEND ON CONVERSATION @w ('{0}')
"""


@pytest.fixture
def broker(daemon, caplog):
    with connect(daemon.url, reconnect_timeout=1) as broker:
        yield broker
    logged = [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR]
    assert not logged, logged[0].exc_text
    daemon.restart()


def value(chance, depth):
    form = chance.randrange(6) if depth else 0
    if form < 2:
        return chance.choice(VALUES)
    if form == 2:
        return f"CAST({value(chance, depth - 1)} AS {chance.choice(TYPES)})"
    if form == 3:
        return f"({value(chance, depth - 1)} {chance.choice('+-*/%&')} {value(chance, depth - 1)})"
    name = chance.choice(sorted({*FUNCTIONS, *BUILTINS} - {"REPLICATE"}))
    if name in FUNCTIONS:
        count = chance.randint(FUNCTIONS[name].least, min(FUNCTIONS[name].most, 10))
    else:
        count = len(BUILTINS[name].takes)
    return f"{name}({', '.join(value(chance, depth - 1) for _ in range(count))})"


def statement(chance):
    text = chance.choice(USES).replace("{t}", chance.choice(TYPES))
    while "{n}" in text:
        text = text.replace("{n}", chance.choice(NUMBERS), 1)
    first, *rest = text.split("{v}")
    return first + "".join(value(chance, 2) + part for part in rest)


@pytest.mark.parametrize("seed", SEEDS)
def test_awkward_values_get_errors_of_their_own(broker, seed):
    chance = random.Random(seed)
    tsql(broker, "CREATE QUEUE q WITH POISON_MESSAGE_HANDLING (STATUS = OFF)")
    tsql(broker, "CREATE SERVICE s ON QUEUE q ([DEFAULT])")
    passed = 0
    for _ in range(400):
        text = statement(chance)
        try:
            _, errors = script(broker, text)
        except BrokerError as error:
            pytest.fail(f"{error!r} from {text}")
        assert InternalError.number not in errors, text
        passed += not errors
    assert passed > 40


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("way", ["tx.tsql", "script"])
def test_a_transaction_commits_whatever_it_has_dropped_or_altered(broker, seed, way):
    chance = random.Random(seed)
    broker.create_service("witnesses")
    tsql(broker, "CREATE TABLE witness (n INT)")
    for number in range(40):
        script(broker, "DROP SERVICE s DROP QUEUE q2", OBJECTS)
        chosen = chance.choices(STATEMENTS, k=7)
        body = "".join(ATTEMPT.format(one.replace("'", "''")) for one in chosen)
        text = WITNESS.format(number) + body
        if way == "script":
            assert script(broker, f"BEGIN TRAN {text} COMMIT")[1] == [], text
        else:
            with broker.transaction() as tx:
                with suppress(ZeroDivisionError), tx.savepoint():
                    tx.tsql("SAVE TRAN here INSERT witness VALUES (-1)")
                    raise ZeroDivisionError
                tx.tsql(text)
    assert tsql(broker, "SELECT n FROM witness ORDER BY n") == [(n,) for n in range(40)]
    assert texts(drain(broker, "witnesses")) == [str(n) for n in range(40)]

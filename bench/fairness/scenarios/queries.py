"""T-SQL statements on many rows, and long queries against messaging."""

import time
from functools import partial

from bench.fairness.model import Case, Rig, Scenario, Share, Step, script
from bench.fairness.scenarios.functions import ROWS, reading
from bench.fairness.wire import Refused, op

_LONG = (
    "SELECT COUNT(*) FROM T a, T b, T c, T d, T e, T f WHERE LEN(a.S + f.S) = b.N + e.N - 999999"
)
_LONG_CALLS = """DECLARE @s VARCHAR(MAX) = REPLICATE(CAST('a' AS VARCHAR(MAX)), 2000000), @n INT;
    WHILE 1 = 1 SET @n = LEN(REPLACE(@s, 'a', 'bb'))"""
_SECONDS_PER_QUERY = 0.06
_LOOP = "DECLARE @n INT = 0; WHILE @n < {size} / 10 BEGIN SET @n += 1; %s END"
_DIALOG = """DECLARE @d UNIQUEIDENTIFIER;
    BEGIN DIALOG @d FROM SERVICE client TO SERVICE 'server'; SEND ON CONVERSATION @d ('x');"""
_UNDO_LOG = """CREATE TABLE #t (S VARCHAR(MAX)); INSERT #t VALUES ('');
    DECLARE @n INT = 0; WHILE @n < {size} / 100
    BEGIN SET @n += 1; UPDATE #t SET S = REPLICATE(CAST(@n % 10 AS VARCHAR(MAX)), 200000); END"""


def _compete(text: str, rig: Rig) -> Share:
    """The idle rate is taken before and after, since the disk's speed drifts."""
    seconds = rig.size * _SECONDS_PER_QUERY
    idle, wires = rig.bystander.rate(seconds / 2), [rig.connect() for _ in range(rig.size)]
    for wire in wires:
        wire.start(op("tsql", text=text))
    time.sleep(seconds / 2)
    busy = rig.bystander.rate(seconds)
    for wire in wires:
        wire.socket.close()
    time.sleep(seconds / 4)
    return Share(2 * busy / (idle + rig.bystander.rate(seconds / 2)))


def _long_batch(rig: Rig) -> None:
    rig.wire.tsql("DECLARE @n INT = 0;" + "SET @n = @n + 1;" * (rig.size // 5))


def _many_rows(rig: Rig) -> None:
    size, rig.size = rig.size, 1000
    ROWS(rig)
    rig.size = size


def _chain(step: str) -> Step:
    """Common tables that each read the one before as `{0}`. A long chain may be refused."""

    def act(rig: Rig) -> None:
        tables = "".join(f", c{n + 1} AS ({step.format(f'c{n}')})" for n in range(rig.size))
        first = "SELECT N - N a, N - N b FROM T WHERE N = 1"
        _unless_too_large(rig, f"WITH c0 AS ({first}){tables} SELECT MAX(a) FROM c{rig.size}")

    return act


def _views(rig: Rig) -> None:
    twice = "CREATE VIEW v{1} AS SELECT x.a FROM v{0} x, v{0} y"
    rig.wire.tsql(
        "CREATE VIEW v0 AS SELECT 1 a", *(twice.format(n, n + 1) for n in range(rig.size))
    )


def _unless_too_large(rig: Rig, text: str) -> None:
    try:
        rig.wire.tsql(text)
    except Refused as refusal:
        if "written out" not in str(refusal):
            raise


def _nested(form: str) -> Step:
    def act(rig: Rig) -> None:
        value = "a"
        for _ in range(rig.size):
            value = form.format(value)
        rig.wire.tsql(f"SELECT {value} FROM (SELECT 1 a) t")

    return act


_DOUBLING = [
    Case("sql:WITH of tables read twice", _chain("SELECT * FROM {0} UNION ALL SELECT * FROM {0}")),
    Case("sql:WITH of columns read twice", _chain("SELECT a + b a, a - b b FROM {0}")),
    Case(
        "sql:SELECT of views read twice",
        lambda rig: _unless_too_large(rig, f"SELECT a FROM v{rig.size}"),
        _views,
    ),
    Case("function:NULLIF nested", _nested("NULLIF({}, 2)")),
    Case("function:CHOOSE nested", _nested("CHOOSE({}, 1, 2, 3)")),
    Case("sql:BETWEEN nested", _nested("IIF({} BETWEEN 1 AND 2, 1, 0)")),
]

_COMPETING = [
    Case("sql:long queries", partial(_compete, _LONG)),
    Case("sql:long calls in child processes", partial(_compete, _LONG_CALLS)),
]

_STATEMENTS = [
    Case("op:tsql that inserts", ROWS),
    reading("sql:SELECT in order", "SELECT * FROM T ORDER BY S"),
    reading("sql:LIKE on rows", "SELECT COUNT(*) FROM T WHERE S LIKE '%A_B%'"),
    reading("sql:FOR_JSON of rows", "SELECT * FROM T FOR JSON PATH"),
    reading("sql:FOR_XML of rows", "SELECT * FROM T FOR XML PATH"),
    reading("sql:SELECT into a temporary table", "SELECT * INTO #t FROM T; UPDATE #t SET S = ''"),
    reading("sql:UPDATE of a temporary table, again and again", _UNDO_LOG),
    Case("sql:batch of many statements", _long_batch, only_reads=True),
    Case("sql:SEND in a loop", script(_LOOP % _DIALOG)),
    Case("sql:RECEIVE in a loop", script(_LOOP % "RECEIVE TOP (1) message_body FROM server;")),
    Case("sql:UPDATE", script("UPDATE T SET S = LOWER(S)")),
    Case("sql:ALTER of a table", script("ALTER TABLE T ADD Extra INT NOT NULL DEFAULT 1")),
    Case("sql:CREATE of an index", script("CREATE INDEX ByS ON T (S)")),
    Case("sql:DELETE", script("DELETE T")),
]

SCENARIOS = [
    Scenario("statements", 10_000, "rows", _STATEMENTS),
    Scenario("queries", 4, "long queries", _COMPETING, _many_rows),
    Scenario("doubling", 2, "levels", _DOUBLING, _many_rows),
]

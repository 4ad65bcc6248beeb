"""T-SQL statements on many rows, and long queries against messaging."""

import time

from bench.fairness.model import Case, Rig, Scenario, Share, script
from bench.fairness.scenarios.functions import ROWS, reading
from bench.fairness.wire import op

_LONG = (
    "SELECT COUNT(*) FROM T a, T b, T c, T d, T e, T f WHERE LEN(a.S + f.S) = b.N + e.N - 999999"
)
_SECONDS_PER_QUERY = 0.06
_LOOP = "DECLARE @n INT = 0; WHILE @n < {size} / 10 BEGIN SET @n += 1; %s END"
_DIALOG = """DECLARE @d UNIQUEIDENTIFIER;
    BEGIN DIALOG @d FROM SERVICE client TO SERVICE 'server'; SEND ON CONVERSATION @d ('x');"""
_UNDO_LOG = """CREATE TABLE #t (S VARCHAR(MAX)); INSERT #t VALUES ('');
    DECLARE @n INT = 0; WHILE @n < {size} / 100
    BEGIN SET @n += 1; UPDATE #t SET S = REPLICATE(CAST(@n % 10 AS VARCHAR(MAX)), 200000); END"""


def _compete(rig: Rig) -> Share:
    """The idle rate is taken before and after, since the disk's speed drifts."""
    seconds = rig.size * _SECONDS_PER_QUERY
    idle, wires = rig.bystander.rate(seconds / 2), [rig.connect() for _ in range(rig.size)]
    for wire in wires:
        wire.start(op("tsql", text=_LONG))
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
    Scenario("queries", 4, "long queries", [Case("sql:long queries", _compete)], _many_rows),
]

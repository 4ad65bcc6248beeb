"""A statement that uses a part twice at every level takes linear work, or is refused at once."""

import pytest

from brokerd.sql.compile import binder, expr, queries
from brokerd.sql.errors import TOO_LARGE
from brokerd.sql.values import operators
from brokerd.tables import connection
from brokerd_client import BrokerError, connect
from support.sql_scripts import script, tsql

TWICE = "SELECT a, b FROM {0} UNION ALL SELECT a, b FROM {0}"


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        tsql(broker, "CREATE TABLE t (a INT, b INT) INSERT t VALUES (1, 0)")
        yield broker


def counting(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or real(*given))
    return calls


@pytest.fixture
def compiled(broker, monkeypatch):
    """For each query given to SQLite, its text and whether that was on the event loop."""
    found, real = [], connection.TableConnection._query

    def noted(self, sql, *more):
        found.append((sql, self._deadline is not None))
        return real(self, sql, *more)

    monkeypatch.setattr(connection.TableConnection, "_query", noted)
    return found


def chain(step, levels, read="COUNT(*)"):
    tables = "".join(f", c{n + 1} AS ({step.format(f'c{n}')})" for n in range(levels))
    return f"WITH c0 AS (SELECT a, b FROM t){tables} SELECT {read} n FROM c{levels}"


def nested(form, value, levels):
    for _ in range(levels):
        value = form.format(value)
    return value


def test_common_tables_that_double_are_refused_before_sqlite_sees_them(broker, compiled):
    with pytest.raises(BrokerError, match=r"too large.*temporary table"):
        tsql(broker, chain(TWICE, 16))
    assert not compiled


def test_a_short_query_that_expands_is_not_compiled_on_the_loop(broker, compiled):
    assert tsql(broker, chain(TWICE, 11)) == [(2**11,)]
    assert [is_on_loop for _, is_on_loop in compiled] == [False]


def test_nor_is_it_within_a_function(broker, compiled):
    body = chain(TWICE, 10).replace("SELECT COUNT(*) n", "SELECT @n = COUNT(*)")
    tsql(broker, f"CREATE FUNCTION f() RETURNS INT AS BEGIN DECLARE @n INT; {body} RETURN @n END")
    assert tsql(broker, "SELECT dbo.f() n") == [(2**10,)]
    assert [is_on_loop for sql, is_on_loop in compiled if "WITH" in sql] == [False]


@pytest.mark.settings(max_sql_memory="16MiB")
def test_the_memory_for_compiling_is_counted_first(broker, compiled):
    assert script(broker, chain(TWICE, 13)) == ([], [TOO_LARGE])
    assert not compiled


def test_a_view_is_compiled_once_in_a_statement(broker, monkeypatch):
    views = [f"CREATE VIEW v{n + 1} AS {TWICE.format(f'v{n}')}" for n in range(20)]
    script(broker, "CREATE VIEW v0 AS SELECT a, b FROM t", *views)
    calls = counting(monkeypatch, queries, "view")
    assert tsql(broker, "SELECT COUNT(*) n FROM v4") == [(16,)]
    assert len(calls) <= 2 * 5  # it may begin again on the thread
    assert script(broker, "SELECT COUNT(*) n FROM v20") == ([], [TOO_LARGE])


@pytest.mark.parametrize("more", ["", " UNION ALL SELECT 0, 0 WHERE 1 = 0"])
def test_columns_that_double_are_not_copied_into_one_another(broker, monkeypatch, more):
    calls = counting(monkeypatch, connection.TableConnection, "_guard")
    assert tsql(broker, chain("SELECT a + b a, a - b b FROM {0}" + more, 16, "a")) == [(256,)]
    assert len(calls) < 5000


@pytest.mark.parametrize("operand", ["a", "@a", "(SELECT MAX(a) FROM t)"])
@pytest.mark.parametrize(
    "form",
    [
        "NULLIF({}, 2)",
        "CHOOSE(1 + {}, 0, 1)",
        "CASE {} WHEN 0 THEN 0 WHEN 1 THEN 1 END",
        "IIF({} BETWEEN 1 AND 2, 1, 0)",
        "IIF(0 + {} IN (0, 1), 1, 0)",
        "COALESCE(NULLIF({}, 2), 3)",
    ],
)
def test_an_operand_that_is_used_twice_is_not_worked_on_twice(broker, monkeypatch, form, operand):
    counts = [
        counting(monkeypatch, binder.Binder, "bind"),
        counting(monkeypatch, expr.Unit, "sql"),
        comparisons := [],
    ]
    monkeypatch.setitem(operators.COMPARISONS, "=", lambda a, b: comparisons.append(a) or a == b)
    text = f"DECLARE @a INT = 1 SELECT {nested(form, operand, 14)} n FROM t"
    assert tsql(broker, text) == [(1,)]
    assert sum(map(len, counts)) < 2**13

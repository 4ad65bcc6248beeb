"""JSON in T-SQL: building bodies, and taking them apart."""

import pytest

from brokerd.testing import temporary_broker
from brokerd_client import BrokerError

SETUP = """
CREATE TABLE cart (id INT, owner NVARCHAR(9)) INSERT cart VALUES (1, N'Zoë'), (2, NULL)
CREATE TABLE line (cart INT, sku VARCHAR(9)) INSERT line VALUES (1, 'a/b'), (1, 'c')
CREATE QUEUE q CREATE SERVICE s ON QUEUE q ([DEFAULT])
"""
DOC = """DECLARE @j NVARCHAR(MAX) =
    N'{"n": 1.50, "n": 2, "a b": "x\\u00e9", "l": [ {"k": true}, 7, null ], "e": ""}' """
ONE = "FOR JSON PATH, WITHOUT_ARRAY_WRAPPER"
LINES = "(SELECT sku FROM line WHERE cart = c.id FOR JSON PATH)"
ANSWERS = [
    ("SELECT * FROM cart FOR JSON PATH", ['[{"id":1,"owner":"Zoë"},{"id":2}]']),
    ("SELECT (SELECT * FROM cart WHERE id = 3 FOR JSON AUTO)", [None]),
    (
        "SELECT owner FROM cart WHERE id = 2 FOR JSON AUTO, ROOT('r'), INCLUDE_NULL_VALUES",
        ['{"r":[{"owner":null}]}'],
    ),
    (f"SELECT 1 [a.b], 2 [a.c], NULL [d.e] {ONE}", ['{"a":{"b":1,"c":2}}']),
    (
        f"SELECT CAST(1 AS BIT) b, 0x01 x, 2.50 d, CAST('20240102' AS DATETIME) t {ONE}",
        ['{"b":true,"x":"AQ==","d":2.50,"t":"2024-01-02T00:00:00"}'],
    ),
    (
        "SELECT c.id, l.sku FROM cart c JOIN line l ON l.cart = c.id ORDER BY sku FOR JSON AUTO",
        ['[{"id":1,"l":[{"sku":"a\\/b"},{"sku":"c"}]}]'],
    ),
    (
        f"SELECT ISNULL({LINES}, '[]') l FROM cart c {ONE}",
        ['{"l":[{"sku":"a\\/b"},{"sku":"c"}]},{"l":[]}'],
    ),
    (
        f"SELECT '[1]' a, JSON_QUERY('[1]') b, (SELECT 1 n {ONE}) c {ONE}",
        ['{"a":"[1]","b":[1],"c":"{\\"n\\":1}"}'],
    ),
    (
        DOC
        + """SELECT JSON_VALUE(@j, '$.n') a, JSON_VALUE(@j, '$."a b"') b,
        JSON_VALUE(@j, '$.l[0].k') c, JSON_VALUE(@j, '$.l') d, JSON_VALUE(@j, '$.N') e,
        JSON_VALUE(@j, '$.n.x') f, JSON_VALUE(@j, '$.e') g, JSON_QUERY(@j, '$.l[0]') h""",
        ["1.50", "xé", "true", None, None, None, "", '{"k": true}'],
    ),
    (
        "SELECT ISJSON(' [] ') a, ISJSON('1') b, ISJSON('[1,]') c, ISJSON('[NaN]') d, ISJSON(NULL) e",
        [1, 0, 0, 0, None],
    ),
    (
        DOC + "SELECT STRING_AGG(CONCAT([key], type, value), '|') FROM OPENJSON(@j, '$.l')",
        ['05{"k": true}|127|20'],
    ),
    (
        DOC
        + """SELECT n, k, t.v FROM OPENJSON(@j)
        WITH (n FLOAT, k BIT '$.l[0].k', l NVARCHAR(MAX) AS JSON) o
        CROSS APPLY OPENJSON(o.l) WITH (v INT '$') t WHERE t.v > 0""",
        [1.5, True, 7],
    ),
    ("SELECT COUNT(*) FROM OPENJSON(NULL)", [0]),
    ("""SELECT STRING_ESCAPE('"' + CHAR(10), 'json')""", ['\\"\\n']),
]
FAULTS = [
    ("SELECT JSON_VALUE('tea', '$.a')", 13609),
    ("""SELECT * FROM OPENJSON('{"a" 1}')""", 13609),
    ("SELECT JSON_VALUE('{}', 'a')", 13607),
    ("SELECT JSON_VALUE('{}', 'strict $.a')", 13608),
    ("SELECT JSON_QUERY(REPLICATE(CAST('[' AS VARCHAR(MAX)), 500000))", 13606),
    ("SELECT 1 FOR JSON PATH", 13605),
    ("SELECT 1 a FOR JSON AUTO", 13600),
    ("SELECT 1 [a.b], 2 c, 3 [a.d] FOR JSON PATH", 13601),
    (f"SELECT 1 a {ONE}, ROOT", 13620),
    ("SELECT JSON_OBJECT('a': 1)", 60200),
    ("SELECT ISJSON('1', VALUE)", 60200),
]


@pytest.fixture(scope="module")
def broker():
    with temporary_broker() as client:
        with client.transaction() as tx:
            tx.tsql(SETUP)
        yield client


@pytest.mark.parametrize(("text", "row"), ANSWERS)
def test_answer(broker, text, row):
    with broker.transaction() as tx:
        assert [list(found.values()) for found in tx.tsql(text)] == [row]


@pytest.mark.parametrize(("text", "number"), FAULTS)
def test_fault(broker, text, number):
    with pytest.raises(BrokerError) as caught, broker.transaction() as tx:
        tx.tsql(text)
    assert caught.value.number == number


def test_rows_cross_a_queue_as_json(broker):
    with broker.transaction() as tx:
        tx.tsql("""DECLARE @h UNIQUEIDENTIFIER, @b NVARCHAR(MAX) = (SELECT * FROM cart FOR JSON AUTO)
            BEGIN DIALOG @h FROM SERVICE s TO SERVICE 's'; SEND ON CONVERSATION @h (@b)""")
    with broker.transaction() as tx:
        rows = tx.tsql("""DECLARE @b NVARCHAR(MAX); RECEIVE @b = message_body FROM q
            SELECT * FROM OPENJSON(@b) WITH (id INT, owner NVARCHAR(9))""")
    assert rows == [{"id": 1, "owner": "Zoë"}, {"id": 2, "owner": None}]

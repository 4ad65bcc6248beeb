"""The JSON functions, OPENJSON and FOR JSON, by the pages of Microsoft's reference."""

import pytest

PET = """'{"pet": {"age": 3.0, "name": "R\\u00e9x", "toys": ["ball", {"k": 1}], "vet": null}}'"""
ONE = "FOR JSON PATH, WITHOUT_ARRAY_WRAPPER"
LONG = """'["' + REPLICATE(CAST('x' AS VARCHAR(MAX)), 4001) + '"]'"""
REFUSED = ("error", 60200)


def error(number):
    return "error", number


def value(path, doc=PET):
    return f"SELECT JSON_VALUE({doc}, '{path}')"


def query(path, doc=PET):
    return f"SELECT JSON_QUERY({doc}, '{path}')"


def modify(doc, path, new):
    return f"SELECT JSON_MODIFY('{doc}', '{path}', {new})"


def opened(doc, columns):
    return f"SELECT * FROM OPENJSON('{doc}') WITH ({columns})"


PAGES = {
    "JSON_VALUE": {
        value("$.pet.age"): "3.0",
        value("lax $.pet.name"): "Réx",
        value('strict$."pet".toys[1].k'): "1",
        value("strict $.pet.vet"): None,
        value("$"): None,
        value("$.PET.age"): None,
        value("$.pet.age[0]"): None,
        value("$.pet.toys[2]"): None,
        value("strict $.pet.toys"): error(13623),
        value("strict $.pet.age[0]"): error(13608),
        value("$[0]", LONG): None,
        value("strict $[0]", LONG): error(13625),
        value("$.a", """'{"a": 1, "a": 2}'"""): "1",
        value("$.a", """'{"a": 1, oops'"""): "1",
        value("$.a.b", """'{"a": {"b": 1, oops'"""): "1",
        value("$.a.c", """'{"a": {"b": 1}, oops'"""): error(13609),
        value("$.a", "'7'"): error(13609),
        value("$.a", "''"): error(13609),
        value("$.a", "NULL"): None,
        value("$.a", "7"): error(8116),
        value("$."): error(13607),
        value("$[-1]"): error(13607),
        value('$."\\q"'): error(13607),
        value("append $.pet"): error(13607),
        value("$" + ".a" * 129): error(13606),
        value("$.pet.toys[*]"): REFUSED,
        "DECLARE @p VARCHAR(9) SELECT JSON_VALUE('{}', @p)": error(8116),
        """SELECT IIF(JSON_VALUE('["a"]' COLLATE Latin1_General_BIN, '$[0]') = 'A', 1, 0)""": 0,
    },
    "JSON_QUERY": {
        query("$.pet.toys"): '["ball", {"k": 1}]',
        query("$.pet.toys[1]"): '{"k": 1}',
        query("$.pet.age"): None,
        query("$.pet.none"): None,
        query("strict $.pet.age"): error(13624),
        query("strict $.pet.none"): error(13608),
        query("$.a.b", """'{"a": {"b": [], oops'"""): "[]",
        "SELECT JSON_QUERY('[ 1 ]')": "[ 1 ]",
        "SELECT JSON_QUERY('[1] 2')": error(13609),
        "SELECT JSON_QUERY(NULL)": None,
    },
    "ISJSON": {
        """SELECT ISJSON('{"a": 1, "a": -2e3}')""": 1,
        """SELECT ISJSON('"a"'), ISJSON(''), ISJSON('[01]'), ISJSON('{a: 1}')""": [(0, 0, 0, 0)],
        """SELECT ISJSON('[]]'), ISJSON('[True]'), ISJSON('{"a": 1,}')""": [(0, 0, 0)],
        "SELECT ISJSON(1)": error(8116),
    },
    "JSON_MODIFY": {
        modify(' { "a" : 1 } ', "$.a", "'x/\"'"): ' { "a" : "x\\/\\"" } ',
        modify('{"a":1}', "$.b", "2.50"): '{"a":1,"b":2.50}',
        modify("{}", '$."a b"', "CAST(0 AS BIT)"): '{"a b":false}',
        modify("{}", "$.a", "1.5e0"): '{"a":1.500000000000000e+000}',
        modify("{}", "$.a", "'[1]'"): '{"a":"[1]"}',
        modify("{}", "$.a", "''"): '{"a":""}',
        modify('{"a":[1,{"b":2}]}', "$.a[1].b", "3"): '{"a":[1,{"b":3}]}',
        modify('{"a":1,"a":2}', "$.a", "3"): '{"a":3,"a":2}',
        modify('{"a":1,"b":2,"c":3}', "$.a", "NULL"): '{"b":2,"c":3}',
        modify('{"a":1,"b":2,"c":3}', "$.b", "NULL"): '{"a":1,"c":3}',
        modify('{"a":1,"b":2,"c":3}', "$.c", "NULL"): '{"a":1,"b":2}',
        modify('{"a":1}', "$.a", "NULL"): "{}",
        modify('{"a":1}', "strict $.a", "NULL"): '{"a":null}',
        modify("[1,2]", "$[0]", "NULL"): "[null,2]",
        modify("{}", "$.a", "NULL"): "{}",
        modify("{}", "$.a.b", "1"): "{}",
        modify('{"a":1}', "$.a.b", "1"): '{"a":1}',
        modify("[1]", "$[1]", "2"): "[1]",
        modify('{"a":[1]}', "append $.a", "'b'"): '{"a":[1,"b"]}',
        modify("[]", "append $", "NULL"): "[null]",
        modify("{}", "append lax $.a", "1"): '{"a":[1]}',
        modify('{"a":1}', "append $.a", "2"): '{"a":1}',
        modify('{"a":1}', "append strict $.a", "2"): error(13621),
        modify("{}", "strict $.a", "1"): error(13608),
        modify("{}", "strict $.a", "NULL"): error(13608),
        modify("{}", "$", "1"): error(13619),
        modify("{}", "a", "1"): error(13607),
        modify('{"a":1,', "$.a", "1"): error(13609),
        modify("{}", "$.a", "GETDATE()"): error(8116),
        "SELECT JSON_MODIFY(NULL, '$.a', 1)": None,
        "SELECT JSON_MODIFY(JSON_MODIFY('{}', '$.a', 1), '$.b', 2)": '{"a":1,"b":2}',
    },
    "JSON_MODIFY with JSON": {
        modify("{}", "$.a", "JSON_QUERY('[ 1 ]')"): '{"a":[ 1 ]}',
        modify("[]", "append $", "(SELECT 1 n FOR JSON PATH)"): '[[{"n":1}]]',
        modify("{}", "$.a", "JSON_MODIFY('{}', '$.b', 1)"): '{"a":{"b":1}}',
        f"SELECT JSON_MODIFY('{{}}', '$.b', 1) a {ONE}": '{"a":{"b":1}}',
    },
    "STRING_ESCAPE": {
        "SELECT STRING_ESCAPE('\\/\"é', 'json')": '\\\\\\/\\"é',
        "SELECT STRING_ESCAPE(CHAR(8) + CHAR(12) + CHAR(13) + CHAR(9), 'json')": "\\b\\f\\r\\t",
        "SELECT STRING_ESCAPE(CHAR(0) + CHAR(30), 'json')": "\\u0000\\u001e",
        "SELECT STRING_ESCAPE(NULL, 'json')": None,
        "SELECT STRING_ESCAPE('a', 'xml')": error(13622),
    },
    "OPENJSON": {
        f"SELECT * FROM OPENJSON({PET}, '$.pet')": [
            ("age", "3.0", 2),
            ("name", "Réx", 1),
            ("toys", '["ball", {"k": 1}]', 4),
            ("vet", None, 0),
        ],
        "SELECT * FROM OPENJSON('[false, {}]')": [("0", "false", 3), ("1", "{}", 5)],
        """SELECT COUNT(*) FROM OPENJSON('{"a": 1, "a": 2, "A": 3}') WHERE [key] = 'a'""": 2,
        f"SELECT * FROM OPENJSON({PET}, '$.none')": [],
        f"SELECT * FROM OPENJSON({PET}, '$.pet.age')": [],
        f"SELECT * FROM OPENJSON({PET}, 'strict $.none')": error(13608),
        f"SELECT * FROM OPENJSON({PET}, 'strict $.pet.age')": error(13611),
        f"SELECT LEN(value) FROM OPENJSON({LONG})": 4001,
        opened('[{"a": 1}, {"A": 2}, 3]', "a INT"): [(1,), (None,), (None,)],
        opened('{"a.b": 1, "a": {"b": 2}}', "[a.b] INT, c INT '$.a.b'"): [(1, 2)],
        opened('{"a": [1]}', "a NVARCHAR(9), b NVARCHAR(MAX) '$.a' AS JSON"): [(None, "[1]")],
        opened("[1, [2]]", "a NVARCHAR(MAX) '$' AS JSON"): [(None,), ("[2]",)],
        opened('{"a": "long"}', "a CHAR(2)"): "lo",
        opened('{"a": "Af8="}', "a BINARY(3)"): b"\1\xff\0",
        opened('{"a": "Af8="}', "a VARBINARY(1)"): error(13613),
        opened('{"a": "*"}', "a VARBINARY(9)"): error(13612),
        opened('{"a": "x"}', "a INT"): error(245),
        opened('{"a": [1]}', "a INT 'strict $.a'"): error(13624),
        opened("[1]", "a INT 'strict $.a'"): error(13608),
        opened("{}", "a NVARCHAR(9) AS JSON"): error(13618),
        opened("{}", "a SQL_VARIANT"): error(13614),
    },
    "FOR JSON": {
        "SELECT 1 [a.b], NULL [a.c], 2 d FOR JSON PATH, ROOT": '{"root":[{"a":{"b":1},"d":2}]}',
        f"SELECT NULL [a.b] {ONE}, INCLUDE_NULL_VALUES": '{"a":{"b":null}}',
        f"SELECT NULL [a.b] {ONE}": "{}",
        f"SELECT CHAR(1) + '/' [a\"] {ONE}": '{"a\\"":"\\u0001\\/"}',
        f"SELECT CAST('01:02' AS TIME(0)) a, CAST('<b/>' AS XML) c {ONE}": (
            '{"a":"01:02:00","c":"<b\\/>"}'
        ),
        f"SELECT CAST('20240309' AS DATETIMEOFFSET(0)) a {ONE}": '{"a":"2024-03-09T00:00:00Z"}',
        f"SELECT CAST(2.50 AS SQL_VARIANT) a, CAST('x' AS SQL_VARIANT) b {ONE}": '{"a":2.50,"b":"x"}',
        f"SELECT CAST(CAST(1 AS BIT) AS SQL_VARIANT) a {ONE}": '{"a":true}',
        "SELECT a [b.c] FROM (VALUES (1)) t(a) FOR JSON AUTO": '[{"b.c":1}]',
        "SELECT p.a, c.b FROM (VALUES (1)) p(a) LEFT JOIN (VALUES (2)) c(b) ON 1 = 0 "
        "FOR JSON AUTO": '[{"a":1,"c":[{}]}]',
        "SELECT 1 a, 2 a FOR JSON PATH": error(13601),
        "SELECT 1 [a..b] FOR JSON PATH": error(13603),
    },
}


@pytest.mark.parametrize("page", PAGES)
def test_page(outcome, page):
    found = {text: outcome(text) for text in PAGES[page]}
    assert [(text[:300], got) for text, got in found.items() if got != PAGES[page][text]] == []

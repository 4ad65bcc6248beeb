"""Types and conversions, with a table for each page of Microsoft's T-SQL reference."""

import pytest


def error(number):
    return "error", number


GUID = "A1B2C3D4-0102-0304-0506-0708090A0B0C"

PAGES = {}

PAGES["integers"] = {
    "CAST(255 AS tinyint)": 255,
    "CAST(256 AS tinyint)": error(220),
    "CAST(-1 AS tinyint)": error(220),
    "CAST(40000 AS smallint)": error(220),
    "CAST(-32768 AS smallint)": -32768,
    "DECLARE @n tinyint = 999": error(220),
    "DECLARE @t TABLE (n smallint); INSERT @t VALUES (70000)": error(220),
    "CAST(CAST(999 AS bigint) AS tinyint)": error(8115),
    "CAST(CAST(200 AS tinyint) + CAST(200 AS tinyint) AS int)": error(8115),
    "CAST(4000000000 AS int)": error(8115),
    "CAST(999.5 AS tinyint)": error(8115),
    "CAST(4e9 AS int)": error(232),
    "CAST(4e19 AS bigint)": error(8115),
    "CAST($4000000000 AS int)": error(237),
    "CAST($40000 AS smallint)": error(220),
    "CAST($400 AS tinyint)": error(232),
    "CAST('256' AS tinyint)": error(244),
    "CAST('-40000' AS smallint)": error(244),
    "CAST('2147483648' AS int)": error(248),
    "CAST('9223372036854775808' AS bigint)": error(8115),
    "CAST('-9223372036854775808' AS bigint)": -(2**63),
    "CAST('seven' AS int)": error(245),
    "CAST('seven' AS bigint)": error(8114),
    "CAST('7.0' AS int)": error(245),
    "CAST('7e1' AS int)": error(245),
    "CAST('7,000' AS int)": error(245),
    "CAST('  +7 ' AS int)": 7,
    "CAST('' AS int)": 0,
    "CAST('-' AS int)": 0,
    "3000000001 / 2": "1500000000.500000",
    "2000000001 / 2": 1000000000,
    "CAST(4321 AS varchar(3))": "*",
    "CAST(4321 AS char(3))": "*  ",
    "CAST(4321 AS nvarchar(3))": error(8115),
    "CAST(CAST(4321 AS bigint) AS varchar(3))": error(8115),
}

PAGES["bit"] = {
    "CAST(-8 AS bit)": 1,
    "CAST(0.001 AS bit)": 1,
    "CAST(0e0 AS bit)": 0,
    "CAST('tRue' AS bit)": 1,
    "CAST('False ' AS bit)": 0,
    "CAST('88888888888' AS bit)": 1,
    "CAST('' AS bit)": 0,
    "CAST('yes' AS bit)": error(245),
    "CAST(CAST(5 AS bit) AS varchar)": "1",
}

PAGES["decimal"] = {
    "CAST(8.5 AS decimal)": "9",
    "CAST(-8.5 AS dec)": "-9",
    "CAST(8 AS numeric(4, 2))": "8.00",
    "CAST(-0.004 AS decimal(3, 2))": "0.00",
    "CAST(99.994 AS decimal(4, 2))": "99.99",
    "CAST(-99.994 AS decimal(4, 2))": "-99.99",
    "CAST(99.995 AS decimal(4, 2))": error(8115),
    "CAST(-99.995 AS decimal(4, 2))": error(8115),
    f"CAST(-{'9' * 38} AS decimal(38))": "-" + "9" * 38,
    "CAST(' -.25 ' AS decimal(3, 1))": "-0.3",
    "CAST('6.' AS decimal(3, 1))": "6.0",
    "CAST('' AS decimal)": error(8114),
    "CAST('6e1' AS decimal)": error(8114),
    "CAST('6,000' AS decimal)": error(8114),
    "CAST('$6' AS decimal)": error(8114),
    "CAST('6' + CHAR(13) AS decimal)": error(8114),
    "CAST('600' AS decimal(2))": error(8115),
    "CAST(3e-20 AS decimal(38, 22))": "0.0000000000000000000300",
    "CAST(61.25 AS varchar(4))": error(8115),
    "CAST(.5 AS varchar)": "0.5",
}

PAGES["money"] = {
    "CAST(6 AS money)": "6.0000",
    "CAST(6.00005 AS money)": "6.0001",
    "CAST('$7,654.3' AS money)": "7654.3000",
    "CAST('7,6,5,4' AS smallmoney)": "7654.0000",
    "CAST('1.2,5' AS money)": "1.2500",
    "CAST('-$7' AS money)": "-7.0000",
    "CAST('$-7' AS money)": "-7.0000",
    "CAST(' $ 7 ' AS money)": "7.0000",
    "CAST(N'€7' AS money)": "7.0000",
    "CAST(N'£.5' AS money)": "0.5000",
    "CAST(N'￥7' AS money)": "7.0000",
    **{f"CAST('{text}' AS money)": "0.0000" for text in ("", "+", "-", "$", ",", ".", "-$.")},
    **{f"CAST('{text}' AS money)": error(235) for text in ("7$", "$$7", "7e1", "-$-7", "1.2.3")},
    "CAST('seven' AS smallmoney)": error(293),
    "CAST(REPLICATE('1', 100) + 'x' AS money)": error(235),
    "CAST(922337203685477.5807 AS money)": "922337203685477.5807",
    "CAST(922337203685477.5808 AS money)": error(8115),
    "CAST(-922337203685477.5808 AS money)": "-922337203685477.5808",
    "CAST(-922337203685477.5809 AS money)": error(8115),
    "CAST(214748.3647 AS smallmoney)": "214748.3647",
    "CAST(214748.3648 AS smallmoney)": error(8115),
    "CAST(-214748.3648 AS smallmoney)": "-214748.3648",
    "CAST(300000 AS smallmoney)": error(220),
    "CAST($300000 AS smallmoney)": error(237),
    "CAST(200000 AS smallmoney) * 2": error(8115),
    "CAST($8765.4321 AS varchar)": "8765.43",
    "CONVERT(varchar, $8765.4351, 1)": "8,765.44",
    "CONVERT(varchar, $8765.4321, 2)": "8765.4321",
    "CONVERT(varchar, $8765.4321, 126)": "8765.4321",
    "CAST($8765 AS varchar(6))": error(234),
    "CAST(CAST(8765 AS smallmoney) AS varchar(6))": error(292),
}

PAGES["float and real"] = {
    "CAST(7.9e0 AS int)": 7,
    "CAST(-7.9e0 AS int)": -7,
    "CAST(16777217 AS real)": 16777216.0,
    "CAST(16777217 AS float(24))": 16777216.0,
    "CAST(16777217 AS float(25))": 16777217.0,
    "CAST(16777217 AS double precision)": 16777217.0,
    "CAST(3.402e38 AS real)": pytest.approx(3.402e38),
    "CAST(4e38 AS real)": error(232),
    "CAST(' -2.5E+2 ' AS float)": -250.0,
    "CAST('2d3' AS float)": 2000.0,
    "CAST('' AS float)": 0.0,
    "CAST('NaN' AS float)": error(8114),
    "CAST('2e' AS float)": error(8114),
    "CAST(654321e0 AS varchar)": "654321",
    "CAST(7654321e0 AS varchar)": "7.65432e+006",
    "CAST(25e-5 AS varchar)": "0.00025",
    "CAST(25e-6 AS varchar)": "2.5e-005",
    "CONVERT(varchar, 25e0, 1)": "2.5000000e+001",
    "CONVERT(varchar, 25e0, 2)": "2.500000000000000e+001",
    "CONVERT(varchar, 25e0, 3)": "2.5000000000000000e+001",
    "CONVERT(varchar, 25e0, 128)": error(60200),
    "CAST(654321e0 AS varchar(3))": error(232),
    "CAST(654321e0 AS nvarchar(3))": error(8115),
}

PAGES["text"] = {
    "DECLARE @v varchar = 'tea'; SELECT @v": "t",
    "DECLARE @v nchar = 'tea'; SELECT @v": "t",
    "LEN(CAST(REPLICATE('x', 50) AS varchar))": 30,
    "DATALENGTH(CAST('x' AS nchar))": 60,
    "CAST('tea' AS char(5))": "tea  ",
    "CAST('teapot' AS character varying(3))": "tea",
    "CAST('teapot' AS national char(4))": "teap",
    "DATALENGTH(CAST('tea' AS national character varying(9)))": 6,
    "DATALENGTH(CAST(N'😀' AS nchar(3)))": 6,
    "DECLARE @v sysname = REPLICATE('x', 200); SELECT LEN(@v)": 128,
}

PAGES["sizes"] = {
    "DECLARE @v varchar(8001)": error(131),
    "DECLARE @v nvarchar(4001)": error(2717),
    "CAST('' AS nvarchar(4001))": error(131),
    "DECLARE @v char(0)": error(1001),
    "DECLARE @v decimal(39)": error(2750),
    "DECLARE @v decimal(3, 4)": error(192),
    "DECLARE @v float(54)": error(2750),
    "DECLARE @v time(8)": error(1002),
    "DECLARE @v int(4)": error(2716),
    "CAST(1 AS int(4))": error(291),
}

PAGES["binary"] = {
    "CAST(66051 AS binary(4))": b"\0\1\2\3",
    "CAST(66051 AS binary(2))": b"\2\3",
    "CAST(66051 AS binary(6))": b"\0\0\0\1\2\3",
    "CAST(66051 AS varbinary(6))": b"\0\1\2\3",
    "CAST(CAST(-2 AS smallint) AS varbinary(max))": b"\xff\xfe",
    "CAST('ab' AS binary(4))": b"ab\0\0",
    "CAST(N'ab' AS varbinary(3))": b"a\0b",
    "CAST(0x0102 AS binary(3))": b"\1\2\0",
    "CAST(0xFF AS int)": 255,
    "CAST(0x01FFFFFFFF AS int)": -1,
    "CAST(0x AS int)": 0,
    "0x0102 + 1": 259,
    "CAST(CAST(0x62 AS nvarchar) AS varbinary)": b"b\0",
    "CAST(2.58 AS varbinary)": bytes.fromhex("0302000102010000"),
    "CAST(-2.58 AS varbinary)": bytes.fromhex("0302000002010000"),
    "CAST(CAST(-2.58 AS varbinary) AS decimal(9, 4))": "-2.5800",
    f"CAST(CAST({'7' * 38} AS varbinary) AS decimal(38))": "7" * 38,
    "CAST(0x01 AS decimal)": error(8114),
    "CAST($0.0258 AS varbinary)": bytes.fromhex("0000000000000102"),
    "CAST(CAST(-0.0001 AS smallmoney) AS varbinary)": b"\xff" * 4,
    "CAST(0x0102 AS money)": "0.0258",
    "CAST(CAST(-$5.5 AS binary(8)) AS money)": "-5.5000",
    "CAST(2e0 AS varbinary)": bytes.fromhex("4000000000000000"),
    "CAST(0x01 AS float)": error(529),
    "DECLARE @b varbinary(9) = 'ab'": error(257),
}

PAGES["binary styles"] = {
    "CONVERT(varchar, 0x746561, 0)": "tea",
    "CONVERT(varchar, 0xA1b2, 1)": "0xA1B2",
    "CONVERT(varchar, 0xA1b2, 2)": "A1B2",
    "CONVERT(varchar(5), 0xA1B2, 1)": "0xA1",
    "CONVERT(char(3), 0xA1B2, 2)": "A1 ",
    "CONVERT(char(6), 0xA1B2, 2)": "A1B2  ",
    "CONVERT(varchar, 0xA1, 3)": error(9809),
    "CONVERT(varbinary, '0xa1B2', 1)": b"\xa1\xb2",
    "CONVERT(binary(3), 'a1B2', 2)": b"\xa1\xb2\0",
    "CONVERT(binary(1), 'a1B2', 2)": b"\xa1",
    "CONVERT(varbinary, 'a1B2', 1)": error(8114),
    "CONVERT(varbinary, '0xa1', 2)": error(8114),
    "CONVERT(varbinary, 'a1B', 2)": error(8114),
    "CONVERT(varbinary, 'a1 B2', 2)": error(8114),
    "CONVERT(varbinary, N'éé', 2)": error(8114),
    "CONVERT(varbinary, 'a1', 3)": error(9809),
}

PAGES["uniqueidentifier"] = {
    f"CAST('{GUID.lower()}' AS uniqueidentifier)": GUID,
    f"CAST('{{{GUID}}}' AS uniqueidentifier)": GUID,
    f"CAST('{GUID} and more' AS uniqueidentifier)": GUID,
    f"CAST('{GUID[:-1]}' AS uniqueidentifier)": error(8169),
    f"CAST('{GUID.replace('-', '')}' AS uniqueidentifier)": error(8169),
    "CAST(0xD4C3B2A10201040305060708090A0B0C AS uniqueidentifier)": GUID,
    f"CAST(CAST('{GUID}' AS uniqueidentifier) AS binary(4))": b"\xd4\xc3\xb2\xa1",
    "CAST(NEWID() AS varchar)": error(8170),
    "CAST(NEWID() AS char(35))": error(8170),
    "CAST(NEWID() AS nvarchar(35))": error(8115),
    "CAST(NEWID() AS int)": error(529),
    "DECLARE @g uniqueidentifier = 5": error(206),
}

PAGES["sql_variant"] = {
    "DECLARE @v sql_variant = 2.50; SELECT @v": "2.50",
    "DECLARE @v sql_variant = '12'; SELECT CAST(@v AS int) + 1": 13,
    "DECLARE @v sql_variant = 12; DECLARE @n int = @v": error(257),
    "DECLARE @v sql_variant = 12; SELECT @v + 1": error(257),
    "DECLARE @v sql_variant = 12; SELECT CAST(@v AS date)": error(529),
    "DECLARE @v sql_variant = 12; SELECT CAST(@v AS xml)": error(529),
    "DECLARE @v sql_variant = 'x'; SELECT TRY_CAST(@v AS int)": None,
    "DECLARE @v sql_variant = CAST('<a/>' AS xml)": error(206),
    "DECLARE @v sql_variant = 12; SELECT IIF(@v = 12.0, 1, 0)": 1,
    "DECLARE @v sql_variant = 12; SELECT IIF(@v > '99', 1, 0)": 1,
    "DECLARE @v sql_variant = 12; SELECT IIF(@v < 1e0, 1, 0)": 1,
    "CONVERT(varchar, CAST(CAST('20410709' AS date) AS sql_variant), 104)": "09.07.2041",
}

PAGES["constants"] = {
    "'it''s'": "it's",
    "0xabc": b"\x0a\xbc",
    "DATALENGTH(0x)": 0,
    "007.50": "7.50",
    "25E-1": 2.5,
    "$3": "3.0000",
    "-$3.25": "-3.2500",
    "DATALENGTH(2147483647)": 4,
}

PAGES["precedence"] = {
    "'4' + 5": 9,
    "'4' + '5'": "45",
    "'4.25' + 1.00": "5.25",
    "1 + $1": "2.0000",
    "$1 + 1.00000": "2.00000",
    "1.5 + 1e0": 2.5,
    "COALESCE(1, 2.50)": "1.00",
    "COALESCE('x', 1)": error(245),
    "COALESCE(0x61, 'b')": "a",
    "COALESCE(1, GETDATE())": "1900-01-02 00:00:00.000",
    "COALESCE(CAST('20410709' AS date), GETDATE())": "2041-07-09 00:00:00.000",
    "DECLARE @v varchar(6000) = REPLICATE('x', 6000); SELECT LEN(COALESCE(@v, N'y') + N'z')": 6001,
    "CAST('20410709' AS date) + 1": error(206),
    "SYSDATETIME() - 1": error(206),
    "IIF(CAST('10:00' AS time) = 0, 1, 0)": error(206),
}

PAGES["CAST, CONVERT and their TRY forms"] = {
    "CAST(7.99 AS int)": 7,
    "CAST(-7.99 AS int)": -7,
    "CAST($7.5 AS int)": 8,
    "CAST(-$7.5 AS int)": -8,
    "CAST($7.55 AS decimal(3, 1))": "7.6",
    "CAST(7.75e0 AS decimal(3, 1))": "7.8",
    "CAST(NULL AS int)": None,
    "CAST(7 AS xml)": error(529),
    "CAST(7 AS date)": error(529),
    "TRY_CAST(7 AS xml)": error(529),
    "TRY_CONVERT(date, 7)": error(529),
    "TRY_CAST('x' AS float)": None,
    "TRY_CAST(300 AS tinyint)": None,
    "TRY_CAST('3000000000' AS int)": None,
    "TRY_CAST('x' AS money)": None,
    "TRY_CAST('x' AS uniqueidentifier)": None,
    "TRY_CAST(NEWID() AS char(5))": None,
    "TRY_CAST('teapot' AS char(3))": "tea",
    "TRY_CONVERT(varbinary, 'xyz', 2)": None,
    "TRY_CAST(1 / 0 AS int)": error(8134),
}


@pytest.mark.parametrize("page", PAGES)
def test_a_page_holds(outcome, page):
    expected = PAGES[page]
    found = {
        sql: outcome(sql if sql.startswith("DECLARE") else f"SELECT {sql}") for sql in expected
    }
    assert {sql: got for sql, got in found.items() if got != expected[sql]} == {}

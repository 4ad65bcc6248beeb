"""Operators and the functions of choice, by their pages in Microsoft's reference."""

import pytest

from support.expression_tables import mismatches

AI, CS = "COLLATE Latin1_General_CI_AI", "COLLATE Latin1_General_CS_AS"
SOME = "(SELECT v FROM (VALUES (2), (10)) t(v))"
WITH_NULL = "(SELECT v FROM (VALUES (2), (NULL)) t(v))"
NONE = "(SELECT 1 WHERE 1 = 0)"
VARIANTS = """FROM (VALUES (CAST(10 AS SQL_VARIANT)), (CAST(9.5 AS SQL_VARIANT)),
    (CAST('z' AS SQL_VARIANT)), (CAST(1e0 AS SQL_VARIANT))) t(v)""".replace("\n", "")
PAIRS = "FROM (VALUES (1, 'a', 'A'), (2, 'a', NULL), (3, NULL, NULL), (4, 'a', 'b')) t(id, x, y)"

PAGES = {
    "integers": """
        -7 / 2 -> -3
        -7 % 2 -> -1
        7 % -2 -> 1
        7 / 0 -> error 8134
        7 % 0 -> error 8134
        2147483647 + 1 -> error 8115
        2147483648 / 2 -> '1073741824.000000'
        -2147483648 -> type int
        -2147483648 / 3 -> -715827882
        -2147483648 - 1 -> error 8115
        -2147483648 / -1 -> error 8115
        0 -2147483648 -> '-2147483648'
        CAST(200 AS TINYINT) + CAST(100 AS TINYINT) -> error 8115
        CAST(200 AS TINYINT) + 100 -> 300
        -CAST(200 AS TINYINT) -> type smallint
        '4' + 5 -> 9
        '4.5' + 5 -> error 245
        2 + 3 * 4 - 1 -> 13
        NULL + 1 -> None
    """,
    "precision and scale": """
        1.5 + 10.25 -> type decimal(5,2)
        1.5 * 10.25 -> type decimal(7,3)
        1.5 / 10.25 -> type decimal(9,6)
        10.25 % 1.5 -> type decimal(3,2)
        -10.25 % 1.5 -> '-1.25'
        2.0 / 3 -> '0.666666'
        2.0 / CAST(3 AS INT) -> '0.666666666666'
        1.5 / 0 -> error 8134
        1.5 * $2 -> type decimal(22,5)
        '1.26' + 1.5 -> '2.8'
        CAST(1 AS DECIMAL(38,4)) + CAST(1 AS DECIMAL(38,9)) -> type decimal(38,4)
        CAST(1 AS DECIMAL(25,15)) * CAST(1 AS DECIMAL(25,15)) -> type decimal(38,17)
        CAST(0.0000017 AS DECIMAL(32,8)) * CAST(1 AS DECIMAL(32,8)) -> '0.000002'
        CAST(1 AS DECIMAL(36,2)) * CAST(1 AS DECIMAL(36,2)) -> type decimal(38,4)
        CAST(1 AS DECIMAL(38,2)) / CAST(3 AS DECIMAL(38,2)) -> '0.333333'
        1.5 + 1e0 -> type float
        CAST(1 AS REAL) * 2 -> type real
        CAST(0.1 AS REAL) * 3 = CAST(CAST(0.1 AS REAL) * 3e0 AS REAL) -> true
        CAST(3e38 AS REAL) * 2 -> error 8115
        1e308 * 10 -> error 8115
        1e0 / 0 -> error 8134
        5e0 % 2 -> error 402
        -0e0 -> 0.0
    """,
    "money": """
        $2 / 3 -> '0.6666'
        -$2 / $3 -> '-0.6666'
        $0.0125 * $0.5 -> '0.0063'
        $5.5 % 2 -> '1.5000'
        $1 + '2.25' -> '3.2500'
        $1 * 2 -> type money
        $1 * 2e0 -> type float
        CAST(1 AS SMALLMONEY) * 2 -> type smallmoney
        CAST(1 AS SMALLMONEY) + $2 -> type money
        $922337203685477 + $0.5807 -> '922337203685477.5807'
        $922337203685477 + $0.5808 -> error 8115
        CAST(200000 AS SMALLMONEY) * 2 -> error 8115
    """,
    "bitwise": """
        12 & 10 -> 8
        12 | 10 -> 14
        12 ^ 10 -> 6
        ~12 -> -13
        ~CAST(12 AS TINYINT) -> 243
        ~CAST(1 AS BIT) -> 0
        CAST(1 AS BIT) & CAST(1 AS BIT) -> type bit
        0x0F & 60 -> 12
        1 | 2 + 4 & 5 -> 5
        0x0F & 0x01 -> error 402
        1.0 & 1 -> error 402
    """,
    "joining, and dates": f"""
        'a' + NULL -> None
        'ab' + N'c' -> type nvarchar(3)
        CHAR(13) + CHAR(10) -> type char(2)
        CAST('a' AS CHAR(3)) + 'b' -> 'a  b'
        0x01 + 0x0203 -> b'\\x01\\x02\\x03'
        LEN(REPLICATE('a', 5000) + REPLICATE('b', 5000)) -> 8000
        'a' + 0x62 -> error 402
        'a' + NEWID() -> error 402
        'a' + 'B' {CS} = 'ab' -> false
        CAST('2031-01-31' AS DATETIME) + 1.5 -> '2031-02-01 12:00:00.000'
        CAST('2031-01-31' AS DATE) + 1 -> error 206
        CAST('2031-01-31' AS DATE) + GETDATE() -> error 402
        SYSDATETIME() - SYSDATETIME() -> error 8117
    """,
    "comparisons, IN and BETWEEN": """
        'a' = 'A  ' -> true
        '10' > 9 -> true
        '10' > '9' -> false
        1.10 = 1.1 -> true
        2 !< 2 -> true
        NULL = NULL -> unknown
        1 IN (2, NULL) -> unknown
        1 IN ('1', NULL) -> true
        1 NOT IN (2, NULL) -> unknown
        2 BETWEEN 3 AND 1 -> false
        2 BETWEEN 3 AND NULL -> false
        2 BETWEEN 1 AND NULL -> unknown
        'B' BETWEEN 'a' AND 'c' -> true
    """,
    "IS DISTINCT FROM": f"""
        NULL IS DISTINCT FROM NULL -> false
        1 IS DISTINCT FROM NULL -> true
        1 IS DISTINCT FROM 1.0 -> false
        'a' IS NOT DISTINCT FROM 'A ' -> true
        NULL IS NOT DISTINCT FROM CAST('a' AS VARCHAR(MAX)) -> false
        SELECT id {PAIRS} WHERE x IS NOT DISTINCT FROM y -> [1, 3]
        SELECT id {PAIRS} WHERE x IS DISTINCT FROM y -> [2, 4]
    """,
    "ALL, ANY and SOME": f"""
        11 > ALL {SOME} -> true
        10 > ALL {SOME} -> false
        10 >= ALL {SOME} -> true
        2.5 > ANY {SOME} -> true
        9.5 < SOME {SOME} -> true
        2 = ANY {SOME} -> true
        2 = ALL {SOME} -> false
        2 <> ANY {SOME} -> true
        3 <> ALL {SOME} -> true
        2 = ALL (SELECT 2) -> true
        3 > ALL {WITH_NULL} -> unknown
        1 > ALL {WITH_NULL} -> false
        3 > ANY {WITH_NULL} -> true
        1 > ANY {WITH_NULL} -> unknown
        NULL > ALL {NONE} -> true
        NULL > ANY {NONE} -> false
        NULL > ANY {SOME} -> unknown
        0x03 > ALL (SELECT 0x02) -> true
        SELECT id {PAIRS} WHERE 3 > ALL (SELECT t.id) -> [1, 2]
        SELECT x {PAIRS} GROUP BY x HAVING COUNT(*) > ALL (SELECT 2) -> 'a'
    """,
    "CASE, IIF and CHOOSE": """
        CASE WHEN 1 = 0 THEN 1 END -> None
        CASE NULL WHEN NULL THEN 1 ELSE 2 END -> 2
        CASE WHEN 1 = 1 THEN 1 ELSE 1 / 0 END -> 1
        CASE WHEN 1 = 1 THEN 1 ELSE 0.25 END -> '1.00'
        CASE WHEN 1 = 1 THEN 'x' ELSE 0 END -> error 245
        CASE WHEN 1 = 1 THEN NULL END -> error 8133
        IIF(1 = 1, NULL, NULL) -> error 8133
        IIF(1 = NULL, 'a', N'bcd') -> type nvarchar(3)
        CHOOSE(2.9, 'a', 'b', 'c') -> 'b'
        CHOOSE('1', 'a', 'b') -> 'a'
        CHOOSE(0, 'a', 'b') -> None
        CHOOSE(1, 4, 0.5) -> '4.0'
    """,
    "ISNULL, COALESCE and NULLIF": """
        ISNULL(CAST(NULL AS CHAR(2)), 'long') -> 'lo'
        ISNULL(CAST(NULL AS INT), 2.9) -> 2
        ISNULL(NULL, 'long') -> 'long'
        ISNULL(NULL, NULL) -> type int
        COALESCE(CAST(NULL AS CHAR(2)), 'long') -> 'long'
        COALESCE(NULL, 2, 2.9) -> '2.0'
        COALESCE(NULL, NULL) -> error 4127
        NULLIF('a', 'A ') -> None
        NULLIF(2, 2.5) -> 2
        NULLIF(2, NULL) -> 2
        NULLIF(NULL, 2) -> error 4151
    """,
    "GREATEST and LEAST": """
        GREATEST(2, 10.5, '7') -> '10.5'
        GREATEST(NULL, 2) -> 2
        GREATEST(CAST(NULL AS INT)) -> None
        GREATEST('a', 'B') -> 'B'
        GREATEST('a', 'B' COLLATE Latin1_General_BIN) -> 'a'
        LEAST(9.5, 10.5) -> '9.5'
        LEAST(0x02, 0x0103) -> b'\\x01\\x03'
        LEAST(CAST('2031-01-02' AS DATE), '2030-05-06') -> '2030-05-06'
        LEAST(CAST('a' AS VARCHAR(MAX)), 'b') -> type varchar(8000)
        LEAST(REPLICATE(CAST('a' AS VARCHAR(MAX)), 8001), 'b') -> error 8152
        LEAST(CAST('<a/>' AS XML), 'b') -> error 8116
    """,
    "collation precedence": f"""
        N'é' = 'E' {AI} -> true
        CAST('a' {CS} AS NVARCHAR(5)) = 'A' -> false
        TRY_CAST('a' {CS} AS NVARCHAR(5)) = 'A' -> false
        'a' IN ('A', 'b' {CS}) -> false
        IIF(1 = 1, 'a', 'b' {CS}) = 'A' -> false
        COALESCE('a', 'b' {CS}) = 'A' -> false
        SELECT 1 WHERE 'a' {CS} = 'a' {AI} -> error 468
        1 {CS} -> error 447
        DECLARE @t TABLE (c CHAR(1) {CS}) INSERT @t VALUES ('a') SELECT COUNT(*) FROM @t WHERE c LIKE 'A' -> 0
        DECLARE @t TABLE (c CHAR(1) {CS}) INSERT @t VALUES ('a') SELECT CHARINDEX('A' {AI}, c) FROM @t -> 1
    """,
    "sql_variant": f"""
        SQL_VARIANT_PROPERTY(7, 'BaseType') -> 'int'
        SQL_VARIANT_PROPERTY(7, 'Precision') -> 10
        SQL_VARIANT_PROPERTY(7, 'TotalBytes') -> 6
        SQL_VARIANT_PROPERTY(7, 'Collation') -> None
        SQL_VARIANT_PROPERTY(7, 'Colour') -> None
        SQL_VARIANT_PROPERTY(NULL, 'BaseType') -> None
        SQL_VARIANT_PROPERTY(7.25, 'precision') -> 3
        SQL_VARIANT_PROPERTY(7.25, 'Scale') -> 2
        SQL_VARIANT_PROPERTY($7, 'Scale') -> 4
        SQL_VARIANT_PROPERTY(7e0, 'Precision') -> 53
        SQL_VARIANT_PROPERTY(GETDATE(), 'Precision') -> 23
        SQL_VARIANT_PROPERTY(CAST('a' AS NVARCHAR(30)), 'MaxLength') -> 60
        SQL_VARIANT_PROPERTY('abc', 'TotalBytes') -> 11
        SQL_VARIANT_PROPERTY('abc', 'Precision') -> 0
        SQL_VARIANT_PROPERTY(7, 'BaseType') = 'INT' -> true
        DATALENGTH(CAST(N'abc' AS SQL_VARIANT)) -> 6
        DATALENGTH(CAST(7 AS SQL_VARIANT)) -> 4
        ISNULL(CAST(NULL AS SQL_VARIANT), 7) -> 7
        COALESCE(NULL, 'a', CAST(7 AS SQL_VARIANT)) -> 'a'
        SQL_VARIANT_PROPERTY(IIF(1 = 1, $1, CAST(7 AS SQL_VARIANT)), 'BaseType') -> 'money'
        NULLIF(CAST(7 AS SQL_VARIANT), 7.0) -> None
        CAST(7 AS SQL_VARIANT) = '7' -> false
        SELECT MIN(v), MAX(v) {VARIANTS} -> [('z', 1.0)]
        SELECT v {VARIANTS} ORDER BY v -> ['z', '9.5', 10, 1.0]
    """,
    "the style of CONVERT": """
        DECLARE @s INT = 112 SELECT CONVERT(CHAR(8), CAST('2031-02-03' AS DATE), @s) -> '20310203'
        SELECT CONVERT(VARCHAR(9), 0x41, s) FROM (VALUES (0), (1), (NULL)) t(s) -> ['A', '0x41', None]
        TRY_CONVERT(DATE, '31/31/2031', 100 + 3) -> None
        CONVERT(DATE, '31/31/2031', 100 + 3) -> error 241
        CONVERT(DATE, '2031-02-03', '23') -> error 8116
    """,
    "AT TIME ZONE": """
        CAST('2021-07-01 09:00' AS DATETIME) AT TIME ZONE 'UTC' -> '2021-07-01 09:00:00.000 +00:00'
        CAST('2021-07-01' AS DATETIME2(2)) AT TIME ZONE 'utc' -> type datetimeoffset(2)
        CAST('2021-07-01 09:00' AS DATETIME2(0)) AT TIME ZONE 'Asia/Kolkata' -> '2021-07-01 09:00:00 +05:30'
        CAST('2021-07-01 02:00' AS DATETIME2(0)) AT TIME ZONE 'UTC' AT TIME ZONE 'Eastern Standard Time' -> '2021-06-30 22:00:00 -04:00'
        CAST('2021-03-14 02:30' AS DATETIME2(0)) AT TIME ZONE 'America/New_York' -> '2021-03-14 03:30:00 -04:00'
        CAST('2021-11-07 01:30' AS DATETIME2(0)) AT TIME ZONE 'America/New_York' -> '2021-11-07 01:30:00 -04:00'
        CAST('2021-11-07 02:00' AS DATETIME2(0)) AT TIME ZONE 'America/New_York' -> '2021-11-07 02:00:00 -05:00'
        CAST('9999-12-31 23:00' AS DATETIME2(0)) AT TIME ZONE 'Asia/Tokyo' -> '9999-12-31 23:00:00 +09:00'
        GETDATE() AT TIME ZONE NULL -> None
        GETDATE() AT TIME ZONE 'Atlantis Standard Time' -> error 60200
        GETDATE() AT TIME ZONE 'Europe' -> error 60200
        '2021-07-01' AT TIME ZONE 'UTC' -> error 8116
    """,
}


@pytest.mark.parametrize("page", PAGES)
def test_expressions_give_what_the_reference_says(outcome, page):
    assert not (wrong := mismatches(outcome, PAGES[page])), wrong

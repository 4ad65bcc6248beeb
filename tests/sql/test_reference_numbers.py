"""Mathematical, aggregate and window functions, by their pages in Microsoft's reference."""

import pytest

from support.expression_tables import mismatches

PAGES = {
    "ROUND": """
        ROUND(2.345, 2) -> '2.350'
        ROUND(-2.345, 2) -> '-2.350'
        ROUND(2.349, 2, 7) -> '2.340'
        ROUND(2.345, 2) -> type decimal(4,3)
        ROUND(9.5, 0) -> error 8115
        ROUND(612.5, -3) -> error 8115
        ROUND(612.5, -4) -> '0.0'
        ROUND(1250, -2) -> 1300
        ROUND(1250, -2000000000) -> 0
        ROUND(2147483647, -1) -> error 8115
        ROUND(2.5e0, 0) -> 3.0
        ROUND(1.005e0, 2) -> 1.0
        ROUND(-0.2e0, 0) -> 0.0
        ROUND(1e300, 2) -> 1e300
        ROUND(1.26e-60, 61) -> 1.3e-60
        ROUND($2.345, 2) -> '2.3500'
        ROUND('2.5', 0) -> 3.0
        ROUND(2.5, NULL) -> None
        ROUND(CAST(1 AS TINYINT), 0) -> type int
        ROUND(CAST(1 AS SMALLMONEY), 0) -> type money
        ROUND(CAST(1 AS REAL), 0) -> type float
    """,
    "ABS, SIGN, FLOOR and CEILING": """
        ABS(-3.10) -> '3.10'
        ABS(-2147483648) -> error 8115
        ABS(CAST(-32768 AS SMALLINT)) -> 32768
        ABS(CAST(1 AS BIT)) -> type float
        ABS(-99999999999999999999999999999999999999) -> '99999999999999999999999999999999999999'
        SIGN(-3.10) -> '-1.00'
        SIGN(-3.10) -> type decimal(3,2)
        SIGN(0.5) -> '1.0'
        SIGN(-$4) -> '-1.0000'
        SIGN(CAST(4 AS REAL)) -> type float
        FLOOR(-3.1) -> '-4'
        FLOOR(-3.1) -> type decimal(2,0)
        FLOOR($3.9) -> '3.0000'
        FLOOR(1e200) -> 1e200
        CEILING($-3.9) -> '-3.0000'
        CEILING(9.1) -> '10'
        CEILING(-0.1) -> '0'
        CEILING(-0.1e0) -> 0.0
        CEILING(7 / 2) -> 3
        CEILING($922337203685477.1) -> error 8115
    """,
    "POWER": """
        POWER(3, 4) -> 81
        POWER(3, -1) -> 0
        POWER(10, 0.5) -> 3
        POWER(0, 0) -> 1
        POWER(1.5, 2) -> '2.3'
        POWER(2.0, 20) -> '1048576.0'
        POWER(1.50, 2) -> type decimal(38,2)
        POWER(2, 31) -> error 232
        POWER(-2, 31) -> -2147483648
        POWER(CAST(2 AS BIGINT), 40) -> 1099511627776
        POWER(CAST(2 AS BIGINT), 63) -> error 8115
        POWER(-8e0, 0.5) -> error 3623
        POWER(10e0, 400) -> error 8115
        POWER('3', 2) -> 9.0
        POWER(CAST(3 AS SMALLMONEY), 20) -> '3486784401.0000'
    """,
    "functions of floats": """
        SQRT(6.25) -> 2.5
        SQRT(-1) -> error 3623
        SQUARE(3) -> 9.0
        SQUARE(1e200) -> error 8115
        EXP(0) -> 1.0
        EXP(1000) -> error 8115
        LOG(16, 4) -> 2.0
        LOG(0) -> error 3623
        LOG(5, 1) -> error 3623
        LOG10(1000) -> 3.0
        SIN(PI() / 2) -> 1.0
        COS(0) -> 1.0
        ROUND(TAN(PI() / 4), 9) -> 1.0
        ROUND(COT(PI() / 4), 9) -> 1.0
        COT(0) -> error 3623
        ASIN(1) * 2 = PI() -> true
        ACOS(-1) = PI() -> true
        ACOS(1.5) -> error 3623
        ATAN(1) * 4 = PI() -> true
        ATN2(1, 0) * 2 = PI() -> true
        DEGREES(PI()) -> 180.0
        DEGREES(1) -> 57
        RADIANS(180) -> 3
        RADIANS(180.0) -> '3.141592653589793116'
    """,
}

ROWS = """FROM (VALUES
    (1, 'x', 10, 1.25, $1), (2, 'x', NULL, -0.50, $0), (3, 'Y', 20, NULL, $1), (4, 'y', 20, 1.25, NULL)
) t(id, tag, n, d, m)"""

OVER_ROWS = {
    "SUM, AVG, COUNT, MIN and MAX": """
        SUM(n) -> 50
        SUM(DISTINCT n) -> 30
        SUM(2147483647) -> error 8115
        SUM(1e308) -> error 8115
        SUM($240000000000000) -> error 8115
        SUM(CAST(n AS TINYINT)) -> type int
        SUM(d) -> type decimal(38,2)
        SUM(CAST(200000 AS SMALLMONEY)) -> '800000.0000'
        SUM(CAST(n AS REAL)) -> type float
        SUM(tag) -> error 8117
        SUM(NULL) -> error 8117
        AVG(n) -> 16
        AVG(-n) -> -16
        AVG(d) -> '0.666666'
        AVG(DISTINCT d) -> '0.375000'
        AVG(m) -> '0.6666'
        COUNT(n) -> 3
        COUNT(DISTINCT *) -> error 102
        COUNT(DISTINCT tag) -> 2
        COUNT(DISTINCT d) -> 2
        COUNT_BIG(*) -> type bigint
        MIN(d) -> '-0.50'
        MAX(tag COLLATE Latin1_General_CS_AS) -> 'Y'
        MAX(tag COLLATE Latin1_General_BIN) -> 'y'
        MAX(CAST(n AS BIT)) -> error 8117
        MAX(SUM(n)) -> error 130
        SUM(n) WITHIN GROUP (ORDER BY id) -> error 10757
    """,
    "STDEV and VAR": """
        VARP(id) -> 1.25
        VAR(DISTINCT n) -> 50.0
        STDEVP(DISTINCT n) -> 5.0
        ROUND(STDEV(id), 4) -> 1.291
        STDEV(DISTINCT 4) -> None
        STDEVP(DISTINCT 4) -> 0.0
        VAR(id) OVER (ORDER BY id ROWS 2 PRECEDING) -> [None, 0.5, 1.0, 1.0]
        VAR(tag) -> error 8117
    """,
    "OVER": """
        SUM(n) OVER (ORDER BY tag) -> [10, 10, 50, 50]
        SUM(n) OVER (ORDER BY tag, id ROWS UNBOUNDED PRECEDING) -> [10, 10, 30, 50]
        SUM(id) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) -> [3, 6, 9, 7]
        SUM(id) OVER (ORDER BY id ROWS BETWEEN 1 FOLLOWING AND 2 FOLLOWING) -> [5, 7, 4, None]
        COUNT(*) OVER (ORDER BY tag RANGE CURRENT ROW) -> [2, 2, 2, 2]
        COUNT(*) OVER (ORDER BY tag RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) -> [4, 4, 2, 2]
        MAX(id * 4.5) OVER (ORDER BY id ROWS 1 PRECEDING) -> ['4.5', '9.0', '13.5', '18.0']
        SUM(d) OVER (ORDER BY id) -> ['1.25', '0.75', '0.75', '2.00']
        SUM(d) OVER (ORDER BY id ROWS CURRENT ROW) -> ['1.25', '-0.50', None, '1.25']
        SUM(d) OVER () -> type decimal(38,2)
        AVG(d) OVER (PARTITION BY tag) -> ['0.375000', '0.375000', '1.250000', '1.250000']
        AVG(m) OVER (ORDER BY id) -> ['1.0000', '0.5000', '0.6666', '0.6666']
        TOP 1 SUM(-9999999999999999999999999999.99) OVER () -> '-39999999999999999999999999999.96'
        SUM(SUM(n)) OVER () -> 50
        SUM(n) OVER (ORDER BY id RANGE 1 PRECEDING) -> error 4194
        SUM(n) OVER (ORDER BY id ROWS BETWEEN 1 FOLLOWING AND 1 PRECEDING) -> error 4193
        SUM(n) OVER (ORDER BY id ROWS UNBOUNDED FOLLOWING) -> error 102
        SUM(n) OVER (ROWS 1 PRECEDING) -> error 102
        COUNT(DISTINCT n) OVER () -> error 10759
        SUM(RANK() OVER (ORDER BY id)) -> error 4109
        SUM(RANK() OVER (ORDER BY id)) OVER () -> error 4109
        SELECT 1 WHERE RANK() OVER (ORDER BY (SELECT 1)) = 1 -> error 4108
    """,
    "ranks and neighbours": """
        RANK() OVER (ORDER BY tag) -> [1, 1, 3, 3]
        DENSE_RANK() OVER (ORDER BY tag) -> [1, 1, 2, 2]
        ROW_NUMBER() OVER (ORDER BY id) -> type bigint
        ROW_NUMBER() OVER (PARTITION BY tag) -> error 4112
        ROW_NUMBER() OVER (ORDER BY id ROWS 1 PRECEDING) -> error 10752
        CUME_DIST() OVER (ORDER BY tag) -> [0.5, 0.5, 1.0, 1.0]
        PERCENT_RANK() OVER (PARTITION BY tag ORDER BY id) -> [0.0, 1.0, 0.0, 1.0]
        NTILE(3) OVER (ORDER BY id) -> [1, 1, 2, 3]
        NTILE(0) OVER (ORDER BY id) -> error 4116
        LAG(n) OVER (ORDER BY id) -> [None, 10, None, 20]
        LAG(n, 2.0, 7.9) OVER (ORDER BY id) -> [7, 7, 10, None]
        LAG(n, -1) OVER (ORDER BY id) -> error 8730
        LEAD(d, 0) OVER (ORDER BY id) -> ['1.25', '-0.50', None, '1.25']
        LEAD(id, id, 0) OVER (ORDER BY id) -> [2, 4, 0, 0]
        LEAD(n) IGNORE NULLS OVER (ORDER BY id) -> error 60200
        FIRST_VALUE(id) OVER (ORDER BY id ROWS 1 PRECEDING) -> [1, 1, 2, 3]
        LAST_VALUE(id) OVER (ORDER BY id) -> [1, 2, 3, 4]
        LAST_VALUE(id) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) -> [4, 4, 4, 4]
    """,
}


@pytest.mark.parametrize("page", OVER_ROWS)
def test_functions_over_rows_give_what_the_reference_says(outcome, page):
    assert not (wrong := mismatches(outcome, OVER_ROWS[page], ROWS)), wrong


@pytest.mark.parametrize("page", PAGES)
def test_expressions_give_what_the_reference_says(outcome, page):
    assert not (wrong := mismatches(outcome, PAGES[page])), wrong

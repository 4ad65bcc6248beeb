"""The functions of text, by their pages in Microsoft's reference."""

import pytest

from support.expression_tables import mismatches

AI, CS = "COLLATE Latin1_General_CI_AI", "COLLATE Latin1_General_CS_AS"
CS_AI, BIN = "COLLATE Latin1_General_CS_AI", "COLLATE Latin1_General_BIN2"
LONG = "CAST('kiwi' AS VARCHAR(MAX))"

PAGES = {
    "LEN and DATALENGTH": f"""
        LEN('  fig  ') -> 5
        LEN(N'a🍐') -> 3
        LEN(-12.50) -> 6
        LEN(NULL) -> None
        LEN(0x410020) -> 2
        LEN('fig') -> type int
        LEN({LONG}) -> type bigint
        DATALENGTH({LONG}) -> type bigint
        DATALENGTH(N'fig ') -> 8
        DATALENGTH(CAST('a' AS CHAR(7))) -> 7
        DATALENGTH(CAST(1 AS SMALLMONEY)) -> 4
        DATALENGTH(CAST(1 AS SMALLDATETIME)) -> 4
        DATALENGTH(GETDATE()) -> 8
        DATALENGTH(SYSDATETIMEOFFSET()) -> 10
        DATALENGTH(CAST('1:00' AS TIME(3))) -> 4
        DATALENGTH(NULL) -> None
    """,
    "LEFT, RIGHT and SUBSTRING": f"""
        LEFT('quince', 40) -> 'quince'
        LEFT(98765, 2) -> '98'
        LEFT('quince', -1) -> error 536
        DECLARE @n INT = -1 SELECT LEFT('quince', @n) -> error 537
        DECLARE @n INT = -1 SELECT RIGHT('quince', @n) -> error 536
        DECLARE @n INT = -1 SELECT SUBSTRING('quince', 1, @n) -> error 537
        LEFT('quince', 2) -> type varchar(2)
        RIGHT(N'quince', 20) -> type nvarchar(6)
        RIGHT('quince', 0) -> ''
        RIGHT('quince ', 2) -> 'e '
        SUBSTRING('quince', -1, 4) -> 'qu'
        SUBSTRING('quince', -9, 4) -> ''
        SUBSTRING('quince', 9, 4) -> ''
        SUBSTRING('quince', 2, NULL) -> None
        SUBSTRING('quince', 2, 3) -> type varchar(3)
        SUBSTRING(0x0A0B0C, 2, 1) -> b'\\x0b'
        SUBSTRING(0x0A0B0C, 2, 1) -> type varbinary(1)
        ISNULL(LEFT(CAST(NULL AS VARCHAR(9)), 2), 'none') -> 'no'
        LEFT('Quince' {CS}, 1) = 'q' -> false
    """,
    "CHARINDEX": f"""
        CHARINDEX('AN', 'banana') -> 2
        CHARINDEX('an', 'banana', 3) -> 4
        CHARINDEX('an', 'banana', -3) -> 2
        CHARINDEX('an', 'banana', 30) -> 0
        CHARINDEX('', 'banana') -> 0
        CHARINDEX(NULL, 'banana') -> None
        CHARINDEX('AN', 'banana' {CS}) -> 0
        CHARINDEX(N'e', N'crème brûlée') -> 5
        CHARINDEX(N'E', N'crème' {AI}) -> 3
        CHARINDEX(N'Û', N'mousse' {AI}) -> 3
        CHARINDEX(N'E', N'crèmÉ' {CS_AI}) -> 5
        CHARINDEX(N'b', N'İ🍐B') -> 4
        CHARINDEX(N'É', REPLICATE(N'è', 3000) + N'é') -> 3001
        CHARINDEX(0x61, 0x4161) -> 2
        CHARINDEX('a' {CS}, 'a' {BIN}) -> error 468
        CHARINDEX('i', {LONG}) -> type bigint
        CHARINDEX({LONG}, 'i') -> type int
    """,
    "PATINDEX": f"""
        PATINDEX('%[0-9]%', 'row 14') -> 5
        PATINDEX('%%[0-9]%', 'row 14') -> 5
        PATINDEX('%', 'row') -> 1
        PATINDEX('r%', 'row') -> 1
        PATINDEX('%w', 'wow') -> 3
        PATINDEX('o', 'row') -> 0
        PATINDEX('%o%w%', 'a row or two') -> 4
        PATINDEX(N'%[^a-z]%', N'crème!') -> 6
        PATINDEX(N'%[^a-z]%', N'crème!' {BIN}) -> 3
        PATINDEX(N'%em%', N'crème' {AI}) -> 3
        PATINDEX('%M%', 'mM' {CS}) -> 2
        PATINDEX('%a%', NULL) -> None
        PATINDEX('%i%', {LONG}) -> type bigint
    """,
    "REPLACE and TRANSLATE": f"""
        REPLACE('Mango mAN', 'an', '_') -> 'M_go m_'
        REPLACE('Mango mAN' {CS}, 'an', '_') -> 'M_go mAN'
        REPLACE(N'Pêche et PÈRE' {AI}, 'pe', '*') -> '*che et *RE'
        REPLACE(N'Pêche', 'e', '*') -> 'Pêch*'
        REPLACE('aaa', 'aa', 'b') -> 'ba'
        REPLACE('a b ', ' ', '') -> 'ab'
        REPLACE('fig', '', 'x') -> 'fig'
        REPLACE('fig', 'z', NULL) -> None
        REPLACE(1001, 0, 7) -> '1771'
        LEN(REPLACE(REPLICATE('a', 5000), 'a', 'bb')) -> 8000
        REPLACE('fig', N'f', 'd') -> type nvarchar(4000)
        REPLACE('fig', 'f', {LONG}) -> type varchar(8000)
        REPLACE({LONG}, 'f', 'g') -> type varchar(max)
        REPLACE('Fig' {CS}, 'g', 'n') = 'fin' -> false
        TRANSLATE('a-b_c', '-_', '_.') -> 'a_b.c'
        TRANSLATE('Abba', 'aa', 'xy') -> 'xbbx'
        TRANSLATE('Abba' {CS}, 'a', 'x') -> 'Abbx'
        TRANSLATE(N'éte' {AI}, 'E', '3') -> '3t3'
        TRANSLATE('fig', 'fi', 'x') -> error 9828
        TRANSLATE(NULL, 'f', 'x') -> None
    """,
    "TRIM, LTRIM and RTRIM": f"""
        TRIM('  fig ') -> 'fig'
        TRIM(CHAR(9) + 'fig') -> '\\tfig'
        TRIM('xy' FROM 'XyFigYx') -> 'Fig'
        TRIM('xy' FROM 'XyFigYx' {CS}) -> 'XyFigY'
        TRIM('e' FROM N'étÉ' {AI}) -> 't'
        TRIM('x' FROM 'xxx') -> ''
        TRIM(LEADING '0' FROM '0070') -> '70'
        TRIM(TRAILING '0' FROM '0070') -> '007'
        TRIM(BOTH '0' FROM '0070') -> '7'
        TRIM(NULL FROM 'fig') -> None
        LTRIM('  fig ') -> 'fig '
        RTRIM('  fig ') -> '  fig'
        RTRIM('figG', 'g') -> 'fi'
        RTRIM(CAST('a' AS NCHAR(5))) -> type nvarchar(5)
        LTRIM(42) -> type varchar(12)
    """,
    "STUFF": f"""
        STUFF('lemon', 2, 1, 'AA') -> 'lAAmon'
        STUFF('lemon', 5, 9, '!') -> 'lemo!'
        STUFF('lemon', 2, 0, '-') -> 'l-emon'
        STUFF('lemon', 2, 2, NULL) -> 'lon'
        STUFF('lemon', 0, 1, 'x') -> None
        STUFF('lemon', 6, 0, 'x') -> None
        STUFF('lemon', 1, -1, 'x') -> None
        STUFF(0x010203, 2, 1, 0xFFFE) -> b'\\x01\\xff\\xfe\\x03'
        STUFF(REPLICATE('a', 8000), 1, 1, 'bc') -> error 8152
        STUFF('lemon', 2, 0, N'ab') -> type nvarchar(7)
        STUFF('Lemon' {CS}, 2, 1, 'e') = 'lemon' -> false
    """,
    "CONCAT and CONCAT_WS": f"""
        CONCAT('n', NULL, 4, 0.50) -> 'n40.50'
        CONCAT(NULL, NULL) -> ''
        CONCAT(NULL, NULL) -> type varchar(1)
        CONCAT(1, 2) -> type varchar(24)
        CONCAT('ab', N'cde') -> type nvarchar(5)
        CONCAT(N'a', {LONG}) -> type nvarchar(max)
        CONCAT($1.5, '') -> '1.50'
        CONCAT(CAST('2031-02-03' AS DATE), '') -> '2031-02-03'
        LEN(CONCAT(REPLICATE('a', 7000), REPLICATE('b', 7000))) -> 8000
        CONCAT('A' {CS}, 'b') = 'ab' -> false
        CONCAT_WS('/', 'a', NULL, '', 3) -> 'a//3'
        CONCAT_WS(NULL, 'a', 'b') -> 'ab'
        CONCAT_WS('--', NULL, NULL) -> ''
        CONCAT_WS('--', 'a', 'b', 'c') -> type varchar(7)
    """,
    "REPLICATE, SPACE, REVERSE, UPPER and LOWER": f"""
        REPLICATE('ho', 3) -> 'hohoho'
        REPLICATE('ho', 3) -> type varchar(6)
        REPLICATE('ho', -1) -> None
        REPLICATE('ho', 0) -> ''
        LEN(REPLICATE(N'ho', 9000)) -> 4000
        LEN(REPLICATE({LONG}, 9000)) -> 36000
        SPACE(2) -> type varchar(2)
        SPACE(-2) -> None
        DATALENGTH(SPACE(9000)) -> 8000
        REVERSE(120) -> '021'
        REVERSE('ab ') -> ' ba'
        UPPER(N'straße é') -> 'STRAßE É'
        UPPER(N'ﬁn 5µ') -> 'ﬁN 5µ'
        LEN(LOWER(N'İZMİR')) -> 5
        UNICODE(RIGHT(LOWER(N'ΦΩΣ'), 1)) -> 963
        UPPER('a' {CS}) = 'a' -> false
    """,
    "QUOTENAME and PARSENAME": f"""
        QUOTENAME('a]b[') -> '[a]]b[]'
        QUOTENAME('a)b', '(') -> '(a))b)'
        QUOTENAME('a"b', '"') -> '"a""b"'
        QUOTENAME('a', '*') -> None
        QUOTENAME(REPLICATE('a', 129)) -> None
        QUOTENAME('a') -> type nvarchar(258)
        QUOTENAME('A' {CS}) = '[a]' -> false
        PARSENAME('shop..[a.b]', 1) -> 'a.b'
        PARSENAME('shop..[a.b]', 2) -> None
        PARSENAME('shop..[a.b]', 3) -> 'shop'
        PARSENAME('a.b.c.d.e', 1) -> None
        PARSENAME('a.' + REPLICATE('b', 129), 1) -> None
        PARSENAME('a.' + REPLICATE('b', 129), 2) -> 'a'
        PARSENAME('a.b.', 2) -> None
        PARSENAME('a.[b', 2) -> None
    """,
    "STR, ASCII, UNICODE, CHAR and NCHAR": """
        STR(7.5) -> '         8'
        STR(7.5) -> type varchar(10)
        STR(-7.25, 5, 1) -> ' -7.3'
        STR(7.25, 5, 1) -> type varchar(5)
        STR(987.654, 5, 3) -> '987.7'
        STR(987.654, 2) -> '**'
        STR(1, 0) -> None
        LEN(LTRIM(STR(2e120, 200))) -> 121
        ASCII('€uro') -> 128
        ASCII('') -> None
        ASCII(0x4142) -> 65
        ASCII(CHAR(141)) -> 141
        CHAR(128) -> '€'
        CHAR(256) -> None
        UNICODE(N'€') -> 8364
        UNICODE(N'🍐') -> 55356
        NCHAR(8364) -> '€'
        NCHAR(70000) -> None
    """,
    "HASHBYTES": """
        DATALENGTH(HASHBYTES('sha2_256', 'fig')) -> 32
        HASHBYTES('MD5', 'A') = HASHBYTES('MD5', 0x41) -> true
        HASHBYTES('SHA', N'A') = HASHBYTES('SHA1', 0x4100) -> true
        HASHBYTES('CRC', 'fig') -> None
        HASHBYTES('MD4', 'fig') -> error 60200
        HASHBYTES('MD5', 12) -> error 8116
    """,
    "ISNUMERIC": """
        ISNUMERIC(' 31 ') -> 1
        ISNUMERIC('3e4') -> 1
        ISNUMERIC('+') -> 1
        ISNUMERIC('') -> 0
        ISNUMERIC('  ') -> 0
        ISNUMERIC('3x') -> 0
        ISNUMERIC('1.2.3') -> 0
        ISNUMERIC(NULL) -> 0
        ISNUMERIC(0.5) -> 1
        ISNUMERIC(NEWID()) -> 0
    """,
    "ISNUMERIC of money": """
        ISNUMERIC(N'£') -> 1
        ISNUMERIC('$31.5') -> 1
        ISNUMERIC('1,000,000') -> 1
        ISNUMERIC('$x') -> 0
    """,
    "LIKE": f"""
        'Plum' LIKE 'p_u%' -> true
        'plum  ' LIKE 'plum' -> true
        N'plum  ' LIKE 'plum' -> false
        'plum' LIKE 'plum ' -> false
        'plüm  ' LIKE 'pl[a-z]m' -> true
        '' LIKE '%' -> true
        '' LIKE '_' -> false
        'plum' LIKE NULL -> unknown
        1234 LIKE '12%' -> true
        0x706C LIKE 'pl' -> true
        'a' + CHAR(10) LIKE 'a_' -> true
        '[' LIKE '[[]' -> true
        '[' LIKE '[' -> false
        ']' LIKE ']' -> true
        '-' LIKE '[-x]' -> true
        '-' LIKE '[x-]' -> true
        '^' LIKE '[x^]' -> true
        'm' LIKE '[z-a]' -> false
        'm' LIKE '[^z-a]' -> true
        'M' LIKE '[a-z]' -> true
        '_' LIKE '[A-z]' -> false
        '_' LIKE '[A-z]' {BIN} -> true
        'm' LIKE '[a-Z]' -> true
        N'ç' LIKE '[a-d]' -> true
        N'ç' LIKE '[a-c]' -> false
        N'ç' LIKE '[a-c]' {AI} -> true
        N'ç' LIKE '[abcd]' -> false
        N'Ålesund' LIKE '%[^a-z]%' -> false
        N'Łódź' LIKE '[k-m][n-p]d_' -> true
        N'ü' LIKE '[a-z]' {BIN} -> false
        N'ж' LIKE '[a-z]' -> false
        N'Ж' LIKE N'[д-я]' -> true
        N'梨' LIKE '[^a-z0-9]' -> true
        'B' LIKE '[a-c]' {CS} -> true
        'C' LIKE '[a-c]' {CS} -> false
        'a' LIKE '[A-C]' {CS} -> false
        'Plum' LIKE 'p%' {CS} -> false
        N'Éclair' LIKE 'e%' -> false
        N'Éclair' LIKE 'e%' {AI} -> true
        N'Éclair' LIKE 'e%' {CS_AI} -> false
        N'Éclair' LIKE 'E%' {CS_AI} -> true
        SELECT 1 WHERE 'a' {CS} LIKE 'A' {AI} -> error 468
        '9%' LIKE '9#%' ESCAPE '#' -> true
        '9x' LIKE '9#%' ESCAPE '#' -> false
        '9#' LIKE '9##' ESCAPE '#' -> true
        '9#' LIKE '9#' ESCAPE '#' -> false
        '9x' LIKE '9#x' ESCAPE '#' -> true
        ']' LIKE '[a#]]' ESCAPE '#' -> true
        'b' LIKE '[a#-c]' ESCAPE '#' -> false
        'b' LIKE '[#^a]' ESCAPE '#' -> false
        '#' LIKE '[#^a]' ESCAPE '#' -> false
        SELECT 1 WHERE 'a' LIKE 'a' ESCAPE '##' -> error 506
        SELECT 1 WHERE 'a' LIKE 'a' ESCAPE '' -> error 506
        REPLICATE('a', 8000) LIKE REPLICATE('%a', 200) + 'b' -> false
    """,
    "STRING_AGG": f"""
        SELECT STRING_AGG(v, '+') WITHIN GROUP (ORDER BY v DESC) FROM (VALUES (1), (NULL), (3)) t(v) -> '3+1'
        STRING_AGG(CAST(NULL AS INT), ',') -> None
        STRING_AGG('a', ',') -> type varchar(8000)
        STRING_AGG(1, ',') -> type nvarchar(4000)
        STRING_AGG({LONG}, ',') -> type varchar(max)
        STRING_AGG('a', N',') -> error 8116
        STRING_AGG(DISTINCT 'a', ',') -> error 102
        STRING_AGG('a', ',') OVER () -> error 4113
        SELECT STRING_AGG(REPLICATE(v, 4000), ',') FROM (VALUES ('a'), ('b')) t(v) -> error 9829
    """,
}


@pytest.mark.parametrize("page", PAGES)
def test_expressions_give_what_the_reference_says(outcome, page):
    assert not (wrong := mismatches(outcome, PAGES[page])), wrong

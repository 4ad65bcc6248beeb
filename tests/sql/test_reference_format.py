"""FORMAT, and the specifications of FORMATMESSAGE and RAISERROR."""

import pytest

from support.expression_tables import mismatches

AT = "CAST('2031-03-04 17:06:09.25' AS DATETIME2)"
ZONED = "CAST('2031-03-04 17:06:09 -03:30' AS DATETIMEOFFSET)"
TIME = "CAST('17:06:09.25' AS TIME)"
CAUGHT = "END TRY BEGIN CATCH SELECT ERROR_MESSAGE() END CATCH"

PAGES = {
    "standard formats of numbers": """
        FORMAT(9876543.215, 'N') -> '9,876,543.22'
        FORMAT(-9876.5, 'n0') -> '-9,877'
        FORMAT(-0.001, 'N') -> '0.00'
        FORMAT(9876.5, 'F3') -> '9876.500'
        FORMAT(1.005e0, 'F2') -> '1.01'
        FORMAT($9876.5, 'C') -> '$9,876.50'
        FORMAT(-$9876.5, 'C1') -> '($9,876.5)'
        FORMAT(9876.5, 'C', 'en-GB') -> '£9,876.50'
        FORMAT(-9876.5, 'C', 'de-DE') -> '-9.876,50 €'
        FORMAT(9876.5, 'C', 'iv') -> '¤9,876.50'
        FORMAT(0.256, 'P1') -> '25.6%'
        FORMAT(0.256, 'P', '') -> '25.60 %'
        FORMAT(-42, 'D5') -> '-00042'
        FORMAT(4.2, 'D') -> None
        FORMAT(250, 'x4') -> '00fa'
        FORMAT(CAST(-2 AS SMALLINT), 'X') -> 'FFFE'
        FORMAT(9876.5, 'E') -> '9.876500E+003'
        FORMAT(-0.00999, 'e1') -> '-1.0e-002'
        FORMAT(0, 'E2') -> '0.00E+000'
        FORMAT($2.5, 'G') -> '2.5000'
        FORMAT(9876.5, 'G3') -> '9.88E+03'
        FORMAT(1200, 'G9') -> '1200'
        FORMAT(0.1e0 + 0.2e0, 'G') -> '0.3'
        FORMAT(0.1e0 + 0.2e0, 'R') -> '0.30000000000000004'
        FORMAT(1e15, 'G') -> '1E+15'
        FORMAT(1e-5, 'g') -> '1e-05'
        FORMAT(CAST(0.1 AS REAL), 'G') -> '0.1'
        FORMAT(7, 'Q') -> None
    """,
    "custom formats of numbers": r"""
        FORMAT(42, '00000') -> '00042'
        FORMAT(98765, '00') -> '98765'
        FORMAT(0, '#') -> ''
        FORMAT(0.5, '#.##') -> '.5'
        FORMAT(5, '0.##') -> '5'
        FORMAT(12.5, '.00') -> '12.50'
        FORMAT(9876543.216, '#,##0.00') -> '9,876,543.22'
        FORMAT(9876543.216, '#,##0.00', 'de-DE') -> '9.876.543,22'
        FORMAT(5, '0,000') -> '0,005'
        FORMAT(9876543, '0.0,,') -> '9876543.0'
        FORMAT(9876543, '#,##0,') -> '9,877'
        FORMAT(9876543, '0,,.0M') -> '9.9M'
        FORMAT(0.256, '0.0%') -> '25.6%'
        FORMAT(5550123456, '(###) ###-####') -> '(555) 012-3456'
        FORMAT(-5, '$0') -> '-$5'
        FORMAT(-5, '0;(0);nil') -> '(5)'
        FORMAT(0, '0;(0);nil') -> 'nil'
        FORMAT(-0.2, '0;(0)') -> '0'
        FORMAT(-5, '0;;nil') -> '-5'
        FORMAT(5, '\#0 "of 10"') -> '#5 of 10'
        FORMAT(98765, '0.00E+00') -> '9.88E+04'
        FORMAT(0.00999, '0.0e0') -> '1.0e-2'
        FORMAT(5, '0E0 0') -> error 60200
        LEN(FORMAT(1e308, '0' + REPLICATE('‰', 3000) + '.0')) -> 4000
    """,
    "standard formats of dates": f"""
        FORMAT({AT}, 'd') -> '3/4/2031'
        FORMAT({AT}, 'd', 'en-gb') -> '04/03/2031'
        FORMAT({AT}, 'd', 'de-DE') -> '04.03.2031'
        FORMAT({AT}, 'D') -> 'Tuesday, March 4, 2031'
        FORMAT({AT}, 'D', 'de-DE') -> 'Dienstag, 4. März 2031'
        FORMAT({AT}, 'f') -> 'Tuesday, March 4, 2031 5:06 PM'
        FORMAT({AT}, 'G') -> '3/4/2031 5:06:09 PM'
        FORMAT({AT}, 'g', 'iv') -> '03/04/2031 17:06'
        FORMAT({AT}, 'M') -> 'March 4'
        FORMAT({AT}, 'y') -> 'March 2031'
        FORMAT({AT}, 's') -> '2031-03-04T17:06:09'
        FORMAT({AT}, 'o') -> '2031-03-04T17:06:09.2500000'
        FORMAT({ZONED}, 'O') -> '2031-03-04T17:06:09.0000000-03:30'
        FORMAT({ZONED}, 'u') -> '2031-03-04 20:36:09Z'
        FORMAT({ZONED}, 'R', 'de-DE') -> 'Tue, 04 Mar 2031 20:36:09 GMT'
        FORMAT({AT}, 'h') -> None
        FORMAT({AT}, 'U') -> error 60200
    """,
    "custom formats of dates": rf"""
        FORMAT({AT}, 'yyyyMMdd_HHmmss') -> '20310304_170609'
        FORMAT({AT}, 'ddd d MMM yy') -> 'Tue 4 Mar 31'
        FORMAT({AT}, 'hh:mm tt') -> '05:06 PM'
        FORMAT({AT}, 'h t') -> '5 P'
        FORMAT({AT}, '%h') -> '5'
        FORMAT({AT}, 'ss.fff') -> '09.250'
        FORMAT({AT}, 'ss.FFF') -> '09.25'
        FORMAT({ZONED}, 'ss.FFF') -> '09'
        FORMAT({AT}, 'ffffffff') -> None
        FORMAT({AT}, 'YYYY-MM-DD') -> 'YYYY-03-DD'
        FORMAT({AT}, 'dd/MM', 'de-DE') -> '04.03'
        FORMAT({AT}, '"day" d\t\h') -> 'day 4th'
        FORMAT({AT}, 'd "open') -> None
        FORMAT({ZONED}, 'z zz zzz') -> '-3 -03 -03:30'
        FORMAT({AT}, 'zzz') -> error 60200
    """,
    "formats of times": rf"""
        FORMAT({TIME}, 'hh\:mm') -> '17:06'
        FORMAT({TIME}, 'hhmmssff') -> '17060925'
        FORMAT({TIME}, 'hh:mm') -> None
        FORMAT({TIME}, 'HH\:mm') -> None
        FORMAT({TIME}, 'c') -> '17:06:09.2500000'
        FORMAT({TIME}, 'g') -> '17:06:09.25'
        FORMAT({TIME}, 'G') -> '0:17:06:09.2500000'
    """,
    "the arguments of FORMAT": """
        FORMAT(1, 'N') -> type nvarchar(4000)
        FORMAT(CAST(NULL AS INT), 'N') -> None
        FORMAT('1', 'N') -> error 8116
        FORMAT(CAST(1 AS BIT), 'N') -> error 8116
        FORMAT(1, 'N', 'fr-FR') -> error 60200
    """,
    "FORMATMESSAGE": """
        FORMATMESSAGE('%d%% of %s', 40, N'it') -> '40% of it'
        FORMATMESSAGE('[%5d|%-5d|%05d|%-05d]', 7, 7, -7, 7) -> '[    7|7    |-0007|7    ]'
        FORMATMESSAGE('[%+d|% d|%+ d]', 7, 7, 7) -> '[+7| 7|+7]'
        FORMATMESSAGE('[%+u|% x]', 7, 7) -> '[7|7]'
        FORMATMESSAGE('[%.3d|%06.3d|%.0d]', 7, 7, 0) -> '[007|   007|]'
        FORMATMESSAGE('%u %x %o', -2, -2, -2) -> '4294967294 fffffffe 37777777776'
        FORMATMESSAGE('%#o %#x %#X %#x %#d', 9, 27, 27, 0, 9) -> '011 0x1b 0X1B 0 9'
        FORMATMESSAGE('%#06x', 27) -> '0x001b'
        FORMATMESSAGE('%hu %hd %ld', -2, 65535, 9) -> '65534 -1 9'
        FORMATMESSAGE('%I64d', 5000000000) -> '5000000000'
        FORMATMESSAGE('%I64x', CAST(-2 AS BIGINT)) -> 'fffffffffffffffe'
        FORMATMESSAGE('%d', CAST(5000000000 AS BIGINT)) -> error 2786
        FORMATMESSAGE('[%6.2s|%-4s|%.s]', 'plum', 'a', 'b') -> '[    pl|a   |]'
        FORMATMESSAGE('[%*.*s|%*d]', 4, 1, 'plum', -3, 7) -> '[   p|7  ]'
        FORMATMESSAGE('%s %d', NULL) -> '(null) (null)'
        FORMATMESSAGE('%#x', 0x1B2C) -> '0x1b2c'
        FORMATMESSAGE('%s', 7) -> error 2786
        FORMATMESSAGE('%s', 1.5) -> error 2748
        FORMATMESSAGE('%d', CAST(1 AS BIT)) -> error 2748
        LEN(FORMATMESSAGE(REPLICATE('a', 2047))) -> 2047
        RIGHT(FORMATMESSAGE(REPLICATE('a', 2048)), 4) -> 'a...'
        LEN(FORMATMESSAGE('%999999999d', 1)) -> 2047
    """,
    "RAISERROR": f"""
        DECLARE @n INT = 8 BEGIN TRY RAISERROR('%#o in %-3s.', 16, 1, @n, 'a') {CAUGHT} -> '010 in a  .'
        DECLARE @n INT BEGIN TRY RAISERROR('%i', 16, 1, @n) {CAUGHT} -> '(null)'
        DECLARE @n INT BEGIN TRY RAISERROR('%d', 16, 1, -2147483648) {CAUGHT} -> '-2147483648'
        DECLARE @n INT RAISERROR('%f', 16, 1, @n) -> error 2787
        DECLARE @n INT = 1 RAISERROR('%s', 16, 1, @n) -> error 2786
        DECLARE @d DATE RAISERROR('%s', 16, 1, @d) -> error 2748
    """,
}


@pytest.mark.parametrize("page", PAGES)
def test_expressions_give_what_the_reference_says(outcome, page):
    assert not (wrong := mismatches(outcome, PAGES[page])), wrong

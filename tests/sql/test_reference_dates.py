"""Dates and times, with a table for each page of Microsoft's T-SQL reference."""

import pytest

from brokerd.sql.errors import SqlError
from brokerd.sql.values import dates
from brokerd.sql.values.date_functions import DATE_FUNCTIONS, scaled
from brokerd.sql.values.types import INT


def error(number):
    return "error", number


def read(kind, results):
    return {f"CAST('{text}' AS {kind})": result for text, result in results.items()}


def written(value, results):
    return {f"CONVERT(varchar(50), {value}, {style})": text for style, text in results.items()}


DATE = "CAST('2041-07-09' AS date)"
TIME = "CAST('15:04:05.6789' AS time(4))"
SMALL = "CAST('2041-07-09 15:04' AS smalldatetime)"
OLD = "CAST('2041-07-09 15:04:05.677' AS datetime)"
NEW = "CAST('2041-07-09 15:04:05.6789' AS datetime2(4))"
ZONED = "CAST('2041-07-09 01:04:05.67 +05:30' AS datetimeoffset(2))"

SPELLINGS = (
    "2041-07-09|20410709|410709|7/9/41|07-09-2041|7.9.2041|2041/7/9|7/2041/9|Jul 9 2041|"
    "july 9, 41|Jul 2041 9|9 Jul,2041|9 41 JUL|9 2041 Jul|2041 Jul 9|2041 9 July|9-Jul-2041|"
    "9Jul41|  2041-07-09  |2041-07-09Z"
).split("|")
NOT_DATES = (
    "soon|7 9 2041|7/9|7/9/041|2041-007-09|Jul 9|Sept 9 2041|Jul Aug 2041|2041079|2041-07-09-|"
    "2041-07-09 +02:00|2041-07-09T15:04|7/9/2041T15:04:05|2041-07-09 15|7/9/4_1|15:04 AM|0:30 PM"
).split("|")

PAGES = {}

PAGES["date"] = {
    **read("date", dict.fromkeys(SPELLINGS, "2041-07-09")),
    **read("date", dict.fromkeys(NOT_DATES, error(241))),
    **read(
        "date",
        {
            "": "1900-01-01",
            "2041": "2041-01-01",
            "Jul 2041": "2041-07-01",
            "1/2/49": "2049-01-02",
            "1/2/50": "1950-01-02",
            "0001-01-01": "0001-01-01",
            "15:04": "1900-01-01",
            "+02:00": "1900-01-01",
            "2041-07-09-08:00": "2041-07-09",
            "2041-07-09 23:59:59.999999999 -08:00": "2041-07-09",
            "2041-02-29": error(241),
            "15:04 2041-07-09": error(241),
        },
    ),
    f"CAST({DATE} AS datetimeoffset(1))": "2041-07-09 00:00:00.0 +00:00",
    f"CAST({DATE} AS time)": error(529),
    f"DECLARE @t time = {DATE}": error(206),
    f"CAST({DATE} AS int)": error(529),
    "CAST(CAST('1700-01-01' AS date) AS datetime)": error(242),
    "CAST(CAST('2080-01-01' AS date) AS smalldatetime)": error(242),
}

PAGES["time"] = {
    **read(
        "time(3)",
        {
            "3pm": "15:00:00.000",
            "03 AM": "03:00:00.000",
            "12:10 AM": "00:10:00.000",
            "12:10 PM": "12:10:00.000",
            "0:10 AM": "00:10:00.000",
            "15:10 PM": "15:10:00.000",
            "3:4:5:6": "03:04:05.006",
            "3:4:5.6": "03:04:05.600",
            "3:04:05.6785PM": "15:04:05.679",
            "03:04:05 +01:30": "03:04:05.000",
            "2041-07-09": "00:00:00.000",
            "23:59:59.9999": "23:59:59.999",
            "24:00": error(241),
            "03:60": error(241),
            "03:04:60": error(241),
            "03:04:05:6789": error(241),
        },
    ),
    "CAST('03:04:05.12345678' AS time)": "03:04:05.1234568",
    f"CAST({TIME} AS time(2))": "15:04:05.68",
    f"CAST({TIME} AS datetime)": "1900-01-01 15:04:05.680",
    f"CAST({TIME} AS datetime2(0))": "1900-01-01 15:04:06",
    f"CAST({TIME} AS date)": error(529),
}

PAGES["datetime"] = {
    **read("datetime", dict.fromkeys(SPELLINGS, "2041-07-09 00:00:00.000")),
    **read("datetime", dict.fromkeys(NOT_DATES, error(241))),
    **read(
        "datetime",
        {
            "2041-07-09T15:04:05.111": "2041-07-09 15:04:05.110",
            "2041-07-09T15:04:05.112Z": "2041-07-09 15:04:05.113",
            "20410709 15:04:05.115": "2041-07-09 15:04:05.117",
            "20410709 23:59:59.999": "2041-07-10 00:00:00.000",
            "Jul  9 2041  3:04PM": "2041-07-09 15:04:00.000",
            "15:04 2041-07-09": "2041-07-09 15:04:00.000",
            "2041-07-09 15:04:05.1110": error(241),
            "2041-07-09T15:04:05-02:00": error(241),
            "2041-06-31": error(242),
            "13/13/2041": error(242),
            "1752-12-31": error(242),
            "9999-12-31 23:59:59.999": error(242),
        },
    ),
    "{ts '2041-07-09 15:04:05.25'}": "2041-07-09 15:04:05.250",
    f"CAST({NEW} AS datetime)": "2041-07-09 15:04:05.680",
    f"CAST({ZONED} AS datetime)": "2041-07-09 01:04:05.670",
    "DECLARE @x xml = '<a>2041-07-09T15:04:05.1234567Z</a>'; SELECT @x.value('/a', 'datetime')": (
        "2041-07-09 15:04:05.123"
    ),
    "CAST(2.25 AS datetime)": "1900-01-03 06:00:00.000",
    "CAST(-0.25e0 AS datetime)": "1899-12-31 18:00:00.000",
    "CAST(3000000 AS datetime)": error(8115),
    "CAST(CAST('19000103 12:00' AS datetime) AS int)": 3,
    "CAST(CAST('19000103 06:00' AS datetime) AS float)": 2.25,
    "CAST(CAST('00:00:00.003' AS datetime) AS float)": 1 / 25_920_000,
    f"DECLARE @n int = {OLD}": error(257),
    "ISDATE('2041-07-09 15:04:05.1110')": 0,
}

PAGES["smalldatetime"] = {
    **read(
        "smalldatetime",
        {
            "2041-07-09 15:04:29.998": "2041-07-09 15:04:00.000",
            "2041-07-09 15:04:29.999": "2041-07-09 15:05:00.000",
            "2041-07-09 23:59:30": "2041-07-10 00:00:00.000",
            "2079-06-06 23:59": "2079-06-06 23:59:00.000",
            "2079-06-07": error(242),
            "1899-12-31": error(242),
            "soon": error(295),
        },
    ),
    f"CAST({SMALL} AS time(1))": "15:04:00.0",
    "CAST(-1 AS smalldatetime)": error(8115),
}

PAGES["datetime2 and datetimeoffset"] = {
    **read(
        "datetime2(2)",
        {
            "2041-07-09T15:04:05.678+09:00": "2041-07-09 15:04:05.68",
            "2041-07-09 23:59:59.999": "2041-07-10 00:00:00.00",
            "9999-12-31 23:59:59.999": "9999-12-31 23:59:59.99",
        },
    ),
    **read(
        "datetimeoffset(0)",
        {
            "2041-07-09T15:04:05Z": "2041-07-09 15:04:05 +00:00",
            "2041-07-09 15:04 -3:0": "2041-07-09 15:04:00 -03:00",
            "2041-07-09 3:04PM +14:00": "2041-07-09 15:04:00 +14:00",
            "15:04-00:30": "1900-01-01 15:04:00 -00:30",
            "2041-07-09 15:04 +14:01": error(241),
            "2041-07-09 15:04 +01:60": error(241),
            "2041-07-09 15:04 +0100": error(241),
        },
    ),
    f"CAST({OLD} AS datetime2)": "2041-07-09 15:04:05.6766667",
    f"CAST({OLD} AS time(3))": "15:04:05.677",
    f"IIF({OLD} = CAST('2041-07-09 15:04:05.677' AS datetime2), 1, 0)": 1,
    f"CAST({ZONED} AS date)": "2041-07-09",
    f"CAST({ZONED} AS time(1))": "01:04:05.7",
    f"CONVERT(datetime2(0), {ZONED}, 0)": "2041-07-09 01:04:06",
    f"CONVERT(datetime2(0), {ZONED}, 1)": "2041-07-08 19:34:06",
    f"CONVERT(datetime2(0), {ZONED}, 120)": error(9809),
    f"CONVERT(datetimeoffset, {NEW}, 120)": error(9809),
    f"IIF({ZONED} = '2041-07-08 19:34:05.67Z', 1, 0)": 1,
}

PAGES["styles of output"] = {
    **written(
        OLD,
        {
            **dict.fromkeys((0, 100), "Jul  9 2041  3:04PM"),
            1: "07/09/41",
            101: "07/09/2041",
            2: "41.07.09",
            102: "2041.07.09",
            3: "09/07/41",
            103: "09/07/2041",
            4: "09.07.41",
            104: "09.07.2041",
            5: "09-07-41",
            105: "09-07-2041",
            6: "09 Jul 41",
            106: "09 Jul 2041",
            7: "Jul 09, 41",
            107: "Jul 09, 2041",
            **dict.fromkeys((8, 24, 108), "15:04:05"),
            **dict.fromkeys((9, 109), "Jul  9 2041  3:04:05:677PM"),
            10: "07-09-41",
            110: "07-09-2041",
            11: "41/07/09",
            111: "2041/07/09",
            12: "410709",
            112: "20410709",
            **dict.fromkeys((13, 113), "09 Jul 2041 15:04:05:677"),
            **dict.fromkeys((14, 114), "15:04:05:677"),
            **dict.fromkeys((20, 120), "2041-07-09 15:04:05"),
            **dict.fromkeys((21, 25, 121), "2041-07-09 15:04:05.677"),
            22: "07/09/41  3:04:05 PM",
            23: "2041-07-09",
            **dict.fromkeys((126, 127), "2041-07-09T15:04:05.677"),
            **dict.fromkeys((26, 130, 131), error(60200)),
            **dict.fromkeys((15, 99, 123, 200), error(281)),
        },
    ),
    **written(SMALL, {114: "15:04:00:000", 126: "2041-07-09T15:04:00"}),
    **written(NEW, {109: "Jul  9 2041  3:04:05.6789PM", 114: "15:04:05.6789"}),
    **written(
        DATE,
        {
            **dict.fromkeys((0, 109), "Jul  9 2041"),
            **dict.fromkeys((120, 121, 126), "2041-07-09"),
            22: "07/09/41",
            113: "09 Jul 2041",
            108: error(8114),
            114: error(281),
        },
    ),
    **written(
        TIME,
        {
            0: "3:04PM",
            109: "3:04:05.6789PM",
            22: " 3:04:05 PM",
            **dict.fromkeys((108, 120), "15:04:05"),
            **dict.fromkeys((113, 114, 121, 126), "15:04:05.6789"),
            **dict.fromkeys((23, 101, 112), error(8114)),
        },
    ),
    **written(
        ZONED,
        {
            0: "Jul  9 2041  1:04AM +05:30",
            108: "01:04:05 +05:30",
            112: "20410709",
            113: "09 Jul 2041 01:04:05.67 +05:30",
            120: "2041-07-09 01:04:05 +05:30",
            126: "2041-07-09T01:04:05.67+05:30",
            127: "2041-07-08T19:34:05.67Z",
        },
    ),
    f"CAST({OLD} AS varchar)": "Jul  9 2041  3:04PM",
    f"CAST({NEW} AS varchar)": "2041-07-09 15:04:05.6789",
    f"CONVERT(char(7), {OLD}, 120)": "2041-07",
}

PAGES["styles of input"] = {
    **{
        f"CAST(CONVERT({kind}, CONVERT(varchar(50), {OLD}, {style}), {style}) AS date)": "2041-07-09"
        for kind in ("datetime", "datetime2")
        for style in (0, 1, 2, 3, 6, 7, 9, 10, 11, 12, 13, 20, 22, 23, 101, 102, 104, 112, 121, 126)
    },
    "CONVERT(date, '9/7/2041 15:04', 103)": "2041-07-09",
    "CONVERT(date, '20410709', 103)": "2041-07-09",
    "CONVERT(date, '2041-07-09T15:04:05', 103)": "2041-07-09",
    "CONVERT(date, '9/7/41', 103)": error(241),
    "CONVERT(date, '9/7/2041', 3)": error(241),
    "CONVERT(date, '2041-07-09', 103)": error(241),
    "CONVERT(date, '7/9/2041', 112)": error(9807),
    "CONVERT(date, '2041-07-09', 99)": error(9809),
    "CONVERT(date, '9/7/1463', 131)": error(60200),
    "CONVERT(datetime, '2041-07-09', 101)": "2041-07-09 00:00:00.000",
    "CONVERT(datetime, '2041-07-09', 112)": "2041-07-09 00:00:00.000",
    "CONVERT(datetime, '2041-09-07', 103)": "2041-07-09 00:00:00.000",
    "CONVERT(datetime, '9/7/41', 103)": error(241),
    "CONVERT(datetime, '7/29/2041', 103)": error(242),
    "TRY_CONVERT(date, '7/29/2041', 103)": None,
}

PAGES["binary forms"] = {
    **{
        f"IIF(CAST(CAST({value} AS varbinary) AS {kind}) = {value}, 1, 0)": 1
        for kind, value in {
            "date": DATE,
            "time": TIME,
            "smalldatetime": SMALL,
            "datetime": OLD,
            "datetime2": NEW,
            "datetimeoffset": ZONED,
        }.items()
    },
    "CAST(CAST('0001-01-03' AS date) AS binary(3))": b"\2\0\0",
    "CAST(CAST('00:00:00.5' AS time(1)) AS varbinary)": b"\1\5\0\0",
    "CAST(CAST('19000103 00:00:00.01' AS datetime) AS varbinary)": b"\0\0\0\2\0\0\0\3",
    "CAST(CAST('19000103 00:05' AS smalldatetime) AS varbinary)": b"\0\2\0\5",
    "CAST(0x000500000200003C00 AS datetimeoffset(0))": "0001-01-03 01:00:05 +01:00",
    f"CAST({NEW} AS binary(4))": error(8152),
    f"CAST({DATE} AS binary(9))": error(60200),
    "CAST(0x09 AS datetime2)": error(241),
    "CAST(0xFFFFFF AS date)": error(241),
    "CAST(0x00000000FFFFFFFF AS datetime)": error(210),
    "DECLARE @d date = 0x020000": error(257),
}

PAGES["DATEADD"] = {
    "DATEADD(month, 1, '20410131')": "2041-02-28 00:00:00.000",
    "DATEADD(yy, -1, CAST('20400229' AS date))": "2039-02-28",
    f"DATEADD(q, 2, {DATE})": "2042-01-09",
    f"DATEADD(wk, 1, {DATE})": "2041-07-16",
    **{f"DATEADD({part}, 2, {DATE})": "2041-07-11" for part in ("d", "dy", "y", "dw", "w")},
    f"DATEADD(day, 1.9, {DATE})": "2041-07-10",
    f"DATEADD(day, -1.9, {DATE})": "2041-07-08",
    f"DATEADD(day, NULL, {DATE})": None,
    "DATEADD(day, 1, 0)": "1900-01-02 00:00:00.000",
    f"DATEADD(hour, 10, {TIME})": "01:04:05.6789",
    f"DATEADD(n, -65, {ZONED})": "2041-07-08 23:59:05.67 +05:30",
    f"DATEADD(ms, 1, {OLD})": "2041-07-09 15:04:05.677",
    f"DATEADD(ms, 2, {OLD})": "2041-07-09 15:04:05.680",
    f"DATEADD(mcs, 100, {NEW})": "2041-07-09 15:04:05.6790",
    "DATEADD(ns, 49, CAST('03:00' AS time))": "03:00:00.0000000",
    "DATEADD(ns, 50, CAST('03:00' AS time))": "03:00:00.0000001",
    **{
        f"DATEPART(minute, DATEADD({amount}, {SMALL}))": minute
        for amount, minute in {
            "s, 29": 4,
            "s, 30": 5,
            "s, -30": 4,
            "s, -31": 3,
            "ms, 29998": 4,
            "ms, 29999": 5,
            "ms, -30001": 4,
            "ms, -30002": 3,
        }.items()
    },
    f"DATEADD(second, 2147483648, {OLD})": error(8115),
    f"DATEADD(year, 2147483647, {OLD})": error(517),
    f"DATEADD(year, 40, {SMALL})": error(517),
    f"DATEADD(day, -900000, {DATE})": error(517),
    f"DATEADD(hour, 1, {DATE})": error(9810),
    f"DATEADD(day, 1, {TIME})": error(9810),
    f"DATEADD(mcs, 1, {OLD})": error(9810),
    f"DATEADD(ns, 1, {SMALL})": error(9810),
    f"DATEADD(tz, 1, {ZONED})": error(9810),
    f"DATEADD(fortnight, 1, {OLD})": error(155),
    "DATEADD(day, 1, '2041-07-09 15:04:05.6789')": error(241),
    "DATEADD(day, 1, '2041-07-09 15:04:05 +01:00')": error(241),
}

PAGES["DATEDIFF"] = {
    **{
        f"DATEDIFF({part}, '2039-12-31 23:59:59.9999999', '2040-01-01')": 1
        for part in "yy qq mm dy dd wk hh mi ss ms mcs".split()
    },
    "DATEDIFF(ns, '03:00', '03:00:00.0000002')": 200,
    "DATEDIFF(day, '2040-03-01', '2040-02-27')": -3,
    "DATEDIFF(week, '2041-07-07', '2041-07-13')": 0,
    f"DATEDIFF(day, {TIME}, {TIME})": 0,
    f"DATEDIFF(hour, {DATE}, {NEW})": 15,
    "DATEDIFF(day, 0, '19000201')": 31,
    "DATEDIFF(hour, '2041-07-09 10:00 +02:00', '2041-07-09 10:00 -01:00')": 3,
    "DATEDIFF(ms, '2041-01-01', '2041-02-01')": error(535),
    "DATEDIFF_BIG(ms, '2041-01-01', '2041-02-01')": 2_678_400_000,
    "DATEDIFF_BIG(ns, '1700-01-01', '2041-01-01')": error(535),
    f"DATEDIFF(iso_week, {DATE}, {DATE})": error(9806),
}

_PARTS = {
    "yy": 2041,
    "q": 3,
    "m": 7,
    "dy": 190,
    "d": 9,
    "wk": 28,
    "dw": 3,
    "hh": 1,
    "n": 4,
    "s": 5,
    "ms": 670,
    "tz": 330,
    "isowk": 28,
}
_NAMES = {"m": "July", "dw": "Tuesday", "tz": "+05:30"}

PAGES["DATEPART and DATENAME"] = {
    **{f"DATEPART({part}, {ZONED})": number for part, number in _PARTS.items()},
    **{f"DATENAME({part}, {ZONED})": _NAMES.get(part, str(n)) for part, n in _PARTS.items()},
    f"DATEPART(mcs, {NEW})": 678900,
    f"DATEPART(ns, {TIME})": 678900000,
    f"DATEPART(ms, {OLD})": 677,
    f"DATEPART(mcs, {OLD})": 676666,
    f"DATEPART(tz, {NEW})": 0,
    f"DATENAME(tz, {NEW})": "+00:00",
    "DATENAME(tz, '03:00 -00:30')": "-00:30",
    "DATEPART(week, '2040-12-31')": 53,
    "DATEPART(iso_week, '2040-12-31')": 1,
    "DATEPART(year, '03:00')": 1900,
    "DATEPART(hour, '2041-07-09')": 0,
    "YEAR(0) + MONTH(31) + DAY(2)": 1905,
    "DAY('2041-07-09T23:00:00.1234567-08:00')": 9,
    f"DATEPART(tz, {OLD})": error(9810),
    f"DATEPART(hour, {DATE})": error(9810),
    f"DATEPART(iso_week, {TIME})": error(9810),
    f"DATENAME(weekday, {TIME})": error(9810),
    f"YEAR({TIME})": error(9810),
}

PAGES["EOMONTH and FROMPARTS"] = {
    f"EOMONTH({OLD})": "2041-07-31",
    "EOMONTH('2040-01-31', 1)": "2040-02-29",
    "EOMONTH('2041-03-31', -13)": "2040-02-29",
    "EOMONTH('9999-12-05')": "9999-12-31",
    "EOMONTH('9999-12-05', 1)": error(517),
    "EOMONTH('0001-01-05', -1)": error(517),
    "TIMEFROMPARTS(15, 4, 5, 6, 2)": "15:04:05.06",
    "TIMEFROMPARTS(15, NULL, 5, 6, 2)": None,
    "TIMEFROMPARTS(15, 4, 5, 6, NULL)": error(10760),
    "DATETIME2FROMPARTS(2041, 7, 9, 15, 4, 5, 0, 0)": "2041-07-09 15:04:05",
    "DATETIMEOFFSETFROMPARTS(2041, 7, 9, 15, 4, 5, 6, 3, 30, 1)": "2041-07-09 15:04:05.6 +03:30",
    "DATEFROMPARTS(41, 7, 9)": "0041-07-09",
    "DATEFROMPARTS(2041, NULL, 9)": None,
    "DATEFROMPARTS(2041, 2, 29)": error(289),
    "DATETIMEFROMPARTS(2041, 7, 9, 15, 4, 5, 2)": "2041-07-09 15:04:05.003",
    "DATETIMEFROMPARTS(2041, 7, 9, 15, 4, 5, 1000)": error(289),
    "DATETIMEFROMPARTS(1700, 7, 9, 15, 4, 5, 0)": error(289),
    "SMALLDATETIMEFROMPARTS(2041, 7, 9, 15, 4)": "2041-07-09 15:04:00.000",
    "SMALLDATETIMEFROMPARTS(2080, 7, 9, 15, 4)": error(289),
    "SMALLDATETIMEFROMPARTS(2041, 7, 9, 24, 0)": error(289),
}

PAGES["SWITCHOFFSET and TODATETIMEOFFSET"] = {
    f"SWITCHOFFSET({ZONED}, '-01:00')": "2041-07-08 18:34:05.67 -01:00",
    f"SWITCHOFFSET({ZONED}, 90)": "2041-07-08 21:04:05.67 +01:30",
    "SWITCHOFFSET('2041-07-09 15:04', 60)": "2041-07-09 16:04:00.0000000 +01:00",
    f"SWITCHOFFSET({ZONED}, NULL)": None,
    f"SWITCHOFFSET({ZONED}, 841)": error(9812),
    f"SWITCHOFFSET({ZONED}, '+15:00')": error(9812),
    f"SWITCHOFFSET({ZONED}, '01:00')": error(9812),
    "SWITCHOFFSET('9999-12-31 23:00', 120)": error(9813),
    f"TODATETIMEOFFSET({NEW}, -150)": "2041-07-09 15:04:05.6789 -02:30",
    f"TODATETIMEOFFSET({OLD}, '+14:00')": "2041-07-09 15:04:05.677 +14:00",
    f"TODATETIMEOFFSET({ZONED}, 0)": "2041-07-09 01:04:05.67 +00:00",
    f"TODATETIMEOFFSET({NEW}, '')": error(9812),
}


@pytest.mark.parametrize("page", PAGES)
def test_a_page_holds(outcome, page):
    expected = PAGES[page]
    found = {
        sql: outcome(sql if sql.startswith("DECLARE") else f"SELECT {sql}") for sql in expected
    }
    assert {sql: got for sql, got in found.items() if got != expected[sql]} == {}


@pytest.mark.parametrize(
    ("name", "parts", "expected"),
    [
        ("TIME", (15, 4, 5, 6, 2), "15:04:05.06"),
        ("TIME", (15, 4, 5, 0, 0), "15:04:05"),
        ("TIME", (15, 4, 5, 1, 0), error(289)),
        ("TIME", (15, 4, 5, 0, 8), error(1002)),
        ("TIME", (15, 4, 5, 0, None), error(10760)),
        ("DATETIME2", (2041, 7, 9, 15, 4, 5, 6, 7), "2041-07-09 15:04:05.0000006"),
        ("DATETIME2", (2041, 7, 9, 15, 4, 5, 100, 2), error(289)),
        ("DATETIMEOFFSET", (2041, 7, 9, 15, 4, 5, 6, -3, -30, 1), "2041-07-09 15:04:05.6 -03:30"),
        ("DATETIMEOFFSET", (2041, 7, 9, 15, 4, 5, 6, -3, 30, 1), error(289)),
        ("DATETIMEOFFSET", (2041, 7, 9, 15, 4, 5, 6, 14, 1, 1), error(289)),
    ],
)
def test_the_last_part_is_the_precision(name, parts, expected):
    name += "FROMPARTS"
    try:
        signature = DATE_FUNCTIONS[name].make(*[INT] * (len(parts) - 1), scaled(name, parts[-1]))
        found = dates.write(signature.apply(*parts), signature.gives)
    except SqlError as raised:
        found = error(raised.number)
    assert found == expected

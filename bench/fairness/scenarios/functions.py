"""Each T-SQL function: on a long value if it takes one, and otherwise on many rows."""

from collections.abc import Iterator

from bench.fairness.model import Case, Scenario, script
from brokerd.sql.interpreter.builtins import BUILTINS


def _calls(text: str) -> dict[str, str]:
    """Calls, separated by semicolons, by the name of the outermost function."""
    calls = [call.strip() for call in text.split(";")]
    return {call.partition("(")[0]: call for call in calls}


def _long(name: str, piece: str) -> str:
    return f"DECLARE {name} NVARCHAR(MAX) = REPLICATE(CAST(N'{piece}' AS NVARCHAR(MAX)), " + (
        f"{{size}} / {len(piece)});"
    )


_TEXT = _long("@s", "Some téxt,")
_LIST = _long("@s", "Some more téxt,")  # within the million rows that a query may split off
_JSON = _long("@s", '{"a":"téxt","b":[1,2]},') + "SET @s = N'{\"all\":[' + @s + N'1],\"z\":1}';"
_MARKUP = _long("@s", '<a b="1">some téxt</a>') + "SET @s = N'<r>' + @s + N'<z>1</z></r>';"
_XML = _MARKUP + "DECLARE @x XML = @s;"

_ON_TEXT = _calls("""
    UPPER(@s); LOWER(@s); LTRIM(@s, N'Some téx,'); RTRIM(@s, N'Some téx,'); TRIM(@s); REVERSE(@s);
    LEFT(@s, {size} - 1); RIGHT(@s, {size} - 1); LEN(@s); DATALENGTH(@s);
    SUBSTRING(@s, 2, {size} - 2); CHARINDEX('text!', @s); PATINDEX('%t[a-z]xt_!%', @s);
    REPLACE(@s, 'some', 'any'); STUFF(@s, {size} / 2, 1, 'x'); REPLICATE(@s, 1); CONCAT(@s, 1);
    CONCAT_WS(',', @s, 1); HASHBYTES('SHA2_512', @s); FORMATMESSAGE('%s', @s);
    ISNUMERIC(@s); ISDATE(@s); QUOTENAME(@s); PARSENAME(@s, 1); ASCII(@s); UNICODE(@s);
    STRING_ESCAPE(@s, 'json'); ISNULL(@s, ''); COALESCE(@s, ''); NULLIF(@s, @s + 'x');
    CHOOSE(1, @s, ''); TRANSLATE(@s, N'sé', N'ze')""")
_ON_JSON = _calls(
    "ISJSON(@s); JSON_VALUE(@s, '$.z'); JSON_QUERY(@s, '$.all'); JSON_MODIFY(@s, '$.z', 2);"
    "JSON_PATH_EXISTS(@s, '$.z')"
)
_METHODS = {
    "value": "@x.value('(/r/z)[1]', 'INT')",
    "query": "@x.query('/r/a')",
    "exist": "@x.exist('//a[@b = 2]')",
}
_ON_ROWS = _calls("""
    SPACE(N % 10); STR(N); NCHAR(N % 100); CHAR(N % 100); ABS(N); SIGN(N); FLOOR(N); CEILING(N);
    ROUND(N, -1); POWER(N % 10, 2); SQRT(N); SQUARE(N); EXP(N % 10); LOG(N); LOG10(N); PI();
    YEAR(D); MONTH(D); DAY(D); DATEADD(day, 1, D); DATEDIFF(day, D, '2030-01-01');
    DATEDIFF_BIG(second, D, '2030-01-01'); DATEPART(week, D); DATENAME(month, D); EOMONTH(D);
    SWITCHOFFSET(D, '+01:00'); TODATETIMEOFFSET(D, '+01:00'); DATEFROMPARTS(2000, 1, N % 28 + 1);
    DATETIMEFROMPARTS(2000, 1, N % 28 + 1, 0, 0, 0, 0); CURSOR_STATUS('local', S);
    SMALLDATETIMEFROMPARTS(2000, 1, N % 28 + 1, 0, 0); TIMEFROMPARTS(N % 24, 0, 0, 0, 0);
    DATETIME2FROMPARTS(2000, 1, N % 28 + 1, 0, 0, 0, 0, 0);
    DATETIMEOFFSETFROMPARTS(2000, 1, N % 28 + 1, 0, 0, 0, 0, 0, 0, 0);
    SERVERPROPERTY('ServerName'); FULLTEXTSERVICEPROPERTY(S); TYPE_NAME(N);
    SIN(N); COS(N); TAN(N); COT(N); ASIN(N % 2); ACOS(N % 2); ATAN(N); ATN2(N, 2); DEGREES(N);
    RADIANS(N); GREATEST(S, 'a'); LEAST(S, 'a'); FORMAT(N, '#,##0.00');
    SQL_VARIANT_PROPERTY(S, 'TotalBytes');
    CHECKSUM(NEWID()); GET_TRANSMISSION_STATUS(NEWID())""")
_AGGREGATES = _calls("""
    COUNT(DISTINCT S); COUNT_BIG(S); SUM(N * 1.5); AVG(N * 1.5); MIN(S); MAX(S);
    STDEV(N); STDEVP(N); VAR(N); VARP(N);
    STRING_AGG(CAST(S AS VARCHAR(MAX)), ',')""")
_WINDOWED = _calls("""
    ROW_NUMBER(); RANK(); DENSE_RANK(); NTILE(7); LAG(S); LEAD(S); FIRST_VALUE(S); LAST_VALUE(S);
    PERCENT_RANK(); CUME_DIST()""")
_ON_DEFINITIONS = _calls("""
    DB_ID(name); DB_NAME(object_id); OBJECT_ID(name); OBJECT_NAME(object_id); USER_ID(name);
    OBJECT_SCHEMA_NAME(object_id); OBJECT_DEFINITION(object_id); COL_LENGTH(name, 'Id');
    OBJECTPROPERTY(object_id, 'IsTable'); SCHEMA_ID(name); SCHEMA_NAME(schema_id);
    USER_NAME(object_id); DATABASE_PRINCIPAL_ID(name); COL_NAME(object_id, 1); TYPE_ID(name);
    COLUMNPROPERTY(object_id, 'Id', 'precision'); ODBCSCALE(schema_id, 0); IDENT_CURRENT(name);
    IDENT_SEED(name); IDENT_INCR(name); IS_MEMBER(name); IS_ROLEMEMBER(name, name);
    IS_SRVROLEMEMBER('sysadmin', name); HAS_DBACCESS(name); SUSER_SID(name); SUSER_ID(name);
    HAS_PERMS_BY_NAME(name, 'OBJECT', 'SELECT'); DATABASEPROPERTYEX(name, 'Status');
    COLLATIONPROPERTY(name, 'CodePage'); CONNECTIONPROPERTY(name); SESSION_CONTEXT(name);
    APPLOCK_MODE('public', name, 'Session'); APPLOCK_TEST('public', name, 'Shared', 'Session')""")
_KEYWORDS = ("CURRENT_TIMESTAMP", "SYSTEM_USER", "USER", "CURRENT_USER", "SESSION_USER")
_WITHOUT_ARGUMENTS = {
    name: name if name in _KEYWORDS or name.startswith("@@") else f"{name}()"
    for name in BUILTINS
    if name not in _ON_ROWS | _ON_DEFINITIONS
}

ROWS = script(
    "CREATE TABLE T (N INT IDENTITY PRIMARY KEY, S VARCHAR(50), D DATETIME2)",
    """INSERT T (S, D) SELECT CAST(NEWID() AS VARCHAR(50)), SYSDATETIME()
    FROM STRING_SPLIT(REPLICATE(CAST(',' AS VARCHAR(MAX)), {size} - 1), ',')""",
)


def reading(name: str, text: str) -> Case:
    return Case(name, script(text), only_reads=True)


def _each(kind: str, calls: dict[str, str], before: str, after: str = "") -> Iterator[Case]:
    for name, call in calls.items():
        yield reading(f"{kind}:{name}", f"{before} {call} {after}")


def _on_value(kind: str, calls: dict[str, str], declaration: str) -> Iterator[Case]:
    return _each(kind, calls, f"{declaration} IF", "IS NULL PRINT 'null'")


def of_definitions() -> Iterator[Case]:
    return _each("function", _ON_DEFINITIONS, "SELECT", "FROM sys.objects")


_VALUES = [
    *_on_value("function", _ON_TEXT, _TEXT),
    reading("sql:LIKE", f"{_TEXT} IF @s LIKE '%t_xt%[0-9]%' PRINT 'found'"),
    reading("sql:= of long values", f"{_TEXT} IF @s + 'a' = @s + 'b' PRINT 'equal'"),
    *_on_value(
        "sql",
        {
            "CAST to binary": "CAST(@s AS VARBINARY(MAX))",
            "CAST to varchar": "CAST(@s AS VARCHAR(MAX))",
            "CAST to a number": "TRY_CAST(@s AS DECIMAL(20, 2))",
        },
        _TEXT,
    ),
    reading("sql:SELECT of a long value", f"{_TEXT} SELECT @s"),
]

_DOCUMENTS = [
    *_on_value("function", _ON_JSON, _JSON),
    reading("sql:OPENJSON", f"{_JSON} SELECT COUNT(*) FROM OPENJSON(@s, '$.all')"),
    reading("sql:CAST to xml", _XML),
    *_on_value("method", _METHODS, _XML),
    reading("method:modify", f"{_XML} SET @x.modify('insert <n/> into (/r)[1]') SELECT 1"),
    reading("method:nodes", f"{_XML} SELECT COUNT(*) FROM @x.nodes('/r/a') AS n(a)"),
    reading("sql:STRING_SPLIT", f"{_LIST} SELECT COUNT(*) FROM STRING_SPLIT(@s, ',')"),
    reading("sql:FOR_JSON of a long value", f"{_TEXT} SELECT @s AS s FOR JSON PATH"),
    reading("sql:FOR_XML of a long value", f"{_TEXT} SELECT @s AS s FOR XML PATH"),
]

_ROWS = [
    *_each("function", _ON_ROWS | _WITHOUT_ARGUMENTS, "SELECT COUNT(", ") FROM T"),
    *_each("function", _AGGREGATES, "SELECT", "FROM T"),
    *_each("function", _WINDOWED, "SELECT", "OVER (ORDER BY S) FROM T"),
    reading(
        "function:SUM of decimals in a frame",
        "SELECT SUM(N * 1.5) OVER (ORDER BY S ROWS 100 PRECEDING) FROM T",
    ),
    reading("sql:AT TIME ZONE", "SELECT COUNT(D AT TIME ZONE 'Europe/Paris') FROM T"),
]

SCENARIOS = [
    Scenario("values", 3_000_000, "characters", _VALUES),
    Scenario("documents", 1_000_000, "characters", _DOCUMENTS),
    Scenario("functions", 2000, "rows", _ROWS, ROWS),
]

"""The system procedures behind ODBC's and JDBC's catalog calls, and .NET's DeriveParameters."""

import re
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from brokerd.engine import permissions
from brokerd.sql.catalog import DBO, Stored
from brokerd.sql.errors import SqlError
from brokerd.sql.interpreter import resolver
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.output import Columns
from brokerd.sql.statements import results
from brokerd.sql.statements.system_procedures import Procedure
from brokerd.sql.syntax import parser
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.tree import Name
from brokerd.sql.values import matching, types
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.types import Type
from brokerd.sql.views import constraints, descriptions, inventory
from brokerd.tables.rows import Row


class _Codes(NamedTuple):
    odbc: int
    managed: int  # .NET's SqlDbType
    widest: str


# Where types share an ODBC code, the one that a driver should choose comes first.
_TYPES = {
    widest.partition("(")[0]: _Codes(int(odbc), int(managed), widest)
    for widest, odbc, managed in map(
        str.split,
        """datetimeoffset -155 34; time -154 32; xml -152 25; sql_variant -150 23;
        uniqueidentifier -11 14; ntext -10 11; nvarchar(4000) -9 12; nchar(4000) -8 10; bit -7 2;
        tinyint -6 20; bigint -5 0; image -4 7; varbinary(8000) -3 21; binary(8000) -2 1;
        text -1 18; char(8000) 1 3; numeric(38,38) 2 5; decimal(38,38) 3 5; money 3 9;
        smallmoney 3 17; int 4 8; smallint 5 16; float 6 6; real 7 13; varchar(8000) 12 22;
        date 91 31; datetime2 93 33; datetime 93 4; smalldatetime 93 15""".split(";"),
    )
}
_ODBC_2 = {91: 9, 93: 11}
_DATETIME_CODES = {91: 1, 93: 3}
_OF_A_TABLE = "TABLE_QUALIFIER sysname, TABLE_OWNER sysname, TABLE_NAME sysname"
_OF_A_PROCEDURE = (
    "PROCEDURE_QUALIFIER sysname, PROCEDURE_OWNER sysname, PROCEDURE_NAME nvarchar(134)"
)
_OF_A_VALUE = (
    "DATA_TYPE smallint, TYPE_NAME sysname, PRECISION int, LENGTH int, SCALE smallint, "
    "RADIX smallint, NULLABLE smallint, REMARKS varchar(254), COLUMN_DEF nvarchar(4000), "
    "SQL_DATA_TYPE smallint, SQL_DATETIME_SUB smallint, CHAR_OCTET_LENGTH int, "
    "ORDINAL_POSITION int, IS_NULLABLE varchar(254)"
)
_OF_XML = ", ".join(
    f"SS_{name} sysname"
    for name in """UDT_CATALOG_NAME UDT_SCHEMA_NAME UDT_ASSEMBLY_TYPE_NAME
    XML_SCHEMACOLLECTION_CATALOG_NAME XML_SCHEMACOLLECTION_SCHEMA_NAME
    XML_SCHEMACOLLECTION_NAME""".split()
)
_DATA_TYPES = results.declared(
    "TYPE_NAME sysname, DATA_TYPE smallint, PRECISION int, LITERAL_PREFIX varchar(32), "
    "LITERAL_SUFFIX varchar(32), CREATE_PARAMS varchar(32), NULLABLE smallint, "
    "CASE_SENSITIVE smallint, SEARCHABLE smallint, UNSIGNED_ATTRIBUTE smallint, MONEY smallint, "
    "AUTO_INCREMENT smallint, LOCAL_TYPE_NAME sysname, MINIMUM_SCALE smallint, "
    "MAXIMUM_SCALE smallint, SQL_DATA_TYPE smallint, SQL_DATETIME_SUB smallint, "
    "NUM_PREC_RADIX int, INTERVAL_PRECISION smallint, USERTYPE smallint"
)
_TABLES = results.declared(f"{_OF_A_TABLE}, TABLE_TYPE varchar(32), REMARKS varchar(254)")
_COLUMNS = results.declared(
    f"{_OF_A_TABLE}, COLUMN_NAME sysname, {_OF_A_VALUE}, SS_IS_SPARSE smallint, "
    f"SS_IS_COLUMN_SET smallint, SS_IS_COMPUTED smallint, SS_IS_IDENTITY smallint, {_OF_XML}, "
    "SS_DATA_TYPE tinyint"
)
_KEYS = results.declared(f"{_OF_A_TABLE}, COLUMN_NAME sysname, KEY_SEQ smallint, PK_NAME sysname")
_FOREIGN_KEYS = results.declared(
    "".join(
        f"{side}TABLE_QUALIFIER sysname, {side}TABLE_OWNER sysname, {side}TABLE_NAME sysname, "
        f"{side}COLUMN_NAME sysname, "
        for side in ("PK", "FK")
    )
    + "KEY_SEQ smallint, UPDATE_RULE smallint, DELETE_RULE smallint, FK_NAME sysname, "
    "PK_NAME sysname, DEFERRABILITY smallint"
)
_ODBC_ACTIONS = {"CASCADE": 0, "NO ACTION": 1, "SET NULL": 2, "SET DEFAULT": 3}
_NOT_DEFERRABLE = 7
_INDEXES = results.declared(
    f"{_OF_A_TABLE}, NON_UNIQUE smallint, INDEX_QUALIFIER sysname, INDEX_NAME sysname, "
    "TYPE smallint, SEQ_IN_INDEX smallint, COLUMN_NAME sysname, COLLATION char(1), "
    "CARDINALITY int, PAGES int, FILTER_CONDITION varchar(128)"
)
_PROCEDURES = results.declared(
    f"{_OF_A_PROCEDURE}, NUM_INPUT_PARAMS int, NUM_OUTPUT_PARAMS int, NUM_RESULT_SETS int, "
    "REMARKS varchar(254), PROCEDURE_TYPE smallint"
)
_PARAMETERS = results.declared(
    f"{_OF_A_PROCEDURE}, COLUMN_NAME sysname, COLUMN_TYPE smallint, {_OF_A_VALUE}, "
    f"SS_TYPE_CATALOG_NAME sysname, SS_TYPE_SCHEMA_NAME sysname, {_OF_XML}, SS_DATA_TYPE tinyint"
)
_MANAGED_PARAMETERS = results.declared(
    "PARAMETER_NAME sysname, PARAMETER_TYPE smallint, MANAGED_DATA_TYPE smallint, "
    "CHARACTER_MAXIMUM_LENGTH int, NUMERIC_PRECISION smallint, NUMERIC_SCALE smallint, "
    "TYPE_CATALOG_NAME sysname, TYPE_SCHEMA_NAME sysname, TYPE_NAME sysname, XML_CATALOGNAME "
    "sysname, XML_SCHEMANAME sysname, XML_SCHEMACOLLECTIONNAME sysname, IS_NULLABLE bit, "
    "SS_DATETIME_PRECISION int, ORDINAL_POSITION smallint"
)
_SOURCE = results.declared("Text nvarchar(max)")
_PIECE = re.compile(r"[^\n]{0,254}\n|[^\n]{1,255}")  # a line, or as much of one as a row holds


def _size(kind: Type) -> int:
    if kind.family in ("text", "binary", "xml"):
        return max(kind.size, 0)
    return {"guid": 36, "variant": 8000}.get(kind.family) or descriptions.precision_of(kind)


def _codes(name: str, version: int) -> tuple[int, int, int | None]:
    """The ODBC type, as one code and as a code with its subcode."""
    code = _TYPES[name].odbc
    shown = _ODBC_2.get(code, code) if version == 2 else code
    return shown, 9 if code in _DATETIME_CODES else code, _DATETIME_CODES.get(code)


async def _data_types(frame: Frame, wanted: int | None, version: int) -> int:
    rows: list[Row] = []
    for name, codes in _TYPES.items():
        kind, (code, *verbose) = parser.parse_type(codes.widest), _codes(name, version)
        is_number, is_old = kind.family in types.NUMBERS, kind.size == types.MAX
        size = 2**31 // (1 + kind.is_unicode) - 1 if is_old else _size(kind)
        quote = None if is_number or kind.family in ("binary", "variant") else "'"
        prefix = "0x" if kind.family == "binary" else "N'" if kind.is_unicode else quote
        asks = (
            "precision,scale" if "," in codes.widest else "length" if "(" in codes.widest else None
        )
        asks = "scale" if kind.scale == 7 else asks
        scales = (
            (0 if asks else kind.scale, kind.scale) if is_number or kind.scale else (None, None)
        )
        if wanted in (None, 0, code, codes.odbc):
            rows.append(
                (
                    *(
                        name,
                        code,
                        size,
                        prefix,
                        quote,
                        asks,
                        1,
                        0,
                        3 if kind.family == "text" else 2,
                    ),
                    *(int(name == "tinyint") if is_number else None, int("money" in name)),
                    *(0 if is_number else None, name, *scales, *verbose),
                    *((2 if kind.family == "float" else 10) if is_number else None, None, 0),
                )
            )
    await results.send(frame, _DATA_TYPES, rows)
    return 0


async def _matches(frame: Frame, name: str, pattern: str | None, is_pattern: int) -> bool:
    await frame.session.yield_if_due()
    if pattern is None or not is_pattern:
        return pattern is None or pattern.lower() == name.lower()
    like = Job(matching.like, (matching.Matching.of(types.NVARCHAR),))
    return bool(await frame.session.work.call(like, name, pattern))


async def _named(
    frame: Frame, kinds: Iterable[str], name: str | None, schema: str | None, is_pattern: int
) -> list[Stored]:
    found = [
        one
        for one in await inventory.described(frame.session, frame.session.database, *kinds)
        if await _matches(frame, one.name, name, is_pattern)
        and await _matches(frame, one.schema, schema, is_pattern)
    ]
    return sorted(found, key=lambda one: (one.kind, one.schema.lower(), one.name.lower()))


def _database(frame: Frame, qualifier: str | None) -> str:
    name = frame.session.database.name
    if qualifier not in (None, "", "%") and (qualifier or "").lower() != name.lower():
        raise SqlError(15250, "The qualifier must be the name of the current database.")
    return name


def _containers(frame: Frame, asked: tuple[str | None, ...]) -> list[Row]:
    """A lone % among empty names asks for the databases, the schemas or the kinds of table."""
    session = frame.session
    if asked[:3] == ("%", "", ""):
        databases = session.engine.catalog.databases.values()
        names = [d.name for d in databases if permissions.may_connect(session.settings.user, d)]
        return [(name, None, None, None, None) for name in sorted(names)]
    if asked[:3] == ("", "%", ""):
        names = sorted(inventory.schemas(session, session.database))
        return [(None, name, None, None, None) for name in names]
    kinds = ("TABLE", "VIEW") if asked == ("", "", "", "%") else ()
    return [(None, None, None, kind, None) for kind in kinds]


async def _tables(
    frame: Frame, name: str, schema: str, qualifier: str, listed: str | None, is_pattern: int
) -> int:
    if containers := _containers(frame, (qualifier, schema, name, listed)):
        await results.send(frame, _TABLES, containers)
        return 0
    database = _database(frame, qualifier)
    asked = [part.strip(" '").upper() for part in (listed or "TABLE,VIEW").split(",")]
    found = await _named(frame, {"TABLE", "VIEW"}.intersection(asked), name, schema, is_pattern)
    await results.send(frame, _TABLES, [(database, t.schema, t.name, t.kind, None) for t in found])
    return 0


def _value(kind: Type, is_nullable: bool, default: str | None, place: int, version: int) -> Row:
    kind = types.INT if kind is types.NULL else kind
    is_number, length = kind.family in types.NUMBERS, max(descriptions.length_of(kind), 0)
    code, *verbose = _codes(kind.name, version)
    return (
        *(code, kind.name, _size(kind), length, kind.scale if is_number or kind.scale else None),
        *((2 if kind.family == "float" else 10) if is_number else None, int(is_nullable), None),
        *(default, *verbose, length if kind.family in ("text", "binary") else None, place),
        "YES" if is_nullable else "NO",
    )


async def _send_values(frame: Frame, columns: Columns, rows: list[Row], is_old: bool) -> None:
    """A procedure's first version has nothing between IS_NULLABLE and the last column."""
    if is_old:
        kept = [name for name, _ in columns].index("IS_NULLABLE") + 1
        columns, rows = [*columns[:kept], columns[-1]], [(*row[:kept], row[-1]) for row in rows]
    await results.send(frame, columns, rows)


async def _columns(
    is_old: bool,
    frame: Frame,
    table: str,
    schema: str,
    qualifier: str,
    wanted: str,
    _: int,
    version: int,
    is_pattern: int,
) -> int:
    database, rows = _database(frame, qualifier), list[Row]()
    for one in await _named(frame, ("TABLE", "VIEW"), table, schema, is_pattern):
        for place, column in enumerate(one.layout.columns, 1):
            if await _matches(frame, column.name, wanted, is_pattern):
                default = descriptions.default_of(one, column.name)[1]
                value = _value(column.type, column.nullable, default, place, version)
                flags = 0, 0, int(bool(column.formula)), int(bool(column.identity))
                rows.append(
                    (database, one.schema, one.name, column.name, *value, *flags, *[None] * 6, 0)
                )
    await _send_values(frame, _COLUMNS, rows, is_old)
    return 0


async def _primary_key(frame: Frame, table: str, schema: str, qualifier: str) -> int:
    rows = [
        (_database(frame, qualifier), one.schema, one.name, column, place, rule.name)
        for one in await _named(frame, ["TABLE"], table, schema, 0)
        for rule in one.layout.constraints
        for place, column in enumerate(rule.columns if rule.kind == st.PRIMARY_KEY else (), 1)
    ]
    await results.send(frame, _KEYS, rows)
    return 0


async def _foreign_keys(
    frame: Frame,
    parent_name: str | None,
    parent_schema: str,
    parent_qualifier: str,
    name: str | None,
    schema: str,
    qualifier: str,
) -> int:
    if parent_name is None and name is None:
        raise SqlError(15252, "sp_fkeys needs the name of at least one of the two tables.")
    session, rows = frame.session, list[Row]()
    databases = _database(frame, parent_qualifier), _database(frame, qualifier)
    parents = set(await _named(frame, ["TABLE"], parent_name, parent_schema, 0))
    for one in await _named(frame, ["TABLE"], name, schema, 0):
        for _, rule in descriptions.constraints(one, st.FOREIGN_KEY):
            parent, _, key = constraints.referenced(session, session.database, rule)
            actions = _ODBC_ACTIONS[rule.on_update], _ODBC_ACTIONS[rule.on_delete]
            pairs = zip(rule.parent_columns, rule.columns, strict=True) if parent in parents else ()
            rows += [
                (
                    *(databases[0], parent.schema, parent.name, theirs),
                    *(databases[1], one.schema, one.name, own),
                    *(place, *actions, rule.name, key.name, _NOT_DEFERRABLE),
                )
                for place, (theirs, own) in enumerate(pairs, 1)
            ]
    await results.send(frame, _FOREIGN_KEYS, rows)
    return 0


async def _indexes(
    frame: Frame, table: str, schema: str, qualifier: str, wanted: str, only_unique: str, _: str
) -> int:
    """The first row is about the table itself. No sizes are kept, so those are NULL."""
    database, rows = _database(frame, qualifier), list[Row]()
    for one in await _named(frame, ["TABLE"], table, schema, 0):
        names = database, one.schema, one.name
        rows.append((*names, None, None, None, 0, *[None] * 6))
        for number, rule in sorted(descriptions.indexes(one), key=lambda i: i[1].kind == st.INDEX):
            is_plain = rule.kind == st.INDEX
            if is_plain and only_unique in ("Y", "y"):
                continue
            if await _matches(frame, rule.name or "", wanted, 1):
                index = int(is_plain), one.name, rule.name, 1 if number == 1 else 3
                only = descriptions.index_row(one.id, number, rule)[-1]
                rows += [
                    (*names, *index, place, column, "A", None, None, only)
                    for place, column in enumerate(rule.columns, 1)
                ]
    await results.send(frame, _INDEXES, rows)
    return 0


async def _procedures(frame: Frame, name: str, schema: str, qualifier: str, is_pattern: int) -> int:
    rows = [
        (_database(frame, qualifier), one.schema, f"{one.name};1", -1, -1, -1, None, 2)
        for one in await _named(frame, ("PROCEDURE", "FUNCTION"), name, schema, is_pattern)
    ]
    await results.send(frame, _PROCEDURES, rows)
    return 0


def _signature(module: st.Module) -> list[st.Parameter]:
    return [st.Parameter("@RETURN_VALUE", module.returns or types.INT), *module.parameters]


async def _parameters(
    is_old: bool,
    frame: Frame,
    name: str,
    schema: str,
    qualifier: str,
    wanted: str,
    version: int,
    is_pattern: int,
) -> int:
    database, rows = _database(frame, qualifier), list[Row]()
    for one in await _named(frame, ("PROCEDURE", "FUNCTION"), name, schema, is_pattern):
        for place, given in enumerate(_signature(one.module)):
            if await _matches(frame, given.name, wanted, is_pattern):
                direction = 5 if not place else 2 if given.is_output else 1
                value = _value(given.type, place > 0, None, place, version)
                rows.append(
                    (
                        database,
                        one.schema,
                        f"{one.name};1",
                        given.name,
                        direction,
                        *value,
                        *[None] * 8,
                        0,
                    )
                )
    await _send_values(frame, _PARAMETERS, rows, is_old)
    return 0


async def _managed_parameters(frame: Frame, name: str | None, _: int, schema: str | None) -> int:
    stored = frame.session.procedures.get((name or "").lower())
    stored = stored or resolver.find(frame.session, Name(name or "", schema or DBO))[1]
    rows: list[Row] = []
    is_callable = stored is not None and stored.kind in ("PROCEDURE", "FUNCTION")
    for place, given in enumerate(_signature(stored.module) if stored and is_callable else ()):
        kind, direction = given.type, 4 if not place else 2 if given.is_output else 1
        length = _size(kind) if kind.family in ("text", "binary", "xml") else None
        digits = (kind.size, kind.scale) if kind.name == "decimal" else (None, None)
        rows.append(
            (
                *(given.name, direction, _TYPES[kind.name].managed, length, *digits, None, None),
                *(kind.name, None, None, None, int(place > 0), kind.scale, place),
            )
        )
    await results.send(frame, _MANAGED_PARAMETERS, rows)
    return 0


async def _source(frame: Frame, given: str | None) -> int:
    session, name = frame.session, parser.parse_name(given or "")
    _database(frame, name and name.database)
    stored = name and session.catalog(session.database).find(name)
    texts = dict(inventory.definitions(session, session.database))
    if stored is None or (text := texts.get(stored.id)) is None:
        raise SqlError(15009, f"'{given}' is not a module whose text you may see.")
    pieces = [(piece,) for piece in _PIECE.findall(text)]
    await results.send(frame, _SOURCE, pieces)
    return 0


def _naming(*names: str) -> str:
    return ", ".join(f"@{name} nvarchar(384) = NULL" for name in names)


_TABLE = _naming("table_name", "table_owner", "table_qualifier")
_PATTERN, _VERSION = "@fUsePattern bit = 1", "@ODBCVer int = 2"
_COLUMN = f"{_TABLE}, {_naming('column_name')}, @NameScope int = 0, {_VERSION}, {_PATTERN}"
_PARAMETER = (
    _naming("procedure_name", "procedure_owner", "procedure_qualifier", "column_name")
    + f", {_VERSION}, {_PATTERN}"
)

PROCEDURES = {
    "sp_datatype_info": Procedure(f"@data_type int = 0, {_VERSION}", _data_types),
    "sp_tables": Procedure(f"{_TABLE}, {_naming('table_type')}, {_PATTERN}", _tables),
    "sp_columns": Procedure(_COLUMN, partial(_columns, True)),
    "sp_columns_100": Procedure(_COLUMN, partial(_columns, False)),
    "sp_helptext": Procedure("@objname nvarchar(776)", _source),
    "sp_pkeys": Procedure(_TABLE, _primary_key),
    "sp_fkeys": Procedure(
        ", ".join(_TABLE.replace("@", f"@{side}") for side in ("pk", "fk")), _foreign_keys
    ),
    "sp_statistics": Procedure(
        f"{_TABLE}, {_naming('index_name')}, @is_unique char(1) = 'N', @accuracy char(1) = 'Q'",
        _indexes,
    ),
    "sp_stored_procedures": Procedure(
        f"{_naming('sp_name', 'sp_owner', 'sp_qualifier')}, {_PATTERN}", _procedures
    ),
    "sp_sproc_columns": Procedure(_PARAMETER, partial(_parameters, True)),
    "sp_sproc_columns_100": Procedure(_PARAMETER, partial(_parameters, False)),
    "sp_procedure_params_managed": Procedure(
        "@procedure_name sysname, @group_number int = 1, @procedure_schema sysname = NULL",
        _managed_parameters,
    ),
}

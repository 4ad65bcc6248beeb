"""The catalog views that describe one table or module at a time."""

from collections.abc import Callable, Iterable

from brokerd.sql.catalog import Stored
from brokerd.sql.compile.layouts import columns_of, positions
from brokerd.sql.syntax import statements as st
from brokerd.sql.values import functions, types
from brokerd.sql.values.types import Type
from brokerd.tables.connection import Row

#: Each type's system_type_id, which is also its user_type_id.
TYPE_IDS = {
    name: int(number)
    for name, number in map(
        str.split,
        "uniqueidentifier 36, date 40, time 41, datetime2 42, datetimeoffset 43, tinyint 48, "
        "smallint 52, int 56, smalldatetime 58, real 59, money 60, datetime 61, float 62, bit 104, "
        "decimal 106, smallmoney 122, bigint 127, varbinary 165, varchar 167, binary 173, "
        "char 175, nvarchar 231, nchar 239, xml 241".split(","),
    )
}
_PRECISIONS = {"float": 53, "real": 24, "date": 10, "smalldatetime": 16, "datetime": 23}
_WHOLE_SECONDS = {"time": 8, "datetime2": 19, "datetimeoffset": 26}
_INDEX_FORMS = ("HEAP", "CLUSTERED", "NONCLUSTERED")
_OF_A_TYPE = "system_type_id user_type_id max_length precision scale"
_OF_A_TABLE = "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME"
_OF_A_CONSTRAINT = f"CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME {_OF_A_TABLE}"

#: Lists the rows for one object, given the name of its database.
Describe = Callable[[str, Stored], Iterable[Row]]


def length_of(kind: Type) -> int:
    if kind.family in ("text", "binary", "xml"):
        return (kind.size or -1) * (2 if kind.is_unicode and kind.size > 0 else 1)
    return int(functions.FUNCTIONS["DATALENGTH"].make(kind).apply(None))


def _precision(kind: Type) -> int:
    if kind.family in ("integer", "decimal"):
        return types.as_decimal(kind).size
    if kind.name in _WHOLE_SECONDS:
        return _WHOLE_SECONDS[kind.name] + kind.scale + bool(kind.scale)
    return _PRECISIONS.get(kind.name, 0)


def _type(kind: Type) -> tuple[int, ...]:
    number = TYPE_IDS.get(kind.name, TYPE_IDS["int"])  # a bare NULL is an int
    return number, number, length_of(kind), _precision(kind), kind.scale


def indexes(table: Stored) -> list[tuple[int, st.Constraint]]:
    """The table's indexes with their ids. The primary key stands for the clustered index."""
    rules = table.layout.constraints
    others = [rule for rule in rules if rule.kind in (st.UNIQUE, st.INDEX)]
    return [(1, rule) for rule in rules if rule.kind == st.PRIMARY_KEY] + list(enumerate(others, 2))


def _columns(db: str, table: Stored) -> Iterable[Row]:
    for number, c in enumerate(table.layout.columns, 1):
        flags = map(bool, (c.nullable, c.identity, c.formula))
        yield table.id, c.name, number, *_type(c.type), *map(int, flags)


def _parameters(db: str, one: Stored) -> Iterable[Row]:
    if one.module.returns is not None:
        yield one.id, "", 0, *_type(one.module.returns), 1
    for number, given in enumerate(one.module.parameters, 1):
        yield one.id, given.name, number, *_type(given.type), int(given.is_output)


def index_row(object_id: int, index_id: int, name: str | None, kind: str = st.INDEX) -> Row:
    form = min(index_id, 2)
    flags = kind != st.INDEX, kind == st.PRIMARY_KEY
    return object_id, name, index_id, form, _INDEX_FORMS[form], *map(int, flags)


def _indexes(db: str, table: Stored) -> Iterable[Row]:
    found = indexes(table)
    if all(number != 1 for number, _ in found):
        yield index_row(table.id, 0, None)
    yield from (index_row(table.id, number, rule.name, rule.kind) for number, rule in found)


def _index_columns(db: str, table: Stored) -> Iterable[Row]:
    for index_id, rule in indexes(table):
        for number, place in enumerate(positions(table.layout, rule.columns), 1):
            yield table.id, index_id, number, place + 1, number, 0


def _standard_columns(db: str, table: Stored) -> Iterable[Row]:
    for number, column in enumerate(table.layout.columns, 1):
        kind = column.type
        is_number = kind.family in types.NUMBERS and kind != types.BIT
        yield (
            *(db, table.schema, table.name, column.name, number),
            *("YES" if column.nullable else "NO", kind.name),
            (kind.size or -1) if kind.family in ("text", "binary", "xml") else None,
            _precision(kind) if is_number else None,
            kind.scale if is_number and kind.family != "float" else None,
            kind.scale if kind.family == "time" else None,
        )


def _constraints(db: str, table: Stored, *kinds: str) -> Iterable[tuple[Row, st.Constraint]]:
    for rule in table.layout.constraints:
        if rule.kind in kinds and rule.text != st.INDEX:
            yield (db, table.schema, rule.name, db, table.schema, table.name), rule


def _table_constraints(db: str, table: Stored) -> Iterable[Row]:
    for names, rule in _constraints(db, table, *st.KEYS, st.FOREIGN_KEY, st.CHECK):
        yield *names, "UNIQUE" if rule.kind == st.UNIQUE else rule.kind


def _key_columns(db: str, table: Stored) -> Iterable[Row]:
    for names, rule in _constraints(db, table, *st.KEYS, st.FOREIGN_KEY):
        for number, place in enumerate(positions(table.layout, rule.columns), 1):
            yield *names, table.layout.columns[place].name, number


def _constraint_columns(db: str, table: Stored) -> Iterable[Row]:
    for names, rule in _constraints(db, table, *st.KEYS, st.FOREIGN_KEY, st.CHECK):
        yield from ((*names, column.name) for column in columns_of(table.layout, rule))


#: For each view, the kinds of object that it lists, its columns, and the rows of one object.
VIEWS: dict[str, tuple[str, str, Describe]] = {
    "columns": (
        "TABLE",
        f"object_id name column_id {_OF_A_TYPE} is_nullable is_identity is_computed",
        _columns,
    ),
    "parameters": (
        "PROCEDURE,FUNCTION",
        f"object_id name parameter_id {_OF_A_TYPE} is_output",
        _parameters,
    ),
    "indexes": (
        "TABLE",
        "object_id name index_id type type_desc is_unique is_primary_key",
        _indexes,
    ),
    "index_columns": (
        "TABLE",
        "object_id index_id index_column_id column_id key_ordinal is_included_column",
        _index_columns,
    ),
    "information_schema.tables": (
        "TABLE,VIEW",
        f"{_OF_A_TABLE} TABLE_TYPE",
        lambda db, one: [
            (db, one.schema, one.name, "VIEW" if one.kind == "VIEW" else "BASE TABLE")
        ],
    ),
    "information_schema.columns": (
        "TABLE",
        f"{_OF_A_TABLE} COLUMN_NAME ORDINAL_POSITION IS_NULLABLE DATA_TYPE "
        "CHARACTER_MAXIMUM_LENGTH NUMERIC_PRECISION NUMERIC_SCALE DATETIME_PRECISION",
        _standard_columns,
    ),
    "information_schema.table_constraints": (
        "TABLE",
        f"{_OF_A_CONSTRAINT} CONSTRAINT_TYPE",
        _table_constraints,
    ),
    "information_schema.key_column_usage": (
        "TABLE",
        f"{_OF_A_CONSTRAINT} COLUMN_NAME ORDINAL_POSITION",
        _key_columns,
    ),
    "information_schema.constraint_column_usage": (
        "TABLE",
        f"{_OF_A_CONSTRAINT} COLUMN_NAME",
        _constraint_columns,
    ),
    "information_schema.routines": (
        "PROCEDURE,FUNCTION",
        "SPECIFIC_CATALOG SPECIFIC_SCHEMA SPECIFIC_NAME "
        "ROUTINE_CATALOG ROUTINE_SCHEMA ROUTINE_NAME ROUTINE_TYPE",
        lambda db, one: [(db, one.schema, one.name, db, one.schema, one.name, one.kind)],
    ),
}

"""The catalog views that describe one table or module at a time."""

from collections.abc import Callable, Iterable

from brokerd.sql.catalog import Stored
from brokerd.sql.compile.layouts import columns_of, positions
from brokerd.sql.syntax import statements as st
from brokerd.sql.values import functions, types
from brokerd.sql.values.types import Type
from brokerd.sql.views.sources import moment
from brokerd.tables.rows import Row

#: Each type's system_type_id, which is also its user_type_id.
TYPE_IDS = {
    name: int(number)
    for name, number in map(
        str.split,
        "uniqueidentifier 36, date 40, time 41, datetime2 42, datetimeoffset 43, tinyint 48, "
        "smallint 52, int 56, smalldatetime 58, real 59, money 60, datetime 61, float 62, bit 104, "
        "decimal 106, smallmoney 122, bigint 127, varbinary 165, varchar 167, binary 173, "
        "char 175, nvarchar 231, nchar 239, xml 241, sql_variant 98".split(","),
    )
}
COLLATION = "Latin1_General_CI_AS"
_PRECISIONS = {"float": 53, "real": 24, "date": 10, "smalldatetime": 16, "datetime": 23}
_WHOLE_SECONDS = {"time": 8, "datetime2": 19, "datetimeoffset": 26}
_INDEX_FORMS = ("HEAP", "CLUSTERED", "NONCLUSTERED")
_OF_A_TYPE = "system_type_id user_type_id max_length precision scale"
OF_A_COLUMN = (
    f"object_id name column_id {_OF_A_TYPE} collation_name is_nullable is_identity is_computed"
)
_NEVER = "is_rowguidcol is_sparse is_column_set is_hidden is_filestream generated_always_type"
_ACTIONS = ("NO ACTION", "CASCADE", "SET NULL", "SET DEFAULT")
_STANDARD_TYPE = (
    "DATA_TYPE CHARACTER_MAXIMUM_LENGTH CHARACTER_OCTET_LENGTH NUMERIC_PRECISION "
    "NUMERIC_PRECISION_RADIX NUMERIC_SCALE DATETIME_PRECISION CHARACTER_SET_NAME COLLATION_NAME"
)
_OF_A_TABLE = "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME"
_OF_A_CONSTRAINT = f"CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME {_OF_A_TABLE}"

#: Lists the rows for one object, given the name of its database.
Describe = Callable[[str, Stored], Iterable[Row]]


def length_of(kind: Type) -> int:
    if kind.family in ("text", "binary", "xml"):
        return (kind.size or -1) * (2 if kind.is_unicode and kind.size > 0 else 1)
    if kind.family == "variant":
        return 8016
    return int(functions.FUNCTIONS["DATALENGTH"].make(kind).apply(None))


def precision_of(kind: Type) -> int:
    if kind.family in ("integer", "decimal"):
        return types.as_decimal(kind).size
    if kind.name in _WHOLE_SECONDS:
        return _WHOLE_SECONDS[kind.name] + kind.scale + bool(kind.scale)
    return _PRECISIONS.get(kind.name, 0)


def characters_of(kind: Type) -> int | None:
    return (kind.size or -1) if kind.family in ("text", "binary", "xml") else None


def octets_of(kind: Type) -> int | None:
    return length_of(kind) if kind.family in ("text", "binary", "xml") else None


def type_id(kind: Type) -> int:
    return TYPE_IDS.get(kind.name, TYPE_IDS["int"])  # a bare NULL is an int


def type_row(kind: Type) -> tuple[int, ...]:
    kind = types.INT if kind is types.NULL or kind.name == "int" else kind
    return type_id(kind), type_id(kind), length_of(kind), precision_of(kind), kind.scale


def spelling(kind: Type) -> str:
    """As a declaration has it."""
    if kind.family in ("text", "binary"):
        return f"{kind.name}({'max' if kind.size == types.MAX else kind.size})"
    if kind.name == "decimal":
        return f"decimal({kind.size},{kind.scale})"
    return (
        f"{kind.name}({kind.scale})"
        if kind.name in _WHOLE_SECONDS
        else kind.name.replace("null", "int")
    )


def collation_of(kind: Type) -> str | None:
    name = "BIN2" if kind.compares == types.EXACT else kind.compares
    return f"Latin1_General_{name}" if kind.family == "text" else None


def bracketed(expression: str) -> str:
    return f"({expression})"


def constraints(table: Stored, *kinds: str) -> list[tuple[int, st.Constraint]]:
    """Those of these kinds, with their ids. An index is no constraint."""
    return [
        (-(table.id % 100_000 * 1000 + number), rule)
        for number, rule in enumerate(table.layout.constraints)
        if rule.kind in kinds and rule.text != st.INDEX
    ]


def default_of(table: Stored, column: str) -> tuple[int, str | None]:
    """The id and the text of the column's default."""
    for number, rule in constraints(table, st.DEFAULT):
        if rule.columns[0].lower() == column.lower():
            return number, bracketed(rule.text)
    return 0, None


def action_row(action: str) -> tuple[int, str]:
    return _ACTIONS.index(action), action.replace(" ", "_")


def indexes(table: Stored) -> list[tuple[int, st.Constraint]]:
    """The table's indexes with their ids. The primary key stands for the clustered index."""
    rules = table.layout.constraints
    others = [rule for rule in rules if rule.kind in (st.UNIQUE, st.INDEX)]
    return [(1, rule) for rule in rules if rule.kind == st.PRIMARY_KEY] + list(enumerate(others, 2))


def column_row(table: Stored, place: int) -> Row:
    c = table.layout.columns[place]
    flags = map(int, map(bool, (c.nullable, c.identity, c.formula)))
    return table.id, c.name, place + 1, *type_row(c.type), collation_of(c.type), *flags


def _columns(db: str, table: Stored) -> Iterable[Row]:
    for place, column in enumerate(table.layout.columns):
        yield (
            *column_row(table, place),
            default_of(table, column.name)[0],
            *[0] * len(_NEVER.split()),
        )


def _computed_columns(db: str, table: Stored) -> Iterable[Row]:
    for place, column in enumerate(table.layout.columns):
        if column.formula:
            yield *column_row(table, place), bracketed(column.formula), 1


def _old_columns(db: str, table: Stored) -> Iterable[Row]:
    for place, c in enumerate(table.layout.columns, 1):
        yield c.name, table.id, *type_row(c.type)[:3], place, int(c.nullable)


def _parameters(db: str, one: Stored) -> Iterable[Row]:
    if one.module.returns is not None:
        yield one.id, "", 0, *type_row(one.module.returns), 1
    for number, given in enumerate(one.module.parameters, 1):
        yield one.id, given.name, number, *type_row(given.type), int(given.is_output)


def index_row(object_id: int, index_id: int, rule: st.Constraint | None) -> Row:
    """A heap has no rule."""
    form, kind = min(index_id, 2), st.INDEX if rule is None else rule.kind
    is_constraint = kind == st.UNIQUE and rule is not None and rule.text != st.INDEX
    tests = (
        (f"[{c}] {test} {'' if n is None else n}".strip() for c, test, n in rule.only)
        if rule
        else ()
    )
    only = " AND ".join(tests)
    flags = kind != st.INDEX, kind == st.PRIMARY_KEY, is_constraint, False, False, bool(only)
    name = rule and rule.name
    return (
        object_id,
        name,
        index_id,
        form,
        _INDEX_FORMS[form],
        *map(int, flags),
        bracketed(only) if only else None,
    )


def _indexes(db: str, table: Stored) -> Iterable[Row]:
    found = indexes(table)
    if all(number != 1 for number, _ in found):
        yield index_row(table.id, 0, None)
    yield from (index_row(table.id, number, rule) for number, rule in found)


def _index_columns(db: str, table: Stored) -> Iterable[Row]:
    for index_id, rule in indexes(table):
        for number, place in enumerate(positions(table.layout, rule.columns), 1):
            yield table.id, index_id, number, place + 1, number, 0, 0, 0


def _standard_type(kind: Type) -> Row:
    is_number = kind.family in types.NUMBERS and kind != types.BIT
    return (
        *(
            kind.name,
            characters_of(kind),
            octets_of(kind),
            precision_of(kind) if is_number else None,
        ),
        (2 if kind.family == "float" else 10) if is_number else None,
        kind.scale if is_number and kind.family != "float" else None,
        kind.scale if kind.family == "time" else None,
        ("UNICODE" if kind.is_unicode else "iso_1") if kind.family == "text" else None,
        collation_of(kind),
    )


def _standard_columns(db: str, table: Stored) -> Iterable[Row]:
    for number, column in enumerate(table.layout.columns, 1):
        yield (
            *(db, table.schema, table.name, column.name, number, default_of(table, column.name)[1]),
            *("YES" if column.nullable else "NO", *_standard_type(column.type)),
        )


def _standard_parameters(db: str, one: Stored) -> Iterable[Row]:
    if one.module.returns is not None:
        yield db, one.schema, one.name, 0, "OUT", "YES", "", *_standard_type(one.module.returns)
    for number, given in enumerate(one.module.parameters, 1):
        mode = "INOUT" if given.is_output else "IN"
        yield db, one.schema, one.name, number, mode, "NO", given.name, *_standard_type(given.type)


def _constraints(db: str, table: Stored, *kinds: str) -> Iterable[tuple[Row, st.Constraint]]:
    for _, rule in constraints(table, *kinds):
        yield (db, table.schema, rule.name, db, table.schema, table.name), rule


def _table_constraints(db: str, table: Stored) -> Iterable[Row]:
    for names, rule in _constraints(db, table, *st.KEYS, st.FOREIGN_KEY, st.CHECK):
        yield *names, "UNIQUE" if rule.kind == st.UNIQUE else rule.kind, "NO", "NO"


def _constraint_tables(db: str, table: Stored) -> Iterable[Row]:
    return (names for names, _ in _constraints(db, table, *st.KEYS, st.FOREIGN_KEY, st.CHECK))


def _routines(db: str, one: Stored) -> Iterable[Row]:
    names, at = (db, one.schema, one.name), moment(one.created_at)
    yield *names, *names, one.kind, at, at


def _key_columns(db: str, table: Stored) -> Iterable[Row]:
    for names, rule in _constraints(db, table, *st.KEYS, st.FOREIGN_KEY):
        for number, place in enumerate(positions(table.layout, rule.columns), 1):
            yield *names, table.layout.columns[place].name, number


def _constraint_columns(db: str, table: Stored) -> Iterable[Row]:
    for names, rule in _constraints(db, table, *st.KEYS, st.FOREIGN_KEY, st.CHECK):
        yield from ((*names, column.name) for column in columns_of(table.layout, rule))


#: For each view, the kinds of object that it lists, its columns, and the rows of one object.
VIEWS: dict[str, tuple[str, str, Describe]] = {
    **dict.fromkeys(
        ("columns", "all_columns"),
        ("TABLE,VIEW", f"{OF_A_COLUMN} default_object_id {_NEVER}", _columns),
    ),
    "computed_columns": ("TABLE", f"{OF_A_COLUMN} definition is_persisted", _computed_columns),
    "syscolumns": ("TABLE,VIEW", "name id xtype xusertype length colid isnullable", _old_columns),
    "parameters": (
        "PROCEDURE,FUNCTION",
        f"object_id name parameter_id {_OF_A_TYPE} is_output",
        _parameters,
    ),
    "indexes": (
        "TABLE",
        "object_id name index_id type type_desc is_unique is_primary_key is_unique_constraint "
        "is_disabled is_hypothetical has_filter filter_definition",
        _indexes,
    ),
    "index_columns": (
        "TABLE",
        "object_id index_id index_column_id column_id key_ordinal is_included_column "
        "is_descending_key partition_ordinal",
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
        "TABLE,VIEW",
        f"{_OF_A_TABLE} COLUMN_NAME ORDINAL_POSITION COLUMN_DEFAULT IS_NULLABLE {_STANDARD_TYPE}",
        _standard_columns,
    ),
    "information_schema.parameters": (
        "PROCEDURE,FUNCTION",
        "SPECIFIC_CATALOG SPECIFIC_SCHEMA SPECIFIC_NAME ORDINAL_POSITION PARAMETER_MODE IS_RESULT "
        f"PARAMETER_NAME {_STANDARD_TYPE}",
        _standard_parameters,
    ),
    "information_schema.check_constraints": (
        "TABLE",
        "CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME CHECK_CLAUSE",
        lambda db, one: [
            (db, one.schema, r.name, bracketed(r.text)) for _, r in constraints(one, st.CHECK)
        ],
    ),
    "information_schema.table_constraints": (
        "TABLE",
        f"{_OF_A_CONSTRAINT} CONSTRAINT_TYPE IS_DEFERRABLE INITIALLY_DEFERRED",
        _table_constraints,
    ),
    "information_schema.constraint_table_usage": ("TABLE", _OF_A_CONSTRAINT, _constraint_tables),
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
        "ROUTINE_CATALOG ROUTINE_SCHEMA ROUTINE_NAME ROUTINE_TYPE CREATED LAST_ALTERED",
        _routines,
    ),
}

"""Functions that look up databases, objects, columns and types."""

from collections.abc import Callable
from typing import Any

from brokerd.engine.state.entries import Database
from brokerd.sql.catalog import DBO, Stored
from brokerd.sql.errors import unsupported
from brokerd.sql.interpreter.builtin import Builtin, database_named
from brokerd.sql.interpreter.session_functions import IDENTITY
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.session import SqlSession
from brokerd.sql.syntax import parser
from brokerd.sql.syntax import statements as st
from brokerd.sql.values.types import INT, NVARCHAR, SMALLINT, SYSNAME, Type
from brokerd.sql.views import descriptions, inventory, queues

_KINDS = {
    "istable": "U",
    "isusertable": "U",
    "isprocedure": "P",
    "istrigger": "TR",
    "isview": "V",
    "isqueue": "SQ",
    "isscalarfunction": "FN",
    "isinlinefunction": "IF",
    "istablefunction": "IF TF",
    "isforeignkey": "F",
    "isprimarykey": "PK",
    "isuniquecnst": "UQ",
    "ischeckcnst": "C",
    "isdefaultcnst": "D",
    "isconstraint": "F PK UQ C D",
    "ismsshipped": "IT",
    "issystemtable": "",
    "isextendedproc": "",
}
#: The properties that only one kind of object has. They are NULL for the others.
_OF_A_KIND: dict[str, tuple[str, Callable[[Stored], object]]] = {
    "execisstartup": ("P", lambda one: one.is_startup),
    "execistriggerdisabled": ("TR", lambda one: not one.is_enabled),
    "execisinsteadoftrigger": ("TR", lambda one: one.module.is_instead),
    "execisaftertrigger": ("TR", lambda one: not one.module.is_instead),
    "execisinserttrigger": ("TR", lambda one: "INSERT" in one.module.events),
    "execisupdatetrigger": ("TR", lambda one: "UPDATE" in one.module.events),
    "execisdeletetrigger": ("TR", lambda one: "DELETE" in one.module.events),
    "tablehasidentity": ("U", lambda one: any(c.identity for c in one.layout.columns)),
    "tablehasprimarykey": (
        "U",
        lambda one: any(r.kind == st.PRIMARY_KEY for r in one.layout.constraints),
    ),
    "tableismemoryoptimized": ("U", lambda one: False),
    "tabletemporaltype": ("U", lambda one: False),
}
_OF_A_COLUMN: dict[str, Callable[[int, st.ColumnDefinition], int | None]] = {
    **dict.fromkeys(("columnid", "ordinal"), lambda place, column: place),
    "allowsnull": lambda place, column: int(column.nullable),
    "isidentity": lambda place, column: int(column.identity is not None),
    "iscomputed": lambda place, column: int(column.formula is not None),
    "charmaxlen": lambda place, column: descriptions.characters_of(column.type),
    "octetmaxlen": lambda place, column: descriptions.octets_of(column.type),
    "precision": lambda place, column: (
        descriptions.characters_of(column.type) or descriptions.precision_of(column.type)
    ),
    "scale": lambda place, column: _odbc_scale(
        descriptions.type_id(column.type), column.type.scale
    ),
    "usesansitrim": lambda place, column: 1 if column.type.family in ("text", "binary") else None,
    **dict.fromkeys(
        "isrowguidcol issparse iscolumnset ishidden isfulltextindexed isidnotforrepl "
        "generatedalwaystype".split(),
        lambda place, column: 0,
    ),
}
_WITHOUT_SCALE = ("float", "text", "binary", "guid", "xml", "variant")


def _object_id(frame: Frame, text: str, kind: str | None = None) -> int | None:
    session, name = frame.session, parser.parse_name(text)
    wanted = kind and kind.strip().upper()
    if name is not None and name.name.startswith("#"):
        if procedure := session.procedures.get(name.name.lower()):
            return procedure.id if wanted in (None, "P") else None
        table = session.temporary_table(name.name)
        return -1 - session.temporary.index(table) if table and wanted in (None, "U") else None
    database = name and database_named(frame, name.database)
    if not name or not database:
        return None
    queue, key = queues.find(database, name), ((name.schema or DBO).lower(), name.name.lower())
    if queue is not None and not queue.built_in:
        return queue.id if wanted in (None, "SQ") else None
    one = session.once_per_query(inventory.index, database).by_name.get(key)
    return one.id if one and wanted in (None, one.type) else None


def _with_id(frame: Frame, database: Database, object_id: int) -> inventory.Object | None:
    return frame.session.once_per_query(inventory.index, database).by_id.get(object_id)


def _object(field: Callable[[inventory.Object], str]) -> Builtin:
    def read(frame: Frame, object_id: int, database_id: int | None = None) -> Any:
        database = database_named(frame, _database_name(frame, database_id) or "")
        one = database and _with_id(frame, database, object_id)
        return field(one) if one else None

    return Builtin(SYSNAME, read, (INT, INT), 1)


def _object_property(frame: Frame, object_id: int, name: str) -> int | None:
    key, one = name.lower(), _with_id(frame, frame.session.database, object_id)
    if key in _KINDS:
        return int(one.type in _KINDS[key].split()) if one else None
    if key not in _OF_A_KIND:
        raise unsupported(f"the object property {name[:128]}")
    kind, read = _OF_A_KIND[key]
    return int(bool(read(one.stored))) if one and one.stored and one.type == kind else None


def _database_name(frame: Frame, database_id: int | None = None) -> str | None:
    session, get = frame.session, frame.session.engine.catalog.get
    found = session.database if database_id is None else get(Database, database_id)
    return found.name if found is not None and database_named(frame, found.name) else None


def _tables(session: SqlSession, database: Database) -> dict[int, Stored]:
    return {one.id: one for one in inventory.stored(session, database, "TABLE", "VIEW")}


def _columns(frame: Frame, database: Database | None, object_id: int | None) -> st.Layout:
    session = frame.session
    if -len(session.temporary) <= (object_id or 0) < 0:
        return session.temporary[-1 - (object_id or 0)].layout
    one = database and session.once_per_query(_tables, database).get(object_id or 0)
    return (
        inventory.with_columns(session, database, one).layout if database and one else st.Layout(())
    )


def _column_length(frame: Frame, table: str, column: str) -> int | None:
    name = parser.parse_name(table)
    layout = _columns(
        frame, name and database_named(frame, name.database), _object_id(frame, table)
    )
    place = layout.position(column)
    return None if place is None else descriptions.length_of(layout.columns[place].type)


def _column_name(frame: Frame, object_id: int, column_id: int) -> str | None:
    columns = _columns(frame, database_named(frame, None), object_id).columns
    return columns[column_id - 1].name if 0 < column_id <= len(columns) else None


def _column_property(frame: Frame, object_id: int, column: str, name: str) -> int | None:
    if (read := _OF_A_COLUMN.get(name.lower())) is None:
        raise unsupported(f"the column property {name[:128]}")
    if column.startswith("@"):
        raise unsupported("COLUMNPROPERTY of a parameter", instead="Read sys.parameters.")
    layout = _columns(frame, database_named(frame, None), object_id)
    place = layout.position(column)
    return None if place is None else read(place + 1, layout.columns[place])


def _odbc_scale(type_id: int, scale: int) -> int | None:
    name = _name_of(descriptions.TYPE_IDS, type_id)
    return None if name is None or name == "bit" or Type(name).family in _WITHOUT_SCALE else scale


def _of_identity(pick: Callable[[int | None, int, int], int]) -> Builtin:
    """`pick` is given the last value, the seed and the increment."""

    def read(frame: Frame, table: str) -> str | None:
        session, name = frame.session, parser.parse_name(table)
        database, object_id = (
            name and database_named(frame, name.database),
            _object_id(frame, table),
        )
        columns = _columns(frame, database, object_id).columns
        steps = next((column.identity for column in columns if column.identity), None)
        if steps is None or database is None or object_id is None:
            return None
        return str(pick(inventory.last_identity(session, database, object_id), *steps))

    return Builtin(IDENTITY, read, (NVARCHAR,))


def _schemas(frame: Frame) -> dict[str, int]:
    return inventory.schemas(frame.session, frame.session.database)


def _schema_id(frame: Frame, name: str = DBO) -> int | None:
    return inventory.by_lower_name(_schemas(frame)).get(name.lower())


def _name_of(ids: dict[str, int], wanted: int) -> str | None:
    return next((name for name, number in ids.items() if number == wanted), None)


def _definitions(session: SqlSession, database: Database) -> dict[int, str | None]:
    found = dict(inventory.definitions(session, database))
    for table in session.catalog(database).of_kind("TABLE"):
        for number, rule in descriptions.constraints(table, st.DEFAULT, st.CHECK):
            found[number] = descriptions.bracketed(rule.text)
    return found


def _definition(frame: Frame, object_id: int) -> str | None:
    return frame.session.once_per_query(_definitions, frame.session.database).get(object_id)


def _type_id(frame: Frame, text: str) -> int | None:
    name = parser.parse_name(text)
    return name and descriptions.TYPE_IDS.get(name.name.lower())


BUILTINS = {
    "DB_ID": Builtin(INT, lambda f, n=None: (d := database_named(f, n)) and d.id, (NVARCHAR,), 1),
    "DB_NAME": Builtin(SYSNAME, _database_name, (INT,), 1),
    "OBJECT_ID": Builtin(INT, _object_id, (NVARCHAR, NVARCHAR), 1),
    "OBJECT_NAME": _object(lambda one: one.name),
    "OBJECT_SCHEMA_NAME": _object(lambda one: one.schema),
    "OBJECT_DEFINITION": Builtin(NVARCHAR, _definition, (INT,)),
    "OBJECTPROPERTY": Builtin(INT, _object_property, (INT, NVARCHAR)),
    "COL_LENGTH": Builtin(SMALLINT, _column_length, (NVARCHAR, NVARCHAR)),
    "COL_NAME": Builtin(SYSNAME, _column_name, (INT, INT)),
    "COLUMNPROPERTY": Builtin(INT, _column_property, (INT, NVARCHAR, NVARCHAR)),
    "ODBCSCALE": Builtin(INT, lambda f, type_id, scale: _odbc_scale(type_id, scale), (INT, INT)),
    "IDENT_CURRENT": _of_identity(lambda last, seed, increment: seed if last is None else last),
    "IDENT_SEED": _of_identity(lambda last, seed, increment: seed),
    "IDENT_INCR": _of_identity(lambda last, seed, increment: increment),
    "SCHEMA_ID": Builtin(INT, _schema_id, (NVARCHAR,), 1),
    "SCHEMA_NAME": Builtin(SYSNAME, lambda f, n=1: _name_of(_schemas(f), n), (INT,), 1),
    "TYPE_ID": Builtin(INT, _type_id, (NVARCHAR,)),
    "TYPE_NAME": Builtin(SYSNAME, lambda f, n: _name_of(descriptions.TYPE_IDS, n), (INT,)),
}

"""Functions that read the session, the clock or the catalog. Each takes the frame first."""

import random
import socket
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NamedTuple
from uuid import uuid4

from brokerd.engine import permissions
from brokerd.engine.state.entries import Database
from brokerd.engine.state.users import ADMIN, User
from brokerd.sql.catalog import DBO, Stored
from brokerd.sql.compile.binder import check_count
from brokerd.sql.compile.expr import CONTEXTUAL, HEAVY, VOLATILE
from brokerd.sql.errors import SqlError, unsupported
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.session import SqlSession
from brokerd.sql.syntax import parser
from brokerd.sql.values import dates, types
from brokerd.sql.values.operators import Signature
from brokerd.sql.values.types import GUID, INT, MESSAGE, NVARCHAR, SYSNAME, Type
from brokerd.sql.views import descriptions, inventory, queues
from brokerd.sql.views.broker import transmission_status

_IDENTITY = Type("decimal", 38)
_OBJECT_PROPERTIES = {
    "istable": "U",
    "isusertable": "U",
    "isprocedure": "P",
    "istrigger": "TR",
    "isview": "V",
    "isqueue": "SQ",
    "isscalarfunction": "FN",
    "isforeignkey": "F",
    "isprimarykey": "PK",
    "isuniquecnst": "UQ",
    "ischeckcnst": "C",
    "isdefaultcnst": "D",
    "ismsshipped": "IT",
}


class _Builtin(NamedTuple):
    gives: Type
    apply: Callable[..., Any]
    takes: tuple[Type, ...] = ()
    optional: int = 0
    flags: int = CONTEXTUAL


def signature(name: str, given: list[Type]) -> tuple[Signature, int] | None:
    found = BUILTINS.get(name)
    if found is None:
        return None
    check_count(name, len(given), len(found.takes) - found.optional, len(found.takes))
    return Signature(found.takes[: len(given)], found.gives, found.apply), found.flags


def local_offset(frame: Frame) -> int:
    return time.localtime(frame.session.runtime.now() // 1000).tm_gmtoff // 60


def _clock(kind: Type, is_local: bool) -> _Builtin:
    def read(frame: Frame) -> Any:
        offset = local_offset(frame) if is_local else 0
        utc = dates.YEAR_1970 + frame.session.runtime.now() * dates.MILLISECOND
        return dates.fit(utc + offset * dates.MINUTE, offset, kind)

    return _Builtin(kind, read)


def _of_error(kind: Type, read: Callable[[SqlError], object]) -> _Builtin:
    return _Builtin(kind, lambda f: read(f.session.handled[-1]) if f.session.handled else None)


def _database(frame: Frame, name: str | None) -> Database | None:
    session = frame.session
    if name is not None:
        return session.database_named(name)
    may_connect = permissions.may_connect(session.settings.user, session.database)
    return session.database if may_connect else None


def _object_id(frame: Frame, text: str, kind: str | None = None) -> int | None:
    name = parser.parse_name(text)
    if name is not None and name.name.startswith("#"):
        table = frame.session.temporary_table(name.name)
        return -1 - frame.session.temporary.index(table) if table else None
    database = name and _database(frame, name.database)
    if not name or not database:
        return None
    queue, wanted = queues.find(database, name), ((name.schema or DBO).lower(), name.name.lower())
    if queue is not None and not queue.built_in:
        return queue.id if kind is None or kind.strip().upper() == "SQ" else None
    one = frame.session.once_per_query(inventory.index, database).by_name.get(wanted)
    return one.id if one and (kind is None or kind.strip().upper() == one.type) else None


def _with_id(frame: Frame, database: Database, object_id: int) -> inventory.Object | None:
    return frame.session.once_per_query(inventory.index, database).by_id.get(object_id)


def _object(field: Callable[[inventory.Object], str]) -> _Builtin:
    def read(frame: Frame, object_id: int, database_id: int | None = None) -> Any:
        database = _database(frame, _database_name(frame, database_id) or "")
        one = database and _with_id(frame, database, object_id)
        return field(one) if one else None

    return _Builtin(SYSNAME, read, (INT, INT), 1)


def _object_property(frame: Frame, object_id: int, name: str) -> int | None:
    kind = _OBJECT_PROPERTIES.get(name.lower())
    if kind is None:
        raise unsupported(f"the object property {name}")
    one = _with_id(frame, frame.session.database, object_id)
    return int(one.type == kind) if one else None


def _database_name(frame: Frame, database_id: int | None = None) -> str | None:
    session, get = frame.session, frame.session.engine.catalog.get
    found = session.database if database_id is None else get(Database, database_id)
    return found.name if found is not None and _database(frame, found.name) else None


def _tables(session: SqlSession, database: Database) -> dict[int, Stored]:
    return {one.id: one for one in reversed(inventory.described(session, database, "TABLE"))}


def _column_length(frame: Frame, table: str, column: str) -> int | None:
    name, wanted = parser.parse_name(table), _object_id(frame, table)
    database = name and wanted and _database(frame, name.database)
    stored = frame.session.once_per_query(_tables, database).get(wanted or 0) if database else None
    place = stored.layout.position(column) if stored else None
    if stored is None or place is None:
        return None
    return descriptions.length_of(stored.layout.columns[place].type)


def _schemas(frame: Frame) -> dict[str, int]:
    return inventory.schemas(frame.session, frame.session.database)


def _schema_id(frame: Frame, name: str = DBO) -> int | None:
    return inventory.by_lower_name(_schemas(frame)).get(name.lower())


def _name_of(ids: dict[str, int], wanted: int) -> str | None:
    return next((name for name, number in ids.items() if number == wanted), None)


def _transmission_status(frame: Frame, handle: str) -> str:
    session = frame.session
    return session.on_loop(lambda: transmission_status(session, handle))


def _login(user: User | None) -> str:
    return ADMIN if user is None else user.name


def _user(frame: Frame, user_id: int | None = None) -> str | None:
    session, user = frame.session, frame.session.settings.user
    if user_id is None:
        return "dbo" if user is None else user.name
    return _name_of(inventory.principals(session, session.database), user_id)


def _user_id(frame: Frame, name: str | None = None) -> int | None:
    session, user = frame.session, frame.session.settings.user
    if name is None and user is not None:
        return inventory.principal_id(session, session.database, user.id)
    known = inventory.by_lower_name(inventory.principals(session, session.database))
    return known.get("dbo" if name is None else name.lower())


def _columns_updated(frame: Frame) -> bytes | None:
    if not frame.all_columns:
        return None
    bits = sum(1 << n for n, name in enumerate(frame.all_columns) if name in frame.updated_columns)
    return bits.to_bytes((len(frame.all_columns) + 7) // 8 if bits else 0, "little")


def _server_property(frame: Frame, name: str) -> str | None:
    if name.lower() not in ("servername", "machinename", "instancename"):
        raise unsupported(f"the server property {name[:128]}")
    return None if name.lower() == "instancename" else socket.gethostname()


def _identity(value: int | None) -> str | None:
    return None if value is None else str(value)


def _state(frame: Frame) -> int:
    return -1 if frame.session.tran.is_doomed else int(frame.session.tran.count > 0)


def _cursor_status(frame: Frame, scope: str, name: str) -> int:
    holder = frame.session.cursors if scope.lower() == "global" else frame.cursors
    cursor = holder.get(name.lower())
    if cursor is None:
        return -2 if name.lower() in frame.program.cursors else -3
    return -1 if cursor.rows is None else int(bool(cursor.rows))


def _definitions(session: SqlSession, database: Database) -> dict[int, str | None]:
    return dict(inventory.definitions(session, database))


def _definition(frame: Frame, object_id: int) -> str | None:
    return frame.session.once_per_query(_definitions, frame.session.database).get(object_id)


def _random(frame: Frame, seed: int | None = None) -> float:
    return random.random() if seed is None else random.Random(seed).random()


_LOGIN = _Builtin(SYSNAME, lambda f: _login(f.session.settings.user))
_USER = _Builtin(SYSNAME, _user)
_HOST = _Builtin(SYSNAME, lambda f: socket.gethostname())

BUILTINS = {
    "GETDATE": _clock(types.DATETIME, True),
    "CURRENT_TIMESTAMP": _clock(types.DATETIME, True),
    "GETUTCDATE": _clock(types.DATETIME, False),
    "SYSDATETIME": _clock(types.DATETIME2, True),
    "SYSUTCDATETIME": _clock(types.DATETIME2, False),
    "SYSDATETIMEOFFSET": _clock(types.DATETIMEOFFSET, True),
    "NEWID": _Builtin(GUID, lambda f: str(uuid4()).upper(), flags=VOLATILE),
    "NEWSEQUENTIALID": _Builtin(GUID, lambda f: f.session.service.sequential_id(), flags=VOLATILE),
    "RAND": _Builtin(types.FLOAT, _random, (INT,), 1),
    "ERROR_NUMBER": _of_error(INT, lambda error: error.number),
    "ERROR_MESSAGE": _of_error(MESSAGE, lambda error: error.message),
    "ERROR_SEVERITY": _of_error(INT, lambda error: error.severity),
    "ERROR_STATE": _of_error(INT, lambda error: error.state),
    "ERROR_LINE": _of_error(INT, lambda error: error.line),
    "ERROR_PROCEDURE": _of_error(SYSNAME, lambda error: error.procedure),
    "XACT_STATE": _Builtin(types.SMALLINT, _state),
    "SCOPE_IDENTITY": _Builtin(_IDENTITY, lambda f: _identity(f.identity)),
    "@@IDENTITY": _Builtin(_IDENTITY, lambda f: _identity(f.session.identity)),
    "@@ROWCOUNT": _Builtin(INT, lambda f: f.session.row_count),
    "ROWCOUNT_BIG": _Builtin(types.BIGINT, lambda f: f.session.row_count),
    "@@TRANCOUNT": _Builtin(INT, lambda f: f.session.tran.count),
    "@@FETCH_STATUS": _Builtin(INT, lambda f: f.session.fetch_status),
    "CURSOR_STATUS": _Builtin(types.SMALLINT, _cursor_status, (NVARCHAR, NVARCHAR)),
    "@@ERROR": _Builtin(INT, lambda f: f.session.error),
    "@@SPID": _Builtin(INT, lambda f: f.session.spid),
    "@@PROCID": _Builtin(INT, lambda f: f.module.id if f.module else 0),
    "@@NESTLEVEL": _Builtin(INT, lambda f: f.session.frames.index(f)),
    "TRIGGER_NESTLEVEL": _Builtin(INT, lambda f: f.session.triggers),
    "@@VERSION": _Builtin(MESSAGE, lambda f: f"brokerd {version('brokerd')}"),
    "@@SERVERNAME": _HOST,
    "HOST_NAME": _Builtin(SYSNAME, lambda f: f.session.host_name),
    "APP_NAME": _Builtin(SYSNAME, lambda f: f.session.application),
    "SUSER_SNAME": _LOGIN,
    "SUSER_NAME": _LOGIN,
    "SYSTEM_USER": _LOGIN,
    "ORIGINAL_LOGIN": _Builtin(SYSNAME, lambda f: _login(f.session.login)),
    **dict.fromkeys(("USER", "CURRENT_USER", "SESSION_USER"), _USER),
    "USER_NAME": _Builtin(SYSNAME, _user, (INT,), 1),
    **dict.fromkeys(("USER_ID", "DATABASE_PRINCIPAL_ID"), _Builtin(INT, _user_id, (NVARCHAR,), 1)),
    "CONTEXT_INFO": _Builtin(Type("varbinary", 128), lambda f: f.session.context_info),
    "COLUMNS_UPDATED": _Builtin(Type("varbinary", 128), _columns_updated),
    "SERVERPROPERTY": _Builtin(SYSNAME, _server_property, (NVARCHAR,)),
    "FULLTEXTSERVICEPROPERTY": _Builtin(
        INT, lambda f, name: 0 if name.lower() == "isfulltextinstalled" else None, (NVARCHAR,)
    ),
    "TYPE_NAME": _Builtin(SYSNAME, lambda f, n: _name_of(descriptions.TYPE_IDS, n), (INT,)),
    "DB_ID": _Builtin(INT, lambda f, n=None: (d := _database(f, n)) and d.id, (NVARCHAR,), 1),
    "DB_NAME": _Builtin(SYSNAME, _database_name, (INT,), 1),
    "OBJECT_ID": _Builtin(INT, _object_id, (NVARCHAR, NVARCHAR), 1),
    "OBJECT_NAME": _object(lambda one: one.name),
    "OBJECT_SCHEMA_NAME": _object(lambda one: one.schema),
    "OBJECT_DEFINITION": _Builtin(NVARCHAR, _definition, (INT,)),
    "OBJECTPROPERTY": _Builtin(INT, _object_property, (INT, NVARCHAR)),
    "COL_LENGTH": _Builtin(INT, _column_length, (NVARCHAR, NVARCHAR)),
    "SCHEMA_ID": _Builtin(INT, _schema_id, (NVARCHAR,), 1),
    "SCHEMA_NAME": _Builtin(SYSNAME, lambda f, n=1: _name_of(_schemas(f), n), (INT,), 1),
    "GET_TRANSMISSION_STATUS": _Builtin(MESSAGE, _transmission_status, (GUID,), flags=HEAVY),
}

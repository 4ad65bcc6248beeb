"""Functions that read the clock, or the session's own state."""

import random
import time
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from brokerd.sql.compile.expr import HEAVY, VOLATILE
from brokerd.sql.errors import SqlError
from brokerd.sql.interpreter.builtin import Builtin
from brokerd.sql.session import app_locks
from brokerd.sql.session.frame import Frame
from brokerd.sql.values import dates, types
from brokerd.sql.values.types import GUID, INT, MESSAGE, NVARCHAR, SMALLINT, SYSNAME, Type
from brokerd.sql.views import security
from brokerd.sql.views.broker import transmission_status

IDENTITY = Type("decimal", 38)
_LOCK_MODES = {mode.lower(): mode for mode in app_locks.MODES}
_RESOURCE = Type("nvarchar", 255)


def local_offset(frame: Frame) -> int:
    return time.localtime(frame.session.runtime.now() // 1000).tm_gmtoff // 60


def _clock(kind: Type, is_local: bool) -> Builtin:
    def read(frame: Frame) -> Any:
        offset = local_offset(frame) if is_local else 0
        utc = dates.YEAR_1970 + frame.session.runtime.now() * dates.MILLISECOND
        return dates.fit(utc + offset * dates.MINUTE, offset, kind)

    return Builtin(kind, read)


def _of_error(kind: Type, read: Callable[[SqlError], object]) -> Builtin:
    return Builtin(kind, lambda f: read(f.session.handled[-1]) if f.session.handled else None)


def _transmission_status(frame: Frame, handle: str) -> str:
    session = frame.session
    return session.on_loop(lambda: transmission_status(session, handle))


def _columns_updated(frame: Frame) -> bytes | None:
    if not frame.all_columns:
        return None
    bits = sum(1 << n for n, name in enumerate(frame.all_columns) if name in frame.updated_columns)
    return bits.to_bytes((len(frame.all_columns) + 7) // 8 if bits else 0, "little")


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


def _random(frame: Frame, seed: int | None = None) -> float:
    return random.random() if seed is None else random.Random(seed).random()


def _nest_level(frame: Frame) -> int:
    """sp_executesql counts as a level of its own, besides its text."""
    called = frame.session.frames[1 : frame.session.frames.index(frame) + 1]
    return sum(1 + (one.module is None and one.home is not None) for one in called)


def _trigger_level(frame: Frame, object_id: int = 0) -> int:
    if not object_id:
        return frame.session.triggers
    return sum(
        one.module is not None and one.module.id == object_id for one in frame.session.frames
    )


def lock_mode(name: str | None) -> str:
    if (mode := _LOCK_MODES.get((name or "").strip().lower())) is None:
        raise SqlError(1225, f"The lock's mode must be one of {', '.join(app_locks.MODES)}.")
    return mode


def lock_hold(
    frame: Frame, principal: str | None, name: str | None, owner: str | None
) -> app_locks.Hold:
    """Checks the arguments that name an application lock."""
    session, owner = frame.session, (owner or "transaction").strip().lower()
    database, principal = session.find_database(None), (principal or "public").lower()
    if name is None or owner not in ("transaction", "session"):
        raise SqlError(1224, "A lock needs a resource, and the owner 'Transaction' or 'Session'.")
    if owner == "transaction" and not session.tran.count:
        raise SqlError(3918, "A lock whose owner is 'Transaction' needs an active transaction.")
    if principal != "public":
        own = security.current(session, database)
        allowed = {own.id, *security.all_roles_of(session, database, own)}
        is_owner = security.FIXED_ROLES["db_owner"] in allowed
        everyone = security.principals(session, database)
        if not any(w.name.lower() == principal and (is_owner or w.id in allowed) for w in everyone):
            said = f"The database-principal '{principal}' does not exist or user is not a member."
            raise SqlError(1202, said)
    return app_locks.Hold(app_locks.Resource(database.id, principal, name), owner == "transaction")


def _held_mode(frame: Frame, principal: str, name: str, owner: str) -> str:
    session = frame.session
    return session.service.app_locks.mode_of(session, lock_hold(frame, principal, name, owner))


def _is_free(frame: Frame, principal: str, name: str, mode: str, owner: str) -> int:
    session, hold = frame.session, lock_hold(frame, principal, name, owner)
    return int(session.service.app_locks.is_free(session, hold.resource, lock_mode(mode)))


BUILTINS = {
    "GETDATE": _clock(types.DATETIME, True),
    "CURRENT_TIMESTAMP": _clock(types.DATETIME, True),
    "GETUTCDATE": _clock(types.DATETIME, False),
    "SYSDATETIME": _clock(types.DATETIME2, True),
    "SYSUTCDATETIME": _clock(types.DATETIME2, False),
    "SYSDATETIMEOFFSET": _clock(types.DATETIMEOFFSET, True),
    "NEWID": Builtin(GUID, lambda f: str(uuid4()).upper(), flags=VOLATILE),
    "NEWSEQUENTIALID": Builtin(GUID, lambda f: f.session.service.sequential_id(), flags=VOLATILE),
    "RAND": Builtin(types.FLOAT, _random, (INT,), 1),
    "ERROR_NUMBER": _of_error(INT, lambda error: error.number),
    "ERROR_MESSAGE": _of_error(MESSAGE, lambda error: error.message),
    "ERROR_SEVERITY": _of_error(INT, lambda error: error.severity),
    "ERROR_STATE": _of_error(INT, lambda error: error.state),
    "ERROR_LINE": _of_error(INT, lambda error: error.line),
    "ERROR_PROCEDURE": _of_error(SYSNAME, lambda error: error.procedure),
    "XACT_STATE": Builtin(SMALLINT, _state),
    "SCOPE_IDENTITY": Builtin(IDENTITY, lambda f: _identity(f.identity)),
    "@@IDENTITY": Builtin(IDENTITY, lambda f: _identity(f.session.identity)),
    "@@ROWCOUNT": Builtin(INT, lambda f: f.session.row_count),
    "ROWCOUNT_BIG": Builtin(types.BIGINT, lambda f: f.session.row_count),
    "@@TRANCOUNT": Builtin(INT, lambda f: f.session.tran.count),
    "@@FETCH_STATUS": Builtin(INT, lambda f: f.session.fetch_status),
    "@@CURSOR_ROWS": Builtin(INT, lambda f: f.session.cursor_rows),
    "CURSOR_STATUS": Builtin(SMALLINT, _cursor_status, (NVARCHAR, NVARCHAR)),
    "@@ERROR": Builtin(INT, lambda f: f.session.error),
    "@@SPID": Builtin(SMALLINT, lambda f: f.session.spid),
    "@@PROCID": Builtin(INT, lambda f: f.module.id if f.module else 0),
    "@@NESTLEVEL": Builtin(INT, _nest_level),
    "@@OPTIONS": Builtin(INT, lambda f: f.session.settings.options),
    "@@LOCK_TIMEOUT": Builtin(INT, lambda f: f.session.settings.lock_timeout),
    "@@TEXTSIZE": Builtin(INT, lambda f: f.session.settings.textsize),
    "TRIGGER_NESTLEVEL": Builtin(INT, _trigger_level, (INT,), 1),
    "HOST_NAME": Builtin(SYSNAME, lambda f: f.session.host_name),
    "HOST_ID": Builtin(
        Type("varchar", 10), lambda f: str(f.session.link.process_id if f.session.link else 0)
    ),
    "APP_NAME": Builtin(SYSNAME, lambda f: f.session.application),
    "ORIGINAL_DB_NAME": Builtin(SYSNAME, lambda f: f.session.home.name),
    "CONTEXT_INFO": Builtin(Type("varbinary", 128), lambda f: f.session.context_info),
    "SESSION_CONTEXT": Builtin(
        types.VARIANT, lambda f, key: f.session.context.get(key.lower(), [None])[0], (SYSNAME,)
    ),
    "COLUMNS_UPDATED": Builtin(Type("varbinary", 128), _columns_updated),
    "APPLOCK_MODE": Builtin(Type("nvarchar", 32), _held_mode, (SYSNAME, _RESOURCE, SYSNAME)),
    "APPLOCK_TEST": Builtin(SMALLINT, _is_free, (SYSNAME, _RESOURCE, SYSNAME, SYSNAME)),
    "GET_TRANSMISSION_STATUS": Builtin(MESSAGE, _transmission_status, (GUID,), flags=HEAVY),
}

"""The system procedures that change something. Each returns its status, or None for @@ERROR."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from brokerd.engine import permissions
from brokerd.sql.errors import SqlError
from brokerd.sql.interpreter import interpreter, session_functions
from brokerd.sql.session.frame import Frame
from brokerd.sql.statements import principals, renames, schema
from brokerd.sql.syntax import definitions, parser
from brokerd.sql.syntax import statements as st

_BAD_CALL = -999
_LARGEST_CONTEXT = 1024 * 1024
_PER_KEY = 128  # bytes


class Procedure(NamedTuple):
    parameters: str
    #: Takes its own frame, then its arguments in the order of `parameters`.
    run: Callable[..., Awaitable[int | None]]


async def _get_lock(
    frame: Frame, resource: str | None, mode: str | None, owner: str, timeout: int | None, by: str
) -> int:
    session = frame.session
    try:
        hold = session_functions.lock_hold(frame, by, resource, owner)
        known = session_functions.lock_mode(mode)
    except SqlError as error:
        await session.output.say("print", error.message)
        return _BAD_CALL
    timeout = session.settings.lock_timeout if timeout is None else timeout
    return await session.service.app_locks.acquire(session, hold, known, timeout / 1000)


async def _release_lock(frame: Frame, resource: str | None, owner: str, by: str) -> int:
    session, hold = frame.session, session_functions.lock_hold(frame, by, resource, owner)
    if session.service.app_locks.release(session, hold):
        return 0
    said = f"Cannot release the application lock (Database Principal: '{by}', Resource: "
    error = SqlError(1223, f"{said}'{resource}') because it is not currently held.")
    await interpreter.fail(frame, error, frame.line)
    return _BAD_CALL


async def _set_option(frame: Frame, procedure: str | None, option: str, value: str) -> int:
    session, user = frame.session, frame.session.settings.user
    if user is not None and not user.is_admin:
        raise permissions.denied(user, "admin", "on this daemon")
    is_on = {"on": True, "true": True, "off": False, "false": False}.get((value or "").lower())
    if (option or "").lower() != "startup" or is_on is None:
        raise SqlError(15600, "sp_procoption takes the option 'startup', with 'on' or 'off'.")

    async def change() -> None:
        name = parser.parse_name(procedure or "")
        stored = None
        if name is not None:
            database, catalog = await schema.open_catalog(frame, name)
            stored = catalog.find(name)
        if stored is None or stored.kind != "PROCEDURE":
            raise SqlError(15165, f"Could not find the procedure '{procedure}'.")
        if database is not session.service.master or stored.owner:
            raise SqlError(15398, "A start-up procedure must be in master, and made by an admin.")
        if is_on and stored.module.parameters:
            raise SqlError(15399, "A start-up procedure cannot have parameters.")
        session.tran.define(database, stored.id, replace(stored, is_startup=is_on))

    await interpreter.atomically(frame, change)
    return 0


async def _rename(frame: Frame, old: str | None, new: str | None, kind: str | None) -> int:
    await interpreter.atomically(frame, partial(renames.rename, frame, old, new, kind))
    return 0


async def _set_context(frame: Frame, key: str | None, value: str | None, is_fixed: int) -> int:
    session = frame.session
    if key is None:
        raise SqlError(225, "The parameters supplied for sp_set_session_context are not valid.")
    old, was_fixed = session.context.get(key.lower(), (None, False))
    if was_fixed:
        raise SqlError(15664, f"Cannot set key '{key}' in the session context. It is read-only.")
    growth = len(value or "") - len(old or "") + _PER_KEY * (key.lower() not in session.context)
    held = sum(len(one or "") + _PER_KEY for one, _ in session.context.values())
    if held + growth > _LARGEST_CONTEXT:
        raise SqlError(15665, f"The value of '{key}' would take the session context over 1 MB.")
    session.keep_text(growth)
    session.context[key.lower()] = value, bool(is_fixed)
    return 0


async def _change_role(is_dropped: bool, frame: Frame, role: str | None, member: str | None) -> int:
    change = st.Membership(role or "", member or "", is_dropped)
    change.line = frame.line
    try:
        await principals.change_members(frame, change)
    except SqlError as error:
        await interpreter.fail(frame, error, frame.line)
        return 1
    return 0


async def _change_server_role(is_dropped: bool, frame: Frame, login: str, role: str) -> int:
    return await _change_role(is_dropped, frame, role, login)


def _idle(name: str, notice: str, *parameters: str) -> tuple[str, Procedure]:
    """One that does nothing here, with a notice if that matters."""

    async def run(frame: Frame, *_: object) -> int:
        if notice:
            await frame.session.output.say("notice", f"{name} {notice}")
        return 0

    return name, Procedure(", ".join(f"@{one} sql_variant = NULL" for one in parameters), run)


_OWNER = "@LockOwner varchar(32) = 'Transaction'"
_PRINCIPAL = "@DbPrincipal sysname = 'public'"
_LEVELS = [f"level{level}{part}" for level in range(3) for part in ("type", "name")]
_NO_PROPERTIES = "has no effect: brokerd keeps no extended properties."
_OF_A_ROLE, _OF_A_LOGIN = (
    "@rolename sysname, @membername sysname",
    "@loginame sysname, @rolename sysname",
)

PROCEDURES = {
    "sp_getapplock": Procedure(
        f"@Resource nvarchar(255) = NULL, @LockMode varchar(32), {_OWNER}, "
        f"@LockTimeout int = NULL, {_PRINCIPAL}",
        _get_lock,
    ),
    "sp_releaseapplock": Procedure(
        f"@Resource nvarchar(255) = NULL, {_OWNER}, {_PRINCIPAL}", _release_lock
    ),
    "sp_procoption": Procedure(
        "@ProcName nvarchar(776), @OptionName varchar(35), @OptionValue varchar(12)", _set_option
    ),
    "sp_rename": Procedure(
        "@objname nvarchar(1035), @newname sysname, @objtype varchar(13) = NULL", _rename
    ),
    "sp_set_session_context": Procedure(
        "@key sysname, @value sql_variant, @read_only bit = 0", _set_context
    ),
    "sp_addrolemember": Procedure(_OF_A_ROLE, partial(_change_role, False)),
    "sp_droprolemember": Procedure(_OF_A_ROLE, partial(_change_role, True)),
    "sp_addsrvrolemember": Procedure(_OF_A_LOGIN, partial(_change_server_role, False)),
    "sp_dropsrvrolemember": Procedure(_OF_A_LOGIN, partial(_change_server_role, True)),
    **dict(
        [
            _idle("sp_changedbowner", definitions.NO_OWNERS, "loginame", "map"),
            _idle("sp_addextendedproperty", _NO_PROPERTIES, "name", "value", *_LEVELS),
            _idle("sp_updateextendedproperty", _NO_PROPERTIES, "name", "value", *_LEVELS),
            _idle("sp_dropextendedproperty", _NO_PROPERTIES, "name", *_LEVELS),
            _idle("sp_recompile", "", "objname"),
            _idle("sp_refreshview", "", "viewname"),
            _idle("sp_delete_database_backuphistory", "", "database_name"),
        ]
    ),
}

"""Functions that say who the session is, and what it may do."""

from collections.abc import Iterable

from brokerd.engine import permissions
from brokerd.engine.state.entries import Database
from brokerd.sql.catalog import DATABASE_GRANTS, Stored
from brokerd.sql.compile.expr import Relation, TableFunction
from brokerd.sql.errors import unsupported
from brokerd.sql.interpreter.builtin import Builtin, database_named
from brokerd.sql.session.frame import Frame
from brokerd.sql.syntax import parser
from brokerd.sql.syntax import statements as st
from brokerd.sql.values import bodies
from brokerd.sql.values.types import INT, NVARCHAR, SYSNAME, Type
from brokerd.sql.views import inventory, queues, security
from brokerd.sql.views.sessions import login_name
from brokerd.tables.rows import Row

_SID = Type("varbinary", 85)
_OF_TABLES = ("SELECT", "INSERT", "UPDATE", "DELETE")
_OF_OWNERS = ("ALTER", "CONTROL", "VIEW DEFINITION")


def _principal(frame: Frame, key: str | int | None) -> security.Principal | None:
    """By its name or its id, and by default the session's own."""
    session = frame.session
    if key is None:
        return security.current(session, session.database)
    everyone = session.once_per_query(security.principals, session.database)
    wanted = key.lower() if isinstance(key, str) else key
    return next((who for who in everyone if wanted in (who.name.lower(), who.id)), None)


def _login(frame: Frame, key: str | int | bytes | None) -> tuple[str, int, bytes, bool] | None:
    """By its name, its id or its sid, and by default the session's own."""
    key = login_name(frame.session.settings.user) if key is None else key
    wanted = {"sa": "admin"}.get(key.lower(), key.lower()) if isinstance(key, str) else key
    known = security.logins(frame.session)
    return next((one for one in known if wanted in (one[0].lower(), one[1], one[2])), None)


def _of_login(gives: Type, field: int, takes: Type) -> Builtin:
    def read(frame: Frame, key: str | int | bytes | None = None) -> object:
        found = _login(frame, bodies.raw(key) if takes is _SID and key is not None else key)
        return found and found[field]

    return Builtin(gives, read, (takes,), 1)


def _own_name(frame: Frame, *key: str | int | bytes) -> str | None:
    """An activated program has a name too, though it is no login."""
    found = _login(frame, key[0]) if key else [login_name(frame.session.settings.user)]
    return found[0] if found else None


def _is_member(frame: Frame, name: str, member: str | None = None) -> int | None:
    session, role, who = frame.session, _principal(frame, name), _principal(frame, member)
    if role is None or who is None:
        return None
    is_in_all = (
        who.id == security.DBO_ID and role.name in security.FIXED_ROLES and "deny" not in role.name
    )
    return int(
        role.id == who.id
        or is_in_all
        or role.id in security.all_roles_of(session, session.database, who)
    )


def _is_in_server_role(frame: Frame, role: str, name: str | None = None) -> int | None:
    login = _login(frame, name)
    if login is None or role.lower() not in security.SERVER_ROLES:
        return None
    return int(login[3] or role.lower() == "public")


def _on_server(frame: Frame) -> list[str]:
    user = frame.session.settings.user
    granted = ["CONNECT SQL", *["VIEW SERVER STATE"] * permissions.may_monitor(user)]
    is_admin = user is None or user.is_admin
    return granted + ["CONTROL SERVER", "CREATE ANY DATABASE", "ALTER ANY DATABASE"] * is_admin


def _on_rows(frame: Frame, database: Database, stored: Stored, names: Iterable[str]) -> list[str]:
    return [name for name in names if security.is_permitted(frame.session, database, stored, name)]


def _on_database(frame: Frame, database: Database) -> list[str]:
    session, user = frame.session, frame.session.settings.user
    holder = session.catalog(database).find(DATABASE_GRANTS, "GRANTS") or Stored(0, "", "", "")
    granted = ["CONNECT", "SUBSCRIBE QUERY NOTIFICATIONS"]
    granted += _on_rows(frame, database, holder, security.ON_ROWS)
    granted += ["VIEW DATABASE STATE"] * permissions.may_monitor(user)
    if session.may_define(database):
        granted += [*security.DEFINING, "REFERENCES"]
        granted += ["CONTROL"] * permissions.may_receive(user, database, None)
    return granted


def _on_securable(frame: Frame, text: str, kind: str) -> list[str]:
    session, user, name = frame.session, frame.session.settings.user, parser.parse_name(text)
    database = name and database_named(frame, name.database)
    if name is None or database is None:
        return []
    owned = list(_OF_OWNERS) * session.may_define(database)
    if kind == "SERVICE":
        if name.name not in database.services:
            return []
        may_send = user is None or permissions.may_send(
            session.engine, user, database, name.name, None
        )
        return ["SEND"] * may_send + owned
    if kind == "SCHEMA":
        schema = inventory.find_schema(session, database, name.name)
        return (
            _on_rows(frame, database, Stored(0, "", schema, ""), security.ON_ROWS) + owned
            if schema
            else []
        )
    if (queue := queues.find(database, name)) is not None:
        return ["RECEIVE", "SELECT"] * permissions.may_receive(user, database, queue) + owned
    if (stored := session.catalog(database).find(name)) is None:
        return []
    is_read = stored.kind in ("TABLE", "VIEW") or stored.module.returns_rows
    return _on_rows(frame, database, stored, _OF_TABLES if is_read else ["EXECUTE"]) + owned


def _permissions(frame: Frame, securable: str | None, kind: str | None) -> list[str]:
    kind = (kind or "SERVER").upper()
    if kind == "SERVER":
        return _on_server(frame)
    if kind == "DATABASE":
        name = parser.parse_name(securable) if securable else None
        database = database_named(frame, name and name.name)
        return [] if database is None else _on_database(frame, database)
    if kind not in ("OBJECT", "SCHEMA", "SERVICE"):
        raise unsupported(f"asking for permissions on a securable of the class {kind[:60]}")
    return _on_securable(frame, securable or "", kind)


def _has_permission(
    frame: Frame, securable: str | None, kind: str | None, name: str | None
) -> int | None:
    if name is None:
        return None
    granted = _permissions(frame, securable, kind)
    is_total = "CONTROL" in granted or "CONTROL SERVER" in granted
    return int(is_total or name.upper() in granted or (name.upper() == "ANY" and bool(granted)))


def _my_permissions(frame: Frame, securable: str | None, kind: str | None) -> list[Row]:
    entity = securable or (kind or "server").lower()
    return [(entity, "", name) for name in _permissions(frame, securable, kind)]


def _has_access(frame: Frame, name: str) -> int | None:
    if frame.session.database_named(name) is not None:
        return 1
    return None if permissions.may_monitor(frame.session.settings.user) else 0


_USER = Builtin(SYSNAME, lambda f: security.current(f.session, f.session.database).name)
_USER_ID = Builtin(INT, lambda f, n=None: (who := _principal(f, n)) and who.id, (NVARCHAR,), 1)
BUILTINS = {
    "SUSER_SNAME": Builtin(
        SYSNAME, lambda f, *sid: _own_name(f, *map(bodies.raw, sid)), (_SID,), 1
    ),
    "SUSER_NAME": Builtin(SYSNAME, _own_name, (INT,), 1),
    "SYSTEM_USER": Builtin(SYSNAME, _own_name),
    "SUSER_ID": _of_login(INT, 1, NVARCHAR),
    "SUSER_SID": _of_login(_SID, 2, NVARCHAR),
    "ORIGINAL_LOGIN": Builtin(SYSNAME, lambda f: login_name(f.session.login)),
    **dict.fromkeys(("USER", "CURRENT_USER", "SESSION_USER"), _USER),
    "USER_NAME": Builtin(
        SYSNAME, lambda f, n=None: (who := _principal(f, n)) and who.name, (INT,), 1
    ),
    **dict.fromkeys(("USER_ID", "DATABASE_PRINCIPAL_ID"), _USER_ID),
    "IS_MEMBER": Builtin(INT, _is_member, (NVARCHAR,)),
    "IS_ROLEMEMBER": Builtin(INT, _is_member, (NVARCHAR, NVARCHAR), 1),
    "IS_SRVROLEMEMBER": Builtin(INT, _is_in_server_role, (NVARCHAR, NVARCHAR), 1),
    "HAS_DBACCESS": Builtin(INT, _has_access, (NVARCHAR,)),
    "HAS_PERMS_BY_NAME": Builtin(INT, _has_permission, (NVARCHAR,) * 3, takes_null=True),
}
TABLE_FUNCTIONS = {
    "fn_my_permissions": TableFunction(
        [st.Parameter("@securable", Type("nvarchar", 776)), st.Parameter("@class", SYSNAME)],
        Relation(
            "", [(name, SYSNAME) for name in ("entity_name", "subentity_name", "permission_name")]
        ),
        _my_permissions,
    )
}

"""Users, roles and grants, in SQL Server's words.

The views show what is in force, however it was granted. So a user with `define` is in db_ddladmin.
"""

from collections.abc import Iterator
from typing import NamedTuple

from brokerd.engine import permissions
from brokerd.engine.state.entries import Database
from brokerd.engine.state.users import ADMIN, User, sid_of
from brokerd.sql.catalog import DATABASE_GRANTS, DBO, PUBLIC, Right, Stored
from brokerd.sql.session.session import SqlSession
from brokerd.sql.views.sources import Listing
from brokerd.tables.rows import Row

DBO_ID = 1
FIXED_ROLES = {"db_owner": 16384, "db_accessadmin": 16385, "db_securityadmin": 16386}
FIXED_ROLES |= {"db_ddladmin": 16387, "db_backupoperator": 16389, "db_datareader": 16390}
FIXED_ROLES |= {"db_datawriter": 16391, "db_denydatareader": 16392, "db_denydatawriter": 16393}
SERVER_ROLES = {
    name: number
    for number, name in enumerate(
        "public sysadmin securityadmin serveradmin setupadmin processadmin diskadmin dbcreator "
        "bulkadmin".split(),
        2,
    )
}
#: What `define` allows on a database, with each permission's code.
DEFINING = {"ALTER": "AL", "CREATE CONTRACT": "CRSC", "CREATE FUNCTION": "CRFN"}
DEFINING |= {"CREATE MESSAGE TYPE": "CRMT", "CREATE PROCEDURE": "CRPR", "CREATE QUEUE": "CRQU"}
DEFINING |= {"CREATE ROLE": "CRRL", "CREATE ROUTE": "CRRT", "CREATE SCHEMA": "CRSM"}
DEFINING |= {"CREATE SERVICE": "CRSV", "CREATE TABLE": "CRTB", "CREATE VIEW": "CRVW"}
DEFINING |= {"CREATE XML SCHEMA COLLECTION": "CRXS", "VIEW DEFINITION": "VW"}
ON_ROWS = {"SELECT": "SL", "INSERT": "IN", "UPDATE": "UP", "DELETE": "DL", "EXECUTE": "EX"}
_CODES = DEFINING | ON_ROWS | {"CONNECT": "CO", "RECEIVE": "RC", "SEND": "SN", "CONTROL": "CL"}
_CODES |= {"VIEW DATABASE STATE": "VWDS", "SUBSCRIBE QUERY NOTIFICATIONS": "SUQN"}
_CLASSES = {0: "DATABASE", 1: "OBJECT_OR_COLUMN", 3: "SCHEMA", 17: "SERVICE"}
_ON_DATABASE = {"connect": ["CONNECT", "SUBSCRIBE QUERY NOTIFICATIONS"], "define": list(DEFINING)}
_ON_DATABASE |= {"monitor": ["VIEW DATABASE STATE"]}


class Principal(NamedTuple):
    name: str
    id: int
    login: User | None = None
    is_role: bool = False

    @property
    def holder(self) -> int:
        """The id that grants and memberships name it by."""
        return PUBLIC if self.id == 0 else self.id if self.login is None else self.login.id

    @property
    def sid(self) -> bytes | None:
        if self.is_role:
            return self.id.to_bytes(28)
        return sid_of(self.login.id) if self.login else sid_of(0) if self.id == DBO_ID else None


_BUILT_IN = [
    Principal("public", 0, is_role=True),
    *map(Principal, (DBO, "guest", "INFORMATION_SCHEMA", "sys"), range(DBO_ID, 5)),
    *(Principal(name, number, is_role=True) for name, number in FIXED_ROLES.items()),
]


def is_permitted(session: SqlSession, database: Database, stored: Stored, permission: str) -> bool:
    user = session.settings.user
    if user is None or permissions.may_define(user, database):
        return True
    catalog = session.catalog(database)
    wanted = {(permission, one) for one in (user.id, PUBLIC, *catalog.roles_of(user.id))}
    return any(wanted.intersection(one.grants) for one in (stored, *catalog.holders_of(stored)))


def lacks_alias(session: SqlSession, database: Database, login: User) -> bool:
    """Whether the login may connect although no CREATE USER names it."""
    aliases = session.catalog(database).of_kind("USER")
    return login.has("connect", database.id) and all(one.text != login.name for one in aliases)


def principals(session: SqlSession, database: Database) -> list[Principal]:
    catalog, logins = session.catalog(database), session.engine.users
    found = [Principal(one.name, one.id, logins.get(one.text)) for one in catalog.of_kind("USER")]
    named = {one.login for one in found}
    found += [
        Principal(login.name, login.id, login)
        for login in list(logins.values())
        if login not in named and login.has("connect", database.id) and not login.is_admin
        if session.may_see_user(login) or session.may_define(database)
    ]
    roles = [Principal(one.name, one.id, is_role=True) for one in catalog.of_kind("ROLE")]
    return _BUILT_IN + found + roles


def current(session: SqlSession, database: Database) -> Principal:
    """An admin is `dbo` in every database."""
    user = session.settings.user
    if user is None or user.is_admin:
        return _BUILT_IN[DBO_ID]
    aliases = session.catalog(database).of_kind("USER")
    name, number = next(
        ((a.name, a.id) for a in aliases if a.text == user.name), (user.name, user.id)
    )
    return Principal(name, number, user)


def _rights(session: SqlSession, database: Database, who: Principal) -> list[Right]:
    """The broker's permissions that were given to it, and not just to its roles."""
    listed = [right for right in session.catalog(database).rights if right.holder == who.holder]
    if who.login is None:
        return listed
    found = []
    for permission, place, target in who.login.grants:
        service = database.services.get(target) if isinstance(target, str) else None
        if place in (0, database.id) and (service or not isinstance(target, str)):
            found.append(Right(permission, service.id if service else int(target or 0), who.holder))
    return [right for right in found if right not in listed]


def roles_of(session: SqlSession, database: Database, who: Principal) -> Iterator[int]:
    """The ids of the roles that it is in itself."""
    catalog = session.catalog(database)
    rights = {right.permission for right in _rights(session, database, who) if not right.target}
    holder = catalog.find(DATABASE_GRANTS, "GRANTS")
    granted = {name for name, to in (holder.grants if holder else ()) if to == who.holder}
    if who.id == DBO_ID or rights >= {"define", "receive", "send"}:
        yield FIXED_ROLES["db_owner"]
    elif "define" in rights:
        yield FIXED_ROLES["db_ddladmin"]
    if "SELECT" in granted:
        yield FIXED_ROLES["db_datareader"]
    if granted >= {"INSERT", "UPDATE", "DELETE"}:
        yield FIXED_ROLES["db_datawriter"]
    yield from (role.id for role in catalog.of_kind("ROLE") if who.holder in role.members)


def all_roles_of(session: SqlSession, database: Database, who: Principal) -> set[int]:
    """Also `public`, and those that it is in through other roles."""
    inherited = session.catalog(database).roles_of(who.holder)
    inner = [who, *(Principal("", role, is_role=True) for role in inherited)]
    return {0, *(role for one in inner for role in roles_of(session, database, one))}


def _visible(session: SqlSession, database: Database) -> list[Principal]:
    """Those whose grants and roles the session may see."""
    everyone, own = principals(session, database), current(session, database)
    if session.may_define(database):
        return everyone
    shown = {own.id, *all_roles_of(session, database, own)}
    return [one for one in everyone if one.id in shown]


def _permissions(session: SqlSession, database: Database) -> Iterator[Row]:
    catalog, visible = session.catalog(database), _visible(session, database)
    schemas = {one.name.lower(): one.id for one in catalog.of_kind("SCHEMA")}
    ids = {who.holder: who.id for who in visible}

    def row(kind: int, target: int, to: int, name: str) -> Row:
        return kind, _CLASSES[kind], target, 0, to, DBO_ID, _CODES[name], name, "G", "GRANT"

    yield row(0, 0, DBO_ID, "CONNECT")
    for who in visible:
        rights = _rights(session, database, who)
        for permission, target, _ in rights:
            if target:
                yield row(1 if permission == "receive" else 17, target, who.id, permission.upper())
            yield from (row(0, 0, who.id, name) for name in _ON_DATABASE.get(permission, ()))
        if {r.permission for r in rights if not r.target} >= {"define", "receive", "send"}:
            yield row(0, 0, who.id, "CONTROL")
    for one in catalog.by_id.values():
        kind, target = 1, one.id
        if one.kind == "GRANTS":
            kind, target = (0, 0) if one.name else (3, schemas.get(one.schema.lower(), DBO_ID))
        yield from (row(kind, target, ids[to], name) for name, to in one.grants if to in ids)


def _members(session: SqlSession, database: Database) -> Iterator[Row]:
    for who in _visible(session, database):
        yield from ((role, who.id) for role in roles_of(session, database, who))


def _database_principals(session: SqlSession, database: Database) -> Iterator[Row]:
    for who in principals(session, database):
        kind = ("R", "DATABASE_ROLE", None) if who.is_role else ("S", "SQL_USER", DBO)
        owner = DBO_ID if who.is_role else None
        yield who.name, who.id, *kind, owner, who.sid, int(who.name in FIXED_ROLES)


def logins(session: SqlSession) -> list[tuple[str, int, bytes, bool]]:
    """Each one's name, id and sid, and whether it is an admin."""
    users = filter(session.may_see_user, list(session.engine.users.values()))
    return [(ADMIN, 1, sid_of(0), True), *((u.name, u.id, sid_of(u.id), u.is_admin) for u in users)]


def _logins(session: SqlSession, database: Database) -> list[Row]:
    return [(name, number, "S", "SQL_LOGIN", sid, 0) for name, number, sid, _ in logins(session)]


def _server_principals(session: SqlSession, database: Database) -> list[Row]:
    roles = [(name, n, "R", "SERVER_ROLE", bytes([n]), 0) for name, n in SERVER_ROLES.items()]
    return [*_logins(session, database), *roles]


def _server_permissions(session: SqlSession, database: Database) -> Iterator[Row]:
    for name, number, _, is_admin in logins(session):
        granted = [("COSQ", "CONNECT SQL")]
        if not is_admin and permissions.may_monitor(session.engine.users[name]):
            granted.append(("VWSS", "VIEW SERVER STATE"))
        yield from ((100, "SERVER", 0, 0, number, 1, *one, "G", "GRANT") for one in granted)


def _login_token(session: SqlSession, database: Database) -> Iterator[Row]:
    user = session.settings.user
    name, number = (ADMIN, 0) if user is None else (user.name, user.id)
    yield number or 1, sid_of(number), name, "SQL LOGIN", "GRANT OR DENY"
    for role in ("public", "sysadmin")[: 1 + (user is None or user.is_admin)]:
        yield SERVER_ROLES[role], bytes([SERVER_ROLES[role]]), role, "SERVER ROLE", "GRANT OR DENY"


def _user_token(session: SqlSession, database: Database) -> Iterator[Row]:
    own = current(session, database)
    yield own.id, own.sid, own.name, "SQL USER", "GRANT OR DENY"
    roles = all_roles_of(session, database, own)
    for who in principals(session, database):
        if who.is_role and who.id in roles:
            yield who.id, who.sid, who.name, "ROLE", "GRANT OR DENY"


_LOGIN = "name principal_id type type_desc sid is_disabled"
_TOKEN = "principal_id sid name type usage"
_PERMISSION = (
    "class class_desc major_id minor_id grantee_principal_id grantor_principal_id type "
    "permission_name state state_desc"
)
VIEWS: dict[str, Listing] = {
    "database_principals": (
        "name principal_id type type_desc default_schema_name owning_principal_id sid "
        "is_fixed_role",
        _database_principals,
    ),
    "sysusers": (
        "name uid sid issqlrole",
        lambda s, d: [(who.name, who.id, who.sid, int(who.is_role)) for who in principals(s, d)],
    ),
    "database_role_members": ("role_principal_id member_principal_id", _members),
    "database_permissions": (_PERMISSION, _permissions),
    "user_token": (_TOKEN, _user_token),
    "server_principals": (_LOGIN, _server_principals),
    "sql_logins": (_LOGIN, _logins),
    "syslogins": (
        "name loginname sid sysadmin",
        lambda s, d: [(name, name, sid, int(is_admin)) for name, _, sid, is_admin in logins(s)],
    ),
    "server_role_members": (
        "role_principal_id member_principal_id",
        lambda s, d: [(SERVER_ROLES["sysadmin"], n) for _, n, _, is_admin in logins(s) if is_admin],
    ),
    "server_permissions": (_PERMISSION, _server_permissions),
    "login_token": (_TOKEN, _login_token),
}

"""Logins, users, GRANT and EXECUTE AS, in terms of the daemon's users.

A login is a user of the daemon. A database's user is a name for a login that may connect there.
"""

from __future__ import annotations

import secrets
from dataclasses import replace
from typing import TYPE_CHECKING

from brokerd.engine.internal import RevokeAll
from brokerd.engine.state.entries import Database
from brokerd.engine.state.users import User
from brokerd.sql.catalog import DATABASE_GRANTS, PUBLIC, Right, Stored
from brokerd.sql.errors import SqlError, unsupported
from brokerd.sql.interpreter import interpreter
from brokerd.sql.session.frame import Frame, Step
from brokerd.sql.session.session import SqlSession
from brokerd.sql.statements import roles, schema, users
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.tree import Name
from brokerd.sql.values.types import NVARCHAR
from brokerd.sql.views import queues, security
from brokerd_protocol import operations as ops

if TYPE_CHECKING:
    from brokerd.sql.interpreter.resolver import Resolver

_ON_OBJECTS = ("SELECT", "INSERT", "UPDATE", "DELETE", "EXECUTE")
_SPELLINGS = {
    "EXEC": ["EXECUTE"],
    "DB_DATAREADER": ["SELECT"],
    "DB_DATAWRITER": ["INSERT", "UPDATE", "DELETE"],
    "CONNECT SQL": [],
    "REFERENCES": [],  # anyone who may connect may name a contract or a type
    "VIEW DEFINITION": [],
}
# Nothing in brokerd asks for a permission on these.
_OPEN_KINDS = ("CERTIFICATE", "CONTRACT", "MESSAGE TYPE", "XML SCHEMA COLLECTION")
_SYSTEM_QUEUES = ("querynotificationerrorsqueue", "eventnotificationerrorsqueue")
_ON_DATABASES = {
    "CONNECT": ["connect"],
    "DB_DDLADMIN": ["define"],
    "ALTER": ["define"],
    "DB_OWNER": ["define", "receive", "send"],
    "CONTROL": ["define", "receive", "send"],
    "VIEW SERVER STATE": ["monitor"],
    "VIEW DATABASE STATE": ["monitor"],
    "SYSADMIN": ["admin"],
    "CONTROL SERVER": ["admin"],
}


async def define(frame: Frame, statement: st.Define) -> None:
    session, name, options = frame.session, statement.name.name, statement.options
    database, is_user = session.find_database(None), statement.kind == "USER"
    alias = session.catalog(database).find(Name(name), "USER") if is_user else None
    login = users.find_login(session, alias.text if alias else options.get("login", name))
    if statement.verb == "CREATE":
        if alias or (is_user and roles.find(session, database, name)) or (login and not is_user):
            raise SqlError(15023, f"The {statement.kind.lower()} '{name}' already exists.")
        if login is None and not ("password" in options or "has_no_login" in options):
            raise SqlError(15007, f"'{options.get('login', name)}' is not a valid login.")
        if is_user:
            await interpreter.atomically(frame, lambda: _create_user(frame, statement, login))
        else:
            await _create_login(session, statement)
    elif alias and statement.verb == "DROP":
        await interpreter.atomically(frame, lambda: _drop_user(frame, name))
    elif (
        is_user
        and statement.verb == "DROP"
        and login
        and security.lacks_alias(session, database, login)
    ):
        await interpreter.atomically(frame, lambda: _strip(frame, database, login))
    elif login is None or (is_user and statement.verb == "DROP"):
        if not statement.if_exists:
            raise SqlError(15151, f"Cannot find the {statement.kind.lower()} '{name}'.")
    elif statement.verb == "ALTER":
        if "password" not in options:
            raise unsupported(f"ALTER {statement.kind}, except to set a password")
        await session.perform(ops.AlterUser(name=login.name, password=options["password"]))
    else:
        await session.perform(ops.DropUser(name=login.name))


async def _create_login(session: SqlSession, statement: st.Define) -> User:
    name, password = statement.name.name, statement.options.get("password")
    await session.perform(ops.CreateUser(name=name, password=password or secrets.token_urlsafe(32)))
    return session.engine.users.need(name)


async def _create_user(frame: Frame, statement: st.Define, login: User | None) -> None:
    """The catalog is changed first, since only that can be undone if the broker refuses."""
    session, name = frame.session, Name(statement.name.name)
    database, _ = await schema.open_catalog(frame, name)
    text = login.name if login else name.name
    alias = schema.new_object(frame, database, "USER", name, text=text)
    session.tran.define(database, alias.id, alias)
    if login is None:
        login = await _create_login(session, statement)
        session.tran.define(database, alias.id, replace(alias, runs_as=login.id))
    await session.perform(ops.Grant(permission="connect", to=login.name))


async def _drop_user(frame: Frame, name: str) -> None:
    """The login loses its grants in the database too, unless another user there has that login."""
    session = frame.session
    database, catalog = await schema.open_catalog(frame, Name(name))
    if (alias := catalog.find(Name(name), "USER")) is None:  # dropped during the wait for the lock
        return
    login = session.engine.users.get(alias.text)
    session.service.executor.authorize(session.viewer(database), RevokeAll(alias.text))
    session.tran.define(database, alias.id, None)
    if login is None or any(
        u.text == login.name for u in catalog.of_kind("USER") if u is not alias
    ):
        return
    roles.forget(session, database, login.id)
    is_used_elsewhere = any(where not in (0, database.id) for _, where, _ in login.grants)
    if alias.runs_as == login.id and not is_used_elsewhere:
        await session.perform(ops.DropUser(name=login.name))
    else:
        await session.perform(RevokeAll(login.name))


async def _strip(frame: Frame, database: Database, login: User) -> None:
    """For a login that may connect without CREATE USER, which the views show as a user too."""
    await schema.open_catalog(frame, Name(login.name))
    roles.forget(frame.session, database, login.id)
    await frame.session.perform(RevokeAll(login.name))


async def change_members(frame: Frame, statement: st.Membership) -> None:
    """A fixed role stands for its permissions."""
    name = statement.role.upper()
    is_fixed = (
        name.startswith("DB_") or name == "SYSADMIN"
    )  # others may be named as permissions are
    if is_fixed and (name in _SPELLINGS or name in _ON_DATABASES):
        await grant(frame, st.Grant(statement.is_dropped, [name], None, None, [statement.member]))
    elif name.lower() in (*security.FIXED_ROLES, *security.SERVER_ROLES):
        raise unsupported(f"the role {name.lower()}")
    else:
        await interpreter.atomically(frame, lambda: roles.change_members(frame, statement))


def compile_impersonate(names: Resolver, statement: st.Impersonate) -> Step:
    named = names.optional(statement.user, NVARCHAR)

    async def step(frame: Frame) -> None:
        session, settings = frame.session, frame.session.settings
        if named:
            name = await named(frame) or ""
            users.to_run_as(frame, session.database, name, 0)
            session.impersonated.append(settings.user)
            settings.user = users.find(session, session.database, name)
        elif session.impersonated:
            settings.user = session.impersonated.pop()

    return step


async def grant(frame: Frame, statement: st.Grant) -> None:
    permissions = [one for given in statement.permissions for one in _SPELLINGS.get(given, [given])]
    for permission in permissions:
        for user in statement.users:
            await _grant_one(frame, statement, permission, user)


async def _grant_one(frame: Frame, statement: st.Grant, permission: str, to: str) -> None:
    session, on, kind = frame.session, statement.on, statement.kind or "OBJECT"
    database = session.find_database(on.name if on and kind == "DATABASE" else on and on.database)
    on = None if kind == "DATABASE" else on
    queue = queues.find(database, on) if on and kind == "OBJECT" else None
    is_public = to.lower() == "public"
    if kind == "ENDPOINT" or (is_public and (queue or permission not in _ON_OBJECTS)):
        said = "This grant has no effect. Name a user, or let a link send with `brokerd link`."
        await session.output.say("notice", said)
        return
    is_idle = permission.startswith(("AUTHENTICATE", "SUBSCRIBE QUERY NOTIFICATIONS")) or (
        on and not queue and on.name.lower() in _SYSTEM_QUEUES
    )
    if permission == "IMPERSONATE":
        raise unsupported("the permission IMPERSONATE", instead="Give a procedure EXECUTE AS.")
    if kind in _OPEN_KINDS or is_idle or to.lower() == "guest":
        what = "brokerd has no guest" if to.lower() == "guest" else "nothing in brokerd asks for it"
        await session.output.say("notice", f"This grant has no effect: {what}.")
        return
    is_link = to in session.engine.links.peers and kind == "SERVICE"
    role = roles.find(session, database, to)
    user = None if is_public or is_link or role else users.find(session, database, to)
    if user is None and not (is_public or is_link or role):
        return  # the admin may do everything
    operation, name = ops.Revoke if statement.is_revoke else ops.Grant, user.name if user else to
    if queue and permission in ("RECEIVE", "SELECT", "CONTROL"):
        op = operation(permission="receive", to=name, queue=queue.name)
        await _grant_in_broker(frame, database, op, user or role)
    elif on and kind == "SERVICE" and permission in ("SEND", "CONTROL"):
        op = operation(permission="send", to=name, service=on.name)
        await _grant_in_broker(frame, database, op, user or role)
    elif on is None and (permission in _ON_DATABASES or permission.startswith("CREATE ")):
        for ours in _ON_DATABASES.get(permission, ["define"]):
            await _grant_in_broker(
                frame, database, operation(permission=ours, to=name), user or role
            )
    elif permission in _ON_OBJECTS and kind in ("OBJECT", "SCHEMA", "DATABASE"):
        held = permission, user.id if user else role.id if role else PUBLIC
        await interpreter.atomically(frame, lambda: _store(frame, database, on, statement, held))
    elif on and not queue and permission in ("CONTROL", "ALL") and kind in ("OBJECT", "SCHEMA"):
        for part in _ON_OBJECTS:
            await _grant_one(frame, statement, part, to)
        if permission == "CONTROL":
            said = "Here CONTROL covers tables' rows and EXECUTE, but not queues or definitions."
            await session.output.say("notice", said)
    else:
        raise unsupported(
            f"the permission {permission}" + (f" on {kind.lower()} {on}" if on else "")
        )


async def _grant_in_broker(
    frame: Frame, database: Database, op: ops.Granting, to: User | Stored | None
) -> None:
    """`to` is a user, a role, or None for a link."""
    if to is None:
        await frame.session.perform(op, database)
    elif isinstance(to, User):
        await roles.grant_to_user(frame, database, op, to)
    elif op.permission == "admin":
        raise SqlError(4621, "Only a login can be given the server's permissions.")
    elif (target := roles.target_of(database, op)) < 0:
        raise SqlError(15151, f"Cannot find the service '{op.service}', because it does not exist.")
    else:
        right = Right(op.permission, target, to.id)
        await roles.grant_to_role(frame, database, right, isinstance(op, ops.Revoke))


async def _store(
    frame: Frame, database: Database, on: Name | None, statement: st.Grant, grant: tuple[str, int]
) -> None:
    _, catalog = await schema.open_catalog(frame, Name("", None, database.name))
    if on is not None and statement.kind != "SCHEMA":
        holder = catalog.find(on)
        if holder is None:
            raise SqlError(15151, f"Cannot find the object '{on}', because it does not exist.")
    else:
        name = Name("", on.name) if on else DATABASE_GRANTS
        holder = catalog.find(name, "GRANTS") or schema.new_object(frame, database, "GRANTS", name)
    grants = [one for one in holder.grants if one != grant] + [grant] * (not statement.is_revoke)
    frame.session.tran.define(database, holder.id, replace(holder, grants=tuple(grants)))

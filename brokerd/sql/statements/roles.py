"""Roles. A role's grants on tables are checked as a user's are.

The engine knows only users, so a role's grants on the broker's objects are lent to each member.
The database's GRANTS object lists both those grants and the loans, which end with their reason.
"""

from collections.abc import Iterable
from dataclasses import replace

from brokerd.engine.state.entries import Database, Queue, Service
from brokerd.engine.state.users import Grant, User
from brokerd.sql.catalog import DATABASE_GRANTS, Right, Stored
from brokerd.sql.errors import SqlError
from brokerd.sql.interpreter import interpreter
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.session import SqlSession
from brokerd.sql.statements import schema, users
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.tree import Name
from brokerd.sql.views import security
from brokerd_protocol import operations as ops


def find(session: SqlSession, database: Database, name: str) -> Stored | None:
    return session.catalog(database).find(Name(name), "ROLE")


async def define(frame: Frame, statement: st.DefineRole) -> None:
    session, name = frame.session, statement.name
    database, catalog = await schema.open_catalog(frame, Name(name))
    role = find(session, database, name)
    if not statement.is_dropped:
        if any(one.name.lower() == name.lower() for one in security.principals(session, database)):
            raise SqlError(15023, f"User, group, or role '{name}' already exists in the database.")
        role = schema.new_object(frame, database, "ROLE", Name(name))
        session.tran.define(database, role.id, role)
    elif role is None:
        if not statement.if_exists:
            raise SqlError(15151, f"Cannot drop the role '{name}', because it does not exist.")
    elif any(m in catalog.by_id or session.engine.catalog.get(User, m) for m in role.members):
        raise SqlError(15144, "The role has members. It must be empty before it can be dropped.")
    else:
        forget(session, database, role.id)
        session.tran.define(database, role.id, None)


def forget(session: SqlSession, database: Database, principal: int) -> None:
    """Take a user or a role out of all grants and roles that the catalog has."""
    for one in session.catalog(database).by_id.values():
        grants = tuple(grant for grant in one.grants if grant[1] != principal)
        rights = tuple(right for right in one.rights if right.holder != principal)
        members = tuple(member for member in one.members if member != principal)
        if (grants, rights, members) != (one.grants, one.rights, one.members):
            changed = replace(one, grants=grants, rights=rights, members=members)
            session.tran.define(database, one.id, changed)


async def change_members(frame: Frame, statement: st.Membership) -> None:
    session = frame.session
    database, catalog = await schema.open_catalog(frame, Name(statement.role))
    role, inner = (find(session, database, name) for name in (statement.role, statement.member))
    if role is None:
        raise SqlError(15151, f"Cannot alter the role '{statement.role}': it does not exist.")
    member = inner or users.find(session, database, statement.member)
    if member is None:
        raise SqlError(15405, f"Cannot use the special principal '{statement.member}'.")
    if member is role or member.id in catalog.roles_of(role.id):
        raise SqlError(15413, "Cannot make a role a member of itself.")
    members = [one for one in role.members if one != member.id]
    members += [] if statement.is_dropped else [member.id]
    session.tran.define(database, role.id, replace(role, members=tuple(members)))
    await _review(frame, database, catalog.users_in(member.id))


async def grant_to_role(frame: Frame, database: Database, right: Right, is_revoke: bool) -> None:
    async def change() -> None:
        _, catalog = await schema.open_catalog(frame, Name("", None, database.name))
        viewer = frame.session.viewer(database)
        if (op := _operation(frame.session, right, "", is_revoke)) is not None:
            frame.session.service.executor.authorize(viewer, op)
        _record(frame, database, [right], is_kept=not is_revoke)
        await _review(frame, database, catalog.users_in(right.holder))

    await interpreter.atomically(frame, change)


async def grant_to_user(frame: Frame, database: Database, op: ops.Granting, user: User) -> None:
    """What a role gives the user stays, whatever is revoked from the user itself."""
    session, catalog = frame.session, frame.session.catalog(database)
    right = Right(op.permission, target_of(database, op), user.id)
    if not catalog.roles_of(user.id) or right not in _owed(session, database, user):
        await session.perform(op, database)
        return

    async def change() -> None:
        session.service.executor.authorize(session.viewer(database), op)
        await session.tran.write_to(database)
        _record(frame, database, [right], is_kept=isinstance(op, ops.Revoke))

    await interpreter.atomically(frame, change)


def target_of(database: Database, op: ops.Granting) -> int:
    """0 for the whole database, and -1 for a service that is not in it."""
    if op.service is not None:
        return service.id if (service := database.services.get(op.service)) else -1
    return 0 if op.queue is None else database.queues[op.queue].id


def _owed(session: SqlSession, database: Database, user: User) -> set[Right]:
    catalog = session.catalog(database)
    roles = catalog.roles_of(user.id)
    return {right._replace(holder=user.id) for right in catalog.rights if right.holder in roles}


async def _review(frame: Frame, database: Database, user_ids: Iterable[int]) -> None:
    """Lend each user what its roles have, and take back what they no longer have."""
    session = frame.session
    for user in filter(None, [session.engine.catalog.get(User, one) for one in user_ids]):
        owed = _owed(session, database, user)
        lent = {right for right in session.catalog(database).rights if right.holder == user.id}
        for right in sorted(owed | lent):
            op = _operation(session, right, user.name, is_revoke=right not in owed)
            has_it = op is not None and _as_grant(database, op, right) in user.grants
            if op is not None and has_it != (right in owed):
                await session.perform(op, database)
                session.tran.has_defined = True
            if op is None or not has_it or right not in owed:
                _record(frame, database, [right], is_kept=op is not None and right in owed)


def _operation(session: SqlSession, right: Right, to: str, is_revoke: bool) -> ops.Granting | None:
    """None if the right's queue or service has been dropped."""
    op = (ops.Revoke if is_revoke else ops.Grant)(permission=right.permission, to=to)
    entry = session.engine.catalog.by_id.get(right.target) if right.target else None
    if isinstance(entry, Queue):
        op.queue = entry.name
    elif isinstance(entry, Service) and not entry.dropped:
        op.service = entry.name
    elif right.target:
        return None
    return op


def _as_grant(database: Database, op: ops.Granting, right: Right) -> Grant:
    place = 0 if op.permission in ("monitor", "admin") else database.id
    return op.permission, place, op.service or right.target or None


def _record(frame: Frame, database: Database, rights: list[Right], is_kept: bool) -> None:
    holder = frame.session.catalog(database).find(DATABASE_GRANTS, "GRANTS")
    holder = holder or schema.new_object(frame, database, "GRANTS", DATABASE_GRANTS)
    kept = [right for right in holder.rights if right not in rights] + rights * is_kept
    frame.session.tran.define(database, holder.id, replace(holder, rights=tuple(kept)))

"""A database's objects, schemas and principals, with the ids that T-SQL shows."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from brokerd.engine.state.entries import Database
from brokerd.engine.state.users import User
from brokerd.sql.catalog import DBO, Stored
from brokerd.sql.session.session import SqlSession
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.tree import Name
from brokerd.sql.views import descriptions, sizes


class Object(NamedTuple):
    id: int
    schema: str
    name: str
    type: str
    parent: int = 0
    stored: Stored | None = None
    is_disabled: bool = False
    rule: st.Constraint | None = None


_KINDS = {
    "TABLE": ("U", "USER_TABLE"),
    "PROCEDURE": ("P", "SQL_STORED_PROCEDURE"),
    "FUNCTION": ("FN", "SQL_SCALAR_FUNCTION"),
    "TRIGGER": ("TR", "SQL_TRIGGER"),
    "VIEW": ("V", "VIEW"),
    "QUEUE": ("SQ", "SERVICE_QUEUE"),
    st.PRIMARY_KEY: ("PK", "PRIMARY_KEY_CONSTRAINT"),
    st.UNIQUE: ("UQ", "UNIQUE_CONSTRAINT"),
    st.FOREIGN_KEY: ("F", "FOREIGN_KEY_CONSTRAINT"),
    st.CHECK: ("C", "CHECK_CONSTRAINT"),
    st.DEFAULT: ("D", "DEFAULT_CONSTRAINT"),
}
TYPE_DESCRIPTIONS = dict(_KINDS.values()) | {
    "IT": "INTERNAL_TABLE",
    "IF": "SQL_INLINE_TABLE_VALUED_FUNCTION",
    "TF": "SQL_TABLE_VALUED_FUNCTION",
}
_TABLE_FUNCTION = re.compile(r"(?i)\bTABLE\b")


def split_queue_name(session: SqlSession, database: Database, name: str) -> tuple[str, str]:
    """The broker knows a queue outside `dbo` as schema.name."""
    schema, dot, rest = name.partition(".")
    is_qualified = dot and session.catalog(database).find(Name(schema), "SCHEMA")
    return (schema, rest) if is_qualified else (DBO, name)


def schemas(session: SqlSession, database: Database) -> dict[str, int]:
    own = {one.name: one.id for one in session.catalog(database).of_kind("SCHEMA")}
    return {DBO: 1, "guest": 2, "INFORMATION_SCHEMA": 3, "sys": 4} | own


def by_lower_name(ids: dict[str, int]) -> dict[str, int]:
    """T-SQL's own names match in any letter case."""
    return {name.lower(): number for name, number in ids.items()}


def find_schema(session: SqlSession, database: Database, name: str | None) -> str | None:
    """The schema's name as it was defined."""
    return next((s for s in schemas(session, database) if s.lower() == (name or DBO).lower()), None)


def objects(session: SqlSession, database: Database) -> Iterable[Object]:
    queues = [queue for queue in list(database.queues.values()) if not queue.built_in]
    for queue in queues:
        yield Object(queue.id, *split_queue_name(session, database, queue.name), "SQ")
    for one in session.catalog(database).of_kind(*_KINDS):
        yield Object(
            one.id, one.schema, one.name, _type_of(one), one.table_id, one, not one.is_enabled
        )
        for number, part in descriptions.constraints(one, *_KINDS):
            kind, is_off = _KINDS[part.kind][0], not part.is_enabled
            yield Object(number, one.schema, part.name or "", kind, one.id, None, is_off, part)
    for queue in queues:
        yield Object(
            sizes.internal_id(queue.id), "sys", f"queue_messages_{queue.id}", "IT", queue.id
        )
    if database.name.lower() == "tempdb":
        yield from (Object(-n, DBO, t.name, "U") for n, t in enumerate(session.temporary, 1))
        yield from (Object(p.id, DBO, p.name, "P", 0, p) for p in session.procedures.values())


def _type_of(one: Stored) -> str:
    if one.kind == "FUNCTION" and _TABLE_FUNCTION.search(one.text) and one.module.returns_rows:
        return "TF" if one.module.result_table else "IF"
    return _KINDS[one.kind][0]


class Index(NamedTuple):
    by_id: dict[int, Object]
    by_name: dict[tuple[str, str], Object]  # by schema and name in lower case, except queues


def index(session: SqlSession, database: Database) -> Index:
    made = Index({}, {})
    for one in objects(session, database):
        made.by_id.setdefault(one.id, one)
        if one.type != "SQ":
            made.by_name.setdefault((one.schema.lower(), one.name.lower()), one)
    return made


def stored(session: SqlSession, database: Database, *kinds: str) -> list[Stored]:
    """The catalog's objects, and in tempdb the session's temporary tables too."""
    found = list(session.catalog(database).of_kind(*kinds))
    if database.name.lower() == "tempdb" and "TABLE" in kinds:
        numbered = enumerate(session.temporary, 1)
        found += [Stored(-n, "TABLE", DBO, t.name, layout=t.layout) for n, t in numbered]
    return found


def with_columns(session: SqlSession, database: Database, one: Stored) -> Stored:
    """A view's columns are known only once its query is compiled. This is for `Work.run`."""
    if one.kind != "VIEW":
        return one
    service, key = session.service, (database.id, one.id)
    is_shared = session.tran.catalog is None and session.may_define(database)
    if not is_shared or (layout := service.view_layouts.get(key)) is None:
        generation, layout = service.generation, service.describe_view(session, database, one)
        if is_shared and generation == service.generation:
            service.view_layouts[key] = layout
    return replace(one, layout=layout)


async def described(session: SqlSession, database: Database, *kinds: str) -> list[Stored]:
    """As `stored`, with the columns of views."""
    found = []
    for one in stored(session, database, *kinds):
        await session.turns.give_way()
        if one.kind == "VIEW" and not session.in_function:
            one = await session.work.run(partial(with_columns, session, database, one))
        found.append(with_columns(session, database, one) if session.in_function else one)
    return found


def last_identity(session: SqlSession, database: Database, table_id: int) -> int | None:
    if table_id < 0:
        return session.temporary[-1 - table_id].counters.get(0)
    file = session.service.files.by_database.get(database.id)
    return file.identities.get(table_id) if file else None


def definitions(session: SqlSession, database: Database) -> list[tuple[int, str | None]]:
    modules = session.catalog(database).of_kind("PROCEDURE", "FUNCTION", "TRIGGER", "VIEW")
    may_see = session.may_define(database)
    return [(m.id, m.text if may_see and not m.module.is_hidden else None) for m in modules]


def principal_id(session: SqlSession, database: Database, user_id: int | None) -> int | None:
    """The id of a login's user in this database. Without such a user, the login's own id."""
    user = session.engine.catalog.get(User, user_id or 0)
    if user is None:
        return 1 if user_id == 0 else user_id
    aliases = session.catalog(database).of_kind("USER")
    return next((alias.id for alias in aliases if alias.text == user.name), user_id)

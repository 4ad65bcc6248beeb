"""The `sys` views: the broker's own, given types, and those of the SQL catalog."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from brokerd.engine.rules import access
from brokerd.engine.state.catalog import Database
from brokerd.engine.state.users import User
from brokerd.runtime import views as broker_views
from brokerd.sql.errors import too_large
from brokerd.sql.run import descriptions, sizes, uncommitted
from brokerd.sql.run.catalog import COLLECTION, DBO, Stored
from brokerd.sql.run.session import Columns, Session
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.tree import Name
from brokerd.sql.values import bodies, casts, dates, types
from brokerd.sql.values.types import BIGINT, BIT, BROKER_NAME, DATETIME, GUID, INT, SYSNAME, Type
from brokerd.tables.workspace import MAX_RESULT, Row, weigh
from brokerd_protocol import operations as ops

#: Values that the query requires of some columns, with their types.
Wanted = dict[str, tuple[Any, Type]]


class Source(NamedTuple):
    columns: Columns
    fetch: Callable[[Session, Database, Wanted], Awaitable[Sequence[Row]]]


class Object(NamedTuple):
    id: int
    schema: str
    name: str
    type: str
    parent: int = 0
    stored: Stored | None = None
    is_disabled: bool = False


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
_DESCRIPTIONS = dict(_KINDS.values()) | {"IT": "INTERNAL_TABLE"}
_NAMED_EXACTLY = ("services", "service_contracts", "service_message_types")
_TYPES = {
    column: kind
    for kind, columns in (
        (GUID, "conversation_handle conversation_id conversation_group_id service_broker_guid"),
        (GUID, "outbound_session_key_identifier inbound_session_key_identifier connection_id"),
        (DATETIME, "lifetime dialog_timer last_active security_timestamp locked_since crdate"),
        (BROKER_NAME, "far_service to_service_name from_service_name service_contract_name"),
        (BROKER_NAME, "message_type_name remote_service_name service_name"),
        (INT, "priority parent_class max_readers tasks_waiting spid execute_as attempts uid dbid"),
        (
            INT,
            "parent_obj max_attempts readers failures error_code receive_sequence_frag max_length",
        ),
        (BIGINT, "message_sequence_number depth dialogs half_closed unread max_messages"),
        (INT, "precision scale key_ordinal internal_type ORDINAL_POSITION NUMERIC_PRECISION"),
        (INT, "CHARACTER_MAXIMUM_LENGTH NUMERIC_SCALE DATETIME_PRECISION"),
        (types.VARBINARY, "message_body"),
    )
    for column in columns.split()
}
# SQL Server's columns that the broker's views lack.
_ADDED: dict[str, dict[str, Any]] = {
    "databases": {"state": 0, "state_desc": "ONLINE", "user_access_desc": "MULTI_USER"}
    | {"collation_name": "Latin1_General_CI_AS", "is_honor_broker_priority_on": None}
    | dict.fromkeys(("is_trustworthy_on", "is_read_only", "is_master_key_encrypted_by_server"), 0)
    | {"is_db_chaining_on": 0},
    "conversation_endpoints": dict.fromkeys(
        "principal_id far_principal_id outbound_session_key_identifier "
        "inbound_session_key_identifier security_timestamp last_send_tran_id receive_sequence_frag "
        "system_sequence first_out_of_order_sequence last_out_of_order_sequence "
        "last_out_of_order_frag".split()
    ),
    "event_notifications": {"principal_id": None, "creator_sid": None},
    "service_queues": {"schema_id": 1, "parent_object_id": 0}
    | dict.fromkeys(("is_ms_shipped", "is_published", "is_schema_published"), 0)
    | dict.fromkeys(("create_date", "modify_date")),
    **{
        view: {"principal_id": None}
        for view in ("routes", "service_contracts", "service_message_types")
    },
}
_ENDPOINT = (
    "name endpoint_id principal_id protocol protocol_desc type type_desc state state_desc "
    "is_admin_endpoint"
)
_OWNERS = {
    "services": ["principal_id"],
    "service_queues": ["principal_id", "execute_as_principal_id"],
    "dm_broker_activated_tasks": ["execute_as"],
}
_OLD_VIEWS = ("sysobjects", "sysdatabases", "syslogins", "sysusers")
_DEFAULT_LIFETIME = timedelta(seconds=2**31 - 1)
_NEVER = datetime(1900, 1, 1)
# What brokerd replaces. Scripts ask these before they create or drop.
_ALWAYS_EMPTY = {
    "remote_service_bindings": "name remote_service_binding_id principal_id remote_service_name "
    "service_contract_id remote_principal_id is_anonymous_on",
    "service_broker_endpoints": f"{_ENDPOINT} is_message_forwarding_enabled "
    "message_forwarding_size connection_auth connection_auth_desc certificate_id "
    "encryption_algorithm encryption_algorithm_desc",
    "endpoints": _ENDPOINT,
    "tcp_endpoints": f"{_ENDPOINT} port is_dynamic_port ip_address",
    "server_event_notifications": "name object_id parent_class parent_class_desc parent_id "
    "create_date modify_date service_name broker_instance principal_id creator_sid",
    "certificates": "name certificate_id principal_id subject start_date expiry_date",
    "symmetric_keys": "name symmetric_key_id principal_id",
    "dm_broker_forwarded_messages": "conversation_id is_initiator to_service_name "
    "to_broker_instance from_service_name from_broker_instance adjacent_broker_address "
    "message_sequence_number message_fragment_number hops_remaining time_to_live time_consumed "
    "message_id",
}


def named(name: Name) -> Source | None:
    schema, view = (name.schema or DBO).lower(), name.name.lower()
    if schema == "sys" or (schema == DBO and view in _OLD_VIEWS):
        return _source(view)
    return _source(f"{schema}.{view}") if schema == "information_schema" else None


def split_queue_name(session: Session, database: Database, name: str) -> tuple[str, str]:
    """The broker knows a queue outside `dbo` as schema.name."""
    schema, dot, rest = name.partition(".")
    is_qualified = dot and session.catalog(database).find(Name(schema), "SCHEMA")
    return (schema, rest) if is_qualified else (DBO, name)


def schemas(session: Session, database: Database) -> dict[str, int]:
    own = {one.name: one.id for one in session.catalog(database).of_kind("SCHEMA")}
    return {DBO: 1, "guest": 2, "INFORMATION_SCHEMA": 3, "sys": 4} | own


def objects(session: Session, database: Database) -> Iterable[Object]:
    queues = [queue for queue in list(database.queues.values()) if not queue.built_in]
    for queue in queues:
        yield Object(queue.id, *split_queue_name(session, database, queue.name), "SQ")
    for one in session.catalog(database).of_kind(*_KINDS):
        kind = _KINDS[one.kind][0]
        yield Object(one.id, one.schema, one.name, kind, one.table_id, one, not one.is_enabled)
        for number, part in enumerate(one.layout.constraints):
            if part.kind in _KINDS and part.text != st.INDEX:
                part_id, kind = -(one.id % 100_000 * 1000 + number), _KINDS[part.kind][0]
                is_off = not part.is_enabled
                yield Object(part_id, one.schema, part.name or "", kind, one.id, None, is_off)
    for queue in queues:
        yield Object(
            sizes.internal_id(queue.id), "sys", f"queue_messages_{queue.id}", "IT", queue.id
        )
    if database.name.lower() == "tempdb":
        yield from (Object(-n, DBO, t.name, "U") for n, t in enumerate(session.temporary, 1))


def moment(milliseconds: int) -> Any:
    return dates.fit(dates.YEAR_1970 + milliseconds * dates.MILLISECOND, 0, DATETIME)


async def transmission_status(session: Session, handle: str) -> str:
    where = {"conversation_handle": casts.guid_bytes(handle)}
    found = await _pages(session, session.database, "transmission_queue", where)
    return next((row["transmission_status"] for row in found), "")


def _type_of(view: str, column: str) -> Type:
    if column == "name":
        return BROKER_NAME if view in _NAMED_EXACTLY else SYSNAME
    if column == "id":
        return GUID if view == "prepared_transactions" else BIGINT
    if (view, column) in (("databases", "state"), ("indexes", "type")):
        return types.TINYINT
    if column in _TYPES:
        return _TYPES[column]
    if column.startswith(("is_", "has_")):
        return BIT
    if column.endswith(("_time", "_date", "_at")):
        return DATETIME
    return (
        BIGINT if column.endswith("_sequence") else INT if column.endswith("_id") else types.MESSAGE
    )


def _as_value(value: Any, kind: Type) -> Any:
    if value is None:
        return None
    if isinstance(value, datetime):
        return dates.fit(dates.ticks_of(value), 0, DATETIME) if kind is DATETIME else str(value)
    if isinstance(value, UUID):
        return str(value).upper()
    if kind.family == "text":
        return json.dumps(value, default=str) if isinstance(value, list | dict) else str(value)
    return int(value) if isinstance(value, bool) else value


async def _pages(
    session: Session, database: Database, view: str, where: dict[str, Any]
) -> list[dict[str, Any]]:
    rows, after, size = [], None, 0
    while True:
        op = ops.View(name=view, where=where, after=after)
        page = await broker_views.page(session.runtime, session.caller(database), op)
        session.check()
        rows += [dict(zip(page["columns"], row, strict=True)) for row in page["rows"]]
        if (size := size + sum(map(weigh, page["rows"]))) > MAX_RESULT:
            raise too_large(f"The view sys.{view}", MAX_RESULT)
        if (after := page["after"]) is None:
            return rows


def _adapt(session: Session, database: Database, view: str, row: dict[str, Any]) -> None:
    """From the broker's way of saying a thing to SQL Server's."""
    if "message_body" in row:
        row["message_body"] = bodies.received(row["message_body"], row.get("encoding"))
    for column in ("broker_instance", "far_broker_instance", "to_broker_instance"):
        if row.get(column):
            row[column] = str(row[column]).upper()
    for column in _OWNERS.get(view, ()):
        row[column] = principal_id(session, database, row[column])
    if view == "service_queues":
        schema, row["name"] = split_queue_name(session, database, row["name"])
        row["schema_id"] = schemas(session, database).get(schema)
    elif view == "databases":
        row["is_honor_broker_priority_on"] = row["is_broker_priority_honored"]
    elif view == "conversation_endpoints":
        row["lifetime"] = row["lifetime"] or (row["last_active"] or _NEVER) + _DEFAULT_LIFETIME
        row["dialog_timer"], row["security_timestamp"] = row["dialog_timer"] or _NEVER, _NEVER
    elif view == "service_message_types":
        collections = session.catalog(database).of_kind(COLLECTION)
        row["xml_collection_id"] = next(
            (c.id for c in collections if c.text == row["schema"]), None
        )


def _broker_view(view: str) -> Source:
    own = broker_views.VIEWS[view].columns
    added = {column: value for column, value in _ADDED.get(view, {}).items() if column not in own}
    columns = [(column, _type_of(view, column)) for column in (*own, *added)]

    async def fetch(session: Session, database: Database, wanted: Wanted) -> list[Row]:
        where = {
            column: casts.guid_bytes(value)
            for column, (value, kind) in wanted.items()
            if kind == GUID and value and column in own and _TYPES.get(column) == GUID
        }
        if view == "transmission_queue":
            where["database"] = database.name  # type: ignore[assignment]
        rows = [added | row for row in await _pages(session, database, view, where)]
        is_search = view == "conversation_endpoints" and "conversation_handle" not in where
        if is_search and uncommitted.has_unborn_targets(session.tx, rows):
            session.notice(
                "The target's side of a new dialog appears when this transaction commits."
            )
        rows = uncommitted.as_seen_by(session.tx, view, rows)
        for row in rows:
            _adapt(session, database, view, row)
        return [[_as_value(row[column], kind) for column, kind in columns] for row in rows]

    return Source(columns, fetch)


_Lister = Callable[[Session, Database], Iterable[Row]]


def _objects_view(*kinds: str) -> tuple[str, _Lister]:
    def rows(session: Session, database: Database) -> Iterable[Row]:
        known = {name.lower(): number for name, number in schemas(session, database).items()}
        for one in objects(session, database):
            if not kinds or one.type in kinds:
                at = one.stored and moment(one.stored.created_at)
                kind = one.type, _DESCRIPTIONS[one.type]
                flags = int(one.type == "IT"), 0, 0, int(one.is_disabled)
                place = known.get(one.schema.lower()), one.parent, one.parent
                yield one.name, one.id, None, *place, *kind, at, at, *flags

    return (
        "name object_id principal_id schema_id parent_object_id parent_id type type_desc "
        "create_date modify_date is_ms_shipped is_published is_schema_published is_disabled",
        rows,
    )


def _triggers() -> tuple[str, _Lister]:
    columns, rows = _objects_view("TR")
    columns += " parent_class parent_class_desc is_instead_of_trigger"
    return columns, lambda s, d: [(*row, 1, "OBJECT_OR_COLUMN", 0) for row in rows(s, d)]


def described(session: Session, database: Database, *kinds: str) -> list[Stored]:
    """The catalog's objects, and in tempdb the session's temporary tables too."""
    found = list(session.catalog(database).of_kind(*kinds))
    if database.name.lower() == "tempdb" and "TABLE" in kinds:
        numbered = enumerate(session.temporary, 1)
        found += [Stored(-n, "TABLE", DBO, t.name, layout=t.layout) for n, t in numbered]
    return found


def _listing(
    kinds: str, columns: str, rows: Callable[[Stored], Iterable[Row]]
) -> tuple[str, _Lister]:
    """INFORMATION_SCHEMA names the database before each schema."""
    names = columns.split()

    def everything(session: Session, database: Database) -> Iterable[Row]:
        for stored in described(session, database, *kinds.split(",")):
            for row in rows(stored):
                cells: list[Any] = []
                for name, value in zip(names, row, strict=True):
                    cells += (database.name, value) if name.endswith("_SCHEMA") else (value,)
                yield cells

    return re.sub(r"(\w+)_SCHEMA", r"\1_CATALOG \1_SCHEMA", columns), everything


def _indexes() -> tuple[str, _Lister]:
    columns, of_tables = _listing(*descriptions.VIEWS["indexes"])

    def rows(session: Session, database: Database) -> Iterable[Row]:
        yield from of_tables(session, database)
        for one in objects(session, database):
            for number, name in sizes.QUEUE_INDEXES.items() if one.type == "IT" else ():
                yield descriptions.index_row(one.id, number, name, st.UNIQUE)

    return columns, rows


def _old_objects(session: Session, database: Database) -> Iterable[Row]:
    known = {name.lower(): number for name, number in schemas(session, database).items()}
    for one in objects(session, database):
        at = one.stored and moment(one.stored.created_at)
        old_type = "K" if one.type in ("PK", "UQ") else one.type
        yield one.name, one.id, one.type, known.get(one.schema.lower()), one.parent, at, old_type


def _logins(session: Session, database: Database) -> Iterable[Row]:
    users = filter(session.may_see_user, session.engine.users.values())
    return [(user.name, user.id, "S", "SQL_LOGIN") for user in users]


def definitions(session: Session, database: Database) -> list[tuple[int, str | None]]:
    modules = session.catalog(database).of_kind("PROCEDURE", "FUNCTION", "TRIGGER", "VIEW")
    may_see = session.may_define(database)
    return [(m.id, m.text if may_see and not m.module.is_hidden else None) for m in modules]


def principals(session: Session, database: Database) -> dict[str, int]:
    return {DBO: 1} | {one.name: one.id for one in session.catalog(database).of_kind("USER")}


def principal_id(session: Session, database: Database, user_id: int | None) -> int | None:
    """From the daemon's id for a user to the database's, if it has one."""
    user = session.engine.catalog.by_id.get(user_id or 0)
    if not isinstance(user, User):
        return 1 if user_id == 0 else user_id
    aliases = session.catalog(database).of_kind("USER")
    return next((alias.id for alias in aliases if alias.text == user.name), user_id)


_CATALOG_VIEWS: dict[str, tuple[str, _Lister]] = {
    "objects": _objects_view(),
    "all_objects": _objects_view(),
    "tables": _objects_view("U"),
    "procedures": _objects_view("P"),
    "triggers": _triggers(),
    "views": _objects_view("V"),
    "foreign_keys": _objects_view("F"),
    "key_constraints": _objects_view("PK", "UQ"),
    "default_constraints": _objects_view("D"),
    "check_constraints": _objects_view("C"),
    "sysobjects": ("name id xtype uid parent_obj crdate type", _old_objects),
    "sysdatabases": (
        "name dbid",
        lambda s, d: [
            (one.name, one.id)
            for one in s.engine.catalog.databases.values()
            if access.may_connect(s.settings.user, one)
        ],
    ),
    "schemas": (
        "name schema_id principal_id",
        lambda s, d: [(*schema, 1) for schema in schemas(s, d).items()],
    ),
    **dict.fromkeys(
        ("server_principals", "sql_logins"), ("name principal_id type type_desc", _logins)
    ),
    "syslogins": ("name loginname", lambda s, d: [(row[0], row[0]) for row in _logins(s, d)]),
    "database_principals": (
        "name principal_id type type_desc",
        lambda s, d: [(*user, "S", "SQL_USER") for user in principals(s, d).items()],
    ),
    "sysusers": ("name uid", lambda s, d: principals(s, d).items()),
    "xml_schema_collections": (
        "name xml_collection_id schema_id",
        lambda s, d: [
            (c.name, c.id, schemas(s, d)[c.schema]) for c in s.catalog(d).of_kind(COLLECTION)
        ],
    ),
    "sql_modules": ("object_id definition", definitions),
    "types": (
        "name system_type_id user_type_id schema_id is_user_defined",
        lambda s, d: [(name, n, n, 4, 0) for name, n in descriptions.TYPE_IDS.items()],
    ),
    "internal_tables": (
        "name object_id schema_id parent_object_id parent_id type internal_type internal_type_desc",
        lambda s, d: [
            (one.name, one.id, 4, one.parent, one.parent, "IT", 201, "QUEUE_MESSAGES")
            for one in objects(s, d)
            if one.type == "IT"
        ],
    ),
    **{view: _listing(*parts) for view, parts in descriptions.VIEWS.items()},
    "indexes": _indexes(),
    **{view: (columns, lambda s, d: ()) for view, columns in _ALWAYS_EMPTY.items()},
}


def _connections() -> Source:
    """A row for each link that is up. What brokerd does not count is NULL."""
    known = {"state": 4, "state_desc": "LOGGED_IN", "login_state": 12, "login_state_desc": "ONLINE"}
    unknown = (
        "connection_id connect_time login_time last_activity_time authentication_method is_accept "
        "encryption_algorithm_desc total_bytes_sent total_bytes_received transport_stream_id "
        "peer_certificate_id encryption_algorithm receives_posted is_receive_flow_controlled "
        "sends_posted is_send_flow_controlled total_fragments_sent total_fragments_received "
        "total_sends total_receives peer_arbitration_id"
    ).split()
    columns = [(name, INT if isinstance(value, int) else SYSNAME) for name, value in known.items()]
    columns += [(n, _type_of("", n)) for n in ("principal_name", "remote_user_name", *unknown)]

    async def fetch(session: Session, database: Database, wanted: Wanted) -> list[Row]:
        links = await _pages(session, database, "links", {"state": "up"})
        return [(*known.values(), *[link["name"]] * 2, *[None] * len(unknown)) for link in links]

    return Source(columns, fetch)


def _collection_usages() -> Source:
    async def fetch(session: Session, database: Database, wanted: Wanted) -> list[Row]:
        rows = await _pages(session, database, "service_message_types", {})
        for row in rows:
            _adapt(session, database, "service_message_types", row)
        return [(r["message_type_id"], n) for r in rows if (n := r["xml_collection_id"])]

    return Source([("message_type_id", INT), ("xml_collection_id", INT)], fetch)


def _partitions(view: str) -> Source:
    async def fetch(session: Session, database: Database, wanted: Wanted) -> list[Row]:
        queues = await _pages(session, database, "service_queues", {})
        return await sizes.partitions(session, database, queues)

    return Source(sizes.COLUMNS[view], fetch)


@cache
def _known(view: str) -> Source:
    if view in broker_views.VIEWS:
        return _broker_view(view)
    columns, rows = _CATALOG_VIEWS[view]

    async def fetch(session: Session, database: Database, wanted: Wanted) -> list[Row]:
        return list(rows(session, database))

    return Source([(column, _type_of(view, column)) for column in columns.split()], fetch)


def _source(view: str) -> Source | None:
    if view == "dm_broker_connections":
        return _connections()
    if view == "message_type_xml_schema_collection_usages":
        return _collection_usages()
    if view in sizes.COLUMNS:
        return _partitions(view)
    return _known(view) if view in broker_views.VIEWS or view in _CATALOG_VIEWS else None

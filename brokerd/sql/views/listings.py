"""The catalog views: lists of objects, principals and types."""

from collections.abc import Callable, Iterable

from brokerd.engine import permissions
from brokerd.engine.state.entries import Database
from brokerd.sql.catalog import COLLECTION
from brokerd.sql.session.session import SqlSession
from brokerd.sql.syntax import statements as st
from brokerd.sql.views import descriptions, inventory, sizes
from brokerd.sql.views.columns import typed
from brokerd.sql.views.inventory import definitions, objects, principals, schemas
from brokerd.sql.views.sources import ViewSource, Wanted, moment
from brokerd.tables.connection import Row

_ENDPOINT = (
    "name endpoint_id principal_id protocol protocol_desc type type_desc state state_desc "
    "is_admin_endpoint"
)
# Views of objects that brokerd does not have. Scripts query them before a CREATE or a DROP.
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


_Lister = Callable[[SqlSession, Database], Iterable[Row]]


def _objects_view(*kinds: str) -> tuple[str, _Lister]:
    def rows(session: SqlSession, database: Database) -> Iterable[Row]:
        known = inventory.by_lower_name(schemas(session, database))
        for one in objects(session, database):
            if not kinds or one.type in kinds:
                at = one.stored and moment(one.stored.created_at)
                kind = one.type, inventory.TYPE_DESCRIPTIONS[one.type]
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


def _listing(kinds: str, columns: str, rows: descriptions.Describe) -> tuple[str, _Lister]:
    def everything(session: SqlSession, database: Database) -> Iterable[Row]:
        for stored in inventory.described(session, database, *kinds.split(",")):
            yield from rows(database.name, stored)

    return columns, everything


def _indexes() -> tuple[str, _Lister]:
    columns, of_tables = _listing(*descriptions.VIEWS["indexes"])

    def rows(session: SqlSession, database: Database) -> Iterable[Row]:
        yield from of_tables(session, database)
        for one in objects(session, database):
            for number, name in sizes.QUEUE_INDEXES.items() if one.type == "IT" else ():
                yield descriptions.index_row(one.id, number, name, st.UNIQUE)

    return columns, rows


def _old_objects(session: SqlSession, database: Database) -> Iterable[Row]:
    known = inventory.by_lower_name(schemas(session, database))
    for one in objects(session, database):
        at = one.stored and moment(one.stored.created_at)
        old_type = "K" if one.type in ("PK", "UQ") else one.type
        yield one.name, one.id, one.type, known.get(one.schema.lower()), one.parent, at, old_type


def _logins(session: SqlSession, database: Database) -> Iterable[Row]:
    users = filter(session.may_see_user, session.engine.users.values())
    return [(user.name, user.id, "S", "SQL_LOGIN") for user in users]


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
            if permissions.may_connect(s.settings.user, one)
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


def _source(view: str, columns: str, rows: _Lister) -> ViewSource:
    async def fetch(session: SqlSession, database: Database, wanted: Wanted) -> list[Row]:
        lists_columns = view in ("columns", "information_schema.columns")
        if lists_columns and any(session.catalog(database).of_kind("VIEW")):
            session.notice("Only the columns of tables are listed, and not those of views.")
        return list(rows(session, database))

    return ViewSource(typed(view, columns.split()), fetch)


def sources() -> dict[str, ViewSource]:
    return {view: _source(view, *parts) for view, parts in _CATALOG_VIEWS.items()}

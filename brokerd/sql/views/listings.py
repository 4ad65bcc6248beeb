"""The catalog views that list objects and types, and the sources of all catalog views."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from brokerd.admin import views as broker_views
from brokerd.engine import permissions
from brokerd.engine.state.entries import Database
from brokerd.sql.catalog import COLLECTION, DBO
from brokerd.sql.session.session import SqlSession
from brokerd.sql.session.storage import in_parts
from brokerd.sql.syntax import parser
from brokerd.sql.syntax import statements as st
from brokerd.sql.views import constraints, descriptions, inventory, security, sessions, sizes
from brokerd.sql.views.columns import typed
from brokerd.sql.views.inventory import definitions, objects, schemas
from brokerd.sql.views.sources import Listing, ViewSource, Wanted, moment
from brokerd.tables.rows import Row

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
    "extended_properties": "class class_desc major_id minor_id name value",
    **dict.fromkeys(("sequences", "synonyms"), "name object_id schema_id type"),
    "table_types": "name user_type_id schema_id",
    "information_schema.sequences": "SEQUENCE_CATALOG SEQUENCE_SCHEMA SEQUENCE_NAME",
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


_Details = Callable[[SqlSession, Database, inventory.Object], Row]


def _objects_view(*kinds: str, more: str = "", details: _Details = lambda s, d, one: ()) -> Listing:
    """`details` gives the values of the columns in `more`."""

    def rows(session: SqlSession, database: Database) -> Iterable[Row]:
        known = inventory.by_lower_name(schemas(session, database))
        for one in objects(session, database):
            if not kinds or one.type in kinds:
                at = one.stored and moment(one.stored.created_at)
                kind = one.type, inventory.TYPE_DESCRIPTIONS[one.type]
                flags = int(one.type == "IT"), 0, 0, int(one.is_disabled)
                place = known.get(one.schema.lower()), one.parent, one.parent
                own = details(session, database, one)
                yield one.name, one.id, None, *place, *kind, at, at, *flags, *own

    return (
        "name object_id principal_id schema_id parent_object_id parent_id type type_desc "
        "create_date modify_date is_ms_shipped is_published is_schema_published is_disabled "
        + more,
        rows,
    )


def _constraints_view(*kinds: str) -> Listing:
    return _objects_view(*kinds, more=constraints.COLUMNS[kinds[0]], details=constraints.details)


def _of_trigger(session: SqlSession, database: Database, one: inventory.Object) -> Row:
    return 1, "OBJECT_OR_COLUMN", int(one.stored is not None and one.stored.module.is_instead)


def _queue_indexes(session: SqlSession, database: Database) -> Iterable[Row]:
    for one in objects(session, database):
        for number, name in sizes.QUEUE_INDEXES.items() if one.type == "IT" else ():
            yield descriptions.index_row(
                one.id, number, st.Constraint(st.UNIQUE, name, (), st.INDEX)
            )


def _types(session: SqlSession, database: Database) -> Iterable[Row]:
    for name in descriptions.TYPE_IDS:
        kind = parser.parse_type(name)
        if kind.family in ("text", "binary") or name == "decimal":
            kind = replace(kind, size=38 if name == "decimal" else kind.longest)
        number, _, *extent = descriptions.type_row(kind)
        yield name, number, number, 4, *extent, descriptions.collation_of(kind), 1, 0, 0, 0


def _views(session: SqlSession, database: Database) -> Iterable[Row]:
    texts = dict(definitions(session, database))
    for one in session.catalog(database).of_kind("VIEW"):
        yield (
            database.name,
            one.schema,
            one.name,
            (texts[one.id] or "")[:2000] or None,
            "NONE",
            "NO",
        )


def _system_views(session: SqlSession, database: Database) -> Iterable[Row]:
    names = (*_CATALOG_VIEWS, *descriptions.VIEWS, *broker_views.VIEWS)
    for number, name in enumerate(dict.fromkeys(names), 1):
        schema, _, view = name.rpartition(".")
        yield view.upper() if schema else view, -300_000_000 - number, 3 if schema else 4, "V"


def _old_objects(session: SqlSession, database: Database) -> Iterable[Row]:
    known = inventory.by_lower_name(schemas(session, database))
    for one in objects(session, database):
        at = one.stored and moment(one.stored.created_at)
        old_type = "K" if one.type in ("PK", "UQ") else one.type
        yield (
            one.name,
            one.id,
            one.type,
            known.get(one.schema.lower()),
            one.parent,
            at,
            at,
            old_type,
        )


_CATALOG_VIEWS: dict[str, Listing] = {
    "objects": _objects_view(),
    "all_objects": _objects_view(),
    "tables": _objects_view(
        "U", more="is_memory_optimized temporal_type", details=lambda *_: (0, 0)
    ),
    "procedures": _objects_view(
        "P",
        more="is_auto_executed",
        details=lambda s, d, one: [int(bool(one.stored and one.stored.is_startup))],
    ),
    "triggers": _objects_view(
        "TR", more="parent_class parent_class_desc is_instead_of_trigger", details=_of_trigger
    ),
    "views": _objects_view("V"),
    "system_views": ("name object_id schema_id type", _system_views),
    "foreign_keys": _constraints_view("F"),
    "key_constraints": _constraints_view("PK", "UQ"),
    "default_constraints": _constraints_view("D"),
    "check_constraints": _constraints_view("C"),
    "sysobjects": ("name id xtype uid parent_obj crdate refdate type", _old_objects),
    "sysdatabases": (
        "name dbid crdate",
        lambda s, d: [
            (one.name, one.id, None)
            for one in list(s.engine.catalog.databases.values())
            if permissions.may_connect(s.settings.user, one)
        ],
    ),
    "schemas": (
        "name schema_id principal_id",
        lambda s, d: [(*schema, 1) for schema in schemas(s, d).items()],
    ),
    "information_schema.schemata": (
        "CATALOG_NAME SCHEMA_NAME SCHEMA_OWNER",
        lambda s, d: [(d.name, name, DBO) for name in schemas(s, d)],
    ),
    "information_schema.views": (
        "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME VIEW_DEFINITION CHECK_OPTION IS_UPDATABLE",
        _views,
    ),
    "xml_schema_collections": (
        "name xml_collection_id schema_id",
        lambda s, d: [
            (c.name, c.id, schemas(s, d)[c.schema]) for c in s.catalog(d).of_kind(COLLECTION)
        ],
    ),
    "sql_modules": ("object_id definition", definitions),
    "types": (
        "name system_type_id user_type_id schema_id max_length precision scale collation_name "
        "is_nullable is_user_defined is_assembly_type is_table_type",
        _types,
    ),
    "systypes": (
        "name xtype xusertype length",
        lambda s, d: [(*t[:3], t[4]) for t in _types(s, d)],
    ),
    "internal_tables": (
        "name object_id schema_id parent_object_id parent_id type internal_type internal_type_desc",
        lambda s, d: [
            (one.name, one.id, 4, one.parent, one.parent, "IT", 201, "QUEUE_MESSAGES")
            for one in objects(s, d)
            if one.type == "IT"
        ],
    ),
    **constraints.VIEWS,
    **security.VIEWS,
    **sessions.VIEWS,
    **{view: (columns, lambda s, d: ()) for view, columns in _ALWAYS_EMPTY.items()},
}


async def _collect(session: SqlSession, rows: Iterable[Row]) -> list[Row]:
    found: list[Row] = []
    for part in in_parts(rows):
        found += part
        await session.turns.give_way()
    return found


def _listed(view: str, listing: Listing) -> ViewSource:
    async def fetch(session: SqlSession, database: Database, wanted: Wanted) -> list[Row]:
        return await _collect(session, listing[1](session, database))

    return ViewSource(typed(view, listing[0].split()), fetch)


def _described(view: str, kinds: str, columns: str, describe: descriptions.Describe) -> ViewSource:
    async def fetch(session: SqlSession, database: Database, wanted: Wanted) -> list[Row]:
        if "COLUMN" in view.upper():
            things = await inventory.described(session, database, *kinds.split(","))
        else:
            things = inventory.stored(session, database, *kinds.split(","))
        found = await _collect(
            session, (row for one in things for row in describe(database.name, one))
        )
        return found + list(_queue_indexes(session, database) if view == "indexes" else ())

    return ViewSource(typed(view, columns.split()), fetch)


def sources() -> dict[str, ViewSource]:
    listed = {view: _listed(view, listing) for view, listing in _CATALOG_VIEWS.items()}
    return listed | {view: _described(view, *parts) for view, parts in descriptions.VIEWS.items()}

"""The broker's own views, given SQL Server's columns and types."""

import json
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from brokerd.admin import views as broker_views
from brokerd.engine.state.entries import Database
from brokerd.engine.state.users import sid_of
from brokerd.sql.catalog import COLLECTION
from brokerd.sql.errors import TOO_LARGE, Ends, SqlError
from brokerd.sql.session.session import SqlSession
from brokerd.sql.values import bodies, casts, dates
from brokerd.sql.values.types import DATETIME, GUID, INT, Type
from brokerd.sql.views import sizes, uncommitted
from brokerd.sql.views.columns import typed
from brokerd.sql.views.inventory import principal_id, schemas, split_queue_name
from brokerd.sql.views.sources import ViewSource, Wanted
from brokerd.tables.rows import MAX_RESULT, Row, weigh
from brokerd_protocol import operations as ops

# SQL Server's columns that the broker's views lack.
_ADDED: dict[str, dict[str, Any]] = {
    "databases": {"state": 0, "state_desc": "ONLINE", "user_access_desc": "MULTI_USER"}
    | {"collation_name": "Latin1_General_CI_AS", "is_honor_broker_priority_on": None}
    | dict.fromkeys(("is_trustworthy_on", "is_read_only", "is_master_key_encrypted_by_server"), 0)
    | {"is_db_chaining_on": 0, "compatibility_level": 160, "owner_sid": sid_of(0)}
    | {"is_read_committed_snapshot_on": 1, "snapshot_isolation_state": 0, "user_access": 0}
    | {"create_date": None},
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
_OWNERS = {
    "services": ["principal_id"],
    "service_queues": ["principal_id", "execute_as_principal_id"],
    "dm_broker_activated_tasks": ["execute_as"],
}
_AS_DICTS = 2  # a view's rows are held as dictionaries, and again as lists
_DEFAULT_LIFETIME = timedelta(seconds=2**31 - 1)
_NEVER = datetime(1900, 1, 1)


async def transmission_status(session: SqlSession, handle: str) -> str:
    where = {"conversation_handle": casts.guid_bytes(handle)}
    found = await _pages(session, session.database, "transmission_queue", where)
    return next((row["transmission_status"] for row in found), "")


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


def _too_large(view: str) -> SqlError:
    said = f"The view sys.{view} is over the limit of {MAX_RESULT >> 20} MiB. Read it "
    if "conversation_handle" in broker_views.VIEWS[view].columns:
        said += "for one dialog, with WHERE conversation_handle = @a_uniqueidentifier, or "
    return SqlError(TOO_LARGE, f"{said}in pages, with `brokerd view {view}`.", Ends.BATCH)


async def _pages(
    session: SqlSession, database: Database, view: str, where: dict[str, Any]
) -> list[dict[str, Any]]:
    rows, after, size = [], None, 0
    while True:
        page = await session.perform(ops.View(name=view, where=where, after=after), database)
        rows += [dict(zip(page["columns"], row, strict=True)) for row in page["rows"]]
        before = size
        if (size := size + sum(map(weigh, page["rows"]))) > MAX_RESULT:
            raise _too_large(view)
        session.memory.keep(_AS_DICTS * (size - before))
        await session.turns.give_way()
        if (after := page["after"]) is None:
            return rows


def _adapt(session: SqlSession, database: Database, view: str, row: dict[str, Any]) -> None:
    """Change the row's values, in place, to those that SQL Server would show."""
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


def _broker_view(view: str) -> ViewSource:
    own = broker_views.VIEWS[view].columns
    added = {column: value for column, value in _ADDED.get(view, {}).items() if column not in own}
    columns = typed(view, [*own, *added])

    async def fetch(session: SqlSession, database: Database, wanted: Wanted) -> list[Row]:
        where: dict[str, object] = {
            column: casts.guid_bytes(value)
            for column, (value, kind) in wanted.items()
            if kind == GUID and value and column in own and (column, GUID) in columns
        }
        if view == "transmission_queue":
            where["database"] = database.name
        rows = await _pages(session, database, view, where)
        is_search = view == "conversation_endpoints" and "conversation_handle" not in where
        if is_search and uncommitted.has_pending_targets(session.tx, rows):
            session.notice(
                "The target's side of a new dialog appears when this transaction commits."
            )
        rows = uncommitted.as_seen_by(session.tx, view, rows)
        found: list[Row] = []
        for own_row in rows:
            await session.turns.give_way()
            _adapt(session, database, view, row := added | own_row)
            found.append([_as_value(row[column], kind) for column, kind in columns])
        return found

    return ViewSource(columns, fetch)


def _connections() -> ViewSource:
    """A row for each link that is up. What brokerd does not count is NULL."""
    known = {"state": 4, "state_desc": "LOGGED_IN", "login_state": 12, "login_state_desc": "ONLINE"}
    unknown = (
        "connection_id connect_time login_time last_activity_time authentication_method is_accept "
        "encryption_algorithm_desc total_bytes_sent total_bytes_received transport_stream_id "
        "peer_certificate_id encryption_algorithm receives_posted is_receive_flow_controlled "
        "sends_posted is_send_flow_controlled total_fragments_sent total_fragments_received "
        "total_sends total_receives peer_arbitration_id"
    ).split()
    columns = typed(
        "dm_broker_connections", [*known, "principal_name", "remote_user_name", *unknown]
    )

    async def fetch(session: SqlSession, database: Database, wanted: Wanted) -> list[Row]:
        links = await _pages(session, database, "links", {"state": "up"})
        return [(*known.values(), *[link["name"]] * 2, *[None] * len(unknown)) for link in links]

    return ViewSource(columns, fetch)


def _collection_usages() -> ViewSource:
    async def fetch(session: SqlSession, database: Database, wanted: Wanted) -> list[Row]:
        rows = await _pages(session, database, "service_message_types", {})
        for row in rows:
            _adapt(session, database, "service_message_types", row)
        return [(r["message_type_id"], n) for r in rows if (n := r["xml_collection_id"])]

    return ViewSource([("message_type_id", INT), ("xml_collection_id", INT)], fetch)


def _partitions(view: str, count: str) -> ViewSource:
    async def fetch(session: SqlSession, database: Database, wanted: Wanted) -> list[Row]:
        queues = await _pages(session, database, "service_queues", {})
        return await sizes.partitions(session, database, queues)

    return ViewSource(typed(view, ["object_id", "index_id", "partition_number", count]), fetch)


def sources() -> dict[str, ViewSource]:
    return {
        **{view: _broker_view(view) for view in broker_views.VIEWS},
        "partitions": _partitions("partitions", "rows"),
        "dm_db_partition_stats": _partitions("dm_db_partition_stats", "row_count"),
        "dm_broker_connections": _connections(),
        "message_type_xml_schema_collection_usages": _collection_usages(),
    }

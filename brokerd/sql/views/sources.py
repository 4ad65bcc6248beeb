"""What a query reads a view through, and the types of views' columns."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from brokerd.engine.state.catalog import Database
from brokerd.sql.session.session import Columns, SqlSession
from brokerd.sql.values import dates, types
from brokerd.sql.values.types import BIGINT, BIT, BROKER_NAME, DATETIME, GUID, INT, SYSNAME, Type
from brokerd.tables.connection import Row

#: Values that the query requires of some columns, with their types.
Wanted = dict[str, tuple[Any, Type]]


class ViewSource(NamedTuple):
    columns: Columns
    fetch: Callable[[SqlSession, Database, Wanted], Awaitable[Sequence[Row]]]


_NAMED_EXACTLY = ("services", "service_contracts", "service_message_types")
TYPES = {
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


def type_of(view: str, column: str) -> Type:
    if column == "name":
        return BROKER_NAME if view in _NAMED_EXACTLY else SYSNAME
    if column == "id":
        return GUID if view == "prepared_transactions" else BIGINT
    if (view, column) in (("databases", "state"), ("indexes", "type")):
        return types.TINYINT
    if column in TYPES:
        return TYPES[column]
    if column.startswith(("is_", "has_")):
        return BIT
    if column.endswith(("_time", "_date", "_at")):
        return DATETIME
    return (
        BIGINT if column.endswith("_sequence") else INT if column.endswith("_id") else types.MESSAGE
    )


def moment(milliseconds: int) -> Any:
    return dates.fit(dates.YEAR_1970 + milliseconds * dates.MILLISECOND, 0, DATETIME)

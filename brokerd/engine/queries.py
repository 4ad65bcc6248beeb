"""What the layers above may ask the engine. None of these changes anything that is stored."""

from brokerd.engine.rules.arguments import milliseconds
from brokerd.engine.rules.catalog.routes import AUTO_CREATED_LOCAL, dialled_addresses, host_and_port
from brokerd.engine.rules.catalog.services import refuse_if_notifying
from brokerd.engine.rules.catalog.users import check_new_name, number_of, open_transactions
from brokerd.engine.rules.delivery.routing import (
    IN_LINE,
    expired_route,
    explain_destination,
    far_side,
    matching_routes,
    resolve,
)
from brokerd.engine.rules.delivery.subscriptions import number_of as subscription_number
from brokerd.engine.rules.dialogs.dialogs import find_endpoint, new_endpoint
from brokerd.engine.rules.dialogs.groups import existing as find_group
from brokerd.engine.rules.dialogs.groups import is_internal_group, label_of
from brokerd.engine.rules.links.outbound import explain_channel, why_down
from brokerd.engine.rules.links.peers import awaiting_key, check_pairing, own_identity
from brokerd.engine.rules.maintenance.activation import monitor_state
from brokerd.engine.rules.transactions.clients import is_client_of
from brokerd.engine.rules.transactions.intents import KEY_TIME_MS
from brokerd.engine.rules.transactions.prepared import OLD_AFTER_MS, is_orphan

__all__ = [
    "AUTO_CREATED_LOCAL",
    "IN_LINE",
    "KEY_TIME_MS",
    "OLD_AFTER_MS",
    "awaiting_key",
    "check_new_name",
    "check_pairing",
    "dialled_addresses",
    "expired_route",
    "explain_channel",
    "explain_destination",
    "far_side",
    "find_endpoint",
    "find_group",
    "host_and_port",
    "is_client_of",
    "is_internal_group",
    "is_orphan",
    "label_of",
    "matching_routes",
    "milliseconds",
    "monitor_state",
    "new_endpoint",
    "number_of",
    "open_transactions",
    "own_identity",
    "refuse_if_notifying",
    "resolve",
    "subscription_number",
    "why_down",
]

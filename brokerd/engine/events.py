"""What changes the engine without being an operation: a start, a deadline, a login or a reader.

The handlers that hash passwords also finish here. Each of these runs within a step.
"""

from brokerd.engine.rules.catalog.databases import ensure_built_ins
from brokerd.engine.rules.catalog.users import create_user, set_password
from brokerd.engine.rules.delivery.schemas import finish_check
from brokerd.engine.rules.dialogs.receiving import next_to_wake
from brokerd.engine.rules.links.peers import doubt_all as doubt_links
from brokerd.engine.rules.maintenance.activation import (
    activate_if_needed,
    finish_reader,
    note_recovery,
    review_monitors,
)
from brokerd.engine.rules.maintenance.maintenance import next_due, run_slice
from brokerd.engine.rules.transactions.clients import (
    forget_client,
    register_client,
    remember_client,
    resume_client,
)
from brokerd.engine.rules.transactions.prepared import distrust_markers
from brokerd.engine.rules.transactions.storing import restore_prepared

__all__ = [
    "activate_if_needed", "create_user", "distrust_markers", "doubt_links", "ensure_built_ins",
    "finish_check",
    "finish_reader", "forget_client", "next_due", "next_to_wake", "note_recovery",
    "register_client", "remember_client", "restore_prepared", "resume_client", "review_monitors",
    "run_slice", "set_password",
]  # fmt: skip

"""The broker's views show committed rows. A T-SQL transaction must see its own work in them."""

from typing import Any
from uuid import UUID

from brokerd.engine.state import dialog_states as states
from brokerd.engine.state.transaction import Send, Transaction

_Row = dict[str, Any]


def has_pending_targets(tx: Transaction, rows: list[_Row]) -> bool:
    """Whether `tx` has sent a dialog's first message. The target's endpoint appears at commit."""
    if not tx.intents:
        return False
    unsent = {row["conversation_handle"].bytes for row in rows if row["state"] == states.SO}
    return bool(unsent) and any(
        type(intent) is Send and intent.endpoint.handle in unsent for intent in tx.intents
    )


def as_seen_by(tx: Transaction, view: str, rows: list[_Row]) -> list[_Row]:
    if not tx.intents or view not in ("conversation_endpoints", "transmission_queue"):
        return rows
    erased = {UUID(bytes=one.handle) for one, end in tx.overlay.ended.items() if end.cleanup}
    rows = [row for row in rows if row["conversation_handle"] not in erased]
    if view == "transmission_queue":
        return rows
    touched = {endpoint.handle: endpoint for endpoint in tx.overlay.touched}
    seen = []
    for row in rows:
        if (endpoint := touched.get(row["conversation_handle"].bytes)) is not None:
            state = row["state"]
            if state == states.SO and any(
                type(intent) is Send and intent.endpoint is endpoint
                for intent in reversed(tx.intents)
            ):
                state = states.TABLE[state][states.SEND]
            if endpoint in tx.overlay.ended and states.allows(state, states.END):
                state = states.TABLE[state][states.END]
            if state == states.CD and row["is_initiator"]:
                continue
            row["state"], row["state_desc"] = state, states.DESCRIPTIONS[state]
            if (group := tx.overlay.moved.get(endpoint)) is not None:
                row["conversation_group_id"] = UUID(bytes=group.id)
        seen.append(row)
    return seen

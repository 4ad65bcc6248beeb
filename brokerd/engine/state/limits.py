"""The bounds that the engine enforces. brokerd.settings has their defaults and descriptions."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    max_body: int
    max_transaction: int
    max_pending: int
    max_nesting: int
    max_name: int
    max_headers: int
    max_state: int
    max_transmission: int
    max_subscriptions: int
    cache_dialogs: int
    cache_bytes: int
    dead_letter_time: float
    client_memory_time: float
    validation_timeout: float

"""Counts the memory that clients make the daemon hold. docs/settings.md has the sum."""

from typing import Final

from brokerd.engine.state.entities import VALUE_WEIGHT
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol.framing import SlicedDecoder

#: A budget is never smaller, so that a small max_pending leaves room for ordinary work.
SMALLEST_BUDGET = 32 * 1024 * 1024
#: What a connection may hold however full a budget is, so that no client locks the others out.
ALLOWANCE: Final = 256 * 1024

_TRANSACTION_WEIGHT: Final = 2048
_LOCK_WEIGHT = 512
_INTENT_WEIGHT: Final = 96
_RECEIVED_DIALOG_WEIGHT: Final = 1024


class Budget:
    """Bytes of one kind, over all connections."""

    def __init__(self, max_pending: int) -> None:
        self.limit = max(max_pending, SMALLEST_BUDGET)
        self.used = 0


def weigh_transaction(tx: Transaction) -> int:
    """What an open transaction holds, apart from large sends, which the engine counts."""
    if not tx.locks:
        return _TRANSACTION_WEIGHT
    overlay = tx.overlay
    return (
        _TRANSACTION_WEIGHT
        + (0 if tx.pending else overlay.sent_size)
        + overlay.received_size
        + _RECEIVED_DIALOG_WEIGHT * len(overlay.cursors)
        + _LOCK_WEIGHT * len(tx.locks)
        + _INTENT_WEIGHT * len(tx.intents)
    )


def has_too_many_locks(tx: Transaction, max_transaction: int) -> bool:
    """Whether the locks that no intent accounts for take too much memory.

    An intent takes at most two locks, and max_transaction limits the intents. But a lock outlasts
    an intent that is rolled back to a savepoint, and nothing else limits those.
    """
    spare = len(tx.locks) - 2 * len(tx.intents)
    return spare * _LOCK_WEIGHT > max(max_transaction, SMALLEST_BUDGET)


def weigh_frame(decoder: SlicedDecoder) -> int:
    return decoder.size + decoder.values * VALUE_WEIGHT

"""What a fault in a rule costs: its transaction, or the daemon. Native clients and T-SQL agree."""

import logging

from brokerd.store import is_fatal
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

log = logging.getLogger("brokerd")

# A fault in one of these may have left memory half changed.
_CHANGING = (ops.Commit, ops.Prepare, ops.Rollback, ops.Settle, ops.Definition)


def ends_daemon(op: ops.Operation | None, error: Exception) -> bool:
    return isinstance(op, _CHANGING) or is_fatal(error)


def internal_error() -> errors.InternalError:
    """Logs the exception that is being handled. The caller must roll the transaction back."""
    log.exception("An operation failed unexpectedly")
    return errors.InternalError("The daemon met a fault, and rolled back. See its log.")

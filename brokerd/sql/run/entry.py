"""What the engine may assume of a client's request, and so what T-SQL checks before calling it."""

import sys

from brokerd.sql.errors import too_deep
from brokerd_protocol import errors, values
from brokerd_protocol import operations as ops

_READERS = {reader.cls: reader for reader in ops.READERS.values()}
_FRAMES_FOR_A_STEP = 200


def check_fields(op: ops.Operation) -> None:
    """Refuse an operation that could not have come over the wire."""
    reader = _READERS[type(op)]
    fields = {name: getattr(op, name) for name in reader.kinds}
    fields["op"] = None
    try:
        reader.quick(fields)
    except TypeError:
        reader.read(fields)  # which says what is wrong
    fields.pop("bodies", None)
    try:
        values.pack(fields)
    except OverflowError:
        raise errors.InvalidArgument("A number in the statement does not fit a bigint.") from None
    except UnicodeError:
        raise errors.InvalidArgument("A text in the statement has half a surrogate pair.") from None


def stack_is_deeper_than(frames: int) -> bool:
    try:
        sys._getframe(frames)
    except ValueError:
        return False
    return True


def check_stack() -> None:
    """A RecursionError within a step could leave the engine half changed."""
    if stack_is_deeper_than(sys.getrecursionlimit() - _FRAMES_FOR_A_STEP):
        raise too_deep()

"""Keeps what a client is told within what a frame can carry."""

from brokerd.admin import views
from brokerd.engine.state.transaction import Transaction
from brokerd.runtime.runtime import Runtime
from brokerd_protocol import errors, frames
from brokerd_protocol import operations as ops
from brokerd_protocol.framing import Frame

#: The largest body, and all that a peek or a page of messages may hold beside it.
MAX_RESULT = 640 * 1024 * 1024
_MAX_TEXT = 16_384
_VALUE_SIZE = 16


def encodable(text: str) -> str:
    """An error may quote a huge input, or half a surrogate pair from a path or from T-SQL."""
    shown = text[:_MAX_TEXT].encode(errors="backslashreplace").decode()
    return shown + "..." * (len(text) > _MAX_TEXT)


def error_frame(error: errors.BrokerError, **details: object) -> Frame:
    return frames.error_frame(error, **details, message=encodable(str(error)))


async def look(runtime: Runtime, tx: Transaction, op: ops.Peek | ops.View) -> object:
    """The page or the peek, with fewer rows than were asked for if those would be too large."""
    while True:
        if isinstance(op, ops.View):
            page = await views.page(runtime, tx, op)
            op.limit = len(page["rows"]) // 2
            if not op.limit or _weigh(page) <= MAX_RESULT:
                return page
        else:
            runs = await views.peek(runtime, tx, op)
            op.top = sum(len(run["bodies"]) for run in runs) // 2
            if not op.top or _weigh(runs) <= MAX_RESULT:
                return runs


def _weigh(result: object) -> int:
    """Rows may share one large value, so a result that is small in memory can be huge as bytes."""
    size, values = 0, [result]
    while values:
        value = values.pop()
        size += _VALUE_SIZE
        if type(value) is str or type(value) is bytes:
            size += len(value)
        elif type(value) is list:
            values += value
        elif type(value) is dict:
            values += value.values()
    return size

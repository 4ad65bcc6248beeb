"""Checks of names, bodies and sizes against the limits."""

from brokerd.engine.core import Engine
from brokerd.engine.state.entities import RUN_SIZE, Headers, Run, weigh, weigh_headers
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import errors, values
from brokerd_protocol.fields import are_headers

_MAX_REMOTE_NAME = 256

#: Each dead letter copies its run's headers. One run's copies stay below this times RUN_SIZE.
_HEADER_COPIES = 64


def check_label(field: str, text: str, limit: int) -> None:
    """A label, such as a group's name, comes from users' data and may hold any character."""
    if not 0 < len(text) <= limit:
        raise errors.InvalidArgument(
            f"{field!r} has {len(text)} characters; it must have from 1 to {limit}."
        )


def check_name(engine: Engine, field: str, name: str, *, remote: bool = False) -> None:
    limit = engine.limits.max_name
    check_label(field, name, max(limit, _MAX_REMOTE_NAME) if remote else limit)
    if not name.isprintable() and any(c < " " or "\x7f" <= c < "\xa0" for c in name):
        raise errors.InvalidArgument(f"{field!r} holds a control character: {name!r}.")


def milliseconds(seconds: float) -> int:
    """Rounded up, so that no deadline comes early."""
    return -int(-seconds * 1000 // 1)


def make_runs(
    engine: Engine,
    bodies: list[bytes],
    type_name: str,
    encoding: str | None,
    headers: Headers | None,
) -> list[Run]:
    header_size = len(values.pack(headers)) if headers else 0
    if header_size > engine.limits.max_headers:
        raise errors.InvalidArgument(
            f"'headers' take {header_size} bytes; the limit (max_headers) is "
            f"{engine.limits.max_headers}. Put the data in the body."
        )
    if headers and not are_headers(headers, engine.limits.max_nesting):
        raise errors.InvalidArgument(
            f"'headers' nest more than {engine.limits.max_nesting} deep, the limit (max_nesting)."
        )
    header_size = weigh_headers(headers, header_size)
    size = weigh(bodies, header_size)
    if size > engine.limits.max_body and (largest := max(map(len, bodies))) > (
        engine.limits.max_body
    ):
        raise errors.body_too_large(largest, engine.limits.max_body)
    if size <= RUN_SIZE:
        return [Run(type_name, encoding, headers, bodies, size)]
    parts: list[list[bytes]] = []
    room = 0
    for body in bodies:
        if len(body) > room or not parts:
            parts.append([])
            room = RUN_SIZE
        parts[-1].append(body)
        room -= len(body) + header_size // _HEADER_COPIES
    return [Run(type_name, encoding, headers, part, weigh(part, header_size)) for part in parts]


def check_transaction_size(engine: Engine, tx: Transaction) -> None:
    size, limits = tx.overlay.sent_size, engine.limits
    if size > limits.max_transaction:
        raise errors.transaction_too_large(limits.max_transaction)
    if size > RUN_SIZE:  # small transactions always pass
        engine.pending += size - tx.pending
        tx.pending = size
        if engine.pending > max(size, limits.max_pending):
            raise errors.daemon_busy(limits.max_pending)
        if 2 * engine.pending > engine.disk_free:  # the bytes go into the WAL, and then the store
            raise errors.DiskFull(
                "The daemon's disk has no room for so much. Receive the waiting messages, or free "
                "some space."
            )

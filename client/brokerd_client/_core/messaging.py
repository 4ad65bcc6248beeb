"""The operations that send messages and read views, for users' and internal transactions."""

from collections.abc import Mapping
from typing import Any, Final, Self
from uuid import UUID

from brokerd_client import tracing
from brokerd_client._core import arguments
from brokerd_client._core.arguments import Time, group_reference, seconds, uuid_bytes
from brokerd_client._core.state import CALL_SIZE, TransactionState
from brokerd_client._transport.connection import ConnectionPool
from brokerd_client._transport.steps import Steps
from brokerd_client._values import Body, Unchecked
from brokerd_client.message import Message, read_messages
from brokerd_protocol import errors
from brokerd_protocol.fields import TRACE
from brokerd_protocol.framing import MAX_ARRAY, Frame
from brokerd_protocol.system import DEFAULT

Headers = Mapping[str, Any] | None

_BATCH_SIZE: Final = 64 * 1024
_MESSAGE_SIZE: Final = 48
_SEVERAL: Final = (list, tuple, set)


class MessagingTransaction(TransactionState):
    #: A dialog and its target, to name a send's span.
    _last_begun: tuple[UUID, Unchecked] | None = None

    def begin_dialog(self, op: Frame, to_service: Unchecked) -> UUID:
        handle = arguments.new_handle()
        op["op"], op["handle"], op["to_service"] = "begin_dialog", handle.bytes, to_service
        self.defer(op)
        self._last_begun = handle, to_service
        return handle

    def send(
        self,
        dialog: Any,
        body: Body,
        type_name: Unchecked,
        headers: Headers,
        delay: Time | None,
        reply_to: Message | None = None,
    ) -> None:
        encoding, type_name = None, arguments.type_of(body, type_name)
        reply = reply_to is not None
        if type(body) is not bytes:
            body, encoding = arguments.encode_body(body)
        # Only a send without a span is left open for the next to join.
        if (spans := None if self._last_send else tracing.active()) is None:
            headers = self._traced(headers) if self.trace else headers
            self._send(dialog, body, encoding, type_name, headers, delay, reply)
            return
        name, target = ("send", None) if reply_to is None else ("reply", reply_to.from_service)
        if self._last_begun is not None and self._last_begun[0] == dialog:
            target = self._last_begun[1]
        with spans.sending(name, target, type_name, len(body), headers, self.trace) as headers:
            self._send(dialog, body, encoding, type_name, headers, delay, reply)

    def _send(
        self,
        dialog: Any,
        body: bytes,
        encoding: str | None,
        type_name: Unchecked,
        headers: Headers,
        delay: Time | None,
        reply: bool,
    ) -> None:
        size = self._add_body_size(body)
        envelope = (dialog, type_name, encoding, reply)
        if self._last_send is not None and headers is None and delay is None:
            last_envelope, pending = self._last_send
            if pending.size + size < _BATCH_SIZE and envelope == last_envelope:
                pending.op["bodies"].append(body)
                pending.size += size
                self._calls += 1
                return
        several = isinstance(dialog, _SEVERAL)
        if several and len(dialog) > MAX_ARRAY:
            raise errors.InvalidArgument(f"'dialog' may list at most {MAX_ARRAY} handles.")
        handles = (
            [uuid_bytes("dialog", one) for one in dialog]
            if several
            else [dialog if reply else uuid_bytes("dialog", dialog)]
        )
        op: Frame = {"op": "send", "dialogs": handles, "bodies": [body]}
        if reply:
            op["reply"] = True
        size += 20 * len(handles) + _add_envelope(op, type_name, encoding, headers, delay)
        pending = self.defer(op, size)
        if headers is None and delay is None and not several:
            self._last_send = envelope, pending

    def post(
        self, op: Frame, body: Body, type_name: Unchecked, headers: Headers, delay: Time | None
    ) -> None:
        type_name = arguments.type_of(body, type_name)
        op["body"], encoding = arguments.encode_body(body)
        if (spans := tracing.active()) is None:
            self._post(
                op, encoding, type_name, self._traced(headers) if self.trace else headers, delay
            )
            return
        target, size = op.get("topic") or op.get("to_service"), len(op["body"])
        with spans.sending(op["op"], target, type_name, size, headers, self.trace) as headers:
            self._post(op, encoding, type_name, headers, delay)

    def _post(
        self,
        op: Frame,
        encoding: str | None,
        type_name: Unchecked,
        headers: Headers,
        delay: Time | None,
    ) -> None:
        size = self._add_body_size(op["body"]) + _add_envelope(
            op, type_name, encoding, headers, delay
        )
        self.defer(op, size)

    def defer_traced(self, op: Frame, size: int) -> None:
        """Defer an end or a timer, with the current trace for the message that it causes."""
        spans = tracing.active()
        trace = self.trace if spans is None else spans.short_trace(self.trace)
        if trace and "traces" in self.pool.limits["features"] and TRACE.accepts(trace):
            op["trace"] = trace
            size += len(arguments.pack("trace", trace))
        self.defer(op, size)

    def refuse_in_batch(self) -> None:
        if self.is_in_batch:
            raise errors.InvalidArgument(
                "A handler cannot commit a batch, whose other messages would be lost. Just return."
            )

    def _traced(self, headers: Headers) -> Headers:
        own = {} if headers is None else headers
        return {**(self.trace or {}), **own} if isinstance(own, Mapping) else headers

    def _add_body_size(self, body: bytes) -> int:
        """Refuse a body that the daemon would refuse, before it is uploaded."""
        limits, size = self.pool.limits, len(body)
        if size > limits["max_body"]:
            raise errors.body_too_large(size, limits["max_body"])
        if self._body_size + size > limits["max_transaction"]:
            raise errors.transaction_too_large(limits["max_transaction"])
        self._body_size += size
        return size + _MESSAGE_SIZE

    def note_received(self, runs: list[Frame] | None) -> list[Message]:
        if runs:
            self.has_received = True
        return read_messages(runs)

    def view(
        self,
        name: Unchecked,
        limit: Unchecked,
        offset: Unchecked,
        body_limit: Unchecked,
        where: dict[str, Any],
    ) -> Steps[list[dict[str, Any]]]:
        for field, value in (("limit", limit or 0), ("offset", offset)):
            if type(value) is not int or value < 0:
                raise errors.InvalidArgument(f"{field!r} must be an integer from 0.")
        where = {c: value.bytes if isinstance(value, UUID) else value for c, value in where.items()}
        op = {"op": "view", "name": name, "where": where, "body_limit": body_limit}
        rows: list[dict[str, Any]] = []
        after = None
        while True:
            page = yield from self.ask(op | {"after": after})
            rows += [dict(zip(page["columns"], row, strict=True)) for row in page["rows"][offset:]]
            offset, after = max(0, offset - len(page["rows"])), page["after"]
            if after is None or (limit is not None and len(rows) >= limit):
                return rows[:limit]


class InternalTransaction(MessagingTransaction):
    """Its `with` block cancels whatever has not been committed."""

    def __init__(self, pool: ConnectionPool) -> None:
        super().__init__(pool, None, names_calls=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.finish(cancel=True)


def opening(
    from_service: Unchecked,
    contract: Unchecked,
    group: Unchecked,
    target_group: Unchecked,
    lifetime: Time | None,
    broker_instance: UUID | str | None,
) -> Frame:
    op: Frame = {"from_service": from_service}
    if contract != DEFAULT:
        op["contract"] = contract
    if group is not None:
        op["group"] = group_reference(group)
    if target_group is not None:
        op["target_group"] = target_group
    if lifetime is not None:
        op["lifetime"] = seconds("lifetime", lifetime)
    if broker_instance is not None:
        op["broker_instance"] = uuid_bytes("broker_instance", broker_instance)
    return op


def _add_envelope(
    op: Frame, type_name: Unchecked, encoding: str | None, headers: Headers, delay: Time | None
) -> int:
    size = 0
    if type_name != DEFAULT:
        op["type"] = type_name
    if encoding is not None:
        op["encoding"] = encoding
    if headers is not None:
        op["headers"], size = arguments.copy_headers(headers)
    if delay is not None:
        op["delay"] = seconds("delay", delay)
    return CALL_SIZE + size

"""What a transaction can do."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

from brokerd_client._api.calls import call, deferred
from brokerd_client._core import arguments, tsql
from brokerd_client._core.arguments import Body, Time, group_reference, seconds, uuid_bytes
from brokerd_client._core.state import CALL_SIZE, TransactionState
from brokerd_client._transport.steps import Steps
from brokerd_client.message import Message, read_messages
from brokerd_protocol import errors, values
from brokerd_protocol.framing import MAX_ARRAY
from brokerd_protocol.system import DEFAULT

_BATCH_SIZE = 64 * 1024
_MESSAGE_SIZE = 48
_SEVERAL = (list, tuple, set)


class Verbs(TransactionState):
    """Calls that need nothing back travel with the next one that does."""

    @deferred
    def begin_dialog(
        self,
        from_service: str,
        to_service: str,
        *,
        contract: str = DEFAULT,
        group: UUID | str | None = None,
        target_group: str | None = None,
        lifetime: Time | None = None,
        broker_instance: UUID | str | None = None,
    ) -> UUID:
        """Begin a dialog and return its handle. The target hears of it with the first message."""
        op = opening(from_service, contract, group, target_group, lifetime, broker_instance)
        return self._begin_dialog(op, to_service)

    @deferred
    def send(
        self,
        dialog: UUID | Sequence[UUID],
        body: Body = b"",
        *,
        type: str = DEFAULT,
        headers: Mapping[str, Any] | None = None,
        delay: Time | None = None,
    ) -> None:
        """Send on one dialog or on several. A str goes as UTF-8, and a dict or a list as JSON."""
        self._send(dialog, body, type, headers, delay, False)

    @deferred
    def reply(
        self,
        message: Message,
        body: Body = b"",
        *,
        type: str = DEFAULT,
        headers: Mapping[str, Any] | None = None,
        delay: Time | None = None,
    ) -> None:
        """Send on the message's dialog. If the far side has ended, it makes a dead letter."""
        if not isinstance(message, Message):
            raise errors.InvalidArgument("'message' must be a Message. For a handle, use send.")
        self._send(message._run["dialog"], body, type, headers, delay, True)

    @deferred
    def post(
        self,
        from_service: str,
        to_service: str,
        body: Body = b"",
        *,
        type: str = DEFAULT,
        headers: Mapping[str, Any] | None = None,
        delay: Time | None = None,
        contract: str = DEFAULT,
        group: UUID | str | None = None,
        target_group: str | None = None,
        lifetime: Time | None = None,
        broker_instance: UUID | str | None = None,
    ) -> None:
        """Send one message, one way, with no dialog to end."""
        op = opening(from_service, contract, group, target_group, lifetime, broker_instance)
        op["op"], op["to_service"] = "post", to_service
        self._one_way(op, body, type, headers, delay)

    @deferred
    def publish(
        self,
        from_service: str,
        topic: str,
        body: Body = b"",
        *,
        type: str = DEFAULT,
        headers: Mapping[str, Any] | None = None,
        delay: Time | None = None,
        contract: str = DEFAULT,
        group: UUID | str | None = None,
        target_group: str | None = None,
        lifetime: Time | None = None,
        broker_instance: UUID | str | None = None,
    ) -> None:
        """Post to each of the topic's subscribers."""
        op = opening(from_service, contract, group, target_group, lifetime, broker_instance)
        op["op"], op["topic"] = "publish", topic
        self._one_way(op, body, type, headers, delay)

    @call
    def receive(
        self,
        queue: str,
        *,
        top: int = 100,
        timeout: Time | None = 0,
        dialog: UUID | None = None,
        group: UUID | str | None = None,
        groups: int = 1,
    ) -> Steps[list[Message]]:
        """Lock a group, or up to `groups`, and take its messages. `timeout=None` waits for ever."""
        op = _receive(queue, top, timeout, dialog, group, groups)
        return self._note_received((yield from self._ask(op)))

    @call
    def commit_and_receive(
        self,
        queue: str,
        *,
        top: int = 100,
        timeout: Time | None = 0,
        dialog: UUID | None = None,
        group: UUID | str | None = None,
        groups: int = 1,
    ) -> Steps[list[Message]]:
        """Commit, go on as a new transaction, and receive, in one round trip."""
        self._refuse_in_batch()
        op = _receive(queue, top, timeout, dialog, group, groups)
        return self._note_received((yield from self._commit(then=op)))

    @call
    def next_group(self, queue: str, *, timeout: Time | None = 0) -> Steps[UUID | None]:
        """Lock the group that `receive` would take from, and return its id."""
        op = {"op": "next_group", "queue": queue, "timeout": seconds("timeout", timeout)}
        group = yield from self._ask(op)
        return None if group is None else UUID(bytes=group)

    @deferred
    def end(
        self,
        dialog: UUID,
        *,
        error: int | None = None,
        description: str | None = None,
        cleanup: bool = False,
    ) -> None:
        """End this side. `cleanup` removes it with its messages and tells the far side nothing."""
        op: dict[str, Any] = {"op": "end", "dialog": uuid_bytes("dialog", dialog)}
        if self._ended is None:
            self._ended = set()
        self._ended.add(op["dialog"])
        if error is not None or description is not None or cleanup is not False:
            op |= {"error": error, "description": description, "cleanup": cleanup}
        self._defer(op, CALL_SIZE + (4 * len(description) if isinstance(description, str) else 0))

    @deferred
    def set_timer(self, dialog: UUID, seconds: Time | None) -> None:
        """Have a timer message put in this side's queue. None cancels it, even if it is queued."""
        time = arguments.seconds("seconds", seconds)
        self._defer({"op": "set_timer", "dialog": uuid_bytes("dialog", dialog), "seconds": time})

    @deferred
    def move(self, dialog: UUID, group: UUID | str) -> None:
        """Move the dialog, with its unread messages, to another group of its service."""
        handle = uuid_bytes("dialog", dialog)
        self._defer({"op": "move", "dialog": handle, "group": group_reference(group)})

    @call
    def get_state(self, group: UUID | str, *, service: str | None = None) -> Steps[Any]:
        """Lock the group and return its state, or None."""
        op = {"op": "get_state", "group": group_reference(group), "service": service}
        packed = yield from self._ask(op)
        return None if packed is None else values.unpack(packed)

    @deferred
    def set_state(self, group: UUID | str, value: Any, *, service: str | None = None) -> None:
        """Lock the group and replace its state. None removes it."""
        packed = None if value is None else arguments.pack_state(value)
        size, limit = len(packed or b""), self._owner._limits["max_state"]
        if size > limit:
            raise errors.state_too_large(size, limit)
        op = {"op": "set_state", "group": group_reference(group), "service": service}
        self._defer(op | {"value": packed}, CALL_SIZE + size)

    @call
    def view(
        self,
        name: str,
        /,
        *,
        limit: int | None = None,
        offset: int = 0,
        body_limit: int | None = None,
        **where: Any,
    ) -> Steps[list[dict[str, Any]]]:
        """As the broker's `view`; `conversation_endpoints` also has this transaction's dialogs."""
        return (yield from self._view(name, limit, offset, body_limit, where))

    @call
    def tsql(self, text: str, /, **variables: Any) -> Steps[list[dict[str, Any]]]:
        """Run T-SQL in this transaction, with each variable bound as @name.

        Returns the rows of the last result. A call that fails has changed nothing.
        """
        op = {"op": "tsql", "text": text, "variables": tsql.bind(variables)}
        result = tsql.LastResult()
        self._has_received = True  # it may
        while result.read((yield from self._ask(op))):
            op = {"op": "tsql"}
        return result.rows

    @call
    def _script(self, /, **fields: Any) -> Steps[dict[str, Any]]:
        """A page of output from the session that `brokerd sql` keeps in this transaction."""
        page: dict[str, Any] = yield from self._ask({"op": "tsql", "script": True, **fields})
        return page

    @call
    def flush(self) -> Steps[None]:
        """Send the calls made so far, so that they take their locks and raise their errors now."""
        self._check_open()
        if self._pending:
            yield from self._flush()

    @call
    def commit(self) -> Steps[None]:
        """Returns once the transaction is on disk."""
        self._refuse_in_batch()
        yield from self._commit()

    @call
    def rollback(self, reason: str | None = None) -> Steps[None]:
        """Undo everything. `reason` becomes the `last_failure` of the messages received."""
        yield from self._rollback(None if reason is None else str(reason))
        if self._is_over:
            self._end()  # leaving the block no longer reports an earlier error

    def _begin_dialog(self, op: dict[str, Any], to_service: str) -> UUID:
        handle = arguments.new_handle()
        op["op"], op["handle"], op["to_service"] = "begin_dialog", handle.bytes, to_service
        self._defer(op)
        return handle

    def _send(
        self,
        dialog: Any,
        body: Any,
        type_name: str,
        headers: Mapping[str, Any] | None,
        delay: Time | None,
        reply: bool,
    ) -> None:
        encoding = None
        if self._trace:
            headers = self._traced(headers)
        if type(body) is not bytes:
            body, encoding = arguments.encode_body(body)
        size = self._weigh(body)
        if self._batch is not None and headers is None and delay is None:
            likeness, pending = self._batch
            if pending.size + size < _BATCH_SIZE and likeness == (
                dialog,
                type_name,
                encoding,
                reply,
            ):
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
        op: dict[str, Any] = {"op": "send", "dialogs": handles, "bodies": [body]}
        if reply:
            op["reply"] = True
        size += 20 * len(handles) + _add_envelope(op, type_name, encoding, headers, delay)
        pending = self._defer(op, size)
        if headers is None and delay is None and not several:
            self._batch = (dialog, type_name, encoding, reply), pending

    def _one_way(
        self,
        op: dict[str, Any],
        body: Body,
        type_name: str,
        headers: Mapping[str, Any] | None,
        delay: Time | None,
    ) -> None:
        op["body"], encoding = arguments.encode_body(body)
        if self._trace:
            headers = self._traced(headers)
        size = self._weigh(op["body"]) + _add_envelope(op, type_name, encoding, headers, delay)
        self._defer(op, size)

    def _refuse_in_batch(self) -> None:
        if self._is_in_batch:
            raise errors.InvalidArgument(
                "A handler cannot commit a batch, whose other messages would be lost. Just return."
            )

    def _traced(self, headers: Any) -> Any:
        own = {} if headers is None else headers
        return {**(self._trace or {}), **own} if isinstance(own, Mapping) else headers

    def _weigh(self, body: bytes) -> int:
        """Refuse here what the daemon would, before it is uploaded."""
        limits, size = self._owner._limits, len(body)
        if size > limits["max_body"]:
            raise errors.body_too_large(size, limits["max_body"])
        if self._body_size + size > limits["max_transaction"]:
            raise errors.transaction_too_large(limits["max_transaction"])
        self._body_size += size
        return size + _MESSAGE_SIZE

    def _note_received(self, runs: list[dict[str, Any]] | None) -> list[Message]:
        if runs:
            self._has_received = True
        return read_messages(runs)

    def _view(
        self,
        name: str,
        limit: int | None,
        offset: int,
        body_limit: int | None,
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
            page = yield from self._ask(op | {"after": after})
            rows += [dict(zip(page["columns"], row, strict=True)) for row in page["rows"][offset:]]
            offset, after = max(0, offset - len(page["rows"])), page["after"]
            if after is None or (limit is not None and len(rows) >= limit):
                return rows[:limit]


def opening(
    from_service: str,
    contract: str,
    group: UUID | str | None,
    target_group: str | None,
    lifetime: Time | None,
    broker_instance: UUID | str | None,
) -> dict[str, Any]:
    op: dict[str, Any] = {"from_service": from_service}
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
    op: dict[str, Any],
    type_name: str,
    encoding: str | None,
    headers: Mapping[str, Any] | None,
    delay: Time | None,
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


def _receive(
    queue: str,
    top: int,
    timeout: Time | None,
    dialog: UUID | None,
    group: UUID | str | None,
    groups: int,
) -> dict[str, Any]:
    op = {"op": "receive", "queue": queue, "top": top, "timeout": seconds("timeout", timeout)}
    if dialog is not None:
        op["dialog"] = uuid_bytes("dialog", dialog)
    if group is not None:
        op["group"] = group_reference(group)
    if groups != 1:
        op["groups"] = groups
    return op

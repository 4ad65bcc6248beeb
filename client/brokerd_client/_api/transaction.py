"""The public calls of a transaction."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from brokerd_client._api.base import BrokerBase, client_of
from brokerd_client._api.calls import call, deferred
from brokerd_client._core import arguments, tsql
from brokerd_client._core.arguments import Time, group_reference, seconds, uuid_bytes
from brokerd_client._core.messaging import opening
from brokerd_client._core.state import CALL_SIZE
from brokerd_client._shared_commit.transaction import SharedTransaction
from brokerd_client._transport.steps import Steps
from brokerd_client._values import UNNAMED, Body
from brokerd_client.message import Message, handle_of
from brokerd_protocol import errors, values
from brokerd_protocol.framing import Frame
from brokerd_protocol.system import DEFAULT


class TransactionCalls:
    """Calls that need no result are sent with the next one that does."""

    def __init__(self, owner: BrokerBase, key: str | None = None) -> None:
        self._core = SharedTransaction(client_of(owner), key)

    @property
    def connection(self) -> Any:
        """The SQL connection that this transaction shares its commit with, if any."""
        return self._core.connection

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
        return self._core.begin_dialog(op, to_service)

    @deferred
    def send(
        self,
        dialog: UUID | Sequence[UUID],
        body: Body = b"",
        *,
        type: str = UNNAMED,
        headers: Mapping[str, Any] | None = None,
        delay: Time | None = None,
    ) -> None:
        """Send on one dialog or on several. A str goes as UTF-8; a dict, list or model as JSON."""
        self._core.send(dialog, body, type, headers, delay)

    @deferred
    def reply(
        self,
        message: Message,
        body: Body = b"",
        *,
        type: str = UNNAMED,
        headers: Mapping[str, Any] | None = None,
        delay: Time | None = None,
    ) -> None:
        """Send on the message's dialog. If the far side has ended, it makes a dead letter."""
        if not isinstance(message, Message):
            raise errors.InvalidArgument("'message' must be a Message. For a handle, use send.")
        self._core.send(handle_of(message), body, type, headers, delay, message)

    @deferred
    def post(
        self,
        from_service: str,
        to_service: str,
        body: Body = b"",
        *,
        type: str = UNNAMED,
        headers: Mapping[str, Any] | None = None,
        delay: Time | None = None,
        contract: str = DEFAULT,
        group: UUID | str | None = None,
        target_group: str | None = None,
        lifetime: Time | None = None,
        broker_instance: UUID | str | None = None,
        at: datetime | None = None,
        label: str | None = None,
    ) -> None:
        """Send one message, one way, with no dialog to end. `cancel` finds it by its `label`."""
        op = opening(from_service, contract, group, target_group, lifetime, broker_instance)
        op["op"], op["to_service"] = "post", to_service
        if at is not None:
            op["at"] = arguments.timestamp("at", at)
        if label is not None:
            op["label"] = label
        self._core.post(op, body, type, headers, delay)

    @call
    def cancel(self, from_service: str, label: str) -> Steps[bool]:
        """Withdraw the post with this label. False if there is none, or its time has come."""
        op = {"op": "withdraw", "from_service": from_service, "label": label}
        return bool((yield from self._core.ask(op)))

    @deferred
    def publish(
        self,
        from_service: str,
        topic: str,
        body: Body = b"",
        *,
        type: str = UNNAMED,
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
        self._core.post(op, body, type, headers, delay)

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
        return self._core.note_received((yield from self._core.ask(op)))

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
        self._core.refuse_in_batch()
        op = _receive(queue, top, timeout, dialog, group, groups)
        return self._core.note_received((yield from self._core.commit(then=op)))

    @call
    def next_group(self, queue: str, *, timeout: Time | None = 0) -> Steps[UUID | None]:
        """Lock the group that `receive` would take from, and return its id."""
        op = {"op": "next_group", "queue": queue, "timeout": seconds("timeout", timeout)}
        group = yield from self._core.ask(op)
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
        op: Frame = {"op": "end", "dialog": uuid_bytes("dialog", dialog)}
        self._core.ended.add(op["dialog"])
        if error is not None or description is not None or cleanup is not False:
            op |= {"error": error, "description": description, "cleanup": cleanup}
        size = CALL_SIZE + (4 * len(description) if isinstance(description, str) else 0)
        self._core.defer_traced(op, size)

    @deferred
    def set_timer(self, dialog: UUID, seconds: Time | None) -> None:
        """Have a timer message put in this side's queue. None cancels it, even if it is queued."""
        time = arguments.seconds("seconds", seconds)
        op = {"op": "set_timer", "dialog": uuid_bytes("dialog", dialog), "seconds": time}
        self._core.defer_traced(op, CALL_SIZE)

    @deferred
    def move(self, dialog: UUID, group: UUID | str) -> None:
        """Move the dialog, with its unread messages, to another group of its service."""
        handle = uuid_bytes("dialog", dialog)
        self._core.defer({"op": "move", "dialog": handle, "group": group_reference(group)})

    @call
    def get_state(self, group: UUID | str, *, service: str | None = None) -> Steps[Any]:
        """Lock the group and return its state, or None."""
        op = {"op": "get_state", "group": group_reference(group), "service": service}
        packed = yield from self._core.ask(op)
        return None if packed is None else values.unpack(packed)

    @deferred
    def set_state(self, group: UUID | str, value: Any, *, service: str | None = None) -> None:
        """Lock the group and replace its state. None removes it."""
        packed = None if value is None else arguments.pack_state(value)
        size, limit = len(packed or b""), self._core.pool.limits["max_state"]
        if size > limit:
            raise errors.state_too_large(size, limit)
        op = {"op": "set_state", "group": group_reference(group), "service": service}
        self._core.defer(op | {"value": packed}, CALL_SIZE + size)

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
        return (yield from self._core.view(name, limit, offset, body_limit, where))

    @call
    def tsql(self, text: str, /, **variables: Any) -> Steps[list[dict[str, Any]]]:
        """Run T-SQL in this transaction, with each variable bound as @name.

        Returns the rows of the last result. A call that fails has changed nothing.
        """
        op = {"op": "tsql", "text": text, "variables": tsql.bind(variables)}
        result = tsql.LastResult()
        self._core.has_received = True  # the text may hold a RECEIVE
        while result.read((yield from self._core.ask(op))):
            op = {"op": "tsql"}
        return result.rows

    @call
    def flush(self) -> Steps[None]:
        """Send the calls made so far, so that they take their locks and raise their errors now."""
        yield from self._core.flush()

    @call
    def commit(self) -> Steps[None]:
        """Returns once the transaction is on disk."""
        self._core.refuse_in_batch()
        yield from self._core.commit()

    @call
    def rollback(self, reason: str | None = None) -> Steps[None]:
        """Undo everything. `reason` becomes the `last_failure` of the messages received."""
        yield from self._core.rollback(None if reason is None else str(reason))
        if self._core.is_over:
            self._core.finish()  # leaving the block no longer reports an earlier error


def core_of(tx: TransactionCalls) -> SharedTransaction:
    """The object behind a public transaction."""
    return tx._core


def _receive(
    queue: str,
    top: int,
    timeout: Time | None,
    dialog: UUID | None,
    group: UUID | str | None,
    groups: int,
) -> Frame:
    op = {"op": "receive", "queue": queue, "top": top, "timeout": seconds("timeout", timeout)}
    if dialog is not None:
        op["dialog"] = uuid_bytes("dialog", dialog)
    if group is not None:
        op["group"] = group_reference(group)
    if groups != 1:
        op["groups"] = groups
    return op

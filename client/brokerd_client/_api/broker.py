"""The public calls of a broker, which need no transaction.

`create_*` does nothing if the object exists and agrees with the arguments that were passed. An
option left at None is not passed: a new object gets its default, and an old one keeps its value.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Unpack
from uuid import UUID

from brokerd_client._api.administration import AdminCalls
from brokerd_client._api.calls import call
from brokerd_client._api.links import LinkCalls
from brokerd_client._api.repairs import RepairCalls
from brokerd_client._core import arguments
from brokerd_client._core.arguments import Time, listed, optional_uuid, seconds
from brokerd_client._core.client import DROP_TIMEOUT
from brokerd_client._core.messaging import InternalTransaction, opening
from brokerd_client._outbox.draining import drain
from brokerd_client._transport.steps import Steps
from brokerd_client._values import UNNAMED, Body
from brokerd_client.message import Message, read_messages
from brokerd_client.options import (
    Poison,
    PriorityChanges,
    QueueChanges,
    ScheduleChanges,
    ServiceChanges,
    Validation,
)
from brokerd_protocol import errors
from brokerd_protocol.system import DEFAULT

Schema = str | dict[str, Any]

# The daemon's own expiry of a request's dialog normally ends the wait first.
_REQUEST_GRACE = 1.0


class BrokerCalls(LinkCalls, AdminCalls, RepairCalls):
    @call
    def create_database(self, name: str) -> Steps[None]:
        yield from self._client.define("create_database", name=name)

    @call
    def alter_database(
        self,
        name: str,
        *,
        enabled: bool | None = None,
        new_broker: bool = False,
        error_conversations: bool = False,
        honor_priority: bool | None = None,
    ) -> Steps[None]:
        """`new_broker` erases its dialogs and renews its id; `error_conversations` fails them."""
        options = {"new_broker": new_broker, "error_conversations": error_conversations}
        yield from self._client.sweep(
            "alter_database", name=name, enabled=enabled, honor_priority=honor_priority, **options
        )

    @call
    def drop_database(self, name: str) -> Steps[None]:
        """Delete the database with all its messages."""
        yield from self._client.sweep("drop_database", name=name)

    @call
    def create_message_type(
        self, name: str, *, validation: Validation | None = None, schema: Schema | None = None
    ) -> Steps[None]:
        """`schema` is an XSD for "valid_xml", or a JSON Schema for "valid_json"."""
        yield from self._client.define(
            "create_message_type", name=name, validation=validation, schema=_as_text(schema)
        )

    @call
    def alter_message_type(
        self, name: str, *, validation: Validation, schema: Schema | None = None
    ) -> Steps[None]:
        yield from self._client.define(
            "alter_message_type", name=name, validation=validation, schema=_as_text(schema)
        )

    @call
    def drop_message_type(self, name: str) -> Steps[None]:
        yield from self._client.define("drop_message_type", name=name)

    @call
    def create_contract(self, name: str, types: Mapping[str, str]) -> Steps[None]:
        """`types` says who may send each message type: "initiator", "target" or "any"."""
        yield from self._client.define("create_contract", name=name, types=_senders("types", types))

    @call
    def alter_contract(self, name: str, add_types: Mapping[str, str]) -> Steps[None]:
        """Let the contract carry more types. Its open dialogs go on, and may send them."""
        types = _senders("add_types", add_types)
        yield from self._client.define("alter_contract", name=name, add_types=types)

    @call
    def drop_contract(self, name: str) -> Steps[None]:
        yield from self._client.sweep("drop_contract", name=name)

    @call
    def create_queue(
        self,
        name: str,
        *,
        enabled: bool | None = None,
        retention: bool | None = None,
        poison: Poison | None = None,
        max_attempts: int | None = None,
        max_messages: int | None = None,
        activation: str | None = None,
        max_readers: int | None = None,
        activation_enabled: bool | None = None,
        retry_delay: Time | None = None,
        retry_max_delay: Time | None = None,
    ) -> Steps[None]:
        """By default it is enabled, retains nothing, has no size limit and backs off."""
        yield from self._client.define(
            "create_queue",
            name=name,
            enabled=enabled,
            retention=retention,
            poison=poison,
            max_attempts=max_attempts,
            max_messages=max_messages,
            activation=activation,
            max_readers=max_readers,
            activation_enabled=activation_enabled,
            retry_delay=seconds("retry_delay", retry_delay),
            retry_max_delay=seconds("retry_max_delay", retry_max_delay),
        )

    @call
    def alter_queue(self, name: str, /, **changes: Unpack[QueueChanges]) -> Steps[None]:
        """Takes the options of `create_queue`. None removes a limit, a delay or `activation`."""
        options = _none_as_unset(_none_as_unset({**changes}, "max_messages"), "activation", "")
        for delay in options.keys() & {"retry_delay", "retry_max_delay"}:
            options[delay] = seconds(delay, options[delay]) or 0
        yield from self._client.define("alter_queue", **options | {"name": name})

    @call
    def drop_queue(self, name: str) -> Steps[None]:
        yield from self._client.define("drop_queue", name=name)

    @call
    def create_service(
        self,
        name: str,
        *,
        queue: str | None = None,
        contracts: Iterable[str] | None = None,
        idle_limit: Time | None = None,
    ) -> Steps[None]:
        """By default it gets a queue of its own name and accepts the contract DEFAULT."""
        options = _service_options(queue=queue, contracts=contracts, idle_limit=idle_limit)
        yield from self._client.define("create_service", name=name, **options)

    @call
    def alter_service(self, name: str, /, **changes: Unpack[ServiceChanges]) -> Steps[None]:
        """Takes the options of `create_service`, and `add_contracts` and `drop_contracts`."""
        options = _service_options(**_none_as_unset({**changes}, "idle_limit"))
        yield from self._client.sweep("alter_service", **options | {"name": name})

    @call
    def drop_service(self, name: str) -> Steps[None]:
        """Its unread messages become dead letters, and its dialogs' far sides get an Error."""
        yield from self._client.sweep("drop_service", DROP_TIMEOUT, name=name)

    @call
    def create_priority(
        self,
        name: str,
        level: int,
        *,
        contract: str | None = None,
        local_service: str | None = None,
        remote_service: str | None = None,
    ) -> Steps[None]:
        """New endpoints that match get this level, from 1 to 10. Higher ones are received first."""
        criteria = {"local_service": local_service, "remote_service": remote_service}
        yield from self._client.define(
            "create_priority", name=name, level=level, contract=contract, **criteria
        )

    @call
    def alter_priority(self, name: str, /, **changes: Unpack[PriorityChanges]) -> Steps[None]:
        """Takes the arguments of `create_priority`. None makes a criterion match anything."""
        options = {field: "ANY" if value is None else value for field, value in changes.items()}
        yield from self._client.define("alter_priority", **options | {"name": name})

    @call
    def drop_priority(self, name: str) -> Steps[None]:
        yield from self._client.define("drop_priority", name=name)

    @call
    def create_schedule(
        self,
        name: str,
        cron: str,
        from_service: str,
        to_service: str,
        body: Body = b"",
        *,
        type: str = UNNAMED,
        timezone: str = "UTC",
        contract: str = DEFAULT,
    ) -> Steps[None]:
        """Have the daemon post this message once at each time that `cron` names."""
        services = {"from_service": from_service, "to_service": to_service, "contract": contract}
        message = _with_encoding({"body": body, "type": arguments.type_of(body, type)})
        yield from self._client.define(
            "create_schedule", name=name, cron=cron, timezone=timezone, **services, **message
        )

    @call
    def alter_schedule(self, name: str, /, **changes: Unpack[ScheduleChanges]) -> Steps[None]:
        yield from self._client.define(
            "alter_schedule", **_with_encoding({**changes, "name": name})
        )

    @call
    def drop_schedule(self, name: str) -> Steps[None]:
        yield from self._client.define("drop_schedule", name=name)

    @call
    def drain_outbox(self, connection: object) -> Steps[int]:
        """For tests: post and delete the outbox rows that the connection sees. Returns how many."""
        return (yield from drain(self._client.pool, connection))

    @call
    def create_topic(self, name: str) -> Steps[None]:
        yield from self._client.define("create_topic", name=name)

    @call
    def drop_topic(self, name: str) -> Steps[None]:
        yield from self._client.define("drop_topic", name=name)

    @call
    def subscribe(self, topic: str, service: str, *, link: str | None = None) -> Steps[None]:
        yield from self._client.define("subscribe", topic=topic, service=service, link=link)

    @call
    def unsubscribe(self, topic: str, service: str, *, link: str | None = None) -> Steps[None]:
        yield from self._client.define("unsubscribe", topic=topic, service=service, link=link)

    @call
    def create_event_notification(
        self,
        name: str,
        queue: str,
        service: str,
        *,
        event: str = "BROKER_QUEUE_DISABLED",
        broker_instance: UUID | str | None = None,
    ) -> Steps[None]:
        """Send `service` a message whenever rollbacks disable `queue`."""
        yield from self._client.define(
            "create_event_notification",
            name=name,
            queue=queue,
            service=service,
            event=event,
            broker_instance=optional_uuid("broker_instance", broker_instance),
        )

    @call
    def drop_event_notification(self, name: str) -> Steps[None]:
        yield from self._client.define("drop_event_notification", name=name)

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
        """A `sys.` view's rows. Other keywords keep the rows where that column has that value."""
        with InternalTransaction(self._client.pool) as tx:
            return (yield from tx.view(name, limit, offset, body_limit, where))

    @call
    def status(self) -> Steps[dict[str, Any]]:
        """Health, queue depths, and whatever needs an operator."""
        return dict((yield from self._client.ask({"op": "status"})))

    @call
    def request(
        self,
        from_service: str,
        to_service: str,
        body: Body = b"",
        *,
        timeout: Time = 30,
        type: str = UNNAMED,
        headers: Mapping[str, Any] | None = None,
        contract: str = DEFAULT,
        target_group: str | None = None,
        broker_instance: UUID | str | None = None,
    ) -> Steps[Message]:
        """Send on a new dialog, wait for the reply, which no one else can receive, and end it."""
        lifetime = seconds("timeout", timeout)
        if lifetime is None or not lifetime > 0:
            raise errors.InvalidArgument("A request's 'timeout' must be above 0.")
        op = opening(from_service, contract, None, target_group, lifetime, broker_instance)
        # The dialog is unknown once it has expired.
        with InternalTransaction(self._client.pool) as tx, suppress(errors.UnknownDialog):
            dialog = tx.begin_dialog(op | {"request": True}, to_service)
            tx.send(dialog, body, type, headers, None)
            receive = {"op": "receive", "dialog": dialog.bytes, "top": 1}
            runs = yield from tx.commit(receive | {"timeout": lifetime + _REQUEST_GRACE})
            for reply in read_messages(runs):
                yield from self._client.end_request(tx, receive)
                return _check_reply(reply)
        raise errors.RequestTimeout(f"Service {to_service!r} did not reply in {lifetime:g} s.")


def _senders(field: str, types: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(types, Mapping) or not all(isinstance(key, str) for key in types):
        raise errors.InvalidArgument(f"{field!r} must map message type names to their senders.")
    return dict(types)


def _as_text(schema: Schema | None) -> str | None:
    """With sorted keys, as the daemon compares a schema by its text."""
    if not isinstance(schema, dict):
        return schema
    return json.dumps(json.loads(arguments.encode_body(schema)[0]), sort_keys=True)


def _with_encoding(options: dict[str, Any]) -> dict[str, Any]:
    if "body" in options:
        options["body"], options["encoding"] = arguments.encode_body(options["body"])
    return options


def _none_as_unset(changes: dict[str, Any], option: str, unset: object = 0) -> dict[str, Any]:
    """The wire takes None for "not passed", so an option is removed with the value `unset`."""
    return changes | {option: unset} if changes.get(option, 0) is None else changes


def _service_options(**options: Any) -> dict[str, Any]:
    for field in options.keys() & {"contracts", "add_contracts", "drop_contracts"}:
        options[field] = listed(options[field])
    return options | {"idle_limit": seconds("idle_limit", options.get("idle_limit"))}


def _check_reply(reply: Message) -> Message:
    if not (reply.is_end or reply.is_error):
        return reply
    code, description = reply.error or (0, "It ended the dialog without a reply.")
    error = errors.DialogError(
        f"The request to service {reply.from_service!r} failed with code {code}: {description}"
    )
    error.code, error.description = code, description
    raise error

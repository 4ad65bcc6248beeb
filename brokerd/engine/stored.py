"""The tags under which entries, prepared intents and returned messages are stored.

Every string in this file is part of the store's format, so never change one. To rename an entry's
field, list it as `tag:new_name`; where an operation has a field of the old name, its rule must map
the one to the other. Other stored tuples, such as a dead letter, go by position.
"""

import dataclasses
from operator import attrgetter
from typing import Any

from brokerd.engine.core import Engine
from brokerd.engine.state import entries, peers, prepared, subscriptions, users
from brokerd.engine.state import transaction as intents
from brokerd.engine.state.dialog_states import CD, SO
from brokerd.engine.state.entities import Endpoint, Group, Return, Run
from brokerd.engine.state.entries import Entry
from brokerd.engine.state.transaction import Intent, LockKey
from brokerd_protocol import system, values

#: Decoded msgpack, whose shape only the code that wrote it knows.
Unpacked = Any


class EntryFormat:
    def __init__(self, tag: str, kind: type[Entry], fields: str) -> None:
        self.tag, self.kind = tag, kind
        pairs = (field.partition(":") for field in f"id {fields}".split())
        self._attributes = {stored: renamed or stored for stored, _, renamed in pairs}
        self._values = attrgetter(*self._attributes.values())
        declared = {field.name for field in dataclasses.fields(kind) if field.init}
        if unmatched := declared.symmetric_difference(self._attributes.values()):
            raise TypeError(f"The format of {tag!r} does not match its class in {unmatched}.")

    def write(self, entry: Entry) -> dict[str, object]:
        return dict(zip(self._attributes, self._values(entry)))  # noqa: B905

    def read(self, fields: dict[str, Unpacked]) -> Entry:
        """A field that an older version did not store gets its default."""
        return self.kind(**{self._attributes[tag]: value for tag, value in fields.items()})


_NAMED = "name database_id built_in owner_id"

# fmt: off
ENTRY_FORMATS = (
    EntryFormat("instance", entries.Instance,
                "commit_number next_number next_definition transmitting"),
    EntryFormat("history", entries.History, "epochs"),
    EntryFormat("database", entries.Database,
                f"{_NAMED} broker_id enabled dropped dead_letters honor_priority table_commits"),
    EntryFormat("message_type", entries.MessageType, f"{_NAMED} validation schema"),
    EntryFormat("contract", entries.Contract, f"{_NAMED} types has_gained"),
    EntryFormat("queue", entries.Queue,
                f"{_NAMED} enabled retention poison max_attempts max_messages rollbacks "
                "activation activation_user max_readers activation_enabled retry_delay "
                "retry_max_delay"),
    EntryFormat("service", entries.Service,
                f"{_NAMED} queue_id contracts idle_limit dropped messages dialogs half_closed"),
    EntryFormat("priority", entries.Priority,
                f"{_NAMED} level contract local_service remote_service"),
    EntryFormat("topic", entries.Topic, f"{_NAMED} subscribers linked"),
    EntryFormat("event_notification", entries.EventNotification,
                f"{_NAMED} queue_id service event broker_instance created_at dialog"),
    EntryFormat("route", entries.Route, f"{_NAMED} address service broker_instance expires_at"),
    EntryFormat("schedule", entries.Schedule,
                f"{_NAMED} cron timezone from_service to_service contract type body encoding "
                "next_at last_at"),
    EntryFormat("outbox", entries.OutboxTable, f"{_NAMED} place"),
    EntryFormat("query_subscription", subscriptions.QuerySubscription,
                "database_id user_id service broker_instance message tables created_at "
                "expires_at"),
    EntryFormat("identity", peers.Identity, "keys secrets"),
    EntryFormat("invitation", peers.Invitation, f"{_NAMED} key expires_at home_id allow joined_by"),
    EntryFormat("peer", peers.Peer,
                f"{_NAMED} keys token far_token address aliases grants seen_epoch seen trusts "
                "doubted_from"),
    EntryFormat("channel", peers.Channel, "peer_id key sent messages"),
    EntryFormat("inflow", peers.Inflow, "peer_id channel through"),
    EntryFormat("user", users.User, f"{_NAMED} password_hash grants"),
    EntryFormat("token", users.Token, f"{_NAMED} digest user_id home_id created_at expires_at"),
    EntryFormat("prepared", prepared.Prepared,
                "marker table database_id prepared_at service_ids content place server turn "
                "barrier"),
    EntryFormat("piece", prepared.Piece, "prepared_id count offset content"),
    EntryFormat("lane", entries.DestinationQueue, "key messages"),
    EntryFormat("sweep", entries.Sweep,
                "action subject service_ids up_to starts_after contract state active_before "
                "peer_id enables position letters_position dialogs messages to_service "
                "new_service is_dry_run dialogs_left messages_left left groups_left"),
)
# fmt: on

_RETURN_KEYS = ("type", "headers", "service", "code", "reason")


def write_return(details: Return) -> dict[str, object]:
    """The headers of a run that is going back to its sender."""
    return dict(zip(_RETURN_KEYS, details, strict=True))


def read_return(run: Run) -> Return:
    assert run.headers is not None
    return Return._make(run.headers[key] for key in _RETURN_KEYS)


def write_prepared(some: list[Intent], locks: list[LockKey]) -> bytes:
    """The endpoints that the intents name, the intents, and the locks."""
    places: dict[Endpoint, int] = {}
    written = [_write_intent(intent, places) for intent in some]
    return values.pack(([_write_endpoint(endpoint) for endpoint in places], written, locks))


def read_prepared(engine: Engine, content: bytes) -> tuple[list[Intent], list[LockKey]]:
    """The intents, and the locks. What they name is loaded into the cache."""
    described, written, locks = values.unpack(content)
    opened = {fields[0] for tag, *fields in written if tag == "Open"}
    endpoints = [_read_endpoint(engine, one, i in opened) for i, one in enumerate(described)]
    return [_read_intent(engine, endpoints, one) for one in written], locks


def _write_intent(intent: Intent, places: dict[Endpoint, int]) -> tuple[object, ...]:
    if isinstance(intent, intents.ClaimKey):
        return "ClaimKey", intent.key, intent.outcome
    if isinstance(intent, intents.SetState):
        return "SetState", _write_group(intent.group), intent.value
    place = places.setdefault(intent.endpoint, len(places))
    match intent:
        case intents.Open():
            return "Open", place
        case intents.Send():
            return "Send", place, _write_run(intent.run), intent.delay_ms, intent.at
        case intents.Take():
            return "Take", place, False, intent.first, intent.last  # its run is stored already
        case intents.Bury():
            return "Bury", place, _write_run(intent.run), intent.reason
        case intents.End():
            return "End", place, intent.error, intent.cleanup, intent.trace
        case intents.SetTimer():
            return "SetTimer", place, intent.delay_ms, intent.trace
        case intents.Move():
            return "Move", place, _write_group(intent.group)


def _read_intent(engine: Engine, endpoints: list[Endpoint], written: Unpacked) -> Intent:
    match written:
        case "ClaimKey", key, *outcome:  # format 1 has no outcomes
            return intents.ClaimKey(key, *outcome)
        case "SetState", group, value:
            return intents.SetState(_read_group(engine, group), value)
        case "Open", place:
            return intents.Open(endpoints[place])
        case "Send", place, run, delay_ms, *at:  # format 1 has no `at`
            return intents.Send(endpoints[place], Run(*run), delay_ms, *at)
        case "Take", place, _, first, last:
            taken = engine.boxes.next_run(endpoints[place].inbox, first)
            assert taken is not None
            return intents.Take(endpoints[place], taken, first, last)
        case "Bury", place, run, reason:
            return intents.Bury(endpoints[place], Run(*run), reason)
        case "End", place, error, cleanup, *trace:  # format 1 has no traces
            return intents.End(
                endpoints[place], error and system.ErrorInfo(*error), cleanup, *trace
            )
        case "SetTimer", place, delay_ms, *trace:
            return intents.SetTimer(endpoints[place], delay_ms, *trace)
        case "Move", place, group:
            return intents.Move(endpoints[place], _read_group(engine, group))
    raise ValueError(f"a prepared transaction has the unknown intent {written[0]!r}")


def _write_run(run: Run) -> tuple[object, ...]:
    return run.type, run.encoding, run.headers, run.bodies, run.size, run.sequence


def _write_group(group: Group) -> tuple[bytes, int, str | None]:
    return group.id, group.service_id, group.name


def _read_group(engine: Engine, written: Unpacked) -> Group:
    if (group := engine.cache.group(written[0])) is None:
        engine.cache.admit_group(group := Group(*written))
    return group


def _write_endpoint(e: Endpoint) -> tuple[object, ...]:
    identity = e.handle, e.conversation, e.is_initiator, e.kind, e.service_id
    options = e.far_service, e.contract, e.priority, e.target_group, e.broker_instance, e.expires_at
    return identity + options, _write_group(e.group), e.peer_id, e.link


def _read_endpoint(engine: Engine, written: Unpacked, is_new: bool) -> Endpoint:
    (handle, conversation, is_initiator, kind, service_id, *options), group, peer_id, link = written
    stored = engine.cache.endpoint(handle)
    if stored is not None and stored.conversation == conversation:
        return stored
    # The transaction opened this endpoint itself, or it has been removed since.
    far_service, contract, priority, target_group, broker_instance, expires_at = options
    endpoint = Endpoint(
        handle=handle,
        conversation=conversation,
        is_initiator=is_initiator,
        kind=kind,
        service_id=service_id,
        far_service=far_service,
        contract=contract,
        priority=priority,
        state=SO if is_new else CD,
        active_at=engine.now,
    )
    endpoint.target_group, endpoint.broker_instance = target_group, broker_instance
    endpoint.expires_at, endpoint.peer_id, endpoint.link = expires_at, peer_id, link
    endpoint.group, endpoint.group_id = _read_group(engine, group), group[0]
    endpoint.service = endpoint.group.service
    if is_new:
        engine.cache.endpoints[handle] = endpoint
    return endpoint

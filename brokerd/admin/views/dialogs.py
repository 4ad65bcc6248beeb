"""Views of dialogs and messages, read from the store off the event loop."""

from typing import Any, NamedTuple

from brokerd.admin.views.base import Page, PageRequest, View, cursor, moment, uuid
from brokerd.admin.views.definitions import id_of, shown_id
from brokerd.engine import queries
from brokerd.engine.core import Engine
from brokerd.engine.state import dialog_states as states
from brokerd.engine.state.entities import (
    FLIGHT,
    NOTICE,
    NOTIFICATION,
    PARKED,
    POST,
    RETURNED,
    DeadLetter,
    Endpoint,
    Group,
    Return,
    Run,
)
from brokerd.engine.state.entries import DestinationQueue, Service
from brokerd.engine.stored import read_return
from brokerd.store.scanner import Stored
from brokerd_protocol import system


class StoredMessage(NamedTuple):
    endpoint: Endpoint
    run: Run
    id: int
    status: str = ""

    @property
    def body(self) -> bytes:
        return self.run.bodies[self.id - self.run.first]

    @property
    def sequence(self) -> int:
        return self.run.sequence + self.id - self.run.first


def _attach(engine: Engine, endpoint: Endpoint, group: Group) -> bool:
    """Give a scanned endpoint its group and service, unless the service was dropped since."""
    service = engine.catalog.get(Service, endpoint.service_id)
    if service is not None:
        endpoint.service, endpoint.group = service, group
    return service is not None


def _is_listed(request: PageRequest, endpoint: Endpoint) -> bool:
    # A closed initiator is kept only so that a late send is told why it cannot go.
    closed = endpoint.state == states.CD and (endpoint.is_initiator or endpoint.kind == NOTICE)
    service = endpoint.service
    return service.database is request.tx.database and not service.dropped and not closed


async def _endpoints(request: PageRequest) -> Page[Endpoint]:
    engine, opened = request.runtime.engine, request.tx.overlay.opened
    handle = request.wanted_id("conversation_handle")
    if handle is not None:
        one = engine.cache.endpoint(handle)
        if one is not None and (one.alive or one in opened) and _is_listed(request, one):
            return [one], None
        return [], None
    where = request.where
    service_ids = [
        service.id
        for service in request.tx.database.services.values()
        if where.get("service", service.name) == service.name
    ]
    equal: dict[str, object] = {
        c: where[c] for c in ("state", "far_service") if isinstance(where.get(c), str)
    }
    for column, stored in (
        ("conversation_id", "conversation"),
        ("conversation_group_id", "group_id"),
    ):
        if (wanted := request.wanted_id(column)) is not None:
            equal[stored] = wanted
    position = request.position
    members, after = await request.runtime.scan(
        lambda scanner: scanner.endpoint_page(service_ids, equal, position, request.limit)
    )
    found = [e for e, group in members if _attach(engine, e, group) and _is_listed(request, e)]
    if after is None:
        found += sorted((e for e in opened if e.kind != POST), key=lambda e: e.conversation)
    return found, cursor(after)


async def _groups(request: PageRequest) -> Page[Group]:
    page, after = await request.runtime.scan(lambda s: s.group_page(request.after, request.limit))
    services = {service.id: service for service in request.tx.database.services.values()}
    found = [
        group
        for group in page
        if group.service_id in services and not queries.is_internal_group(group)
    ]
    for group in found:
        group.service = services[group.service_id]
    return found, after


async def _transmission_queue(request: PageRequest) -> Page[StoredMessage]:
    engine, position = request.runtime.engine, request.position
    if not engine.instance.transmitting:
        return [], None
    page, after = await request.runtime.scan(lambda s: s.outbox_page(position, request.limit))
    reasons: dict[int, str] = {}
    found = []
    for stored in page:
        endpoint, group, run, first = stored
        if _attach(engine, endpoint, group):
            status = transmission_status(engine, stored, reasons)
            found += [StoredMessage(endpoint, run, i, status) for i in range(first, run.last + 1)]
    return found, cursor(after)


def transmission_status(engine: Engine, stored: Stored, reasons: dict[int, str]) -> str:
    endpoint, _, run, _ = stored
    if run.box is not None and run.box.kind == FLIGHT:
        channel = engine.links.channels.get(endpoint.channel_id)
        return (
            "It has been acknowledged."
            if channel is None
            else queries.explain_channel(engine, channel)
        )
    if run.not_before > engine.now:
        return f"It is delayed until {moment(run.not_before):%Y-%m-%d %H:%M:%S} UTC."
    if endpoint.state not in (states.CO, states.DO):
        return f"It is becoming a dead letter: {endpoint.reason}"
    if not endpoint.destination_id:
        return "It follows another message on its dialog."
    if endpoint.destination_id not in reasons:
        destination = engine.catalog.get(DestinationQueue, endpoint.destination_id)
        reasons[endpoint.destination_id] = (
            queries.explain_destination(engine, destination) if destination else queries.IN_LINE
        )
    return reasons[endpoint.destination_id]


async def _dead_letters(request: PageRequest) -> Page[DeadLetter]:
    database, position = request.tx.database, request.position
    if not database.dead_letters:
        return [], None
    page, after = await request.runtime.scan(lambda s: s.dead_letter_page(position, request.limit))
    return [letter for letter in page if letter.database_id == database.id], cursor(after)


async def _failing_messages(request: PageRequest) -> Page[StoredMessage]:
    engine, position = request.runtime.engine, request.position
    page, after = await request.runtime.scan(lambda s: s.failing_page(position, request.limit))
    found = [
        StoredMessage(endpoint, run, first)
        for endpoint, group, run, first in page
        if _attach(engine, endpoint, group)
        and _is_listed(request, endpoint)
        and endpoint.state not in states.ENDED
        and endpoint.failures is not None
        and endpoint.failures.rollbacks(first)
    ]
    return found, cursor(after)


def _retry_at(message: StoredMessage) -> int:
    return 0 if message.endpoint.failures is None else message.endpoint.failures.retry_at


def _as_sent(message: StoredMessage) -> Return:
    if message.run.type == RETURNED:
        return read_return(message.run)
    return Return(message.run.type, None, message.endpoint.service.name, 0, "")


def _broker(endpoint: Endpoint) -> str | None:
    broker = uuid(endpoint.far_broker or endpoint.broker_instance)
    return None if broker is None else str(broker)


def _end_sequence(endpoint: Endpoint) -> int:
    sent_end = endpoint.state == states.DO and endpoint.kind != POST
    return endpoint.send_sequence - 1 if sent_end else -1


VIEWS: dict[str, View[Any]] = {
    "conversation_endpoints": View[Endpoint](
        _endpoints,
        conversation_handle=lambda e: uuid(e.handle),
        conversation_id=lambda e: uuid(e.conversation),
        is_initiator=lambda e: e.is_initiator,
        service_contract_id=lambda e: id_of(e.service.database.contracts, e.contract),
        conversation_group_id=lambda e: uuid(e.group_id),
        service_id=lambda e: shown_id(e.service),
        lifetime=lambda e: moment(e.expires_at),
        state=lambda e: e.state,
        state_desc=lambda e: states.DESCRIPTIONS[e.state],
        far_service=lambda e: e.far_service,
        far_broker_instance=_broker,
        dialog_timer=lambda e: moment(e.timer_at),
        send_sequence=lambda e: e.send_sequence,
        end_dialog_sequence=_end_sequence,
        receive_sequence=lambda e: e.receive_sequence,
        is_system=lambda e: e.kind == NOTIFICATION,
        priority=lambda e: e.priority,
        service=lambda e: e.service.name,
        contract=lambda e: e.contract,
        group_name=lambda e: e.group.name,
        is_one_way=lambda e: e.kind == POST,
        unread=lambda e: e.inbox.count,
        last_active=lambda e: moment(e.active_at),
        link=lambda e: e.link,
    ),
    "conversation_groups": View[Group](
        _groups,
        conversation_group_id=lambda g: uuid(g.id),
        service_id=lambda g: shown_id(g.service),
        is_system=lambda g: g.service.built_in,
        service=lambda g: g.service.name,
        name=lambda g: g.name,
        has_state=lambda g: g.has_state,
        is_paused=lambda g: g.paused,
    ),
    "transmission_queue": View[StoredMessage](
        _transmission_queue,
        conversation_handle=lambda m: uuid(m.endpoint.handle),
        to_service_name=lambda m: m.endpoint.far_service,
        to_broker_instance=lambda m: _broker(m.endpoint),
        from_service_name=lambda m: _as_sent(m).service,
        service_contract_name=lambda m: m.endpoint.contract,
        enqueue_time=lambda m: moment(m.run.time),
        message_sequence_number=lambda m: m.sequence,
        message_type_name=lambda m: _as_sent(m).type,
        is_conversation_error=lambda m: m.run.type == system.ERROR,
        is_end_of_dialog=lambda m: m.run.type == system.END,
        message_body=lambda m: m.body,
        transmission_status=lambda m: m.status,
        priority=lambda m: m.endpoint.priority,
        database=lambda m: m.endpoint.service.database.name,
        link=lambda m: m.endpoint.link,
        is_returned=lambda m: m.run.type == RETURNED,
        due_time=lambda m: moment(m.run.not_before),
        label=lambda m: queries.label_of(m.endpoint.group),
    ),
    "dead_letters": View[DeadLetter](
        _dead_letters,
        id=lambda d: d.id,
        conversation_handle=lambda d: uuid(d.handle),
        conversation_id=lambda d: uuid(d.conversation),
        from_service_name=lambda d: d.from_service,
        to_service_name=lambda d: d.to_service,
        service_contract_name=lambda d: d.contract,
        target_group=lambda d: d.target_group,
        message_sequence_number=lambda d: d.sequence,
        message_type_name=lambda d: d.type,
        message_body=lambda d: d.body,
        encoding=lambda d: d.encoding,
        headers=lambda d: d.headers or {},
        enqueue_time=lambda d: moment(d.enqueued_at),
        dead_time=lambda d: moment(d.dead_at),
        reason=lambda d: d.reason,
        error_code=lambda d: d.error_code or None,
        attempts=lambda d: d.attempts,
        last_failure=lambda d: d.last_failure,
        link=lambda d: d.link,
        conversation_group_id=lambda d: d.group_id and uuid(d.group_id),
        group_name=lambda d: d.group_name,
    ),
    "failing_messages": View[StoredMessage](
        _failing_messages,
        id=lambda m: m.id,
        queue=lambda m: m.endpoint.service.queue.name,
        conversation_handle=lambda m: uuid(m.endpoint.handle),
        conversation_group_id=lambda m: uuid(m.endpoint.group_id),
        group_name=lambda m: m.endpoint.group.name,
        from_service_name=lambda m: m.endpoint.far_service,
        to_service_name=lambda m: m.endpoint.service.name,
        message_type_name=lambda m: m.run.type,
        message_body=lambda m: m.body,
        attempts=lambda m: m.endpoint.failures and m.endpoint.failures.rollbacks(m.id),
        last_failure=lambda m: m.endpoint.failures and m.endpoint.failures.reason,
        retry_time=lambda m: None if _retry_at(m) == PARKED else moment(_retry_at(m)),
        is_parked=lambda m: _retry_at(m) == PARKED,
    ),
}

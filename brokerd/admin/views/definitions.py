"""Views of the catalog. Each has Service Broker's columns first, then brokerd's own."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from brokerd.admin.views.base import Page, PageRequest, View, moment, page_of, uuid
from brokerd.engine.state.entries import (
    LOCAL,
    Contract,
    Database,
    EventNotification,
    MessageType,
    Named,
    Names,
    Priority,
    Queue,
    Route,
    Schedule,
    Service,
    Topic,
)
from brokerd_protocol import system

T = TypeVar("T")
N = TypeVar("N", bound=Named)

_VALIDATIONS = {
    "none": ("N", "NONE"),
    "empty": ("E", "EMPTY"),
    "well_formed_xml": ("X", "XML"),
    "valid_xml": ("X", "XML"),
    "json": ("J", "JSON"),
    "valid_json": ("J", "JSON"),
}
# SQL Server's ids of the built-in objects, which are the same in every database.
_BUILT_IN_IDS: dict[type[Named], dict[str, int]] = {
    MessageType: {
        system.ERROR: 1,
        system.END: 2,
        system.QUERY_NOTIFICATION: 3,
        system.EVENT_NOTIFICATION: 4,
        system.TIMER: 5,
        system.DEFAULT: 14,
    },
    Contract: {system.QUERY_CONTRACT: 1, system.NOTIFICATION_CONTRACT: 2, system.DEFAULT: 6},
    Service: {system.NOTIFICATION_SERVICE: 2},
}


def shown_id(entry: MessageType | Contract | Service) -> int:
    return _BUILT_IN_IDS[type(entry)][entry.name] if entry.built_in else entry.id


def id_of(names: Names[Any], name: str | None) -> int | None:
    entry = None if name is None else names.get(name)
    return None if entry is None else shown_id(entry)


class _DatabaseView(View[T]):
    def __init__(
        self, things: Callable[[Database], Iterable[T]], /, **columns: Callable[[T], object]
    ) -> None:
        async def fetch(request: PageRequest) -> Page[T]:
            return page_of(things(request.tx.database), request)

        super().__init__(fetch, **columns)


def _own(names: Names[N]) -> list[N]:
    return [entry for entry in names.values() if not entry.built_in]


async def _databases(request: PageRequest) -> Page[Database]:
    return page_of(list(request.runtime.engine.catalog.databases.values()), request)


def _subscriptions(topic: Topic) -> list[dict[str, str | None]]:
    pairs = [*((None, name) for name in topic.subscribers), *topic.linked]
    return [{"service": service, "link": link} for link, service in pairs]


VIEWS: dict[str, View[Any]] = {
    "databases": View[Database](
        _databases,
        name=lambda d: d.name,
        database_id=lambda d: d.id,
        service_broker_guid=lambda d: uuid(d.broker_id),
        is_broker_enabled=lambda d: d.enabled,
        is_broker_priority_honored=lambda d: d.honor_priority,
    ),
    "service_message_types": _DatabaseView[MessageType](
        lambda database: database.message_types.values(),
        name=lambda t: t.name,
        message_type_id=shown_id,
        validation=lambda t: _VALIDATIONS[t.validation][0],
        validation_desc=lambda t: _VALIDATIONS[t.validation][1],
        xml_collection_id=lambda t: None if t.schema is None else t.id,
        validation_name=lambda t: t.validation,
        is_system=lambda t: t.built_in,
        schema=lambda t: t.schema,
    ),
    "service_contracts": _DatabaseView[Contract](
        lambda database: database.contracts.values(),
        name=lambda c: c.name,
        service_contract_id=shown_id,
        message_types=lambda c: c.types,
        is_system=lambda c: c.built_in,
    ),
    "service_contract_message_usages": _DatabaseView[tuple[Contract, str]](
        lambda database: [(c, name) for c in database.contracts.values() for name in c.types],
        service_contract_id=lambda use: shown_id(use[0]),
        message_type_id=lambda use: id_of(use[0].database.message_types, use[1]),
        is_sent_by_initiator=lambda use: use[0].types[use[1]] != "target",
        is_sent_by_target=lambda use: use[0].types[use[1]] != "initiator",
    ),
    "services": _DatabaseView[Service](
        lambda database: _own(database.services),
        name=lambda s: s.name,
        service_id=lambda s: s.id,
        service_queue_id=lambda s: s.queue_id,
        queue=lambda s: s.queue.name,
        contracts=lambda s: list(s.contracts),
        idle_limit=lambda s: s.idle_limit or None,
        dialogs=lambda s: s.dialogs,
        half_closed=lambda s: s.half_closed,
        principal_id=lambda s: s.owner_id,
    ),
    "service_contract_usages": _DatabaseView[tuple[Service, str]](
        lambda database: [(s, name) for s in _own(database.services) for name in s.contracts],
        service_id=lambda use: use[0].id,
        service_contract_id=lambda use: id_of(use[0].database.contracts, use[1]),
    ),
    "service_queue_usages": _DatabaseView[Service](
        lambda database: _own(database.services),
        service_id=lambda s: s.id,
        service_queue_id=lambda s: s.queue_id,
    ),
    "service_queues": _DatabaseView[Queue](
        lambda database: _own(database.queues),
        name=lambda q: q.name,
        object_id=lambda q: q.id,
        type=lambda q: "SQ",
        type_desc=lambda q: "SERVICE_QUEUE",
        is_receive_enabled=lambda q: q.enabled,
        is_enqueue_enabled=lambda q: q.enabled,
        is_retention_enabled=lambda q: q.retention,
        is_poison_message_handling_enabled=lambda q: q.poison != "off",
        poison=lambda q: q.poison,
        max_attempts=lambda q: q.max_attempts,
        max_messages=lambda q: q.max_messages or None,
        depth=lambda q: q.depth,
        max_readers=lambda q: q.max_readers if q.activation else 0,
        activation_procedure=lambda q: q.activation,
        is_activation_enabled=lambda q: q.activation is not None and q.activation_enabled,
        principal_id=lambda q: q.owner_id,
        retry_delay=lambda q: q.retry_delay or None,
        retry_max_delay=lambda q: q.retry_max_delay or None,
        execute_as_principal_id=lambda q: q.activation_user,
    ),
    "conversation_priorities": _DatabaseView[Priority](
        lambda database: database.priorities.values(),
        priority_id=lambda p: p.id,
        name=lambda p: p.name,
        service_contract_id=lambda p: id_of(p.database.contracts, p.contract),
        local_service_id=lambda p: id_of(p.database.services, p.local_service),
        remote_service_name=lambda p: p.remote_service,
        priority=lambda p: p.level,
        contract=lambda p: p.contract,
        local_service=lambda p: p.local_service,
    ),
    "event_notifications": _DatabaseView[EventNotification](
        lambda database: database.notifications.values(),
        name=lambda n: n.name,
        object_id=lambda n: n.id,
        parent_class=lambda n: 1,
        parent_class_desc=lambda n: "OBJECT_OR_COLUMN",
        parent_id=lambda n: n.queue_id,
        create_date=lambda n: moment(n.created_at),
        modify_date=lambda n: moment(n.created_at),
        service_name=lambda n: n.service,
        broker_instance=lambda n: n.broker_instance and str(uuid(n.broker_instance)),
        queue=lambda n: n.queue.name,
        event=lambda n: n.event,
    ),
    "topics": _DatabaseView[Topic](
        lambda database: database.topics.values(),
        name=lambda t: t.name,
        topic_id=lambda t: t.id,
        subscribers=lambda t: [*t.subscribers, *(f"{name} at {link}" for link, name in t.linked)],
        subscriptions=_subscriptions,
    ),
    "schedules": _DatabaseView[Schedule](
        lambda database: database.schedules.values(),
        name=lambda s: s.name,
        cron=lambda s: s.cron,
        timezone=lambda s: s.timezone,
        from_service_name=lambda s: s.from_service,
        to_service_name=lambda s: s.to_service,
        service_contract_name=lambda s: s.contract,
        message_type_name=lambda s: s.type,
        message_body=lambda s: s.body,
        encoding=lambda s: s.encoding,
        last_time=lambda s: moment(s.last_at),
        next_time=lambda s: moment(s.next_at),
    ),
    "routes": _DatabaseView[Route](
        lambda database: database.routes.values(),
        name=lambda r: r.name,
        route_id=lambda r: r.id,
        remote_service_name=lambda r: r.service,
        broker_instance=lambda r: r.broker_instance and str(uuid(r.broker_instance)),
        lifetime=lambda r: moment(r.expires_at),
        address=lambda r: "LOCAL" if r.address == LOCAL else r.address,
        mirror_address=lambda r: None,
    ),
}

"""Where an endpoint's messages go, and their place in line while they cannot."""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import islice
from typing import NamedTuple
from uuid import UUID

from brokerd.engine.core import Engine
from brokerd.engine.rules.delivery import order
from brokerd.engine.rules.links import outbound
from brokerd.engine.state.dialog_states import CO, DO
from brokerd.engine.state.entities import LABEL, POST, Endpoint, Run
from brokerd.engine.state.entries import (
    LINK,
    LOCAL,
    TCP,
    Database,
    DestinationKey,
    DestinationQueue,
    Route,
    Service,
)
from brokerd.engine.state.peers import Peer
from brokerd.engine.state.reasons import Cause, Reason
from brokerd.engine.state.spelling import did_you_mean
from brokerd.engine.state.transmission import Held
from brokerd_protocol import system

#: The text for these causes is built on demand, because the search for a near name is slow.
_MISSING_TARGET = (Cause.NO_SERVICE, Cause.NO_ROUTE)
_MAX_WARNINGS = 20
IN_LINE = "It is waiting its turn."

_PINNED = b""  # as a destination's broker: the dialog has its peer, and needs no route
_LOOK_AGAIN_MS = 100


class RemoteTarget(NamedTuple):
    peer: Peer
    broker: bytes | None


def far_side(engine: Engine, endpoint: Endpoint) -> Endpoint | None:
    """The other endpoint, if it is on this daemon."""
    if endpoint.far_handle is None or endpoint.peer_id:
        return None
    far = engine.cache.endpoint(endpoint.far_handle)
    # A handle that was cleaned up may since have been given to another dialog.
    return far if far and far.alive and far.conversation == endpoint.conversation else None


def resolve(engine: Engine, sender: Endpoint) -> Service | RemoteTarget:
    """Where a new dialog goes, by Service Broker's steps. Raises Held if nowhere yet."""
    home, name, broker = sender.service.database, sender.far_service, sender.broker_instance
    routes = matching_routes(engine, home, name, broker)
    if not routes and broker is None:
        raise Held(Cause.NO_ROUTE)
    choices: list[Service | RemoteTarget] = []
    reason = Reason(Cause.NO_SERVICE if routes else Cause.NO_ROUTE)
    is_partial = False
    for route in routes:
        if route.address == LOCAL:
            service = engine.catalog.find_service(home, name, route.broker_instance or broker)
            if service is not None and route.broker_instance in (None, broker):
                return service
            if service is not None:  # one of several brokers to spread dialogs over
                choices.append(service)
        elif (peer := peer_at(engine, route.address)) is not None:
            choices.append(RemoteTarget(peer, route.broker_instance or broker))
        else:
            reason, is_partial = _why_unknown(engine, route), True
    if not routes and (service := engine.catalog.find_service(home, name, broker)) is not None:
        return service
    # A target group must always go to the same place, so all the places must be known.
    if not choices or (is_partial and sender.target_group is not None):
        raise Held(*reason)
    return choices[0] if len(choices) == 1 else _spread(engine, sender, choices)


def matching_routes(engine: Engine, home: Database, name: str, broker: bytes | None) -> list[Route]:
    by_service, now = home.routes_by_service, engine.now
    if name in by_service:
        live = [route for route in by_service[name] if not 0 < route.expires_at <= now]
        exact = [route for route in live if route.broker_instance == broker]
        hits = exact or (live if broker is None else [r for r in live if not r.broker_instance])
        if hits:
            return hits
    return [route for route in by_service.get(None, ()) if not 0 < route.expires_at <= now]


def peer_at(engine: Engine, address: str) -> Peer | None:
    if address.startswith(LINK):
        return engine.links.peers.get(address.removeprefix(LINK))
    return engine.links.at(address.removeprefix(TCP))


def _why_unknown(engine: Engine, route: Route) -> Reason:
    if route.address.startswith(LINK):
        name = route.address.removeprefix(LINK)
        cure = engine.links.peers.did_you_mean(name) or " Join it, or alter the route."
        text = f"The {route} leads to link {name!r}, which does not exist.{cure}"
        return Reason(Cause.UNREACHABLE, text)
    fault = engine.links.faults.get(route.address.removeprefix(TCP))
    cause, text = fault or Reason(Cause.UNREACHABLE, "unreachable: it has not answered yet.")
    return Reason(cause, f"The address of {route} is {text}")


def _spread(
    engine: Engine, sender: Endpoint, choices: list[Service | RemoteTarget]
) -> Service | RemoteTarget:
    choices = list(dict.fromkeys(choices))
    if sender.target_group is None:
        choices = [c for c in choices if isinstance(c, Service) or c.peer.is_up] or choices
        engine.links.dialogs_spread += 1
        return choices[engine.links.dialogs_spread % len(choices)]

    # Rendezvous hashing: every sender agrees, and a new place takes only its share of the groups.
    def weight(choice: Service | RemoteTarget) -> bytes:
        if isinstance(choice, Service):
            place = choice.database.broker_id
        else:
            place = choice.broker or choice.peer.keys[0].instance
        return blake2b(f"{sender.far_service}/{sender.target_group}".encode() + place).digest()

    return max(choices, key=weight)


def explain_destination(engine: Engine, destination: DestinationQueue) -> str:
    """The `transmission_status` of the messages that wait for a destination."""
    if (reason := destination.reason) is None or reason.cause not in _MISSING_TARGET:
        return IN_LINE if reason is None else reason.text
    home_id, name, broker, *_ = destination.key
    home = engine.catalog.get(Database, home_id)
    if home is not None and (route := expired_route(engine, home, name)) is not None:
        return f"There is no route to service {name!r}: {route} has expired. Alter it."
    routed = set() if home is None else home.routed_names.candidates(name) - {name}
    if reason.cause is Cause.NO_ROUTE:
        cure = did_you_mean(name, routed) or " Create one."
        return f"There is no route to service {name!r}.{cure}"
    place, spellings = "here", engine.catalog.service_names
    if broker is not None:
        databases = engine.catalog.databases.values()
        if (database := next((d for d in databases if d.broker_id == broker), None)) is None:
            return (
                f"No database here has the broker id {UUID(bytes=broker)}, and no route leads to "
                f"its service {name!r}."
            )
        place, spellings = f"in {database}", database.services.spellings
    names = spellings.candidates(name) - {system.NOTIFICATION_SERVICE} | routed
    cure = did_you_mean(name, names) or " Create either, and its messages will be delivered."
    return f"There is no such service as {name!r} {place}, and no route to it.{cure}"


def expired_route(engine: Engine, home: Database, name: str) -> Route | None:
    """The first route that would lead to the service, if it had not expired."""
    routes = (*home.routes_by_service.get(name, ()), *home.routes_by_service.get(None, ()))
    expired = (route for route in routes if 0 < route.expires_at <= engine.now)
    return min(expired, key=lambda route: route.id, default=None)


def warn_of_missing(engine: Engine, waiting: Iterable[DestinationQueue]) -> list[str] | None:
    """A commit's warnings: one for each of the first missing services that it sent to."""
    missing = (one for one in waiting if one.reason and one.reason.cause in _MISSING_TARGET)
    return [explain_destination(engine, one) for one in islice(missing, _MAX_WARNINGS)] or None


def destination_key(engine: Engine, sender: Endpoint) -> DestinationKey:
    """Dialogs to one name share a destination, and so an order, even before they have opened."""
    home, broker = sender.service.database, sender.broker_instance
    if sender.peer_id:
        if sender.target_group is None or not sender.is_initiator or sender.kind == POST:
            broker = _PINNED
    elif broker is None and sender.far_broker is not None:
        usual = engine.catalog.find_service(home, sender.far_service)
        if usual is None or usual.database.broker_id != sender.far_broker:
            broker = sender.far_broker
    return DestinationKey(home.id, sender.far_service, broker)


def destination_at(engine: Engine, sender: Endpoint, place: int) -> DestinationKey:
    """Where the sender's message with this place in line has to wait."""
    return order.queue_for(engine, sender, place) or destination_key(engine, sender)


def waits_until(engine: Engine, sender: Endpoint, head: Run) -> int:
    """When to look at a delayed message again; 0 if it is due.

    A labelled post also waits while a transaction holds its label, which may be withdrawing it.
    """
    if head.not_before > engine.now:
        return head.not_before
    group_id, has_left = sender.group_id, sender.destination is not None
    is_held = group_id.startswith(LABEL) and group_id in engine.locks.holders and not has_left
    return engine.now + _LOOK_AGAIN_MS if head.not_before and is_held else 0


def line_up(engine: Engine, sender: Endpoint) -> None:
    """Put the endpoint in a destination queue if it has a message that is due, else in none."""
    head = engine.boxes.next_run(sender.outbox) if sender.state in (CO, DO) else None
    if (
        head is None
        or (head.not_before and waits_until(engine, sender, head))
        or outbound.awaits_bulk_track(engine, sender, head)
    ):
        engine.transmission.leave(sender)
    elif sender.destination is None:
        # A delayed message takes its place when it falls due, not when it was sent.
        place = engine.new_number() if head.not_before else sender.outbox.head
        change_destination(engine, sender, destination_at(engine, sender, place), place)
    elif (place := sender.outbox.head) > sender.place_in_line:
        change_destination(engine, sender, destination_at(engine, sender, place), place)


def change_destination(engine: Engine, sender: Endpoint, key: DestinationKey, place: int) -> None:
    destination = engine.transmission.destinations.get(key)
    if destination is None:
        destination = DestinationQueue(id=engine.new_transient_id(), key=key)
        engine.transmission.add_destination(destination)
    engine.transmission.join(sender, destination, place)
    engine.changes.open.endpoints.add(sender)

"""What a linked daemon's frames do here: its parcels, and its acknowledgements of ours.

Only the peer that a dialog is pinned to can reach it.
"""

from collections.abc import Collection, Hashable
from contextlib import suppress
from hashlib import blake2b
from uuid import UUID

from brokerd.engine.core import Engine
from brokerd.engine.rules.delivery import arrival, dead_letters, order, schemas
from brokerd.engine.rules.dialogs import endpoints
from brokerd.engine.rules.links import outbound
from brokerd.engine.state.dialog_states import DO, OPEN
from brokerd.engine.state.entities import (
    POST,
    RETURNED,
    RUN_SIZE,
    Endpoint,
    Run,
    weigh,
    weigh_headers,
)
from brokerd.engine.state.entries import Database, Service
from brokerd.engine.state.peers import Channel, Inflow, Peer
from brokerd.engine.state.reasons import Cause, Reason
from brokerd.engine.state.transmission import Held
from brokerd_protocol import system, values
from brokerd_protocol.errors import ProtocolError
from brokerd_protocol.links import KINDS, Parcel
from brokerd_protocol.system import ErrorInfo

_MAX_REASON = 8000


def next_in_flight(engine: Engine, channel: Channel, from_id: int) -> tuple[Endpoint, Run] | None:
    """The channel's first run that has a message with this id or a later one."""
    found = engine.cache.first_in_channel(channel, from_id) if channel.messages else None
    if found is None:
        return None
    last, handle = found
    sender = engine.cache.endpoint(handle)
    assert sender is not None
    run = engine.boxes.next_run(sender.flight, last)
    assert run is not None and run.last == last
    return sender, run


def mark_sent(engine: Engine, channel: Channel, sender: Endpoint, run: Run) -> bool:
    """Note that the run is about to leave. If its dialog is over, withdraw it and return False."""
    from_id = outbound.withdrawn_from(channel, sender)
    if from_id is not None and run.last >= from_id:
        outbound.take_back(engine, channel, sender, run)
        endpoints.reconcile(engine, sender)
        return False
    if run.last > channel.sent:
        channel.sent = run.last
        engine.catalog.changed(channel)
    return True


def acknowledge(engine: Engine, channel: Channel, through: int) -> None:
    if through > channel.sent:
        raise ProtocolError("it acknowledged more than was sent")
    senders: dict[Endpoint, None] = {}
    while (found := next_in_flight(engine, channel, 0)) and found[0].flight.head <= through:
        sender, run = found
        outbound.remove(engine, channel, sender, run, min(through, run.last))
        senders[sender] = None
        channel.hold = None
    for sender in senders:
        endpoints.reconcile(engine, sender)


def note_held(engine: Engine, channel: Channel, through: int, reason: Reason) -> None:
    """The peer has dropped what followed `through`, so that counts as never sent."""
    reached, channel.sent = channel.sent, through
    channel.hold = Reason(reason.cause, reason.text[:_MAX_REASON])
    channel.is_waiting = channel.messages > 0
    engine.catalog.changed(channel)
    while (found := engine.cache.first_in_channel(channel, through + 1)) and found[0] <= reached:
        through, handle = found
        sender = engine.cache.endpoint(handle)
        if sender is not None and sender.state not in OPEN:
            endpoints.reconcile(engine, sender)


def stored_through(peer: Peer, channel: int) -> int:
    inflow = peer.inflows.get(channel)
    return 0 if inflow is None else inflow.through


def among(channels: Collection[int], first: int, last: int) -> list[int]:
    if first == last:
        return [first] if first in channels else []
    return [number for number in channels if first <= number <= last]


def retire_inflows(engine: Engine, peer: Peer, first: int, last: int) -> None:
    for number in among(peer.inflows, first, last):
        engine.catalog.remove(peer.inflows.pop(number))


def accept(engine: Engine, peer: Peer, parcel: Parcel, source: Hashable) -> None:
    """Store the parcel's messages that are new, or send them back. May raise Held part way."""
    run = _read(parcel)
    while (start := max(0, stored_through(peer, parcel.channel) + 1 - parcel.id)) < len(run.bodies):
        try:
            done = _arrive(engine, peer, parcel, run, start, source)
        except (Held, ProtocolError):
            raise
        except Exception as error:
            engine.poison.blame(parcel.conversation, parcel.to_service, run, error)
            raise
        if parcel.channel not in peer.inflows:
            number = engine.new_transient_id()
            engine.links.add(Inflow(id=number, peer_id=peer.id, channel=parcel.channel))
        inflow = peer.inflows[parcel.channel]
        inflow.through = parcel.id + start + done - 1
        engine.catalog.changed(inflow)


def check_ahead(engine: Engine, peer: Peer, parcel: Parcel) -> None:
    """Start the schema check of a parcel that waits behind another's, so that checks overlap."""
    to = _find(engine, peer, parcel)
    with suppress(Held):
        target = _granted(engine, peer, parcel) if to is None else to.service
        schemas.start_early(engine, target, parcel.type, parcel.encoding, parcel.bodies)


def _read(parcel: Parcel) -> Run:
    bodies, kind = parcel.bodies, parcel.type
    if len(bodies) > 1 and (
        sum(map(len, bodies)) > RUN_SIZE or kind in system.SYSTEM_TYPES or parcel.kind == "post"
    ):
        raise ProtocolError("a parcel holds more messages than it may")
    if kind in (system.TIMER, RETURNED) or (parcel.sequence < 0 and kind != system.ERROR):
        raise ProtocolError("a parcel holds a kind of message that is never sent")
    if kind == system.ERROR:
        try:
            system.read_error_body(bodies[0])
        except ValueError:
            raise ProtocolError("a parcel holds an unreadable Error") from None
    packed_size = len(values.pack(parcel.headers)) if parcel.headers else 0
    size = weigh(bodies, weigh_headers(parcel.headers, packed_size))
    return Run(kind, parcel.encoding, parcel.headers, bodies, size, parcel.sequence)


def _arrive(
    engine: Engine, peer: Peer, parcel: Parcel, run: Run, start: int, source: Hashable
) -> int:
    rest, is_last_word = len(run.bodies) - start, run.type in system.SYSTEM_TYPES
    if (engine.disk_is_low or 2 * run.size > engine.disk_free) and not is_last_word:
        raise Held(
            Cause.FULL,
            "Its disk is nearly full, so it takes no new messages. Free some space there.",
        )
    if parcel.returned is not None:
        _take_back(engine, peer, parcel, run, start)
        return rest
    if reason := order.barrier(engine, parcel.to_service, engine.instance.next_number):
        raise Held(*reason)
    to = _find(engine, peer, parcel)
    if engine.poison.marks and (
        poison := arrival.poisoned(engine, parcel.conversation, parcel.to_service, run)
    ):
        if to is not None:
            endpoints.fail(engine, to, poison)
        if not is_last_word:
            _send_back(engine, peer, parcel, run, start, poison, tell=True)
        return rest
    if is_last_word and (to is None or to.state not in OPEN or run.sequence < 0):
        if to is not None:
            arrival.close(engine, to, run)
        return rest
    if parcel.lifetime == 0 and not is_last_word:
        if to is not None:
            endpoints.fail(engine, to, endpoints.EXPIRED)
        _send_back(engine, peer, parcel, run, start, endpoints.EXPIRED, tell=False)
        return rest
    if to is None and parcel.initiator and run.sequence + start == 0:
        to = _open(engine, peer, parcel)
    elif to is None or to.state not in OPEN:
        has_ended = to is not None and to.state == DO  # its EndDialog is on the way
        why = ErrorInfo(0, arrival.FAR_SIDE_ENDED) if has_ended else arrival.gone(parcel.to_service)
        _send_back(engine, peer, parcel, run, start, why, tell=not has_ended)
        return rest
    elif run.sequence + start != to.receive_sequence:
        raise ProtocolError("a parcel is out of sequence on its dialog")
    elif to.is_initiator:
        to.far_handle = parcel.handle
        if to.target_group is None:  # a change of channel would break its group's order
            to.far_broker = parcel.broker
        engine.changes.open.endpoints.add(to)  # even if the parcel is then held
    elif (to.service.database_id, to.service.name) not in peer.grants:
        raise _not_permitted(peer, to.service.name)
    done, rejection = arrival.admit(engine, to, run, start, source)
    if rejection is None:
        return done
    _send_back(engine, peer, parcel, run, start + done, rejection, tell=True)
    return rest


def _target_handle(peer: Peer, conversation: bytes) -> bytes:
    """The handle is computed, so that no index is needed. Like others, it begins with the time."""
    return conversation[:6] + blake2b(conversation, key=peer.token, digest_size=10).digest()


def _find(engine: Engine, peer: Peer, parcel: Parcel) -> Endpoint | None:
    if parcel.kind == "post":
        return None
    handle = _target_handle(peer, parcel.conversation) if parcel.initiator else parcel.to_handle
    found = None if handle is None else engine.cache.endpoint(handle)
    if (
        found is None
        or not found.alive
        or (found.peer_id, found.conversation) != (peer.id, parcel.conversation)
        or found.is_initiator == parcel.initiator
        or found.kind == POST
    ):
        return None
    return found


def _open(engine: Engine, peer: Peer, parcel: Parcel) -> Endpoint:
    kind = KINDS.index(parcel.kind)
    handle = engine.new_uuid() if kind == POST else _target_handle(peer, parcel.conversation)
    if kind != POST and engine.cache.endpoint(handle) is not None:
        raise ProtocolError("a parcel opens a dialog for the second time")
    target = _stand_in(engine, peer, parcel, _granted(engine, peer, parcel), handle)
    if parcel.lifetime:
        target.expires_at = engine.now + parcel.lifetime
    return target


def _stand_in(
    engine: Engine, peer: Peer, parcel: Parcel, service: Service, handle: bytes
) -> Endpoint:
    """The parcel's recipient as the parcel describes it, not yet part of the state."""
    target = arrival.new_target(
        engine,
        service,
        handle,
        parcel.conversation,
        KINDS.index(parcel.kind),
        parcel.from_service,
        parcel.contract,
        parcel.target_group,
    )
    target.is_initiator = not parcel.initiator
    target.peer_id, target.link = peer.id, peer.name
    target.far_handle, target.far_broker = parcel.handle, parcel.broker
    return target


def _granted(engine: Engine, peer: Peer, parcel: Parcel) -> Service:
    name = parcel.to_service
    granted = [
        engine.catalog.get(Database, home) for home, service in peer.grants if service == name
    ]
    if not granted:
        raise _not_permitted(peer, name)
    for database in sorted(filter(None, granted), key=lambda database: not database.enabled):
        if name in database.services and parcel.to_broker in (None, database.broker_id):
            return database.services[name]
    if any(database and name in database.routes_by_service for database in granted):
        raise Held(
            Cause.NO_SERVICE, f"It only has a route to {name!r}, and forwarding is not supported."
        )
    if parcel.to_broker is not None:
        raise Held(
            Cause.NO_SERVICE,
            f"There is no such service as {name!r} of broker {UUID(bytes=parcel.to_broker)}.",
        )
    raise Held(Cause.NO_SERVICE, f"There is no such service as {name!r}. Create it there.")


def _not_permitted(peer: Peer, name: str) -> Held:
    return Held(
        Cause.NOT_PERMITTED,
        f"This daemon is not permitted to send to service {name!r}. Allow it there, with "
        f"`brokerd link alter {peer.name} --allow SERVICE`.",
    )


def _send_back(
    engine: Engine, peer: Peer, parcel: Parcel, run: Run, start: int, why: ErrorInfo, tell: bool
) -> None:
    about = _stand_in(engine, peer, parcel, engine.catalog.system_service, b"")
    runs = [endpoints.returning(run.part(start), parcel.to_service, why)]
    if tell and about.kind != POST:
        runs.append(endpoints.broker_error(why))
    endpoints.send_notice(engine, peer, about, runs)


def _take_back(engine: Engine, peer: Peer, parcel: Parcel, run: Run, start: int) -> None:
    catalog = engine.catalog
    homes = [d for d in catalog.databases.values() if d.broker_id == parcel.to_broker]
    home = homes[0] if homes else catalog.system_service.database
    assert parcel.returned is not None
    sender = parcel.to_handle and engine.cache.endpoint(parcel.to_handle)
    dead_letters.keep(
        engine,
        home,
        run,
        start,
        None,
        from_database_id=home.id,
        from_service=parcel.to_service,
        to_service=parcel.from_service,
        to_broker=None,
        contract=parcel.contract,
        from_initiator=not parcel.initiator,
        target_group=parcel.target_group,
        conversation=parcel.conversation,
        handle=parcel.to_handle or parcel.handle,
        reason=parcel.returned[:_MAX_REASON],
        error_code=parcel.code,
        link=peer.name,
        is_one_of_many=isinstance(sender, Endpoint) and sender.send_sequence > 1,
    )

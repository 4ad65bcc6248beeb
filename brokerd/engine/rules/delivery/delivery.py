"""The one path from a sender to a queue. What cannot go at once waits in the sender's outbox."""

from brokerd.engine.core import Engine
from brokerd.engine.rules.delivery import arrival, dead_letters, order, routing
from brokerd.engine.rules.dialogs import endpoints
from brokerd.engine.rules.links import outbound
from brokerd.engine.state.dialog_states import DO, END, OPEN, SEND
from brokerd.engine.state.entities import DIALOG, NOTIFICATION, OUTBOX, POST, Endpoint, Headers, Run
from brokerd.engine.state.entries import DestinationQueue, Service
from brokerd.engine.state.reasons import Cause
from brokerd.engine.state.transmission import AWAITING_VALIDATION, Held
from brokerd_protocol import system
from brokerd_protocol.system import ErrorInfo

# Each new sender adds one run to a destination queue and delivers this many, so the queue shrinks.
_PUSH = 2


def transmit(engine: Engine, sender: Endpoint, run: Run, turn: int = 0) -> None:
    """Number a committed run and send it on its way. `turn` is the first id reserved for it."""
    run.sequence, run.time = sender.send_sequence, engine.now
    sender.send_sequence += len(run.bodies)
    sender.active_at = engine.now
    destinations = engine.transmission.destinations
    done = 0
    if not (
        sender.outbox.count
        or run.not_before
        or (destinations and routing.destination_key(engine, sender) in destinations)
        or ((destinations or turn or engine.applying) and order.is_held(engine, sender, turn))
    ):
        try:
            done = _deliver(engine, sender, run, 0)
        except Held:
            done = 0  # its destination queue tries again, and keeps the reason
    if done < len(run.bodies):
        engine.boxes.append(sender, OUTBOX, run.part(done) if done else run, turn and turn + done)
    endpoints.reconcile(engine, sender)
    _push(engine, sender)


def post_now(engine: Engine, sender: Endpoint, run: Run) -> None:
    """A post of the daemon's own, from a new endpoint and outside any transaction."""
    endpoints.establish(engine, sender, sender.group)
    endpoints.advance(engine, sender, SEND)
    endpoints.advance(engine, sender, END)
    transmit(engine, sender, run)


def end(
    engine: Engine,
    endpoint: Endpoint,
    error: ErrorInfo | None,
    reason: str,
    turn: int = 0,
    trace: Headers | None = None,
) -> None:
    """End this side. `reason` is for the dead letters that its unread messages become."""
    endpoints.advance(engine, endpoint, END)
    endpoint.reason, endpoint.error_code = reason, int(error.code) if error else 0
    if endpoint.state == DO:
        last_word = endpoints.system_run(system.ERROR if error else system.END, error, trace)
        transmit(engine, endpoint, last_word, turn)
    else:
        endpoints.reconcile(engine, endpoint)


def drain(engine: Engine, destination: DestinationQueue, runs: int) -> None:
    """Deliver up to `runs` of the waiting runs, oldest first, until one of them is held."""
    for _ in range(runs):
        sender = engine.cache.first_waiting(destination) if destination.messages else None
        if sender is None:
            return
        if destination.key.target_group is not None:
            if not _leave_order_queue(engine, destination, sender):
                return
            continue
        run = engine.boxes.next_run(sender.outbox)
        assert run is not None
        head = sender.outbox.head
        try:
            done = _deliver(engine, sender, run, head - run.first)
        except Held as held:
            if not _hold(engine, destination, sender, held):
                return
            continue
        if done:
            engine.boxes.consume(sender, run, head + done - 1)
        endpoints.reconcile(engine, sender)


def would_wait(engine: Engine, sender: Endpoint) -> bool:
    """Whether a message sent now would stay in the transmission queue."""
    if sender.peer_id or sender.outbox.count or not sender.service.database.enabled:
        return True
    far = routing.far_side(engine, sender)
    try:
        service = routing.resolve(engine, sender) if far is None else far.service
    except Held:
        return True
    return (
        not isinstance(service, Service)
        or routing.destination_key(engine, sender) in engine.transmission.destinations
        or order.is_held(engine, sender, 0)
        or bool(arrival.obstacle(service))
        or 0 < service.queue.max_messages <= service.queue.depth
    )


def _leave_order_queue(engine: Engine, destination: DestinationQueue, sender: Endpoint) -> bool:
    """Move an order queue's first sender on, if its turn has come."""
    place = sender.place_in_line
    if (reason := order.obstacle(engine, destination.key, place)) is not None:
        engine.transmission.block(destination, reason)
        return False
    routing.change_destination(engine, sender, routing.destination_at(engine, sender, place), place)
    _push(engine, sender)
    return True


def _push(engine: Engine, sender: Endpoint) -> None:
    if sender.destination is not None and not sender.destination.reason:
        drain(engine, sender.destination, _PUSH)


def _hold(engine: Engine, destination: DestinationQueue, sender: Endpoint, held: Held) -> bool:
    """Block the destination queue, or move the sender to another one and return True."""
    transmission = engine.transmission
    if held.reason.cause is Cause.OUT_OF_BUDGET:
        return False
    # Order across dialogs is promised only within a target group.
    steps_aside = held.check is not None and sender.target_group is None
    key = AWAITING_VALIDATION if steps_aside else routing.destination_key(engine, sender)
    if key != destination.key:
        routing.change_destination(engine, sender, key, sender.place_in_line)
        return True
    if held.check is not None:
        transmission.start_check(sender.handle, held.check)
    if held.full is not None:
        engine.full_queues.setdefault(held.full.queue, {})[destination] = None
    transmission.block(destination, held.reason)
    return False


def _deliver(engine: Engine, sender: Endpoint, run: Run, start: int) -> int:
    """Deliver messages from `start` on, and return how many have left the sender.

    A rejected message fails the sender's dialog, and stays with it to become a dead letter.
    """
    if why := engine.poison.marks and arrival.poisoned(
        engine, sender.conversation, sender.far_service, run
    ):
        _fail_both_sides(engine, sender, why)
        return 0
    try:
        return _hand_over(engine, sender, run, start)
    except Held:
        raise
    except Exception as error:
        engine.poison.blame(sender.conversation, sender.far_service, run, error)
        raise


def _fail_both_sides(engine: Engine, sender: Endpoint, why: ErrorInfo) -> None:
    far = routing.far_side(engine, sender)
    endpoints.tell_linked_side(engine, sender, why)
    endpoints.fault(engine, sender, why)
    if far is not None:
        endpoints.fail(engine, far, why)


def _hand_over(engine: Engine, sender: Endpoint, run: Run, start: int) -> int:
    if not sender.service.database.enabled:
        raise Held(Cause.DISABLED, sender.service.database.why_disabled)
    if engine.catalog.sweeps and order.behind_redirect(engine, sender):
        raise Held(Cause.BEHIND_REDIRECT, "It follows a redirect that is under way.")
    if sender.peer_id:
        return _dispatch(engine, sender, run, start)
    if sender.far_handle is None:
        target = routing.resolve(engine, sender)
        if not isinstance(target, Service):
            if 0 < target.peer.doubted_from <= sender.number:
                raise Held(Cause.UNREACHABLE, outbound.why_down(target.peer))
            sender.peer_id, sender.link, sender.far_broker = (
                target.peer.id,
                target.peer.name,
                target.broker,
            )
            return _dispatch(engine, sender, run, start)
        far = _open(engine, sender, target)
    else:
        found = routing.far_side(engine, sender)
        if found is None or found.state not in OPEN:
            return _meet_closed(engine, sender, found, run, start)
        far = found
    done, rejection = arrival.admit(engine, far, run, start, sender.handle)
    if far.alive and sender.far_handle is None:
        sender.far_broker = far.service.database.broker_id
        sender.far_handle = None if sender.kind == POST else far.handle
    if rejection is not None:
        endpoints.fault(engine, sender, rejection)
    return done


def _dispatch(engine: Engine, sender: Endpoint, run: Run, start: int) -> int:
    peer = engine.links.peer(sender.peer_id)
    if peer is None:
        endpoints.fault(engine, sender, outbound.UNLINKED)
        return 0
    if outbound.awaits_bulk_track(engine, sender, run):
        return 0
    channel = outbound.channel_for(engine, peer, sender, outbound.is_large(run))
    outbound.dispatch(engine, channel, sender, run.part(start))
    return len(run.bodies) - start


def _meet_closed(
    engine: Engine, sender: Endpoint, far: Endpoint | None, run: Run, start: int
) -> int:
    if run.type in system.SYSTEM_TYPES:
        if far is not None:
            arrival.close(engine, far, run)
    elif far is not None and far.state == DO:  # its EndDialog is on the way
        reason = arrival.FAR_SIDE_ENDED
        dead_letters.bury(engine, sender, run, incoming=False, reason=reason, start=start)
    else:
        endpoints.fault(engine, sender, arrival.gone(sender.far_service))
        return 0
    return len(run.bodies) - start


def _open(engine: Engine, sender: Endpoint, service: Service) -> Endpoint:
    far = arrival.new_target(
        engine,
        service,
        engine.new_uuid(),
        sender.conversation,
        DIALOG if sender.kind == NOTIFICATION else sender.kind,
        sender.service.name,
        sender.contract,
        sender.target_group,
    )
    far.is_initiator, far.expires_at = not sender.is_initiator, sender.expires_at
    far.far_broker = sender.service.database.broker_id
    if sender.kind != POST:
        far.far_handle = sender.handle
    return far

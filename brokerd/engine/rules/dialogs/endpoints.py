"""An endpoint from its creation to its removal. Whoever changes one then calls `reconcile`."""

from itertools import product

from brokerd.engine import stored
from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import milliseconds
from brokerd.engine.rules.delivery import dead_letters, routing
from brokerd.engine.rules.dialogs import groups
from brokerd.engine.rules.links import outbound
from brokerd.engine.state.dialog_states import (
    ACKNOWLEDGED,
    CD,
    DO,
    END,
    ENDED,
    ER,
    ERASE,
    FAULT,
    HALF_CLOSED,
    OPEN,
    TABLE,
)
from brokerd.engine.state.entities import (
    ALONE,
    DEFAULT_PRIORITY,
    DESTROYED,
    DIALOG,
    INBOX,
    NOTICE,
    NOTIFICATION,
    PARKED,
    POST,
    RETURNED,
    WITH_FAR_SIDE,
    Box,
    Endpoint,
    Group,
    Headers,
    Return,
    Run,
    weigh,
    weigh_trace,
)
from brokerd.engine.state.entries import DestinationQueue, Service
from brokerd.engine.state.peers import Peer
from brokerd.engine.state.records import DEAD_LETTERS
from brokerd_protocol import system
from brokerd_protocol.errors import DialogFault
from brokerd_protocol.system import ErrorInfo

EXPIRED = ErrorInfo(DialogFault.LIFETIME_OVER, "The dialog's lifetime ran out.")

_CLEARING_SLICE = 256 * 1024  # bytes of one box per step
_CLEARED_AT_ONCE = 5000  # runs and dead letters per batch

#: These end one dialog, and do not say that its target wants no more event notifications.
_PASSING_FAULTS = frozenset(
    {
        DialogFault.FAR_SIDE_GONE,
        DialogFault.CONVERSATIONS_FAILED,
        DialogFault.FAR_CONVERSATIONS_FAILED,
        DialogFault.POISON_MESSAGE,
        DialogFault.ABANDONED,
        DialogFault.LINK_REMOVED,
    }
)


def match_priority(service: Service, far_service: str, contract: str) -> int:
    rules = service.database.priorities_by_criteria
    if rules:
        for criteria in product((contract, None), (service.name, None), (far_service, None)):
            if criteria in rules:
                return rules[criteria].level
    return DEFAULT_PRIORITY


def establish(engine: Engine, endpoint: Endpoint, group: Group) -> None:
    """Make a new endpoint part of the committed state."""
    endpoint.alive = True
    endpoint.number = engine.new_number()
    engine.cache.endpoints[endpoint.handle] = endpoint
    groups.join(engine, endpoint, group)
    if endpoint.is_caller:
        group.hidden = True
    endpoint.service.dialogs += 1
    engine.catalog.changed(endpoint.service)


def advance(engine: Engine, endpoint: Endpoint, event: str) -> None:
    before = endpoint.state
    after = TABLE[before][event]
    if after == before:
        return
    assert isinstance(after, str)
    endpoint.state = after
    if after not in OPEN:
        endpoint.timer_at, endpoint.timer_trace = 0, None
        change = (after in HALF_CLOSED) - (before in HALF_CLOSED)
        if change and endpoint.kind != POST:
            endpoint.service.half_closed += change
            engine.catalog.changed(endpoint.service)
        if after in ENDED:
            engine.waits.wake_all(endpoint.group_id)


def system_run(type_name: str, error: ErrorInfo | None = None, trace: Headers | None = None) -> Run:
    bodies = [b"" if error is None else system.error_body(error)]
    size = weigh(bodies, weigh_trace(trace))
    return Run(type_name, system.XML_ENCODING if error else None, trace, bodies, size)


def broker_error(error: ErrorInfo, trace: Headers | None = None) -> Run:
    run = system_run(system.ERROR, ErrorInfo(int(error.code), error.description), trace)
    run.sequence = system.ERROR_SEQUENCE
    return run


def returning(run: Run, service: str, why: ErrorInfo) -> Run:
    """The run as it goes back over a link, to become dead letters at its sender."""
    back = run.part()
    details = Return(run.type, run.headers, service, int(why.code), why.description)
    back.type, back.headers = RETURNED, stored.write_return(details)
    back.size += len(why.description)
    return back


def send_notice(engine: Engine, peer: Peer, about: Endpoint, runs: list[Run]) -> None:
    """Send runs to an endpoint's linked far side, from a notice that outlasts the endpoint."""
    service = engine.catalog.system_service
    notice = Endpoint(
        handle=engine.new_uuid(),
        conversation=about.conversation,
        is_initiator=about.is_initiator,
        kind=NOTICE,
        service_id=service.id,
        far_service=about.far_service,
        contract=about.contract,
        priority=DEFAULT_PRIORITY,
        state=CD,
        active_at=engine.now,
    )
    notice.target_group = about.target_group
    notice.service, notice.peer_id, notice.link = service, peer.id, peer.name
    notice.far_handle, notice.far_broker = about.far_handle, about.far_broker
    establish(engine, notice, groups.fresh(engine, service))
    channel = outbound.channel_for(engine, peer, about)  # behind what the endpoint has in flight
    for run in runs:
        run.time = engine.now
        outbound.dispatch(engine, channel, notice, run)


def tell_linked_side(engine: Engine, endpoint: Endpoint, error: ErrorInfo) -> None:
    """Send an Error to the far side, if that is on a linked daemon and may be waiting."""
    peer = engine.links.peer(endpoint.peer_id) if endpoint.peer_id else None
    if (
        peer is not None
        and endpoint.kind != POST
        and (endpoint.state in OPEN or endpoint.state == DO)
        and (not endpoint.is_initiator or outbound.has_left(engine, endpoint))
    ):
        send_notice(engine, peer, endpoint, [broker_error(error)])


def enqueue(engine: Engine, endpoint: Endpoint, run: Run) -> None:
    run.time = engine.now
    engine.boxes.append(endpoint, INBOX, run)
    endpoint.service.queue.enqueued += len(run.bodies)
    engine.ready.announce(endpoint.group, endpoint)


def fault(
    engine: Engine, endpoint: Endpoint, error: ErrorInfo, trace: Headers | None = None
) -> None:
    """Fail the endpoint, and queue the Error for its application unless that side is over."""
    before = endpoint.state
    advance(engine, endpoint, FAULT)
    if endpoint.state != before:
        endpoint.reason, endpoint.error_code = error.description, int(error.code)
        if endpoint.state == ER:
            enqueue(engine, endpoint, broker_error(error, trace))


def fail(engine: Engine, endpoint: Endpoint, error: ErrorInfo) -> None:
    fault(engine, endpoint, error)
    reconcile(engine, endpoint)


def erase(
    engine: Engine,
    endpoint: Endpoint,
    why: ErrorInfo,
    *,
    tell_far_side: bool,
    removal: int = ALONE,
) -> None:
    """Close and remove an endpoint without its application."""
    far = routing.far_side(engine, endpoint) if tell_far_side else None
    if tell_far_side:
        tell_linked_side(engine, endpoint, why)
    advance(engine, endpoint, ERASE)
    if endpoint.removal == WITH_FAR_SIDE:  # one that is being erased already keeps its first cause
        endpoint.reason, endpoint.error_code = why.description, int(why.code)
    endpoint.removal = max(endpoint.removal, removal)
    reconcile(engine, endpoint)
    if far is not None and far.alive:
        fail(engine, far, why)


def reconcile(engine: Engine, endpoint: Endpoint) -> None:
    """Bring the endpoint's boxes, destination, rank, deadline and row in line with its state."""
    if not endpoint.alive:
        return
    engine.changes.open.endpoints.add(endpoint)
    state = endpoint.state
    if (state in OPEN or (state in HALF_CLOSED and endpoint.kind == DIALOG)) and not (
        endpoint.due_at
        or (endpoint.flight.count and state not in OPEN)
        or endpoint.destination_id
        or endpoint.outbox.count
        or endpoint.failures
        or endpoint.timer_at
        or endpoint.expires_at
        or endpoint.service.idle_limit
    ):
        engine.ready.update(endpoint)  # a plain dialog needs no more until it is ended
        return
    cleared = endpoint.state in OPEN or _close_and_clear(engine, endpoint)
    if endpoint.outbox.count or endpoint.destination is not None:
        routing.line_up(engine, endpoint)
    if endpoint.failures is not None:
        _forget_old_failures(engine, endpoint)
    engine.ready.update(endpoint)
    due_at = _next_deadline(engine, endpoint) if cleared else engine.now
    if due_at != endpoint.due_at:
        set_due(engine, endpoint, due_at)
    if _is_finished(endpoint):
        far = routing.far_side(engine, endpoint)
        if far is not None and _is_finished(far):
            _remove(engine, far)
        if far is None or not far.alive or endpoint.removal != WITH_FAR_SIDE:
            _remove(engine, endpoint)


def set_due(engine: Engine, endpoint: Endpoint, due_at: int) -> None:
    if endpoint.due_at:
        engine.cache.due.remove(endpoint.due_key)
    endpoint.due_at = due_at
    engine.changes.open.endpoints.add(endpoint)  # or an eviction would lose the deadline
    if due_at:
        engine.cache.due.add(endpoint.due_key, endpoint)


def idle_deadline(endpoint: Endpoint) -> int:
    """When the service's idle limit removes the endpoint; 0 if it has something to wait for."""
    limit = milliseconds(endpoint.service.idle_limit)
    if not limit or endpoint.kind == POST or endpoint.state in ENDED:
        return 0
    if endpoint.timer_at or endpoint.outbox.count or endpoint.flight.count or endpoint.failures:
        return 0
    grain = limit // 16 + 1  # so that most messages leave the deadline's index alone
    return (endpoint.active_at + limit) // grain * grain + grain


def expiry(endpoint: Endpoint) -> int:
    """A dialog that is already over does not expire, except one that no application will end."""
    unattended = endpoint.kind == POST or endpoint.is_caller
    if endpoint.state == CD or (endpoint.state in HALF_CLOSED and not unattended):
        return 0
    return endpoint.expires_at


def reap(engine: Engine, service: Service) -> None:
    """Forget a dropped service once its last dialog is gone, and then a dropped database."""
    catalog = engine.catalog
    if service.dialogs or any(service.id in sweep.services for sweep in catalog.sweeps):
        return
    if any(service.id in one.service_ids for one in (*engine.prepared.values(), *engine.applying)):
        return
    catalog.remove(service)
    if service.database.dropped and not service.queue.services:
        catalog.remove(service.queue)
        catalog.remove(service.database)


def _close_and_clear(engine: Engine, endpoint: Endpoint) -> bool:
    """End what needs no application, and empty unusable boxes. False if more is left to do."""
    if endpoint.state == DO:
        if not (endpoint.outbox.count or endpoint.flight.count):
            advance(engine, endpoint, ACKNOWLEDGED)
    elif endpoint.state in HALF_CLOSED:
        if endpoint.kind == NOTIFICATION:
            _drop_broken_notification(engine, endpoint)
            advance(engine, endpoint, END)
        elif endpoint.kind == POST and not endpoint.inbox.count:
            advance(engine, endpoint, END)
    # The budget is set first. Reading messages that must stay in flight can fill every step.
    cleared, budget = True, _clearing_budget(engine)
    if endpoint.outbox.count and endpoint.state != DO:
        cleared = _clear(engine, endpoint, endpoint.outbox, budget)
    if endpoint.flight.count and not outbound.withdraw(engine, endpoint, budget):
        cleared = False
    if endpoint.state in ENDED:
        for box in (endpoint.inbox, endpoint.retained):
            if box.count and not _clear(engine, endpoint, box, budget):
                cleared = False
    return cleared


def _clearing_budget(engine: Engine) -> int:
    """One commit may end many dialogs. What it leaves in their boxes, maintenance clears."""
    batch = engine.changes.open
    is_full = len(batch.removed_runs) + len(batch.records.get(DEAD_LETTERS, ())) > _CLEARED_AT_ONCE
    return 0 if is_full or engine.boxes.is_step_full else _CLEARING_SLICE


def _clear(engine: Engine, endpoint: Endpoint, box: Box, budget: int) -> bool:
    keep = box is not endpoint.retained and endpoint.removal != DESTROYED
    while budget > 0 and (run := engine.boxes.next_run(box)) is not None and not run.taken:
        if keep and run.type not in system.SYSTEM_TYPES:
            dead_letters.bury(
                engine,
                endpoint,
                run,
                incoming=box is endpoint.inbox,
                reason=endpoint.reason or "The dialog had ended.",
                code=endpoint.error_code,
                start=max(0, box.head - run.first),
            )
        consume(engine, endpoint, run, run.last)
        budget -= run.size
    return not box.count


def consume(engine: Engine, endpoint: Endpoint, run: Run, through: int) -> None:
    """Remove messages for good, which may make room in a full queue."""
    engine.boxes.consume(endpoint, run, through)
    if run.type == system.TIMER:
        endpoint.ticks = tuple(tick for tick in endpoint.ticks if tick != run.last)
    if engine.full_queues and run.box is endpoint.inbox:
        for waiter in engine.full_queues.pop(endpoint.service.queue, ()):
            if not isinstance(waiter, DestinationQueue):
                engine.links.unblock(waiter)
            elif waiter.messages:
                engine.transmission.unblock(waiter)


def end_pause(engine: Engine, endpoint: Endpoint) -> None:
    if endpoint.failures is not None and endpoint.failures.retry_at:
        endpoint.failures = endpoint.failures._replace(retry_at=0)
        groups.set_paused(engine, endpoint, False)


def _forget_old_failures(engine: Engine, endpoint: Endpoint) -> None:
    assert endpoint.failures is not None
    head = endpoint.inbox.head
    marks = tuple(mark for mark in endpoint.failures.marks if 0 < head <= mark[0])
    if not marks or endpoint.state in ENDED:
        end_pause(engine, endpoint)
    endpoint.failures = endpoint.failures._replace(marks=marks) if marks else None


def _next_deadline(engine: Engine, endpoint: Endpoint) -> int:
    plain = not (endpoint.expires_at or endpoint.failures or endpoint.outbox.count)
    if plain and not endpoint.service.idle_limit:
        return endpoint.timer_at
    deadlines = [endpoint.timer_at, expiry(endpoint), idle_deadline(endpoint)]
    if endpoint.failures is not None and endpoint.failures.retry_at != PARKED:
        deadlines.append(endpoint.failures.retry_at)
    if (
        endpoint.destination is None
        and (head := engine.boxes.next_run(endpoint.outbox)) is not None
    ):
        deadlines.append(routing.waits_until(engine, endpoint, head))
    return min(filter(None, deadlines), default=0)


def _is_finished(endpoint: Endpoint) -> bool:
    return endpoint.state == CD and not (
        endpoint.inbox.count
        or endpoint.outbox.count
        or endpoint.retained.count
        or endpoint.flight.count
    )


def _remove(engine: Engine, endpoint: Endpoint) -> None:
    if endpoint.due_at:
        set_due(engine, endpoint, 0)
    groups.leave(engine, endpoint)
    engine.cache.remove(endpoint)
    service = endpoint.service
    service.dialogs -= 1
    engine.catalog.changed(service)
    if service.dropped:
        reap(engine, service)


def _drop_broken_notification(engine: Engine, endpoint: Endpoint) -> None:
    if endpoint.state == ER and endpoint.error_code not in _PASSING_FAULTS:
        for notification in list(endpoint.service.database.notifications.values()):
            if notification.dialog == endpoint.handle:
                engine.notices.append(
                    f"Dropped {notification}: its dialog failed with error {endpoint.error_code}."
                )
                engine.catalog.remove(notification)

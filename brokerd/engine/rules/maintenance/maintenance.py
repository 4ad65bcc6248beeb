"""Work that no client asks for: deadlines, held messages, sweeps and expired records."""

from itertools import islice

from brokerd.engine.core import Engine
from brokerd.engine.rules.delivery import dead_letters, delivery, subscriptions
from brokerd.engine.rules.dialogs import endpoints
from brokerd.engine.rules.maintenance import schedules, sweeps
from brokerd.engine.rules.transactions import remainders
from brokerd.engine.state.entities import POST, REQUEST, Endpoint, weigh_headers
from brokerd.engine.state.waits import NEXT_SLICE
from brokerd_protocol import system
from brokerd_protocol.errors import DialogFault
from brokerd_protocol.system import ErrorInfo

_SLICE = 200
_OUTCOMES_SLICE = 50  # each may hold a reply
_SLICE_SIZE = 1024 * 1024
_LOOK_AGAIN_MS = 100
_EXPIRY_PAUSE_MS = 10
_EXPIRY_INTERVAL_MS = 60_000


def next_due(engine: Engine) -> int:
    """When `run_slice` next has something to do."""
    if engine.has_slices or sweeps.runnable(engine):
        return engine.now
    first, due_at = engine.cache.first_due(), engine.expire_records_at
    if first is not None:
        due_at = min(due_at, first.due_at)
    return min(
        due_at, schedules.next_due(engine) or due_at, subscriptions.next_due(engine) or due_at
    )


def run_slice(engine: Engine) -> None:
    """Do a bounded amount of the work that is due."""
    caught_up = _meet_deadlines(engine)
    schedules.post_due(engine)
    subscriptions.fire_due(engine)
    deliver_held(engine)
    if engine.remainders and not engine.is_writing_much:
        remainders.advance(engine)
    if (paused := engine.waits.watchers.get(NEXT_SLICE)) and not engine.is_writing_much:
        engine.waits.wake(next(iter(paused)))
    # A sweep advances only after its erased endpoints are cleared, so its end leaves no work.
    if caught_up and (sweep := sweeps.runnable(engine)):
        sweeps.advance(engine, sweep)
    if engine.expire_records_at <= engine.now:
        _expire_records(engine)


def deliver_held(engine: Engine) -> None:
    runnable = engine.transmission.runnable
    destinations = list(islice(runnable, _SLICE))
    size_limit = engine.changes.open.size + _SLICE_SIZE
    for destination in destinations:
        if engine.boxes.is_step_full:
            return
        if destination in runnable:
            runnable[destination] = runnable.pop(destination)  # to the back, so that all get a turn
            for _ in range(_SLICE // len(destinations)):
                delivery.drain(engine, destination, 1)
                if destination not in runnable or engine.changes.open.size > size_limit:
                    break


def _meet_deadlines(engine: Engine) -> bool:
    size_limit = engine.changes.open.size + _SLICE_SIZE
    for _ in range(_SLICE):
        endpoint = engine.cache.first_due()
        if endpoint is None or endpoint.due_at > engine.now:
            return True
        if engine.changes.open.size > size_limit or engine.boxes.is_step_full:
            break
        _meet_deadline(engine, endpoint)
        if endpoint.alive and 0 < endpoint.due_at <= engine.now and _is_being_read(endpoint):
            endpoints.set_due(engine, endpoint, engine.now + _LOOK_AGAIN_MS)
    return False


def _is_being_read(endpoint: Endpoint) -> bool:
    first = endpoint.inbox.at_or_after(0)
    return first is not None and first.taken


def _meet_deadline(engine: Engine, endpoint: Endpoint) -> None:
    now = engine.now
    if endpoint.failures is not None and endpoint.failures.retry_at <= now:
        endpoints.end_pause(engine, endpoint)
    if 0 < endpoint.timer_at <= now:
        _tick(engine, endpoint)
    if 0 < endpoints.expiry(endpoint) <= now:
        _expire(engine, endpoint)
    elif 0 < endpoints.idle_deadline(endpoint) <= now:
        _abandon(engine, endpoint)
    endpoints.reconcile(engine, endpoint)


def _tick(engine: Engine, endpoint: Endpoint) -> None:
    run = endpoints.system_run(system.TIMER, trace=endpoint.timer_trace)
    run.sequence = system.TIMER_SEQUENCE
    endpoints.enqueue(engine, endpoint, run)
    endpoint.timer_at, endpoint.timer_trace, endpoint.active_at = 0, None, engine.now
    endpoint.ticks += (run.last,)


def _expire(engine: Engine, endpoint: Endpoint) -> None:
    why = endpoints.EXPIRED
    unattended = endpoint.kind == POST or endpoint.is_caller
    if _is_being_read(endpoint):
        if not unattended:
            endpoints.fault(engine, endpoint, why)
    elif unattended or _is_unread_request(engine, endpoint):
        endpoints.erase(engine, endpoint, why, tell_far_side=False)
    else:
        endpoints.fault(engine, endpoint, why)


def _is_unread_request(engine: Engine, endpoint: Endpoint) -> bool:
    head = engine.boxes.next_run(endpoint.inbox) if endpoint.kind == REQUEST else None
    return head is not None and head.sequence == 0


def _abandon(engine: Engine, endpoint: Endpoint) -> None:
    unread = engine.boxes.next_run(endpoint.inbox)
    has_work = unread is not None and unread.type not in system.SYSTEM_TYPES
    # Unread work does not make a dialog idle: the queue's readers may be down.
    if has_work or endpoint.group_id in engine.locks.holders:
        endpoint.active_at = engine.now
        return
    service = endpoint.service
    text = f"The dialog was idle for {service.idle_limit:g} s, the limit of {service}."
    endpoints.erase(engine, endpoint, ErrorInfo(DialogFault.ABANDONED, text), tell_far_side=True)


def _expire_records(engine: Engine) -> None:
    now, size = engine.now, 0
    for _, letter in engine.dead_letters.expired(now, _SLICE):
        dead_letters.remove(engine, letter)
        size += len(letter.body) + weigh_headers(letter.headers, 0) + 1
        if size > _SLICE_SIZE:
            break
    for table in (engine.commit_keys, engine.clients, engine.settled):
        size += table.delete_expired(now, _SLICE)
    size += engine.outcomes.delete_expired(now, _OUTCOMES_SLICE)
    if size:
        engine.changes.fold_soon()  # or the next slice would find the same keys
    engine.expire_records_at = now + (_EXPIRY_PAUSE_MS if size else _EXPIRY_INTERVAL_MS)

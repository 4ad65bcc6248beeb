"""Applying a transaction's intents. Nothing here can fail or wait.

An intent's dialog or service may have gone since the intent was made. Then a message becomes
a dead letter and anything else becomes nothing.
"""

from brokerd.engine.core import Engine
from brokerd.engine.rules.delivery import dead_letters, delivery
from brokerd.engine.rules.dialogs import endpoints, failures, groups
from brokerd.engine.rules.maintenance import sweeps
from brokerd.engine.state import dialog_states as states
from brokerd.engine.state.entities import DESTROYED, POST, RETAINED, RUN_SIZE, Endpoint, Run, weigh
from brokerd.engine.state.entries import Database
from brokerd.engine.state.transaction import (
    Bury,
    ClaimKey,
    End,
    Intent,
    Move,
    Open,
    Send,
    SetState,
    SetTimer,
    Take,
    Transaction,
)
from brokerd_protocol.system import ErrorInfo

KEY_TIME_MS = 24 * 3600 * 1000
_EMPTY_RUN = weigh([], 0)


def apply(engine: Engine, tx: Transaction) -> None:
    _apply(engine, tx, tx.intents)
    for endpoint in tx.overlay.cursors:
        endpoints.reconcile(engine, endpoint)
    for endpoint in tx.overlay.opened:
        if endpoint.state == states.SO:
            endpoints.reconcile(engine, endpoint)


def apply_piece(engine: Engine, tx: Transaction, piece: list[Intent]) -> None:
    _apply(engine, tx, piece)
    for intent in piece:
        if isinstance(intent, Take | Open):
            endpoints.reconcile(engine, intent.endpoint)


def give_back(undone: list[Intent]) -> list[Take]:
    """After a rollback: what was received may be evicted or cleared again."""
    takes = [intent for intent in undone if isinstance(intent, Take)]
    for take in takes:
        take.run.taken = False
    return takes


def _apply(engine: Engine, tx: Transaction, some: list[Intent]) -> None:
    for intent in some:
        if type(intent) is Send:
            _send(engine, intent)
        elif type(intent) is Take:
            _take(engine, tx, intent)
        elif type(intent) is Open:
            _open(engine, tx, intent)
        elif type(intent) is End:
            _end(engine, intent)
        elif type(intent) is SetState:
            groups.store_state(engine, intent.group, intent.value)
        elif type(intent) is SetTimer:
            _set_timer(engine, intent)
        elif type(intent) is Move:
            _move(engine, intent)
        elif type(intent) is Bury:
            _bury(engine, intent)
        else:
            assert type(intent) is ClaimKey
            key = key_of(tx.database, intent.key)
            if intent.outcome is None:
                engine.commit_keys.put(key, engine.now, engine.now + KEY_TIME_MS)
            else:
                size = len(intent.outcome)
                engine.outcomes.put(key, intent.outcome, engine.now + KEY_TIME_MS, size)


def join_sends(tx: Transaction) -> None:
    """Make one run of sends that follow each other on a dialog, as the client does before sending.

    Savepoints count intents, so this is for a transaction that can no longer return to one.
    """
    joined: list[Intent] = []
    owned: list[bytes] = []
    for intent in tx.intents:
        last = joined[-1] if joined else None
        if isinstance(intent, Send) and isinstance(last, Send) and _can_join(last, intent):
            if last.run.bodies is not owned:  # other runs may share its list
                owned = last.run.bodies = last.run.bodies.copy()
            owned += intent.run.bodies
            last.run.size += intent.run.size - _EMPTY_RUN
        else:
            joined.append(intent)
    if joined:
        tx.overlay.sent_size -= _EMPTY_RUN * (len(tx.intents) - len(joined))
    tx.intents, tx.takes, tx.takes_listed = joined, None, 0


def _can_join(first: Send, second: Send) -> bool:
    one, other = first.run, second.run
    return (
        first.endpoint is second.endpoint
        and (one.type, one.encoding) == (other.type, other.encoding)
        and not (one.headers or other.headers or first.delay_ms or second.delay_ms)
        and one.size + other.size <= RUN_SIZE
    )


def key_of(database: Database, key: str) -> str:
    return f"{database.id}/{key}"


def _open(engine: Engine, tx: Transaction, intent: Open) -> None:
    endpoint = intent.endpoint
    if endpoint.service.dropped and not sweeps.admit_late(engine, tx, endpoint):
        endpoint.reason = f"The {endpoint.service} was dropped."
        engine.cache.endpoints.pop(endpoint.handle, None)
    else:
        endpoints.establish(engine, endpoint, endpoint.group)


def _send(engine: Engine, intent: Send) -> None:
    sender, run = intent.endpoint, intent.run
    if not sender.alive or not states.allows(sender.state, states.SEND):
        run.sequence = sender.send_sequence
        reason = sender.reason or "The dialog had ended."
        dead_letters.bury(
            engine, sender, run, incoming=False, reason=reason, code=sender.error_code
        )
        return
    endpoints.advance(engine, sender, states.SEND)
    if sender.kind == POST:
        endpoints.advance(engine, sender, states.END)
    elif sender.service.queue.retention:
        copy = run.part()
        copy.sequence, copy.time, copy.is_sent_copy = sender.send_sequence, engine.now, True
        engine.boxes.append(sender, RETAINED, copy)
    if intent.delay_ms or intent.at:  # a later intent may withdraw it, so it cannot go at once
        run.not_before = max(engine.now + (intent.delay_ms or 1), intent.at)
    delivery.transmit(engine, sender, run, intent.turn)


def _take(engine: Engine, tx: Transaction, take: Take) -> None:
    endpoint, run = take.endpoint, take.run
    if endpoint.kind == POST:
        ending = tx.overlay.ended.get(endpoint)
        if ending is not None and ending.error is not None:
            _reject_post(engine, endpoint, run, ending.error)
    elif endpoint.service.queue.retention:
        copy = run.part(take.first - run.first, take.last - run.first + 1)
        engine.boxes.append(endpoint, RETAINED, copy)
    run.taken = tx.overlay.cursors[endpoint] > take.last + 1  # a later Take may need the run too
    endpoint.active_at = engine.now
    endpoint.service.queue.received += take.last - take.first + 1
    endpoints.consume(engine, endpoint, run, take.last)
    failures.note_success(engine, endpoint)


def _bury(engine: Engine, intent: Bury) -> None:
    endpoint, code = intent.endpoint, intent.endpoint.error_code
    dead_letters.bury(engine, endpoint, intent.run, incoming=True, reason=intent.reason, code=code)


def _reject_post(engine: Engine, endpoint: Endpoint, run: Run, error: ErrorInfo) -> None:
    code, reason = why = ErrorInfo(error.code, _rejected(endpoint, error))
    if endpoint.peer_id and (peer := engine.links.peer(endpoint.peer_id)):
        back = endpoints.returning(run, endpoint.service.name, why)
        endpoints.send_notice(engine, peer, endpoint, [back])
    else:
        dead_letters.bury(
            engine, endpoint, run, incoming=True, reason=reason, code=code, at_sender=True
        )


def _end(engine: Engine, intent: End) -> None:
    endpoint, error = intent.endpoint, intent.error
    if not endpoint.alive:
        return
    if intent.cleanup:
        why = ErrorInfo(0, "The dialog was cleaned up.")
        endpoints.erase(engine, endpoint, why, tell_far_side=False, removal=DESTROYED)
    elif states.allows(endpoint.state, states.END):
        name = endpoint.service.name
        unread = f"The service {name!r} ended the dialog before receiving the message."
        reason = _rejected(endpoint, error) if error else unread
        delivery.end(engine, endpoint, error, reason, intent.turn, intent.trace)


def _rejected(endpoint: Endpoint, error: ErrorInfo) -> str:
    return f"The {endpoint.service} ended the dialog with error {error.code}: {error.description}"


def _set_timer(engine: Engine, intent: SetTimer) -> None:
    endpoint = intent.endpoint
    if intent.delay_ms is None:
        endpoint.timer_at, endpoint.timer_trace = 0, None
        for tick in endpoint.ticks:
            run = engine.boxes.next_run(endpoint.inbox, tick)
            assert run is not None
            endpoints.consume(engine, endpoint, run, tick)
    elif states.allows(endpoint.state, states.SET_TIMER):
        endpoint.timer_at, endpoint.timer_trace = engine.now + intent.delay_ms, intent.trace
    endpoint.active_at = engine.now
    endpoints.reconcile(engine, endpoint)


def _move(engine: Engine, intent: Move) -> None:
    endpoint, group = intent.endpoint, intent.group
    if endpoint.alive and group is not endpoint.group:
        endpoints.end_pause(engine, endpoint)
        groups.leave(engine, endpoint)
        groups.join(engine, endpoint, group)
        endpoints.reconcile(engine, endpoint)

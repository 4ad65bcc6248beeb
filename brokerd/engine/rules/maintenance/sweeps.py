"""Sweeps: changes to many dialogs, which one step starts and later steps carry out in slices."""

from collections.abc import Callable, Iterable
from uuid import UUID

from brokerd.engine.core import Engine
from brokerd.engine.rules.delivery import dead_letters, routing
from brokerd.engine.rules.dialogs import endpoints, groups
from brokerd.engine.rules.links import outbound
from brokerd.engine.rules.maintenance import redirects
from brokerd.engine.state.dialog_states import CD, DO
from brokerd.engine.state.entities import ALONE, DESTROYED, NOTICE, POST, Endpoint
from brokerd.engine.state.entries import Database, Named, Service, Sweep
from brokerd.engine.state.prepared import Prepared
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import operations as ops
from brokerd_protocol.errors import DialogFault
from brokerd_protocol.system import ErrorInfo

DROP_SERVICE, DROP_DATABASE, DROP_CONTRACT = "drop service", "drop database", "drop contract"
NEW_BROKER, FAIL, PURGE, COUNT, REVIEW = "new broker", "fail", "purge", "count", "review"
UNLINK, REDIRECT = "unlink", "redirect"

_SLICE = 250
_SLICE_SIZE = 1024 * 1024


def start(
    engine: Engine, tx: Transaction | None, action: str, subject: Named, services: Iterable[Service]
) -> Sweep:
    sweep = Sweep(
        id=engine.new_transient_id(),
        action=action,
        subject=str(subject),
        service_ids=tuple(service.id for service in services),
        up_to=engine.instance.next_number,
        starts_after=engine.changes.open.number,
    )
    engine.catalog.add(sweep)
    if tx is not None:
        tx.sweep = sweep
    return sweep


def await_large_commits(engine: Engine, tx: Transaction) -> None:
    """Before a change that destroys messages: it must find all of an earlier commit, or none."""
    if engine.applying:
        raise engine.waits.watch(tx, Prepared)


def defer(engine: Engine, tx: Transaction, sweep: Sweep) -> None:
    """Keep the sweep from starting until `tx` ends, so that what `tx` has sent comes first."""
    engine.locks.acquire(tx, _lock_of(sweep))


def admit_late(engine: Engine, tx: Transaction, endpoint: Endpoint) -> bool:
    """Whether an endpoint may still open at commit, although its service has been dropped.

    A post may, as it needs no sender. So may a dialog of the transaction that dropped the service,
    which the drop then sweeps away with the others.
    """
    if endpoint.service.database.dropped:
        return False
    if endpoint.kind == POST:
        engine.catalog.revive(endpoint.service)
        return True
    for sweep in engine.catalog.sweeps:
        if endpoint.service_id in sweep.services and _deferred_by(engine, sweep) is tx:
            sweep.up_to = engine.instance.next_number + 1
            sweep.starts_after = engine.changes.open.number
            engine.catalog.changed(sweep)
            return True
    return False


def await_sweep(engine: Engine, tx: Transaction, op: ops.AwaitSweep) -> dict[str, object] | None:
    """Wait for the transaction's sweep; if it has none, as after a lost connection, for all."""
    running = [sweep for sweep in engine.catalog.sweeps if _deferred_by(engine, sweep) is None]
    sweep = tx.sweep
    if sweep in running or (sweep is None and running):
        if op.timeout != 0:
            raise engine.waits.watch(tx, Sweep)
        if sweep is None or not op._progress:
            return None
        done = (sweep.position - sweep.began_at) / max(1, sweep.up_to - sweep.began_at)
        return {"progress": min(1.0, done)}
    if sweep is None:
        return None
    counts: dict[str, object] = {"dialogs": sweep.dialogs, "messages": sweep.messages}
    if sweep.action == REDIRECT:
        counts |= {"dialogs_left": sweep.dialogs_left, "messages_left": sweep.messages_left}
        counts["left"] = [{"dialog": UUID(bytes=one), "reason": why} for one, why in sweep.left]
    return counts


def runnable(engine: Engine) -> Sweep | None:
    for sweep in engine.catalog.sweeps:
        if _deferred_by(engine, sweep) is None:
            return sweep if sweep.starts_after <= engine.changes.folded else None
    return None


def advance(engine: Engine, sweep: Sweep) -> None:
    catalog = engine.catalog
    catalog.changed(sweep)
    if sweep.position < sweep.up_to:
        page, sweep.position = engine.rows.service_endpoints(
            sweep.service_ids, sweep.position, sweep.up_to, _SLICE
        )
        engine.cache.admit(page)
        found = [engine.cache.endpoints[stored.handle] for stored, _ in page]
        engine.cache.prefetch([e.far_handle for e in found if e.far_handle is not None])
        for endpoint in found:
            if _matches(sweep, endpoint):
                _ACTIONS[sweep.action](engine, sweep, endpoint)
                if engine.boxes.is_step_full:
                    sweep.position = endpoint.number
                    break
        sweep.began_at = sweep.began_at or (sweep.position if page else 0)
        if sweep.action == REDIRECT:
            engine.transmission.unblock_all()  # see `order.behind_redirect`
        return
    dropped = catalog.dropped_among(sweep.service_ids)
    if any(_forget_state(engine, service) for service in dropped):
        sweep.starts_after = engine.changes.open.number
        return
    if sweep.action == DROP_DATABASE and _forget_dead_letters(engine, sweep, dropped[0].database):
        return
    catalog.remove(sweep)
    if sweep.action == REDIRECT:
        engine.transmission.unblock_all()
    for service in dropped:
        endpoints.reap(engine, service)
    if (database := catalog.get(Database, sweep.enables or 0)) is not None:
        database.enabled = True
        catalog.changed(database)
        engine.unblock_all()
    engine.waits.wake_all(Sweep)


def _lock_of(sweep: Sweep) -> str:
    return f"sweep {sweep.id}"


def _deferred_by(engine: Engine, sweep: Sweep) -> Transaction | None:
    return engine.locks.holders.get(_lock_of(sweep))


def _forget_dead_letters(engine: Engine, sweep: Sweep, database: Database) -> bool:
    """Delete a slice of the database's dead letters. Returns whether there may be more."""
    if not database.dead_letters:
        return False
    page, has_more = engine.rows.dead_letters(sweep.letters_position, _SLICE, _SLICE_SIZE)
    for letter in page:
        # A letter that has expired since the last fold still has its row.
        if letter.database_id == database.id and engine.dead_letters.get(letter.id) is not None:
            dead_letters.remove(engine, letter)
        sweep.letters_position = letter.id
    return has_more


def _forget_state(engine: Engine, service: Service) -> bool:
    group_ids = engine.rows.service_groups(service.id, _SLICE)
    for group in map(engine.cache.group, group_ids):
        if group is not None:
            groups.store_state(engine, group, None)
    return bool(group_ids)


def _matches(sweep: Sweep, endpoint: Endpoint) -> bool:
    return (
        endpoint.alive
        and endpoint.service_id in sweep.services
        and endpoint.number < sweep.up_to
        and sweep.peer_id in (None, endpoint.peer_id)
        and (endpoint.kind != NOTICE or sweep.action == UNLINK)
        and sweep.contract in (None, endpoint.contract)
        and sweep.state in (None, endpoint.state)
        and (sweep.active_before is None or endpoint.active_at <= sweep.active_before)
        and (sweep.to_service is None or _sends_to(endpoint, sweep.to_service))
    )


def _sends_to(endpoint: Endpoint, name: str) -> bool:
    """A target's far service is where its messages came from, unless it has answers waiting."""
    is_sending = endpoint.is_initiator or endpoint.outbox.count or endpoint.flight.count
    return endpoint.far_service == name and bool(is_sending)


def _drop(engine: Engine, sweep: Sweep, endpoint: Endpoint) -> None:
    is_sent = endpoint.state == DO or endpoint.flight.count  # one that has failed awaits its peer
    if sweep.action == DROP_SERVICE and endpoint.kind == POST and is_sent:
        return  # a post that is still on its way needs nothing more from its sender
    why = ErrorInfo(DialogFault.SERVICE_DROPPED, f"The {sweep.subject} was dropped.")
    removal = DESTROYED if sweep.action == DROP_DATABASE else ALONE
    endpoints.erase(engine, endpoint, why, tell_far_side=True, removal=removal)


def _drop_contract(engine: Engine, sweep: Sweep, endpoint: Endpoint) -> None:
    why = ErrorInfo(DialogFault.CONTRACT_DROPPED, f"The {sweep.subject} was dropped.")
    endpoints.tell_linked_side(engine, endpoint, why)
    for side in (endpoint, routing.far_side(engine, endpoint)):
        if side is not None:
            endpoints.fail(engine, side, why)


def _new_broker(engine: Engine, sweep: Sweep, endpoint: Endpoint) -> None:
    why = ErrorInfo(DialogFault.FAR_SIDE_GONE, f"The {sweep.subject} was given a new broker.")
    endpoints.erase(engine, endpoint, why, tell_far_side=False)


def _fail(engine: Engine, sweep: Sweep, endpoint: Endpoint) -> None:
    text = f"The conversations of {sweep.subject} were all put in error."
    far = routing.far_side(engine, endpoint)
    far_error = ErrorInfo(DialogFault.FAR_CONVERSATIONS_FAILED, text)
    endpoints.tell_linked_side(engine, endpoint, far_error)
    endpoints.fail(engine, endpoint, ErrorInfo(DialogFault.CONVERSATIONS_FAILED, text))
    if far is not None and far.service_id not in sweep.services:
        endpoints.fail(engine, far, far_error)


def _unlink(engine: Engine, sweep: Sweep, endpoint: Endpoint) -> None:
    endpoints.fail(engine, endpoint, outbound.UNLINKED)


def _purge(engine: Engine, sweep: Sweep, endpoint: Endpoint) -> None:
    why = ErrorInfo(DialogFault.FAR_SIDE_GONE, f"The dialog was purged at {endpoint.service}.")
    far = routing.far_side(engine, endpoint)
    # An Error would change the far side's state, and so whether it matches.
    both = far is not None and _matches(sweep, far)
    sides = [endpoint, far] if far is not None and both else [endpoint]
    for side in sides:
        _count(engine, sweep, side)
    for side in sides:
        endpoints.erase(engine, side, why, tell_far_side=not both, removal=DESTROYED)


def _count(engine: Engine, sweep: Sweep, endpoint: Endpoint) -> None:
    if endpoint.removal != DESTROYED and not (endpoint.state == CD and endpoint.is_initiator):
        sweep.dialogs += 1
        sweep.messages += endpoint.inbox.count + endpoint.outbox.count + endpoint.flight.count


def _review(engine: Engine, sweep: Sweep, endpoint: Endpoint) -> None:
    endpoints.reconcile(engine, endpoint)


_ACTIONS: dict[str, Callable[[Engine, Sweep, Endpoint], None]] = {
    DROP_SERVICE: _drop,
    DROP_DATABASE: _drop,
    DROP_CONTRACT: _drop_contract,
    NEW_BROKER: _new_broker,
    FAIL: _fail,
    PURGE: _purge,
    COUNT: _count,
    REVIEW: _review,
    UNLINK: _unlink,
    REDIRECT: redirects.move_or_leave,
}

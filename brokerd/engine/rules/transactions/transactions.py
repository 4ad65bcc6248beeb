"""Commit, rollback, savepoints and transaction keys."""

from brokerd.engine.core import Engine
from brokerd.engine.internal import Abort, GetOutcome, LockTables, RollbackTo, SetOutcome
from brokerd.engine.rules.arguments import check_label, check_transaction_size
from brokerd.engine.rules.delivery import routing
from brokerd.engine.rules.dialogs import failures, groups
from brokerd.engine.rules.transactions import clients, intents, remainders, storing
from brokerd.engine.state.entities import Endpoint
from brokerd.engine.state.transaction import ClaimKey, Open, Take, Transaction
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

_MAX_KEY = 512
_MAX_SAVEPOINTS = 256


def commit(engine: Engine, tx: Transaction, op: ops.Commit) -> list[str] | None:
    """Returns a warning for each missing service that the transaction sent to."""
    warnings = None
    if tx.intents:
        if tx.is_large:
            entry = storing.store(engine, tx, ops.Prepare(marker=b"", table=b""))
            tx.remainder = remainders.commit_stored(engine, entry)
        else:
            intents.apply(engine, tx)
            if engine.transmission.destinations:
                waiting = filter(None, {endpoint.destination for endpoint in tx.overlay.touched})
                warnings = routing.warn_of_missing(engine, waiting)
    elif tx.locks and tx.is_large:  # a rollback to a savepoint keeps the locks
        remainders.release_in_slices(engine, tx)
    if op.number is not None and tx.client is not None:
        clients.note_commit(engine, tx.client, op.slot, op.number)
    finish(engine, tx)
    return warnings


def rollback(engine: Engine, tx: Transaction, op: ops.Rollback) -> None:
    reason = op.reason or "The transaction was rolled back."
    abort(engine, tx, Abort(reason, None if op.id is None else op))


def abort(engine: Engine, tx: Transaction, op: Abort) -> None:
    engine.waits.stop(tx)
    for endpoint in tx.overlay.opened:  # its handle is free at once, for a client that tries again
        engine.cache.endpoints.pop(endpoint.handle, None)
    if tx.summary is not None:
        storing.discard_pieces(engine, tx.summary)
    cursors = {} if op.failure is None else tx.overlay.cursors
    queues = failures.queues_of(cursors)
    culprit = None if op.named is None else _endpoint_of(tx, op.named.id)
    crashed = op.is_lost and bool(tx.process)
    alone = not (crashed and engine.processes.note_loss(tx))
    if tx.is_large:
        remainder = remainders.release_in_slices(engine, tx)
        remainder.failed, remainder.failure = {} if culprit else cursors, op.failure or ""
        remainder.crashed, alone = crashed, False
    else:
        takes = intents.give_back(tx.intents)
        alone = alone and len(takes) == 1 and takes[0].first == takes[0].last
        if op.failure is not None and culprit is None:
            failures.blame(engine, cursors, op.failure, alone, crashed)
    if culprit is not None and op.named is not None:
        failures.blame_named(engine, culprit, op.named, op.failure or "", alone)
    failures.blame_queues(engine, queues)
    finish(engine, tx)


def _endpoint_of(tx: Transaction, message_id: int | None) -> Endpoint | None:
    """None if `tx` lacks the message. A rollback cannot be refused, so all then share the blame."""
    for take in tx.intents:
        if isinstance(take, Take) and take.first <= (message_id or 0) <= take.last:
            return take.endpoint
    return None


def claim_key(engine: Engine, tx: Transaction, op: ops.ClaimKey) -> None:
    check_label("key", op.key, _MAX_KEY)
    key = intents.key_of(tx.database, op.key)
    engine.locks.acquire(tx, key)
    committed_at = engine.commit_keys.get(key, engine.now)
    if committed_at is not None:
        raise errors.AlreadyCommitted(
            f"A transaction with the key {op.key!r} committed "
            f"{(engine.now - committed_at) / 1000:.0f} s ago, so this one was rolled back."
        )
    tx.intend(ClaimKey(op.key))
    check_transaction_size(engine, tx)


def get_outcome(engine: Engine, tx: Transaction, op: GetOutcome) -> bytes | None:
    """It locks the key, so that of two transactions that ask, one sees the other's outcome."""
    return engine.outcomes.get(
        intents.key_of(tx.database, _lock_own(engine, tx, op.key)), engine.now
    )


def set_outcome(engine: Engine, tx: Transaction, op: SetOutcome) -> None:
    tx.intend(ClaimKey(_lock_own(engine, tx, op.key), op.value))


def _lock_own(engine: Engine, tx: Transaction, key: str) -> str:
    """Each user has keys of its own."""
    own = f"{key} of user {0 if tx.user is None else tx.user.id}"
    engine.locks.acquire(tx, intents.key_of(tx.database, own))
    return own


def savepoint(engine: Engine, tx: Transaction, op: ops.Savepoint) -> None:
    if len(tx.savepoints) >= _MAX_SAVEPOINTS:
        raise errors.InvalidArgument(f"Savepoints nest at most {_MAX_SAVEPOINTS} deep.")
    tx.savepoints.append(len(tx.intents))


def release_savepoint(engine: Engine, tx: Transaction, op: ops.Operation) -> None:
    _pop_savepoint(tx)


def rollback_savepoint(engine: Engine, tx: Transaction, op: ops.Operation) -> None:
    rollback_to(engine, tx, RollbackTo(_pop_savepoint(tx)))


def rollback_to(engine: Engine, tx: Transaction, op: RollbackTo) -> None:
    """Locks are kept, and no message is blamed."""
    mark = op.intents
    if mark == len(tx.intents):
        return
    if tx.summary is not None:  # a commit of it was interrupted
        storing.discard_pieces(engine, tx.summary)
        tx.summary = None
    while len(tx.intents) > mark:
        if isinstance(intent := tx.retract(), Open):
            engine.cache.endpoints.pop(intent.endpoint.handle, None)
    tx.holds_suspect = tx.holds_suspect and bool(tx.overlay.cursors)


def lock_tables(engine: Engine, tx: Transaction, op: LockTables) -> None:
    engine.locks.acquire(tx, tx.database.tables_lock)


def finish(engine: Engine, tx: Transaction) -> None:
    groups.release(engine, tx.locks)
    engine.pending -= tx.pending
    engine.reset(tx)


def _pop_savepoint(tx: Transaction) -> int:
    if not tx.savepoints:
        raise errors.InvalidArgument("The transaction has no savepoint.")
    return tx.savepoints.pop()

"""Finishes large transactions in slices: applies their pieces, blames failures and frees locks."""

from brokerd.engine.core import Engine
from brokerd.engine.internal import AwaitRemainder
from brokerd.engine.rules.delivery import delivery, order, routing
from brokerd.engine.rules.dialogs import endpoints, failures, groups
from brokerd.engine.rules.transactions import intents, storing
from brokerd.engine.state.prepared import Prepared, Remainder
from brokerd.engine.state.transaction import LARGE, End, Send, Transaction

_FREED_AT_ONCE = 20_000
_RELEASED_AT_ONCE = 64  # of the runs that waited for a transaction; later steps deliver the rest


def commit_stored(engine: Engine, entry: Prepared) -> Remainder:
    """Commit a transaction that is stored in pieces. From this step on, it survives a crash."""
    assert entry.summary.pieces  # `advance` applies nothing else
    entry.barrier = engine.instance.next_number
    engine.catalog.changed(entry)
    engine.changes.open.payload_size += len(entry.content)
    return storing.start_applying(engine, entry)


def release_in_slices(engine: Engine, tx: Transaction) -> Remainder:
    """End a large transaction that has nothing to apply. Later steps free its locks and memory."""
    remainder = tx.remainder = Remainder(storing.detach(engine, tx))
    engine.remainders.append(remainder)
    return remainder


def await_remainder(engine: Engine, tx: Transaction, op: AwaitRemainder) -> list[str] | None:
    """Wait until the last large commit or rollback of `tx` is done. Returns its warnings."""
    if (remainder := tx.remainder) is None:
        return None
    if not remainder.is_done:
        raise engine.waits.watch(tx, remainder)
    tx.remainder = None
    return routing.warn_of_missing(engine, remainder.destinations)


def advance(engine: Engine) -> None:
    """Do one slice of the oldest remainder. The branches are its stages, in order."""
    remainder = engine.remainders[0]
    entry, tx = remainder.committed, remainder.tx
    if entry is not None and entry.summary.pieces:
        if entry.summary.position or not order.has_earlier_waiters(engine, entry):
            _apply_piece(engine, remainder, entry)
    elif entry is not None:
        remainder.committed = None
        engine.applying.remove(entry)
        forget(engine, entry)
        engine.waits.wake_all(Prepared)
    elif tx.intents:  # freeing them all in one step would stall the loop
        intents.give_back(tx.intents[-_FREED_AT_ONCE:])
        del tx.intents[-_FREED_AT_ONCE:]
    elif failed := remainder.failed:
        some = dict(failed.popitem() for _ in range(min(len(failed), storing.PIECE)))
        failures.blame(engine, some, remainder.failure, alone=False, crashed=remainder.crashed)
    elif tx.locks:
        groups.release(engine, tx.locks[:LARGE])  # oldest first, so readers keep the order
        del tx.locks[:LARGE]
    elif touched := tx.overlay.touched:
        for _ in range(min(len(touched), _FREED_AT_ONCE)):
            tx.overlay.opened.discard(touched.popitem()[0])
    else:
        engine.pending -= tx.pending
        engine.reset(tx)
        engine.remainders.popleft().is_done = True
        engine.waits.wake_all(remainder)


def forget(engine: Engine, entry: Prepared) -> None:
    """A stored transaction has been applied or rolled back. Let go of what waited for it."""
    engine.catalog.remove(entry)
    waiting = order.give_up_turn(engine, entry)
    for destination in waiting[:_RELEASED_AT_ONCE]:
        delivery.drain(engine, destination, max(1, _RELEASED_AT_ONCE // len(waiting)))
    for service in engine.catalog.dropped_among(entry.service_ids):
        endpoints.reap(engine, service)


def _apply_piece(engine: Engine, remainder: Remainder, entry: Prepared) -> None:
    summary = entry.summary
    piece = summary.pieces.popleft()
    some = entry.tx.intents[summary.position : summary.position + piece.count]
    summary.position += piece.count
    order.assign_ids(some, entry.turn + piece.offset)
    intents.apply_piece(engine, entry.tx, some)
    engine.catalog.remove(piece)
    for intent in some:
        if isinstance(intent, Send | End) and intent.endpoint.destination is not None:
            remainder.destinations.add(intent.endpoint.destination)

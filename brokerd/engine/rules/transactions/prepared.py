"""Preparing a transaction for a commit that it shares with a SQL database, and settling it."""

from brokerd.engine.core import Engine
from brokerd.engine.internal import Abort, PrepareTables
from brokerd.engine.rules.arguments import milliseconds
from brokerd.engine.rules.delivery import order
from brokerd.engine.rules.links import peers
from brokerd.engine.rules.transactions import intents, remainders, storing, transactions
from brokerd.engine.state.prepared import Prepared
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

#: Past this age, other clients try to settle a transaction even if its own is connected.
_ORPHANED_AFTER_MS = 5000
#: Past this age, a transaction in doubt fails the health check.
OLD_AFTER_MS = 60_000


def prepare(engine: Engine, tx: Transaction, op: ops.Prepare) -> None:
    if op.marker in engine.prepared:
        raise errors.InvalidArgument("A transaction with that 'marker' is prepared already.")
    if tx.intents or type(op) is PrepareTables:
        engine.prepared[op.marker] = storing.store(engine, tx, op)
    transactions.commit(engine, tx, ops.Commit(number=op.number, slot=op.slot))


def settle(engine: Engine, tx: Transaction, op: ops.Settle) -> bool:
    entry = engine.prepared.get(op.marker)
    if entry is not None and entry.table != op.table:
        raise errors.InvalidArgument("That transaction was prepared with another marker table.")
    return _settle(engine, tx, op.marker, op.commit, is_own=op.own)


def resolve(engine: Engine, tx: Transaction, op: ops.Resolve) -> None:
    if op.marker not in engine.prepared:
        raise errors.UnknownObject("No transaction with that id is in doubt. It may be settled.")
    _settle(engine, tx, op.marker, op.commit)


def _settle(
    engine: Engine, tx: Transaction, marker: bytes, commit: bool, is_own: bool = False
) -> bool:
    """Returns whether it committed, which is not `commit` if someone else settled it first."""
    entry = engine.prepared.pop(marker, None)
    if entry is None:
        outcome = engine.settled.get(marker)
        return commit if outcome is None else outcome
    if not is_own:  # the settler deletes the marker, so keep the outcome for the preparing client
        kept_until = engine.now + milliseconds(engine.limits.client_memory_time)
        engine.settled.put(marker, commit, kept_until)
    if commit and entry.summary.pieces:
        tx.remainder = remainders.commit_stored(engine, entry)
        return True
    if commit:
        order.assign_ids(entry.tx.intents if entry.turn else [], entry.turn)
        intents.apply(engine, entry.tx)
        transactions.finish(engine, entry.tx)
    else:
        storing.discard_pieces(engine, entry.summary)
        transactions.abort(engine, entry.tx, Abort("The shared SQL transaction did not commit."))
        tx.remainder = entry.tx.remainder
    remainders.forget(engine, entry)
    return commit


def in_doubt(engine: Engine, tx: Transaction, op: ops.InDoubt) -> dict[str, object]:
    entries = [entry for entry in engine.prepared.values() if entry.table == op.table]
    for entry in entries:
        if entry.marker == op.abandon:  # its own client cannot decide it
            entry.client = None
    # A client that sends no place cannot tell a copy of the table from the one that has the marker.
    orphans = [e for e in entries if is_orphan(engine, e) and (op.place or not e.place)]
    answer: dict[str, object] = {
        "daemon": peers.own_identity(engine).keys[0].instance,
        "prepared": list(engine.prepared),  # of every table, as a copy's markers keep their ids
        "orphans": [entry.marker for entry in orphans],
    }
    if op.place:
        return answer | {"origins": [(e.marker, e.place, e.server) for e in orphans if e.place]}
    return answer


def is_orphan(engine: Engine, entry: Prepared) -> bool:
    is_connected = entry.client is not None and entry.client.is_connected
    return not is_connected or engine.now - entry.prepared_at > _ORPHANED_AFTER_MS


def distrust_markers(engine: Engine) -> None:
    """After a restore, a missing marker proves nothing: it may have committed and been deleted.

    The prefix matches no client's place, so no client may declare the marker missing.
    """
    for entry in engine.prepared.values():
        if entry.place is not None:
            entry.place = "restored:" + entry.place.removeprefix("restored:")
            engine.catalog.changed(entry)

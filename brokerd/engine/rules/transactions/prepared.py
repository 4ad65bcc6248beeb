"""Preparing a transaction, settling it, and taking its locks again after a restart."""

from brokerd.engine import stored
from brokerd.engine.core import Engine
from brokerd.engine.internal import Abort
from brokerd.engine.rules.arguments import milliseconds
from brokerd.engine.rules.delivery import delivery, order
from brokerd.engine.rules.dialogs import endpoints
from brokerd.engine.rules.links import peers
from brokerd.engine.rules.transactions import transactions
from brokerd.engine.rules.transactions.intents import join_sends
from brokerd.engine.state.catalog import Database
from brokerd.engine.state.prepared import Prepared
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import errors, system
from brokerd_protocol import operations as ops

#: Past this age, other clients try to settle a transaction even if its own is connected.
_ORPHANED_AFTER_MS = 5000
#: Past this age, a transaction in doubt fails the health check.
OLD_AFTER_MS = 60_000

_COMMIT = ops.Commit()
#: A prepared transaction is one row of the store, and SQLite takes no row over 10**9 bytes.
_MAX_CONTENT = 900 * 1024 * 1024
_RELEASED_AT_ONCE = 64  # of the runs that waited for a transaction; later steps deliver the rest


def prepare(engine: Engine, tx: Transaction, op: ops.Prepare) -> None:
    if op.marker in engine.prepared:
        raise errors.InvalidArgument("A transaction with that 'marker' is prepared already.")
    if tx.intents:
        _hand_over(engine, tx, op)
    transactions.commit(engine, tx, ops.Commit(number=op.number, slot=op.slot))


def _hand_over(engine: Engine, tx: Transaction, op: ops.Prepare) -> None:
    """Move the intents and locks to a transaction that no one owns, and leave `tx` empty."""
    join_sends(tx)
    content = stored.write_prepared(tx) if tx.overlay.sent_size <= _MAX_CONTENT else None
    if content is None or len(content) > _MAX_CONTENT:
        raise errors.TransactionTooLarge(
            f"A transaction that shares its commit with tables can hold at most {_MAX_CONTENT} "
            "bytes, whatever max_transaction is. Commit it in parts."
        )
    services = {endpoint.service for endpoint in tx.overlay.touched}
    services.update(group.service for group in tx.overlay.values)
    services.add(tx.database.services[system.NOTIFICATION_SERVICE])
    for service in services:
        engine.catalog.revive(service)
    held = Transaction(tx.database, login=tx.login)
    held.intents, held.overlay, held.locks = tx.intents, tx.overlay, tx.locks
    held.pending, held.locked_at = tx.pending, tx.locked_at
    engine.locks.holders.update(dict.fromkeys(held.locks, held))
    entry = Prepared(
        id=engine.new_transient_id(),
        marker=op.marker,
        table=op.table,
        database_id=tx.database.id,
        prepared_at=engine.now,
        service_ids=tuple(sorted(service.id for service in services)),
        content=content,
        place=op.place,
        server=tuple(op.server or ()),
    )
    entry.tx, entry.client = held, tx.client
    engine.catalog.add(entry)
    engine.changes.open.payload_size += len(entry.content)
    engine.prepared[op.marker] = entry
    order.take_turns(engine, entry)
    tx.reset()


def settle(engine: Engine, tx: Transaction, op: ops.Settle) -> bool:
    entry = engine.prepared.get(op.marker)
    if entry is not None and entry.table != op.table:
        raise errors.InvalidArgument("That transaction was prepared with another marker table.")
    return _settle(engine, op.marker, op.commit, is_own=op.own)


def resolve(engine: Engine, tx: Transaction, op: ops.Resolve) -> None:
    if op.marker not in engine.prepared:
        raise errors.UnknownObject("No transaction with that id is in doubt. It may be settled.")
    _settle(engine, op.marker, op.commit)


def _settle(engine: Engine, marker: bytes, commit: bool, is_own: bool = False) -> bool:
    """Returns whether it committed, which is not `commit` if someone else settled it first."""
    entry = engine.prepared.pop(marker, None)
    if entry is None:
        outcome = engine.settled.get(marker)
        return commit if outcome is None else outcome
    engine.catalog.remove(entry)
    if not is_own:  # its marker will be deleted, and its own client may still have to ask
        kept_until = engine.now + milliseconds(engine.limits.client_memory_time)
        engine.settled.put(marker, commit, kept_until)
    waiting = order.give_up_turns(engine, entry)
    if commit:
        transactions.commit(engine, entry.tx, _COMMIT)
    else:
        transactions.abort(engine, entry.tx, Abort("The shared SQL transaction did not commit."))
    for destination in waiting:
        delivery.drain(engine, destination, _RELEASED_AT_ONCE // len(waiting))
    for service in engine.catalog.dropped_among(entry.service_ids):
        endpoints.reap(engine, service)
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

    No client is at the changed place, so none declares the marker missing.
    """
    for entry in engine.prepared.values():
        if entry.place is not None:
            entry.place = "restored:" + entry.place.removeprefix("restored:")
            engine.catalog.changed(entry)


def restore_prepared(engine: Engine) -> None:
    """The first step of a start, so that nothing else can take what these transactions hold."""
    for entry in engine.prepared.values():
        held = entry.tx = Transaction(engine.catalog.need(Database, entry.database_id))
        held.locked_at = entry.prepared_at
        intents, locks = stored.read_prepared(engine, entry.content)
        for intent in intents:
            held.intend(intent)
        order.take_turns(engine, entry)
        for key in locks:
            engine.locks.acquire(held, key)
            if isinstance(key, bytes) and (group := engine.cache.group(key)) is not None:
                engine.ready.relist(group)

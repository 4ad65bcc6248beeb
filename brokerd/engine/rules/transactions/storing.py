"""Stores a transaction's intents and locks, so that they can be applied later and after a crash."""

from brokerd.engine import stored
from brokerd.engine.core import Engine
from brokerd.engine.rules.delivery import order
from brokerd.engine.rules.transactions.intents import join_sends
from brokerd.engine.state.entries import Database
from brokerd.engine.state.prepared import Piece, Prepared, Remainder, Summary
from brokerd.engine.state.transaction import (
    Bury,
    ClaimKey,
    Intent,
    Send,
    SetState,
    Transaction,
)
from brokerd.engine.state.waits import NEXT_SLICE
from brokerd_protocol import errors, system
from brokerd_protocol import operations as ops

PIECE = 400  # the most intents in a piece
_PIECE_SIZE = 2 * 1024 * 1024  # a piece ends once it has this many bytes


def store(engine: Engine, tx: Transaction, op: ops.Prepare) -> Prepared:
    """Move the intents and locks to a stored transaction that no one owns, and leave `tx` empty.

    A large one is written a piece at a time, and this raises Wait after each.
    """
    is_large = tx.is_large  # as the caller saw it, since joining sends may make it small
    if (summary := tx.summary) is None:
        join_sends(tx)
        summary = tx.summary = Summary(engine.new_transient_id())
    if is_large or tx.overlay.sent_size > _PIECE_SIZE:
        _add_piece(engine, tx, summary)
        if summary.position < len(tx.intents):
            raise engine.waits.watch(tx, NEXT_SLICE)
    else:
        _summarise(summary, tx.intents)
    if tx.database.dropped:
        raise errors.UnknownDatabase(f"The {tx.database} was dropped.")
    summary.services.add(tx.database.services[system.NOTIFICATION_SERVICE])
    for service in summary.services:
        engine.catalog.revive(service)
    entry = Prepared(
        id=summary.prepared_id,
        marker=op.marker,
        table=op.table,
        database_id=tx.database.id,
        prepared_at=engine.now,
        service_ids=tuple(sorted(service.id for service in summary.services)),
        content=stored.write_prepared([] if summary.pieces else tx.intents, tx.locks),
        place=op.place,
        server=tuple(op.server or ()),
    )
    entry.summary, entry.client, summary.position = summary, tx.client, 0
    entry.tx = detach(engine, tx)
    engine.catalog.add(entry)
    engine.changes.open.payload_size += len(entry.content)
    order.take_turn(engine, entry)
    return entry


def detach(engine: Engine, tx: Transaction) -> Transaction:
    """A transaction with no owner takes over all that `tx` holds."""
    held = Transaction(tx.database, login=tx.login)
    held.intents, held.overlay, held.locks = tx.intents, tx.overlay, tx.locks
    held.pending, held.locked_at = tx.pending, tx.locked_at
    engine.locks.holders.update(dict.fromkeys(held.locks, held))
    engine.reset(tx)
    return held


def discard_pieces(engine: Engine, summary: Summary) -> None:
    while summary.pieces:
        engine.catalog.remove(summary.pieces.pop())


def restore_prepared(engine: Engine) -> None:
    """The first step of a start, so that nothing else can take what these transactions hold."""
    entries = sorted(engine.catalog.by_id.values(), key=lambda entry: entry.id)
    found = [entry for entry in entries if isinstance(entry, Prepared)]
    summaries = {entry.id: Summary(entry.id) for entry in found}
    for piece in entries:
        if isinstance(piece, Piece) and piece.prepared_id in summaries:
            summaries[piece.prepared_id].pieces.append(piece)
        elif isinstance(piece, Piece):
            engine.catalog.remove(piece)
    for entry in sorted(found, key=lambda entry: (not entry.turn, entry.turn)):
        _load(engine, entry, summaries[entry.id])
        order.take_turn(engine, entry)
    engine.prepared.update((entry.marker, entry) for entry in found if not entry.barrier)
    for entry in sorted(found, key=lambda entry: entry.barrier):
        if entry.barrier:
            start_applying(engine, entry)


def start_applying(engine: Engine, entry: Prepared) -> Remainder:
    order.guard_targets(engine, entry)
    engine.applying.append(entry)
    engine.remainders.append(remainder := Remainder(entry.tx, entry))
    return remainder


def _load(engine: Engine, entry: Prepared, summary: Summary) -> None:
    held = entry.tx = Transaction(engine.catalog.need(Database, entry.database_id))
    entry.summary, held.locked_at = summary, entry.prepared_at
    intents, locks = stored.read_prepared(engine, entry.content)
    for piece in summary.pieces:
        intents += stored.read_prepared(engine, piece.content)[0]
        piece.content = b""
    for intent in intents:
        held.intend(intent)
    summary.messages = summary.pieces[0].offset if summary.pieces else 0
    order.summarise(summary, intents)
    for key in locks:
        engine.locks.acquire(held, key)
        if isinstance(key, bytes) and (group := engine.cache.group(key)) is not None:
            engine.ready.relist(group)


def _add_piece(engine: Engine, tx: Transaction, summary: Summary) -> None:
    some, size = [], 0
    for intent in tx.intents[summary.position : summary.position + PIECE]:
        some.append(intent)
        if isinstance(intent, Send | Bury):
            size += intent.run.size
        elif isinstance(intent, SetState):
            size += len(intent.value or b"")
        if size >= _PIECE_SIZE:
            break
    piece = Piece(
        id=engine.new_transient_id(),
        prepared_id=summary.prepared_id,
        count=len(some),
        offset=summary.messages,
        content=stored.write_prepared(some, []),
    )
    engine.catalog.add(piece)
    piece.stored_in = engine.changes.open.number
    engine.changes.open.payload_size += len(piece.content)
    _free_written_content(engine, summary)
    summary.pieces.append(piece)
    summary.position += len(some)
    _summarise(summary, some)


def _free_written_content(engine: Engine, summary: Summary) -> None:
    """Only a start reads a piece's content, so memory need not keep what the store has."""
    for piece in reversed(summary.pieces):
        if not piece.content:
            break
        if piece.stored_in <= engine.changes.folded:
            piece.content = b""


def _summarise(summary: Summary, some: list[Intent]) -> None:
    order.summarise(summary, some)
    for intent in some:
        if isinstance(intent, SetState):
            summary.services.add(intent.group.service)
        elif not isinstance(intent, ClaimKey):
            summary.services.add(intent.endpoint.service)

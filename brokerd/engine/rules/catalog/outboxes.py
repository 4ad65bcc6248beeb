"""The daemon's side of an outbox table: one receipt, whose lock lets one relay work at a time."""

from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import check_transaction_size
from brokerd.engine.rules.catalog.definitions import define, exists, update
from brokerd.engine.rules.dialogs import groups
from brokerd.engine.state.entities import RECEIPT, Group
from brokerd.engine.state.entries import OutboxReport, OutboxTable
from brokerd.engine.state.transaction import SetState, Transaction
from brokerd.engine.state.users import ADMIN
from brokerd_protocol import errors, system
from brokerd_protocol import operations as ops

_MAX_RECEIPT = 2 * 1024 * 1024
_MOST_OUTBOXES = 1000
_MAX_TEXT = 500


def register_outbox(engine: Engine, tx: Transaction, op: ops.RegisterOutbox) -> None:
    owner = None if op.owner is None or op.owner == ADMIN else engine.users.need(op.owner)
    if not exists(engine, tx.database.outboxes, op.name, {}):
        if len(tx.database.outboxes) >= _MOST_OUTBOXES:
            raise errors.InvalidArgument(
                f"The {tx.database} has {_MOST_OUTBOXES} outboxes, its limit. Remove those that "
                "are gone with `brokerd outbox forget`."
            )
        define(engine, tx.database, OutboxTable(name=op.name))
    if op.owner is not None:
        update(engine, tx.database.outboxes[op.name], {"owner_id": owner.id if owner else 0})


def drop_outbox(engine: Engine, tx: Transaction, op: ops.DropOutbox) -> None:
    groups.store_state(engine, _lock_receipt(engine, tx, op.name), None)
    engine.catalog.remove(tx.database.outboxes[op.name])


def get_receipt(engine: Engine, tx: Transaction, op: ops.GetReceipt) -> bytes | None:
    return groups.state_of(engine, tx, _lock_receipt(engine, tx, op.name))


def set_receipt(engine: Engine, tx: Transaction, op: ops.SetReceipt) -> None:
    if len(op.value) > _MAX_RECEIPT:
        raise errors.InvalidArgument(f"A receipt has at most {_MAX_RECEIPT} bytes.")
    check_transaction_size(engine, tx)  # first, so that a batch which fills it gets its receipt
    tx.intend(SetState(_lock_receipt(engine, tx, op.name), op.value))


def report_outbox(engine: Engine, tx: Transaction, op: ops.ReportOutbox) -> None:
    outbox, error = tx.database.outboxes.need(op.name), op.error and op.error[:_MAX_TEXT]
    outbox.report = OutboxReport(engine.now, op.pending, op.refused, op.oldest_age, error)
    if outbox.place != op.place[:_MAX_TEXT]:
        update(engine, outbox, {"place": op.place[:_MAX_TEXT]})


def _lock_receipt(engine: Engine, tx: Transaction, name: str) -> Group:
    outbox = tx.database.outboxes.need(name)
    service = tx.database.services[system.NOTIFICATION_SERVICE]
    group = groups.unchecked_named(engine, service, f"receipt of {outbox}", RECEIPT)
    groups.lock(engine, tx, group)
    return group

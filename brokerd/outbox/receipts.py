"""The daemon's record of an outbox's last batch, which the table must apply before the next."""

from typing import NamedTuple

from brokerd_client.internal import InternalTransaction, drive
from brokerd_protocol import values


class Receipt(NamedTuple):
    id: str
    predecessor: str | None
    #: Each row's id and token, and why it was refused if it was.
    rows: list[tuple[int, str, str | None]]


def lock(tx: InternalTransaction, identity: str) -> Receipt | None:
    """It waits while another relay has the lock."""
    packed = drive(tx.ask({"op": "get_receipt", "name": identity}))
    return None if packed is None else Receipt(*values.unpack(packed))


def replace(tx: InternalTransaction, identity: str, receipt: Receipt) -> None:
    packed = values.pack(tuple(receipt))
    tx.defer({"op": "set_receipt", "name": identity, "value": packed}, len(packed))

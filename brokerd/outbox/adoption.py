"""Lets an outbox go on in a database that has replaced its first one."""

import uuid
from contextlib import suppress

from brokerd.outbox import receipts
from brokerd.outbox.relay import Stopped
from brokerd.outbox.tables import Table
from brokerd_client import Broker, UnknownObject
from brokerd_client.internal import drive, transaction


def adopt_moved(broker: Broker, table: Table, identity: str, force: bool) -> None:
    with transaction(broker) as tx:
        last, is_known = None, False
        with suppress(UnknownObject):
            last, is_known = receipts.lock(tx, identity), True
        applied = table.state().receipt
        if not force and applied not in ((None,) if last is None else (last.id, last.predecessor)):
            raise Stopped(
                "The outbox and the daemon disagree on the last batch, so one was restored. An "
                "older outbox repeats messages, and an older daemon has lost some. Add --force to "
                "accept that."
            )
        if last is not None and last.rows and applied != last.id:
            table.apply(identity, last._replace(predecessor=applied))
        if not is_known:
            table.continue_here(None)
            return
        # A receipt that only this table has stops any relay of the original.
        fresh = receipts.Receipt(str(uuid.uuid4()), str(uuid.uuid4()), [])
        receipts.replace(tx, identity, fresh)
        drive(tx.commit())
        table.continue_here(fresh.id)

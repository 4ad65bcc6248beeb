"""Posts an outbox's rows without a relay, for tests."""

from brokerd_client._core.messaging import InternalTransaction
from brokerd_client._outbox.libraries import library_of
from brokerd_client._outbox.rows import Row, largest_row, post_row
from brokerd_client._transport.connection import ConnectionPool
from brokerd_client._transport.steps import Steps
from brokerd_protocol import errors


def drain(pool: ConnectionPool, connection: object) -> Steps[int]:
    sql = library_of(connection)
    if sql.is_async and not pool.is_async:
        raise errors.InvalidArgument(
            "An async SQL connection needs the async client. With SQLAlchemy, you can also "
            "`await session.run_sync(broker.drain_outbox)`."
        )
    if (yield from sql.run("SELECT 1 FROM brokerd_outbox_state WHERE identity IS NOT NULL")):
        raise errors.InvalidArgument(
            "A relay has run on this outbox, so draining it could send a message twice. "
            "Use `brokerd outbox run`, or give your tests a database of their own."
        )
    query = (yield from sql.dialect()).batch(largest_row(pool.limits))
    count = 0
    while rows := (yield from sql.run(query)):
        for row in map(Row._make, rows):
            try:
                with InternalTransaction(pool) as tx:
                    post_row(tx, row)
                    yield from tx.commit()
            except errors.BrokerError as error:
                error.add_note(f"The message is row {row.id} of brokerd_outbox.")
                raise
            yield from sql.run(f"DELETE FROM brokerd_outbox WHERE id = {row.id}")
        count += len(rows)
    return count

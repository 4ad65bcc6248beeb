"""Calls that run in a transaction of their own, which the user never sees."""

from contextlib import suppress
from typing import Any

from brokerd_client._core.arguments import without_none
from brokerd_client._core.messaging import InternalTransaction
from brokerd_client._transport.connection import ConnectionPool
from brokerd_client._transport.steps import Steps
from brokerd_protocol import errors
from brokerd_protocol.framing import Frame

#: A dropped object is gone at once, so the caller waits at most this long for its data to go.
DROP_TIMEOUT = 2.0


class Client:
    def __init__(self, pool: ConnectionPool) -> None:
        self.pool = pool

    def ask(self, op: Frame) -> Steps[Any]:
        """Run an operation that needs no commit, and return its result."""
        with InternalTransaction(self.pool) as tx:
            return (yield from tx.ask(op))

    def define(self, op: str, /, **fields: object) -> Steps[None]:
        """Run and commit one operation."""
        with InternalTransaction(self.pool) as tx:
            tx.defer(without_none(**fields) | {"op": op})
            yield from tx.commit()

    def sweep(
        self, op: str, timeout: float | None = None, /, **fields: object
    ) -> Steps[dict[str, int] | None]:
        """As `define`, and wait for the daemon's sweep of the dialogs that this affects."""
        with InternalTransaction(self.pool) as tx:
            tx.defer(without_none(**fields) | {"op": op})
            wait = {"op": "await_sweep", "timeout": timeout}
            counts: dict[str, int] | None = yield from tx.commit(wait)
            return counts

    def end_request(self, tx: InternalTransaction, receive: Frame) -> Steps[None]:
        """End a request's dialog. If that fails, the reply still counts and the dialog expires."""
        end = {"op": "end", "dialog": receive["dialog"]}
        with suppress(errors.BrokerError):
            try:
                tx.defer(end)
                yield from tx.commit()
            except errors.ConnectionLost:
                with InternalTransaction(self.pool) as again:
                    yield from again.ask(receive)
                    again.defer(end)
                    yield from again.commit()

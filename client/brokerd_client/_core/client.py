"""Calls that run in a transaction of their own, which the user never sees."""

from collections.abc import Callable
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
_PROGRESS_EVERY = 0.25

#: Takes the part of the work that is done, from 0 to 1.
Progress = Callable[[float], object]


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

    def sweep_with_progress(
        self, op: str, progress: Progress, /, **fields: object
    ) -> Steps[dict[str, Any] | None]:
        with InternalTransaction(self.pool) as tx:
            tx.defer(without_none(**fields) | {"op": op})
            wait = {"op": "await_sweep", "timeout": _PROGRESS_EVERY, "_progress": True}
            counts: dict[str, Any] | None = yield from tx.commit(wait.copy())
            try:
                while counts is not None and "progress" in counts:
                    progress(counts["progress"])
                    counts = yield from tx.ask(wait.copy())
                if counts is None:  # a released daemon reports no progress
                    counts = yield from tx.ask({"op": "await_sweep"})
            except errors.ConnectionLost:
                counts = yield from self.ask({"op": "await_sweep"})
            progress(1.0)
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

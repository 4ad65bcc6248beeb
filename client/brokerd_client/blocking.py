"""The blocking client."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Self

from brokerd_client._api.broker import BrokerCalls
from brokerd_client._api.calls import Blocking
from brokerd_client._api.transaction import TransactionCalls, core_of
from brokerd_client._core.arguments import Time, seconds
from brokerd_client._transport.blocking import BlockingPool, drive


def connect(
    url: str | None = None, *, database: str | None = None, reconnect_timeout: Time = 30
) -> "Broker":
    """Connect to `url`, else to BROKERD_URL, else to the daemon of the user's data directory."""
    return Broker(url, database, reconnect_timeout)


class Transaction(TransactionCalls, Blocking):
    """Commits when its `with` block ends, and rolls back on an exception. For one thread."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if not self._core.is_inherited:  # a forked child may be leaving its parent's block
                drive(self._core.leave(error))
        except BaseException:  # a signal's exception may have come before the steps began
            drive(self._core.rollback(None))
            raise

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """A block that an exception undoes, leaving the transaction and its locks."""
        savepoint = drive(self._core.enter_both_savepoints())
        try:
            yield
        except BaseException:
            if not self._core.is_inherited:
                drive(self._core.leave_savepoint(savepoint, failed=True))
            raise
        drive(self._core.leave_savepoint(savepoint, failed=False))


class Broker(BrokerCalls, Blocking):
    """Safe across threads and forks: it keeps a connection for each concurrent transaction."""

    def __init__(self, url: str | None, database: str | None, reconnect_timeout: Time) -> None:
        timeout = seconds("reconnect_timeout", reconnect_timeout) or 0.0
        self._pool = BlockingPool(url, database, timeout)
        super().__init__(self._pool)

    @property
    def is_closed(self) -> bool:
        return self._pool.is_closed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def transaction(self, *, key: str | None = None, share_with: object = None) -> Transaction:
        """With a `key` that was committed in the last 24 hours, it raises AlreadyCommitted."""
        tx = Transaction(self, key)
        if share_with is not None:
            drive(core_of(tx).share(share_with))
        return tx

    def close(self) -> None:
        """Roll back whatever is open, in any thread, and disconnect."""
        self._pool.close()

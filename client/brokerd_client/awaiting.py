"""The asynchronous client."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import TracebackType
from typing import Self

from brokerd_client._api.broker import BrokerCalls
from brokerd_client._api.calls import Awaiting
from brokerd_client._api.transaction import TransactionCalls, core_of
from brokerd_client._core.arguments import Time, seconds
from brokerd_client._transport.awaiting import AsyncConnection, AsyncPool, drive


async def connect_async(
    url: str | None = None, *, database: str | None = None, reconnect_timeout: Time = 30
) -> "AsyncBroker":
    """As `connect`. The broker belongs to the running event loop."""
    connection = AsyncConnection(url, database)
    await connection.connect(patience=seconds("reconnect_timeout", reconnect_timeout) or 0)
    return AsyncBroker(connection, reconnect_timeout)


class AsyncTransaction(TransactionCalls, Awaiting):
    """Cancelling a call rolls the transaction back; a commit that has begun runs to its end."""

    async def __aenter__(self) -> Self:
        if self._core.to_share is not None:
            await drive(self._core.share(self._core.to_share))
        return self

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await drive(self._core.leave(error))

    @asynccontextmanager
    async def savepoint(self) -> AsyncIterator[None]:
        """A block that an exception undoes, leaving the transaction and its locks."""
        savepoint = await drive(self._core.enter_both_savepoints())
        try:
            yield
        except BaseException:
            await drive(self._core.leave_savepoint(savepoint, failed=True))
            raise
        await drive(self._core.leave_savepoint(savepoint, failed=False))


class AsyncBroker(BrokerCalls, Awaiting):
    def __init__(self, connection: AsyncConnection, reconnect_timeout: Time) -> None:
        self._pool = AsyncPool(connection, seconds("reconnect_timeout", reconnect_timeout) or 0.0)
        super().__init__(self._pool)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()

    def transaction(self, *, key: str | None = None, share_with: object = None) -> AsyncTransaction:
        """With a `key` that was committed in the last 24 hours, it raises AlreadyCommitted."""
        tx = AsyncTransaction(self, key)
        if share_with is not None:
            core_of(tx).share_later(share_with)
        return tx

    async def close(self) -> None:
        """Finish the commits whose callers were cancelled, roll back the rest, and disconnect."""
        await self._pool.close()

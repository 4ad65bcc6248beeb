"""The asynchronous client. Its concurrent transactions share one connection."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import TracebackType
from typing import Any, Self

from brokerd_client._api.broker import BrokerCalls
from brokerd_client._api.calls import Awaiting
from brokerd_client._core.arguments import Time
from brokerd_client._shared_commit.transaction import Sharing
from brokerd_client._transport.awaiting import _AsyncLine, _drive
from brokerd_client._transport.connection import Line


async def connect_async(
    url: str | None = None, *, database: str | None = None, reconnect_timeout: Time = 30
) -> "AsyncBroker":
    """As `connect`. The broker belongs to the running event loop."""
    line = _AsyncLine(url, database)
    await line.connect()
    return AsyncBroker(line, reconnect_timeout)


class AsyncTransaction(Sharing, Awaiting):
    """Cancelling a call rolls the transaction back; a commit that has begun runs to its end."""

    _drive = staticmethod(_drive)
    _to_share: Any = None

    async def __aenter__(self) -> Self:
        if self._to_share is not None:
            connection, self._to_share, self._refusal = self._to_share, None, None
            await _drive(self._share(connection))
        return self

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await _drive(self._leave(error))

    @asynccontextmanager
    async def savepoint(self) -> AsyncIterator[None]:
        """A block that an exception undoes, leaving the transaction and its locks."""
        savepoint = await _drive(self._enter_both_savepoints())
        try:
            yield
        except BaseException:
            await _drive(self._leave_savepoint(savepoint, failed=True))
            raise
        await _drive(self._leave_savepoint(savepoint, failed=False))


class AsyncBroker(BrokerCalls, Awaiting):
    _drive = staticmethod(_drive)

    def __init__(self, line: _AsyncLine, reconnect_timeout: Time) -> None:
        super().__init__(line, reconnect_timeout)
        self._line = line

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()

    def transaction(self, *, key: str | None = None, share_with: Any = None) -> AsyncTransaction:
        """With a `key` that was committed in the last 24 hours, it raises AlreadyCommitted."""
        tx = AsyncTransaction(self, key)
        if share_with is not None:
            tx._to_share, tx._refusal = share_with, "With 'share_with', use `async with`."
        return tx

    async def close(self) -> None:
        """See through the commits whose callers were cancelled, roll back the rest, and leave."""
        line = self._line
        if line.commits_to_finish:
            await asyncio.wait(line.commits_to_finish, timeout=self.reconnect_timeout)
        line.flush()
        line.close()
        await asyncio.sleep(0)  # for the transport to close

    def _whereabouts(self) -> tuple[str | None, str | None]:
        return self._line._url, self._line._database

    def _borrow(self) -> Line:
        return self._line

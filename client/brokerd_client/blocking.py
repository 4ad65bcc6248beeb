"""The blocking client. A transaction borrows a connection, and its thread does the reading."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Self

from brokerd_client._api.broker import BrokerCalls
from brokerd_client._api.calls import Blocking
from brokerd_client._core.arguments import Time
from brokerd_client._shared_commit.transaction import Sharing
from brokerd_client._transport.blocking import _BlockingLine, _drive
from brokerd_client._transport.connection import Line


def connect(
    url: str | None = None, *, database: str | None = None, reconnect_timeout: Time = 30
) -> "Broker":
    """Connect to `url`, else to BROKERD_URL, else to the daemon of the user's data directory."""
    return Broker(url, database, reconnect_timeout)


class Transaction(Sharing, Blocking):
    """Commits when its `with` block ends, and rolls back on an exception. For one thread."""

    _drive = staticmethod(_drive)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        _drive(self._leave(error))

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """A block that an exception undoes, leaving the transaction and its locks."""
        savepoint = _drive(self._enter_both_savepoints())
        try:
            yield
        except BaseException:
            _drive(self._leave_savepoint(savepoint, failed=True))
            raise
        _drive(self._leave_savepoint(savepoint, failed=False))


class Broker(BrokerCalls, Blocking):
    """Safe across threads and forks: it keeps a connection for each concurrent transaction."""

    _drive = staticmethod(_drive)

    def __init__(self, url: str | None, database: str | None, reconnect_timeout: Time) -> None:
        self._url, self._database = url, database
        self.is_closed = False
        self._start_pool()
        line = self._borrow()
        line.connect()
        super().__init__(line, reconnect_timeout)
        self._give_back(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def transaction(self, *, key: str | None = None, share_with: Any = None) -> Transaction:
        """With a `key` that was committed in the last 24 hours, it raises AlreadyCommitted."""
        tx = Transaction(self, key)
        if share_with is not None:
            _drive(tx._share(share_with))
        return tx

    def close(self) -> None:
        """Roll back whatever is open, in any thread, and disconnect."""
        self.is_closed = True
        if self._process == os.getpid():
            for line in self._lines.copy():
                line.close()
        self._idle.clear()

    def _whereabouts(self) -> tuple[str | None, str | None]:
        return self._url, self._database

    def _start_pool(self) -> None:
        self._process = os.getpid()
        self._idle: list[_BlockingLine] = []
        # Weak, so that a forgotten transaction loses its connection and with it its locks.
        self._lines: weakref.WeakSet[_BlockingLine] = weakref.WeakSet()

    def _borrow(self) -> _BlockingLine:
        if self._process != os.getpid():
            self._start_pool()
        try:
            return self._idle.pop()
        except IndexError:
            line = _BlockingLine(self._url, self._database)
            self._lines.add(line)
            line.is_closed = self.is_closed
            return line

    def _give_back(self, line: Line) -> None:
        super()._give_back(line)
        assert isinstance(line, _BlockingLine)
        self._idle.append(line)

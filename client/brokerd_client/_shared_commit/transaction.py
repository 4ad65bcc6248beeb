"""A transaction that commits together with one in the user's SQL database.

The order is: a marker in the SQL transaction; the daemon's side prepared; the SQL commit, which
decides; the marker read back; the daemon's side settled; the SQL library's commit hooks.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from brokerd_client._core.messaging import MessagingTransaction
from brokerd_client._core.state import Savepoint, describe
from brokerd_client._shared_commit.adapters import adapt_idle
from brokerd_client._shared_commit.commit import SharedCommit
from brokerd_client._shared_commit.reconciliation import SharingClient
from brokerd_client._transport.steps import Steps, Uninterrupted
from brokerd_client._values import Unchecked
from brokerd_protocol import errors
from brokerd_protocol.framing import Frame

R = TypeVar("R")


class SharedTransaction(MessagingTransaction):
    """A user's transaction. Until `share` is called, it behaves as its base class does."""

    def __init__(self, client: SharingClient, key: Unchecked) -> None:
        super().__init__(client.pool, key, names_calls=True)
        self._client = client
        self.connection: object = None  # the user's SQL connection
        self.to_share: object = None  # that connection, until `async with` begins the block
        self.shared: SharedCommit | None = None  # while the SQL transaction is open
        self._will_write = False

    def share_later(self, connection: object) -> None:
        self.to_share, self._refusal = connection, "With 'share_with', use `async with`."

    def share(self, connection: object, will_write: bool = False) -> Steps[None]:
        if self.to_share is not None:
            self.to_share = self._refusal = None
        sql = adapt_idle(connection, self.pool.is_async)
        shared = SharedCommit(self._client, sql, (yield from self._client.open_table(sql)))
        self.connection, self.shared, self._will_write = connection, shared, will_write
        try:
            yield from shared.begin(will_write)
        except BaseException:
            yield from self.roll_back_sql()
            raise

    def counted(self, change: Callable[[], R]) -> Steps[R]:
        """Make a deferred call, and count it on the SQL side."""
        assert self.shared is not None
        counter = self.shared.counter()
        result = change()
        yield from self._count(self.shared, counter)
        return result

    def ask(self, op: Frame) -> Steps[Any]:
        if self.shared is None or op["op"] not in ("receive", "tsql", "withdraw"):
            return super().ask(op)
        return self._ask_counted(self.shared, op)

    def _ask_counted(self, shared: SharedCommit, op: Frame) -> Steps[Any]:
        counter = shared.counter()
        result = yield from super().ask(op)
        if result:  # an empty receive has changed nothing
            yield from self._count(shared, counter)
        return result

    def _count(self, shared: SharedCommit, counter: str | None) -> Steps[None]:
        try:
            yield from shared.count(counter)
        except BaseException:  # a signal or a cancellation: the call has acted, but will raise
            self.finish("A call was interrupted, which ended the transaction.", cancel=True)
            raise

    def commit(self, then: Frame | None = None, prepare: Frame | None = None) -> Steps[Any]:
        if self.connection is None:
            return super().commit(then, prepare)
        return self._commit_both(then)

    def rollback(self, reason: str | None) -> Steps[None]:
        yield from self._roll_back_sql_if_possible()
        yield from super().rollback(reason)

    def leave(self, error: BaseException | None) -> Steps[None]:
        return super().leave(error) if self.shared is None else self._leave_both(error)

    def enter_both_savepoints(self) -> Steps[Savepoint]:
        self.check_open()
        if (shared := self.shared) is not None:
            yield from shared.sql.enter_savepoint()
        savepoint = self.enter_savepoint()
        if shared is not None:
            savepoint.shared, savepoint.counted_calls = shared, shared.calls
        return savepoint

    def leave_savepoint(self, savepoint: Savepoint, failed: bool) -> Steps[None]:
        shared, undo = self.shared, True
        calls = savepoint.counted_calls if savepoint.shared is shared else None
        if shared is not None and not failed:
            try:
                yield from shared.sql.flush()
            except Exception:
                yield from self._leave_sql_savepoint(calls, undo=True)
                yield from super().leave_savepoint(savepoint, failed=True)
                raise
        try:
            yield from super().leave_savepoint(savepoint, failed)
            undo = failed
        finally:
            if undo:
                self.ended = savepoint.ended
            yield from self._leave_sql_savepoint(calls, undo)

    def _leave_sql_savepoint(self, calls_before: int | None, undo: bool) -> Steps[None]:
        if self.shared is None or calls_before is None:
            return
        if undo:
            self.shared.calls = calls_before
        try:
            yield from self.shared.sql.leave_savepoint(undo)
        except Exception as error:  # the two sides no longer agree on what was done
            yield from self._roll_back_sql_if_possible()
            self.finish(f"A SQL savepoint failed, which ended the transaction: {error}", True)
            raise

    def _leave_both(self, error: BaseException | None) -> Steps[None]:
        try:
            yield from super().leave(error)
        finally:
            yield from self.roll_back_sql()

    def _roll_back_sql_if_possible(self) -> Steps[None]:
        """Inside a nested block of the SQL library, the rollback waits for our block's end."""
        if self.shared is not None and self.shared.sql.can_end():
            yield from self.roll_back_sql()

    def roll_back_sql(self) -> Steps[None]:
        shared, self.shared = self.shared, None
        if shared is not None:
            yield from shared.roll_back()

    def _commit_both(self, then: Frame | None) -> Steps[Any]:
        try:
            self.check_open()
        except errors.TransactionClosed as error:
            yield from self.rollback(str(error))
            raise
        assert self.shared is not None
        yield Uninterrupted(self._run_protocol(self.shared))
        if then is None:
            return None
        self._reopen()
        try:
            yield from self.share(self.connection, self._will_write)
            return (yield from super().ask(then))  # no savepoint can be open around it
        except errors.BrokerError as error:
            error.committed = True
            raise

    def _run_protocol(self, shared: SharedCommit) -> Steps[None]:
        try:
            prepare = yield from shared.mark()
        except BaseException as error:
            yield from self.rollback(describe(error))
            raise
        try:
            yield from super().commit(None, prepare)
        except BaseException as error:
            yield from self.rollback(describe(error))
            if isinstance(error, errors.CommitUnknown):
                yield from shared.cancel(is_daemon_away=True)
                raise errors.ConnectionLost(f"Nothing was committed. {error}") from None
            if not isinstance(error, errors.BrokerError):  # such as Ctrl-C
                yield from shared.cancel(is_daemon_away=False)
            raise
        self.shared = None
        try:
            yield from shared.finish()
        except BaseException:
            yield from shared.clean_up()
            raise

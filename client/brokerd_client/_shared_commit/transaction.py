"""A transaction that commits together with one in the user's SQL database.

The order is: a marker in the SQL transaction; the daemon's side prepared; the SQL commit, which
decides; the marker read back; the daemon's side settled; the SQL library's commit hooks.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from brokerd_client._api.calls import Awaiting
from brokerd_client._api.transaction import Verbs
from brokerd_client._shared_commit.commit import SharedCommit, Sharer, adapt_idle
from brokerd_client._transport.requester import Pending
from brokerd_client._transport.steps import Steps, Uninterrupted
from brokerd_protocol import errors

R = TypeVar("R")


class Sharing(Verbs):
    #: The SQL connection that this transaction shares its commit with, if any.
    connection: Any = None
    _shared: SharedCommit | None = None  # while its SQL transaction is open

    def _share(self, connection: Any, will_write: bool = False) -> Steps[None]:
        sql, broker = adapt_idle(connection, isinstance(self, Awaiting)), cast(Sharer, self._owner)
        shared = SharedCommit(broker, sql, (yield from broker._housekeeping.attend(broker, sql)))
        self.connection, self._shared, self._will_write = connection, shared, will_write
        self._calls_before: dict[int, int] = {}  # the count at each open savepoint, by its number
        try:
            yield from shared.begin(will_write)
        except BaseException:
            yield from self._drop_sql()
            raise

    def _counted(self, change: Callable[[], R]) -> Steps[R]:
        """A deferred call of a shared transaction."""
        assert self._shared is not None
        counter = self._shared.counter()
        result = change()
        yield from self._count(self._shared, counter)
        return result

    def _ask(self, op: dict[str, Any]) -> Steps[Any]:
        if self._shared is None or op["op"] not in ("receive", "tsql"):
            return super()._ask(op)
        return self._ask_counted(self._shared, op)

    def _ask_counted(self, shared: SharedCommit, op: dict[str, Any]) -> Steps[Any]:
        counter = shared.counter()
        result = yield from super()._ask(op)
        if result:  # an empty receive has changed nothing
            yield from self._count(shared, counter)
        return result

    def _count(self, shared: SharedCommit, counter: str | None) -> Steps[None]:
        try:
            yield from shared.count(counter)
        except BaseException:  # a cancellation: the call has acted, and its caller will not know
            self._end("A call was cancelled, which ended the transaction.", cancel=True)
            raise

    def _commit(self, then: dict[str, Any] | None = None, how: Any = None) -> Steps[Any]:
        if self.connection is None:
            return super()._commit(then, how)
        return self._commit_both(then)

    def _rollback(self, reason: str | None) -> Steps[None]:
        yield from self._drop_sql_if_possible()
        yield from super()._rollback(reason)

    def _leave(self, error: BaseException | None) -> Steps[None]:
        return super()._leave(error) if self._shared is None else self._leave_both(error)

    def _enter_both_savepoints(self) -> Steps[Pending]:
        self._check_open()
        if (shared := self._shared) is not None:
            yield from shared.sql.enter_savepoint()
        savepoint = self._enter_savepoint()
        savepoint.ended_before = set(self._ended or ())
        if shared is not None:
            self._calls_before[savepoint.number] = shared.calls
        return savepoint

    def _leave_savepoint(self, savepoint: Pending, failed: bool) -> Steps[None]:
        shared, undo = self._shared, True
        calls = None if shared is None else self._calls_before.pop(savepoint.number, None)
        if shared is not None and not failed:
            try:
                yield from shared.sql.flush()
            except Exception:
                yield from self._leave_sql_savepoint(calls, undo=True)
                yield from super()._leave_savepoint(savepoint, failed=True)
                raise
        try:
            yield from super()._leave_savepoint(savepoint, failed)
            undo = failed
        finally:
            if undo:
                self._ended = savepoint.ended_before
            yield from self._leave_sql_savepoint(calls, undo)

    def _leave_sql_savepoint(self, calls_before: int | None, undo: bool) -> Steps[None]:
        if self._shared is None or calls_before is None:
            return
        if undo:
            self._shared.calls = calls_before
        try:
            yield from self._shared.sql.leave_savepoint(undo)
        except Exception as error:  # the two sides no longer agree on what was done
            yield from self._drop_sql_if_possible()
            self._end(f"A SQL savepoint failed, which ended the transaction: {error}", True)
            raise

    def _leave_both(self, error: BaseException | None) -> Steps[None]:
        try:
            yield from super()._leave(error)
        finally:
            yield from self._drop_sql()

    def _drop_sql_if_possible(self) -> Steps[None]:
        """Inside a nested block of the SQL library, it is left to the end of our own."""
        if self._shared is not None and self._shared.sql.can_end():
            yield from self._drop_sql()

    def _drop_sql(self) -> Steps[None]:
        shared, self._shared = self._shared, None
        if shared is not None:
            yield from shared.roll_back()

    def _commit_both(self, then: dict[str, Any] | None) -> Steps[Any]:
        try:
            self._check_open()
        except errors.TransactionClosed as error:
            yield from self._rollback(str(error))
            raise
        assert self._shared is not None
        yield Uninterrupted(self._run_protocol(self._shared))
        if then is None:
            return None
        self._reopen()
        try:
            yield from self._share(self.connection, self._will_write)
            return (yield from super()._ask(then))  # no savepoint can be open around it
        except errors.BrokerError as error:
            error.committed = True
            raise

    def _run_protocol(self, shared: SharedCommit) -> Steps[None]:
        try:
            prepare = yield from shared.mark()
        except Exception as error:
            yield from self._rollback(f"{type(error).__name__}: {error}")
            raise
        try:
            yield from super()._commit(None, prepare)
        except BaseException as error:
            yield from self._drop_sql()
            if isinstance(error, errors.CommitUnknown):
                shared.cancel()
                raise errors.ConnectionLost(f"Nothing was committed. {error}") from None
            if not isinstance(error, errors.BrokerError):  # such as Ctrl-C
                shared.cancel()
            raise
        self._shared = None
        yield from shared.finish()

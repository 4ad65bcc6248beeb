"""The one way to run an operation, for clients, T-SQL and whatever else asks.

Every caller gets the same checks, waits, time-outs and handling of faults.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from brokerd.engine import operations
from brokerd.engine.operations import HANDLER, OPERATIONS, Op
from brokerd.engine.state.entries import Database
from brokerd.engine.state.transaction import Take, Transaction
from brokerd.engine.state.users import User
from brokerd.engine.state.waits import Wait
from brokerd.runtime.runtime import Runtime
from brokerd.store import is_fatal
from brokerd_protocol import errors, values
from brokerd_protocol import operations as ops

log = logging.getLogger("brokerd")

T = TypeVar("T")
_Timed = ops.Receive | ops.NextGroup | ops.AwaitSweep

_TIMER_STEP = 0.002  # uvloop's timers have steps of a millisecond, and may fire one early
_READERS = {reader.cls: reader for reader in ops.READERS.values()}


def internal_error() -> errors.InternalError:
    """Logs the exception that is being handled. The caller must roll the transaction back."""
    log.exception("An operation failed unexpectedly")
    return errors.InternalError("The daemon met a fault, and rolled back. See its log.")


class LockTimeout(Exception):
    pass


class Executor:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.handlers: dict[type, Callable[[Transaction, Any], Awaitable[object]]] = {}

    def serve(
        self, kind: type[Op], handler: Callable[[Transaction, Op], Awaitable[object]]
    ) -> None:
        """Have a coroutine carry out an operation that does I/O, once it is authorised."""
        self.handlers[kind] = handler

    def authorize(self, tx: Transaction, op: ops.Operation) -> None:
        operations.authorize(self.runtime.engine, tx, op)

    def run_own(self, tx: Transaction, op: ops.Operation) -> object:
        """Within a step: an operation that the daemon decided on, and that cannot wait."""
        try:
            return OPERATIONS[type(op)].rule(self.runtime.engine, tx, op)
        except errors.BrokerError:
            raise
        except Exception as error:
            raise self.contain(error, op) from None

    def contain(self, error: Exception, op: ops.Operation | None = None) -> errors.BrokerError:
        """What an unexpected exception costs: its transaction, and perhaps the daemon."""
        if is_fatal(error) or (op is not None and OPERATIONS[type(op)].is_fatal):
            self.runtime.fail(error)
        if self.runtime.failure.done():
            raise error
        return internal_error()


class Caller:
    """Runs a transaction's operations, one at a time. A subclass says what `resume` does."""

    __slots__ = ("_builds_operations", "_deadline", "_handled", "_outcome", "executor", "tx")

    def __init__(self, executor: Executor, tx: Transaction, builds_operations: bool) -> None:
        """The protocol checks the fields of what it reads, and `run` those of what was built."""
        self.executor, self.tx, self._builds_operations = executor, tx, builds_operations
        self._deadline: asyncio.TimerHandle | None = None
        self._handled: ops.Operation | None = None  # the operation that a handler was given
        self._outcome: object = HANDLER  # that handler's result or error, once it has one

    def resume(self) -> None:
        """Within a step: call `run` again with the operation that raised Wait."""
        raise NotImplementedError

    @overload
    def run(self, op: ops.Receive, database: Database, user: User | None) -> list[Take]: ...
    @overload
    def run(self, op: ops.Operation, database: Database, user: User | None) -> object: ...

    def run(self, op: ops.Operation, database: Database, user: User | None) -> object:
        """Within a step. Returns the result, raises a BrokerError, or raises Wait."""
        if op is self._handled:
            return self._take_outcome()
        if self._builds_operations:
            _check_fields(op)
        tx, runtime = self.tx, self.executor.runtime
        tx.database, tx.user = database, user
        runtime.note_running((op, tx))
        try:
            result = operations.execute(runtime.engine, tx, op)
        except Wait:
            tx.waiter = self
            if isinstance(op, _Timed) and op.timeout and self._deadline is None:
                delay = op.timeout + _TIMER_STEP
                self._deadline = runtime.loop.call_later(delay, runtime.step, self._time_out, op)
            raise
        except errors.BrokerError:
            raise
        except Exception as error:
            raise self.executor.contain(error, op) from None
        if result is HANDLER:
            self._handled, self._outcome = op, HANDLER
            runtime.spawn(self._await_handler(op))
            raise Wait
        return result

    def stop_waiting(self) -> None:
        """The caller has its answer, or no longer wants one."""
        self._handled = None
        if self.tx.waiter is self:  # a client's transaction may also have T-SQL as a caller
            self.tx.waiter = None
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None

    async def call_handler(self, op: ops.Operation) -> object:
        return await self.executor.handlers[type(op)](self.tx, op)

    async def _await_handler(self, op: ops.Operation) -> None:
        runtime = self.executor.runtime
        try:
            outcome = await self.call_handler(op)
        except errors.BrokerError as error:
            outcome = error
        except Exception as error:
            try:
                outcome = self.executor.contain(error, op)
            except Exception:
                return  # the daemon is ending, and answers no one
        if op is self._handled:
            self._outcome = outcome
            runtime.step(self.resume)

    def _take_outcome(self) -> object:
        if (outcome := self._outcome) is HANDLER:
            raise Wait
        self._handled, self._outcome = None, HANDLER
        if isinstance(outcome, errors.BrokerError):
            raise outcome
        return outcome

    def _time_out(self, op: _Timed) -> None:
        op.timeout = 0
        self.executor.runtime.engine.waits.stop(self.tx)
        self.resume()


class AwaitingCaller(Caller):
    """For a coroutine of the daemon's own, which builds its operations instead of reading them."""

    def __init__(self, executor: Executor, tx: Transaction) -> None:
        super().__init__(executor, tx, builds_operations=True)
        self._waiting: tuple[Callable[[], object], asyncio.Future[Any]] | None = None

    async def atomically(self, attempt: Callable[[], T], patience: float | None = None) -> T:
        """Call `attempt`, which calls `run`, in one step; and again after each wait.

        Raises LockTimeout if it still waits for a lock after `patience` seconds.
        """
        runtime, timer = self.executor.runtime, None
        result: asyncio.Future[T] = runtime.loop.create_future()
        self._waiting = attempt, result
        try:
            runtime.call(self.resume)
            if patience is not None and self.tx.wanted is not None:
                timer = runtime.loop.call_later(patience, runtime.step, self._lose_patience)
            return await result
        finally:
            self._waiting = None
            self.stop_waiting()
            if timer is not None:
                timer.cancel()

    def _lose_patience(self) -> None:
        if self.tx.wanted is not None:
            self.interrupt(LockTimeout())

    def resume(self) -> None:
        if self._waiting is not None and not self._waiting[1].done():
            attempt, result = self._waiting
            try:
                result.set_result(attempt())
            except Wait:
                pass
            except errors.BrokerError as error:
                result.set_exception(error)
            except Exception as error:
                result.set_exception(self.executor.contain(error))

    def interrupt(self, error: BaseException) -> None:
        """Have an operation that waits raise `error` instead."""
        if self._waiting is not None and not self._waiting[1].done():
            self.executor.runtime.engine.waits.stop(self.tx)
            self._waiting[1].set_exception(error)


def _check_fields(op: ops.Operation) -> None:
    """Refuse an operation that was built here, and that could not have come over the wire."""
    if (reader := _READERS.get(type(op))) is None:
        return
    fields = {name: getattr(op, name) for name in reader.kinds}
    fields["op"] = None
    try:
        reader.quick(fields)
    except TypeError:
        reader.read(fields)  # which says what is wrong
    fields.pop("bodies", None)
    try:
        values.pack(fields)
    except OverflowError:
        raise errors.InvalidArgument("A number in the statement does not fit a bigint.") from None
    except UnicodeError:
        raise errors.InvalidArgument("A text in the statement has half a surrogate pair.") from None

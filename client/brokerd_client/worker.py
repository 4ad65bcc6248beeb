"""Runs handlers on a queue's messages: on threads if all are plain functions, else in tasks."""

import builtins
import inspect
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol, TypeVar, overload

from brokerd_client._api.base import client_of
from brokerd_client._core.arguments import Time, seconds
from brokerd_client._values import converter, is_model
from brokerd_client._worker import supervisor
from brokerd_client._worker.failures import FailureLog, Reject, Retry
from brokerd_client._worker.handlers import AnyBroker, Handlers
from brokerd_client.awaiting import AsyncTransaction
from brokerd_client.blocking import Transaction
from brokerd_client.message import Message
from brokerd_protocol import errors

T = TypeVar("T")
Handler = Callable[[Transaction, Message[T]], None]
AsyncHandler = Callable[[AsyncTransaction, Message[T]], Coroutine[Any, Any, object]]
#: What middleware calls to go on. Without arguments, it passes on the same transaction and message.
CallNext = Callable[..., object]
AsyncCallNext = Callable[..., Awaitable[object]]
_Middleware = TypeVar(
    "_Middleware",
    bound=Callable[[Transaction, Message[Any], CallNext], object]
    | Callable[[AsyncTransaction, Message[Any], AsyncCallNext], Awaitable[object]],
)
_Fallback = TypeVar("_Fallback", bound=Handler[Any] | AsyncHandler[Any])
_Hook = TypeVar("_Hook", bound=Callable[[], object])


class Registers(Protocol[T]):
    """The decorator that `Worker.on` returns."""

    @overload
    def __call__(self, handler: AsyncHandler[T], /) -> AsyncHandler[T]: ...
    @overload
    def __call__(self, handler: Handler[T], /) -> Handler[T]: ...


class Worker:
    """Each handler runs inside the transaction that received its message."""

    def __init__(
        self,
        queue: str,
        *,
        concurrency: int = 8,
        timeout: Time = 300,
        share_with: Callable[[], Any] | None = None,
        batch: int = 1,
    ) -> None:
        self.queue, self.concurrency, self.batch = queue, concurrency, batch
        self.timeout, self.share_with = seconds("timeout", timeout) or 0, share_with
        for name, value in (("concurrency", concurrency), ("batch", batch)):
            if type(value) is not int or value < 1:
                raise errors.InvalidArgument(f"{name!r} must be an integer from 1.")
        if not self.timeout > 0:
            raise errors.InvalidArgument("'timeout' must be above 0.")
        if share_with is not None and (not callable(share_with) or hasattr(share_with, "cursor")):
            raise errors.InvalidArgument("'share_with' must be a function that makes a connection.")
        self.registered = Handlers()
        self.handlers = self.registered.by_type
        self.is_stopping = False
        self.has_abandoned = False  # whether a handler that timed out may still be running
        self.active_at = self.failed_at = self.found_empty_at = 0.0
        self.first_error: BaseException | None = None  # for `raise_errors`
        self._raises_errors = False
        self._failure_log = FailureLog(queue)

    @overload
    def on(self, type: str) -> Registers[Any]: ...
    @overload
    def on(self, type: builtins.type[T]) -> Registers[T]: ...

    def on(self, type: str | builtins.type) -> Registers[Any]:
        """Decorates the handler of a type's name or class, or of END, ERROR or TIMER."""
        cls = type if isinstance(type, builtins.type) and is_model(type) else None
        name = type if cls is None else cls.__name__
        if not isinstance(name, str) or name in self.handlers:
            raise errors.InvalidArgument(
                'Write @worker.on("TYPE"), once for each type. A dataclass or a pydantic model '
                "may stand for its name."
            )
        if cls is not None:
            converter(cls)  # a class that cannot be read fails here, and not at its first message

        def register(handler: Any, /) -> Any:
            self.handlers[name] = _checked(handler)
            if cls is not None:
                self.registered.classes[name] = cls
            return handler

        return register

    def otherwise(self, handler: _Fallback) -> _Fallback:
        """Decorates the handler of every type that has none, apart from END and ERROR."""
        if self.registered.otherwise is not None:
            raise errors.InvalidArgument("Write @worker.otherwise only once.")
        self.registered.otherwise = _checked(handler)
        return handler

    def middleware(self, function: _Middleware) -> _Middleware:
        """Decorates `function(tx, message, call_next)`, which runs around every handler."""
        self.registered.middleware.append(_checked(function))
        return function

    def on_start(self, hook: _Hook) -> _Hook:
        """Decorates a function that each run calls before it receives."""
        self.registered.on_start.append(_checked(hook))
        return hook

    def on_stop(self, hook: _Hook) -> _Hook:
        """Decorates a function that each run calls once its handlers have ended."""
        self.registered.on_stop.append(_checked(hook))
        return hook

    def run(
        self,
        broker: AnyBroker | None = None,
        until_idle: bool = False,
        *,
        raise_errors: bool = False,
    ) -> None:
        """Work until `stop`, SIGTERM or SIGINT; with `until_idle`, until nothing is ready.

        With `raise_errors`, the first failure stops the worker, and this raises its error.
        """
        self._raises_errors = raise_errors
        supervisor.run_until_signal([self], *_address_of(broker), until_idle)

    async def run_async(
        self,
        broker: AnyBroker | None = None,
        until_idle: bool = False,
        *,
        raise_errors: bool = False,
    ) -> None:
        """Only the address of `broker` is used, since a worker has connections of its own."""
        self._raises_errors = raise_errors
        await supervisor.run(self, *_address_of(broker), until_idle, [self])

    def stop(self) -> None:
        """Safe to call from any thread. Running handlers finish and commit."""
        self.is_stopping = True

    def note_failure(self, message: Message | None, error: BaseException) -> None:
        self._failure_log.write(message, error)
        if self._raises_errors and not isinstance(error, Retry | Reject):
            self.first_error = self.first_error or error
            self.stop()

    def note_activity(self, failed: bool = False) -> None:
        self.active_at = time.monotonic()
        if failed:
            self.failed_at = self.active_at


def _checked(function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function):
        raise errors.InvalidArgument(f"{function!r} is not a function.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise errors.InvalidArgument("A handler cannot yield: its body would never run.")
    return function


def _address_of(broker: AnyBroker | None) -> tuple[str | None, str | None]:
    pool = None if broker is None else client_of(broker).pool
    return (None, None) if pool is None else (pool.url, pool.database)

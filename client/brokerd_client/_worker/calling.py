"""Calls the user's middleware and handlers, so that nothing they raise or fork ends the worker."""

import asyncio
import inspect
import os
import sys
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from brokerd_client._transport import process
from brokerd_client._worker import django
from brokerd_client._worker.facade import BlockingFacade
from brokerd_client._worker.threads import Threads
from brokerd_client.awaiting import AsyncTransaction
from brokerd_client.message import Message
from brokerd_protocol import errors

#: Middleware from the outermost on, and then the handler.
Chain = Sequence[Callable[..., Any]]


class Unhandled(Exception):
    """Stands for a failure that is no ordinary exception of a handler."""


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def call_on_thread(chain: Chain, tx: object, message: Message) -> None:
    """On a thread of the worker's own. Every function of the chain is plain."""
    django.renew_connections()
    _call_plain(chain, tx, message, None)


class TaskCalls:
    """Calls chains from an event loop. Plain functions get a thread and a blocking `tx`."""

    def __init__(self, functions: Chain) -> None:
        self.threads = Threads()
        self._async = {id(function) for function in functions if is_async(function)}

    async def call(self, chain: Chain, tx: AsyncTransaction, message: Message) -> object:
        if id(chain[0]) not in self._async:
            return await self._call_on_thread(chain, tx, message)

        rest: list[Coroutine[Any, Any, object]] = []

        def call_next(_: object = tx, message: Message = message) -> Awaitable[object]:
            rest.append(self.call(chain[1:], tx, message))
            return rest[-1]

        if len(chain) == 1 and django.is_in_use():
            await django.renew_connections_of_async_orm()
        identity = process.identity
        try:
            result = await chain[0](tx, message, *[call_next] * (len(chain) > 1))
        except BaseException as error:
            _reraise(error, identity)
        if identity is not process.identity:
            _end_child(None)
        if rest and inspect.getcoroutinestate(rest[-1]) == inspect.CORO_CREATED:
            rest[-1].close()
            raise errors.InvalidArgument(f"{chain[0]!r} must await call_next.")
        return result

    async def _call_on_thread(self, chain: Chain, tx: AsyncTransaction, message: Message) -> object:
        facade = BlockingFacade(asyncio.get_running_loop(), tx)
        plain = next((n for n, one in enumerate(chain) if id(one) in self._async), len(chain))

        def call_rest(message: Message) -> object:
            return facade.wait(self.call(chain[plain:], tx, message))

        def call() -> object:
            django.renew_connections()
            return _call_plain(chain[:plain], facade, message, call_rest if chain[plain:] else None)

        try:
            return await self.threads.run(call)
        finally:
            facade.cancel()


def _call_plain(
    chain: Chain, tx: object, message: Message, call_rest: Callable[[Message], object] | None
) -> object:
    def call_next(_: object = tx, message: Message = message) -> object:
        if len(chain) == 1 and call_rest is not None:
            return call_rest(message)
        return _call_plain(chain[1:], tx, message, call_rest)

    identity, is_handler = process.identity, len(chain) == 1 and call_rest is None
    try:
        result = chain[0](tx, message) if is_handler else chain[0](tx, message, call_next)
    except BaseException as error:
        _reraise(error, identity)
    if identity is not process.identity:
        _end_child(None)
    if result is not None and inspect.isawaitable(result):
        if inspect.iscoroutine(result):
            result.close()
        raise errors.InvalidArgument(
            f"{chain[0]!r} is plain, but returned something async. Make it an `async def`."
        )
    return result


def _reraise(error: BaseException, identity: bytes) -> NoReturn:
    """Generators, futures and event loops each give some exceptions a meaning of their own."""
    if identity is not process.identity:
        _end_child(error)
    if isinstance(error, asyncio.CancelledError):
        with suppress(RuntimeError):  # a thread has no task
            if (task := asyncio.current_task()) and task.cancelling():
                raise error
        raise Unhandled("Something that the handler waited for was cancelled.") from error
    if isinstance(error, StopIteration) or not isinstance(error, Exception):
        raise Unhandled(f"The handler raised {error!r}.") from error
    raise error


def _end_child(error: BaseException | None) -> NoReturn:
    """The child of a handler's fork has left the handler, and must not go on as a worker."""
    status = 0 if error is None else 1
    if isinstance(error, SystemExit) and not isinstance(error.code, str):
        status = error.code or 0
    elif error is not None:
        traceback.print_exception(error)
    with suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)

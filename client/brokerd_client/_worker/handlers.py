"""What a worker does with a batch of messages, whether on a thread or in a task."""

import asyncio
import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from brokerd_client._api.calls import Awaiting
from brokerd_client._shared_commit.commit import Sharer, adapt_idle
from brokerd_client._transport.steps import Await, Steps
from brokerd_client.message import Message
from brokerd_protocol import errors, system

Handler = Callable[[Any, Message], Any]

_ENDED_FIRST = "A handler ended the dialog before this message had its turn."
_TRACE_HEADERS = ("traceparent", "tracestate")


class Unhandled(Exception):
    pass


def handle(
    tx: Any, messages: list[Message], handlers: dict[str, Handler], call: Callable[..., Any]
) -> Steps[None]:
    tx._is_in_batch = len(messages) > 1
    for message in messages:
        if tx._is_over:  # a handler has rolled back
            return
        run = message._run
        handler, kind = handlers.get(run["type"]), run["type"]
        if tx._ended and run["dialog"] in tx._ended:
            if kind not in system.SYSTEM_TYPES:  # as it would be, had it not been in the batch
                tx._defer({"op": "bury", "id": message.id, "reason": _ENDED_FIRST})
            continue
        tx._trace = None
        if headers := run.get("headers"):
            tx._trace = {name: headers[name] for name in _TRACE_HEADERS if name in headers}
        if handler is not None:
            try:
                if inspect.isawaitable(result := call(handler, tx, message)):
                    yield Await(result)
            except asyncio.CancelledError as error:
                if _is_being_cancelled():
                    raise
                raise Unhandled("Something that the handler waited for was cancelled.") from error
        elif kind not in system.SYSTEM_TYPES or kind == system.TIMER:
            raise Unhandled(f"The worker has no handler for message type {kind!r}.")
        if (kind == system.END or kind == system.ERROR) and not tx._is_over:
            if kind == system.ERROR and handler is None:
                tx._defer({"op": "bury", "id": message.id, "reason": _describe(message)})
            if run["dialog"] not in (tx._ended or ()):
                tx._defer({"op": "end", "dialog": run["dialog"]})


def _is_being_cancelled() -> bool:
    with suppress(RuntimeError):  # a thread has no task
        return bool((task := asyncio.current_task()) and task.cancelling())
    return False


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def _describe(message: Message) -> str:
    assert message.error is not None
    code, description = message.error
    return f"No handler took the dialog's Error {code}: {description}"


def explain(error: BaseException) -> str:
    return "".join(traceback.format_exception(error)).rstrip()


class Database:
    """One lane's SQL connection, made when it is needed and made anew after a failure."""

    def __init__(self, factory: Callable[[], Any]) -> None:
        self._factory = factory
        self._connection: Any = None

    def connection(self) -> Steps[Any]:
        if self._connection is None:
            made = self._factory()
            self._connection = (yield Await(made)) if inspect.isawaitable(made) else made
        return self._connection

    def settle_orphans(self, broker: Sharer) -> Steps[None]:
        """They may hold the very groups that an idle worker waits for."""
        sql = adapt_idle((yield from self.connection()), isinstance(broker, Awaiting))
        yield from broker._housekeeping.attend(broker, sql)

    def sever(self) -> None:
        """From another thread, where the library allows it: free a hung handler's row locks."""
        with suppress(Exception):
            if not is_async(self._connection.close):
                self._connection.close()

    def close(self) -> Steps[None]:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                if inspect.isawaitable(closing := connection.close()):
                    yield Await(closing)


def is_no_fault_of_the_message(error: BaseException) -> bool:
    return isinstance(error, errors.ConnectionLost | errors.Deadlock)

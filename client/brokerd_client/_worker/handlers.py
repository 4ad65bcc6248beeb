"""What a worker does with a batch of messages, whether on a thread or in a task."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from brokerd_client import tracing
from brokerd_client._api.transaction import core_of
from brokerd_client._transport.steps import Await, Steps, awaited
from brokerd_client.awaiting import AsyncBroker, AsyncTransaction
from brokerd_client.blocking import Broker, Transaction
from brokerd_client.message import Message, set_value
from brokerd_protocol import system
from brokerd_protocol.framing import Frame

AnyBroker = Broker | AsyncBroker
AnyTransaction = Transaction | AsyncTransaction
Handler = Callable[[Any, Message], object]  # the user's function takes either kind of transaction
Caller = Callable[[Handler, AnyTransaction, Message], object]

_CANCELLED = "Something that the handler waited for was cancelled."
_ENDED_FIRST = "A handler ended the dialog before this message had its turn."
_TRACE_HEADERS = ("traceparent", "tracestate")


class Unhandled(Exception):
    pass


def handle(
    tx: AnyTransaction,
    runs: list[Frame],
    handlers: dict[str, Handler],
    classes: dict[str, type],
    call: Caller,
) -> Steps[None]:
    core = core_of(tx)
    core.is_in_batch = len(runs) > 1 or len(runs[0]["bodies"]) > 1
    for run in runs:
        handler, kind, dialog = handlers.get(run["type"]), run["type"], run["dialog"]
        headers = run.get("headers")
        core.trace = headers and {name: headers[name] for name in _TRACE_HEADERS if name in headers}
        for index, body in enumerate(run["bodies"]):
            message = Message(run, index, body)
            if core.is_over:  # a handler has rolled back
                return
            if dialog in core.ended:
                if kind not in system.SYSTEM_TYPES:  # outside a batch it would be a dead letter too
                    core.defer({"op": "bury", "id": message.id, "reason": _ENDED_FIRST})
                continue
            if handler is not None:
                try:
                    with tracing.processing(message):
                        if kind in classes:
                            set_value(message, classes[kind])
                        if inspect.isawaitable(result := call(handler, tx, message)):
                            yield Await(result)
                except asyncio.CancelledError as error:
                    if _is_being_cancelled():
                        raise
                    raise Unhandled(_CANCELLED) from error
            elif kind not in system.SYSTEM_TYPES or kind == system.TIMER:
                raise Unhandled(f"The worker has no handler for message type {kind!r}.")
            if (kind == system.END or kind == system.ERROR) and not core.is_over:
                if kind == system.ERROR and handler is None:
                    core.defer({"op": "bury", "id": message.id, "reason": _describe(message)})
                if dialog not in core.ended:
                    core.defer({"op": "end", "dialog": dialog})


def _is_being_cancelled() -> bool:
    with suppress(RuntimeError):  # a thread has no task
        return bool((task := asyncio.current_task()) and task.cancelling())
    return False


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def _describe(message: Message) -> str:
    assert message.error is not None
    code, description = message.error
    return f"No handler took the dialog's Error {code}: {description}"


class SqlConnection:
    """One consumer's SQL connection, made when it is needed and made anew after a failure."""

    def __init__(self, factory: Callable[[], object]) -> None:
        self._factory = factory
        self._connection: Any = None

    def open(self) -> Steps[object]:
        if self._connection is None:
            self._connection = yield from awaited(self._factory())
        return self._connection

    def close_from_any_thread(self) -> None:
        """Free a hung handler's row locks, if the library lets another thread close it."""
        with suppress(Exception):
            if not is_async(self._connection.close):
                self._connection.close()

    def close(self) -> Steps[None]:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                yield from awaited(connection.close())

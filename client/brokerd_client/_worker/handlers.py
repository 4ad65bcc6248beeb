"""What a worker does with a batch of messages, whether on a thread or in a task."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from brokerd_client import tracing
from brokerd_client._api.transaction import core_of
from brokerd_client._transport.steps import Await, Steps, awaited
from brokerd_client._worker.calling import Chain, Unhandled, is_async
from brokerd_client._worker.failures import HandlerFailed
from brokerd_client.awaiting import AsyncBroker, AsyncTransaction
from brokerd_client.blocking import Broker, Transaction
from brokerd_client.message import Message, set_value
from brokerd_protocol import system
from brokerd_protocol.framing import Frame

AnyBroker = Broker | AsyncBroker
AnyTransaction = Transaction | AsyncTransaction
Caller = Callable[[Chain, Any, Message], Awaitable[object] | None]

_ENDED_FIRST = "A handler ended the dialog before this message had its turn."
_TRACE_HEADERS = ("traceparent", "tracestate")


class Handlers:
    """The functions that a worker's decorators have registered."""

    def __init__(self) -> None:
        self.by_type: dict[str, Callable[..., Any]] = {}
        self.classes: dict[str, type] = {}  # what the bodies of these message types are read as
        self.otherwise: Callable[..., Any] | None = None
        self.middleware: list[Callable[..., Any]] = []
        self.on_start: list[Callable[[], object]] = []
        self.on_stop: list[Callable[[], object]] = []

    @property
    def for_messages(self) -> Chain:
        return [*self.middleware, *self.by_type.values(), *filter(None, [self.otherwise])]

    def chain_for(self, kind: str) -> Chain:
        """Empty if the type has no handler."""
        handler = self.by_type.get(kind)
        if handler is None and kind not in (system.END, system.ERROR):
            handler = self.otherwise
        return () if handler is None else (*self.middleware, handler)


def handle(tx: AnyTransaction, runs: list[Frame], handlers: Handlers, call: Caller) -> Steps[None]:
    core = core_of(tx)
    core.is_in_batch = len(runs) > 1 or len(runs[0]["bodies"]) > 1
    for run in runs:
        chain, kind, dialog = handlers.chain_for(run["type"]), run["type"], run["dialog"]
        headers = run.get("headers")
        core.trace = headers and {name: headers[name] for name in _TRACE_HEADERS if name in headers}
        for index, body in enumerate(run["bodies"]):
            message = core.message = Message(run, index, body)
            if core.is_over:  # a handler has rolled back
                return
            if dialog in core.ended:
                if kind not in system.SYSTEM_TYPES:  # outside a batch it would be a dead letter too
                    core.defer({"op": "bury", "id": message.id, "reason": _ENDED_FIRST})
                continue
            try:
                if chain:
                    with tracing.processing(message):
                        if kind in handlers.classes:
                            set_value(message, handlers.classes[kind])
                        if (work := call(chain, tx, message)) is not None:
                            yield Await(work)
                elif kind not in system.SYSTEM_TYPES or kind == system.TIMER:
                    raise Unhandled(f"The worker has no handler for message type {kind!r}.")
            except Exception as error:
                raise HandlerFailed(message, error) from None
            if (kind == system.END or kind == system.ERROR) and not core.is_over:
                if kind == system.ERROR and not chain:
                    core.defer({"op": "bury", "id": message.id, "reason": _describe(message)})
                if dialog not in core.ended:
                    core.defer({"op": "end", "dialog": dialog})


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

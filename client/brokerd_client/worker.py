"""Runs handlers on a queue's messages: on threads if all are plain functions, else in tasks."""

import builtins
import inspect
import time
from collections.abc import Callable
from typing import Any, TypeVar

from brokerd_client._api.base import client_of
from brokerd_client._core.arguments import Time, seconds
from brokerd_client._values import converter, is_model
from brokerd_client._worker import supervisor
from brokerd_client._worker.handlers import AnyBroker, Handler
from brokerd_protocol import errors

H = TypeVar("H", bound=Callable[..., Any])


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
        self.handlers: dict[str, Handler] = {}
        self.classes: dict[str, type] = {}  # what the bodies of these message types are read as
        self.is_stopping = False
        self.active_at = self.failed_at = 0.0

    def on(self, type: str | builtins.type) -> Callable[[H], H]:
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

        def register(handler: H) -> H:
            if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
                raise errors.InvalidArgument("A handler cannot yield: its body would never run.")
            self.handlers[name] = handler
            if cls is not None:
                self.classes[name] = cls
            return handler

        return register

    def run(self, broker: AnyBroker | None = None, until_idle: bool = False) -> None:
        """Work until `stop`, SIGTERM or SIGINT; with `until_idle`, until nothing is ready."""
        supervisor.run_until_signal(self, *_address_of(broker), until_idle)

    async def run_async(self, broker: AnyBroker | None = None, until_idle: bool = False) -> None:
        """Only the address of `broker` is used, since a worker has connections of its own."""
        await supervisor.run(self, *_address_of(broker), until_idle)

    def stop(self) -> None:
        """Safe to call from any thread. Running handlers finish and commit."""
        self.is_stopping = True

    def note_activity(self, failed: bool = False) -> None:
        self.active_at = time.monotonic()
        if failed:
            self.failed_at = self.active_at


def _address_of(broker: AnyBroker | None) -> tuple[str | None, str | None]:
    pool = None if broker is None else client_of(broker).pool
    return (None, None) if pool is None else (pool.url, pool.database)

"""Lets a plain handler, on a thread of its own, use an async worker's transaction."""

import asyncio
import inspect
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from brokerd_client.awaiting import AsyncTransaction


class BlockingFacade:
    def __init__(self, loop: asyncio.AbstractEventLoop, tx: AsyncTransaction) -> None:
        self._loop, self._tx = loop, tx
        self._running: Future[object] | None = None

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._tx, name)
        if not inspect.iscoroutinefunction(member):
            return member
        return lambda *arguments, **options: self.wait(member(*arguments, **options))

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        block = self._tx.savepoint()
        self.wait(block.__aenter__())
        try:
            yield
        except BaseException as error:
            self.wait(block.__aexit__(type(error), error, error.__traceback__))
            raise
        self.wait(block.__aexit__(None, None, None))

    def wait(self, work: Coroutine[Any, Any, object]) -> object:
        self._running = asyncio.run_coroutine_threadsafe(work, self._loop)
        return self._running.result()

    def cancel(self) -> None:
        """From the loop: stop what the thread waits for, as its handler has been given up."""
        if self._running is not None:
            self._running.cancel()

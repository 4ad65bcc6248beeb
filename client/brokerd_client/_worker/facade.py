"""Lets a plain handler, on a thread of its own, use an async worker's transaction."""

import asyncio
import inspect
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from brokerd_client.awaiting import AsyncTransaction


class BlockingFacade:
    def __init__(self, loop: asyncio.AbstractEventLoop, tx: AsyncTransaction) -> None:
        self._loop, self._tx = loop, tx

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._tx, name)
        if not inspect.iscoroutinefunction(member):
            return member
        return lambda *arguments, **options: self._await(member(*arguments, **options))

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        block = self._tx.savepoint()
        self._await(block.__aenter__())
        try:
            yield
        except BaseException as error:
            self._await(block.__aexit__(type(error), error, error.__traceback__))
            raise
        self._await(block.__aexit__(None, None, None))

    def _await(self, work: Coroutine[Any, Any, object]) -> object:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

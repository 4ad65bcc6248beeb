"""An async transaction as a plain handler on another thread sees it."""

import asyncio
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Bridge:
    def __init__(self, loop: asyncio.AbstractEventLoop, tx: Any) -> None:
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

    def _await(self, work: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

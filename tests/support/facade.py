"""The async client behind the blocking one's face, so that one test covers both."""

import asyncio
import inspect
import threading
from contextlib import contextmanager

from brokerd_client import connect_async


class Facade:
    def __init__(self, loop, target):
        self._loop, self._target = loop, target

    def __enter__(self):
        _run(self._loop, self._target.__aenter__())
        return self

    def __exit__(self, *details):
        return _run(self._loop, self._target.__aexit__(*details))

    def __getattr__(self, name):
        def method(*arguments, **options):
            result = getattr(self._target, name)(*arguments, **options)
            if inspect.iscoroutine(result):
                return _run(self._loop, result)
            return Facade(self._loop, result)

        return method


def _run(loop, coroutine):
    async def caught():  # a future would replace a TimeoutError's subclass
        try:
            return await coroutine, None
        except Exception as error:
            return None, error

    result, error = asyncio.run_coroutine_threadsafe(caught(), loop).result()
    if error is not None:
        raise error
    return result


@contextmanager
def connect_through_async(url, **options):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        with Facade(loop, _run(loop, connect_async(url, **options))) as broker:
            yield broker
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()

"""Tries several places for one connection. A paused machine accepts and then never answers."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import TypeVar

T = TypeVar("T")

_STAGGER = 0.25


async def first_of(
    attempts: Sequence[Callable[[], Coroutine[object, None, T]]], discard: Callable[[T], object]
) -> T:
    """Start each a moment after the one before, without awaiting it. The first success wins.

    One that fails is made again for as long as another is undecided. Once all have failed, the
    first one's error is raised. `discard` gets any later success.
    """
    if len(attempts) == 1:
        return await attempts[0]()
    running: dict[asyncio.Task[T], int] = {}
    failures: dict[int, BaseException] = {}
    turn = 0
    try:
        while True:
            if (place := turn % len(attempts)) not in running.values():
                running[asyncio.create_task(attempts[place]())] = place
            turn += 1
            done, _ = await asyncio.wait(running, timeout=_STAGGER, return_when="FIRST_COMPLETED")
            for task in [task for task in running if task in done]:
                place = running.pop(task)
                if (error := task.exception()) is None:
                    return task.result()
                failures[place] = error
            if len(failures) == len(attempts) and not running:
                raise failures[0]
            if done and running and turn >= len(attempts):
                await asyncio.wait(running, timeout=_STAGGER, return_when="FIRST_COMPLETED")
    finally:
        for task in running:
            task.cancel()
            task.add_done_callback(lambda t: t.cancelled() or t.exception() or discard(t.result()))

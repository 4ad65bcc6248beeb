"""The checks that wait for the validator. Those whose transaction has gone are dropped."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from brokerd.engine.state.entities import weigh
from brokerd.engine.state.verdicts import Check, Verdict
from brokerd.runtime.validator import Validator

if TYPE_CHECKING:
    from brokerd.runtime.runtime import Runtime

_TASK_WEIGHT = 4096
_PRUNE_EVERY = 8 * 1024 * 1024  # bytes of new checks


class Checks:
    def __init__(self, runtime: Runtime, finish: Callable[[Check, list[Verdict]], None]) -> None:
        self._runtime, self._finish = runtime, finish
        self._validator = Validator(runtime.engine.limits.validation_timeout)
        self._awaited: dict[Check, asyncio.Task[None]] = {}  # started for a transaction
        self._added = 0

    def start(self, check: Check) -> None:
        task = self._runtime.spawn(self._run(check))
        if check.sequence is None and check in self._runtime.engine.waits.watchers:
            self._awaited[check] = task
            self._added += _TASK_WEIGHT + weigh(check.bodies, 0)
            self._added += 0 if check.bodies else len(check.schema or "")
            if self._added > _PRUNE_EVERY:
                self._prune()

    async def stop(self) -> None:
        await self._validator.stop()

    async def _run(self, check: Check) -> None:
        verdicts = await self._validator.run(check)
        self._awaited.pop(check, None)
        self._runtime.step(self._finish, check, verdicts)

    def _prune(self) -> None:
        self._added, watchers = 0, self._runtime.engine.waits.watchers
        for check in [check for check in self._awaited if check not in watchers]:
            if check not in self._validator.running:
                self._awaited.pop(check).cancel()

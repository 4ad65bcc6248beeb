"""Runs checks in child processes: a thread would hold the GIL, and could not be stopped.

Run as a module, this is the child. It ends when its input does, so it never outlives the daemon.
"""

import asyncio
import logging
import signal
import sys
from contextlib import AsyncExitStack, suppress
from weakref import WeakValueDictionary

import msgpack

from brokerd.engine import validation
from brokerd.engine.state.entities import RUN_SIZE
from brokerd.engine.state.verdicts import Check, Verdict

log = logging.getLogger("brokerd")

_CHILDREN, _CHILDREN_PER_SCHEMA = 6, 2  # so that a slow schema leaves room for the others
_TRIES = 3
#: The verdict on a body that may be sound, so it must not be remembered for long.
CRASHED = f"the validating process failed {_TRIES} times on it, perhaps for lack of memory"
_SIZE_PER_TIMEOUT = 4 * 1024 * 1024
_START_AGAIN_AFTER = 1.0


class Validator:
    """`timeout` is in seconds of CPU, so that a busy machine changes no verdict."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self.running: set[Check] = set()  # the others wait for a turn, and may be cancelled
        self._children: set[asyncio.subprocess.Process] = set()
        self._idle: list[asyncio.subprocess.Process] = []
        self._room = asyncio.Semaphore(_CHILDREN)
        self._room_by_schema = WeakValueDictionary[str | None, asyncio.Semaphore]()
        self._large_turn = asyncio.Lock()  # a large body's tree takes many times its size

    async def run(self, check: Check) -> list[Verdict]:
        """The verdicts on the check's bodies, as far as the first fault."""
        async with AsyncExitStack() as turns:
            if check.bodies and len(check.bodies[0]) > RUN_SIZE:
                await turns.enter_async_context(self._large_turn)
            share = asyncio.Semaphore(_CHILDREN_PER_SCHEMA)
            await turns.enter_async_context(self._room_by_schema.setdefault(check.schema, share))
            await turns.enter_async_context(self._room)
            self.running.add(check)
            turns.callback(self.running.discard, check)
            for attempt in range(_TRIES):
                verdicts: list[Verdict] = []
                child = await self._take_child()
                if await self._ask(child, check, verdicts):
                    self._idle.append(child)
                    return verdicts
                status = await self._end(child)
                if status == -signal.SIGPROF:
                    return [*verdicts, _too_slow(self._timeout)]
                log.warning("A validating process ended with status %s.", status)
                await asyncio.sleep(attempt * _START_AGAIN_AFTER)
        return [*verdicts, CRASHED]

    async def stop(self) -> None:
        for child in list(self._children):
            with suppress(ProcessLookupError):
                child.kill()
            await self._end(child)

    async def _take_child(self) -> asyncio.subprocess.Process:
        """Waits for as long as no process can start, since that is no fault of a message's."""
        while self._idle:
            if (child := self._idle.pop()).returncode is None:
                return child
            await self._end(child)
        pipe, has_warned = asyncio.subprocess.PIPE, False
        while True:
            try:
                child = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", __name__, str(self._timeout)),
                    stdin=pipe,
                    stdout=pipe,
                    start_new_session=True,
                )
            except OSError as error:
                if not has_warned:
                    log.warning("Validation waits, because no process can start: %s", error)
                has_warned = True
                await asyncio.sleep(_START_AGAIN_AFTER)
            else:
                self._children.add(child)
                return child

    async def _ask(
        self, child: asyncio.subprocess.Process, check: Check, verdicts: list[Verdict]
    ) -> bool:
        """Adds the child's answers to `verdicts`, and returns whether it lived to give them all."""
        assert child.stdin is not None and child.stdout is not None
        sizes = [len(body) for body in check.bodies]
        rule = msgpack.packb((check.validation, check.schema, check.encoding, sizes))
        answers = msgpack.Unpacker()
        with suppress(OSError, RuntimeError):  # uvloop raises the latter for a closed pipe
            child.stdin.writelines([len(rule).to_bytes(4), rule, *check.bodies])
            await child.stdin.drain()
        while data := await child.stdout.read(RUN_SIZE):
            answers.feed(data)
            verdicts.extend(answers)
            if verdicts and (verdicts[-1] is not None or len(verdicts) >= len(sizes)):
                return True
        return False

    async def _end(self, child: asyncio.subprocess.Process) -> int:
        assert child.stdin is not None
        child.stdin.close()
        status = await child.wait()
        self._children.discard(child)
        return status


def _too_slow(timeout: float) -> str:
    return (
        f"checking it took longer than validation_timeout ({timeout:g} s) allows. Simplify the "
        "schema's patterns, or raise that setting"
    )


def _serve(timeout: float) -> None:
    """The timer's signal kills this process, which is the only way to interrupt libxml2."""
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    read, output = sys.stdin.buffer.read, sys.stdout.buffer
    while rule := read(int.from_bytes(read(4))):
        kind, schema, encoding, sizes = msgpack.unpackb(rule)
        bodies = [read(size) for size in sizes]
        if schema is not None:
            signal.setitimer(signal.ITIMER_PROF, timeout)
            validation.find_schema_fault(kind, schema)
        verdicts = validation.verdicts(kind, schema, bodies, encoding)
        for size in sizes or [0]:
            if schema is not None:  # the other validations take time in proportion to the size
                signal.setitimer(signal.ITIMER_PROF, timeout * (1 + size / _SIZE_PER_TIMEOUT))
            verdict = next(verdicts)
            signal.setitimer(signal.ITIMER_PROF, 0)
            output.write(msgpack.packb(verdict))
            output.flush()
            if verdict is not None:
                break
        del bodies, verdicts


if __name__ == "__main__":
    _serve(float(sys.argv[1]))

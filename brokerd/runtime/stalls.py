"""Measures how long the event loop stalls, and logs what it was doing in a long stall.

A timer on the loop notes how late it fires. While it is overdue, a thread samples the loop's
stack, so a stall is seen wherever it happens. Compiled code has no frames, and lets no thread run.
So the runtime also tells which operation it is running, and takes samples within a long step.
"""

import asyncio
import logging
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import operations as ops

log = logging.getLogger("brokerd")

_TICK = 0.05
_SAMPLE_EVERY = 0.1
_RECENT = 60.0
_LONG = 0.25
_LOG_EVERY = 10.0
_MOST_SAMPLES = 100  # they pile up if nothing watches the loop
_NAMES: dict[type, str] = {reader.cls: name for name, reader in ops.READERS.items()}


#: An operation and its transaction.
Running = tuple[ops.Operation, Transaction]


class Stalls:
    def __init__(
        self, running: Callable[[], Running | None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._running, self._clock = running, clock
        self._recent: deque[tuple[float, float]] = deque()  # ends and lengths, the longest first
        self._samples: list[str] = []
        self._due = self._next_log_at = clock()
        self._cpu = 0.0
        self._unlogged = 0

    @property
    def longest(self) -> float:
        """In seconds, of the stalls that ended in the last minute."""
        return self._recent[0][1] if self._recent else 0.0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the running loop. The simulator does not, since its time is not real."""
        stop = threading.Event()
        arguments = threading.get_ident(), stop
        sampler = threading.Thread(target=self._sample, args=arguments, name="stalls", daemon=True)
        self._due, self._cpu = self._clock(), time.process_time()
        self._tick()
        sampler.start()
        try:
            yield
        finally:
            self._timer.cancel()
            stop.set()
            sampler.join()

    def note(self, length: float, cpu: float, samples: list[str]) -> None:
        """A stall has just ended."""
        now, recent = self._clock(), self._recent
        while recent and recent[-1][1] <= length:
            recent.pop()
        recent.append((now, length))
        while recent[0][0] < now - _RECENT:
            recent.popleft()
        if length < _LONG:
            return
        if now < self._next_log_at:
            self._unlogged += 1
            return
        cause = Counter(samples).most_common(1)[0][0] if samples else "nothing that was seen"
        others = f" {self._unlogged} more since the last such line." if self._unlogged else ""
        log.warning("Clients waited %.2f s (%.2f s of CPU) for %s.%s", length, cpu, cause, others)
        self._next_log_at, self._unlogged = now + _LOG_EVERY, 0

    def note_long_step(self) -> None:
        self._samples = [*self._samples[-_MOST_SAMPLES:], describe(None, self._running())]

    def _tick(self) -> None:
        now, cpu = self._clock(), time.process_time()
        length, self._due = max(0.0, now - self._due), now + _TICK
        samples, self._samples = self._samples, []
        self.note(length, cpu - self._cpu, samples)
        self._cpu = cpu
        self._timer = asyncio.get_running_loop().call_later(_TICK, self._tick)

    def _sample(self, thread: int, stop: threading.Event) -> None:
        while not stop.wait(_SAMPLE_EVERY):
            if self._clock() > self._due + _TICK:
                self._samples.append(describe(sys._current_frames().get(thread), self._running()))


def describe(frame: FrameType | None, running: Running | None) -> str:
    """What a stack is doing, and for whom, by its variables `op`, `statement`, `tx` and `self`.

    It gives kinds and names, but never a body or a statement's text, which may hold a password.
    """
    place = operation = statement = client = ""
    if running is not None:
        operation, client = _name_operation(running[0]), _name_client(running[1])
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("brokerd") and not module.startswith("brokerd.cli"):
            variables = frame.f_locals
            place = place or f"{module}.{frame.f_code.co_qualname}"
            operation = _name_operation(variables.get("op")) or operation
            if module.startswith("brokerd.sql."):
                statement = statement or _name_statement(variables.get("statement"))
            client = _name_client(variables.get("tx")) or client
            client = client or _name_client(variables.get("self"))
        frame = frame.f_back
    what = statement or operation or "work"
    if not place:
        return f"{what} of {client}" if client else "the machine, or work of the daemon's own"
    return f"{what} of {client}, in {place}" if client else f"{what} in {place}"


def _name_operation(op: object) -> str:
    if isinstance(op, ops.View):
        return f"the view {op.name[:128]!r}"
    return f"the operation {_NAMES[type(op)]}" if type(op) in _NAMES else ""


def _name_statement(statement: object) -> str:
    line = getattr(statement, "line", None)
    return f"the T-SQL statement {type(statement).__name__} on line {line}" if line else ""


def _name_client(holder: object) -> str:
    """`holder` may be a transaction, something that has one, or a connection."""
    if isinstance(holder, asyncio.Protocol):
        return str(getattr(holder, "name", ""))
    tx = getattr(holder, "tx", holder)
    if not isinstance(tx, Transaction) or tx.client is None:
        return ""
    return f"user {'admin' if tx.login is None else tx.login.name!r} at {tx.client.address}"

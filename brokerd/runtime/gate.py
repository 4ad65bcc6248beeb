"""The output gate: nothing leaves the process before the state that it reveals is on disk."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

from brokerd.engine.state.changes import Changes
from brokerd_protocol.framing import Frame


class Outlet(Protocol):
    def encode(self, frame: Frame) -> bytes: ...

    def write(self, chunks: list[bytes]) -> None: ...


class _Held:
    __slots__ = ("callbacks", "output")

    def __init__(self) -> None:
        self.output: defaultdict[Outlet, list[bytes]] = defaultdict(list)
        self.callbacks: list[Callable[[], object]] = []


class Gate:
    """Holds each output under the newest commit number, and lets it go once that is durable.

    Commit numbers only rise, so an outlet's output keeps its order.

    In a cluster, another node may have taken over unnoticed. So there the gate is **fenced**: even
    the answer to a read waits for a batch that is sealed after it was made.
    """

    def __init__(self, changes: Changes, wake_writer: Callable[[], None], is_fenced: bool) -> None:
        self._changes, self._wake_writer, self._is_fenced = changes, wake_writer, is_fenced
        self._held: dict[int, _Held] = {}
        self._shut = False

    def send(self, outlet: Outlet, frame: Frame) -> None:
        if self._is_fenced:
            self._await_next_batch()
        stamp = frame["at"] = self._changes.newest
        held = self._held.get(stamp) or self._hold(stamp)
        held.output[outlet].append(outlet.encode(frame))

    def after(self, callback: Callable[[], object]) -> None:
        """Call back once everything that has happened so far is durable and sent."""
        if self._is_fenced:
            self._await_next_batch()
        stamp = self._changes.newest
        (self._held.get(stamp) or self._hold(stamp)).callbacks.append(callback)

    async def passed(self) -> None:
        done = asyncio.Event()
        self.after(done.set)
        await done.wait()

    def release(self) -> None:
        for stamp in list(self._held):
            if stamp > self._changes.durable or self._shut:
                break
            held = self._held.pop(stamp)
            for outlet, chunks in held.output.items():
                outlet.write(chunks)
            for callback in held.callbacks:
                callback()

    def shut(self) -> None:
        """After a fault, let nothing more out."""
        self._shut = True

    def _await_next_batch(self) -> None:
        self._changes.open.is_awaited = True
        self._wake_writer()

    def _hold(self, stamp: int) -> _Held:
        held = self._held[stamp] = _Held()
        if stamp <= self._changes.durable:
            asyncio.get_running_loop().call_soon(self.release)
        return held

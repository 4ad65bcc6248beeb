"""Drives the engine: runs steps, writes their changes in shared syncs, and keeps its deadlines."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import partial
from time import time_ns
from typing import Any, TypeVar, TypeVarTuple

from brokerd.engine import events
from brokerd.engine.core import Engine
from brokerd.engine.state.verdicts import Check, Verdict
from brokerd.runtime.checks import Checks
from brokerd.runtime.disk import Disk
from brokerd.runtime.gate import Gate
from brokerd.runtime.poison import PoisonFile
from brokerd.runtime.replication import Replication
from brokerd.runtime.stalls import Running, Stalls
from brokerd.runtime.validator import CRASHED
from brokerd.store import Scanner, Store, StoreFault, is_damage, is_fatal
from brokerd_protocol.errors import BrokerError, InternalError

log = logging.getLogger("brokerd")

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")

#: The other side gives up after this many heartbeats without a byte.
BEATS_OF_SILENCE = 4

_VALIDATION_BUDGET = 256 * 1024
_MAINTENANCE_YIELDS_AT = 1024 * 1024  # maintenance waits while this many bytes are unwritten
_LARGE_STEP = 8 * 1024 * 1024  # bytes of messages that it loads or removes
_MAINTENANCE_REST = 0.02  # seconds without maintenance, once a large step is on disk
_WAKES_PER_TURN = 500  # then the loop serves its sockets before it wakes more
_TURNS_FOR_LATECOMERS = 4  # of the loop, for which a batch waits for starting requests
_LONG_STEP_MS = 100
_LONGEST_SLEEP_MS = 1000  # the wall clock may jump


def utc_milliseconds() -> int:
    return time_ns() // 1_000_000


class Runtime:
    def __init__(
        self,
        engine: Engine,
        store: Store,
        *,
        clock: Callable[[], int],
        max_unwritten: int,
        replication: Replication | None = None,
    ) -> None:
        self.engine = engine
        self.store = store
        self.replication = replication  # if this is a cluster's primary
        self.gate = Gate(engine.changes, self.wake_writer, is_fenced=replication is not None)
        self.loop = asyncio.get_running_loop()
        self.started_at = clock()
        #: Set to the fault that ended the runtime. Memory is then suspect, so nothing is written.
        self.failure: asyncio.Future[BaseException] = self.loop.create_future()
        # Hooks. Each runs in a step before the next batch is sealed, and so shares its sync.
        self.on_link_work: list[Callable[[], None]] = []
        self.on_definitions_changed: list[Callable[[], None]] = []
        self.tls_expires_at = 0  # of the certificate that clients are shown
        #: Requests that have been read, whose tasks begin in the loop's next turn.
        self.starting_requests = 0
        self.now = clock
        self.running: Running | None = None  # the last operation that this step has begun
        self.stalls = Stalls(lambda: self.running)
        self._wakes_left = _WAKES_PER_TURN
        self._max_unwritten = max_unwritten
        self._checks = Checks(self, self._finish_check)
        self._poison_file = PoisonFile(store.path.parent)
        engine.poison.marks = self._poison_file.read()
        self._tasks: set[asyncio.Task[None]] = set()
        self._idle: asyncio.Future[None] | None = None  # what the writer sleeps on
        self.is_stopping = self._is_resting = False
        self._alarm: asyncio.Handle | None = None
        self._alarm_at = self._folded_at = self._sampled_at = 0
        self.disk = Disk(self)
        self._writer = self.loop.create_task(self._write_batches())
        self.disk.check(clock())
        self.step(events.restore_prepared, engine)
        self.step(events.ensure_built_ins, engine)

    @property
    def is_saturated(self) -> bool:
        """Whether new work should wait for the disk."""
        changes = self.engine.changes
        return changes.open.size + changes.sealed_size > self._max_unwritten

    def heartbeat(self, timeout: float) -> float:
        """The seconds between heartbeats, on a connection that is dropped after `timeout`."""
        usual = timeout / BEATS_OF_SILENCE
        return usual if self.replication is None else min(usual, self.replication.heartbeat)

    def step(self, action: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
        """Run an action on the engine, then the operations that it woke. All changes are steps."""
        if self.failure.done():
            return
        engine = self.engine
        waits = engine.waits
        engine.now = self._sampled_at = self.now()
        engine.validation_budget, engine.boxes.step_size = _VALIDATION_BUDGET, 0
        try:
            action(*arguments)
            if waits.woken or waits.ready_queues:
                self._wake()
        except Exception as error:
            self.fail(error)
            return
        self.note_running(None)
        if engine.boxes.step_size > _LARGE_STEP and not self._is_resting:
            self._is_resting = True  # so that the commits which waited get a sync to themselves
            self.gate.after(partial(self.loop.call_later, _MAINTENANCE_REST, self._end_rest))
        while engine.transmission.unstarted_checks and not self.is_stopping:
            self._checks.start(engine.transmission.unstarted_checks.pop(0))
        if self._idle is not None and (engine.changes.open or engine.has_work):
            self.wake_writer()

    def note_running(self, running: Running | None) -> None:
        """A long step is sampled at the end of the operation that made it long."""
        if (now := self.now()) - self._sampled_at > _LONG_STEP_MS:
            self._sampled_at = now
            self.stalls.note_long_step()
        self.running = running

    def _wake(self) -> None:
        while self._wakes_left and (tx := events.next_to_wake(self.engine)):
            # While it was listed as woken, it may have timed out and begun another wait.
            if tx.waiter is not None and not tx.watched:
                tx.waiter.resume()
            self._wakes_left -= 1
            if not self._wakes_left:
                self.loop.call_soon(self.step, self._allow_wakes)

    def _allow_wakes(self) -> None:
        self._wakes_left = _WAKES_PER_TURN

    def call(self, action: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """A step with a result. The action may refuse, having changed nothing."""
        results: list[T] = []
        refusals: list[BrokerError] = []

        def attempt() -> None:
            try:
                results.append(action(*arguments))
            except BrokerError as error:
                refusals.append(error)

        self.step(attempt)
        if not results:
            raise (
                refusals[0] if refusals else InternalError("The daemon is stopping after a fault.")
            )
        return results[0]

    def note_restore(self) -> None:
        self.step(events.distrust_markers, self.engine)
        self.step(events.doubt_links, self.engine)

    def wake_links(self) -> None:
        self.engine.links.has_work = True
        self.wake_writer()

    def spawn(self, work: Coroutine[object, None, None]) -> asyncio.Task[None]:
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def folded(self) -> None:
        """Return once the store's tables have all that has happened so far."""
        self.step(self.engine.changes.fold_soon)
        await self.gate.passed()

    async def scan(self, scan: Callable[[Scanner], T]) -> T:
        await self.folded()
        try:
            return await self.store.scan(scan)
        except StoreFault as error:
            if is_fatal(error):
                raise
            log.exception("A scan of the store failed")  # a scan only reads, so memory is sound
            raise InternalError(f"The store could not be read: {error}. Try again.") from None

    async def catch_up(self) -> None:
        """After the clock has jumped: return once no maintenance is due and all is on disk."""
        engine = self.engine
        while not self.failure.done():
            self.step(events.run_slice, engine)
            passed = self.loop.create_task(self.folded())
            either: list[asyncio.Future[Any]] = [passed, self.failure]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            passed.cancel()
            if not self.failure.done() and events.next_due(engine) > engine.now:
                return

    async def stop(self) -> None:
        """Write the last changes, and send the answers that waited for them."""
        self.is_stopping = self.store.is_closing = True
        if self._alarm is not None:
            self._alarm.cancel()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._checks.stop()
        self.wake_writer()
        await self._writer
        if self.engine.poison.marks and not self.failure.done():
            self._poison_file.clear()
        self.gate.release()

    def wake_writer(self) -> None:
        if self._idle is not None:
            self._idle.set_result(None)
            self._idle = None

    async def _write_batches(self) -> None:
        """Group commit, with no timer: what arrives during one sync shares the next."""
        engine, changes = self.engine, self.engine.changes
        try:
            while not self.failure.done():
                for _ in range(_TURNS_FOR_LATECOMERS):
                    if not self.starting_requests:
                        break
                    await asyncio.sleep(0)
                if self.disk.is_slice_due and not self.is_stopping:
                    await self.disk.shrink_store()
                if engine.definitions_changed:
                    engine.definitions_changed = False
                    for hook in self.on_definitions_changed:
                        self.step(hook)
                if engine.links.has_work:
                    engine.links.has_work = False
                    for hook in self.on_link_work:
                        self.step(hook)
                if self.failure.done():
                    return
                if self.is_stopping:
                    changes.fold_soon()
                if changes.open:
                    own, batch = changes.open, engine.seal()
                    if batch.is_fold:  # so that the next slice of maintenance runs during its sync
                        self._follow_up()
                    if self.replication is None:
                        await self.store.write(batch)
                    else:
                        await self.replication.write(self.store, own, batch)
                    self.disk.written += changes.sealed_size
                    del own, batch
                    changes.written()
                    self.gate.release()
                    engine.trim()
                    if changes.open:  # otherwise the writer follows up when it goes idle
                        self._follow_up()
                elif self.is_stopping:
                    return
                elif engine.links.has_work or engine.definitions_changed:
                    self._follow_up()
                    await asyncio.sleep(0)
                else:
                    self._follow_up()
                    self._idle = self.loop.create_future()
                    await self._idle
        except Exception as error:
            self.fail(error)

    def _follow_up(self) -> None:
        """Log the engine's notices, check the disk, and set the alarm for the next maintenance."""
        engine = self.engine
        if self.is_stopping:
            return
        while engine.notices:
            log.warning("%s", engine.notices.pop(0))
        now = self.now()
        self.disk.check_if_due(now)
        if self._is_resting:
            return
        at = min(events.next_due(engine), now + _LONGEST_SLEEP_MS)
        if self._alarm is None or at < self._alarm_at:
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm_at = at
            self._alarm = self.loop.call_later(max(0, at - now) / 1000, self.step, self._maintain)

    def _maintain(self) -> None:
        self._alarm = None
        engine = self.engine
        # With too much unwritten, the writer sets the alarm again after the next batch.
        if engine.changes.open.size < _MAINTENANCE_YIELDS_AT and not self._is_resting:
            events.run_slice(engine)
            if abs(engine.now - self._folded_at) >= _LONGEST_SLEEP_MS:
                self._folded_at = engine.now
                engine.changes.fold_soon()
            engine.trim()
            self._follow_up()

    def _end_rest(self) -> None:
        self._is_resting = False
        self._follow_up()

    def _finish_check(self, check: Check, verdicts: list[Verdict]) -> None:
        events.finish_check(self.engine, check, verdicts)
        if verdicts[-1] is CRASHED:  # keep it only until the send that waited has committed
            self.loop.call_later(1, self.engine.verdicts.forget, CRASHED)
        if self.engine.transmission.runnable:
            self._follow_up()

    def fail(self, error: BaseException) -> None:
        self.gate.shut()
        if is_damage(error):
            self.store.note_damage()
        if not self.failure.done():
            if self.engine.poison.fresh is not None and not isinstance(error, StoreFault):
                self._poison_file.add(self.engine.poison.fresh)
            self.failure.set_result(error)

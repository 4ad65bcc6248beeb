"""The messages in endpoints' boxes. Only a bounded number of their bytes is kept in memory."""

from collections.abc import Iterable

from brokerd.engine.state.changes import Changes
from brokerd.engine.state.entities import FLIGHT, INBOX, NO_BOX, OUTBOX, Box, Endpoint, Run
from brokerd.engine.state.entries import Instance
from brokerd.engine.state.rows import Rows
from brokerd.engine.state.window import COMPLETE, Window

_TRIMMED_AT_ONCE = 20_000  # runs; the next batch trims more
_STEP_SIZE = 8 * 1024 * 1024


class Boxes:
    """Invariant: the counts of a box, its service and the daemon agree with the box's runs."""

    def __init__(self, rows: Rows, changes: Changes, instance: Instance) -> None:
        self._rows = rows
        self._changes = changes
        self._instance = instance
        self._cached: dict[int, Run] = {}  # oldest first
        self.cached_size = 0
        self.step_size = 0  # bytes of the runs that this step has loaded or removed

    @property
    def is_step_full(self) -> bool:
        """Whether work that can be put off should be, as this step has moved many bytes."""
        return self.step_size > _STEP_SIZE

    def next_run(self, box: Box, from_id: int = 0) -> Run | None:
        """The run that holds the message `from_id`, or else the first one after it."""
        return box.seek(from_id, self._refill)

    def append(self, endpoint: Endpoint, kind: int, run: Run, first: int = 0) -> None:
        """Put the run at the end of a box, with new ids or with reserved ones from `first` on."""
        box = endpoint.inbox if kind == INBOX else endpoint.box(kind)
        if box is NO_BOX:
            box = endpoint.add_box(kind)
        count = len(run.bodies)
        if not first:
            first = self._instance.next_number
            self._instance.next_number = first + count
        run.first, run.last = first, first + count - 1
        if not box.count:
            box.head = first
        self._admit(box, run)
        batch = self._changes.open
        batch.added_runs[run.last] = run
        batch.payload_size += run.size
        self._count(endpoint, box, count)

    def consume(self, endpoint: Endpoint, run: Run, through: int) -> None:
        """Remove the messages up to an id from the first run of a box, or any whole run."""
        box = run.box
        assert box is not None
        first = max(run.first, box.head)
        self._count(endpoint, box, first - through - 1)
        if through < run.last:
            box.head = through + 1
            return
        box.remove(run.last)
        self.step_size += run.size
        self._forget(run)
        batch = self._changes.open
        if batch.added_runs.pop(run.last, None) is None:
            batch.removed_runs.add(run.last)
        else:
            batch.payload_size -= run.size
        if not box.count:
            box.head, box.horizon = 0, COMPLETE
        elif first == box.head:
            following = self.next_run(box)
            assert following is not None
            box.head = following.first

    def prefetch(self, unloaded: Iterable[Box]) -> None:
        """Load the boxes that hold one message each, as those of posts do, in one read."""
        boxes = {box.head: box for box in unloaded if box.count == 1}
        for run in self._rows.small_runs(boxes) if boxes else ():
            if run.last not in self._cached:
                self._admit(boxes[run.last], run)
                boxes[run.last].horizon = COMPLETE

    def unload(self, endpoint: Endpoint) -> None:
        for box in (endpoint.inbox, endpoint.outbox, endpoint.retained, endpoint.flight):
            for run in box.items:
                self._forget(run)
                run.box = None  # a cycle would wait for the garbage collector

    def trim(self, limit: int) -> None:
        """Evict the oldest runs that are stored, and that no open transaction has received."""
        excess = self.cached_size - limit
        if excess <= 0:
            return
        excess += limit // 16
        unwritten = self._changes.open.added_runs
        victims, in_use = [], []
        for run in self._cached.values():
            if run.taken or run.last in unwritten:
                in_use.append(run)
            else:
                victims.append(run)
                excess -= run.size
            if excess <= 0 or len(victims) + len(in_use) >= _TRIMMED_AT_ONCE:
                break
        for run in in_use:  # to the back, so that the next trim does not pass over them again
            self._cached[run.last] = self._cached.pop(run.last)
        for run in victims:
            assert run.box is not None
            run.box.evict(run.last)
            self._forget(run)

    def _count(self, endpoint: Endpoint, box: Box, change: int) -> None:
        box.count += change
        batch = self._changes.open
        batch.endpoints.add(endpoint)
        if box.kind == INBOX:
            service = endpoint.service
            service.messages += change
            service.queue.depth += change
            batch.entries[service.id] = service
        elif box.kind == OUTBOX:
            self._instance.transmitting += change
            if endpoint.destination is not None:
                endpoint.destination.messages += change
                batch.entries[endpoint.destination.id] = endpoint.destination
        elif box.kind == FLIGHT:
            self._instance.transmitting += change

    def _admit(self, box: Box, run: Run) -> None:
        run.box = box
        box.add(run.last, run)
        self._cached[run.last] = run
        self.cached_size += run.size

    def _forget(self, run: Run) -> None:
        del self._cached[run.last]
        self.cached_size -= run.size

    def _refill(self, box: Window[int, Run]) -> int:
        assert isinstance(box, Box)
        runs, more = self._rows.runs(box.owner, box.kind, box.horizon)
        for run in runs:
            self.step_size += run.size
            if run.last not in self._cached and not self._changes.has_removed_run(run.last):
                self._admit(box, run)
        return runs[-1].last + 1 if more else COMPLETE

"""Locks, and the transactions that wait for a lock, a message or a sweep."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Final

from brokerd.engine.state.entries import Queue
from brokerd.engine.state.transaction import LockKey, Transaction
from brokerd_protocol.errors import Deadlock

#: A transaction that watches this is woken by the next slice of maintenance, in its turn.
NEXT_SLICE: Final = "the next slice"


class Wait(Exception):
    """The operation cannot go on yet. Run it again when it is woken."""


class Waits:
    """Invariant: a waiting transaction is listed under each of the things that it watches."""

    def __init__(self) -> None:
        self.watchers: dict[Hashable, dict[Transaction, None]] = {}
        self.woken: deque[Transaction] = deque()
        #: Queues that may have a group for a waiting reader, and how many readers to try.
        self.ready_queues: dict[Queue, int] = {}

    def watch(self, tx: Transaction, *things: Hashable, queue: Queue | None = None) -> Wait:
        if queue is not None and things != (queue,):  # it reads only some of the queue's groups
            things = (*things, (Queue, queue))
        tx.watched, tx.watched_queue = things, queue
        for thing in things:
            self.watchers.setdefault(thing, {})[tx] = None
        return Wait()

    def pause(self, tx: Transaction, op: object, go_on: Callable[[], object]) -> Wait:
        """Let others be served half-way through a long operation, which `go_on` then continues."""
        tx.underway = op, go_on
        return self.watch(tx, NEXT_SLICE)

    def stop(self, tx: Transaction) -> None:
        for thing in tx.watched:
            watchers = self.watchers[thing]
            del watchers[tx]
            if not watchers:
                del self.watchers[thing]
        tx.watched, tx.watched_queue, tx.wanted = (), None, None

    def wake(self, tx: Transaction) -> None:
        self.stop(tx)
        self.woken.append(tx)

    def wake_all(self, thing: Hashable) -> None:
        if thing in self.watchers:
            for tx in list(self.watchers[thing]):
                self.wake(tx)

    def wake_readers(self, queue: Queue) -> None:
        """Have every reader of the queue look again, after a change of definitions."""
        self.wake_all(queue)
        self.wake_all((Queue, queue))

    def note_ready(self, queue: Queue) -> None:
        readers = self.watchers.get(queue)
        if readers:
            self.ready_queues[queue] = len(readers)


class Locks:
    """Invariant: one transaction holds a key, and no cycle of waits is ever completed.

    A freed lock passes to the longest waiter.
    """

    def __init__(self, waits: Waits) -> None:
        self.holders: dict[LockKey, Transaction] = {}
        #: Those that wait for another transaction's application lock, which is not held here.
        self.behind: dict[Transaction, Transaction] = {}
        self._waits = waits

    def acquire(self, tx: Transaction, key: LockKey) -> None:
        holder = self.holders.get(key)
        if holder is None:
            self.holders[key] = tx
            tx.locks.append(key)
        elif holder is not tx:
            self.want(tx, key)
            raise self._waits.watch(tx, (Locks, key))

    def want(self, tx: Transaction, key: LockKey) -> None:
        """Note that `tx` cannot go on while another holds `key`, unless that closes a cycle."""
        if self.closes_cycle(tx, self.holders.get(key)):
            raise Deadlock(
                "This transaction and another waited for each other's conversation groups, and "
                "this one was rolled back. Run it again."
            )
        tx.wanted = key

    def closes_cycle(self, tx: Transaction, holder: Transaction | None) -> bool:
        """Whether `holder` is waiting, perhaps through others, for `tx`."""
        seen = set()
        while holder is not None and holder is not tx and holder not in seen:
            seen.add(holder)
            holder = self.blocker_of(holder)
        return holder is tx and bool(seen)

    def blocker_of(self, tx: Transaction) -> Transaction | None:
        return self.behind.get(tx) if tx.wanted is None else self.holders.get(tx.wanted)

    def release(self, key: LockKey) -> None:
        del self.holders[key]
        waiting = self._waits.watchers.get((Locks, key))
        if waiting:
            heir = next(iter(waiting))
            self._waits.wake(heir)
            self.acquire(heir, key)

"""Workers' processes. A crash rolls back all that one holds, and only one message caused it."""

from brokerd.engine.state.entries import Queue
from brokerd.engine.state.transaction import Transaction

_DRAINING_MS = 2000  # a worker asks again twice a second, for as long as the message is there


class Processes:
    """Invariant: a transaction is listed under its `process` while it holds messages."""

    def __init__(self) -> None:
        #: Each transaction with whether another of its process has lost its connection.
        self._holders: dict[bytes, dict[Transaction, bool]] = {}
        #: Those that hold a message from a crash, and get no other until it is done.
        self._isolated: set[bytes] = set()
        #: Those that must run empty for such a message: its queue, and until when that is believed.
        self._draining: dict[bytes, tuple[Queue, int]] = {}

    def may_receive(self, process: bytes, queue: Queue, now: int) -> bool:
        wanted, until = self._draining.get(process, (queue, 0))
        return process not in self._isolated and (queue is wanted or until <= now)

    def isolate(self, process: bytes, queue: Queue, now: int) -> bool:
        """For a message from a crash. False if the process must first finish its other work."""
        self._draining = {key: one for key, one in self._draining.items() if one[1] > now}
        if process in self._holders:
            self._draining[process] = queue, now + _DRAINING_MS
            return False
        self._draining.pop(process, None)
        self._isolated.add(process)
        return True

    def add(self, process: bytes, tx: Transaction) -> None:
        if not tx.process:
            tx.process = process
            self._holders.setdefault(process, {})[tx] = False

    def remove(self, tx: Transaction) -> None:
        holders = self._holders[tx.process]
        del holders[tx]
        if not holders:
            del self._holders[tx.process]
            self._isolated.discard(tx.process)

    def note_loss(self, tx: Transaction) -> bool:
        """`tx` has lost its connection. Returns whether its process held other messages too."""
        holders = self._holders[tx.process]
        if not holders[tx] and len(holders) > 1:
            holders.update(dict.fromkeys(holders, True))
        return holders[tx]

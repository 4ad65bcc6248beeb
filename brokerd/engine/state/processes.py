"""Workers' processes. A crash rolls back all that one holds, and only one message caused it."""

from brokerd.engine.state.transaction import Transaction


class Processes:
    """Invariant: a transaction is listed under its `process` while it holds messages."""

    def __init__(self) -> None:
        #: Each transaction with whether another of its process has lost its connection.
        self._holders: dict[bytes, dict[Transaction, bool]] = {}
        #: Those that hold a message from a crash, and get no other until it is done.
        self.isolated: set[bytes] = set()

    def is_busy(self, process: bytes) -> bool:
        return process in self._holders

    def add(self, process: bytes, tx: Transaction) -> None:
        if not tx.process:
            tx.process = process
            self._holders.setdefault(process, {})[tx] = False

    def remove(self, tx: Transaction) -> None:
        holders = self._holders[tx.process]
        del holders[tx]
        if not holders:
            del self._holders[tx.process]
            self.isolated.discard(tx.process)

    def note_loss(self, tx: Transaction) -> bool:
        """`tx` has lost its connection. Returns whether its process held other messages too."""
        holders = self._holders[tx.process]
        if not holders[tx] and len(holders) > 1:
            holders.update(dict.fromkeys(holders, True))
        return holders[tx]

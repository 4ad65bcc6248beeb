"""The engine: the holders of state, wired together. The functions in `rules` act on it."""

from collections import deque
from hashlib import blake2b

from brokerd.engine.state import records
from brokerd.engine.state.boxes import Boxes
from brokerd.engine.state.cache import Cache
from brokerd.engine.state.catalog import Catalog
from brokerd.engine.state.changes import Batch, Changes
from brokerd.engine.state.entities import DeadLetter
from brokerd.engine.state.entries import DestinationQueue, Entry, History, Instance, Queue
from brokerd.engine.state.limits import Limits
from brokerd.engine.state.monitors import Monitor
from brokerd.engine.state.peers import Links, Peer
from brokerd.engine.state.poison import Poison
from brokerd.engine.state.prepared import Prepared, Remainder
from brokerd.engine.state.processes import Processes
from brokerd.engine.state.ready import ReadyIndex
from brokerd.engine.state.records import RecordTable
from brokerd.engine.state.rows import Rows
from brokerd.engine.state.subscriptions import Subscriptions
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.transmission import Transmission
from brokerd.engine.state.users import User
from brokerd.engine.state.verdicts import Verdicts
from brokerd.engine.state.waits import NEXT_SLICE, Locks, Waits

_EPOCHS_KEPT = 1000
_LARGE_WRITE = 8 * 1024 * 1024
_FIRST_TRANSIENT_ID = 2**32  # definitions keep the small ids, which views show


class Engine:
    """The runtime sets `now` before each step. The only randomness is this start's `epoch`."""

    def __init__(
        self, rows: Rows, entries: list[Entry], limits: Limits, epoch: bytes, now: int
    ) -> None:
        self.rows = rows
        self.limits = limits
        self.epoch = epoch
        self.now = now
        self.pending = 0  # bytes that large transactions have sent and not committed
        self.disk_is_low = False
        self.disk_free = 0
        self.validation_budget = 0  # bytes that this step may still parse
        self.expire_records_at = now
        self.schedules_rest_until = 0
        self.transactions_seen = 0
        self.numbered: dict[int, Transaction] = {}  # those that a view has shown
        self.programs: set[str] = set()  # the programs that a queue may name as its reader
        self.monitors: dict[Queue, Monitor] = {}
        self.relay_failures: dict[str, str] = {}  # by the configured outbox whose relay is down
        self.definitions_changed = False  # since the runtime last ran its hooks for that
        self.notices: list[str] = []  # for the log
        self.full_queues: dict[
            Queue, dict[DestinationQueue | Peer, None]
        ] = {}  # each with who waits for room in it

        entries = entries or [Instance(), History()]
        self.instance = next(entry for entry in entries if isinstance(entry, Instance))
        self.history = next(entry for entry in entries if isinstance(entry, History))
        changes = self.changes = Changes(self.instance.commit_number)
        self.catalog = Catalog(entries, changes)
        self.waits = Waits()
        self.locks = Locks(self.waits)
        self.boxes = Boxes(rows, changes, self.instance)
        self.cache = Cache(rows, changes, self.catalog, self.boxes, self.locks)
        self.ready = ReadyIndex(self.cache, changes, self.locks, self.waits)
        self.transmission = Transmission(self.catalog)
        self.subscriptions = Subscriptions(entries)
        self.verdicts = Verdicts()
        self.poison = Poison()
        self.processes = Processes()
        self.links = Links(self.catalog, changes)
        self.users = self.catalog.names_of(User)
        self.prepared: dict[bytes, Prepared] = {}  # the undecided ones, by marker
        self.applying: list[Prepared] = []  # large commits that are not wholly applied, in order
        self.remainders: deque[Remainder] = deque()
        self.settled = RecordTable[bytes, bool](records.SETTLED, changes, rows)
        self.clients = RecordTable[bytes, list[int]](records.CLIENTS, changes, rows)
        self.commit_keys = RecordTable[str, int](records.COMMIT_KEYS, changes, rows)
        #: What a commit over HTTP did, for a caller that repeats it.
        self.outcomes = RecordTable[str, bytes](records.OUTCOMES, changes, rows)
        self.dead_letters = RecordTable[int, DeadLetter](records.DEAD_LETTERS, changes, rows)
        self.group_states = RecordTable[bytes, bytes](records.GROUP_STATES, changes, rows)
        #: By an unnamed group's id: how many dead letters keep its state.
        self.group_letters = RecordTable[bytes, int](records.GROUP_LETTERS, changes, rows)

        self.history.epochs = (*self.history.epochs[-_EPOCHS_KEPT:], (epoch, changes.durable))
        self.catalog.changed(self.history)
        noise = int.from_bytes(blake2b(epoch, digest_size=10).digest())
        self._uuid_tail = 0x7 << 76 | (noise >> 68) << 64 | 0b10 << 62 | noise & (2**61 - 1)

    def new_uuid(self) -> bytes:
        """A version 7 UUID: those made together sort together, and so share index pages."""
        self._uuid_tail += 1
        return (self.now << 80 | self._uuid_tail).to_bytes(16)

    def new_number(self) -> int:
        self.instance.next_number += 1
        return self.instance.next_number - 1

    def new_definition_id(self) -> int:
        self.instance.next_definition += 1
        return self.instance.next_definition - 1

    def new_transient_id(self) -> int:
        return _FIRST_TRANSIENT_ID + self.new_number()

    @property
    def last_transient_id(self) -> int:
        return _FIRST_TRANSIENT_ID + self.instance.next_number - 1

    @property
    def has_work(self) -> bool:
        """Whether a step has left the runtime something to do besides writing."""
        return self.links.has_work or self.definitions_changed or self.has_slices

    @property
    def has_slices(self) -> bool:
        """Whether work that is done in slices is waiting for its next one."""
        if self.transmission.runnable:
            return True
        return (
            bool(self.remainders) or NEXT_SLICE in self.waits.watchers
        ) and not self.is_writing_much

    @property
    def is_writing_much(self) -> bool:
        """Large transactions pause meanwhile, so that no commit waits for two large writes."""
        return self.changes.sealed_size > _LARGE_WRITE

    def reset(self, tx: Transaction) -> None:
        """Empty a transaction that has ended, or has handed over what it held."""
        if tx.number:
            del self.numbered[tx.number]
        if tx.process:
            self.processes.remove(tx)
        tx.reset()

    def unblock_all(self) -> None:
        """After a change of definitions: have everything that is held tried again."""
        self.full_queues.clear()
        self.transmission.unblock_all()
        self.links.unblock_all()
        self.definitions_changed = self.links.has_work = True

    def seal(self) -> Batch:
        """Close the open batch. The store must copy it before the next step."""
        self.instance.commit_number = self.changes.open.number
        self.catalog.changed(self.instance)
        # Sweeps read the tables, and a journal needs disk space.
        if self.catalog.sweeps or self.disk_is_low:
            self.changes.fold_soon()
        return self.changes.seal()

    def trim(self) -> None:
        """Bring the caches back within their limits. Only between steps."""
        if not self.changes.unfolded:
            self.cache.trim(self.limits.cache_dialogs)
            self.boxes.trim(self.limits.cache_bytes)
            self.links.trim()

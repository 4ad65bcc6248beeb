"""Transactions that are stored before they are applied.

One kind is undecided, and a SQL database's commit decides it. The other is too large to apply in
one step: it is stored in pieces, committed by one entry, and then applied a piece at a time.
"""

from collections import deque
from dataclasses import dataclass, field

from brokerd.engine.state.entities import Endpoint
from brokerd.engine.state.entries import DestinationKey, DestinationQueue, Entry, Service
from brokerd.engine.state.transaction import Client, Transaction


@dataclass(eq=False, kw_only=True)
class Piece(Entry):
    """Some of a large transaction's intents. It is deleted by the step that applies them."""

    prepared_id: int  # if no such entry is stored, the transaction never committed
    count: int  # of its intents
    offset: int  # how many of the transaction's reserved message ids earlier pieces use
    content: bytes = field(repr=False)  # emptied in memory once it is in the store's tables

    def __post_init__(self) -> None:
        self.stored_in = 0  # the batch that writes it


class Summary:
    """What storing a transaction has found out about its intents so far."""

    def __init__(self, prepared_id: int) -> None:
        self.prepared_id = prepared_id
        self.pieces: deque[Piece] = deque()
        self.position = 0  # in the intents: of the next one to store, and later to apply
        self.messages = 0
        self.services: set[Service] = set()  # its own
        self.targets: set[str] = set()  # the names of the services that it sends to
        self.order_keys: set[DestinationKey] = set()  # for the target groups that it sends to


@dataclass(eq=False, kw_only=True)
class Prepared(Entry):
    marker: bytes  # its row in the SQL database's table of markers
    table: bytes  # that table's random identity
    database_id: int
    prepared_at: int
    service_ids: tuple[int, ...]  # a dropped service is kept until the transaction is applied
    content: bytes = field(repr=False)  # its locks, and its intents unless it has pieces
    #: Where the marker table is, and its server's facts. Only clients compare them.
    place: str | None = None
    server: tuple[str, ...] = ()
    #: The first of the message ids that were reserved for what it sends, or 0.
    turn: int = 0
    #: Once a large transaction has committed: messages from this id on wait for it. Until then, 0.
    barrier: int = 0

    def __post_init__(self) -> None:
        self.tx: Transaction
        self.summary: Summary
        self.client: Client | None = None  # the client that prepared it, unless we have restarted

    @property
    def last_id(self) -> int:
        return self.turn + self.summary.messages - 1


class Remainder:
    """What is still to do for a large transaction that has ended. It keeps the locks till then."""

    def __init__(self, tx: Transaction, committed: Prepared | None = None) -> None:
        self.tx, self.committed = tx, committed
        #: After a rollback: the endpoints to charge with `failure`, each with its cursor.
        self.failed: dict[Endpoint, int] = {}
        self.failure, self.crashed = "", False
        self.destinations: set[DestinationQueue] = set()  # where its messages had to wait
        self.is_done = False

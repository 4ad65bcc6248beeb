"""A transaction that is durable but undecided: a SQL database's commit decides it."""

from dataclasses import dataclass, field

from brokerd.engine.state.catalog import Entry
from brokerd.engine.state.transaction import Client, Transaction


@dataclass(eq=False, kw_only=True)
class Prepared(Entry):
    marker: bytes  # its row in the SQL database's table of markers
    table: bytes  # that table's random identity
    database_id: int
    prepared_at: int
    service_ids: tuple[int, ...]  # a dropped service is kept until the transaction is settled
    content: bytes = field(repr=False)  # its intents and locks
    #: Where the marker table is, and its server's facts. Only clients compare them.
    place: str | None = None
    server: tuple[str, ...] = ()
    #: The first of the message ids that were set aside for its sends to target groups, or 0.
    turn: int = 0

    def __post_init__(self) -> None:
        self.tx: Transaction
        self.client: Client | None = None  # the client that prepared it, unless we have restarted

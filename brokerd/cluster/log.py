"""The log, as the nodes see it. `postgres.py` implements it, and the simulator has another."""

from enum import Enum, IntEnum, auto
from typing import NamedTuple, Protocol

from brokerd.sqlite.positions import Position

#: Of all that is in the log and the snapshots. Raise it with the format of the store or the tables.
FORMAT = 1
#: What a record counts for in the log's volume, besides its content.
OVERHEAD = 128


class Kind(IntEnum):
    CLAIM = 0  # an epoch's first record, which is never deleted
    BEAT = 1  # a sign of life
    PART = 2  # of a batch that goes on in the next record
    BATCH = 3
    RESIGNATION = 4  # the last record of a primary that stops


class Record(NamedTuple):
    number: int
    epoch: bytes
    kind: int
    content: bytes  # encrypted
    volume: int  # the log's bytes before compression, from its beginning up to and with this

    @property
    def position(self) -> Position:
        return Position(self.number, self.epoch)


class Outcome(Enum):
    STORED = auto()
    REFUSED = auto()  # the position is another epoch's, or the record before it is not there
    WARNED = auto()  # it is visible, and a failover of PostgreSQL may still lose it


class Page(NamedTuple):
    """The log at one moment."""

    cluster: bytes
    trimmed: int  # records before this one may have been deleted
    halted: str | None  # why no node may go on
    head: Record  # without its content
    probed_epoch: bytes | None  # the epoch that the log's history has at the probe
    records: list[Record]


class Snapshot(NamedTuple):
    id: bytes
    position: Position
    format: int
    chunks: int = 0
    size: int = 0


class Report(NamedTuple):
    """What a node says of itself."""

    name: str
    directory: bytes  # its data directory's id
    epoch: bytes | None  # if it is the primary
    position: int
    lag: float
    format: int
    version: str
    address: str
    link_address: str | None
    signature: bytes  # of its addresses, to which others send secrets
    problem: str | None


class Overview(NamedTuple):
    cluster: bytes
    halted: str | None
    secrets: bytes
    head: Position
    successor: str | None  # the node that the head's primary has been asked to hand over to
    nodes: list[tuple[Report, float]]  # each with its age in seconds
    snapshot: Snapshot  # the newest
    is_uploading: bool  # a node is at work on a newer one
    since_snapshot: int  # bytes of the log
    size: int  # of all that the log keeps


class Log(Protocol):
    """Every call ends within a bounded time, or raises Unavailable."""

    async def append(self, record: Record, previous: bytes, is_repeat: bool) -> Outcome:
        """Store the record after one of the epoch `previous`. Repeating it confirms it anew.

        A claim is also refused if the log is halted, or trimmed up to its position.
        """

    async def read(self, after: int, probe: int) -> Page:
        """Some of the records that follow a position."""

    async def survey(self, report: Report | None) -> Overview:
        """Store the report, unless another running node has its name."""

    async def halt(self, why: str) -> None: ...

    async def halt_if_lacking(self, cluster: bytes, position: Position, why: str) -> bool:
        """Halt, unless the server that confirms writes has the position in its history."""

    async def name_successor(self, epoch: bytes, node: str) -> None: ...

    async def begin_snapshot(self, snapshot: Snapshot) -> bool:
        """False if another is being uploaded, or its position has been trimmed."""

    async def add_chunk(self, snapshot: bytes, number: int, content: bytes) -> None: ...

    async def finish_snapshot(self, snapshot: Snapshot) -> None: ...

    async def read_chunk(self, snapshot: bytes, number: int) -> bytes | None: ...

    async def trim(self) -> None:
        """Keep two snapshots, and delete the records before the older, but for the claims."""

    async def close(self) -> None: ...

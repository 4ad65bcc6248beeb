"""What the runtime and the layers above it know of a cluster. `brokerd.cluster` has the rest."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from brokerd.engine.state.changes import Batch
from brokerd.sqlite.positions import Position
from brokerd.store import Store

log = logging.getLogger("brokerd")

PRIMARY, STANDBY, GONE = "primary", "standby", "gone"


class Deposed(Exception):
    """This node must stop being the primary. The message says why."""


class TableCommit(NamedTuple):
    database_id: int
    statements: list[bytes] | None  # None removes the database's file
    #: Commits the file, once the record is confirmed and before anyone hears of it.
    finish: Callable[[Position], Awaitable[None]] | None = None


class NodeStatus(NamedTuple):
    """A node, as it last reported itself."""

    name: str
    role: str
    position: int
    lag: float  # seconds since it last had all of the log
    silence: float  # seconds since its report
    version: str
    address: str
    link_address: str | None
    problem: str | None


@dataclass
class ClusterStatus:
    """A node keeps this current, whichever role it has."""

    name: str
    node: str = ""
    is_primary: bool = False
    lag: float = 0.0
    log_size: int = 0
    nodes: list[NodeStatus] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)  # by the part that has each

    @property
    def standbys(self) -> list[NodeStatus]:
        """Those that could take over."""
        return [node for node in self.nodes if node.role == STANDBY and node.problem is None]

    def note(self, part: str, problem: object) -> bool:
        """Keep a problem and log it once, or with None clear it. True if that is a change."""
        before = self.problems.pop(part, None)
        if problem is not None:
            self.problems[part] = str(problem)
            if before != str(problem):
                log.warning("%s", problem)
        return before != self.problems.get(part)

    def warnings(self) -> list[str]:
        found = [
            f"The node {node.name!r} is gone. It last reported {node.silence:.0f} s ago."
            if node.role == GONE
            else f"The node {node.name!r} has a problem. {node.problem}"
            for node in self.nodes
            if node.name != self.node and (node.role == GONE or node.problem)
        ]
        return found + ["No standby could take over. Start another node."] * (not self.standbys)


class Replication(Protocol):
    """A primary's side of the log."""

    epoch: bytes
    status: ClusterStatus
    #: Seconds between heartbeats, so that others give up on a lost primary as the standbys do.
    heartbeat: float

    def join(self, commit: TableCommit) -> None:
        """Have it share the record of the batch that is open."""

    async def write(self, store: Store, own: Batch, sealed: Batch) -> None:
        """Append `own` to the log, and then write `sealed`, which is the same batch or a fold."""

    def writing(self) -> AbstractContextManager[None]:
        """Around a write that commits wait for. If it hangs, the primary steps down."""

    async def switch(self, node: str) -> None:
        """Hand over to a standby, soon. Raises a BrokerError if it could not take over."""

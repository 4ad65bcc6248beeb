"""Operations that the daemon's own callers use, and that no client can send."""

from dataclasses import dataclass

from brokerd.engine.state.entries import Named, Queue
from brokerd.engine.state.subscriptions import Occasion
from brokerd.engine.state.transaction import Client
from brokerd_protocol.operations import Operation, Prepare, Query, Rollback


@dataclass
class Abort(Operation):
    """Roll back. With a `failure`, the received messages are charged an attempt."""

    failure: str | None
    named: Rollback | None = None  # a client's rollback, if it names the message that failed
    is_lost: bool = False  # whether the cause is that the connection ended


@dataclass
class RollbackTo(Operation):
    """Undo all but the first `intents`."""

    intents: int


class JoinSends(Operation):
    """Merge sends into runs, as a client does, when no savepoint is left to return to."""


@dataclass
class NoteCommit(Operation):
    """Record a client's commit that a table file has decided."""

    client: Client
    slot: int
    number: int


class PrepareTables(Prepare):
    """Prepare for a table file's commit. The locks are kept even if there is nothing else."""


class AwaitRemainder(Operation):
    """Wait until the transaction's last commit or rollback, which was large, is complete."""


@dataclass
class NoteTableCommits(Operation):
    """Store a table file's count of commits, by which a start notices one from another moment."""

    database_id: int
    count: int


@dataclass
class NoteTableChanges(Operation):
    """A commit has changed these tables, by their ids, so their subscriptions fire."""

    database_id: int
    tables: dict[int, Occasion]


@dataclass
class SubscribeToQuery(Operation):
    service: str
    broker_instance: bytes | None
    message: str
    timeout: int  # seconds
    tables: tuple[int, ...] = ()
    refusal: Occasion | None = None  # for a query that is unfit, which fires at once


@dataclass
class EndSubscriptions(Operation):
    number: int | None  # None for all


@dataclass
class GetOutcome(Query):
    key: str


@dataclass
class SetOutcome(Operation):
    """With the commit, remember for a day what it did."""

    key: str
    value: bytes


@dataclass
class RepairSome(Operation):
    """Retry or discard messages that a search has found, and that the user may read."""

    is_retry: bool
    is_dry_run: bool
    #: Each id, with its dialog's handle if it is failing and None if it is a dead letter.
    messages: list[tuple[int, bytes | None]]
    held_back: set[bytes]  # the rule adds to it


class LockTables(Operation):
    """Tables are locked in the engine, so that it finds deadlocks between them and groups."""


@dataclass
class CheckSchema(Operation):
    schema: str


@dataclass
class RevokeAll(Operation):
    """Take all of a user's grants in the database."""

    user: str


@dataclass
class SetOwner(Operation):
    entry: Named
    owner_id: int


@dataclass
class ActivateProcedure(Operation):
    """The caller has checked that the procedure exists, and may run as that user."""

    queue: Queue
    procedure: str
    user_id: int

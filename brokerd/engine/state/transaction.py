"""A transaction is locks plus a list of intents, which it reads back through one overlay."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final, Protocol, TypeVar

from brokerd.engine.state.entities import Endpoint, Group, Headers, Run, rank, weigh_trace
from brokerd.engine.state.entries import Database, Queue, Sweep
from brokerd.engine.state.reading import HeldGroups, Members
from brokerd.engine.state.users import User
from brokerd.engine.state.window import Window
from brokerd_protocol.errors import BrokerError
from brokerd_protocol.system import ErrorInfo

if TYPE_CHECKING:
    from brokerd.engine.state.prepared import Remainder, Summary

#: A group's id; or, as text, a transaction key or the lock on tables or a sweep.
LockKey = bytes | str

K = TypeVar("K")
V = TypeVar("V")

LARGE = 2000  # dialogs or groups in one transaction

_MANY_MESSAGES = 50_000
_LARGE_SIZE = 16 * 1024 * 1024
_INTENT_WEIGHT: Final = 256
_DIALOG_WEIGHT: Final = 1536


class Overlay:
    """The changes that a transaction's intents make, which only that transaction sees.

    An intent's `show` adds its change, and its `hide` takes the latest change back.
    """

    __slots__ = """touched opened cursors ended moved ticks_cancelled values sent_size sent_count
        received_size""".split()

    def __init__(self) -> None:
        #: Each with the first intent that names it. The cache keeps these endpoints.
        self.touched: dict[Endpoint, Intent] = {}
        self.opened: set[Endpoint] = set()
        self.cursors: dict[Endpoint, int] = {}  # the id from which an inbox is still unread
        self.ended: dict[Endpoint, End] = {}
        self.moved: dict[Endpoint, Group] = {}
        self.ticks_cancelled: dict[Endpoint, SetTimer] = {}
        self.values: dict[Group, SetState] = {}
        self.sent_size = self.sent_count = self.received_size = 0


_BLANK: Final = Overlay()  # shared by every transaction without intents, and never written to


def _restore(shown: dict[K, V], key: K, before: V | None) -> None:
    if before is None:
        del shown[key]
    else:
        shown[key] = before


class Open:
    __slots__ = ("endpoint",)

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def show(self, overlay: Overlay) -> None:
        overlay.touched.setdefault(self.endpoint, self)
        overlay.opened.add(self.endpoint)
        overlay.sent_size += _DIALOG_WEIGHT

    def hide(self, overlay: Overlay) -> None:
        overlay.opened.remove(self.endpoint)
        overlay.sent_size -= _DIALOG_WEIGHT


class Send:
    __slots__ = ("at", "delay_ms", "endpoint", "run", "turn")

    def __init__(self, endpoint: Endpoint, run: Run, delay_ms: int, at: int = 0) -> None:
        self.endpoint, self.run, self.delay_ms = endpoint, run, delay_ms
        self.at = at  # a post's time, in place of a delay
        self.turn = 0  # the first message id that a prepare has reserved for the run

    def show(self, overlay: Overlay) -> None:
        overlay.touched.setdefault(self.endpoint, self)
        overlay.sent_size += self.run.size
        overlay.sent_count += len(self.run.bodies)

    def hide(self, overlay: Overlay) -> None:
        overlay.sent_size -= self.run.size
        overlay.sent_count -= len(self.run.bodies)


class Take:
    """The messages of `run` with ids from `first` to `last` were received."""

    __slots__ = ("_before", "endpoint", "first", "last", "run")

    def __init__(self, endpoint: Endpoint, run: Run, first: int, last: int) -> None:
        self.endpoint, self.run, self.first, self.last = endpoint, run, first, last

    def show(self, overlay: Overlay) -> None:
        overlay.touched.setdefault(self.endpoint, self)
        self._before = overlay.cursors.get(self.endpoint)
        overlay.cursors[self.endpoint] = self.last + 1
        if not self.run.taken:
            self.run.taken = True
            overlay.received_size += self.run.size

    def hide(self, overlay: Overlay) -> None:
        _restore(overlay.cursors, self.endpoint, self._before)
        if (self._before or 0) <= self.run.first:  # no earlier Take was of this run
            self.run.taken = False
            overlay.received_size -= self.run.size


class End:
    __slots__ = ("_before", "cleanup", "endpoint", "error", "trace", "turn")

    def __init__(
        self,
        endpoint: Endpoint,
        error: ErrorInfo | None,
        cleanup: bool,
        trace: Headers | None = None,
    ) -> None:
        self.endpoint, self.error, self.cleanup, self.trace = endpoint, error, cleanup, trace
        self.turn = 0  # the message id that a prepare has reserved for the EndDialog

    def show(self, overlay: Overlay) -> None:
        overlay.touched.setdefault(self.endpoint, self)
        self._before: End | None = overlay.ended.get(self.endpoint)
        overlay.ended[self.endpoint] = self
        overlay.sent_size += _INTENT_WEIGHT + weigh_trace(self.trace)

    def hide(self, overlay: Overlay) -> None:
        _restore(overlay.ended, self.endpoint, self._before)
        overlay.sent_size -= _INTENT_WEIGHT + weigh_trace(self.trace)


class SetTimer:
    __slots__ = ("delay_ms", "endpoint", "trace")

    def __init__(
        self, endpoint: Endpoint, delay_ms: int | None, trace: Headers | None = None
    ) -> None:
        self.endpoint, self.delay_ms, self.trace = endpoint, delay_ms, trace

    def show(self, overlay: Overlay) -> None:
        overlay.touched.setdefault(self.endpoint, self)
        overlay.sent_size += _INTENT_WEIGHT + weigh_trace(self.trace)
        if self.delay_ms is None:
            overlay.ticks_cancelled.setdefault(self.endpoint, self)

    def hide(self, overlay: Overlay) -> None:
        overlay.sent_size -= _INTENT_WEIGHT + weigh_trace(self.trace)
        if overlay.ticks_cancelled.get(self.endpoint) is self:
            del overlay.ticks_cancelled[self.endpoint]


class Move:
    def __init__(self, endpoint: Endpoint, group: Group) -> None:
        self.endpoint, self.group = endpoint, group

    def show(self, overlay: Overlay) -> None:
        overlay.touched.setdefault(self.endpoint, self)
        self._before = overlay.moved.get(self.endpoint)
        overlay.moved[self.endpoint] = self.group
        overlay.sent_size += _INTENT_WEIGHT

    def hide(self, overlay: Overlay) -> None:
        _restore(overlay.moved, self.endpoint, self._before)
        overlay.sent_size -= _INTENT_WEIGHT


class SetState:
    def __init__(self, group: Group, value: bytes | None) -> None:
        self.group, self.value = group, value

    def show(self, overlay: Overlay) -> None:
        self._before: SetState | None = overlay.values.get(self.group)
        overlay.values[self.group] = self
        overlay.sent_size += _INTENT_WEIGHT + len(self.value or b"")

    def hide(self, overlay: Overlay) -> None:
        _restore(overlay.values, self.group, self._before)
        overlay.sent_size -= _INTENT_WEIGHT + len(self.value or b"")


class ClaimKey:
    def __init__(self, key: str, outcome: bytes | None = None) -> None:
        self.key, self.outcome = key, outcome

    def show(self, overlay: Overlay) -> None:
        overlay.sent_size += _INTENT_WEIGHT + len(self.outcome or b"")

    def hide(self, overlay: Overlay) -> None:
        overlay.sent_size -= _INTENT_WEIGHT + len(self.outcome or b"")


class Bury:
    """A received message is also to become a dead letter."""

    def __init__(self, endpoint: Endpoint, run: Run, reason: str) -> None:
        self.endpoint, self.run, self.reason = endpoint, run, reason

    def show(self, overlay: Overlay) -> None:
        overlay.sent_size += self.run.size

    def hide(self, overlay: Overlay) -> None:
        overlay.sent_size -= self.run.size


Intent = Open | Send | Take | Bury | End | SetTimer | Move | SetState | ClaimKey


@dataclass(slots=True)
class Client:
    """A client's identity, with the number of its last commit in each of its slots."""

    id: bytes
    commits: list[int]
    saved_in: int = 0  # the last batch that stores `commits`
    is_connected: bool = True
    address: str = ""


class Owner(Protocol):
    def kill(self, error: BrokerError) -> None:
        """Roll the transaction back, within a step, for a reason that is not its caller's."""


class Waiter(Protocol):
    def resume(self) -> None:
        """Run the operation that waited again, within a step."""


class Transaction:
    """It is used again after each commit, so that a request can go on past one."""

    __slots__ = """client login home owner waiter database user sweep wanted watched watched_queue
        intents savepoints locks overlay unranked held members takes takes_listed holds_suspect
        number locked_at pending summary remainder underway process silence""".split()

    def __init__(
        self,
        database: Database,
        client: Client | None = None,
        owner: Owner | None = None,
        login: User | None = None,
    ) -> None:
        self.client = client
        self.login, self.home = login, database  # a login of None is the admin
        self.owner = owner  # None once the transaction is prepared, or has ended
        self.waiter: Waiter | None = None
        # The executor sets these for each operation, since T-SQL has USE and EXECUTE AS.
        self.database, self.user = database, login
        self.sweep: Sweep | None = None  # the last one that the transaction started
        self.wanted: LockKey | None = None  # the lock that the transaction waits for
        self.watched: tuple[Hashable, ...] = ()
        self.watched_queue: Queue | None = None
        self.remainder: Remainder | None = None  # of its last commit or rollback, if it was large
        self.reset()

    def reset(self) -> None:
        self.intents: list[Intent] = []
        self.savepoints: list[int] = []
        self.locks: list[LockKey] = []
        self.overlay = _BLANK
        #: Held groups that may have unread messages which `held` does not know of.
        self.unranked: dict[Group, None] = {}
        self.held: HeldGroups | None = None
        self.members: dict[Group, Members] = {}
        #: The Takes among the first `takes_listed` intents, by their last id. Only `bury` asks.
        self.takes: Window[None, Take] | None = None
        self.takes_listed = 0
        #: An operation that goes on over several steps, and what does its next slice.
        self.underway: tuple[object, Callable[[], object]] | None = None
        self.holds_suspect = False
        # A worker's receive gives these: its process's id, and the seconds that it may be silent.
        self.process, self.silence = b"", 0.0
        self.number = self.locked_at = 0
        self.pending = 0  # its share of `Engine.pending`
        self.summary: Summary | None = None  # while it is being stored

    @property
    def is_large(self) -> bool:
        """Whether ending it in one step would stall other clients, or storing it has begun."""
        return (
            self.summary is not None
            or len(self.locks) > LARGE
            or len(self.intents) > 4 * LARGE
            or len(self.overlay.touched) > LARGE
            or self.overlay.sent_count > _MANY_MESSAGES  # each may become a dead letter
            or (self.overlay.sent_size > _LARGE_SIZE and self.overlay.sent_count > 1)
        )

    def intend(self, intent: Intent) -> None:
        if self.overlay is _BLANK:
            self.overlay = Overlay()
        self.intents.append(intent)
        intent.show(self.overlay)

    def retract(self) -> Intent:
        """Take the last intent back. Its locks are kept."""
        intent, overlay = self.intents.pop(), self.overlay
        intent.hide(overlay)
        if self.takes is not None and self.takes_listed > len(self.intents):
            self.takes_listed -= 1
            if isinstance(intent, Take):
                self.takes.remove(intent.last)
        if not isinstance(intent, SetState | ClaimKey | Bury):
            if overlay.touched[intent.endpoint] is intent:
                del overlay.touched[intent.endpoint]
            self.note_unread(intent.endpoint)
        return intent

    def note_unread(self, endpoint: Endpoint) -> None:
        """A member of a held group may have an unread message that comes before its others."""
        moved_to = self.overlay.moved.get(endpoint)
        group = moved_to or endpoint.group
        self.unranked[group] = None
        members = self.members.get(group) if moved_to is None else self.members_of(group)
        if members is not None and endpoint in self.overlay.touched:
            members.touched.lower(endpoint)
        elif members is not None and endpoint.inbox.head:
            members.floor = min(members.floor, rank(endpoint.priority, endpoint.inbox.head))

    def members_of(self, group: Group) -> Members:
        if (members := self.members.get(group)) is None:
            members = self.members[group] = Members()
        return members

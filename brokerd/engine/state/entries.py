"""Entries: the few things that are always wholly in memory. engine/stored.py has their format."""

from __future__ import annotations

from bisect import insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from brokerd.engine.state.entities import DEFAULT_PRIORITY, Endpoint, Group
from brokerd.engine.state.ranking import Ranking
from brokerd.engine.state.reasons import Reason
from brokerd.engine.state.spelling import Spellings, did_you_mean
from brokerd.engine.state.window import Window
from brokerd_protocol import errors, system

MASTER = "master"

#: A priority's contract, local service and remote service. None matches any.
Criteria = tuple[str | None, ...]

#: Annotated as `float`, a 5 from the client would become 5.0 in compiled code.
Seconds = int | float

# The forms of a route's address.
LOCAL, TCP, LINK = "local", "tcp://", "link://"


def quote(name: str) -> str:
    """A name as error messages show it, which may be before its length is checked."""
    return repr(name if len(name) <= 256 else name[:256] + "...")


@dataclass(eq=False, kw_only=True)
class Entry:
    id: int = 0


@dataclass(eq=False, kw_only=True)
class Instance(Entry):
    """The counters that every batch saves."""

    commit_number: int = 0
    next_number: int = 1  # for messages, endpoints, destination queues and sweeps
    next_definition: int = 65536  # SQL Server's scripts take lower ids for built-in objects
    transmitting: int = 0  # messages in the transmission queue


@dataclass(eq=False, kw_only=True)
class History(Entry):
    """Each start's random epoch, with the commit number that it started from."""

    id: int = 1
    epochs: tuple[tuple[bytes, int], ...] = ()


class Naming(NamedTuple):
    """How entries of one kind are spoken of, and found."""

    noun: str
    unknown: type[errors.BrokerError] = errors.UnknownObject
    #: Whether a name in another letter case finds one, as in SQL Server.
    folds_case: bool = True


@dataclass(eq=False, kw_only=True)
class Named(Entry):
    name: str
    database_id: int = 0  # 0 for what belongs to the whole daemon
    built_in: bool = False
    owner_id: int = 0  # a user's; 0 is the admin
    database: Database = field(init=False, repr=False)

    @staticmethod
    def naming() -> Naming:
        """A method, because mypyc makes a field of every constant in a dataclass."""
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{self.naming().noun} {self.name!r}"


N = TypeVar("N", bound=Named)


class Names(dict[str, N]):
    def __init__(self, kind: type[N]) -> None:
        self.kind, self._naming = kind, kind.naming()
        self.spellings = Spellings()

    def add(self, entry: N) -> None:
        if entry.name not in self:
            self.spellings.add(entry.name)
        self[entry.name] = entry

    def remove(self, entry: N) -> None:
        del self[entry.name]
        self.spellings.remove(entry.name)

    def find(self, name: str, any_case: bool = False) -> N | None:
        """The entry of that name; or, if its kind allows, the only one in another letter case."""
        found = self.get(name)
        if found is not None or not (any_case or self._naming.folds_case):
            return found
        # A query's thread may look while the engine removes a name.
        alike = [entry for key in self.spellings.in_any_case(name) if (entry := self.get(key))]
        if len(alike) > 1:
            spellings = " and ".join(repr(one.name) for one in sorted(alike, key=lambda e: e.id))
            raise self._naming.unknown(
                f"There is no {self._naming.noun} {quote(name)}, and it could mean {spellings}. "
                "Give the name in its exact letter case."
            )
        return alike[0] if alike else None

    def did_you_mean(self, name: str) -> str:
        return did_you_mean(name, self.spellings.candidates(name))

    def need(self, name: str) -> N:
        found = self.get(name) or self.find(name)
        if found is not None:
            return found
        cure = self.did_you_mean(name) or " Create it first."
        raise self._naming.unknown(f"There is no {self._naming.noun} {quote(name)}.{cure}")


@dataclass(eq=False, kw_only=True)
class MessageType(Named):
    validation: str = "none"
    schema: str | None = None

    @staticmethod
    def naming() -> Naming:
        return Naming("message type", errors.UnknownMessageType, folds_case=False)


@dataclass(eq=False, kw_only=True)
class Contract(Named):
    types: dict[str, str]  # who may send each type
    has_gained: bool = False  # whether it was altered

    @staticmethod
    def naming() -> Naming:
        return Naming("contract", errors.UnknownContract, folds_case=False)

    def agrees(self, types: dict[str, str]) -> bool:
        """A program from before it gained types must still be able to start."""
        return types == self.types or (self.has_gained and allows_all(self.types, types))


def allows_all(types: dict[str, str], others: dict[str, str]) -> bool:
    """Whether a contract with `types` lets each side send all that one with `others` does."""
    return all(types.get(name) in (sender, "any") for name, sender in others.items())


@dataclass(eq=False, kw_only=True)
class Queue(Named):
    enabled: bool = True
    retention: bool = False
    poison: str = "backoff"
    max_attempts: int = 5
    retry_delay: Seconds = 0  # here and in the next, 0 is not set
    retry_max_delay: Seconds = 0
    max_messages: int = 0  # 0 is no limit
    rollbacks: int = 0  # consecutive ones; counted only for poison="disable"
    activation: str | None = None  # the program or procedure that reads the queue
    activation_user: int | None = None  # for a procedure: the user that it runs as
    max_readers: int = 1
    activation_enabled: bool = True

    @staticmethod
    def naming() -> Naming:
        return Naming("queue")

    def __post_init__(self) -> None:
        self.is_received_from = False  # since it was last activated
        self.last_receive_at = self.last_empty_at = 0
        self.enqueued = self.received = 0  # since the daemon started
        self.depth = 0  # the sum of its services' messages
        self.services: dict[Service, None] = {}
        self.notifications: dict[EventNotification, None] = {}
        self.new_work_turns = 0  # how many receives prefer new work before the next retry
        #: By priority: the rank up to which those receives have found nothing but retries.
        self.retries_through: dict[int, int] = {}
        #: Its services by the rank of their first ready group, once it has had more than one.
        self.ranking: Ranking[Service] | None = None

    def add_service(self, service: Service) -> None:
        service.queue, service.queue_id = self, self.id
        self.services[service] = None
        self.depth += service.messages
        unranked: Iterable[Service] = [service]
        if self.ranking is None and len(self.services) > 1:
            self.ranking, unranked = Ranking(), self.services
        for one in unranked:
            if self.ranking is not None and one.messages:
                self.ranking.lower(one)

    def remove_service(self, service: Service) -> None:
        del self.services[service]
        self.depth -= service.messages
        if self.ranking is not None:
            self.ranking.place(service, 0)


@dataclass(eq=False, kw_only=True)
class Service(Named):
    """Ready groups are indexed by service, so a change of queue rewrites no message."""

    queue_id: int
    contracts: tuple[str, ...]
    idle_limit: Seconds = 0
    dropped: bool = False  # it has given up its name, and stays until its dialogs are gone
    messages: int = 0
    dialogs: int = 0
    half_closed: int = 0
    queue: Queue = field(init=False, repr=False)
    ready: Window[int, Group] = field(init=False, repr=False)

    @staticmethod
    def naming() -> Naming:
        return Naming("service", errors.UnknownService, folds_case=False)


@dataclass(eq=False, kw_only=True)
class Priority(Named):
    level: int = DEFAULT_PRIORITY
    contract: str | None = None
    local_service: str | None = None
    remote_service: str | None = None

    @staticmethod
    def naming() -> Naming:
        return Naming("priority")

    @property
    def criteria(self) -> Criteria:
        return self.contract, self.local_service, self.remote_service


@dataclass(eq=False, kw_only=True)
class Topic(Named):
    subscribers: tuple[str, ...] = ()
    linked: tuple[tuple[str, str], ...] = ()  # subscribers elsewhere, by link and service

    @staticmethod
    def naming() -> Naming:
        return Naming("topic", folds_case=False)


@dataclass(eq=False, kw_only=True)
class Route(Named):
    address: str
    service: str | None = None
    broker_instance: bytes | None = None
    expires_at: int = 0

    @staticmethod
    def naming() -> Naming:
        return Naming("route")


def is_made_by_join(name: str, address: str, service: str | None) -> bool:
    """A route that `link join` made is named LINK/SERVICE, or a start of that and a number."""
    full, (start, _, number) = f"{address.removeprefix(LINK)}/{service}", name.rpartition("/")
    is_cut = number.isdecimal() and len(name) < len(full) and full.startswith(start)
    return address.startswith(LINK) and service is not None and (name == full or is_cut)


@dataclass(eq=False, kw_only=True)
class EventNotification(Named):
    queue_id: int
    service: str
    event: str
    broker_instance: bytes | None = None
    created_at: int = 0
    dialog: bytes | None = None
    queue: Queue = field(init=False, repr=False)

    @staticmethod
    def naming() -> Naming:
        return Naming("event notification")


@dataclass(eq=False, kw_only=True)
class Schedule(Named):
    cron: str
    from_service: str
    to_service: str
    timezone: str = "UTC"
    contract: str = system.DEFAULT
    type: str = system.DEFAULT
    body: bytes = b""
    encoding: str | None = None
    next_at: int = 0  # the first tick that has not been posted; 0 if there is none
    last_at: int = 0

    @staticmethod
    def naming() -> Naming:
        return Naming("schedule")

    @property
    def due_key(self) -> int:
        return self.next_at << 64 | self.id


class OutboxReport(NamedTuple):
    at: int
    pending: int
    refused: int
    oldest_age: Seconds
    error: str | None


@dataclass(eq=False, kw_only=True)
class OutboxTable(Named):
    """An outbox in an application's SQL database. Its receipt is the state of a hidden group."""

    place: str = ""  # where its relay last said that it is

    @staticmethod
    def naming() -> Naming:
        return Naming("outbox", folds_case=False)

    def __post_init__(self) -> None:
        self.report: OutboxReport | None = None


@dataclass(eq=False, kw_only=True)
class Database(Named):
    broker_id: bytes
    enabled: bool = True
    dropped: bool = False
    dead_letters: int = 0
    honor_priority: bool = False
    #: How many commits it has shared with its file of tables; None if it has no such file.
    table_commits: int | None = None

    @staticmethod
    def naming() -> Naming:
        return Naming("database", errors.UnknownDatabase)

    def __post_init__(self) -> None:
        self.message_types = Names(MessageType)
        self.contracts = Names(Contract)
        self.queues = Names(Queue)
        self.services = Names(Service)
        self.priorities = Names(Priority)
        self.topics = Names(Topic)
        self.routes = Names(Route)
        self.routes_by_service: dict[str | None, list[Route]] = {}
        self.routed_names = Spellings()
        self.routes_by_address: dict[str, set[Route]] = {}
        self.priorities_by_criteria: dict[Criteria, Priority] = {}
        self.notifications = Names(EventNotification)
        self.schedules = Names(Schedule)
        self.outboxes = Names(OutboxTable)
        spaces: list[Names[Any]] = [self.message_types, self.contracts, self.queues, self.services]
        spaces += [self.priorities, self.topics, self.routes, self.notifications]
        spaces += [self.schedules, self.outboxes]
        self.names: dict[type[Named], Names[Any]] = {names.kind: names for names in spaces}

    @property
    def why_disabled(self) -> str:
        return f"The broker of {self} is disabled. Enable it."

    @property
    def tables_lock(self) -> str:
        return f"tables of {self.id}"

    def index(self, entry: Named) -> None:
        """List a route or a priority under what it matches. Unindex it before that changes."""
        if isinstance(entry, Priority):
            self.priorities_by_criteria[entry.criteria] = entry
        elif isinstance(entry, Route):
            routes = self.routes_by_service.setdefault(entry.service, [])
            if not routes and entry.service is not None:
                self.routed_names.add(entry.service)
            insort(routes, entry, key=lambda route: route.id)
            self.routes_by_address.setdefault(entry.address, set()).add(entry)

    def unindex(self, entry: Named) -> None:
        if isinstance(entry, Priority):
            del self.priorities_by_criteria[entry.criteria]
        elif isinstance(entry, Route):
            self.routes_by_address[entry.address].remove(entry)
            if not self.routes_by_address[entry.address]:
                del self.routes_by_address[entry.address]
            routes = self.routes_by_service[entry.service]
            routes.remove(entry)
            if not routes:
                del self.routes_by_service[entry.service]
                if entry.service is not None:
                    self.routed_names.remove(entry.service)


class DestinationKey(NamedTuple):
    """What the messages in a destination queue wait for."""

    database_id: int  # the sender's
    service: str
    broker: bytes | None  # the service's, if it matters
    #: Both are set only in an order queue, which waits for an earlier transaction.
    from_service: str | None = None
    target_group: str | None = None


@dataclass(eq=False, kw_only=True)
class DestinationQueue(Entry):
    """The endpoints whose outgoing messages wait for one destination, in the order sent."""

    key: DestinationKey
    messages: int = 0
    waiting: Window[int, Endpoint] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.key = DestinationKey(*self.key)
        self.reason: Reason | None = None  # why it is blocked


@dataclass(eq=False, kw_only=True)
class Sweep(Entry):
    """A change to many dialogs, made in slices and resumed after a restart."""

    action: str
    subject: str  # names the changed object in error texts
    service_ids: tuple[int, ...]
    up_to: int  # endpoints numbered from here on are newer than the sweep
    starts_after: int  # a sweep reads the tables, so they must have this commit first
    contract: str | None = None
    state: str | None = None
    active_before: int | None = None
    peer_id: int | None = None
    to_service: str | None = None
    new_service: str | None = None  # where a redirect sends what is held for `to_service`
    is_dry_run: bool = False
    enables: int | None = None  # a database to enable at the end
    position: int = 0
    letters_position: int = 0  # the id up to which a dropped database's dead letters are gone
    dialogs: int = 0
    messages: int = 0
    # What a redirect could not move, and the first of those dialogs, each with its reason.
    dialogs_left: int = 0
    messages_left: int = 0
    left: tuple[tuple[bytes, str], ...] = ()
    groups_left: tuple[str, ...] = ()  # target groups whose later dialogs it must leave too

    def __post_init__(self) -> None:
        self.services = frozenset(self.service_ids)
        self.began_at = 0  # the position after this start's first slice

"""Every entry, by its id and its name, and the indexes that follow from them."""

from collections.abc import Iterable
from typing import Any, TypeVar

from brokerd.engine.state.changes import Changes
from brokerd.engine.state.entries import (
    MASTER,
    Database,
    DestinationKey,
    DestinationQueue,
    Entry,
    EventNotification,
    Named,
    Names,
    OutboxTable,
    Queue,
    Schedule,
    Service,
    Sweep,
)
from brokerd.engine.state.spelling import Spellings
from brokerd.engine.state.users import Token
from brokerd.engine.state.window import Window
from brokerd_protocol import system

E = TypeVar("E", bound=Entry)
N = TypeVar("N", bound=Named)


class Catalog:
    """Invariant: every entry is under its id, and under its name unless it is being dropped."""

    def __init__(self, entries: list[Entry], changes: Changes) -> None:
        self._changes = changes
        self.by_id: dict[int, Entry] = {}
        self._own_names: dict[type[Named], Names[Any]] = {}
        self.databases = self.names_of(Database)
        self.destinations: dict[DestinationKey, DestinationQueue] = {}
        self.sweeps: list[Sweep] = []
        self.due_schedules = Window[None, Schedule](None)
        self.outboxes: dict[OutboxTable, None] = {}  # of every database
        self.tokens: dict[bytes, Token] = {}  # by digest
        self.services_named: dict[str, dict[Service, None]] = {}  # in any database
        self.service_names = Spellings()
        self.redefined_queues: dict[Queue, None] = {}  # since activation last looked
        self.services_moved = 0  # how often one has changed its queue
        # What an entry refers to is linked before it.
        order: list[type[Entry]] = [Database, Queue]
        for entry in sorted(entries, key=lambda e: order.index(type(e)) if type(e) in order else 2):
            self._link(entry)

    def get(self, kind: type[E], entry_id: int) -> E | None:
        entry = self.by_id.get(entry_id)
        return entry if isinstance(entry, kind) else None

    def need(self, kind: type[E], entry_id: int) -> E:
        entry = self.by_id[entry_id]
        assert isinstance(entry, kind)
        return entry

    def names_of(self, kind: type[N]) -> Names[N]:
        """The entries of a kind that belongs to no database."""
        if kind not in self._own_names:
            self._own_names[kind] = Names(kind)
        return self._own_names[kind]

    @property
    def system_service(self) -> Service:
        return self.databases[MASTER].services[system.NOTIFICATION_SERVICE]

    def services(self) -> list[Service]:
        return [entry for entry in self.by_id.values() if isinstance(entry, Service)]

    def services_of(self, database: Database) -> list[Service]:
        """With the dropped services, whose posts may still be on their way."""
        found = (service for queue in database.queues.values() for service in queue.services)
        return sorted(found, key=lambda service: service.id)

    def dropped_among(self, service_ids: Iterable[int]) -> list[Service]:
        services = (self.get(Service, service_id) for service_id in service_ids)
        return [service for service in services if service is not None and service.dropped]

    def revive(self, service: Service) -> None:
        """Store a dropped service again, because a transaction that outlasted it refers to it."""
        for entry in (service.database, service.queue, service):
            if entry.id not in self.by_id:
                self.add(entry)

    def find_service(
        self, home: Database, name: str, broker: bytes | None = None
    ) -> Service | None:
        """The named broker's service; else our own; else another database's, enabled ones first."""
        if broker is None and name in home.services:
            return home.services[name]
        named = tuple(self.services_named.get(name, ()))  # a query's thread may be the caller
        found = [service for service in named if broker in (None, service.database.broker_id)]
        return min(found, key=lambda s: (not s.database.enabled, s.database.id), default=None)

    def add(self, entry: Entry) -> None:
        self._link(entry)
        self.changed(entry)

    def changed(self, entry: Entry) -> None:
        self._changes.open.entries[entry.id] = entry

    def unname(self, entry: Named) -> None:
        names = self._names_for(entry)
        if names.get(entry.name) is entry:
            names.remove(entry)
            if entry.database_id:
                entry.database.unindex(entry)
            if isinstance(entry, Service):
                del self.services_named[entry.name][entry]
                if not self.services_named[entry.name]:
                    del self.services_named[entry.name]
                    self.service_names.remove(entry.name)

    def remove(self, entry: Entry) -> None:
        del self.by_id[entry.id]
        self._changes.open.entries[entry.id] = None
        if isinstance(entry, Named):
            self.unname(entry)
        if isinstance(entry, Service):
            entry.queue.remove_service(entry)
        elif isinstance(entry, Queue):
            self.redefined_queues[entry] = None
        elif isinstance(entry, EventNotification):
            del entry.queue.notifications[entry]
            self.redefined_queues[entry.queue] = None
        elif isinstance(entry, DestinationQueue):
            del self.destinations[entry.key]
        elif isinstance(entry, Sweep):
            self.sweeps.remove(entry)
        elif isinstance(entry, Schedule):
            self.due_schedules.discard(entry.due_key)
        elif isinstance(entry, OutboxTable):
            del self.outboxes[entry]
        elif isinstance(entry, Token):
            del self.tokens[entry.digest]

    def set_next_tick(self, schedule: Schedule, at: int) -> None:
        self.due_schedules.discard(schedule.due_key)
        schedule.next_at = at
        if at:
            self.due_schedules.add(schedule.due_key, schedule)
        self.changed(schedule)

    def move_service(self, service: Service, queue: Queue) -> None:
        service.queue.remove_service(service)
        queue.add_service(service)
        self.services_moved += 1

    def _names_for(self, entry: Named) -> Names[Any]:
        return (
            entry.database.names[type(entry)] if entry.database_id else self.names_of(type(entry))
        )

    def _name(self, entry: Named) -> None:
        self._names_for(entry).add(entry)
        if entry.database_id:
            entry.database.index(entry)
        if isinstance(entry, Service):
            if entry.name not in self.services_named:
                self.service_names.add(entry.name)
            self.services_named.setdefault(entry.name, {})[entry] = None

    def _link(self, entry: Entry) -> None:
        self.by_id[entry.id] = entry
        if isinstance(entry, Named):
            if entry.database_id:
                entry.database = self.need(Database, entry.database_id)
            if not (isinstance(entry, Service | Database) and entry.dropped):
                self._name(entry)
        if isinstance(entry, Service):
            self.need(Queue, entry.queue_id).add_service(entry)
            entry.ready = Window(entry.id, horizon=1)
        elif isinstance(entry, Queue):
            self.redefined_queues[entry] = None
        elif isinstance(entry, EventNotification):
            queue = entry.queue = self.need(Queue, entry.queue_id)
            queue.notifications[entry] = self.redefined_queues[queue] = None
        elif isinstance(entry, DestinationQueue):
            self.destinations[entry.key] = entry
            entry.waiting = Window(entry.id, horizon=1)
        elif isinstance(entry, Sweep):
            self.sweeps.append(entry)
        elif isinstance(entry, Schedule) and entry.next_at:
            self.due_schedules.add(entry.due_key, entry)
        elif isinstance(entry, OutboxTable):
            self.outboxes[entry] = None
        elif isinstance(entry, Token):
            self.tokens[entry.digest] = entry

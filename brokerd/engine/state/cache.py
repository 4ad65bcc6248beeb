"""Endpoints and groups in memory: a cache over their stored rows."""

from collections.abc import Callable, Collection
from itertools import islice

from brokerd.engine.state.boxes import Boxes
from brokerd.engine.state.catalog import Catalog
from brokerd.engine.state.changes import Changes
from brokerd.engine.state.entities import Endpoint, Group
from brokerd.engine.state.entries import DestinationQueue, Service
from brokerd.engine.state.peers import Channel
from brokerd.engine.state.rows import Member, Rows
from brokerd.engine.state.waits import Locks
from brokerd.engine.state.window import COMPLETE, Window

_PAGE = 128
_READ_AT_ONCE = 500
_PASSED_AT_ONCE = 2000  # endpoints in use, of which a large transaction has many
_TRIMMED_AT_ONCE = 10_000  # endpoints; the next batch trims more


class Cache:
    """Invariant: what is cached is right, and the store is right about everything else.

    So a changed or removed entity stays cached until the next fold, and a stored row is
    ignored when its entity is cached. An endpoint's group is cached whenever the endpoint is.
    """

    def __init__(
        self, rows: Rows, changes: Changes, catalog: Catalog, boxes: Boxes, locks: Locks
    ) -> None:
        self._rows = rows
        self._changes = changes
        self._catalog = catalog
        self._boxes = boxes
        self._holders = locks.holders
        self.endpoints: dict[bytes, Endpoint] = {}  # oldest first
        self.groups: dict[bytes, Group] = {}
        self.due: Window[None, Endpoint] = Window(None, horizon=1)
        self._removed: set[Endpoint] = set()
        self._loose_groups: dict[Group, None] = {}  # those that may have no cached member
        # Handles mostly rise with time, so this spares a read for each new one.
        self._highest_uncached = rows.highest_handle()

    def endpoint(self, handle: bytes) -> Endpoint | None:
        """The endpoint, even if it is not `alive`."""
        found = self.endpoints.get(handle)
        if found is None and handle <= self._highest_uncached:
            self.prefetch((handle,))
            return self.endpoints.get(handle)
        return found

    def prefetch(self, handles: Collection[bytes]) -> None:
        missing = [handle for handle in handles if handle not in self.endpoints]
        for start in range(0, len(missing), _READ_AT_ONCE):
            self.admit(self._rows.endpoints(missing[start : start + _READ_AT_ONCE]))

    def group(self, group_id: bytes) -> Group | None:
        """The group, even if it is not `alive`."""
        found = self.groups.get(group_id)
        if found is None and (found := self._rows.group(group_id)) is not None:
            self.admit_group(found)
        return found

    def owner_of_message(self, message_id: int) -> bytes | None:
        """The handle of the endpoint whose inbox may hold the message."""
        for endpoint in self._changes.unfolded.endpoints:
            if endpoint.inbox.head == message_id:
                return endpoint.handle
        return self._rows.owner_of_message(message_id)

    def first_ready_group(self, service: Service, from_rank: int = 0) -> Group | None:
        return service.ready.seek(from_rank, self._refill_service)

    def first_ready_member(self, group: Group, from_rank: int = 0) -> Endpoint | None:
        return group.ready.seek(from_rank, self._refill_group)

    def first_due(self) -> Endpoint | None:
        return self.due.seek(0, self._refill_due)

    def first_waiting(self, destination: DestinationQueue) -> Endpoint | None:
        return destination.waiting.seek(0, self._refill_destination)

    def first_in_channel(self, channel: Channel, from_id: int) -> tuple[int, bytes] | None:
        return channel.runs.seek(from_id, self._refill_channel)

    def admit_group(self, group: Group) -> None:
        group.service = self._catalog.need(Service, group.service_id)
        group.ready = Window(group.id, group.rank or COMPLETE)
        self.groups[group.id] = group
        self._loose_groups[group] = None
        if group.rank and not group.hidden:
            group.listed = group.rank
            group.service.ready.add(group.rank, group)

    def admit(self, members: list[Member]) -> list[Endpoint]:
        """Cache the stored endpoints that are not cached yet, and return those."""
        admitted = []
        for endpoint, stored_group in members:
            if endpoint.handle in self.endpoints:
                continue
            group = self.groups.get(stored_group.id)
            if group is None:
                self.admit_group(group := stored_group)
            endpoint.group, endpoint.service = group, group.service
            self.endpoints[endpoint.handle] = endpoint
            group.cached_members += 1
            if group.cached_members == group.members:
                group.ready.horizon = COMPLETE
            if endpoint.rank:
                group.ready.add(endpoint.rank, endpoint)
            if endpoint.due_at:
                self.due.add(endpoint.due_key, endpoint)
            if endpoint.destination_id:
                destination = endpoint.destination = self._catalog.need(
                    DestinationQueue, endpoint.destination_id
                )
                destination.waiting.add(endpoint.place_in_line, endpoint)
            admitted.append(endpoint)
        return admitted

    def leave_group(self, endpoint: Endpoint) -> None:
        group = endpoint.group
        group.cached_members -= 1
        if not group.cached_members:
            self._loose_groups[group] = None

    def note_unlocked(self, group: Group) -> None:
        if not group.cached_members:
            self._loose_groups[group] = None

    def remove(self, endpoint: Endpoint) -> None:
        """Delete an endpoint that is in no window. It stays cached until its row is deleted."""
        endpoint.alive = False
        changes = self._changes
        changes.open.endpoints.add(endpoint)
        if endpoint.stored is not None:
            self._removed.add(endpoint)
        else:
            del self.endpoints[endpoint.handle]
            if endpoint in changes.unfolded.endpoints:
                changes.open.rowless.append(endpoint)
            else:
                changes.open.endpoints.remove(endpoint)

    def trim(self, limit: int) -> None:
        """Evict what is stored and used by no transaction. Call this only after a fold."""
        unwritten = self._changes.open
        written = self._removed - unwritten.endpoints
        self._removed -= written
        for endpoint in written:
            del self.endpoints[endpoint.handle]
        excess = len(self.endpoints) - limit
        if excess > 0:
            count = min(excess + limit // 64, _TRIMMED_AT_ONCE)
            in_use = 0
            for endpoint in list(islice(self.endpoints.values(), count)):
                del self.endpoints[endpoint.handle]
                holder = self._holders.get(endpoint.group_id)
                if endpoint in unwritten.endpoints or (
                    holder is not None and endpoint in holder.overlay.touched
                ):
                    self.endpoints[endpoint.handle] = endpoint
                    if (in_use := in_use + 1) == _PASSED_AT_ONCE:
                        break
                else:
                    self._evict(endpoint)
        loose, self._loose_groups = self._loose_groups, {}
        for group in loose:
            if group.cached_members or group.id in self._holders:
                continue  # it is loose again when its last member leaves, or it is unlocked
            if group in unwritten.groups:
                self._loose_groups[group] = None
                continue
            del self.groups[group.id]
            if group.listed:
                group.service.ready.evict(group.listed)

    def _evict(self, endpoint: Endpoint) -> None:
        self._highest_uncached = max(self._highest_uncached, endpoint.handle)
        self._boxes.unload(endpoint)
        self.leave_group(endpoint)
        if endpoint.rank:
            endpoint.group.ready.evict(endpoint.rank)
        if endpoint.due_at:
            self.due.evict(endpoint.due_key)
        if endpoint.destination is not None:
            endpoint.destination.waiting.evict(endpoint.place_in_line)

    def _refill_service(self, window: Window[int, Group]) -> int:
        page = self._rows.ready_groups(window.owner, window.horizon, _PAGE)
        return self._admit_page(page, lambda endpoint: endpoint.rank, with_messages=True)

    def _refill_group(self, window: Window[bytes, Endpoint]) -> int:
        page = self._rows.ready_members(window.owner, window.horizon, _PAGE)
        return self._admit_page(page, lambda endpoint: endpoint.rank, with_messages=True)

    def _refill_due(self, window: Window[None, Endpoint]) -> int:
        page = self._rows.due_endpoints(window.horizon, _PAGE)
        return self._admit_page(page, lambda endpoint: endpoint.due_key)

    def _refill_destination(self, window: Window[int, Endpoint]) -> int:
        page = self._rows.waiting_endpoints(window.owner, window.horizon, _PAGE)
        return self._admit_page(page, lambda endpoint: endpoint.place_in_line)

    def _refill_channel(self, window: Window[int, tuple[int, bytes]]) -> int:
        page = self._rows.channel_runs(window.owner, window.horizon, _PAGE)
        for last, handle in page:
            if not (window.has(last) or self._changes.has_removed_run(last)):
                window.add(last, (last, handle))
        missing = {handle for _, handle in page if handle not in self.endpoints}
        if missing:
            self._boxes.prefetch(e.flight for e in self.admit(self._rows.endpoints(missing)))
        return page[-1][0] + 1 if len(page) == _PAGE else COMPLETE

    def _admit_page(
        self, page: list[Member], key: Callable[[Endpoint], int], with_messages: bool = False
    ) -> int:
        admitted = self.admit(page)
        if with_messages:
            self._boxes.prefetch(endpoint.inbox for endpoint in admitted)
        return key(page[-1][0]) + 1 if len(page) == _PAGE else COMPLETE

"""The ready index: which endpoint of a group, and which group of a service, is received next."""

from brokerd.engine.state.cache import Cache
from brokerd.engine.state.changes import Changes
from brokerd.engine.state.dialog_states import ENDED
from brokerd.engine.state.entities import Endpoint, Group, rank
from brokerd.engine.state.entries import Queue, Service
from brokerd.engine.state.waits import Locks, Waits


class ReadyIndex:
    """Invariant: a service lists exactly its groups that an unfiltered receive could take.

    A locked group is not listed, so readers pass over it at no cost.
    """

    def __init__(self, cache: Cache, changes: Changes, locks: Locks, waits: Waits) -> None:
        self._cache = cache
        self._changes = changes
        self._holders = locks.holders
        self._waits = waits

    def update(self, endpoint: Endpoint) -> None:
        head = endpoint.inbox.head
        if head and endpoint.state not in ENDED:
            self.set_rank(endpoint, rank(endpoint.priority, head))
        elif endpoint.rank:
            self.set_rank(endpoint, 0)

    def set_rank(self, endpoint: Endpoint, new_rank: int) -> None:
        if new_rank == endpoint.rank:
            return
        group = endpoint.group
        if endpoint.rank:
            group.ready.remove(endpoint.rank)
        if new_rank:
            group.ready.add(new_rank, endpoint)
        if not group.rank or endpoint.rank == group.rank or 0 < new_rank < group.rank:
            endpoint.rank = new_rank
            first = endpoint if group.members == 1 else self._cache.first_ready_member(group)
            group.rank = 0 if first is None else first.rank
            self._changes.open.groups.add(group)
            self.relist(group)
        else:
            endpoint.rank = new_rank

    def relist(self, group: Group) -> None:
        key = 0 if group.hidden or group.id in self._holders else group.rank
        if key != group.listed:
            service = group.service
            if group.listed:
                service.ready.remove(group.listed)
            if key:
                service.ready.add(key, group)
                if service.queue.ranking is not None:
                    service.queue.ranking.lower(service, key)
                self._waits.note_ready(service.queue)
            group.listed = key

    def first(self, queue: Queue, from_rank: int = 0) -> Group | None:
        """The first listed group of any of the queue's services, from a rank on."""
        if queue.ranking is None:
            for service in queue.services:  # one at most
                if service.messages:
                    return self._cache.first_ready_group(service, from_rank)
            return None
        best, position = None, 0
        while position <= from_rank and (found := queue.ranking.seek(position, self._rank_of)):
            group = self._cache.first_ready_group(found[1], from_rank)
            if group is not None and (best is None or group.rank < best.rank):
                best = group
            position = found[0] + 1
        return best

    def _rank_of(self, service: Service) -> int:
        group = self._cache.first_ready_group(service) if service.messages else None
        return 0 if group is None else group.rank

    def announce(self, group: Group, member: Endpoint | None = None) -> None:
        """Wake the transactions that hold or watch the group, since it may have new messages."""
        holder = self._holders.get(group.id)
        if holder is not None:
            holder.unranked[group] = None
            if member is not None:
                holder.note_unread(member)
            if holder.watched_queue is group.service.queue:
                self._waits.wake(holder)
        else:
            self._waits.wake_all(group.id)

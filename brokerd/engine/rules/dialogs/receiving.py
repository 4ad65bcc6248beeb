"""Choosing the next group and its messages. Receiving only moves the transaction's cursors."""

from collections.abc import Iterator
from functools import partial
from heapq import heappop, heappush
from itertools import chain
from uuid import UUID

from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import check_transaction_size
from brokerd.engine.rules.dialogs import dialogs, failures, groups
from brokerd.engine.state.dialog_states import ENDED
from brokerd.engine.state.entities import Endpoint, Group, Run, rank
from brokerd.engine.state.entries import Queue
from brokerd.engine.state.ranking import Ranking
from brokerd.engine.state.reading import HeldGroups
from brokerd.engine.state.transaction import Bury, Take, Transaction
from brokerd.engine.state.window import COMPLETE, Window
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

#: A receive stops past this many bytes.
REPLY_SIZE = 4 * 1024 * 1024
_GROUPS_AT_ONCE = 1000
_RETRIES_PASSED_AT_ONCE = 200
_NEW_WORK_TURNS = 3  # between two retries, while both kinds wait

#: A rank, an endpoint, its next run, and the id of the first unread message in that.
Unread = tuple[int, Endpoint, Run, int]


def receive(engine: Engine, tx: Transaction, op: ops.Receive) -> list[Take]:
    name = op.queue
    if name is None:
        if op.dialog is None:
            raise errors.InvalidArgument("A receive needs a 'queue' or a 'dialog'.")
        name = dialogs.find_endpoint(engine, tx, op.dialog).service.queue.name
    queue = _enabled_queue(engine, tx, name)
    if tx.overlay.received_size > engine.limits.max_transaction:
        raise errors.transaction_too_large(engine.limits.max_transaction)
    if tx.holds_suspect:
        return []
    if op.dialog is not None or op.group is not None:
        return _receive_filtered(engine, tx, op, queue)
    return _receive_groups(engine, tx, op, queue, None, op.groups)


def _receive_groups(
    engine: Engine,
    tx: Transaction,
    op: ops.Receive,
    queue: Queue,
    batch: "_ReceiveBatch | None",
    groups_left: int,
) -> list[Take]:
    """With a `batch`, this continues a receive of many groups, and returns at least that batch."""
    may_take = queue.enabled and (
        op.process is None or engine.processes.may_receive(op.process, queue, engine.now)
    )
    for group in _take_turn(engine, tx, queue) if may_take else ():
        batch = batch or _ReceiveBatch(engine, tx, op)
        took = batch.take_from(group)
        groups_left -= took
        if not groups_left or batch.is_full:
            break
        if took and not (op.groups - groups_left) % _GROUPS_AT_ONCE:
            go_on = partial(_receive_groups, engine, tx, op, queue, batch, groups_left)
            raise engine.waits.pause(tx, op, go_on)
    if batch is None or not batch.takes:
        _find_none(engine, tx, queue, op.timeout)
        return []
    return batch.takes


def next_group(engine: Engine, tx: Transaction, op: ops.NextGroup) -> bytes | None:
    queue = _enabled_queue(engine, tx, op.queue)
    group = next(_take_turn(engine, tx, queue), None)
    if group is not None:
        groups.lock(engine, tx, group)
        return group.id
    _find_none(engine, tx, queue, op.timeout)
    return None


def _find_none(engine: Engine, tx: Transaction, queue: Queue, timeout: float | None) -> None:
    if timeout != 0:
        raise engine.waits.watch(tx, queue, queue=queue)
    queue.last_empty_at = engine.now


def bury(engine: Engine, tx: Transaction, op: ops.Bury) -> None:
    takes = tx.takes = tx.takes or Window(None)
    for intent in tx.intents[tx.takes_listed :]:
        if isinstance(intent, Take):
            takes.add(intent.last, intent)
    tx.takes_listed = len(tx.intents)
    take = takes.at_or_after(op.id)
    if take is None or op.id < take.first:
        raise errors.InvalidArgument(f"This transaction has not received message {op.id}.")
    start = op.id - take.run.first
    tx.intend(Bury(take.endpoint, take.run.part(start, start + 1), op.reason[:4000]))
    check_transaction_size(engine, tx)


def next_to_wake(engine: Engine) -> Transaction | None:
    """A transaction whose wait may be over. Resume it first, so that one group wakes one reader."""
    waits = engine.waits
    if waits.woken:
        return waits.woken.popleft()
    while waits.ready_queues:
        queue, tries = waits.ready_queues.popitem()
        readers = waits.watchers.get(queue)
        if readers and engine.ready.first(queue) is not None:
            if tries > 1:
                waits.ready_queues[queue] = tries - 1
            reader = next(iter(readers))
            waits.stop(reader)
            return reader
    return None


class _ReceiveBatch:
    """The messages that one receive has taken, and how many more it may take."""

    __slots__ = ("_engine", "_op", "_room", "_size", "_tx", "is_full", "takes")

    def __init__(self, engine: Engine, tx: Transaction, op: ops.Receive) -> None:
        self._engine = engine
        self._tx = tx
        self._op = op
        self._room = op.top
        self._size = 0
        self.is_full = False
        self.takes: list[Take] = []

    def take_from(self, group: Group, only: Endpoint | None = None) -> bool:
        engine, tx = self._engine, self._tx
        took = False
        for _, endpoint, run, first in _unread(engine, tx, group, only):
            sound_through = run.last
            if endpoint.failures is not None:
                if failures.is_suspect(endpoint, first):
                    if not self._admit_suspect(endpoint, endpoint.failures.crashed):
                        break
                elif first < endpoint.failures.culprit <= run.last:
                    sound_through = endpoint.failures.culprit - 1
            if not took:
                groups.lock(engine, tx, group)
                if self._op.process is not None:
                    engine.processes.add(self._op.process, tx)
                tx.silence = self._op.silence or tx.silence
            last = sound_through if sound_through - first < self._room else first + self._room - 1
            take = Take(endpoint, run, first, last)
            tx.intend(take)
            self.takes.append(take)
            self._room -= last - first + 1
            self._size += run.size
            self.is_full = (
                not self._room
                or self._size >= REPLY_SIZE
                or tx.overlay.received_size > engine.limits.max_transaction
            )
            took = True
            if self.is_full or last < run.last:
                break
        return took

    def _admit_suspect(self, endpoint: Endpoint, crashed: bool) -> bool:
        """It must be alone in its transaction and, after a crash, in its worker's process."""
        tx, process, processes = self._tx, self._op.process, self._engine.processes
        queue = endpoint.service.queue
        if tx.overlay.cursors or failures.begin_deferred_pause(self._engine, endpoint):
            return False
        if crashed and process and not processes.isolate(process, queue, self._engine.now):
            self.is_full = True  # no later message may keep the process busy
            return False
        tx.holds_suspect, self._room = True, 1
        if queue.poison != "disable":  # which counts failures in a row
            queue.new_work_turns = _NEW_WORK_TURNS
        return True


def _enabled_queue(engine: Engine, tx: Transaction, name: str) -> Queue:
    queue = tx.database.queues.need(name)
    if queue.built_in:
        raise errors.BuiltInObject(f"The {queue} is the broker's own.")
    if not queue.enabled:
        raise errors.QueueDisabled(f"The {queue} is disabled. Enable it.")
    queue.is_received_from, queue.last_receive_at = True, engine.now
    return queue


def _receive_filtered(engine: Engine, tx: Transaction, op: ops.Receive, queue: Queue) -> list[Take]:
    if op.groups != 1 or (op.dialog is not None and op.group is not None):
        raise errors.InvalidArgument("Pass only one of 'dialog', 'group' and 'groups'.")
    only, empty = None, set[bytes]()
    if op.dialog is not None:
        only = dialogs.find_endpoint(engine, tx, op.dialog)
        if only.state in ENDED:
            raise dialogs.unknown(tx, op.dialog)
        ids = [tx.overlay.moved.get(only, only.group).id]
    elif isinstance(op.group, str):
        ids = [groups.named_id(service, op.group) for service in queue.services]
        empty = {
            one for one, service in zip(ids, queue.services, strict=True) if not service.messages
        }
    else:
        assert op.group is not None
        ids = [op.group]
    held_by_another = None
    for group_id in ids:
        group = None if group_id in empty else groups.existing(engine, tx, group_id)
        if group is not None and group.service.queue is not queue:
            what = "Dialog" if op.dialog else "Group"
            raise errors.InvalidArgument(
                f"{what} {UUID(bytes=op.dialog or group_id)} receives on {group.service.queue}, "
                f"not on {queue}."
            )
        if engine.locks.holders.get(group_id, tx) is not tx:
            held_by_another = group_id
        elif group is not None and not group.paused and (group.rank or tx.overlay.moved):
            batch = _ReceiveBatch(engine, tx, op)
            if batch.take_from(group, only):
                return batch.takes
    if op.timeout != 0:
        if ids:
            engine.locks.want(tx, held_by_another or ids[0])
        # With no service yet, only a change of definitions can end the wait.
        raise engine.waits.watch(tx, *(ids or [b""]), queue=queue)
    return []


def _take_turn(engine: Engine, tx: Transaction, queue: Queue) -> Iterator[Group]:
    """The groups to try. Retries are the oldest, so by rank alone they would starve new work."""
    in_order = _available_groups(engine, tx, queue, 0)
    if not queue.new_work_turns:
        return in_order
    queue.new_work_turns -= 1
    if (retry := _retry_in(engine, engine.ready.first(queue))) is None:
        return in_order
    through = queue.retries_through.get(retry.priority, 0)
    for _ in range(_RETRIES_PASSED_AT_ONCE):
        later = _retry_in(engine, engine.ready.first(queue, through + 1))
        if later is None or later.priority < retry.priority:
            break
        through = queue.retries_through[retry.priority] = later.rank
    # If those give too little, it goes on with all. A group that was read has nothing left.
    return chain(_available_groups(engine, tx, queue, through + 1), in_order)


def _retry_in(engine: Engine, group: Group | None) -> Endpoint | None:
    first = None if group is None else engine.cache.first_ready_member(group)
    return first if first and failures.is_suspect(first, first.inbox.head) else None


def _available_groups(
    engine: Engine, tx: Transaction, queue: Queue, from_rank: int
) -> Iterator[Group]:
    """The groups that `tx` holds or could lock and that have something unread, best first."""
    ranking = _held_groups(engine, tx).get(queue) if tx.unranked or tx.held else None
    while True:
        best = engine.ready.first(queue, from_rank)
        own = ranking and ranking.seek(from_rank, partial(_rank_of_group, engine, tx))
        if own and (best is None or own[0] < best.rank):
            from_rank = own[0] + 1
            yield own[1]
        elif best is None:
            return
        else:
            from_rank = best.rank + 1
            yield best


def _held_groups(engine: Engine, tx: Transaction) -> dict[Queue, Ranking[Group]]:
    """The groups that `tx` has locked and that have unread messages."""
    moves = engine.catalog.services_moved
    if tx.held is None or tx.held.services_moved != moves:
        if tx.held is not None:
            held = (engine.cache.groups.get(key) for key in tx.locks if isinstance(key, bytes))
            tx.unranked = dict.fromkeys(filter(None, held))
        tx.held = HeldGroups(moves)
    by_queue = tx.held.by_queue
    for group in tx.unranked:
        if (ranking := by_queue.get(group.service.queue)) is None:
            ranking = by_queue[group.service.queue] = Ranking()
        ranking.place(group, _rank_of_group(engine, tx, group))
    tx.unranked = {}
    return by_queue


def _rank_of_group(engine: Engine, tx: Transaction, group: Group) -> int:
    unread = None if group.hidden else next(_unread(engine, tx, group), None)
    return 0 if unread is None else unread[0]


def _unread(
    engine: Engine, tx: Transaction, group: Group, only: Endpoint | None = None
) -> Iterator[Unread]:
    """The group's runs that `tx` has not received, in the order to receive them."""
    if only is None and group.members == 1 and not tx.overlay.moved:
        only = engine.cache.first_ready_member(group)
    return _merged(engine, tx, group) if only is None else _of_dialog(engine, tx, only)


def _of_dialog(engine: Engine, tx: Transaction, endpoint: Endpoint) -> Iterator[Unread]:
    from_id = tx.overlay.cursors.get(endpoint, 0)
    while unread := _next_run(engine, tx, endpoint, from_id):
        yield unread
        from_id = unread[2].last + 1


def _merged(engine: Engine, tx: Transaction, group: Group) -> Iterator[Unread]:
    """Members come in order of committed rank, which the transaction's cursors can only raise, so
    a heap merges them without loading more of a large group than is read.
    """

    def unread_of(endpoint: Endpoint) -> Unread | None:
        return _next_run(engine, tx, endpoint, tx.overlay.cursors.get(endpoint, 0))

    def rank_of(endpoint: Endpoint) -> int:
        overlay = tx.overlay
        is_here = (
            endpoint in overlay.touched and overlay.moved.get(endpoint, endpoint.group) is group
        )
        return unread[0] if is_here and (unread := unread_of(endpoint)) else 0

    members = tx.members_of(group)
    heap: list[Unread] = []
    from_rank, touched_from, all_touched = members.floor, 0, True
    while True:
        member = engine.cache.first_ready_member(group, from_rank)
        touched = members.touched.seek(touched_from, rank_of)
        lowest = min(touched[0] if touched else COMPLETE, heap[0][0] if heap else COMPLETE)
        if member is not None and member.rank <= lowest:
            from_rank = member.rank + 1
            if member not in tx.overlay.touched:
                all_touched = False
                if unread := unread_of(member):
                    heappush(heap, unread)
            else:
                members.touched.lower(member, member.rank)
                if all_touched:
                    members.floor = from_rank
            continue
        if touched and touched[0] == lowest and (unread := unread_of(touched[1])):
            touched_from = lowest + 1
            heappush(heap, unread)
        if not heap:
            return
        unread = heappop(heap)
        while unread is not None:
            yield unread
            endpoint = unread[1]
            unread = _next_run(engine, tx, endpoint, unread[2].last + 1)
            if unread is not None and endpoint.interleaves:
                heappush(heap, unread)
                break


def _next_run(engine: Engine, tx: Transaction, endpoint: Endpoint, from_id: int) -> Unread | None:
    if not endpoint.rank or endpoint in tx.overlay.ended:
        return None
    run = engine.boxes.next_run(endpoint.inbox, from_id)
    if endpoint.ticks and endpoint in tx.overlay.ticks_cancelled:
        while run is not None and run.last in endpoint.ticks:
            run = engine.boxes.next_run(endpoint.inbox, run.last + 1)
    if run is None:
        return None
    first = max(from_id, endpoint.inbox.head, run.first)
    return rank(endpoint.priority, first), endpoint, run, first

"""Keeps messages behind an earlier transaction that is stored, but not yet wholly applied.

Storing a transaction reserves ids for its messages, and those ids are its turn. A message that must
not overtake it waits in an order queue, and later messages wait behind that one. The two kinds:

- For a sender, target service and target group: a shared commit waits for an undecided one
  prepared before it. So does a later message that waits in its outbox anyway, as nothing stored
  tells it from a shared one.
- For a target service: every later commit waits for a large commit that is being applied. So do
  a link's messages, which their peer keeps meanwhile.
"""

from brokerd.engine.core import Engine
from brokerd.engine.state.entities import POST, Endpoint
from brokerd.engine.state.entries import DestinationKey, DestinationQueue
from brokerd.engine.state.prepared import Prepared, Summary
from brokerd.engine.state.reasons import Cause, Reason
from brokerd.engine.state.transaction import End, Intent, Send

_BEHIND_PREPARED = Reason(
    Cause.BEHIND_PREPARED,
    "It follows a shared commit to the same target group that is not settled yet. If this lasts, "
    "see `brokerd resolve`.",
)
_BEHIND_LARGE_COMMIT = Reason(
    Cause.BEHIND_LARGE_COMMIT, "It follows a large commit that is still being delivered."
)


def queue_for(engine: Engine, sender: Endpoint, place: int) -> DestinationKey | None:
    """The order queue in which the sender's message with this id has to wait, if any."""
    for key in (_service_key(sender), _group_key(sender)):
        if key is not None and (obstacle(engine, key, place) or _follows(engine, key, place)):
            return key
    return None


def is_held(engine: Engine, sender: Endpoint, turn: int) -> bool:
    """Whether a message that commits now has to wait. One with no turn passes undecided turns."""
    if turn:
        return queue_for(engine, sender, turn) is not None
    key, destinations = _service_key(sender), engine.transmission.destinations
    return (
        key in destinations
        or _group_key(sender) in destinations
        or obstacle(engine, key, engine.instance.next_number) is not None
    )


def obstacle(engine: Engine, key: DestinationKey, place: int) -> Reason | None:
    """The transaction that keeps a message with this id in an order queue, if there is one."""
    if key.target_group:
        turns = engine.transmission.turns.get(key)
        return _BEHIND_PREPARED if turns and turns[0] < place else None
    return barrier(engine, key.service, place)


def barrier(engine: Engine, service: str, place: int) -> Reason | None:
    """Whether a large commit to this service is being applied, ahead of a message with this id."""
    for entry in engine.applying:
        if entry.barrier <= place and service in entry.summary.targets:
            return _BEHIND_LARGE_COMMIT
    return None


def behind_redirect(engine: Engine, sender: Endpoint) -> bool:
    """Whether a redirect may yet move an earlier message of the sender's target group.

    A redirect moves dialogs by their numbers, and a message's place in line is above its dialog's
    number. So with the redirect at number 50, a post with the place 41 is before all that is still
    to be moved. A delayed post with the place 90 is not, nor need be a dialog's later messages.
    A place below the number was reserved by a stored transaction, and proves nothing.
    """
    return sender.target_group is not None and any(
        sweep.new_service == sender.far_service
        and not sweep.is_dry_run
        and sender.number < sweep.up_to
        and not (sender.kind == POST and sender.number < sender.place_in_line <= sweep.position)
        for sweep in engine.catalog.sweeps
    )


def summarise(summary: Summary, intents: list[Intent]) -> None:
    for intent in intents:
        if isinstance(intent, Send | End):
            summary.messages += _count(intent)
            summary.targets.add(intent.endpoint.far_service)
            if (key := _group_key(intent.endpoint)) is not None:
                summary.order_keys.add(key)


def take_turn(engine: Engine, entry: Prepared) -> None:
    """Reserve ids for a transaction that is stored. Each start calls this again, in that order."""
    summary = entry.summary
    if not entry.turn and (summary.order_keys or summary.pieces):
        entry.turn = engine.instance.next_number
        engine.instance.next_number += summary.messages
        engine.catalog.changed(entry)
    for key in summary.order_keys:
        engine.transmission.turns.setdefault(key, []).append(entry.last_id)


def assign_ids(intents: list[Intent], turn: int) -> None:
    for intent in intents:
        if isinstance(intent, Send | End):
            intent.turn, turn = turn, turn + _count(intent)


def guard_targets(engine: Engine, entry: Prepared) -> None:
    """A large commit also keeps back what is sent to other services of its targets' queues."""
    targets = entry.summary.targets
    queues = {one.queue for name in targets for one in engine.catalog.services_named.get(name, ())}
    targets.update(service.name for queue in queues for service in queue.services)


def has_earlier_waiters(engine: Engine, entry: Prepared) -> bool:
    """Whether messages that waited for an earlier large commit have yet to reach its targets.

    This commit is not applied until they have. Otherwise its messages would queue behind them,
    and a later commit to another service of the same queue could overtake it.
    """
    return any(
        key.target_group == ""
        and key.service in entry.summary.targets
        and _follows(engine, key, entry.turn)
        for key in engine.transmission.destinations
    )


def give_up_turn(engine: Engine, entry: Prepared) -> list[DestinationQueue]:
    """The transaction is over. Returns the order queues that may have been waiting for it."""
    transmission, summary = engine.transmission, entry.summary
    for key in summary.order_keys:
        turns = transmission.turns[key]
        turns.remove(entry.last_id)
        if not turns:
            del transmission.turns[key]
    if entry.barrier:
        engine.links.unblock_all()
        waiting = [
            q for key, q in transmission.destinations.items() if key.from_service is not None
        ]
    else:
        waiting = list(filter(None, map(transmission.destinations.get, summary.order_keys)))
    for destination in waiting:
        transmission.unblock(destination)
    return waiting


def _follows(engine: Engine, key: DestinationKey, place: int) -> bool:
    destination = engine.transmission.destinations.get(key)
    first = None if destination is None else engine.cache.first_waiting(destination)
    return first is not None and first.place_in_line < place


def _service_key(sender: Endpoint) -> DestinationKey:
    return DestinationKey(sender.service.database_id, sender.far_service, None, "", "")


def _group_key(sender: Endpoint) -> DestinationKey | None:
    if sender.target_group is None or not sender.is_initiator:
        return None
    service = sender.service
    return DestinationKey(
        service.database_id, sender.far_service, None, service.name, sender.target_group
    )


def _count(intent: Send | End) -> int:
    return len(intent.run.bodies) if isinstance(intent, Send) else 1

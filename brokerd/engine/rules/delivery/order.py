"""The order of a target group's messages when prepared transactions are settled out of order.

A prepare reserves message ids for what it sends to target groups, and those ids are its turn. A
message whose turn comes after an undecided one waits in an order queue: a destination queue for
one sender, target service and target group. Later messages wait behind it there. So does a later
message that waits in its outbox anyway, as nothing stored tells it from a shared one.
"""

from collections.abc import Iterator

from brokerd.engine.core import Engine
from brokerd.engine.state.catalog import DestinationKey, DestinationQueue
from brokerd.engine.state.entities import Endpoint
from brokerd.engine.state.prepared import Prepared
from brokerd.engine.state.reasons import Cause, Reason
from brokerd.engine.state.transaction import End, Send

BEHIND_PREPARED = Reason(
    Cause.BEHIND_PREPARED,
    "It follows a shared commit to the same target group that is not settled yet. If this lasts, "
    "see `brokerd resolve`.",
)


def destination_key(sender: Endpoint) -> DestinationKey | None:
    """The key of the sender's order queue, if it sends to a target group."""
    if sender.target_group is None or not sender.is_initiator:
        return None
    service = sender.service
    return DestinationKey(
        service.database_id, sender.far_service, None, service.name, sender.target_group
    )


def must_wait(engine: Engine, key: DestinationKey, place: int) -> bool:
    """Whether a message with this id follows an undecided turn, or a message that waits for one."""
    turns = engine.transmission.turns.get(key)
    if turns and turns[0] < place:
        return True
    destination = engine.transmission.destinations.get(key)
    first = None if destination is None else engine.cache.first_waiting(destination)
    return first is not None and first.place_in_line < place


def is_held(engine: Engine, sender: Endpoint, turn: int) -> bool:
    """Whether a message that commits now has to wait. One with no turn follows only held ones."""
    key = destination_key(sender)
    if key is None:
        return False
    return must_wait(engine, key, turn) if turn else key in engine.transmission.destinations


def take_turns(engine: Engine, entry: Prepared) -> None:
    """At a prepare, and again at each start, in the order prepared."""
    ordered = list(_ordered(entry))
    if ordered and not entry.turn:
        entry.turn = engine.instance.next_number
        engine.instance.next_number += sum(_count(intent) for _, intent in ordered)
        engine.catalog.changed(entry)
    turn = entry.turn
    for _, intent in ordered:
        intent.turn, turn = turn, turn + _count(intent)
    for key in {key for key, _ in ordered}:
        engine.transmission.turns.setdefault(key, []).append(entry.turn)


def give_up_turns(engine: Engine, entry: Prepared) -> list[DestinationQueue]:
    """The transaction is decided. Returns the order queues that may have been waiting for it."""
    transmission, destinations = engine.transmission, []
    for key in dict.fromkeys(key for key, _ in _ordered(entry)):
        turns = transmission.turns[key]
        turns.remove(entry.turn)
        if not turns:
            del transmission.turns[key]
        if (destination := transmission.destinations.get(key)) is not None:
            transmission.unblock(destination)
            destinations.append(destination)
    return destinations


def _ordered(entry: Prepared) -> Iterator[tuple[DestinationKey, Send | End]]:
    for intent in entry.tx.intents:
        if isinstance(intent, Send | End) and (key := destination_key(intent.endpoint)) is not None:
            yield key, intent


def _count(intent: Send | End) -> int:
    return len(intent.run.bodies) if isinstance(intent, Send) else 1

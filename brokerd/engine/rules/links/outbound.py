"""Messages on their way to a linked daemon, from their pinning until they are acknowledged.

A run that may have reached the peer stays until the peer has spoken for it, whatever becomes of
its dialog. So a message is received or is a dead letter, and never both.
"""

from zlib import crc32

from brokerd.engine.core import Engine
from brokerd.engine.rules.delivery import dead_letters
from brokerd.engine.state.dialog_states import DO, OPEN
from brokerd.engine.state.entities import (
    DEFAULT_PRIORITY,
    DESTROYED,
    FLIGHT,
    NOTICE,
    RETURNED,
    Endpoint,
    Run,
)
from brokerd.engine.state.entries import Database
from brokerd.engine.state.peers import Channel, ChannelKey, Peer
from brokerd_protocol import system
from brokerd_protocol.errors import DialogFault
from brokerd_protocol.links import FRAGMENT

# Tracks. Large bodies have their own, and a target group always has the same one.
_PLAIN, _BULK, _FIRST_GROUPED = 0, 1, 2
_GROUPED_TRACKS = 4

UNLINKED = system.ErrorInfo(DialogFault.LINK_REMOVED, "The link was removed or reset.")
_UNSURE = "The link was removed or reset, and this message may or may not have arrived."
_UNSURE_RETURN = "The link is gone, and the sender may or may not have this dead letter too."


def channel_for(engine: Engine, peer: Peer, sender: Endpoint, is_large: bool = False) -> Channel:
    """A dialog keeps its order by changing channels only when it has nothing in flight."""
    if sender.flight.count:
        return engine.links.channels[sender.channel_id]
    if sender.is_initiator and sender.target_group is not None:
        track = _FIRST_GROUPED + crc32(sender.target_group.encode()) % _GROUPED_TRACKS
    else:
        track = _BULK if is_large else _PLAIN
    database = sender.service.database
    level = sender.priority if database.honor_priority else DEFAULT_PRIORITY
    # Each broker id has its own channel, so that a wrong one holds up no other dialog.
    broker = sender.far_broker if sender.is_initiator else None
    key = ChannelKey(database.id, sender.far_service, broker, sender.is_initiator, level, track)
    channel = peer.channels.get(key)
    if channel is None:
        channel = Channel(id=engine.new_transient_id(), peer_id=peer.id, key=key)
        engine.links.add(channel)
    return channel


def is_large(run: Run) -> bool:
    return len(run.bodies[0]) > FRAGMENT


def awaits_bulk_track(engine: Engine, sender: Endpoint, run: Run) -> bool:
    """A large body waits until its dialog has nothing in flight, and then takes the bulk track."""
    return (
        sender.flight.count > 0
        and is_large(run)
        and engine.links.channels[sender.channel_id].key.track == _PLAIN
    )


def dispatch(engine: Engine, channel: Channel, sender: Endpoint, run: Run) -> None:
    sender.channel_id = run.channel_id = channel.id
    engine.boxes.append(sender, FLIGHT, run)
    channel.messages += len(run.bodies)
    engine.catalog.changed(channel)
    engine.links.line_up(channel, run.last, sender.handle)


def remove(engine: Engine, channel: Channel, sender: Endpoint, run: Run, through: int) -> None:
    """Take messages out of flight: the first of the endpoint's, or any whole run."""
    channel.messages -= through + 1 - max(run.first, sender.flight.head)
    engine.catalog.changed(channel)
    engine.boxes.consume(sender, run, through)
    if through == run.last:
        channel.runs.discard(run.last)
    if not sender.flight.count:
        sender.channel_id = 0
    if not channel.messages:
        channel.hold = None
        if channel.peer is None:
            engine.links.remove_channel(channel)


def has_left(engine: Engine, sender: Endpoint) -> bool:
    """Whether any of the endpoint's messages may have reached the peer."""
    unsent = sender.outbox.count
    if sender.flight.count and sender.flight.head > engine.links.channels[sender.channel_id].sent:
        unsent += sender.flight.count
    return sender.send_sequence > unsent


def withdrawn_from(channel: Channel, sender: Endpoint) -> int | None:
    """The id from which the endpoint's messages must not be sent, if its dialog is over."""
    if channel.peer is None or sender.removal == DESTROYED:
        return 0
    if sender.state in OPEN or sender.state == DO or sender.kind == NOTICE:
        return None
    return channel.sent + 1


def withdraw(engine: Engine, sender: Endpoint, budget: int) -> bool:
    """Take back what will never be sent. False if more is left than the budget in bytes."""
    channel = engine.links.channels[sender.channel_id]
    from_id = withdrawn_from(channel, sender)
    while from_id is not None and (run := engine.boxes.next_run(sender.flight, from_id)):
        if budget <= 0:
            return False
        budget -= run.size
        take_back(engine, channel, sender, run)
    return True


def take_back(engine: Engine, channel: Channel, sender: Endpoint, run: Run) -> None:
    start = max(0, sender.flight.head - run.first)
    if run.type == RETURNED:
        note = f" {_UNSURE_RETURN}" if run.first + start <= channel.sent else ""
        dead_letters.keep_unreturned(engine, sender, run, start, note)
    elif sender.removal != DESTROYED and run.type not in system.SYSTEM_TYPES:
        code, reason = sender.error_code, sender.reason or "The dialog had ended."
        if run.first + start <= channel.sent:
            code, reason = UNLINKED.code, _UNSURE
        dead_letters.bury(
            engine, sender, run, incoming=False, reason=reason, code=code, start=start
        )
    recall(engine, channel, sender, run)


def recall(engine: Engine, channel: Channel, sender: Endpoint, run: Run) -> None:
    remove(engine, channel, sender, run, run.last)
    channel.is_waiting = False  # this may be the message that the peer would not take
    if channel.messages:
        engine.links.mark_ready(channel)


def explain_channel(engine: Engine, channel: Channel) -> str:
    """The `transmission_status` of a channel's messages."""
    peer, database = channel.peer, engine.catalog.get(Database, channel.key.database_id)
    if peer is None:
        return f"It is becoming a dead letter: {UNLINKED.description}"
    if database is not None and not database.enabled:
        return database.why_disabled
    if not peer.is_up:
        return why_down(peer)
    if channel.hold:
        return f"Held by {peer}: {channel.hold}"
    return f"It is waiting for acknowledgement from {peer}."


def why_down(peer: Peer) -> str:
    if peer.fault:
        return f"The {peer} is {peer.fault}"
    if peer.address is None:
        return f"The {peer} is unreachable: it has no address here, and has not dialled in."
    return f"The {peer} is unreachable: {peer.address} has not answered yet."

"""What one connection has sent of each channel, and what it sends next. No I/O."""

from collections import deque
from collections.abc import Callable

from brokerd.engine import link_events, stored
from brokerd.engine.core import Engine
from brokerd.engine.state.entities import POST, REQUEST, RETURNED, Endpoint, Run
from brokerd.engine.state.entries import Database
from brokerd.engine.state.peers import Channel, Peer
from brokerd.engine.state.reasons import Cause, Reason
from brokerd_protocol.errors import ProtocolError
from brokerd_protocol.framing import Frame
from brokerd_protocol.links import FRAGMENT, MAX_FRAGMENTED, Ack
from brokerd_protocol.system import DEFAULT

#: A channel's unacknowledged bytes and runs. After a hold it starts small, and doubles.
WINDOW, _WINDOW_RUNS, _FIRST_WINDOW = 8 * 1024 * 1024, 2048, 8 * 1024
_KINDS = {POST: "post", REQUEST: "request"}


class _Progress:
    def __init__(self, turn: int = 0, window: int = WINDOW) -> None:
        self.turn = turn
        self.window = window
        self.cursor = 0  # the last id sent
        self.unacknowledged: deque[tuple[int, int]] = deque()  # last ids and sizes
        self.size = 0
        self.was_used = True  # since the last heartbeat


class Sender:
    def __init__(self, engine: Engine, peer: Peer, emit: Callable[[Frame], None]) -> None:
        self._engine, self._peer, self._emit = engine, peer, emit
        self._progress: dict[Channel, _Progress] = {}
        self._fragmenting: dict[Channel, memoryview] = {}  # what is left of each large body
        self._awaiting_slot: list[Channel] = []
        first = 0
        for channel in sorted(peer.channels.values(), key=lambda channel: channel.id):
            channel.hold, channel.is_waiting = None, False
            engine.links.mark_ready(channel)
            self._retire(first, channel.id - 1)  # the previous connection may have lost this frame
            first = channel.id + 1
        self._retire(first, engine.last_transient_id)

    def pump(self, room: int) -> None:
        """Send about `room` bytes: higher priorities first, and equal ones in turns."""
        ready = self._peer.ready
        while room > 0 and ready:
            top = max(channel.key.level for channel in ready)
            for channel in [channel for channel in ready if channel.key.level == top]:
                del ready[channel]
                if size := self._take_turn(channel):
                    self._engine.links.mark_ready(channel)
                    room -= size
                    if room <= 0:
                        break

    def acknowledged(self, ack: Ack, cause: Cause) -> None:
        channel = self._own(ack.channel)
        if channel is None:
            return
        progress = self._progress_of(channel)
        link_events.acknowledge(self._engine, channel, ack.through)
        if ack.held is not None:
            link_events.note_held(self._engine, channel, ack.through, Reason(cause, ack.held))
            self._progress[channel] = _Progress(progress.turn + 1, _FIRST_WINDOW)
            self._stop_fragmenting(channel)
            return
        while progress.unacknowledged and progress.unacknowledged[0][0] <= ack.through:
            progress.size -= (size := progress.unacknowledged.popleft()[1])
            progress.window = min(WINDOW, progress.window + size)
        if ack.through >= progress.cursor:  # the peer already had the large body
            self._stop_fragmenting(channel)
        if channel.messages:
            self._engine.links.mark_ready(channel)

    def resume(self, number: int) -> None:
        if (channel := self._own(number)) is not None:
            channel.is_waiting = False
            self._engine.links.mark_ready(channel)

    def retire_idle(self) -> None:
        for channel in list(self._peer.channels.values()):
            progress = self._progress_of(channel)
            if not (progress.was_used or channel.messages or channel in self._fragmenting):
                del self._progress[channel]
                self._engine.links.remove_channel(channel)
                self._retire(channel.id, channel.id)
            progress.was_used = False

    def _retire(self, first: int, last: int) -> None:
        if first <= last:
            self._emit({"t": "retire", "first": first, "last": last})

    def _own(self, number: int) -> Channel | None:
        channel = self._engine.links.channels.get(number)
        if channel is not None and channel.peer is not self._peer:
            raise ProtocolError("it spoke for a channel that is not its own")
        return channel

    def _progress_of(self, channel: Channel) -> _Progress:
        return self._progress.get(channel) or self._progress.setdefault(channel, _Progress())

    def _take_turn(self, channel: Channel) -> int:
        """Returns the work done, in bytes; 0 if the channel has to wait."""
        if channel in self._fragmenting:
            return self._send_fragment(channel)
        engine, progress, size = self._engine, self._progress_of(channel), 0
        database = engine.catalog.get(Database, channel.key.database_id)
        if channel.is_waiting or (database is not None and not database.enabled):
            return 0
        while (
            size < FRAGMENT
            and progress.size < progress.window
            and len(progress.unacknowledged) < _WINDOW_RUNS
            and (found := link_events.next_in_flight(engine, channel, progress.cursor + 1))
        ):
            sender, run = found
            if len(run.bodies[0]) > FRAGMENT and len(self._fragmenting) >= MAX_FRAGMENTED:
                self._awaiting_slot.append(channel)
                break
            size += min(run.size, FRAGMENT)
            if link_events.mark_sent(engine, channel, sender, run):
                self._send_run(channel, progress, sender, run)
        return size

    def _send_run(self, channel: Channel, progress: _Progress, sender: Endpoint, run: Run) -> None:
        parcel = _parcel(self._engine, channel, sender, run)
        if progress.turn:
            parcel["turn"] = progress.turn
        if len(body := run.bodies[0]) > FRAGMENT:
            parcel["bodies"], parcel["size"] = [body[:FRAGMENT]], len(body)
            self._fragmenting[channel] = memoryview(body)[FRAGMENT:]
        self._emit(parcel)
        progress.cursor, progress.was_used = run.last, True
        progress.unacknowledged.append((run.last, run.size))
        progress.size += run.size

    def _send_fragment(self, channel: Channel) -> int:
        rest = self._fragmenting[channel]
        self._emit({"t": "fragment", "channel": channel.id, "data": rest[:FRAGMENT]})
        self._fragmenting[channel] = rest[FRAGMENT:]
        if len(rest) <= FRAGMENT:
            self._stop_fragmenting(channel)
        return FRAGMENT

    def _stop_fragmenting(self, channel: Channel) -> None:
        if self._fragmenting.pop(channel, None) is not None:
            while self._awaiting_slot:
                self._engine.links.mark_ready(self._awaiting_slot.pop(0))


def _parcel(engine: Engine, channel: Channel, sender: Endpoint, run: Run) -> Frame:
    start = max(0, sender.flight.head - run.first)
    parcel: Frame = {
        "t": "parcel",
        "channel": channel.id,
        "id": run.first + start,
        "conversation": sender.conversation,
        "handle": sender.handle,
        "broker": sender.service.database.broker_id,
        "from_service": sender.service.name,
        "to_service": sender.far_service,
        "sequence": run.sequence + start,
        "bodies": run.bodies[start:] if start else run.bodies,
    }
    optional = {
        "kind": _KINDS.get(sender.kind),
        "contract": None if sender.contract == DEFAULT else sender.contract,
        "type": None if run.type == DEFAULT else run.type,
        "encoding": run.encoding,
        "headers": run.headers,
        "initiator": None if sender.is_initiator else False,
        "to_handle": sender.far_handle,
        "to_broker": sender.far_broker,
        "target_group": sender.target_group,
        "lifetime": max(0, sender.expires_at - engine.now) if sender.expires_at else None,
    }
    if run.type == RETURNED:
        back = stored.read_return(run)
        optional |= {"type": back.type, "headers": back.headers, "from_service": back.service}
        optional |= {"returned": back.reason, "code": back.code}
    parcel.update((field, value) for field, value in optional.items() if value is not None)
    return parcel

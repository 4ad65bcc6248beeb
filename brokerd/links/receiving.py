"""What one connection has received on each channel, and the answers that it owes. No I/O."""

from collections import deque
from collections.abc import Callable

from brokerd.engine import link_events
from brokerd.engine.core import Engine
from brokerd.engine.state.entities import weigh
from brokerd.engine.state.peers import Peer
from brokerd.engine.state.reasons import Cause, Reason
from brokerd.engine.state.transmission import Held
from brokerd.links import causes
from brokerd.links.sending import WINDOW
from brokerd_protocol.errors import ProtocolError
from brokerd_protocol.framing import Frame
from brokerd_protocol.links import MAX_FRAGMENTED, Fragment, Parcel, Retire
from brokerd_protocol.system import SYSTEM_TYPES

_MAX_CHANNELS = 65_536


class _InboundChannel:
    def __init__(self, channel: int) -> None:
        self.channel = channel
        self.turn = 0  # parcels of earlier turns were sent before a hold, and are dropped
        self.waiting: deque[Parcel] = deque()  # behind one that is being validated
        self.waiting_size = 0


class Receiver:
    def __init__(self, engine: Engine, peer: Peer, emit: Callable[[Frame], None]) -> None:
        self._engine, self._peer, self._emit = engine, peer, emit
        self._inbound: dict[int, _InboundChannel] = {}
        self._partial: dict[int, tuple[Parcel, bytearray]] = {}
        self._pending_acks: dict[int, None] = {}  # channels to acknowledge
        self._held: dict[int, None] = {}
        self._validating: dict[_InboundChannel, None] = {}

    def parcel(self, parcel: Parcel) -> None:
        inbound = self._inbound.get(parcel.channel) or self._open(parcel.channel)
        if parcel.turn < inbound.turn:
            return
        inbound.turn = parcel.turn
        self._partial.pop(parcel.channel, None)
        limit = self._engine.limits.max_body
        size = parcel.size or max(map(len, parcel.bodies))
        if parcel.id + len(parcel.bodies) - 1 <= link_events.stored_through(
            self._peer, parcel.channel
        ):
            self._schedule_ack(parcel.channel)
        elif size > limit and (parcel.size or parcel.type not in SYSTEM_TYPES):
            reason = f"A body of {size} bytes is past its limit of {limit}. Raise max_body there."
            self._hold(inbound, Reason(Cause.FULL, reason))
        elif parcel.size is None:
            self._queue(inbound, parcel)
        elif len(parcel.bodies) > 1 or len(self._partial) >= MAX_FRAGMENTED:
            raise ProtocolError("it sent too much in fragments")
        else:
            self._partial[parcel.channel] = parcel, bytearray(parcel.bodies[0])

    def fragment(self, fragment: Fragment) -> None:
        if fragment.channel not in self._partial:
            return  # the fragment belongs to a duplicate, or to a parcel that was held
        parcel, body = self._partial[fragment.channel]
        body += fragment.data
        assert parcel.size is not None
        if len(body) > parcel.size:
            raise ProtocolError("fragments add up to more than their parcel's size")
        if len(body) == parcel.size:
            del self._partial[fragment.channel]
            parcel.bodies = [bytes(body)]
            self._queue(self._inbound[fragment.channel], parcel)

    def retire(self, frame: Retire) -> None:
        for number in link_events.among(self._inbound, frame.first, frame.last):
            self._drop_waiting(self._inbound.pop(number))
            self._pending_acks.pop(number, None)
            self._held.pop(number, None)
        link_events.retire_inflows(self._engine, self._peer, frame.first, frame.last)

    def pump(self) -> None:
        for inbound in list(self._validating):
            self._work(inbound)
        for number in self._pending_acks:
            through = link_events.stored_through(self._peer, number)
            self._emit({"t": "ack", "channel": number, "through": through})
        self._pending_acks.clear()
        if self._peer.may_resume:
            self._peer.may_resume = False
            for number in self._held:
                self._emit({"t": "resume", "channel": number})
            self._held.clear()

    def close(self) -> None:
        for inbound in list(self._validating):
            self._drop_waiting(inbound)

    def _open(self, channel: int) -> _InboundChannel:
        known = self._peer.inflows
        if channel not in known and max(len(self._inbound), len(known)) >= _MAX_CHANNELS:
            raise ProtocolError(f"it opened more than {_MAX_CHANNELS} channels")
        return self._inbound.setdefault(channel, _InboundChannel(channel))

    def _queue(self, inbound: _InboundChannel, parcel: Parcel) -> None:
        inbound.waiting.append(parcel)
        if inbound not in self._validating:
            self._work(inbound)
        elif inbound.waiting_size > 2 * WINDOW:
            raise ProtocolError("it sent more than its window")
        else:
            inbound.waiting_size += weigh(parcel.bodies, 0)
            link_events.check_ahead(self._engine, self._peer, parcel)

    def _work(self, inbound: _InboundChannel) -> None:
        engine = self._engine
        while inbound.waiting:
            try:
                link_events.accept(engine, self._peer, inbound.waiting[0], inbound)
            except Held as held:
                self._wait(inbound, held)
                return
            inbound.waiting.popleft()
            if inbound.waiting:
                inbound.waiting_size -= weigh(inbound.waiting[0].bodies, 0)
            engine.transmission.checks.pop(inbound, None)
            self._schedule_ack(inbound.channel)
        self._validating.pop(inbound, None)

    def _wait(self, inbound: _InboundChannel, held: Held) -> None:
        engine = self._engine
        if held.reason.cause in (Cause.VALIDATING, Cause.OUT_OF_BUDGET):
            self._validating[inbound] = None
            if held.check is None:
                engine.links.has_work = True
            else:
                engine.transmission.start_check(inbound, held.check)
            return
        if held.full is not None:
            engine.full_queues.setdefault(held.full.queue, {})[self._peer] = None
        self._hold(inbound, held.reason)

    def _hold(self, inbound: _InboundChannel, reason: Reason) -> None:
        self._drop_waiting(inbound)
        inbound.turn += 1
        self._pending_acks.pop(inbound.channel, None)
        self._held[inbound.channel] = None
        through = link_events.stored_through(self._peer, inbound.channel)
        ack = {"t": "ack", "channel": inbound.channel, "through": through}
        self._emit(ack | {"held": reason.text, causes.HINT: reason.cause.value})

    def _drop_waiting(self, inbound: _InboundChannel) -> None:
        inbound.waiting.clear()
        inbound.waiting_size = 0
        self._partial.pop(inbound.channel, None)
        self._validating.pop(inbound, None)
        self._engine.transmission.checks.pop(inbound, None)

    def _schedule_ack(self, channel: int) -> None:
        self._pending_acks[channel] = None
        self._engine.links.has_work = True

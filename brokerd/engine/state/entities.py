"""Runs, endpoints and groups: the things there can be millions of.

They are plain classes with slots, because mypyc does not compile a dataclass's `__init__`. Times
are UTC milliseconds.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, NamedTuple

from brokerd.engine.state.window import COMPLETE, Window

if TYPE_CHECKING:
    from brokerd.engine.state.entries import DestinationQueue, Service

Headers = dict[str, object]

# An endpoint's boxes. The outbox holds what cannot be sent yet, and the flight box what a linked
# daemon has not acknowledged. All outboxes and flight boxes together are the transmission queue.
INBOX: Final = 0
OUTBOX: Final = 1
RETAINED: Final = 2
FLIGHT: Final = 3

# Kinds of dialog. A notice carries an Error or a returned message to a linked daemon.
DIALOG: Final = 0
POST: Final = 1
REQUEST: Final = 2
NOTIFICATION: Final = 3
NOTICE: Final = 4

#: The type of a run that is going back to its sender. No name can have a control character.
RETURNED: Final = "\0returned"

# When a closed endpoint is removed: with its far side, alone, or alone and with no dead letters.
WITH_FAR_SIDE: Final = 0
ALONE: Final = 1
DESTROYED: Final = 2

# How the ids of the daemon's own groups begin. No client can name them. A label's group holds one
# post, and its state is that post's handle. A receipt's state is the receipt of an outbox table.
LABEL: Final = b"labl"
RECEIPT: Final = b"rcpt"

DEFAULT_PRIORITY: Final = 5
#: Larger batches are cut into several runs, so that reading one message never loads many.
RUN_SIZE: Final = 64 * 1024
_MESSAGE_OVERHEAD: Final = 48
_RUN_OVERHEAD: Final = 320
VALUE_WEIGHT: Final = 96  # of one decoded value, besides its content
_FEW_VALUES: Final = 16  # so many in headers count as part of the run's overhead


def rank(priority: int, message_id: int) -> int:
    """Lower ranks are received first: by priority, then by age. 0 means nothing to receive."""
    return (11 - priority) << 56 | message_id


def weigh(bodies: list[bytes], header_size: int) -> int:
    """About how much memory a run takes."""
    count = len(bodies)
    content = len(bodies[0]) if count == 1 else sum(map(len, bodies))
    return content + _MESSAGE_OVERHEAD * count + _RUN_OVERHEAD + header_size


def weigh_values(values: list[object]) -> int:
    """What decoded values take beyond their bytes. They may nest too deep for recursion."""
    count = 0
    while values:
        count += len(values)
        level, values = values, []
        for value in level:
            if type(value) is dict:
                values += value.values()
            elif type(value) is list:
                values += value
    return count * VALUE_WEIGHT


def weigh_headers(headers: Headers | None, packed_size: int) -> int:
    """One packed byte can be a list of its own, so headers may take far more than their bytes."""
    if not headers:
        return 0
    decoded = weigh_values(list(headers.values())) - _FEW_VALUES * VALUE_WEIGHT
    return packed_size + max(0, decoded)


def weigh_trace(trace: Headers | None) -> int:
    """A trace is the few short headers that a timer or an end may have."""
    return sum(len(name) + len(str(value)) for name, value in trace.items()) if trace else 0


class Run:
    """Messages sent together on a dialog, alike but for their bodies, with consecutive ids."""

    __slots__ = """type encoding headers bodies size sequence time not_before is_sent_copy first
        last channel_id box taken""".split()

    def __init__(
        self,
        type: str,
        encoding: str | None,
        headers: Headers | None,
        bodies: list[bytes],
        size: int,
        sequence: int = 0,
        time: int = 0,
    ) -> None:
        self.type, self.encoding, self.headers = type, encoding, headers
        self.bodies, self.size, self.time = bodies, size, time
        self.sequence = sequence  # of the first message
        self.first = self.last = 0  # the ids of its messages; `last` is the run's key
        self.not_before = self.channel_id = 0
        self.is_sent_copy = False
        self.box: Box | None = None
        self.taken = False  # an open transaction has received from it

    def part(self, start: int = 0, stop: int | None = None) -> Run:
        """A copy of some of the messages, in no box and with no ids."""
        bodies, size = self.bodies, self.size
        if start or (stop is not None and stop < len(bodies)):
            bodies = bodies[start:stop]
            size += weigh(bodies, 0) - weigh(self.bodies, 0)
        return Run(
            self.type, self.encoding, self.headers, bodies, size, self.sequence + start, self.time
        )


class Return(NamedTuple):
    """A returned run's own type and headers, and which service rejected it and why."""

    type: str
    headers: Headers | None
    service: str
    code: int
    reason: str


class Box(Window[int, Run]):
    """An endpoint's runs, in order. `head` is the id of the first message still in it, or 0."""

    __slots__ = ("count", "head", "kind")

    def __init__(self, endpoint_number: int, kind: int, head: int = 0, count: int = 0) -> None:
        Window.__init__(self, endpoint_number, head or COMPLETE)
        self.kind = kind
        self.head = head
        self.count = count


#: Stands in for a box until its first run, since most endpoints never use all four.
NO_BOX: Final = Box(0, -1)


#: In the reason of a dead letter, what follows this is the failure that ended its dialog.
LAST_FAILURE: Final = " Last failure: "

#: As `Endpoint.stored`: a column that is otherwise fixed has changed, so all must be written.
REWRITE: tuple[object, ...] = ("rewrite",)

#: As the end of a pause: only an operator ends it.
PARKED: Final = 2**62


class Failures(NamedTuple):
    """The rollbacks that the messages at the head of an inbox have been through."""

    marks: tuple[tuple[int, int], ...]  # (id, n): n rollbacks reached as far as this message
    alone: int  # how often the first of them failed with no other message to blame
    reason: str
    retry_at: int  # when this endpoint's pause on its group ends, or 0
    culprit: int = 0  # the id of a message that a worker has blamed. Those before it are sound.
    deferred_until: int = 0  # the end of a pause that begins only when the culprit's turn comes
    crashed: bool = False  # the last failure was a worker's lost connection

    def rollbacks(self, message_id: int) -> int:
        if message_id < self.culprit:
            return 0
        return sum(count for reach, count in self.marks if message_id <= reach)


class Group:
    """The unit of locking. It exists while it has members or state."""

    __slots__ = """id service_id name members rank hidden paused has_state stored service ready
        cached_members listed""".split()

    service: Service  # the cache sets these two when it admits the group
    ready: Window[bytes, Endpoint]

    def __init__(self, id: bytes, service_id: int, name: str | None = None) -> None:
        self.id, self.service_id, self.name = id, service_id, name
        self.members = self.cached_members = 0
        self.rank = 0  # the lowest among its members
        self.listed = 0  # the group's key in its service's ready window, or 0
        self.hidden = False  # unfiltered receives pass over a paused group, and a request's
        self.paused = self.has_state = False
        self.stored: tuple[object, ...] | None = None  # the row that the store last wrote

    @property
    def alive(self) -> bool:
        return self.members > 0 or self.has_state


class Endpoint:
    """One side of a dialog."""

    __slots__ = """handle conversation is_initiator kind service_id far_service contract priority
        target_group broker_instance expires_at state group_id active_at send_sequence
        receive_sequence rank inbox outbox retained flight far_handle far_broker timer_at ticks
        timer_trace due_at destination destination_id place_in_line failures reason error_code
        removal number peer_id link channel_id alive stored service group""".split()

    service: Service  # whoever makes or loads the endpoint sets these two
    group: Group

    def __init__(
        self,
        *,
        handle: bytes,
        conversation: bytes,
        is_initiator: bool,
        kind: int,
        service_id: int,
        far_service: str,
        contract: str,
        priority: int,
        state: str,
        active_at: int,
    ) -> None:
        self.handle, self.conversation, self.is_initiator = handle, conversation, is_initiator
        self.kind, self.service_id, self.far_service = kind, service_id, far_service
        self.contract, self.priority = contract, priority
        self.state, self.active_at = state, active_at
        self.target_group: str | None = None
        self.broker_instance: bytes | None = None  # the broker that the initiator asked for
        self.group_id = b""
        self.number = 0  # its row in the store, given at commit
        self.alive = False  # False before its transaction commits, and once it is removed
        self.stored: tuple[object, ...] | None = None  # the cold columns that were last written

        self.inbox = self.outbox = self.retained = self.flight = NO_BOX
        self.send_sequence = self.receive_sequence = self.rank = 0
        self.far_handle: bytes | None = None
        self.far_broker: bytes | None = None
        self.destination: DestinationQueue | None = None
        self.destination_id = self.place_in_line = 0

        self.expires_at = self.timer_at = 0
        self.due_at = 0  # its next deadline of any kind, or 0
        self.timer_trace: Headers | None = None  # the headers for the running timer's message
        self.ticks: tuple[int, ...] = ()  # ids of the DialogTimer messages in its inbox
        self.failures: Failures | None = None
        self.reason: str | None = None  # why its leftover messages are dead letters
        self.error_code, self.removal = 0, WITH_FAR_SIDE

        self.peer_id = self.channel_id = 0  # the peer that it is pinned to never changes
        self.link: str | None = None  # that peer's name, which outlasts the peer

    def box(self, kind: int) -> Box:
        return (self.inbox, self.outbox, self.retained, self.flight)[kind]

    def add_box(self, kind: int) -> Box:
        box = Box(self.number, kind)
        if kind == INBOX:
            self.inbox = box
        elif kind == OUTBOX:
            self.outbox = box
        elif kind == RETAINED:
            self.retained = box
        else:
            self.flight = box
        return box

    @property
    def due_key(self) -> int:
        return self.due_at << 64 | self.number

    @property
    def interleaves(self) -> bool:
        """A target group is read in the order sent; other groups, dialog by dialog."""
        return self.target_group is not None and not self.is_initiator

    @property
    def is_caller(self) -> bool:
        """Whether it is the asking side of a request."""
        return self.kind == REQUEST and self.is_initiator


class DeadLetter(NamedTuple):
    id: int
    database_id: int  # where it is listed
    from_database_id: int  # 0 if it came over a link
    from_service: str
    to_service: str
    to_broker: bytes | None
    contract: str
    from_initiator: bool
    target_group: str | None
    conversation: bytes
    handle: bytes
    sequence: int
    type: str
    encoding: str | None
    headers: Headers | None
    body: bytes
    enqueued_at: int
    dead_at: int
    reason: str
    error_code: int
    attempts: int
    last_failure: str | None
    link: str | None
    # The group that it was in, if it had reached a queue. Format 1 did not store these.
    group_id: bytes | None = None
    group_name: str | None = None
    keeps_state: bool = False  # whether it is counted in `Engine.group_letters`
    is_one_of_many: bool = False  # it reached no queue, and its dialog sent more than it

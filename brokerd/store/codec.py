"""The engine's types as rows, and back."""

from collections.abc import Callable
from typing import Any, Final, TypeVar
from zlib import crc32

import msgpack

from brokerd.engine.state import records
from brokerd.engine.state.entities import (
    FLIGHT,
    INBOX,
    OUTBOX,
    PARKED,
    RETAINED,
    Box,
    DeadLetter,
    Endpoint,
    Failures,
    Group,
    Run,
)
from brokerd.engine.state.entries import Entry
from brokerd.engine.state.prepared import Piece, Prepared
from brokerd.engine.state.rows import Member
from brokerd.engine.stored import ENTRY_FORMATS
from brokerd.store.errors import Damaged

#: What SQLite returns. In a damaged file it may have any type.
Column = Any
Row = tuple[Column, ...]
T = TypeVar("T")

# An endpoint's columns in three sets, so that the usual update rewrites few and no cold index.
# The functions below read and write them in this order.
FIXED = """number handle conversation is_initiator kind service_id far_service contract priority
    target_group broker_instance expires_at""".split()
HOT = "state active_at send_sequence receive_sequence rank inbox_head inbox_count".split()
COLD = """group_id outbox_head outbox_count retained_head retained_count far_handle far_broker
    timer_at due_at lane_id lane_place reason error_code removal peer_id link channel_id
    flight_head flight_count ticks failures""".split()
GROUP = "service_id name members rank hidden paused has_state id".split()
#: By a box's kind: how its columns begin.
BOXES = ("inbox", "outbox", "retained", "flight")


def columns(names: list[str], template: str = "{}") -> str:
    return ", ".join(map(template.format, names))


MEMBER_COLUMNS: str = f"{columns(FIXED + HOT + COLD, 'e.{}')}, {columns(GROUP, 'g.{}')}"
RUN_COLUMNS = "r.last, r.size, r.sequence, r.time, r.not_before, r.is_sent_copy, r.content"

_FORMAT_BY_TAG: Final = {form.tag: form for form in ENTRY_FORMATS}
_FORMAT_BY_CLASS: Final = {form.kind: form for form in ENTRY_FORMATS}
_CRC_RESIDUE: Final = 0x2144DF1C  # the CRC-32 of any bytes that end in their own CRC-32
_REUSED_BUFFER_LIMIT: Final = 256 * 1024

_pack = msgpack.Packer().pack  # only the event loop writes
PACKED_PARKED: bytes = _pack(PARKED)


def seal(value: object, size: int = 0) -> bytes:
    """Packed, with a checksum: SQLite notices a broken page, but not a changed byte in a row."""
    if size < _REUSED_BUFFER_LIMIT:  # a packer keeps the largest buffer it ever needed
        packed: bytes = _pack(value)
        return packed + crc32(packed).to_bytes(4, "little")
    packer = msgpack.Packer(autoreset=False)
    packer.pack(value)
    with packer.getbuffer() as buffer:  # which saves a copy
        return b"".join((buffer, crc32(buffer).to_bytes(4, "little")))


def is_intact(sealed: object) -> bool:
    return type(sealed) is bytes and crc32(sealed) == _CRC_RESIDUE


def unseal(sealed: Column, use_list: bool = True) -> Any:
    if not is_intact(sealed):
        raise Damaged("a row fails its checksum")
    return msgpack.unpackb(memoryview(sealed)[:-4], use_list=use_list)


def count_messages(content: Column) -> int:
    return len(unseal(content)[3])


def entry_row(entry: Entry) -> Row:
    form = _FORMAT_BY_CLASS[type(entry)]
    size = len(entry.content) if isinstance(entry, Prepared | Piece) else 0
    return entry.id, form.tag, seal(form.write(entry), size)


def read_entry(tag: Column, fields: Column) -> Entry:
    if tag not in _FORMAT_BY_TAG:
        raise Damaged(f"an entry has the unknown kind {tag!r}")
    return _FORMAT_BY_TAG[tag].read(unseal(fields, use_list=False))


# fmt: off
def leading_values(e: Endpoint) -> Row:
    """FIXED, then HOT."""
    return (e.number, e.handle, e.conversation, e.is_initiator, e.kind, e.service_id, e.far_service,
            e.contract, e.priority, e.target_group, e.broker_instance, e.expires_at, e.state,
            e.active_at, e.send_sequence, e.receive_sequence, e.rank, e.inbox.head, e.inbox.count)


def hot_update(e: Endpoint) -> Row:
    return (e.state, e.active_at, e.send_sequence, e.receive_sequence, e.rank, e.inbox.head,
            e.inbox.count, e.number)


def cold_values(e: Endpoint) -> Row:
    return (e.group_id, e.outbox.head, e.outbox.count, e.retained.head, e.retained.count,
            e.far_handle, e.far_broker, e.timer_at, e.due_at, e.destination_id, e.place_in_line,
            e.reason, e.error_code, e.removal, e.peer_id, e.link, e.channel_id, e.flight.head,
            e.flight.count, (*e.ticks, e.timer_trace) if e.timer_trace else e.ticks, e.failures)
# fmt: on


def cold_row(cold: Row) -> Row:
    ticks, failures = cold[-2:]
    return cold[:-2] + (_pack(ticks) if ticks else None, failures and _pack(failures))  # noqa: RUF005


def group_row(g: Group) -> Row:
    # A bool binds slowly, and `+` makes it an int.
    return g.service_id, g.name, g.members, g.rank, +g.hidden, +g.paused, +g.has_state, g.id


def read_group(row: Row) -> Group:
    return _checked(_read_group, row)


def read_member(row: Row) -> Member:
    return _checked(_read_member, row)


def read_run(row: Row) -> Run:
    return _checked(_read_run, row)


def _checked(read: Callable[[Row], T], row: Row) -> T:
    try:
        return read(row)
    except TypeError:  # compiled code checks every column's type
        raise Damaged("a row has a value of the wrong type") from None


def _read_group(row: Row) -> Group:
    service_id, name, members, rank, hidden, paused, has_state, group_id = row
    group = Group(group_id, service_id, name)
    group.members, group.rank, group.stored = members, rank, row
    group.hidden, group.paused, group.has_state = bool(hidden), bool(paused), bool(has_state)
    return group


def _read_member(row: Row) -> Member:
    # fmt: off
    e = Endpoint(handle=row[1], conversation=row[2], is_initiator=bool(row[3]), kind=row[4],
                 service_id=row[5], far_service=row[6], contract=row[7], priority=row[8],
                 state=row[12], active_at=row[13])
    e.number, e.alive = row[0], True
    e.target_group, e.broker_instance, e.expires_at = row[9:12]
    (e.send_sequence, e.receive_sequence, e.rank, inbox_head, inbox_count,
     e.group_id, outbox_head, outbox_count, retained_head, retained_count, e.far_handle,
     e.far_broker, e.timer_at, e.due_at, e.destination_id, e.place_in_line, e.reason, e.error_code,
     e.removal, e.peer_id, e.link, e.channel_id, flight_head, flight_count, ticks, failures,
     ) = row[14 : -len(GROUP)]
    # fmt: on
    if inbox_count:
        e.inbox = Box(e.number, INBOX, inbox_head, inbox_count)
    if outbox_count:
        e.outbox = Box(e.number, OUTBOX, outbox_head, outbox_count)
    if retained_count:
        e.retained = Box(e.number, RETAINED, retained_head, retained_count)
    if flight_count:
        e.flight = Box(e.number, FLIGHT, flight_head, flight_count)
    if ticks:
        e.ticks = msgpack.unpackb(ticks, use_list=False)
        if isinstance(e.ticks[-1], dict):  # the running timer's trace follows the ids
            e.ticks, e.timer_trace = e.ticks[:-1], e.ticks[-1]
    if failures:
        e.failures = Failures(*msgpack.unpackb(failures, use_list=False))
    e.stored = cold_values(e)
    return e, _read_group(row[-len(GROUP) :])


def run_row(run: Run) -> Row:
    box, size = run.box, run.size
    assert box is not None
    content = seal((run.type, run.encoding, run.headers, run.bodies), size)
    # fmt: off
    return (run.last, box.owner, box.kind, run.channel_id, size, run.sequence, run.time,
            run.not_before, +run.is_sent_copy, content)
    # fmt: on


def _read_run(row: Row) -> Run:
    last, size, sequence, time, not_before, is_sent_copy, content = row
    type_name, encoding, headers, bodies = unseal(content)
    run = Run(type_name, encoding, headers, bodies, size, sequence, time)
    run.not_before, run.is_sent_copy = not_before, bool(is_sent_copy)
    run.first, run.last = last - len(bodies) + 1, last
    return run


def pack_record(value: object) -> bytes:
    return seal(value, len(value.body) if isinstance(value, DeadLetter) else 0)


def read_record(name: str, packed: Column) -> Any:
    value = unseal(packed)
    return DeadLetter(*value) if name == records.DEAD_LETTERS else value

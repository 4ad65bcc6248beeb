"""The engine's types as rows, and back."""

import dataclasses
import sqlite3
from operator import attrgetter
from typing import Any
from zlib import crc32

import msgpack

from brokerd.engine.state import catalog, peers, prepared, records, users
from brokerd.engine.state.entities import (
    FLIGHT,
    INBOX,
    NO_BOX,
    OUTBOX,
    RETAINED,
    Box,
    DeadLetter,
    Endpoint,
    Failures,
    Group,
    Run,
)
from brokerd.engine.state.rows import Member

Row = tuple[Any, ...]

# An endpoint's columns in three sets, so that the usual update rewrites few and no cold index.
FIXED = (
    "number handle conversation is_initiator kind service_id far_service contract priority "
    "target_group broker_instance expires_at"
).split()
HOT = "state active_at send_sequence receive_sequence rank inbox.head inbox.count".split()
COLD = (
    "group_id outbox.head outbox.count retained.head retained.count far_handle far_broker "
    "timer_at due_at lane_id lane_place reason error_code removal "
    "peer_id link channel_id flight.head flight.count ticks failures"
).split()
GROUP = "service_id name members rank hidden paused has_state id".split()

leading_values, cold_values = attrgetter(*FIXED, *HOT), attrgetter(*COLD)
hot_update = attrgetter(*HOT, "number")


def columns(attributes: list[str], template: str = "{}") -> str:
    return ", ".join(template.format(name.replace(".", "_")) for name in attributes)


MEMBER_COLUMNS = f"{columns(FIXED + HOT + COLD, 'e.{}')}, {columns(GROUP, 'g.{}')}"
RUN_COLUMNS = "r.last, r.size, r.sequence, r.time, r.not_before, r.is_sent_copy, r.content"

_ENTRY_KINDS: dict[str, type[catalog.Entry]] = {
    "instance": catalog.Instance,
    "history": catalog.History,
    "database": catalog.Database,
    "message_type": catalog.MessageType,
    "contract": catalog.Contract,
    "queue": catalog.Queue,
    "service": catalog.Service,
    "priority": catalog.Priority,
    "topic": catalog.Topic,
    "event_notification": catalog.EventNotification,
    "route": catalog.Route,
    "identity": peers.Identity,
    "invitation": peers.Invitation,
    "peer": peers.Peer,
    "channel": peers.Channel,
    "inflow": peers.Inflow,
    "user": users.User,
    "prepared": prepared.Prepared,
    "lane": catalog.Lane,
    "sweep": catalog.Sweep,
}
_KIND_NAMES = {cls: name for name, cls in _ENTRY_KINDS.items()}
_STORED_FIELDS = {
    cls: [field.name for field in dataclasses.fields(cls) if field.init] for cls in _KIND_NAMES
}
_STORED_VALUES = {cls: attrgetter(*names) for cls, names in _STORED_FIELDS.items()}
_CRC_RESIDUE = 0x2144DF1C  # the CRC-32 of anything that ends in its own
_REUSED_BUFFER_LIMIT = 256 * 1024

_pack = msgpack.Packer().pack  # only the event loop writes


#: Reading or writing failed. `is_fatal` says whether the daemon must stop.
StoreFault = sqlite3.DatabaseError


class Damaged(StoreFault):
    pass


def seal(value: object, size: int = 0) -> bytes:
    """Packed, with a checksum: SQLite notices a broken page, but not a changed byte in a row."""
    # A packer keeps the largest buffer it ever needed.
    packed: bytes = _pack(value) if size < _REUSED_BUFFER_LIMIT else msgpack.packb(value)
    return packed + crc32(packed).to_bytes(4, "little")


def is_intact(sealed: object) -> bool:
    return type(sealed) is bytes and crc32(sealed) == _CRC_RESIDUE


def unseal(sealed: bytes, use_list: bool = True) -> Any:
    if not is_intact(sealed):
        raise Damaged("a row fails its checksum")
    return msgpack.unpackb(memoryview(sealed)[:-4], use_list=use_list)


def count_messages(content: bytes) -> int:
    return len(unseal(content)[3])


def entry_row(entry: catalog.Entry) -> Row:
    kind = type(entry)
    fields = dict(zip(_STORED_FIELDS[kind], _STORED_VALUES[kind](entry)))  # noqa: B905
    return entry.id, _KIND_NAMES[kind], seal(fields, len(fields.get("content", b"")))


def read_entry(kind: str, fields: bytes) -> catalog.Entry:
    if kind not in _ENTRY_KINDS:
        raise Damaged(f"an entry has the unknown kind {kind!r}")
    return _ENTRY_KINDS[kind](**unseal(fields, use_list=False))


def cold_row(cold: Row) -> Row:
    ticks, failures = cold[-2:]
    return cold[:-2] + (_pack(ticks) if ticks else None, failures and _pack(failures))  # noqa: RUF005


def group_row(g: Group) -> Row:
    # A bool binds slowly, and `+` makes it an int.
    return g.service_id, g.name, g.members, g.rank, +g.hidden, +g.paused, +g.has_state, g.id


def read_group(row: Row) -> Group:
    service_id, name, members, rank, hidden, paused, has_state, group_id = row
    return Group(
        group_id, service_id, name, members, rank, bool(hidden), bool(paused), bool(has_state), row
    )


def read_member(row: Row) -> Member:
    # fmt: off
    (number, handle, conversation, is_initiator, kind, service_id, far_service, contract, priority,
     target_group, broker_instance, expires_at,
     state, active_at, send_sequence, receive_sequence, rank, inbox_head, inbox_count,
     group_id, outbox_head, outbox_count, retained_head, retained_count, far_handle, far_broker,
     timer_at, due_at, lane_id, lane_place, reason, error_code, removal,
     peer_id, link, channel_id, flight_head, flight_count, ticks, failures,
     ) = row[: -len(GROUP)]
    endpoint = Endpoint(
        handle, conversation, bool(is_initiator), kind, service_id, far_service, contract,
        priority, target_group, broker_instance, expires_at,
        state, group_id, active_at, send_sequence, receive_sequence, rank,
        Box(number, INBOX, inbox_head, inbox_count) if inbox_count else NO_BOX,
        Box(number, OUTBOX, outbox_head, outbox_count) if outbox_count else NO_BOX,
        Box(number, RETAINED, retained_head, retained_count) if retained_count else NO_BOX,
        far_handle, far_broker, timer_at, msgpack.unpackb(ticks, use_list=False) if ticks else (),
        due_at, lane_id, lane_place,
        Failures(*msgpack.unpackb(failures, use_list=False)) if failures else None,
        reason, error_code, removal, number, peer_id, link, channel_id,
        Box(number, FLIGHT, flight_head, flight_count) if flight_count else NO_BOX, True,
    )
    # fmt: on
    endpoint.stored = cold_values(endpoint)
    return endpoint, read_group(row[-len(GROUP) :])


def run_row(run: Run) -> Row:
    box, size = run.box, run.size
    assert box is not None
    content = seal((run.type, run.encoding, run.headers, run.bodies), size)
    # fmt: off
    return (run.last, box.owner, box.kind, run.channel_id, size, run.sequence, run.time,
            run.not_before, +run.is_sent_copy, content)
    # fmt: on


def read_run(row: Row) -> Run:
    last, size, sequence, time, not_before, is_sent_copy, content = row
    type_name, encoding, headers, bodies = unseal(content)
    return Run(
        type_name,
        encoding,
        headers,
        bodies,
        size,
        sequence,
        time,
        not_before,
        bool(is_sent_copy),
        last - len(bodies) + 1,
        last,
    )


def pack_record(value: Any) -> bytes:
    return seal(value, len(value.body) if isinstance(value, DeadLetter) else 0)


def read_record(name: str, packed: bytes) -> Any:
    value = unseal(packed)
    return DeadLetter(*value) if name == records.DEAD_LETTERS else value

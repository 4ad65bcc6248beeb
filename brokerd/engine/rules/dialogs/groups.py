"""Conversation groups: finding, locking, joining and leaving them, and their state."""

from hashlib import blake2b
from uuid import UUID

from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import check_label, check_transaction_size
from brokerd.engine.state.entities import LABEL, RECEIPT, Endpoint, Group
from brokerd.engine.state.entries import Service
from brokerd.engine.state.transaction import LockKey, SetState, Transaction
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

# A named group's id is computed from its name, so names need no index.
_NAMED = b"name"
_OWN = (LABEL, RECEIPT)


def named_id(service: Service, name: str, kind: bytes = _NAMED) -> bytes:
    return kind + blake2b(f"{service.id}/{name}".encode(), digest_size=12).digest()


def is_internal_group(group: Group) -> bool:
    return group.id.startswith(_OWN)


def label_of(group: Group) -> str | None:
    return group.name if group.id.startswith(LABEL) else None


def fresh(
    engine: Engine, service: Service, group_id: bytes | None = None, name: str | None = None
) -> Group:
    """A group with no members yet, which is stored only if it gets some."""
    group = Group(group_id or engine.new_uuid(), service.id, name)
    engine.cache.admit_group(group)
    return group


def named(engine: Engine, service: Service, name: str) -> Group:
    check_label("group", name, engine.limits.max_name)
    return unchecked_named(engine, service, name)


def unchecked_named(engine: Engine, service: Service, name: str, kind: bytes = _NAMED) -> Group:
    """The named group. The name is not checked again, since the sender's limits may differ."""
    group_id = named_id(service, name, kind)
    return engine.cache.group(group_id) or fresh(engine, service, group_id, name)


def existing(engine: Engine, tx: Transaction, group_id: bytes) -> Group | None:
    group = None if group_id.startswith(_OWN) else engine.cache.group(group_id)
    if group is None or group.service.database is not tx.database or group.service.dropped:
        return None
    return group if group.alive or engine.locks.holders.get(group_id) is tx else None


def related(engine: Engine, service: Service, reference: bytes | str) -> Group:
    """The group that a new dialog asks to join, made if it is absent."""
    if isinstance(reference, str):
        return named(engine, service, reference)
    if reference.startswith(_OWN):
        raise errors.InvalidArgument(f"Group {UUID(bytes=reference)} is the daemon's own.")
    group = engine.cache.group(reference)
    if group is None:
        if reference.startswith(_NAMED):
            raise errors.UnknownGroup(
                f"The named group {UUID(bytes=reference)} no longer exists. Pass its name."
            )
        return fresh(engine, service, reference)
    if group.service is not service:
        if group.alive or group.name is not None or group.id in engine.locks.holders:
            raise errors.GroupOfOtherService(
                f"Group {UUID(bytes=reference)} belongs to {group.service}, not to {service}."
            )
        group.service, group.service_id = service, service.id
    return group


def unknown(group_id: bytes) -> errors.UnknownGroup:
    return errors.UnknownGroup(
        f"There is no conversation group {UUID(bytes=group_id)}. An unnamed group goes with its "
        "last dialog; use a name for one that should last."
    )


def lock(engine: Engine, tx: Transaction, group: Group) -> None:
    """Lock the group, or wait for it."""
    if engine.locks.holders.get(group.id) is not tx:
        engine.locks.acquire(tx, group.id)
        tx.locked_at = tx.locked_at or engine.now
        if group.rank:
            tx.unranked[group] = None
            engine.ready.relist(group)


def release(engine: Engine, keys: list[LockKey]) -> None:
    for key in keys:
        engine.locks.release(key)
        group = engine.cache.groups.get(key) if isinstance(key, bytes) else None
        if group is not None:
            engine.cache.note_unlocked(group)
            if group.rank:
                engine.ready.relist(group)
                engine.ready.announce(group)


def join(engine: Engine, endpoint: Endpoint, group: Group) -> None:
    endpoint.group, endpoint.group_id = group, group.id
    group.members += 1
    group.cached_members += 1
    engine.changes.open.groups.add(group)


def leave(engine: Engine, endpoint: Endpoint) -> None:
    group = endpoint.group
    engine.ready.set_rank(endpoint, 0)
    engine.cache.leave_group(endpoint)
    group.members -= 1
    if not group.members:
        group.hidden = False
        if group.has_state and not _can_keep_state(engine, group):
            store_state(engine, group, None)
    engine.changes.open.groups.add(group)
    engine.waits.wake_all(group.id)


def set_paused(engine: Engine, endpoint: Endpoint, paused: bool) -> None:
    group = endpoint.group
    group.paused = paused
    group.hidden = paused or endpoint.is_caller
    engine.changes.open.groups.add(group)
    engine.ready.relist(group)
    if not paused:
        engine.ready.announce(group)


def get_state(engine: Engine, tx: Transaction, op: ops.GetState) -> bytes | None:
    group = _for_state(engine, tx, op)
    return None if group is None else state_of(engine, tx, group)


def state_of(engine: Engine, tx: Transaction, group: Group) -> bytes | None:
    if group in tx.overlay.values:
        return tx.overlay.values[group].value
    return engine.group_states.get(group.id) if group.has_state else None


def set_state(engine: Engine, tx: Transaction, op: ops.SetState) -> None:
    if op.value is not None and len(op.value) > engine.limits.max_state:
        raise errors.state_too_large(len(op.value), engine.limits.max_state)
    group = _for_state(engine, tx, op)
    if group is not None:
        tx.intend(SetState(group, op.value))
        check_transaction_size(engine, tx)
    elif op.value is not None:
        assert isinstance(op.group, bytes)
        raise unknown(op.group)


def store_state(engine: Engine, group: Group, value: bytes | None) -> None:
    can_keep = not group.service.dropped and _can_keep_state(engine, group)
    if value is not None and can_keep:
        engine.group_states.put(group.id, value, size=len(value))
    elif group.has_state:
        engine.group_states.delete(group.id)
    if group.has_state != bool(value is not None and can_keep):
        group.has_state = not group.has_state
        engine.changes.open.groups.add(group)


def count_letters(engine: Engine, group_id: bytes, change: int) -> None:
    """Dead letters keep an unnamed group's state, which a retry of one of them may need."""
    if count := (engine.group_letters.get(group_id) or 0) + change:
        engine.group_letters.put(group_id, count)
        return
    engine.group_letters.delete(group_id)
    group = engine.cache.group(group_id)
    if group is not None and not _can_keep_state(engine, group):
        store_state(engine, group, None)


def _can_keep_state(engine: Engine, group: Group) -> bool:
    is_lasting = group.name is not None and not group.id.startswith(LABEL)
    return bool(group.members or is_lasting or engine.group_letters.get(group.id))


def _for_state(engine: Engine, tx: Transaction, op: ops.GetState | ops.SetState) -> Group | None:
    service = None if op.service is None else tx.database.services.need(op.service)
    group: Group | None
    if isinstance(op.group, str):
        if service is None:
            raise errors.InvalidArgument("A group given by name also needs its 'service'.")
        group = named(engine, service, op.group)
    else:
        group = existing(engine, tx, op.group)
    if group is not None:
        if service is not None and group.service is not service:
            raise errors.GroupOfOtherService(
                f"Group {UUID(bytes=group.id)} belongs to {group.service}, not to {service}."
            )
        lock(engine, tx, group)
    return group

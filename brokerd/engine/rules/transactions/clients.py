"""Commit identity: how a client learns, on a new connection, how its last commits ended."""

from collections.abc import Sequence
from hashlib import blake2b

from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import milliseconds
from brokerd.engine.state.transaction import Client


def register_client(engine: Engine, user_id: int) -> Client:
    client = Client(engine.new_uuid()[:6] + _mark(engine.new_uuid() + engine.epoch, user_id), [])
    remember_client(engine, client)
    return client


def resume_client(
    engine: Engine, client_id: bytes, epoch: bytes | None, seen: int
) -> Client | None:
    """The client's record, unless it is forgotten or this store lacks what the client has seen."""
    commits = engine.clients.get(client_id)
    if commits is None or not has_history(engine, epoch, seen):
        return None
    client = Client(client_id, list(commits))
    remember_client(engine, client)
    return client


def is_client_of(client_id: bytes, user_id: int) -> bool:
    """A client id's last four bytes are its user's id, so no user can take over another's."""
    return client_id[-4:] == user_id.to_bytes(4)


def _mark(noise: bytes, user_id: int) -> bytes:
    return blake2b(noise, digest_size=6).digest() + user_id.to_bytes(4)


def note_commit(engine: Engine, client: Client, slot: int, number: int) -> None:
    if slot >= len(client.commits):
        client.commits += [0] * (slot + 1 - len(client.commits))
    if number > client.commits[slot]:  # an abandoned commit may come late
        client.commits[slot] = number
    if client.saved_in != engine.changes.open.number:
        remember_client(engine, client)


def remember_client(engine: Engine, client: Client) -> None:
    expires_at = engine.now + milliseconds(engine.limits.client_memory_time)
    engine.clients.put(client.id, client.commits, expires_at)
    client.saved_in = engine.changes.open.number


def forget_client(engine: Engine, client: Client) -> None:
    engine.clients.delete(client.id)


def has_history(engine: Engine, epoch: bytes | None, seen: int) -> bool:
    return within(engine.history.epochs, engine.changes.newest, epoch, seen)


def within(
    epochs: Sequence[tuple[bytes, int]], reached: int, epoch: bytes | None, seen: int
) -> bool:
    """Whether a history includes commit `seen` of `epoch`. `reached` is its latest commit."""
    for known, started_from in reversed(epochs):
        if known == epoch:
            return seen <= reached
        reached = started_from
    return False

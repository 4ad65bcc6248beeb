"""Grants go with the object that they name, so that a later one of that name starts with none.

A link's allowed services are part of the link, and may name a service before or after its time.
"""

from collections.abc import Callable

from brokerd.engine.core import Engine
from brokerd.engine.state.entries import Database, Queue
from brokerd.engine.state.users import Grant


def forget_database(engine: Engine, database: Database) -> None:
    _take_from_users(engine, lambda grant: grant[1] == database.id)
    for peer in engine.links.peers.values():
        kept = tuple(grant for grant in peer.grants if grant[0] != database.id)
        if kept != peer.grants:
            peer.grants = kept
            engine.catalog.changed(peer)


def forget_queue(engine: Engine, queue: Queue) -> None:
    _take_from_users(engine, lambda grant: grant[1:] == (queue.database_id, queue.id))


def forget_sending(engine: Engine, database: Database, name: str) -> None:
    """One grant covers the service and the topic of a name, so it goes with the last of them."""
    if name not in database.services and name not in database.topics:
        _take_from_users(engine, lambda grant: grant == ("send", database.id, name))


def _take_from_users(engine: Engine, is_void: Callable[[Grant], bool]) -> None:
    for user in engine.users.values():
        if any(map(is_void, user.grants)):
            user.set_grants(tuple(grant for grant in user.grants if not is_void(grant)))
            engine.catalog.changed(user)

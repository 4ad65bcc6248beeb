"""Views of links and of the messages that wait for them, read cheaply from counters."""

from typing import Any, NamedTuple

from brokerd.admin.views.base import EngineView, View, moment
from brokerd.engine import queries
from brokerd.engine.core import Engine
from brokerd.engine.state.catalog import Database, DestinationKey
from brokerd.engine.state.peers import ChannelKey, Peer


class Waiting(NamedTuple):
    database: str | None
    to_service: str | None
    link: str | None
    reason: str


def summarise(engine: Engine) -> list[tuple[Waiting, int]]:
    """The transmission queue's messages by destination and reason, most first."""
    counts: dict[Waiting, int] = {}

    def count(to: DestinationKey | ChannelKey, link: str | None, reason: str, number: int) -> None:
        database = engine.catalog.get(Database, to.database_id)
        key = Waiting(database.name if database else None, to.service or None, link, reason)
        counts[key] = counts.get(key, 0) + number

    for destination in engine.transmission.destinations.values():
        reason = queries.explain_destination(engine, destination)
        count(destination.key, None, reason, destination.messages)
    for channel in engine.links.channels.values():
        if channel.messages:
            link = None if channel.peer is None else channel.peer.name
            count(channel.key, link, queries.explain_channel(engine, channel), channel.messages)
    if rest := engine.instance.transmitting - sum(counts.values()):
        reason = "It is delayed, or follows another message on its dialog."
        count(DestinationKey(0, "", None), None, reason, rest)
    return sorted(counts.items(), key=lambda counted: -counted[1])


def state(peer: Peer) -> str:
    return "up" if peer.is_up else "held" if peer.is_held else "down"


def backlog(peer: Peer) -> int:
    return sum(channel.messages for channel in peer.channels.values())


def _allowed(engine: Engine, peer: Peer) -> list[dict[str, str]]:
    homes = [(engine.catalog.get(Database, home), service) for home, service in peer.grants]
    return [{"database": home.name, "service": name} for home, name in homes if home is not None]


def _last_error(peer: Peer) -> str | None:
    if peer.is_up:
        return f"Earlier, it was {peer.fault}" if peer.fault else None
    return queries.why_down(peer)


VIEWS: dict[str, View[Any]] = {
    "transmission_summary": EngineView[tuple[Waiting, int]](
        summarise,
        database=lambda _, row: row[0].database,
        to_service_name=lambda _, row: row[0].to_service,
        link=lambda _, row: row[0].link,
        transmission_status=lambda _, row: row[0].reason,
        messages=lambda _, row: row[1],
    ),
    "links": EngineView[Peer](
        lambda engine: engine.links.peers.values(),
        name=lambda _, peer: peer.name,
        state=lambda _, peer: state(peer),
        address=lambda _, peer: peer.address,
        backlog=lambda _, peer: backlog(peer),
        last_error=lambda _, peer: _last_error(peer),
        allow=lambda engine, peer: [grant["service"] for grant in _allowed(engine, peer)],
        grants=_allowed,
        fingerprint=lambda _, peer: peer.keys[0].fingerprint.hex(),
        certificate_expiry=lambda _, peer: moment(peer.keys[0].expires_at),
        lacks_new_key=lambda engine, peer: peer in queries.awaiting_key(engine),
    ),
}

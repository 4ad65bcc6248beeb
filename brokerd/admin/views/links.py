"""Views of links, and of what waits for them. They come from counters, so are cheap at any size."""

from typing import Any, NamedTuple

from brokerd.admin.views.base import Page, PageRequest, View, moment, page_of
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
        count(
            destination.key,
            None,
            queries.explain_destination(engine, destination),
            destination.messages,
        )
    for channel in engine.links.channels.values():
        if channel.messages:
            link = None if channel.peer is None else channel.peer.name
            count(channel.key, link, queries.explain_channel(engine, channel), channel.messages)
    if rest := engine.instance.transmitting - sum(counts.values()):
        count(
            DestinationKey(0, "", None),
            None,
            "It is delayed, or follows another message on its dialog.",
            rest,
        )
    return sorted(counts.items(), key=lambda counted: -counted[1])


def state(peer: Peer) -> str:
    return "up" if peer.is_up else "held" if peer.is_held else "down"


def backlog(peer: Peer) -> int:
    return sum(channel.messages for channel in peer.channels.values())


async def _summary(request: PageRequest) -> Page:
    return page_of(summarise(request.runtime.engine), request)


async def _links(request: PageRequest) -> Page:
    engine = request.runtime.engine
    return page_of([(engine, peer) for peer in engine.links.peers.values()], request)


def _allowed(engine: Engine, peer: Peer) -> list[dict[str, Any]]:
    homes = [(engine.catalog.get(Database, home), service) for home, service in peer.grants]
    return [{"database": home.name, "service": name} for home, name in homes if home is not None]


def _last_error(peer: Peer) -> str | None:
    if peer.is_up:
        return f"Earlier, it was {peer.fault}" if peer.fault else None
    return queries.why_down(peer)


VIEWS = {
    "transmission_summary": View(
        _summary,
        {
            "database": lambda row: row[0].database,
            "to_service_name": lambda row: row[0].to_service,
            "link": lambda row: row[0].link,
            "transmission_status": lambda row: row[0].reason,
            "messages": lambda row: row[1],
        },
    ),
    "links": View(
        _links,
        {
            "name": lambda row: row[1].name,
            "state": lambda row: state(row[1]),
            "address": lambda row: row[1].address,
            "backlog": lambda row: backlog(row[1]),
            "last_error": lambda row: _last_error(row[1]),
            "allow": lambda row: [grant["service"] for grant in _allowed(*row)],
            "grants": lambda row: _allowed(*row),
            "fingerprint": lambda row: row[1].keys[0].fingerprint.hex(),
            "certificate_expiry": lambda row: moment(row[1].keys[0].expires_at),
            "lacks_new_key": lambda row: row[1] in queries.awaiting_key(row[0]),
        },
    ),
}

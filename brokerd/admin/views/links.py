"""Views of links and of the messages that wait for them, read cheaply from counters."""

from collections import Counter
from typing import Any, NamedTuple

from brokerd.admin.views.base import EngineView, View, moment
from brokerd.engine import queries
from brokerd.engine.core import Engine
from brokerd.engine.state.entries import Database, DestinationQueue
from brokerd.engine.state.peers import Peer
from brokerd.engine.state.reasons import Cause


class Waiting(NamedTuple):
    database: str | None
    to_service: str | None
    link: str | None
    #: A destination stands for the text that explains it, which is made only for rows shown.
    reason: str | DestinationQueue


def summarise(engine: Engine) -> list[tuple[Waiting, int]]:
    """The transmission queue's messages by destination and reason, most first."""
    rows: dict[tuple[object, ...], Waiting] = {}
    counts: Counter[tuple[object, ...]] = Counter()
    names = {database.id: database.name for database in engine.catalog.databases.values()}

    def count(row: Waiting, why: object, number: int) -> None:
        key = row.database, row.to_service, row.link, why
        rows.setdefault(key, row)
        counts[key] = counts.get(key, 0) + number

    for destination in engine.transmission.destinations.values():
        to, reason = destination.key, destination.reason
        row = Waiting(names.get(to.database_id), to.service or None, None, destination)
        is_missing = reason is not None and reason.cause is Cause.NO_SERVICE
        count(row, (reason, to.broker) if is_missing else reason, destination.messages)
    for channel in engine.links.channels.values():
        if channel.messages:
            link = None if channel.peer is None else channel.peer.name
            text = queries.explain_channel(engine, channel)
            row = Waiting(names.get(channel.key.database_id), channel.key.service, link, text)
            count(row, text, channel.messages)
    if rest := engine.instance.transmitting - counts.total():
        text = "It is delayed, or follows another message on its dialog."
        count(Waiting(None, None, None, text), text, rest)
    return [(rows[key], number) for key, number in counts.most_common()]


def explain(engine: Engine, row: Waiting) -> str:
    if isinstance(row.reason, str):
        return row.reason
    return queries.explain_destination(engine, row.reason)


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
        transmission_status=lambda engine, row: explain(engine, row[0]),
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

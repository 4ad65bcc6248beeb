"""Linked daemons, and the channels that carry messages to and from them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from brokerd.engine.state.catalog import Catalog
from brokerd.engine.state.changes import Changes
from brokerd.engine.state.entries import Entry, Named, Naming
from brokerd.engine.state.reasons import Reason
from brokerd.engine.state.window import COMPLETE, Window

_RUNS_KEPT = 8192  # of a channel's order, in memory


class Key(NamedTuple):
    """A certificate, with what the engine needs to know of it."""

    fingerprint: bytes
    certificate: bytes
    expires_at: int
    instance: bytes  # stays the same through rotations


def _keys(stored: Iterable[Iterable[object]]) -> tuple[Key, ...]:
    return tuple(map(Key._make, stored))


@dataclass(eq=False, kw_only=True)
class Identity(Entry):
    """This daemon's key and, during a rotation, the one that will replace it."""

    keys: tuple[Key, ...]
    secrets: tuple[bytes, ...] = field(repr=False)

    def __post_init__(self) -> None:
        self.keys = _keys(self.keys)


@dataclass(eq=False, kw_only=True)
class Invitation(Named):
    """Whoever has the private half of `key` may become the link of this name, once."""

    key: Key
    expires_at: int
    home_id: int  # the database of its services and routes
    allow: tuple[str, ...]
    joined_by: bytes | None = None

    @staticmethod
    def naming() -> Naming:
        return Naming("invitation", folds_case=False)

    def __post_init__(self) -> None:
        self.key = Key._make(self.key)


@dataclass(eq=False, kw_only=True)
class Peer(Named):
    keys: tuple[Key, ...]
    #: Each side's random id for its record of the link. A new id means that the link was reset.
    token: bytes
    far_token: bytes | None = None
    address: str | None = None
    aliases: tuple[str, ...] = ()  # routes' addresses at which it has answered
    grants: tuple[tuple[int, str], ...] = ()  # database ids and service names
    seen_epoch: bytes | None = None  # with `seen`: the peer's latest commit that we have acted on
    seen: int = 0
    trusts: bytes | None = None  # the fingerprint of our newest key that the peer has pinned
    #: After a restore on either side, and until the link is up: the first endpoint's number since.
    doubted_from: int = 0

    @staticmethod
    def naming() -> Naming:
        return Naming("link", folds_case=False)

    def __post_init__(self) -> None:
        self.keys = _keys(self.keys)
        self.is_up = False
        self.is_held = False  # one side was restored or copied
        self.fault: Reason | None = None  # why it was last down, worded to follow "The link is"
        self.channels: dict[ChannelKey, Channel] = {}
        self.inflows: dict[int, Inflow] = {}
        self.ready: dict[Channel, None] = {}  # channels that may have something to send
        self.may_resume = False  # the reason for holding the peer's messages may be gone


class ChannelKey(NamedTuple):
    database_id: int  # the sender's
    service: str
    broker: bytes | None
    from_initiators: bool
    level: int  # the priority
    track: int


@dataclass(eq=False, kw_only=True)
class Channel(Entry):
    """An ordered stream of runs to a peer. Their ids rise, so one number acknowledges them."""

    peer_id: int
    key: ChannelKey
    sent: int = 0  # no message with a higher id can have reached the peer
    messages: int = 0

    def __post_init__(self) -> None:
        self.key = ChannelKey(*self.key)
        self.peer: Peer | None = None  # None once the link is removed
        #: Each run's last id, with its sender's handle.
        self.runs: Window[int, tuple[int, bytes]] = Window(self.id, horizon=1)
        self.hold: Reason | None = None  # why the peer does not take the first message
        self.is_waiting = False  # for the peer to say that it may take messages again


@dataclass(eq=False, kw_only=True)
class Inflow(Entry):
    """How far we have stored one of a peer's channels. Anything up to there is a duplicate."""

    peer_id: int
    channel: int
    through: int = 0


class Links:
    """Invariant: a peer lists its channels and inflows. A removed peer's channels go when empty."""

    def __init__(self, catalog: Catalog, changes: Changes) -> None:
        self._catalog = catalog
        self._changes = changes
        self.peers = catalog.names_of(Peer)
        self.invitations = catalog.names_of(Invitation)
        self.identity: Identity | None = None
        self.channels: dict[int, Channel] = {}
        self.faults: dict[str, Reason] = {}  # why a route's address has not led to a peer
        self.dialogs_spread = 0
        self.has_work = False  # a connection may have something to do
        self.version = 0  # rises with each change of keys, peers or addresses
        self._overgrown: set[Channel] = set()
        for entry in catalog.by_id.values():
            self._link(entry)

    def add(self, entry: Entry) -> None:
        self._catalog.add(entry)
        self._link(entry)
        if isinstance(entry, Channel):
            entry.runs.horizon = COMPLETE

    def peer(self, peer_id: int) -> Peer | None:
        return self._catalog.get(Peer, peer_id)

    def by_key(self, fingerprint: bytes) -> Peer | None:
        known = (p for p in self.peers.values() for key in p.keys if key.fingerprint == fingerprint)
        return next(known, None)

    def at(self, address: str) -> Peer | None:
        known = (p for p in self.peers.values() if address == p.address or address in p.aliases)
        return next(known, None)

    def remove_peer(self, peer: Peer) -> None:
        for channel in list(peer.channels.values()):
            if not channel.messages:
                self.remove_channel(channel)
            channel.peer = None
        for inflow in peer.inflows.values():
            self._catalog.remove(inflow)
        self._catalog.remove(peer)
        self.reconfigured()

    def remove_channel(self, channel: Channel) -> None:
        self._catalog.remove(channel)
        del self.channels[channel.id]
        if channel.peer is not None:
            del channel.peer.channels[channel.key]
            channel.peer.ready.pop(channel, None)

    def line_up(self, channel: Channel, last: int, handle: bytes) -> None:
        channel.runs.add(last, (last, handle))
        if channel.messages > 2 * _RUNS_KEPT:
            self._overgrown.add(channel)
        self.mark_ready(channel)

    def mark_ready(self, channel: Channel) -> None:
        peer = channel.peer
        if peer is not None and peer.is_up:
            peer.ready[channel] = None
            self.has_work = True

    def unblock(self, peer: Peer) -> None:
        peer.may_resume = self.has_work = True

    def unblock_all(self) -> None:
        for peer in self.peers.values():
            self.unblock(peer)
        for channel in self.channels.values():
            self.mark_ready(channel)

    def reconfigured(self) -> None:
        self.version += 1
        self.has_work = True

    def trim(self) -> None:
        """Drop a long backlog's stored runs from each channel's window, except the first ones."""
        while self._overgrown:
            runs = self._overgrown.pop().runs
            if runs.size > 2 * _RUNS_KEPT:
                runs.evict_below(next(iter(self._changes.open.added_runs), COMPLETE), _RUNS_KEPT)

    def _link(self, entry: Entry) -> None:
        if isinstance(entry, Identity):
            self.identity = entry
        elif isinstance(entry, Channel):
            self.channels[entry.id] = entry
            entry.peer = self.peer(entry.peer_id)
            if entry.peer is not None:
                entry.peer.channels[entry.key] = entry
        elif isinstance(entry, Inflow):
            self._catalog.need(Peer, entry.peer_id).inflows[entry.channel] = entry

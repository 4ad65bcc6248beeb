"""Defining links: which daemons are trusted, what they may send to, and this daemon's keys."""

from collections.abc import Iterable, Sequence

from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import check_name
from brokerd.engine.rules.catalog import routes
from brokerd.engine.rules.catalog.definitions import exists, retry_held, update
from brokerd.engine.rules.maintenance import sweeps
from brokerd.engine.state.entries import LINK, LOCAL, Database, Route
from brokerd.engine.state.peers import Identity, Invitation, Key, Peer
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import errors
from brokerd_protocol import operations as ops


def own_identity(engine: Engine) -> Identity:
    assert engine.links.identity is not None
    return engine.links.identity


def trust(
    engine: Engine,
    home: Database,
    name: str,
    keys: tuple[Key, ...],
    address: str | None,
    allow: Sequence[str] | None,
) -> Peer:
    """Define a link, unless it exists and agrees."""
    address = None if address is None else routes.host_and_port(address)
    grants = _grants(engine, home, allow or ())
    if exists(engine, engine.links.peers, name, {} if address is None else {"address": address}):
        peer = engine.links.peers[name]
        allowed = {grant for grant in peer.grants if grant[0] == home.id}
        if engine.links.by_key(keys[0].fingerprint) is not peer:
            raise errors.ObjectExists(
                f"The {peer} has another key. If that daemon has rotated its key, export its "
                "certificate again; if this is a different daemon, remove the link first."
            )
        if allow is not None and allowed != set(grants):
            raise errors.ObjectExists(
                f"The {peer} exists, but is allowed other services. Alter it."
            )
        return peer
    check_unknown(engine, keys, None)
    peer = Peer(name=name, keys=keys, token=engine.new_uuid(), grants=grants)
    _add(engine, peer)
    if address is not None:
        _set_address(engine, peer, address)
    retry_held(engine)
    return peer


def alter_link(engine: Engine, tx: Transaction, op: ops.AlterLink) -> None:
    peer = engine.links.peers.need(op.name)
    address = op.address and routes.host_and_port(op.address)
    denied = _grants(engine, tx.database, op.deny or ())
    for grant in denied:
        if grant[1] in (op.allow or ()):
            raise errors.InvalidArgument(f"{grant[1]!r} is in both 'allow' and 'deny'.")
        if grant not in peer.grants:
            raise errors.InvalidArgument(f"The {peer} is not allowed service {grant[1]!r} anyway.")
    grants = dict.fromkeys(peer.grants + _grants(engine, tx.database, op.allow or ()))
    update(engine, peer, {"grants": tuple(grant for grant in grants if grant not in denied)})
    if address is not None:
        _set_address(engine, peer, address or None)
    retry_held(engine)


def drop_link(engine: Engine, tx: Transaction, op: ops.DropLink) -> None:
    links = engine.links
    if op.name in links.invitations and op.name not in links.peers:
        _withdraw_invitation(engine, op.name)
    else:
        _remove(engine, tx, links.peers.need(op.name))
        finish_rotation(engine)


def reset_link(engine: Engine, tx: Transaction, op: ops.ResetLink) -> None:
    reset(engine, tx, engine.links.peers.need(op.name))


def reset(engine: Engine, tx: Transaction | None, peer: Peer) -> Peer:
    """Fail all its dialogs and forget all its traffic. The far side follows when they next meet."""
    _unlink(engine, tx, peer)
    fresh = Peer(name=peer.name, keys=peer.keys, token=engine.new_uuid(), grants=peer.grants)
    fresh.address, fresh.aliases, fresh.trusts = peer.address, peer.aliases, peer.trusts
    _add(engine, fresh)
    engine.unblock_all()
    return fresh


def doubt(engine: Engine, peer: Peer) -> None:
    """The link may need a reset. Later dialogs are not pinned to it yet, and so outlive that."""
    update(engine, peer, {"doubted_from": engine.instance.next_number})


def doubt_all(engine: Engine) -> None:
    for peer in engine.links.peers.values():
        doubt(engine, peer)


def invite(
    engine: Engine, home: Database, name: str, key: Key, expires_at: int, allow: Sequence[str]
) -> None:
    check_name(engine, "name", name)
    _check_new(engine, name)
    names = tuple(service for _, service in _grants(engine, home, allow))
    for old in list(engine.links.invitations.values()):
        if old.name == name or old.expires_at <= engine.now:
            _withdraw_invitation(engine, old.name)
    _add(
        engine, Invitation(name=name, key=key, expires_at=expires_at, home_id=home.id, allow=names)
    )


def accept_invited_peer(
    engine: Engine, invitation: Invitation, keys: tuple[Key, ...], services: Sequence[str]
) -> None:
    """Pair with the daemon that shows an invitation's key. Only that daemon may ask again."""
    home = engine.catalog.get(Database, invitation.home_id)
    if invitation.id not in engine.catalog.by_id or home is None or home.dropped:
        raise errors.LinkFailed("The invitation was withdrawn. Ask for another.")
    if invitation.expires_at <= engine.now:
        raise errors.LinkFailed("The token has expired. Ask for another.")
    if invitation.joined_by is None:
        pair(engine, home, invitation.name, keys, None, invitation.allow, services)
        update(engine, invitation, {"joined_by": keys[0].fingerprint})
    elif invitation.joined_by != keys[0].fingerprint:
        raise errors.LinkFailed("The token has been used. Ask for another.")


def check_pairing(
    engine: Engine, home: Database, name: str, allow: Sequence[str], services: Sequence[str]
) -> None:
    """`services` are what the far side offers, and so what will be routed to it."""
    check_name(engine, "name", name)
    _check_new(engine, name)
    _grants(engine, home, allow)
    for service in services:
        check_name(engine, "service", service, remote=True)
        local = engine.catalog.find_service(home, service)
        clash = local or next(iter(home.routes_by_service.get(service, ())), None)
        if clash := clash or home.routes.get(_route_name(engine, name, service, services)):
            raise errors.ObjectExists(
                f"A route to the far side's service {service!r} would shadow {clash} of "
                f"{clash.database}. Drop that; or link without allowing the service, then allow "
                "it with `brokerd link alter` and add the route yourself."
            )


def pair(
    engine: Engine,
    home: Database,
    name: str,
    keys: tuple[Key, ...],
    address: str | None,
    allow: Sequence[str],
    services: Sequence[str],
) -> Peer:
    check_pairing(engine, home, name, allow, services)
    peer = trust(engine, home, name, keys, address, allow)
    for service in dict.fromkeys(services):
        route_name = _route_name(engine, name, service, services)
        routes.add(engine, home, Route(name=route_name, service=service, address=LINK + name))
    return peer


def learn_address(engine: Engine, peer: Peer, address: str) -> None:
    """The peer has answered at an address that we dialled."""
    engine.links.faults.pop(address, None)
    if engine.links.at(address) is not peer:
        _release_address(engine, address)
        known = {"address": peer.address or address, "aliases": (*peer.aliases, address)}
        update(engine, peer, known)
        engine.links.reconfigured()
        retry_held(engine)


def note_keys(engine: Engine, peer: Peer, keys: tuple[Key, ...], pinned: list[bytes]) -> None:
    """Store the peer's present keys, and whether it has pinned our newest one."""
    if keys != peer.keys:
        check_unknown(engine, keys, peer)
        update(engine, peer, {"keys": keys})
        engine.links.reconfigured()
    newest = own_identity(engine).keys[-1].fingerprint
    if newest in pinned and peer.trusts != newest:
        update(engine, peer, {"trusts": newest})
        finish_rotation(engine)


def take_identity(engine: Engine, tx: Transaction | None, key: Key, secret: bytes) -> None:
    """Take a new identity, and remove all links, which trusted the old one."""
    for peer in list(engine.links.peers.values()):
        _remove(engine, tx, peer)
    if engine.links.identity is None:
        engine.links.add(Identity(id=engine.new_definition_id(), keys=(), secrets=()))
    _set_keys(engine, (key,), (secret,))


def become_copy(engine: Engine, key: Key, secret: bytes) -> None:
    """A new identity that dials none of the original's peers."""
    take_identity(engine, None, key, secret)
    for database in engine.catalog.databases.values():
        for route in list(database.routes.values()):
            if route.address != LOCAL:
                engine.catalog.remove(route)
    routes.changed(engine)


def begin_rotation(engine: Engine, key: Key, secret: bytes) -> None:
    own = own_identity(engine)
    _set_keys(engine, (own.keys[0], key), (own.secrets[0], secret))
    finish_rotation(engine)


def awaiting_key(engine: Engine) -> list[Peer]:
    """The peers that a rotation waits for."""
    keys = own_identity(engine).keys
    behind = [peer for peer in engine.links.peers.values() if peer.trusts != keys[-1].fingerprint]
    return behind if len(keys) > 1 else []


def finish_rotation(engine: Engine) -> None:
    own = own_identity(engine)
    if len(own.keys) > 1 and not awaiting_key(engine):
        _set_keys(engine, own.keys[1:], own.secrets[1:])


def check_unknown(engine: Engine, keys: Iterable[Key], but: Peer | None) -> None:
    for key in keys:
        if key.instance == own_identity(engine).keys[0].instance:
            raise errors.LinkFailed(
                "That is this daemon's own identity. If one data directory is a copy of the "
                "other, run `brokerd link rotate --new-identity` on the copy."
            )
        if (known := engine.links.by_key(key.fingerprint)) not in (None, but):
            raise errors.ObjectExists(f"That daemon is trusted already, as {known}.")


def _set_keys(engine: Engine, keys: tuple[Key, ...], secrets: tuple[bytes, ...]) -> None:
    own = own_identity(engine)
    if own.keys[:1] != keys[:1]:
        for name in list(engine.links.invitations):  # their tokens name the old key
            _withdraw_invitation(engine, name)
    own.keys, own.secrets = keys, secrets
    engine.catalog.changed(own)
    engine.links.reconfigured()


def _add(engine: Engine, entry: Peer | Invitation) -> None:
    entry.id = engine.new_definition_id()
    engine.links.add(entry)
    engine.links.reconfigured()


def _withdraw_invitation(engine: Engine, name: str) -> None:
    engine.catalog.remove(engine.links.invitations[name])
    engine.links.reconfigured()


def _unlink(engine: Engine, tx: Transaction | None, peer: Peer) -> None:
    engine.links.remove_peer(peer)
    sweeps.start(engine, tx, sweeps.UNLINK, peer, engine.catalog.services()).peer_id = peer.id


def _remove(engine: Engine, tx: Transaction | None, peer: Peer) -> None:
    _unlink(engine, tx, peer)
    if peer.name in engine.links.invitations:
        _withdraw_invitation(engine, peer.name)
    for database in engine.catalog.databases.values():
        for topic in database.topics.values():
            kept = tuple(one for one in topic.linked if one[0] != peer.name)
            if kept != topic.linked:
                update(engine, topic, {"linked": kept})
        for route in list(database.routes.values()):
            if route.address == LINK + peer.name:
                engine.catalog.remove(route)
    routes.changed(engine)


def _check_new(engine: Engine, name: str) -> None:
    if name in engine.links.peers:
        raise errors.ObjectExists(f"The link {name!r} exists. Remove it, or choose another name.")


def _grants(engine: Engine, home: Database, names: Iterable[str]) -> tuple[tuple[int, str], ...]:
    for name in names:
        check_name(engine, "allow", name)
    return tuple((home.id, name) for name in dict.fromkeys(names))


def _route_name(engine: Engine, link: str, service: str, services: Sequence[str]) -> str:
    name, limit = f"{link}/{service}", engine.limits.max_name
    return name if len(name) <= limit else f"{name[: limit - 6]}/{services.index(service)}"


def _release_address(engine: Engine, address: str) -> None:
    other = engine.links.at(address)
    if other is not None:
        aliases = tuple(alias for alias in other.aliases if alias != address)
        kept = None if other.address == address else other.address
        update(engine, other, {"address": kept, "aliases": aliases})


def _set_address(engine: Engine, peer: Peer, address: str | None) -> None:
    if address is not None:
        _release_address(engine, address)
    update(engine, peer, {"address": address})
    engine.links.reconfigured()

"""Defining routes: which daemon a service's new dialogs go to."""

import re

from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import check_name, milliseconds
from brokerd.engine.rules.catalog.definitions import (
    Options,
    define,
    exists,
    passed,
    retry_held,
    update,
)
from brokerd.engine.state.entries import LINK, LOCAL, TCP, Database, Route, quote
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import errors
from brokerd_protocol import operations as ops
from brokerd_protocol.fields import MAX_SECONDS

AUTO_CREATED_LOCAL = "AutoCreatedLocal"

_MOST_HOSTS = 16
_CONFIGURATION_SERVICE = "SQL/ServiceBroker/BrokerConfiguration"
_HOST_AND_PORT = re.compile(
    r"((?:[a-z0-9_-]{1,63}\.){0,20}[a-z0-9_-]{1,63}|\[[0-9a-f:.]{2,45}\]):(\d{1,5})/?"
)


def create_route(engine: Engine, tx: Transaction, op: ops.CreateRoute) -> None:
    wanted = _settings(engine, op, None)
    expires_at = wanted.pop("expires_at", 0)  # not compared, as it depends on the time
    if not exists(engine, tx.database.routes, op.name, wanted):
        add(engine, tx.database, Route(name=op.name, expires_at=expires_at, **wanted))


def alter_route(engine: Engine, tx: Transaction, op: ops.AlterRoute) -> None:
    route = tx.database.routes.need(op.name)
    update(engine, route, _settings(engine, op, route))
    changed(engine)


def drop_route(engine: Engine, tx: Transaction, op: ops.DropRoute) -> None:
    engine.catalog.remove(tx.database.routes.need(op.name))
    changed(engine)


def add(engine: Engine, database: Database, route: Route) -> None:
    define(engine, database, route)
    changed(engine)


def changed(engine: Engine) -> None:
    if aliased := [peer for peer in engine.links.peers.values() if peer.aliases]:
        in_use = dialled_addresses(engine)
        for peer in aliased:
            if not in_use.issuperset(peer.aliases):
                update(engine, peer, {"aliases": tuple(a for a in peer.aliases if a in in_use)})
    engine.links.reconfigured()
    retry_held(engine)


def dialled_addresses(engine: Engine) -> set[str]:
    return {
        address.removeprefix(TCP)
        for database in engine.catalog.databases.values()
        for address, routes in database.routes_by_address.items()
        if address.startswith(TCP) and not all(0 < r.expires_at <= engine.now for r in routes)
    }


def host_and_port(address: str) -> str:
    """The address in its canonical spelling, so that addresses can be compared.

    A cluster's lists its nodes, with commas between them.
    """
    places = address.lower().split(",", _MOST_HOSTS)
    matches = [_HOST_AND_PORT.fullmatch(place.strip().removeprefix(TCP)) for place in places]
    valid = [f"{one[1]}:{int(one[2])}" for one in matches if one and 0 < int(one[2]) < 65536]
    if len(valid) < len(places) or len(places) > _MOST_HOSTS:
        raise errors.BadAddress(
            f"'address' is {quote(address)}, which lacks a valid host and port, as in "
            f"example.org:4022. For a cluster, list up to {_MOST_HOSTS} with commas between them."
        )
    return ",".join(sorted(set(valid)))


def _address(engine: Engine, address: str) -> str:
    lowered = address.strip().lower()
    if lowered == LOCAL:
        return LOCAL
    if lowered == "transport":
        raise errors.NotSupported("TRANSPORT routes are not supported. Give each an address.")
    if lowered.startswith(TCP):
        return TCP + host_and_port(address)
    if lowered.startswith(LINK):
        name = address.strip()[len(LINK) :]
        check_name(engine, "address", name)
        return LINK + name
    raise errors.BadAddress(
        f"'address' is {quote(address)}; it must be tcp://HOST:PORT, link://NAME or local."
    )


def _settings(engine: Engine, op: ops.RouteOptions, route: Route | None) -> Options:
    if op.mirror_address is not None:
        raise errors.NotSupported("Mirror routes are not supported. Leave out 'mirror_address'.")
    if op.service == _CONFIGURATION_SERVICE:
        raise errors.NotSupported("Dynamic routing is not supported. Route each service by name.")
    settings = passed(op, "service", "broker_instance")
    if op.service is not None:
        check_name(engine, "service", op.service, remote=True)
    elif op.broker_instance is not None and (route is None or route.service is None):
        raise errors.RouteNeedsService("A route with a 'broker_instance' also needs a 'service'.")
    if op.address is not None:
        settings["address"] = _address(engine, op.address)
    elif route is None:
        raise errors.BadAddress("A route needs an 'address'.")
    if op.lifetime is not None:
        if not 0 < op.lifetime <= MAX_SECONDS:
            raise errors.RouteLifetimeOutOfRange(
                f"'lifetime' is {op.lifetime}; it must be above 0 and at most {MAX_SECONDS} s."
            )
        settings["expires_at"] = engine.now + milliseconds(op.lifetime)
    return settings

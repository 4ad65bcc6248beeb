"""The sockets that a daemon listens on. A standby holds them bound, and listens once it serves."""

import ipaddress
import logging
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from brokerd.settings import DEFAULT_HTTP, Address, Settings, parse

log = logging.getLogger("brokerd")

_BACKLOG = 1024
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class PortError(Exception):
    """The message says which port cannot be had, and what to do."""


class Ports(NamedTuple):
    clients: socket.socket
    links: socket.socket | None
    tds: socket.socket | None
    http: socket.socket | None
    is_https: bool


@contextmanager
def bound(settings: Settings) -> Iterator[Ports]:
    is_tls = settings.has_tls
    with ExitStack() as stack:

        def bind(wanted: Address | None, flag: str, cure: str = "") -> socket.socket | None:
            only_loopback = "" if settings.insecure else cure
            return wanted and stack.enter_context(_bind(wanted, flag, only_loopback))

        clients = bind(settings.listen, "--listen", "" if is_tls else "--tls")
        assert clients is not None
        links, tds, http = bind(settings.link, "--link"), bind(settings.tds, "--tds"), None
        if isinstance(settings.http, Address):
            http = bind(
                settings.http, "--http", "" if is_tls or settings.http_tls else "--http-tls"
            )
        elif settings.http == "auto":
            try:
                http = bind(parse("http", DEFAULT_HTTP), "--http")
            except PortError as error:
                log.warning("Going on without the console, /healthz and /metrics. %s", error)
        elif settings.http_tls:
            raise PortError("http_tls is set, but http is off. Give --http an address.")
        is_exposed = http is not None and not (settings.insecure or is_loopback(http))
        yield Ports(clients, links, tds, http, settings.http_tls or is_exposed)


def listen(port: socket.socket) -> socket.socket:
    try:
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port.listen(_BACKLOG)
    except OSError as error:
        raise PortError(f"Cannot listen on {address_of(port)}: {error}.") from None
    return port


def address_of(port: socket.socket) -> Address:
    return Address(*port.getsockname()[:2])


def is_loopback(port: socket.socket) -> bool:
    return ipaddress.ip_address(port.getsockname()[0]).is_loopback


def from_here(port: socket.socket) -> Address:
    """How a program on this machine reaches it."""
    host, number = address_of(port)
    return Address(_ANY_ADDRESS.get(host, host), number)


def from_afar(port: socket.socket, wanted: Address) -> Address:
    """How another machine reaches it: by the name that it was given, or else by the machine's."""
    host = socket.gethostname().lower() if wanted.host in _ANY_ADDRESS else wanted.host
    return Address(host, address_of(port).port)


def _bind(wanted: Address, flag: str, tls_flag: str) -> socket.socket:
    """With a `tls_flag`, the port is unencrypted for want of that, and must be on loopback."""
    port = None
    try:
        found = socket.getaddrinfo(*wanted, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda info: info[0] != socket.AF_INET)
        if tls_flag and not ipaddress.ip_address(address[0]).is_loopback:
            raise PortError(
                f"{wanted} is beyond loopback, and connections are not encrypted. Pass "
                f"{tls_flag}, or --insecure if the network is trusted."
            )
        port = socket.socket(family)
        if family == socket.AF_INET6:
            port.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        port.bind(address)
        # Until it listens, the option would let another process bind the same port.
        port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        return port
    except (OSError, UnicodeError) as error:
        if port is not None:
            port.close()
        raise PortError(
            f"Cannot listen on {wanted}: {error}. Choose another address with {flag}."
        ) from None

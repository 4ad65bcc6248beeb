"""A trusted peer that is a bare socket, written from protocol/SPEC.md."""

import os
import socket

from brokerd.security import identity, tls
from support.wire import Wire


class Rogue(Wire):
    def __init__(self, site, name="rogue", allow=("billing",)):
        facts, secret = identity.generate()
        site.broker.create_link(name, facts.certificate, allow=allow)
        self._context = tls.for_dialling(facts.certificate, secret, site.daemon.settings.data)
        self._address, self._token, self._epoch = site.daemon.settings.link, *ids(2)
        self.dial()

    def dial(self):
        self.socket = self._context.wrap_socket(socket.create_connection(self._address, 30))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = self.socket.makefile("rb")
        history = {"epochs": [self._epoch], "starts": [0]}
        self.write({"t": "hello", "versions": [1], "token": self._token, **history})
        assert self.read()["t"] == "hello"

    def expect(self, kind):
        """The next frame of this kind, or None if the daemon closes first."""
        while (frame := self.read()) is not None and frame["t"] != kind:
            pass
        return frame


def ids(count):
    return [os.urandom(16) for _ in range(count)]


def parcel(**fields):
    names = dict(zip(("conversation", "handle", "broker"), ids(3), strict=True))
    route = {"channel": 1, "id": 1, "from_service": "claimed", "to_service": "billing"}
    return {"t": "parcel", **names, **route, "sequence": 0, "bodies": [b"hi"]} | fields

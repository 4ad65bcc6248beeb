"""TLS over buffers in memory, since TDS carries a handshake within its own packets."""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

#: A TLS record that holds a handshake starts with this, as a connection of TDS 8 does.
HANDSHAKE = 0x16
_AT_ONCE = 256 * 1024


class Contexts(NamedTuple):
    within_prelogin: ssl.SSLContext
    strict: ssl.SSLContext

    @classmethod
    def of(cls, make: Callable[[], ssl.SSLContext]) -> "Contexts":
        within_prelogin, strict = make(), make()
        # Most drivers fail when they are offered TLS 1.3 in PRELOGIN.
        within_prelogin.maximum_version = ssl.TLSVersion.TLSv1_2
        strict.set_alpn_protocols(["tds/8.0"])
        strict.num_tickets = 0
        for context in (within_prelogin, strict):
            context.options |= ssl.OP_NO_RENEGOTIATION
        return cls(within_prelogin, strict)


class Tls:
    """Its methods raise ssl.SSLError if the other side's bytes are not sound."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self.is_established = False

    def shake_hands(self, data: bytes | bytearray) -> bytes:
        """Returns what to send back, which may be nothing yet."""
        self._incoming.write(data)
        with suppress(ssl.SSLWantReadError):
            self._tls.do_handshake()
            self.is_established = True
        return self._outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        self._incoming.write(data)
        parts = []
        with suppress(ssl.SSLWantReadError):
            while part := self._tls.read(_AT_ONCE):
                parts.append(part)
            raise ssl.SSLZeroReturnError
        return b"".join(parts)

    def encrypt(self, data: bytes) -> bytes:
        self._tls.write(data)
        return self._outgoing.read()

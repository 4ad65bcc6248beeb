"""The operations on links that need keys or the network: invite, join, trust and rotate."""

import asyncio
import socket
from secrets import token_bytes

from brokerd.admin import cluster
from brokerd.engine import link_events, queries
from brokerd.engine.queries import milliseconds
from brokerd.engine.state.peers import Key, Peer
from brokerd.engine.state.reasons import Reason
from brokerd.engine.state.transaction import Transaction
from brokerd.links import exchange
from brokerd.links.connection import TlsConnection, down
from brokerd.links.manager import LinkManager, describe
from brokerd.links.token import Token
from brokerd.security import identity, tls
from brokerd_protocol import errors
from brokerd_protocol import links as frames
from brokerd_protocol import operations as ops
from brokerd_protocol.framing import Frame

_SETTLE_TIMEOUT = 3.0  # seconds that a command waits for a first connection, or a rotation's end


class Pairing:
    def __init__(self, manager: LinkManager) -> None:
        self._manager, self._runtime = manager, manager.runtime
        self._engine = manager.runtime.engine
        if self._engine.links.identity is None:
            info, secret = identity.generate()
            key = Key._make(info)
            self._runtime.step(link_events.take_identity, self._engine, None, key, secret)

    def become_copy(self) -> None:
        info, secret = identity.generate()
        self._runtime.step(link_events.become_copy, self._engine, Key._make(info), secret)

    async def invite(self, tx: Transaction, op: ops.InviteLink) -> str:
        engine, listening = self._engine, self._manager.listening
        if listening is None:
            raise errors.LinkFailed(
                "This daemon takes no links. Start it with --link HOST:PORT, or invite from the "
                "other one."
            )
        if behind := queries.awaiting_key(engine):
            raise errors.LinkFailed(
                f"A new key, which would void the token, is waiting for {behind[0]}. Bring that "
                "up or remove it first."
            )
        if op.lifetime <= 0:
            raise errors.InvalidArgument("'lifetime' must be above 0.")
        if listening.host in ("0.0.0.0", "::"):
            listening = listening._replace(host=socket.gethostname())
        nodes = ",".join(filter(None, (node.link_address for node in cluster.nodes(self._runtime))))
        address = queries.host_and_port(op.address or nodes or str(listening))
        seed, allow = token_bytes(32), tuple(dict.fromkeys(op.allow or ()))
        key = Key._make(identity.from_seed(seed)[0])
        expires_at = self._runtime.now() + milliseconds(op.lifetime)
        self._runtime.call(link_events.invite, engine, tx.database, op.name, key, expires_at, allow)
        own = queries.own_identity(engine).keys[0]
        return str(Token(address, own.fingerprint, seed, expires_at, allow))

    async def join(self, tx: Transaction, op: ops.JoinLink) -> dict[str, object]:
        engine, token, allow = self._engine, Token.read(op.token), op.allow or []
        address = queries.host_and_port(token.address)
        if token.expires_at <= self._runtime.now():
            raise errors.LinkFailed("The token has expired. Ask for another.")
        if (known := engine.links.by_key(token.fingerprint)) is not None:
            raise errors.ObjectExists(f"That daemon is trusted already, as {known}.")
        queries.check_pairing(engine, tx.database, op.name, allow, token.services)
        info, secret = identity.from_seed(token.seed)
        try:
            context = tls.for_dialling(info.certificate, secret, self._manager.directory)
            joining = await self._manager.dial(
                address, lambda: _JoiningConnection(self._manager, token, allow), context
            )
        except OSError as error:
            raise errors.LinkFailed(
                f"Cannot reach {address}: {describe(error)}. If that is not how this daemon "
                "reaches the other, invite again with --address."
            ) from None
        reason = await asyncio.shield(joining.ended)
        if not joining.keys:
            raise errors.LinkFailed(f"The daemon at {address} did not admit this one. {reason}")
        terms = tx.database, op.name, joining.keys, address, allow, token.services
        peer: Peer = self._runtime.call(link_events.pair, engine, *terms)
        await self._manager.wait_until(lambda: peer.is_up, _SETTLE_TIMEOUT)
        return {"address": address, "services": list(token.services), "is_up": peer.is_up}

    async def create(self, tx: Transaction, op: ops.CreateLink) -> None:
        try:
            keys = (Key._make(identity.read_file(op.certificate)),)
        except ValueError as error:
            raise errors.InvalidArgument(
                f"The certificate cannot be used: {error}. Make it with `brokerd link export` "
                "on the other daemon."
            ) from None
        terms = tx.database, op.name, keys, op.address, op.allow
        self._runtime.call(link_events.trust, self._engine, *terms)

    async def certificate(self, tx: Transaction, op: ops.Certificate) -> str:
        return identity.as_pem(queries.own_identity(self._engine).keys[0].certificate)

    async def rotate_key(self, tx: Transaction, op: ops.RotateKey) -> dict[str, object]:
        engine = self._engine
        instance = None if op.new_identity else queries.own_identity(engine).keys[0].instance
        info, secret = identity.generate(instance)
        if op.new_identity:
            self._runtime.call(link_events.take_identity, engine, tx, Key._make(info), secret)
        else:
            self._runtime.call(link_events.begin_rotation, engine, Key._make(info), secret)
        await self._manager.wait_until(
            lambda: not any(peer.is_up for peer in queries.awaiting_key(engine)), _SETTLE_TIMEOUT
        )
        waiting = [peer.name for peer in queries.awaiting_key(engine)]
        return {"fingerprint": info.fingerprint.hex(), "waiting_for": waiting}


class _JoiningConnection(TlsConnection):
    """The joining side, which shows the invitation's certificate and then sends its own."""

    def __init__(self, manager: LinkManager, token: Token, allow: list[str]) -> None:
        super().__init__(manager)
        self.keys: tuple[Key, ...] = ()
        self._token, self._allow = token, allow

    def begin(self, key: bytes) -> None:
        if key != self._token.fingerprint:
            self.hang_up(
                down("It is not the one that made the token, or has changed its key since.")
            )
        else:
            certificates = exchange.own_certificates(self.runtime.engine)
            self.emit({"t": "join", "certificates": certificates, "services": self._allow})

    def why_lost(self) -> Reason:
        return down("The token has been used or withdrawn. Ask for another.")

    def handle(self, frame: frames.LinkFrame, raw: Frame) -> None:
        if not isinstance(frame, frames.Join):
            raise errors.ProtocolError("it did not answer the 'join'")
        self.keys = exchange.read_keys(frame.certificates)
        self.hang_up(down(""))

"""One TLS connection with another daemon. Its certificate decides who that is."""

from __future__ import annotations

import asyncio
import socket
from contextlib import suppress
from typing import TYPE_CHECKING

from brokerd.engine import link_events, queries
from brokerd.engine.link_events import Verdict
from brokerd.engine.state.peers import Invitation, Peer
from brokerd.engine.state.reasons import Cause, Reason
from brokerd.links import causes, exchange
from brokerd.runtime.runtime import BEATS_OF_SILENCE
from brokerd.runtime.stream import Stream
from brokerd.security.identity import fingerprint
from brokerd_protocol import errors
from brokerd_protocol import links as frames
from brokerd_protocol.framing import Frame
from brokerd_protocol.reading import read_frame

if TYPE_CHECKING:
    from brokerd.links.manager import LinkManager

_HEARTBEAT_HINT = "_heartbeat"  # a released daemon refuses any new field but a hint
_ROOM = 512 * 1024  # bytes that may wait for one sync
_UNSENT_IN_KERNEL = 128 * 1024  # more would delay small messages behind large fragments
_MAX_REASON = 500
_QUICKEST_HEARTBEAT = 0.05
_NOT_TRUSTED = "it does not trust this daemon's key. Set the link up on that side."


def down(text: str) -> Reason:
    return Reason(Cause.OTHER, text)


def unreachable(text: str) -> Reason:
    return Reason(Cause.UNREACHABLE, f"unreachable: {text}")


def untrusted(text: str) -> Reason:
    return Reason(Cause.UNTRUSTED, f"untrusted: {text}")


class TlsConnection(Stream):
    """`ended` gets the reason for the close, worded to follow "The link is"."""

    def __init__(self, manager: LinkManager) -> None:
        super().__init__(manager.runtime, manager.settings.login_timeout)
        self.manager = manager
        self.ended: asyncio.Future[Reason] = self.runtime.loop.create_future()

    def begin(self, key: bytes) -> None:
        raise NotImplementedError

    def handle(self, frame: frames.LinkFrame, raw: Frame) -> None:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.manager.connections[self] = None
        with suppress(AttributeError, OSError):
            raw = transport.get_extra_info("socket")
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_IN_KERNEL)
        certificate = transport.get_extra_info("ssl_object").getpeercert(True)
        self.runtime.step(self.begin, fingerprint(certificate))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        del self.manager.connections[self]
        self.runtime.step(self.end, self.why_lost())

    def why_lost(self) -> Reason:
        return unreachable("the connection was lost.")

    def take(self, frame: Frame, size: int) -> int:
        self.runtime.step(self._handle, read_frame(frame, frames.READERS), frame)
        return 1

    def emit(self, frame: Frame) -> None:
        try:
            self.runtime.gate.send(self, frame)
        except errors.InternalError:
            self.abort()  # no frame may follow a lost one; the next connection sends it again

    def refuse(self, error: errors.BrokerError) -> None:
        self.hang_up(down(f"down: {error}."), down(f"down: the far side closed it, as {error}."))

    def went_silent(self) -> None:
        self.end(unreachable("it went silent."))

    def hang_up(self, reason: Reason, told: Reason | None = None) -> None:
        if not self.is_closing:
            self.end(reason)
            if told is not None:
                self.emit({"t": "refusal", "reason": told.text, causes.HINT: told.cause.value})
            self.runtime.gate.after(self.close)

    def end(self, reason: Reason) -> None:
        self.is_closing = True
        if not self.ended.done():
            self.ended.set_result(reason)

    def _handle(self, frame: frames.LinkFrame, raw: Frame) -> None:
        try:
            if isinstance(frame, frames.Refusal):
                text = "".join(filter(str.isprintable, frame.reason[:_MAX_REASON]))
                self.hang_up(Reason(causes.cause_of(raw, text), text))
            elif not isinstance(frame, frames.Ping):  # a ping may overtake the hello
                self.handle(frame, raw)
        except errors.BrokerError as error:
            self.refuse(error)


class Connection(TlsConnection):
    """A connection with a linked daemon, or with one that has an invitation."""

    def __init__(self, manager: LinkManager, dialled: str | None = None) -> None:
        super().__init__(manager)
        self.dialled = dialled
        self.peer: Peer | None = None
        self.exchange: exchange.Exchange | None = None
        self.was_up = False
        self._invitation: Invitation | None = None
        self._rival: Connection | None = None  # the peer's connection when this one was made

    def begin(self, key: bytes) -> None:
        engine = self.runtime.engine
        self.peer = engine.links.by_key(key)
        invited = [i for i in engine.links.invitations.values() if i.key.fingerprint == key]
        if self.peer is not None:
            self._rival = self.manager.up.get(self.peer)
            if self.dialled is not None:
                self._say_hello(self.peer)
        elif invited and self.dialled is None:
            self._invitation = invited[0]
        else:
            is_us = key == queries.own_identity(engine).keys[0].fingerprint
            cure = "It is this daemon itself." if is_us else "Set the link up."
            reason = untrusted(f"no link here has its key, {key.hex()[:16]}. {cure}")
            self.hang_up(reason, untrusted(_NOT_TRUSTED))

    def why_lost(self) -> Reason:
        if self.dialled is not None and not self.was_up:  # TLS 1.3 refuses a client only now
            return untrusted(f"{self.dialled} hung up unasked, as it does if {_NOT_TRUSTED}")
        return super().why_lost()

    def handle(self, frame: frames.LinkFrame, raw: Frame) -> None:
        if self._invitation is not None:
            self._accept_join(self._invitation, frame)
        elif not self.is_still_trusted():
            return
        elif self.exchange is not None:
            self.exchange.take(frame, raw)
        else:
            self._greet(frame, raw)

    def is_still_trusted(self) -> bool:
        if self.peer is None or self.peer.id in self.runtime.engine.catalog.by_id:
            return True
        self.hang_up(
            down("removed or reset."), untrusted("it was removed or reset on the far side.")
        )
        return False

    def pump(self) -> None:
        if self.is_still_trusted() and self.exchange is not None:
            try:
                self.exchange.pump(0 if self.socket_is_full else _ROOM - self.gated)
            except errors.BrokerError as error:
                self.refuse(error)

    def write(self, chunks: list[bytes]) -> None:
        super().write(chunks)
        self._ask_for_more()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._ask_for_more()

    def end(self, reason: Reason) -> None:
        if not self.ended.done():
            if self.exchange is not None:
                self.exchange.close()
                self.exchange = None
            self.manager.note_end(self, reason)
        super().end(reason)

    def _ask_for_more(self) -> None:
        if self.exchange and self.peer and self.peer.ready and not self.socket_is_full:
            self.runtime.wake_links()

    def _greet(self, frame: frames.LinkFrame, raw: Frame) -> None:
        assert self.peer is not None
        engine, rival = self.runtime.engine, self.manager.up.get(self.peer)
        if self.dialled is not None and rival not in (None, self._rival) and self._gives_way():
            link_events.learn_address(engine, self.peer, self.dialled)
            self.hang_up(down("up already."))
            return
        self.peer, verdict = exchange.greet(engine, self.peer, frame)
        if self.dialled is None:
            self._say_hello(self.peer)
        else:
            link_events.learn_address(engine, self.peer, self.dialled)
        if verdict is Verdict.GO_ON:
            assert isinstance(frame, frames.Hello)
            self.manager.note_up(self, self.peer)
            self.logged_in(frames.MAX_FRAME)
            self.was_up = True
            self._start_beating(raw.get(_HEARTBEAT_HINT))
            self.exchange = exchange.Exchange(engine, self.peer, frame.epochs[-1], self.emit)
        elif verdict is Verdict.HELD:
            copy = Reason(Cause.DIVERGED, "a restored or copied one.")
            self.hang_up(copy if self.peer.is_up else self.peer.fault or copy)
        else:
            self.hang_up(down("down: it has yet to follow our reset."))

    def _say_hello(self, peer: Peer) -> None:
        hello = exchange.hello(self.runtime.engine, peer)
        if self.runtime.replication is not None:
            hello[_HEARTBEAT_HINT] = self.runtime.heartbeat(self.manager.settings.link_timeout)
        self.emit(hello)

    def _start_beating(self, far_heartbeat: object) -> None:
        """A cluster's primary beats often, and is given up as soon as its standbys would do so."""
        timeout = self.manager.settings.link_timeout
        if isinstance(far_heartbeat, int | float) and far_heartbeat > 0:
            timeout = min(timeout, max(far_heartbeat, _QUICKEST_HEARTBEAT) * BEATS_OF_SILENCE)
        interval = self.runtime.heartbeat(timeout)
        self.patience = round(timeout / interval)

        def beat() -> None:
            self._timer = self.runtime.loop.call_later(interval, beat)
            self.beat()
            if self.exchange is not None:
                self.runtime.step(self.exchange.sender.retire_idle)

        self._timer = self.runtime.loop.call_later(interval, beat)

    def _gives_way(self) -> bool:
        """When both sides dial at once, the daemon with the higher id drops its own connection."""
        assert self.peer is not None
        own = queries.own_identity(self.runtime.engine)
        return self.peer.keys[0].instance < own.keys[0].instance

    def _accept_join(self, invitation: Invitation, frame: frames.LinkFrame) -> None:
        engine = self.runtime.engine
        if not isinstance(frame, frames.Join):
            raise errors.ProtocolError("an invitation is good only for joining")
        keys = exchange.read_keys(frame.certificates)
        try:
            link_events.accept_invited_peer(engine, invitation, keys, frame.services)
        except errors.BrokerError as error:
            self.hang_up(down(f"refused: {error}"), down(str(error)))
            return
        certificates = exchange.own_certificates(engine)
        self.emit({"t": "join", "certificates": certificates, "services": invitation.allow})
        self.hang_up(down(""))

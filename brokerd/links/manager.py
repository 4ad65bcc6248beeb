"""Keeps one connection to each peer: accepts, dials and redials, and sends heartbeats."""

import asyncio
import errno
import logging
import random
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from brokerd import descriptors
from brokerd.acceptor import Acceptor
from brokerd.engine import queries
from brokerd.engine.state.peers import Peer
from brokerd.engine.state.reasons import Cause, Reason
from brokerd.links.connection import Connection, TlsConnection, down, unreachable
from brokerd.racing import first_of
from brokerd.runtime.runtime import Runtime
from brokerd.security import tls
from brokerd.settings import Address, Settings
from brokerd.settings import address as read_address

log = logging.getLogger("brokerd")

S = TypeVar("S", bound=TlsConnection)

_FIRST_RETRY = 0.05
_MAX_HANDSHAKES = 128
_REPEAT_LOG_AFTER = 60.0


class LinkManager:
    def __init__(self, runtime: Runtime, settings: Settings, directory: Path) -> None:
        self.runtime, self.settings, self.directory = runtime, settings, directory
        self.connections: dict[TlsConnection, None] = {}
        self.up: dict[Peer, Connection] = {}
        self.listening: Address | None = None
        self.jitter = random.random
        self._version = -1
        self._contexts: dict[bool, ssl.SSLContext] = {}
        self._diallers: dict[str, asyncio.Task[None]] = {}
        self._addresses: dict[Peer, str | None] = {}  # as the definitions last had them
        self._acceptor: Acceptor | None = None
        self._changed = asyncio.Event()  # replaced each time that it is set
        self._logged: dict[str, float] = {}

    def start(self, bound: socket.socket | None) -> None:
        self.runtime.wake_links()
        if bound is not None:
            self.listening = Address(*bound.getsockname()[:2])
            self._acceptor = Acceptor(bound, self._accept, _MAX_HANDSHAKES)

    async def stop(self) -> None:
        if self._acceptor is not None:
            await self._acceptor.stop()
        tasks = list(self._diallers.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for connection in list(self.connections):
            self.runtime.step(connection.end, down("down: this daemon is stopping."))
            connection.abort()
        while self.connections:
            await asyncio.sleep(0.005)

    async def dial(self, address: str, factory: Callable[[], S], context: ssl.SSLContext) -> S:
        """Of a cluster's several hosts, only the primary listens."""

        async def attempt(place: str) -> S:
            made = await self.runtime.loop.create_connection(
                factory, *read_address(place), ssl=context, server_hostname=""
            )
            return made[1]

        async with asyncio.timeout(self.settings.login_timeout):
            attempts = [partial(attempt, place) for place in address.split(",")]
            return await first_of(attempts, TlsConnection.abort)

    async def wait_until(self, condition: Callable[[], bool], timeout: float | None = None) -> None:
        """Tests `condition` whenever a link comes up or goes down, or the definitions change."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._changed.wait()

    def note_up(self, connection: Connection, peer: Peer) -> None:
        previous = self.up.get(peer)
        if previous is not None:
            previous.end(down("reconnected."))
            previous.abort()
        self.up[peer] = connection
        log.info("The %s is up, with %s.", peer, connection.name)
        self._notify_change()

    def note_end(self, connection: Connection, reason: Reason) -> None:
        peer = connection.peer
        if peer is not None and self.up.get(peer) is connection:
            del self.up[peer]
            self._logged.clear()
            self._notify_change()
        if peer is not None and peer not in self.up:
            self._note_fault(peer, reason)
        elif reason.text and (peer is not None or connection.dialled is None):
            host = connection.name.rpartition(":")[0]
            self._log_once(f"The daemon at {host} is {reason}")

    def _note_fault(self, peer: Peer, reason: Reason) -> None:
        if not (peer.is_held and reason.cause is Cause.UNREACHABLE):
            peer.fault = reason if reason.text else None
        self._log_once(f"The {peer} is {reason}")

    def pump(self) -> None:
        """A step: follow changed definitions, and send what each link has to send."""
        links = self.runtime.engine.links
        if self._version != links.version:
            self._version = links.version
            self._contexts.clear()
            self._follow_definitions()
        for connection in list(self.up.values()):
            connection.pump()

    def _follow_definitions(self) -> None:
        engine = self.runtime.engine
        wanted = queries.dialled_addresses(engine)
        wanted.update(filter(None, (peer.address for peer in engine.links.peers.values())))
        self._leave_old_addresses()
        for address in self._diallers.keys() - wanted:
            self._diallers.pop(address).cancel()
            engine.links.faults.pop(address, None)
        for address in sorted(wanted - self._diallers.keys()):
            self._diallers[address] = self.runtime.loop.create_task(self._keep_dialling(address))
        self._notify_change()

    def _leave_old_addresses(self) -> None:
        """A connection with a moved peer may be dead, and would hold its place until a time-out."""
        before = self._addresses
        self._addresses = {peer: peer.address for peer in self.runtime.engine.links.peers.values()}
        for connection in list(self.connections):
            if not isinstance(connection, Connection) or connection.peer is None:
                continue
            peer, dialled = connection.peer, connection.dialled
            old, new = before.get(peer, peer.address), peer.address
            if old == new:
                continue
            is_at_old = old is not None and dialled == old
            # A move to an alias needs no new connection: the peer has answered there already.
            if is_at_old or new not in (None, dialled, *peer.aliases):
                connection.end(down("down: its address was changed."))
                connection.abort()

    def _notify_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _context(self, accepting: bool) -> ssl.SSLContext:
        if accepting not in self._contexts:
            links, own = self.runtime.engine.links, queries.own_identity(self.runtime.engine)
            pair = own.keys[0].certificate, own.secrets[0]
            keys = [key for peer in links.peers.values() for key in peer.keys]
            keys += [invitation.key for invitation in links.invitations.values()]
            self._contexts[accepting] = (
                tls.for_accepting(*pair, [key.certificate for key in keys], self.directory)
                if accepting
                else tls.for_dialling(*pair, self.directory)
            )
        return self._contexts[accepting]

    async def _keep_dialling(self, address: str) -> None:
        links, loop, pause = self.runtime.engine.links, self.runtime.loop, _FIRST_RETRY
        while True:
            await self.wait_until(lambda: links.at(address) not in self.up)
            started = loop.time()
            try:
                connection = await self.dial(
                    address, lambda: Connection(self, address), self._context(False)
                )
                reason = await asyncio.shield(connection.ended)
            except OSError as error:
                reason = unreachable(f"{address}: {describe(error)}.")
                self.runtime.step(self._note_dial_fault, address, reason)
            else:
                if connection.peer is None or links.at(address) is None:
                    self.runtime.step(self._note_dial_fault, address, reason)
                # A link that fails as soon as it is up must not spin.
                if connection.was_up and loop.time() - started > 2 * pause:
                    pause = _FIRST_RETRY
            await self._back_off(pause * (0.5 + self.jitter() / 2))
            pause = min(2 * pause, self.settings.link_retry_time)

    async def _back_off(self, seconds: float) -> None:
        """A change of definitions ends the pause early, since it may have cured the fault."""
        version = self._version
        await self.wait_until(lambda: self._version != version, seconds)

    def _note_dial_fault(self, address: str, reason: Reason) -> None:
        engine = self.runtime.engine
        peer = engine.links.at(address)
        if peer is not None:
            if peer not in self.up:
                self._note_fault(peer, reason)
        elif engine.links.faults.get(address) != reason:
            engine.links.faults[address] = reason
            log.warning("The daemon at %s is %s", address, reason.text)
            engine.transmission.unblock_all()

    async def _accept(self, accepted: socket.socket, host: str) -> None:
        try:
            await self.runtime.loop.connect_accepted_socket(
                lambda: Connection(self),
                accepted,
                ssl=self._context(True),
                ssl_handshake_timeout=self.settings.login_timeout,
            )
        except ssl.SSLCertVerificationError as error:
            self._log_once(
                f"Refused a link from {host}, which is untrusted: its certificate is not that of "
                f"any link or open invitation, or has expired ({error.verify_message})."
            )
        except OSError as error:
            self._log_once(f"Refused a link from {host}: {describe(error)}.")

    def _log_once(self, line: str) -> None:
        now = self.runtime.loop.time()
        self._logged = {old: at for old, at in self._logged.items() if now - at < _REPEAT_LOG_AFTER}
        if line not in self._logged and len(self._logged) < _MAX_HANDSHAKES:
            self._logged[line] = now
            log.warning("%s", line)


def describe(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}); a link needs brokerd's --link port at both ends"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if error.errno in (errno.EMFILE, errno.ENFILE):
        descriptors.note_shortage()
        return "this daemon has no file descriptor left"
    return error.strerror or str(error) or "the connection was closed"

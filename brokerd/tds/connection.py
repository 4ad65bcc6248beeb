"""One driver's socket: its way through PRELOGIN, TLS and the login, and then its requests."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from brokerd import descriptors
from brokerd.engine.state.entries import Database
from brokerd.engine.state.transaction import Client, Transaction
from brokerd.engine.state.users import User
from brokerd.runtime import budgets
from brokerd.server import tcp
from brokerd.server.connection import LARGE_FRAME, MAX_AWAITING_LOGIN, ServerState
from brokerd.sql.errors import FATAL, TOO_LARGE, SqlError
from brokerd.sql.interpreter.properties import PRODUCT
from brokerd.sql.session.output import Link
from brokerd.sql.session.service import SqlService
from brokerd.sql.session.session import SqlSession
from brokerd.tds import logins
from brokerd.tds.encryption import HANDSHAKE, Contexts, Tls
from brokerd.tds.response import Response
from brokerd.tds.session import DriverSession
from brokerd.tds.wire import codes, login, packets, tokens
from brokerd.tds.wire.login import Encryption, Login
from brokerd.tds.wire.packets import Message
from brokerd.tds.wire.reader import TDS_71, BadPacket
from brokerd.tds.wire.tokens import Change
from brokerd_protocol import errors

log = logging.getLogger("brokerd")

_LARGEST_LOGIN = 128 * 1024
_ALLOWANCE = 16 * 1024 * 1024  # for a request, beside a body: its text is up to 8 MiB
_LINGER = 2.0  # seconds that a closing socket has to send what is left
_NEEDS_TLS = "This daemon requires TLS. Turn on the driver's encryption."


@dataclass
class TdsServer:
    """What all drivers' connections have in common."""

    shared: ServerState  # with the daemon's own clients: the limits, and what counts towards them
    sql: SqlService
    contexts: Contexts
    requires_tls: bool
    connections: dict["Connection", None] = field(default_factory=dict)
    awaiting_login: dict["Connection", None] = field(default_factory=dict)


class _Stage(Enum):
    NEW = auto()
    IN_PRELOGIN_TLS = auto()
    AWAITS_LOGIN = auto()
    LOGGING_IN = auto()
    READY = auto()
    CLOSED = auto()


class Connection(asyncio.Protocol):
    """It has a task only while it works on a request, and goes on reading meanwhile."""

    def __init__(self, server: TdsServer, is_admitted: bool) -> None:
        """A connection that is not admitted has a reserved descriptor, and its login is refused."""
        self._server, self._is_admitted = server, is_admitted
        self._runtime, self._settings = server.shared.runtime, server.shared.settings
        self._stage, self._splitter = _Stage.NEW, packets.Splitter(_LARGEST_LOGIN)
        self._tls: Tls | None = None
        self._is_strict = self._is_login_only = self._has_data = False
        self._session: SqlSession | None = None
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None  # for the login, or an idle transaction
        self._unread_timer: asyncio.TimerHandle | None = None  # set while the socket is full
        self._gated = 0  # writes that wait in the gate
        self._room: asyncio.Future[None] | None = None
        self._owes_attention = self._is_over_budget = False
        self._buffered = self._weight = 0  # its parts of the shared totals

    # The socket

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport: asyncio.Transport = transport  # type: ignore[assignment]
        self._far = (transport.get_extra_info("peername") or ("?", 0))[:2]
        self._name = ":".join(map(str, self._far))
        with suppress(AttributeError, OSError):
            connected = transport.get_extra_info("socket")
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            tcp.keep_alive(connected, self._settings.client_timeout)  # drivers send no heartbeats
        server = self._server
        server.connections[self] = server.awaiting_login[self] = None
        self._timer = self._runtime.loop.call_later(
            self._settings.login_timeout, self._transport.abort
        )
        if len(server.awaiting_login) > MAX_AWAITING_LOGIN:  # so idlers cannot lock drivers out
            del server.awaiting_login[oldest := next(iter(server.awaiting_login))]
            oldest._transport.abort()

    def data_received(self, data: bytes) -> None:
        if self._stage is _Stage.CLOSED:
            return
        try:
            self._splitter.buffer += self._decrypted(data)
            while message := self._splitter.next():
                self._take(message)
            if self._stage is not _Stage.READY and self._splitter.is_dropping:
                raise BadPacket("its login is too large")
            if self._buffered or self._splitter.held > LARGE_FRAME:
                self._count_buffered(self._splitter.held)
        except ssl.SSLZeroReturnError:
            self._transport.abort()
        except (BadPacket, ssl.SSLError) as error:
            self._drop(error)

    def connection_lost(self, exc: Exception | None) -> None:
        del self._server.connections[self]
        self._server.awaiting_login.pop(self, None)
        self._runtime.step(self.end, "The driver's connection closed.")
        self.resume_writing()

    def pause_writing(self) -> None:
        unread = BadPacket("it does not read its answers (unread_timeout)")
        self._unread_timer = self._runtime.loop.call_later(
            self._settings.unread_timeout, self._drop, unread
        )

    def resume_writing(self) -> None:
        if self._unread_timer is not None:
            self._unread_timer.cancel()
            self._unread_timer = None
        self._wake()

    def send(self, data: bytes) -> None:
        self._gated += 1
        self._runtime.gate.after(partial(self._write, data))

    async def room(self) -> None:
        while (self._gated or self._unread_timer) and self._stage is not _Stage.CLOSED:
            self._room = self._runtime.loop.create_future()
            await self._room

    def close(self) -> None:
        self._transport.close()
        self._runtime.loop.call_later(_LINGER, self._transport.abort)

    def _write(self, data: bytes) -> None:
        self._gated -= 1
        if not self._transport.is_closing():
            try:
                self._transport.write(data if self._tls is None else self._tls.encrypt(data))
            except ssl.SSLError:
                self._transport.abort()
        self._wake()

    def _wake(self) -> None:
        if self._room is not None and not self._room.done():
            self._room.set_result(None)

    def _decrypted(self, data: bytes) -> bytes:
        if not self._has_data and data[0] == HANDSHAKE:
            self._tls, self._is_strict = Tls(self._server.contexts.strict), True
        self._has_data = True
        if self._tls is None or self._stage is _Stage.IN_PRELOGIN_TLS:
            return data
        if not self._tls.is_established:
            self._transport.write(self._tls.shake_hands(data))
            data = b""
        return self._tls.decrypt(data) if self._tls.is_established else b""

    def _drop(self, cause: Exception) -> None:
        if self._stage is not _Stage.CLOSED:
            log.warning("Closed the driver at %s: %s.", self._name, cause)
        self._runtime.step(self.end, "The driver's connection was closed for a bad packet.")
        self._transport.abort()

    def _take(self, message: Message) -> None:
        if self._stage is _Stage.READY:
            self._take_request(message)
        elif message.content is None:
            raise BadPacket("its login is too large")
        elif message.kind == packets.PRELOGIN and self._stage is _Stage.NEW:
            self._answer_prelogin(login.read_prelogin(message.content))
        elif message.kind == packets.PRELOGIN and self._stage is _Stage.IN_PRELOGIN_TLS:
            assert self._tls is not None
            if answer := self._tls.shake_hands(message.content):
                self._transport.write(packets.whole(packets.PRELOGIN, answer))
            if self._tls.is_established:
                self._stage = _Stage.AWAITS_LOGIN
        elif message.kind == packets.LOGIN and self._stage in (_Stage.NEW, _Stage.AWAITS_LOGIN):
            asked, was_encrypted = login.read_login(message.content), self._tls is not None
            self._stage, self._tls = _Stage.LOGGING_IN, None if self._is_login_only else self._tls
            self._runtime.spawn(self._log_in(asked, was_encrypted))
        else:
            raise BadPacket(f"a packet of the type {message.kind} came before the login")

    # Logging in

    def _answer_prelogin(self, offered: Encryption) -> None:
        answer: Encryption = Encryption.ON if offered is Encryption.REQUIRED else offered
        if self._is_strict:
            answer = Encryption.NOT_SUPPORTED  # of a second layer
        elif self._server.requires_tls and answer is not Encryption.ON:
            answer = Encryption.REQUIRED
        data = packets.whole(packets.REPLY, login.prelogin_answer(answer, PRODUCT))
        self._transport.write(data if self._tls is None else self._tls.encrypt(data))
        self._stage = _Stage.AWAITS_LOGIN
        if not self._is_strict and offered is not Encryption.NOT_SUPPORTED:
            self._stage, self._tls = (
                _Stage.IN_PRELOGIN_TLS,
                Tls(self._server.contexts.within_prelogin),
            )
            self._is_login_only = answer is Encryption.LOGIN_ONLY

    async def _log_in(self, asked: Login, was_encrypted: bool) -> None:
        shared = self._server.shared
        try:
            if self._server.requires_tls and not was_encrypted:
                raise logins.refusal(errors.LoginFailed.number, _NEEDS_TLS)
            if not self._is_admitted:
                raise errors.TooManyConnections(descriptors.note_shortage())
            user, database = await logins.admit(
                self._server.sql, shared.accounts, asked, lambda: self._stage is not _Stage.CLOSED
            )
            if self._stage is _Stage.CLOSED:
                return
            shared.sessions.require_room()
            self._open_session(asked, user, database)
        except (SqlError, errors.BrokerError) as error:
            version, said = asked.version or TDS_71, logins.refusal(error.number, str(error))
            content = tokens.message(version, said) + tokens.done(
                version, tokens.DONE, tokens.HAS_ERROR
            )
            self._stage = _Stage.CLOSED
            self.send(packets.whole(packets.REPLY, content))
            self._runtime.gate.after(self.close)
        else:
            await self._response.finish()

    def _open_session(self, asked: Login, user: User | None, database: Database) -> None:
        server, size = self._server, asked.packet_size or packets.DEFAULT_SIZE
        size = min(max(size, packets.SMALLEST_SIZE), packets.LARGEST_SIZE)
        if self._tls is not None:  # some drivers need a packet to fit in one TLS record
            size = min(size, packets.LARGEST_ENCRYPTED)
        response = self._response = Response(self, asked.version, size)
        tx = Transaction(database, Client(b"", [], address=self._name), login=user)
        session = SqlSession(server.sql, tx, response, shares_client_tx=False)
        session.observer, response.session, response.packer.spid = response, session, session.spid
        session.application, session.host_name = asked.application, asked.host
        near = self._transport.get_extra_info("sockname")[:2]
        details = self._tls is not None, asked.version, size, asked.interface, asked.process_id
        session.link = Link(self._far[0], self._far[1], near[0], near[1], *details)
        self._session, self._driver = session, DriverSession(session, response, asked.version)
        server.sql.sessions[session] = self.kill
        server.shared.sessions.drivers += 1
        server.awaiting_login.pop(self, None)
        self._stop_timer()
        self._stage = _Stage.READY
        self._splitter.limit = self._settings.max_frame or self._settings.max_body + _ALLOWANCE
        response.tell_database()
        response.add(tokens.change(Change.COLLATION, codes.COLLATION, b""))
        response.add(tokens.change(Change.LANGUAGE, "us_english", ""))
        response.add(tokens.login_ack(asked.version, PRODUCT))
        response.add(tokens.change(Change.PACKET_SIZE, str(size), str(packets.DEFAULT_SIZE)))

    # Requests

    def _take_request(self, message: Message) -> None:
        session = self._session
        assert session is not None
        if message.kind == packets.ATTENTION and self._task is not None:
            self._owes_attention = True
            self._runtime.step(session.interrupt)
        elif self._task is not None:
            raise BadPacket("it sent a request before the last was answered, which needs MARS")
        elif message.kind == packets.ATTENTION:
            self._owes_attention = True
            self._start(self._conclude(session, is_answered=True))
        else:
            self._stop_timer()
            self._runtime.starting_requests += 1
            self._start(self._serve(session, message))

    def _start(self, work: Coroutine[None, None, None]) -> None:
        assert self._session is not None
        self._server.sql.unpark(self._session)
        self._task = self._server.sql.spawn(work)

    async def _serve(self, session: SqlSession, message: Message) -> None:
        self._runtime.starting_requests -= 1
        refusal = self._refusal(message)
        size = len(message.content or b"")
        size *= size > LARGE_FRAME
        self._server.shared.buffered += size
        try:
            if self._unread_timer is not None or self._runtime.is_saturated:
                await self._runtime.gate.passed()
                await self.room()
            await self._driver.serve(message, refusal)
            self._weigh(session)
        except BadPacket as error:
            self._drop(error)
        finally:
            self._server.shared.buffered -= size
        await self._conclude(session, is_answered=False)

    def _refusal(self, message: Message) -> SqlError | None:
        is_over_budget, self._is_over_budget = self._is_over_budget, False
        if message.status & packets.IGNORE:
            return SqlError(3617, "The client withdrew the request while it was sending it.")
        if message.content is not None:
            return None
        if is_over_budget:
            busy = errors.daemon_busy(self._settings.max_pending)
            return SqlError(busy.number, str(busy), severity=17)
        limit = f"{self._splitter.limit >> 20} MiB"
        return SqlError(TOO_LARGE, f"The request is over the limit of {limit} (max_frame).")

    async def _conclude(self, session: SqlSession, is_answered: bool) -> None:
        """End the answer, and leave the connection idle or closed."""
        if is_answered:
            await self.room()
        else:
            await self._response.finish()
        if self._owes_attention:
            self._owes_attention = False
            self._response.acknowledge_attention()
        self._task = None
        if session.has_fatal_error:
            self._runtime.step(self.end, "An error of severity 20 or more ended the session.")
        if self._stage is _Stage.CLOSED:
            await self._close_session()
            return
        session.reset_for_next_batch()
        if session.tx.locks and self._timer is None:
            limit = self._settings.idle_transaction_timeout
            why = f"The transaction was idle for {limit:g} s (idle_transaction_timeout)."
            error = errors.TransactionTimeout(why)
            self._timer = self._runtime.loop.call_later(limit, self._runtime.step, self.kill, error)
        await self._server.sql.park(session)

    def _count_buffered(self, size: int) -> None:
        shared, size = self._server.shared, size if size > LARGE_FRAME else 0
        shared.buffered += size - self._buffered
        self._buffered = size
        if size and shared.buffered > max(size, self._settings.max_pending):
            self._is_over_budget = True
            self._splitter.drop()
            self._count_buffered(0)

    def _weigh(self, session: SqlSession) -> None:
        """Count the open transaction in the budget that all clients' transactions share."""
        budget, tx = self._server.shared.sessions.budget, session.tx
        weight = budgets.weigh_transaction(tx) if tx.locks else 0
        growth, self._weight = weight - self._weight, weight
        budget.used += growth
        if growth > 0 and weight > budgets.ALLOWANCE and budget.used - weight > budget.limit:
            session.tran.roll_back(None)
            busy = errors.daemon_busy(self._settings.max_pending)
            self._response.fail(SqlError(busy.number, str(busy), severity=17))
            self._weigh(session)

    # The end

    def kill(self, error: errors.BrokerError) -> None:
        """Within a step. The connection goes too, or the driver would go on as if all were well."""
        if self._stage is _Stage.CLOSED:
            return
        log.warning("Closed the driver at %s: %s", self._name, error)
        if self._task is not None:
            self._response.fail(SqlError(error.number, str(error), severity=FATAL))
        self.end(str(error))

    def end(self, failure: str | None) -> None:
        """Within a step: roll back, and close once the answer that is under way has left."""
        self._stop_timer()
        if self._stage is _Stage.CLOSED:
            return
        self._stage = _Stage.CLOSED
        self._splitter.drop()
        self._count_buffered(0)
        self._wake()
        if self._session is not None:
            self._session.end(failure if self._server.shared.sessions.blames else None)
            if self._task is None:
                self._server.sql.spawn(self._close_session())

    async def _close_session(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            self._runtime.gate.after(self.close)
            self._server.shared.sessions.drivers -= 1
            self._server.shared.sessions.budget.used -= self._weight
            await session.close()

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

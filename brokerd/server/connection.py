"""One client's socket."""

import asyncio
import logging
from dataclasses import dataclass, field

from brokerd import descriptors
from brokerd.engine.state.users import ADMIN, User
from brokerd.runtime import answers
from brokerd.runtime.budgets import ALLOWANCE, Budget, weigh_frame
from brokerd.runtime.runtime import Runtime
from brokerd.runtime.session import ClientSession
from brokerd.runtime.sessions import ClientSessions
from brokerd.runtime.stream import Stream
from brokerd.security.logins import FAILURE_TIME
from brokerd.server import tcp
from brokerd.server.accounts import Accounts
from brokerd.settings import Settings
from brokerd_protocol import FEATURES, VERSION, errors, frames, framing
from brokerd_protocol.reading import read_frame

log = logging.getLogger("brokerd")

_MAX_GATED = 8 * 1024 * 1024
MAX_AWAITING_LOGIN = 1024
LARGE_FRAME = 2 * 1024 * 1024
_LARGE_ANSWER = 1024 * 1024


@dataclass
class ServerState:
    """What all connections have in common."""

    runtime: Runtime
    sessions: ClientSessions
    settings: Settings
    accounts: Accounts
    connections: dict["Connection", None] = field(default_factory=dict)
    awaiting_login: dict["Connection", None] = field(default_factory=dict)
    buffered: int = 0  # bytes of large frames that have only partly arrived, or are being decoded
    unsent: Budget = field(init=False)  # answers that wait at the gate or in a transport

    def __post_init__(self) -> None:
        self.unsent = Budget(self.settings.max_pending)


class Connection(Stream):
    def __init__(self, server: ServerState, is_admitted: bool) -> None:
        """A connection that is not admitted has a reserved descriptor, and its login is refused."""
        super().__init__(server.runtime, server.settings.login_timeout)
        self._server, self._is_admitted = server, is_admitted
        self._session: ClientSession | None = None
        self._buffered = self._unsent = 0  # its parts of the server's totals
        self._in_transport = 0  # bytes written since the socket was last able to take more
        self._unread_for = 0.0
        self._heartbeat = server.runtime.heartbeat(server.settings.client_timeout)
        self.patience = round(server.settings.client_timeout / self._heartbeat)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        server = self._server
        server.connections[self] = server.awaiting_login[self] = None
        if len(server.awaiting_login) > MAX_AWAITING_LOGIN:  # so idlers cannot lock clients out
            del server.awaiting_login[oldest := next(iter(server.awaiting_login))]
            oldest.abort()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._buffered or len(self.splitter.buffer) > LARGE_FRAME:
            self._count_buffered()

    def note_decoding(self) -> None:
        self._count_buffered()

    def encode(self, frame: framing.Frame) -> bytes:
        """Raises DaemonBusy for a large result while unread answers fill their budget."""
        data = super().encode(frame)
        if self.gated > ALLOWANCE:
            budget = self._server.unsent
            is_full = budget.used - self._unsent > budget.limit
            if is_full and len(data) > _LARGE_ANSWER and "result" in frame:
                self.gated -= len(data)
                raise errors.DaemonBusy(
                    "Answers that clients have not read hold all the memory that max_pending "
                    "allows, so the transaction was rolled back. Try again."
                )
            self._count_unsent()
        return data

    def write(self, chunks: list[bytes]) -> None:
        before = self.gated
        super().write(chunks)
        if self.socket_is_full:
            self._in_transport += before - self.gated
        if self._unsent or self.socket_is_full:
            self._count_unsent()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        del self._server.connections[self]
        self._server.awaiting_login.pop(self, None)
        self._count_buffered()
        self.socket_is_full, self._in_transport = False, 0
        self._count_unsent()
        self.runtime.step(self.end_session, "The client's connection closed.")

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unread_for, self._in_transport = 0.0, 0
        self._count_unsent()

    def beat(self) -> None:
        settings, interval = self._server.settings, self._heartbeat
        self._unread_for += interval * self.socket_is_full
        if self._unread_for >= settings.unread_timeout + interval:
            log.warning("Dropped %s, which does not read its answers (unread_timeout).", self.name)
            self.runtime.step(self.end_session, "The client did not read its answers.")
            self.abort()
        if self._buffered:
            self._count_buffered()
        super().beat()

    def may_be_silent(self, beats: int) -> bool:
        """A handler may keep its interpreter. Its machine still acknowledges our heartbeats."""
        timeout = self._server.settings.client_timeout
        silent_for = (beats - 1) * self._heartbeat
        return (
            self._session is not None
            and silent_for < self._session.silence
            and tcp.seconds_since_acknowledgement(self.transport) < timeout
        )

    def is_backed_up(self) -> bool:
        if self.socket_is_full or self.gated <= ALLOWANCE:
            return self.socket_is_full
        return self.gated > _MAX_GATED or self._server.unsent.used > self._server.unsent.limit

    def is_behind(self) -> bool:
        if self._session is None or self._session.work_left > 0:
            return False
        self._session.schedule_turn()
        return True

    def take(self, frame: framing.Frame, size: int) -> int:
        typed = read_frame(frame, frames.READERS)
        if type(typed) is frames.Request and self._session is not None:
            self.runtime.step(self._session.request, typed, size)
            return len(typed.ops) or 1
        self.runtime.step(self._handle, typed)
        return 1

    def fence(self) -> None:
        self.end_session("The client's connection broke.")
        self.abort()

    def went_silent(self) -> None:
        log.warning("Dropped %s, which went silent.", self.name)
        self.end_session("The client went silent.")

    def end_session(self, failure: str | None, forget: bool = False) -> None:
        self.is_closing = True
        session, self._session = self._session, None
        if session is not None:
            self._server.sessions.close(session, failure, forget)

    def _count_buffered(self) -> None:
        server, size = self._server, len(self.splitter.buffer)
        if self.decoder is not None:
            size += weigh_frame(self.decoder)
        size = size if size > LARGE_FRAME else 0
        server.buffered += size - self._buffered
        self._buffered = size
        if server.buffered > max(size, server.settings.max_pending) and size:
            self.runtime.step(self.refuse, errors.daemon_busy(server.settings.max_pending))
            self.drop_input()
            self._count_buffered()

    def _count_unsent(self) -> None:
        size = self.gated + self._in_transport
        self._server.unsent.used += size - self._unsent
        self._unsent = size
        if self._session is not None and not self.is_backed_up():
            self._session.schedule_turn()

    def _handle(self, frame: frames.ClientFrame) -> None:
        if isinstance(frame, frames.Hello) != (self._session is None):
            self.refuse(errors.ProtocolError("'hello' must be the first frame, and only that"))
        elif isinstance(frame, frames.Hello):
            self._authenticate(frame, is_hashed=False)
        elif isinstance(frame, frames.Cancel):
            assert self._session is not None
            self._session.cancel(frame)
        elif isinstance(frame, frames.Bye):
            self.end_session("The client closed with the transaction open.", forget=True)
            self.runtime.gate.after(self.close)

    def _authenticate(self, hello: frames.Hello, is_hashed: bool) -> None:
        try:
            if VERSION not in hello.versions:
                raise errors.UnsupportedVersion(
                    f"This daemon speaks protocol version {VERSION} only."
                )
            if not self._is_admitted:
                raise errors.TooManyConnections(descriptors.note_shortage())
            is_right, user = self._server.accounts.recognise(hello.user, hello.secret)
            if is_right:
                self._log_in(hello, user)
            elif is_hashed:
                known = hello.user == ADMIN or user is not None  # an unknown name may be a password
                log.warning("Login of %s failed.", repr(hello.user) if known else "an unknown user")
                raise errors.LoginFailed(
                    "The user or the secret is wrong. The admin's URL is in the data directory's "
                    "admin.url."
                )
            else:
                self.pause_frames()
                self.runtime.spawn(self._verify(hello))
        except errors.BrokerError as error:
            self.refuse(error)

    async def _verify(self, hello: frames.Hello) -> None:
        accounts, loop = self._server.accounts, self.runtime.loop
        slowed_until = loop.time() + FAILURE_TIME
        await accounts.verify(hello.user, hello.secret, lambda: not self.is_closing)
        if not accounts.recognise(hello.user, hello.secret)[0]:
            await asyncio.sleep(slowed_until - loop.time())
        if not self.is_closing:
            self.runtime.step(self._authenticate, hello, True)
            self.resume_frames()

    def _log_in(self, hello: frames.Hello, user: User | None) -> None:
        settings = self._server.settings
        session = self._session = self._server.sessions.open(self, hello, user)
        self._server.awaiting_login.pop(self, None)
        enough = max(settings.max_body, settings.max_state) + framing.FRAME_ALLOWANCE
        self.logged_in(settings.max_frame or enough)
        limits = ("max_body", "max_transaction", "max_headers", "max_state")
        session.send(
            {
                "t": "welcome",
                "version": VERSION,
                "features": [name for name in FEATURES if name in (hello.features or ())],
                "client": session.client.id,
                "epoch": self.runtime.engine.epoch,
                "commits": session.client.commits,
                "heartbeat": self._heartbeat,
                "max_frame": self.splitter.limit,
                **{limit: getattr(settings, limit) for limit in limits},
            }
        )

    def refuse(self, error: errors.BrokerError) -> None:
        if self.is_closing:
            return
        log.warning("Closed %s: %s", self.name, error)
        self.end_session(answers.encodable(f"The client's connection was closed: {error}"))
        self.runtime.gate.send(self, answers.error_frame(error))
        self.runtime.gate.after(self.close)

"""A connection to the daemon, which keeps its client id through any number of sockets."""

import itertools
import socket
from typing import TYPE_CHECKING

from brokerd_client import address
from brokerd_client._transport import process, racing
from brokerd_client._transport.transport import BEATS_OF_SILENCE, Transport
from brokerd_client._values import Unchecked
from brokerd_protocol import FEATURES, VERSION, errors, framing
from brokerd_protocol.framing import Frame

if TYPE_CHECKING:
    from brokerd_client._transport.steps import Exchange

_CONNECT_TIMEOUT = 5.0
_LOGIN_TIMEOUT = 20.0

#: By a cluster's URL: the host to try first.
_last_primaries: dict[Unchecked, address.Address] = {}


class Connection(process.WeaklyHeld):
    def __init__(self, url: Unchecked, database: Unchecked) -> None:
        if database and not isinstance(database, str):
            kind = type(database).__name__
            raise errors.InvalidArgument(f"The database must be a string, not {kind}.")
        self.url, self.database = url, database
        self.transport: Transport | None = None
        self.generation = 0  # counts the sockets; a transaction ends with its socket
        self.welcome: Frame = {}
        self.seen = 0  # the daemon's newest commit number that we know of
        self.is_closed = False
        self._process = process.identity  # a fork must not take over its parent's client id
        self.encoder = framing.Encoder()
        self.numbers = itertools.count(1)  # for requests, transactions and commits
        self._free_slots: list[int] = []
        self._new_slots = itertools.count()

    def is_up(self) -> bool:
        return self.transport is not None

    def hello(self, target: address.Address) -> Frame:
        return {
            "t": "hello",
            "versions": [VERSION],
            "features": FEATURES,
            "user": target.user,
            "secret": target.secret,
            "database": self.database or target.database,
            "client": self.welcome.get("client") if self._process is process.identity else None,
            "epoch": self.welcome.get("epoch"),
            "seen": self.seen,
        }

    def log_in(self, patience: float = 0) -> tuple[Transport, Frame]:
        """Connect and log in, blocking. The URL's file is read anew, as the port may change.

        A cluster that is between two primaries is waited for, for `patience` seconds.
        """
        targets = address.locate(self.url).apart()
        if len(targets) == 1:
            return self._log_in_at(targets[0])
        targets.sort(key=lambda target: target != _last_primaries.get(self.url))
        _last_primaries[self.url], login = racing.first_login(targets, self._log_in_at, patience)
        return login

    def _log_in_at(self, target: address.Address) -> tuple[Transport, Frame]:
        transport = None
        try:
            connected = socket.create_connection((target.host, target.port), _CONNECT_TIMEOUT)
            cipher = None
            if target.is_tls:
                from brokerd_client._transport import tls  # loading OpenSSL takes a while

                cipher = tls.handshake(connected, target)
            transport = Transport(connected, _LOGIN_TIMEOUT / BEATS_OF_SILENCE, cipher)
            transport.splitter.limit = framing.FRAME_ALLOWANCE
            if not transport.write(framing.encode(self.hello(target))):
                transport.drain(also_read=True)
            answer = transport.read_frame()
        except (OSError, UnicodeError, errors.ProtocolError) as error:
            if transport is not None:
                transport.shut_down()
            if isinstance(error, OSError):
                process.reraise_if_foreign(error)
            other = isinstance(error, errors.ProtocolError)
            why = "something else answers there" if other else getattr(error, "strerror", None)
            scheme = "without TLS (brokerd://)" if target.is_tls else "with TLS (brokerds://)"
            hint = "" if isinstance(error, ConnectionRefusedError) else f", and not {scheme}"
            raise errors.ConnectionLost(
                f"Cannot reach brokerd at {target}: {why or error}. "
                f"Is `brokerd serve` running{hint}?"
            ) from None
        if answer["t"] != "welcome":
            transport.shut_down()
            raise errors.from_wire(answer.get("number", 0), answer.get("message", "No welcome."))
        transport.heartbeat, transport.splitter.limit = answer["heartbeat"], framing.MAX_LENGTH
        return transport, answer

    def adopt(self, transport: Transport, welcome: Frame) -> None:
        self.transport, self.welcome, self.seen = transport, welcome, welcome["at"]
        self.generation += 1
        self._process = process.identity
        transport.keep_alive()

    def disconnect(self) -> None:
        transport, self.transport = self.transport, None
        if transport is not None:
            transport.shut_down()

    def close(self) -> None:
        self.is_closed = True
        if self._process is process.identity:
            self.notify({"t": "bye"})
        self.disconnect()

    def notify(self, frame: Frame) -> None:
        """From any thread: write a frame that has no answer, unless the socket has gone."""
        if (transport := self.transport) is not None:
            try:
                transport.write(framing.encode(frame))
            except OSError as error:
                process.reraise_if_foreign(error)

    def cancel(self, tx_id: int, reason: str | None) -> None:
        """Have the daemon roll a transaction back, without waiting for it."""
        self.notify({"t": "cancel", "tx": tx_id, "reason": reason})

    def read_answer(self, frame: Frame, exchange: "Exchange | None") -> bool:
        """Take in a frame from the daemon. True if it is the answer to `exchange`."""
        self.seen = frame.get("at", self.seen)
        kind = frame["t"]
        if kind == "error" and "id" not in frame:
            raise errors.from_wire(frame["number"], frame["message"])
        if exchange is not None and kind == "committed":
            exchange.has_committed = True
        return exchange is not None and kind in ("reply", "error")

    def take_slot(self) -> int:
        """The daemon keeps one commit number per slot, so each commit in flight needs its own."""
        return self._free_slots.pop() if self._free_slots else next(self._new_slots)

    def free_slot(self, slot: int) -> None:
        self._free_slots.append(slot)

    def has_committed(self, client: bytes, slot: int, number: int) -> bool | None:
        """Whether a commit on an earlier socket happened. None if the daemon has forgotten."""
        if self.welcome["client"] != client:
            return None
        commits: list[int] = self.welcome["commits"]
        return slot < len(commits) and commits[slot] >= number


class ConnectionPool:
    """A broker's connections, and the state that all its transactions use."""

    def __init__(self, url: Unchecked, database: Unchecked, reconnect_timeout: float) -> None:
        self.url, self.database, self.reconnect_timeout = url, database, reconnect_timeout
        self.is_async = False
        self.limits: Frame = {}  # the newest welcome
        self.owed: list[Frame] = []  # outcomes of shared commits that the daemon has yet to hear
        self.warned_at: dict[str, float] = {}

    def borrow(self) -> Connection:
        raise NotImplementedError

    def give_back(self, connection: Connection) -> None:
        self.limits = connection.welcome or self.limits

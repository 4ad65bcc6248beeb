"""A client identity, and the connections that carry it one after another."""

import itertools
import socket
from contextlib import suppress
from typing import TYPE_CHECKING

from brokerd_client import address
from brokerd_client._transport.transport import BEATS_OF_SILENCE, Channel
from brokerd_protocol import FEATURES, VERSION, errors, framing
from brokerd_protocol.framing import Frame

if TYPE_CHECKING:
    from brokerd_client._transport.steps import Exchange

_CONNECT_TIMEOUT = 5.0
_LOGIN_TIMEOUT = 20.0


class Line:
    def __init__(self, url: str | None, database: str | None) -> None:
        self._url = url
        self._database = database
        self.channel: Channel | None = None
        self.generation = 0  # counts connections; a transaction lives on one
        self.welcome: Frame = {}
        self.seen = 0  # the daemon's newest commit number that we know of
        self.is_closed = False
        self.encoder = framing.Encoder()
        self.numbers = itertools.count(1)  # for requests, transactions and commits
        self._free_slots: list[int] = []
        self._new_slots = itertools.count()

    def is_up(self) -> bool:
        return self.channel is not None

    def hello(self, target: address.Address) -> Frame:
        return {
            "t": "hello",
            "versions": [VERSION],
            "features": FEATURES,
            "user": target.user,
            "secret": target.secret,
            "database": self._database or target.database,
            "client": self.welcome.get("client"),
            "epoch": self.welcome.get("epoch"),
            "seen": self.seen,
        }

    def dial(self) -> tuple[Channel, Frame]:
        """Connect and log in, blocking. The URL's file is read anew, as the port may change."""
        target = address.locate(self._url)
        channel = None
        try:
            connected = socket.create_connection((target.host, target.port), _CONNECT_TIMEOUT)
            cipher = None
            if target.is_tls:
                from brokerd_client._transport import tls  # loading OpenSSL takes a while

                cipher = tls.shake_hands(connected, target)
            channel = Channel(connected, _LOGIN_TIMEOUT / BEATS_OF_SILENCE)
            channel.cipher = cipher
            channel.splitter.limit = framing.FRAME_ALLOWANCE
            if not channel.write(framing.encode(self.hello(target))):
                channel.drain(also_read=True)
            answer = channel.read_frame()
        except (OSError, UnicodeError, errors.ProtocolError) as error:
            if channel is not None:
                channel.shut()
            other = isinstance(error, errors.ProtocolError)
            why = "something else answers there" if other else getattr(error, "strerror", None)
            scheme = "without TLS (brokerd://)" if target.is_tls else "with TLS (brokerds://)"
            hint = "" if isinstance(error, ConnectionRefusedError) else f", and not {scheme}"
            raise errors.ConnectionLost(
                f"Cannot reach brokerd at {target}: {why or error}. "
                f"Is `brokerd serve` running{hint}?"
            ) from None
        if answer["t"] != "welcome":
            channel.shut()
            raise errors.from_wire(answer.get("number", 0), answer.get("message", "No welcome."))
        channel.heartbeat, channel.splitter.limit = answer["heartbeat"], framing.MAX_LENGTH
        return channel, answer

    def adopt(self, channel: Channel, welcome: Frame) -> None:
        self.channel, self.welcome, self.seen = channel, welcome, welcome["at"]
        self.generation += 1
        channel.keep_alive()

    def hang_up(self) -> None:
        channel, self.channel = self.channel, None
        if channel is not None:
            channel.shut()

    def close(self) -> None:
        self.is_closed = True
        if self.channel is not None:
            with suppress(OSError):
                self.channel.write(framing.encode({"t": "bye"}))
        self.hang_up()

    def cancel(self, tx_id: int, reason: str | None) -> None:
        """Have the daemon roll a transaction back, without waiting for it."""
        raise NotImplementedError

    def note(self, frame: Frame, exchange: "Exchange | None") -> bool:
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
        """By the last welcome, how a commit from an earlier connection ended. None is unknown."""
        if self.welcome["client"] != client:
            return None
        commits: list[int] = self.welcome["commits"]
        return slot < len(commits) and commits[slot] >= number

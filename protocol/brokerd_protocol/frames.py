"""The frames that a client sends, as typed values."""

from dataclasses import dataclass
from typing import Any

from brokerd_protocol.errors import BrokerError
from brokerd_protocol.fields import Count, Flag, Id, Integers, List, Reader, Text, Texts, Whole
from brokerd_protocol.framing import Frame
from brokerd_protocol.reading import read_frame as read_frame  # its released place

# What an error did to its transaction.
ACTIVE = "active"
ROLLED_BACK = "rolled_back"


@dataclass(slots=True)
class Hello:
    """Log in; with `client`, also take over from that client's last connection."""

    versions: Integers
    user: Text
    secret: Text
    database: Text = "master"
    features: Texts | None = None
    client: Id | None = None
    epoch: Id | None = None
    seen: Whole = 0


@dataclass(slots=True)
class Request:
    """Run operations, in order, in one transaction."""

    id: Count
    tx: Count
    ops: List
    begin: Flag = False


@dataclass(slots=True)
class Cancel:
    """Roll a transaction back, even while it waits. A commit that was asked for runs first."""

    tx: Count
    reason: Text | None = None


@dataclass(slots=True)
class Ping:
    """A sign of life."""


@dataclass(slots=True)
class Bye:
    """The client is leaving and will not ask about its commits."""


ClientFrame = Hello | Request | Cancel | Ping | Bye

READERS: dict[str, Reader[ClientFrame]] = {
    cls.__name__.lower(): Reader(cls, cls.__name__.lower(), "t")
    for cls in (Hello, Request, Cancel, Ping, Bye)
}


def error_frame(error: BrokerError, **details: Any) -> Frame:
    name = type(error).__name__
    return {"t": "error", "number": error.number, "name": name, "message": str(error), **details}

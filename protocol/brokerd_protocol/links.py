"""The frames that linked daemons exchange, as typed values.

`at` is the sender's commit number that was durable before the frame left.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from brokerd_protocol.fields import (
    MAX_SECONDS,
    Binaries,
    Binary,
    Bodies,
    Count,
    Encoding,
    Flag,
    Headers,
    Id,
    Ids,
    Integers,
    Name,
    Names,
    Reader,
    Text,
    Texts,
    Whole,
    integer,
    one_of,
)
from brokerd_protocol.system import DEFAULT

VERSION = 1
MAX_FRAME = 2 * 1024 * 1024
#: A larger body goes in fragments of this size.
FRAGMENT = 128 * 1024
#: How many bodies may be on their way in fragments at once.
MAX_FRAGMENTED = 4

KINDS = ("dialog", "post", "request")

Kind = Annotated[str, one_of(*KINDS)]
Sequence = Annotated[int, integer(-1, 2**62)]
Code = Annotated[int, integer(-(2**31), 2**31 - 1)]
Milliseconds = Annotated[int, integer(0, MAX_SECONDS * 1000)]


@dataclass(slots=True, kw_only=True)
class LinkFrame:
    at: Whole = 0


@dataclass(slots=True, kw_only=True)
class Hello(LinkFrame):
    """Each side's first frame: its own history, and what it remembers of the other's."""

    versions: Integers
    token: Id
    epochs: Ids
    starts: Integers
    features: Texts | None = None
    far_token: Id | None = None
    seen_epoch: Id | None = None
    seen: Whole = 0


@dataclass(slots=True, kw_only=True)
class Parcel(LinkFrame):
    """Consecutive messages of one dialog, numbered on their channel from `id`."""

    channel: Count
    id: Count
    conversation: Id
    handle: Id
    broker: Id
    from_service: Name
    to_service: Name
    sequence: Sequence
    bodies: Bodies
    turn: Whole = 0
    initiator: Flag = True
    kind: Kind = "dialog"
    contract: Name = DEFAULT
    type: Name = DEFAULT
    encoding: Encoding | None = None
    headers: Headers | None = None
    to_handle: Id | None = None
    to_broker: Id | None = None
    target_group: Name | None = None
    lifetime: Milliseconds | None = None
    size: Count | None = None
    returned: Text | None = None
    code: Code = 0


@dataclass(slots=True, kw_only=True)
class Fragment(LinkFrame):
    """The next part of the body of the channel's last parcel."""

    channel: Count
    data: Binary


@dataclass(slots=True, kw_only=True)
class Ack(LinkFrame):
    """The channel's messages up to `through` are on disk. With `held`, the rest must wait."""

    channel: Count
    through: Whole
    held: Text | None = None


@dataclass(slots=True, kw_only=True)
class Resume(LinkFrame):
    """A held channel may try again."""

    channel: Count


@dataclass(slots=True, kw_only=True)
class Retire(LinkFrame):
    """Channels numbered from `first` to `last` will never be used again."""

    first: Whole
    last: Whole


@dataclass(slots=True, kw_only=True)
class Keys(LinkFrame):
    """The sender's certificates, and the fingerprints that it trusts the receiver by."""

    certificates: Bodies
    pinned: Binaries


@dataclass(slots=True, kw_only=True)
class Join(LinkFrame):
    """Accept an invitation, or confirm that it was accepted."""

    certificates: Bodies
    services: Names


@dataclass(slots=True, kw_only=True)
class Refusal(LinkFrame):
    """Why the sender is about to close the connection."""

    reason: Text


@dataclass(slots=True, kw_only=True)
class Ping(LinkFrame):
    """A sign of life."""


READERS: dict[str, Reader[Any]] = {
    cls.__name__.lower(): Reader(cls, cls.__name__.lower(), "t")
    for cls in (Hello, Parcel, Fragment, Ack, Resume, Retire, Keys, Join, Refusal, Ping)
}

"""Queries that change nothing, and the filters that a repair shares with them."""

from dataclasses import dataclass

from brokerd_protocol.declaring import Query, operation
from brokerd_protocol.fields import (
    Binary,
    Count,
    Flag,
    Group,
    Id,
    Integers,
    Map,
    Name,
    Names,
    Number,
    Seconds,
    Text,
    Wanted,
    Whole,
)

#: Where a message can be.
PLACES = ("queued", "delayed", "held", "failing", "dead")


@dataclass(slots=True, kw_only=True)
class Selecting(Query):
    """Filters, all of which a message must pass."""

    dialog: Id | None = None
    to_service: Text | None = None
    type: Text | None = None
    group: Group | None = None
    headers: Wanted | None = None
    text: Name | None = None
    reason: Name | None = None
    cause: Name | None = None
    since: Number | None = None  # seconds since 1970
    newer_than: Seconds | None = None
    ids: Integers | None = None
    before: Whole | None = None  # only lower ids
    id_ranges: Integers | None = None  # the start and the end of each, rising


@dataclass(slots=True, kw_only=True)
class Searching(Selecting):
    queue: Text | None = None
    places: Names | None = None
    after: Binary | None = None


@operation
class Peek(Selecting):
    queue: Text
    top: Count = 100


@operation
class Find(Searching):
    limit: Count = 1000
    offset: Whole = 0
    body_limit: Whole | None = None


@operation
class Causes(Searching):
    tracebacks: Flag = False


@operation
class View(Query):
    name: Text
    where: Map | None = None
    after: Binary | None = None
    limit: Count = 1000
    body_limit: Whole | None = None


@operation
class Status(Query):
    pass


@operation
class Diagnose(Query):
    from_service: Text | None = None
    to_service: Text | None = None
    contract: Text | None = None
    user: Text | None = None
    dialog: Id | None = None

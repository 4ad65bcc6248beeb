"""Defining routes and links."""

from dataclasses import dataclass

from brokerd_protocol.declaring import (
    Definition,
    Query,
    operation,
)
from brokerd_protocol.fields import (
    Binary,
    Flag,
    Id,
    Names,
    Number,
    Seconds,
    Text,
)


@dataclass(slots=True, kw_only=True)
class RouteOptions(Definition):
    name: Text
    address: Text | None = None
    service: Text | None = None
    broker_instance: Id | None = None
    lifetime: Number | None = None
    mirror_address: Text | None = None


@operation
class CreateRoute(RouteOptions):
    pass


@operation
class AlterRoute(RouteOptions):
    pass


@operation
class DropRoute(Definition):
    name: Text


@operation
class InviteLink(Query):
    name: Text
    allow: Names | None = None
    address: Text | None = None
    lifetime: Seconds = 3600


@operation
class JoinLink(Query):
    name: Text
    token: Text
    allow: Names | None = None


@operation
class CreateLink(Query):
    name: Text
    certificate: Binary
    address: Text | None = None
    allow: Names | None = None


@operation
class AlterLink(Definition):
    name: Text
    address: Text | None = None
    allow: Names | None = None
    deny: Names | None = None


@operation
class ResetLink(Definition):
    name: Text


@operation
class DropLink(Definition):
    name: Text


@operation
class Certificate(Query):
    pass


@operation
class RotateKey(Query):
    new_identity: Flag = False

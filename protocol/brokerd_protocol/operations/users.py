"""Defining users and their permissions."""

from dataclasses import dataclass
from typing import Annotated

from brokerd_protocol.declaring import (
    Definition,
    Query,
    operation,
)
from brokerd_protocol.fields import (
    Binary,
    Seconds,
    Text,
    one_of,
)

PERMISSIONS = ("connect", "receive", "send", "define", "monitor", "admin")

Permission = Annotated[str, one_of(*PERMISSIONS)]


@operation
class CreateUser(Query):
    name: Text
    password: Text


@operation
class AlterUser(Query):
    name: Text
    password: Text


@operation
class DropUser(Definition):
    name: Text


@operation
class CreateToken(Definition):
    name: Text
    user: Text
    digest: Binary  # the token's SHA-256
    lifetime: Seconds | None = None


@operation
class RevokeToken(Definition):
    name: Text


@dataclass(slots=True, kw_only=True)
class Granting(Definition):
    permission: Permission
    to: Text
    queue: Text | None = None
    service: Text | None = None


@operation
class Grant(Granting):
    pass


@operation
class Revoke(Granting):
    pass

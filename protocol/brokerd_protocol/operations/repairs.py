"""Backups, and what an operator does to stuck work."""

from typing import Annotated

from brokerd_protocol.fields import (
    Count,
    Flag,
    Id,
    Seconds,
    Text,
    Whole,
    one_of,
)
from brokerd_protocol.reading import Definition, Query, operation

STATES = ("SO", "SI", "CO", "DI", "DO", "ER", "CD")

State = Annotated[str, one_of(*STATES)]


@operation
class Backup(Query):
    pass


@operation
class ReadBackup(Query):
    id: Id
    file: Text | None = None
    offset: Whole = 0


@operation
class Kill(Definition):
    id: Count


@operation
class Resolve(Definition):
    marker: Id
    commit: Flag


@operation
class Retry(Definition):
    id: Whole


@operation
class Discard(Definition):
    id: Whole


@operation
class Purge(Definition):
    queue: Text | None = None
    service: Text | None = None
    state: State | None = None
    older_than: Seconds | None = None
    dry_run: Flag = False


@operation
class SwitchPrimary(Query):
    node: Text


@operation
class AwaitSweep(Query):
    timeout: Seconds | None = None

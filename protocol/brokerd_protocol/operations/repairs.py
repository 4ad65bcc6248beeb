"""Backups, and what an operator does to stuck work."""

from typing import Annotated

from brokerd_protocol.declaring import Definition, Query, operation
from brokerd_protocol.fields import (
    Count,
    Flag,
    Id,
    Ids,
    Seconds,
    Text,
    Whole,
    one_of,
)
from brokerd_protocol.operations.looking import Searching

STATES = ("SO", "SI", "CO", "DI", "DO", "ER", "CD")

State = Annotated[str, one_of(*STATES)]
Action = Annotated[str, one_of("retry", "discard")]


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
class Repair(Searching):
    action: Action
    dry_run: Flag = False
    held_back: Ids | None = None  # groups of which an earlier slice could not retry a letter


@operation
class Redirect(Definition):
    old: Text
    new: Text
    dry_run: Flag = False


@operation
class Purge(Definition):
    queue: Text | None = None
    service: Text | None = None
    to_service: Text | None = None
    state: State | None = None
    older_than: Seconds | None = None
    dry_run: Flag = False


@operation
class SwitchPrimary(Query):
    node: Text


@operation
class AwaitSweep(Query):
    timeout: Seconds | None = None
    _progress: Flag = False  # a hint, which a released daemon skips

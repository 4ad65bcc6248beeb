"""Ending transactions, alone or together with a database, and running T-SQL in one."""

from brokerd_protocol.declaring import Operation, Query, operation
from brokerd_protocol.fields import (
    Count,
    Flag,
    Id,
    Map,
    Name,
    Seconds,
    Server,
    Slot,
    Text,
)


@operation
class ClaimKey(Operation):
    key: Text


@operation
class Savepoint(Operation):
    pass


@operation
class ReleaseSavepoint(Operation):
    pass


@operation
class RollbackSavepoint(Operation):
    pass


@operation
class Commit(Operation):
    number: Count | None = None
    slot: Slot = 0


@operation
class Rollback(Operation):
    reason: Text | None = None
    id: Count | None = None  # of the one message that failed. The next two need it.
    retry_after: Seconds | None = None
    reject: Flag = False


@operation
class Prepare(Operation):
    marker: Id
    table: Id
    number: Count | None = None
    slot: Slot = 0
    place: Name | None = None
    server: Server | None = None


@operation
class Settle(Query):
    marker: Id
    table: Id
    commit: Flag
    own: Flag = False


@operation
class InDoubt(Query):
    table: Id
    abandon: Id | None = None
    place: Name | None = None


@operation
class Tsql(Query):
    text: Text | None = None
    variables: Map | None = None
    script: Flag = False
    create_databases: Flag = False
    cancel: Flag = False

"""Turns the exceptions of the broker, SQLite and the system into T-SQL's errors."""

from brokerd.sql import errors
from brokerd.sql.errors import Ends, SqlError
from brokerd.sqlite import faults, refusals, version
from brokerd.tables import connection
from brokerd.tables.files import TablesError
from brokerd.tables.recording import RecordingTooLarge
from brokerd.tables.rows import MAX_RESULT, ResultTooLarge
from brokerd_protocol.errors import BrokerError, DaemonBusy, DiskFull, InternalError

EXPECTED = (
    SqlError,
    BrokerError,
    connection.Failure,
    ResultTooLarge,
    connection.QueryTooLarge,
    RecordingTooLarge,
    TablesError,
    RecursionError,
    MemoryError,
    OSError,
)


def as_sql_error(failure: BaseException) -> SqlError:
    if isinstance(failure, SqlError):
        return failure
    known = failure if isinstance(failure, BrokerError) else _as_shortage(failure)
    if known is not None:
        return errors.from_broker(known)
    if isinstance(failure, ResultTooLarge):
        return errors.too_large("What the query holds in memory", MAX_RESULT)
    if isinstance(failure, connection.QueryTooLarge):
        cause = (
            "The statement is too large once each view, common table and repeated expression is "
            "written out wherever it is used. Put a part's rows in a temporary table first."
        )
        return errors.invalid(errors.TOO_LARGE, cause)
    if isinstance(failure, RecordingTooLarge):
        cause = (
            "In a cluster, what one transaction writes to tables must fit in max_transaction "
            f"({failure.limit:,} bytes). Commit fewer rows at a time."
        )
        return SqlError(errors.TOO_LARGE, cause, Ends.TRANSACTION)
    if said := version.explain(failure):
        return errors.invalid(errors.UNSUPPORTED, said)
    if isinstance(failure, RecursionError) or refusals.is_too_complex(failure):
        return errors.too_deep()
    if refusals.is_misplaced_aggregate(failure):
        return errors.unsupported("this use of an aggregate or of an outer column")
    said = f"The tables could not be used: {failure}"
    return SqlError(InternalError.number, said, Ends.TRANSACTION, severity=17)


def _as_shortage(failure: BaseException) -> BrokerError | None:
    cause = failure.__cause__ or failure if isinstance(failure, TablesError) else failure
    obstacle = faults.classify(cause)
    if obstacle is faults.Obstacle.DISK_FULL:
        return DiskFull(
            "The daemon's disk, or the one with its temporary files, is full. Free some space."
        )
    if obstacle in (faults.Obstacle.CANNOT_OPEN, faults.Obstacle.NO_DESCRIPTOR):
        return DaemonBusy(
            "The daemon cannot open a table file or a temporary file. If it is out of file "
            "descriptors, close some connections or raise its limit (ulimit -n), and try again."
        )
    if obstacle is faults.Obstacle.NO_MEMORY:
        return DaemonBusy(
            "The daemon has no memory or no thread for the statement. Work on less at once, or "
            "raise its limits, and try again."
        )
    return None

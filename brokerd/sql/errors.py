"""Errors in SQL Server's form. Each says whether it ends the statement, the batch or more."""

from enum import Enum, auto

from brokerd.sql.values import units
from brokerd_protocol import errors

UNSUPPORTED = 60200
TOO_LARGE = 60201
FATAL = 20  # the least severity that ends the session

_LONGEST_MESSAGE = 4000  # as much as ERROR_MESSAGE() holds
#: The daemon is short of a resource. Neither the statement nor its message is to blame.
_SHORTAGES = (errors.DiskFull.number, errors.DaemonBusy.number)


class Ends(Enum):
    NOTHING = auto()  # RAISERROR, which even XACT_ABORT lets pass
    STATEMENT = auto()
    SCOPE = auto()  # a compile error: it ends its batch or procedure, whose TRY cannot catch it
    BATCH = auto()
    TRANSACTION = auto()  # the transaction is rolled back, and the batch ends


class SqlError(Exception):
    def __init__(
        self,
        number: int,
        message: str,
        ends: Ends = Ends.STATEMENT,
        *,
        severity: int = 16,
        state: int = 1,
        line: int = 0,
    ) -> None:
        if len(message) > _LONGEST_MESSAGE:  # a message may quote a huge value
            message = message[: _LONGEST_MESSAGE - 3] + "..."
        message = units.together(message)
        super().__init__(message)
        self.number, self.message, self.ends = number, message, ends
        self.severity, self.state, self.line = severity, state, line
        self.procedure: str | None = None
        self.frame: object = None  # the frame that raised it, set once its effect is decided
        self.batch_line = 0  # the line in the outermost batch that led to the error

    def __reduce__(self) -> tuple[object, ...]:
        return SqlError, (self.number, self.message), vars(self)

    def rethrown(self) -> "SqlError":
        """The copy that THROW without arguments raises."""
        again = SqlError(self.number, self.message, Ends.BATCH, line=self.line)
        again.severity, again.state, again.procedure = self.severity, self.state, self.procedure
        return again

    @property
    def is_shortage(self) -> bool:
        return self.number in _SHORTAGES and self.ends is Ends.TRANSACTION


class Interrupted(Exception):
    """The batch was cancelled. No CATCH block sees this."""


def invalid(number: int, message: str, line: int = 0) -> SqlError:
    return SqlError(number, message, Ends.SCOPE, line=line)


def bad_syntax(number: int, message: str, line: int) -> SqlError:
    return SqlError(number, message, Ends.SCOPE, severity=15, line=line)


def unsupported(what: str, line: int = 0, instead: str = "") -> SqlError:
    return invalid(UNSUPPORTED, f"brokerd does not support {what}. {instead}".strip(), line)


def bad_value(number: int, message: str) -> SqlError:
    return SqlError(number, message, Ends.TRANSACTION)


def too_deep(line: int = 0) -> SqlError:
    return bad_syntax(191, "Some part of the statement is nested too deeply. Break it up.", line)


def too_large(what: str, limit: int) -> SqlError:
    return SqlError(TOO_LARGE, f"{what} is over the limit of {limit >> 20} MiB.", Ends.BATCH)


def from_broker(error: errors.BrokerError) -> SqlError:
    if isinstance(error, errors.Deadlock):
        return SqlError(error.number, str(error), Ends.TRANSACTION, severity=13)
    if error.number in _SHORTAGES or isinstance(error, errors.InternalError):
        # Or else a procedure could commit its RECEIVE without the write that was refused.
        return SqlError(error.number, str(error), Ends.TRANSACTION, severity=17)
    ends = Ends.BATCH if isinstance(error, errors.QueueDisabled) else Ends.STATEMENT
    return SqlError(error.number, str(error), ends)


def unknown_object(name: object) -> SqlError:
    return invalid(208, f"Invalid object name '{name}'.")


def name_taken(name: str) -> SqlError:
    return SqlError(2714, f"There is already an object named '{name}' in the database.")

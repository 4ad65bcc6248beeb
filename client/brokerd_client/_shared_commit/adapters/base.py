"""What a shared commit needs of a SQL library.

Each method returns steps, so one adapter serves a library's blocking and async connections alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import lru_cache

from brokerd_client._transport.steps import Steps
from brokerd_protocol.errors import SharingError

Rows = list[list[str]]
Errors = tuple[type[Exception], ...]

#: At SERIALIZABLE, a read of the markers would conflict with every transaction that adds one.
READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
#: This keeps the server's connection, which a pooler would hand to the next in line after COMMIT.
COMMIT_AND_CHAIN = "COMMIT AND CHAIN"


class Undo(Exception):
    """Given to a library's block, to make it roll back."""


class Adapter(ABC):
    """One connection, for the length of one shared transaction."""

    def __init__(self, dialect: str, key: object, errors: Errors, is_async: bool = False) -> None:
        #: What the library raises. Any other exception, such as a signal's, is never swallowed.
        self.errors = errors
        self.dialect = dialect  # "postgresql", "sqlite", or the library's name for another database
        self.key = key  # stands for the connection in weak collections; None if nothing can
        self.is_async = is_async

    @abstractmethod
    def is_busy(self) -> bool:
        """Whether someone else has a transaction open on the connection."""

    def is_streaming(self) -> bool:
        """Whether COPY or a streamed result has the connection, so that nothing else can run."""
        return False

    def is_in_native_savepoint(self) -> bool:
        """Whether the user has a savepoint open through the library."""
        return False

    def can_end(self) -> bool:
        """False inside a nested block, COPY or stream, which the user must leave first."""
        return True

    def is_pooled(self, backend: int) -> bool:
        """Whether a pooler stands between the connection and the server process with this id."""
        return False

    @abstractmethod
    def run(self, statement: str) -> Steps[Rows]:
        """Run a statement in the shared transaction."""

    def run_constant(self, statement: str) -> Steps[Rows]:
        """As `run`, for a statement that every transaction uses, which the driver may prepare."""
        return self.run(statement)

    @abstractmethod
    def run_alone(self, *statements: str) -> Steps[Rows]:
        """Run and commit statements, without commit hooks. Returns the last one's rows."""

    @abstractmethod
    def begin(self) -> Steps[None]: ...

    def enter_savepoint(self) -> Steps[None]:
        yield from self.run("SAVEPOINT brokerd")

    def leave_savepoint(self, undo: bool) -> Steps[None]:
        if undo:
            yield from self.run("ROLLBACK TO SAVEPOINT brokerd")
        yield from self.run("RELEASE SAVEPOINT brokerd")

    def flush(self) -> Steps[None]:
        """Write the changes that an ORM still holds in memory."""
        yield from ()

    def before_commit(self) -> Steps[None]:
        """Do all that the library does before a commit, so that only the commit itself is left."""
        yield from ()

    @abstractmethod
    def commit(self, query: str, is_pooled: bool) -> Steps[Rows]:
        """Commit, holding the hooks back, and run the query in a new transaction.

        The query must not wait for a pool: transactions that wait for our groups may fill it.
        """

    def recover(self) -> Steps[None]:
        """After `commit` raised or proved nothing: end what it left open, for `run_alone`.

        The commit may have happened, so an ORM keeps its objects for `after_commit` or `rollback`.
        """
        return self.rollback()

    def after_commit(self) -> Steps[None]:
        """Run the hooks that were held back."""
        yield from ()

    @abstractmethod
    def rollback(self) -> Steps[None]: ...

    def _run_all(self, *statements: str) -> Steps[Rows]:
        rows: Rows = []
        for statement in statements:
            rows = yield from self.run(statement)
        return rows

    def _isolation(self) -> list[str]:
        return [READ_COMMITTED] if self.dialect == "postgresql" else []


def as_text(rows: Iterable[Sequence[object]]) -> Rows:
    """Text comes as bytes from a SQL_ASCII database, and under sqlite3's `text_factory=bytes`."""
    return [[_as_text(value) for value in row] for row in rows]


def _as_text(value: object) -> str:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="surrogateescape")
    return "" if value is None else str(value)


def libraries_of(connection: object) -> frozenset[str]:
    kind: type = type(connection)
    return _libraries_of(kind)


@lru_cache(64)
def _libraries_of(kind: type) -> frozenset[str]:
    return frozenset(base.__module__.partition(".")[0] for base in kind.__mro__)


def sqlstate(error: BaseException) -> str | None:
    """PostgreSQL's code for the error. Django and SQLAlchemy give the driver's as the cause."""
    for one in (error, error.__cause__):
        if code := getattr(one, "sqlstate", None) or getattr(one, "pgcode", None):
            return str(code)
    return None


def require(library: str, owner: object, *members: str) -> None:
    """Check, before the block begins, for the undocumented members that an adapter will use."""
    for member in members:
        if not hasattr(owner, member):
            raise SharingError(
                f"This version of {library} cannot share a commit: it lacks {member}. Upgrade "
                f"brokerd, or use the {library} that docs/sharing.md names."
            )


def refuse_autocommit(driver: object) -> None:
    if getattr(driver, "autocommit", None) is True:
        raise SharingError(
            "The SQL driver is in autocommit mode, where its commit() does nothing. Connect "
            'without autocommit=True and without isolation_level="AUTOCOMMIT".'
        )


def closed() -> SharingError:
    return SharingError("The SQL connection was closed before its commit.")

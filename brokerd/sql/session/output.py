"""What a session tells its user: the output of statements, and changes of its own state."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from brokerd.sql.compile.expr import Traits
from brokerd.sql.errors import SqlError
from brokerd.sql.values.types import Type
from brokerd.tables.rows import Row

Columns = Sequence[tuple[str, Type]]


class OutputSink:
    """Where a session's output goes. A sink that is full may make the session wait."""

    #: Whether it takes a long result in parts, which then need not fit in memory.
    streams = False

    async def rows(
        self, columns: Columns, rows: Sequence[Row], traits: Sequence[Traits] = ()
    ) -> None:
        """A result. `traits` has one item for each column, if anything is known of them."""

    async def more_rows(self, rows: Sequence[Row]) -> None:
        """The next part of the last result. The query's thread waits for this."""
        raise NotImplementedError

    async def count(self, verb: str, rows: int) -> None:
        """How many rows a statement returned or changed."""

    async def say(self, kind: str, content: Any) -> None:
        """A "print", a "notice" or an "error"."""

    async def inform(self, message: SqlError, is_urgent: bool) -> None:
        """A RAISERROR that is too mild to be an error."""
        await self.say("print", message.message)


class Observer:
    """Hears of what a driver keeps track of."""

    def note_begin(self) -> None:
        """A transaction has begun that outlasts its statement."""

    def note_end(self, is_committed: bool) -> None:
        """That transaction has ended."""

    def note_database(self) -> None:
        """The batch itself has run USE."""

    def note_return(self, status: int | None) -> None:
        """An EXEC in the batch itself has returned."""


class NotificationRequest(NamedTuple):
    """A driver's wish to hear when the results of a request's queries change."""

    message: str
    options: str
    timeout: int | None  # seconds


class Link(NamedTuple):
    """How a driver is connected, for the views."""

    address: str
    port: int
    local_address: str
    local_port: int
    is_encrypted: bool
    version: int
    packet_size: int
    interface: str
    process_id: int

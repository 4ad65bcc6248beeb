"""One running batch, procedure, trigger or function."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from brokerd.engine.state.entries import Database
from brokerd.sql.errors import TOO_LARGE, Ends, SqlError
from brokerd.sql.syntax.statements import Exit, Layout, Program
from brokerd.sql.syntax.tree import Variable
from brokerd.sql.values import bodies, casts, jobs
from brokerd.sql.values.types import Type
from brokerd.tables.connection import MAX_HELD

if TYPE_CHECKING:
    from brokerd.sql.catalog import Stored
    from brokerd.sql.session.session import SqlSession
    from brokerd.sql.session.storage import MemoryTable
    from brokerd.sql.statements.cursors import Cursor

#: Where to go after a statement: to a label, out of a loop or a module, or with None to the next.
Jump = str | Exit | None
Step = Callable[["Frame"], Awaitable[Jump]]


_HANDLE = 64  # bytes for each thing that is held, here and in SQLite
_PART = 50_000  # handles that are written without letting go of the GIL


class Plan(NamedTuple):
    """A compiled statement. Sessions share it for as long as what it assumes still holds."""

    step: Step
    stamp: object  # identifies the database and the definitions that it was compiled against
    temporary: list[tuple[str, Layout]]  # the temporary tables that it uses
    clears_error: bool
    touches_data: bool  # so that it begins an implicit transaction


class Frame:
    def __init__(
        self,
        session: SqlSession,
        program: Program,
        variables: dict[str, Any],
        module: Stored | None = None,
    ) -> None:
        self.session, self.program, self.module = session, program, module
        self.home: Database | None = None  # the database that it runs in, if not its caller's
        self.line = 0
        self.variables = variables  # a variable that is missing here is NULL
        self.tables: dict[str, MemoryTable] = {}  # table variables, `inserted` and `deleted`
        self.has_temporary = False  # it has created a temporary table
        self.cursors: dict[str, Cursor] = {}
        self.all_columns: Collection[str] = ()  # the columns of a trigger's table
        self.updated_columns: Collection[str] = ()
        self.result: Any = None
        self.severity = 0  # the highest severity among its errors
        self.has_ended_early = False  # a compile error ended it
        self.identity: int | None = None
        self.tries = 0
        self.inputs: dict[str, Any] = {}
        self.operands: dict[object, Any] = {}  # values that an expression is using several times
        self.row: Sequence[Any] = ()
        self.held: list[Any] = []

    def assign(self, variable: Variable, value: Any, kind: Type) -> None:
        wanted = variable.type
        if kind is not wanted:
            value = casts.convert(value, kind, wanted)
        self.variables[variable.name] = self.narrow(value) if wanted.is_narrow else value

    async def assign_any(self, variable: Variable, value: Any, kind: Type) -> None:
        """As `assign`, for a value that may be large."""
        if jobs.size((value,)) >= jobs.SMALL:
            value, kind = await self.session.work.convert(value, kind, variable.type), variable.type
            self.session.memory.grow(len(value) if isinstance(value, str | bytes) else 0)
        self.assign(variable, value, kind)

    def narrow(self, text: str | None) -> str | None:
        """Returns text bound for a varchar, with a notice if SQL Server would alter it."""
        if not bodies.fits_code_page(text):
            self.session.notice(
                "A varchar keeps text outside Windows-1252 here, where SQL Server would put '?'. "
                "Use nvarchar and N'...'."
            )
        return text

    def hold(self, things: Sequence[Any], size: int) -> str:
        """Keep rows or nodes until the query ends, and return their places in `held` as JSON."""
        start = len(self.held)
        if start + len(things) > MAX_HELD:
            said = (
                f"A query takes at most {MAX_HELD:,} rows in all from STRING_SPLIT, OPENJSON, "
                "nodes() and APPLY. Work on a part of the input in each statement."
            )
            raise SqlError(TOO_LARGE, said, Ends.BATCH)
        self.session.memory.keep(size + _HANDLE * len(things))
        self.held += things
        stop = len(self.held)
        parts = (range(at, min(at + _PART, stop)) for at in range(start, stop, _PART))
        return f"[{','.join([str(list(part))[1:-1] for part in parts])}]"

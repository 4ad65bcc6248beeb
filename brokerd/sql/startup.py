"""T-SQL as the daemon offers it: to clients' transactions, and as queues' readers."""

from functools import lru_cache
from pathlib import Path

from brokerd.engine.state.transaction import Transaction
from brokerd.runtime.executor import Executor
from brokerd.runtime.session import Participant
from brokerd.sql.client_session import ClientSqlSession
from brokerd.sql.compile import aggregates
from brokerd.sql.compile.binder import LAZY
from brokerd.sql.errors import unsupported
from brokerd.sql.interpreter.builtins import BUILTINS
from brokerd.sql.interpreter.resolver import Resolver
from brokerd.sql.session.service import SqlService
from brokerd.sql.statements import (  # noqa: F401
    conversations,
    cursors,
    execute,
    selects,
    updates,
)
from brokerd.sql.syntax import parser
from brokerd.sql.syntax.statements import Program
from brokerd.sql.values.functions import FUNCTIONS
from brokerd.sql.values.types import Type
from brokerd.tables.files import TableFiles
from brokerd_protocol import operations as ops

_KNOWN_FUNCTIONS = {*FUNCTIONS, *BUILTINS, *LAZY, *aggregates.NAMES}


def parse(text: str, variables: tuple[tuple[str, Type], ...] = ()) -> Program:
    """An unknown function is refused now, not when its statement is reached."""
    program = parser.parse(text, dict(variables))
    for name, line in program.calls:
        if name not in _KNOWN_FUNCTIONS:
            raise unsupported(f"the function {name}", line)
    return program


def start(executor: Executor, directory: Path) -> SqlService:
    """Settles what a crash left in doubt. Call the host's `stop` before the runtime's."""
    service = SqlService(executor, TableFiles(directory), lru_cache(maxsize=256)(parse), Resolver)
    executor.runtime.step(service.recover)
    return service


async def join(service: SqlService, tx: Transaction, op: ops.Tsql) -> Participant:
    """A transaction's first batch gives it a T-SQL session, which runs that and the later ones."""
    return ClientSqlSession(service, tx, op)

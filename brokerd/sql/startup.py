"""How the daemon starts T-SQL, and how a client's transaction gets a session."""

from pathlib import Path

from brokerd.engine.state.transaction import Transaction
from brokerd.runtime.executor import Executor
from brokerd.runtime.runner import Participant
from brokerd.sql.client_session import ClientSqlSession
from brokerd.sql.interpreter.interpreter import parse_uncached
from brokerd.sql.interpreter.resolver import describe_view
from brokerd.sql.session.programs import ProgramCache
from brokerd.sql.session.service import SqlService
from brokerd.sql.statements.compilers import make_plan
from brokerd.tables.files import TableFiles
from brokerd_protocol import operations as ops


def start(executor: Executor, directory: Path, max_memory: int) -> SqlService:
    """Settles the commits that a crash left in doubt. Stop the service before the runtime."""
    parse = ProgramCache(parse_uncached).parse
    service = SqlService(
        executor, TableFiles(directory), parse, make_plan, describe_view, max_memory
    )
    executor.runtime.step(service.recover)
    return service


async def join(service: SqlService, tx: Transaction, op: ops.Tsql) -> Participant:
    """A transaction's first batch gives it a T-SQL session, which runs that and the later ones."""
    return ClientSqlSession(service, tx, op)

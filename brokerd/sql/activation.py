"""Activation of stored procedures: they read their queues from within the daemon."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from brokerd.engine.state.monitors import ActivatedReader
from brokerd.engine.state.transaction import Transaction
from brokerd.sql.errors import Interrupted, SqlError
from brokerd.sql.interpreter import calls, interpreter
from brokerd.sql.session import failures
from brokerd.sql.session.service import SqlService
from brokerd.sql.session.session import Columns, SqlSession
from brokerd.sql.syntax import parser
from brokerd.tables.connection import Row

log = logging.getLogger("brokerd")


class _Log:
    """Results are dropped. What is printed, and errors, go to the daemon's log."""

    def __init__(self, reader: ActivatedReader) -> None:
        self._name = f"{reader.program} on {reader.queue}"
        self.last_error: SqlError | None = None

    async def rows(self, columns: Columns, rows: Sequence[Row]) -> None:
        pass

    async def say(self, kind: str, content: Any) -> None:
        if isinstance(content, SqlError):
            self.last_error = content
            where = f"error {content.number}, line {content.line}"
            log.warning("%s: %s: %r", self._name, where, content.message)
        elif kind != "count":
            log.info("%s: %r", self._name, content)


class ProcedureLauncher:
    def __init__(self, service: SqlService) -> None:
        self._service = service

    def handles(self, reader: ActivatedReader) -> bool:
        return reader.queue.activation_user is not None

    async def run(self, reader: ActivatedReader) -> str | None:
        service, output = self._service, _Log(reader)
        session = SqlSession(
            service, Transaction(reader.queue.database), output, shares_client_tx=False
        )
        session.application, reader.process = "brokerd activation", session.spid
        session.reader = reader
        service.sessions[session] = lambda error: session.end(str(error))
        task = service.spawn(self._read(session, reader, output))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            service.runtime.step(session.end, None)
            await asyncio.wait([task])
            raise

    async def _read(self, session: SqlSession, reader: ActivatedReader, output: _Log) -> str | None:
        failure: str | None = None
        try:
            failure = await self._call(session, reader, output)
        except Interrupted:
            failure = "was stopped"
        except SqlError as error:
            failure = f"could not start: {error}"
        except failures.EXPECTED as error:
            failure = f"failed: {failures.as_sql_error(error)}".removesuffix(".")
        finally:
            session.runtime.step(session.end, f"The activated procedure {failure or 'failed'}.")
            await session.close()
        return failure

    async def _call(self, session: SqlSession, reader: ActivatedReader, output: _Log) -> str | None:
        user_id, name = reader.queue.activation_user or 0, parser.parse_name(reader.program)
        stored = name and session.catalog(session.database).find(name)
        if not stored or stored.kind != "PROCEDURE":
            return "does not exist"
        user = session.settings.user = session.login = calls.user_with_id(session, user_id)
        session.tx.login = user
        if (user is None or user.is_admin) and stored.owner:
            return "was not created by an admin, so it cannot run as one"
        await interpreter.run_batch(session, f"EXEC {reader.program}", {})
        if session.tran.count:
            return "left a transaction open (error 8415)"
        error = output.last_error
        # If the queue is disabled, the error comes from that and is not this reader's failure.
        if error is None or not (session.error and reader.queue.enabled):
            return None
        return f"ended with error {error.number}: {error}".removesuffix(".")

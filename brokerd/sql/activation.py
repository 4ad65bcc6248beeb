"""Procedures that the daemon runs by itself: to read their queues, and when it starts."""

import asyncio
import logging
from functools import partial
from typing import Any

from brokerd.engine.state.monitors import ActivatedReader
from brokerd.engine.state.transaction import Transaction
from brokerd.sql.errors import Interrupted, SqlError
from brokerd.sql.interpreter import calls, interpreter
from brokerd.sql.session import failures
from brokerd.sql.session.output import OutputSink
from brokerd.sql.session.service import SqlService
from brokerd.sql.session.session import SqlSession
from brokerd.sql.syntax import parser
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.tree import Name
from brokerd_protocol.errors import BrokerError

log = logging.getLogger("brokerd")


class _Log(OutputSink):
    """Results are dropped. What is printed, and errors, go to the daemon's log."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.last_error: SqlError | None = None

    async def say(self, kind: str, content: Any) -> None:
        if isinstance(content, SqlError):
            self.last_error = content
            where = f"error {content.number}, line {content.line}"
            log.warning("%s: %s: %r", self._name, where, content.message)
        else:
            log.info("%s: %r", self._name, content)


def run_startup_procedures(service: SqlService) -> None:
    """Each runs as the admin in a session of its own, so one may run for as long as the daemon."""
    for stored in service.catalog(service.master.id).of_kind("PROCEDURE"):
        if stored.is_startup:
            output = _Log(f"The start-up procedure {stored.name!r}")
            session = SqlSession(
                service, Transaction(service.master), output, shares_client_tx=False
            )
            session.application = "brokerd start-up"
            service.sessions[session] = partial(_stop, session)
            service.spawn(_run_alone(session, Name(stored.name, stored.schema)))


def _stop(session: SqlSession, error: BrokerError) -> None:
    session.end(None)


async def _run_alone(session: SqlSession, name: Name) -> None:
    try:
        await interpreter.run_batch(
            session, st.Program(st.Block([st.Execute(name, [])]), {}, []), {}
        )
    except Interrupted:
        pass
    except failures.EXPECTED as error:
        await session.output.say("error", failures.as_sql_error(error))
    finally:
        session.runtime.step(session.end, "The start-up procedure left its transaction open.")
        await session.close()


class ProcedureLauncher:
    def __init__(self, service: SqlService) -> None:
        self._service = service

    def handles(self, reader: ActivatedReader) -> bool:
        return reader.queue.activation_user is not None

    async def run(self, reader: ActivatedReader) -> str | None:
        service, output = self._service, _Log(f"{reader.program} on {reader.queue}")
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

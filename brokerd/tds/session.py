"""Carries out a driver's requests in a T-SQL session."""

import asyncio
from collections.abc import AsyncIterator
from functools import lru_cache
from itertools import islice
from typing import Any

from brokerd.runtime.executor import internal_error
from brokerd.sql.errors import FATAL, Interrupted, SqlError, too_large, unsupported
from brokerd.sql.interpreter import interpreter, resolver
from brokerd.sql.session import failures
from brokerd.sql.session.session import SqlSession
from brokerd.sql.syntax import parser, tree
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.settings import SERIALIZABLE
from brokerd.sql.values import types
from brokerd.sql.values.types import Type
from brokerd.tables.connection import Stopped
from brokerd.tds.response import Response
from brokerd.tds.wire import packets, requests, tokens
from brokerd.tds.wire.packets import Message
from brokerd.tds.wire.reader import BadPacket, Reader
from brokerd.tds.wire.requests import Call, Step, Verb

_READ_ON_LOOP = 64 * 1024  # bytes of a request; a longer one is read on a thread
_CALLS_AT_ONCE = 64
_CACHED_ARGUMENTS = 64
_STATUS = "@status"
#: For each argument: its name, its type, and whether it is output and whether DEFAULT.
_Shape = tuple[tuple[str, Type, bool, bool], ...]


class DriverSession:
    def __init__(self, session: SqlSession, response: Response, version: int) -> None:
        self._session, self._response, self._version = session, response, version

    async def serve(self, message: Message, refusal: SqlError | None) -> None:
        """Answer one request, all but its last token. Raises BadPacket if it is malformed."""
        session, response, tran = self._session, self._response, self._session.tran
        response.is_call = message.kind == packets.RPC
        try:
            if message.status & (packets.RESET | packets.RESET_BUT_TRANSACTION):
                await self._reset(keeps_transaction=not message.status & packets.RESET)
            if refusal is not None:
                raise refusal
            await self._dispatch(message)
        except (Interrupted, Stopped):
            if not session.is_ended and (session.settings.xact_abort or tran.is_doomed):
                tran.roll_back(None)
        except BadPacket:
            raise
        except failures.EXPECTED as error:
            response.fail(failures.as_sql_error(error))
            if response.is_call:
                response.end_call(has_failed=True)
        except Exception:
            session.has_fatal_error, fault = True, internal_error()
            response.fail(SqlError(fault.number, str(fault), severity=FATAL))
        session.notification = None

    async def _dispatch(self, message: Message) -> None:
        session = self._session
        if message.kind == packets.BULK_LOAD:
            raise unsupported("bulk load", instead="Use INSERT.")
        if message.kind not in (packets.BATCH, packets.RPC, packets.TRANSACTION_MANAGER):
            raise BadPacket("a client that has logged in sent a login")
        assert message.content is not None
        r = Reader(message.content)
        session.notification = requests.read_headers(r, self._version)
        if message.kind == packets.BATCH:
            if len(r.data) - r.at > 2 * interpreter.LONGEST_TEXT:
                raise too_large("The batch", interpreter.LONGEST_TEXT)
            await interpreter.run_batch(session, requests.read_batch(r), {})
        elif message.kind == packets.RPC:
            async for call in self._calls(r):
                await self._call(call)
                if session.has_fatal_error:
                    return
        else:
            for step in requests.read_steps(r):
                await self._transact(step)

    async def _reset(self, keeps_transaction: bool) -> None:
        session = self._session
        before, home = session.database, session.database_named(session.home.name)
        if home is None:
            session.has_fatal_error = True
            said = f'Cannot open database "{session.home.name}" requested by the login.'
            raise SqlError(4060, said, severity=FATAL)
        session.reset(home, keeps_transaction)
        await session.tran.await_remainder()
        self._response.add(tokens.change(tokens.Change.RESET, b"", b""))
        if home is not before:
            self._response.tell_database()

    async def _calls(self, r: Reader) -> AsyncIterator[Call]:
        calls = requests.read_calls(r, self._version)
        if len(r.data) <= _READ_ON_LOOP:
            for call in calls:
                yield call
            return

        def read_some(found: list[Call]) -> None:
            for call in islice(calls, _CALLS_AT_ONCE):
                found.append(call)

        while not r.is_done:
            found, refusal = list[Call](), None
            try:
                await asyncio.to_thread(read_some, found)
            except SqlError as error:  # the calls before it still run
                refusal = error
            for call in found:
                yield call
            if refusal is not None:
                raise refusal

    async def _call(self, call: Call) -> None:
        session, response = self._session, self._response
        session.check()
        name = _procedure_named(call.procedure)
        if name.name.lower() == "sp_reset_connection":
            await self._reset(keeps_transaction=False)
            response.add(tokens.return_status(0))
            response.end_call(has_failed=False)
            return
        given: dict[str, tuple[Any, Type]] = {}
        for place, (_, value, kind, _, _) in enumerate(call.arguments):
            if kind is types.XML:
                value = await session.work.convert(value, types.NVARCHAR, kind)
            given[f"@{place}"] = value, kind
        returns = await self._returns(name)
        shape = tuple([(one[0], *one[2:]) for one in call.arguments])
        make = _cached_program if len(shape) <= _CACHED_ARGUMENTS else _program
        frame = await interpreter.run_batch(session, make(name, shape, returns), given)
        has_returned = frame is not None and _STATUS in frame.variables
        if frame is not None and has_returned:
            status = frame.variables[_STATUS]
            if returns is None:
                response.add(tokens.return_status(status or 0))
            else:
                response.add(tokens.return_value(self._version, 0, "", status, returns, True))
            for place, (label, _, kind, is_output, _) in enumerate(call.arguments):
                if is_output:
                    value = frame.variables[f"@{place}"]
                    response.add(tokens.return_value(self._version, place, label, value, kind))
        response.end_call(has_failed=not has_returned)
        await response.keep_pace()

    async def _returns(self, name: tree.Name) -> Type | None:
        """The type of the result, if what is called is a function."""
        if name.name.startswith(("sp_", "#")):
            return None
        _, stored = resolver.find(self._session, name)
        if stored is None or stored.kind != "FUNCTION":
            return None
        await interpreter.load(self._session, stored)
        return stored.module.returns

    async def _transact(self, step: Step) -> None:
        session = self._session
        if step.isolation > SERIALIZABLE:
            raise unsupported("the isolation level SNAPSHOT", instead="Use READ COMMITTED.")
        session.settings.isolation = step.isolation or session.settings.isolation
        if step.verb is Verb.BEGIN:  # which, unlike the statement, is never doubled implicitly
            session.tran.begin(step.name[:32] or None)
        else:
            named = (
                {"@name": (step.name, types.SYSNAME)} if step.name or step.verb is Verb.SAVE else {}
            )
            await interpreter.run_batch(session, f"{step.verb.name} TRAN {''.join(named)}", named)


@lru_cache(maxsize=256)
def _procedure_named(text: str) -> tree.Name:
    name = parser.parse_name(text.removesuffix(";1"))
    if name is None:
        raise SqlError(2812, f"Could not find stored procedure '{text[:400]}'.")
    return name


def _program(name: tree.Name, shape: _Shape, returns: Type | None) -> st.Program:
    """The EXEC that a call stands for. Its arguments are in the variables @0, @1 and so on."""
    arguments = []
    for place, (label, kind, is_output, is_default) in enumerate(shape):
        variable = tree.Variable(f"@{place}", kind)
        value = tree.Default() if is_default and not is_output else variable
        arguments.append(
            st.Argument("@" + label.lower().lstrip("@") if label else None, value, is_output)
        )
    call = st.Execute(name, arguments, tree.Variable(_STATUS, returns or types.INT))
    return st.Program(st.Block([call]), {}, [])


_cached_program = lru_cache(maxsize=256)(_program)

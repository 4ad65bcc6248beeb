"""The T-SQL session of a client's transaction, which returns its output in pages.

For `tx.tsql` the session works within that transaction. For a script, the transaction only
keeps the session alive, and the script begins and ends transactions of its own.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from brokerd.engine.state.transaction import Transaction
from brokerd.runtime.executor import internal_error
from brokerd.sql.compile.expr import Traits
from brokerd.sql.errors import Interrupted, SqlError
from brokerd.sql.interpreter import interpreter
from brokerd.sql.session import failures
from brokerd.sql.session.output import Columns, OutputSink
from brokerd.sql.session.service import SqlService
from brokerd.sql.session.session import SqlSession
from brokerd.sql.session.transaction import RollbackPoint
from brokerd.sql.syntax import parser
from brokerd.sql.values import bodies, casts, dates, types, variants
from brokerd.sql.values.types import Type
from brokerd.tables.rows import Row, check_width
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

_PAGE = 512 * 1024
_ROWS_PER_TURN = 64
_LONGEST_SILENCE = 0.2  # seconds between a script's pages, so that its client can cancel


class ClientSqlSession(OutputSink):
    def __init__(self, service: SqlService, client_tx: Transaction, op: ops.Tsql) -> None:
        self._service, self._client_tx, self._is_script = service, client_tx, op.script
        tx = client_tx
        if op.script:
            tx = Transaction(tx.database, tx.client, login=tx.login)
        session = self._session = SqlSession(service, tx, self, shares_client_tx=not op.script)
        session.application = "brokerd sql" if op.script else "brokerd client"
        session.host_name = client_tx.client.address.rpartition(":")[0] if client_tx.client else ""
        assert client_tx.owner is not None
        service.sessions[session] = client_tx.owner.kill
        self._task: asyncio.Task[None] | None = None
        self._output: list[dict[str, Any]] = []
        self._size = 0
        self.is_committing = False
        self._page_is_due, self._has_room = asyncio.Event(), asyncio.Event()
        self._failure: errors.BrokerError | None = None
        self._marks: list[RollbackPoint] = []  # one for each of the client's savepoints

    # What the runtime's Runner calls

    @property
    def tx(self) -> Transaction:
        return self._session.tx

    @property
    def holds_locks(self) -> bool:
        return bool(self._session.tx.locks)

    @property
    def is_lost(self) -> bool:
        return self._session.is_lost

    @property
    def must_commit(self) -> bool:
        return not self._is_script and self._session.tran.file is not None

    @property
    def is_busy(self) -> bool:
        return self._task is not None

    async def commit(self, op: ops.Commit) -> None:
        self._task = self._service.spawn(self._commit(op))
        await asyncio.shield(self._task)
        self._task = None
        if self._failure is not None:
            raise self._failure

    def left_savepoint(self, is_undone: bool) -> None:
        if len(self._marks) > len(self._client_tx.savepoints):
            mark = self._marks.pop()
            try:
                if is_undone:
                    self._session.tran.return_tables_to(mark)
            except failures.EXPECTED:  # no exception may escape a step of the runtime
                self._session.is_lost = self._session.tran.is_doomed = True

    def end(self, failure: str | None) -> None:
        self._service.sessions[self._session] = lambda error: None
        self._session.end(failure)
        self._has_room.set()
        self._service.spawn(self._close(self._task))

    async def request(self, op: ops.Tsql) -> dict[str, Any]:
        if op.script != self._is_script or (op.text is None) == (self._task is None):
            raise errors.InvalidArgument("Read one batch's output to its end before the next.")
        if op.text is not None and self._session.has_fatal_error:
            raise errors.TransactionClosed("An error of severity 20 or more ended the session.")
        if op.text is not None:
            self._session.creates_databases = op.create_databases
            self._failure = None
            self._task = self._service.spawn(
                self._run(op.text, _read_variables(op.variables or {}))
            )
        if op.cancel:
            self._session.interrupt()
            self._has_room.set()
        timer = self._is_script and self._service.runtime.loop.call_later(
            _LONGEST_SILENCE, self._page_is_due.set
        )
        await self._page_is_due.wait()
        if timer:
            timer.cancel()
        output, self._output, self._size = self._output, [], 0
        self._page_is_due.clear()
        self._has_room.set()
        if self._task is not None and self._task.done():
            self._task = None
            if self._failure is not None:
                raise self._failure
        session = self._session
        state = {"database": session.database.name, "transactions": session.tran.count}
        return {"output": output, "more": self._task is not None, **state}

    # The SqlSession's output

    async def rows(
        self, columns: Columns, rows: Sequence[Row], traits: Sequence[Traits] = ()
    ) -> None:
        size = check_width([name for name, _ in columns])
        await self._add({"columns": [[name, kind.name] for name, kind in columns]}, size)
        writers = [_writer(kind) for _, kind in columns]
        page, size = [], 0
        for number, row in enumerate(rows, 1):
            page.append(
                [None if v is None else write(v) for write, v in zip(writers, row, strict=True)]
            )
            size += check_width(row)
            if not number % _ROWS_PER_TURN:
                await self._session.turns.give_way()
            if size >= _PAGE or number == len(rows):
                await self._add({"rows": page}, size)
                page, size = [], 0

    async def count(self, verb: str, rows: int) -> None:
        await self.say("count", rows)

    async def say(self, kind: str, content: Any) -> None:
        if not isinstance(content, SqlError):
            line = self._session.frames[0].line if self._session.frames else 1
            await self._add({kind: content, "line": line}, 64 + len(str(content)))
        elif self._is_script:
            await self._add({"error": _error_item(content)}, 4096)
        else:
            where = f"{content.procedure}, line" if content.procedure else "Line"
            self._failure = errors.from_wire(content.number, f"{where} {content.line}: {content}")
            raise interpreter.EndOfBatch

    async def _add(self, item: dict[str, Any], size: int) -> None:
        self._output.append(item)
        self._size += size
        if self._size >= _PAGE and not self._session.is_interrupted:
            self._page_is_due.set()
            self._has_room.clear()
            await self._has_room.wait()
        if "error" not in item:
            self._session.check()

    async def _run(self, text: str, variables: dict[str, tuple[Any, Type]]) -> None:
        assert self._task is not None
        self._task.add_done_callback(lambda _: self._page_is_due.set())
        try:
            await self._run_batch(text, variables)
        except Exception as error:
            self._lose(error)
        self._session.reset_for_next_batch()

    async def _run_batch(self, text: str, variables: dict[str, tuple[Any, Type]]) -> None:
        session, tran = self._session, self._session.tran
        try:
            if self._is_script:
                await interpreter.run_batch(session, text, variables)
            else:
                await self._run_within(text, variables)
        except Interrupted:
            if not session.is_ended:
                if session.settings.xact_abort or tran.is_doomed or not self._is_script:
                    tran.roll_back(None)
                self._output.append({"cancelled": True})

    def _lose(self, error: Exception) -> None:
        """Have the client's transaction end. A fault of the store has already ended the daemon."""
        self._session.is_lost = True
        if isinstance(error, (*failures.EXPECTED, Interrupted)):
            failure = failures.as_sql_error(error)
            self._failure = errors.from_wire(failure.number, failure.message)
        else:
            self._failure = internal_error()

    async def _run_within(self, text: str, variables: dict[str, tuple[Any, Type]]) -> None:
        """Run a batch within the client's transaction. If the batch fails, it is undone."""
        session, tran = self._session, self._session.tran
        while len(self._marks) < len(self._client_tx.savepoints):
            self._marks.append(tran.mark())
        mark = tran.mark()
        await interpreter.run_batch(session, text, variables)
        session.check()
        if self._failure is None and (tran.is_doomed or tran.count != 1):
            said = "cannot be committed" if tran.is_doomed else "has a BEGIN without a COMMIT"
            self._failure = errors.from_wire(
                3998 if tran.is_doomed else 266, f"The transaction {said}."
            )
        session.is_lost |= tran.is_doomed
        if self._failure is None:
            tran.savepoints.clear()
            tran.keep(mark)
        elif not session.is_lost:
            tran.return_to(mark)
            tran.count = 1

    async def _commit(self, op: ops.Commit) -> None:
        self._failure = None
        try:
            await self._session.tran.commit(op)
        except Exception as error:
            self._lose(error)

    async def _close(self, task: asyncio.Task[None] | None) -> None:
        if task is not None:
            await asyncio.wait([task])
        await self._session.close()


def _error_item(error: SqlError) -> dict[str, object]:
    """The keys are part of the wire format."""
    return {
        "number": error.number,
        "message": error.message,
        "severity": error.severity,
        "state": error.state,
        "line": error.line,
        "procedure": error.procedure,
        "batch_line": error.batch_line,
    }


def _writer(kind: Type) -> casts.Converter:
    """Converts a value to what msgpack carries. The client reads it by the column's type."""
    if kind.family == "variant":
        return _write_variant
    if kind.family == "time":
        return lambda value: dates.write(value, kind, 121)
    return bodies.raw if kind.family == "binary" else casts.same


def _write_variant(variant: str) -> Any:
    value, kind = variants.unpack(variant)
    return _writer(kind)(value)


def _read_variables(given: dict[str, Any]) -> dict[str, tuple[Any, Type]]:
    """Each variable comes as a type's name and a value, which may be written as text."""
    found = {}
    forms = {str: types.NVARCHAR, bytes: types.VARBINARY, int: types.BIGINT, float: types.FLOAT}
    for name, pair in given.items():
        with suppress(SqlError, KeyError, TypeError, ValueError):
            declared, value = pair
            kind = types.NULL if value is None else parser.parse_type(declared)
            if value is not None:
                if isinstance(value, float):
                    casts.float_check(value)
                value = casts.converter(forms[type(value)], kind, True)(value)
                if kind.family == "integer":
                    casts.integer_check(kind)(value)
            found["@" + name.lower()] = value, kind
            continue
        raise errors.InvalidArgument(f"The value of {name[:128]!r} does not fit a T-SQL type.")
    return found

"""Turns what a session does into tokens, and sends them as they add up."""

import struct
from collections.abc import Awaitable, Sequence
from typing import Any, Protocol

from brokerd.sql.compile.expr import Traits
from brokerd.sql.errors import SqlError, invalid
from brokerd.sql.session.output import Columns, Observer, OutputSink
from brokerd.sql.session.session import SqlSession
from brokerd.tables.rows import Row
from brokerd.tds.wire import tokens
from brokerd.tds.wire.packets import Packer
from brokerd.tds.wire.reader import TDS_72
from brokerd.tds.wire.tokens import COMMANDS, DONE, DONE_PROCEDURE, DONE_WITHIN, Change

_HELD = 64 * 1024  # bytes that wait for more before they are sent
_AT_ONCE = 256 * 1024
_ROWS_PER_TURN = 64
_NOTICE = 60202
#: A DONE token's kind, status, command and count.
_Done = tuple[int, int, int, int]


class Socket(Protocol):
    def send(self, data: bytes) -> None:
        """The bytes leave once all that has happened so far is on disk."""

    def room(self) -> Awaitable[None]:
        """Returns once what was sent has left, or the request is to stop."""


class Response(OutputSink, Observer):
    """A statement's DONE is held back, since only the last of a message says that none follows."""

    streams = True
    session: SqlSession

    def __init__(self, socket: Socket, version: int, packet_size: int) -> None:
        self._socket, self._version = socket, version
        self.packer = Packer()
        self.packer.size = packet_size
        self.is_call = False  # the request is of procedure calls, which `end_call` ends
        self._done: _Done | None = None
        self._result: tokens.Result | None = None
        self._is_in_result = False
        self._transactions = 0
        self._database = ""

    def add(self, token: bytes) -> None:
        if self._done is not None:
            (kind, status, *rest), self._done = self._done, None
            self.packer.content += tokens.done(self._version, kind, status | tokens.MORE, *rest)
        self._is_in_result = False
        self.packer.content += token

    def end_call(self, has_failed: bool) -> None:
        """An error that ended the procedure leaves its mark on the procedure's own DONE."""
        status = self._done[1] & tokens.HAS_ERROR if has_failed and self._done else 0
        self._done = None if status else self._done
        self._end(DONE_PROCEDURE, status, "EXECUTE")

    async def finish(self) -> None:
        """End the message."""
        kind, *rest = self._done or (DONE, 0, 0, 0)
        self._done = None
        self.add(tokens.done(self._version, DONE if kind == DONE_WITHIN else kind, *rest))
        if len(self.packer.content) > _HELD:
            await self._drain()
        self._socket.send(self.packer.everything(ends_message=True))

    def acknowledge_attention(self) -> None:
        """It is a message of its own, without which some drivers wait for ever."""
        self.add(tokens.done(self._version, DONE, tokens.ATTENTION))
        self._socket.send(self.packer.everything(ends_message=True))

    def fail(self, error: SqlError) -> None:
        self.add(tokens.message(self._version, error))
        self._end(self._statement_done, tokens.HAS_ERROR)

    # The session's output

    async def rows(
        self, columns: Columns, rows: Sequence[Row], traits: Sequence[Traits] = ()
    ) -> None:
        if len(columns) > tokens.MOST_COLUMNS:
            raise invalid(
                1056, f"A driver takes at most {tokens.MOST_COLUMNS:,} columns in a result."
            )
        if self._result is None or self._result.columns is not columns:  # a plan keeps its columns
            self._result = tokens.Result(self._version, columns, traits)
        self.add(self._result.metadata)
        if self.session.settings.no_browsetable:
            self.add(self._result.origins())
        self._end(self._statement_done, 0, "SELECT")
        self._is_in_result = True
        await self.more_rows(rows)

    async def more_rows(self, rows: Sequence[Row]) -> None:
        assert self._result is not None
        session, content, write = self.session, self.packer.content, self._result.row
        for number, row in enumerate(rows, 1):
            try:
                content += write(row)
            except (struct.error, OverflowError, TypeError):
                raise SqlError(
                    8115, "A value of the result does not fit its column's type."
                ) from None
            if len(content) > _HELD:
                await self.keep_pace()
            if not number % _ROWS_PER_TURN:
                await session.turns.give_way()
        await self.keep_pace()

    async def count(self, verb: str, rows: int) -> None:
        """A result's count goes in the DONE that ends it."""
        if self._is_in_result:
            self._done = None
        self._end(self._statement_done, tokens.HAS_COUNT, verb, rows)
        await self.keep_pace()

    async def say(self, kind: str, content: Any) -> None:
        if isinstance(content, SqlError):
            self.fail(content)
        else:
            self._tell(SqlError(_NOTICE if kind == "notice" else 0, "", severity=0), content)
        await self.keep_pace()

    async def inform(self, message: SqlError, is_urgent: bool) -> None:
        self._tell(message, message.message)
        if is_urgent or len(self.packer.content) > _HELD:
            self._socket.send(self.packer.everything(ends_message=False))
            await self._socket.room()
            self.session.check()

    # The session's state

    def note_begin(self) -> None:
        self._transactions += 1
        self._note_transaction(Change.BEGIN, self._descriptor, b"")

    def note_end(self, is_committed: bool) -> None:
        self._note_transaction(
            Change.COMMIT if is_committed else Change.ROLLBACK, b"", self._descriptor
        )

    def note_database(self) -> None:
        self.tell_database()
        self._tell(
            SqlError(5701, "", severity=0), f"Changed database context to '{self._database}'."
        )

    def tell_database(self) -> None:
        before, self._database = self._database, self.session.database.name
        self.add(tokens.change(Change.DATABASE, self._database, before))

    def note_return(self, status: int | None) -> None:
        if not self.is_call:
            self.add(tokens.return_status(status or 0))
            self._end(DONE_PROCEDURE, 0, "EXECUTE")

    @property
    def _descriptor(self) -> bytes:
        return (self.session.spid << 32 | self._transactions % 2**32).to_bytes(8, "little")

    @property
    def _statement_done(self) -> int:
        return DONE_WITHIN if self.is_call or len(self.session.frames) > 1 else DONE

    def _note_transaction(self, what: Change, new: bytes, old: bytes) -> None:
        if self._version >= TDS_72:
            self.add(tokens.change(what, new, old))

    def _tell(self, about: SqlError, text: str) -> None:
        if self.session.frames:
            frame = self.session.frames[-1]
            about.line, about.procedure = frame.line, frame.module.name if frame.module else None
        self.add(tokens.message(self._version, about, text))

    def _end(self, kind: int, status: int, verb: str = "", count: int = 0) -> None:
        self.add(b"")
        self._done = kind, status, COMMANDS.get(verb, 0), count

    async def keep_pace(self) -> None:
        """Send what has added up, and wait until the driver has room for more."""
        if len(self.packer.content) > _HELD:
            await self._drain()
            self.session.check()

    async def _drain(self) -> None:
        while len(self.packer.content) > _HELD:
            self._socket.send(self.packer.full_packets(_AT_ONCE))
            await self._socket.room()

"""Runs statements: compiles each when it is first reached, and decides what an error ends."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from brokerd.sql import errors
from brokerd.sql.catalog import Stored
from brokerd.sql.compile import aggregates
from brokerd.sql.compile.binder import LAZY
from brokerd.sql.errors import Ends, Interrupted, SqlError
from brokerd.sql.interpreter.builtins import BUILTINS
from brokerd.sql.session import failures, stack
from brokerd.sql.session.frame import Frame, Jump, Plan
from brokerd.sql.session.session import SqlSession
from brokerd.sql.syntax import lexer, parser
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.lexer import Progress
from brokerd.sql.values.functions import FUNCTIONS
from brokerd.sql.values.types import Type
from brokerd.tables import connection

T = TypeVar("T")

_KNOWN_FUNCTIONS = {*FUNCTIONS, *BUILTINS, *LAZY, *aggregates.NAMES}


_DEEP_STACK = 300  # Python frames. One module's nested statements may add as many again.
_PER_TOKEN = 400  # bytes, with its part of the tree
_CACHED_TEXT = 16 * 1024
LONGEST_TEXT = 4 * 1024 * 1024


class EndOfBatch(Exception):
    """An error, which has been reported, ends the batch."""


class EndOfScope(Exception):
    """An error, which has been reported, ends the batch or the module that it is in."""


async def run(frame: Frame, statement: st.Statement) -> Jump:
    session = frame.session
    if perf_counter() > session.yield_at:  # which spares most statements a coroutine
        await session.yield_if_due()
    frame.line = statement.line or frame.line
    memory = session.memory
    working = memory.working
    try:
        plan: Plan | None = statement.plan
        service = session.service
        settings, tran = session.settings, session.tran
        mode = settings.fmtonly, settings.noexec
        stamp = service, service.generation, settings.database, tran.catalog, mode
        if plan is None or plan.stamp != stamp or (plan.temporary and not _fits(plan, session)):
            plan = statement.plan = await session.work.run(
                partial(service.make_plan, frame, statement, stamp)
            )
        if settings.implicit_transactions and plan.touches_data and not tran.count:
            _begin_implicitly(session)
        jump = await plan.step(frame)
        if plan.clears_error:
            session.error = 0
        if session.has_notices and not session.in_function:
            await session.say_notices()
        return jump
    except connection.Stopped:
        raise Interrupted from None
    except failures.EXPECTED as failure:
        if session.in_function:
            raise  # the statement that called the function fails instead
        await fail(frame, failures.as_sql_error(failure), statement.line)
        return None
    finally:
        memory.working = working


def _begin_implicitly(session: SqlSession) -> None:
    if not session.in_function:
        session.tran.begin()


async def fail(frame: Frame, error: SqlError, line: int) -> None:
    """Returns if the next statement should run. A CATCH block gets the error as an exception."""
    session, tran = frame.session, frame.session.tran
    if error.frame is not None:  # it was dealt with here before, and is bound for a CATCH
        raise error
    error.frame, error.batch_line = frame, session.frames[0].line
    if not error.line:
        error.line = line
    error.procedure = error.procedure or (frame.module.name if frame.module else None)
    session.error, session.row_count = error.number, 0
    tran.met_shortage |= error.is_shortage and tran.count > 0
    frame.severity = max(frame.severity, error.severity)
    is_strict = session.settings.xact_abort or session.triggers > 0
    session.has_fatal_error |= (is_fatal := error.severity >= errors.FATAL)
    if not is_fatal and session.tries > (frame.tries if error.ends is Ends.SCOPE else 0):
        tran.is_doomed |= tran.count > 0 and (is_strict or error.ends is Ends.TRANSACTION)
        raise error
    ends = Ends.TRANSACTION if is_strict and error.ends is not Ends.NOTHING else error.ends
    if ends is Ends.TRANSACTION:
        tran.roll_back(f"Error {error.number}: {error.message}")
    await session.output.say("error", error)
    if ends in (Ends.TRANSACTION, Ends.BATCH):
        raise EndOfBatch
    if ends is Ends.SCOPE:
        raise EndOfScope


async def atomically(
    frame: Frame, action: Callable[[], Awaitable[T]], can_fail_late: bool = True
) -> T:
    """Make all of a statement's changes or none, and commit them if no transaction is open."""
    session, tran = frame.session, frame.session.tran
    if session.in_function:
        return await action()
    is_alone, epoch = not tran.count, tran.epoch
    intents = len(session.tx.intents)
    mark = tran.mark() if can_fail_late and not is_alone else None
    tran.count += is_alone
    try:
        result = await action()
        if is_alone and tran.epoch == epoch:
            await commit(session)
    except Exception as error:
        if tran.epoch == epoch and not session.is_ended:
            if is_alone:
                _roll_back_alone(session, error)
            elif mark is not None:
                tran.return_to(mark)
            else:  # a rule checks the transaction's size after it has added its intent
                tran.return_intents_to(intents)
        raise
    if mark is not None and tran.epoch == epoch:
        tran.keep(mark)
    return result


def _roll_back_alone(session: SqlSession, error: Exception) -> None:
    if isinstance(error, Interrupted):
        session.tran.roll_back(None)
    else:
        cause = failures.as_sql_error(error)
        session.tran.met_shortage = cause.is_shortage
        session.tran.roll_back(cause.message)


async def commit(session: SqlSession) -> None:
    for warning in await session.tran.commit() or ():
        await session.output.say("notice", warning)


async def in_frame(frame: Frame) -> None:
    """Run a frame's program, and then drop the temporary tables that a module created."""
    session = frame.session
    if len(session.frames) > 32:
        raise SqlError(217, "Maximum nesting level exceeded (limit 32).", Ends.TRANSACTION)
    session.frames.append(frame)
    try:
        running = run(frame, frame.program.body)
        if stack.stack_is_deeper_than(_DEEP_STACK) and not session.in_function:
            jump = await session.service.spawn(running)  # a new task has an empty stack
        else:
            jump = await running
        if isinstance(jump, str):  # a label that no enclosing block has
            await fail(frame, errors.unsupported("GOTO into a block"), frame.line)
    finally:
        session.frames.pop()
        if session.frames and frame.has_temporary:
            size = sum(table.size for table in session.temporary if table.owner is frame)
            session.temporary = [table for table in session.temporary if table.owner is not frame]
            if session.tran.undo_size:  # which still refers to their rows
                session.tran.on_rollback(lambda: None, size)


async def run_batch(
    session: SqlSession, text: str | st.Program, given: Mapping[str, tuple[Any, Type]]
) -> Frame | None:
    """Errors go to the session's output. Only Interrupted is raised.

    Returns the batch's frame, if it ran to its end.
    """
    session.notices.clear()
    session.turns.share.begin_batch()
    session.last_batch_at, finished = session.engine.now, None
    try:
        try:
            variables = {name: kind for name, (_, kind) in given.items()}
            program = await parse(session, text, variables) if isinstance(text, str) else text
        except connection.Stopped:
            raise Interrupted from None
        except failures.EXPECTED as failure:
            error = failures.as_sql_error(failure)
            error.batch_line = error.line
            await session.output.say("error", error)
            return None
        frame = Frame(session, program, {name: value for name, (value, _) in given.items()})
        await in_frame(frame)
        finished = frame
    except (EndOfBatch, EndOfScope):
        pass
    finally:
        session.memory.working = 0
    if session.tran.is_doomed and not session.shares_client_tx:
        session.tran.roll_back("The transaction could not be committed.")
        said = "An uncommittable transaction was open at the end of the batch, and was rolled back."
        await session.output.say("error", SqlError(3998, said, line=1))
    return finished


async def parse(session: SqlSession, text: str, variables: Mapping[str, Type]) -> st.Program:
    if len(text) > LONGEST_TEXT:
        raise errors.too_large("The batch", LONGEST_TEXT)
    if not session.settings.quoted_identifier and '"' in text:
        work, quoted = session.work, text
        text = await work.run(lambda: lexer.with_quoted_strings(quoted, lambda count: work.check()))
    declared = tuple(variables.items())
    if len(text) <= _CACHED_TEXT:
        return session.service.parse(text, declared)

    def note_tokens(count: int) -> None:
        session.memory.keep(count * _PER_TOKEN)
        session.work.check()

    return await session.work.on_thread(lambda: parse_uncached(text, declared, note_tokens))


async def load(session: SqlSession, stored: Stored) -> None:
    """Parse a long module off the event loop, before its first use does so on it."""
    if len(stored.text) > _CACHED_TEXT and not stored.is_parsed:
        await session.work.on_thread(lambda: stored.parse(lambda count: session.work.check()))


def parse_uncached(
    text: str, variables: tuple[tuple[str, Type], ...], progress: Progress | None = None
) -> st.Program:
    """An unknown function is refused now, not when its statement is reached."""
    program = parser.parse(text, dict(variables), progress)
    for name, line in program.calls:
        if name not in _KNOWN_FUNCTIONS:
            raise errors.unsupported(f"the function {name}", line)
    return program


def _fits(plan: Plan, session: SqlSession) -> bool:
    return all(
        (table := session.temporary_table(name)) is not None and table.layout == layout
        for name, layout in plan.temporary
    )

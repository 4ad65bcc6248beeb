"""Entering a procedure, function or trigger, and who may use an object."""

from collections.abc import Sequence
from typing import Any

from brokerd.engine.state.entries import Database
from brokerd.engine.state.users import User
from brokerd.sql.catalog import Stored
from brokerd.sql.errors import SqlError, too_large, unsupported
from brokerd.sql.interpreter import interpreter
from brokerd.sql.interpreter.interpreter import EndOfScope
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.session import SqlSession
from brokerd.sql.syntax import parser
from brokerd.sql.syntax import statements as st
from brokerd.sql.views import security

_LONGEST_PARAMETERS = 1024 * 1024


def user_with_id(session: SqlSession, user_id: int) -> User | None:
    user = session.engine.catalog.get(User, user_id)
    if user_id and user is None:
        raise SqlError(15517, "The user to execute as no longer exists.")
    return user


def permit(frame: Frame, database: Database, stored: Stored, permission: str) -> None:
    """A module may use the objects of its own database, as in an unbroken chain of owners."""
    user = frame.session.settings.user
    if user is None or user.is_admin:
        return
    frame.session.find_database(database.name)
    is_chained = frame.module is not None and frame.home is database
    if is_chained or security.is_permitted(frame.session, database, stored, permission):
        return
    raise SqlError(
        229,
        f"The {permission} permission was denied on the object '{stored.name}', database "
        f"'{database.name}', schema '{stored.schema}'.",
        severity=14,
    )


def module_frame(
    session: SqlSession, database: Database, stored: Stored, variables: dict[str, Any]
) -> Frame:
    frame = Frame(session, stored.module.program, variables, stored)
    frame.home = database
    return frame


async def enter(frame: Frame) -> None:
    """Run a frame in its own database, as its own user, and with settings that end with it."""
    session, stored = frame.session, frame.module
    outer, impersonated = session.settings, session.impersonated
    inner = outer.copy()
    inner.database = frame.home or outer.database
    if stored is not None and stored.runs_as is not None:
        inner.user = user_with_id(session, stored.runs_as)
    session.settings, session.impersonated = inner, []
    try:
        await interpreter.in_frame(frame)
    except EndOfScope:
        frame.result, frame.has_ended_early = None, True
    finally:
        session.settings, session.impersonated = outer, impersonated


async def parse_text(frame: Frame, text: str, parameters: list[st.Parameter]) -> st.Program:
    try:
        return await interpreter.parse(frame.session, text, {p.name: p.type for p in parameters})
    except SqlError as error:  # the fault is the text's, so its caller can catch it and go on
        raise SqlError(error.number, error.message, severity=error.severity) from None


async def parse_long_parameters(frame: Frame, text: str) -> list[st.Parameter]:
    work = frame.session.work
    if len(text) > _LONGEST_PARAMETERS:
        raise too_large("The list of parameters", _LONGEST_PARAMETERS)
    return await work.run(lambda: parser.parse_parameters(text, lambda count: work.check()))


def function(caller: Frame, database: Database, stored: Stored, values: Sequence[Any]) -> Any:
    """Run a user-defined function. SQLite calls this, so it must finish without awaiting."""
    session = caller.session
    permit(caller, database, stored, "SELECT" if stored.module.returns_rows else "EXECUTE")
    if stored.module.program.tables and any(frame.module is stored for frame in session.frames):
        raise unsupported("recursion in a function that has table variables")
    if stored.module.skips_nulls and None in values:
        return None
    names = [parameter.name for parameter in stored.module.parameters]
    frame = module_frame(session, database, stored, dict(zip(names, values, strict=True)))
    counts, running = (session.row_count, session.error), enter(frame)
    try:
        running.send(None)
    except StopIteration:
        if (name := stored.module.result_table) is not None:
            return list(frame.tables[name].rows.values()) if name in frame.tables else []
        return frame.result
    finally:
        running.close()
        session.row_count, session.error = counts
    raise unsupported("waiting within a function")

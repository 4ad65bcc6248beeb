"""What statements do under FMTONLY, which only describes results, and under NOEXEC."""

from collections.abc import Callable

from brokerd.sql.errors import SqlError
from brokerd.sql.interpreter.interpreter import run
from brokerd.sql.interpreter.resolver import Resolver
from brokerd.sql.session.frame import Frame, Step
from brokerd.sql.syntax import statements as st

_UNKNOWN_OBJECT = 208
_ALWAYS_RUN = (st.Block, st.SetOption)
_ENTERED = (st.Execute, st.ExecuteText, st.Use)
_WITH_RESULTS = (st.Read, st.Receive, st.Insert, st.Change, st.Merge)


def compile_preview(
    names: Resolver, statement: st.Statement, compile_really: Callable[[], Step]
) -> Step:
    describes = not names.session.settings.noexec
    if isinstance(statement, _ALWAYS_RUN) or (describes and isinstance(statement, _ENTERED)):
        return compile_really()
    if isinstance(statement, _WITH_RESULTS):
        try:
            compile_really()
        except SqlError as error:
            if describes or error.number != _UNKNOWN_OBJECT:  # which may yet be created
                raise
    shapes, parts = (names.results, _parts(statement)) if describes else ([], [])

    async def step(frame: Frame) -> None:
        for columns, traits in shapes:
            await frame.session.output.rows(columns, [], traits)
        for part in parts:
            await run(frame, part)

    return step


def _parts(statement: st.Statement) -> list[st.Statement]:
    """No condition is tested, so every branch is described."""
    match statement:
        case st.If(branches, otherwise):
            return [body for _, body in branches] + ([] if otherwise is None else [otherwise])
        case st.While(body=body) | st.Try(body=body):
            return [body]
    return []

"""What statements do under FMTONLY, which only describes results, and under NOEXEC."""

from collections.abc import Callable

from brokerd.sql.interpreter.interpreter import run
from brokerd.sql.interpreter.resolver import Resolver
from brokerd.sql.session.frame import Frame, Step
from brokerd.sql.syntax import statements as st

_ALWAYS_RUN = (st.Block, st.SetOption)
_ENTERED = (st.Execute, st.ExecuteText, st.Use)
_WITH_RESULTS = (st.Read, st.Receive, st.Insert, st.Change, st.Merge)


def compile_preview(
    names: Resolver, statement: st.Statement, compile_really: Callable[[], Step]
) -> Step:
    describes = not names.session.settings.noexec
    if isinstance(statement, _ALWAYS_RUN) or (describes and isinstance(statement, _ENTERED)):
        return compile_really()
    if describes and isinstance(statement, _WITH_RESULTS):
        compile_really()
    shapes, parts = names.results, _parts(statement) if describes else []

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

"""EXEC: of a procedure, of a system procedure, of text, or of a prepared statement."""

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from brokerd.engine.state.entries import Database
from brokerd.sql.errors import Ends, SqlError, unsupported
from brokerd.sql.interpreter import calls, interpreter, resolver
from brokerd.sql.interpreter.resolver import Resolver
from brokerd.sql.session.frame import Frame, Step
from brokerd.sql.statements import catalog_procedures, describing, system_procedures
from brokerd.sql.syntax import parser, tree
from brokerd.sql.syntax import statements as st
from brokerd.sql.values import jobs
from brokerd.sql.values.types import INT, NVARCHAR, Type

#: An argument as it was written, with its value and type. DEFAULT has no type.
_Given = tuple[st.Argument, Any, Type | None]
_Status = tree.Variable | None
_PER_PREPARED = 256  # bytes, besides its texts
_CACHED_PARAMETERS = 2048  # characters
_VERSION_SUFFIX = re.compile(r"_(90|100|170)(?=_managed$|$)")
#: These only read, so FMTONLY lets them run.
_READING = catalog_procedures.PROCEDURES | describing.PROCEDURES
_SYSTEM = _READING | system_procedures.PROCEDURES
_EMPTY = st.Program(st.Block([]), {}, [])
_parse_parameters = lru_cache(maxsize=256)(parser.parse_parameters)


def _system_name(name: str) -> str:
    """Drivers ask for a version of a procedure. Most have one that serves for all."""
    newest = _VERSION_SUFFIX.sub("_100", name)
    return newest if newest in _SYSTEM else _VERSION_SUFFIX.sub("", name)


def compile_execute(names: Resolver, statement: st.Execute) -> Step:
    target = statement.procedure
    named = names.value(target, NVARCHAR) if isinstance(target, tree.Variable) else None
    values = [
        None if isinstance(argument.value, tree.Default) else names.value(argument.value)
        for argument in statement.arguments
    ]

    async def step(frame: Frame) -> None:
        text: Any = await named(frame) if named else target
        name = text if isinstance(text, tree.Name) else parser.parse_name(text or "")
        given: list[_Given] = []
        for argument, value in zip(statement.arguments, values, strict=True):
            given.append((argument, value and await value(frame), value.type if value else None))
            frame.session.memory.keep(jobs.size(given[-1]))
        if name is None:
            raise SqlError(2812, f"Could not find stored procedure '{text or ''}'.")
        await _execute(frame, name, given, statement.status)

    return step


async def _execute(frame: Frame, name: tree.Name, given: list[_Given], status: _Status) -> None:
    session, key = frame.session, name.name.lower()
    if (temporary := session.procedures.get(key)) is not None:
        await interpreter.load(session, temporary)
        callee = Frame(session, temporary.module.program, {}, temporary)
        await _call(frame, callee, temporary.name, temporary.module.parameters, given, status)
        return
    database, stored = resolver.find(session, name, frame.module)
    if stored is not None and stored.kind in ("PROCEDURE", "FUNCTION"):
        calls.permit(frame, database, stored, "EXECUTE")
        await interpreter.load(session, stored)
        if stored.module.returns_rows:
            raise SqlError(2809, f"'{stored.name}' is a table-valued function. SELECT from it.")
        callee = calls.module_frame(session, database, stored, {})
        await _call(frame, callee, stored.name, stored.module.parameters, given, status)
    elif (dynamic := _DYNAMIC.get(key)) is not None:
        if len(given) < dynamic[0]:
            raise SqlError(201, f"Procedure or function '{key}' has too few arguments.")
        await dynamic[1](frame, database, given, status)
    elif (system := _SYSTEM.get(key := _system_name(key))) is not None:
        if session.settings.fmtonly and key not in _READING:
            return
        callee = Frame(session, _EMPTY, {})
        callee.home, callee.line = database, frame.line
        parameters = _parse_parameters(system.parameters)
        await _call(frame, callee, key, parameters, given, status, partial(_run_system, system))
    elif key == "sp_tablecollations":  # with which SqlBulkCopy begins
        raise unsupported("bulk load", instead="Use INSERT.")
    elif key.startswith("sp_cursor"):
        cure = "Ask the driver for a forward-only, read-only result, or one that it keeps itself."
        raise unsupported(f"a driver's server cursors ({key})", instead=cure)
    else:
        cure = " brokerd does not have this system procedure." * key.startswith(("sp_", "xp_"))
        raise SqlError(2812, f"Could not find stored procedure '{name}'.{cure}")


async def _run_system(system: system_procedures.Procedure, callee: Frame) -> None:
    session, outer = callee.session, callee.session.settings
    session.settings, session.error = outer.copy(), 0
    session.settings.database = callee.home or outer.database
    session.frames.append(callee)
    try:
        callee.result = await system.run(callee, *callee.variables.values())
    finally:
        session.frames.pop()
        session.settings = outer


def compile_execute_text(names: Resolver, statement: st.ExecuteText) -> Step:
    parts = [names.value(part, NVARCHAR) for part in statement.parts]

    async def step(frame: Frame) -> None:
        text = ""
        for part in parts:
            text += await part(frame) or ""
            if len(text) > interpreter.LONGEST_TEXT:
                break
        await calls.enter(Frame(frame.session, await calls.parse_text(frame, text, []), {}))
        if len(frame.session.frames) == 1:
            frame.session.observer.note_return(None)

    return step


def _texts(given: Sequence[_Given]) -> list[str]:
    texts = ["" if value is None else value for _, value, _ in given]
    if any(value is not None and kind and kind.family != "text" for _, value, kind in given):
        raise SqlError(214, "The procedure expects its statement and its parameters as nvarchar.")
    return texts


async def _parse(frame: Frame, text: str, declared: str) -> tuple[st.Program, list[st.Parameter]]:
    if len(declared) <= _CACHED_PARAMETERS:
        parameters = _parse_parameters(declared)
    else:
        parameters = await calls.parse_long_parameters(frame, declared)
    return await calls.parse_text(frame, text, parameters), parameters


async def _run_text(
    frame: Frame, database: Database, texts: Sequence[str], given: list[_Given], status: _Status
) -> None:
    program, parameters = await _parse(frame, texts[0], texts[1] if texts[1:] else "")
    callee = Frame(frame.session, program, {})
    callee.home = database
    await _call(frame, callee, "sp_executesql", parameters, given, status)


async def _execute_sql(
    frame: Frame, database: Database, given: list[_Given], status: _Status
) -> None:
    await _run_text(frame, database, _texts(given[:2]), given[2:], status)


async def _keep(frame: Frame, given: list[_Given]) -> tuple[str, str]:
    """Prepare a statement. The arguments are its handle, its parameters and its text."""
    session, (declared, text) = frame.session, _texts(given[1:3])
    await _parse(frame, text, declared)
    session.keep_text(len(text) + len(declared) + _PER_PREPARED)
    session.last_handle += 1
    session.prepared[session.last_handle] = text, declared
    if isinstance(variable := given[0][0].value, tree.Variable):
        frame.assign(variable, session.last_handle, INT)
    return text, declared


async def _prepare(frame: Frame, database: Database, given: list[_Given], status: _Status) -> None:
    """With the option 1, a lone query is also described."""
    program, _ = await _parse(frame, *await _keep(frame, given))
    statements = program.body.statements
    if given[3:] and given[3][1] == 1 and [type(one) for one in statements] == [st.Read]:
        await describing.preview(frame, program, frame.session.output)
    _succeed(frame, status)


async def _prepare_and_run(
    frame: Frame, database: Database, given: list[_Given], status: _Status
) -> None:
    await _run_text(frame, database, await _keep(frame, given), given[3:], status)


async def _run_prepared(
    frame: Frame, database: Database, given: list[_Given], status: _Status
) -> None:
    await _run_text(frame, database, _prepared(frame, given[0][1]), given[1:], status)


async def _unprepare(
    frame: Frame, database: Database, given: list[_Given], status: _Status
) -> None:
    """A pool's reset may have dropped the statement, which drivers do not expect to hear."""
    if (texts := frame.session.prepared.pop(given[0][1], None)) is not None:
        frame.session.keep_text(-sum(map(len, texts)) - _PER_PREPARED)
    _succeed(frame, status)


def _prepared(frame: Frame, handle: Any) -> tuple[str, str]:
    if (texts := frame.session.prepared.get(handle)) is None:
        raise SqlError(8179, f"Could not find prepared statement with handle {str(handle)[:20]}.")
    return texts


def _succeed(frame: Frame, status: _Status) -> None:
    frame.session.error = 0
    if status is not None:
        frame.assign(status, 0, INT)


#: The procedures whose later arguments belong to a text, each with how many it needs itself.
_DYNAMIC = {
    "sp_executesql": (1, _execute_sql),
    "sp_prepare": (3, _prepare),
    "sp_prepexec": (3, _prepare_and_run),
    "sp_execute": (1, _run_prepared),
    "sp_unprepare": (1, _unprepare),
}


async def _bind(
    frame: Frame, callee: Frame, name: str, parameters: list[st.Parameter], given: list[_Given]
) -> list[tuple[tree.Variable, st.Parameter]]:
    """Set the callee's parameters, in their order. Returns where its outputs go."""
    by_name = {parameter.name: parameter for parameter in parameters}
    outputs = []
    for position, (argument, value, kind) in enumerate(given):
        if argument.name is None and position and given[position - 1][0].name is not None:
            raise SqlError(119, "After '@name = value', each argument needs its name.", severity=15)
        if argument.name is None and position >= len(parameters):
            raise SqlError(8144, f"Procedure or function {name} has too many arguments specified.")
        parameter = by_name.get(argument.name or parameters[position].name)
        if parameter is None:
            raise SqlError(8145, f"{argument.name} is not a parameter for procedure {name}.")
        if parameter.name in callee.variables:
            raise SqlError(8143, f"Parameter '{parameter.name}' was supplied multiple times.")
        if argument.is_output and not parameter.is_output:
            raise SqlError(8162, f"The parameter '{parameter.name}' was not declared as OUTPUT.")
        if kind is not None:
            await callee.assign_any(tree.Variable(parameter.name, parameter.type), value, kind)
        if argument.is_output and isinstance(argument.value, tree.Variable):
            outputs.append((argument.value, parameter))
    for parameter in parameters if len(callee.variables) < len(parameters) else ():
        if parameter.name in callee.variables:
            continue
        if parameter.default is None:
            said = f"expects parameter '{parameter.name}', which was not supplied."
            if name == "sp_executesql":
                raise SqlError(8178, f"The parameterized query {said}")
            raise SqlError(201, f"Procedure or function '{name}' {said}")
        default = Resolver(frame).value(parameter.default, parameter.type)
        callee.variables[parameter.name] = await default(frame)
    callee.variables = {name: callee.variables[name] for name in by_name}
    return outputs


async def _call(
    frame: Frame,
    callee: Frame,
    name: str,
    parameters: list[st.Parameter],
    given: list[_Given],
    status: _Status,
    enter: Callable[[Frame], Awaitable[None]] = calls.enter,
) -> None:
    session, tran = frame.session, frame.session.tran
    outputs, before = await _bind(frame, callee, name, parameters, given), tran.count
    await enter(callee)
    result, kind = callee.result or (callee.severity and 10 - callee.severity), INT
    if callee.module is None:
        result = session.error if callee.result is None else callee.result
    elif (returns := callee.module.module.returns) is not None:
        result, kind = callee.result, returns
    if not callee.has_ended_early:
        for variable, parameter in outputs:
            await frame.assign_any(variable, callee.variables[parameter.name], parameter.type)
    if status is not None and not (callee.has_ended_early and kind is INT and callee.module):
        frame.assign(status, result, kind)
    if len(session.frames) == 1:
        session.observer.note_return(result if kind is INT else None)
    if tran.count != before and not session.settings.implicit_transactions:
        raise SqlError(
            266,
            "Transaction count after EXECUTE indicates a mismatching number of BEGIN and COMMIT "
            f"statements. Previous count = {before}, current count = {tran.count}.",
            Ends.NOTHING,
        )

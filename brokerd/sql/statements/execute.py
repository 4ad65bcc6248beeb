"""EXEC: of a procedure, of a system procedure, or of text."""

from typing import Any

from brokerd.engine.state.entries import Database
from brokerd.sql.errors import Ends, SqlError
from brokerd.sql.interpreter import calls, interpreter, resolver
from brokerd.sql.interpreter.resolver import Resolver
from brokerd.sql.session.frame import Frame, Step
from brokerd.sql.syntax import definitions, parser, tree
from brokerd.sql.syntax import statements as st
from brokerd.sql.values import jobs
from brokerd.sql.values.types import INT, NVARCHAR, Type

#: An argument as it was written, with its value and type. DEFAULT has no type.
_Given = tuple[st.Argument, Any, Type | None]


_ROLE_PROCEDURES = {"sp_addrolemember": False, "sp_droprolemember": True}


#: Those that do nothing here, each with its notice, if that matters.
_IDLE_PROCEDURES = {
    "sp_changedbowner": definitions.NO_OWNERS,
    **{
        f"sp_{verb}extendedproperty": "has no effect: brokerd keeps no extended properties."
        for verb in ("add", "update", "drop")
    },
    **dict.fromkeys(("sp_recompile", "sp_refreshview", "sp_delete_database_backuphistory"), ""),
}


def compile_execute(names: Resolver, statement: st.Execute) -> Step:
    target = statement.procedure
    named = names.value(target, NVARCHAR) if isinstance(target, tree.Variable) else None
    values = [
        None if isinstance(argument.value, tree.Default) else names.value(argument.value)
        for argument in statement.arguments
    ]

    async def step(frame: Frame) -> None:
        session = frame.session
        text: Any = await named(frame) if named else target
        name = text if isinstance(text, tree.Name) else parser.parse_name(text or "")
        given: list[_Given] = []
        for argument, value in zip(statement.arguments, values, strict=True):
            given.append((argument, value and await value(frame), value.type if value else None))
            session.memory.keep(jobs.size(given[-1]))
        database, stored = resolver.find(session, name, frame.module) if name else (None, None)
        if database is not None and stored is not None and stored.kind in ("PROCEDURE", "FUNCTION"):
            calls.permit(frame, database, stored, "EXECUTE")
            await interpreter.load(session, stored)
            callee = calls.module_frame(session, database, stored, {})
            await _call(
                frame, callee, stored.name, stored.module.parameters, given, statement.status
            )
        elif name is not None and name.name.lower() == "sp_executesql" and given:
            await _execute_sql(frame, database, given, statement.status)
        elif name is not None and name.name.lower() in _ROLE_PROCEDURES and len(given) == 2:
            role, user = (str(value) for _, value, _ in given)
            grant = st.Grant(
                _ROLE_PROCEDURES[name.name.lower()], [role.upper()], None, None, [user]
            )
            grant.line = statement.line
            await interpreter.run(frame, grant)
            if statement.status is not None:
                frame.assign(statement.status, int(session.error != 0), INT)
        elif name is not None and name.name.lower() in _IDLE_PROCEDURES:
            if said := _IDLE_PROCEDURES[name.name.lower()]:
                await session.output.say("notice", f"{name.name.lower()} {said}")
            session.error = 0
            if statement.status is not None:
                frame.assign(statement.status, 0, INT)
        else:
            is_system = name is not None and name.name.lower().startswith(("sp_", "xp_"))
            cure = " brokerd does not support system procedures." * is_system
            raise SqlError(2812, f"Could not find stored procedure '{text}'.{cure}")

    return step


def compile_execute_text(names: Resolver, statement: st.ExecuteText) -> Step:
    parts = [names.value(part, NVARCHAR) for part in statement.parts]

    async def step(frame: Frame) -> None:
        text = ""
        for part in parts:
            text += await part(frame) or ""
            if len(text) > interpreter.LONGEST_TEXT:
                break
        await calls.enter(Frame(frame.session, await _parse(frame, text, []), {}))

    return step


async def _parse(frame: Frame, text: str, parameters: list[st.Parameter]) -> st.Program:
    try:
        return await interpreter.parse(frame.session, text, {p.name: p.type for p in parameters})
    except SqlError as error:  # the fault is the text's, so its caller can catch it and go on
        raise SqlError(error.number, error.message, severity=error.severity) from None


async def _execute_sql(
    frame: Frame, database: Database | None, given: list[_Given], status: tree.Variable | None
) -> None:
    texts = [value or "" for _, value, _ in given[:2]]
    if not all(isinstance(text, str) for text in texts):
        raise SqlError(214, "sp_executesql expects its statement and its parameters as nvarchar.")
    parameters = parser.parse_parameters(texts[1]) if len(texts) > 1 else []
    callee = Frame(frame.session, await _parse(frame, texts[0], parameters), {})
    callee.home = database
    await _call(frame, callee, "sp_executesql", parameters, given[2:], status)


async def _call(
    frame: Frame,
    callee: Frame,
    name: str,
    parameters: list[st.Parameter],
    given: list[_Given],
    status: tree.Variable | None,
) -> None:
    by_name = {parameter.name: parameter for parameter in parameters}
    outputs = []
    for position, (argument, value, kind) in enumerate(given):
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
    for parameter in parameters:
        if parameter.name not in callee.variables:
            if parameter.default is None:
                said = f"'{name}' expects parameter '{parameter.name}', which was not supplied."
                raise SqlError(201, f"Procedure or function {said}")
            default = Resolver(frame).value(parameter.default, parameter.type)
            callee.variables[parameter.name] = await default(frame)
    tran = frame.session.tran
    before = tran.count
    await calls.enter(callee)
    if not callee.has_ended_early:
        for variable, parameter in outputs:
            await frame.assign_any(variable, callee.variables[parameter.name], parameter.type)
    if status is not None and callee.module is None:
        frame.assign(status, frame.session.error, INT)
    elif status is not None and callee.module and (returns := callee.module.module.returns):
        frame.assign(status, callee.result, returns)
    elif status is not None and not callee.has_ended_early:
        frame.assign(status, callee.result or (callee.severity and 10 - callee.severity), INT)
    if tran.count != before:
        raise SqlError(
            266,
            "Transaction count after EXECUTE indicates a mismatching number of BEGIN and COMMIT "
            f"statements. Previous count = {before}, current count = {tran.count}.",
            Ends.NOTHING,
        )

"""Control of flow, variables, errors and transactions."""

import logging

from brokerd.engine import permissions
from brokerd.sql.errors import FATAL, UNSUPPORTED, Ends, SqlError, invalid
from brokerd.sql.interpreter import builtins, interpreter
from brokerd.sql.interpreter.interpreter import run
from brokerd.sql.interpreter.resolver import Resolver
from brokerd.sql.session.frame import Frame, Jump, Step
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax import tree
from brokerd.sql.values import bodies, casts, dates, functions, types
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.types import INT, NVARCHAR
from brokerd_protocol import operations as ops
from brokerd_protocol.errors import TransactionKilled

log = logging.getLogger("brokerd")

_USER_ERROR = 50000
_DEFAULT_TEXT_SIZE = 4096
_MOST_SAVEPOINTS = 10_000


def compile_block(names: Resolver, block: st.Block) -> Step:
    statements = block.statements
    labels: dict[Jump, int] = {
        s.name: n for n, s in enumerate(statements) if isinstance(s, st.Label)
    }

    async def step(frame: Frame) -> Jump:
        at = 0
        while at < len(statements):
            jump = await run(frame, statements[at])
            if jump is not None and jump not in labels:
                return jump
            at = at + 1 if jump is None else labels[jump]
        return None

    return step


async def go_to(frame: Frame, statement: st.Jump | st.Label) -> Jump:
    return statement.to if isinstance(statement, st.Jump) else None


class Probe(st.Statement):
    """A condition that is compiled as a statement. Its step returns a jump if it is true."""

    def __init__(self, condition: tree.Node, line: int) -> None:
        self.condition, self.line = condition, line


def compile_probe(names: Resolver, probe: Probe) -> Step:
    test = names.value(probe.condition)

    async def step(frame: Frame) -> Jump:
        holds = await test(frame)
        frame.session.row_count = 0
        return st.Exit.RETURN if holds else None

    return step


def compile_if(names: Resolver, statement: st.If) -> Step:
    test, rest = names.value(statement.branches[0][0]), statement.branches[1:]
    # A later test is compiled only if it is reached: it may name a table that is not there.
    others = [(Probe(condition, body.line), body) for condition, body in rest]

    async def step(frame: Frame) -> Jump:
        holds = await test(frame)
        frame.session.row_count = frame.session.error = 0
        if holds:
            return await run(frame, statement.branches[0][1])
        for probe, body in others:
            if await run(frame, probe):
                return await run(frame, body)
        return None if statement.otherwise is None else await run(frame, statement.otherwise)

    return step


def compile_while(names: Resolver, statement: st.While) -> Step:
    probe = Probe(statement.condition, statement.line)  # compiled anew if the body alters a table

    async def step(frame: Frame) -> Jump:
        while await run(frame, probe):
            jump = await run(frame, statement.body)
            if jump is not None and jump is not st.Exit.CONTINUE:
                return None if jump is st.Exit.BREAK else jump
        return None

    return step


def compile_try(names: Resolver, statement: st.Try) -> Step:
    async def step(frame: Frame) -> Jump:
        session = frame.session
        session.tries += 1
        frame.tries += 1
        try:
            return await run(frame, statement.body)
        except SqlError as error:
            if error.ends is Ends.SCOPE and error.frame is frame:
                raise
            session.handled.append(error)
        finally:
            session.tries -= 1
            frame.tries -= 1
        try:
            return await run(frame, statement.handler)
        finally:
            session.handled.pop()

    return step


def compile_return(names: Resolver, statement: st.Return) -> Step:
    module = names.frame.module
    kind = (module and module.module.returns) or INT
    value = names.optional(statement.value, kind)

    async def step(frame: Frame) -> Jump:
        if value is not None:
            frame.result, frame.severity = await value(frame), 0
        if kind is INT and not frame.session.in_function:
            frame.session.row_count = 1
        return st.Exit.RETURN

    return step


def compile_assign(names: Resolver, statement: st.Assign) -> Step:
    pairs = [(target.name, names.value(node, target.type)) for target, node in statement.pairs]

    async def step(frame: Frame) -> None:
        for name, value in pairs:
            frame.variables[name] = await value(frame)
        frame.session.row_count = 1

    return step


def compile_print(names: Resolver, statement: st.Print) -> Step:
    value = names.value(statement.value)
    is_binary = value.type.family == "binary"
    write = casts.converter(value.type, NVARCHAR, is_binary, 1 if is_binary else None)

    async def step(frame: Frame) -> None:
        found = await value(frame)
        frame.session.row_count = 0
        await frame.session.output.say("print", "" if found is None else write(found)[:8000])

    return step


def compile_raise(names: Resolver, statement: st.Raise) -> Step:
    form, *rest = [names.value(node) for node in statement.arguments]
    levels = [names.value(node, INT) for node in statement.arguments[1:3]]
    functions.check_substitutes([value.type for value in rest[2:]])

    async def step(frame: Frame) -> None:
        given, session = await form(frame), frame.session
        severity, state = [await level(frame) or 0 for level in levels]
        state = 1 if state < 0 else state % 256
        if form.type.family != "text":
            raise SqlError(18054, f"Error {given} was raised, but there are no stored messages.")
        arguments = [await value(frame) for value in rest[2:]]
        text = await session.work.call(Job.of(functions.format_message), given or "", arguments)
        if severity > 18 and "LOG" not in statement.options:
            raise SqlError(2754, "A severity above 18 needs the WITH LOG option.")
        if "LOG" in statement.options:
            log.warning("RAISERROR in %s: %r", session.database, text)
        if severity > 10:
            ends = Ends.TRANSACTION if severity >= FATAL else Ends.NOTHING
            raise SqlError(_USER_ERROR, text, ends, severity=min(severity, 25), state=state)
        session.error = _USER_ERROR if "SETERROR" in statement.options else 0
        mild = SqlError(
            _USER_ERROR, text, severity=max(severity, 0) % 10, state=state, line=frame.line
        )
        await session.output.inform(mild, is_urgent="NOWAIT" in statement.options)

    return step


def compile_throw(names: Resolver, statement: st.Throw) -> Step:
    values = list(map(names.value, statement.arguments, (INT, NVARCHAR, types.TINYINT)))

    async def step(frame: Frame) -> None:
        if not values:
            raise frame.session.handled[-1].rethrown()
        number, message, state = [await value(frame) for value in values]
        if (number or 0) < _USER_ERROR:
            raise SqlError(35100, f"Error number {number} in THROW is below 50000.", Ends.BATCH)
        raise SqlError(
            number, (message or "")[:2048].replace("%%", "%"), Ends.BATCH, state=state or 0
        )

    return step


def compile_sleep(names: Resolver, statement: st.Sleep) -> Step:
    time = names.value(statement.time, types.DATETIME2)

    async def step(frame: Frame) -> None:
        ticks = (await time(frame) or 0) % dates.DAY
        if not statement.is_delay:
            ticks = (ticks - builtins.BUILTINS["SYSDATETIME"].apply(frame)) % dates.DAY
        frame.session.check()
        await frame.session.sleep(ticks / dates.SECOND)

    return step


def compile_transact(names: Resolver, statement: st.Transact) -> Step:
    named = names.optional(statement.name, types.Type("nvarchar", 32))
    verb = statement.verb

    async def step(frame: Frame) -> None:
        session, tran = frame.session, frame.session.tran
        name = await named(frame) if named else None
        session.row_count = 0
        if verb == "BEGIN":
            tran.begin(name)
        elif not tran.count:
            number = {"COMMIT": 3902, "ROLLBACK": 3903}.get(verb, 628)
            said = f"The {verb} TRANSACTION request has no corresponding BEGIN TRANSACTION."
            raise SqlError(number, said)
        elif verb == "SAVE":
            tran.check_writable()
            tran.savepoints.append((name or "", tran.mark()))
            del tran.savepoints[:-_MOST_SAVEPOINTS]
        elif verb == "ROLLBACK":
            await _roll_back(frame, name)
        elif tran.count > 1:
            tran.check_writable()
            tran.count -= 1
        elif session.shares_client_tx:
            raise invalid(UNSUPPORTED, "This transaction is the client's. Commit it from there.")
        else:
            await interpreter.commit(session)

    return step


async def _roll_back(frame: Frame, name: str | None) -> None:
    session, tran = frame.session, frame.session.tran
    mark = next((mark for known, mark in reversed(tran.savepoints) if known == name), None)
    if mark is None and name is not None and name != tran.name:
        raise SqlError(6401, f"Cannot roll back {name}. No transaction or savepoint has that name.")
    if tran.has_defined:
        await session.output.say("notice", "ROLLBACK does not undo the broker's definitions.")
    if mark is not None:
        if tran.is_doomed:
            raise SqlError(
                3931, "The transaction cannot be rolled back to a savepoint, only whole."
            )
        tran.return_to(mark)
        return
    cause = session.handled[-1] if session.handled else None
    tran.roll_back(f"Error {cause.number}: {cause.message}" if cause else "ROLLBACK was run.")
    await tran.await_remainder()
    if session.shares_client_tx:
        said = "ROLLBACK ended the client's transaction."
        await session.output.say("error", cause or SqlError(3609, said, line=frame.line))


async def set_option(frame: Frame, statement: st.SetOption) -> None:
    vars(frame.session.settings).update(statement.changes)
    frame.session.row_count = 0


def compile_set_limit(names: Resolver, statement: st.SetLimit) -> Step:
    field, value = statement.field, names.value(statement.value, INT)

    async def step(frame: Frame) -> None:
        limit = await value(frame)
        if limit is None or limit < (0 if field == "rowcount" else -1):
            raise SqlError(507, f"Invalid argument for SET {field.upper()}.")
        if field == "textsize":
            limit = limit or _DEFAULT_TEXT_SIZE
        setattr(frame.session.settings, field, limit)
        frame.session.row_count = 0

    return step


def compile_set_context(names: Resolver, statement: st.SetContext) -> Step:
    value = names.value(statement.value, types.Type("binary", 128))

    async def step(frame: Frame) -> None:
        if (given := await value(frame)) is None:
            raise SqlError(2743, "SET CONTEXT_INFO requires a varbinary(128) that is not NULL.")
        frame.session.context_info, frame.session.row_count = bodies.raw(given), 0

    return step


async def use(frame: Frame, statement: st.Use) -> None:
    if frame.module is not None:
        raise invalid(154, "USE is not allowed in a procedure, function or trigger.")
    session = frame.session
    await create_if_wanted(frame, statement.database)
    try:
        session.settings.database = session.find_database(statement.database)
        session.row_count = 0
    except SqlError as error:
        error.ends = Ends.BATCH  # what follows would run in the wrong database
        raise
    if len(session.frames) == 1:
        session.observer.note_database()


async def kill(frame: Frame, statement: st.Kill) -> None:
    session, user = frame.session, frame.session.settings.user
    if user is not None and not user.is_admin:
        raise permissions.denied(user, "admin", "on this daemon")
    victim = next((one for one in session.service.sessions if one.spid == statement.spid), None)
    if victim is None:
        raise SqlError(6106, f"Process ID {statement.spid} is not an active process ID.")
    if victim is session:
        raise SqlError(6104, "Cannot use KILL to kill your own process.")
    session.runtime.step(victim.kill, TransactionKilled("An operator ended the session."))


async def create_if_wanted(frame: Frame, name: str) -> None:
    session = frame.session
    if session.creates_databases and session.service.database_named(name) is None:
        await session.perform(ops.CreateDatabase(name=name), session.service.master)


async def notice(frame: Frame, statement: st.Notice) -> None:
    if statement.text is not None:
        await frame.session.output.say("notice", statement.text)

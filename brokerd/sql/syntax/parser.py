"""The grammar of batches, modules and procedural statements."""

import re
from collections.abc import Callable, Mapping

from brokerd.sql.errors import bad_syntax, too_deep, unsupported
from brokerd.sql.syntax import (
    broker,
    cursors,
    definitions,
    expressions,
    lexer,
    merges,
    modules,
    queries,
    settings,
    tables,
    tree,
)
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.reader import TokenReader
from brokerd.sql.values.types import Type

_PART = r"""(\s*+\[(?:[^\]]|\]\])*+\]\s*+|\s*+"(?:[^"]|"")*+"\s*+|[^.\["]*+)"""
_NAME = re.compile(rf"{_PART}(?:\.{_PART})?(?:\.{_PART})?")
_LONGEST_NAME = 4096
_REFUSED = "DENY DBCC BULK RESTORE SHUTDOWN RECONFIGURE".split()
_IN_FUNCTIONS = (st.Block, st.If, st.While, st.Jump, st.Label, st.Return, st.Assign, st.Read)
_IN_FUNCTIONS_TOO = (st.DeclareCursor, st.UseCursor, st.AliasCursor, st.Insert, st.Change, st.Merge)


def parse(
    text: str, variables: Mapping[str, Type] | None = None, progress: lexer.Progress | None = None
) -> st.Program:
    r = TokenReader(text, queries.subquery, progress)
    r.variables.update(variables or {})
    return _batch(r)


def parse_with_undeclared(
    text: str, variables: Mapping[str, Type], assumed: Type, progress: lexer.Progress
) -> tuple[st.Program, dict[str, Type]]:
    """Also returns the variables that the text uses and no one has declared."""
    r, undeclared = TokenReader(text, queries.subquery, progress), dict[str, Type]()
    r.variables.update(variables)
    r.undeclared, r.assumed = undeclared, assumed
    return _batch(r), undeclared


def _batch(r: TokenReader) -> st.Program:
    try:
        r.skip_semicolons()
        line = r.line
        for verb in ("CREATE OR ALTER", "CREATE", "ALTER"):
            if r.sees(verb) and r.peek(len(verb.split())).key in definitions.MODULES:
                module = _module(r, r.expect(verb))
                module.line = line
                return st.Program(st.Block([module]), {}, r.calls)
        first = []
        if _sees_name(r):
            first.append(_call(r))  # the first statement needs no EXEC
            first[0].line = line
        return _program(r, first)
    except RecursionError:
        raise too_deep(r.line) from None


def parse_parameters(text: str, progress: lexer.Progress | None = None) -> list[st.Parameter]:
    r = TokenReader(text, queries.subquery, progress)
    found = r.list_of(modules.parameter) if not r.is_done else []
    if not r.is_done:
        raise r.unexpected()
    return found


def parse_name(text: str) -> tree.Name | None:
    """A name that is given as a value. Unlike in a statement, its parts need no brackets."""
    found = _NAME.fullmatch(text) if len(text) <= _LONGEST_NAME else None
    if found is None:
        return None
    parts = [
        part[1:-1].replace(part[-1] * 2, part[-1]) if part[:1] in ("[", '"') else part
        for part in (one.strip() for one in found.groups() if one is not None)
    ]
    return (
        tree.Name(parts[-1], *[one or None for one in reversed(parts[:-1])]) if parts[-1] else None
    )


def parse_value(text: str) -> tree.Node:
    return expressions.value(_reader(text))


def parse_condition(text: str) -> tree.Node:
    return expressions.condition(_reader(text))


def parse_type(text: str) -> Type:
    return _reader(text).type()


def _reader(text: str) -> TokenReader:
    return TokenReader(text, queries.subquery)


def _program(r: TokenReader, first: list[st.Statement]) -> st.Program:
    body = st.Block(first + _statements(r))
    if not r.is_done:
        raise r.unexpected()
    for label, line in r.jumps:
        if label not in r.labels:
            raise bad_syntax(133, f"GOTO names the label '{label}', which is not declared.", line)
    return st.Program(body, r.tables, r.calls, r.cursors)


def _statements(r: TokenReader) -> list[st.Statement]:
    found = []
    while not r.is_done and (r.token.key != "END" or r.peek().key == "CONVERSATION"):
        if not r.take(";"):
            found.append(_statement(r))
    return found


def _statement(r: TokenReader) -> st.Statement:
    r.skip_semicolons()
    line = r.line
    with r.nested():
        if r.sees_identifier and r.peek().key == ":":
            statement: st.Statement = st.Label(r.advance(2).text.lower())
            r.labels.add(r.peek(-2).text.lower())
        elif r.token.key in ("WITH", "SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "("):
            statement = _about_rows(r)
        else:
            r.refuse(*_REFUSED, "BEGIN DISTRIBUTED")
            r.refuse("BACKUP DATABASE", "BACKUP LOG", instead="Use `brokerd backup`.")
            r.refuse(":", context="this command of sqlcmd")
            statement = _STATEMENTS[r.expect(*_STATEMENTS)](r)
    statement.line = line
    if r.module == "FUNCTION":
        _check_in_function(statement)
    return statement


def _check_in_function(statement: st.Statement) -> None:
    match statement:
        case (
            st.Insert(table=name)
            | st.Change(table=tree.Table(name=name))
            | st.Merge(table=tree.Table(name=name))
        ):
            is_harmless = name.name.startswith("@") and not statement.outputs
        case st.Read(query=query):
            is_harmless = bool(query.first and query.first.items[0].variable)
        case _:
            is_harmless = isinstance(statement, _IN_FUNCTIONS + _IN_FUNCTIONS_TOO)
    if not is_harmless:
        said = "A function cannot have side effects or return rows."
        raise bad_syntax(443, said, statement.line)


def _about_rows(r: TokenReader) -> st.Statement:
    prefix = queries.prefix(r)
    r.refuse("UPDATE STATISTICS")
    r.refuse("INSERT BULK", context="bulk load ({})", instead="Use INSERT.")
    if r.take("MERGE"):
        return merges.merge(r, prefix)
    if r.take("INSERT"):
        insert = tables.insert(r, prefix)
        if isinstance(insert.rows, st.Statement):
            insert.rows = _statement(r)
        return insert
    if verb := r.take("UPDATE", "DELETE"):
        return tables.change(r, prefix, verb == "UPDATE")
    return queries.read(r, prefix)


def _block(r: TokenReader, end: str = "END") -> st.Block:
    return r.closed_by(end, st.Block(_statements(r)))


def _if(r: TokenReader) -> st.Statement:
    statement = st.If([], None)
    while True:
        statement.branches.append((expressions.condition(r), _statement(r)))
        r.skip_semicolons()
        if not r.take("ELSE IF"):
            statement.otherwise = _statement(r) if r.take("ELSE") else None
            return statement


def _while(r: TokenReader) -> st.Statement:
    test = expressions.condition(r)
    r.loops += 1
    body = _statement(r)
    r.loops -= 1
    return st.While(test, body)


def _try(r: TokenReader) -> st.Statement:
    body = _block(r, "END TRY")
    r.take(";")
    r.expect("BEGIN CATCH")
    r.handlers += 1
    handler = _block(r, "END CATCH")
    r.handlers -= 1
    return st.Try(body, handler)


def _leave_loop(r: TokenReader, word: str) -> st.Statement:
    if not r.loops:
        raise bad_syntax(135, f"Cannot use {word} outside a WHILE statement.", r.peek(-1).line)
    return st.Jump(st.Exit[word])


def _goto(r: TokenReader) -> st.Statement:
    r.jumps.append((r.token.text.lower(), r.line))
    return st.Jump(r.identifier().lower())


def _sees_name(r: TokenReader) -> bool:
    """Whether a name comes next, as opposed to a word that starts another statement."""
    return r.sees_identifier and not queries.starts_statement(r) and not r.sees("RECEIVE")


def _sees_value(r: TokenReader) -> bool:
    if r.token.kind == lexer.WORD:
        is_call = r.sees_identifier and r.peek().key in ("(", ".")
        return is_call or r.token.key in ("NULL", "CASE", *expressions.RESERVED_FUNCTIONS)
    return not r.is_done and r.token.key not in (";", ")")


def _return(r: TokenReader) -> st.Statement:
    line, result = r.line, expressions.value(r) if _sees_value(r) else None
    if result is not None and r.module not in ("PROCEDURE", "FUNCTION"):
        raise bad_syntax(178, "RETURN cannot have a value here.", line)
    return st.Return(result)


def _declare(r: TokenReader) -> st.Statement:
    if not r.sees_variable:
        return cursors.declare(r, r.identifier().lower())
    pairs = []
    for _ in r.each_of_list():
        name = r.new_variable()
        r.take("AS")
        if r.take("TABLE"):
            r.tables[name] = tables.layout(r)
        elif r.take("CURSOR"):
            r.cursors.add(name)
        else:
            kind = r.variables[name] = r.type()
            if r.take("="):
                pairs.append((tree.Variable(name, kind), expressions.value(r)))
    return st.Assign(pairs) if pairs else st.Block([])


def _set(r: TokenReader) -> st.Statement:
    if r.token.text.lower() in r.cursors:
        name = cursors.cursor_name(r)
        r.expect("=")
        return (
            cursors.declare(r, name)
            if r.sees("CURSOR")
            else st.AliasCursor(name, cursors.cursor_name(r))
        )
    if r.sees_variable:
        variable = r.variable()
        if r.take(". MODIFY"):
            return st.Assign([(variable, expressions.method_call(r, variable, "modify"))])
        return st.Assign([(variable, expressions.assigned(r, variable))])
    return settings.option(r)


def _transact(r: TokenReader, verb: str) -> st.Statement:
    name: tree.Node | None = None
    if verb in ("BEGIN", "SAVE") or r.take("TRANSACTION", "TRAN"):
        if r.sees_variable:
            name = r.variable()
        elif _sees_name(r):
            name = expressions.text_literal(r.identifier())
        elif verb == "SAVE":
            raise r.unexpected("the name of a savepoint")
        r.refuse("WITH MARK", "WITH ( DELAYED_DURABILITY = ON )")
    else:
        r.take("WORK")
    return st.Transact(verb, name)


def _raise(r: TokenReader) -> st.Statement:
    if r.token.kind == lexer.NUMBER:
        raise unsupported("RAISERROR without parentheses", r.line)
    line, arguments = r.line, r.parenthesized(expressions.value)
    if len(arguments) < 3:
        raise bad_syntax(102, "RAISERROR needs a message, a severity and a state.", line)
    has_options = r.sees("WITH") and r.peek().key in ("LOG", "NOWAIT", "SETERROR")
    options = r.list_of(TokenReader.word) if has_options and r.advance() else []
    return st.Raise(arguments, options)


def _throw(r: TokenReader) -> st.Statement:
    line = r.peek(-1).line
    arguments = r.list_of(expressions.value) if _sees_value(r) else []
    if not arguments and not r.handlers:
        raise bad_syntax(10704, "THROW without arguments must be inside a CATCH block.", line)
    if len(arguments) not in (0, 3):
        raise bad_syntax(102, "THROW needs a number, a message and a state.", line)
    return st.Throw(arguments)


def _execute(r: TokenReader) -> st.Statement:
    if r.take("AS USER =", "AS LOGIN ="):
        return st.Impersonate(expressions.simple_value(r))
    r.refuse("AS CALLER", context="the statement EXECUTE {}")
    if not r.take("("):
        return _call(r)
    parts = [expressions.simple_value(r)]
    while r.take("+"):
        parts.append(expressions.simple_value(r))
    r.expect(")")
    r.refuse("AS USER", "AS LOGIN", "AT", context="EXEC (...) {}")
    return st.ExecuteText(parts)


def _call(r: TokenReader) -> st.Statement:
    status = None
    if r.sees_variable and r.peek().key == "=":
        status = r.variable()
        r.advance()
    procedure = r.variable() if r.sees_variable else r.name()
    has_arguments = (
        (_sees_name(r))
        or r.token.key in ("NULL", "DEFAULT", "-", "+")
        or r.token.kind not in (lexer.WORD, lexer.SYMBOL, lexer.END)
    )
    call = st.Execute(procedure, r.list_of(_argument) if has_arguments else [], status)
    r.take("WITH RECOMPILE")
    r.refuse("WITH RESULT SETS")
    return call


def _argument(r: TokenReader) -> st.Argument:
    name = r.advance(2).text.lower() if r.sees_variable and r.peek().key == "=" else None
    given = tree.Default() if r.take("DEFAULT") else modules.constant(r)
    is_output = bool(r.take("OUTPUT", "OUT"))
    if is_output and not isinstance(given, tree.Variable):
        raise bad_syntax(179, "Cannot use OUTPUT when passing a constant.", r.line)
    return st.Argument(name, given, is_output)


def _module(r: TokenReader, verb: str) -> st.Module:
    module = modules.heading(r, verb)
    if module.returns_rows and module.result_table is None:
        r.expect("RETURN")
        is_bracketed = r.take("(") if r.sees("( WITH") else None
        body = st.ReturnRows(queries.read(r, queries.prefix(r)))
        body.line = body.read.line
        _ = is_bracketed and r.expect(")")
        r.skip_semicolons()
        if not r.is_done:
            raise r.unexpected()
        module.program = _program(r, [body])
        return module
    module.program = _program(r, [])
    if module.kind == "VIEW" and [type(s) for s in module.program.body.statements] != [st.Read]:
        raise bad_syntax(156, "A view is one SELECT, alone in its batch.", r.line)
    return module


def _kill(r: TokenReader) -> st.Statement:
    if r.take("QUERY NOTIFICATION SUBSCRIPTION"):
        return st.KillSubscriptions(None if r.take("ALL") else r.integer())
    return st.Kill(r.integer())


def _about_keys(verb: str) -> Callable[[TokenReader], st.Statement]:
    return lambda r: broker.replaced(r, verb, "MASTER KEY")


# Where one phrase starts another, the longer comes first.
_STATEMENTS: dict[str, Callable[[TokenReader], st.Statement]] = {
    "BEGIN TRY": _try,
    "BEGIN TRANSACTION": lambda r: _transact(r, "BEGIN"),
    "BEGIN TRAN": lambda r: _transact(r, "BEGIN"),
    "BEGIN DIALOG": broker.begin_dialog,
    "BEGIN CONVERSATION TIMER": broker.begin_timer,
    "BEGIN": _block,
    "COMMIT": lambda r: _transact(r, "COMMIT"),
    "ROLLBACK": lambda r: _transact(r, "ROLLBACK"),
    "SAVE TRANSACTION": lambda r: _transact(r, "SAVE"),
    "SAVE TRAN": lambda r: _transact(r, "SAVE"),
    "IF": _if,
    "WHILE": _while,
    "BREAK": lambda r: _leave_loop(r, "BREAK"),
    "CONTINUE": lambda r: _leave_loop(r, "CONTINUE"),
    "GOTO": _goto,
    "RETURN": _return,
    "DECLARE": _declare,
    "SET": _set,
    "PRINT": lambda r: st.Print(expressions.value(r)),
    "RAISERROR": _raise,
    "THROW": _throw,
    "EXEC": _execute,
    "EXECUTE": _execute,
    "CHECKPOINT": lambda r: st.Notice(None),
    "KILL": _kill,
    "REVERT": lambda r: st.Impersonate(None),
    "USE": lambda r: st.Use(r.identifier()),
    "OPEN MASTER KEY": _about_keys("OPEN"),
    "CLOSE MASTER KEY": _about_keys("CLOSE"),
    "BACKUP MASTER KEY": _about_keys("BACKUP"),
    "BACKUP CERTIFICATE": lambda r: broker.replaced(r, "BACKUP", "CERTIFICATE"),
    "ADD SIGNATURE": lambda r: broker.replaced(r, "ADD", "SIGNATURE"),
    "OPEN": lambda r: cursors.use(r, "OPEN"),
    "CLOSE": lambda r: cursors.use(r, "CLOSE"),
    "DEALLOCATE": lambda r: cursors.use(r, "DEALLOCATE"),
    "FETCH": cursors.fetch,
    "TRUNCATE TABLE": lambda r: st.Truncate(r.name()),
    "CREATE": lambda r: definitions.define(r, "CREATE"),
    "ALTER": lambda r: definitions.define(r, "ALTER"),
    "DROP": definitions.drop,
    "ENABLE TRIGGER": lambda r: definitions.switch_trigger(r, True),
    "DISABLE TRIGGER": lambda r: definitions.switch_trigger(r, False),
    "GRANT": lambda r: broker.grant(r, False),
    "REVOKE": lambda r: broker.grant(r, True),
    "WAITFOR": broker.wait_for,
    "SEND ON CONVERSATION": broker.send,
    "RECEIVE": broker.receive,
    "GET CONVERSATION GROUP": broker.get_group,
    "END CONVERSATION": broker.end_conversation,
    "MOVE CONVERSATION": broker.move_conversation,
}

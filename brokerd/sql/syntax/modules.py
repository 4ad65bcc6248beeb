"""The grammar of a procedure, function, trigger or view, as far as its body."""

from brokerd.sql.errors import unsupported
from brokerd.sql.syntax import broker, definitions, expressions, tables, tree
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.reader import TokenReader


def constant(r: TokenReader) -> tree.Node:
    """A procedure's argument or default, where a bare word is a string."""
    return (
        expressions.text_literal(r.identifier())
        if r.sees_identifier
        else expressions.simple_value(r)
    )


def parameter(r: TokenReader) -> st.Parameter:
    name = r.new_variable()
    r.take("AS")
    r.refuse("CURSOR", context="{} parameters")
    if r.peek().key == "READONLY" or (r.peek().key == "." and r.peek(3).key == "READONLY"):
        cure = "Pass xml or JSON, and read it with nodes() or OPENJSON."
        raise unsupported("table-valued parameters", r.line, cure)
    kind = r.variables[name] = r.type()
    r.take("NULL")
    default = constant(r) if r.take("=") else None
    return st.Parameter(name, kind, default, bool(r.take("OUTPUT", "OUT")))


def heading(r: TokenReader, verb: str) -> st.Module:
    kind = r.expect(*definitions.MODULES)
    kind = r.module = "PROCEDURE" if kind == "PROC" else kind
    module = st.Module(kind, verb, r.name(), r.text)
    r.variables.clear()
    if module.name.name.startswith("##" if kind == "PROCEDURE" else "#"):
        raise unsupported(f"a {kind.lower()} named {module.name.name}", r.line)
    if kind == "TRIGGER":
        r.refuse("ON DATABASE", "ON ALL SERVER", context="triggers {}")
        r.expect("ON")
        module.table = r.name()
    elif kind == "VIEW":
        module.columns = r.parenthesized(TokenReader.identifier) if r.sees("(") else None
    elif r.sees_variable:
        module.parameters = r.list_of(parameter)
    elif r.sees("(") and not r.take("( )"):
        module.parameters = r.parenthesized(parameter)
    if kind == "FUNCTION":
        r.expect("RETURNS")
        module.result_table = r.new_variable() if r.sees_variable else None
        module.returns_rows = bool((r.expect if module.result_table else r.take)("TABLE"))
        if module.result_table is not None:
            r.tables[module.result_table] = tables.layout(r)
        elif not module.returns_rows:
            module.returns = r.type()
    for _ in r.each_of_list("WITH"):
        if r.take("EXECUTE AS", "EXEC AS"):
            module.execute_as = broker.principal(r)
        elif kind == "FUNCTION" and r.take("RETURNS NULL ON NULL INPUT"):
            module.skips_nulls = True
        elif r.take("ENCRYPTION"):
            module.is_hidden = True
        elif not r.take("RECOMPILE", "SCHEMABINDING", "CALLED ON NULL INPUT"):
            raise unsupported(f"the option {r.token.text} of a {kind.lower()}", r.line)
    if kind == "TRIGGER":
        module.is_instead = r.expect("AFTER", "FOR", "INSTEAD OF") == "INSTEAD OF"
        module.events = r.list_of(lambda r: r.expect("INSERT", "UPDATE", "DELETE"))
        r.take("NOT FOR REPLICATION")
    (r.take if kind == "FUNCTION" else r.expect)("AS")
    r.refuse("EXTERNAL NAME", context="CLR modules ({})")
    return module

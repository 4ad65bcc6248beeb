"""Which grammar follows CREATE, ALTER and DROP."""

from brokerd.sql.errors import bad_syntax, unsupported
from brokerd.sql.syntax import broker, expressions, tables
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.reader import TokenReader

MODULES = ("PROCEDURE", "PROC", "FUNCTION", "TRIGGER", "VIEW")
NO_OWNERS = "has no effect: objects have no owners. Use GRANT."
_DROPPED = (*MODULES, "TABLE", "SCHEMA", "XML SCHEMA COLLECTION")


def define(r: TokenReader, verb: str) -> st.Statement:
    line = r.line
    if r.token.key in MODULES or r.sees("OR ALTER"):
        said = f"'{verb} {r.token.key}' must be the first statement in a query batch."
        raise bad_syntax(111, said, line)
    if kind := r.take(*broker.REPLACED):
        return broker.replaced(r, verb, kind)
    r.refuse("DATABASE SCOPED", "DATABASE AUDIT", context=verb + " {}")
    if kind := r.take(*broker.OBJECTS):
        return broker.define(r, verb, kind)
    if r.take("TABLE"):
        return tables.create_table(r) if verb == "CREATE" else tables.alter_table(r)
    if verb == "ALTER" and r.take("AUTHORIZATION ON"):
        while not (r.take("TO") or r.is_done):
            r.advance()
        r.identifier()
        return st.Notice(f"ALTER AUTHORIZATION {NO_OWNERS}")
    if verb == "ALTER" and r.take("ROLE", "SERVER ROLE"):
        role = r.identifier()
        r.refuse("WITH NAME", context="renaming a role")
        is_dropped = r.expect("ADD MEMBER", "DROP MEMBER") == "DROP MEMBER"
        return st.Membership(role, r.identifier(), is_dropped)
    if verb == "CREATE" and r.take("ROLE"):
        made = st.DefineRole(r.identifier())
        _ = r.take("AUTHORIZATION") and r.identifier()
        return made
    if verb == "CREATE" and r.token.key in ("UNIQUE", "CLUSTERED", "NONCLUSTERED", "INDEX"):
        return tables.create_index(r)
    if verb == "CREATE" and r.take("SCHEMA"):
        schema = st.CreateSchema(r.identifier())
        _ = r.take("AUTHORIZATION") and r.identifier()
        cure = "End CREATE SCHEMA with GO, and put the schema's name before the object's."
        r.refuse("CREATE TABLE", "CREATE VIEW", context="{} within CREATE SCHEMA", instead=cure)
        return schema
    if verb == "CREATE" and r.take("XML SCHEMA COLLECTION"):
        name = r.name()
        r.expect("AS")
        return st.CreateSchemaCollection(name, expressions.value(r))
    r.refuse(
        "XML SCHEMA COLLECTION",
        "EVENT SESSION",
        "SYMMETRIC KEY",
        "ASYMMETRIC KEY",
        context=verb + " {}",
    )
    raise unsupported(f"{verb} {r.word()}", line)


def drop(r: TokenReader) -> st.Statement:
    if kind := r.take(*broker.REPLACED):
        return broker.replaced(r, "DROP", kind)
    if kind := r.take(*broker.OBJECTS):
        return broker.drop(r, kind)
    if r.take("INDEX"):
        return tables.drop_index(r)
    if r.take("ROLE"):
        if_exists = bool(r.take("IF EXISTS"))
        return st.DefineRole(r.identifier(), True, if_exists)
    line, kind = r.line, r.take(*_DROPPED)
    if kind is None:
        raise unsupported(f"DROP {r.word()}", line)
    if_exists = bool(r.take("IF EXISTS"))
    names = r.list_of(TokenReader.name)
    r.refuse("ON DATABASE", "ON ALL SERVER", context="triggers {}")
    return st.Drop("PROCEDURE" if kind == "PROC" else kind, names, if_exists)


def switch_trigger(r: TokenReader, is_on: bool) -> st.Statement:
    names = [] if r.take("ALL") else [name.name for name in r.list_of(TokenReader.name)]
    r.expect("ON")
    return st.SwitchTrigger(r.name(), names, is_on)

"""The grammar of tables: defining them, and changing their rows."""

from dataclasses import replace

from brokerd.sql.errors import unsupported
from brokerd.sql.syntax import expressions, queries, tree
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.reader import TokenReader
from brokerd.sql.syntax.statements import ColumnDefinition, Constraint, Layout
from brokerd.sql.values import types

_REFUSED_OPTIONS = ("IGNORE_DUP_KEY", "SYSTEM_VERSIONING", "DROP_EXISTING", "MEMORY_OPTIMIZED")
_TABLE_CONSTRAINTS = ("CONSTRAINT", "PRIMARY", "UNIQUE", "FOREIGN", "CHECK", "DEFAULT", "INDEX")


def layout(r: TokenReader) -> Layout:
    r.expect("(")
    return r.closed_by(")", _elements(r, []))


def create_table(r: TokenReader) -> st.Statement:
    statement = st.CreateTable(r.name(), layout(r))
    _storage(r)
    return statement


def alter_table(r: TokenReader) -> st.Statement:
    statement = st.AlterTable(r.name())
    if r.take("SET ( LOCK_ESCALATION ="):
        r.expect("AUTO )", "TABLE )", "DISABLE )")
        return statement
    r.refuse("SWITCH", "SET", context="ALTER TABLE ... {}")
    checking = r.take("WITH CHECK", "WITH NOCHECK")
    verb = r.take("CHECK CONSTRAINT", "NOCHECK CONSTRAINT") or r.expect(
        "ADD", "ALTER COLUMN", "DROP", "ENABLE TRIGGER", "DISABLE TRIGGER"
    )
    if verb == "ADD":
        columns, rules = _elements(r, statement.filled)
        trusts = checking != "WITH NOCHECK"
        rules = tuple(c._replace(is_trusted=trusts or c.kind not in st.SWITCHABLE) for c in rules)
        statement.added = Layout(columns, rules)
    elif verb == "ALTER COLUMN":
        statement.altered = _column(r, [])
    elif verb == "DROP":
        kind = "CONSTRAINT"
        for _ in r.each_of_list():
            kind = r.take("COLUMN", "CONSTRAINT") or kind
            statement.if_exists |= bool(r.take("IF EXISTS"))
            names = statement.dropped_columns if kind == "COLUMN" else statement.dropped_constraints
            names.append(r.identifier())
    elif verb.endswith("CONSTRAINT"):
        statement.switched = [] if r.take("ALL") else r.list_of(TokenReader.identifier)
        statement.enables = verb == "CHECK CONSTRAINT"
        statement.validates = checking == "WITH CHECK"
    else:
        triggers = [] if r.take("ALL") else r.list_of(TokenReader.identifier)
        return st.SwitchTrigger(statement.name, triggers, verb == "ENABLE TRIGGER")
    return statement


def create_index(r: TokenReader) -> st.Statement:
    kind = st.UNIQUE if r.take("UNIQUE") else st.INDEX
    r.take("CLUSTERED", "NONCLUSTERED")
    r.refuse("COLUMNSTORE", context="{} indexes")
    r.expect("INDEX")
    name = r.identifier()
    r.expect("ON")
    table, columns = r.name(), _key_columns(r)
    if r.take("INCLUDE"):
        r.skip_parentheses()
    only = []
    if kind == st.UNIQUE and r.take("WHERE"):
        only = _filter(r)
    elif r.take("WHERE"):
        expressions.condition(r)
    _storage(r)
    index = Constraint(kind, name, columns, st.INDEX, only=tuple(only))
    return st.AlterTable(table, Layout((), (index,)))


def _filter(r: TokenReader) -> list[tuple[str, str, int | None]]:
    terms = []
    while True:
        if r.take("("):
            with r.nested():
                terms += _filter(r)
            r.expect(")")
        else:
            terms.append(_filter_term(r))
        if not r.take("AND"):
            return terms


def _filter_term(r: TokenReader) -> tuple[str, str, int | None]:
    line, column = r.line, r.identifier()
    if test := r.take("IS NULL", "IS NOT NULL"):
        return column, test, None
    test, is_bracketed = r.take("=", "<>", "!=", "<=", ">=", "<", ">"), r.take("(")
    if not test or not (r.sees("-") or (r.token.text.isdigit() and not r.sees_string)):
        raise unsupported(st.OTHER_FILTERS, line)
    number = r.integer()
    _ = is_bracketed and r.expect(")")
    return column, test, number


def drop_index(r: TokenReader) -> st.Statement:
    if_exists, name = bool(r.take("IF EXISTS")), r.name()
    table = r.name() if r.take("ON") else tree.Name(name.schema or "", name.database)
    _storage(r)
    return st.AlterTable(
        table, dropped_constraints=[name.name], if_exists=if_exists, needs_table=not if_exists
    )


def insert(r: TokenReader, prefix: tree.Prefix) -> st.Insert:
    """Read an INSERT. For INSERT ... EXEC it stops before EXEC, which the caller reads."""
    top = queries.top(r)
    r.take("INTO")
    table = r.table_name()
    queries.table_hints(r)
    columns = r.parenthesized(target_column) if r.sees_column_list else None
    shown = outputs(r)
    if r.take("DEFAULT VALUES") or r.token.key in ("EXEC", "EXECUTE"):
        rows = tree.Query(tree.Values([[]]))
    else:
        rows = queries.values(r) if r.take("VALUES") else queries.query(r)
        queries.hints(r, prefix)
        return st.Insert(table, columns, rows, top, shown, prefix)
    is_default = r.peek(-1).key == "VALUES"
    return st.Insert(table, columns, rows if is_default else st.Block([]), top, shown, prefix)


def change(r: TokenReader, prefix: tree.Prefix, is_update: bool) -> st.Change:
    top = queries.top(r)
    if not is_update:
        r.take("FROM")
    table = tree.Table(r.table_name())
    queries.table_hints(r)
    settings = r.list_of(setting) if is_update and r.expect("SET") else []
    shown = outputs(r)
    source = queries.sources(r) if r.take("FROM") else None
    r.refuse("WHERE CURRENT OF")
    where = expressions.condition(r) if r.take("WHERE") else None
    queries.hints(r, prefix)
    return st.Change(table, settings, source, where, top, shown, prefix)


def target_column(r: TokenReader) -> str:
    return r.name().name


def setting(r: TokenReader) -> st.Setting:
    variable = None
    if r.sees_variable:
        variable = r.variable()
        if not (r.sees("=") and r.peek(2).key in ("=", *expressions.COMPOUND_ASSIGNMENTS)):
            return st.Setting(None, variable, expressions.assigned(r, variable))
        r.advance()
    line, name = r.line, r.name()
    if r.sees("(") and name.name.lower() == "modify" and name.schema:
        target = tree.Column([part for part in (name.database, name.schema) if part])
        return st.Setting(name.schema, variable, expressions.method_call(r, target, "modify"))
    if r.sees("("):
        raise unsupported(f"the method {name.name}() in UPDATE", line)
    column = tree.Column([part for part in reversed(name) if part])
    return st.Setting(name.name, variable, expressions.assigned(r, column))


def outputs(r: TokenReader) -> list[st.Output]:
    found = []
    while r.take("OUTPUT"):
        items = queries.items(r)
        into = r.table_name() if r.take("INTO") else None
        has_columns = into and r.sees_column_list
        found.append(
            st.Output(items, into, r.parenthesized(target_column) if has_columns else None)
        )
    return found


def _elements(r: TokenReader, filled: list[str]) -> Layout:
    columns: list[ColumnDefinition] = []
    constraints: list[Constraint] = []
    while True:
        if r.token.key in _TABLE_CONSTRAINTS:
            constraints.append(_constraint(r, None))
        else:
            columns.append(_column(r, constraints))
        if r.take("WITH VALUES") and columns:
            filled.append(columns[-1].name)
        if not (r.take(",") or r.token.key in _TABLE_CONSTRAINTS) or r.sees(")"):
            return Layout(tuple(columns), tuple(constraints))


def _column(r: TokenReader, constraints: list[Constraint]) -> ColumnDefinition:
    name = r.identifier()
    if r.take("AS"):
        column = ColumnDefinition(name, types.NULL, formula=r.source_of(expressions.value))
        r.take("PERSISTED")
    else:
        is_sysname = r.token.text.lower() == "sysname"
        column = ColumnDefinition(name, r.type(), nullable=not is_sysname)
    while True:
        if taken := r.take("NULL", "NOT NULL"):
            column = column._replace(nullable=taken == "NULL")
        elif r.take("IDENTITY"):
            steps = r.parenthesized(TokenReader.integer) if r.sees("(") else [1, 1]
            if len(steps) != 2:
                raise r.unexpected("a seed and an increment")
            column = column._replace(identity=(steps[0], steps[1]), nullable=False)
        elif r.take("COLLATE"):
            column = column._replace(type=replace(column.type, compares=r.collation()))
        elif r.token.key in (*_TABLE_CONSTRAINTS, "REFERENCES"):
            constraints.append(_constraint(r, name))
        elif not r.take("ROWGUIDCOL", "SPARSE", "NOT FOR REPLICATION"):
            return column


def _key_columns(r: TokenReader) -> tuple[str, ...]:
    def column(r: TokenReader) -> str:
        name = r.identifier()
        r.take("ASC", "DESC")
        return name

    return tuple(r.parenthesized(column))


def _constraint(r: TokenReader, column: str | None) -> Constraint:
    name = r.identifier() if r.take("CONSTRAINT") else None
    own: tuple[str, ...] = () if column is None else (column,)
    word = r.expect(
        "PRIMARY KEY", "UNIQUE", "INDEX", "CHECK", "DEFAULT", "FOREIGN KEY", "REFERENCES"
    )
    if word in ("PRIMARY KEY", "UNIQUE", "INDEX"):
        if word == "INDEX":
            name, word = r.identifier(), r.take("UNIQUE") or word
        r.take("CLUSTERED", "NONCLUSTERED")
        r.refuse("HASH", "COLUMNSTORE", context="{} indexes")
        columns = _key_columns(r) if r.sees("(") or not own else own
        _storage(r)
        return Constraint(st.UNIQUE if word == "UNIQUE" else word, name, columns)
    if word == "CHECK":
        r.take("NOT FOR REPLICATION")
        r.expect("(")
        text = r.closed_by(")", r.source_of(expressions.condition))
        return Constraint(st.CHECK, name, own, text)
    if word == "DEFAULT":
        text = r.source_of(expressions.value)
        if not own:
            r.expect("FOR")
        return Constraint(st.DEFAULT, name, own or (r.identifier(),), text)
    if word == "FOREIGN KEY":
        own = _key_columns(r) if r.sees("(") or not own else own
        r.expect("REFERENCES")
    parent, actions = r.name(), dict.fromkeys(("ON DELETE", "ON UPDATE"), "NO ACTION")
    parent_columns = _key_columns(r) if r.sees("(") else ()
    while event := r.take(*actions):
        actions[event] = r.expect("NO ACTION", "CASCADE", "SET NULL", "SET DEFAULT")
    r.take("NOT FOR REPLICATION")
    on_delete, on_update = actions.values()
    return Constraint(st.FOREIGN_KEY, name, own, "", parent, parent_columns, on_delete, on_update)


def _storage(r: TokenReader) -> None:
    """Filegroups and index options, which have no meaning here unless they change results."""
    while True:
        line = r.line
        if r.take("WITH FILLFACTOR ="):
            r.integer()
        elif r.sees("WITH ("):
            r.advance()
            words = " ".join(r.skip_parentheses())
            for option in _REFUSED_OPTIONS:
                if f"{option} = ON" in words:
                    raise unsupported(f"{option} = ON", line)
        elif r.take("ON", "TEXTIMAGE_ON"):
            r.advance()
        else:
            return

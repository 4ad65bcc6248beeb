"""The grammar of MERGE."""

from brokerd.sql.errors import bad_syntax
from brokerd.sql.syntax import expressions, queries, tables, tree
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.reader import TokenReader

_CASES = {
    "MATCHED": st.Match.BOTH,
    "NOT MATCHED BY SOURCE": st.Match.TARGET_ONLY,
    "NOT MATCHED BY TARGET": st.Match.SOURCE_ONLY,
    "NOT MATCHED": st.Match.SOURCE_ONLY,
}


def merge(r: TokenReader, prefix: tree.Prefix) -> st.Merge:
    line, top = r.line, queries.top(r)
    r.take("INTO")
    table = tree.Table(r.table_name())
    queries.table_hints(r)
    if r.take("AS") or not r.sees("USING"):
        table.alias = r.identifier()
    r.expect("USING")
    source = queries.joined(r)
    r.expect("ON")
    on, clauses = expressions.condition(r), list[st.When]()
    while r.expect("WHEN") if not clauses else r.take("WHEN"):
        clause = _clause(r)
        for earlier in (one for one in clauses if one.match is clause.match):
            if earlier.verb == clause.verb:
                said = f"A MERGE has at most one {clause.verb} for each kind of match."
                raise bad_syntax(10714, said, line)
            if earlier.condition is None:
                said = "In a MERGE, a WHEN cannot follow one of its kind that has no condition."
                raise bad_syntax(5324, said, line)
        clauses.append(clause)
    outputs = tables.outputs(r)
    queries.hints(r, prefix)
    if not r.sees(";"):
        raise bad_syntax(10713, "A MERGE statement must be terminated by a semi-colon (;).", line)
    return st.Merge(table, source, on, clauses, top, outputs, prefix)


def _clause(r: TokenReader) -> st.When:
    match = _CASES[r.expect(*_CASES)]
    condition = expressions.condition(r) if r.take("AND") else None
    r.expect("THEN")
    line, verb = r.line, r.expect("INSERT", "UPDATE", "DELETE")
    if (verb == "INSERT") != (match is st.Match.SOURCE_ONLY):
        raise bad_syntax(10711, f"{verb} is not allowed in this WHEN of a MERGE.", line)
    if verb == "DELETE":
        return st.When(match, condition, verb, [], [])
    if verb == "UPDATE":
        r.expect("SET")
        settings = r.list_of(tables.setting)
        if any(setting.variable for setting in settings):
            raise bad_syntax(102, "A MERGE cannot set a variable.", line)
        names = [setting.column or "" for setting in settings]
        return st.When(match, condition, verb, names, [setting.value for setting in settings])
    columns = r.parenthesized(tables.target_column) if r.sees("(") else None
    if r.expect("VALUES", "DEFAULT VALUES") == "DEFAULT VALUES":
        return st.When(match, condition, verb, [], [])
    return st.When(match, condition, verb, columns, r.parenthesized(expressions.value_or_default))

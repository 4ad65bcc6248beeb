"""The grammar of SELECT."""

from brokerd.sql.errors import bad_syntax, unsupported
from brokerd.sql.syntax import expressions, lexer, tree
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.reader import TokenReader
from brokerd.sql.values import for_json, json_paths
from brokerd.sql.values.for_xml import Shape

_JOINS = {
    "JOIN": "INNER",
    "INNER JOIN": "INNER",
    "CROSS JOIN": "CROSS",
    "CROSS APPLY": "CROSS APPLY",
    "OUTER APPLY": "OUTER APPLY",
} | {f"{side}{o} JOIN": side for side in ("LEFT", "RIGHT", "FULL") for o in ("", " OUTER")}
_JOINS |= {
    phrase.replace(" JOIN", f" {hint} JOIN"): kind
    for phrase, kind in _JOINS.items()
    for hint in ("LOOP", "HASH", "MERGE")
}
_LOCKING_HINTS = {"UPDLOCK", "XLOCK", "HOLDLOCK", "TABLOCKX", "SERIALIZABLE", "REPEATABLEREAD"}
_BARE_HINTS = (*_LOCKING_HINTS, "NOLOCK", "READPAST", "ROWLOCK", "TABLOCK", "READUNCOMMITTED")
# Not reserved, but with no semicolon before them they still start a statement or a clause.
_NOT_ALIASES = (
    "SEND ON",
    "GET CONVERSATION",
    "MOVE CONVERSATION",
    "RECEIVE TOP",
    "RECEIVE *",
    "ENABLE TRIGGER",
    "DISABLE TRIGGER",
    "THROW",
    "OUTPUT",
)


def starts_statement(r: TokenReader) -> bool:
    """Whether the next word, though not reserved, starts a statement or a clause."""
    is_receive = r.token.key == "RECEIVE" and r.peek().kind == lexer.VARIABLE
    return is_receive or r.peek().key == ":" or any(map(r.sees, _NOT_ALIASES))


def prefix(r: TokenReader) -> tree.Prefix:
    found = tree.Prefix()
    if not r.take("WITH"):
        return found
    if r.take("XMLNAMESPACES"):
        found.namespaces = dict(r.parenthesized(_namespace))
        if not r.take(","):
            return found
    found.tables = r.list_of(_common_table)
    return found


def hints(r: TokenReader, found: tree.Prefix) -> None:
    """Read OPTION (...). Only MAXRECURSION changes a result, so other hints are skipped."""
    if r.take("OPTION"):
        start = r.at
        words = r.skip_parentheses()
        if "MAXRECURSION" in words:
            limit = r.peek(start - r.at + words.index("MAXRECURSION") + 2).text
            if not limit.isdigit():
                raise r.unexpected("a number after MAXRECURSION")
            found.max_recursion = int(limit)


def subquery(r: TokenReader) -> tree.Query:
    line = r.line
    r.expect("(")
    found = r.closed_by(")", query(r))
    first = found.first
    if first and (first.into or any(item.variable for item in first.items)):
        raise bad_syntax(102, "A subquery cannot have INTO or assign to a variable.", line)
    return found


def query(r: TokenReader) -> tree.Query:
    with r.nested():
        body = _intersection(r)
        while operator := r.take("UNION ALL", "UNION", "EXCEPT"):
            if isinstance(body, tree.Combined) and body.operator == operator:
                body.parts.append(_intersection(r))
            else:
                body = tree.Combined(operator, [body, _intersection(r)])
        found = tree.Query(body, expressions.order_by(r))
        if found.order and r.take("OFFSET"):
            found.offset = expressions.value(r)
            r.expect("ROWS", "ROW")
            if r.take("FETCH NEXT", "FETCH FIRST"):
                found.fetch = expressions.value(r)
                r.expect("ROWS ONLY", "ROW ONLY")
        r.refuse("FOR BROWSE", "FOR XML EXPLICIT", "COMPUTE")
        if r.take("FOR XML"):
            found.shape = _for_xml(r)
        elif r.take("FOR JSON"):
            found.shape = _for_json(r)
        return found


def top(r: TokenReader) -> tree.Node | None:
    """Read the TOP clause of a statement other than SELECT."""
    count, is_percent = _top(r)
    if is_percent:
        raise unsupported("TOP ... PERCENT outside SELECT", r.line)
    return count


def _top(r: TokenReader) -> tuple[tree.Node | None, bool]:
    if not r.take("TOP"):
        return None, False
    count, is_percent = expressions.simple_value(r), bool(r.take("PERCENT"))
    is_all = is_percent and isinstance(count, tree.Literal) and count.value == 100
    return (None, False) if is_all else (count, is_percent)


def items(r: TokenReader) -> list[tree.Item]:
    return r.list_of(_item)


def values(r: TokenReader) -> tree.Query:
    line, rows = r.line, r.list_of(lambda r: r.parenthesized(expressions.value_or_default))
    if any(len(row) != len(rows[0]) for row in rows):
        raise bad_syntax(10709, "Each row of VALUES must have the same number of columns.", line)
    return tree.Query(tree.Values(rows))


def sources(r: TokenReader) -> tree.Source:
    source = joined(r)
    while r.take(","):
        source = tree.Join("CROSS", source, joined(r))
    return source


def table_hints(r: TokenReader) -> bool:
    """Read a table's hints, and return whether one of them asks to keep writers out."""
    if r.sees("WITH (") or (r.sees("(") and r.peek().key in _BARE_HINTS):
        r.take("WITH")
        return not _LOCKING_HINTS.isdisjoint(r.skip_parentheses())
    return False


def _namespace(r: TokenReader) -> tuple[str, str]:
    if r.take("DEFAULT"):
        return "", r.string()
    uri = r.string()
    r.expect("AS")
    return r.identifier(), uri


def _common_table(r: TokenReader) -> tree.CommonTable:
    name = r.identifier()
    columns = r.parenthesized(TokenReader.identifier) if r.sees("(") else None
    r.expect("AS")
    return tree.CommonTable(name, columns, subquery(r))


def _intersection(r: TokenReader) -> tree.Select | tree.Combined | tree.Query:
    parts = [_select(r)]
    while r.take("INTERSECT"):
        parts.append(_select(r))
    return parts[0] if len(parts) == 1 else tree.Combined("INTERSECT", parts)


def _select(r: TokenReader) -> tree.Select | tree.Combined | tree.Query:
    if r.sees("("):
        return subquery(r)
    line = r.line
    r.expect("SELECT")
    distinct = r.take("DISTINCT", "ALL") == "DISTINCT"
    (count, is_percent), ties = _top(r), bool(r.take("WITH TIES"))
    select = tree.Select(items(r), distinct=distinct, top=count)
    select.is_percent, select.keeps_ties = is_percent, ties and count is not None
    if len({item.variable is None for item in select.items}) > 1:
        raise bad_syntax(141, "A SELECT that assigns to a variable cannot also return data.", line)
    select.into = r.name() if r.take("INTO") else None
    select.source = sources(r) if r.take("FROM") else None
    select.where = expressions.condition(r) if r.take("WHERE") else None
    if r.take("GROUP BY"):
        r.refuse("ROLLUP", "CUBE", "GROUPING SETS", "ALL", context="GROUP BY {}")
        select.groups = r.list_of(expressions.value)
        r.refuse("WITH ROLLUP", "WITH CUBE")
    select.having = expressions.condition(r) if r.take("HAVING") else None
    return select


def _item(r: TokenReader) -> tree.Item:
    if r.sees_variable and r.peek().key in ("=", *expressions.COMPOUND_ASSIGNMENTS):
        variable = r.variable()
        return tree.Item(expressions.assigned(r, variable), variable=variable)
    if r.peek().key == "=" and (r.sees_identifier or r.sees_string):
        alias = r.advance(2).text
        return tree.Item(expressions.value(r), alias)
    node = expressions.value_or_star(r)
    return tree.Item(node, None if isinstance(node, tree.Star) else _alias(r, strings=True))


def _alias(r: TokenReader, strings: bool = False) -> str | None:
    has_as = r.take("AS")
    if strings and r.sees_string:
        return r.string()
    return r.identifier() if has_as or (r.sees_identifier and not starts_statement(r)) else None


def joined(r: TokenReader, first: tree.Source | None = None) -> tree.Source:
    source = first or _source(r)
    while phrase := r.take(*_JOINS):
        join = source = tree.Join(_JOINS[phrase], source, _source(r))
        if " " not in join.kind and join.kind != "CROSS":
            if not r.sees("ON"):  # as in a JOIN b JOIN c ON ... ON ...
                with r.nested():
                    join.right = joined(r, join.right)
            r.expect("ON")
            join.on = expressions.condition(r)
    return source


def _source(r: TokenReader) -> tree.Source:
    source: tree.Source
    ahead = 0
    while r.peek(ahead + 1).key == ".":
        ahead += 2
    r.refuse("( INSERT", "( UPDATE", "( DELETE", "( MERGE", context="{} ... ) as a source of rows")
    if r.take("( VALUES"):
        source = r.closed_by(")", tree.Derived(values(r)))
    elif r.sees("( SELECT") or r.sees("( ( SELECT"):
        source = tree.Derived(subquery(r))
    elif r.take("("):
        with r.nested():
            source = joined(r)
        r.expect(")")
        return source
    elif r.take("STRING_SPLIT ("):
        text = expressions.value(r)
        r.expect(",")
        source = r.closed_by(")", tree.Split(text, expressions.value(r)))
    elif r.take("OPENJSON ("):
        text = expressions.value(r)
        path = expressions.value(r) if r.take(",") else expressions.text_literal("$")
        r.expect(")")
        source = tree.OpenJson(
            text, path, r.parenthesized(_json_column) if r.sees("WITH (") and r.advance() else []
        )
    elif (
        ahead and r.peek(ahead).text.lower() in ("nodes", "query") and r.peek(ahead + 1).key == "("
    ):
        method = expressions.value(r)
        if not isinstance(method, tree.Method) or method.name != "nodes":
            raise r.unexpected("nodes()")
        source = tree.Nodes(method)
    else:
        table = tree.Table(r.table_name())
        table.locks = table_hints(r)
        if r.sees_column_list:
            given = [] if r.take("( )") else r.parenthesized(expressions.value_or_default)
            call = tree.TableCall(table.name, given, alias=_alias(r))
            if call.alias is not None and r.sees_column_list:
                call.columns = r.parenthesized(TokenReader.identifier)
            return call
        table.alias = _alias(r)
        table.locks |= table_hints(r)
        r.refuse("PIVOT", "UNPIVOT", "TABLESAMPLE", "FOR SYSTEM_TIME")
        return table
    source.alias = _alias(r)
    if source.alias is None and not isinstance(source, tree.Split | tree.OpenJson):
        raise r.unexpected("an alias")
    if r.sees_column_list:
        source.columns = r.parenthesized(TokenReader.identifier)
    r.refuse("PIVOT", "UNPIVOT")
    return source


def _json_column(r: TokenReader) -> json_paths.Column:
    name, kind = r.identifier(), r.type()
    return json_paths.Column(
        name, kind, r.string() if r.sees_string else None, bool(r.take("AS JSON"))
    )


def _root(r: TokenReader) -> str:
    return r.parenthesized(TokenReader.string)[0] if r.sees("(") else "root"


def _for_json(r: TokenReader) -> for_json.Shape:
    line, shape = r.line, for_json.Shape(r.expect("AUTO", "PATH"))
    while r.take(","):
        match r.expect("ROOT", "INCLUDE_NULL_VALUES", "WITHOUT_ARRAY_WRAPPER"):
            case "ROOT":
                shape = shape._replace(root=_root(r))
            case "INCLUDE_NULL_VALUES":
                shape = shape._replace(keeps_nulls=True)
            case _:
                shape = shape._replace(is_array=False)
    if shape.root is not None and not shape.is_array:
        raise bad_syntax(13620, "ROOT and WITHOUT_ARRAY_WRAPPER cannot be used together.", line)
    return shape


def _for_xml(r: TokenReader) -> Shape:
    shape = Shape(r.expect("AUTO", "RAW", "PATH"))
    if shape.mode != "AUTO" and r.sees("("):
        shape = shape._replace(element=r.parenthesized(TokenReader.string)[0])
    while r.take(","):
        r.refuse("XMLSCHEMA", "XMLDATA", context="FOR XML with {}")
        match r.expect("TYPE", "ROOT", "ELEMENTS", "BINARY BASE64"):
            case "TYPE":
                shape = shape._replace(typed=True)
            case "ROOT":
                shape = shape._replace(root=_root(r))
            case "ELEMENTS":
                shape = shape._replace(elements=True, nil=r.take("XSINIL", "ABSENT") == "XSINIL")
    return shape


def read(r: TokenReader, prefix: tree.Prefix) -> st.Read:
    line, found = r.line, st.Read(query(r), prefix)
    found.line = line
    hints(r, prefix)
    return found

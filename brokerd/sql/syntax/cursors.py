"""The grammar of cursors."""

from brokerd.sql.errors import bad_syntax
from brokerd.sql.syntax import expressions, queries
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.reader import TokenReader

_OPTIONS = (
    "LOCAL GLOBAL FORWARD_ONLY SCROLL STATIC DYNAMIC KEYSET FAST_FORWARD READ_ONLY INSENSITIVE "
    "TYPE_WARNING"
).split()


def declare(r: TokenReader, name: str) -> st.Statement:
    options = []
    while option := r.take("CURSOR", *_OPTIONS):
        options.append(option)
    r.refuse("SCROLL_LOCKS", "OPTIMISTIC", context="{} cursors")
    r.expect("FOR" if "CURSOR" in options else "CURSOR")
    read = queries.read(r, queries.prefix(r))
    r.refuse("FOR UPDATE", context="cursors {}")
    r.take("FOR READ ONLY")
    has_kind = not {"STATIC", "DYNAMIC", "KEYSET"}.isdisjoint(options)
    scrolls = "SCROLL" in options or (has_kind and "FORWARD_ONLY" not in options)
    is_local = "LOCAL" in options or name.startswith("@")
    is_static = "STATIC" in options or "INSENSITIVE" in options
    is_dynamic = "DYNAMIC" in options or not (is_static or has_kind or "SCROLL" in options)
    return st.DeclareCursor(name, read, is_local, scrolls, is_static, is_dynamic)


def cursor_name(r: TokenReader) -> str:
    r.take("GLOBAL")
    if not r.sees_variable:
        return r.identifier().lower()
    if r.token.text.lower() not in r.cursors:
        raise bad_syntax(137, f'Must declare the cursor variable "{r.token.text}".', r.line)
    return r.advance().text.lower()


def fetch(r: TokenReader) -> st.Statement:
    way = r.take("NEXT", "PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE") or "NEXT"
    distance = expressions.simple_value(r) if way in ("ABSOLUTE", "RELATIVE") else None
    r.take("FROM")
    statement = use(r, way)
    statement.into = r.list_of(TokenReader.variable) if r.take("INTO") else []
    statement.distance = distance
    return statement


def use(r: TokenReader, verb: str) -> st.UseCursor:
    is_global = r.sees("GLOBAL")
    return st.UseCursor(verb, cursor_name(r), is_global=is_global)

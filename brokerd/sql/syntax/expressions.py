"""The grammar of expressions and conditions."""

import math

from brokerd.sql.errors import bad_syntax, unsupported
from brokerd.sql.syntax import lexer, tree
from brokerd.sql.syntax.reader import TokenReader
from brokerd.sql.syntax.tree import Literal, Node
from brokerd.sql.values import casts, dates, types, units
from brokerd.sql.values.date_functions import TAKE_DATE_PART
from brokerd.sql.values.types import Type

COMPOUND_ASSIGNMENTS = ("+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=")
XML_METHODS = ("value", "query", "exist", "nodes", "modify")

_COMPARISONS = {"!=": "<>", "!<": ">=", "!>": "<="} | {s: s for s in "= <> < <= > >=".split()}
_OPPOSITES = {"=": "<>", "<>": "=", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_TRIMS = {"LEADING": "LTRIM", "TRAILING": "RTRIM", "BOTH": "TRIM"}
_WITHOUT_BRACKETS = ("CURRENT_TIMESTAMP", "CURRENT_USER", "SESSION_USER", "SYSTEM_USER", "USER")
RESERVED_FUNCTIONS = ("LEFT", "RIGHT", "COALESCE", "NULLIF", "CONVERT")


def text_literal(text: str, kind: str = "nvarchar") -> Literal:
    return Literal(text, types.sized(kind, units.length(text)))


def integer_in(node: Node | None) -> int | None:
    """Its value, if it is written as an integer."""
    match node:
        case Literal(int(number)):
            return number
        case tree.Operator("-", [Literal(int(number))]):
            return -number
    return None


def condition(r: TokenReader) -> Node:
    return _as_condition(r, _either(r))


def value(r: TokenReader) -> Node:
    with r.nested():
        return _as_value(r, _sum(r))


def value_or_default(r: TokenReader) -> Node:
    return tree.Default() if r.take("DEFAULT") else value(r)


def simple_value(r: TokenReader) -> Node:
    """A literal or a variable: for places where what follows could pass for an operator."""
    if r.sees_variable or r.sees("("):
        return _as_value(r, _primary(r))
    if (least := _least_int(r)) is not None:
        return least
    sign = r.take("-", "+")
    literal = _literal(r)
    if literal is None:
        raise r.unexpected("a constant or a variable")
    return tree.Operator(sign, [literal]) if sign else literal


def assigned(r: TokenReader, target: Node) -> Node:
    """Read the operator and the value that follow the target of an assignment."""
    symbol = r.expect("=", *COMPOUND_ASSIGNMENTS)
    return value_or_default(r) if symbol == "=" else tree.Operator(symbol[0], [target, value(r)])


def _as_condition(r: TokenReader, node: Node) -> Node:
    if not isinstance(node, tree.Condition):
        said = f"A value stands where a condition is expected, near '{r.token.text[:80]}'."
        raise bad_syntax(4145, said, r.line)
    return node


def _as_value(r: TokenReader, node: Node) -> Node:
    if isinstance(node, tree.Condition | tree.Star):
        raise r.unexpected()
    return node


def _either(r: TokenReader) -> Node:
    with r.nested():
        operands = [_both(r)]
        while r.take("OR"):
            operands.append(_both(r))
        return _logic(r, "OR", operands)


def _both(r: TokenReader) -> Node:
    operands = [_predicate(r)]
    while r.take("AND"):
        operands.append(_predicate(r))
    return _logic(r, "AND", operands)


def _logic(r: TokenReader, word: str, operands: list[Node]) -> Node:
    if len(operands) == 1:
        return operands[0]
    return tree.Logic(word, [_as_condition(r, operand) for operand in operands])


def _predicate(r: TokenReader) -> Node:
    if r.take("NOT"):
        with r.nested():
            return tree.Not(_as_condition(r, _predicate(r)))
    if r.take("EXISTS"):
        return tree.Exists(r.read_subquery(r))
    if r.sees("UPDATE ("):
        r.advance()
        return tree.Updated(r.parenthesized(TokenReader.identifier)[0])
    left = _sum(r)
    if isinstance(left, tree.Condition):
        return left
    if r.token.key in _COMPARISONS:
        symbol = r.advance().key
        if symbol in "<>" and r.token.key in ("=", ">"):  # as in `a < = b`
            symbol += r.advance().key
        if symbol not in _COMPARISONS:
            raise r.unexpected()
        if word := r.take("ALL", "ANY", "SOME"):
            return _quantified(_COMPARISONS[symbol], word, _as_value(r, left), r.read_subquery(r))
        return tree.Comparison(_COMPARISONS[symbol], _as_value(r, left), value(r))
    if taken := r.take("IS DISTINCT FROM", "IS NOT DISTINCT FROM"):
        r.refuse("ALL", "ANY", "SOME", context=taken + " {}", instead="Use EXISTS.")
        return tree.Comparison("IS" if "NOT" in taken else "IS NOT", _as_value(r, left), value(r))
    if taken := r.take("IS NULL", "IS NOT NULL"):
        return tree.IsNull(left) if taken == "IS NULL" else tree.Not(tree.IsNull(left))
    taken = r.take("IN", "LIKE", "BETWEEN", "NOT IN", "NOT LIKE", "NOT BETWEEN")
    if taken is None:
        return left
    test: Node
    if taken.endswith("IN"):
        match [_primary(r)] if r.sees("( SELECT") else r.parenthesized(value):
            case [tree.Subquery(query)]:
                test = tree.In(left, query)
            case among:
                test = tree.In(left, among)
    elif taken.endswith("LIKE"):
        test = tree.Like(left, value(r), value(r) if r.take("ESCAPE") else None)
    else:
        low = tree.Comparison(">=", left, value(r))
        r.expect("AND")
        test = tree.Logic("AND", [low, tree.Comparison("<=", left, value(r))])
    return tree.Not(test) if taken.startswith("NOT") else test


def _quantified(symbol: str, word: str, left: Node, query: tree.Query) -> Node:
    if word == "ALL":
        return tree.Not(_quantified(_OPPOSITES[symbol], "ANY", left, query))
    return tree.In(left, query) if symbol == "=" else tree.AnyOf(symbol, left, query)


def value_or_star(r: TokenReader) -> Node:
    if r.take("*"):
        return tree.Star([])
    node = _sum(r)
    return node if isinstance(node, tree.Star) else _as_value(r, node)


def _sum(r: TokenReader) -> Node:
    left = _product(r)
    while r.token.key in ("+", "-", "&", "|", "^"):
        left = tree.Operator(r.advance().key, [_as_value(r, left), _as_value(r, _product(r))])
    return left


def _product(r: TokenReader) -> Node:
    left = _signed(r)
    while r.token.key in ("*", "/", "%"):
        left = tree.Operator(r.advance().key, [_as_value(r, left), _as_value(r, _signed(r))])
    return left


def _least_int(r: TokenReader) -> Literal | None:
    """Without its sign it would be a decimal."""
    if r.token.key == "-" and r.peek().kind == lexer.NUMBER and r.peek().text == str(2**31):
        r.advance(2)
        return Literal(-(2**31), types.INT)
    return None


def _signed(r: TokenReader) -> Node:
    if (least := _least_int(r)) is not None:
        return least
    if r.token.key in ("-", "+", "~"):
        with r.nested():
            symbol = r.advance().key  # a sign binds as loosely as a sum: 100/-10*2 is -5
            return tree.Operator(
                symbol, [_as_value(r, (_signed if symbol == "~" else _product)(r))]
            )
    return _zoned(r, _collated(r))


def _zoned(r: TokenReader, node: Node) -> Node:
    if not r.take("AT TIME ZONE"):
        return node
    with r.nested():
        return _zoned(r, tree.AtTimeZone(_as_value(r, node), _as_value(r, _collated(r))))


def _collated(r: TokenReader) -> Node:
    node = _primary(r)
    while r.sees(".") and r.peek().text.lower() in XML_METHODS:
        r.advance()
        node = _method(r, node, r.advance().text.lower())
    return tree.Collate(node, r.collation()) if r.take("COLLATE") else node


def _literal(r: TokenReader) -> Literal | None:
    kind, text = r.token.kind, r.token.text
    if r.take("NULL"):
        return Literal(None, types.NULL)
    if r.sees_string:
        return text_literal(r.advance().text, "varchar" if kind == lexer.STRING else "nvarchar")
    if kind == lexer.BINARY:
        r.advance()
        content = bytes.fromhex("0" * (len(text) % 2) + text[2:])
        return Literal(content, types.sized("varbinary", len(content)))
    if r.sees("$") and (r.peek().kind == lexer.NUMBER or r.peek().key in ("-", "+")):
        r.advance()
        sign = r.take("-", "+") or ""
        if r.token.kind != lexer.NUMBER:
            raise r.unexpected("an amount")
        money = types.named("money", [], 0)
        return Literal(casts.convert(sign + r.advance().text, types.VARCHAR, money), money)
    if kind != lexer.NUMBER:
        return None
    line = r.advance().line
    whole, point, fraction = text.partition(".")
    whole = whole.lstrip("0")
    if "e" in text.lower():
        if math.isfinite(float(text)):
            return Literal(float(text), types.FLOAT)
    elif not point and int(text) < 2**31:
        return Literal(int(text), Type("int", len(whole) or 1))
    elif len(whole + fraction) <= 38:
        canonical = (whole or "0") + (fraction and "." + fraction)
        return Literal(canonical, Type("decimal", len(whole + fraction) or 1, len(fraction)))
    raise bad_syntax(1007, f"The number '{text}' is out of range.", line)


def _primary(r: TokenReader) -> Node:
    token = r.token
    if (literal := _literal(r)) is not None:
        return literal
    if r.sees_variable and token.text.lower() not in r.variables and token.text.startswith("@@"):
        r.calls.append((r.advance().text.upper(), token.line))
        return tree.Call(token.text.upper(), [])
    if r.sees_variable:
        return r.variable()
    if r.sees("( SELECT"):
        return tree.Subquery(r.read_subquery(r))
    if r.take("("):
        return r.closed_by(")", _either(r))
    if r.take("$ ACTION"):
        return tree.Column(["$action"])
    if r.take("{"):
        return r.closed_by("}", _odbc_literal(r))
    if r.take("CASE"):
        return _case(r)
    if r.take(*_WITHOUT_BRACKETS):
        return tree.Call(token.key, [])
    r.refuse("NEXT VALUE FOR", instead="Use an IDENTITY column.")
    r.refuse("IDENTITY (", context="the function IDENTITY")
    may_be_function = token.key in RESERVED_FUNCTIONS or (token.key and r.sees_identifier)
    if may_be_function and r.peek().key == "(":
        return _call(r)
    if not r.sees_identifier:
        raise r.unexpected()
    parts = [r.identifier()]
    while r.take("."):
        if r.take("*"):
            return tree.Star(parts)
        parts.append("" if r.sees(".") else r.identifier())
    if len(parts) > 1 and r.sees("("):
        if parts[-1].lower() in XML_METHODS and r.peek().kind in (lexer.STRING, lexer.UNICODE):
            return _method(r, tree.Column(parts[:-1]), parts[-1].lower())
        name = tree.Name(parts[-1], *[part or None for part in reversed(parts[-3:-1])])
        return tree.UserCall(name, [] if r.take("( )") else r.parenthesized(value_or_default))
    return tree.Column(parts)


def _odbc_literal(r: TokenReader) -> Node:
    r.refuse("FN", "INTERVAL", context="the ODBC escape {{{} ...}}")
    form, text = r.expect("D", "TS", "T", "GUID"), text_literal(r.string(), "varchar")
    node: Node = tree.Cast(text, types.GUID if form == "GUID" else types.DATETIME)
    if form == "T":  # which is that time today
        today = tree.Cast(tree.Cast(tree.Call("GETDATE", []), types.DATE), types.DATETIME)
        node = tree.Operator("+", [today, node])
    return node


def _method(r: TokenReader, target: Node, name: str) -> tree.Method:
    if name == "modify":
        raise bad_syntax(8137, "Incorrect use of the XML data type method 'modify'.", r.line)
    return method_call(r, target, name)


def method_call(r: TokenReader, target: Node, name: str) -> tree.Method:
    r.expect("(")
    method = tree.Method(target, name, r.string())
    if "sql:variable" in method.path:
        method.variables = {known: tree.Variable(known, t) for known, t in r.variables.items()}
    if name == "value":
        r.expect(",")
        line = r.line
        inner = TokenReader("\n" * (line - 1) + r.string(), r.read_subquery)
        method.type = inner.type()
        if not inner.is_done or method.type.family == "xml":
            raise bad_syntax(9500, "The data type used in the value method is not valid.", line)
    r.expect(")")
    return method


def _case(r: TokenReader) -> Node:
    subject = None if r.sees("WHEN") else value(r)
    branches = []
    r.expect("WHEN")
    while True:
        test = condition(r) if subject is None else value(r)
        r.expect("THEN")
        branches.append((test, value(r)))
        if not r.take("WHEN"):
            break
    otherwise = value(r) if r.take("ELSE") else None
    r.expect("END")
    return tree.Case(branches, otherwise, subject)


def _call(r: TokenReader) -> Node:
    line, name = r.line, r.advance(2).key
    node: Node
    if name in ("CAST", "TRY_CAST"):
        operand = value(r)
        r.expect("AS")
        node = tree.Cast(operand, r.type(30), None, name != "CAST")
    elif name in ("CONVERT", "TRY_CONVERT"):
        kind = r.type(30)
        r.expect(",")
        operand, style = value(r), value(r) if r.take(",") else None
        known = integer_in(style)
        node = tree.Cast(operand, kind, style if known is None else known, name != "CONVERT")
    elif name == "IIF":
        test = condition(r)
        r.expect(",")
        then = value(r)
        r.expect(",")
        node = tree.Case([(test, then)], value(r))
    else:
        r.calls.append((name, line))
        return _plain_call(r, name)
    r.expect(")")
    return node


def _plain_call(r: TokenReader, name: str) -> Node:
    if name in ("JSON_OBJECT", "JSON_ARRAY"):  # their arguments have a grammar of their own
        raise unsupported(f"the function {name}", r.line, "Use FOR JSON.")
    call = tree.Call(name, [], r.take("DISTINCT", "ALL") == "DISTINCT")
    if name in TAKE_DATE_PART:
        call.arguments.append(text_literal(dates.part_named(r.token.text, name, r.advance().line)))
        r.expect(",")
    if name == "TRIM" and r.peek().key not in (")", ".") and (side := r.take(*_TRIMS)):
        characters = [] if r.sees("FROM") else [value(r)]
        r.expect("FROM")
        call.name, call.arguments = _TRIMS[side], [value(r), *characters]
    elif name in ("COUNT", "COUNT_BIG") and not call.distinct and r.take("*"):
        call.arguments.append(Literal(1, types.INT))
    elif not r.sees(")"):
        call.arguments += r.list_of(value)
        if name == "ISJSON" and call.arguments[1:]:
            raise unsupported("ISJSON with a second argument", r.line)
        if name == "TRIM" and r.take("FROM"):
            call.arguments.insert(0, value(r))
    if not r.take(")"):
        raise r.unexpected(f"the end of the arguments of {name}")
    if r.take("WITHIN GROUP ("):
        call.within = r.closed_by(")", order_by(r))
    r.refuse("IGNORE NULLS")
    r.take("RESPECT NULLS")
    if r.take("OVER ("):
        partition = r.list_of(value) if r.take("PARTITION BY") else []
        order = order_by(r)
        call.window = r.closed_by(")", tree.Window(partition, order, _frame(r) if order else None))
    elif r.sees("OVER"):
        raise unsupported("a named window", r.line, "Write the window after OVER.")
    return call


def _frame(r: TokenReader) -> tree.WindowFrame | None:
    if (unit := r.take("ROWS", "RANGE")) is None:
        return None

    def bound(unbounded: str) -> float:
        if r.take("CURRENT ROW"):
            return 0
        if r.take("UNBOUNDED"):
            return math.inf if r.expect(unbounded) == "FOLLOWING" else -math.inf
        if r.sees("-") or (count := r.integer()) >= 2**31:
            raise r.unexpected("a number of rows")
        if unit == "RANGE":
            raise bad_syntax(4194, "RANGE only takes UNBOUNDED and CURRENT ROW.", r.line)
        return count if r.expect("PRECEDING", "FOLLOWING") == "FOLLOWING" else -count

    has_end = r.take("BETWEEN")
    start, end = bound("PRECEDING"), 0.0
    if has_end:
        r.expect("AND")
        end = bound("FOLLOWING")
    if start >= 0 > end or start > 0 >= end:
        raise bad_syntax(4193, "A window frame cannot end before it starts.", r.line)
    return tree.WindowFrame(unit, start, end)


def order_by(r: TokenReader) -> list[tree.Order]:
    if not r.take("ORDER BY"):
        return []
    return r.list_of(lambda r: tree.Order(value(r), r.take("ASC", "DESC") == "DESC"))

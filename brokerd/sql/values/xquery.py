"""Compiles an XQuery to closures over a parsed value.

lxml's own paths are XPath 1.0, which compares text as numbers and has neither types nor sequences.
"""

import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial

from brokerd.sql.errors import unsupported
from brokerd.sql.values import (
    xml_nodes,
    xquery_atoms,
    xquery_constructors,
    xquery_functions,
    xquery_terms,
)
from brokerd.sql.values.xml_nodes import Test
from brokerd.sql.values.xquery_atoms import fault
from brokerd.sql.values.xquery_reader import NAME, NUMBER, Reader
from brokerd.sql.values.xquery_terms import Predicate, Step, Term

_SYMBOLS = {"=": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_COMPARISONS = (*_SYMBOLS, *_SYMBOLS.values())
_KIND_TESTS = ("node", "text", "comment", "processing-instruction")
_NAME_TEST = re.compile(r"\*|[^\W\d]")
#: Operators that SQL Server lacks too, and those that only brokerd lacks.
_ABSENT = ("|", "union", "intersect", "except", "to", "idiv", "treat", "castable")
_REFUSED = ("is", "<<", ">>", "instance")
_ANY_NODE = Test("node")


class Parser(Reader):
    def __init__(
        self, text: str, namespaces: Mapping[str, str], check: Callable[[], None], context: str
    ) -> None:
        """`context` is the kind of node that `.` is."""
        super().__init__(text, namespaces, check)
        #: What sql:variable and sql:column name, in the order of the call's values.
        self.references: list[tuple[str, str]] = []
        #: How many steps within predicates may each go through the whole document again.
        self.nested_scans = 0
        self._contexts = [context]
        self._positional_calls = 0

    def expression(self) -> Term:
        terms = [self.single()]
        while self.take(","):
            terms.append(self.single())
        return xquery_terms.sequence(terms)

    def single(self) -> Term:
        """An expression without a comma."""
        with self.nested():
            if self.token in ("for", "let", "some", "every") and self.following == "$":
                raise unsupported(f"'{self.token}' in XQuery", instead="Use nodes() and FOR XML.")
            if self.token == "if" and self.following == "(":
                self.expect("if", "(")
                condition = self.expression()
                self.expect(")", "then", number=9303)
                then = self.single()
                self.expect("else", number=9303)
                return xquery_terms.choice(condition, then, self.single())
            return self._logic("or", partial(self._logic, "and", self._comparison))

    def _logic(self, word: str, operand: Callable[[], Term]) -> Term:
        terms = [operand()]
        while self.take(word):
            terms.append(operand())
        return xquery_terms.logic(word, terms) if terms[1:] else terms[0]

    def _comparison(self) -> Term:
        operand = partial(self._arithmetic, ("+", "-"), self._product)
        left = operand()
        if word := self.take(*_COMPARISONS):
            holds = getattr(operator, _SYMBOLS.get(word, word))
            return xquery_terms.comparison(holds, left, operand(), word)
        return left

    def _product(self) -> Term:
        return self._arithmetic(("*", "div", "mod"), self._operand)

    def _arithmetic(self, symbols: tuple[str, ...], operand: Callable[[], Term]) -> Term:
        term = operand()
        while symbol := self.take(*symbols):
            function = partial(xquery_atoms.calculate, symbol)
            term = xquery_terms.of_atoms(symbol, "number", function, term, operand())
        return term

    def _operand(self) -> Term:
        signs = []
        while sign := self.take("-", "+"):
            signs.append(sign)
        term = self._path()
        if signs:
            function = partial(xquery_atoms.calculate, "+-"[signs.count("-") % 2], 0)
            term = xquery_terms.of_atoms(signs[0], "number", function, term)
        if self.take("cast"):
            self.expect("as")
            term = xquery_functions.cast(term, self.advance())
            self.expect("?", number=9301)
        if self.token in _ABSENT:
            raise fault(9335, f"SQL Server does not support the syntax '{self.token}'")
        if self.token in _REFUSED:
            raise unsupported(f"'{self.token}' in XQuery")
        return term

    def _context(self) -> Term:
        return Term(lambda focus: [focus.item], self._contexts[-1])

    def _path(self) -> Term:
        steps: list[Step] = []
        if self.token in ("/", "//"):
            start = xquery_terms.ROOT
            if self._contexts[-1] not in xquery_terms.NODE_KINDS:
                raise fault(2374, "a node or set of nodes is required for /")
            self._note_scan(self.token == "/")
            following = self.following
            is_step = following in ("@", ".", "..", "(") or _NAME_TEST.match(following)
            if not is_step and self.take("/"):
                return start
        elif (primary := self._primary()) is not None:
            start = xquery_terms.filtered(primary, self._predicates(primary.kind))
        else:
            start = self._context()
            steps.append(self._step())
        while slash := self.take("/", "//"):
            step = self._step()
            self._note_scan(slash == "//")
            if slash == "/":
                steps.append(step)
            elif step.axis == "child" and not any(one.counts for one in step.predicates):
                steps.append(step._replace(axis="descendant"))
            else:
                steps += [Step("descendant-or-self", _ANY_NODE), step]
        return xquery_terms.path(start, steps)

    def _note_scan(self, is_scan: bool) -> None:
        self.nested_scans += is_scan and len(self._contexts) > 1

    def _step(self) -> Step:
        if self.token == "(":
            raise unsupported("an expression in brackets as a step of a path")
        if dots := self.take(".", ".."):
            axis, test = "self" if dots == "." else "parent", _ANY_NODE
        else:
            axis = "attribute" if self.take("@") else "child"
            if axis == "child" and self.following == "::":
                if (axis := self.advance()) not in xml_nodes.AXES:
                    raise fault(9335, f"SQL Server does not support the syntax '{axis[:128]}'")
                self.advance()
            test = self._test("attribute" if axis == "attribute" else "element")
        self._note_scan(axis in ("parent", "descendant", "descendant-or-self"))
        return Step(axis, test, self._predicates(test.kind))

    def _test(self, kind: str) -> Test:
        if not _NAME_TEST.match(self.token):
            raise self.unexpected()
        written = self.advance()
        if not self.take("("):
            _, local, uri = self.resolve(written, kind == "element")
            return Test(kind, f"{{{uri}}}{local}" if uri else local)
        if written not in _KIND_TESTS:
            raise fault(9335, f"SQL Server does not support {written[:128]}() as a step")
        test = Test(written)
        if written == "processing-instruction" and self.token != ")":
            test = Test(written, self.string())
        self.expect(")")
        return test

    def _predicates(self, kind: str) -> list[Predicate]:
        found = []
        while self.take("["):
            start, calls, scans = self.at, self._positional_calls, self.nested_scans
            self._contexts.append(kind)
            term = self.single()
            self._contexts.pop()
            self.expect("]", number=9303)
            is_test = term.kind == "boolean" or term.kind in xquery_terms.NODE_KINDS
            counts = not is_test or calls != self._positional_calls
            work = self.at - start + xquery_terms.BETWEEN_CHECKS * (self.nested_scans - scans)
            found.append(Predicate(term, work, counts))
        return found

    def _primary(self) -> Term | None:
        token = self.token
        if token.startswith(("'", '"')):
            return xquery_terms.constant(self.string())
        if NUMBER.fullmatch(token):
            name = "double" if "e" in token.lower() else "decimal" if "." in token else "integer"
            if (number := xquery_atoms.cast(self.advance(), name)) in (None, Decimal("inf")):
                raise fault(2342, "invalid numeric constant")
            return xquery_terms.constant(number)
        if self.take("("):
            term = xquery_terms.EMPTY if self.token == ")" else self.expression()
            self.expect(")")
            return term
        if self.take("."):
            return self._context()
        if self.take("<"):
            return xquery_constructors.direct(self, self.expression)
        if self.take("$"):
            raise fault(2227, f"the variable '${self.token[:128]}' was not found")
        if token in xquery_constructors.COMPUTED and self._sees_constructor():
            return xquery_constructors.computed(self, self.expression)
        if NAME.fullmatch(token) and token not in _KIND_TESTS and self.following == "(":
            return self._call()
        return None

    def _sees_constructor(self) -> bool:
        """Its first word could also be the name of an element."""
        start = self.at
        self.advance()
        found = self.token == "{" or bool(NAME.fullmatch(self.token) and self.following == "{")
        self.at = start
        return found

    def _call(self) -> Term:
        name = self.advance().removeprefix("fn:")
        self.advance()
        if name in ("sql:variable", "sql:column"):
            place = len(self.references)
            self.references.append((name.removeprefix("sql:"), self.string()))
            self.expect(")")
            return Term(
                lambda focus: focus.call.values[place], "any", is_fixed=True, references=(place,)
            )
        if name in xquery_functions.POSITIONAL:
            self._positional_calls += 1
            if len(self._contexts) == 1:
                raise fault(2371, f"'{name}()' can only be used within a predicate")
        arguments = [] if self.token == ")" else [self.single()]
        while self.take(","):
            arguments.append(self.single())
        self.expect(")")
        return xquery_functions.call(name, arguments)

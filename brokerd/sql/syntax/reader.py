"""The parser's place in the tokens, and what has been declared so far."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from brokerd.sql.errors import SqlError, bad_syntax, too_deep, unsupported
from brokerd.sql.syntax import lexer
from brokerd.sql.syntax.lexer import RESERVED, Token
from brokerd.sql.syntax.statements import Layout
from brokerd.sql.syntax.tree import Name, Query, Variable
from brokerd.sql.values import types
from brokerd.sql.values.types import Type

T = TypeVar("T")

_MAX_DEPTH = 64


class TokenReader:
    def __init__(
        self,
        text: str,
        read_subquery: Callable[["TokenReader"], Query],
        progress: lexer.Progress | None = None,
    ) -> None:
        """`read_subquery` lets the grammar of expressions reach that of queries, its importer."""
        self.text, self.read_subquery = text, read_subquery
        self._tokens, self._progress = lexer.tokenize(text, progress), progress
        self._depth = 0
        self.at = 0
        self.token = self._tokens[0]
        self.variables: dict[str, Type] = {}
        self.tables: dict[str, Layout] = {}
        self.cursors: set[str] = set()
        self.calls: list[tuple[str, int]] = []
        self.labels: set[str] = set()
        self.jumps: list[tuple[str, int]] = []
        self.module: str | None = None  # the kind of module that this is the body of
        self.loops = self.handlers = 0
        self.quotes_strings = False  # SET QUOTED_IDENTIFIER OFF has been read
        self.undeclared: dict[str, Type] | None = None  # if set, it collects such variables
        self.assumed = types.NULL  # the type that those get

    @property
    def line(self) -> int:
        return self.token.line

    @property
    def is_done(self) -> bool:
        return self.token.kind == lexer.END

    def peek(self, ahead: int = 1) -> Token:
        return self._tokens[min(self.at + ahead, len(self._tokens) - 1)]

    def advance(self, count: int = 1) -> Token:
        token = self.token
        self.at = min(self.at + count, len(self._tokens) - 1)
        self.token = self._tokens[self.at]
        if self.quotes_strings and self.text.startswith('"', self.token.start):
            self.token = self.token._replace(kind=lexer.STRING)
        if self._progress is not None and self.at % lexer.TOKENS_PER_CALL < count:
            self._progress(0)
        return token

    def sees(self, phrase: str) -> bool:
        return all(self.peek(n).key == word for n, word in enumerate(phrase.split()))

    def take(self, *phrases: str) -> str | None:
        """Pass the first of the phrases that comes next, and return it."""
        key = self.token.key
        for phrase in phrases if key else ():
            if phrase.startswith(key) and self.sees(phrase):
                self.advance(phrase.count(" ") + 1)
                return phrase
        return None

    def expect(self, *phrases: str) -> str:
        taken = self.take(*phrases)
        if taken is None:
            raise self.unexpected(" or ".join(phrases) if len(phrases) < 7 else "")
        return taken

    def refuse(self, *phrases: str, context: str = "{}", instead: str = "") -> None:
        line = self.line
        if taken := self.take(*phrases):
            raise unsupported(context.format(taken), line, instead)

    def unexpected(self, wanted: str = "") -> SqlError:
        token = self._tokens[self.at - 1] if self.is_done else self.token
        cure = f" Expected {wanted}." if wanted else ""
        if token.key in RESERVED:
            said = f"Incorrect syntax near the keyword '{token.text}'.{cure}"
            return bad_syntax(156, said, token.line)
        if token.key == "$" and self.peek().key == "(":
            return unsupported("$(name) outside `brokerd sql` and sqlcmd", token.line)
        return bad_syntax(102, f"Incorrect syntax near '{token.text[:80]}'.{cure}", token.line)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise too_deep(self.line)
        yield
        self._depth -= 1

    def source_of(self, read: Callable[["TokenReader"], object]) -> str:
        """Read a part, and return its text as it was written."""
        start = self.token
        read(self)
        return self.text[start.start : self._tokens[self.at - 1].stop]

    def list_of(self, read: Callable[["TokenReader"], T]) -> list[T]:
        found = [read(self)]
        while self.take(","):
            found.append(read(self))
        return found

    def parenthesized(self, read: Callable[["TokenReader"], T]) -> list[T]:
        self.expect("(")
        return self.closed_by(")", self.list_of(read))

    def each_of_list(self, opener: str = "") -> Iterator[None]:
        """Yields before each item of a list with commas, which the loop's body then reads.

        With an `opener`, such as WITH, the list is there only if that word comes next.
        """
        more = not opener or self.take(opener)
        while more:
            yield
            more = self.take(",")

    def closed_by(self, closer: str, found: T) -> T:
        """Expect the token that ends what has just been read."""
        self.expect(closer)
        return found

    def skip_semicolons(self) -> None:
        while self.take(";"):
            pass

    def skip_parentheses(self) -> list[str]:
        """Pass a bracketed list that has no meaning here, and return its words."""
        self.expect("(")
        words, depth = [], 1
        while depth:
            if self.is_done:
                raise self.unexpected(")")
            words.append(self.advance().key)
            depth += {"(": 1, ")": -1}.get(words[-1], 0)
        return words

    @property
    def sees_identifier(self) -> bool:
        token = self.token
        return token.kind == lexer.NAME or (token.kind == lexer.WORD and token.key not in RESERVED)

    @property
    def sees_column_list(self) -> bool:
        return self.sees("(") and not self.sees("( SELECT")

    @property
    def sees_string(self) -> bool:
        return self.token.kind in (lexer.STRING, lexer.UNICODE)

    @property
    def sees_variable(self) -> bool:
        return self.token.kind == lexer.VARIABLE

    def identifier(self) -> str:
        if not self.sees_identifier or not self.token.text:
            raise self.unexpected("a name")
        return self.advance().text

    def word(self) -> str:
        if self.token.kind != lexer.WORD:
            raise self.unexpected()
        return self.advance().key

    def string(self) -> str:
        if not self.sees_string:
            raise self.unexpected("a string")
        return self.advance().text

    def integer(self) -> int:
        sign = -1 if self.take("-") else 1
        if self.token.kind != lexer.NUMBER or not self.token.text.isdigit():
            raise self.unexpected("an integer")
        return sign * int(self.advance().text)

    def switch(self) -> bool:
        return self.expect("ON", "OFF") == "ON"

    def name(self) -> Name:
        line, parts = self.line, ["" if self.sees(".") else self.identifier()]
        while self.take("."):
            parts.append("" if self.sees(".") else self.identifier())
        if len(parts) > 3:
            raise unsupported("linked servers and four-part names", line)
        return Name(parts[-1], *[part or None for part in reversed(parts[:-1])])

    def table_name(self) -> Name:
        if not self.sees_variable:
            return self.name()
        token = self.advance()
        if token.text.lower() not in self.tables:
            raise bad_syntax(1087, f'Must declare the table variable "{token.text}".', token.line)
        return Name(token.text.lower())

    def variable(self) -> Variable:
        if not self.sees_variable:
            raise self.unexpected("a variable")
        token = self.advance()
        name = token.text.lower()
        if name not in self.variables and self.undeclared is not None:
            self.variables[name] = self.undeclared[name] = self.assumed
        if name not in self.variables:
            raise bad_syntax(137, f'Must declare the scalar variable "{token.text}".', token.line)
        return Variable(name, self.variables[name])

    def new_variable(self) -> str:
        if not self.sees_variable:
            raise self.unexpected("a variable")
        token = self.advance()
        name = token.text.lower()
        if name in self.variables or name in self.tables or name in self.cursors:
            said = f"The variable name '{token.text}' has already been declared."
            raise bad_syntax(134, said, token.line)
        return name

    def type(self, default_length: int = 1) -> Type:
        line, is_national = self.line, self.take("NATIONAL")
        name = self.name().name
        if is_national:
            name = "n" + name.lower().replace("character", "char")
        if name.upper() == "DOUBLE" and self.take("PRECISION"):
            name = "float"
        elif self.take("VARYING"):
            name = {"nchar": "nvarchar", "binary": "varbinary"}.get(name.lower(), "varchar")
        arguments = []
        if self.sees("(") and name.lower() == "xml":
            raise unsupported("typed xml", line, "Validate with a message type instead.")
        if self.sees("(") and (self.peek().kind == lexer.NUMBER or self.peek().key == "MAX"):
            arguments = self.parenthesized(lambda r: types.MAX if r.take("MAX") else r.integer())
        return types.named(name, arguments, default_length, line)

    def collation(self) -> str:
        """How the collation named next compares text."""
        line, name = self.line, self.identifier()
        if (compares := types.collation_named(name)) is None:
            cure = "Use a Latin1_General collation, or a binary one."
            raise unsupported(f"the collation {name.upper()}", line, cure)
        return compares

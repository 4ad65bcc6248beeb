"""Reads the text of an XQuery: its tokens, its prolog, and the namespaces of its names."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from brokerd.sql.errors import SqlError, too_deep, too_large, unsupported
from brokerd.sql.values import xml
from brokerd.sql.values.xquery_atoms import fault

_PART = r"[^\W\d][\w.-]*+"
NAME = re.compile(rf"{_PART}(?::{_PART})?")
NUMBER = re.compile(r"(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")

_TOKEN = re.compile(
    rf"""(?s)"(?:[^"]++|"")*+"|'(?:[^']++|'')*+'|{NUMBER.pattern}"""
    rf"|(?:\*|{_PART})(?::(?:\*|{_PART}))?|//|\.\.|::|[!<>]=|<<|>>|.|"
)
_BLANKS = re.compile(r"\s*+")
_COMMENT_MARK = re.compile(r"\(:|:\)")
_ENTITY = re.compile(r"&(?:(lt|gt|amp|quot|apos);|#([0-9]{1,7});|#x0*([0-9a-fA-F]{1,6});)?")
_ENTITIES = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}
_PREDECLARED = {
    "xml": xml.XML_URI,
    "xsi": xml.XSI_URI,
    "xs": "http://www.w3.org/2001/XMLSchema",
}
_LONGEST = 1024 * 1024
_DEEPEST = 40


class Name(NamedTuple):
    prefix: str
    local: str
    uri: str

    def __str__(self) -> str:
        return f"{self.prefix}:{self.local}" if self.prefix else self.local


def unescape(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        if found[0] == "&":
            raise fault(2282, "invalid entity reference. Write & as &amp;")
        if found[1]:
            return _ENTITIES[found[1]]
        code = int(found[2]) if found[2] else int(found[3], 16)
        if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF or xml.FORBIDDEN.match(chr(code)):
            raise fault(2285, "invalid numeric entity reference")
        return chr(code)

    return _ENTITY.sub(character, text)


class Reader:
    """Tokens are read on demand, since the text within a direct constructor has none."""

    def __init__(self, text: str, namespaces: Mapping[str, str], check: Callable[[], None]) -> None:
        if len(text) > _LONGEST:
            raise too_large("An XQuery", _LONGEST)
        self.text, self.at, self._check = text.replace("\r\n", "\n"), 0, check
        self.namespaces = {**_PREDECLARED, **namespaces}
        self._depth, self._seen = 0, (-1, 0, "")
        if not self.token:
            raise fault(6306, "the expression that was passed to the xml method is empty")
        while self.token == "declare" and self.following[:1].isalpha():
            self._declaration()

    def _scan(self, at: int) -> tuple[int, str]:
        """The place and text of the next token, past blanks and comments."""
        while True:
            self._check()
            at = blanks.end() if (blanks := _BLANKS.match(self.text, at)) else at
            if not self.text.startswith("(:", at):
                return at, found[0] if (found := _TOKEN.match(self.text, at)) else ""
            depth = 0
            for mark in _COMMENT_MARK.finditer(self.text, at):
                self._check()
                if not (depth := depth + (1 if mark[0] == "(:" else -1)):
                    at = mark.end()
                    break
            else:
                raise fault(2340, "a comment has no end")

    @property
    def token(self) -> str:
        if self._seen[0] != self.at:
            self._seen = (self.at, *self._scan(self.at))
        return self._seen[2]

    @property
    def _end(self) -> int:
        return len(self.token) + self._seen[1]

    @property
    def following(self) -> str:
        return self._scan(self._end)[1]

    def advance(self) -> str:
        token, self.at = self.token, self._end
        return token

    def take(self, *tokens: str) -> str:
        return self.advance() if self.token in tokens else ""

    def expect(self, *tokens: str, number: int = 2209) -> None:
        for token in tokens:
            if not self.take(token):
                raise self.unexpected(number)

    def unexpected(self, number: int = 2209) -> SqlError:
        return fault(number, f"syntax error near '{self.token[:200] or '<eof>'}'")

    def raw(self, form: re.Pattern[str]) -> re.Match[str] | None:
        """Reads what stands exactly here, with no regard to tokens."""
        self._check()
        if found := form.match(self.text, self.at):
            self.at = found.end()
        return found

    def string(self) -> str:
        quote = self.token[:1]
        if len(self.token) < 2 or quote not in "\"'":
            raise self.unexpected(2225)
        return unescape(self.advance()[1:-1].replace(quote * 2, quote))

    def resolve(self, written: str, is_element: bool) -> Name:
        prefix, _, local = written.rpartition(":")
        if prefix == "*" or written == "*":
            return Name(prefix, local, "*")
        if prefix and not self.namespaces.get(prefix):
            raise fault(2229, f"the name '{prefix}' does not denote a namespace")
        uri = self.namespaces.get(prefix, "") if prefix or is_element else ""
        if "{" in uri or "}" in uri or uri == "*" or xml.FORBIDDEN.search(uri):
            raise unsupported(f"the namespace {uri[:128]!r}, which is not a URI")
        return Name(prefix, local, uri)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise too_deep()
        yield
        self._depth -= 1

    def _declaration(self) -> None:
        self.advance()
        if self.take("namespace"):
            if not re.fullmatch(_PART, self.token):
                raise self.unexpected()
            prefix = self.advance()
            self.expect("=")
        elif self.token == "default" and self.following == "element":
            prefix = ""
            self.expect("default", "element", "namespace")
        else:
            raise unsupported(f"'declare {self.token[:128]}' in XQuery")
        self.namespaces[prefix] = " ".join(self.string().split())
        self.expect(";", number=9327)

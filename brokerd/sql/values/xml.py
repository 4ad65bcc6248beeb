"""The xml type: parsing, canonical text, and paths, which lxml evaluates.

A value may be a fragment, so it is parsed inside a wrapper that stands for the document node.
"""

import base64
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from brokerd.engine.validation import parse_fragment
from brokerd.sql.errors import bad_value, invalid, unsupported

_CACHED_SIZE = 64 * 1024
_NODE_SIZE = 128
_SCAN = re.compile(r"//|::|\.\.|(?<![\w\])*.])/")
_DEFAULT_PREFIX = "brokerd-default"
_STRING = r"""(?:"[^"]*"|'[^']*')"""
_NAME = r"[^\W\d][\w.-]*"
_PROLOG = re.compile(
    rf"\s*declare\s+(?:default\s+element\s+namespace|namespace\s+({_NAME})\s*=)\s*({_STRING})\s*;"
)
_TOKEN = re.compile(
    rf"\s*(?:sql:(?P<outer>variable|column)\s*\(\s*(?P<reference>{_STRING})\s*\)"
    rf"|(?P<literal>{_STRING}|\d+\.?\d*)|(?P<name>(?:(?:\*|{_NAME}):(?!:))?(?:\*|{_NAME}))"
    r"(?P<suffix>\s*(?:\(|::))?|(?P<symbol>//|\.\.|!=|<=|>=|\S))"
)
_FUNCTIONS = (
    "text node comment count string concat contains substring string-length local-name "
    "namespace-uri not true false position last number sum floor ceiling round"
).split()
_OPERATORS = {"eq": "=", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="} | {
    word: word for word in ("and", "or", "div", "mod", "*")
}


def escape(text: str) -> str:
    return (
        text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#x0D;")
    )


def escape_attribute(text: str) -> str:
    return escape(text).replace('"', "&quot;").replace("\n", "&#x0A;").replace("\t", "&#x09;")


def _parse(text: str) -> Any:
    try:
        return parse_fragment(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise bad_value(9400, f"XML parsing: {error}.") from None


_parse_small = lru_cache(maxsize=32)(_parse)


def document(text: str) -> Any:
    """The parsed value. It is cached, since several methods are often called on one value."""
    return _parse_small(text) if len(text) <= _CACHED_SIZE else _parse(text)


def tree_size(text: str) -> int:
    """About the bytes that libxml2 takes for it."""
    return len(text) + _NODE_SIZE * (text.count("<") + 2 * text.count("="))


def canonical(text: str, keeps_blanks: bool = False) -> str:
    root = _parse(text)
    if not keeps_blanks:
        for node in root.iter():
            if node.text and isinstance(node.tag, str) and not node.text.strip(" \t\r\n"):
                node.text = None
            if node.tail and not node.tail.strip(" \t\r\n"):
                node.tail = None
    return markup(root)


def markup(node: Any) -> str:
    from lxml import etree

    if not hasattr(node, "tag"):
        if getattr(node, "is_attribute", False):
            raise invalid(2396, "XQuery: an attribute may not appear outside of an element.")
        return escape(string_of(node))
    text = str(etree.tostring(node, encoding="unicode", with_tail=False))
    if node.getparent() is not None:
        return text
    return "" if text.endswith("/>") else text[text.index(">") + 1 : text.rindex("<")]


def from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        raise bad_value(
            8114, "Error converting XML text, which is not base64, to binary."
        ) from None


def string_of(item: Any) -> str:
    if isinstance(item, bool):
        return str(item).lower()
    if isinstance(item, float):
        return str(int(item)) if item.is_integer() else str(item)
    return str(item.xpath("string()")) if hasattr(item, "tag") else str(item)


class Path:
    """An XQuery that is a path, as XPath 1.0."""

    def __init__(self, text: str, namespaces: Mapping[str, str]) -> None:
        from lxml import etree

        known = {prefix or _DEFAULT_PREFIX: uri for prefix, uri in namespaces.items()}
        known.setdefault("xsi", "http://www.w3.org/2001/XMLSchema-instance")
        while declared := _PROLOG.match(text):
            known[declared[1] or _DEFAULT_PREFIX] = declared[2][1:-1]
            text = text[declared.end() :]
        self._namespaces = {prefix: uri for prefix, uri in known.items() if uri}
        #: What sql:variable and sql:column name, in the order that `select` takes their values.
        self.references: list[tuple[str, str]] = []
        self._text = text.strip()
        self.gives_values = re.match(r"[(\s]*(fn:)?data\s*\(", text) is not None
        #: How many steps within predicates may each go through the whole document again.
        self.nested_scans = len(_SCAN.findall(re.sub(_STRING, "", self._text).partition("[")[2]))
        self._is_self = self._text == "."
        # lxml cannot start at an attribute, so such a path starts at its element instead.
        upward = re.fullmatch(r"(?s)((?:local-name)?\(*)\.\.([^.]*)", self._text)
        self._from_parent = upward and Path(f"{upward[1]}.{upward[2]}", known)
        try:
            self._xpath = etree.XPath(self._translate(), namespaces=self._namespaces)
        except (etree.XPathError, ValueError):
            raise invalid(2209, f"XQuery: syntax error in '{self._text[:200]}'.") from None

    def effort(self, text: str) -> int:
        if not self.nested_scans:
            return len(text)
        nodes: int = (len(text) // 8) ** min(1 + self.nested_scans, 8)
        return len(text) + nodes // 8

    def select(self, context: Any, values: tuple[Any, ...]) -> list[Any]:
        from lxml import etree

        if self._is_self:
            return [context]
        if not hasattr(context, "tag"):
            if self._text == "local-name(.)":
                return [(context.attrname or "").rpartition("}")[2]]
            if self._from_parent is None or not hasattr(context, "getparent"):
                raise unsupported(
                    "a path, other than '.' and '..', from an attribute or a text node"
                )
            parent = context.getparent()
            return self._from_parent.select(
                parent.getparent() if context.is_tail else parent, values
            )
        variables: dict[str, Any] = {f"v{n}": [] if v is None else v for n, v in enumerate(values)}
        try:
            found: Any = self._xpath(context, **variables)
        except (etree.XPathError, ValueError) as error:
            raise invalid(2209, f"XQuery: {error} in '{self._text[:200]}'.") from None
        found = found if isinstance(found, list) else [found]
        return [string_of(item) for item in found] if self.gives_values else found

    def _translate(self) -> str:
        tokens = list(_TOKEN.finditer(self._text))
        out: list[str] = []
        after_operand = False
        for index, token in enumerate(tokens):
            name, symbol = token["name"], token["symbol"]
            previous = out[-1] if out else ""
            was_operand, after_operand = after_operand, True
            if token["outer"]:
                out.append(f"$v{len(self.references)}")
                self.references.append((token["outer"], token["reference"][1:-1]))
            elif token["literal"]:
                out.append(token["literal"])
            elif name and was_operand:
                if name not in _OPERATORS:
                    raise unsupported(f"'{name}' in XQuery", instead="Use a path.")
                out.append(f" {_OPERATORS[name]} {token['suffix'] or ''}")
                after_operand = False
            elif name and token["suffix"]:
                out.append(self._call(name, token["suffix"].strip()))
                after_operand = False
            elif name:
                out.append(self._step(name, previous in ("@", "attribute::")))
            elif symbol in "${}" or (symbol == "<" and not was_operand):
                raise unsupported("variables and constructors in XQuery", instead="Use a path.")
            elif symbol in ("/", "//") and not was_operand:
                is_alone = index + 1 == len(tokens) or tokens[index + 1]["symbol"] in (")", "]")
                out.append("/*" if is_alone else "/*" + symbol)
                after_operand = is_alone
            else:
                out.append(symbol)
                after_operand = symbol in (")", "]", ".", "..")
        # XPath 1.0 has no predicate on these two.
        return "".join(out).replace("..[", "parent::*[").replace(".[", "self::node()[")

    def _call(self, name: str, suffix: str) -> str:
        name = name.removeprefix("fn:")
        if suffix == "::" or name in _FUNCTIONS:
            return name + suffix
        if name in ("data", "empty"):
            return "(" if name == "data" else "not("
        raise unsupported(f"the XQuery function {name}()")

    def _step(self, name: str, is_attribute: bool) -> str:
        prefix, _, local = name.rpartition(":")
        if prefix == "*":
            return f"*[local-name()='{local}']"
        if prefix and prefix != "xml" and prefix not in self._namespaces:
            raise invalid(2229, f"XQuery: the name '{prefix}' does not denote a namespace.")
        if not prefix and not is_attribute and name != "*" and _DEFAULT_PREFIX in self._namespaces:
            return f"{_DEFAULT_PREFIX}:{name}"
        return name

"""Writes what an XQuery gives as markup: constructed nodes, copies of nodes, and values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from brokerd.sql.errors import bad_value
from brokerd.sql.values import types, xml, xml_nodes, xquery_atoms
from brokerd.sql.values.xml_nodes import Attribute, Spend, Text
from brokerd.sql.values.xquery_atoms import ATOMS
from brokerd.sql.values.xquery_reader import Name

_TAG = re.compile(r"<[^\s/>]+")


@dataclass(frozen=True, slots=True)
class NewAttribute:
    name: Name
    value: str


@dataclass(frozen=True, slots=True)
class NewElement:
    name: Name
    declared: Mapping[str, str]
    content: Sequence[Any]


@dataclass(frozen=True, slots=True)
class NewText:
    value: str


@dataclass(frozen=True, slots=True)
class Verbatim:
    """A comment or a processing instruction."""

    markup: str


def is_attribute(item: Any) -> bool:
    return isinstance(item, Attribute | NewAttribute)


def scope_of(element: Any) -> dict[str, str]:
    return {prefix or "": uri for prefix, uri in element.nsmap.items()}


def allowed(text: str) -> str:
    if bad := xml.FORBIDDEN.search(text):
        said = f"the character 0x{ord(bad[0]):04X} is not allowed in XML"
        raise bad_value(6309, f"XML well-formedness check: {said}.")
    return text


class Writer:
    """A scope has the namespace of each prefix at the place where the markup will stand."""

    def __init__(self, spend: Spend) -> None:
        self._spend, self._size = spend, 0
        self._parts: list[str] = []

    def __str__(self) -> str:
        return "".join(self._parts)

    def _add(self, text: str) -> None:
        self._spend(4 + len(text) // 64)
        self._size += len(text)
        types.check_size(self._size)
        if text:
            self._parts.append(text)

    def content(self, items: Sequence[Any], scope: Mapping[str, str]) -> "Writer":
        texts: list[str] = []  # neighbours make one text node
        size, after_atom = 0, False
        for item in items:
            if is_attribute(item):
                said = "an attribute cannot appear outside of an element's start"
                raise bad_value(6307, f"XML well-formedness check: {said}.")
            if isinstance(item, ATOMS):
                texts.append(" " * after_atom + xquery_atoms.text_of(item))
            elif isinstance(item, Text | NewText):
                texts.append(item.value if isinstance(item, NewText) else xml_nodes.string_of(item))
            else:
                self._add(xml.escape_content(allowed("".join(texts))))
                texts.clear()
                self._node(item, scope)
            if texts:
                self._spend(2)
                types.check_size(size := size + len(texts[-1]))
            after_atom = isinstance(item, ATOMS)
        self._add(xml.escape_content(allowed("".join(texts))))
        return self

    def attributes(self, items: Sequence[Any], scope: dict[str, str], taken: list[str]) -> "Writer":
        """`taken` has the names that the element has already. New prefixes are added to `scope`."""
        seen = set(map(xml_nodes.split, taken))
        for item in items:
            new = item if isinstance(item, NewAttribute) else _copied(item)
            prefix, local, uri = new.name
            if (uri, local) in seen:
                raise bad_value(6308, f"XML well-formedness check: duplicate attribute '{local}'.")
            seen.add((uri, local))
            if uri and uri != xml.XML_URI:
                count = 0
                while scope.get(prefix, uri) != uri:
                    prefix = f"p{(count := count + 1)}"
                self._declare(prefix, uri, scope)
            self._add(f' {Name(prefix, local, uri)}="{xml.escape_attribute(allowed(new.value))}"')
        return self

    def _declare(self, prefix: str, uri: str, scope: dict[str, str]) -> None:
        if scope.get(prefix, "") != uri and prefix != "xml":
            scope[prefix] = uri
            self._add(xml.declaration(prefix, uri))

    def _node(self, node: Any, scope: Mapping[str, str]) -> None:
        if isinstance(node, NewElement):
            self._element(node, {**scope, **node.declared})
        elif isinstance(node, Verbatim):
            self._add(allowed(node.markup))
        elif (kind := xml_nodes.kind_of(node)) == "element":
            self._add(_moved(node, scope))
        elif kind == "document" and scope.get(""):
            self.content(list(xml_nodes.children(node)), scope)
        else:
            self._add(xml.markup(node))

    def _element(self, element: NewElement, scope: dict[str, str]) -> None:
        self._add(f"<{element.name}")
        for prefix, uri in element.declared.items():
            self._add(xml.declaration(prefix, allowed(uri)))
        self._declare(element.name.prefix, element.name.uri, scope)
        attributes: list[Any] = []
        rest: list[Any] = []
        is_late = False
        for item in element.content:
            (attributes if is_attribute(item) and not is_late else rest).append(item)
            is_late |= not is_attribute(item) and not isinstance(item, (*ATOMS, Text, NewText))
        self.attributes(attributes, scope, [])._add(">")
        count = len(self._parts)
        self.content(rest, scope)
        if len(self._parts) == count:
            self._parts[-1] = "/>"
        else:
            self._add(f"</{element.name}>")


def _copied(attribute: Attribute) -> NewAttribute:
    uri, local = xml_nodes.split(attribute.name)
    known = {"xml": xml.XML_URI, **scope_of(attribute.owner)} if uri else {}
    prefix = next((prefix for prefix, bound in known.items() if prefix and bound == uri), "")
    return NewAttribute(Name(prefix, local, uri), xml_nodes.string_of(attribute))


def _moved(element: Any, scope: Mapping[str, str]) -> str:
    """lxml declares all that the element inherits, but only what it needs there is kept."""
    text = xml.markup(element)
    own = scope_of(element)
    if not own and not scope:
        return text
    tag, end, rest = text.partition(">")
    for prefix, uri in scope_of(element.getparent()).items():
        is_needed = scope.get(prefix, "") != uri and (not prefix or f"{prefix}:" in text)
        if own[prefix] == uri and not is_needed:
            tag = tag.replace(xml.declaration(prefix, uri), "", 1)
    if scope.get("") and "" not in own:
        tag = _TAG.sub(r'\g<0> xmlns=""', tag, count=1)
    return tag + end + rest

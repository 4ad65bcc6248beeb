"""The nodes of a parsed xml value, and the axes between them.

lxml has objects for elements, comments and processing instructions. Attributes and text get theirs
here. An element with no parent is the document node.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

Spend = Callable[[int], None]


class Attribute(NamedTuple):
    owner: Any
    name: str


class Text(NamedTuple):
    """The text at the start of an element, or the text after a node."""

    owner: Any
    is_tail: bool


class Test(NamedTuple):
    """What a step accepts. The name is `{uri}local`, where either part may be `*`."""

    kind: str
    name: str = "{*}*"

    def accepts(self, node: Any) -> bool:
        if self.kind == "node":
            return True
        if kind_of(node) != self.kind:
            return False
        uri, local = split(self.name)
        has_uri, has_local = split(name_of(node))
        return uri in ("*", has_uri) and local in ("*", has_local)


def kind_of(node: Any) -> str:
    if isinstance(node, Attribute | Text):
        return "attribute" if isinstance(node, Attribute) else "text"
    if isinstance(node.tag, str):
        return "document" if node.getparent() is None else "element"
    return "processing-instruction" if hasattr(node, "target") else "comment"


def name_of(node: Any) -> str:
    field = {"attribute": "name", "element": "tag", "processing-instruction": "target"}
    return str(getattr(node, field[kind])) if (kind := kind_of(node)) in field else ""


def split(name: str) -> tuple[str, str]:
    uri, _, local = name.rpartition("}")
    return uri[1:], local


def string_of(node: Any) -> str:
    if isinstance(node, Attribute):
        return str(node.owner.get(node.name))
    if isinstance(node, Text):
        return str(node.owner.tail if node.is_tail else node.owner.text)
    if next(iter(node), None) is None:
        return node.text or ""
    return str(node.xpath("string()", smart_strings=False))


def parent_of(node: Any) -> Any:
    if isinstance(node, Attribute | Text):
        is_tail = isinstance(node, Text) and node.is_tail
        return node.owner.getparent() if is_tail else node.owner
    return node.getparent()


def root_of(node: Any) -> Any:
    return (node.owner if isinstance(node, Attribute | Text) else node).getroottree().getroot()


def _may_have_children(node: Any) -> bool:
    return not isinstance(node, tuple) and isinstance(node.tag, str)


def children(node: Any) -> Iterator[Any]:
    if _may_have_children(node):
        if node.text:
            yield Text(node, False)
        for child in node:
            yield child
            if child.tail:
                yield Text(child, True)


def _attributes(node: Any) -> list[Attribute]:
    return [Attribute(node, name) for name in node.attrib] if _may_have_children(node) else []


def _descendants(node: Any) -> Iterator[Any]:
    levels = [children(node)]
    while levels:
        if (child := next(levels[-1], None)) is None:
            levels.pop()
        else:
            yield child
            levels.append(children(child))


def _subtree(node: Any) -> Iterator[Any]:
    yield node
    yield from _descendants(node)


AXES: dict[str, Callable[[Any], Iterable[Any]]] = {
    "child": children,
    "attribute": _attributes,
    "descendant": _descendants,
    "descendant-or-self": _subtree,
    "self": lambda node: [node],
    "parent": lambda node: [] if (parent := parent_of(node)) is None else [parent],
}


def finder(axis: str, test: Test) -> Callable[[Any, Spend], list[Any]]:
    """Gives the nodes of one step from a node. The common steps leave the search to lxml."""
    name, along = test.name, AXES[axis]

    def elements(node: Any, spend: Spend) -> list[Any]:
        found: list[Any] = []
        if _may_have_children(node):
            for one in node.iterchildren(name) if axis == "child" else node.iterdescendants(name):
                found.append(one)
                if not len(found) % 256:
                    spend(256)
            spend(len(found) % 256)
        return found

    def attribute(node: Any, spend: Spend) -> list[Any]:
        return [Attribute(node, name)] if _may_have_children(node) and name in node.attrib else []

    def any_nodes(node: Any, spend: Spend) -> list[Any]:
        found = []
        for one in along(node):
            spend(4)
            if test.accepts(one):
                found.append(one)
        return found

    if test.kind == "element" and axis in ("child", "descendant"):
        return elements
    return attribute if test.kind == axis == "attribute" and "*" not in name else any_nodes


def in_document_order(found: list[Any], spend: Spend) -> list[Any]:
    """Each node once. Only the smallest subtree that holds them all is walked."""
    wanted = set(found)
    if len(wanted) < 2:
        return found[:1]
    line = [found[0]]
    while (parent := parent_of(line[-1])) is not None:
        line.append(parent)
    heights, top = {node: height for height, node in enumerate(line)}, 0
    for node in wanted:
        while node not in heights:
            spend(1)
            node = parent_of(node)
        top = max(top, heights[node])
    has_attributes = any(isinstance(node, Attribute) for node in wanted)
    ordered = []
    for node in _subtree(line[top]):
        spend(4)
        if node in wanted:
            ordered.append(node)
        if has_attributes:
            ordered += [one for one in _attributes(node) if one in wanted]
    return ordered

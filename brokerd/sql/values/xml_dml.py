"""XML DML, the language of modify(): insert, delete and replace value of.

New markup does not go through lxml's tree, which would choose its own prefixes and let an element
fall into its new parent's namespace. A marker holds its place until the tree has been written.
"""

import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

from brokerd.sql.errors import bad_value
from brokerd.sql.values import types, xml, xml_nodes, xml_writer, xquery_terms
from brokerd.sql.values.xml_nodes import Attribute, Text
from brokerd.sql.values.xml_writer import NewAttribute, Writer
from brokerd.sql.values.xquery import Parser
from brokerd.sql.values.xquery_atoms import ATOMS, fault
from brokerd.sql.values.xquery_terms import Focus, Term

_SIBLINGS = ("element", "text", "comment", "processing-instruction")
_BASE = f"{{{xml.XML_URI}}}base"


class Change(NamedTuple):
    #: Changes the tree that has the focus, and gives its new text.
    apply: Callable[[Focus], str]
    #: The SQL values that are inserted as they are. Only these may be xml.
    inserted: tuple[int, ...] = ()


class _Target(NamedTuple):
    """The nodes that a statement works on, and the error if they are of another kind."""

    term: Term
    kinds: tuple[str, ...]
    number: int

    def check(self, kind: str) -> None:
        if kind not in self.kinds:
            raise fault(self.number, f"the target must be one of: {', '.join(self.kinds)}")

    def checked(self) -> "_Target":
        if self.term.is_built:
            raise fault(2359, "the target may not be a constructed node")
        if self.term.kind not in ("node", "empty"):
            self.check(self.term.kind)
        return self

    def nodes(self, focus: Focus) -> list[Any]:
        for node in (found := self.term.run(focus)):
            focus.call.spend(2)
            self.check(xml_nodes.kind_of(node))
            if isinstance(node, Attribute) and node.name == _BASE:
                raise fault(self.number, "the attribute xml:base cannot be changed")
        return found


def statement(p: Parser) -> Change:
    if p.take("insert"):
        return _insert(p)
    if p.take("delete"):
        return _delete(_Target(p.expression(), (*_SIBLINGS, "attribute"), 2264).checked())
    if p.take("replace"):
        return _replace(p)
    p.expression()
    if p.token:
        raise p.unexpected()
    raise fault(6305, "modify() requires insert, delete or replace value of")


def _insert(p: Parser) -> Change:
    source, place = p.single(), ""
    if p.take("as"):
        if not (place := p.take("first", "last")):
            raise p.unexpected(2351)
        p.expect("into")
    elif not (place := p.take("into", "before", "after")):
        raise p.unexpected(2248)
    is_beside, term = place in ("before", "after"), p.single()

    def check(is_single: bool, has_no_nodes: bool, has_attributes: bool) -> None:
        if not is_single:
            raise fault(2226, "the target of 'insert' must be a single node. Write (path)[1]")
        if has_no_nodes:
            raise fault(2207, "only non-document nodes can be inserted. For a value, use text {}")
        if has_attributes and is_beside:
            raise fault(2258, "an attribute cannot be inserted before or after a node")

    kind = source.kind
    check(term.is_single, kind in (*xquery_terms.ATOM_KINDS, "document"), kind == "attribute")
    kinds, number = (_SIBLINGS, 2249) if is_beside else (("element", "document"), 2240)
    target = _Target(term, kinds, number).checked()

    def apply(focus: Focus) -> str:
        items, nodes = source.run(focus), target.nodes(focus)
        attributes = [item for item in items if xml_writer.is_attribute(item)]
        check(len(nodes) < 2, bool(items) and isinstance(items[0], ATOMS), bool(attributes))
        if not nodes or not items:
            return xml.markup(focus.item)
        node, marker = nodes[0], "m" + secrets.token_hex(16)
        parent = xml_nodes.parent_of(node) if is_beside else node
        scope, spend = xml_writer.scope_of(parent), focus.call.spend
        if any(isinstance(a, NewAttribute) and str(a.name) == "xml:base" for a in attributes):
            raise fault(2207, "the attribute xml:base cannot be inserted")
        added = ""
        if attributes and parent is not focus.item:
            added = str(Writer(spend).attributes(attributes, scope, parent.keys()))
            items = [item for item in items if not xml_writer.is_attribute(item)]
        content = str(Writer(spend).content(items, scope))
        if added:
            parent.set(marker, "")
        if content:
            _mark(node, place, marker)
        text = xml.markup(focus.item)
        types.check_size(len(text) + len(added) + len(content))
        text = text.replace(f' {marker}=""', added).replace(marker, content)
        # This joins the new text to its neighbours, and checks the depth.
        return xml.canonical(text, keeps_blanks=True)

    return Change(apply, source.references)


def _mark(node: Any, place: str, marker: str) -> None:
    if isinstance(node, Text):
        slot, is_first = node, place == "before"
    elif place in ("first", "after"):
        slot, is_first = Text(node, place == "after"), True
    elif place == "before":
        slot, is_first = _text_before(node), False
    else:
        last = next(node.iterchildren(reversed=True), None)
        slot, is_first = Text(node, False) if last is None else Text(last, True), False
    _set(slot, marker + _get(slot) if is_first else _get(slot) + marker)


def _text_before(node: Any) -> Text:
    previous = node.getprevious()
    return Text(node.getparent(), False) if previous is None else Text(previous, True)


def _get(slot: Text) -> str:
    return (slot.owner.tail if slot.is_tail else slot.owner.text) or ""


def _set(slot: Text, text: str) -> None:
    setattr(slot.owner, "tail" if slot.is_tail else "text", text or None)


def _delete(target: _Target) -> Change:
    def apply(focus: Focus) -> str:
        from lxml import etree

        marker = "m" + secrets.token_hex(16)
        # Text goes first, while it still follows the node by which it is known.
        for node in sorted(set(target.nodes(focus)), key=lambda one: not isinstance(one, Text)):
            focus.call.spend(4)
            if isinstance(node, Attribute):
                node.owner.attrib.pop(node.name, None)
            elif isinstance(node, Text):
                _set(node, "")
            elif isinstance(node.tag, str):
                node.tag = marker
            else:
                stand_in = etree.Element(marker)
                stand_in.tail = node.tail
                node.getparent().replace(node, stand_in)
        # lxml removes them all in one pass, and leaves the text that follows each.
        etree.strip_elements(focus.item, marker, with_tail=False)
        return xml.markup(focus.item)

    return Change(apply)


def _replace(p: Parser) -> Change:
    p.expect("value", "of", number=2205)
    term = p.single()
    p.expect("with", number=2205)
    value = p.expression()

    def check(is_single: bool) -> None:
        if not is_single:
            raise fault(2337, "the target of 'replace' must be at most one node. Write (path)[1]")

    check(term.is_single)
    target = _Target(term, ("attribute", "text"), 2356).checked()
    if value.is_built:
        raise fault(9310, "the 'with' clause of 'replace value of' cannot have constructed XML")

    def apply(focus: Focus) -> str:
        nodes = target.nodes(focus)
        check(len(nodes) < 2)
        for node in nodes:
            items = value.run(focus)
            if not items and isinstance(node, Attribute):
                raise bad_value(6320, "XQuery: an attribute's value cannot be an empty sequence.")
            if not items and value.kind != "empty":
                raise bad_value(6325, "XQuery: only '()' may replace text with an empty sequence.")
            text = xml_writer.allowed(xquery_terms.joined(items, focus.call))
            if isinstance(node, Attribute):
                node.owner.set(node.name, text)
            else:
                _set(node, text)
        types.check_size(len(result := xml.markup(focus.item)))
        return result

    return Change(apply)

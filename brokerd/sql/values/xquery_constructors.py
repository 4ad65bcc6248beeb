"""Compiles XQuery's constructors: direct ones, which look like XML, and computed ones."""

import re
from collections.abc import Callable
from typing import Any

from brokerd.sql.values import xml, xquery_terms
from brokerd.sql.values.xml_writer import NewAttribute, NewElement, NewText, Verbatim
from brokerd.sql.values.xquery_atoms import ATOMS, fault
from brokerd.sql.values.xquery_reader import NAME, Name, Reader, unescape
from brokerd.sql.values.xquery_terms import EMPTY, Focus, Term

#: Reads an expression, with its commas.
Expression = Callable[[], Term]

COMPUTED = ("element", "attribute", "text", "comment", "processing-instruction", "document")

_COMMENT = re.compile(r"(?s)!--(.*?)-->")
_INSTRUCTION = re.compile(r"(?s)\?([^\W\d][\w.-]*+)(?:\s++(.*?))?\?>")
_CDATA = re.compile(r"(?s)!\[CDATA\[(.*?)\]\]>")
_ATTRIBUTE = re.compile(rf"""\s++({NAME.pattern})\s*+=\s*+(["'])""")
_TAG_END = re.compile(r"\s*+(/?)>")
_END_TAG = re.compile(rf"</({NAME.pattern})\s*+>")
_CHARACTERS = re.compile(r"(?:[^<{}]++|\{\{|\}\})++")
_IN_QUOTES = {q: re.compile(rf"(?:[^<{{}}{q}]++|\{{\{{|\}}\}}|{q}{q})*+") for q in "\"'"}
_MARKS = {mark: re.compile(re.escape(mark)) for mark in "<{\"'"}


def _fixed(node: Any, kind: str) -> Term:
    return Term(lambda focus: [node], kind, is_built=True)


def _undoubled(text: str) -> str:
    return unescape(text.replace("{{", "{").replace("}}", "}"))


def _enclosed(r: Reader, expression: Expression) -> Term:
    term = EMPTY if r.token == "}" else expression()
    r.expect("}")
    return term


def _attribute(name: Name, value: Term) -> Term:
    run = xquery_terms.opened(value).run
    return Term(
        lambda focus: [NewAttribute(name, xquery_terms.joined(run(focus), focus.call))],
        "attribute",
        is_built=True,
    )


def _element(name: Name, declared: dict[str, str], parts: list[Term]) -> Term:
    def run(focus: Focus) -> list[Any]:
        content: list[Any] = []
        for part in parts:
            items = part.run(focus)
            focus.call.hold(items)
            # Blanks stand between the values of one expression, but not between two expressions.
            if items and isinstance(items[0], ATOMS):
                items = [NewText(xquery_terms.joined(items, focus.call))]
            content += items
        return [NewElement(name, declared, content)]

    return Term(run, "element", is_built=True)


def computed(r: Reader, expression: Expression) -> Term:
    word = r.advance()
    if word not in ("element", "attribute", "text"):
        number = {"comment": 9326, "processing-instruction": 9325}.get(word, 9335)
        raise fault(number, f"SQL Server has no computed {word} constructors")
    if word == "text":
        r.expect("{")
        value = xquery_terms.opened(_enclosed(r, expression))

        def text(focus: Focus) -> list[Any]:
            items = value.run(focus)
            return [NewText(xquery_terms.joined(items, focus.call))] if items else []

        return Term(text, "text", is_built=True)
    if r.token == "{":
        raise fault(9315, f"the name of a computed {word} must be a constant")
    if r.token.partition(":")[0] == "xmlns":
        raise fault(9316, "a computed constructor cannot declare a namespace")
    name = r.resolve(r.advance(), word == "element")
    r.expect("{")
    content = _enclosed(r, expression)
    return _element(name, {}, [content]) if word == "element" else _attribute(name, content)


def direct(r: Reader, expression: Expression) -> Term:
    """The `<` has been read."""
    if found := r.raw(_COMMENT):
        if "--" in found[1] or found[1].endswith("-"):
            raise fault(9322, "a comment cannot hold '--' or end with '-'")
        return _fixed(Verbatim("<" + found[0]), "comment")
    if found := r.raw(_INSTRUCTION):
        if found[1].lower() == "xml":
            raise fault(2294, "'xml' is not allowed as a processing instruction's target")
        markup = f"<?{found[1]} {found[2]}?>" if found[2] else f"<?{found[1]}?>"
        return _fixed(Verbatim(markup), "processing-instruction")
    if found := r.raw(_CDATA):
        return _fixed(NewText(found[1]), "text")
    if not (found := r.raw(NAME)):
        raise r.unexpected()
    outer = r.namespaces
    with r.nested():
        element = _direct_element(r, expression, found[0])
    r.namespaces = outer
    return element


def _direct_element(r: Reader, expression: Expression, tag: str) -> Term:
    declared: dict[str, str] = {}
    values: dict[str, Term] = {}
    while found := r.raw(_ATTRIBUTE):
        written, value = found[1], _attribute_value(r, expression, found[2])
        first, _, prefix = written.partition(":")
        if written in values or (first == "xmlns" and prefix in declared):
            raise fault(2271, f"duplicate attribute '{written}'")
        if first != "xmlns":
            values[written] = value
        elif not isinstance(value.literal, str):
            raise fault(9338, "the value of a namespace declaration must be a literal")
        elif prefix and not value.literal.strip():
            raise fault(2348, "a prefix cannot have an empty namespace")
        else:
            declared[prefix] = " ".join(value.literal.split())
            r.namespaces = {**r.namespaces, prefix: declared[prefix]}
    if not (end := r.raw(_TAG_END)):
        raise r.unexpected()
    name = r.resolve(tag, True)
    parts = [_attribute(r.resolve(written, False), value) for written, value in values.items()]
    return _element(name, declared, parts if end[1] else parts + _content(r, expression, tag))


def _attribute_value(r: Reader, expression: Expression, quote: str) -> Term:
    parts: list[Term] = []
    while not parts or not r.raw(_MARKS[quote]):
        if (found := r.raw(_IN_QUOTES[quote])) and found[0]:
            text = found[0].replace(quote * 2, quote).replace("\n", " ")
            parts.append(xquery_terms.constant(_undoubled(text)))
        elif r.raw(_MARKS["{"]):
            parts.append(_enclosed(r, expression))
        elif r.raw(_MARKS[quote]):
            return xquery_terms.constant("")
        else:
            raise r.unexpected()
    if len(parts) > 1:
        raise fault(9313, "an attribute's value is either text or one expression. Use concat()")
    return parts[0]


def _content(r: Reader, expression: Expression, tag: str) -> list[Term]:
    parts = []
    while not (end := r.raw(_END_TAG)):
        if found := r.raw(_CHARACTERS):
            if found[0].strip(xml.BLANKS):
                parts.append(_fixed(NewText(_undoubled(found[0])), "text"))
        elif r.raw(_MARKS["{"]):
            parts.append(_enclosed(r, expression))
        elif r.raw(_MARKS["<"]):
            parts.append(direct(r, expression))
        else:
            raise r.unexpected()
    if end[1] != tag:
        raise fault(2323, f"the end tag '{end[1]}' does not match the opening tag '{tag}'")
    return parts

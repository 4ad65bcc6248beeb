"""The xml type: parsing, and canonical text.

A value may be a fragment, so it is parsed inside a wrapper that stands for the document node.
"""

import base64
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from brokerd.engine.validation import parse_fragment
from brokerd.sql.errors import bad_value

XML_URI = "http://www.w3.org/XML/1998/namespace"
XSI_URI = "http://www.w3.org/2001/XMLSchema-instance"
BLANKS = " \t\r\n"
#: The characters that XML allows nowhere, not even as references.
FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

_CACHED_SIZE = 64 * 1024
_NODE_SIZE = 128
_DEEPEST = 128
_BLANK_REFERENCE = re.compile(r"&#(?:x0*+(?:20|[9aAdD])|0*+(?:32|9|10|13));")
_BLANK_START = re.compile(r">(?:[ \t\n]|&#13;)++<")
#: What SQL Server writes otherwise than lxml. Comments and instructions match only to be skipped.
_RESPELLED = re.compile(
    r"(?s)<!--.*?-->|<\?.*?\?>|&#(?P<code>9|10|13);"
    r"|(?<![^>])(?P<blanks>(?:[ \t\n]|&#13;)++)(?![^<])"
)
#: SQL Server's numbers, by libxml2's words.
_FAULTS = {
    "DOCTYPE": 6359,
    "is not closed": 9400,
    "tag mismatch": 9436,
    "redefined": 9437,
    "Namespace prefix": 9459,
    "Entity '": 9448,
    "xmlParseEntityRef": 9421,
    "EntityRef: expecting": 9411,
    "invalid Char value": 9420,
    "invalid xmlChar value": 9420,
    "Char 0x": 9420,
    "AttValue: \" or ' expected": 9413,
    "Unescaped '<'": 9415,
    "invalid element name": 9455,
    "declaration allowed only": 9438,
}


def reference(character: str) -> str:
    return f"&#x{ord(character):02X};"


def escape(text: str) -> str:
    return (
        text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#x0D;")
    )


def escape_attribute(text: str) -> str:
    return escape(text).replace('"', "&quot;").replace("\n", "&#x0A;").replace("\t", "&#x09;")


def escape_content(text: str) -> str:
    """Text of blanks alone ends with a reference, so that parsing it again keeps it."""
    if text and not text.strip(BLANKS):
        return escape(text[:-1]) + reference(text[-1])
    return escape(text)


def declaration(prefix: str, uri: str) -> str:
    return f' xmlns{prefix and ":"}{prefix}="{escape_attribute(uri)}"'


def parse(text: str) -> Any:
    """A tree of the caller's own, which it may change."""
    try:
        return parse_fragment(text.removeprefix("\ufeff"))
    except ValueError as error:
        number = next((n for words, n in _FAULTS.items() if words in str(error)), 9400)
        # In text that was cut short, libxml2 finds fault with the wrapper's end tag.
        if number in (9415, 9455, 9413) and ">" not in text[text.rfind("<") :]:
            number = 9400
        raise bad_value(number, f"XML parsing: {error}.") from None


_parse_small = lru_cache(maxsize=32)(parse)


def document(text: str) -> Any:
    """The parsed value. It is cached, since several methods are often called on one value."""
    return _parse_small(text) if len(text) <= _CACHED_SIZE else parse(text)


def tree_size(text: str) -> int:
    """About the bytes that libxml2 takes for it."""
    return len(text) + _NODE_SIZE * (text.count("<") + 2 * text.count("="))


def canonical(text: str, keeps_blanks: bool = False) -> str:
    root = parse(text)
    if text.count("<") > _DEEPEST and root.xpath(f"boolean(*{'/*' * _DEEPEST})"):
        raise bad_value(6335, f"An xml value may have at most {_DEEPEST} levels of nested nodes.")
    if not keeps_blanks:
        _drop_blanks(root, text)
    return markup(root)


def _drop_blanks(root: Any, text: str) -> None:
    # A blank that is written as a reference counts as text. Only a second tree can tell which.
    pairs: Iterator[tuple[Any, Any]] = ((node, node) for node in root.iter())
    if "&#" in text and _BLANK_REFERENCE.search(text):
        marked = parse(_BLANK_REFERENCE.sub(r"x\g<0>", text))
        pairs = zip(root.iter(), marked.iter(), strict=True)
    may_keep = "xml:space" in text
    for node, twin in pairs:
        is_blank = twin.text and isinstance(node.tag, str) and not twin.text.strip(BLANKS)
        if is_blank and not (may_keep and _preserves(node)):
            node.text = None
        is_blank = twin.tail and not twin.tail.strip(BLANKS)
        if is_blank and not (may_keep and _preserves(node.getparent())):
            node.tail = None


def _preserves(element: Any) -> bool:
    while element is not None:
        if (space := element.get(f"{{{XML_URI}}}space")) is not None:
            return bool(space == "preserve")
        element = element.getparent()
    return False


def markup(node: Any) -> str:
    """Of the document, an element, a comment or a processing instruction."""
    from lxml import etree

    text = str(etree.tostring(node, encoding="unicode", with_tail=False))
    if "&#" in text or _BLANK_START.search(text):
        text = _RESPELLED.sub(_respell, text)
    if node.getparent() is not None:
        return text
    return "" if text.endswith("/>") else text[text.index(">") + 1 : text.rindex("<")]


def _respell(found: re.Match[str]) -> str:
    if found["blanks"]:
        return escape_content(found["blanks"].replace("&#13;", "\r"))
    return reference(chr(int(found["code"]))) if found["code"] else found[0]


def from_base64(text: str) -> bytes | None:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        return None

"""Message bodies that remember their encoding.

Such a varbinary(max) value is a str: one character for the encoding, then the text. So it
passes through variables, queries and tables, and a cast reads it right whoever sent it.
"""

from typing import Any

from brokerd_protocol.system import XML_ENCODING, xml_body

UTF16, CODE_PAGE = "utf-16-le", "cp1252"

_MARKS = {"utf-8": "8", UTF16: "L", XML_ENCODING: "X", CODE_PAGE: "W"}
_ENCODINGS = {mark: encoding for encoding, mark in _MARKS.items()}


def received(body: bytes, encoding: str | None) -> bytes | str | None:
    if not body:
        return None
    if encoding in _MARKS:
        try:
            marked = _MARKS[encoding] + body.decode(encoding)
        except UnicodeError:
            return body
        if encoding != XML_ENCODING or body.startswith(b"\xff\xfe"):
            return marked
    return body


def encoded(value: bytes | str) -> tuple[bytes, str | None]:
    if isinstance(value, bytes):
        return value, None
    encoding = _ENCODINGS[value[0]]
    if encoding == CODE_PAGE and value.isascii():  # the code page's own encoder is slow
        return value[1:].encode(), encoding
    return xml_body(value[1:]) if encoding == XML_ENCODING else value[1:].encode(encoding), encoding


def raw(value: Any) -> bytes:
    return value if isinstance(value, bytes) else encoded(value)[0]


def narrow(text: str) -> tuple[bytes, str]:
    """A varchar's bytes: one a character, unless that would lose some."""
    try:
        return text.encode("ascii" if text.isascii() else CODE_PAGE), CODE_PAGE
    except UnicodeError:
        return text.encode(), "utf-8"


def fits_code_page(text: str | None) -> bool:
    return text is None or text.isascii() or narrow(text)[1] == CODE_PAGE


def from_text(text: str, encoding: str) -> str:
    return _MARKS[encoding] + text

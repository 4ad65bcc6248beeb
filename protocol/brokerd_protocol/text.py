"""Reading bytes as text, in the same way wherever that is done."""

import codecs
import re

_DECLARED = re.compile(rb"\A<\?xml\s[^>]*?encoding\s*=\s*[\"']([\w.-]{1,40})[\"']")
_NOT_CHARACTER_SETS = ("unicode-escape", "raw-unicode-escape", "idna", "punycode", "undefined")


def decode(content: bytes, encoding: str | None = None) -> str:
    """In `encoding`, or the one that an XML declaration names, or as UTF-8 or UTF-16.

    Raises UnicodeError if the bytes are not such text.
    """
    if encoding is None and (declared := _DECLARED.match(content)):
        name = declared[1].decode()
        try:
            if codecs.lookup(name).name in _NOT_CHARACTER_SETS:
                raise LookupError
            if not name.lower().startswith("utf"):
                return content.decode(name)
        except LookupError:
            raise UnicodeError(f"its XML declaration names the unknown encoding {name!r}") from None
    return content.decode(encoding or unicode_encoding(content))


def unicode_encoding(content: bytes) -> str:
    """The encoding that a byte order mark names, or else the zero bytes of an ASCII character.

    Other content is UTF-8. Only the first four bytes count, so nothing is guessed from the text.
    """
    if content.startswith((codecs.BOM_UTF32_BE, codecs.BOM_UTF32_LE)):
        return "utf-32"
    if content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE)):
        return "utf-16"
    if content.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    if len(content) == 2 or len(content) >= 4:
        if not content[0]:
            return "utf-32-be" if content[1:2] == b"\0" and len(content) > 2 else "utf-16-be"
        if not content[1]:
            return "utf-32-le" if content[2:4] == b"\0\0" else "utf-16-le"
    return "utf-8"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

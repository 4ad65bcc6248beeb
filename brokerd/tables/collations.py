"""How values compare. Indexes are built on these, so their order must never change."""

import re
import sqlite3
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from brokerd.tables import folding

TEXT, NUMBER, INSTANT, GUID = "folded", "number", "instant", "guid"
VARIANT = "variant"
#: Text's collations, by whether they mind case and accents.
OF_TEXT = {"CI_AS": TEXT, "CI_AI": "plain", "CS_AS": "cased", "CS_AI": "cased_plain"}
#: SQLite collates only text, so binary values are compared in hexadecimal.
PADDED, AS_HEX, FROM_HEX = "padded", "as_hex", "from_hex"

Compare = Callable[[str, str], int]

_ACCENTS = re.compile("[\u0300-\u036f]+")
_ASCII_CASES = {code: "01"[chr(code).isupper()] for code in range(128)}
_STROKES = str.maketrans("øØđĐłŁħĦ", "oOdDlLhH")  # accents that do not decompose
_LIGATURES = str.maketrans({"ß": "ss", "æ": "ae", "œ": "oe", "þ": "th"})


def _text_key(text: str) -> tuple[str, str]:
    """Without case or trailing blanks. An accented letter sorts beside its plain one."""
    folded = folding.lower(text.rstrip(" "))
    if folded.isascii():
        return folded, folded
    apart = folding.decompose(folded.translate(_LIGATURES))
    return _ACCENTS.sub("", apart), apart


def without_accents(text: str) -> str:
    return text if text.isascii() else _ACCENTS.sub("", folding.decompose(text)).translate(_STROKES)


def _cases(text: str) -> str:
    """A digit for each letter, so that a small letter sorts before its capital."""
    text = text.rstrip(" ")
    if text.isascii():
        return text.translate(_ASCII_CASES)
    digits = []
    for char in without_accents(text):
        small = folding.lower(char)
        digits.append("01"[small != char] * len(small.translate(_LIGATURES)))
    return "".join(digits)


def _variant_key(variant: str) -> tuple[int, Any]:
    """Families of types are ordered first, and then the values within one."""
    name, _, _, text = variant.split(":", 3)
    if name == "uniqueidentifier":
        return 0, _guid_key(text)
    if name.endswith("binary"):
        return 1, _padded_key(text)
    if name.endswith("char"):
        return 2, _text_key(text)
    if "date" in name or name == "time":
        return 5, int(text[:19])
    return 4 if name in ("real", "float") else 3, Decimal(text)


def _guid_key(text: str) -> bytes:
    """SQL Server compares the last group first."""
    value = bytes.fromhex(text.replace("-", ""))
    return value[10:] + value[8:10] + value[7::-1]


def as_hex(value: bytes | None) -> str | None:
    return None if value is None else value.hex()


def _from_hex(text: str | None) -> bytes | None:
    return None if text is None else bytes.fromhex(text)


def _padded_key(value: bytes | str) -> str:
    """The shorter of two binary values is padded with zeros."""
    return (value if isinstance(value, str) else value.hex()).rstrip("0")


KEYS: dict[str, Callable[[Any], Any]] = {
    TEXT: _text_key,
    OF_TEXT["CI_AI"]: lambda text: _text_key(text)[0].translate(_STROKES),
    OF_TEXT["CS_AS"]: lambda text: (*_text_key(text), _cases(text)),
    OF_TEXT["CS_AI"]: lambda text: (_text_key(text)[0].translate(_STROKES), _cases(text)),
    VARIANT: _variant_key,
    NUMBER: Decimal,
    INSTANT: lambda text: text[:19],
    GUID: _guid_key,
    PADDED: _padded_key,
}


def install(
    db: sqlite3.Connection, wrap: Callable[[str, Compare], Compare] = lambda name, compare: compare
) -> None:
    for name in KEYS:
        db.create_collation(name, wrap(name, comparer(name)))
    db.create_function(AS_HEX, 1, as_hex, deterministic=True)
    db.create_function(FROM_HEX, 1, _from_hex, deterministic=True)


def comparer(name: str) -> Compare:
    key = KEYS[name]

    def compare(left: str, right: str) -> int:
        if left == right:
            return 0
        a, b = key(left), key(right)
        return int(a > b) - int(a < b)

    return compare

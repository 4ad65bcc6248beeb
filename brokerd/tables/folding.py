"""Lower case and decomposition as of Unicode 14.0, whichever version this Python has."""

import re
import unicodedata
from collections.abc import Iterator

from brokerd.tables import unicode14

_SIGMA, _FINAL_SIGMA = "\u03a3", "\u03c2"


def _range(text: str) -> tuple[int, int]:
    first, _, last = text.partition("-")
    return int(first, 16), int(last or first, 16)


def _character_class(table: str) -> str:
    spans = (rf"\U{first:08x}-\U{last:08x}" for first, last in map(_range, table.split()))
    return f"[{''.join(spans)}]"


def _lower_cases() -> Iterator[tuple[int, str]]:
    yield 0x130, "i\u0307"  # the only one that becomes two characters
    for item in unicode14.LOWER.split():
        capitals, _, small = item.partition(":")
        first, last = _range(capitals)
        distance = int(small, 16) - first
        for code in range(first, last + 1, 2 if distance == 1 else 1):
            yield code, chr(code + distance)


_LOWER = dict(_lower_cases())
_CASED, _IGNORABLE = map(_character_class, (unicode14.CASED, unicode14.CASE_IGNORABLE))
_ENDS_WORD = re.compile(f"({_CASED}{_IGNORABLE}*+){_SIGMA}(?!{_IGNORABLE}*+{_CASED})")
_DECOMPOSABLE = re.compile(f"{_character_class(unicode14.DECOMPOSED_OR_COMBINING)}+")
# Latin, Greek and Cyrillic blocks that have no room for new characters; punctuation; kana,
# ideographs and Hangul. The capital sigma is left out, as its neighbours decide its lower case.
_UNSETTLED = re.compile(
    "[^\0-\u0377\u0384-\u038a\u038c\u038e-\u03a1\u03a4-\u052f\u1e00-\u1eff\u2000-\u2064\u20ac"
    "\u3000-\u303f\u3041-\u3096\u3099-\u30ff\u4e00-\u9fff\uac00-\ud7a3]"
)


def is_settled(text: str) -> bool:
    """Whether it has only characters that later versions of Unicode treat as 14.0 does."""
    return text.isascii() or not _UNSETTLED.search(text)


def lower(text: str) -> str:
    if text.isascii():
        return text.lower()
    if _SIGMA in text:
        text = _ENDS_WORD.sub(rf"\1{_FINAL_SIGMA}", text)
    return text.translate(_LOWER)


def decompose(text: str) -> str:
    """NFD. Unicode never changes it for a character that exists, so later ones are kept from it."""
    if is_settled(text):
        return unicodedata.normalize("NFD", text)
    return _DECOMPOSABLE.sub(lambda run: unicodedata.normalize("NFD", run[0]), text)

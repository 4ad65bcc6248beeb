"""Searching text as its collation asks: LIKE, and the folding that other searches share."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from brokerd.sql.errors import SqlError
from brokerd.sql.values import jobs, types, units
from brokerd.sql.values.types import Type
from brokerd.tables import collations

Fold = Callable[[str], str]

#: Latin, Greek and Cyrillic. Other scripts keep the order of their code points.
_ALPHABETS = (range(0x530), range(0x1E00, 0x2000))
#: Unicode does not decompose these, but a range has them beside their plain letters.
_STROKED = str.maketrans(
    {own: plain + "\u0338" for own, plain in zip("øØđĐðÐłŁħĦ", "oOdDdDlLhH", strict=True)}
)


class Matching(NamedTuple):
    compares: str
    counts_blanks: bool  # at the end of the text, as Unicode does

    @classmethod
    def of(cls, *kinds: Type) -> "Matching":
        compares = types.collated(types.NVARCHAR, *kinds).compares
        return cls(compares, any(kind.is_unicode for kind in kinds))


def folder(*kinds: Type) -> Fold:
    """Makes characters that compare equal the same, and leaves each in its place."""
    return _FOLDS[Matching.of(*kinds).compares]


def _caseless(text: str) -> str:
    if text.isascii():
        return text.lower()
    # A dotted capital I would become two characters.
    return "İ".join(map(str.lower, text.split("İ"))).replace("ς", "\u03c3")


def _plain(text: str) -> str:
    return text if text.isascii() else text.translate(_plain_letters())


@cache
def _plain_letters() -> dict[int, str]:
    plain = {code: collations.without_accents(chr(code)) for span in _ALPHABETS for code in span}
    return {code: char for code, char in plain.items() if len(char) == 1}


_FOLDS: dict[str, Fold] = {
    "CI_AS": _caseless,
    "CI_AI": lambda text: _caseless(_plain(text)),
    "CS_AS": str,
    "CS_AI": _plain,
    types.EXACT: str,
}


@cache
def _ranks() -> dict[int, int]:
    """Moves each character to its place in the collation, so that a range has no gaps."""
    key = collations.KEYS[collations.OF_TEXT["CS_AS"]]
    keys: dict[int, Any] = {code: (chr(code),) for code in range(_ALPHABETS[-1].stop)}
    for span in _ALPHABETS:  # the zero keeps a blank from being stripped
        keys.update({code: key(chr(code).translate(_STROKED) + "\0") for code in span})
    return {code: rank for rank, code in enumerate(sorted(keys, key=keys.__getitem__))}


def like(matching: Matching) -> Callable[..., bool]:
    def matches(text: str, pattern: str, escape: str | None = None) -> bool:
        if escape is not None and len(escape) != 1:
            raise SqlError(506, f'The escape character "{escape}" of LIKE is not valid.')
        return _match(text, pattern, escape, matching) is not None

    return units.counting(matches)


def position(pattern: str, text: str, matching: Matching) -> int:
    if (found := _match(text, pattern, None, matching)) is None:
        return 0
    return found.start(1) + 1 if pattern.startswith("%") and pattern.strip("%") else 1


def like_effort(text: str, pattern: str) -> int:
    effort = jobs.search(text, pattern)
    if effort <= jobs.ON_THREAD and " " * 256 in (inner := text.rstrip(" ")):
        effort += inner.count(" ") ** 2 // 256  # each may be tried as the first trailing blank
    return effort


def _match(text: str, pattern: str, escape: str | None, matching: Matching) -> re.Match[str] | None:
    if len(pattern) > 8000:
        raise SqlError(8152, "A pattern has at most 8000 characters.")
    is_ranked = "[" in pattern and "-" in pattern and matching.compares != types.EXACT
    if is_ranked and matching.compares.startswith("CI"):  # small ASCII letters are in order
        is_ranked = not (text.isascii() and pattern.isascii())
    expression, fold = _compiled(pattern, escape, matching, is_ranked)
    return expression.fullmatch(fold(text))


@lru_cache(maxsize=512)
def _compiled(
    pattern: str, escape: str | None, matching: Matching, is_ranked: bool
) -> tuple[re.Pattern[str], Fold]:
    """Group 1 starts where the first stretch after a leading % matched."""
    unranked = _FOLDS[matching.compares]
    fold: Fold = (lambda text: unranked(text).translate(_ranks())) if is_ranked else unranked
    stretches, symbols = [""], _symbols(pattern, fold(pattern), escape)
    for sign, char in symbols:
        if sign == "%":
            stretches += [""] * (len(stretches) == 1 or stretches[-1] != "")
        elif sign == "[":
            stretches[-1] += _one_of(symbols)
        else:
            stretches[-1] += "." if sign == "_" else re.escape(char) or "(?!)"
    # Atomic groups take each stretch at its first place, so that no pattern can take for ever.
    middle = "".join(f"(?>.*?({stretch}))" for stretch in stretches[1:-1])
    last = f".*({stretches[-1]})" if len(stretches) > 1 else "()"
    blanks = "" if matching.counts_blanks else re.escape(fold(" ")) + "*+"
    return re.compile(f"{stretches[0]}{middle}{last}{blanks}", re.S), fold


def _symbols(pattern: str, folded: str, escape: str | None) -> Iterator[tuple[str, str]]:
    """Each character as written, unless it is escaped, and as folded. A last escape has neither."""
    pairs = zip(pattern, folded, strict=True)
    for sign, char in pairs:
        yield ("", next(pairs, ("", ""))[1]) if sign == escape else (sign, char)


def _one_of(symbols: Iterator[tuple[str, str]]) -> str:
    members = []
    for sign, char in symbols:
        if sign == "]":
            break
        members.append((sign, char))
    else:
        return "(?!)"
    is_negated = len(members) > 1 and members[0][0] == "^"
    body, at = "", int(is_negated)
    while at < len(members):
        is_range = at + 2 < len(members) and members[at + 1][0] == "-"
        low, high = members[at][1], members[at + 2 * is_range][1]
        body += f"{re.escape(low)}-{re.escape(high)}" * (low <= high)
        at += 3 if is_range else 1
    return f"[{'^' * is_negated}{body}]" if body else "." if is_negated else "(?!)"

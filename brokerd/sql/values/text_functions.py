"""The functions of text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from brokerd.sql.errors import SqlError, unsupported
from brokerd.sql.values import bodies, matching, types, units
from brokerd.sql.values.operators import Function, Signature
from brokerd.sql.values.types import BIGINT, FLOAT, INT, MAX, NVARCHAR, VARBINARY, Type

_NAME_PART = re.compile(r'(\[(?:[^\]]++|\]\])*+\]|"(?:[^"]++|"")*+"|[^.\["]*+)\.')
_LARGEST_WINDOW = 1024 * 1024
_CLOSERS = {"[": "]", "]": "]", "(": ")", ")": ")", "<": ">", ">": ">", "{": "}", "}": "}"}
#: The length of a value that becomes text implicitly. Those of other types have 40.
_WIDTHS = {
    "null": 1,
    "bit": 1,
    "tinyint": 4,
    "smallint": 6,
    "int": 12,
    "bigint": 24,
    "decimal": 41,
    "float": 32,
}
#: Windows reads the five bytes that its code page leaves out as control characters.
_CODE_PAGE = "".join(bytes([n]).decode(bodies.CODE_PAGE, "ignore") or chr(n) for n in range(256))
_ANY_FLOAT = Context(prec=400, rounding=ROUND_HALF_UP)


def text_of(kind: Type) -> Type:
    """The text type that an argument becomes."""
    if kind.family in ("text", "binary"):
        return types.varying(kind)
    if kind.family == "variant":
        return types.MESSAGE
    return Type("varchar", _WIDTHS.get(kind.name, 40))


def count_of(kind: Type) -> Type:
    """The type of a length or a position in a value."""
    return BIGINT if kind.size == MAX else INT


def _result(size: int, *kinds: Type) -> Type:
    """The type of text that is made of these."""
    kind = Type("nvarchar" if any(kind.is_unicode for kind in kinds) else "varchar")
    size = MAX if size == MAX else max(1, min(size, kind.longest))
    return types.collated(replace(kind, size=size), *kinds)


def _grown(first: Type, *others: Type) -> Type:
    return _result(MAX if first.size == MAX else 8000, first, *others)


def _total(*kinds: Type) -> int:
    sizes = [text_of(kind).size for kind in kinds if kind is not types.NULL]
    return MAX if MAX in sizes else sum(sizes)


def _on_text(apply: Callable[..., Any], *more: Type) -> Function:
    def make(first: Type, *_: Type) -> Signature:
        return Signature((text_of(first), *more), text_of(first), apply)

    return Function(len(more) + 1, len(more) + 1, make)


def _cut(text: str, kind: Type) -> str:
    return text if kind.size == MAX else units.cut(text, kind.size)


def _length(count: int, function: str, error: int = 537) -> int:
    if count < 0:
        raise SqlError(error, f"Invalid length parameter passed to the {function} function.")
    return count


def _upper(text: str) -> str:
    """A letter stays as it is if its capital is several letters, or is in another script."""
    if len(upper := text.upper()) == len(text) and "µ" not in text:
        return upper
    capitals = {ord(char): char.upper() for char in set(text) - {"µ"}}
    return text.translate({code: char for code, char in capitals.items() if len(char) == 1})


def _lower(text: str) -> str:
    """Each letter by itself, so a sigma at the end of a word is like any other."""
    return text.replace("Σ", "\u03c3").replace("İ", "i").lower()


def _trim(at_start: bool, at_end: bool) -> Function:
    def make(*kinds: Type) -> Signature:
        fold = matching.folder(*kinds)

        def apply(text: str, chars: str | None = None) -> str:
            folded, chars = (text, " ") if chars is None else (fold(text), fold(chars))
            start = len(text) - len(folded.lstrip(chars)) if at_start else 0
            return text[start : len(folded.rstrip(chars)) if at_end else None]

        takes = [*map(text_of, kinds)]
        return Signature(takes, types.collated(takes[0], *kinds), apply)

    return Function(1, 2, make)


def _len(kind: Type) -> Signature:
    if kind.family == "binary":
        return Signature((kind,), count_of(kind), lambda v: len(bodies.raw(v).rstrip(b" ")))
    return Signature((text_of(kind),), count_of(kind), lambda v: units.length(v.rstrip(" ")))


def _substring(kind: Type, *_: Type) -> Signature:
    is_binary = kind.family == "binary"
    gives = Type("varbinary", kind.size) if is_binary else text_of(kind)

    def apply(value: Any, start: int, count: int) -> Any:
        stop = max(0, start - 1 + _length(count, "SUBSTRING"))
        return (bodies.raw(value) if is_binary else value)[max(0, start - 1) : stop]

    return Signature((gives, BIGINT, BIGINT), gives, apply if is_binary else units.counting(apply))


def _charindex(*kinds: Type) -> Signature:
    fold = matching.folder(*kinds)

    def in_bytes(wanted: Any, value: Any, start: int = 1) -> int:
        wanted = bodies.raw(wanted)
        return 1 + bodies.raw(value).find(wanted, max(0, start - 1)) if wanted else 0

    def in_text(wanted: str, text: str, start: int = 1) -> int:
        """The window grows, so that a near match is found without folding all the text."""
        wanted, at, window = fold(wanted), max(0, start - 1), 256 + len(wanted)
        while wanted and at < len(text):
            if (found := fold(text[at : at + window + len(wanted)]).find(wanted)) >= 0:
                return at + found + 1
            at, window = at + window, window * 2 if window < _LARGEST_WINDOW else window
        return 0

    gives = count_of(kinds[1])
    if kinds[0].family == kinds[1].family == "binary":
        return Signature((*kinds[:2], BIGINT)[: len(kinds)], gives, in_bytes)
    takes = (*map(text_of, kinds[:2]), BIGINT)
    return Signature(takes[: len(kinds)], gives, units.counting(in_text))


def _patindex(*kinds: Type) -> Signature:
    how = matching.Matching.of(*kinds)
    apply = units.counting(lambda pattern, text: matching.position(pattern, text, how))
    return Signature([*map(text_of, kinds)], count_of(kinds[1]), apply)


def _replace(*kinds: Type) -> Signature:
    gives, fold = _grown(*kinds), matching.folder(*kinds)

    def apply(text: str, old: str, new: str) -> str:
        folded = fold(text)
        parts = folded.split(fold(old)) if old else [folded]
        types.check_size(len(text) + (len(parts) - 1) * (len(new) - len(old)))
        if folded != text:
            at = 0
            for place, part in enumerate(parts):
                parts[place] = text[at : at + len(part)]
                at += len(part) + len(old)
        return _cut(new.join(parts), gives)

    return Signature([*map(text_of, kinds)], gives, apply)


def _translate(*kinds: Type) -> Signature:
    gives, fold = _grown(*kinds), matching.folder(*kinds)

    def apply(text: str, old: str, new: str) -> str:
        if len(old) != len(new):
            raise SqlError(9828, "TRANSLATE's second and third arguments must be equally long.")
        wanted = dict(zip(fold(old)[::-1], new[::-1], strict=True))  # the first one wins
        present = "".join(set(text))
        pairs = zip(present, fold(present), strict=True)
        return _cut(text.translate({ord(own): wanted.get(key, own) for own, key in pairs}), gives)

    return Signature([*map(text_of, kinds)], gives, apply)


def _stuff(kind: Type, start: Type, count: Type, new: Type) -> Signature:
    gives, is_binary = _result(_total(kind, new), kind, new), kind.family == "binary"

    def apply(value: Any, start: Any, count: Any, new: Any) -> Any:
        if None in (value, start, count):
            return None
        if is_binary:
            value, new = bodies.raw(value), bodies.raw(new or b"")
        if not 1 <= start <= len(value) or count < 0:
            return None
        types.check_size(len(value) + len(new or ""))
        result = value[: start - 1] + ("" if new is None else new) + value[start - 1 + count :]
        if gives.size != MAX and len(result) > gives.size:
            raise SqlError(8152, "String or binary data would be truncated.")
        return result

    if is_binary:
        gives = Type("varbinary", gives.size)
        return Signature((kind, BIGINT, BIGINT, VARBINARY), gives, apply, True)
    takes = (text_of(kind), BIGINT, BIGINT, text_of(new))
    return Signature(takes, gives, units.counting(apply), True)


def _replicate(kind: Type, count: Type) -> Signature:
    gives = _grown(kind)

    def apply(text: str, count: int) -> str | None:
        if gives.size != MAX and text:
            count = min(count, gives.size // units.length(text))
        types.check_size(len(text) * count)
        return None if count < 0 else text * count

    return Signature((text_of(kind), BIGINT), gives, apply)


def _join(separator: str | None, parts: tuple[str | None, ...], gives: Type) -> str:
    types.check_size(sum(len(part or "") + len(separator or "") for part in parts))
    return _cut((separator or "").join(part for part in parts if part is not None), gives)


def _joined(kinds: Sequence[Type], size: int) -> tuple[list[Type], Type]:
    """Bytes are read as the result's kind of text."""
    gives = _result(size, *map(text_of, kinds))
    return [gives if kind.family == "binary" else text_of(kind) for kind in kinds], gives


def _concat(*kinds: Type) -> Signature:
    takes, gives = _joined(kinds, _total(*kinds))
    return Signature(takes, gives, lambda *parts: _join("", parts, gives), True)


def _concat_ws(*kinds: Type) -> Signature:
    takes, gives = _joined(kinds, _total(*kinds[1:], *kinds[:1] * (len(kinds) - 2)))
    return Signature(takes, gives, lambda between, *parts: _join(between, parts, gives), True)


def _of_name(apply: Callable[..., Any], second: Type, size: int, least: int) -> Function:
    def make(*kinds: Type) -> Signature:
        gives = types.collated(Type("nvarchar", size), kinds[0])
        return Signature((NVARCHAR, second)[: len(kinds)], gives, apply)

    return Function(least, 2, make)


def _quotename(name: str, mark: str = "[") -> str | None:
    closer = _CLOSERS.get(mark, mark if mark in ("'", '"', "`") else None)
    if closer is None or len(name) > 128 or units.length(name) > 128:
        return None
    opener = next((first for first, last in _CLOSERS.items() if last == closer), closer)
    return opener + name.replace(closer, closer * 2) + closer


def _part_of_name(name: str, place: int) -> str | None:
    parts: list[str] = []
    text, at = name + ".", 0
    while len(parts) < 4 and (found := _NAME_PART.match(text, at)):
        part, at = found[1], found.end()
        parts.append(part[1:-1].replace(part[-1] * 2, part[-1]) if part[:1] in ("[", '"') else part)
    if at < len(text) or not 1 <= place <= len(parts) or not parts[-1]:
        return None
    return parts[-place] if 0 < units.length(parts[-place]) <= 128 else None


def _str(number: float, width: int = 10, decimals: int = 0) -> str | None:
    if not 0 < width <= 8000 or decimals < 0:
        return None
    digits = Decimal(f"{number:.16e}")
    for places in range(min(decimals, 16), -1, -1):
        rounded = digits.quantize(Decimal(1).scaleb(-places), context=_ANY_FLOAT)
        if len(text := f"{rounded:f}") <= width:
            return text.rjust(width)
    return "*" * width


def _ascii(text: str) -> int | None:
    return None if not text else _CODE_PAGE.find(text[0] if text[0] in _CODE_PAGE else "?")


def _character(code: int) -> str | None:
    if 0xD800 <= code <= 0xDFFF:
        raise unsupported("NCHAR of half a surrogate pair", instead="Write the character itself.")
    return chr(code) if 0 <= code <= 0xFFFF else None


def with_constants(name: str, made: Signature, constants: Sequence[int | None]) -> Signature:
    """A count that is written as a number decides the length of the result's type."""
    place = {"LEFT": 1, "RIGHT": 1, "SUBSTRING": 2, "REPLICATE": 1, "SPACE": 0, "STR": 1}.get(name)
    count = None if place is None else constants[place] if constants[place:] else 10
    if count is not None and count < 0 and name in ("LEFT", "SUBSTRING"):
        return made._replace(apply=lambda *_: _length(-1, name, 536), job=None)
    if count is None or count < 0 or made.gives.size == MAX:
        return made
    size = count * made.takes[0].size if name == "REPLICATE" else count
    return made._replace(gives=replace(made.gives, size=max(1, min(size, made.gives.size))))


TEXT_FUNCTIONS = {
    "UPPER": _on_text(_upper),
    "LOWER": _on_text(_lower),
    "LTRIM": _trim(True, False),
    "RTRIM": _trim(False, True),
    "TRIM": _trim(True, True),
    "REVERSE": _on_text(units.counting(lambda text: text[::-1])),
    "LEFT": _on_text(lambda text, count: units.cut(text, _length(count, "LEFT")), BIGINT),
    "RIGHT": _on_text(
        units.counting(lambda text, n: text[-_length(n, "RIGHT", 536) :] if n else ""), BIGINT
    ),
    "LEN": Function(1, 1, _len),
    "SUBSTRING": Function(3, 3, _substring),
    "CHARINDEX": Function(2, 3, _charindex),
    "PATINDEX": Function(2, 2, _patindex),
    "REPLACE": Function(3, 3, _replace),
    "TRANSLATE": Function(3, 3, _translate),
    "STUFF": Function(4, 4, _stuff),
    "REPLICATE": Function(2, 2, _replicate),
    "CONCAT": Function(2, 254, _concat),
    "CONCAT_WS": Function(3, 254, _concat_ws),
    "QUOTENAME": _of_name(_quotename, NVARCHAR, 258, 1),
    "PARSENAME": _of_name(_part_of_name, INT, 128, 2),
    "SPACE": Function.fixed(
        (INT,), Type("varchar", 8000), lambda n: None if n < 0 else " " * min(n, 8000)
    ),
    "STR": Function.fixed((FLOAT, INT, INT), Type("varchar", 8000), _str, 2),
    "ASCII": Function(1, 1, lambda kind: Signature((text_of(kind),), INT, _ascii)),
    "UNICODE": Function.fixed((NVARCHAR,), INT, lambda t: ord(units.apart(t[0])[0]) if t else None),
    "NCHAR": Function.fixed((INT,), Type("nchar", 1), _character),
    "CHAR": Function.fixed(
        (INT,), Type("char", 1), lambda n: _CODE_PAGE[n] if 0 <= n < 256 else None
    ),
}

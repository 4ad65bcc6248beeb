"""Functions whose result depends only on their arguments."""

import hashlib
import math
import re
import zlib
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from brokerd.sql.errors import SqlError, unsupported
from brokerd.sql.values import bodies, casts, jobs, operators, types, units
from brokerd.sql.values.date_functions import DATE_FUNCTIONS
from brokerd.sql.values.json_paths import JSON_FUNCTIONS
from brokerd.sql.values.operators import Function, Signature
from brokerd.sql.values.types import BIGINT, FLOAT, INT, MAX, NVARCHAR, VARBINARY, Type

_SIZES = casts.WIDTHS | {"uniqueidentifier": 16, "float": 8, "real": 4, "date": 3, "money": 8}
_HASHES = {"MD5": "md5", "SHA": "sha1", "SHA1": "sha1", "SHA2_256": "sha256", "SHA2_512": "sha512"}
_PLACEHOLDER = re.compile(r"%(?:%|([-+0 #]*)(\d{1,4}|\*)?(\.\d{1,4}|\.\*)?(?:h|l|I64)?([diosuxX]))")
_NAME_PART = re.compile(r'(\[(?:[^\]]|\]\])*+\]|"(?:[^"]|"")*+"|[^.\["]*+)\.')
_LARGEST_WINDOW = 1024 * 1024
_CLOSERS = {"[": "]", "]": "]", "(": ")", ")": ")", "<": ">", ">": ">", "{": "}", "}": "}"}


def _text(kind: Type) -> Type:
    """The text type that an argument becomes."""
    if kind.family in ("text", "binary"):
        return types.varying(kind)
    if kind.family == "variant":
        return types.MESSAGE
    return Type("varchar", 64)


def _on_text(more: tuple[Type, ...], apply: Callable[..., Any], optional: int = 0) -> Function:
    def make(first: Type, *others: Type) -> Signature:
        return Signature((_text(first), *more[: len(others)]), _text(first), apply)

    return Function(len(more) + 1 - optional, len(more) + 1, make)


def _wide(*kinds: Type) -> Type:
    """The type of text that may grow."""
    name = "nvarchar" if any(kind.is_unicode for kind in kinds) else "varchar"
    return Type(name, MAX if any(kind.size == MAX for kind in kinds) else Type(name).longest)


def _cut(text: str, kind: Type) -> str:
    return text if kind.size == MAX else units.cut(text, kind.size)


def _length(count: int, function: str) -> int:
    if count < 0:
        raise SqlError(537, f"Invalid length parameter passed to the {function} function.")
    return count


def _finder(wanted: str, *kinds: Type) -> re.Pattern[str]:
    return re.compile(re.escape(wanted), 0 if any(kind.minds_case for kind in kinds) else re.I)


def _len(kind: Type) -> Signature:
    if kind.family == "binary":
        return Signature((kind,), INT, lambda value: len(bodies.raw(value)))
    return Signature((_text(kind),), INT, lambda text: units.length(text.rstrip(" ")))


def _datalength(kind: Type) -> Signature:
    if kind.family in ("text", "binary", "xml", "null"):
        to_binary = casts.converter(kind, VARBINARY, True)
        return Signature((kind,), INT, lambda value: len(bodies.raw(to_binary(value))))
    if kind.name in _SIZES:
        size = _SIZES[kind.name]
    elif kind.family == "time":
        size = {"time": 3, "datetime2": 6}.get(kind.name, 8) + (kind.scale > 2) + (kind.scale > 4)
    else:
        size = 5 + 4 * ((kind.size > 9) + (kind.size > 19) + (kind.size > 28))
    return Signature((kind,), INT, lambda value: size)


def _substring(kind: Type, *_: Type) -> Signature:
    is_binary = kind.family == "binary"
    gives = Type("varbinary", kind.size) if is_binary else _text(kind)

    def apply(value: Any, start: int, count: int) -> Any:
        stop = max(0, start - 1 + _length(count, "SUBSTRING"))
        return (bodies.raw(value) if is_binary else value)[max(0, start - 1) : stop]

    return Signature((gives, BIGINT, BIGINT), gives, apply if is_binary else units.counting(apply))


def _find_ascii(wanted: str, text: str, at: int) -> int:
    """Without regard to case. The window grows, so that a near match is found at once."""
    wanted, window = wanted.lower(), 256 + len(wanted)
    while at < len(text):
        if (found := text[at : at + window + len(wanted)].lower().find(wanted)) >= 0:
            return at + found
        at, window = at + window, window * 2 if window < _LARGEST_WINDOW else window
    return -1


def _charindex(*kinds: Type) -> Signature:
    is_exact = any(kind.minds_case for kind in kinds)

    def apply(wanted: str, text: str, start: int = 1) -> int:
        if wanted and wanted.isascii() and text.isascii():
            at = max(0, start - 1)
            return 1 + (text.find(wanted, at) if is_exact else _find_ascii(wanted, text, at))
        found = wanted and _finder(wanted, *kinds).search(text, max(0, start - 1))
        return found.start() + 1 if found else 0

    return Signature(
        (_text(kinds[0]), _text(kinds[1]), BIGINT)[: len(kinds)], INT, units.counting(apply)
    )


def _patindex(pattern: Type, kind: Type) -> Signature:
    def apply(wanted: str, text: str) -> int:
        matching = operators.Matching.of(pattern, kind)
        found = operators.like_pattern(wanted, "", matching).fullmatch(text)
        return 0 if found is None else found.start(1) + 1 if wanted.startswith("%") else 1

    return Signature((NVARCHAR, _text(kind)), INT, units.counting(apply))


def _replace(*kinds: Type) -> Signature:
    gives = _wide(*kinds)

    def apply(text: str, old: str, new: str) -> str:
        parts = _finder(old, *kinds).split(text) if old else [text]
        types.check_size(len(text) + len(parts) * (len(new) - len(old)))
        return _cut(new.join(parts), gives)

    return Signature([_text(kind) for kind in kinds], gives, apply)


def _stuff(kind: Type, start: Type, count: Type, new: Type) -> Signature:
    gives = _wide(kind, new)

    def apply(text: Any, start: Any, count: Any, new: str | None) -> str | None:
        if None in (text, start, count) or not 1 <= start <= len(text) or count < 0:
            return None
        types.check_size(len(text) + len(new or ""))
        return _cut(
            units.together(text[: start - 1] + (new or "") + text[start - 1 + count :]), gives
        )

    return Signature((_text(kind), BIGINT, BIGINT, _text(new)), gives, units.counting(apply), True)


def _replicate(kind: Type, count: Type) -> Signature:
    gives = _wide(kind)

    def apply(text: str, count: int) -> str | None:
        if gives.size != MAX and text:
            count = min(count, gives.size // units.length(text))
        types.check_size(len(text) * count)
        return None if count < 0 else text * count

    return Signature((_text(kind), BIGINT), gives, apply)


def _join(separator: str | None, parts: tuple[str | None, ...], gives: Type) -> str:
    types.check_size(sum(len(part or "") + len(separator or "") for part in parts))
    return _cut((separator or "").join(part for part in parts if part is not None), gives)


def _concat(*kinds: Type) -> Signature:
    gives = _wide(*kinds)
    return Signature([*map(_text, kinds)], gives, lambda *parts: _join("", parts, gives), True)


def _concat_ws(*kinds: Type) -> Signature:
    gives = _wide(*kinds)
    return Signature([*map(_text, kinds)], gives, lambda s, *parts: _join(s, parts, gives), True)


def _quotename(name: str, mark: str = "[") -> str | None:
    closer = _CLOSERS.get(mark, mark if mark in ("'", '"', "`") else None)
    if closer is None or len(name) > 128:
        return None
    opener = next((first for first, last in _CLOSERS.items() if last == closer), closer)
    return opener + name.replace(closer, closer * 2) + closer


def _part_of_name(name: str, place: int) -> str | None:
    parts = _NAME_PART.findall(name + ".")
    if not 1 <= place <= len(parts) <= 4 or ".".join(parts) != name:
        return None
    part: str = parts[-place]
    return (part[1:-1].replace(part[-1] * 2, part[-1]) if part[:1] in ("[", '"') else part) or None


def _str(number: float, width: int = 10, decimals: int = 0) -> str | None:
    if not 0 < width <= 8000 or decimals < 0:
        return None
    for places in range(min(decimals, 16), -1, -1):
        if abs(number) < 1e100:
            rounded = Decimal(number).quantize(Decimal(1).scaleb(-places), context=casts.EXACT)
            if len(text := f"{rounded:f}") <= width:
                return text.rjust(width)
    return "*" * width


def _hashbytes(algorithm: str, content: bytes | str) -> bytes:
    if algorithm.upper() not in _HASHES:
        raise unsupported(f"the hash {algorithm}")
    return hashlib.new(_HASHES[algorithm.upper()], bodies.raw(content)).digest()


def _hash(algorithm: Type, kind: Type) -> Signature:
    to_binary = casts.converter(kind, VARBINARY, True)
    gives = Type("varbinary", 8000)
    return Signature((NVARCHAR, kind), gives, lambda name, v: _hashbytes(name, to_binary(v)))


def _checksum(*kinds: Type) -> Signature:
    """Scripts use CHECKSUM(NEWID()) as a random number. Other values would not be SQL Server's."""
    if kinds != (types.GUID,):
        raise unsupported("CHECKSUM, except of one uniqueidentifier")
    return Signature(kinds, INT, lambda text: zlib.crc32(text.encode()) - 2**31)


def format_message(form: str, arguments: list[Any]) -> str:
    """The printf of RAISERROR and FORMATMESSAGE."""
    remaining = iter(arguments)

    def star() -> str:
        given = next(remaining, None)
        return str(min(given, 4000)) if isinstance(given, int) and given >= 0 else "0"

    def fill(match: re.Match[str]) -> str:
        if match[0] == "%%":
            return "%"
        flags, width, precision, letter = match.groups("")
        width = star() if width == "*" else width
        precision = "." + star() if precision == ".*" else precision
        value = next(remaining, None)
        if value is None:
            return "(null)"
        if isinstance(value, str) != (letter == "s"):
            raise SqlError(2786, f"An argument's type does not match its place, '{match[0]}'.")
        if letter in "ouxX" and value < 0:
            value += 2**32
        return str(f"%{flags}{width}{precision}{letter}" % value)

    text = _PLACEHOLDER.sub(fill, form)
    return text if len(text) <= 2047 else text[:2044] + "..."


def check_substitutes(kinds: list[Type]) -> None:
    for kind in kinds:
        if kind.family not in ("integer", "text", "null"):
            raise SqlError(2748, f"Cannot specify {kind} data type as a substitution parameter.")


def _formatmessage(form: Type, *kinds: Type) -> Signature:
    if form.family != "text":
        raise unsupported("FORMATMESSAGE with a message number")
    check_substitutes(list(kinds))
    return Signature(
        (form, *kinds), types.MESSAGE, lambda f, *a: f and format_message(f, list(a)), True
    )


def _succeeds(kind: Type, target: Type) -> Signature:
    def apply(value: Any) -> int:
        try:
            return int(casts.convert(value, kind, target) is not None and value != "")
        except SqlError:
            return 0

    return Signature((kind,), INT, apply, True)


def _character(code: int) -> str | None:
    if 0xD800 <= code <= 0xDFFF:
        raise unsupported("NCHAR of half a surrogate pair", instead="Write the character itself.")
    return chr(code) if 0 <= code <= 0xFFFF else None


# Numbers


def _on_number(name: str, compute: Callable[..., Any], least: int = 1, most: int = 1) -> Function:
    """The result has the type of the first argument."""

    def make(kind: Type, *others: Type) -> Signature:
        if kind.family not in types.NUMBERS:
            kind = FLOAT
        elif kind.family == "integer":
            kind = BIGINT if kind.name == "bigint" else INT
        gives = kind
        if kind.name == "decimal" and name != "ABS":
            scale = 0 if name in ("FLOOR", "CEILING") else kind.scale
            gives = Type("decimal", min(38, kind.size + 1), scale)
        back = casts.converter(Type("decimal", 38, 19), gives)

        def apply(value: Any, *more: Any) -> Any:
            try:
                return back(compute(Decimal(str(value)), *more))
            except (ArithmeticError, ValueError):
                raise casts.overflow(gives) from None

        return Signature((kind, *[FLOAT if name == "POWER" else INT for _ in others]), gives, apply)

    return Function(least, most, make)


def _round(number: Decimal, places: int, truncates: int = 0) -> Decimal:
    step = Decimal(1).scaleb(-max(-40, min(places, 40)))
    return number.quantize(step, "ROUND_DOWN" if truncates else "ROUND_HALF_UP", casts.EXACT)


def _on_float(compute: Callable[..., float], most: int = 1) -> Function:
    def apply(*numbers: float) -> float:
        try:
            return casts.float_check(compute(*numbers))
        except (ArithmeticError, ValueError):
            raise SqlError(3623, "An invalid floating point operation occurred.") from None

    return Function.fixed((FLOAT,) * most, FLOAT, apply, most - 1)


FUNCTIONS: dict[str, Function] = {
    "UPPER": _on_text((), lambda text: "ß".join(map(str.upper, text.split("ß")))),
    "LOWER": _on_text((), str.lower),
    "LTRIM": _on_text((NVARCHAR,), lambda text, chars=" ": text.lstrip(chars), 1),
    "RTRIM": _on_text((NVARCHAR,), lambda text, chars=" ": text.rstrip(chars), 1),
    "TRIM": _on_text((NVARCHAR,), lambda text, chars=" ": text.strip(chars), 1),
    "REVERSE": _on_text((), units.counting(lambda text: text[::-1])),
    "LEFT": _on_text((BIGINT,), lambda text, count: units.cut(text, _length(count, "LEFT"))),
    "RIGHT": _on_text(
        (BIGINT,), units.counting(lambda text, n: text[-_length(n, "RIGHT") :] if n else "")
    ),
    "LEN": Function(1, 1, _len),
    "DATALENGTH": Function(1, 1, _datalength),
    "SUBSTRING": Function(3, 3, _substring),
    "CHARINDEX": Function(2, 3, _charindex),
    "PATINDEX": Function(2, 2, _patindex),
    "REPLACE": Function(3, 3, _replace),
    "STUFF": Function(4, 4, _stuff),
    "REPLICATE": Function(2, 2, _replicate),
    "CONCAT": Function(2, 254, _concat),
    "CONCAT_WS": Function(3, 254, _concat_ws),
    "HASHBYTES": Function(2, 2, _hash),
    "CHECKSUM": Function(1, 254, _checksum),
    "FORMATMESSAGE": Function(1, 21, _formatmessage),
    "ISNUMERIC": Function(1, 1, lambda kind: _succeeds(kind, FLOAT)),
    "ISDATE": Function(1, 1, lambda kind: _succeeds(kind, types.DATETIME)),
    "QUOTENAME": Function.fixed((NVARCHAR, NVARCHAR), Type("nvarchar", 258), _quotename, 1),
    "PARSENAME": Function.fixed((NVARCHAR, INT), types.SYSNAME, _part_of_name),
    "SPACE": Function.fixed(
        (INT,), Type("varchar", 8000), lambda n: None if n < 0 else " " * min(n, 8000)
    ),
    "STR": Function.fixed((FLOAT, INT, INT), Type("varchar", 8000), _str, 2),
    "ASCII": Function.fixed(
        (NVARCHAR,), INT, lambda t: t[0].encode("cp1252", "replace")[0] if t else None
    ),
    "UNICODE": Function.fixed((NVARCHAR,), INT, lambda t: ord(units.apart(t[0])[0]) if t else None),
    "NCHAR": Function.fixed((INT,), Type("nchar", 1), _character),
    "CHAR": Function.fixed(
        (INT,),
        Type("char", 1),
        lambda n: bytes([n]).decode("cp1252", "replace") if 0 <= n < 256 else None,
    ),
    "ABS": _on_number("ABS", Decimal.copy_abs),
    "SIGN": _on_number("SIGN", lambda number: (number > 0) - (number < 0)),
    "FLOOR": _on_number("FLOOR", math.floor),
    "CEILING": _on_number("CEILING", math.ceil),
    "ROUND": _on_number("ROUND", _round, 2, 3),
    "POWER": _on_number(
        "POWER", lambda number, power: casts.EXACT.power(number, Decimal(power)), 2, 2
    ),
    "SQRT": _on_float(math.sqrt),
    "SQUARE": _on_float(lambda number: number * number),
    "EXP": _on_float(math.exp),
    "LOG": _on_float(math.log, 2),
    "LOG10": _on_float(math.log10),
    "PI": Function.fixed((), FLOAT, lambda: math.pi),
    **DATE_FUNCTIONS,
    **JSON_FUNCTIONS,
}


def _trim_effort(values: Sequence[Any]) -> int:
    return jobs.search(*values) if values[1:] else 0


#: Of the functions whose effort is not the size of their arguments.
_EFFORTS: dict[str, jobs.Effort] = {
    **dict.fromkeys("LEN REPLICATE CONCAT CONCAT_WS ASCII UNICODE QUOTENAME".split(), lambda v: 0),
    **dict.fromkeys(
        "UPPER LOWER REVERSE RIGHT SUBSTRING STUFF DATALENGTH".split(), jobs.unless_ascii
    ),
    **dict.fromkeys(("LTRIM", "RTRIM", "TRIM"), _trim_effort),
    "LEFT": lambda v: min(jobs.unless_ascii(v), v[1]),
    "HASHBYTES": lambda v: jobs.size(v) // 16,
    "CHARINDEX": lambda v: jobs.unless_ascii(v) and jobs.search(v[1], v[0]),
    "PATINDEX": lambda v: operators.like_effort(v[1], v[0]),
    "REPLACE": lambda v: jobs.search(v[0], v[1]),
}


def signature(name: str, given: Sequence[Type]) -> Signature:
    job = jobs.Job(_function, (name, given), _EFFORTS.get(name, jobs.size))
    return FUNCTIONS[name].make(*given)._replace(job=job)


def _function(name: str, given: Sequence[Type]) -> Callable[..., Any]:
    return FUNCTIONS[name].make(*given).apply

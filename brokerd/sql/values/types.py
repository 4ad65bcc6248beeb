"""T-SQL's types. A value has one form, which Python and SQLite both hold as it is.

Integers and bits are ints. Dates and times are ints of 100 ns since the year 1. Decimals,
datetimeoffsets, uniqueidentifiers and xml are canonical text. Binary values are bytes, but see
`bodies`; `variants` has the form of a sql_variant.
"""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache

from brokerd.sql.errors import SqlError, bad_syntax, invalid, too_large, unsupported
from brokerd.tables import collations

MAX = -1
MAX_VALUE = 64 * 1024 * 1024

INTEGER_RANGES = {
    "bit": (0, 1),
    "tinyint": (0, 255),
    "smallint": (-(2**15), 2**15 - 1),
    "int": (-(2**31), 2**31 - 1),
    "bigint": (-(2**63), 2**63 - 1),
}
# In rising precedence.
_FAMILIES = {
    "null": "null",
    "binary": "binary varbinary",
    "text": "char varchar nchar nvarchar",
    "guid": "uniqueidentifier",
    "integer": "bit tinyint smallint int bigint",
    "decimal": "smallmoney money decimal",
    "float": "real float",
    "time": "time date smalldatetime datetime datetime2 datetimeoffset",
    "xml": "xml node",
    "variant": "sql_variant",
}
_FAMILY_OF = {name: family for family, names in _FAMILIES.items() for name in names.split()}
_PRECEDENCE = {name: rank for rank, name in enumerate(_FAMILY_OF)}
_DIGITS = {"bit": 1, "tinyint": 3, "smallint": 5, "int": 10, "bigint": 19}
_CAST_LENGTH = 30  # of text whose length a cast leaves out
_SYNONYMS = {"integer": "int", "numeric": "decimal", "dec": "decimal", "character": "char"}
#: How text compares unless a collation says otherwise, and how a binary collation has it compare.
USUAL, EXACT = "CI_AS", "BIN"
NUMBERS = ("integer", "decimal", "float")


@dataclass(frozen=True, slots=True)
class Type:
    name: str
    size: int = 0  # a length, or a decimal's precision
    scale: int = 0
    compares: str = USUAL  # of text: EXACT, or a key of `collations.OF_TEXT`
    is_collated: bool = False  # by COLLATE in an expression, which beats a column's collation
    family: str = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", _FAMILY_OF[self.name])

    def __str__(self) -> str:
        return "numeric" if self.name == "decimal" else self.name

    @property
    def is_unicode(self) -> bool:
        return self.name in ("nchar", "nvarchar")

    @property
    def minds_case(self) -> bool:
        return not self.compares.startswith("CI")

    @property
    def minds_accents(self) -> bool:
        return not self.compares.endswith("AI")

    @property
    def is_narrow(self) -> bool:
        return self.name in ("char", "varchar")

    @property
    def longest(self) -> int:
        """The greatest length short of `max`."""
        return 4000 if self.is_unicode else 8000

    def may_exceed(self, length: int) -> bool:
        """Whether it is text, binary or xml, and a value can be longer than this."""
        if self.family in ("text", "binary"):
            return self.size == MAX or self.size > length
        return self.name == "xml"

    def collation(self, ordering: bool = False) -> str | None:
        """The collation that compares its values, or None if plain comparison is right."""
        if self.family == "text":
            return collations.OF_TEXT.get(self.compares)
        if self.family == "variant":
            return collations.VARIANT
        if self.family == "binary":
            return collations.PADDED
        if self.family == "decimal":
            return collations.NUMBER
        if self.name == "datetimeoffset":
            return collations.INSTANT
        return collations.GUID if ordering and self.family == "guid" else None


NULL = Type("null")
BIT, TINYINT, SMALLINT, INT, BIGINT = map(Type, INTEGER_RANGES)
FLOAT = Type("float")
GUID = Type("uniqueidentifier")
XML, NODE, VARIANT = Type("xml"), Type("node"), Type("sql_variant")
DATE, DATETIME, DATETIME2 = Type("date"), Type("datetime", 0, 3), Type("datetime2", 0, 7)
DATETIMEOFFSET = Type("datetimeoffset", 0, 7)
SYSNAME = Type("nvarchar", 128)
BROKER_NAME = Type("nvarchar", 256, compares=EXACT)
NVARCHAR, VARCHAR, VARBINARY = Type("nvarchar", MAX), Type("varchar", MAX), Type("varbinary", MAX)
MESSAGE = Type("nvarchar", 4000)

_FIXED = {
    "sysname": SYSNAME,
    "text": VARCHAR,
    "ntext": NVARCHAR,
    "image": VARBINARY,
    "money": Type("money", 19, 4),
    "smallmoney": Type("smallmoney", 10, 4),
    "datetime": DATETIME,
}


def named(name: str, arguments: list[int], default_length: int, line: int = 0) -> Type:
    name = _SYNONYMS.get(name.lower(), name.lower())
    if name not in _FIXED and (name not in _FAMILY_OF or name in ("null", "node")):
        raise unsupported(f"the type {name}", line)
    first = arguments[0] if arguments else None
    if name in _FIXED:
        made, fits = _FIXED[name], not arguments
    elif _FAMILY_OF[name] in ("text", "binary"):
        made = Type(name, default_length if first is None else first)
        fits = len(arguments) < 2 and (
            0 < made.size <= made.longest or (made.size == MAX and "var" in name)
        )
    elif name == "decimal":
        made = Type(name, 18 if first is None else first, arguments[1] if arguments[1:] else 0)
        fits = 0 <= made.scale <= made.size <= 38 and made.size > 0 and len(arguments) < 3
    elif name in ("time", "datetime2", "datetimeoffset"):
        made = Type(name, 0, 7 if first is None else first)
        fits = 0 <= made.scale <= 7 and len(arguments) < 2
    elif name == "float" and first is not None:
        made, fits = Type("real" if first <= 24 else name), 1 <= first <= 53
    else:
        made, fits = Type(name), not arguments
    if not fits:
        raise _bad_size(made, arguments, default_length == _CAST_LENGTH, line)
    return _shared(made)


def _bad_size(kind: Type, arguments: list[int], is_cast: bool, line: int) -> SqlError:
    if kind.name in ("time", "datetime2", "datetimeoffset"):
        number = 1002
    elif kind.family not in ("text", "binary") and kind.name not in ("decimal", "float"):
        number = 291 if is_cast else 2716
    elif arguments[:1] == [0]:
        number = 1001
    elif kind.name == "decimal" and kind.size <= 38:
        number = 192
    elif kind.name in ("decimal", "float"):
        number = 2717 if is_cast else 2750
    else:
        number = 2717 if kind.is_unicode and kind.size <= 8000 and not is_cast else 131
    return bad_syntax(number, f"The size given to the type '{kind.name}' is not valid.", line)


@lru_cache(maxsize=1024)
def _shared(kind: Type) -> Type:
    """Declared types that are alike are usually one object, which is quicker to compare."""
    return kind


def collation_named(name: str) -> str | None:
    """How a collation compares text, or None if brokerd has nothing like it."""
    name = name.upper()
    if name.endswith(("_BIN", "_BIN2", "_BIN2_UTF8")):
        return EXACT
    found = re.fullmatch(r"(?:SQL_)?LATIN1_GENERAL\w*_(C[IS]_A[IS])(?:_KS)?(?:_WS)?", name)
    return USUAL if name.endswith("_DEFAULT") else found[1] if found else None


def sized(name: str, length: int) -> Type:
    """The type of a literal of this length."""
    made = Type(name, max(length, 1))
    return made if length <= made.longest else Type(name, MAX)


def varying(text: Type, size: int | None = None) -> Type:
    name = "nvarchar" if text.is_unicode else "varchar"
    size = text.size if size is None else size
    return collated(Type(name, size if size == MAX else min(size, text.longest)), text)


def collated(text: Type, *sources: Type) -> Type:
    """The type `text`, with the collation that text made of `sources` has."""
    named = {kind.compares for kind in sources if kind.is_collated}
    if len(named) > 1:
        first, second, *_ = sorted(named)
        raise invalid(
            468, f'Cannot resolve the collation conflict between "{first}" and "{second}".'
        )
    unusual = named or {kind.compares for kind in sources} - {USUAL}
    return replace(text, compares=min(unusual), is_collated=bool(named)) if unusual else text


def as_decimal(number: Type) -> Type:
    if number.family == "integer":  # a literal has its own count of digits
        return Type("decimal", number.size or _DIGITS[number.name])
    return number


def common(left: Type, right: Type) -> Type:
    """The type that both convert to when they meet."""
    low, high = sorted((left, right), key=lambda kind: _PRECEDENCE[kind.name])
    if low == high or low is NULL:
        return high
    if high.family in ("text", "binary"):
        size = MAX if MAX in (low.size, high.size) else max(low.size, high.size)
        name = "nvarchar" if (low.name, high.name) == ("varchar", "nchar") else high.name
        size = MAX if size > high.longest else size  # a long varchar that becomes Unicode
        if size == MAX and "var" not in name:
            name = "varbinary" if high.family == "binary" else varying(high).name
        return collated(Type(name, size), low, high)
    if high.name == "decimal" and low.family in ("integer", "decimal"):
        low = as_decimal(low)
        whole = max(low.size - low.scale, high.size - high.scale)
        scale = min(max(low.scale, high.scale), 38 - whole)
        return Type("decimal", whole + scale, scale)
    if high.family == "integer":
        return Type(high.name)
    if high.name in ("date", "time", "datetime2", "datetimeoffset") and low.family in NUMBERS:
        raise invalid(206, f"Operand type clash: {high} is incompatible with {low}.")
    if high.name in ("datetime2", "datetimeoffset", "time") and low.family == "time":
        return replace(high, scale=max(low.scale, high.scale))
    return high


def check_comparable(kind: Type) -> None:
    if kind.family == "xml":
        raise invalid(305, "The xml data type cannot be compared or sorted, except by IS NULL.")


def check_size(length: int) -> None:
    if length > MAX_VALUE:
        raise too_large("A value", MAX_VALUE)

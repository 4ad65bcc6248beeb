"""Functions whose result depends only on their arguments: the list, and those for any type."""

import hashlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from brokerd.sql.errors import SqlError, unsupported
from brokerd.sql.values import bodies, casts, formats, jobs, matching, types, units, variants
from brokerd.sql.values.date_functions import DATE_FUNCTIONS
from brokerd.sql.values.json_paths import JSON_FUNCTIONS
from brokerd.sql.values.number_functions import NUMBER_FUNCTIONS
from brokerd.sql.values.operators import MONEY, Function, Signature, bad_argument
from brokerd.sql.values.printf import check_substitutes, format_message, formatmessage
from brokerd.sql.values.text_functions import TEXT_FUNCTIONS, count_of, with_constants
from brokerd.sql.values.types import FLOAT, INT, MAX, NVARCHAR, VARBINARY, VARIANT, Type
from brokerd.tables import collations

__all__ = ["FUNCTIONS", "check_substitutes", "format_message", "signature"]

_SIZES = casts.WIDTHS | {
    "uniqueidentifier": 16,
    "float": 8,
    "real": 4,
    "date": 3,
    "money": 8,
    "smallmoney": 4,
    "smalldatetime": 4,
    "datetime": 8,
}
_LARGEST_VARIANT = 8016
_PRECISIONS = {
    "float": 53,
    "real": 24,
    "date": 10,
    "time": 8,
    "smalldatetime": 16,
    "datetime": 19,
    "datetime2": 19,
    "datetimeoffset": 26,
}
_HASHES = {"MD5": "md5", "SHA": "sha1", "SHA1": "sha1", "SHA2_256": "sha256", "SHA2_512": "sha512"}


def _size(value: Any, kind: Type) -> int:
    if kind.family in ("text", "binary", "xml"):
        return len(bodies.raw(casts.converter(kind, VARBINARY, True)(value)))
    if kind.family == "variant":  # the catalog asks without a value
        return _LARGEST_VARIANT if value is None else _size(*variants.unpack(value))
    if kind.name in _SIZES:
        return _SIZES[kind.name]
    if kind.family == "time":
        return {"time": 3, "datetime2": 6}.get(kind.name, 8) + (kind.scale > 2) + (kind.scale > 4)
    return 5 + 4 * ((kind.size > 9) + (kind.size > 19) + (kind.size > 28))


def _datalength(kind: Type) -> Signature:
    return Signature((kind,), count_of(kind), lambda value: _size(value, kind))


def _variant_property(variant: str, name: str) -> str | None:
    value, kind = variants.unpack(variant)
    has_length = kind.family in ("text", "binary")
    match name.rstrip(" ").lower():
        case "basetype":
            return variants.pack(kind.name, types.SYSNAME)
        case "collation" if kind.family == "text":
            return variants.pack("Latin1_General_CI_AS", types.SYSNAME)
        case "precision" if kind.family in ("integer", "decimal"):
            number = types.as_decimal(kind).size
        case "precision":
            number = _PRECISIONS.get(kind.name, 0) + kind.scale + (kind.scale > 0)
        case "scale":
            number = kind.scale
        case "maxlength":
            number = kind.size * (1 + kind.is_unicode) if has_length else _size(value, kind)
        case "totalbytes":  # with the type's number, a version, and what else describes the type
            has_scale = kind.name in ("time", "datetime2", "datetimeoffset")
            more = 6 if kind.family == "text" else 2 * (has_length or kind.name == "decimal")
            number = 2 + more + has_scale + _size(value, kind)
        case _:
            return None
    return variants.pack(number, INT)


def _hashbytes(algorithm: str, content: bytes | str) -> bytes | None:
    if (name := algorithm[:20].upper()) in ("MD2", "MD4"):
        raise unsupported(f"the hash {name}")
    return hashlib.new(_HASHES[name], bodies.raw(content)).digest() if name in _HASHES else None


def _hash(algorithm: Type, kind: Type) -> Signature:
    if kind.family not in ("text", "binary", "null"):
        raise bad_argument(kind, 2, "hashbytes")
    to_binary = casts.converter(kind, VARBINARY, True)
    gives = Type("varbinary", 8000)
    return Signature((NVARCHAR, kind), gives, lambda name, v: _hashbytes(name, to_binary(v)))


def _checksum(*kinds: Type) -> Signature:
    """Scripts use CHECKSUM(NEWID()) as a random number. Other values would not be SQL Server's."""
    if kinds != (types.GUID,):
        raise unsupported("CHECKSUM, except of one uniqueidentifier")
    return Signature(kinds, INT, lambda text: zlib.crc32(text.encode()) - 2**31)


def _converts(value: Any, kind: Type, target: Type) -> bool:
    try:
        return casts.convert(value, kind, target) is not None
    except SqlError:
        return False


def _isnumeric(kind: Type) -> Signature:
    def apply(value: Any) -> int:
        if value is None or kind.family != "text":
            return int(value is not None and kind.family in types.NUMBERS)
        targets = (INT, MONEY, FLOAT) if value.strip(" ") else ()
        return int(any(_converts(value, kind, target) for target in targets))

    return Signature((kind,), INT, apply, True)


def _isdate(kind: Type) -> Signature:
    return Signature(
        (kind,), INT, lambda v: int(v != "" and _converts(v, kind, types.DATETIME)), True
    )


def _extreme(name: str, choose: Callable[..., Any]) -> Function:
    def make(*kinds: Type) -> Signature:
        kind = types.NULL
        for place, given in enumerate(kinds, 1):
            if given.family == "xml":
                raise bad_argument(given, place, name)
            kind = types.common(kind, given)
        key = collations.KEYS.get(kind.collation(True) or "")
        gives = replace(kind, size=kind.longest) if kind.size == MAX else kind

        def apply(*given: Any) -> Any:
            values = [value for value in given if value is not None]
            if kind.family == "binary":
                values = [*map(bodies.raw, values)]
            length = units.length if kind.family == "text" else len
            if kind.size == MAX and any(length(value) > gives.size for value in values):
                raise SqlError(8152, f"An argument of {name} has more than 8,000 bytes.")
            return choose(values, key=key, default=None)

        return Signature([kind] * len(kinds), gives, apply, True)

    return Function(1, 254, make)


FUNCTIONS: dict[str, Function] = {
    "DATALENGTH": Function(1, 1, _datalength),
    "SQL_VARIANT_PROPERTY": Function.fixed((VARIANT, types.SYSNAME), VARIANT, _variant_property),
    "HASHBYTES": Function(2, 2, _hash),
    "CHECKSUM": Function(1, 254, _checksum),
    "FORMAT": Function(2, 3, formats.signature),
    "FORMATMESSAGE": Function(1, 21, formatmessage),
    "ISNUMERIC": Function(1, 1, _isnumeric),
    "ISDATE": Function(1, 1, _isdate),
    "GREATEST": _extreme("greatest", max),
    "LEAST": _extreme("least", min),
    **TEXT_FUNCTIONS,
    **NUMBER_FUNCTIONS,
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
    "PATINDEX": lambda v: matching.like_effort(v[1], v[0]),
    "REPLACE": lambda v: jobs.search(v[0], v[1]),
}


def signature(name: str, given: Sequence[Type], constants: Sequence[int | None] = ()) -> Signature:
    """`constants` has the value of each argument that is written as an integer."""
    job = jobs.Job(_function, (name, given), _EFFORTS.get(name, jobs.size))
    made = FUNCTIONS[name].make(*given)._replace(job=job)
    return with_constants(name, made, constants) if constants else made


def _function(name: str, given: Sequence[Type]) -> Callable[..., Any]:
    return FUNCTIONS[name].make(*given).apply

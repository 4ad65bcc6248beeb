"""A sql_variant is text: its base type's name, size and scale, then its value, with colons between.

Tables store this form, and `tables/collations.py` compares it.
"""

from collections.abc import Callable
from typing import Any

from brokerd.sql.errors import SqlError
from brokerd.sql.values import bodies, units
from brokerd.sql.values.types import MAX, Type

_READERS: dict[str, Callable[[str], Any]] = {
    "integer": int,
    "float": float,
    "binary": bytes.fromhex,
}


def pack(value: Any, kind: Type) -> str:
    size = 0 if kind.family == "integer" else kind.size  # a literal's type counts its digits
    if kind.family == "binary":
        value = bodies.raw(value).hex()
    if size == MAX:
        size = kind.longest
        if (len(value) // 2 if kind.family == "binary" else units.length(value)) > size:
            raise SqlError(8152, "A sql_variant holds at most 8,000 bytes.")
    return f"{kind.name}:{size}:{kind.scale}:{value}"


def unpack(variant: str) -> tuple[Any, Type]:
    name, size, scale, text = variant.split(":", 3)
    kind = Type(name, int(size), int(scale))
    is_ticks = kind.family == "time" and name != "datetimeoffset"
    return (int if is_ticks else _READERS.get(kind.family, str))(text), kind

"""The format specifications of RAISERROR and FORMATMESSAGE."""

import re
from collections.abc import Iterator
from typing import Any

from brokerd.sql.errors import SqlError, unsupported
from brokerd.sql.values import types, units
from brokerd.sql.values.operators import Signature
from brokerd.sql.values.types import Type

_PIECE = re.compile(
    r"([^%]++)|%([-+0 #]*+)(\*|[0-9]{0,9}+)(?:\.(\*|[0-9]{0,9}+))?(h|l|I64|)(.?)", re.S
)
_LONGEST = 2047
_BITS = {"h": 16, "I64": 64}
_PREFIXES = {"x": "0x", "X": "0X"}


def format_message(form: str, arguments: list[Any]) -> str:
    remaining, text = iter(arguments), ""
    for piece in _PIECE.finditer(form):
        text += (piece[1] or _filled(piece, remaining))[: _LONGEST + 1]
        if units.length(text) > _LONGEST:
            return units.cut(text, _LONGEST - 3) + "..."
    return text


def _filled(piece: re.Match[str], remaining: Iterator[Any]) -> str:
    _, flags, width_given, precision_given, size, letter = piece.groups()
    if letter == "%":
        return "%"
    if not letter or letter not in "diosuxX":
        raise SqlError(2787, f"Invalid format specification: '{piece[0][:50]}'.")
    mismatch = SqlError(2786, f"An argument's type does not match its place, '{piece[0][:50]}'.")

    def count(given: str) -> int:
        number = (next(remaining, None) or 0) if given == "*" else int(given or 0)
        if not isinstance(number, int):
            raise mismatch
        return max(-2 * _LONGEST, min(number, 2 * _LONGEST))

    width = count(width_given)
    precision = -1 if precision_given is None else count(precision_given)
    value, is_left = next(remaining, None), "-" in flags or width < 0
    if value is None:
        text = "(null)"
    elif isinstance(value, str) != (letter == "s"):
        raise mismatch
    elif isinstance(value, str):
        text = units.cut(value, 2 * _LONGEST if precision < 0 else precision)
    else:
        if isinstance(value, bytes):
            value = int.from_bytes(value[-8 if size == "I64" else -4 :], signed=len(value) >= 4)
        if size != "I64" and not -(2**31) <= value < 2**31:
            raise mismatch
        prefix, digits = _number(value, flags, precision, _BITS.get(size, 32), letter)
        has_zeros = "0" in flags and not is_left and precision < 0
        text = prefix + digits.rjust((width - len(prefix)) * has_zeros, "0")
    padding = " " * (abs(width) - units.length(text))
    return text + padding if is_left else padding + text


def _number(value: int, flags: str, precision: int, bits: int, letter: str) -> tuple[str, str]:
    """What goes before any padding with zeros, and the digits."""
    value %= 1 << bits
    prefix = _PREFIXES.get(letter, "") if "#" in flags and value else ""
    if letter in "di":
        prefix = "+" if "+" in flags else " " * (" " in flags)
        if value >> (bits - 1):
            prefix, value = "-", (1 << bits) - value
    digits = format(value, letter if letter in "oxX" else "d") if value or precision else ""
    digits = digits.rjust(precision, "0")
    return prefix, "0" * (letter == "o" and "#" in flags and digits[:1] != "0") + digits


def check_substitutes(kinds: list[Type]) -> None:
    for kind in kinds:
        if kind.family not in ("integer", "text", "binary", "null") or kind.name == "bit":
            raise SqlError(2748, f"Cannot specify {kind} data type as a substitution parameter.")
        if kind == types.VARBINARY:  # its value may be a str, and so pass for text
            raise unsupported("varbinary(max) as a substitution parameter")


def formatmessage(form: Type, *given: Type) -> Signature:
    if form.family not in ("text", "null"):
        raise unsupported("FORMATMESSAGE with a message number")
    # A literal that is too large for an int is a decimal.
    kinds = [types.BIGINT if k.name == "decimal" and not k.scale else k for k in given]
    check_substitutes(kinds)
    gives = types.collated(types.MESSAGE, form)
    return Signature((form, *kinds), gives, lambda f, *a: f and format_message(f, list(a)), True)

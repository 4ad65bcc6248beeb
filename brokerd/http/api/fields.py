"""The kinds of field that a call has. Each reads a value, and describes itself for OpenAPI."""

import base64
import json
import math
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from difflib import get_close_matches
from typing import Any, NamedTuple
from uuid import UUID

from brokerd_protocol.errors import InvalidArgument, TransactionTooLarge

Schema = dict[str, Any]
Values = dict[str, Any]

MOST_ITEMS = 1000
_MOST_DIGITS = 24
_MOST_VALUES = 500_000  # in a JSON document, which is parsed in one step


class Kind(NamedTuple):
    wanted: str
    schema: Schema
    #: Takes a value of JSON. Raises ValueError or TypeError.
    read: Callable[[Any], Any]
    #: Makes that value from a query's text.
    parse: Callable[[str], Any] = str


class Field(NamedTuple):
    kind: Kind
    about: str
    is_required: bool = False


Fields = Mapping[str, Field]


def _only(*types: type) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if type(value) not in types:
            raise TypeError
        return value

    return read


def number(lowest: float, highest: float, is_whole: bool = False) -> Kind:
    def read(value: Any) -> Any:
        if type(value) not in (int, int if is_whole else float) or not lowest <= value <= highest:
            raise ValueError
        return value

    wanted = f"{'a whole number' if is_whole else 'seconds'} from {lowest} to {highest}"
    schema = {"type": "integer" if is_whole else "number", "minimum": lowest, "maximum": highest}
    return Kind(wanted, schema, read, int if is_whole else float)


def _moment(text: str) -> float:
    if (moment := datetime.fromisoformat(text)).tzinfo is None:
        raise ValueError
    return moment.timestamp()


def _pairs(texts: list[str]) -> dict[str, str]:
    return {name: value for name, value in (text.split("=", 1) for text in texts)}  # noqa: C416


TEXT = Kind("a string", {"type": "string"}, _only(str))
FLAG = Kind("true or false", {"type": "boolean"}, _only(bool), json.loads)
ANY = Kind("any JSON", {}, lambda value: value)
OBJECT = Kind("an object", {"type": "object"}, _only(dict))
SECONDS = number(0, 2**31 - 1)
ID = number(1, 2**53 - 1, is_whole=True)
UUID_TEXT = Kind("a UUID", {"type": "string", "format": "uuid"}, lambda v: UUID(TEXT.read(v)).bytes)
MOMENT = Kind(
    "a time with a zone, such as 2031-01-31T18:00:00Z",
    {"type": "string", "format": "date-time"},
    _moment,
)
BASE64 = Kind(
    "base64",
    {"type": "string", "contentEncoding": "base64"},
    lambda value: base64.b64decode(TEXT.read(value), validate=True),
)
PAIRS = Kind("NAME=VALUE", {"type": "array", "items": {"type": "string", "pattern": "="}}, _pairs)


def schema_of(fields: Fields) -> Schema:
    return {
        "type": "object",
        "properties": {
            name: one.kind.schema | {"description": one.about} for name, one in fields.items()
        },
        "required": [name for name, one in fields.items() if one.is_required],
        "additionalProperties": False,
    }


def list_of(fields: Fields) -> Kind:
    def read(items: Any) -> list[Values]:
        if type(items) is not list or len(items) > MOST_ITEMS:
            raise TypeError
        return [read_object(fields, OBJECT.read(item)) for item in items]

    schema = {"type": "array", "items": schema_of(fields), "maxItems": MOST_ITEMS}
    return Kind(f"a list of up to {MOST_ITEMS} objects", schema, read)


def read_object(fields: Fields, given: Mapping[str, Any], is_text: bool = False) -> Values:
    """A field that is null counts as absent, unless null is one of its values."""
    values = {}
    for name, value in given.items():
        if name not in fields:
            near = get_close_matches(name[:64], fields, n=1)
            cure = (
                f"Did you mean {near[0]!r}?"
                if near
                else f"It takes: {', '.join(fields) or 'none'}."
            )
            raise InvalidArgument(f"This call has no field {name[:64]!r} there. {cure}")
        kind = fields[name].kind
        try:
            if value is not None or kind is ANY:
                values[name] = kind.read(
                    kind.parse(value) if is_text and kind is not PAIRS else value
                )
        except InvalidArgument:
            raise
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise InvalidArgument(f"{name!r} must be {kind.wanted}.") from None
    for name, field in fields.items():
        if field.is_required and name not in values:
            raise InvalidArgument(f"This call needs {name!r}. {field.about}")
    return values


def read_query(fields: Fields, pairs: Iterable[tuple[str, str]]) -> Values:
    given: dict[str, Any] = {}
    for name, text in pairs:
        if name in fields and fields[name].kind is PAIRS:
            given.setdefault(name, []).append(text)
        elif name in given:
            raise InvalidArgument(f"{name[:64]!r} is given twice. Give it once.")
        else:
            given[name] = text
    _require_text(given)
    return read_object(fields, given, is_text=True)


def read_json(fields: Fields, content: bytes) -> Values:
    if sum(map(content.count, (b",", b"[", b"{"))) > _MOST_VALUES:
        raise TransactionTooLarge(
            f"The JSON has over {_MOST_VALUES:,} commas and brackets. Send large bodies as base64."
        )
    try:
        given = json.loads(
            content.strip() or b"{}", parse_constant=_finite, parse_float=_finite, parse_int=_whole
        )
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"The request's body is not JSON: {error}.") from None
    if type(given) is not dict:
        raise InvalidArgument("The request's body must be a JSON object.")
    _require_text(given)
    return read_object(fields, given)


def _whole(digits: str) -> int:
    if len(digits) > _MOST_DIGITS:  # a long one takes quadratic time
        raise ValueError(f"the number {digits[:_MOST_DIGITS]}... is too long")
    return int(digits)


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text[:32]} is not a finite number")
    return value


def _require_text(given: Values) -> None:
    try:
        json.dumps(given, ensure_ascii=False).encode()
    except (UnicodeError, RecursionError):
        raise InvalidArgument(
            "A text has half a surrogate pair, or values nest too deep."
        ) from None

"""From the arguments of a post to an outbox's row, and from any row to the daemon's operation."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from brokerd_client import tracing
from brokerd_client._core import arguments
from brokerd_client._core.arguments import Time
from brokerd_client._core.state import CALL_SIZE, TransactionState
from brokerd_client._outbox.tables import COLUMNS, NAMES
from brokerd_client._shared_commit.adapters.base import as_text
from brokerd_client._values import Body
from brokerd_protocol import errors
from brokerd_protocol.errors import InvalidArgument
from brokerd_protocol.fields import MAX_SECONDS
from brokerd_protocol.framing import Frame
from brokerd_protocol.system import DEFAULT

Values = tuple[str | bytes | float | None, ...]

# JSON may spell headers several times as long as the daemon counts them.
_ROOM_FOR_HEADERS = 4 * 1024 * 1024
_CODECS = {"SQL_ASCII": "utf-8", "KOI8R": "koi8-r", "KOI8U": "koi8-u"}
_WANTED = {"data": "a blob", "delay": "a number"}


def values_of(
    from_service: str,
    destination: tuple[str, str],
    body: Body,
    type_name: str,
    headers: Mapping[str, Any] | None,
    delay: Time | None,
    contract: str,
    target_group: str | None,
) -> Values:
    """What to insert in `COLUMNS`. It refuses what would abort the caller's SQL transaction."""
    data, encoding = arguments.encode_body(body)
    type_name = arguments.type_of(body, type_name)
    operation = "publish" if destination[0] == "topic" else "post"
    with tracing.sending(operation, destination[1], type_name, len(data), headers) as traced:
        headers = traced
    names = dict([("from_service", from_service), destination], type=type_name, contract=contract)
    if target_group is not None:
        names["target_group"] = target_group
    row: dict[str, str | bytes | float | None] = {
        column: _check_name(column, name) for column, name in names.items()
    }
    if encoding is None or b"\0" in data:  # PostgreSQL's text cannot hold a NUL
        row["data"] = data
    else:
        row["body"] = data.decode(encoding)
    if headers is not None:
        row["headers"] = _headers_as_json(headers)
    if (seconds := arguments.seconds("delay", delay)) is not None:
        row["delay"] = _check_delay(seconds)
    return tuple(map(row.get, COLUMNS))


def _check_name(column: str, name: object) -> str:
    if not isinstance(name, str):
        raise InvalidArgument(f"{column!r} must be a string, not {type(name).__name__}.")
    try:
        encoded = name.encode()
    except UnicodeError as error:
        raise InvalidArgument(f"{column!r} cannot be stored: {error}.") from None
    if not encoded or b"\0" in encoded:
        raise InvalidArgument(f"{column!r} cannot be empty, or hold a NUL character.")
    return encoded.decode()  # a plain str, as a driver may store an enum's member by its name


def _check_delay(seconds: float) -> float:
    if not 0 <= seconds <= MAX_SECONDS:
        raise InvalidArgument(f"'delay' must be seconds from 0 to {MAX_SECONDS}, not {seconds}.")
    return float(seconds)


def _headers_as_json(headers: Mapping[str, Any]) -> str:
    try:
        text = json.dumps({**headers}, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgument(f"An outbox stores 'headers' as JSON: {error}.") from None
    arguments.copy_headers(headers)  # which refuses what JSON would change, such as a key of 1
    return text


class Row(NamedTuple):
    """A row as `Dialect.batch` reads it. Anyone may have written it, so it may hold anything."""

    id: int
    token: str
    age: float | None
    size: int
    encoding: str
    mistyped: str | None
    behind: int | None  # the first refused row before it with its sender and target group
    from_service: bytes | None
    to_service: bytes | None
    topic: bytes | None
    type: bytes | None
    contract: bytes | None
    target_group: bytes | None
    headers: bytes | None
    body: bytes | None
    data: bytes | None
    delay: float | None


def largest_row(limits: Mapping[str, int]) -> int:
    """A row of more bytes than this cannot be posted, so it need not be read."""
    return limits["max_body"] + _ROOM_FOR_HEADERS


@cache
def codec_of(encoding: str | bytes) -> str:
    """Python's name for a database's encoding."""
    ((name,),) = as_text([[encoding]])
    return _CODECS.get(name, name.replace("WIN", "cp"))


def post_row(tx: TransactionState, row: Row) -> None:
    """Add the row's message to the transaction as it was written, or raise why it cannot be."""
    limits = tx.pool.limits
    if row.mistyped is not None:
        ((column,),) = as_text([[row.mistyped]])
        raise InvalidArgument(f"{column!r} must be {_WANTED.get(column, 'text')}.")
    if row.size > largest_row(limits):
        raise errors.body_too_large(row.size, limits["max_body"])
    if row.from_service is None or (row.to_service is None) == (row.topic is None):
        raise InvalidArgument("A row needs 'from_service', and either 'to_service' or 'topic'.")
    if row.body is not None and row.data is not None:
        raise InvalidArgument("A row has 'body' or 'data', but not both.")
    op: Frame = {"op": "post" if row.topic is None else "publish"}
    for column in NAMES:
        if (name := _text(row, column)) is not None:
            op[column] = name
    for column in ("type", "contract"):
        if op.get(column) == DEFAULT:
            del op[column]
    if (text := _text(row, "body")) is not None:
        op["body"], op["encoding"] = text.encode(), "utf-8"
    else:
        op["body"] = bytes(row.data or b"")
    if len(op["body"]) > limits["max_body"]:
        raise errors.body_too_large(len(op["body"]), limits["max_body"])
    headers_size = 0
    if (text := _text(row, "headers")) is not None and (headers := _parse(text)) is not None:
        op["headers"], headers_size = arguments.copy_headers(headers)
    if row.delay is not None and (left := _check_delay(row.delay) - max(0, row.age or 0)) > 0:
        op["delay"] = left
    tx.defer(op, CALL_SIZE + headers_size + len(op["body"]))


def _text(row: Row, column: str) -> str | None:
    if (raw := getattr(row, column)) is None:
        return None
    try:
        return str(raw, codec_of(row.encoding))
    except (UnicodeError, LookupError) as error:
        raise InvalidArgument(f"{column!r} is not valid text: {error}.") from None


def _parse(headers: str) -> Any:
    try:
        return json.loads(headers)
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"'headers' is not valid JSON: {error}.") from None

"""Reading JSON. A part is kept as it was written, which is how SQL Server returns it."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from brokerd.sql.errors import SqlError, bad_value, unsupported
from brokerd.sql.values import casts, types, units, xml
from brokerd.sql.values.operators import Function
from brokerd.sql.values.types import INT, MESSAGE, NVARCHAR, Type

_BLANKS = re.compile(r"[ \t\r\n]*")
_START = re.compile(r"\s*(?:(lax|strict)\s+)?\$")
_STEP = re.compile(r'\s*(?:\.\s*(?:([^\W\d]\w*)|("(?:[^"\\]|\\.)*+"))|\[\s*([0-9]{1,10})\s*\])')
_KINDS = {"n": 0, '"': 1, "t": 3, "f": 3, "[": 4, "{": 5}
_NUMBER = 2


class Column(NamedTuple):
    """A column of OPENJSON's WITH clause."""

    name: str
    type: Type
    path: str | None = None
    is_json: bool = False


class _Path(NamedTuple):
    steps: tuple[str | int, ...]
    is_strict: bool = False

    def lacks(self, number: int, what: str) -> None:
        if self.is_strict:
            raise bad_value(number, f"{what} cannot be found in the specified JSON path.")


PLAIN_COLUMNS = [
    Column("key", Type("nvarchar", 4000, compares=types.EXACT)),
    Column("value", NVARCHAR),
    Column("type", types.TINYINT),
]


def _no_constant(name: str) -> None:
    raise ValueError(name)


_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=_no_constant)


def _malformed(text: str, at: int) -> SqlError:
    said = f"Unexpected character '{text[at : at + 1] or '.'}' is found at position {at}."
    return bad_value(13609, f"JSON text is not properly formatted. {said}")


def _skip(text: str, at: int) -> int:
    blanks = _BLANKS.match(text, at)
    return blanks.end() if blanks else at


def _part(text: str, at: int) -> str:
    try:
        return text[at : _DECODER.raw_decode(text, at)[1]]
    except ValueError as error:
        raise _malformed(text, getattr(error, "pos", at)) from None
    except RecursionError:
        raise bad_value(13606, "JSON text is nested too deeply.") from None


def _members(text: str) -> Iterator[tuple[str | int, str]]:
    """Yields members one at a time, since bad JSON after the wanted member does not matter."""
    at = _skip(text, 0)
    closer = {"{": "}", "[": "]"}.get(text[at : at + 1])
    if closer is None:
        raise _malformed(text, at)
    at, count = _skip(text, at + 1), 0

    def past(mark: str) -> int:
        if not text.startswith(mark, at):
            raise _malformed(text, at)
        return _skip(text, at + 1)

    while not text.startswith(closer, at):
        at = past(",") if count else at
        key: str | int = count
        if closer == "}":
            past('"')
            written = _part(text, at)
            key, at = _text(written) or "", _skip(text, at + len(written))
            at = past(":")
        part = _part(text, at)
        yield key, part
        at, count = _skip(text, at + len(part)), count + 1
    if (end := past(closer)) < len(text):
        raise _malformed(text, end)


def _is_container(part: str) -> bool:
    return part[0] in "[{"


def _text(part: str) -> str | None:
    if part[0] == '"':
        return units.together(json.loads(part))
    return None if part == "null" else part


@lru_cache(maxsize=256)
def _path(text: str) -> _Path:
    start = _START.match(text)
    at, steps = start.end() if start else 0, list[str | int]()
    while start and (step := _STEP.match(text, at)):
        name = step[1] or (step[2] and _text(_part(step[2], 0)))
        steps.append(int(step[3]) if name is None else name)
        at = step.end()
    if start is None or text[at:].strip():
        raise bad_value(13607, f"JSON path is not properly formatted at position {at}.")
    return _Path(tuple(steps), start[1] == "strict")


def _whole(text: str) -> str:
    for _ in _members(text):
        pass
    return text.strip()


def _find(text: str, path: _Path) -> str | None:
    part = text if path.steps else _whole(text)
    for depth, step in enumerate(path.steps):
        members = _members(part) if not depth or _is_container(part) else iter(())
        found = next((value for key, value in members if key == step), None)
        if found is None:
            path.lacks(13608, "Property")
            return None
        part = found
    return part


def _scalar(part: str | None, path: _Path) -> str | None:
    if part is not None and _is_container(part):
        path.lacks(13623, "Scalar value")
        return None
    return part and _text(part)


def _container(part: str | None, path: _Path) -> str | None:
    if part is not None and not _is_container(part):
        path.lacks(13624, "Object or array")
        return None
    return part


def _value(text: str, written: str) -> str | None:
    path = _path(written)
    found = _scalar(_find(text, path), path)
    if found is None or units.length(found) <= MESSAGE.size:
        return found
    if path.is_strict:
        raise bad_value(13625, "String value in the specified JSON path would be truncated.")
    return None


def _query(text: str, written: str = "$") -> str | None:
    return _container(_find(text, _path(written)), _path(written))


def _is_json(text: str) -> int:
    try:
        _whole(text)
    except SqlError:
        return 0
    return 1


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("/", "\\/")


def _escape(text: str, form: str) -> str:
    if form.lower() != "json":
        raise unsupported(f"STRING_ESCAPE for '{form[:128]}'")
    types.check_size(len(escaped := quoted(text)[1:-1]))
    return escaped


def plain_rows(text: str, path: str) -> Iterator[Sequence[Any]]:
    for key, part in _members(_query(text, path) or "[]"):
        yield str(key), _text(part), _KINDS.get(part[0], _NUMBER)


def shaped_rows(columns: Sequence[Column]) -> Callable[[str, str], Iterator[Sequence[Any]]]:
    """An array gives a row for each element, and an object one row."""
    cells = list(map(_cell, columns))

    def rows(text: str, path: str) -> Iterator[Sequence[Any]]:
        found = _query(text, path) or "[]"
        for part in [found] if found[0] == "{" else (part for _, part in _members(found)):
            yield [cell(part) for cell in cells]

    return rows


def _cell(column: Column) -> Callable[[str], Any]:
    path = _Path((column.name,)) if column.path is None else _path(column.path)
    if column.is_json and column.type != NVARCHAR:
        raise SqlError(13618, "AS JSON can be specified only for a column of nvarchar(max).")
    convert = casts.converter(NVARCHAR, column.type, True)
    if column.type.family == "binary":
        convert = xml.from_base64

    def read(part: str) -> Any:
        found = _find(part, path) if _is_container(part) else None if path.steps else part
        text = (_container if column.is_json else _scalar)(found, path)
        return None if text is None else convert(text)

    return read


JSON_FUNCTIONS = {
    "ISJSON": Function.fixed((NVARCHAR,), INT, _is_json),
    "JSON_VALUE": Function.fixed((NVARCHAR, NVARCHAR), MESSAGE, _value),
    "JSON_QUERY": Function.fixed((NVARCHAR, NVARCHAR), NVARCHAR, _query, 1),
    "STRING_ESCAPE": Function.fixed((NVARCHAR, NVARCHAR), NVARCHAR, _escape),
}

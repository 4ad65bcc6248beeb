"""Reading and changing JSON. A part is kept as it was written, as in SQL Server."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from brokerd.sql.errors import SqlError, bad_value, invalid, unsupported
from brokerd.sql.values import casts, types, units, xml
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.operators import Function, Signature
from brokerd.sql.values.types import INT, MESSAGE, NVARCHAR, Type

_BLANKS = re.compile(r"[ \t\r\n]*")
_START = re.compile(r"\s*+(?:(append)\b\s*+)?(?:(lax|strict)\s*+)?\$")
_SEVERAL = re.compile(r"\s*+(?:\.\s*+\*|\[\s*+(?:\*|last|[0-9]++\s*+(?:,|to\b)))")
_STEP = re.compile(r'\s*(?:\.\s*(?:([^\W\d]\w*)|("(?:[^"\\]|\\.)*+"))|\[\s*([0-9]{1,10})\s*\])')
_KINDS = {"n": 0, '"': 1, "t": 3, "f": 3, "[": 4, "{": 5}
_NUMBER = 2
_MOST_STEPS = 128


class Column(NamedTuple):
    """A column of OPENJSON's WITH clause."""

    name: str
    type: Type
    path: str | None = None
    is_json: bool = False


class _Path(NamedTuple):
    steps: tuple[str | int, ...]
    is_strict: bool = False
    appends: bool = False

    def lacks(self, number: int, what: str) -> None:
        if self.is_strict:
            raise bad_value(number, f"{what} cannot be found in the specified JSON path.")


class _Member(NamedTuple):
    key: str | int
    start: int  # of its key, if it has one
    value: int  # where its value starts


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


class _Container:
    """Reads members one at a time, since bad JSON after the wanted member does not matter."""

    def __init__(self, text: str, at: int) -> None:
        self._text, self.at = text, _skip(text, at)
        self.closer = {"{": "}", "[": "]"}.get(text[self.at : self.at + 1], "")
        if not self.closer:
            raise _malformed(text, self.at)
        self.at, self.count = _skip(text, self.at + 1), 0
        self.last_end = 0  # of the last value that was read

    def _past(self, mark: str) -> int:
        if not self._text.startswith(mark, self.at):
            raise _malformed(self._text, self.at)
        return _skip(self._text, self.at + 1)

    def next_member(self) -> _Member | None:
        """Stops before the member's value, or else at the closing bracket."""
        text = self._text
        if text.startswith(self.closer, self.at):
            return None
        if self.count:
            self.at = self._past(",")
        key: str | int = self.count
        start = self.at
        if self.closer == "}":
            self._past('"')
            written = _part(text, start)
            key, self.at = _text(written) or "", _skip(text, start + len(written))
            self.at = self._past(":")
        return _Member(key, start, self.at)

    def value(self) -> str:
        part = _part(self._text, self.at)
        self.last_end, self.count = self.at + len(part), self.count + 1
        self.at = _skip(self._text, self.last_end)
        return part

    def seek(self, key: str | int | None) -> _Member | None:
        while (member := self.next_member()) and member.key != key:
            self.value()
        return member


def _members(text: str) -> Iterator[tuple[str | int, str]]:
    container = _Container(text, 0)
    while member := container.next_member():
        yield member.key, container.value()
    if (end := _skip(text, container.at + 1)) < len(text):
        raise _malformed(text, end)


def _is_container(part: str) -> bool:
    return part[0] in "[{"


def _text(part: str) -> str | None:
    if part[0] == '"':
        return units.together(json.loads(part))
    return None if part == "null" else part


def _parse_path(text: str, may_append: bool) -> _Path:
    start = _START.match(text)
    at, steps = start.end() if start else 0, list[str | int]()
    while start and (step := _STEP.match(text, at)):
        try:
            name = step[1] or (step[2] and _text(step[2]))
        except ValueError:
            break
        steps.append(int(step[3]) if name is None else name)
        if len(steps) > _MOST_STEPS:
            raise bad_value(13606, f"A JSON path may have at most {_MOST_STEPS} steps.")
        at = step.end()
    if start and _SEVERAL.match(text, at):
        raise unsupported("wildcards, ranges and lists in a JSON path", instead="Use OPENJSON.")
    if start is None or text[at:].strip() or (start[1] and not may_append):
        raise bad_value(13607, f"JSON path is not properly formatted at position {at}.")
    return _Path(tuple(steps), start[2] == "strict", bool(start[1]))


_parse_short_path = lru_cache(maxsize=256)(_parse_path)


def _path(text: str | None, may_append: bool = False) -> _Path:
    if text is None:
        raise SqlError(8116, "A JSON path cannot be NULL.")
    return (_parse_short_path if len(text) <= MESSAGE.size else _parse_path)(text, may_append)


def _whole(text: str) -> str:
    for _ in _members(text):
        pass
    return text.strip()


def _place(text: str, steps: Sequence[str | int]) -> int | None:
    """Where the value at the end of the steps starts."""
    at = _skip(text, 0)
    for step in steps:
        member = _Container(text, at).seek(step) if text.startswith(("[", "{"), at) else None
        if member is None:
            return None
        at = member.value
    return at


def _find(text: str, path: _Path, is_checked: bool = False) -> str | None:
    if not path.steps:
        return text if is_checked else _whole(text)
    if (at := _place(text, path.steps)) is not None:
        return _part(text, at)
    if not is_checked:
        _whole(text)
    path.lacks(13608, "Property")
    return None


def _scalar(part: str | None, path: _Path, number: int = 13623) -> str | None:
    if part is not None and _is_container(part):
        path.lacks(number, "Scalar value")
        return None
    return part and _text(part)


def _container(part: str | None, path: _Path, number: int = 13624) -> str | None:
    if part is None or _is_container(part):
        return part
    if part != "null":
        path.lacks(number, "Object or array")
    return None


def _value(text: str | None, written: str | None) -> str | None:
    path = _path(written)
    found = None if text is None else _scalar(_find(text, path), path)
    if found is None or units.length(found) <= MESSAGE.size:
        return found
    if path.is_strict:
        raise bad_value(13625, "String value in the specified JSON path would be truncated.")
    return None


def _query(text: str | None, written: str | None = "$", number: int = 13624) -> str | None:
    path = _path(written)
    return None if text is None else _container(_find(text, path), path, number)


def _exists(text: str, written: str) -> int:
    """Text that is not JSON has no paths."""
    path = _path(written)._replace(is_strict=False)
    try:
        return int(_find(text, path) is not None)
    except SqlError:
        return 0


def _modify(text: str | None, written: str | None, new: str | None) -> str | None:
    """`new` is JSON. Only the changed part is written anew, so the rest keeps its spacing."""
    path = _path(written, may_append=True)
    if text is None:
        return None
    _whole(text)
    if not path.steps and not path.appends:
        raise bad_value(13619, "Unsupported JSON path found in argument 2 of JSON_MODIFY.")
    start, end, inserted = (_append if path.appends else _assign)(text, path, new)
    types.check_size(len(text) + len(inserted) - (end - start))
    return text[:start] + inserted + text[end:]


def _append(text: str, path: _Path, new: str | None) -> tuple[int, int, str]:
    if (at := _place(text, path.steps)) is None:
        return _assign(text, path, f"[{new or 'null'}]")
    if text[at] != "[":
        path.lacks(13621, "Array")
        return 0, 0, ""
    array = _Container(text, at)
    array.seek(None)
    return array.at, array.at, "," * bool(array.count) + (new or "null")


def _assign(text: str, path: _Path, new: str | None) -> tuple[int, int, str]:
    """The span to replace, and its new text."""
    *steps, key = path.steps
    at = _place(text, steps)
    if at is None or text[at] != ("{" if isinstance(key, str) else "["):
        path.lacks(13608, "Property")
        return 0, 0, ""
    parent = _Container(text, at)
    if (member := parent.seek(key)) is None:
        path.lacks(13608, "Property")
        if new is None or isinstance(key, int):
            return 0, 0, ""
        name = json.dumps(key, ensure_ascii=False)
        return parent.at, parent.at, f"{',' * bool(parent.count)}{name}:{new}"
    before = parent.last_end
    parent.value()
    if new is not None or path.is_strict or isinstance(key, int):
        return member.value, parent.last_end, new or "null"
    if before:  # a member goes with the comma before it, and the first with the one after it
        return text.index(",", before), parent.last_end, ""
    return member.start, parent.at + 1 if text[parent.at] == "," else parent.last_end, ""


def _is_json(text: str) -> int:
    try:
        _whole(text)
    except SqlError:
        return 0
    return 1


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("/", "\\/")


def number(value: Any, kind: Type) -> str:
    if kind.name == "bit":
        return "true" if value else "false"
    if kind.family == "float":
        return str(casts.converter(kind, NVARCHAR, True, 1 if kind.name == "real" else 2)(value))
    return str(value)


def _escape(text: str, form: str) -> str:
    if form.lower() != "json":
        raise SqlError(13622, "An invalid value was specified for argument 2. It must be 'json'.")
    types.check_size(len(escaped := quoted(text)[1:-1]))
    return escaped


def plain_rows(text: str, path: str) -> Iterator[Sequence[Any]]:
    for key, part in _members(_query(text, path, 13611) or "[]"):
        yield str(key), _text(part), _KINDS.get(part[0], _NUMBER)


def shaped_rows(columns: Sequence[Column]) -> Callable[[str, str], Iterator[Sequence[Any]]]:
    """An array gives a row for each element, and an object one row."""
    cells = list(map(_cell, columns))

    def rows(text: str, path: str) -> Iterator[Sequence[Any]]:
        found = _query(text, path, 13611) or "[]"
        for part in [found] if found[0] == "{" else (part for _, part in _members(found)):
            yield [cell(part) for cell in cells]

    return rows


def _cell(column: Column) -> Callable[[str], Any]:
    path = _Path((column.name,)) if column.path is None else _path(column.path)
    if column.is_json and column.type != NVARCHAR:
        raise SqlError(13618, "AS JSON can be specified only for a column of nvarchar(max).")
    if column.type.family == "variant":
        raise invalid(13614, "OPENJSON cannot give a column of sql_variant.")
    convert = casts.converter(NVARCHAR, column.type, True)
    if column.type.family == "binary":
        convert = partial(_binary, column.type)

    def read(part: str) -> Any:
        found = _find(part, path, is_checked=True)
        text = (_container if column.is_json else _scalar)(found, path, 13624)
        return None if text is None else convert(text)

    return read


def _binary(kind: Type, text: str) -> Any:
    if (data := xml.from_base64(text)) is None:
        raise bad_value(13612, "A JSON string that is not base64 cannot be converted to binary.")
    if 0 <= kind.size < len(data):
        raise bad_value(13613, "A JSON string would be truncated as a binary value.")
    return casts.converter(types.VARBINARY, kind, True)(data)


def _check_texts(name: str, *given: Type) -> None:
    for place, kind in enumerate(given, 1):
        if kind.family not in ("text", "null"):
            raise _bad_argument(name, place, kind)


def _bad_argument(name: str, place: int, kind: Type) -> SqlError:
    return invalid(8116, f"Argument data type {kind} is invalid for argument {place} of {name}.")


def _reader(name: str, gives: Type, apply: Callable[..., Any], *given: Type) -> Signature:
    _check_texts(name, *given)
    return Signature([NVARCHAR] * len(given), types.collated(gives, given[0]), apply, True)


def _validator(text: Type) -> Signature:
    _check_texts("ISJSON", text)
    return Signature((NVARCHAR,), INT, _is_json)


def _prober(text: Type, path: Type) -> Signature:
    _check_texts("JSON_PATH_EXISTS", text, path)
    return Signature((NVARCHAR, NVARCHAR), INT, _exists)


def _modifier(text: Type, path: Type, new: Type) -> Signature:
    _check_texts("JSON_MODIFY", text, path)
    if new.family not in ("text", "null", *types.NUMBERS) or "money" in new.name:
        raise _bad_argument("JSON_MODIFY", 3, new)

    takes = types.FLOAT if new.family == "float" else new

    def apply(text: str | None, path: str | None, value: Any) -> str | None:
        if value is not None:
            value = quoted(value) if new.family == "text" else number(value, takes)
        return _modify(text, path, value)

    return Signature((NVARCHAR, NVARCHAR, takes), NVARCHAR, apply, True)


#: JSON_MODIFY with a new value that is JSON already, as from JSON_QUERY or FOR JSON.
MODIFY_WITH_JSON = Signature((NVARCHAR,) * 3, NVARCHAR, _modify, True, Job.of(_modify))

JSON_FUNCTIONS = {
    "ISJSON": Function(1, 1, _validator),
    "JSON_VALUE": Function(2, 2, partial(_reader, "JSON_VALUE", MESSAGE, _value)),
    "JSON_QUERY": Function(1, 2, partial(_reader, "JSON_QUERY", NVARCHAR, _query)),
    "JSON_PATH_EXISTS": Function(2, 2, _prober),
    "JSON_MODIFY": Function(3, 3, _modifier),
    "STRING_ESCAPE": Function.fixed((NVARCHAR, NVARCHAR), NVARCHAR, _escape),
}

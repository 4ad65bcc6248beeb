"""The kinds of field that frames and operations have, and the reader that checks them."""

import dataclasses
import typing
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

from brokerd_protocol.errors import InvalidArgument
from brokerd_protocol.framing import MAX_ARRAY, MAX_MAP

MAX_SECONDS = 2**31 - 1
MAX_HEADER_DEPTH = 64
MAX_SLOT = 65_535
MAX_NAME = 1024
ENCODINGS = ("utf-8", "utf-16", "utf-16-le", "cp1252")

_MAX_HEADER_VALUES = 512 * 1024  # and keys; each takes a byte, and max_headers is never more
_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})

T = TypeVar("T")


class Kind(NamedTuple):
    wanted: str
    test: str  # an expression, with {0} for the value

    def accepts(self, value: object) -> bool:
        return bool(_compile_test(self.test)(value))


@cache
def _compile_test(test: str) -> Callable[[object], object]:
    compiled: Callable[[object], object] = eval(f"lambda value: {test.format('value')}")
    return compiled


def _exactly(cls: type, wanted: str, condition: str = "") -> Kind:
    return Kind(wanted, f"{{0}}.__class__ is {cls.__name__}" + (condition and f" and {condition}"))


def one_of(*choices: str) -> Kind:
    return _exactly(str, "one of " + ", ".join(map(repr, choices)), f"{{0}} in {choices!r}")


def integer(low: int, high: int = 2**63 - 1) -> Kind:
    wanted = f"an integer from {low}" + (f" to {high}" if high < 2**63 - 1 else "")
    return _exactly(int, wanted, f"{low} <= {{0}} <= {high}")


def _list_of(cls: type, wanted: str, condition: str = "True") -> Kind:
    all_alike = f"{{{{{cls.__name__}}}}}.issuperset(map(type, {{0}}))"
    return _exactly(list, f"a list of {wanted}", f"{all_alike} and {condition}")


def are_headers(headers: dict[Any, Any], depth: int = MAX_HEADER_DEPTH) -> bool:
    level, room = [headers], _MAX_HEADER_VALUES
    for _ in range(depth + 1):
        below: list[Any] = []
        for value in level:
            if type(value) in _SCALARS:
                continue
            if isinstance(value, dict):
                if len(value) > MAX_MAP:
                    return False
                for key in value:
                    if not isinstance(key, str):
                        return False
                below += value.values()
                room -= 2 * len(value)
            elif type(value) in (list, tuple):
                if len(value) > MAX_ARRAY:
                    return False
                below += value
                room -= len(value)
            elif not (value is None or isinstance(value, str | bytes | int | float)):
                return False
            if room < 0:
                return False
        if not below:
            return True
        level = below
    return False


HEADERS = _exactly(
    dict,
    f"a map of at most {MAX_MAP} strings to text, bytes, numbers, booleans, or lists and maps of "
    f"those up to {MAX_HEADER_DEPTH} deep, with at most {MAX_ARRAY} items in a list",
    "are_headers({0})",
)
TRACE = _exactly(
    dict,
    "a map of up to 8 strings to strings, with up to 1024 characters in all",
    "len({0}) <= 8 and {{str}}.issuperset(map(type, (*{0}, *{0}.values())))"
    " and sum(map(len, (*{0}, *{0}.values()))) <= 1024",
)
_TEXT = _exactly(str, "a string")
_ID = _exactly(bytes, "a UUID (16 bytes)", "len({0}) == 16")
_NUMBER = "{0}.__class__ in (int, float)"

Text = Annotated[str, _TEXT]
Texts = Annotated[list[str], _list_of(str, "strings")]
Name = Annotated[
    str, _exactly(str, f"a string of 1 to {MAX_NAME} characters", "0 < len({0}) <= MAX_NAME")
]
Names = Annotated[list[str], _list_of(str, f"up to {MAX_MAP} strings", "len({0}) <= MAX_MAP")]
Server = Annotated[
    list[str],
    _list_of(
        str,
        f"up to 8 strings of up to {MAX_NAME} characters",
        "len({0}) <= 8 and max(map(len, {0}), default=0) <= MAX_NAME",
    ),
]
Binaries = Annotated[list[bytes], _list_of(bytes, "bytes")]
Flag = Annotated[bool, _exactly(bool, "true or false")]
Binary = Annotated[bytes, _exactly(bytes, "bytes")]
Id = Annotated[bytes, _ID]
Ids = Annotated[
    list[bytes], _list_of(bytes, "UUIDs (16 bytes each)", "{{16}}.issuperset(map(len, {0}))")
]
Group = Annotated[bytes | str, Kind("a UUID or a name", f"{_TEXT.test} or {_ID.test}")]
Integer = Annotated[int, _exactly(int, "an integer")]
Integers = Annotated[list[int], _list_of(int, "integers")]
Whole = Annotated[int, integer(0)]
Count = Annotated[int, integer(1)]
Slot = Annotated[int, integer(0, MAX_SLOT)]
Number = Annotated[float, Kind("a number", _NUMBER)]
Seconds = Annotated[
    float, Kind(f"seconds from 0 to {MAX_SECONDS}", f"{_NUMBER} and 0 <= {{0}} <= {MAX_SECONDS}")
]
Bodies = Annotated[list[bytes], _list_of(bytes, "one or more bodies (bytes)", "{0}")]
Encoding = Annotated[str, one_of(*ENCODINGS)]
Headers = Annotated[dict[str, Any], HEADERS]
Trace = Annotated[dict[str, Any], TRACE]
Map = Annotated[
    dict[str, Any], _exactly(dict, "a map by name", "{{str}}.issuperset(map(type, {0}))")
]
Wanted = Annotated[
    dict[str, Any],
    _exactly(
        dict,
        "a map of up to 16 names to text, numbers or booleans",
        "len({0}) <= 16 and {{str}}.issuperset(map(type, {0}))"
        " and {{str, int, float, bool}}.issuperset(map(type, {0}.values()))",
    ),
]
List = Annotated[list[Any], _exactly(list, "a list")]


class Reader(Generic[T]):
    """Makes a dataclass from a decoded map, by the kinds that its fields are annotated with.

    As `dataclasses` does for `__init__`, it compiles one function per class from the class's own
    definition. A loop over the fields was a fifth of the daemon's work on a small request.
    """

    def __init__(self, cls: type[T], name: str, tag: str) -> None:
        self.cls = cls
        self.kinds: dict[str, Kind] = {}
        self.defaults: dict[str, Any] = {}
        self._name = name
        self._tag = tag  # the key that said which class to read
        hints = typing.get_type_hints(cls, include_extras=True)
        for field in dataclasses.fields(cls):  # type: ignore[arg-type]
            hint = hints[field.name]
            if typing.get_origin(hint) in (typing.Union, UnionType):
                wanted, test = typing.get_args(hint)[0].__metadata__[0]
                self.kinds[field.name] = Kind(wanted, f"{{0}} is None or {test}")
            else:
                self.kinds[field.name] = hint.__metadata__[0]
            if field.default is not dataclasses.MISSING:
                self.defaults[field.name] = field.default
        #: Raises TypeError or KeyError if anything is irregular.
        self.quick: Callable[[dict[Any, Any]], T] = self._compile()

    def read(self, fields: dict[Any, Any]) -> T:
        """The careful way, which skips hints and names what is wrong."""
        fields = {k: v for k, v in fields.items() if not (type(k) is str and k.startswith("_"))}
        for key, value in fields.items():
            if key == self._tag:
                continue
            if key not in self.kinds:
                known = ", ".join(self.kinds) or "none"
                raise InvalidArgument(f"{self._name} has no field {key[:64]!r}; it has: {known}.")
            if not self.kinds[key].accepts(value):
                wanted = self.kinds[key].wanted
                raise InvalidArgument(f"{key!r} must be {wanted}, not {_describe(value)}.")
        for key in self.kinds:
            if key not in fields and key not in self.defaults:
                raise InvalidArgument(f"{self._name} needs the field {key!r}.")
        return self.quick(fields)

    def _compile(self) -> Any:
        required = [key for key in self.kinds if key not in self.defaults]
        # `left` counts the optional fields, so the search for them ends at the last one.
        lines = ["def read(fields):", "  made = _new(_cls)"]
        lines += [f"  made.{key} = {value!r}" for key, value in self.defaults.items()]
        lines += [f"  left = len(fields) - {len(required) + 1}"]
        for key in [*required, *self.defaults]:
            take = f"made.{key} = value = fields[{key!r}]"
            check = f"if not ({self.kinds[key].test.format('value')}): raise TypeError"
            if key in required:
                lines += [f"  {take}", f"  {check}"]
            else:
                lines += ["  if not left: return made", f"  if {key!r} in fields:"]
                lines += [f"    {take}", f"    {check}", "    left -= 1"]
        lines += ["  if left: raise TypeError", "  return made"]
        scope = globals() | {"_new": object.__new__, "_cls": self.cls}
        exec("\n".join(lines), scope)
        return scope["read"]


def _describe(value: object) -> str:
    """Show numbers, but only the type of anything that might be a secret or a body."""
    if value is None or isinstance(value, int | float):
        return f"{value}, which is too large" if value and value >= 2**63 else repr(value)
    return "a UUID or a time" if isinstance(value, tuple) else f"this {type(value).__name__}"

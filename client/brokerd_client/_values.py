"""Python's values as JSON, and back. pydantic converts classes, and is imported only for them."""

import dataclasses
import json
import sys
from collections.abc import Callable, Iterator
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, ClassVar, Protocol, Self
from uuid import UUID

from brokerd_protocol.errors import BodyMismatch, InvalidArgument
from brokerd_protocol.system import DEFAULT

_FIRST_PYDANTIC = (2, 11)  # which can read a field by its name as well as by its alias
_FAULTS_SHOWN = 5
_MASK = '"**********"'


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class _PydanticModel(Protocol):
    def model_post_init(self, context: Any, /) -> None: ...


class _Unnamed(str):
    """Reads as "DEFAULT" in a signature, but can be told from a "DEFAULT" that was passed."""


Model = _Dataclass | _PydanticModel
Body = bytes | bytearray | memoryview | str | dict[Any, Any] | list[Any] | Model
#: An argument that is checked later. With a narrower type, compiled code would raise TypeError.
Unchecked = Any

#: The default of every `type=`. `type_of` replaces it.
UNNAMED: str = _Unnamed(DEFAULT)


def is_model(cls: object) -> bool:
    """Whether this is a dataclass or a pydantic model: the class, not an instance."""
    if not isinstance(cls, type):
        return False
    pydantic = sys.modules.get("pydantic")
    return dataclasses.is_dataclass(cls) or bool(pydantic and issubclass(cls, pydantic.BaseModel))


def to_json(value: object) -> str:
    try:
        return _write(value)
    except TypeError:  # `default` is not asked about keys
        return _write(_with_plain_keys(value))


def _plain(value: object) -> object:
    """A decimal becomes text, since most readers of JSON would round a number."""
    if isinstance(value, UUID | Decimal):
        if isinstance(value, Decimal) and not value.is_finite():
            raise ValueError(f"{value!r} is not a finite number")
        return str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Enum):
        return value.value
    if is_model(cls := type(value)):
        return converter(cls).dump(value)
    raise TypeError(f"it holds a {cls.__name__}, which JSON has no form for")


_write = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
).encode


def _with_plain_keys(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_with_plain_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        _plain(key) if isinstance(key, UUID | Decimal | date | time | Enum) else key: (
            _with_plain_keys(item)
        )
        for key, item in value.items()
    }


class Converter:
    """pydantic's conversion of one class."""

    def __init__(self, cls: type) -> None:
        self._name = cls.__name__
        try:
            import pydantic
        except ImportError:
            raise _needs_pydantic(cls) from None
        if tuple(map(int, pydantic.VERSION.split(".")[:2])) < _FIRST_PYDANTIC:
            raise _needs_pydantic(cls)
        self._invalid = pydantic.ValidationError
        try:
            self._adapter = pydantic.TypeAdapter[Any](cls)
            self._adapter.rebuild()  # raises for an annotation that names nothing
        except (pydantic.PydanticUserError, NameError) as error:
            cause = str(error).partition("\n")[0]
            raise InvalidArgument(f"pydantic cannot convert {self._name}: {cause}") from None
        parts = list(_parts(self._adapter.core_schema))
        self._has_decimals = any(part.get("type") == "decimal" for part in parts)
        self._by_alias = all(map(_reads_its_alias, parts))
        secrets = (pydantic.SecretStr, pydantic.SecretBytes)
        self._has_secrets = any(part.get("cls") in secrets for part in parts)

    def dump(self, value: object) -> object:
        plain = self._dump(value)
        if self._has_secrets and _MASK in _write(plain):
            raise InvalidArgument(
                f"{self._name} has a secret field, which pydantic would send as asterisks. Make "
                "it a str, or give it a field_serializer that calls get_secret_value."
            )
        return plain

    def _dump(self, value: object) -> object:
        options: dict[str, Any] = {"mode": "json", "by_alias": self._by_alias, "round_trip": True}
        try:
            return self._adapter.dump_python(value, warnings="error", **options)
        except ValueError:
            # A dataclass does not check its fields. 5 will do for a Decimal, but "five" will not.
            plain = self._adapter.dump_python(value, warnings=False, **options)
        try:
            self.load(_write(plain))
        except BodyMismatch as error:
            raise InvalidArgument(str(error)) from None
        return plain

    def load(self, text: str) -> Any:
        names: dict[str, Any] = {"by_alias": True, "by_name": True}
        try:
            if self._has_decimals and (exact := _with_exact_numbers(text)) is not None:
                return self._adapter.validate_python(exact, strict=False, **names)
            return self._adapter.validate_json(text, **names)
        except self._invalid as error:
            # The values are left out, since this text goes to logs and views.
            faults = [
                f"{'.'.join(map(str, fault['loc']))[:100]}: {fault['msg']}".removeprefix(": ")
                for fault in error.errors(include_input=False)[:_FAULTS_SHOWN]
            ]
        raise BodyMismatch(f"The body does not fit {self._name}: {'; '.join(faults)}.")

    def json_schema(self) -> dict[str, Any]:
        return self._adapter.json_schema(by_alias=self._by_alias)


#: Raises InvalidArgument if pydantic is missing, or cannot convert the class.
converter: Callable[[type], Converter] = lru_cache(maxsize=1024)(Converter)


def _needs_pydantic(cls: type) -> InvalidArgument:
    return InvalidArgument(
        f"Converting {cls.__name__} needs pydantic 2.11 or later. "
        "Run: pip install --upgrade pydantic"
    )


def _parts(schema: object) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _parts(part)


def _reads_its_alias(field: dict[str, Any]) -> bool:
    """A field that is written under one alias and read under another would be lost."""
    written, read = field.get("serialization_alias"), field.get("validation_alias")
    if not isinstance(written, str):
        return True
    return written == read or (isinstance(read, list) and [written] in read)


class _Number(float):
    """pydantic makes a Decimal from a float's text, so this float keeps the text that it had."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


def _with_exact_numbers(text: str) -> object:
    """The JSON's value, if it has a number whose digits a float would change; else None."""
    is_needed = False

    def read_number(digits: str) -> float:
        nonlocal is_needed
        if repr(number := float(digits)) == digits:
            return number
        is_needed = True
        return _Number(digits)

    try:
        value = json.loads(text, parse_float=read_number)
    except (ValueError, RecursionError):
        return None  # pydantic will say what is wrong
    return value if is_needed else None

"""Reads a file of definitions, and says on which line a mistake is."""

import time
import tomllib
from bisect import bisect_left
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from brokerd import settings
from brokerd.engine import cron, validation
from brokerd.manifest.kinds import (
    ACTIVATION_KEYS,
    KINDS,
    LOCAL_ROUTE,
    OPTIONS,
    REQUIRED,
    Definitions,
    Values,
    switch,
    title,
)
from brokerd_client import BrokerError
from brokerd_protocol.operations import SCHEMA_VALIDATIONS

#: The keys that lead from the top of the file to a table or a value.
Place = tuple[str, ...]

_NOT_HERE = {"users": "user", "grants": "grant", "links": "link"}


class Mistake(Exception):
    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message if message.endswith((".", "?")) else f"{message}.")
        self.place = place


class File:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._text, self._document = settings.read_toml(path)

    def databases(self) -> dict[str | None, Definitions]:
        """Definitions by database. None is the connection's database, at the file's top level."""
        top = dict(self._document)
        named = _table(("databases",), top.pop("databases", {}))
        found: dict[str | None, Definitions] = {None: _database((), top)} if top else {}
        for name, table in named.items():
            found[name] = _database(("databases", name), _table(("databases", name), table))
        if not found:
            raise Mistake((), "it defines nothing. `brokerd export` writes a file to start from")
        return found

    def explain(self, mistake: Mistake) -> str:
        line = f", line {self._line(mistake.place)}" if mistake.place else ""
        return f"{self._path}{line}: {mistake}"

    def _line(self, place: Place) -> int:
        """tomllib keeps no positions, so find the shortest start of the file that has the key."""
        while place and not _has(self._document, place):
            place = place[:-1]
        lines = [f"{line}\n" for line in self._text.split("\n")]

        def is_within(count: int) -> bool:
            for end in range(count, len(lines) + 1):  # a value may run over several lines
                try:
                    return _has(tomllib.loads("".join(lines[:end])), place)
                except tomllib.TOMLDecodeError:
                    continue
            return True

        return bisect_left(range(len(lines)), True, key=is_within)


def _has(table: Any, place: Place) -> bool:
    for key in place:
        if not isinstance(table, dict) or key not in table:
            return False
        table = table[key]
    return True


def _table(place: Place, value: object) -> Values:
    if not isinstance(value, dict):
        kind = next((key for key in place if key in KINDS), "databases")
        raise Mistake(place, f"{place[-1]!r} must be a table. Write each as [{kind}.NAME]")
    return value


def _unknown(place: Place, where: str, known: Iterable[str]) -> Mistake:
    near = get_close_matches(place[-1].lower(), list(known), n=1, cutoff=0)[0]
    return Mistake(place, f"there is no key {place[-1]!r} {where}. Did you mean {near!r}?")


def _value(place: Place, parse: Callable[[Any], Any], value: object) -> Any:
    try:
        return parse(value)
    except ValueError as error:
        raise Mistake(place, f"{place[-1]}: {error}") from None


def _database(scope: Place, table: Values) -> Definitions:
    found = Definitions()
    for key, value in table.items():
        place = (*scope, key)
        if key in OPTIONS:
            found.options[key] = _value(place, switch, value)
        elif key in KINDS:
            for name, given in _table(place, value).items():
                found.objects[key][name] = _object((*place, name), given)
        elif key in _NOT_HERE:
            raise Mistake(place, f"{key} are not kept in this file. Use `brokerd {_NOT_HERE[key]}`")
        elif scope:
            raise _unknown(place, "in a database", [*OPTIONS, *KINDS])
        else:
            raise _unknown(place, "at the top level", [*OPTIONS, *KINDS, "databases"])
    if found.options.get("local_route") is False and LOCAL_ROUTE in found.objects["routes"]:
        raise Mistake((*scope, "local_route"), f"the file defines {LOCAL_ROUTE}. Make this true")
    return found


def _object(place: Place, given: object) -> Values:
    *_, kind, name = place
    keys, values = KINDS[kind].keys, {}
    if not name:
        raise Mistake(place, "a name cannot be empty")
    for key, value in _table(place, given).items():
        if key not in keys and isinstance(value, dict) and set(value) <= set(keys):
            raise Mistake((*place, key), f'a name with a dot needs quotes: [{kind}."{name}.{key}"]')
        if key not in keys:
            raise _unknown((*place, key), f"in {title(kind, name)}", keys)
        values[key] = _value((*place, key), keys[key].parse, value)
    if "activation" not in values and (idle := values.keys() & set(ACTIVATION_KEYS)):
        raise Mistake((*place, min(idle)), f"{min(idle)} does nothing without an activation")
    values = {key: values.get(key, spec.default) for key, spec in keys.items()}
    for key, value in values.items():
        if value is REQUIRED:
            raise Mistake(place, f"{title(kind, name)} lacks the key {key!r}. Add it")
    if kind == "services":
        values["queue"] = values["queue"] or name
    elif kind == "routes" and values["broker_instance"] and not values["service"]:
        raise Mistake((*place, "broker_instance"), "a broker_instance needs a service. Add one")
    elif kind == "message_types":
        _check_schema((*place, "schema"), values)
    elif kind == "schedules":
        _check_schedule(place, values)
    return values


def _check_schedule(place: Place, values: Values) -> None:
    if values["body"] and values["body_hex"]:
        raise Mistake((*place, "body_hex"), "a schedule has body or body_hex. Remove one")
    key = "timezone"
    try:
        cron.find_zone(values[key])
        key = "cron"
        cron.Cron(values["cron"], values["timezone"]).first_after(int(time.time()))
    except BrokerError as error:
        raise Mistake((*place, key), str(error)) from None


def _check_schema(place: Place, values: Values) -> None:
    if (values["validation"] in SCHEMA_VALIDATIONS) != (values["schema"] is not None):
        raise Mistake(place, 'a schema goes with validation = "valid_xml" or "valid_json" only')
    if values["schema"] is not None:
        try:
            validation.compile_schema(values["validation"], values["schema"])
        except BrokerError as error:
            raise Mistake(place, str(error)) from None

"""What creating, altering and dropping have in common."""

from collections.abc import Iterable
from typing import Any, TypeVar

from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import check_name
from brokerd.engine.rules.maintenance import maintenance
from brokerd.engine.state.entries import Database, Named, Names, Queue
from brokerd_protocol import errors

N = TypeVar("N", bound=Named)
#: Values by the name of an entry's field. The protocol has checked each one's type.
Options = dict[str, Any]

_UNSHOWN = {"schema": "schema", "body": "body", "encoding": "kind of body"}


def passed(op: object, *fields: str) -> Options:
    return {name: value for name in fields if (value := getattr(op, name)) is not None}


def exists(engine: Engine, names: Names[N], name: str, wanted: Options) -> bool:
    """Whether the object is there already. If so, it must agree with what was passed."""
    check_name(engine, "name", name)
    entry = names.get(name)
    if entry is None:
        return False
    differences = [
        f"its {field} is {_show(getattr(entry, field))}, not {_show(value)}"
        if field not in _UNSHOWN
        else f"its {_UNSHOWN[field]} is another"
        for field, value in wanted.items()
        if getattr(entry, field) != value
    ]
    if differences:
        raise errors.ObjectExists(
            f"The {entry} exists, but {', and '.join(differences)}. Alter or drop it."
        )
    return True


def define(engine: Engine, database: Database, entry: N) -> N:
    entry.id, entry.database_id = engine.new_definition_id(), database.id
    engine.catalog.add(entry)
    return entry


def alterable(names: Names[N], name: str) -> N:
    entry = names.need(name)
    if entry.built_in:
        raise errors.BuiltInObject(f"The {entry} is built in, and cannot be altered or dropped.")
    return entry


def update(engine: Engine, entry: Named, changes: Options) -> None:
    if entry.database_id:
        entry.database.unindex(entry)
    for field, value in changes.items():
        assert hasattr(entry, field)
        setattr(entry, field, value)
    if entry.database_id:
        entry.database.index(entry)
    if isinstance(entry, Queue):
        engine.catalog.redefined_queues[entry] = None
    engine.catalog.changed(entry)


def refuse_if_used(entry: Named, users: Iterable[Named]) -> None:
    for user in users:
        raise errors.ObjectInUse(f"The {entry} is used by {user}. Drop or alter that first.")


def retry_held(engine: Engine) -> None:
    """A changed definition may be what held messages were waiting for."""
    engine.unblock_all()
    maintenance.deliver_held(engine)


def _show(value: object) -> str:
    if value is None:
        return "not set"
    if isinstance(value, Named):
        return repr(value.name)
    return repr(list(value) if isinstance(value, tuple) else value)

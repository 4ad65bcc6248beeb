"""A database's T-SQL objects, and how they are stored. A catalog is replaced, never changed."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from brokerd.sql.syntax import parser
from brokerd.sql.syntax.lexer import Progress
from brokerd.sql.syntax.statements import ColumnDefinition, Constraint, Layout, Module
from brokerd.sql.syntax.tree import Name
from brokerd.sql.values.types import EXACT, USUAL, Type

DBO = "dbo"
PUBLIC = -1
COLLECTION = "XML SCHEMA COLLECTION"
#: The GRANTS object of this name holds the grants on the database. A nameless one holds a schema's.
DATABASE_GRANTS = Name("*")

_FIRST_ID = 1_000_000_001  # clear of the broker's ids, which sys.objects shows beside these
_FLAGS = {USUAL: False, EXACT: True}
_OWN_NAMESPACES = ("SCHEMA", "USER", "ROLE", "GRANTS", COLLECTION)


class Right(NamedTuple):
    """A permission of the broker's that a role has, or that a user has only through roles."""

    permission: str
    target: int  # the id of a queue or a service; 0 for the whole database
    holder: int


@dataclass(frozen=True, eq=False)
class Stored:
    id: int
    kind: str
    schema: str
    name: str
    owner: int = 0  # a user's id, where 0 is the admin
    created_at: int = 0
    text: str = ""  # a module's source, a collection's schema, or a user's login
    layout: Layout = field(default=Layout(()))
    runs_as: int | None = None  # the id of a module's EXECUTE AS user, or of a user's own login
    table_id: int = 0  # the table that a trigger is on
    is_enabled: bool = True
    grants: tuple[tuple[str, int], ...] = ()  # each to a user's id, a role's, or PUBLIC
    members: tuple[int, ...] = ()  # of a role: users' ids, and other roles'
    rights: tuple[Right, ...] = ()  # only the GRANTS object of the database has these
    is_startup: bool = False

    @cached_property
    def module(self) -> Module:
        return self.parse()

    @property
    def is_parsed(self) -> bool:
        return "module" in vars(self)

    def parse(self, progress: Progress | None = None) -> Module:
        (module,) = parser.parse(self.text, None, progress).body.statements
        assert isinstance(module, Module)
        vars(self)["module"] = module
        return module

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


def dump(one: Stored) -> str:
    """The keys are the table files' format, as is the order of the fields of a layout's tuples."""
    fields = {"id": one.id, "kind": one.kind, "schema": one.schema, "name": one.name}
    fields |= {"owner": one.owner, "created_at": one.created_at, "text": one.text}
    fields |= {"layout": one.layout, "runs_as": one.runs_as, "table_id": one.table_id}
    fields |= {"is_enabled": one.is_enabled, "grants": one.grants}
    rare = {"members": one.members, "rights": one.rights, "is_startup": one.is_startup}
    fields |= {tag: value for tag, value in rare.items() if value}
    return json.dumps(fields, default=_dump_type)


def _dump_type(kind: Type) -> list[object]:
    """The two commonest collations are stored as a flag."""
    return [kind.name, kind.size, kind.scale, _FLAGS.get(kind.compares, kind.compares)]


def _load_type(name: str, size: int, scale: int, compares: str | bool) -> Type:
    return Type(
        name, size, scale, compares if isinstance(compares, str) else [USUAL, EXACT][compares]
    )


def load(text: str) -> Stored:
    fields = {tag: _frozen(value) for tag, value in json.loads(text).items()}
    columns = (
        ColumnDefinition(name, _load_type(*t), *rest) for name, t, *rest in fields["layout"][0]
    )
    rules = (Constraint(*one) for one in fields["layout"][1])
    return Stored(
        id=fields["id"],
        kind=fields["kind"],
        schema=fields["schema"],
        name=fields["name"],
        owner=fields["owner"],
        created_at=fields["created_at"],
        text=fields["text"],
        layout=Layout(
            tuple(columns), tuple(r._replace(parent=r.parent and Name(*r.parent)) for r in rules)
        ),
        runs_as=fields["runs_as"],
        table_id=fields["table_id"],
        is_enabled=fields["is_enabled"],
        grants=fields["grants"],
        members=fields.get("members", ()),
        rights=tuple(map(Right._make, fields.get("rights", ()))),
        is_startup=fields.get("is_startup", False),
    )


class SqlCatalog:
    def __init__(self, objects: Iterable[Stored] = ()) -> None:
        self.by_id = {stored.id: stored for stored in objects}
        self._by_name = {_key(s.kind, s.schema, s.name): s for s in self.by_id.values()}

    @property
    def next_id(self) -> int:
        return max(self.by_id, default=_FIRST_ID - 1) + 1

    def find(self, name: Name, kind: str = "") -> Stored | None:
        """`kind` matters only for the kinds that have a namespace of their own."""
        return self._by_name.get(_key(kind, name.schema or DBO, name.name))

    def of_kind(self, *kinds: str) -> list[Stored]:
        return [stored for stored in self.by_id.values() if stored.kind in kinds]

    def holders_of(self, stored: Stored) -> list[Stored]:
        """The GRANTS objects of the object's schema and database, whose grants also cover it."""
        found = (self.find(name, "GRANTS") for name in (Name("", stored.schema), DATABASE_GRANTS))
        return [holder for holder in found if holder is not None]

    @property
    def rights(self) -> tuple[Right, ...]:
        holder = self.find(DATABASE_GRANTS, "GRANTS")
        return () if holder is None else holder.rights

    @cached_property
    def _roles_by_member(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for role in self.of_kind("ROLE"):
            for member in role.members:
                found.setdefault(member, []).append(role.id)
        return found

    def roles_of(self, principal: int) -> set[int]:
        """The roles that a user or a role is in, also through other roles."""
        return _reach(principal, lambda one: self._roles_by_member.get(one, ()))

    def users_in(self, principal: int) -> list[int]:
        """The users that are in a role, also through other roles. A user stands for itself."""
        inner = _reach(principal, lambda one: self.by_id[one].members if one in self.by_id else ())
        return sorted((inner | {principal}) - self.by_id.keys())

    def triggers(self, table: Stored) -> list[Stored]:
        return [trigger for trigger in self.of_kind("TRIGGER") if trigger.table_id == table.id]

    def references(self, table: Stored) -> list[tuple[Stored, Constraint]]:
        return [
            (child, constraint)
            for child in self.of_kind("TABLE")
            for constraint in child.layout.constraints
            if constraint.parent and self.find(constraint.parent) is table
        ]

    def having(self, object_id: int, stored: Stored | None) -> SqlCatalog:
        objects = {**self.by_id, object_id: stored}
        return SqlCatalog(one for one in objects.values() if one is not None)


def _reach(start: int, following: Callable[[int], Iterable[int]]) -> set[int]:
    found, pending = set[int](), [start]
    while pending:
        fresh = set(following(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def _key(kind: str, schema: str, name: str) -> tuple[str, str, str]:
    return kind if kind in _OWN_NAMESPACES else "", schema.lower(), name.lower()


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value

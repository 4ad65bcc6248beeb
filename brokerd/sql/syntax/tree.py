"""The tree of expressions and queries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from brokerd.sql.values import for_json, for_xml, json_paths
from brokerd.sql.values.types import Type

T = TypeVar("T")


class Name(NamedTuple):
    name: str
    schema: str | None = None
    database: str | None = None

    def __str__(self) -> str:
        if self.database:
            return f"{self.database}.{self.schema or ''}.{self.name}"
        return f"{self.schema}.{self.name}" if self.schema else self.name


class Node:
    pass


class Condition(Node):
    """True, false or unknown: T-SQL keeps these apart from values."""


@dataclass
class Literal(Node):
    value: Any
    type: Type


@dataclass
class Variable(Node):
    name: str  # in lower case
    type: Type


@dataclass
class Column(Node):
    parts: list[str]


@dataclass
class RowId(Node):
    """A row's id. It has no syntax: it lets UPDATE and DELETE reach rows through a query."""

    table: Table


@dataclass
class Star(Node):
    qualifier: list[str]


@dataclass
class Default(Node):
    pass


@dataclass
class Operator(Node):
    symbol: str
    operands: list[Node]


@dataclass
class Case(Node):
    branches: list[tuple[Node, Node]]
    otherwise: Node | None
    subject: Node | None = None


@dataclass
class Cast(Node):
    value: Node
    type: Type
    style: int | Node | None = None
    is_try: bool = False


@dataclass
class Collate(Node):
    value: Node
    compares: str


@dataclass
class AtTimeZone(Node):
    value: Node
    zone: Node


class Order(NamedTuple):
    value: Node
    descending: bool


class WindowFrame(NamedTuple):
    """Its bounds count rows from the current one. An infinite one is UNBOUNDED."""

    unit: str  # ROWS or RANGE
    start: float
    end: float


class Window(NamedTuple):
    partition: list[Node]
    order: list[Order]
    frame: WindowFrame | None = None


@dataclass
class Call(Node):
    name: str  # in capitals; @@ROWCOUNT and its kin are calls too
    arguments: list[Node]
    distinct: bool = False
    window: Window | None = None
    within: list[Order] = field(default_factory=list)


@dataclass
class UserCall(Node):
    name: Name
    arguments: list[Node]


@dataclass
class Method(Node):
    target: Node
    name: str
    path: str
    type: Type | None = None
    variables: dict[str, Variable] = field(default_factory=dict)  # for sql:variable


@dataclass
class Subquery(Node):
    query: Query


@dataclass
class Comparison(Condition):
    symbol: str  # IS and IS NOT are = and <> for which NULL is a value
    left: Node
    right: Node


@dataclass
class AnyOf(Condition):
    """A comparison that must hold for some row."""

    symbol: str
    value: Node
    query: Query


@dataclass
class Logic(Condition):
    word: str
    operands: list[Node]


@dataclass
class Not(Condition):
    operand: Node


@dataclass
class IsNull(Condition):
    value: Node


@dataclass
class Like(Condition):
    value: Node
    pattern: Node
    escape: Node | None


@dataclass
class In(Condition):
    value: Node
    among: list[Node] | Query


@dataclass
class Exists(Condition):
    query: Query


@dataclass
class Updated(Condition):
    column: str


@dataclass
class Item:
    value: Node
    alias: str | None = None
    variable: Variable | None = None


@dataclass(kw_only=True)
class Source:
    alias: str | None = None
    columns: list[str] | None = None


@dataclass
class Table(Source):
    name: Name
    locks: bool = False  # a hint asks to keep writers out


@dataclass
class TableCall(Source):
    name: Name
    arguments: list[Node]


@dataclass
class Derived(Source):
    query: Query


@dataclass
class Nodes(Source):
    method: Method


@dataclass
class Split(Source):
    text: Node
    separator: Node


@dataclass
class OpenJson(Source):
    text: Node
    path: Node
    schema: list[json_paths.Column]  # empty without WITH


@dataclass
class Join(Source):
    kind: str  # INNER, LEFT, RIGHT, FULL, CROSS, CROSS APPLY or OUTER APPLY
    left: Source
    right: Source
    on: Node | None = None


@dataclass
class Select:
    items: list[Item]
    source: Source | None = None
    where: Node | None = None
    groups: list[Node] = field(default_factory=list)
    having: Node | None = None
    distinct: bool = False
    top: Node | None = None
    into: Name | None = None
    is_percent: bool = False
    keeps_ties: bool = False


@dataclass
class Values:
    rows: list[list[Node]]


@dataclass
class Combined:
    operator: str
    parts: list[Select | Combined | Query]


@dataclass
class Query:
    body: Select | Values | Combined | Query
    order: list[Order] = field(default_factory=list)
    offset: Node | None = None
    fetch: Node | None = None
    shape: for_xml.Shape | for_json.Shape | None = None

    @property
    def first(self) -> Select | None:
        body = self.body
        while isinstance(body, Combined):
            body = body.parts[0]
        return body.first if isinstance(body, Query) else body if isinstance(body, Select) else None


class CommonTable(NamedTuple):
    name: str
    columns: list[str] | None
    query: Query


@dataclass
class Prefix:
    """What WITH puts before a statement, and OPTION after it."""

    tables: list[CommonTable] = field(default_factory=list)
    namespaces: dict[str, str] = field(default_factory=dict)
    max_recursion: int = 100


def walk(root: object, kind: type[T]) -> Iterator[T]:
    """Every part of the tree that is of this kind."""
    pending = [root]
    while pending:
        part = pending.pop()
        if isinstance(part, kind):
            yield part
        if isinstance(part, list | tuple):
            pending += part
        else:
            pending += getattr(part, "__dict__", {}).values()

"""The tree of statements, and the definitions that they carry."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from brokerd.sql.syntax.tree import Item, Name, Node, Prefix, Query, Source, Table, Variable
from brokerd.sql.values.types import Type

PRIMARY_KEY, UNIQUE, INDEX = "PRIMARY KEY", "UNIQUE KEY", "INDEX"
CHECK, FOREIGN_KEY, DEFAULT = "CHECK", "FOREIGN KEY", "DEFAULT"
KEYS = (PRIMARY_KEY, UNIQUE)
OTHER_FILTERS = "a unique index whose WHERE tests more than NULL and integers"
SWITCHABLE = (CHECK, FOREIGN_KEY)

Exit = Enum("Exit", "BREAK CONTINUE RETURN")
#: Which sides of a MERGE have a row.
Match = Enum("Match", "BOTH SOURCE_ONLY TARGET_ONLY")
#: The keywords of an EXECUTE AS clause.
RunAs = Enum("RunAs", "SELF OWNER CALLER")


class ColumnDefinition(NamedTuple):
    name: str
    type: Type
    nullable: bool = True
    identity: tuple[int, int] | None = None
    formula: str | None = None  # of a computed column


class Constraint(NamedTuple):
    """Expressions are kept as text, which is how they are stored."""

    kind: str
    name: str | None
    columns: tuple[str, ...] = ()
    text: str = ""
    parent: Name | None = None
    parent_columns: tuple[str, ...] = ()
    on_delete: str = "NO ACTION"
    on_update: str = "NO ACTION"
    is_enabled: bool = True
    is_trusted: bool = True  # every row has been checked
    only: tuple[tuple[str, str, int | None], ...] = ()  # a unique index's filter, term by term


class Layout(NamedTuple):
    columns: tuple[ColumnDefinition, ...]
    constraints: tuple[Constraint, ...] = ()

    def position(self, name: str) -> int | None:
        folded = name.lower()
        return next((n for n, c in enumerate(self.columns) if c.name.lower() == folded), None)


class Statement:
    line = 0
    plan: Any = None  # the compiled Plan, made when the statement first runs


class Parameter(NamedTuple):
    name: str
    type: Type
    default: Node | None = None
    is_output: bool = False


@dataclass
class Block(Statement):
    statements: list[Statement]


@dataclass
class Program:
    """A batch, or the body of a module."""

    body: Block
    tables: dict[str, Layout]  # its table variables
    calls: list[tuple[str, int]]  # the built-in functions that it names, with their lines
    cursors: set[str] = field(default_factory=set)  # its cursor variables
    settled: set[str] = field(default_factory=set)  # the tables whose layouts have been checked


# Flow


@dataclass
class If(Statement):
    branches: list[tuple[Node, Statement]]
    otherwise: Statement | None


@dataclass
class While(Statement):
    condition: Node
    body: Statement


@dataclass
class Try(Statement):
    body: Block
    handler: Block


@dataclass
class Jump(Statement):
    to: str | Exit  # a label is in lower case


@dataclass
class Label(Statement):
    name: str


@dataclass
class Return(Statement):
    value: Node | None


@dataclass
class Assign(Statement):
    pairs: list[tuple[Variable, Node]]


@dataclass
class Print(Statement):
    value: Node


@dataclass
class Raise(Statement):
    arguments: list[Node]
    options: list[str]


@dataclass
class Throw(Statement):
    arguments: list[Node]


@dataclass
class Sleep(Statement):
    time: Node
    is_delay: bool


@dataclass
class Transact(Statement):
    verb: str
    name: Node | None


@dataclass
class SetOption(Statement):
    changes: dict[str, object]  # by the fields of the session's settings


@dataclass
class SetLimit(Statement):
    field: str
    value: Node


@dataclass
class SetIdentityInsert(Statement):
    table: Name
    is_on: bool


@dataclass
class Kill(Statement):
    spid: int


@dataclass
class KillSubscriptions(Statement):
    number: int | None  # None for ALL


@dataclass
class SetContext(Statement):
    value: Node


@dataclass
class Use(Statement):
    database: str


@dataclass
class Notice(Statement):
    """A statement that has no effect. `text`, if any, tells the user what brokerd does instead."""

    text: str | None


class Argument(NamedTuple):
    name: str | None
    value: Node
    is_output: bool


@dataclass
class Execute(Statement):
    procedure: Name | Variable
    arguments: list[Argument]
    status: Variable | None = None


@dataclass
class ExecuteText(Statement):
    parts: list[Node]


@dataclass
class Impersonate(Statement):
    user: Node | None  # None is REVERT


@dataclass
class DeclareCursor(Statement):
    name: str
    query: Read
    is_local: bool
    scrolls: bool
    is_static: bool
    is_dynamic: bool


@dataclass
class UseCursor(Statement):
    verb: str  # OPEN, CLOSE, DEALLOCATE, or which way to fetch
    name: str
    into: list[Variable] = field(default_factory=list)
    distance: Node | None = None
    is_global: bool = False


@dataclass
class AliasCursor(Statement):
    variable: str
    name: str


# Rows


@dataclass
class Read(Statement):
    query: Query
    prefix: Prefix


@dataclass
class ReturnRows(Statement):
    """The whole body of an inline table-valued function."""

    read: Read


class Output(NamedTuple):
    items: list[Item]
    into: Name | None
    columns: list[str] | None


@dataclass
class Insert(Statement):
    table: Name
    columns: list[str] | None
    rows: Query | Statement  # the statement is an EXEC
    top: Node | None
    outputs: list[Output]
    prefix: Prefix


class Setting(NamedTuple):
    column: str | None
    variable: Variable | None
    value: Node


@dataclass
class Change(Statement):
    """UPDATE, or DELETE if it sets nothing."""

    table: Table
    settings: list[Setting]
    source: Source | None
    where: Node | None
    top: Node | None
    outputs: list[Output]
    prefix: Prefix


class When(NamedTuple):
    match: Match
    condition: Node | None
    verb: str
    columns: list[str] | None
    values: list[Node]


@dataclass
class Merge(Statement):
    table: Table
    source: Source
    on: Node
    clauses: list[When]
    top: Node | None
    outputs: list[Output]
    prefix: Prefix


@dataclass
class Truncate(Statement):
    table: Name


# Definitions kept with the tables


@dataclass
class CreateTable(Statement):
    name: Name
    layout: Layout


@dataclass
class AlterTable(Statement):
    name: Name
    added: Layout = Layout(())  # noqa: RUF009
    altered: ColumnDefinition | None = None
    dropped_columns: list[str] = field(default_factory=list)
    dropped_constraints: list[str] = field(default_factory=list)
    if_exists: bool = False
    filled: list[str] = field(default_factory=list)  # the new columns that say WITH VALUES
    needs_table: bool = True
    switched: list[str] | None = None  # the constraints to turn on or off, empty for ALL
    enables: bool = False
    validates: bool = False


@dataclass
class Module(Statement):
    kind: str  # PROCEDURE, FUNCTION, TRIGGER or VIEW
    verb: str  # CREATE, ALTER or CREATE OR ALTER
    name: Name
    text: str
    parameters: list[Parameter] = field(default_factory=list)
    returns: Type | None = None
    returns_rows: bool = False
    result_table: str | None = None  # the variable of a table-valued function that is not inline
    is_instead: bool = False  # of a trigger
    is_hidden: bool = False
    skips_nulls: bool = False  # RETURNS NULL ON NULL INPUT
    execute_as: str | RunAs = RunAs.CALLER  # a str is a user's name
    table: Name | None = None
    events: list[str] = field(default_factory=list)
    columns: list[str] | None = None
    program: Program = field(init=False)


@dataclass
class SwitchTrigger(Statement):
    table: Name
    names: list[str]  # empty for ALL
    is_on: bool


@dataclass
class CreateSchema(Statement):
    name: str


@dataclass
class CreateSchemaCollection(Statement):
    name: Name
    text: Node


@dataclass
class Drop(Statement):
    kind: str
    names: list[Name]
    if_exists: bool


@dataclass
class Grant(Statement):
    is_revoke: bool
    permissions: list[str]
    kind: str | None  # what stands before ::
    on: Name | None
    users: list[str]


@dataclass
class DefineRole(Statement):
    name: str
    is_dropped: bool = False
    if_exists: bool = False


@dataclass
class Membership(Statement):
    role: str
    member: str
    is_dropped: bool


# The broker


@dataclass
class Define(Statement):
    verb: str
    kind: str
    name: Name
    options: dict[str, Any] = field(default_factory=dict)
    if_exists: bool = False


@dataclass
class BeginDialog(Statement):
    handle: Variable
    values: dict[str, Node]


@dataclass
class Send(Statement):
    handles: list[Node]
    type: Node | None
    body: Node | None


@dataclass
class Receive(Statement):
    items: list[Item]
    queue: Name
    top: Node | None = None
    into: Name | None = None
    filter: tuple[str, Node] | None = None
    timeout: Node | None = None


@dataclass
class GetGroup(Statement):
    variable: Variable
    queue: Name
    timeout: Node | None = None


@dataclass
class EndConversation(Statement):
    handle: Node
    error: tuple[Node, Node] | None = None
    cleanup: bool = False


@dataclass
class MoveConversation(Statement):
    handle: Node
    group: Node


@dataclass
class BeginTimer(Statement):
    handle: Node
    seconds: Node

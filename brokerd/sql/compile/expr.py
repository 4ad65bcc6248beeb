"""A typed expression, which runs as a closure over variables and as SQL over rows."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from brokerd.sql.syntax import tree
from brokerd.sql.syntax.statements import Module, Parameter
from brokerd.sql.values import bodies, casts, jobs, types
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.operators import Signature
from brokerd.sql.values.types import Type
from brokerd.tables import collations
from brokerd.tables.connection import MAX_SQL, QueryTooLarge
from brokerd.tables.rows import Row, weigh

if TYPE_CHECKING:
    from brokerd.sql.session.frame import Frame

Run = Callable[["Frame"], Any]

#: Flags of an expression that differs at each call, runs statements, or reads the session or clock.
VOLATILE, HEAVY, CONTEXTUAL = 1, 2, 4


class Origin(NamedTuple):
    """The table's column that a result's column shows."""

    schema: str
    table: str
    column: str
    is_key: bool
    key_width: int  # how many columns the table's primary key has
    is_computed: bool


class Traits(NamedTuple):
    """What is known of a column, besides its type."""

    is_required: bool = False
    identity: tuple[int, int] | None = None
    is_json: bool = False  # so FOR JSON does not quote it
    origin: Origin | None = None


PLAIN = Traits()

_UNCOUNTED = 64  # characters in an argument
_MOST_WRITTEN = 4 * MAX_SQL  # characters; a subquery counts again in each query around it
_MOST_COPIES = 256  # of one operand in an expression's SQL
_MOST_LEAVES = 126  # SQLite passes a function 127 arguments


@dataclass(slots=True)
class Expr:
    """`leaves` are its columns and subqueries, as SQL. `run` finds their values in frame.inputs."""

    type: Type
    run: Run
    leaves: tuple[str, ...] = ()
    flags: int = 0
    native: Callable[[], str] | None = None  # its SQL, where SQLite should see into it
    traits: Traits = PLAIN
    copies: int = 0  # the most times that its SQL has any one operand; 0 if it has no operands


class Relation(NamedTuple):
    """Rows to read: their columns are c0, c1 and so on."""

    sql: str
    columns: Sequence[tuple[str, Type]]
    traits: Sequence[Traits] = ()
    sizes: Sequence[int] = ()  # of the SQL that SQLite may put in each column's place


class TableFunction(NamedTuple):
    parameters: Sequence[Parameter]
    result: Relation  # whose SQL is not used
    call: Callable[..., Sequence[Row]]  # takes the frame first


class Environment(Protocol):
    """What names mean to the session that is compiling."""

    def relation(self, unit: Unit, table: tree.Table, equal: dict[str, Expr]) -> Relation:
        """`equal` has values that the query requires of columns, which may narrow a view."""

    def count_node(self) -> None:
        """Called for each part of an expression, so that a huge one can leave the event loop."""

    def function(self, name: tree.Name) -> tuple[Module, Callable[..., Any]]: ...

    def table_function(self, name: tree.Name) -> TableFunction: ...

    def builtin(self, name: str, given: list[Type]) -> tuple[Signature, int] | None:
        """The function's signature and flags. The function takes the frame first."""


@dataclass
class Unit:
    """What one piece of SQL needs in order to run."""

    environment: Environment
    functions: list[Callable[..., Any]] = field(default_factory=list)
    preparations: list[Callable[[Frame], Awaitable[None]]] = field(default_factory=list)
    #: For each table or queue that it reads, a function whose result changes when that does.
    versions: dict[str, Run] = field(default_factory=dict)
    #: The views that it reads, by the ids of their databases and their own.
    views: dict[tuple[int, int], Relation] = field(default_factory=dict)
    aliases: int = 0
    written: int = 0  # characters of SQL

    def count(self, sql: str) -> str:
        """Refuses a statement whose SQL multiplies, before that takes much time or memory."""
        self.environment.count_node()
        self.written += len(sql)
        if self.written > _MOST_WRITTEN or len(sql) > MAX_SQL:
            raise QueryTooLarge
        return sql

    def alias(self) -> str:
        self.aliases += 1
        return f"a{self.aliases}"

    def call(self, how: str, function: Callable[..., Any], arguments: Sequence[str]) -> str:
        self.functions.append(function)
        return f"{how}({', '.join([str(len(self.functions) - 1), *arguments])})"

    def sql(self, expr: Expr) -> str:
        """The expression's SQL. Each part that SQLite need not optimise is one call to Python."""
        if expr.native is not None:
            written = self.written
            sql = expr.native()
            self.written = written  # its operands are part of it
            return self.count(sql)
        run, leaves = expr.run, expr.leaves

        def with_inputs(frame: Frame, *values: Any) -> Any:
            frame.inputs = dict(zip(leaves, values, strict=False))
            return run(frame)

        how = "impure" if expr.flags & (VOLATILE | HEAVY) else "pure"
        return self.count(self.call(how, with_inputs if leaves else run, leaves))

    def collated(self, expr: Expr, kind: Type | None = None, ordering: bool = False) -> str:
        """The expression's SQL, with the collation that compares it as `kind`."""
        kind = kind or expr.type
        types.check_comparable(kind)
        # Before 3.38, SQLite drops one COLLATE of an expression that it takes from an index.
        clause = collate_clause(kind, ordering) * (2 if kind.family == "binary" else 1)
        return f"({self.sql(comparable(expr))}){clause}"


def collate_clause(kind: Type, ordering: bool = False) -> str:
    return f" COLLATE {kind.collation(ordering) or 'BINARY'}"


def comparable(expr: Expr) -> Expr:
    """The expression as its collation takes it: binary values as hex. `restored` undoes this."""
    if expr.type.family != "binary":
        return expr
    result = apply(Signature((expr.type,), expr.type, lambda v: bodies.raw(v).hex()), [expr])
    if (native := expr.native) and expr.type.size != types.MAX:  # the form that indexes use
        result.native = lambda: key_sql(native(), expr.type)
    return result


def key_sql(sql: str, kind: Type) -> str:
    return f"{collations.AS_HEX}({sql})" if kind.family == "binary" else sql


def restored(sql: str, kind: Type) -> str:
    return f"{collations.FROM_HEX}({sql})" if kind.family == "binary" else sql


def constant(value: Any, kind: Type) -> Expr:
    text = "NULL" if value is None else f"({value} + 0)" if isinstance(value, int) else None
    native, traits = None if text is None else lambda: text, Traits(value is not None)
    if kind.is_narrow and not bodies.fits_code_page(value):
        return Expr(kind, lambda frame: frame.narrow(value), traits=traits)
    return Expr(kind, lambda frame: value, native=native, traits=traits)


def leaf(sql: str, kind: Type, traits: Traits = PLAIN) -> Expr:
    return Expr(kind, lambda frame: frame.inputs[sql], (sql,), native=lambda: sql, traits=traits)


def cell(index: int, kind: Type) -> Expr:
    """A column of `frame.row`."""
    return Expr(kind, lambda frame: frame.row[index])


def combine(
    kind: Type, run: Run, parts: Sequence[Expr], native: Callable[[], str] | None = None
) -> Expr:
    leaves = tuple(dict.fromkeys(sql for part in parts for sql in part.leaves))
    flags, copies = 0, 1
    for part in parts:
        flags |= part.flags
        if native is not None and part.copies > copies:
            copies = part.copies
    return Expr(kind, run, leaves, flags, native if leaves else None, copies=copies)


def sharing(operand: Expr, copies: int, build: Callable[[Expr], Expr]) -> Expr:
    """An expression that uses an operand several times, and has `copies` of it in its SQL.

    Nesting these must not multiply the work. So Python works the operand out once, and an operand
    whose SQL is full of copies already becomes one call to Python.
    """
    if not operand.copies:
        result = build(operand)
        return replace(result, copies=max(result.copies, copies))
    is_repetitive = min(operand.copies, copies) > 1 and operand.copies * copies > _MOST_COPIES
    if is_repetitive and len(operand.leaves) <= _MOST_LEAVES:
        operand = replace(operand, native=None, copies=1)
    key, work_out = object(), operand.run

    def recall(frame: Frame) -> Any:
        """SQLite may call for the operand by itself, outside `run`."""
        return frame.operands[key] if key in frame.operands else work_out(frame)

    result = build(replace(operand, run=recall))
    inner = result.run

    def run(frame: Frame) -> Any:
        frame.operands[key] = work_out(frame)
        try:
            return inner(frame)
        finally:
            del frame.operands[key]

    return replace(result, run=run, copies=max(result.copies, operand.copies * copies))


def placed(job: Job, function: Callable[..., Any]) -> Callable[..., Any]:
    """The job's function, which takes the frame first and runs where its effort belongs."""

    def call(frame: Frame, *values: Any) -> Any:
        if jobs.size(values) < jobs.SMALL:
            return function(*values)
        return frame.session.work.compute(job, function, values)

    return call


def over_rows(job: Job) -> Callable[[Frame, list[Row]], Any]:
    """The function of an aggregate, which is given all the rows."""
    function = job.make(*job.arguments)
    job = job._replace(effort=lambda values: _effort_of_rows(values[0]))
    return lambda frame, rows: frame.session.work.compute(job, function, (rows,))


def _effort_of_rows(rows: list[Row]) -> int:
    effort = 0
    for row in rows:
        if (effort := effort + weigh(row) // 8) > jobs.ON_THREAD:
            break
    return effort


def convert(expr: Expr, kind: Type, explicit: bool = False, style: int | None = None) -> Expr:
    source = expr.type
    function = casts.converter(source, kind, explicit, style)
    widens = source.family == kind.family == "integer" and types.common(source, kind) == kind
    inner = expr.run
    narrows = kind.is_narrow and (source.is_unicode or source.family in ("binary", "xml"))
    if function is not casts.same and source.may_exceed(jobs.SMALL):
        call = placed(casts.job(source, kind, explicit, style), function)

        def run(frame: Frame) -> Any:
            if (value := inner(frame)) is None:
                return None
            value = function(value) if len(value) < jobs.SMALL else call(frame, value)
            return frame.narrow(value) if narrows else value

        return combine(kind, run, [expr])
    if narrows:
        return combine(
            kind, lambda f: None if (v := inner(f)) is None else f.narrow(function(v)), [expr]
        )
    if function is casts.same or widens:
        return Expr(kind, expr.run, expr.leaves, expr.flags, expr.native, copies=expr.copies)
    return combine(kind, lambda f: None if (v := inner(f)) is None else function(v), [expr])


def apply(signature: Signature, arguments: Sequence[Expr], with_frame: bool = False) -> Expr:
    parts = [
        convert(argument, kind, kind.family == "text" and argument.type.family != "xml")
        for argument, kind in zip(arguments, signature.takes, strict=True)
    ]
    function, takes_null = signature.apply, signature.takes_null
    runs = [part.run for part in parts]

    def of_two(frame: Frame) -> Any:
        left, right = runs[0](frame), runs[1](frame)
        return None if left is None or right is None else function(left, right)

    def of_any(frame: Frame) -> Any:
        values = [run(frame) for run in runs]
        if not takes_null and None in values:
            return None
        return function(frame, *values) if with_frame else function(*values)

    def of_large(frame: Frame) -> Any:
        """An argument counts as held while the others are worked out, which may nest deeply."""
        values, size = [], 0
        try:
            for run in runs:
                values.append(value := run(frame))
                if (type(value) is str or type(value) is bytes) and len(value) > _UNCOUNTED:
                    size += len(value)
                    frame.session.memory.working += len(value)
        finally:
            if size:
                frame.session.memory.working -= size
        if not takes_null and None in values:
            return None
        if size >= jobs.SMALL and job is not None:
            result = frame.session.work.compute(job, function, values)
        else:
            if size >= jobs.SMALL:
                frame.session.work.check()
            result = function(frame, *values) if with_frame else function(*values)
        if (type(result) is str or type(result) is bytes) and len(result) >= jobs.SMALL:
            frame.session.memory.grow(len(result))
            if size < jobs.SMALL:
                frame.session.work.check()
        return result

    job, kinds = signature.job, (signature.gives, *(argument.type for argument in arguments))
    if any(kind.may_exceed(jobs.SMALL) for kind in kinds):
        return combine(signature.gives, of_large, parts)
    is_plain = len(runs) == 2 and not takes_null and not with_frame
    return combine(signature.gives, of_two if is_plain else of_any, parts)


def common_type(exprs: Sequence[Expr]) -> Type:
    kind = types.NULL
    for expr in exprs:
        kind = types.common(kind, expr.type)
    return kind

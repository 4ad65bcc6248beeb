"""Gives each expression its type, and resolves its names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from brokerd.sql.compile import aggregates, methods, queries
from brokerd.sql.compile.expr import (
    HEAVY,
    Expr,
    Relation,
    Traits,
    Unit,
    apply,
    combine,
    common_type,
    comparable,
    constant,
    convert,
    leaf,
    placed,
    restored,
    sharing,
)
from brokerd.sql.compile.scope import Scope
from brokerd.sql.errors import TOO_LARGE, Ends, SqlError, invalid, unsupported
from brokerd.sql.syntax import tree
from brokerd.sql.syntax.expressions import integer_in
from brokerd.sql.values import casts, functions, jobs, json_paths, matching, operators, types, zones
from brokerd.sql.values.date_functions import TAKE_PRECISION, scaled
from brokerd.sql.values.functions import FUNCTIONS
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.operators import Signature
from brokerd.sql.values.text_functions import text_of
from brokerd.sql.values.types import BIT, INT, NULL, Type
from brokerd.tables import collations

if TYPE_CHECKING:
    from brokerd.sql.session.frame import Frame

#: Functions that do not evaluate all their arguments, with how many they take.
LAZY = {"ISNULL": (2, 2), "COALESCE": (2, 254), "NULLIF": (2, 2), "CHOOSE": (2, 254)}


@dataclass
class Binder:
    unit: Unit
    scope: Scope = field(default_factory=Scope)
    prefix: tree.Prefix = field(default_factory=tree.Prefix)
    common_tables: dict[str, Relation] = field(default_factory=dict)
    #: While the arguments of an aggregate or a window function are bound, its query's scope.
    aggregating: Scope | None = None
    windowing: Scope | None = None

    def within(self, scope: Scope) -> Binder:
        return replace(self, scope=scope)

    def query(self, query: tree.Query) -> queries.Rows:
        return queries.bind(self, query)

    def bind(self, node: tree.Node) -> Expr:
        self.unit.environment.count_node()
        match node:
            case tree.Literal():
                return constant(node.value, node.type)
            case tree.Variable(name, kind):
                return Expr(kind, lambda frame: frame.variables.get(name))
            case tree.Column():
                return self.scope.find(node.parts)[1]
            case tree.RowId(table):
                alias = next(r.alias for r in self.scope.ranges if r.source is table)
                return leaf(f"{alias}.id", types.BIGINT)
            case tree.Operator():
                return self._operator(node)
            case tree.Case():
                return self._case(node)
            case tree.Cast():
                return self._cast(node)
            case tree.Collate():
                value = self.bind(node.value)
                if value.type.family not in ("text", "null"):
                    raise invalid(
                        447, f"Expression type {value.type} is invalid for COLLATE clause."
                    )
                if value.type is NULL:
                    return value
                kind = replace(value.type, compares=node.compares, is_collated=True)
                return replace(value, type=kind)
            case tree.AtTimeZone():
                parts = [self.bind(node.value), self.bind(node.zone)]
                return apply(zones.signature(parts[0].type, parts[1].type), parts)
            case tree.AnyOf():
                return self._any(node)
            case tree.Call():
                return self._call(node)
            case tree.UserCall():
                return self._user_call(node)
            case tree.Method():
                return methods.bind(self, node)
            case tree.Subquery():
                return queries.scalar(self, node.query)
            case tree.Comparison():
                return self._compare(node.symbol, self.bind(node.left), self.bind(node.right))
            case tree.Logic("AND", [tree.Comparison() as low, tree.Comparison() as high]) if (
                low.left is high.left
            ):
                return self._between(low, high)
            case tree.Logic():
                return self._logic(node.word, [self.bind(part) for part in node.operands])
            case tree.Not():
                return self._test(node.operand, lambda v: None if v is None else not v, "NOT {}")
            case tree.IsNull():
                return self._test(node.value, lambda v: v is None, "{} IS NULL")
            case tree.Like():
                return self._like(node)
            case tree.In():
                return self._in(node)
            case tree.Exists():
                rows = self.query(node.query).render(self.unit)
                return leaf(f"EXISTS ({rows})", BIT)
            case tree.Updated(column):
                return Expr(BIT, lambda frame: column.lower() in frame.updated_columns)
        raise invalid(156, "Incorrect syntax near the keyword 'DEFAULT'.")

    def _operator(self, node: tree.Operator) -> Expr:
        if len(node.operands) == 1:
            operand = self.bind(node.operands[0])
            return apply(operators.unary(node.symbol, operand.type), [operand])
        chain = []  # a long sum is deep on its left, and is walked without recursion
        first: tree.Node = node
        while isinstance(first, tree.Operator) and len(first.operands) == 2:
            chain.append((first.symbol, first.operands[1]))
            first = first.operands[0]
        result = self.bind(first)
        for symbol, following in reversed(chain):
            right = self.bind(following)
            result = apply(operators.binary(symbol, result.type, right.type), [result, right])
        return result

    def _cast(self, node: tree.Cast) -> Expr:
        value, kind, style = self.bind(node.value), node.type, node.style
        parts = [value]
        if kind.family == "text":
            kind = types.collated(kind, value.type)
        if isinstance(style, tree.Node):
            parts.append(self.bind(style))
            if parts[1].type.family not in ("integer", "null"):
                raise operators.bad_argument(parts[1].type, 3, "convert")
            style = None
        elif not node.is_try:
            return convert(value, kind, True, style)

        def converter(style: int | None) -> Callable[..., Any]:
            job = casts.job(value.type, kind, True, style)
            return placed(job, job.make(*job.arguments))

        usual = converter(style)

        def attempt(frame: Frame, given: Any, *chosen: int) -> Any:
            try:
                result = (converter(*chosen) if chosen else usual)(frame, given)
                return frame.narrow(result) if kind.is_narrow else result
            except SqlError as error:
                if not node.is_try or error.ends is Ends.SCOPE or error.number == TOO_LARGE:
                    raise
                return None

        takes = (value.type, INT)[: len(parts)]
        return apply(Signature(takes, kind, attempt), parts, with_frame=True)

    def _case(self, node: tree.Case) -> Expr:
        tests = [self.bind(test) for test, _ in node.branches]
        results = [self.bind(result) for _, result in node.branches]
        results.append(self.bind(node.otherwise) if node.otherwise else constant(None, NULL))
        written = [*(result for _, result in node.branches), node.otherwise]
        if all(result is None or _is_null(result) for result in written):
            raise invalid(8133, "At least one result of a CASE must not be the NULL constant.")
        if node.subject is None:
            return self._choose(tests, results)
        return self._switch(self.bind(node.subject), tests, results)

    def _switch(self, subject: Expr, values: list[Expr], results: list[Expr]) -> Expr:
        def build(shared: Expr) -> Expr:
            return self._choose([self._compare("=", shared, value) for value in values], results)

        return sharing(subject, len(values), build)

    def _between(self, *bounds: tree.Comparison) -> Expr:
        def build(shared: Expr) -> Expr:
            tests = [self._compare(one.symbol, shared, self.bind(one.right)) for one in bounds]
            return self._logic("AND", tests)

        return sharing(self.bind(bounds[0].left), 2, build)

    def _choose(self, tests: list[Expr], results: list[Expr]) -> Expr:
        """A CASE. The last of `results` is its ELSE."""
        kind = common_type(results)
        *results, otherwise = [convert(result, kind) for result in results]
        branches = list(zip(tests, results, strict=True))

        def run(frame: Frame) -> Any:
            for test, result in branches:
                if test.run(frame):
                    return result.run(frame)
            return otherwise.run(frame)

        def native() -> str:
            sql = self.unit.sql
            whens = " ".join(f"WHEN {sql(test)} THEN {sql(result)}" for test, result in branches)
            return f"CASE {whens} ELSE {sql(otherwise)} END"

        return combine(kind, run, [*tests, *results, otherwise], native)

    def _call(self, node: tree.Call) -> Expr:
        name = node.name
        if name in aggregates.NAMES:
            return aggregates.bind(self, node)
        if node.window or node.distinct or node.within:
            raise invalid(4113, f"The function '{name}' is not an aggregate or a window function.")
        arguments = [self.bind(argument) for argument in node.arguments]
        given = [argument.type for argument in arguments]
        if name in LAZY:
            check_count(name, len(given), *LAZY[name])
            if name == "COALESCE" and all(map(_is_null, node.arguments)):
                raise invalid(4127, "At least one argument of COALESCE must not be NULL itself.")
            if name == "NULLIF" and _is_null(node.arguments[0]):
                raise invalid(4151, "The first argument of NULLIF cannot be the NULL constant.")
            return self._lazy(name, arguments)
        if name in FUNCTIONS:
            check_count(name, len(given), *FUNCTIONS[name][:2])
            constants = [*map(integer_in, node.arguments)]
            if name in TAKE_PRECISION:
                given[-1] = scaled(name, constants[-1])
            signature = functions.signature(name, given, constants)
            if name == "JSON_MODIFY" and arguments[2].traits.is_json:
                signature = json_paths.MODIFY_WITH_JSON
            result = apply(signature, arguments)
            return replace(result, traits=Traits(is_json=name in ("JSON_QUERY", "JSON_MODIFY")))
        builtin = self.unit.environment.builtin(name, given)
        if builtin is None:
            raise unsupported(f"the function {name}")
        result = apply(builtin[0], arguments, with_frame=True)
        result.flags |= builtin[1]
        return result

    def _lazy(self, name: str, arguments: list[Expr]) -> Expr:
        first, *others = arguments
        nothing = constant(None, NULL)
        if name == "NULLIF":
            return sharing(
                first, 2, lambda a: self._choose([self._compare("=", a, others[0])], [nothing, a])
            )
        if name == "CHOOSE":
            places = [constant(place + 1, INT) for place in range(len(others))]
            return self._switch(convert(first, INT), places, [*others, nothing])
        keeps_type = name == "ISNULL" and first.type is not NULL
        kind = first.type if keeps_type else common_type(arguments)
        parts = [convert(argument, kind) for argument in arguments]

        def run(frame: Frame) -> Any:
            for part in parts:
                if (value := part.run(frame)) is not None:
                    return value
            return None

        result = combine(
            kind, run, parts, lambda: f"coalesce({', '.join(map(self.unit.sql, parts))})"
        )
        if name == "ISNULL":
            is_required = any(argument.traits.is_required for argument in arguments)
            result.traits = Traits(is_required, is_json=first.traits.is_json)
        return result

    def _user_call(self, node: tree.UserCall) -> Expr:
        module, call = self.unit.environment.function(node.name)
        count = len(module.parameters)
        check_count(str(node.name), len(node.arguments), count, count)
        arguments = [
            self.bind(parameter.default or given if isinstance(given, tree.Default) else given)
            for given, parameter in zip(node.arguments, module.parameters, strict=True)
        ]
        takes = [parameter.type for parameter in module.parameters]
        result = apply(Signature(takes, module.returns or NULL, call, True), arguments, True)
        result.flags |= HEAVY
        return result

    def _alike(self, exprs: list[Expr]) -> tuple[Type, list[Expr]]:
        """Convert expressions no more than comparing them needs, which leaves indexes usable."""
        kind = common_type(exprs)
        types.check_comparable(kind)
        as_they_are = ("text", "binary", "integer", "decimal")
        return kind, [
            e if e.type.family == kind.family in as_they_are else convert(e, kind) for e in exprs
        ]

    def _compare(self, symbol: str, left: Expr, right: Expr) -> Expr:
        kind, (left, right) = self._alike([left, right])
        written, symbol = symbol, {"IS": "=", "IS NOT": "<>"}.get(symbol, symbol)
        is_ordering, compares_nulls = symbol not in ("=", "<>"), written != symbol
        collation = kind.collation(is_ordering) or ""
        key = collations.KEYS.get(collation)
        holds: Callable[[Any, Any], Any] = operators.COMPARISONS[symbol]
        first, second = comparable(left).run, comparable(right).run

        def run(frame: Frame) -> Any:
            a, b = first(frame), second(frame)
            if a is None or b is None:
                return holds(a, b) if compares_nulls else None
            return holds(a, b) if key is None else holds(key(a), key(b))

        def run_on_large(frame: Frame) -> Any:
            a, b = first(frame), second(frame)
            if a is None or b is None:
                return holds(a, b) if compares_nulls else None
            compare = operators.comparison(symbol, collation)
            if len(a) + len(b) < jobs.SMALL:
                return compare(a, b)
            job = Job(operators.comparison, (symbol, collation), jobs.unless_ascii)
            return frame.session.work.compute(job, compare, (a, b))

        def native() -> str:
            a, b = (self.unit.collated(side, kind, is_ordering) for side in (left, right))
            return f"({a} {written} {b})"

        is_large = key is not None and kind.may_exceed(jobs.SMALL)
        return combine(BIT, run_on_large if is_large else run, [left, right], native)

    def _logic(self, word: str, parts: list[Expr]) -> Expr:
        decisive = word == "OR"

        def run(frame: Frame) -> Any:
            result: bool | None = not decisive
            for part in parts:
                value = part.run(frame)
                if value is None:
                    result = None
                elif bool(value) is decisive:
                    return decisive
            return result

        return combine(BIT, run, parts, lambda: f"({f' {word} '.join(map(self.unit.sql, parts))})")

    def _test(self, node: tree.Node, test: Callable[[Any], Any], form: str) -> Expr:
        operand = self.bind(node)
        inner = operand.run
        return combine(
            BIT,
            lambda frame: test(inner(frame)),
            [operand],
            lambda: f"({form.format(self.unit.sql(operand))})",
        )

    def _like(self, node: tree.Like) -> Expr:
        parts = [self.bind(part) for part in (node.value, node.pattern, node.escape) if part]
        takes = [text_of(part.type) for part in parts]
        how = matching.Matching.of(*takes)
        job = Job(matching.like, (how,), lambda values: matching.like_effort(*values[:2]))
        return apply(Signature(takes, BIT, matching.like(how), job=job), parts)

    def _any(self, node: tree.AnyOf) -> Expr:
        """Only the least and the greatest row count, and whether there is a NULL or none at all."""
        rows = queries.one_column(self, node.query)
        kind, (value, member) = self._alike([self.bind(node.value), leaf("c0", rows.types[0])])
        source, key = rows.render(self.unit), self.unit.collated(member, kind, True)
        ends = [
            leaf(f"(SELECT {restored(f'{end}({key})', kind)} FROM ({source}))", kind)
            for end, sign in (("min", ">"), ("max", "<"))
            if sign in node.symbol
        ]
        test = sharing(
            value,
            len(ends),
            lambda a: self._logic("OR", [self._compare(node.symbol, a, end) for end in ends]),
        )
        state = "CASE WHEN count(*) = count(c0) THEN count(*) > 0 END"
        has_rows = leaf(f"(SELECT {state} FROM ({source}))", BIT)  # NULL if a row is

        def run(frame: Frame) -> Any:
            if (found := has_rows.run(frame)) is None:
                return test.run(frame) or None
            return test.run(frame) if found else False

        return combine(BIT, run, [test, has_rows])

    def _in(self, node: tree.In) -> Expr:
        value = self.bind(node.value)
        if isinstance(node.among, tree.Query):
            rows = queries.one_column(self, node.among)
            kind, (value, member) = self._alike([value, leaf("c0", rows.types[0])])
            members = f"SELECT {self.unit.sql(comparable(member))} FROM ({rows.render(self.unit)})"
            return leaf(f"({self.unit.collated(value, kind)} IN ({members}))", BIT)
        kind, (value, *among) = self._alike([value, *map(self.bind, node.among)])
        if kind.family == value.type.family == "text":  # one member's collation holds for all
            value = replace(value, type=types.collated(value.type, kind))
        either = sharing(
            value, 1, lambda a: self._logic("OR", [self._compare("=", a, one) for one in among])
        )

        def native() -> str:
            members = ", ".join(self.unit.sql(comparable(one)) for one in among)
            return f"({self.unit.collated(value, kind)} IN ({members}))"

        return combine(BIT, either.run, [either], native)


def _is_null(node: tree.Node) -> bool:
    return isinstance(node, tree.Literal) and node.value is None


def check_count(name: str, count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        wanted = least if least == most else f"{least} to {most}"
        raise invalid(174, f"The {name} function requires {wanted} argument(s).")

"""Which columns a name can mean."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from brokerd.sql.compile.expr import Expr, cell
from brokerd.sql.errors import invalid
from brokerd.sql.syntax.tree import Table
from brokerd.sql.values.types import Type


@dataclass
class Range:
    """One source of a FROM clause."""

    name: str
    columns: list[tuple[str, Expr]]
    alias: str = ""  # its name in the generated SQL
    source: object = None  # its node in the syntax tree

    @cached_property
    def places(self) -> dict[str, list[int]]:
        """The columns that each name can mean."""
        places: dict[str, list[int]] = {}
        for place, (name, _) in enumerate(self.columns):
            places.setdefault(name.lower(), []).append(place)
        return places

    @property
    def title(self) -> str:
        """The source's name as the query wrote it, which FOR XML AUTO uses."""
        source = self.source
        return str(source.name) if isinstance(source, Table) and not source.alias else self.name


@dataclass
class Scope:
    parent: Scope | None = None
    ranges: list[Range] = field(default_factory=list)
    allows_aggregates: bool = False
    has_aggregate: bool = False
    #: The columns named outside any aggregate, by their SQL.
    bare: dict[str, str] = field(default_factory=dict)

    def find(self, parts: list[str]) -> tuple[Range, Expr]:
        name, is_qualifier_known = parts[-1].lower(), len(parts) == 1
        scope: Scope | None = self
        while scope is not None:
            ranges = list(scope._ranges(parts[:-1]))
            found = [(r, r.columns[n][1]) for r in ranges for n in r.places.get(name, ())]
            if len(found) > 1:
                raise invalid(209, f"Ambiguous column name '{parts[-1]}'.")
            if found:
                scope.bare.update(dict.fromkeys(found[0][1].leaves, parts[-1]))
                return found[0]
            is_qualifier_known |= bool(ranges)
            scope = None if ranges and len(parts) > 1 else scope.parent
        if is_qualifier_known:
            raise invalid(207, f"Invalid column name '{parts[-1]}'.")
        raise invalid(4104, f'The multi-part identifier "{".".join(parts)}" could not be bound.')

    def expand(self, qualifier: list[str]) -> list[tuple[Range, str, Expr]]:
        found = [(r, name, expr) for r in self._ranges(qualifier) for name, expr in r.columns]
        if not found:
            raise invalid(107, f"'{'.'.join([*qualifier, '*'])}' matches no table of the query.")
        self.bare.update({sql: name for _, name, expr in found for sql in expr.leaves})
        return found

    def _ranges(self, qualifier: list[str]) -> Iterator[Range]:
        return (r for r in self.ranges if not qualifier or r.name.lower() == qualifier[-1].lower())


def row_scope(columns: Sequence[tuple[str, Type]], name: str) -> Scope:
    """For expressions over `frame.row`, whose columns `name` may qualify."""
    return Scope(ranges=[Range(name, [(c, cell(n, kind)) for n, (c, kind) in enumerate(columns)])])

"""FOR JSON: rows as JSON text."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from brokerd.sql.errors import invalid
from brokerd.sql.values import for_xml, types, variants
from brokerd.sql.values.for_xml import Field, Row
from brokerd.sql.values.json_paths import number, quoted
from brokerd.sql.values.types import Type

#: The properties of an object: for each, the place of its column, or those of an inner object.
_Plan = dict[str, "int | _Plan"]


class Shape(NamedTuple):
    mode: str
    root: str | None = None
    keeps_nulls: bool = False
    is_array: bool = True


def writer(
    shape: Shape, fields: Sequence[Field], first_table: str | None
) -> Callable[[list[Row]], str | None]:
    if not all(field.name for field in fields):
        raise invalid(13605, "Unnamed columns cannot be used in FOR JSON. Give each an alias.")
    if shape.mode == "PATH":
        levels = [("", _plan(fields, range(len(fields)), has_paths=True))]
    elif first_table is None:
        raise invalid(13600, "FOR JSON AUTO requires at least one table. Use FOR JSON PATH.")
    else:
        by_table = for_xml.levels_of(fields, first_table).items()
        levels = [(name, _plan(fields, places, has_paths=False)) for name, places in by_table]

    def properties(plan: _Plan, row: Row) -> list[str]:
        found = []
        for name, part in plan.items():
            if isinstance(part, dict):
                inner = properties(part, row)
                found += [f"{quoted(name)}:{{{','.join(inner)}}}"] * bool(inner)
            elif (value := row[part]) is not None:
                field = fields[part]
                found.append(
                    f"{quoted(name)}:{value if field.is_json else _value(value, field.type)}"
                )
            elif shape.keeps_nulls:
                found.append(f"{quoted(name)}:null")
        return found

    def objects(rows: list[Row], depth: int) -> str:
        plan = levels[depth][1]
        if depth + 1 == len(levels):
            made = [properties(plan, row) for row in rows]
        else:
            made = [
                [*own, f"{quoted(levels[depth + 1][0])}:[{objects(list(inner), depth + 1)}]"]
                for own, inner in groupby(rows, lambda row: properties(plan, row))
            ]
        return ",".join(f"{{{','.join(one)}}}" for one in made)

    def write(rows: list[Row]) -> str | None:
        if not rows:
            return None
        text = f"[{objects(rows, 0)}]" if shape.is_array else objects(rows, 0)
        types.check_size(len(text))
        return text if shape.root is None else f"{{{quoted(shape.root)}:{text}}}"

    return write


def _plan(fields: Sequence[Field], places: Sequence[int], has_paths: bool) -> _Plan:
    plan: _Plan = {}
    for place in places:
        name, parent = fields[place].name, plan
        *steps, last = name.split(".") if has_paths else [name]
        if "" in (*steps, last):
            raise invalid(13603, f"Property '{name}' has an empty step, which FOR JSON forbids.")
        conflict = invalid(13601, f"Property '{name}' conflicts with another column's name.")
        for step in steps:
            inner = parent.setdefault(step, {})
            if not isinstance(inner, dict) or step != next(reversed(parent)):
                raise conflict
            parent = inner
        if last in parent:
            raise conflict
        parent[last] = place
    return plan


def _value(value: Any, kind: Type) -> str:
    if kind.family == "variant":
        value, kind = variants.unpack(value)
    return (
        number(value, kind)
        if kind.family in types.NUMBERS
        else quoted(for_xml.text_of(value, kind))
    )

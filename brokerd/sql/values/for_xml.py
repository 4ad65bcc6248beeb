"""FOR XML: rows as markup."""

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from brokerd.sql.errors import invalid, unsupported
from brokerd.sql.values import bodies, casts, dates, types, xml
from brokerd.sql.values.types import Type

Row = Sequence[Any]

_XSI = "http://www.w3.org/2001/XMLSchema-instance"
_NOT_IN_NAME = re.compile(r"^[\d.-]|[^\w.:-]")
_TEXT_STEPS = ("", "*", "text()", "node()", "data()")


class Shape(NamedTuple):
    mode: str
    element: str = "row"
    root: str | None = None
    elements: bool = False
    nil: bool = False
    typed: bool = False


class Field(NamedTuple):
    name: str
    type: Type
    table: str | None  # AUTO names the element after this table
    is_json: bool = False


@dataclass(slots=True)
class _Element:
    name: str
    attributes: str = ""
    content: list["_Element | str"] = field(default_factory=list)

    def child(self, name: str) -> "_Element":
        made = _Element(name)
        self.content.append(made)
        return made

    def __str__(self) -> str:
        inner = "".join(map(str, self.content))
        if not self.name:
            return inner
        start = f"<{self.name}{self.attributes}"
        return f"{start}>{inner}</{self.name}>" if self.content else f"{start}/>"


def writer(
    shape: Shape, fields: Sequence[Field], first_table: str | None, namespaces: Mapping[str, str]
) -> Callable[[list[Row]], str | None]:
    add_rows = _path(shape, fields) if shape.mode == "PATH" else _nested(shape, fields, first_table)
    declared = {"xsi": _XSI} if shape.nil else {}
    declarations = "".join(
        f' xmlns{prefix and ":"}{prefix}="{xml.escape_attribute(uri)}"'
        for prefix, uri in reversed({**namespaces, **declared}.items())
    )

    def write(rows: list[Row]) -> str | None:
        if not rows:
            return None
        document = _Element("")
        add_rows(document.child(shape.root) if shape.root else document, rows)
        _declare(document, declarations)
        text = str(document)
        types.check_size(len(text))
        return xml.canonical(text, keeps_blanks=True) if shape.typed else text

    return write


def _declare(parent: _Element, declarations: str) -> None:
    for element in parent.content:
        if isinstance(element, _Element) and element.name:
            element.attributes = declarations + element.attributes
        elif isinstance(element, _Element):
            _declare(element, declarations)


def text_of(value: Any, kind: Type) -> str:
    if kind.family == "time":
        return dates.write(value, kind, 126)
    if kind.family == "binary":
        return base64.b64encode(bodies.raw(value)).decode()
    if kind.family == "float":
        return str(casts.converter(kind, types.NVARCHAR, True, 2)(value))
    return str(value)


def _content(value: Any, kind: Type) -> str:
    return str(value) if kind.family == "xml" else xml.escape(text_of(value, kind))


def _attribute(name: str, value: Any, kind: Type) -> str:
    return f' {name}="{xml.escape_attribute(text_of(value, kind))}"'


def _encode(name: str) -> str:
    return _NOT_IN_NAME.sub(lambda bad: f"_x{ord(bad[0]):04X}_", name)


def levels_of(fields: Sequence[Field], first_table: str) -> dict[str, list[int]]:
    """AUTO has a level for each table, in the order of their first columns."""
    levels: dict[str, list[int]] = {}
    top = next((f.table for f in fields if f.table), first_table)
    for place, column in enumerate(fields):
        levels.setdefault(column.table or next(reversed(levels), top), []).append(place)
    return levels


def _nested(
    shape: Shape, fields: Sequence[Field], first_table: str | None
) -> Callable[[_Element, list[Row]], None]:
    if shape.mode == "AUTO" and first_table is None:
        raise invalid(6800, "FOR XML AUTO requires at least one table. Use FOR XML RAW.")
    for name, kind, *_ in fields:
        if not name and kind.family != "xml" and not (shape.mode == "RAW" and shape.elements):
            raise invalid(6809, "Unnamed columns cannot be used in FOR XML. Give each an alias.")
    places = {shape.element: list(range(len(fields)))}
    if shape.mode == "AUTO":
        places = levels_of(fields, first_table or "")
    levels = {
        level: [(n, _encode(fields[n].name), fields[n].type) for n in own]
        for level, own in places.items()
    }

    def fill(element: _Element, columns: list[tuple[int, str, Type]], row: Row) -> None:
        for index, name, kind in columns:
            if row[index] is None:
                if shape.nil and name:
                    element.child(name).attributes = ' xsi:nil="true"'
            elif shape.elements or kind.family == "xml":
                element.child(name).content.append(_content(row[index], kind))
            else:
                element.attributes += _attribute(name, row[index], kind)

    def add_rows(root: _Element, rows: list[Row]) -> None:
        opened: list[tuple[list[Any], _Element]] = []
        for row in rows:
            parent = root
            for depth, (name, columns) in enumerate(levels.items()):
                values = [row[index] for index, _, _ in columns]
                if depth + 1 == len(levels) or depth == len(opened) or opened[depth][0] != values:
                    opened[depth:] = [(values, parent.child(_encode(name)))]
                    fill(opened[depth][1], columns, row)
                parent = opened[depth][1]

    return add_rows


def _path(shape: Shape, fields: Sequence[Field]) -> Callable[[_Element, list[Row]], None]:
    plan: list[tuple[list[str], str, Type]] = []
    for name, kind, *_ in fields:
        *steps, last = name.split("/")
        if last not in _TEXT_STEPS and not last.startswith("@"):
            if last.endswith(")"):
                raise unsupported(f"'{last}' as a column name in FOR XML PATH")
            steps, last = [*steps, last], ""
        if any(_NOT_IN_NAME.search(step) for step in (*steps, last[1:] * last.startswith("@"))):
            raise invalid(6850, f"Column name '{name}' is not a valid XML name for FOR XML.")
        if last.startswith("@") and not (steps or shape.element):
            raise invalid(6864, "An empty row tag cannot be used with attributes in FOR XML.")
        before, before_last, _ = plan[-1] if plan else ([""], "@", kind)
        follows_content = len(before) > len(steps) or not before_last.startswith("@")
        if last.startswith("@") and plan and before[: len(steps)] == steps and follows_content:
            raise invalid(6852, f"Attribute '{name}' must come before its sibling elements.")
        plan.append((steps, last, kind))

    def add_rows(root: _Element, rows: list[Row]) -> None:
        after_data = False
        for row in rows:
            opened = [root.child(shape.element)]
            after_data = after_data and not shape.element
            for (steps, last, kind), value in zip(plan, row, strict=True):
                shared = 0
                while shared < min(len(steps), len(opened) - 1):
                    if opened[shared + 1].name != steps[shared]:
                        break
                    shared += 1
                del opened[shared + 1 :]
                if value is None and not (shape.nil and steps and not last):
                    continue
                for step in steps[shared:]:
                    opened.append(opened[-1].child(step))
                if value is None:
                    opened[-1].attributes += ' xsi:nil="true"'
                elif last.startswith("@"):
                    opened[-1].attributes += _attribute(last[1:], value, kind)
                else:
                    gap = " " if after_data and last == "data()" else ""
                    opened[-1].content.append(gap + _content(value, kind))
                after_data = last == "data()"

    return add_rows

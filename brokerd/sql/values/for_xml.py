"""FOR XML: rows as markup."""

import base64
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from brokerd.sql.errors import SqlError, bad_value, invalid
from brokerd.sql.values import bodies, casts, dates, types, variants, xml, xml_nodes
from brokerd.sql.values.types import Type
from brokerd.sql.values.xml_writer import Writer

Row = Sequence[Any]

_NIL = ' xsi:nil="true"'
_NOT_IN_NAME = re.compile(r"^[\d.:·-]|[^\w.:·-]|[ª²³µ¹º¼½¾]")
_ENCODED = re.compile(_NOT_IN_NAME.pattern + "|_(?=x)|[\U00010000-\U0010ffff]")
_NODE_STEPS = ("", "*", "node()")
_TEXT_STEPS = (*_NODE_STEPS, "text()", "data()")
_INSTRUCTION = re.compile(r"processing-instruction\((.*)\)")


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
    _check_namespaces(namespaces, shape.nil)
    declared = {**namespaces, "xsi": xml.XSI_URI} if shape.nil else namespaces
    if shape.root == "":
        raise invalid(6861, "FOR XML cannot have an empty name for its root.")
    for name in filter(None, (shape.element, shape.root)):
        _check_name(name, name, declared)
    if shape.mode == "PATH":
        add_rows = _path(shape, fields, declared)
    else:
        add_rows = _nested(shape, fields, first_table, declared if namespaces else None)
    declarations = "".join(xml.declaration(*pair) for pair in reversed(list(declared.items())))

    def write(rows: list[Row]) -> str | None:
        if not rows:
            return None
        document = _Element("")
        add_rows(document.child(shape.root) if shape.root else document, rows)
        _declare(document, declarations)
        text = str(document)
        types.check_size(len(text))
        if bad := xml.FORBIDDEN.search(text):
            if shape.typed:
                said = f"the character 0x{ord(bad[0]):04X}, which XML does not allow"
                raise bad_value(6841, f"FOR XML cannot write {said}. Convert it to binary.")
            text = xml.FORBIDDEN.sub(lambda one: xml.reference(one[0]), text)
            types.check_size(len(text))
        return xml.canonical(text, keeps_blanks=True) if shape.typed else text

    return write


def _check_namespaces(namespaces: Mapping[str, str], has_nil: bool) -> None:
    for prefix, uri in namespaces.items():
        if ":" in prefix or _NOT_IN_NAME.search(prefix):
            raise invalid(6870, f"The prefix '{prefix}' is not a valid XML name.")
        if prefix == "xmlns":
            raise invalid(6871, "The prefix 'xmlns' is reserved.")
        if (prefix == "xml") != (uri == xml.XML_URI):
            raise invalid(6872, f"The prefix 'xml' and {xml.XML_URI} only go with each other.")
        if prefix == "xsi" and has_nil:
            raise invalid(6873, "The prefix 'xsi' cannot be redefined with ELEMENTS XSINIL.")
        if not uri:
            raise invalid(6874, "An empty URI is not allowed in WITH XMLNAMESPACES.")


def _check_name(name: str, whole: str, namespaces: Mapping[str, str]) -> None:
    prefix, colon, local = name.partition(":")
    if prefix == "xmlns":
        raise invalid(6867, "'xmlns' is not a valid name here. Use WITH XMLNAMESPACES.")
    if prefix and colon and prefix != "xml" and prefix not in namespaces:
        raise invalid(6846, f"The prefix of '{whole}' is not declared. Use WITH XMLNAMESPACES.")
    if not name or _NOT_IN_NAME.search(name) or (colon and not local) or ":" in local:
        raise invalid(6850, f"'{whole}' is not a valid XML name for FOR XML.")


def _repeated(name: str) -> SqlError:
    return invalid(6810, f"Column name '{name}' is repeated. An attribute can be written once.")


def _declare(parent: _Element, declarations: str) -> None:
    for element in parent.content:
        if isinstance(element, _Element) and element.name:
            element.attributes = declarations + element.attributes
        elif isinstance(element, _Element):
            _declare(element, declarations)


def text_of(value: Any, kind: Type) -> str:
    if kind.family == "variant":
        value, kind = variants.unpack(value)
    if kind.family == "time":
        return dates.write(value, kind, 126).replace("+00:00", "Z")
    if kind.family == "binary":
        return base64.b64encode(bodies.raw(value)).decode()
    if kind.family == "float":
        return str(
            casts.converter(kind, types.NVARCHAR, True, 1 if kind.name == "real" else 2)(value)
        )
    return str(value)


def _content(value: Any, kind: Type, namespaces: Mapping[str, str] | None) -> str:
    if kind.family != "xml":
        return xml.escape_content(text_of(value, kind))
    if not namespaces or "" not in namespaces:
        return str(value)
    # Its elements must not fall into the default namespace.
    nodes = list(xml_nodes.children(xml.document(value)))
    return str(Writer(lambda steps: None).content(nodes, namespaces))


def _remark(step: str, text: str) -> str:
    """A comment or a processing instruction. SQL Server escapes nothing in them."""
    if instruction := _INSTRUCTION.fullmatch(step):
        return f"<?{instruction[1]} {text}?>"
    if "--" in text or text.endswith("-"):
        raise bad_value(9322, "An XML comment cannot hold '--' or end with '-'.")
    return f"<!--{text}-->"


def _attribute(name: str, value: Any, kind: Type) -> str:
    return f' {name}="{xml.escape_attribute(text_of(value, kind))}"'


def _encode(name: str) -> str:
    return _ENCODED.sub(lambda bad: f"_x{ord(bad[0]):0{6 if bad[0] > chr(0xFFFF) else 4}X}_", name)


def levels_of(fields: Sequence[Field], first_table: str) -> dict[str, list[int]]:
    """AUTO has a level for each table, in the order of their first columns."""
    levels: dict[str, list[int]] = {}
    top = next((f.table for f in fields if f.table), first_table)
    for place, column in enumerate(fields):
        levels.setdefault(column.table or next(reversed(levels), top), []).append(place)
    return levels


def _nested(
    shape: Shape,
    fields: Sequence[Field],
    first_table: str | None,
    namespaces: Mapping[str, str] | None,
) -> Callable[[_Element, list[Row]], None]:
    if shape.mode == "AUTO" and first_table is None:
        raise invalid(6800, "FOR XML AUTO requires at least one table. Use FOR XML RAW.")
    for name, kind, *_ in fields:
        if not name and kind.family != "xml" and not (shape.mode == "RAW" and shape.elements):
            raise invalid(6809, "Unnamed columns cannot be used in FOR XML. Give each an alias.")
    places = {shape.element: list(range(len(fields)))}
    if shape.mode == "AUTO":
        by_table = levels_of(fields, first_table or "")
        places = {_encode(table): own for table, own in by_table.items()}
    levels = {
        level: [(n, _encode(fields[n].name), fields[n].type) for n in own]
        for level, own in places.items()
    }

    for level, columns in levels.items():
        names = [name for _, name, kind in columns if not shape.elements and kind.family != "xml"]
        if names and not level:
            raise invalid(6864, "An empty row tag cannot be used with attributes in FOR XML.")
        if repeats := [name for name, count in Counter(names).items() if count > 1]:
            raise _repeated(repeats[0])
        if namespaces is not None:  # without the clause, a column may declare a prefix
            for name in filter(None, (level, *(name for _, name, _ in columns))):
                _check_name(name, name, namespaces)
    # xml cannot be compared, so a level that has some starts again in each row.
    restarts = [any(kind.family == "xml" for *_, kind in columns) for columns in levels.values()]
    restarts[-1] = True

    def fill(element: _Element, columns: list[tuple[int, str, Type]], row: Row) -> None:
        for index, name, kind in columns:
            if row[index] is None:
                if shape.nil and name:
                    element.child(name).attributes = _NIL
            elif shape.elements or kind.family == "xml":
                element.child(name).content.append(_content(row[index], kind, namespaces))
            else:
                element.attributes += _attribute(name, row[index], kind)

    def add_rows(root: _Element, rows: list[Row]) -> None:
        opened: list[tuple[list[Any], _Element]] = []
        for row in rows:
            parent = root
            for depth, (name, columns) in enumerate(levels.items()):
                values = [row[index] for index, _, _ in columns]
                if restarts[depth] or depth == len(opened) or opened[depth][0] != values:
                    opened[depth:] = [(values, parent.child(name))]
                    fill(opened[depth][1], columns, row)
                parent = opened[depth][1]

    return add_rows


def _steps(name: str, kind: Type, namespaces: Mapping[str, str]) -> tuple[list[str], str]:
    """The elements in a column's name, and the attribute or node test that ends it, if any."""
    *steps, last = name.split("/")
    if steps and "" in (*steps, last):
        raise invalid(6849, f"Column name '{name}' has an empty step, which FOR XML forbids.")
    if instruction := _INSTRUCTION.fullmatch(last):
        if not instruction[1]:
            raise invalid(6854, f"Column name '{name}' needs the target of its instruction.")
        if instruction[1] == "xml":
            raise invalid(6879, "'xml' is not allowed as a processing instruction's target.")
        _check_name(instruction[1].replace(":", " "), name, namespaces)
    elif last.startswith("@"):
        _check_name(last[1:], name, namespaces)
    elif last not in (*_TEXT_STEPS, "comment()"):
        steps, last = [*steps, last], ""
    for step in steps:
        _check_name(step, name, namespaces)
    if kind.family == "xml" and last not in _NODE_STEPS:
        number = 6851 if last.startswith("@") else 6853
        raise invalid(number, f"Column '{name}' is xml, which can only be written as nodes.")
    return steps, last


def _path(
    shape: Shape, fields: Sequence[Field], namespaces: Mapping[str, str]
) -> Callable[[_Element, list[Row]], None]:
    plan: list[tuple[list[str], str, Type]] = []
    attributes: set[str] = set()
    for name, kind, *_ in fields:
        steps, last = _steps(name, kind, namespaces)
        before, before_last, _ = plan[-1] if plan else ([], "@", kind)
        if before != steps:
            attributes.clear()
        if last.startswith("@"):
            if not (steps or shape.element):
                raise invalid(6864, "An empty row tag cannot be used with attributes in FOR XML.")
            follows_content = len(before) > len(steps) or not before_last.startswith("@")
            if before[: len(steps)] == steps and follows_content:
                raise invalid(6852, f"Attribute '{name}' must come before its sibling elements.")
            if last in attributes:
                raise _repeated(name)
            attributes.add(last)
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
                if value is None and not (shape.nil and steps and last in _TEXT_STEPS):
                    continue
                for step in steps[shared:]:
                    opened.append(opened[-1].child(step))
                if value is None:
                    opened[-1].attributes += _NIL * (_NIL not in opened[-1].attributes)
                elif last.startswith("@"):
                    opened[-1].attributes += _attribute(last[1:], value, kind)
                elif last not in _TEXT_STEPS:
                    opened[-1].content.append(_remark(last, text_of(value, kind)))
                else:
                    gap = " " if after_data and last == "data()" else ""
                    opened[-1].content.append(gap + _content(value, kind, namespaces))
                after_data = last == "data()"

    return add_rows

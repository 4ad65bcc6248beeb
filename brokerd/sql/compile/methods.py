"""The methods of xml values. A node from nodes() is its place in the frame's `held` list."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from brokerd.sql.compile.expr import Expr, apply
from brokerd.sql.errors import invalid
from brokerd.sql.syntax import tree
from brokerd.sql.values import casts, dates, types, xml
from brokerd.sql.values.operators import Signature
from brokerd.sql.values.types import NODE, NVARCHAR, XML

if TYPE_CHECKING:
    from brokerd.sql.compile.binder import Binder
    from brokerd.sql.session.frame import Frame


def bind(binder: Binder, node: tree.Method, is_source: bool = False) -> Expr:
    target = binder.bind(node.target)
    if target.type.family != "xml":
        raise invalid(258, f"Cannot call methods on {target.type}.")
    if node.name == "nodes" and not is_source:
        raise invalid(227, "nodes() can only stand in a FROM clause.")
    path = xml.Path(node.path, binder.prefix.namespaces)
    outer = [_reference(binder, node, how, name) for how, name in path.references]
    kind = node.type or {"exist": types.BIT, "query": XML}.get(node.name, NVARCHAR)
    from_text = casts.converter(NVARCHAR, kind, True)

    def run(frame: Frame, value: Any, *values: Any) -> Any:
        if value is None:
            return None
        context = frame.held[value] if target.type is NODE else xml.document(value)
        found = path.select(context, tuple(map(_for_path, values, outer)))
        if node.name == "exist":
            return int(bool(found))
        if node.name == "query":
            return (" " * path.gives_values).join(map(xml.markup, found))
        if node.name == "nodes":
            return frame.hold(found)
        if len(found) > 1:
            raise invalid(2389, "XQuery: 'value()' requires a single item. Write (path)[1].")
        if not found:
            return None
        text = xml.string_of(found[0])
        if kind.family == "binary":
            return xml.from_base64(text)
        return frame.narrow(from_text(text)) if kind.is_narrow else from_text(text)

    parts = [target, *outer]
    return apply(Signature([part.type for part in parts], kind, run, True), parts, with_frame=True)


def _reference(binder: Binder, node: tree.Method, how: str, name: str) -> Expr:
    if how == "column":
        return binder.bind(tree.Column([part.strip("[]") for part in name.split(".")]))
    variable = node.variables.get(name.lower())
    if variable is None:
        raise invalid(9501, f"XQuery: sql:variable('{name}') is not declared.")
    return binder.bind(variable)


def _for_path(value: Any, expr: Expr) -> Any:
    if value is None or expr.type.family not in (*types.NUMBERS, "time"):
        return value
    return dates.write(value, expr.type, 126) if expr.type.family == "time" else float(value)

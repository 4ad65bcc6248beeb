"""The methods of xml values. A node from nodes() is its place in the frame's `held` list."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from brokerd.sql.compile.expr import Expr, apply
from brokerd.sql.errors import invalid
from brokerd.sql.syntax import tree
from brokerd.sql.values import casts, dates, jobs, types, xml
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.operators import Signature
from brokerd.sql.values.types import NODE, NVARCHAR, XML, Type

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
    job = Job(
        _method,
        (node.name, node.path, binder.prefix.namespaces, kind),
        lambda values: path.effort(values[0]) + jobs.size(values[1:]),
    )
    of_node = _reader(node.name, path, kind)
    method = _of_text(of_node)

    def run(frame: Frame, value: Any, *given: Any) -> Any:
        if value is None:
            return None
        values = tuple(map(_for_path, given, outer))
        if node.name == "nodes":
            if target.type is NODE:
                return frame.hold(path.select(frame.held[value], values), 0)
            if path.effort(value) > jobs.ON_LOOP:  # nodes cannot come from another process
                frame.session.work.require_thread()
            frame.session.memory.keep(size := xml.tree_size(value))
            if not (found := path.select(xml.document(value), values)):
                frame.session.memory.keep(-size)
            return frame.hold(found, 0)
        if target.type is NODE:
            result = of_node(frame.held[value], *values)
        elif len(value) < jobs.SMALL and not path.nested_scans:
            result = method(value, *values)
        else:
            result = frame.session.work.compute(job, method, (value, *values))
        return frame.narrow(result) if kind.is_narrow else result

    parts = [target, *outer]
    return apply(Signature([part.type for part in parts], kind, run, True), parts, with_frame=True)


def _method(name: str, path: str, namespaces: Mapping[str, str], kind: Type) -> Callable[..., Any]:
    return _of_text(_reader(name, xml.Path(path, namespaces), kind))


def _of_text(read: Callable[..., Any]) -> Callable[..., Any]:
    return lambda text, *values: read(xml.document(text), *values)


def _reader(name: str, path: xml.Path, kind: Type) -> Callable[..., Any]:
    """exist(), query() or value(), given a node and the path's values."""
    from_text = casts.converter(NVARCHAR, kind, True)

    def read(context: Any, *values: Any) -> Any:
        found = path.select(context, values)
        if name == "exist":
            return int(bool(found))
        if name == "query":
            parts, size = [], 0
            for item in found:  # each may hold most of the document
                parts.append(xml.markup(item))
                types.check_size(size := size + len(parts[-1]))
            return (" " * path.gives_values).join(parts)
        if len(found) > 1:
            raise invalid(2389, "XQuery: 'value()' requires a single item. Write (path)[1].")
        if not found:
            return None
        text = xml.string_of(found[0])
        return xml.from_base64(text) if kind.family == "binary" else from_text(text)

    return read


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

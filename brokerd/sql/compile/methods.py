"""The methods of xml values. A node from nodes() is its place in the frame's `held` list."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from brokerd.sql.compile.expr import Expr, apply
from brokerd.sql.errors import bad_value, invalid
from brokerd.sql.syntax import tree
from brokerd.sql.values import jobs, types, xml, xml_methods
from brokerd.sql.values.jobs import Job
from brokerd.sql.values.operators import Signature
from brokerd.sql.values.types import NODE, NVARCHAR, XML

if TYPE_CHECKING:
    from brokerd.sql.compile.binder import Binder
    from brokerd.sql.session.frame import Frame

_GIVES = {"exist": types.BIT, "query": XML, "modify": XML}


def bind(binder: Binder, node: tree.Method, is_source: bool = False) -> Expr:
    target = binder.bind(node.target)
    if target.type.family != "xml":
        raise invalid(258, f"Cannot call methods on {target.type}.")
    if node.name == "nodes" and not is_source:
        raise invalid(227, "nodes() can only stand in a FROM clause.")
    kind = node.type or _GIVES.get(node.name, NVARCHAR)
    if kind.family == "variant":
        raise invalid(9500, "The data type used in the value method is not valid.")
    is_on_node = target.type is NODE
    arguments = (node.name, node.path, binder.prefix.namespaces, kind, is_on_node)
    method = xml_methods.Method(*arguments, binder.unit.environment.count_node)
    outer = [_reference(binder, node, how, name) for how, name in method.references]
    kinds, may_be_xml = [expr.type for expr in outer], set(method.inserted)
    for place, given in enumerate(kinds):
        if given.family == "xml" and (given is NODE or place not in may_be_xml):
            raise invalid(9342, "XQuery: an xml value can only be the direct source of an insert.")
        if given.family == "variant":
            raise invalid(9344, "XQuery: sql:column and sql:variable cannot take a sql_variant.")
    job = Job(
        xml_methods.in_child,
        (kinds, *arguments),
        lambda values: method.effort(values[0]) + jobs.size(values[1:]),
    )

    def run(frame: Frame, value: Any, *values: Any) -> Any:
        if value is None:
            if node.name == "modify":
                raise bad_value(5302, "Mutator 'modify()' cannot be called on a null value.")
            return None
        work = frame.session.work
        call = partial(method, kinds, work.check)
        if is_on_node:
            result = call(frame.held[value], *values)
        elif node.name == "nodes":
            if method.effort(value) > jobs.ON_LOOP:  # nodes cannot come from another process
                work.require_thread()
            frame.session.memory.keep(size := xml.tree_size(value))
            if not (result := call(value, *values)):
                frame.session.memory.keep(-size)
        elif len(value) + jobs.size(values) < jobs.SMALL and not method.nested_scans:
            result = call(value, *values)
        else:
            result = work.compute(job, call, (value, *values))
        if node.name == "nodes":
            return frame.hold(result, 0)
        return frame.narrow(result) if kind.is_narrow else result

    parts = [target, *outer]
    return apply(Signature([part.type for part in parts], kind, run, True), parts, with_frame=True)


def _reference(binder: Binder, node: tree.Method, how: str, name: str) -> Expr:
    if how == "column":
        return binder.bind(tree.Column([part.strip("[]") for part in name.split(".")]))
    if not name.startswith("@"):
        raise invalid(9519, f"XQuery: sql:variable('{name}') needs a name that starts with '@'.")
    variable = node.variables.get(name.lower())
    if variable is None:
        raise invalid(9501, f"XQuery: sql:variable('{name}') is not declared.")
    return binder.bind(variable)

"""Which table an UPDATE or a DELETE changes, and how its FROM clause reaches that table's rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from brokerd.sql.errors import invalid, unsupported
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax import tree

_Changeable = tree.Table | tree.Derived


class DmlTarget(NamedTuple):
    table: tree.Name
    source: tree.Source  # the whole FROM clause
    own: _Changeable  # the member of the FROM clause that is changed
    #: Set if `own` is a query. For each of the query's columns, it names the table's column, or is
    #: None for an expression. The query also returns the row id and all the table's columns.
    behind: list[str | None] | None = None


def find(statement: st.Change, columns_of: Callable[[tree.Name], Sequence[str]]) -> DmlTarget:
    own, source = _locate(statement)
    if isinstance(own, tree.Table):
        common = _common_table(statement, own)
        if common is None:
            return DmlTarget(own.name, source, own)
        query, names, alias = common.query, common.columns, own.alias or common.name
    else:
        query, names, alias = own.query, own.columns, own.alias or ""
    select = query.body
    if not isinstance(select, tree.Select) or select.distinct or select.groups or select.having:
        raise invalid(4403, f"'{alias}' cannot be changed: it has GROUP BY, DISTINCT or UNION.")
    table = select.source
    if not isinstance(table, tree.Table) or _common_table(statement, table) or query.shape:
        raise unsupported(f"changing rows through '{alias}', which is not a query of one table")
    columns, behind = columns_of(table.name), list[str | None]()
    for item in select.items:
        if isinstance(item.value, tree.Star):
            behind += columns
        else:
            behind.append(item.value.parts[-1] if isinstance(item.value, tree.Column) else None)
    carried = [tree.RowId(table), *(tree.Column([column]) for column in columns)]
    hidden = [f"\0{n}" for n in range(len(carried))]
    wider = replace(select, items=[*select.items, *map(tree.Item, carried, hidden)])
    through = tree.Derived(
        replace(query, body=wider), alias=alias, columns=names and names + hidden
    )
    return DmlTarget(table.name, _swapped(source, own, through), through, behind)


def _common_table(statement: st.Change, table: tree.Table) -> tree.CommonTable | None:
    name = str(table.name).lower()
    return next((one for one in statement.prefix.tables if one.name.lower() == name), None)


def _members(source: tree.Source | None) -> list[_Changeable]:
    if isinstance(source, tree.Join):
        return _members(source.left) + _members(source.right)
    return [source] if isinstance(source, tree.Table | tree.Derived) else []


def _swapped(source: tree.Source, old: tree.Source, new: tree.Source) -> tree.Source:
    if isinstance(source, tree.Join):
        left, right = (_swapped(side, old, new) for side in (source.left, source.right))
        return replace(source, left=left, right=right)
    return new if source is old else source


def _locate(statement: st.Change) -> tuple[_Changeable, tree.Source]:
    """Returns the source to change, and the FROM clause, to which it is added if it is missing."""
    wanted, source = statement.table.name, statement.source
    name, members = wanted.name.lower(), _members(source)

    def is_named(one: _Changeable) -> bool:
        if not isinstance(one, tree.Table) or one.name.name.lower() != name:
            return False
        return (one.name.schema or wanted.schema or "").lower() == (
            wanted.schema or one.name.schema or ""
        ).lower()

    found = [
        one for one in members if (one.alias.lower() == name if one.alias else is_named(one))
    ] or list(filter(is_named, members))
    if len(found) > 1:
        raise invalid(8154, f"The table '{wanted}' is ambiguous.")
    if source is None:
        return statement.table, statement.table
    if found:
        return found[0], source
    return statement.table, tree.Join("CROSS", statement.table, source)

"""Checks the definition of a table."""

from collections.abc import Sequence

from brokerd.sql.compile.binder import Binder
from brokerd.sql.compile.expr import CONTEXTUAL, VOLATILE
from brokerd.sql.compile.scope import row_scope
from brokerd.sql.errors import SqlError, invalid, unsupported
from brokerd.sql.syntax import lexer, parser
from brokerd.sql.syntax import statements as st
from brokerd.sql.values import types

_PREFIXES = {st.PRIMARY_KEY: "PK", st.UNIQUE: "UQ", st.CHECK: "CK", st.FOREIGN_KEY: "FK"}
_MOST_COLUMNS = 1024


def positions(layout: st.Layout, names: Sequence[str]) -> list[int]:
    found = [layout.position(name) for name in names]
    if None in found:
        raise SqlError(
            1911, f"Column name '{names[found.index(None)]}' does not exist in the table."
        )
    return [position for position in found if position is not None]


def columns_of(layout: st.Layout, rule: st.Constraint) -> list[st.ColumnDefinition]:
    """The columns of its own table that the constraint reads."""
    names = {name.lower() for name in rule.columns}
    if rule.kind == st.CHECK:
        names |= {
            t.text.lower() for t in lexer.scan(rule.text) if t.kind in (lexer.WORD, lexer.NAME)
        }
    return [column for column in layout.columns if column.name.lower() in names]


def settled(binder: Binder, table: str, layout: st.Layout) -> st.Layout:
    """Checks the layout, and returns it with its constraints named and computed columns typed."""
    columns, rules = list(layout.columns), []
    names = {column.name.lower() for column in columns}
    if len(names) < len(columns):
        raise invalid(2705, f"Column names in table '{table}' must be unique.")
    if not 0 < len(columns) <= _MOST_COLUMNS:
        raise invalid(1702, f"A table has from 1 to {_MOST_COLUMNS} columns.")
    numbered = [column for column in columns if column.identity]
    if len(numbered) > 1 or any(
        c.type.family not in ("integer", "decimal") or c.type.scale for c in numbered
    ):
        raise invalid(2749, "A table can have one identity column, which holds whole numbers.")
    if sum(rule.kind == st.PRIMARY_KEY for rule in layout.constraints) > 1:
        raise invalid(8110, f"Cannot add multiple PRIMARY KEY constraints to table '{table}'.")
    for place, column in enumerate(columns):
        if column.formula:
            scope = row_scope([c[:2] for c in columns], table)
            formula = binder.within(scope).bind(parser.parse_value(column.formula))
            if formula.flags & (CONTEXTUAL | VOLATILE) or formula.leaves:
                raise unsupported("a computed column that depends on more than its row")
            columns[place] = column._replace(type=formula.type)
    for number, rule in enumerate(layout.constraints):
        is_index = rule.kind in (*st.KEYS, st.INDEX)
        is_known = all(name.lower() in names for name in rule.columns)
        for place in positions(layout, rule.columns) if is_index or not is_known else ():
            kind = columns[place].type
            if is_index and (kind.size == types.MAX or kind == types.XML):
                raise SqlError(1919, f"The type of '{columns[place].name}' is invalid for a key.")
            if rule.kind == st.PRIMARY_KEY:
                columns[place] = columns[place]._replace(nullable=False)
        for name, _, bound in rule.only:
            (place,) = positions(layout, [name])
            if bound is not None and columns[place].type.family != "integer":
                raise unsupported(st.OTHER_FILTERS)
        made_up = f"{_PREFIXES.get(rule.kind, 'DF')}__{table}__{number}"
        rules.append(rule if rule.name else rule._replace(name=made_up))
    given = [rule.name.lower() for rule in layout.constraints if rule.name]
    if len(set(given)) < len(given):
        raise SqlError(1913, f"'{table}' already has an index or a constraint with that name.")
    return st.Layout(tuple(columns), tuple(rules))

"""sp_rename. Rows and indexes are stored by number, so only the catalog changes."""

from dataclasses import replace

from brokerd.sql.catalog import DBO, SqlCatalog, Stored
from brokerd.sql.compile.layouts import columns_of
from brokerd.sql.errors import SqlError, unsupported
from brokerd.sql.session.frame import Frame
from brokerd.sql.statements import schema
from brokerd.sql.syntax import parser
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.tree import Name
from brokerd.sql.views import descriptions, inventory


async def rename(frame: Frame, old: str | None, new: str | None, kind: str | None) -> None:
    session, kind = frame.session, (kind or "").upper()
    if not old or not new:
        raise SqlError(15223, "sp_rename needs both the old name and the new.", severity=11)
    if kind not in ("", "OBJECT", "COLUMN", "INDEX"):
        raise unsupported(f"sp_rename of a {kind}")
    name = parser.parse_name(old)
    if name is None:
        raise _not_found(old)
    database, catalog = await schema.open_catalog(frame, Name(name.name))
    known = inventory.index(session, database).by_name

    def is_taken(table: Stored) -> bool:
        place = table.schema.lower(), new.lower()
        return new.lower() != name.name.lower() and any(
            (one.schema.lower(), one.name.lower()) == place
            for one in inventory.objects(session, database)
        )

    is_here = (name.database or database.name).lower() == database.name.lower()
    found = known.get(((name.schema or DBO).lower(), name.name.lower()))
    if found is not None and is_here and kind in ("", "OBJECT"):
        table = catalog.by_id.get(found.parent if found.rule else found.id)
        if table is None or table.kind != "TABLE":
            raise unsupported("sp_rename of a module", instead="Drop it and create it again.")
        if is_taken(table):
            raise _in_use(new)
        changed = (
            [_with_rule_named(table, found.name, new)]
            if found.rule
            else _with_table_named(catalog, table, new)
        )
    else:  # the name's parts stand for schema, table, and column or index
        table = catalog.find(Name(name.schema or "", name.database))
        if table is None or table.kind != "TABLE" or kind == "OBJECT":
            raise _not_found(old)
        indexes = {(rule.name or "").lower() for _, rule in descriptions.indexes(table)}
        if kind != "INDEX" and table.layout.position(name.name) is not None:
            changed = _with_column_named(catalog, table, name.name, new)
        elif kind != "COLUMN" and name.name.lower() in indexes:
            changed = [_with_rule_named(table, name.name, new)]
        else:
            raise _not_found(old)
    for one in changed:
        session.tran.define(database, one.id, one)


def _not_found(name: str) -> SqlError:
    said = f"This database has no table, column, index or constraint by the name '{name}'."
    return SqlError(15248, said, severity=11)


def _in_use(name: str) -> SqlError:
    return SqlError(15335, f"The new name '{name}' is already in use.", severity=11)


def _having(table: Stored, rules: list[st.Constraint]) -> Stored:
    return replace(table, layout=table.layout._replace(constraints=tuple(rules)))


def _children(catalog: SqlCatalog, table: Stored) -> list[Stored]:
    """The table itself, and those whose foreign keys reference it."""
    return list(dict.fromkeys([table, *(child for child, _ in catalog.references(table))]))


def _refers(catalog: SqlCatalog, rule: st.Constraint, table: Stored) -> bool:
    return rule.parent is not None and catalog.find(rule.parent) is table


def _with_table_named(catalog: SqlCatalog, table: Stored, new: str) -> list[Stored]:
    changed, parent = [], Name(new, table.schema)
    for one in _children(catalog, table):
        rules = [
            rule._replace(parent=parent) if _refers(catalog, rule, table) else rule
            for rule in one.layout.constraints
        ]
        changed.append(_having(replace(one, name=new) if one is table else one, rules))
    return changed


def _with_rule_named(table: Stored, old: str, new: str) -> Stored:
    rules = list(table.layout.constraints)
    names = [(rule.name or "").lower() for rule in rules]
    if new.lower() != old.lower() and new.lower() in names:
        raise _in_use(new)
    place = names.index(old.lower())
    rules[place] = rules[place]._replace(name=new)
    return _having(table, rules)


def _with_column_named(catalog: SqlCatalog, table: Stored, old: str, new: str) -> list[Stored]:
    layout, place = table.layout, table.layout.position(old)
    assert place is not None
    if layout.position(new) not in (None, place):
        raise _in_use(new)
    # Checks and formulas are kept as text, which would go on naming the old column.
    texts = [rule.text for rule in layout.constraints if rule.kind == st.CHECK]
    for text in texts + [column.formula for column in layout.columns if column.formula]:
        if layout.columns[place] in columns_of(layout, st.Constraint(st.CHECK, None, (), text)):
            raise SqlError(15336, f"A CHECK or a computed column depends on '{old}'.")

    def swap(name: str) -> str:
        return new if name.lower() == old.lower() else name

    changed = []
    for one in _children(catalog, table):
        rules = [
            rule._replace(parent_columns=tuple(map(swap, rule.parent_columns)))
            if _refers(catalog, rule, table)
            else rule
            for rule in one.layout.constraints
        ]
        if one is table:
            columns = tuple(column._replace(name=swap(column.name)) for column in layout.columns)
            one = replace(one, layout=st.Layout(columns))
            rules = [
                rule._replace(
                    columns=tuple(map(swap, rule.columns)),
                    only=tuple((swap(name), test, bound) for name, test, bound in rule.only),
                )
                for rule in rules
            ]
        changed.append(_having(one, rules))
    return changed

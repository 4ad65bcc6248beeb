"""The catalog views that relate a constraint to its columns, and a foreign key to its parent."""

from collections.abc import Iterator

from brokerd.engine.state.entries import Database
from brokerd.sql.catalog import Stored
from brokerd.sql.compile.layouts import positions
from brokerd.sql.session.session import SqlSession
from brokerd.sql.syntax import statements as st
from brokerd.sql.values import variants
from brokerd.sql.views import descriptions, inventory
from brokerd.sql.views.sources import Listing
from brokerd.tables.rows import Row

#: For each kind of constraint, the columns that its view adds to those of sys.objects.
COLUMNS = {
    "D": "parent_column_id definition",
    "C": "parent_column_id definition is_not_trusted",
    "PK": "unique_index_id",
    "F": "referenced_object_id key_index_id is_not_trusted delete_referential_action "
    "delete_referential_action_desc update_referential_action update_referential_action_desc",
}


def details(session: SqlSession, database: Database, one: inventory.Object) -> Row:
    table, rule = session.catalog(database).by_id[one.parent], one.rule
    assert rule is not None
    if rule.kind in st.KEYS:
        return [next(number for number, index in descriptions.indexes(table) if index is rule)]
    if rule.kind == st.FOREIGN_KEY:
        parent, index_id, _ = referenced(session, database, rule)
        actions = *descriptions.action_row(rule.on_delete), *descriptions.action_row(rule.on_update)
        return parent.id, index_id, int(not rule.is_trusted), *actions
    column = positions(table.layout, rule.columns)[0] + 1 if rule.columns else 0
    found = column, descriptions.bracketed(rule.text), int(not rule.is_trusted)
    return found[:2] if rule.kind == st.DEFAULT else found


def referenced(
    session: SqlSession, database: Database, rule: st.Constraint
) -> tuple[Stored, int, st.Constraint]:
    """A foreign key's parent, and the key there with its index's id."""
    parent = session.catalog(database).find(rule.parent) if rule.parent else None
    assert parent is not None
    wanted = set(positions(parent.layout, rule.parent_columns))
    return parent, *next(
        (number, key)
        for number, key in descriptions.indexes(parent)
        if key.kind in st.KEYS and set(positions(parent.layout, key.columns)) == wanted
    )


def _foreign_keys(
    session: SqlSession, database: Database
) -> Iterator[tuple[Stored, int, st.Constraint]]:
    for table in session.catalog(database).of_kind("TABLE"):
        yield from ((table, *one) for one in descriptions.constraints(table, st.FOREIGN_KEY))


def _foreign_key_columns(session: SqlSession, database: Database) -> Iterator[Row]:
    for table, number, rule in _foreign_keys(session, database):
        parent = referenced(session, database, rule)[0]
        sides = positions(table.layout, rule.columns), positions(parent.layout, rule.parent_columns)
        for place, (own, theirs) in enumerate(zip(*sides, strict=True), 1):
            yield number, place, table.id, own + 1, parent.id, theirs + 1


def _referential_constraints(session: SqlSession, database: Database) -> Iterator[Row]:
    for table, _, rule in _foreign_keys(session, database):
        parent, _, key = referenced(session, database, rule)
        names = database.name, table.schema, rule.name, database.name, parent.schema, key.name
        yield *names, "SIMPLE", rule.on_update, rule.on_delete


def _identity_columns(session: SqlSession, database: Database) -> Iterator[Row]:
    for table in inventory.stored(session, database, "TABLE"):
        for place, (_, kind, _, steps, _) in enumerate(table.layout.columns):
            if steps is not None:
                numbers = *steps, inventory.last_identity(session, database, table.id)
                shown = [
                    None
                    if n is None
                    else variants.pack(n if kind.family == "integer" else str(n), kind)
                    for n in numbers
                ]
                yield *descriptions.column_row(table, place), *shown, 0


VIEWS: dict[str, Listing] = {
    "foreign_key_columns": (
        "constraint_object_id constraint_column_id parent_object_id parent_column_id "
        "referenced_object_id referenced_column_id",
        _foreign_key_columns,
    ),
    "identity_columns": (
        f"{descriptions.OF_A_COLUMN} seed_value increment_value last_value is_not_for_replication",
        _identity_columns,
    ),
    "information_schema.referential_constraints": (
        "CONSTRAINT_CATALOG CONSTRAINT_SCHEMA CONSTRAINT_NAME UNIQUE_CONSTRAINT_CATALOG "
        "UNIQUE_CONSTRAINT_SCHEMA UNIQUE_CONSTRAINT_NAME MATCH_OPTION UPDATE_RULE DELETE_RULE",
        _referential_constraints,
    ),
}

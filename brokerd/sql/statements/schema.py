"""Defining tables, modules and schemas. These definitions are part of their transaction."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from brokerd.engine import permissions
from brokerd.engine.internal import CheckSchema
from brokerd.engine.state.entries import Database
from brokerd.sql.catalog import COLLECTION, DBO, SqlCatalog, Stored
from brokerd.sql.compile.layouts import positions, settled
from brokerd.sql.errors import SqlError, name_taken, unsupported
from brokerd.sql.interpreter.resolver import Resolver
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.storage import FileTable, MemoryTable
from brokerd.sql.statements import target, users
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.tree import Name
from brokerd.sql.values import casts, xml
from brokerd.sql.views import inventory, queues

_FIRST_TEMPORARY_ID = -1_000_000_000
_PARSED_PER_CHARACTER = 100  # bytes


def _database_to_define(frame: Frame, name: Name) -> Database:
    database, user = frame.session.find_database(name.database), frame.session.settings.user
    if user is not None and not permissions.may_define(user, database):
        raise permissions.denied(user, "define", f"in {database}")
    return database


async def open_catalog(frame: Frame, name: Name) -> tuple[Database, SqlCatalog]:
    database = _database_to_define(frame, name)
    await frame.session.tran.write_to(database)
    return database, frame.session.catalog(database)


def new_object(frame: Frame, database: Database, kind: str, name: Name, **more: Any) -> Stored:
    session = frame.session
    catalog, user = session.catalog(database), session.settings.user
    schema = inventory.find_schema(session, database, name.schema)
    if schema is None or schema == "sys":
        raise SqlError(2760, f'The schema "{name.schema}" does not exist, or cannot be used.')
    if catalog.find(name, kind) or (kind in ("TABLE", "VIEW") and queues.find(database, name)):
        raise name_taken(name.name)
    owner = 0 if user is None or user.is_admin else user.id
    return Stored(catalog.next_id, kind, schema, name.name, owner, session.runtime.now(), **more)


def _missing(verb: str, kind: str, name: Name) -> SqlError:
    said = f"Cannot {verb} the {kind.lower()} '{name}', because it does not exist."
    return SqlError(3701, said, severity=11)


def _check_owner(frame: Frame, stored: Stored) -> None:
    """Another user's module may run with more rights than this user has."""
    user = frame.session.settings.user
    if user is not None and not user.is_admin and stored.owner != user.id:
        raise SqlError(229, f"Only its creator or an admin may change '{stored}'.", severity=14)


def _with_parents(catalog: SqlCatalog, table: Stored) -> Stored:
    """The table, with each foreign key checked and naming its parent's schema and columns."""
    rules, layout = [], table.layout
    for rule in layout.constraints:
        if rule.parent is not None:
            parent = catalog.having(table.id, table).find(rule.parent)
            if parent is None or parent.kind != "TABLE" or rule.parent.database:
                raise SqlError(
                    1767, f"Foreign key '{rule.name}' references invalid table '{rule.parent}'."
                )
            keys = [
                key for key in parent.layout.constraints if key.kind in st.KEYS and not key.only
            ]
            primary = next((key.columns for key in keys if key.kind == st.PRIMARY_KEY), ())
            columns = rule.parent_columns or primary
            theirs = positions(parent.layout, columns)
            if not any(set(positions(parent.layout, key.columns)) == set(theirs) for key in keys):
                raise SqlError(
                    1776, f"'{parent}' has no key that matches foreign key '{rule.name}'."
                )
            own = [layout.columns[n].type.name for n in positions(layout, rule.columns)]
            if own != [parent.layout.columns[n].type.name for n in theirs]:
                raise SqlError(
                    1778, f"The columns of '{rule.name}' differ in type from their parents."
                )
            rule = rule._replace(parent=Name(parent.name, parent.schema), parent_columns=columns)
        rules.append(rule)
    return replace(table, layout=st.Layout(layout.columns, tuple(rules)))


def _cascaded_verbs(layout: st.Layout) -> set[str]:
    """What the actions of a table's foreign keys do to its own rows."""
    verbs = set()
    for rule in (rule for rule in layout.constraints if rule.parent):
        if rule.on_delete != "NO ACTION":
            verbs.add("DELETE" if rule.on_delete == "CASCADE" else "UPDATE")
        if rule.on_update != "NO ACTION":
            verbs.add("UPDATE")
    return verbs


def _restart_identity(frame: Frame, table: Stored) -> None:
    tran = frame.session.tran
    assert tran.file is not None
    counters, last = tran.file.identities, tran.file.identities.pop(table.id, None)
    frame.session.connection.execute(
        f"DELETE FROM {tran.file.alias}.identities WHERE id = ?", (table.id,)
    )
    if last is not None:
        tran.on_rollback(lambda: counters.update({table.id: last}))


def _set_temporary(frame: Frame, old: MemoryTable | None, new: MemoryTable | None) -> None:
    session = frame.session

    def swap(leaving: MemoryTable | None, coming: MemoryTable | None) -> None:
        session.temporary = [t for t in (*session.temporary, coming) if t and t is not leaving]

    size = old.size if old else 0
    session.tran.admit_undo(size)
    swap(old, new)
    if new is not None:
        new.owner = old.owner if old else frame
        frame.has_temporary |= old is None
    session.tran.on_rollback(lambda: swap(new, old), size)


def _note_padding(frame: Frame, columns: Iterable[st.ColumnDefinition]) -> None:
    for name, kind, is_nullable, *_ in () if frame.session.settings.ansi_padding else columns:
        is_affected = (kind.is_narrow or kind.family == "binary") and kind.size > 0
        if is_affected and (is_nullable or "var" in kind.name):
            frame.session.notice(
                f"ANSI_PADDING OFF has no effect: '{name}' keeps its trailing blanks or zeros."
            )


async def create_table(frame: Frame, name: Name, layout: st.Layout) -> None:
    session, layout = frame.session, settled(Resolver(frame).binder(), name.name, layout)
    _note_padding(frame, layout.columns)
    if name.name.startswith("##"):
        raise unsupported("global temporary tables")
    if name.name.startswith("#"):
        old = session.temporary_table(name.name)
        if old is not None and (old.owner is frame or len(session.frames) == 1):
            raise name_taken(name.name)
        _set_temporary(frame, None, MemoryTable(name.name, layout))
        return
    database, catalog = await open_catalog(frame, name)
    stored = _with_parents(catalog, new_object(frame, database, "TABLE", name, layout=layout))
    session.tran.define(database, stored.id, stored)
    table = FileTable(database, stored)
    # Compiling its rules refuses a bad default or check.
    await session.work.run(lambda: target.TargetTable(Resolver(frame, may_leave_loop=True), table))
    table.create(session.connection)
    await table.index(session)
    _restart_identity(frame, stored)


async def define_table(frame: Frame, statement: st.CreateTable) -> None:
    await create_table(frame, statement.name, statement.layout)


def _switched(layout: st.Layout, change: st.AlterTable) -> list[st.Constraint]:
    rules = list(layout.constraints)
    if change.switched is None:
        return rules
    places = {(r.name or "").lower(): n for n, r in enumerate(rules) if r.kind in st.SWITCHABLE}
    for name in change.switched or places:
        if (n := places.get(name.lower())) is None:
            raise SqlError(4917, f"'{name}' is not a CHECK or FOREIGN KEY of '{change.name}'.")
        is_trusted = change.enables and (change.validates or rules[n].is_trusted)
        rules[n] = rules[n]._replace(is_enabled=change.enables, is_trusted=is_trusted)
    return rules


def _altered(layout: st.Layout, change: st.AlterTable) -> st.Layout:
    columns, rules = list(layout.columns), _switched(layout, change)
    for name in change.dropped_constraints:
        kept = [rule for rule in rules if (rule.name or "").lower() != name.lower()]
        if len(kept) == len(rules) and not change.if_exists:
            raise SqlError(3728, f"'{name}' is not a constraint or an index of '{change.name}'.")
        rules = kept
    for name in change.dropped_columns:
        if layout.position(name) is None and not change.if_exists:
            raise SqlError(4924, f"Column '{name}' does not exist in table '{change.name}'.")
        if user := next((r for r in rules if name.lower() in map(str.lower, r.columns)), None):
            raise SqlError(5074, f"The object '{user.name}' is dependent on column '{name}'.")
        columns = [column for column in columns if column.name.lower() != name.lower()]
    if change.altered is not None:
        (place,) = positions(layout, [change.altered.name])
        columns[place] = change.altered._replace(identity=columns[place].identity)
    return st.Layout((*columns, *change.added.columns), (*rules, *change.added.constraints))


async def alter_table(frame: Frame, change: st.AlterTable) -> None:
    adds = change.added.columns or change.added.constraints or change.altered
    with frame.session.disk.removing(not adds):
        await _change_table(frame, change)


async def _change_table(frame: Frame, change: st.AlterTable) -> None:
    """The table is rewritten, which checks every row, unless only its indexes need to change."""
    session, name = frame.session, change.name
    _note_padding(frame, [*change.added.columns, *filter(None, [change.altered])])
    table: FileTable | MemoryTable
    if (temporary := session.temporary_table(name.name)) is not None:
        old, rows = temporary.layout, list(temporary.rows.values())
        table = MemoryTable(
            temporary.name, settled(Resolver(frame).binder(), name.name, _altered(old, change))
        )
        table.counters = temporary.counters
        _set_temporary(frame, temporary, table)
        filling = target.TargetTable(Resolver(frame), name)
    else:
        database, catalog = await open_catalog(frame, name)
        stored = catalog.find(name)
        if stored is None and not change.needs_table:
            return
        if stored is None or stored.kind != "TABLE":
            raise SqlError(4902, f'Cannot find the table "{name}".')
        for trigger in catalog.triggers(stored):
            if trigger.module.is_instead and _cascaded_verbs(change.added) & {
                *trigger.module.events
            }:
                raise SqlError(1787, f"The foreign key's action would bypass '{trigger.name}'.")
        old, before, connection = stored.layout, FileTable(database, stored), session.connection
        layout = settled(Resolver(frame).binder(), stored.name, _altered(old, change))
        stored = _with_parents(catalog, replace(stored, layout=layout))
        session.tran.define(database, stored.id, stored)
        for child, _ in session.catalog(database).references(stored):
            _with_parents(
                session.catalog(database), child
            )  # the key that it references must remain
        table, kept = FileTable(database, stored), len(old.constraints)
        only_indexes = all(r.kind in (*st.KEYS, st.INDEX) for r in change.added.constraints)
        only_switches = change.switched is not None and not change.validates
        if only_switches or (
            only_indexes
            and layout.columns == old.columns
            and layout.constraints[:kept] == old.constraints
        ):
            await table.index(session, kept)
            return
        if (
            change.dropped_constraints
            and layout.columns == old.columns
            and not (change.added.constraints or change.switched is not None)
        ):
            pairs = zip(old.constraints, layout.constraints, strict=False)
            first = next((n for n, (a, b) in enumerate(pairs) if a != b), len(layout.constraints))
            before.drop_indexes(connection, first)  # an index is named after its constraint's place
            await table.index(session, first)
            return
        rows = [row[1:] for row in await connection.query(f"SELECT * FROM {before.sql}", (), None)]
        before.drop(connection)
        table.create(connection)
        await table.index(session)
        filling = target.TargetTable(Resolver(frame), table)
    given: list[dict[int, Any]] = [{} for _ in rows]
    for place, column in enumerate(table.layout.columns):
        was = old.position(column.name)
        store = (
            casts.same if was is None else target.storer(old.columns[was].type, name.name, column)
        )
        for values, row in zip(given, rows, strict=True):
            await session.yield_if_due()
            if was is not None:
                values[place] = None if row[was] is None else store(row[was])
            elif column.nullable and column.name not in change.filled:
                values[place] = None
    await filling.apply(
        frame, table, "ALTER TABLE", {}, await filling.complete(frame, table, given)
    )


async def truncate(frame: Frame, statement: st.Truncate) -> None:
    session = frame.session
    if (temporary := session.temporary_table(statement.table.name)) is not None:
        _set_temporary(frame, temporary, MemoryTable(temporary.name, temporary.layout))
        return
    database, catalog = await open_catalog(frame, statement.table)
    stored = catalog.find(statement.table)
    if stored is None or stored.kind != "TABLE":
        raise SqlError(4701, f'Cannot find the table "{statement.table}".')
    _refuse_if_referenced(catalog, stored, 4712, "truncate")
    await FileTable(database, stored).clear(session)
    _restart_identity(frame, stored)


def _refuse_if_referenced(catalog: SqlCatalog, table: Stored, number: int, verb: str) -> None:
    for child, rule in catalog.references(table):
        if child is not table:
            raise SqlError(
                number, f"Cannot {verb} '{table}': foreign key '{rule.name}' references it."
            )


async def define_module(frame: Frame, module: st.Module) -> None:
    session, name = frame.session, module.name
    if name.name.startswith("#"):
        _define_temporary(frame, module)
        return
    database, catalog = await open_catalog(frame, name)
    more: dict[str, Any] = {"text": module.text}
    if module.table is not None:
        table = catalog.find(module.table)
        if table is None or table.kind not in ("TABLE", "VIEW" * module.is_instead):
            said = f"The object '{module.table}' does not exist or is invalid for this operation."
            raise SqlError(8197, said)
        for other in catalog.triggers(table) if module.is_instead else ():
            is_rival = other.module.is_instead and set(other.module.events) & set(module.events)
            if is_rival and other.name.lower() != name.name.lower():
                raise SqlError(
                    2111, f"'{table}' already has the INSTEAD OF trigger '{other.name}'."
                )
        if module.is_instead and _cascaded_verbs(table.layout) & set(module.events):
            raise SqlError(2113, f"A foreign key's action on '{table}' would bypass this trigger.")
        name = name._replace(schema=table.schema)
        more |= {"table_id": table.id, "is_enabled": True}
    old = catalog.find(name)
    if module.verb == "CREATE" or (old is None and module.verb != "ALTER"):
        stored = new_object(frame, database, module.kind, name, **more)
    elif old is None or old.kind != module.kind:
        raise SqlError(208, f"Invalid object name '{name}'.")
    else:
        _check_owner(frame, old)
        stored = replace(old, **more)
    if module.is_hidden:
        session.notice("WITH ENCRYPTION hides the text from the views, but does not encrypt it.")
    who = module.execute_as
    runs_as = (
        None if who is st.RunAs.CALLER else users.to_run_as(frame, database, who, stored.owner)
    )
    session.tran.define(database, stored.id, replace(stored, runs_as=runs_as))


def _define_temporary(frame: Frame, module: st.Module) -> None:
    """A temporary procedure has no database, so it lends its caller no rights."""
    session, name = frame.session, module.name.name
    old = session.procedures.get(name.lower())
    if old is None and module.verb == "ALTER":
        raise SqlError(208, f"Invalid object name '{name}'.")
    if (old and module.verb == "CREATE") or session.temporary_table(name):
        raise name_taken(name)
    who, user = module.execute_as, session.settings.user
    owner = 0 if user is None else user.id
    runs_as = (
        None if who is st.RunAs.CALLER else users.to_run_as(frame, session.database, who, owner)
    )
    session.last_handle += 1
    number = _FIRST_TEMPORARY_ID - session.last_handle
    made = Stored(number, "PROCEDURE", DBO, name, owner, session.runtime.now(), module.text)
    _set_temporary_procedure(frame, name.lower(), replace(made, runs_as=runs_as))


def _set_temporary_procedure(frame: Frame, key: str, new: Stored | None) -> None:
    session = frame.session

    def swap(coming: Stored | None) -> Stored | None:
        leaving = session.procedures.pop(key, None)
        session.kept_size += _weight(coming) - _weight(leaving)
        if coming is not None:
            session.procedures[key] = coming
        return leaving

    session.memory.grow(_weight(new))
    old = swap(new)
    session.tran.on_rollback(lambda: swap(old), _weight(old))


def _weight(procedure: Stored | None) -> int:
    return 0 if procedure is None else _PARSED_PER_CHARACTER * len(procedure.text)


async def switch_trigger(frame: Frame, statement: st.SwitchTrigger) -> None:
    database, catalog = await open_catalog(frame, statement.table)
    table = catalog.find(statement.table)
    if table is None:
        raise SqlError(1088, f'Cannot find the object "{statement.table}".')
    triggers = {trigger.name.lower(): trigger for trigger in catalog.triggers(table)}
    for name in statement.names or list(triggers):
        if (trigger := triggers.get(name.lower())) is None:
            raise SqlError(4920, f"The trigger '{name}' on table '{table}' does not exist.")
        frame.session.tran.define(
            database, trigger.id, replace(trigger, is_enabled=statement.is_on)
        )


async def create_schema(frame: Frame, statement: st.CreateSchema) -> None:
    database, _ = await open_catalog(frame, Name(statement.name))
    if inventory.find_schema(frame.session, database, statement.name):
        raise name_taken(statement.name)
    _drop_grants_on_schema(frame, database, statement.name)  # a dropped namesake may have left some
    stored = new_object(frame, database, "SCHEMA", Name(statement.name))
    frame.session.tran.define(database, stored.id, stored)


def _drop_grants_on_schema(frame: Frame, database: Database, schema: str) -> None:
    """A schema's grants are in a separate GRANTS object. Other objects hold their own."""
    if holder := frame.session.catalog(database).find(Name("", schema), "GRANTS"):
        frame.session.tran.define(database, holder.id, None)


async def create_collection(frame: Frame, statement: st.CreateSchemaCollection) -> None:
    value = Resolver(frame).value(statement.text)
    text = casts.as_text(await value(frame) or "", value.type)
    if sum(isinstance(root.tag, str) for root in xml.document(text)) > 1:
        raise unsupported("several schemas in one collection", instead="Give each its own.")
    session = frame.session
    # The check may be long, so the lock comes after it.
    await session.perform(CheckSchema(text), _database_to_define(frame, statement.name))
    database, _ = await open_catalog(frame, statement.name)
    stored = new_object(frame, database, COLLECTION, statement.name, text=text)
    frame.session.tran.define(database, stored.id, stored)


def _end_identity_insert(frame: Frame, key: str) -> None:
    if frame.session.settings.identity_insert == key:
        frame.session.settings.identity_insert = None


async def drop(frame: Frame, statement: st.Drop) -> None:
    session, kind = frame.session, statement.kind
    for name in statement.names:
        if kind == "TABLE" and (temporary := session.temporary_table(name.name)) is not None:
            _set_temporary(frame, temporary, None)
            _end_identity_insert(frame, temporary.name.lower())
            continue
        if kind == "PROCEDURE" and name.name.lower() in session.procedures:
            _set_temporary_procedure(frame, name.name.lower(), None)
            continue
        stored = session.catalog(session.find_database(name.database)).find(name, kind)
        if stored is not None:
            database, catalog = await open_catalog(frame, name)
            stored = catalog.find(name, kind)
        if stored is None or stored.kind != kind:
            if statement.if_exists and stored is None:
                continue
            raise _missing("drop", kind, name)
        if kind == "TABLE":
            _refuse_if_referenced(catalog, stored, 3726, "drop")
            (table := FileTable(database, stored)).drop(session.connection)
            _end_identity_insert(frame, table.sql)
        elif kind == "SCHEMA":
            for member in inventory.objects(session, database):
                if member.schema.lower() == stored.name.lower():
                    raise SqlError(3729, f"Cannot drop schema '{name}': '{member.name}' is in it.")
            _drop_grants_on_schema(frame, database, stored.name)
        else:
            _check_owner(frame, stored)
        for trigger in catalog.triggers(stored):
            session.tran.define(database, trigger.id, None)
        session.tran.define(database, stored.id, None)

"""A table that a statement changes: its defaults, its constraints and its triggers."""

from collections.abc import Collection, Sequence
from contextlib import closing
from typing import Any

from brokerd.sql.catalog import Stored
from brokerd.sql.compile.layouts import columns_of, positions
from brokerd.sql.compile.scope import row_scope
from brokerd.sql.errors import Ends, SqlError, invalid, unknown_object
from brokerd.sql.interpreter import calls, resolver
from brokerd.sql.interpreter.resolver import Resolver, Value
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.storage import FileTable, MemoryTable, RowsById, Table, in_parts
from brokerd.sql.syntax import parser, tree
from brokerd.sql.syntax import statements as st
from brokerd.sql.values import bodies, casts, jobs, types, units
from brokerd.sql.values.types import MAX, Type
from brokerd.sql.views import queues
from brokerd.tables.rows import Row, weigh

Added = list[tuple[int | None, list[Any]]]  # new rows, each with the id of the row that it replaces

VERBS = ("INSERT", "UPDATE", "DELETE")  # in the order that a MERGE fires their triggers
_PER_CELL = 16  # bytes for a row's references to its values


def storer(source: Type, table: str, column: st.ColumnDefinition) -> casts.Converter:
    """Unlike a cast, storing refuses to cut a value short."""
    kind = column.type
    convert = casts.converter(source, kind)
    if kind.family not in ("text", "binary") or kind.size == MAX or source.family != kind.family:
        return convert

    def store(value: Any) -> Any:
        size = units.length(value.rstrip(" ")) if kind.family == "text" else len(bodies.raw(value))
        if size > kind.size:
            said = f"would be truncated in table '{table}', column '{column.name}'."
            raise SqlError(2628, f"String or binary data {said}")
        return convert(value)

    return store


class TargetTable:
    def __init__(self, names: Resolver, name: tree.Name | FileTable) -> None:
        self.file: FileTable | None = None
        self.is_view = False  # then only its INSTEAD OF triggers can change anything
        if isinstance(name, FileTable):
            self.file = name
        elif (in_memory := names.memory(name)) is not None:
            self.name, self.layout = in_memory.name, in_memory.layout
            if self.name[0] not in "#@":
                raise invalid(286, "The logical tables INSERTED and DELETED cannot be updated.")
        else:
            database, stored = names.find(name)
            if stored is None and queues.find(database, name) is None:
                raise unknown_object(name)
            if stored is None or not (
                stored.kind == "TABLE" or names.session.catalog(database).triggers(stored)
            ):
                raise _not_a_table(name)
            self.file, self.is_view = FileTable(database, stored), stored.kind == "VIEW"
            if self.is_view:
                shown = names.relation(names.binder().unit, tree.Table(name), {})
                self.file.layout = resolver.layout_of(shown)
        if self.file is not None:
            self.name, self.layout = self.file.name, self.file.layout
        self.key = self.name.lower() if self.file is None else self.file.sql
        self.columns = [column[:2] for column in self.layout.columns]
        self.identity = next((n for n, c in enumerate(self.layout.columns) if c.identity), None)
        self._compile_rules(names)

    def _compile_rules(self, names: Resolver) -> None:
        layout, scope = self.layout, row_scope(self.columns, self.name.rpartition(".")[2])
        self._defaults: dict[int, Value] = {}
        self._checks: list[tuple[st.Constraint, Value]] = []
        for rule in layout.constraints:
            if rule.kind == st.DEFAULT:
                (place,) = positions(layout, rule.columns)
                node = parser.parse_value(rule.text)
                self._defaults[place] = names.value(node, layout.columns[place].type)
            elif rule.kind == st.CHECK and rule.is_enabled:
                test = parser.parse_condition(rule.text)
                self._checks.append((rule, names.value(test, scope=scope)))
        self._formulas = [
            (place, names.value(parser.parse_value(column.formula), column.type, scope))
            for place, column in enumerate(layout.columns)
            if column.formula
        ]
        self._required = [place for place, c in enumerate(layout.columns) if not c.nullable]
        self._narrow = [place for place, c in enumerate(layout.columns) if c.type.is_narrow]
        self._parents: list[tuple[st.Constraint, FileTable]] = []
        self._children: list[tuple[st.Constraint, FileTable]] = []
        self._triggers: list[Stored] = []
        if self.file is not None:
            database, stored = self.file.database, self.file.stored
            catalog = names.session.catalog(database)
            for rule in layout.constraints:
                if rule.parent and rule.is_enabled and (parent := catalog.find(rule.parent)):
                    self._parents.append((rule, FileTable(database, parent)))
            self._children = [
                (r, FileTable(database, t)) for t, r in catalog.references(stored) if r.is_enabled
            ]
            self._triggers = [trigger for trigger in catalog.triggers(stored) if trigger.is_enabled]

    def place_of(self, column: str) -> int:
        place = self.layout.position(column)
        if place is None:
            raise invalid(207, f"Invalid column name '{column}'.")
        if self.layout.columns[place].formula:
            raise invalid(271, f'The column "{column}" cannot be modified: it is computed.')
        return place

    def places_of(self, columns: list[str] | None) -> list[int]:
        """Without a list, the columns are all those that take a value."""
        if columns is None:
            columns = [c.name for c in self.layout.columns if not (c.identity or c.formula)]
        places = [self.place_of(column) for column in columns]
        if len(set(places)) < len(places):
            raise invalid(264, "A column is named more than once in the column list.")
        return places

    def check_identity(self, frame: Frame, places: Collection[int]) -> None:
        if self.identity is None:
            return
        is_on = frame.session.settings.identity_insert == self.key
        if self.identity in places and not is_on:
            said = f"an explicit identity in '{self.name}' while IDENTITY_INSERT is OFF."
            raise SqlError(544, f"Cannot insert {said}")
        if is_on and self.identity not in places:
            said = f"'{self.name}' needs an explicit identity while IDENTITY_INSERT is ON."
            raise SqlError(545, said)

    def has_stand_in(self, verb: str) -> bool:
        return any(t.module.is_instead and verb in t.module.events for t in self._triggers)

    def stand_in(self, frame: Frame, verb: str) -> Stored | None:
        """The INSTEAD OF trigger that takes the statement's place, unless that is running."""
        for trigger in self._triggers:
            is_due = trigger.module.is_instead and verb in trigger.module.events
            if is_due and not _would_recurse(frame, trigger):
                return trigger
        if self.is_view:
            raise _not_a_table(self.name)
        return None

    async def open(self, frame: Frame, permission: str) -> Table:
        """Check the permission and lock the table. Do this before reading the rows to change."""
        if self.file is None:
            table = resolver.memory_table(frame, self.name.lower())
            assert table is not None
            if self.name.startswith("#"):
                frame.session.tran.check_writable()
            return table
        calls.permit(frame, self.file.database, self.file.stored, permission)
        await frame.session.tran.write_to(self.file.database)
        stored = self.file.stored
        if frame.session.catalog(self.file.database).by_id.get(stored.id) is not stored:
            said = f"'{self.name}' was altered while the statement waited. Run it again."
            raise SqlError(539, said)
        return self.file

    async def default(self, frame: Frame, place: int) -> Any:
        return await self._defaults[place](frame) if place in self._defaults else None

    async def complete(
        self, frame: Frame, table: Table | None, given: Sequence[dict[int, Any]]
    ) -> Added:
        """Whole rows, from the values given for some of their columns.

        Rows that are bound for no table use up no identity values, and get 0.
        """
        added: Added = []
        width = range(len(self.columns))
        for values in given:
            await frame.session.yield_if_due()
            row = [values.get(place) for place in width]
            if table is not None and self.identity in values and row[self.identity] is None:
                raise SqlError(515, f"Cannot insert NULL as the identity of '{self.name}'.")
            for place, default in self._defaults.items():
                if place not in values:
                    row[place] = await default(frame)
                    frame.session.memory.keep(jobs.size(row[place : place + 1]))
            frame.session.memory.keep(_PER_CELL * len(row))
            added.append((None, row))
        for part in in_parts(added) if self.identity is not None else ():
            await frame.session.yield_if_due()
            if table is not None:
                self.number(frame, table, [row for _, row in part])
            elif (at := self.identity) is not None:
                zero = casts.convert(0, types.INT, self.columns[at][1])
                for _, row in part:
                    row[at] = zero if row[at] is None else row[at]
        return added

    def number(self, frame: Frame, table: Table, rows: list[list[Any]]) -> None:
        place, session = self.identity, frame.session
        assert place is not None
        column, file = self.layout.columns[place], session.tran.file
        seed, increment = column.identity or (1, 1)
        counters = (
            table.counters if isinstance(table, MemoryTable) else file.identities if file else {}
        )
        key = table.stored.id if isinstance(table, FileTable) else 0
        last, store = counters.get(key), casts.converter(types.BIGINT, column.type)
        for row in rows:
            if row[place] is None:
                last = casts.integer_check(types.BIGINT)(seed if last is None else last + increment)
                row[place] = store(last)
            elif last is None or (int(row[place]) - last) * increment > 0:
                last = casts.integer_check(types.BIGINT)(int(row[place]))
        assert last is not None
        counters[key] = last
        frame.identity = session.identity = int(rows[-1][place])
        if file is not None and key:
            session.connection.execute(
                f"REPLACE INTO {file.alias}.identities VALUES (?, ?)", (key, last)
            )

    async def apply(
        self,
        frame: Frame,
        table: Table,
        verb: str,
        removed: RowsById,
        added: Added,
        updated: Collection[str] = (),
    ) -> None:
        for _, row in added:
            await frame.session.yield_if_due()
            frame.row = row
            if self._formulas:
                await self._compute(frame, row)
            for place in self._required:
                if row[place] is None:
                    raise SqlError(
                        515,
                        f"Cannot insert the value NULL into column '{self.columns[place][0]}', "
                        f"table '{self.name}'; column does not allow nulls. {verb} fails.",
                    )
            for place in self._narrow:
                frame.narrow(row[place])
            for rule, test in self._checks:
                holds = await test(frame)
                if holds is not None and not holds and self._binds(rule, verb, updated):
                    raise _conflict(verb, st.CHECK, rule, self.name)
        await table.change(frame.session, removed, added)
        for rule, parent in self._parents:
            if not self._binds(rule, verb, updated):
                continue
            sql = parent.lookup(rule.parent_columns) + " LIMIT 1"
            for key in await self._keys(frame, rule.columns, added):
                await frame.session.yield_if_due()
                if not frame.session.connection.execute(sql, key):
                    raise _conflict(verb, st.FOREIGN_KEY, rule, parent.name)
        for rule, child in self._children if removed else ():
            await self._follow(frame, verb, rule, child, removed, added)

    async def _compute(self, frame: Frame, row: list[Any]) -> None:
        frame.row = row
        for place, formula in self._formulas:
            row[place] = await formula(frame)
            frame.session.memory.keep(jobs.size(row[place : place + 1]))

    async def fire(
        self,
        frame: Frame,
        verb: str,
        removed: RowsById,
        added: Added,
        updated: Collection[str] = (),
        stand_in: Stored | None = None,
        count: int | None = None,
    ) -> None:
        """Run the AFTER triggers, or else only the `stand_in`. `count` is their @@ROWCOUNT."""
        session, tran = frame.session, frame.session.tran
        for _, row in added if stand_in else ():
            await session.yield_if_due()
            await self._compute(frame, row)
        for trigger in [stand_in] if stand_in else self._triggers:
            assert self.file is not None
            is_due = verb in trigger.module.events and trigger.module.is_instead == bool(stand_in)
            if not is_due or _would_recurse(frame, trigger):
                continue
            callee = calls.module_frame(session, self.file.database, trigger, {})
            plain = st.Layout(
                tuple(
                    c._replace(nullable=c.nullable or bool(stand_in)) for c in self.layout.columns
                )
            )
            callee.tables["inserted"] = MemoryTable("inserted", plain, [row for _, row in added])
            callee.tables["deleted"] = MemoryTable("deleted", plain, list(removed.values()))
            callee.all_columns = [name.lower() for name, _ in self.columns]
            callee.updated_columns = callee.all_columns if verb == "INSERT" else updated
            epoch = tran.epoch
            session.row_count = max(len(removed), len(added)) if count is None else count
            session.triggers += 1
            try:
                await calls.enter(callee)
            finally:
                session.triggers -= 1
            if tran.epoch != epoch:
                said = "The transaction ended in the trigger. The batch has been aborted."
                raise SqlError(3609, said, Ends.BATCH)
            if tran.is_doomed:
                said = "An error was raised during trigger execution. The transaction is lost."
                raise SqlError(3616, said, Ends.TRANSACTION)

    def _binds(self, rule: st.Constraint, verb: str, updated: Collection[str]) -> bool:
        """Whether the constraint applies. An untrusted one applies only to new values."""
        if rule.is_trusted or verb == "INSERT":
            return True
        columns = columns_of(self.layout, rule)
        return bool(updated) and any(c.formula or c.name.lower() in updated for c in columns)

    async def _keys(self, frame: Frame, names: Sequence[str], added: Added) -> set[tuple[Any, ...]]:
        places, keys = positions(self.layout, names), set[tuple[Any, ...]]()
        for part in in_parts(added):
            await frame.session.yield_if_due()
            keys.update(
                key for _, row in part if None not in (key := tuple(row[n] for n in places))
            )
        return keys

    async def _follow(
        self,
        frame: Frame,
        verb: str,
        rule: st.Constraint,
        child: FileTable,
        removed: RowsById,
        added: Added,
    ) -> None:
        """Apply a foreign key's action to the child rows whose parent was deleted or changed."""
        assert self.file is not None
        connection, places = frame.session.connection, positions(self.layout, rule.parent_columns)
        action = rule.on_delete if verb == "DELETE" else rule.on_update
        own, theirs = self.file.lookup(rule.parent_columns), child.lookup(rule.columns)
        fresh, orphans, new_keys = dict(added), RowsById(), dict[int, Row]()
        for parent_id, parent in removed.items():
            await frame.session.yield_if_due()
            key = [parent[n] for n in places]
            new_key = [fresh[parent_id][n] for n in places] if added else []
            if key == new_key or (action == "NO ACTION" and added and connection.execute(own, key)):
                continue
            with closing(
                connection.rows(theirs + " LIMIT 1" * (action == "NO ACTION"), key)
            ) as rows:
                for row in rows:
                    await frame.session.yield_if_due()
                    frame.session.memory.keep(weigh(row))
                    orphans[row[0]], new_keys[row[0]] = row[1:], new_key
        if not orphans:
            return
        if action == "NO ACTION":
            raise _conflict(verb, "REFERENCE", rule, child.name)
        target, changed = TargetTable(Resolver(frame), child), Added()
        for row_id, orphan in orphans.items() if added or action != "CASCADE" else ():
            await frame.session.yield_if_due()
            row = list(orphan)
            for n, place in enumerate(positions(child.layout, rule.columns)):
                if action == "SET DEFAULT":
                    row[place] = await target.default(frame, place)
                elif action == "SET NULL" or (value := new_keys[row_id][n]) is None:
                    row[place] = None
                else:
                    kind = self.columns[places[n]][1]
                    row[place] = storer(kind, child.name, child.layout.columns[place])(value)
            changed.append((row_id, row))
        verb = "UPDATE" if changed else "DELETE"
        updated = [name.lower() for name in rule.columns]
        await target.apply(frame, child, verb, orphans, changed, updated)
        await target.fire(frame, verb, orphans, changed, updated)


def _would_recurse(frame: Frame, trigger: Stored) -> bool:
    """A trigger fires again only if another of its kind, AFTER or INSTEAD OF, has come between."""
    for outer in reversed(frame.session.frames):
        running = outer.module
        if running and running.table_id and running.module.is_instead == trigger.module.is_instead:
            return running is trigger
    return False


def _not_a_table(name: object) -> SqlError:
    said = f"'{name}' is not a table, so only an INSTEAD OF trigger can change its rows."
    return invalid(4405, said)


def _conflict(verb: str, kind: str, rule: st.Constraint, table: str) -> SqlError:
    return SqlError(
        547,
        f'The {verb} statement conflicted with the {kind} constraint "{rule.name}". The conflict '
        f'occurred in table "{table}".',
    )

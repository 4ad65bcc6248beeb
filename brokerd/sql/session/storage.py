"""The two places that rows live: a database's file, and memory.

Table variables and temporary tables are in memory, so that a rollback can leave the first alone.
SQLite reads them from scratch copies, which are brought up to date before each query.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from brokerd.engine.state.catalog import Database
from brokerd.sql.catalog import Stored
from brokerd.sql.compile.expr import collate_clause, key_sql
from brokerd.sql.compile.layouts import positions
from brokerd.sql.errors import SqlError, too_large, unsupported
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.statements import Constraint, Layout
from brokerd.sql.values import casts
from brokerd.sql.values.types import Type
from brokerd.sqlite import refusals
from brokerd.tables import collations
from brokerd.tables.connection import MAX_RESULT, Duplicate, Row, TableConnection, weigh

if TYPE_CHECKING:
    from brokerd.sql.session.session import SqlSession

RowsById = dict[int, Row]  # by row id

_INDEXED = (*st.KEYS, st.INDEX, st.FOREIGN_KEY)


def duplicate(table: str, layout: Layout, key: Constraint, row: Row) -> SqlError:
    shown = ", ".join(
        "<NULL>" if row[n] is None else casts.as_text(row[n], layout.columns[n].type)[:200]
        for n in positions(layout, key.columns)
    )
    rest = f"Cannot insert duplicate key in object '{table}'. The duplicate key value is ({shown})."
    if key.text == st.INDEX:
        return SqlError(2601, f"Violation of unique index '{key.name}'. {rest}", severity=14)
    return SqlError(2627, f"Violation of {key.kind} constraint '{key.name}'. {rest}", severity=14)


async def fill_scratch(
    connection: TableConnection, name: str, width: int, rows: Sequence[Row]
) -> None:
    """Replace a scratch table's rows. Each row starts with its id."""
    connection.scratch[name] = None
    connection.execute(f"CREATE TABLE IF NOT EXISTS {name} ({_columns(width)})")
    connection.execute(f"DELETE FROM {name}")
    await connection.write(_insert(name, width), rows)


def _columns(width: int) -> str:
    return ", ".join(["id INTEGER PRIMARY KEY", *(f"c{n}" for n in range(width))])


def _insert(name: str, width: int) -> str:
    return f"INSERT INTO {name} VALUES (?{', ?' * width})"


class MemoryTable:
    def __init__(self, name: str, layout: Layout, rows: Sequence[Row] = ()) -> None:
        if any(key.only for key in layout.constraints):
            raise unsupported("a unique index with WHERE on a temporary table")
        self.name, self.layout = name, layout
        self.rows: RowsById = dict(enumerate(rows, 1))
        self.counters: dict[int, int] = {}  # its last identity value, under the key 0
        self.version = 0
        self._last_id = len(rows)
        self._size = 0
        self._stale: dict[str, set[int]] = {}  # for each scratch copy, the rows that it lacks
        self._keys: list[tuple[Constraint, list[int], set[Any]]] = [
            (key, positions(layout, key.columns), set())
            for key in layout.constraints
            if key.kind in st.KEYS
        ]

    def __str__(self) -> str:
        return self.name

    async def change(
        self, session: SqlSession, removed: RowsById, added: Sequence[tuple[Any, Row]]
    ) -> None:
        """A row that is added with no id gets one."""
        numbered: RowsById = {}
        for row_id, row in added:
            self._last_id += row_id is None
            numbered[row_id or self._last_id] = row
        for key, places, present in self._keys:
            freed, seen = {self._key(places, row) for row in removed.values()}, set()
            for row in numbered.values():
                value = self._key(places, row)
                if value in seen or (value in present and value not in freed):
                    raise duplicate(self.name, self.layout, key, row)
                seen.add(value)
        weight = sum(map(weigh, numbered.values()))
        if self._size + weight > MAX_RESULT:
            raise too_large(f"The table {self.name}", MAX_RESULT)
        growth = weight - sum(map(weigh, removed.values()))
        self._swap(removed, numbered, growth)
        if self.name.startswith("#"):
            session.tran.undo.append(lambda: self._swap(numbered, removed, -growth))

    async def copy_to(self, connection: TableConnection, name: str) -> None:
        width, stale = len(self.layout.columns), self._stale.get(name)
        if stale is None or connection.scratch.get(name) is not self:
            await fill_scratch(connection, name, width, [(n, *row) for n, row in self.rows.items()])
        elif stale:
            await connection.write(f"DELETE FROM {name} WHERE id = ?", [(n,) for n in stale])
            fresh = [(n, *self.rows[n]) for n in stale if n in self.rows]
            await connection.write(_insert(name, width), fresh)
        connection.scratch[name], self._stale[name] = self, set()

    def _key(self, places: list[int], row: Row) -> tuple[Any, ...]:
        folds = (collations.KEYS.get(self.layout.columns[n].type.collation() or "") for n in places)
        return tuple(
            row[n] if fold is None or row[n] is None else fold(row[n])
            for n, fold in zip(places, folds, strict=True)
        )

    def _swap(self, removed: RowsById, added: RowsById, growth: int) -> None:
        for row_id in removed:
            del self.rows[row_id]
        self.rows.update(added)
        self.version += bool(removed or added)
        self._size += growth
        for _, places, present in self._keys:
            present.difference_update(self._key(places, row) for row in removed.values())
            present.update(self._key(places, row) for row in added.values())
        for name, stale in list(self._stale.items()):
            stale.update(removed, added)
            if len(stale) > len(self.rows):  # a whole new copy is cheaper
                del self._stale[name]


class FileTable:
    def __init__(self, database: Database, stored: Stored) -> None:
        self.database, self.stored, self.layout = database, stored, stored.layout
        self.name = str(stored)
        self._schema, self._table = f"d{database.id}", f"t{stored.id}"
        self.sql = f"{self._schema}.{self._table}"

    async def change(
        self, session: SqlSession, removed: RowsById, added: Sequence[tuple[Any, Row]]
    ) -> None:
        """All old rows are deleted before any is inserted, so keys are checked on the result."""
        connection = await session.connect()
        session.service.table_versions[self.sql] += bool(removed or added)
        if removed:
            await connection.write(f"DELETE FROM {self.sql} WHERE id = ?", [(n,) for n in removed])
        sql, rows = _insert(self.sql, len(self.layout.columns)), [(n, *row) for n, row in added]
        grows = bool(added) and (
            not removed or sum(weigh(row) for _, row in added) > sum(map(weigh, removed.values()))
        )
        before = connection.changes
        try:
            await connection.write(sql, rows, session.tran.need_space if grows else None)
        except Duplicate as error:
            keys = {self._key_index(n): key for n, key in enumerate(self.layout.constraints)}
            key = keys[refusals.violated_index(error)]
            culprit = added[min(connection.changes - before, len(added) - 1)][1]
            raise duplicate(self.name, self.layout, key, culprit) from None

    async def clear(self, session: SqlSession) -> None:
        session.service.table_versions[self.sql] += 1
        await session.connection.execute_slowly(f"DELETE FROM {self.sql}")

    def create(self, connection: TableConnection) -> None:
        connection.execute(f"CREATE TABLE {self.sql} ({_columns(len(self.layout.columns))})")

    def drop(self, connection: TableConnection) -> None:
        connection.execute(f"DROP TABLE {self.sql}")

    def drop_indexes(self, connection: TableConnection, first: int) -> None:
        for number in range(first, len(self.layout.constraints)):
            connection.execute(f"DROP INDEX IF EXISTS {self.sql}_{number}")
            connection.execute(f"DROP INDEX IF EXISTS {self._schema}.{self._key_index(number)}")

    async def index(self, session: SqlSession, first: int = 0) -> None:
        """Build the indexes of the constraints from `first` on."""
        connection, file = session.connection, session.tran.file
        assert file is not None
        if any(rule.kind in _INDEXED for rule in self.layout.constraints[first:]):
            with session.disk.growing(file, connection):
                await self._index(connection, first)

    async def _index(self, connection: TableConnection, first: int) -> None:
        for number, constraint in list(enumerate(self.layout.constraints))[first:]:
            if constraint.kind not in _INDEXED:
                continue
            keys = self._keys(constraint.columns)
            terms = [key + collate_clause(kind) for key, kind in keys]
            name = f"{self._schema}.{self._table}_{number}"
            await connection.execute_slowly(
                f"CREATE INDEX {name} ON {self._table} ({', '.join(terms)})"
            )
            if constraint.kind in st.KEYS:
                # In SQL Server, NULL is a duplicate of NULL. An expression also makes SQLite
                # name the index when it refuses a row.
                terms = [f"ifnull({key}, -1e999){collate_clause(kind)}" for key, kind in keys]
                try:
                    await connection.execute_slowly(
                        f"CREATE UNIQUE INDEX {self._schema}.{self._key_index(number)} "
                        f"ON {self._table} ({', '.join(terms)}){self._where(constraint)}"
                    )
                except Duplicate:
                    said = (
                        f"'{constraint.name}' cannot be created: '{self.name}' has duplicate keys."
                    )
                    raise SqlError(1505, said) from None

    def _key_index(self, number: int) -> str:
        return f"{self._table}_key_{number}"

    def _where(self, key: Constraint) -> str:
        tests = [
            f"c{self.layout.position(name)} {test} {'' if bound is None else bound}"
            for name, test, bound in key.only
        ]
        return f" WHERE {' AND '.join(tests)}" if tests else ""

    def lookup(self, names: Sequence[str]) -> str:
        """A query for the rows with given values in these columns."""
        tests = [
            f"{key}{collate_clause(kind)} = {key_sql('?', kind)}" for key, kind in self._keys(names)
        ]
        return f"SELECT * FROM {self.sql} WHERE {' AND '.join(tests)}"

    def _keys(self, names: Sequence[str]) -> list[tuple[str, Type]]:
        kinds = [(n, self.layout.columns[n].type) for n in positions(self.layout, names)]
        return [(key_sql(f"c{n}", kind), kind) for n, kind in kinds]


Table = MemoryTable | FileTable

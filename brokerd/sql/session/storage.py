"""The two places that rows live: a database's file, and memory.

Table variables and temporary tables are in memory, so that a rollback can leave the first alone.
SQLite reads them from scratch copies, which are brought up to date before each query.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from brokerd.engine.state.entries import Database
from brokerd.engine.state.subscriptions import Occasion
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
from brokerd.tables.connection import Duplicate, TableConnection
from brokerd.tables.rows import MAX_RESULT, Row, weigh

if TYPE_CHECKING:
    from brokerd.sql.session.session import SqlSession

RowsById = dict[int, Row]  # by row id

T = TypeVar("T")
_KeyChange = tuple[set[Any], set[Any]]  # the values that leave a key, and those that come

_PART = 256  # rows
_UNDO_PER_ROW, _UNDO_PER_KEY = 64, 512  # bytes
#: By whether rows were removed, and whether some were added.
_CHANGES = {
    (False, True): Occasion("data", "insert"),
    (True, True): Occasion("data", "update"),
    (True, False): Occasion("data", "delete"),
}
_INDEXED = (*st.KEYS, st.INDEX, st.FOREIGN_KEY)


def in_parts(things: Iterable[T]) -> Iterator[list[T]]:
    """Parts that are quick to go through, so that a session can yield between them."""
    remaining = iter(things)
    while part := list(islice(remaining, _PART)):
        yield part


async def _weight(session: SqlSession, rows: Iterable[Row]) -> int:
    weight = 0
    for number, row in enumerate(rows, 1):
        weight += weigh(row)
        if not number % _PART:
            await session.turns.give_way()
    return weight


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
    connection: TableConnection, name: str, width: int, rows: Iterable[Row]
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
        self.size = 0  # without `rows`, which a trigger shares with its statement
        self.owner: object = None  # the frame that a temporary table ends with
        self._token = object()  # stands for it in a connection, which must not keep its rows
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
        weight = freed_weight = 0
        for row_id, row in added:
            self._last_id += row_id is None
            numbered[row_id or self._last_id] = row
            weight += weigh(row)
            if not len(numbered) % _PART:
                await session.yield_if_due()
        row_ids, removed = removed, {}  # the table's own rows, so that a query's copies can go
        for row_id in row_ids:
            freed_weight += weigh(removed.setdefault(row_id, self.rows[row_id]))
            if not len(removed) % _PART:
                await session.yield_if_due()
        keys = []
        for key in self._keys:
            keys.append(await self._check_key(session, *key, removed, numbered))
        if self.size + weight > MAX_RESULT:
            raise too_large(f"The table {self.name}", MAX_RESULT)
        growth, is_undone = weight - freed_weight, self.name.startswith("#")
        if is_undone:
            session.tran.admit_undo(freed_weight)
        session.memory.grow(weight if is_undone else max(0, growth))
        self._swap(removed, numbered, growth, keys)
        if is_undone:
            back = [(coming, leaving) for leaving, coming in keys]
            size = freed_weight + _UNDO_PER_ROW * len(numbered) + _UNDO_PER_KEY * len(keys)
            session.tran.on_rollback(lambda: self._swap(numbered, removed, -growth, back), size)

    async def _check_key(
        self,
        session: SqlSession,
        key: Constraint,
        places: list[int],
        present: set[Any],
        removed: RowsById,
        added: RowsById,
    ) -> _KeyChange:
        freed, seen = set[Any](), set[Any]()
        for row in removed.values():
            await session.yield_if_due()
            freed.add(self._key(places, row))
        for row in added.values():
            await session.yield_if_due()
            value = self._key(places, row)
            if value in seen or (value in present and value not in freed):
                raise duplicate(self.name, self.layout, key, row)
            seen.add(value)
        return freed, seen

    async def copy_to(self, connection: TableConnection, name: str) -> None:
        width, stale = len(self.layout.columns), self._stale.get(name)
        if stale is None or connection.scratch.get(name) is not self._token:
            await fill_scratch(connection, name, width, ((n, *row) for n, row in self.rows.items()))
        elif stale:
            await connection.write(f"DELETE FROM {name} WHERE id = ?", ((n,) for n in stale))
            fresh = ((n, *self.rows[n]) for n in stale if n in self.rows)
            await connection.write(_insert(name, width), fresh)
        connection.scratch[name], self._stale[name] = self._token, set()

    def _key(self, places: list[int], row: Row) -> tuple[Any, ...]:
        folds = (collations.KEYS.get(self.layout.columns[n].type.collation() or "") for n in places)
        return tuple(
            row[n] if fold is None or row[n] is None else fold(row[n])
            for n, fold in zip(places, folds, strict=True)
        )

    def _swap(
        self, removed: RowsById, added: RowsById, growth: int, keys: list[_KeyChange]
    ) -> None:
        for row_id in removed:
            del self.rows[row_id]
        self.rows.update(added)
        self.version += bool(removed or added)
        self.size += growth
        for (_, _, present), (leaving, coming) in zip(self._keys, keys, strict=True):
            present -= leaving
            present |= coming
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
            await connection.write(f"DELETE FROM {self.sql} WHERE id = ?", ((n,) for n in removed))
        sql, rows = _insert(self.sql, len(self.layout.columns)), ((n, *row) for n, row in added)
        grows = bool(added) and (
            not removed
            or await _weight(session, (row for _, row in added))
            > await _weight(session, removed.values())
        )
        before = connection.changes
        try:
            await connection.write(sql, rows, session.tran.need_space if grows else None)
        except Duplicate as error:
            keys = {self._key_index(n): key for n, key in enumerate(self.layout.constraints)}
            key = keys[refusals.violated_index(error)]
            culprit = added[min(connection.changes - before, len(added) - 1)][1]
            raise duplicate(self.name, self.layout, key, culprit) from None
        if removed or added:
            session.tran.changed.setdefault(self.stored.id, _CHANGES[bool(removed), bool(added)])

    async def clear(self, session: SqlSession) -> None:
        session.service.table_versions[self.sql] += 1
        session.tran.changed.setdefault(self.stored.id, Occasion("data", "truncate"))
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

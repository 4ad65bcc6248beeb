"""Cursors. Each holds the rows that its query had when it was opened."""

from dataclasses import dataclass, field
from typing import Any

from brokerd.sql.errors import SqlError
from brokerd.sql.interpreter.resolver import Resolver
from brokerd.sql.session.frame import Frame, Step
from brokerd.sql.statements import results
from brokerd.sql.syntax import statements as st
from brokerd.sql.values.types import INT
from brokerd.tables.rows import Row

_PER_VARIABLE = 64  # bytes, for the copy of the variables that a cursor keeps


@dataclass
class Cursor:
    query: results.CompiledQuery
    frame: Frame
    variables: dict[str, Any]  # their values when the cursor was declared
    declared: st.DeclareCursor
    versions: dict[str, object] = field(default_factory=dict)  # of the tables, at OPEN
    rows: list[Row] | None = None
    size: int = 0  # of `rows`, in bytes
    position: int = 0  # the first row is 1

    @property
    def is_static(self) -> bool:
        return self.declared.is_static

    def close(self) -> None:
        self.rows, self.size = None, 0


def _holder(frame: Frame, name: str, is_global: bool = False) -> dict[str, Cursor]:
    for cursors in ({} if is_global else frame.cursors, frame.session.cursors):
        if name in cursors:
            return cursors
    raise SqlError(16916, f"A cursor with the name '{name}' does not exist.")


def compile_declare(names: Resolver, statement: st.DeclareCursor) -> Step:
    query, name = (
        results.CompiledQuery(names, statement.query.query, statement.query.prefix),
        statement.name,
    )

    async def step(frame: Frame) -> None:
        is_local = statement.is_local or frame.session.in_function
        cursors = frame.cursors if is_local else frame.session.cursors
        if name in cursors and not name.startswith("@"):
            raise SqlError(16915, f"A cursor with the name '{name}' already exists.")
        frame.session.memory.grow(_PER_VARIABLE * len(frame.variables))
        cursors[name] = Cursor(query, frame, dict(frame.variables), statement)

    return step


async def alias(frame: Frame, statement: st.AliasCursor) -> None:
    frame.cursors[statement.variable] = _holder(frame, statement.name)[statement.name]


def compile_use(names: Resolver, statement: st.UseCursor) -> Step:
    verb, name = statement.verb, statement.name
    distance = names.optional(statement.distance, INT)

    async def step(frame: Frame) -> None:
        holder = _holder(frame, name, statement.is_global)
        cursor = holder[name]
        if verb == "DEALLOCATE":
            del holder[name]
            frame.session.row_count = 0
        elif verb == "OPEN":
            await _open(cursor)
            frame.session.cursor_rows = len(cursor.rows or ())
        elif cursor.rows is None:
            frame.session.fetch_status = -1
            raise SqlError(16917, "Cursor is not open.")
        elif verb == "CLOSE":
            cursor.close()
            frame.session.row_count = frame.session.cursor_rows = 0
        else:
            count = (distance and await distance(frame)) or 0
            await _fetch(frame, statement, cursor, cursor.rows, count)

    return step


async def _open(cursor: Cursor) -> None:
    if cursor.rows is not None:
        raise SqlError(16905, "The cursor is already open.")
    home = cursor.frame
    present, home.variables = home.variables, cursor.variables
    memory = home.session.memory
    working = memory.working
    try:
        cursor.rows = await cursor.query.rows(home, obeys_rowcount=not cursor.declared.is_dynamic)
        cursor.position = 0
        cursor.size, memory.working = memory.working - working, working
        cursor.versions = {} if cursor.is_static else cursor.query.versions(home)
    finally:
        home.variables = present


def _notice_changes(frame: Frame, name: str, cursor: Cursor) -> None:
    for table, version in cursor.query.versions(cursor.frame).items():
        if version != cursor.versions[table]:
            frame.session.notice(
                f"The cursor {name} does not see what has changed in '{table}' since OPEN. If that "
                "is meant, declare it STATIC."
            )


async def _fetch(
    frame: Frame, fetch: st.UseCursor, cursor: Cursor, rows: list[Row], count: int
) -> None:
    session, columns, end = frame.session, cursor.query.columns, len(rows) + 1
    if fetch.verb == "NEXT":
        position = cursor.position + 1
    elif cursor.declared.scrolls:
        position = {
            "PRIOR": cursor.position - 1,
            "FIRST": 1,
            "LAST": end - 1,
            "ABSOLUTE": count if count >= 0 else end + count,
            "RELATIVE": cursor.position + count,
        }[fetch.verb]
    else:
        raise SqlError(16911, f"FETCH {fetch.verb} cannot be used with a forward-only cursor.")
    session.fetch_status = -1
    if fetch.into and len(fetch.into) != len(columns):
        raise SqlError(16924, "The number of variables in INTO must match that of the columns.")
    if cursor.versions:
        _notice_changes(frame, fetch.name, cursor)
    cursor.position = max(0, min(position, end))
    found = rows[cursor.position - 1 : cursor.position] if cursor.position else []
    if not fetch.into:
        await results.send(frame, columns, found, cursor.query.traits)
    elif found:
        for variable, (_, kind), value in zip(fetch.into, columns, found[0], strict=True):
            await frame.assign_any(variable, value, kind)
    session.fetch_status, session.row_count = len(found) - 1, len(found)

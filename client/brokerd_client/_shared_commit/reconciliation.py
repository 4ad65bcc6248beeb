"""A broker's care of the marker tables that it meets: settling orphans, and deleting markers."""

import logging
import math
import time
from dataclasses import dataclass, field
from typing import Any, Protocol
from uuid import UUID
from weakref import WeakKeyDictionary

from brokerd_client._shared_commit import markers
from brokerd_client._shared_commit.adapters import Sql
from brokerd_client._shared_commit.adapters.base import sqlstate
from brokerd_client._shared_commit.dialects import (
    COMMITTED,
    NO_PRIVILEGE,
    ROLLED_BACK,
    TABLE,
    Location,
    dialect_of,
)
from brokerd_client._shared_commit.markers import Table
from brokerd_client._transport.steps import Steps
from brokerd_protocol.errors import SharingError
from brokerd_protocol.framing import Frame

log = logging.getLogger("brokerd_client")

_TIDY_AFTER_COMMITS, _TIDY_AFTER_SECONDS = 32, 0.5

Origin = tuple[str, tuple[str, ...]]  # the place and the server that took a marker


class Asker(Protocol):
    @property
    def _limits(self) -> Frame: ...

    def _look(self, op: dict[str, Any]) -> Steps[Any]: ...


@dataclass(slots=True)
class Upkeep:
    """What a broker remembers of one marker table."""

    table: Table
    daemon: bytes = b""  # the id of the daemon, which its markers carry
    tidied_at: float = -math.inf
    commits: int = 0
    warnings: set[str] = field(default_factory=set)

    @property
    def is_due(self) -> bool:
        is_old = time.monotonic() - self.tidied_at > _TIDY_AFTER_SECONDS
        return is_old or self.commits >= _TIDY_AFTER_COMMITS or not self.daemon

    def make_due(self) -> None:
        self.tidied_at = -math.inf

    def warn_once(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.add(warning)
            log.warning("%s", warning)


class Housekeeping:
    def __init__(self) -> None:
        self._tables: dict[str | bytes, Upkeep] = {}  # by place, or without one by identity
        self._last_used: WeakKeyDictionary[object, Upkeep] = WeakKeyDictionary()

    def attend(self, broker: Asker, sql: Sql) -> Steps[Upkeep]:
        """Before a transaction: find the connection's table, and tidy it if that is due."""
        # Asking SQLite again is cheap, and its markers do not say where they went.
        can_remember = sql.dialect == "postgresql"
        last = self._last_used.get(sql.key) if can_remember else None
        if last is not None and not last.is_due:
            return last
        if last is not None:  # the other connections need not do it too
            last.commits, last.tidied_at = 0, time.monotonic()
        self.forget(sql)
        upkeep = self._note((yield from markers.find_or_create(sql)))
        if upkeep is last or upkeep.is_due:
            yield from _tidy(broker, sql, upkeep)
        if last is not None and last is not upkeep:
            yield from self._tidy_elsewhere(broker, sql, last)
        if can_remember:
            self._last_used[sql.key] = upkeep
        return upkeep

    def follow(self, sql: Sql, expected: Upkeep, location: Location) -> Steps[Upkeep | None]:
        """Within a transaction: the table that took its marker. None if that has no identity."""
        upkeep = self._tables.get(location.place or "")
        if upkeep is not None:
            upkeep.table = Table(upkeep.table.identity, location)
        else:
            rows = yield from sql.run(dialect_of(sql).locate(location.name))
            if (table := markers.read_table(sql, rows)) is None:
                return None
            upkeep = self._note(table)
        upkeep.daemon = upkeep.daemon or expected.daemon
        self._last_used[sql.key] = upkeep
        return upkeep

    def forget(self, sql: Sql) -> None:
        if sql.key is not None:
            self._last_used.pop(sql.key, None)

    def _note(self, table: Table) -> Upkeep:
        upkeep = self._tables.setdefault(table.location.place or table.identity, Upkeep(table))
        upkeep.table = table
        return upkeep

    def _tidy_elsewhere(self, broker: Asker, sql: Sql, upkeep: Upkeep) -> Steps[None]:
        """A table that the connection has used under another search_path."""
        try:
            table = yield from markers.find(sql, upkeep.table.location.name)
        except Exception:  # it was dropped, or is another role's
            return
        if table is not None:
            yield from _tidy(broker, sql, self._note(table))


def settle_database(broker: Asker, sql: Sql, moved: bool) -> Steps[dict[bytes, bool]]:
    """Settle the orphans of every marker table in the database, and create none."""
    copies: dict[bytes, list[Table]] = {}
    for name in (yield from dialect_of(sql).list_tables(sql)):
        try:
            table = yield from markers.find(sql, name)
        except Exception as error:
            problem = f"The table {name} cannot be read: {error}"
            if moved or sqlstate(error) != NO_PRIVILEGE:  # it may hold the marker that we miss
                raise SharingError(problem) from error
            log.warning("%s", problem)
            continue
        if table is not None:
            copies.setdefault(table.identity, []).append(table)
    settled: dict[bytes, bool] = {}
    for tables in copies.values():
        upkeep = Upkeep(tables[0])
        doubt = yield from _ask(broker, upkeep.table)
        settled |= yield from _settle_orphans(broker, sql, upkeep, tables, doubt, moved)
    return settled


def decide(sql: Sql, table: Table, marker: bytes, daemon: bytes) -> Steps[bool | None]:
    """The outcome of our own marker, which `table` took. The connection may lead elsewhere now."""
    try:
        present = yield from markers.find(sql, table.location.name)
    except Exception:
        return None
    if present is None or present.identity != table.identity:
        return (yield from markers.look_up(sql, table, marker))
    place = table.location.place
    if _may_veto(present, None if place is None else (place, table.location.server)):
        return (yield from markers.veto(sql, present, marker, daemon))
    return (yield from markers.look_up(sql, present, marker))


def has_places(broker: Asker) -> bool:
    return "places" in broker._limits.get("features", ())


def _tidy(broker: Asker, sql: Sql, upkeep: Upkeep) -> Steps[None]:
    """Settle the table's orphans, and delete the markers of what the daemon has settled."""
    upkeep.commits, upkeep.tidied_at = 0, time.monotonic()
    table, daemon = upkeep.table, upkeep.daemon
    # Markers are read first. One that the daemon then does not list has been settled for good.
    listed = (yield from markers.list_markers(sql, table, daemon)) if daemon else set()
    doubt = yield from _ask(broker, table)
    upkeep.daemon = doubt["daemon"]
    spent = set((yield from _settle_orphans(broker, sql, upkeep, [table], doubt, moved=False)))
    if doubt["daemon"] == daemon:
        spent |= listed - set(doubt["prepared"])
    if not spent:
        return
    try:
        yield from markers.delete(sql, table, spent)
    except Exception as error:  # or else another client is at it, or the next one will be
        if sqlstate(error) == NO_PRIVILEGE:
            upkeep.warn_once(
                f"Spent markers cannot be deleted, so {TABLE} grows with every shared commit. "
                f"GRANT DELETE ON {table.location.name} to this SQL user."
            )


def _ask(broker: Asker, table: Table) -> Steps[Frame]:
    op: dict[str, Any] = {"op": "in_doubt", "table": table.identity}
    if table.location.place is not None and has_places(broker):
        op["place"] = table.location.place
    return broker._look(op)


def _settle_orphans(
    broker: Asker, sql: Sql, upkeep: Upkeep, tables: list[Table], doubt: Frame, moved: bool
) -> Steps[dict[bytes, bool]]:
    """`tables` have one identity, so all but one at most are copies."""
    origins = {one: (place, tuple(server or ())) for one, place, server in doubt.get("origins", ())}
    settled = {}
    for marker in doubt["orphans"]:
        origin = None if moved else origins.get(marker)
        deciders = [table for table in tables if _may_veto(table, origin)]
        outcome = yield from _decide_orphan(sql, tables, deciders, marker, doubt["daemon"])
        if outcome is not None:
            op = {"op": "settle", "marker": marker, "table": tables[0].identity, "commit": outcome}
            settled[marker] = outcome = yield from broker._look(op)
            ending = COMMITTED if outcome else ROLLED_BACK
            log.warning("Settled a transaction in doubt: it %s.", ending)
        elif not deciders:
            upkeep.warn_once(
                f"Transaction {UUID(bytes=marker)} stays in doubt: this database lacks its marker, "
                "but is a copy of the one that took it. Settle it from the original. If this "
                "database has replaced the original, run `brokerd resolve` on it with --moved."
            )
    return settled


def _decide_orphan(
    sql: Sql, tables: list[Table], deciders: list[Table], marker: bytes, daemon: bytes
) -> Steps[bool | None]:
    found = set()
    for table in tables:
        found.add((yield from markers.look_up(sql, table, marker)))
    if True in found or (False in found and not deciders):
        return True in found
    vetoed = set()
    for table in deciders:
        vetoed.add((yield from markers.veto(sql, table, marker, daemon)))
    return True if True in vetoed else False if vetoed == {False} else None


def _may_veto(table: Table, origin: Origin | None) -> bool:
    return origin is None or table.location.is_same_as(*origin)

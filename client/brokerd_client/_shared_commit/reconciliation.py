"""Reconciles marker tables with the daemon: settles orphans, and deletes spent markers."""

import logging
import math
import time
from dataclasses import dataclass, field
from uuid import UUID
from weakref import WeakKeyDictionary

from brokerd_client._core.client import Client
from brokerd_client._shared_commit import dialects, markers
from brokerd_client._shared_commit.adapters import Adapter
from brokerd_client._shared_commit.adapters.base import sqlstate
from brokerd_client._shared_commit.dialects import NO_PRIVILEGE, TABLE, Location, dialect_of
from brokerd_client._shared_commit.markers import Table
from brokerd_client._transport.connection import ConnectionPool
from brokerd_client._transport.steps import Steps
from brokerd_protocol.errors import SharingError
from brokerd_protocol.framing import Frame

log = logging.getLogger("brokerd_client")

_RECONCILE_AFTER_COMMITS, _RECONCILE_AFTER_SECONDS = 32, 0.5

_IS_COPY = (
    "this database is a copy of the one that took the marker. Settle it from the original. If "
    "this database has replaced the original, run `brokerd resolve` on it with --moved."
)
_IS_RESTORED = (
    "the daemon was restored from a backup, and the marker may have been deleted since. Check its "
    "rows, then run `brokerd resolve ID --commit` or `--rollback`."
)

Origin = tuple[str, tuple[str, ...]]  # the place and the server that took a marker


@dataclass(slots=True)
class KnownTable:
    """What a broker remembers of one marker table."""

    table: Table
    daemon: bytes = b""  # the id of the daemon, which its markers carry
    reconciled_at: float = -math.inf
    commits: int = 0
    warnings: set[str] = field(default_factory=set)

    @property
    def is_due(self) -> bool:
        is_old = time.monotonic() - self.reconciled_at > _RECONCILE_AFTER_SECONDS
        return is_old or self.commits >= _RECONCILE_AFTER_COMMITS or not self.daemon

    def make_due(self) -> None:
        self.reconciled_at = -math.inf

    def warn_once(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.add(warning)
            log.warning("%s", warning)


class SharingClient(Client):
    """A client that also remembers the marker tables that it has met."""

    def __init__(self, pool: ConnectionPool) -> None:
        super().__init__(pool)
        self._tables: dict[str | bytes, KnownTable] = {}  # by place, or without one by identity
        self._last_used: WeakKeyDictionary[object, KnownTable] = WeakKeyDictionary()

    @property
    def has_places(self) -> bool:
        return "places" in self.pool.limits.get("features", ())

    def open_table(self, sql: Adapter) -> Steps[KnownTable]:
        """Before a transaction: find the connection's table, and reconcile it if that is due."""
        # Asking SQLite again is cheap, and its markers do not say where they went.
        can_remember = sql.dialect == "postgresql"
        last = self._last_used.get(sql.key) if can_remember else None
        if last is not None and not last.is_due:
            return last
        if last is not None:  # the other connections need not do it too
            last.commits, last.reconciled_at = 0, time.monotonic()
        self.forget_table(sql)
        known = self._remember((yield from markers.find_or_create(sql)))
        if known is last or known.is_due:
            yield from self._reconcile(sql, known)
        if last is not None and last is not known:
            yield from self._reconcile_elsewhere(sql, last)
        if can_remember:
            self._last_used[sql.key] = known
        return known

    def follow_marker(
        self, sql: Adapter, expected: KnownTable, location: Location
    ) -> Steps[KnownTable | None]:
        """Find the table that took the open transaction's marker. None if it has no identity."""
        known = self._tables.get(location.place or "")
        if known is not None:
            known.table = Table(known.table.identity, location)
        else:
            rows = yield from sql.run(dialect_of(sql).locate(location.name))
            if (table := markers.read_table(sql, rows)) is None:
                return None
            known = self._remember(table)
        known.daemon = known.daemon or expected.daemon
        self._last_used[sql.key] = known
        return known

    def forget_table(self, sql: Adapter) -> None:
        if sql.key is not None:
            self._last_used.pop(sql.key, None)

    def settle_database(self, sql: Adapter, moved: bool) -> Steps[dict[bytes, bool]]:
        """Settle the orphans of every marker table in the database, and create none."""
        copies: dict[bytes, list[Table]] = {}
        for name in (yield from dialect_of(sql).list_tables(sql)):
            try:
                table = yield from markers.find(sql, name)
            except sql.errors as error:
                problem = f"The table {name} cannot be read: {error}"
                if moved or sqlstate(error) != NO_PRIVILEGE:  # it may hold the marker that we miss
                    raise SharingError(problem) from error
                log.warning("%s", problem)
                continue
            if table is not None:
                copies.setdefault(table.identity, []).append(table)
        settled: dict[bytes, bool] = {}
        for tables in copies.values():
            known = KnownTable(tables[0])
            doubt = yield from self._ask_in_doubt(known.table)
            settled |= yield from self._settle_orphans(sql, known, tables, doubt, moved)
        return settled

    def _remember(self, table: Table) -> KnownTable:
        known = self._tables.setdefault(table.location.place or table.identity, KnownTable(table))
        known.table = table
        return known

    def _reconcile_elsewhere(self, sql: Adapter, known: KnownTable) -> Steps[None]:
        """Reconcile a table that the connection has used under another search_path."""
        try:
            table = yield from markers.find(sql, known.table.location.name)
        except sql.errors:  # it was dropped, or is another role's
            return
        if table is not None:
            yield from self._reconcile(sql, self._remember(table))

    def _reconcile(self, sql: Adapter, known: KnownTable) -> Steps[None]:
        """Settle the table's orphans, and delete the markers of what the daemon has settled."""
        known.commits, known.reconciled_at = 0, time.monotonic()
        table, daemon = known.table, known.daemon
        # Markers are read first. One that the daemon then does not list has been settled for good.
        listed = (yield from markers.list_markers(sql, table, daemon)) if daemon else set()
        doubt = yield from self._ask_in_doubt(table)
        known.daemon = doubt["daemon"]
        spent = set((yield from self._settle_orphans(sql, known, [table], doubt, moved=False)))
        if doubt["daemon"] == daemon:
            spent |= listed - set(doubt["prepared"])
        if not spent:
            return
        try:
            yield from markers.delete(sql, table, spent)
        except sql.errors as error:  # the next reconciliation tries again
            if sqlstate(error) == NO_PRIVILEGE:
                known.warn_once(
                    f"Spent markers cannot be deleted, so {TABLE} grows with every shared commit. "
                    f"GRANT DELETE ON {table.location.name} to this SQL user."
                )

    def _ask_in_doubt(self, table: Table) -> Steps[Frame]:
        op: Frame = {"op": "in_doubt", "table": table.identity}
        if table.location.place is not None and self.has_places:
            op["place"] = table.location.place
        return self.ask(op)

    def _settle_orphans(
        self, sql: Adapter, known: KnownTable, tables: list[Table], doubt: Frame, moved: bool
    ) -> Steps[dict[bytes, bool]]:
        """`tables` have one identity, so all but one at most are copies."""
        origins = {id: (at, tuple(server or ())) for id, at, server in doubt.get("origins", ())}
        settled = {}
        for marker in doubt["orphans"]:
            origin = origins.get(marker)
            is_restored = origin is not None and origin[0].startswith(dialects.RESTORED)
            deciders = [] if is_restored else [t for t in tables if moved or _may_veto(t, origin)]
            outcome = yield from _decide_orphan(sql, tables, deciders, marker, doubt["daemon"])
            if outcome is not None:
                op = {"op": "settle", "marker": marker, "table": tables[0].identity}
                settled[marker] = outcome = yield from self.ask(op | {"commit": outcome})
                ending = dialects.COMMITTED if outcome else dialects.ROLLED_BACK
                log.warning("Settled a transaction in doubt: it %s.", ending)
            elif not deciders:
                why = _IS_RESTORED if is_restored else _IS_COPY
                known.warn_once(f"Transaction {UUID(bytes=marker)} has no marker here, but {why}")
        return settled


def decide(sql: Adapter, table: Table, marker: bytes, daemon: bytes) -> Steps[bool | None]:
    """The outcome of our own marker, which `table` took. The connection may lead elsewhere now."""
    try:
        present = yield from markers.find(sql, table.location.name)
    except sql.errors:
        return None
    if present is None or present.identity != table.identity:
        return (yield from markers.look_up(sql, table, marker))
    place = table.location.place
    if _may_veto(present, None if place is None else (place, table.location.server)):
        return (yield from markers.veto(sql, present, marker, daemon))
    return (yield from markers.look_up(sql, present, marker))


def _decide_orphan(
    sql: Adapter, tables: list[Table], deciders: list[Table], marker: bytes, daemon: bytes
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

"""Pages of committed rows for views and peeks. These run off the event loop.

Each call reads one snapshot and a bounded number of rows, so no view delays a checkpoint for long.
A page comes with the position to go on from, or None at the end.
"""

import sqlite3
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from typing import TypeVar

from brokerd.engine.state import records
from brokerd.engine.state.entities import (
    FLIGHT,
    INBOX,
    OUTBOX,
    RETAINED,
    DeadLetter,
    Endpoint,
    Group,
    Run,
)
from brokerd.engine.state.rows import Member
from brokerd.store import codec
from brokerd.store.reader import RowReader, listed

T = TypeVar("T")

#: An endpoint, its group, one of its runs, and the id of that run's first remaining message.
Stored = tuple[Endpoint, Group, Run, int]
_Runs = Generator[Stored, None, None]

_MOST_SCANNED = 50_000
_PAGE_SIZE = 4 * 1024 * 1024
_PEEK_SIZE = 64 * 1024 * 1024
_RUNS = (
    f"SELECT {codec.RUN_COLUMNS}, {codec.MEMBER_COLUMNS}, r.box FROM runs r "
    "CROSS JOIN endpoints e ON e.number = r.endpoint CROSS JOIN groups g ON g.id = e.group_id"
)
COUNTED = {
    "runs": "SELECT count(*) FROM runs WHERE last > ? AND last <= ?",
    "failing": "SELECT count(*) FROM endpoints WHERE failures IS NOT NULL AND number > ? "
    "AND number <= ?",
    "letters": "SELECT count(*) FROM dead_letters WHERE key > ? AND key <= ?",
}
_RUN_WIDTH = codec.RUN_COLUMNS.count(",") + 1


class Scanner:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db, self._rows = db, RowReader(db)

    def in_snapshot(self, scan: Callable[["Scanner"], T]) -> T:
        self.db.execute("BEGIN")
        try:
            return scan(self)
        finally:
            self.db.execute("ROLLBACK")

    def endpoint_page(
        self, service_ids: Collection[int], equal: dict[str, object], after: int, limit: int
    ) -> tuple[list[Member], int | None]:
        """`equal` maps column names, which must be ours and never a user's, to values."""
        reach = self._rows.key_after("endpoints", "number", after, _MOST_SCANNED)
        conditions = "".join(f" AND +e.{column} = ?" for column in equal)
        page = self._rows.members(
            f"e.number > ? AND e.number <= ? AND +e.service_id IN ({listed(service_ids)})"
            f"{conditions} ORDER BY e.number LIMIT ?",
            after,
            reach or 2**62,
            *equal.values(),
            limit,
        )
        return page, page[-1][0].number if len(page) == limit else reach

    def failing_page(self, after: int, limit: int) -> tuple[list[Stored], int | None]:
        where = "e.failures IS NOT NULL AND e.number > ? ORDER BY e.number LIMIT ?"
        members = self._rows.members(where, after, limit)
        page: list[Stored] = []
        size = 0
        for endpoint, group in members:
            runs, _ = self._rows.runs(endpoint.number, INBOX, endpoint.inbox.head)
            page.append((endpoint, group, runs[0], endpoint.inbox.head))
            size += runs[0].size
            if size > _PAGE_SIZE or len(page) == limit:
                return page, endpoint.number
        return page, None

    def group_page(self, after: bytes, limit: int) -> tuple[list[Group], bytes | None]:
        query = f"SELECT {codec.columns(codec.GROUP)} FROM groups WHERE id > ? ORDER BY id LIMIT ?"
        page = list(map(codec.read_group, self.db.execute(query, (after, limit))))
        return page, page[-1].id if len(page) == limit else None

    def outbox_page(self, after: int, limit: int) -> tuple[list[Stored], int | None]:
        reach = self._rows.key_after("runs", "last", after, _MOST_SCANNED)
        where = "r.last > ? AND r.last <= ? AND r.box IN (?, ?) ORDER BY r.last"
        page, is_full = _fill(self._stored(where, after, reach or 2**62, OUTBOX, FLIGHT), limit)
        return page, page[-1][2].last if is_full else reach

    def waiting_page(
        self,
        service_ids: Collection[int],
        boxes: Collection[int],
        group: Collection[bytes | str],
        after: int,
        limit: int,
    ) -> tuple[list[Stored], int | None]:
        """Runs by id. `group` has the spellings of their own, or of the one that they will join."""
        reach = self._rows.key_after("runs", "last", after, _MOST_SCANNED)
        of_group = " OR ".join(["? IN (+g.id, g.name, e.target_group)"] * len(group)) or "true"
        where = (
            f"r.last > ? AND r.last <= ? AND r.box IN ({listed(boxes)}) "
            f"AND +e.service_id IN ({listed(service_ids)}) AND ({of_group}) ORDER BY r.last"
        )
        page, is_full = _fill(self._stored(where, after, reach or 2**62, *group), limit)
        return page, page[-1][2].last if is_full else reach

    def count(self, rows: str, after: int, through: int | None) -> int:
        """How many of the `COUNTED` rows have their keys in a range."""
        return int(self.db.execute(COUNTED[rows], (after, through or 2**62)).fetchall()[0][0])

    def dead_letter_page(self, after: int, limit: int) -> tuple[list[DeadLetter], int | None]:
        page, is_cut = self._rows.dead_letters(after, limit, _PAGE_SIZE)
        return page, page[-1].id if is_cut else None

    def newest_dead_letters(self, limit: int) -> list[DeadLetter]:
        query = "SELECT value FROM dead_letters ORDER BY expires_at DESC LIMIT ?"
        rows = self.db.execute(query, (limit,))
        return [codec.read_record(records.DEAD_LETTERS, row[0])._replace(body=b"") for row in rows]

    def peek(self, service_ids: Collection[int], top: int, handle: bytes | None) -> list[Stored]:
        """Waiting messages, group by group as they would be received, then retained ones."""
        if handle is None:
            return _fill(self._queue_contents(service_ids, top), top, _PEEK_SIZE)[0]
        where = (
            "r.endpoint = (SELECT number FROM endpoints WHERE handle = ? AND rank > 0 AND "
            f"service_id IN ({listed(service_ids)})) AND r.box = ? ORDER BY r.last"
        )
        return _fill(self._stored(where, handle, INBOX), top, _PEEK_SIZE)[0]

    def contents(
        self, service_ids: Collection[int], top: int, size: int
    ) -> tuple[list[Stored], bool]:
        """As `peek`, and whether a limit cut it short."""
        return _fill(self._queue_contents(service_ids, top), top, size)

    def _queue_contents(self, service_ids: Collection[int], top: int) -> _Runs:
        query = (
            "SELECT rank, id FROM groups WHERE service_id = ? AND hidden = ? AND rank > 0 "
            "ORDER BY rank LIMIT ?"
        )
        ready = [
            row
            for service_id in service_ids
            for hidden in (0, 1)
            for row in self.db.execute(query, (service_id, hidden, top))
        ]
        for _, group_id in sorted(ready):
            members = [endpoint for endpoint, _ in self._rows.ready_members(group_id, 1, top)]
            yield from self._in_receiving_order(members, top)
        query = (
            f"SELECT number FROM endpoints WHERE service_id IN ({listed(service_ids)}) "
            "AND retained_count > 0 LIMIT ?"
        )
        for (number,) in self.db.execute(query, (top,)).fetchall():
            where = "r.endpoint = ? AND r.box = ? ORDER BY r.last"
            yield from self._stored(where, number, RETAINED)

    def _in_receiving_order(self, members: list[Endpoint], top: int) -> Iterator[Stored]:
        query = "SELECT last FROM runs WHERE endpoint = ? AND box = ? ORDER BY last LIMIT ?"
        order = [
            (-endpoint.priority, last if endpoint.interleaves else endpoint.inbox.head, last)
            for endpoint in members
            for (last,) in self.db.execute(query, (endpoint.number, INBOX, top))
        ]
        for *_, last in sorted(order):
            yield from self._stored("r.last = ?", last)

    def _stored(self, where: str, *parameters: object) -> _Runs:
        with closing(self.db.execute(f"{_RUNS} WHERE {where}", parameters)) as rows:
            for row in rows:
                run = codec.read_run(row[:_RUN_WIDTH])
                endpoint, group = codec.read_member(row[_RUN_WIDTH:-1])
                run.box = box = endpoint.box(row[-1])
                yield endpoint, group, run, max(run.first, box.head)


def _fill(runs: _Runs, limit: int, room: int = _PAGE_SIZE) -> tuple[list[Stored], bool]:
    """Runs from a generator until there are `limit` messages or enough bytes."""
    page, size = [], 0
    with closing(runs):
        for stored in runs:
            page.append(stored)
            limit -= stored[2].last - stored[3] + 1
            size += stored[2].size
            if limit <= 0 or size > room:
                return page, True
    return page, False

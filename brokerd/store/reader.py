"""Indexed look-ups of committed rows, each small enough to run on the event loop."""

import sqlite3
from collections.abc import Collection
from contextlib import closing

from brokerd.engine.state.changes import Record, RecordKey
from brokerd.engine.state.entities import INBOX, DeadLetter, Group, Run, rank, weigh_headers
from brokerd.engine.state.entries import Entry
from brokerd.engine.state.records import DEAD_LETTERS
from brokerd.engine.state.rows import Member
from brokerd.store import codec

MEMBERS = f"SELECT {codec.MEMBER_COLUMNS} FROM endpoints e CROSS JOIN groups g ON g.id = e.group_id"

_RUN_PAGE_SIZE = 128 * 1024
_SMALL_RUN = 8 * 1024
_MOST_SCANNED = 5000
_ID_BITS = rank(10, 0) - 1


def listed(numbers: Collection[int]) -> str:
    return ", ".join(str(int(number)) for number in numbers)


class RowReader:
    """Implements the engine's `Rows`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def close(self) -> None:
        self.db.close()

    def entries(self) -> list[Entry]:
        rows = self.db.execute("SELECT kind, fields FROM entries ORDER BY id")
        return [codec.read_entry(*row) for row in rows]

    def highest_handle(self) -> bytes:
        return self.db.execute("SELECT max(handle) FROM endpoints").fetchall()[0][0] or b""

    def endpoints(self, handles: Collection[bytes]) -> list[Member]:
        return self.members(f"e.handle IN ({', '.join('?' * len(handles))})", *handles)

    def group(self, group_id: bytes) -> Group | None:
        query = f"SELECT {codec.columns(codec.GROUP)} FROM groups WHERE id = ?"
        rows = self.db.execute(query, (group_id,)).fetchall()
        return codec.read_group(rows[0]) if rows else None

    def ready_groups(self, service_id: int, from_rank: int, limit: int) -> list[Member]:
        # A join on the rank would have SQLite seek to `rank > 0` in both tables, and then scan.
        query = (
            f"SELECT {codec.MEMBER_COLUMNS} FROM groups g "
            "CROSS JOIN endpoints e ON e.number = (SELECT number FROM endpoints "
            "WHERE group_id = g.id AND rank > 0 ORDER BY rank LIMIT 1) "
            "WHERE g.service_id = ? AND g.hidden = 0 AND g.rank >= ? AND g.rank > 0 "
            "ORDER BY g.rank LIMIT ?"
        )
        return list(map(codec.read_member, self.db.execute(query, (service_id, from_rank, limit))))

    def ready_members(self, group_id: bytes, from_rank: int, limit: int) -> list[Member]:
        where = "e.group_id = ? AND e.rank >= ? AND e.rank > 0 ORDER BY e.rank LIMIT ?"
        return self.members(where, group_id, from_rank, limit)

    def due_endpoints(self, from_due_key: int, limit: int) -> list[Member]:
        due_at, number = divmod(from_due_key, 1 << 64)
        # Two seeks, as a million dialogs may fall due in the same millisecond.
        same = "e.due_at = ? AND e.number >= ? AND e.due_at > 0 ORDER BY e.number LIMIT ?"
        later = "e.due_at > ? AND e.due_at > 0 ORDER BY e.due_at, e.number LIMIT ?"
        page = self.members(same, due_at, number, limit)
        return page + self.members(later, due_at, limit - len(page))

    def waiting_endpoints(self, destination_id: int, from_place: int, limit: int) -> list[Member]:
        where = (
            "e.lane_id = ? AND e.lane_place >= ? AND e.lane_id > 0 ORDER BY e.lane_place LIMIT ?"
        )
        return self.members(where, destination_id, from_place, limit)

    def channel_runs(self, channel_id: int, from_id: int, limit: int) -> list[tuple[int, bytes]]:
        query = (
            "SELECT r.last, e.handle FROM runs r CROSS JOIN endpoints e ON e.number = r.endpoint "
            "WHERE r.channel_id = ? AND r.last >= ? AND r.channel_id > 0 ORDER BY r.last LIMIT ?"
        )
        return self.db.execute(query, (channel_id, from_id, limit)).fetchall()

    def service_endpoints(
        self, service_ids: Collection[int], after: int, up_to: int, limit: int
    ) -> tuple[list[Member], int]:
        reach = min(up_to, self.key_after("endpoints", "number", after, _MOST_SCANNED) or up_to)
        page = self.members(
            f"e.number > ? AND e.number <= ? AND +e.service_id IN ({listed(service_ids)}) "
            "ORDER BY e.number LIMIT ?",
            after,
            reach,
            limit,
        )
        return page, page[-1][0].number if len(page) == limit else reach

    def service_groups(self, service_id: int, limit: int) -> list[bytes]:
        query = "SELECT id FROM groups WHERE service_id = ? AND has_state LIMIT ?"
        return [row[0] for row in self.db.execute(query, (service_id, limit))]

    def runs(self, endpoint_number: int, box: int, from_id: int) -> tuple[list[Run], bool]:
        query = (
            f"SELECT {codec.RUN_COLUMNS} FROM runs r "
            "WHERE endpoint = ? AND box = ? AND last >= ? ORDER BY last"
        )
        page, size = [], 0
        with closing(self.db.execute(query, (endpoint_number, box, from_id))) as rows:
            for row in rows:
                page.append(run := codec.read_run(row))
                size += run.size
                if size >= _RUN_PAGE_SIZE:
                    return page, True
        return page, False

    def small_runs(self, ids: Collection[int]) -> list[Run]:
        query = (
            f"SELECT {codec.RUN_COLUMNS} FROM runs r "
            f"WHERE last IN ({', '.join('?' * len(ids))}) AND size <= {_SMALL_RUN}"
        )
        return list(map(codec.read_run, self.db.execute(query, tuple(ids))))

    def owner_of_message(self, message_id: int) -> bytes | None:
        query = (
            "SELECT handle FROM endpoints WHERE number = (SELECT iif(box = ?, endpoint, NULL) "
            "FROM runs WHERE last >= ? ORDER BY last LIMIT 1)"
        )
        rows = self.db.execute(query, (INBOX, message_id)).fetchall()
        return rows[0][0] if rows else None

    def oldest_arrival(self, service_id: int) -> int | None:
        """When the oldest message that heads a group arrived. It seeks once for each priority."""
        query = (  # SQLite seeks to the first bound, and needs the second to use the index
            "SELECT rank FROM groups WHERE service_id = ? AND hidden = ? AND rank > ? "
            "AND rank > 0 ORDER BY rank LIMIT 1"
        )
        heads = []
        for hidden in (0, 1):
            after = 0
            while rows := self.db.execute(query, (service_id, hidden, after)).fetchall():
                heads.append(rows[0][0] & _ID_BITS)
                after = rows[0][0] | _ID_BITS
        query = "SELECT time FROM runs WHERE last >= ? ORDER BY last LIMIT 1"
        rows = self.db.execute(query, (min(heads),)).fetchall() if heads else []
        return rows[0][0] if rows else None

    def failing_groups(self) -> dict[int, int]:
        """Counts failing groups by service, among the first failing dialogs only, for speed."""
        query = (
            "SELECT service_id, count(DISTINCT group_id) FROM (SELECT service_id, group_id, rank "
            "FROM endpoints WHERE failures IS NOT NULL LIMIT ?) WHERE rank > 0 GROUP BY service_id"
        )
        return dict(self.db.execute(query, (_MOST_SCANNED,)))

    def parked_groups(self) -> dict[int, int]:
        """By service, among the same dialogs. No text in their failures can have those bytes."""
        query = (
            "SELECT service_id, count(*) FROM (SELECT service_id, failures FROM endpoints "
            "WHERE failures IS NOT NULL LIMIT ?) WHERE instr(failures, ?) GROUP BY service_id"
        )
        return dict(self.db.execute(query, (_MOST_SCANNED, codec.PACKED_PARKED)))

    def dead_letters(self, after: int, limit: int, room: int) -> tuple[list[DeadLetter], bool]:
        query = "SELECT value FROM dead_letters WHERE key > ? ORDER BY key"
        page = []
        with closing(self.db.execute(query, (after,))) as rows:
            for (value,) in rows:
                page.append(codec.read_record(DEAD_LETTERS, value))
                room -= len(value) + weigh_headers(page[-1].headers, 0)
                if room < 0 or len(page) == limit:
                    return page, True
        return page, False

    def record(self, table: str, key: RecordKey) -> Record | None:
        query = f"SELECT expires_at, value FROM {table} WHERE key = ?"
        rows = self.db.execute(query, (key,)).fetchall()
        return (rows[0][0], codec.read_record(table, rows[0][1])) if rows else None

    def expired_keys(self, table: str, now: int, limit: int) -> list[RecordKey]:
        query = f"SELECT key FROM {table} WHERE expires_at <= ? LIMIT ?"
        return [row[0] for row in self.db.execute(query, (now, limit))]

    def members(self, where: str, *parameters: object) -> list[Member]:
        rows = self.db.execute(f"{MEMBERS} WHERE {where}", parameters)
        return list(map(codec.read_member, rows))

    def key_after(self, table: str, key: str, after: int, rows: int) -> int | None:
        """The key that lies `rows` rows further on, or None if the table ends first."""
        query = f"SELECT {key} FROM {table} WHERE {key} > ? ORDER BY {key} LIMIT 1 OFFSET ?"
        found = self.db.execute(query, (after, rows)).fetchall()
        return found[0][0] if found else None

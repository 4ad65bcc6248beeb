"""Verifies a store without changing it: SQLite's structure, the checksums, and our invariants."""

import math
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from brokerd.engine.state import entries, peers, records
from brokerd.engine.state.entities import POST
from brokerd.sqlite import version
from brokerd.sqlite.faults import obstacle
from brokerd.store import check_tables, codec, files, wal
from brokerd.store.files import StoreError
from brokerd.store.reader import RowReader

_SHOWN = 5
_CHECKED_AT_START = 64 * 1024 * 1024
_RESTORE = "Keep a copy of the directory, then restore a backup; `brokerd check` lists the damage."

# Each query must find nothing.
_REFERENCES = {
    "Messages belong to no endpoint": """
        SELECT last FROM runs WHERE endpoint NOT IN (SELECT number FROM endpoints)""",
    "Endpoints lack their group": """
        SELECT number FROM endpoints WHERE group_id NOT IN (SELECT id FROM groups)""",
    "Endpoints lack their service, destination or channel": """
        SELECT number FROM endpoints WHERE service_id NOT IN (SELECT id FROM entries)
        OR lane_id AND lane_id NOT IN (SELECT id FROM entries)
        OR flight_count AND channel_id NOT IN (SELECT id FROM entries)""",
}
_AGREEMENTS = {
    "Groups disagree with their members": """
        SELECT hex(id) FROM groups g LEFT JOIN (
            SELECT group_id, count(*) n, min(nullif(rank, 0)) best FROM endpoints GROUP BY 1
        ) ON group_id = id
        WHERE members != ifnull(n, 0) OR g.rank != ifnull(best, 0) OR NOT (members OR has_state)""",
    "Groups disagree with their states": """
        SELECT hex(key) FROM group_states WHERE key NOT IN (SELECT id FROM groups WHERE has_state)
        UNION SELECT hex(id) FROM groups
        WHERE has_state AND id NOT IN (SELECT key FROM group_states)""",
    "Endpoints have messages that no reader will find": """
        SELECT number FROM endpoints WHERE inbox_count AND NOT rank AND NOT due_at""",
    "Endpoints have messages that nothing will send": """
        SELECT number FROM endpoints
        WHERE outbox_count AND NOT lane_id AND NOT due_at AND NOT flight_count""",
}


def find_faults(path: Path, largest_read: float = math.inf, counts: bool = True) -> list[str]:
    """The faults of the store at `path` or, if none, of its table files. A daemon may be running.

    A file above `largest_read` bytes is not read through. Without `counts`, it looks only for
    damage, and not for wrong counters, which a bug could also cause. If it cannot look, as
    on a full disk, it raises a StoreError.
    """
    if fault := version.find_fault():
        raise StoreError(fault)
    try:
        files.read_version(path)
        faults = [fault] if (fault := wal.find_fault(path)) else []
        if not faults and path.stat().st_size <= largest_read:
            faults = _read_through(path, counts)
        faults = faults or list(check_tables.find_faults(path, largest_read))
    except (sqlite3.DatabaseError, OSError, ValueError, TypeError) as error:
        if cause := obstacle(error):
            raise StoreError(f"{path} cannot be checked. {cause}") from error
        faults = [f"{path.name} cannot be read: {error}"]
    return [" ".join(fault.split()) for fault in faults]


def refuse_if_damaged(path: Path, cure: str = _RESTORE, is_thorough: bool = False) -> None:
    """A large store would take too long to read through, unless a daemon has met damage in it."""
    largest_read = math.inf if is_thorough or suspect_marker(path).exists() else _CHECKED_AT_START
    if faults := find_faults(path, largest_read, counts=False):
        raise StoreError(
            f"The store in {path.parent} is damaged, and was not changed. {faults[0]}. {cure}"
        )
    suspect_marker(path).unlink(missing_ok=True)


def suspect_marker(path: Path) -> Path:
    return path.with_name(path.name + ".suspect")


def _read_through(path: Path, counts: bool) -> list[str]:
    """These queries must suit every version, as an old store is checked before it is migrated."""
    with closing(files.connect_to_inspect(path)) as db:
        db.execute("BEGIN")
        found = [
            row[0] for row in db.execute(f"PRAGMA integrity_check({_SHOWN})") if row[0] != "ok"
        ]
        if found:
            return [f"{path.name}: {line}" for line in found]
        damage = [*_checksums(db), *_offenders(db, _REFERENCES)]
        return damage if damage or not counts else list(_invariants(db))


def _offenders(db: sqlite3.Connection, queries: dict[str, str]) -> Iterator[str]:
    for fault, query in queries.items():
        if rows := db.execute(f"{query} LIMIT {_SHOWN}").fetchall():
            yield f"{fault}: {', '.join(str(row[0]) for row in rows)}"


def _checksums(db: sqlite3.Connection) -> Iterator[str]:
    sealed = {"journal": "content", "entries": "fields", "runs": "content"}
    sealed |= dict.fromkeys(records.RECORD_TABLES, "value")
    if db.execute("PRAGMA user_version").fetchone()[0] == 1:
        sealed = {name: one for name, one in sealed.items() if name not in records.LATER_TABLES}
    for table, column in sealed.items():
        bad = sum(
            not codec.is_intact(row[0]) for row in db.execute(f"SELECT {column} FROM {table}")
        )
        if bad:
            yield f"Rows of {table} fail their checksum: {bad}"


def _invariants(db: sqlite3.Connection) -> Iterator[str]:
    yield from _offenders(db, _AGREEMENTS)
    db.create_function("messages_in", 1, codec.count_messages, deterministic=True)
    for kind, box in enumerate(codec.BOXES):
        query = f"""
            SELECT number FROM endpoints WHERE {box}_count != (
                SELECT ifnull(sum(min(messages_in(content), last - {box}_head + 1)), 0)
                FROM runs WHERE endpoint = number AND box = {kind}
            ) LIMIT {_SHOWN}"""
        for (number,) in db.execute(query):
            yield f"The {box} of endpoint {number} does not hold what its count says"
    yield from _counters(db)


def _counters(db: sqlite3.Connection) -> Iterator[str]:
    def totals(what: str, by: str) -> Counter[int]:
        return Counter(dict(db.execute(f"SELECT {by}, sum({what}) FROM endpoints GROUP BY 1")))

    letters = Counter(
        codec.read_record(records.DEAD_LETTERS, value).database_id
        for (value,) in db.execute("SELECT value FROM dead_letters")
    )
    transmitting = totals("outbox_count + flight_count", "0 + 0")
    waiting, in_flight = totals("outbox_count", "lane_id"), totals("flight_count", "channel_id")
    unread, dialogs = totals("inbox_count", "service_id"), totals("1", "service_id")
    half_closed = totals(f"state IN ('DI', 'ER') AND kind != {POST}", "service_id")
    for entry in RowReader(db).entries():
        match entry:
            case entries.Instance():
                counters = [("Instance", "transmitting", entry.transmitting, transmitting)]
            case entries.Database():
                counters = [("Database", "dead_letters", entry.dead_letters, letters)]
            case entries.DestinationQueue():
                counters = [("Destination queue", "messages", entry.messages, waiting)]
            case peers.Channel():
                counters = [("Channel", "messages", entry.messages, in_flight)]
            case entries.Service():
                counters = [
                    ("Service", "messages", entry.messages, unread),
                    ("Service", "dialogs", entry.dialogs, dialogs),
                    ("Service", "half_closed", entry.half_closed, half_closed),
                ]
            case _:
                continue
        for kind, what, noted, actual in counters:
            if noted != actual[entry.id]:
                yield f"{kind} {entry.id} counts {noted} {what}, but has {actual[entry.id]}"

"""A batch as named SQL statements with their rows: a copy, which later steps cannot change."""

from collections import defaultdict
from collections.abc import Iterator

from brokerd.engine.state.changes import Batch
from brokerd.engine.state.entities import REWRITE
from brokerd.engine.state.records import RECORD_TABLES
from brokerd.store import codec
from brokerd.store.codec import COLD, FIXED, GROUP, HOT, Row, columns

#: Rows, by the name of the statement that takes them.
Statements = dict[str, list[Row]]

_ALL = FIXED + HOT + COLD

#: The journal keeps these names and the shapes of their rows, so they are part of the format.
SQL = {
    "-run": "DELETE FROM runs WHERE last = ?",
    "+run": "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    "-endpoint": "DELETE FROM endpoints WHERE number = ?",
    "+endpoint": f"REPLACE INTO endpoints ({columns(_ALL)}) VALUES ({columns(_ALL, '?')})",
    "hot": f"UPDATE endpoints SET {columns(HOT, '{} = ?')} WHERE number = ?",
    "cold": f"UPDATE endpoints SET {columns(COLD + HOT, '{} = ?')} WHERE number = ?",
    "-group": "DELETE FROM groups WHERE id = ?",
    "+group": f"REPLACE INTO groups ({columns(GROUP)}) VALUES ({columns(GROUP, '?')})",
    "group": f"UPDATE groups SET {columns(GROUP[:-1], '{} = ?')} WHERE id = ?",
    "-entry": "DELETE FROM entries WHERE id = ?",
    "+entry": "REPLACE INTO entries VALUES (?, ?, ?)",
    **{f"-{table}": f"DELETE FROM {table} WHERE key = ?" for table in RECORD_TABLES},
    **{f"+{table}": f"REPLACE INTO {table} VALUES (?, ?, ?)" for table in RECORD_TABLES},
}


def statements_for(batch: Batch, is_fold: bool, runs: dict[int, Row] | None = None) -> Statements:
    """A fold's statements apply to the tables as stored, and others' after the journal so far.

    A fold also notes on each endpoint and group what row it now has. `runs` are rows that have
    been made already, by their keys.
    """
    statements: Statements = defaultdict(list)
    if batch.removed_runs:
        statements["-run"] = [*zip(batch.removed_runs)]
    if runs:
        added = batch.added_runs.items()
        statements["+run"] = [runs.get(last) or codec.run_row(run) for last, run in added]
    elif batch.added_runs:
        statements["+run"] = [*map(codec.run_row, batch.added_runs.values())]
    _add_endpoints(batch, statements, is_fold)
    _add_groups(batch, statements, is_fold)
    for entry_id, entry in batch.entries.items():
        if entry is None:
            statements["-entry"].append((entry_id,))
        else:
            statements["+entry"].append(codec.entry_row(entry))
    for table, records in batch.records.items():
        for key, record in records.items():
            if record is None:
                statements["-" + table].append((key,))
            else:
                statements["+" + table].append((key, record[0], codec.pack_record(record[1])))
    return statements


def in_order(statements: Statements) -> Iterator[tuple[str, list[Row]]]:
    """Deletions come first, as a new endpoint may have a removed one's handle."""
    return ((sql, statements[name]) for name, sql in SQL.items() if name in statements)


def _add_endpoints(batch: Batch, statements: Statements, is_fold: bool) -> None:
    for endpoint in batch.endpoints:
        stored = endpoint.stored
        if not endpoint.alive:
            if stored is not None or not is_fold:
                statements["-endpoint"].append((endpoint.number,))
        elif (cold := codec.cold_values(endpoint)) == stored:
            statements["hot"].append(codec.hot_update(endpoint))
        elif stored is None or stored is REWRITE:
            statements["+endpoint"].append(codec.leading_values(endpoint) + codec.cold_row(cold))
            endpoint.stored = cold if is_fold else stored
        else:
            statements["cold"].append(codec.cold_row(cold) + codec.hot_update(endpoint))
            endpoint.stored = cold if is_fold else ()  # the journal and the table now differ
    if is_fold:
        statements["+endpoint"].sort()  # by number: rows appended in order fill their pages


def _add_groups(batch: Batch, statements: Statements, is_fold: bool) -> None:
    for group in batch.groups:
        row = codec.group_row(group) if group.alive else None
        if row is None:
            if group.stored is not None or not is_fold:
                statements["-group"].append((group.id,))
        elif not is_fold or group.stored is None:
            statements["+group"].append(row)
        elif row != group.stored:  # a message that came and went leaves the row unchanged
            statements["group"].append(row)
        if is_fold:
            group.stored = row

"""Looks into a store."""

import sqlite3
from contextlib import closing

from brokerd.store.check import find_faults


def audit(data):
    assert find_faults(data / "broker.db") == []


def count_rows(data, table):
    with closing(sqlite3.connect(data / "broker.db")) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

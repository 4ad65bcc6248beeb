"""The oldest SQLite that runs all of our SQL."""

import sqlite3
from contextlib import closing

MINIMUM = (3, 32, 3)

_CURE = "Upgrade the SQLite library, or use a Python that has a newer one."


def find_fault() -> str | None:
    if sqlite3.sqlite_version_info < MINIMUM:
        needed = ".".join(map(str, MINIMUM))
        return f"brokerd needs SQLite {needed} or later, not {sqlite3.sqlite_version}. {_CURE}"
    with closing(sqlite3.connect(":memory:")) as db:
        try:
            db.execute("SELECT * FROM json_each('[]')")  # before 3.38, a build could lack it
        except sqlite3.OperationalError:
            return f"brokerd needs SQLite's JSON functions, which this build lacks. {_CURE}"
    return None

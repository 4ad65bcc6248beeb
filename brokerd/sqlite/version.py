"""The oldest SQLite that brokerd runs on, and what T-SQL lacks on one before 3.39."""

import sqlite3
from contextlib import closing

MINIMUM = (3, 32, 3)

_CURE = "Upgrade the SQLite library, or use a Python that has a newer one."
# By how an older SQLite's refusal starts: the feature, and the version that brought it.
_LATER_FEATURES = {
    "RIGHT and FULL OUTER JOINs": ("A RIGHT or FULL JOIN", (3, 39)),
    "a GROUP BY clause is required before HAVING": ("HAVING without GROUP BY", (3, 39)),
    "circular reference": ("A common table expression with several recursive members", (3, 34)),
}


def find_fault() -> str | None:
    if sqlite3.sqlite_version_info < MINIMUM:
        return _needs("brokerd", MINIMUM)
    with closing(sqlite3.connect(":memory:")) as db:
        try:
            db.execute("SELECT * FROM json_each('[]')")  # before 3.38, a build could lack it
        except sqlite3.OperationalError:
            return f"brokerd needs SQLite's JSON functions, which this build lacks. {_CURE}"
    return None


def explain(error: BaseException) -> str | None:
    """Why a query failed, if this SQLite is too old for it."""
    for refusal, (feature, since) in _LATER_FEATURES.items():
        if str(error).startswith(refusal) and sqlite3.sqlite_version_info < since:
            return _needs(feature, since)
    return None


def _needs(subject: str, version: tuple[int, ...]) -> str:
    needed = ".".join(map(str, version))
    return f"{subject} needs SQLite {needed} or later, not {sqlite3.sqlite_version}. {_CURE}"

"""Why SQLite refused a statement, where it gives the reason only as text.

The errors that these tell apart share a result code, and SQLite has nothing but the message to
name a violated index. So its wording is read here, and in `version`, and nowhere else.
"""

import sqlite3

_TOO_COMPLEX = ("stack overflow", "too many", "too large", "at most")
_MISPLACED = ("misuse of", "no such column", "aggregate functions", "HAVING")


def is_too_complex(error: BaseException) -> bool:
    return isinstance(error, sqlite3.Error) and any(words in str(error) for words in _TOO_COMPLEX)


def is_misplaced_aggregate(error: BaseException) -> bool:
    """Whether an aggregate or an outer query's column stands where SQLite does not allow it."""
    return isinstance(error, sqlite3.Error) and str(error).startswith(_MISPLACED)


def violated_index(error: sqlite3.IntegrityError) -> str:
    """The name of the unique index. SQLite gives it only for an index on expressions."""
    return str(error).rpartition(" ")[2].strip("'")

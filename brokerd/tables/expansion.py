"""How large SQL is once SQLite has expanded it, which nothing can interrupt.

SQLite copies a common table into each place that names it, and may copy a subquery's column into
each place that reads it. So such a name is followed by a comment with the size of the copy.
"""

import re

_MARK = re.compile(r"/\*(\d+)\*/")
_MARKED_NAME = re.compile(r"[\w.]+/\*(\d+)\*/")
_UNMARKED = 12  # characters, which are too few to read two columns


def marked(name: str, copy: int) -> str:
    return f"{name}/*{copy}*/" if copy > _UNMARKED else name


def copied(sql: str) -> int:
    """The characters that SQLite may add."""
    return sum(int(mark[1]) for mark in _MARK.finditer(sql)) if "/*" in sql else 0


def size(sql: str) -> int:
    if name := _MARKED_NAME.fullmatch(sql):  # a column that is only passed on does not grow
        return int(name[1])
    return len(sql) + copied(sql)

"""The store's faults. They are apart from the codec because mypyc cannot compile such a class."""

import sqlite3

#: Reading or writing failed. `is_fatal` says whether the daemon must stop.
StoreFault = sqlite3.DatabaseError


class Damaged(StoreFault):
    """A row is not as we wrote it."""

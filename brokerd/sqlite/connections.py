"""Opens one SQLite connection for use both on the event loop and on aiosqlite's thread."""

import sqlite3
from pathlib import Path
from typing import TypeVar

import aiosqlite

C = TypeVar("C", bound=sqlite3.Connection)


async def connect(
    kind: type[C], path: Path | str, timeout: float = 5.0
) -> tuple[aiosqlite.Connection, C]:
    """aiosqlite's wrapper and the connection within it. Use only one of the two at a time."""
    raw = kind(path, isolation_level=None, check_same_thread=False, timeout=timeout)
    return await aiosqlite.connect(path, factory=lambda *_, **__: raw), raw

"""What SET and USE change. A procedure's changes end when it returns."""

from __future__ import annotations

from dataclasses import dataclass

from brokerd.engine.state.entries import Database
from brokerd.engine.state.users import User
from brokerd.sql.syntax.settings import READ_COMMITTED, REPEATABLE_READ

# The bits of @@OPTIONS for ANSI_WARNINGS, ANSI_NULLS, ANSI_NULL_DFLT_ON and
# CONCAT_NULL_YIELDS_NULL, which are always on.
_ALWAYS_ON = 8 | 32 | 1024 | 4096
_OPTION_BITS = {
    "implicit_transactions": 2,
    "cursor_close_on_commit": 4,
    "ansi_padding": 16,
    "arithabort": 64,
    "quoted_identifier": 256,
    "nocount": 512,
    "xact_abort": 16384,
}


@dataclass
class SessionSettings:
    """Each option's field has its name, in lower case."""

    database: Database
    user: User | None  # None is the admin
    isolation: int = READ_COMMITTED
    nocount: bool = False
    xact_abort: bool = False
    ansi_padding: bool = True
    arithabort: bool = False  # ANSI_WARNINGS overrides it, so only @@OPTIONS shows it
    quoted_identifier: bool = True
    implicit_transactions: bool = False
    cursor_close_on_commit: bool = False
    fmtonly: bool = False
    noexec: bool = False
    no_browsetable: bool = False
    identity_insert: str | None = None  # the `key` of the table that it is ON for
    rowcount: int = 0  # 0 for no limit
    textsize: int = -1  # bytes; negative for no limit
    lock_timeout: int = -1  # milliseconds; negative for no limit

    def copy(self) -> SessionSettings:
        """Each call of a procedure makes one, and `replace` takes several times as long."""
        made = object.__new__(SessionSettings)
        made.__dict__.update(self.__dict__)
        return made

    @property
    def reads_lock(self) -> bool:
        return self.isolation >= REPEATABLE_READ

    @property
    def options(self) -> int:
        return _ALWAYS_ON + sum(bit for name, bit in _OPTION_BITS.items() if getattr(self, name))

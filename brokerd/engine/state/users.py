"""Users and their grants. The built-in admin has no entry: `None` stands for it."""

from dataclasses import dataclass, field

from brokerd.engine.state.entries import Named, Naming

ADMIN = "admin"

#: A permission, a database's id (0 for the daemon), and a queue's id or a service's name (or all).
Grant = tuple[str, int, int | str | None]


def sid_of(user_id: int) -> bytes:
    """A user's security identifier in T-SQL. The admin has that of SQL Server's `sa`."""
    return user_id.to_bytes(16) if user_id else b"\x01"


@dataclass(eq=False, kw_only=True)
class User(Named):
    password_hash: str = field(default="", repr=False)
    grants: tuple[Grant, ...] = ()

    @staticmethod
    def naming() -> Naming:
        return Naming("user", folds_case=False)

    def __post_init__(self) -> None:
        self.has_received = False  # since the daemon started; activation asks this of its readers
        self.last_denial: tuple[str, str] | None = None  # the missing permission, and the cure
        self.denied_at = 0
        self.set_grants(self.grants)

    def set_grants(self, grants: tuple[Grant, ...]) -> None:
        self.grants, self._lookup = grants, frozenset(grants)
        self.last_denial = None
        self.is_admin = ("admin", 0, None) in self._lookup

    def has(self, permission: str, database_id: int, target: int | str | None = None) -> bool:
        found = self._lookup
        return (permission, database_id, target) in found or (
            permission,
            database_id,
            None,
        ) in found

    def owns(self, entry: Named | None) -> bool:
        return entry is not None and entry.owner_id == self.id != 0


@dataclass(eq=False, kw_only=True)
class Token(Named):
    """It lets a caller of the HTTP API act as one user in one database."""

    digest: bytes = field(repr=False)
    user_id: int
    home_id: int
    created_at: int
    expires_at: int = 0

    @staticmethod
    def naming() -> Naming:
        return Naming("token", folds_case=False)

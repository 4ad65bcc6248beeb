"""The admin's secret, and the private files that carry it."""

import hmac
import os
import secrets
from pathlib import Path

from brokerd.sqlite.syncs import sync_file

ADMIN = "admin"
SECRET_FILE = "admin.secret"


class Admin:
    def __init__(self, directory: Path) -> None:
        path = directory / SECRET_FILE
        self.secret = path.read_text("utf-8-sig").strip() if path.exists() else ""
        if not self.secret:
            self.secret = new_secret()
            write_private(path, self.secret)

    def admits(self, user: str, secret: str) -> bool:
        return hmac.compare_digest(secret.encode(), self.secret.encode()) and user == ADMIN


def new_secret() -> str:
    return secrets.token_urlsafe(24)


def write_private(path: Path, line: str) -> None:
    """Replace the file in one step, so that a reader never finds half of it."""
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    with open(draft, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(line + "\n")
        file.flush()
        sync_file(file.fileno())
    draft.replace(path)

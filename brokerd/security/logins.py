"""Checking secrets: the admin's, readers' tokens, and users' passwords, which are Argon2id."""

import asyncio
import hmac
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cryptography.exceptions import InvalidKey
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

#: Every failure takes at least this long, so that guessing is slow and timing tells nothing.
FAILURE_TIME = 0.5


class Logins:
    """Hashes one password at a time, off the loop, and remembers the correct ones."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._proven: dict[str, bytes] = {}  # by stored hash: a quick digest of its password
        self._tokens: dict[bytes, Any] = {}
        self._hashing = asyncio.Lock()
        self._guessing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @contextmanager
    def token_for(self, holder: object) -> Iterator[str]:
        token = secrets.token_urlsafe(24)
        self._tokens[self._digest(token)] = holder
        try:
            yield token
        finally:
            del self._tokens[self._digest(token)]

    def holder_of(self, token: str) -> Any:
        return self._tokens.get(self._digest(token))

    def recall(self, stored: str, password: str) -> bool | None:
        """The verdict, if it can be had without hashing."""
        proven = self._proven.get(stored)
        return None if proven is None else hmac.compare_digest(proven, self._digest(password))

    async def hash(self, password: str) -> str:
        kdf = Argon2id(
            salt=secrets.token_bytes(16), length=32, iterations=2, lanes=1, memory_cost=19 * 1024
        )
        async with self._hashing:
            stored = await asyncio.to_thread(kdf.derive_phc_encoded, password.encode())
        self._proven[stored] = self._digest(password)
        return stored

    async def verify(self, stored: str, password: str, is_wanted: Callable[[], bool]) -> bool:
        """Attempts at one user's password take turns, so that guessing delays no other user."""
        async with self._guessing[stored]:
            if (verdict := self.recall(stored, password)) is not None or not is_wanted():
                return bool(verdict)
            try:
                async with self._hashing:
                    await asyncio.to_thread(Argon2id.verify_phc_encoded, password.encode(), stored)
            except InvalidKey:
                await asyncio.sleep(FAILURE_TIME / 2)
                return False
            self._proven[stored] = self._digest(password)
            return True

    def _digest(self, secret: str) -> bytes:
        return hmac.digest(self._key, secret.encode(), "sha256")

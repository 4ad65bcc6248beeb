"""Who a client is, and the operations on users that need a password hashed."""

from collections.abc import Callable

from brokerd.engine import events, queries
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.users import User
from brokerd.runtime.runtime import Runtime
from brokerd.security.admin import Admin
from brokerd.security.logins import Logins
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

_MAX_PASSWORD = 1024


class Accounts:
    def __init__(self, runtime: Runtime, admin: Admin, logins: Logins) -> None:
        self._runtime, self._admin, self._logins = runtime, admin, logins

    def recognise(self, name: str, secret: str) -> tuple[bool, User | None]:
        """Whether the secret is known to be right without hashing, and whose it is."""
        if self._admin.admits(name, secret):
            return True, None
        if (reader := self._logins.holder_of(secret)) is not None:
            return reader.name == name, reader
        user = self._runtime.engine.users.get(name)
        return bool(user and self._logins.recall(user.password_hash, secret)), user

    def is_right(self, name: str, secret: str) -> bool:
        return self.recognise(name, secret)[0]

    async def verify(self, name: str, secret: str, is_wanted: Callable[[], bool]) -> None:
        """If the password is right, `recognise` will know it from now on."""
        if (user := self._runtime.engine.users.get(name)) is not None:
            await self._logins.verify(user.password_hash, secret, is_wanted)

    async def create_user(self, tx: Transaction, op: ops.CreateUser) -> None:
        engine = self._runtime.engine
        queries.check_new_name(engine, op.name)
        stored = await self._hash(op.password)
        await self.verify(op.name, op.password, lambda: True)
        if not self.recognise(op.name, op.password)[0]:
            self._runtime.call(events.create_user, engine, op.name, stored)

    async def alter_user(self, tx: Transaction, op: ops.AlterUser) -> None:
        stored = await self._hash(op.password)
        self._runtime.call(events.set_password, self._runtime.engine, op.name, stored)

    async def _hash(self, password: str) -> str:
        if not 0 < len(password) <= _MAX_PASSWORD:
            raise errors.InvalidArgument(f"'password' must have 1 to {_MAX_PASSWORD} characters.")
        return await self._logins.hash(password)

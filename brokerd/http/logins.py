"""Who is logged in to the console. Each login is a client's connection, and a token for it."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from brokerd_client import AsyncBroker
from brokerd_protocol.errors import DaemonBusy, LoginFailed, PermissionDenied

#: Takes a user, that user's password and a database.
Connect = Callable[[str, str, str], Awaitable[AsyncBroker]]

_IDLE_TIME = 15 * 60
_RECHECK_TIME = 30
_LIFETIME = 12 * 3600
_MOST_PER_USER = 16
_MOST_ATTEMPTS = 16
_ATTEMPTS_AT_ONCE = 2  # each has one of the event loop's few threads until it is answered


@dataclass
class Login:
    user: str
    password: str = field(repr=False)
    database: str
    broker: AsyncBroker
    began: float
    used: float
    checked: float


class Logins:
    def __init__(self, connect: Connect, clock: Callable[[], float]) -> None:
        self._connect = connect
        self._clock = clock
        self._by_token: dict[str, Login] = {}
        self._attempts = 0
        self._turn = asyncio.Semaphore(_ATTEMPTS_AT_ONCE)

    async def open(self, user: str, password: str, database: str) -> str:
        broker = await self._attempt(user, password, database)
        token, now = secrets.token_urlsafe(32), self._clock()
        self._by_token[token] = Login(user, password, database, broker, now, now, now)
        own = sorted((one.used, key) for key, one in self._by_token.items() if one.user == user)
        for _, oldest in own[:-_MOST_PER_USER]:
            await self.close(oldest)
        return token

    async def find(self, token: str) -> Login:
        login, now = self._by_token.get(token), self._clock()
        if login is None or self._has_expired(login):
            raise LoginFailed("You are not logged in, or your login has expired. Log in.")
        login.used = now
        if now - login.checked > _RECHECK_TIME:  # a connection outlives a change of its password
            login.checked = now
            try:
                await (await self._connect(login.user, login.password, login.database)).close()
            except (LoginFailed, PermissionDenied):
                await self.close(token)
                raise LoginFailed("Your password or permissions have changed. Log in.") from None
        return login

    async def switch(self, login: Login, database: str) -> None:
        spare = await self._attempt(login.user, login.password, database)
        if any(one is login for one in self._by_token.values()):  # it may have ended meanwhile
            spare, login.broker, login.database = login.broker, spare, database
        await spare.close()

    async def close(self, token: str) -> None:
        if (login := self._by_token.pop(token, None)) is not None:
            await login.broker.close()

    async def close_all(self) -> None:
        for token in list(self._by_token):
            await self.close(token)

    async def reap(self) -> None:
        """Close expired logins, which users leave behind when they close the page."""
        while True:
            await asyncio.sleep(60)
            for token in [key for key, one in self._by_token.items() if self._has_expired(one)]:
                await self.close(token)

    def _has_expired(self, login: Login) -> bool:
        now = self._clock()
        return now - login.used > _IDLE_TIME or now - login.began > _LIFETIME

    async def _attempt(self, user: str, password: str, database: str) -> AsyncBroker:
        if self._attempts >= _MOST_ATTEMPTS:
            raise DaemonBusy("Too many logins are in progress. Try again in a moment.")
        self._attempts += 1
        try:
            async with self._turn:
                return await self._connect(user, password, database)
        finally:
            self._attempts -= 1

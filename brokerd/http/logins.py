"""Who is logged in to the console. A login has a token, and a client for each database it uses."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from brokerd_client import AsyncBroker
from brokerd_protocol.errors import DaemonBusy, LoginFailed

_IDLE_TIME = 15 * 60
_LIFETIME = 12 * 3600
_MOST_PER_USER = 16
_MOST_DATABASES = 8  # to which one login keeps connections
_MOST_ATTEMPTS = 16
_ATTEMPTS_AT_ONCE = 2  # each has one of the event loop's few threads until it is answered


class Entrance(NamedTuple):
    #: Takes a user, that user's password and a database.
    connect: Callable[[str, str, str], Awaitable[AsyncBroker]]
    #: Takes a user and a password that was right, and says whether it still is.
    is_right: Callable[[str, str], bool]
    #: Takes a user and a database, which need not exist.
    rights: Callable[[str, str], Awaitable[dict[str, object]]]


@dataclass
class Login:
    user: str
    password: str = field(repr=False)
    database: str  # for a request that names none
    brokers: dict[str, AsyncBroker]  # the one that was used longest ago first
    began: float
    used: float


class Logins:
    def __init__(self, entrance: Entrance, clock: Callable[[], float]) -> None:
        self.entrance = entrance
        self._clock = clock
        self._by_token: dict[str, Login] = {}
        self._attempts = 0
        self._turn = asyncio.Semaphore(_ATTEMPTS_AT_ONCE)

    async def open(self, user: str, password: str, database: str) -> str:
        broker = await self._attempt(user, password, database)
        token, now = secrets.token_urlsafe(32), self._clock()
        self._by_token[token] = Login(user, password, database, {database: broker}, now, now)
        own = sorted((one.used, key) for key, one in self._by_token.items() if one.user == user)
        for _, oldest in own[:-_MOST_PER_USER]:
            await self.close(oldest)
        return token

    async def find(self, token: str) -> Login:
        login = self._by_token.get(token)
        if login is None or self._has_expired(login):
            raise LoginFailed("You are not logged in, or your login has expired. Log in.")
        if not self.entrance.is_right(login.user, login.password):  # a connection outlives that
            await self.close(token)
            raise LoginFailed("Your password has changed, or your user is gone. Log in.")
        login.used = self._clock()
        return login

    async def broker(self, login: Login, database: str) -> AsyncBroker:
        if database not in login.brokers:
            made = await self._attempt(login.user, login.password, database)
            if database in login.brokers:  # from a request that came at the same time
                await made.close()
                return await self.broker(login, database)
            if not any(one is login for one in self._by_token.values()):
                await made.close()
                raise LoginFailed("Your login has ended. Log in.")
            login.brokers[database] = made
        broker = login.brokers[database] = login.brokers.pop(database)
        if len(login.brokers) > _MOST_DATABASES:
            await login.brokers.pop(next(iter(login.brokers))).close()
        return broker

    async def close(self, token: str) -> None:
        login = self._by_token.pop(token, None)
        while login is not None and login.brokers:
            await login.brokers.popitem()[1].close()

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
                return await self.entrance.connect(user, password, database)
        finally:
            self._attempts -= 1

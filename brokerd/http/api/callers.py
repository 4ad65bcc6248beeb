"""Who calls. Each token that is in use has a client of its own."""

from hashlib import sha256
from typing import NamedTuple

from brokerd.engine.state.entries import Database
from brokerd.engine.state.users import Token, User
from brokerd.runtime.local import LocalClient, LocalTransaction
from brokerd.runtime.runtime import Runtime
from brokerd.runtime.sessions import ClientSessions
from brokerd_protocol import errors


class Caller(NamedTuple):
    token: Token
    client: LocalClient

    def transaction(self) -> LocalTransaction:
        return LocalTransaction(self.client)


class Callers:
    def __init__(self, runtime: Runtime, sessions: ClientSessions) -> None:
        self._runtime, self._sessions, self._catalog = runtime, sessions, runtime.engine.catalog
        self._clients: dict[Token, LocalClient] = {}
        self._is_closed = False

    def find(self, secret: str) -> Caller:
        token = self._catalog.tokens.get(sha256(secret.encode(errors="replace")).digest())
        if token is None or 0 < token.expires_at <= self._runtime.now():
            raise errors.LoginFailed(
                "The token is missing, wrong, expired or revoked. Make one with `brokerd token "
                "create`, and send it as Authorization: Bearer TOKEN."
            )
        if self._is_closed:
            raise _stopping()
        if token not in self._clients:
            user = self._catalog.need(User, token.user_id) if token.user_id else None
            database = self._catalog.need(Database, token.home_id).name
            terms = user, database, f"HTTP, with {token}"
            self._clients[token] = LocalClient(self._runtime, self._sessions, *terms)
            if token.expires_at:
                left = (token.expires_at - self._runtime.now()) / 1000
                self._runtime.loop.call_later(left, self._end, token, "has expired")
        return Caller(token, self._clients[token])

    def end_revoked(self) -> None:
        for token in [one for one in self._clients if one.id not in self._catalog.by_id]:
            self._end(token, "was revoked")

    def _end(self, token: Token, why: str) -> None:
        if (client := self._clients.pop(token, None)) is not None:
            client.close(errors.LoginFailed(f"The {token} {why}."))

    def close(self) -> None:
        self._is_closed = True
        for client in self._clients.values():
            client.close(_stopping())


def _stopping() -> errors.BrokerError:
    return errors.ConnectionLost("The daemon is stopping. Repeat the call.")

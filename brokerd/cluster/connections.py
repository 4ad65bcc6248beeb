"""Connections to the one PostgreSQL server that takes writes, and that would not lose them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import asyncpg

from brokerd.cluster.errors import ClusterError, Unavailable, Unfit
from brokerd.racing import first_of

log = logging.getLogger("brokerd")

APPLICATION = "brokerd cluster"
#: What says whether a server could lose a commit. A reload can change it under a connection.
DURABILITY = """current_setting('fsync') AS fsync,
    current_setting('full_page_writes') AS full_page_writes,
    current_setting('synchronous_standby_names') AS standby_names"""

# These beat whatever the server, the database or the role sets.
_SETTINGS = {
    "application_name": APPLICATION,
    "synchronous_commit": "on",
    "client_min_messages": "warning",  # a warning is how a commit says that it is not replicated
    "enable_seqscan": "off",  # a plan that was made for a short log must suit a long one
    "jit": "off",  # which the cost of a forbidden scan would turn on
    "default_transaction_isolation": "read committed",
    "statement_timeout": "0",
    "lock_timeout": "0",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
}
_FAULTS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
_MISCONFIGURED = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.UndefinedObjectError,
    asyncpg.ProtocolViolationError,
    asyncpg.ClientConfigurationError,
)


class Server:
    """The hosts of a URL. It holds a password, so no message quotes it."""

    def __init__(self, url: str, schema: str, trusts_storage: bool) -> None:
        self.schema, self._trusts_storage = schema, trusts_storage
        scheme, _, rest = url.strip().partition("://")
        end = min((at for mark in "/?" if (at := rest.find(mark)) >= 0), default=len(rest))
        login, sign, hosts = rest[:end].rpartition("@")
        if scheme not in ("postgres", "postgresql") or "@" in urlsplit("//" + rest[end:]).path:
            raise ClusterError(
                "The cluster's URL should look like postgresql://USER:PASSWORD@HOST,HOST/DATABASE, "
                "with any / or ? in the password written as %2F or %3F."
            )
        self.place = hosts or "its default address"
        self._urls = [f"{scheme}://{login}{sign}{host}{rest[end:]}" for host in hosts.split(",")]

    async def connect(self, changes: Mapping[str, str]) -> tuple[str, Any]:
        settings = {**_SETTINGS, "search_path": f'"{self.schema}"', **changes}
        refusals: list[Unfit] = []

        async def attempt(url: str) -> tuple[str, Any]:
            db = None
            try:
                db = await asyncpg.connect(
                    url, server_settings=settings, target_session_attrs="read-write"
                )
                self.check_durability(await db.fetchrow(f"SELECT {DURABILITY}"))
            except BaseException as error:
                if db is not None:
                    db.terminate()
                if isinstance(known := self.explain(error), Unfit):
                    refusals.append(known)
                raise
            return url, db

        try:
            attempts = [partial(attempt, url) for url in self._urls]
            return await first_of(attempts, lambda made: made[1].terminate())
        except Exception as error:
            raise refusals[0] if refusals else error from None

    def suspect(self, url: str) -> None:
        """Try that host last. It may be a primary that has been replaced, and does not know."""
        self._urls.sort(key=lambda other: other == url)

    def prefer(self, url: str) -> None:
        self._urls.sort(key=lambda other: other != url)

    def check_durability(self, settings: Mapping[str, str]) -> None:
        if settings["fsync"] != "on":
            fault = "fsync is off. Turn it on."
        elif self._trusts_storage:
            return
        elif not settings["standby_names"].strip():
            fault = (
                "synchronous_standby_names is empty, so a commit is on one disk only. Give it a "
                "synchronous replica; or, if the storage beneath it is replicated, pass "
                "--cluster-trust-storage."
            )
        elif settings["full_page_writes"] != "on":
            fault = "full_page_writes is off. Turn it on, or pass --cluster-trust-storage."
        else:
            return
        raise Unfit(f"PostgreSQL at {self.place} could lose acknowledged writes: {fault}")

    def explain(self, error: BaseException) -> BaseException:
        """A fault of the connection or the server as ours, and any other error as it is."""
        where, said = f"PostgreSQL at {self.place}", str(error).strip().rstrip(".")
        if isinstance(error, asyncpg.UndefinedTableError | asyncpg.InvalidSchemaNameError):
            cure = "Run `brokerd cluster init`, or check the database and --cluster-name."
            return Unfit(f"{where} has no cluster named {self.schema!r}. {cure}")
        if isinstance(error, asyncpg.InsufficientPrivilegeError):
            cure = f"Grant its user CREATE on the database, or make it own schema {self.schema!r}."
            return Unfit(f"{where} cannot be used: {said}. {cure}")
        if isinstance(error, _MISCONFIGURED):
            cure = "Check the URL, which must lead to the server itself and not to a pooler."
            return Unfit(f"{where} cannot be used: {said}. {cure}")
        if isinstance(error, TimeoutError):
            cure = "It may be cut off, or waiting for its synchronous replica."
            return Unavailable(f"{where} did not answer in time. {cure}")
        if isinstance(error, asyncpg.exceptions.TargetServerAttributeNotMatched):
            return Unavailable(f"{where} has no server that takes writes. Does the URL list all?")
        if isinstance(error, _FAULTS):
            return Unavailable(f"{where} is unavailable: {said or type(error).__name__}.")
        if isinstance(error, ValueError):  # from reading the URL
            return Unfit("The cluster's URL has a bad port or option.")
        return error


class Lane:
    """A connection for one caller at a time. After any fault it is made anew."""

    def __init__(self, server: Server, patience: float | None, **settings: str) -> None:
        self._server, self._patience, self._settings = server, patience, settings
        self._url, self._db = "", None
        self._turn = asyncio.Lock()
        self.has_warned = False  # since the connection was last taken

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[Any]:
        """Raises Unavailable for a fault, or once the lane's patience has run out."""
        async with self._turn:
            try:
                async with asyncio.timeout(self._patience):
                    if self._db is None or self._db.is_closed():
                        self._url, self._db = await self._server.connect(self._settings)
                        self._db.add_log_listener(self._note_warning)
                    self.has_warned = False
                    yield self._db
            except BaseException as error:
                if self._db is not None and isinstance(error, Exception):
                    self._server.suspect(self._url)
                self.close()
                raise self._server.explain(error) from None

    def follow(self, other: "Lane") -> None:
        """Leave this connection, if it is idle and the other is to a different server."""
        if other._db is not None and other._url != self._url and not self._turn.locked():
            self._server.prefer(other._url)
            self.close()

    def close(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            db.terminate()

    def _note_warning(self, db: object, warning: object) -> None:
        """asyncpg schedules this as the warning arrives, and so ahead of the statement's result."""
        log.warning("PostgreSQL warns: %s", " ".join(str(warning).split()))
        self.has_warned = True

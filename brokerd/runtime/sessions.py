"""The connected clients. A client's identity has at most one session at a time."""

from brokerd.engine import events, permissions, queries
from brokerd.engine.state.entries import quote
from brokerd.engine.state.users import User
from brokerd.runtime.budgets import Budget
from brokerd.runtime.executor import Executor
from brokerd.runtime.session import ClientSession, ClientSocket
from brokerd_protocol import errors, frames


class ClientSessions:
    """Every method must be called within a step of the runtime."""

    def __init__(
        self, executor: Executor, max_open_transactions: int, max_connections: int
    ) -> None:
        self._executor, self._runtime = executor, executor.runtime
        self._max_open = max_open_transactions
        self._max_connections = max_connections
        self.budget = Budget(self._runtime.engine.limits.max_pending)
        self._by_client: dict[bytes, ClientSession] = {}
        self.drivers = 0  # logged in over TDS
        self.blames = True

    def open(self, socket: ClientSocket, hello: frames.Hello, user: User | None) -> ClientSession:
        """Take over the identity that the client asks for, or give it a new one."""
        engine = self._runtime.engine
        databases = engine.catalog.databases
        database, user_id = databases.get(hello.database), 0 if user is None else user.id
        if user is None or user.is_admin:
            database = databases.need(hello.database)
        elif database is None or not permissions.may_connect(user, database):
            user.denied_at = engine.now
            raise permissions.denied(user, "connect", f"to database {quote(hello.database)}")
        client = None
        if hello.client is not None and not queries.is_client_of(hello.client, user_id):
            hello.client = None
        if hello.client not in self._by_client:
            self.require_room()
        if hello.client is not None:
            previous = self._by_client.get(hello.client)
            if previous is not None:
                previous.socket.fence()
            client = events.resume_client(engine, hello.client, hello.epoch, hello.seen)
        client = client or events.register_client(engine, user_id)
        client.address = socket.name
        session = self._by_client[client.id] = ClientSession(
            self._executor, socket, client, database, user, self._max_open, self.budget
        )
        return session

    def require_room(self) -> None:
        if len(self._by_client) + self.drivers >= self._max_connections:
            raise errors.TooManyConnections(
                f"The daemon has {self._max_connections} connections, its limit (max_connections). "
                "Close some, or raise that."
            )

    def close(self, session: ClientSession, failure: str | None, forget: bool = False) -> None:
        session.close(failure if self.blames else None)
        session.client.is_connected = False
        del self._by_client[session.client.id]
        if forget:
            events.forget_client(self._runtime.engine, session.client)

    def stop_blaming(self) -> None:
        """The daemon is stopping and ends its readers, which is no fault of their messages."""
        self.blames = False

    def renew(self) -> None:
        """Keep the records of connected clients from expiring."""
        for session in self._by_client.values():
            events.remember_client(self._runtime.engine, session.client)

    def age(self, seconds: float, limit: float) -> None:
        for session in self._by_client.values():
            session.age(seconds, limit)

"""Users, grants, tokens, and an operator's view of other people's transactions."""

import secrets
from hashlib import sha256
from typing import Any
from uuid import UUID

from brokerd_client._api.base import BrokerBase
from brokerd_client._api.calls import call
from brokerd_client._core.arguments import Time, optional_uuid, seconds, uuid_bytes, without_none
from brokerd_client._shared_commit.adapters import adapt_idle
from brokerd_client._transport.steps import Steps


class AdminCalls(BrokerBase):
    @call
    def create_user(self, name: str, password: str) -> Steps[None]:
        """A new user can do nothing, not even connect, until it has a grant."""
        yield from self._client.ask({"op": "create_user", "name": name, "password": password})

    @call
    def alter_user(self, name: str, password: str) -> Steps[None]:
        yield from self._client.ask({"op": "alter_user", "name": name, "password": password})

    @call
    def drop_user(self, name: str) -> Steps[None]:
        yield from self._client.define("drop_user", name=name)

    @call
    def grant(
        self, permission: str, *, to: str, queue: str | None = None, service: str | None = None
    ) -> Steps[None]:
        """Without a `queue` or a `service`, "receive" or "send" covers the whole database."""
        yield from self._client.define(
            "grant", permission=permission, to=to, queue=queue, service=service
        )

    @call
    def revoke(
        self, permission: str, *, to: str, queue: str | None = None, service: str | None = None
    ) -> Steps[None]:
        """Takes back a `grant` with the same arguments, and rolls the user's open work back."""
        yield from self._client.define(
            "revoke", permission=permission, to=to, queue=queue, service=service
        )

    @call
    def create_token(self, name: str, *, user: str, lifetime: Time | None = None) -> Steps[str]:
        """A token for the HTTP API, good for that user in this database. It is shown only once."""
        token = f"brokerd_{secrets.token_urlsafe(32)}"
        fields = {
            "digest": sha256(token.encode()).digest(),
            "lifetime": seconds("lifetime", lifetime),
        }
        yield from self._client.define("create_token", name=name, user=user, **fields)
        return token

    @call
    def revoke_token(self, name: str) -> Steps[None]:
        """Its open leases roll back."""
        yield from self._client.define("revoke_token", name=name)

    @call
    def kill(self, id: int) -> Steps[None]:
        """Roll back a transaction of the view `transactions`."""
        yield from self._client.define("kill", id=id)

    @call
    def switch_primary(self, node: str) -> Steps[None]:
        """Have a cluster's primary hand over to a standby. It returns as the handover begins."""
        yield from self._client.ask({"op": "switch_primary", "node": node})

    @call
    def resolve(self, id: UUID | str, *, commit: bool) -> Steps[None]:
        """Decide a transaction in doubt by hand. The decision must match the SQL database's."""
        yield from self._client.define("resolve", marker=uuid_bytes("id", id), commit=commit)

    @call
    def settle(self, connection: Any, *, moved: bool = False) -> Steps[dict[UUID, bool]]:
        """Settle a SQL database's transactions in doubt, and say whether each committed.

        `moved` vouches that this restore or replica has replaced the database that took them.
        """
        sql = adapt_idle(connection, self._client.pool.is_async)
        settled = yield from self._client.settle_database(sql, moved)
        return {UUID(bytes=marker): outcome for marker, outcome in settled.items()}

    @call
    def diagnose(
        self,
        from_service: str | None = None,
        to_service: str | None = None,
        *,
        contract: str | None = None,
        user: str | None = None,
        dialog: UUID | str | None = None,
    ) -> Steps[list[dict[str, Any]]]:
        """Findings, each with its `kind`, `cause` and `cure`."""
        scope = without_none(from_service=from_service, to_service=to_service, contract=contract)
        scope |= without_none(user=user, dialog=optional_uuid("dialog", dialog))
        return list((yield from self._client.ask({"op": "diagnose", **scope})))

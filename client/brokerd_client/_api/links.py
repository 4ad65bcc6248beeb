"""Routes, and links to other daemons."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from brokerd_client._api.base import BrokerBase
from brokerd_client._api.calls import call
from brokerd_client._core.arguments import Time, listed, optional_uuid, seconds, without_none
from brokerd_client._core.client import DROP_TIMEOUT
from brokerd_client._transport.steps import Steps


class LinkCalls(BrokerBase):
    @call
    def create_route(
        self,
        name: str,
        address: str,
        *,
        service: str | None = None,
        broker_instance: UUID | str | None = None,
        lifetime: Time | None = None,
        mirror_address: str | None = None,
    ) -> Steps[None]:
        """`address` is "link://NAME", "tcp://HOST:PORT" or "local". Mirrors are refused."""
        options = _route_options(broker_instance=broker_instance, lifetime=lifetime)
        options |= {"service": service, "mirror_address": mirror_address}
        yield from self._client.define("create_route", name=name, address=address, **options)

    @call
    def alter_route(self, name: str, /, **changes: Any) -> Steps[None]:
        """Takes the arguments of `create_route`. Dialogs that have begun keep their daemon."""
        yield from self._client.define("alter_route", **_route_options(**changes) | {"name": name})

    @call
    def drop_route(self, name: str) -> Steps[None]:
        yield from self._client.define("drop_route", name=name)

    @call
    def invite_link(
        self,
        name: str,
        *,
        allow: Iterable[str] = (),
        address: str | None = None,
        lifetime: Time = 3600,
    ) -> Steps[str]:
        """A one-time token for `join_link` on the daemon that this one will call `name`."""
        options = without_none(address=address, lifetime=seconds("lifetime", lifetime))
        op = {"op": "invite_link", "name": name, "allow": listed(allow), **options}
        return str((yield from self._client.ask(op)))

    @call
    def join_link(
        self, name: str, token: str, *, allow: Iterable[str] = ()
    ) -> Steps[dict[str, Any]]:
        """Trust the inviter and be trusted, with routes to the services that each allows."""
        op = {"op": "join_link", "name": name, "token": token, "allow": listed(allow)}
        return dict((yield from self._client.ask(op)))

    @call
    def certificate(self) -> Steps[str]:
        """This daemon's certificate, as PEM, for `create_link` on another."""
        return str((yield from self._client.ask({"op": "certificate"})))

    @call
    def create_link(
        self,
        name: str,
        certificate: str | bytes,
        *,
        address: str | None = None,
        allow: Iterable[str] | None = None,
    ) -> Steps[None]:
        """Trust the daemon with this certificate. With an `address`, keep dialling it."""
        content = certificate.encode() if isinstance(certificate, str) else certificate
        options = without_none(address=address, allow=listed(allow))
        yield from self._client.ask(
            {"op": "create_link", "name": name, "certificate": content, **options}
        )

    @call
    def alter_link(
        self,
        name: str,
        *,
        address: str | None = None,
        allow: Iterable[str] = (),
        deny: Iterable[str] = (),
    ) -> Steps[None]:
        """`allow` and `deny` name services of this database. An empty `address` removes it."""
        grants = {"allow": listed(allow), "deny": listed(deny)}
        yield from self._client.define("alter_link", name=name, address=address, **grants)

    @call
    def reset_link(self, name: str) -> Steps[None]:
        """Start afresh after a restore. The link's dialogs fail, on both sides."""
        yield from self._client.sweep("reset_link", DROP_TIMEOUT, name=name)

    @call
    def drop_link(self, name: str) -> Steps[None]:
        """Its dialogs fail, and what it had not acknowledged becomes dead letters."""
        yield from self._client.sweep("drop_link", DROP_TIMEOUT, name=name)

    @call
    def rotate_key(self, *, new_identity: bool = False) -> Steps[dict[str, Any]]:
        """Replace this daemon's key. `new_identity`, for a copy, also removes every link."""
        return dict(
            (yield from self._client.ask({"op": "rotate_key", "new_identity": new_identity}))
        )


def _route_options(**options: Any) -> dict[str, Any]:
    return options | {
        "broker_instance": optional_uuid("broker_instance", options.get("broker_instance")),
        "lifetime": seconds("lifetime", options.get("lifetime")),
    }

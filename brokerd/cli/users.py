"""`brokerd user`, `token`, `grant` and `revoke`."""

import os
import secrets
import sys
from difflib import get_close_matches
from typing import Any
from urllib.parse import urlencode

import click

from brokerd.cli.common import TIME, broker, json_option, options, target
from brokerd.cli.output import say, show_json, show_rows, warn
from brokerd_client import Broker
from brokerd_client.address import format_url, locate
from brokerd_protocol.operations import PERMISSIONS

_credentials = options(
    click.argument("name"),
    click.option("--password-stdin", is_flag=True, help="Read it there. Default: a random one."),
    click.option("--host", help="How the user's machine reaches the daemon, for the URL."),
    json_option,
)


@click.group()
def user() -> None:
    """Users: who may log in. Each can do nothing until it is granted something."""


@user.command()
@_credentials
def create(name: str, password_stdin: bool, host: str | None, as_json: bool) -> None:
    """Create a user, and print its URL."""
    broker().create_user(name, password := _password(password_stdin))
    _show_url(name, password, host, as_json)


@user.command()
@_credentials
def alter(name: str, password_stdin: bool, host: str | None, as_json: bool) -> None:
    """Give a user a new password, and print its URL."""
    broker().alter_user(name, password := _password(password_stdin))
    _show_url(name, password, host, as_json)


@user.command()
@click.argument("name")
def drop(name: str) -> None:
    """Drop a user. What it owns passes to the admin."""
    broker().drop_user(name)
    say(f"The user {name!r} is dropped.")


@user.command("list")
@json_option
def list_them(as_json: bool) -> None:
    """List every user with its grants."""
    connected = broker()
    grants = connected.view("grants")
    rows = [
        row | {"grants": [_in_words(grant) for grant in grants if grant["user"] == row["name"]]}
        for row in connected.view("users")
    ]
    show_rows(rows, as_json, ["name", "grants"], "None yet. Add one with `brokerd user create`.")


@click.group()
def token() -> None:
    """Tokens: what callers of the HTTP API log in with."""


@token.command("create")
@click.argument("name")
@click.option("--user", required=True, help="The user that it acts as, in this database.")
@click.option("--lifetime", type=TIME, help="Have it expire after this long.")
@json_option
def create_token(name: str, user: str, lifetime: float | None, as_json: bool) -> None:
    """Create a token, and print it. It cannot be shown again."""
    secret = broker().create_token(name, user=user, lifetime=lifetime)
    if as_json:
        show_json({"token": secret})
    else:
        say(secret)


@token.command("revoke")
@click.argument("name")
def revoke_token(name: str) -> None:
    """Revoke a token. Its open leases roll back."""
    broker().revoke_token(name)
    say(f"The token {name!r} is revoked.")


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List every token."""
    show_rows(
        broker().view("tokens"), as_json, (), "None yet. Add one with `brokerd token create`."
    )


_granting = options(
    click.argument("permission", type=click.Choice(PERMISSIONS, case_sensitive=False)),
    click.option("--to", required=True, metavar="USER", help="The user."),
    click.option("--queue", help="For receive. Default: all of the database's."),
    click.option("--service", help="For send; or a topic. Default: all of the database's."),
)


@click.command()
@_granting
def grant(permission: str, **scope: Any) -> None:
    """Give a user a permission."""
    (connected := broker()).grant(permission, **scope)
    say(f"Granted {permission} to {scope['to']!r}.")
    if scope["service"] is not None:
        _warn_if_unknown(connected, scope["service"])


def _warn_if_unknown(connected: Broker, name: str) -> None:
    """The grant stands, since the service may be created later."""
    routed = [
        row["remote_service_name"] for row in connected.view("routes") if row["address"] != "LOCAL"
    ]
    known = [row["name"] for view in ("services", "topics") for row in connected.view(view)]
    if name not in known + routed and None not in routed:
        near = get_close_matches(name, known + routed, n=1)
        cure = f"Did you mean {near[0]!r}?" if near else "The grant applies once there is."
        warn(f"This database has no service or topic {name!r}, and no route to it. {cure}")


@click.command()
@_granting
def revoke(permission: str, **scope: Any) -> None:
    """Take a grant back. It applies to open connections at once."""
    broker().revoke(permission, **scope)
    say(f"Revoked {permission} from {scope['to']!r}.")


def _in_words(grant: dict[str, Any]) -> str:
    place = ".".join(filter(None, (grant["database"], grant["queue"] or grant["service"])))
    return f"{grant['permission']} {place}".strip()


def _password(from_stdin: bool) -> str:
    if not from_stdin:
        return secrets.token_urlsafe(24)
    return os.fsdecode(sys.stdin.buffer.readline()).removeprefix("\ufeff").rstrip("\r\n")


def _show_url(name: str, password: str, host: str | None, as_json: bool) -> None:
    own = locate(target().url)
    hosts = (one if ":" in one else f"{one}:{own.port}" for one in (host or str(own)).split(","))
    url = format_url(",".join(hosts), name, password, target().database or own.database)
    if own.is_tls:
        checks = {"fingerprint": own.fingerprint, "ca": own.ca}
        query = urlencode({key: value for key, value in checks.items() if value}, safe="/")
        url = url.replace("brokerd", "brokerds", 1) + f"?{query}" * bool(query)
    if as_json:
        show_json({"url": url})
    else:
        click.echo(url)


COMMANDS = [user, token, grant, revoke]

"""`brokerd user`, `grant` and `revoke`."""

import os
import secrets
import sys
from typing import Any
from urllib.parse import urlencode

import click

from brokerd.cli.common import Target, broker, json_option, options
from brokerd.cli.output import say, show_json, show_rows
from brokerd_client.address import format_url, locate
from brokerd_protocol.operations import PERMISSIONS

_credentials = options(
    click.argument("name"),
    click.option("--password-stdin", is_flag=True, help="Read it there. Default: a random one."),
    click.option("--host", help="How the user's machine reaches the daemon, for the URL."),
    json_option,
    click.pass_obj,
)


@click.group()
def user() -> None:
    """Users: who may log in. Each can do nothing until it is granted something."""


@user.command()
@_credentials
def create(
    target: Target, name: str, password_stdin: bool, host: str | None, as_json: bool
) -> None:
    """Create a user, and print its URL."""
    broker().create_user(name, password := _password(password_stdin))
    _show_url(target, name, password, host, as_json)


@user.command()
@_credentials
def alter(target: Target, name: str, password_stdin: bool, host: str | None, as_json: bool) -> None:
    """Give a user a new password, and print its URL."""
    broker().alter_user(name, password := _password(password_stdin))
    _show_url(target, name, password, host, as_json)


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
    broker().grant(permission, **scope)
    say(f"Granted {permission} to {scope['to']!r}.")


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


def _show_url(target: Target, name: str, password: str, host: str | None, as_json: bool) -> None:
    own = locate(target.url)
    hosts = (one if ":" in one else f"{one}:{own.port}" for one in (host or str(own)).split(","))
    url = format_url(",".join(hosts), name, password, target.database or own.database)
    if own.is_tls:
        checks = {"fingerprint": own.fingerprint, "ca": own.ca}
        query = urlencode({key: value for key, value in checks.items() if value}, safe="/")
        url = url.replace("brokerd", "brokerds", 1) + f"?{query}" * bool(query)
    if as_json:
        show_json({"url": url})
    else:
        click.echo(url)


COMMANDS = [user, grant, revoke]

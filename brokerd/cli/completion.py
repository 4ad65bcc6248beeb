"""The shell's completion of names, which asks the daemon. Without one, it offers nothing."""

import os
import shlex
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from threading import Thread

import click

from brokerd.cli.common import target
from brokerd_client import BrokerError, connect

_PATIENCE = 2.0
#: By a parameter's name: the view that lists what it may be.
_BY_PARAMETER = {
    "queue": "service_queues",
    **dict.fromkeys(("service", "from_service", "to_service", "new", "words"), "services"),
    "topic": "topics",
    "target_database": "databases",
}
#: The same for the NAME of `NOUN alter` and the like.
_BY_NOUN = {
    "queue": "service_queues",
    "service": "services",
    "topic": "topics",
    "database": "databases",
    "contract": "service_contracts",
    "schedule": "schedules",
    "route": "routes",
    "link": "links",
    "user": "users",
    "token": "tokens",
}


def equip(command: click.Command, path: str) -> None:
    noun, _, verb = path.partition(" ")
    for parameter in command.params:
        names: Callable[[click.Context], list[str]]
        if (path, parameter.name) == ("view", "name"):
            names = _view_names
        elif parameter.name == "old":
            names = _destinations
        elif parameter.name == "to" and noun in ("grant", "revoke"):
            names = partial(_ask, "users", "name")
        elif parameter.name in _BY_PARAMETER:
            names = partial(_ask, _BY_PARAMETER[parameter.name], "name")
        elif (
            parameter.name == "name"
            and noun in _BY_NOUN
            and verb not in ("create", "invite", "join")
        ):
            names = partial(_ask, _BY_NOUN[noun], "name")
        else:
            continue
        parameter._custom_shell_complete = partial(_complete, names)


def _complete(
    names: Callable[[click.Context], list[str]], context: click.Context, _: object, start: str
) -> list[str]:
    found = {name for name in names(context) if name.startswith(start) and name.isprintable()}
    is_bash = os.environ.get("_BROKERD_COMPLETE") == "bash_complete"  # the other shells quote
    return [shlex.quote(name) if is_bash else name for name in sorted(found)]


def _destinations(context: click.Context) -> list[str]:
    held = _ask("transmission_summary", "to_service_name", context)
    return held or _ask("services", "name", context)


def _view_names(context: click.Context) -> list[str]:
    from brokerd.admin.views import VIEWS

    return list(VIEWS)


def _ask(view: str, column: str, context: click.Context) -> list[str]:
    """On a thread, so that a daemon that is paused cannot hang the shell."""
    answer: Future[list[str]] = Future()

    def ask() -> None:
        rows = []
        with context.scope(cleanup=False), suppress(BrokerError, click.UsageError):
            url, database = target()
            with connect(url, database=database, reconnect_timeout=0) as broker:
                rows = broker.view(view)
        answer.set_result([row[column] for row in rows if row[column]])

    Thread(target=ask, daemon=True).start()
    with suppress(TimeoutError):
        return answer.result(_PATIENCE)
    return []

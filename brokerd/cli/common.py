"""What the commands share: the connection, and kinds of argument."""

import logging
import math
import signal
import sys
from collections.abc import Callable
from datetime import datetime
from importlib.util import find_spec
from typing import Any, NamedTuple
from uuid import UUID

import click
from click.shell_completion import CompletionItem

from brokerd import settings
from brokerd_client import Broker, connect
from brokerd_client.address import read_url_file

_RECONNECT_TIMEOUT = 10


class Target(NamedTuple):
    url: str | None
    database: str | None


def target() -> Target:
    """What --url, --data and --database say, before the command or after it."""
    given = click.get_current_context().meta
    url, data = given.get("url"), given.get("data")
    if url is not None and data is not None:
        raise click.UsageError("Pass only one of --url and --data.")
    return Target(url if data is None else read_url_file(data), given.get("database"))


def broker(database: str | None = None, patience: float = _RECONNECT_TIMEOUT) -> Broker:
    """A connection that closes when the command ends."""
    url, chosen = target()
    return click.get_current_context().with_resource(
        connect(url, database=database or chosen, reconnect_timeout=patience)
    )


def require_cluster_extra() -> None:
    if missing := [name for name in ("asyncpg", "zstandard") if find_spec(name) is None]:
        cure = "In brokerd's checkout, run: pip install '.[cluster]'"
        raise click.ClickException(f"A cluster needs {' and '.join(missing)}. {cure}")


def log_to_stderr() -> None:
    """For a command that keeps running. A user's own setup of logging comes first."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)


def clean_up_on_sigterm() -> None:
    """Have SIGTERM unwind the stack, so that a command stops what it started."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))


class Parsed(click.ParamType):  # type: ignore[type-arg]  # older clicks cannot subscript it
    def __init__(self, name: str, parse: Callable[[Any], Any], completes: str = "") -> None:
        self.name = name
        self._completes = completes  # "file" or "dir", for the shell to list
        self._parse = parse

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return [CompletionItem(incomplete, self._completes)] if self._completes else []

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise ValueError(f"{text} is not a number above 0")
    return number


POSITIVE = Parsed("number", _positive)


def _group(text: str) -> UUID | str:
    try:
        return UUID(text) if len(text) == 36 else text
    except ValueError:
        return text


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, value


def _moment(text: str) -> datetime:
    if (moment := datetime.fromisoformat(text)).tzinfo is None:
        raise ValueError(f"{text!r} needs a zone, such as Z or +01:00")
    return moment


def _since(text: str) -> datetime | float:
    return _moment(text) if text[4:5] == "-" else settings.seconds(text)


MOMENT = Parsed("time", _moment)
SINCE = Parsed("time", _since)
TIME = Parsed("time", settings.seconds)
WAIT = Parsed("time", lambda text: None if text == "forever" else settings.seconds(text))
GROUP = Parsed("group", _group)
PAIR = Parsed("name=value", _pair)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None and value != ()}

"""`peek`, `find` and `causes`, and the filters that they share with the repairs."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

import click

from brokerd.cli.common import GROUP, PAIR, SINCE, broker, given, json_option, options
from brokerd.cli.output import (
    Row,
    cut,
    progress_bar,
    say,
    show_json,
    show_messages,
    show_rows,
    warn,
)
from brokerd_protocol.operations import PLACES
from brokerd_protocol.text import counted

_filters = options(
    click.option("--to", "to_service", metavar="SERVICE", help="Only messages for this service."),
    click.option("--type", help="Only of this message type."),
    click.option("--group", type=GROUP, help="Only of this group, by name or id."),
    click.option("--header", "headers", type=PAIR, multiple=True, help="Only with this header."),
    click.option("--text", help="Only with this in the body, in any letter case."),
    click.option("--reason", help="Only with this in the reason or the last failure."),
    click.option("--cause", metavar="ID", help="Only of this cause, from `brokerd causes`."),
    click.option("--since", type=SINCE, help="Only as recent as 2h, or 2031-01-31T18:00Z."),
)


def search_options(*places: str) -> Callable[[Any], Any]:
    return options(
        click.option("--queue", help="Only messages that are in this queue, or for it."),
        _filters,
        click.option(
            "--place",
            "places",
            type=click.Choice(places, case_sensitive=False),
            multiple=True,
            help="Only those that are here.",
        ),
    )


def read_filters(values: dict[str, Any]) -> dict[str, Any]:
    """An empty value is refused, as it is usually a variable that the shell did not have."""
    filters = given(values)
    for name in (name for name, value in filters.items() if value == ""):
        raise click.UsageError(f"--{name.removesuffix('_service')} is empty. Give it a value.")
    if "headers" in filters:
        if len(dict(filters["headers"])) < len(filters["headers"]):
            raise click.UsageError("--header takes each name at most once.")
        filters["headers"] = dict(filters["headers"])
    return filters


@click.command()
@click.argument("queue")
@click.option("--top", type=int, default=100, show_default=True, help="The most messages to show.")
@click.option("--dialog", type=click.UUID, help="Only the unread messages of this dialog.")
@_filters
@json_option
def peek(queue: str, top: int, dialog: UUID | None, as_json: bool, **values: Any) -> None:
    """Show a queue's messages without taking them."""
    found = broker().peek(queue, top=top, dialog=dialog, **read_filters(values))
    show_messages(found, as_json, whole=False)


@click.command()
@click.argument("words", metavar="[TEXT]", required=False)
@search_options(*PLACES)
@click.option("--dialog", type=click.UUID, help="Only of this dialog.")
@click.option("--id", "ids", type=click.IntRange(1), multiple=True, help="Only this message.")
@click.option(
    "--limit", type=click.IntRange(1), default=100, show_default=True, help="The most to show."
)
@json_option
def find(words: str | None, limit: int, as_json: bool, **values: Any) -> None:
    """Find messages: queued, delayed, held, failing or dead. TEXT is short for --text."""
    if words is not None and values["text"] is not None:
        raise click.UsageError("Give the text once: as an argument, or with --text.")
    filters = read_filters(values if words is None else values | {"text": words})
    with progress_bar("Searching") as progress:
        body_limit = None if as_json else 1024
        found = broker().find(limit=limit + 1, body_limit=body_limit, progress=progress, **filters)
    if as_json:
        show_json([_with_text_body(row) for row in found[:limit]])
    else:
        columns = ["id", "place", "from_service:from", "to_service:to", "type", "group_name:group"]
        rows = [row | {"body": _shown_body(row), "why": _why(row)} for row in found[:limit]]
        show_rows(rows, False, [*columns, "enqueued_at:sent", "body", "why"], "No messages.")
    if len(found) > limit:
        warn(f"These are the first {limit:,}. Add a filter, or raise --limit.")


def _with_text_body(row: Row) -> Row:
    row = dict(row)
    body, row["body"] = row["body"], row.pop("text")
    return row | ({"body_base64": body} if row["body"] is None and body is not None else {})


def _shown_body(row: Row) -> object:
    return row["body"] if row["text"] is None else cut(row["text"])


def _why(row: Row) -> object:
    return row["reason"] if row["place"] in ("held", "delayed") else row["exception"]


@click.command()
@search_options("failing", "dead")
@click.option("--traceback", is_flag=True, help="Show one message's whole failure for each cause.")
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=50,
    show_default=True,
    help="The most causes to show.",
)
@json_option
def causes(traceback: bool, limit: int, as_json: bool, **values: Any) -> None:
    """Count dead letters and failing messages by cause."""
    with progress_bar("Counting") as progress:
        found = broker().causes(tracebacks=traceback, progress=progress, **read_filters(values))
    shown, rest = found[:limit], found[limit:]
    columns = ["messages", "exception", "place", "to_service:to", "last", "cause"]
    if as_json or not (traceback and shown):
        show_rows(shown, as_json, columns, "No message is failing or dead.")
    else:
        for row in shown:
            where = f"{row['messages']:,} {row['place']} for {row['to_service']}"
            say(f"{row['exception'] or '(hidden)'}", f"  {where}; cause {row['cause']}")
            say(*(f"    {line}" for line in (row["traceback"] or "").splitlines()), "")
    if rest:
        messages = counted(sum(row["messages"] for row in rest), "message")
        warn(f"{counted(len(rest), 'rarer cause')} with {messages} not shown. Raise --limit.")


COMMANDS = [peek, find, causes]

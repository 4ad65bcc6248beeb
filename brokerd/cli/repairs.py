"""`retry`, `discard`, `queue resume`, `redirect` and `purge`."""

import sys
from typing import Any

import click

from brokerd.cli.common import TIME, broker, json_option, options
from brokerd.cli.output import Row, progress_bar, say, show_json, warn
from brokerd.cli.search import read_filters, search_options
from brokerd_client import Broker
from brokerd_protocol.operations import STATES
from brokerd_protocol.text import counted

_PAST = {"retry": "Retried", "discard": "Discarded"}
_LEFT_SHOWN = 10

_dry_run = click.option("--dry-run", is_flag=True, help="Count them, and change nothing.")
_selecting = options(
    click.argument("ids", metavar="[ID]...", type=int, nargs=-1),
    search_options("failing", "dead"),
    click.option("--all", "is_all", is_flag=True, help="All of the database's, with no filter."),
    _dry_run,
    json_option,
)


@click.command()
@_selecting
def retry(**values: Any) -> None:
    """Post dead letters again, and end failing messages' pauses: by id, or by filter."""
    _repair("retry", yes=True, **values)


@click.command()
@_selecting
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. Only a terminal is asked.")
def discard(**values: Any) -> None:
    """Delete dead letters, and failing messages so that their dialogs go on."""
    _repair("discard", **values)


def _repair(
    action: str, is_all: bool, dry_run: bool, as_json: bool, yes: bool, **values: Any
) -> None:
    filters = read_filters(values)
    if not (filters or is_all):
        raise click.UsageError(f"Say what to {action}: ids, a filter such as --queue, or --all.")
    if is_all and "ids" in filters:
        raise click.UsageError("Pass ids or --all, and not both.")
    connected = broker()
    if list(filters) == ["ids"] and not (dry_run or as_json):
        for message_id in filters["ids"]:
            getattr(connected, action)(message_id)
            say(f"{_PAST[action]} {message_id}.")
        return
    if not (yes or dry_run) and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        counts = _in_slices(connected, action, True, filters)
        filters["before"] = counts["before"]  # so that what dies meanwhile is spared
        if counts["messages"]:
            click.confirm(f"Delete {_in_words(counts)} for good?", abort=True, err=True)
    counts = _in_slices(connected, action, dry_run, filters)
    if as_json:
        show_json(counts | {"dry_run": dry_run})
        return
    say(f"{f'Would {action}' if dry_run else _PAST[action]} {_in_words(counts)}.")
    for why, number in counts["skipped"].items():
        say(f"{'Would skip' if dry_run else 'Skipped'} {number:,}: {why}")
    if counts["failed_again"]:
        warn(f"{counts['failed_again']:,} of them have failed again. See `brokerd causes`.")


def _in_slices(connected: Broker, action: str, dry_run: bool, filters: Row) -> Row:
    with progress_bar("Counting" if dry_run else f"{action.title()}ing") as progress:
        return dict(
            getattr(connected, action)(all=True, dry_run=dry_run, progress=progress, **filters)
        )


def _in_words(counts: Row) -> str:
    failing = f" and {counted(counts['failing'], 'failing message')}" * bool(counts["failing"])
    return counted(counts["dead"], "dead letter") + failing


@click.command()
@click.argument("name")
@_dry_run
@json_option
def resume(name: str, dry_run: bool, as_json: bool) -> None:
    """Wake a queue's paused and parked groups, so that their messages are tried again now."""
    connected = broker()
    with progress_bar("Resuming") as progress:
        number = connected.resume_queue(name, dry_run=dry_run, progress=progress)
    if as_json:
        show_json({"messages": number, "dry_run": dry_run})
    else:
        say(f"{'Would wake' if dry_run else 'Woke'} {counted(number, 'failing message')}.")
    if connected.view("service_queues", name=name, is_receive_enabled=False):
        warn("The queue is disabled. Enable it with `brokerd queue alter --enable`.")


@click.command()
@click.argument("old")
@click.argument("new")
@_dry_run
@json_option
def redirect(old: str, new: str, dry_run: bool, as_json: bool) -> None:
    """Send what is held for the service OLD on to NEW, unless OLD may have seen some of it."""
    with progress_bar("Redirecting") as progress:
        counts = broker().redirect(old, new, dry_run=dry_run, progress=progress)
    counts = _report("redirect", counts, dry_run, as_json)
    if counts["dialogs_left"] and not as_json:
        dialogs, messages = counts["dialogs_left"], counts["messages_left"]
        say(f"Left {counted(dialogs, 'dialog')} with {counted(messages, 'message')}:")
        say(*(f"  {one['dialog']}  {one['reason']}" for one in counts["left"][:_LEFT_SHOWN]))
        say(*["  ..."] * (counts["dialogs_left"] > _LEFT_SHOWN))


@click.command()
@click.option("--queue", help="Only dialogs that receive on this queue.")
@click.option("--service", help="Only this service's dialogs.")
@click.option("--to", "to_service", metavar="SERVICE", help="Only dialogs that send to this one.")
@click.option(
    "--state", type=click.Choice(STATES, case_sensitive=False), help="Only in this state."
)
@click.option("--older-than", type=TIME, help="Only dialogs that have been idle for this long.")
@_dry_run
@json_option
def purge(dry_run: bool, as_json: bool, **filters: Any) -> None:
    """Delete dialogs and their messages for good. Their far sides get an Error."""
    if set(filters.values()) == {None}:
        raise click.UsageError(
            "Say what to purge: --queue, --service, --to, --state or --older-than."
        )
    with progress_bar("Purging") as progress:
        counts = broker().purge(dry_run=dry_run, progress=progress, **filters)
    _report("purge", counts, dry_run, as_json)


def _report(action: str, counts: Row | None, dry_run: bool, as_json: bool) -> Row:
    if counts is None:
        raise click.ClickException(
            f"The {action} finished, but a broken connection lost its counts."
        )
    if as_json:
        show_json(counts | {"dry_run": dry_run})
    else:
        verb = f"Would {action}" if dry_run else f"{action.title().removesuffix('e')}ed"
        messages = counted(counts["messages"], "message")
        say(f"{verb} {counted(counts['dialogs'], 'dialog')} with {messages}.")
    return counts


COMMANDS = [retry, discard, redirect, purge]

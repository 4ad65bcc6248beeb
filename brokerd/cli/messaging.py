"""Sending, receiving and ending. Each command is one transaction."""

import json
import sys
from typing import Any, BinaryIO
from uuid import UUID

import click

from brokerd.cli import running
from brokerd.cli.common import GROUP, MOMENT, PAIR, TIME, WAIT, broker, given, json_option, options
from brokerd.cli.output import say, show_json, show_messages
from brokerd_client import Message, Transaction

_content = options(
    click.option("--file", type=click.File("rb"), help="Take the body from a file; - is stdin."),
    click.option("--type", help="The message type.  [default: DEFAULT]"),
    click.option("--header", "headers", type=PAIR, multiple=True, help="Add a header."),
)
_addressing = options(
    click.option("--contract", help="The new dialog's contract.  [default: DEFAULT]"),
    click.option("--target-group", help="Name the dialog's group at the target."),
    click.option("--broker-instance", type=click.UUID, help="Aim at this broker id."),
)
_opening = options(
    _addressing,
    click.option("--group", type=GROUP, help="Put the dialog in this group, by name or id."),
    click.option("--lifetime", type=TIME, help="Fail the dialog after this long."),
    click.option("--delay", type=TIME, help="Deliver no sooner than this."),
)
_OPENING_OPTIONS = ("contract", "target_group", "broker_instance", "group", "lifetime")


def _message(body: str | None, values: dict[str, Any]) -> dict[str, Any]:
    """The client's arguments for a message."""
    values = given(values)
    file: BinaryIO | None = values.pop("file", None)
    if (file is None) == (body is None):
        raise click.UsageError("Give the body once: as an argument ('' for none), or with --file.")
    if "headers" in values:
        values["headers"] = dict(values["headers"])
    return values | {"body": body if file is None else file.read()}


@click.command()
@click.argument("words", metavar="[FROM TO] [BODY]", nargs=-1)
@click.option("--dialog", "dialogs", type=click.UUID, multiple=True, help="Send on this dialog.")
@_content
@_opening
@click.option("--end", is_flag=True, help="End this side of the dialog afterwards.")
@json_option
def send(
    words: tuple[str, ...], dialogs: tuple[UUID, ...], end: bool, as_json: bool, **values: Any
) -> None:
    """Send a message on a new dialog from FROM to TO, or on --dialog. Prints the handle."""
    names = 0 if dialogs else 2
    if not names <= len(words) <= names + 1:
        raise click.UsageError("Give FROM TO BODY, or --dialog HANDLE BODY.")
    message = _message(next(iter(words[names:]), None), values)
    opening = {name: message.pop(name) for name in _OPENING_OPTIONS if name in message}
    if dialogs and opening:
        flag = next(iter(opening)).replace("_", "-")
        raise click.UsageError(f"--{flag} is for a new dialog, so it cannot go with --dialog.")
    with broker().transaction() as tx:
        handles = list(dialogs) or [tx.begin_dialog(words[0], words[1], **opening)]
        tx.send(handles, **message)
        for handle in handles if end else ():
            tx.end(handle)
    if as_json:
        show_json({"dialog": handles[0], "dialogs": handles})
    else:
        say(*map(str, handles))


@click.command()
@click.argument("from_service", metavar="FROM")
@click.argument("to_service", metavar="TO")
@click.argument("body", required=False)
@_content
@_opening
@click.option("--at", type=MOMENT, help="Deliver then: 2031-01-31T18:00Z.")
@click.option("--label", help="Name it for `cancel`, replacing a waiting post of that name.")
def post(from_service: str, to_service: str, body: str | None, **values: Any) -> None:
    """Send one message, one way, with no dialog to end."""
    message = _message(body, values)
    with broker().transaction() as tx:
        tx.post(from_service, to_service, **message)


@click.command()
@click.argument("from_service", metavar="FROM")
@click.argument("label")
def cancel(from_service: str, label: str) -> None:
    """Withdraw a post that was given --label, before its time."""
    with broker().transaction() as tx:
        if not tx.cancel(from_service, label):
            raise click.ClickException(f"No post of {from_service!r} waits with that label.")
    say(f"The post {label!r} is withdrawn.")


@click.command()
@click.argument("from_service", metavar="FROM")
@click.argument("topic")
@click.argument("body", required=False)
@_content
@_opening
def publish(from_service: str, topic: str, body: str | None, **values: Any) -> None:
    """Post a message to each of a topic's subscribers."""
    message = _message(body, values)
    with broker().transaction() as tx:
        tx.publish(from_service, topic, **message)


@click.command()
@click.argument("from_service", metavar="FROM")
@click.argument("to_service", metavar="TO")
@click.argument("body", required=False)
@_content
@_addressing
@click.option("--timeout", type=TIME, default="30s", show_default=True, help="How long to wait.")
@json_option
def request(
    from_service: str, to_service: str, body: str | None, as_json: bool, **values: Any
) -> None:
    """Send a message and print the reply."""
    message = _message(body, values)
    show_messages([broker().request(from_service, to_service, **message)], as_json, whole=True)


@click.command()
@click.argument("queue")
@click.option("--top", type=int, default=100, show_default=True, help="The most messages to take.")
@click.option("--timeout", type=WAIT, default="0", help="Wait this long for one, or `forever`.")
@click.option("--dialog", type=click.UUID, help="Only from this dialog.")
@click.option("--group", type=GROUP, help="Only from this group, by name or id.")
@click.option("--groups", type=int, help="From up to this many groups.  [default: 1]")
@click.option("--reply", metavar="BODY", help="Answer each application message with this.")
@click.option("--end", is_flag=True, help="End each dialog that a message came on.")
@click.option(
    "--exec",
    "command",
    metavar="COMMAND",
    help="Run this for each message, with its body on stdin. Commit only if all succeed.",
)
@json_option
def receive(
    queue: str,
    timeout: float | None,
    reply: str | None,
    end: bool,
    command: str | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Take the messages of the next group. They are gone only once they have been printed."""
    if command is not None and (as_json or not command.strip()):
        raise click.UsageError("--exec needs a command, and prints only what that does.")
    with broker().transaction() as tx:
        messages = tx.receive(queue, timeout=timeout, **given(values))
        _answer(tx, messages, reply, end)
        tx.flush()
        if command is None:
            show_messages(messages, as_json, whole=True)
            sys.stdout.flush()
        elif failure := running.run_for_each(command, messages):
            tx.rollback(failure)
            raise click.ClickException(f"{failure} The messages stay in the queue.")


def _answer(tx: Transaction, messages: list[Message], reply: str | None, end: bool) -> None:
    for message in messages:
        if reply is not None and not (message.is_end or message.is_error or message.is_timer):
            tx.reply(message, reply)
    for dialog in dict.fromkeys(message.dialog for message in messages) if end else ():
        tx.end(dialog)


@click.command()
@click.argument("dialog", type=click.UUID)
@click.option("--error", type=int, help="Fail it with this code, above 0.")
@click.option("--description", help="What went wrong; goes with --error.")
@click.option("--cleanup", is_flag=True, help="Delete it and its messages, telling no one.")
def end(dialog: UUID, **values: Any) -> None:
    """End this side of a dialog. Its unread messages become dead letters."""
    with broker().transaction() as tx:
        tx.end(dialog, **values)


@click.command()
@click.argument("dialog", type=click.UUID)
@click.argument("time", type=TIME, required=False)
@click.option("--cancel", is_flag=True, help="Cancel the timer, even if it has fired unread.")
def timer(dialog: UUID, time: float | None, cancel: bool) -> None:
    """Have a timer message put in the dialog's own queue after TIME."""
    if cancel != (time is None):
        raise click.UsageError("Give either a TIME or --cancel.")
    with broker().transaction() as tx:
        tx.set_timer(dialog, time)


@click.command()
@click.argument("dialog", type=click.UUID)
@click.argument("group", type=GROUP)
def move(dialog: UUID, group: UUID | str) -> None:
    """Move a dialog to another group of its service, by name or id."""
    with broker().transaction() as tx:
        tx.move(dialog, group)


@click.command("next-group")
@click.argument("queue")
@click.option("--timeout", type=WAIT, default="0", help="Wait this long for one, or `forever`.")
@json_option
def next_group(queue: str, timeout: float | None, as_json: bool) -> None:
    """Print the id of the group that would be received next."""
    with broker().transaction() as tx:
        group = tx.next_group(queue, timeout=timeout)
    if as_json:
        show_json({"group": group})
    elif group is not None:
        say(str(group))


@click.group()
def state() -> None:
    """A conversation group's state."""


_whose = options(
    click.argument("group", type=GROUP),
    click.option("--service", help="The group's service; needed with a name."),
)


@state.command("get")
@_whose
@json_option
def get_state(group: UUID | str, service: str | None, as_json: bool) -> None:
    """Print a group's state."""
    with broker().transaction() as tx:
        value = tx.get_state(group, service=service)
    if not as_json:
        say(repr(value))
        return
    try:
        show_json(value)
    except TypeError:
        raise click.ClickException("The state has keys that JSON lacks. Omit --json.") from None


@state.command("set", context_settings={"ignore_unknown_options": True})  # VALUE may be -5
@_whose
@click.argument("value")
def set_state(group: UUID | str, service: str | None, value: str) -> None:
    """Replace a group's state with VALUE, which is JSON. null removes it."""
    try:
        parsed = json.loads(value)
        json.dumps(parsed, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"VALUE is not JSON: {error}.") from None
    with broker().transaction() as tx:
        tx.set_state(group, parsed, service=service)


COMMANDS = [send, post, cancel, publish, request, receive, end, timer, move, next_group, state]

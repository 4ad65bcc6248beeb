"""`brokerd NOUN create | alter | drop | list`. Each passes what it is given to the client."""

from collections.abc import Callable
from typing import Any, BinaryIO

import click

from brokerd.cli.common import TIME, Parsed, broker, given, json_option, options
from brokerd.cli.output import say, show_rows
from brokerd.cli.repairs import resume
from brokerd_protocol.operations import POISON_POLICIES, SENDERS, VALIDATIONS
from brokerd_protocol.system import DEFAULT, QUEUE_ACTIVATION, QUEUE_DISABLED
from brokerd_protocol.text import unicode_encoding

Decorator = Callable[[Any], Any]


def _noun(noun: str, about: str, view: str, columns: list[str]) -> click.Group:
    group = click.Group(noun, help=about)

    @group.command("list", help=f"List every {noun.replace('-', ' ')}.")
    @json_option
    def list_them(as_json: bool) -> None:
        rows = [row for row in broker().view(view) if not _is_hidden(row)]
        show_rows(rows, as_json, columns, f"None yet. Add one with `brokerd {noun} create`.")

    return group


def _is_hidden(row: dict[str, Any]) -> bool:
    return bool(row.get("is_system")) and row["name"] != DEFAULT


def _verb(group: click.Group, verb: str, about: str, *parameters: Decorator) -> None:
    noun = str(group.name).replace("-", " ")
    outcome = {"create": "is defined", "alter": "is altered", "drop": "is dropped"}[verb]

    @group.command(verb, help=about)
    @click.argument("name")
    @options(*parameters)
    def command(name: str, **values: Any) -> None:
        values = given(values)
        if values.pop("initiator_only", False):
            if "contracts" in values:
                raise click.UsageError("Pass only one of --contract and --initiator-only.")
            values["contracts"] = []
        if verb == "alter" and not values:
            raise click.UsageError("Say what to change.")
        getattr(broker(), f"{verb}_{noun.replace(' ', '_')}")(name, **values)
        say(f"The {noun} {name!r} {outcome}.")


def _read_schema(_: click.Context, __: click.Parameter, file: BinaryIO | None) -> str | None:
    if file is None:
        return None
    content = file.read()
    try:
        return content.decode(unicode_encoding(content))
    except UnicodeError:
        raise click.BadParameter("The file is not UTF-8 or UTF-16. Save it as UTF-8.") from None


def _usage(text: str) -> tuple[str, str]:
    name, _, sender = text.rpartition("=")
    if not name or sender.lower() not in SENDERS:
        raise ValueError(f"{text!r} is not TYPE=initiator, TYPE=target or TYPE=any")
    return name, sender.lower()


def _read_usages(context: click.Context, argument: click.Parameter, usages: Any) -> dict[str, str]:
    if len(dict(usages)) < len(usages):
        raise click.BadParameter("A type is listed twice. If both sides send it, say TYPE=any.")
    return dict(usages)


def _switch(flags: str, name: str, about: str) -> Decorator:
    return click.option(flags, name, is_flag=True, default=None, help=about)


def _choice(*choices: str) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


database = _noun(
    "database",
    "Databases: separate sets of objects in one daemon.",
    "databases",
    ["name", "service_broker_guid:broker_id", "is_broker_enabled:enabled"],
)
_verb(database, "create", "Create a database.")
_verb(
    database,
    "alter",
    "Enable or disable a database's broker, or deal with all its dialogs.",
    _switch("--enable/--disable", "enabled", "While it is disabled, its messages are held."),
    _switch("--new-broker", "new_broker", "Erase its dialogs and draw a new broker id."),
    _switch("--error-conversations", "error_conversations", "Fail each of its dialogs."),
    _switch("--honor-priority/--ignore-priority", "honor_priority", "When sending over links."),
)
_verb(database, "drop", "Delete a database with all its messages.")

message_type = _noun(
    "message-type",
    "Message types: names for bodies, and how they are validated.",
    "service_message_types",
    ["name", "validation_name:validation"],
)
_schema = click.option(
    "--schema", type=click.File("rb"), callback=_read_schema, help="The XSD or JSON Schema file."
)
_validations = _choice(*VALIDATIONS)
_verb(
    message_type,
    "create",
    "Create a message type.",
    click.option("--validation", type=_validations),
    _schema,
)
_verb(
    message_type,
    "alter",
    "Change a message type's validation.",
    click.option("--validation", type=_validations, required=True),
    _schema,
)
_verb(message_type, "drop", "Drop a message type that no contract uses.")

contract = _noun(
    "contract",
    "Contracts: who may send which types.",
    "service_contracts",
    ["name", "message_types"],
)


def _usages(name: str) -> Decorator:
    kind = Parsed("usage", _usage)
    return click.argument(
        name, metavar="TYPE=SENDER...", nargs=-1, required=True, type=kind, callback=_read_usages
    )


_verb(
    contract, "create", "Create a contract. SENDER is initiator, target or any.", _usages("types")
)
_verb(contract, "alter", "Add types to a contract. Its open dialogs go on.", _usages("add_types"))
_verb(contract, "drop", "Drop a contract that no service lists, failing its dialogs.")

queue = _noun(
    "queue",
    "Queues: where messages wait to be received.",
    "service_queues",
    [
        "name",
        "depth",
        "is_receive_enabled:enabled",
        "is_retention_enabled:retention",
        "poison",
        "max_messages",
    ],
)
_queue_options = (
    _switch("--enable/--disable", "enabled", "While it is disabled, its messages are held."),
    _switch("--retention/--no-retention", "retention", "Keep messages until their dialog ends."),
    click.option("--poison", type=_choice(*POISON_POLICIES), help="What repeated rollbacks do."),
    click.option("--max-attempts", type=int, help="For dead_letter and park: failures allowed."),
    click.option("--retry-delay", type=TIME, help="The pause after a first failure; 0 unsets it."),
    click.option("--retry-max-delay", type=TIME, help="The longest pause; 0 unsets it."),
    click.option("--max-messages", type=int, help="Its size limit; 0 is none."),
    click.option("--activation", metavar="PROGRAM", help="Start this as its reader; '' for none."),
    click.option("--max-readers", type=int, help="The most readers to start at once."),
    _switch("--activation-on/--activation-off", "activation_enabled", "Whether to start readers."),
)
_verb(queue, "create", "Create a queue.", *_queue_options)
_verb(queue, "alter", "Change a queue.", *_queue_options)
_verb(queue, "drop", "Drop a queue that no service uses.")
queue.add_command(resume)

service = _noun(
    "service",
    "Services: the names that dialogs are held between.",
    "services",
    ["name", "queue", "contracts", "dialogs", "half_closed", "idle_limit"],
)
_service_options = (
    click.option("--queue", help="Its queue. A new service gets one of its name."),
    click.option("--contract", "contracts", multiple=True, help="Accept this, not DEFAULT."),
    _switch("--initiator-only", "initiator_only", "Accept no contract."),
    click.option("--idle-limit", type=TIME, help="Remove dialogs idle for this long; 0 is never."),
)
_verb(service, "create", "Create a service.", *_service_options)
_verb(
    service,
    "alter",
    "Change a service.",
    *_service_options,
    click.option("--add-contract", "add_contracts", multiple=True, help="Also accept this."),
    click.option("--drop-contract", "drop_contracts", multiple=True, help="Stop accepting this."),
)
_verb(service, "drop", "Drop a service. Its unread messages become dead letters.")

priority = _noun(
    "priority",
    "Priorities: which dialogs are received first.",
    "conversation_priorities",
    ["name", "priority:level", "contract", "local_service", "remote_service_name:remote_service"],
)
_criteria = [
    click.option(flag, help="Match only this one; ANY matches all.")
    for flag in ("--contract", "--local-service", "--remote-service")
]
_verb(
    priority,
    "create",
    "Create a priority, from 1 to 10.",
    click.argument("level", type=int),
    *_criteria,
)
_verb(
    priority,
    "alter",
    "Change a priority, for new dialogs.",
    click.option("--level", type=int),
    *_criteria,
)
_verb(priority, "drop", "Drop a priority.")

schedule = _noun(
    "schedule",
    "Schedules: a post at each time that a cron expression names.",
    "schedules",
    ["name", "cron", "timezone", "to_service_name:to", "message_type_name:type", "next_time"],
)
_schedule_options = (
    click.option("--body", help="The message's text."),
    click.option("--type", help="The message type."),
    click.option("--contract"),
    click.option("--timezone", help="An IANA name, such as Europe/Berlin. A new one has UTC."),
)
_verb(
    schedule,
    "create",
    "Post from FROM to TO at each time of CRON, such as '30 2 * * MON-FRI'.",
    click.argument("cron"),
    click.argument("from_service", metavar="FROM"),
    click.argument("to_service", metavar="TO"),
    *_schedule_options,
)
_verb(
    schedule,
    "alter",
    "Change a schedule.",
    click.option("--cron"),
    click.option("--from", "from_service"),
    click.option("--to", "to_service"),
    *_schedule_options,
)
_verb(schedule, "drop", "Drop a schedule.")

topic = _noun("topic", "Topics: one message to many services.", "topics", ["name", "subscribers"])
_verb(topic, "create", "Create a topic.")
_verb(topic, "drop", "Drop a topic.")
_at_link = click.option("--link", metavar="NAME", help="The service is on this linked daemon.")


@topic.command()
@click.argument("topic")
@click.argument("service")
@_at_link
def subscribe(topic: str, service: str, link: str | None) -> None:
    """Give SERVICE everything published to TOPIC from now on."""
    broker().subscribe(topic, service, link=link)
    say(f"The service {service!r} is subscribed to {topic!r}.")


@topic.command()
@click.argument("topic")
@click.argument("service")
@_at_link
def unsubscribe(topic: str, service: str, link: str | None) -> None:
    """End a subscription. Messages that are already queued stay."""
    broker().unsubscribe(topic, service, link=link)
    say(f"The service {service!r} is not subscribed to {topic!r}.")


notification = _noun(
    "event-notification",
    "Event notifications: a message when rollbacks disable a queue.",
    "event_notifications",
    ["name", "event", "queue", "service_name:service"],
)
_verb(
    notification,
    "create",
    "Tell SERVICE whenever rollbacks disable QUEUE, or it needs a reader.",
    click.option("--event", type=_choice(QUEUE_DISABLED, QUEUE_ACTIVATION)),
    click.argument("queue"),
    click.argument("service"),
    click.option("--broker-instance", type=click.UUID, help="The broker id of the service."),
)
_verb(notification, "drop", "Drop an event notification, ending its dialog.")

route = _noun(
    "route",
    "Routes: which daemon a service's new dialogs go to.",
    "routes",
    ["name", "remote_service_name:service", "broker_instance", "address", "lifetime:expires"],
)
_route_options = (
    click.option("--service", help="The service that it leads to. Default: any."),
    click.option("--broker-instance", type=click.UUID, help="That service's broker id."),
    click.option("--lifetime", type=TIME, help="Ignore the route after this long."),
)
_verb(
    route,
    "create",
    "Create a route. ADDRESS is link://NAME, tcp://HOST:PORT or local.",
    click.argument("address"),
    *_route_options,
)
_verb(route, "alter", "Change a route.", click.option("--address"), *_route_options)
_verb(route, "drop", "Drop a route. Dialogs that have begun keep their daemon.")

COMMANDS = [database, message_type, contract, queue, service, priority, topic, notification, route]
COMMANDS += [schedule]

"""The table of what a file can define: each kind, its keys, and where a view shows them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any, NamedTuple
from uuid import UUID

from brokerd import settings
from brokerd.engine.queries import AUTO_CREATED_LOCAL, host_and_port
from brokerd.engine.state.entries import LINK, LOCAL, TCP
from brokerd.engine.state.spelling import did_you_mean
from brokerd_client import Broker, BrokerError, UnknownObject
from brokerd_protocol import operations as ops
from brokerd_protocol.fields import MAX_SECONDS
from brokerd_protocol.system import DEFAULT, QUEUE_ACTIVATION, QUEUE_DISABLED

Values = dict[str, Any]

#: As a default: the key must be given.
REQUIRED: Any = object()
LOCAL_ROUTE = AUTO_CREATED_LOCAL
USUAL_LOCAL_ROUTE = {"address": LOCAL, "service": None, "broker_instance": None, "expires": None}
#: A database's own keys. One that is left out stays as it is.
OPTIONS = ("enabled", "honor_priority", "local_route")
ACTIVATION_KEYS = ("activation", "max_readers", "activation_enabled")


@dataclass
class Definitions:
    """One database's definitions. Each object has every key of its kind."""

    options: dict[str, bool] = field(default_factory=dict)
    objects: dict[str, dict[str, Values]] = field(default_factory=lambda: {k: {} for k in KINDS})
    built_in: dict[str, set[str]] = field(default_factory=lambda: {k: set() for k in KINDS})


class Key(NamedTuple):
    parse: Callable[[Any], Any]  # raises ValueError
    column: str | Callable[[Values], Any]
    default: Any = None
    refers_to: str | None = None  # the kind of object that the value names


class Kind(NamedTuple):
    noun: str  # as in the client's create_NOUN
    view: str
    keys: dict[str, Key]


def text(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("it must be text in quotes, and not empty")
    return value


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("it must be true or false, without quotes")
    return value


def _whole(least: int, most: int = 2**31 - 1) -> Callable[[Any], int]:
    def parse(value: object) -> int:
        if type(value) is not int or not least <= value <= most:
            raise ValueError(
                f"it must be a whole number from {least} to {most}"
                + (", without quotes" if isinstance(value, str) else "")
            )
        return value

    return parse


def _one_of(*words: str) -> Callable[[Any], str]:
    def parse(value: object) -> str:
        if value not in words:
            near = did_you_mean(str(value), words)
            raise ValueError(f"it must be one of {', '.join(words)}{near and '.'}{near}")
        return str(value)

    return parse


def _names(value: object) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(name, str) and name for name in value):
        raise ValueError('it must be a list of names, such as ["a", "b"]')
    return sorted(set(value))


def _senders(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(sender in ops.SENDERS for sender in value.values()):
        raise ValueError('it must give each message type "initiator", "target" or "any"')
    if all(sender == "target" for sender in value.values()):
        raise ValueError('it needs a message type that is sent by "initiator" or "any"')
    return value


def _linked(value: object) -> dict[str, list[str]]:
    if not isinstance(value, dict):
        raise ValueError('it must give each link its services, such as { office = ["audit"] }')
    return {link: listed for link, names in value.items() if (listed := _names(names))}


def _limit(value: object) -> int | None:
    return _whole(0, 2**63 - 1)(value) or None


def _time(value: object) -> float | None:
    if (seconds := settings.seconds(value)) > MAX_SECONDS:
        raise ValueError(f"it must be at most {MAX_SECONDS} s")
    return (int(seconds) if seconds.is_integer() else seconds) or None


def _time_key(column: str) -> Key:
    return Key(_time, lambda row: _time(f"{row.get(column) or 0:f}"))


def _any_text(value: object) -> str | None:
    return None if value == "" else text(value)


def _hex(value: object) -> str:
    try:
        return bytes.fromhex(text(value)).hex()
    except ValueError:
        raise ValueError('it must be bytes in hexadecimal, such as "00ff"') from None


def _text_body(row: Values) -> str | None:
    return (row["encoding"] and row["message_body"].decode(row["encoding"])) or None


def _binary_body(row: Values) -> str | None:
    return None if row["encoding"] else (row["message_body"] or b"").hex() or None


def _criterion(value: object) -> str | None:
    return None if value == "ANY" else text(value)


def _uuid(value: object) -> str:
    try:
        return str(UUID(text(value)))
    except ValueError:
        raise ValueError("it must be a UUID in quotes") from None


def _moment(value: object) -> datetime:
    if not isinstance(value, datetime) or value.tzinfo is None or not 1970 < value.year < 9999:
        raise ValueError("it must be a time with its zone, such as 2031-01-31T18:00:00Z, unquoted")
    return value.astimezone(UTC).replace(microsecond=0)


def _address(value: object) -> str:
    """The address as the daemon spells it, so that the file and the view compare equal."""
    given = text(value).strip()
    if given.lower() == LOCAL:
        return LOCAL
    if given.lower().startswith(LINK) and len(given) > len(LINK):
        return LINK + given[len(LINK) :]
    try:
        if given.lower().startswith(TCP):
            return TCP + host_and_port(given)
    except BrokerError:
        pass
    raise ValueError("it must be tcp://HOST:PORT, link://NAME or local")


def _of_activation(parse: Callable[[Any], Any], column: str, default: object) -> Key:
    """Only a program's activation is in the file. A procedure's belongs to T-SQL."""

    def read(row: Values) -> Any:
        runs_program = row["activation_procedure"] and row["execute_as_principal_id"] is None
        return row[column] if runs_program else default

    return Key(parse, read, default)


def _sorted_types(row: Values) -> dict[str, str]:
    return dict(sorted(row["message_types"].items()))


def _subscribers(row: Values, link: str | None) -> list[str]:
    return sorted(one["service"] for one in row["subscriptions"] if one["link"] == link)


def _linked_subscribers(row: Values) -> dict[str, list[str]]:
    links = sorted({one["link"] for one in row["subscriptions"]} - {None})
    return {link: _subscribers(row, link) for link in links}


#: In the order of creation: each refers only to kinds above it.
KINDS: dict[str, Kind] = {
    "message_types": Kind(
        "message_type",
        "service_message_types",
        {
            "validation": Key(_one_of(*ops.VALIDATIONS), "validation_name", "none"),
            "schema": Key(text, "schema"),
        },
    ),
    "contracts": Kind(
        "contract",
        "service_contracts",
        {"types": Key(_senders, _sorted_types, REQUIRED, "message_types")},
    ),
    "queues": Kind(
        "queue",
        "service_queues",
        {
            "enabled": Key(switch, "is_receive_enabled", True),
            "retention": Key(switch, "is_retention_enabled", False),
            "poison": Key(_one_of(*ops.POISON_POLICIES), "poison", "backoff"),
            "max_attempts": Key(_whole(1), "max_attempts", 5),
            "retry_delay": _time_key("retry_delay"),
            "retry_max_delay": _time_key("retry_max_delay"),
            "max_messages": Key(_limit, "max_messages"),
            "activation": _of_activation(text, "activation_procedure", None),
            "max_readers": _of_activation(_whole(0), "max_readers", 1),
            "activation_enabled": _of_activation(switch, "is_activation_enabled", True),
        },
    ),
    "services": Kind(
        "service",
        "services",
        {
            "queue": Key(text, "queue", None, "queues"),  # left out, it is the service's name
            "contracts": Key(_names, lambda row: sorted(row["contracts"]), [DEFAULT], "contracts"),
            "idle_limit": _time_key("idle_limit"),
        },
    ),
    "priorities": Kind(
        "priority",
        "conversation_priorities",
        {
            "level": Key(_whole(1, 10), "priority", REQUIRED),
            "contract": Key(_criterion, "contract", None, "contracts"),
            "local_service": Key(_criterion, "local_service", None, "services"),
            "remote_service": Key(_criterion, "remote_service_name"),
        },
    ),
    "topics": Kind(
        "topic",
        "topics",
        {
            "subscribers": Key(_names, lambda row: _subscribers(row, None), [], "services"),
            "linked_subscribers": Key(_linked, _linked_subscribers, {}),
        },
    ),
    "routes": Kind(
        "route",
        "routes",
        {
            "address": Key(_address, lambda row: _address(row["address"]), REQUIRED),
            "service": Key(text, "remote_service_name"),
            "broker_instance": Key(_uuid, "broker_instance"),
            "expires": Key(_moment, lambda row: row["lifetime"] and _moment(row["lifetime"])),
        },
    ),
    "schedules": Kind(
        "schedule",
        "schedules",
        {
            "cron": Key(text, "cron", REQUIRED),
            "timezone": Key(text, "timezone", "UTC"),
            "from_service": Key(text, "from_service_name", REQUIRED, "services"),
            "to_service": Key(text, "to_service_name", REQUIRED),
            "contract": Key(text, "service_contract_name", DEFAULT, "contracts"),
            "type": Key(text, "message_type_name", DEFAULT),
            "body": Key(_any_text, _text_body),
            "body_hex": Key(_hex, _binary_body),
        },
    ),
    "event_notifications": Kind(
        "event_notification",
        "event_notifications",
        {
            "queue": Key(text, "queue", REQUIRED, "queues"),
            "service": Key(text, "service_name", REQUIRED),
            "event": Key(_one_of(QUEUE_DISABLED, QUEUE_ACTIVATION), "event", QUEUE_DISABLED),
            "broker_instance": Key(_uuid, "broker_instance"),
        },
    ),
}


def title(kind: str, name: str) -> str:
    return f"{KINDS[kind].noun.replace('_', ' ')} {name!r}"


def fetch(broker: Broker, database: Values) -> Definitions:
    """What the connection's database has now. `database` is its row in the view `databases`."""
    found = Definitions()
    for name, kind in KINDS.items():
        readers = {
            key: itemgetter(spec.column) if isinstance(spec.column, str) else spec.column
            for key, spec in kind.keys.items()
        }
        for row in sorted(_rows(broker, kind.view), key=itemgetter("name")):
            if row.get("is_system"):
                found.built_in[name].add(row["name"])
            else:
                found.objects[name][row["name"]] = {key: read(row) for key, read in readers.items()}
    found.options = {
        "enabled": database["is_broker_enabled"],
        "honor_priority": database["is_broker_priority_honored"],
        "local_route": LOCAL_ROUTE in found.objects["routes"],
    }
    return found


def _rows(broker: Broker, view: str) -> list[Values]:
    try:
        return broker.view(view)
    except UnknownObject:  # an older daemon has no such kind of object
        return []


def of_new_database(built_in: dict[str, set[str]]) -> Definitions:
    options = {"enabled": True, "honor_priority": False, "local_route": True}
    fresh = Definitions(options, built_in=built_in)
    fresh.objects["routes"][LOCAL_ROUTE] = dict(USUAL_LOCAL_ROUTE)
    return fresh

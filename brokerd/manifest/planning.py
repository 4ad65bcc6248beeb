"""The changes that take a database from what it has to what is wanted, in an order that works."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from operator import methodcaller
from typing import Any, NamedTuple

from brokerd.engine.state.entries import allows_all, is_made_by_join
from brokerd.manifest.checking import criteria
from brokerd.manifest.kinds import ACTIVATION_KEYS, KINDS, LOCAL_ROUTE, Definitions, Values, title
from brokerd.manifest.writing import literal
from brokerd_client import Broker

CREATE, ALTER, DROP, KEEP = "create", "alter", "drop", "keep"

# The daemon takes a lifetime and not a time, and its clock is not ours.
_CLOCK_SLACK = timedelta(minutes=1)
_AT_ONCE = 0.001
_DELAYS = ("retry_delay", "retry_max_delay")
_COSTS = {
    "services": "its dialogs fail, and unread messages become dead letters",
    "contracts": "its dialogs fail",
}


class Change(NamedTuple):
    action: str
    subject: str
    details: list[str]
    calls: list[Callable[[Broker], object]]


def plan(database: str, wanted: Definitions, current: Definitions, drop: bool) -> list[Change]:
    """What would be dropped is listed as kept, unless `drop` is set."""
    have = deepcopy(current.objects)
    changes = list(_clear_the_way(wanted.objects, have, drop))
    for kind, objects in wanted.objects.items():
        for name, values in objects.items():
            old = have[kind].get(name)
            if kind == "topics":
                changes += _topic(name, old, values, drop)
            elif old is None:
                changes.append(_create(kind, name, values))
            elif keys := [key for key in values if not _agree(old[key], values[key])]:
                changes.append(_alter(kind, name, old, values, keys))
    for kind in reversed(KINDS):
        for name, old in have[kind].items():
            # Links are not in the file, and neither are the routes that come with them.
            is_a_link_s = kind == "routes" and is_made_by_join(name, old["address"], old["service"])
            if name not in wanted.objects[kind] and not is_a_link_s:
                changes.append(_drop(kind, name) if drop else _keep(title(kind, name)))
    old, options = current.options, wanted.options
    altered = {k: v for k, v in options.items() if k != "local_route" and v != old[k]}
    if altered:
        details = [_difference(key, old[key], value) for key, value in altered.items()]
        call = methodcaller("alter_database", database, **altered)
        changes.append(Change(ALTER, f"database {database!r}", details, [call]))
    return changes


def _clear_the_way(
    wanted: dict[str, dict[str, Values]], have: dict[str, dict[str, Values]], drop: bool
) -> Iterator[Change]:
    """Remove, from the daemon and from `have`, what a later change would collide with."""
    for name in list(have["event_notifications"]):  # a notification may bar an activation
        if drop and name not in wanted["event_notifications"]:
            del have["event_notifications"][name]
            yield _drop("event_notifications", name)
    replaced = [
        name
        for name, old in have["contracts"].items()
        if not allows_all(wanted["contracts"].get(name, old)["types"], old["types"])
    ]
    for name, old in list(have["schedules"].items()):
        if old["contract"] in replaced:
            del have["schedules"][name]
            yield _drop("schedules", name)
    claimed = {criteria(values): name for name, values in wanted["priorities"].items()}
    for name, old in list(have["priorities"].items()):
        is_unwanted = drop and name not in wanted["priorities"]
        if is_unwanted or old["contract"] in replaced or claimed.get(criteria(old), name) != name:
            del have["priorities"][name]
            yield _drop("priorities", name)
    for name, old in have["services"].items():
        rest = old | {"contracts": [one for one in old["contracts"] if one not in replaced]}
        if rest != old:
            yield _alter("services", name, old, rest, ["contracts"])
            have["services"][name] = rest
    for name in replaced:
        del have["contracts"][name]
        yield _drop("contracts", name)


def _agree(old: Any, new: Any) -> bool:
    if isinstance(old, datetime) and isinstance(new, datetime):
        now = datetime.now(UTC)
        return abs(max(old, now) - max(new, now)) <= _CLOCK_SLACK
    return bool(old == new)


def _call(verb: str, kind: str, name: str, values: Values) -> Callable[[Broker], object]:
    def call(broker: Broker) -> None:
        arguments = dict(values)
        if (expires := arguments.pop("expires", None)) is not None:
            arguments["lifetime"] = max((expires - datetime.now(UTC)).total_seconds(), _AT_ONCE)
        if kind == "schedules" and arguments.keys() & {"body", "body_hex"}:
            binary = bytes.fromhex(arguments.pop("body_hex", None) or "")
            arguments["body"] = arguments.get("body") or binary
        getattr(broker, f"{verb}_{KINDS[kind].noun}")(name, **arguments)

    return call


def _create(kind: str, name: str, values: Values) -> Change:
    given = {key: value for key, value in values.items() if value != KINDS[kind].keys[key].default}
    details = [f"{key} = {_shown(key, value)}" for key, value in given.items()]
    return Change(CREATE, title(kind, name), details, [_call(CREATE, kind, name, given)])


def _alter(kind: str, name: str, old: Values, new: Values, keys: list[str]) -> Change:
    changed = new if kind in ("message_types", "queues") else {key: new[key] for key in keys}
    if kind == "queues" and not (old["activation"] or new["activation"]):  # keep any procedure
        changed = {key: value for key, value in new.items() if key not in ACTIVATION_KEYS}
    if kind == "queues":  # an older daemon does not know the delays
        changed = {
            key: value for key, value in changed.items() if key in keys or key not in _DELAYS
        }
    elif kind == "contracts":
        changed = {"add_types": new["types"]}
    elif kind == "schedules":
        changed = new
    calls = [_call(ALTER, kind, name, changed)]
    # A notification cannot be altered, nor a route's key unset. Neither holds messages.
    if kind == "event_notifications" or (kind == "routes" and None in changed.values()):
        calls = [_call(DROP, kind, name, {}), _call(CREATE, kind, name, new)]
    details = [_difference(key, old[key], new[key]) for key in keys]
    return Change(ALTER, title(kind, name), details, calls)


def _drop(kind: str, name: str) -> Change:
    details = [_COSTS[kind]] if kind in _COSTS else []
    if (kind, name) == ("routes", LOCAL_ROUTE):
        details = ["Without a local route, messages for this daemon's own services will wait."]
    return Change(DROP, title(kind, name), details, [_call(DROP, kind, name, {})])


def _keep(subject: str) -> Change:
    return Change(KEEP, subject, [], [])


def _topic(name: str, old: Values | None, new: Values, drop: bool) -> Iterator[Change]:
    """Programs subscribe too, so ending a subscription counts as a drop."""
    if old is None:
        yield _create("topics", name, {})
    before, after = _subscriptions(old) if old else [], _subscriptions(new)
    for link, service in dict.fromkeys(after + before):
        where = "" if link is None else f" at {link!r}"
        subject = f"subscription of {service!r}{where} to topic {name!r}"
        if (link, service) not in before:
            yield Change(CREATE, subject, [], [methodcaller("subscribe", name, service, link=link)])
        elif (link, service) not in after:
            call = methodcaller("unsubscribe", name, service, link=link)
            yield Change(DROP, subject, [], [call]) if drop else _keep(subject)


def _subscriptions(topic: Values) -> list[tuple[str | None, str]]:
    by_link = {None: topic["subscribers"]} | topic["linked_subscribers"]
    return [(link, service) for link, services in by_link.items() for service in services]


def _shown(key: str, value: Any) -> str:
    if value is None:
        return "(not set)"
    return f"({len(value)} characters)" if key == "schema" else literal(value)


def _difference(key: str, old: Any, new: Any) -> str:
    return f"{key}: {_shown(key, old)} -> {_shown(key, new)}"

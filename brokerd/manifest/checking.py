"""What can be wrong between definitions. It is found before anything is changed."""

from collections.abc import Collection
from copy import deepcopy

from brokerd.engine.state.entries import allows_all
from brokerd.engine.state.spelling import did_you_mean
from brokerd.manifest.kinds import KINDS, LOCAL_ROUTE, USUAL_LOCAL_ROUTE, Definitions, Values, title
from brokerd.manifest.reading import Mistake, Place
from brokerd_protocol.system import NOTIFICATION_CONTRACT


def complete(written: Definitions, current: Definitions) -> Definitions:
    """Add what a file implies: a service's own queue, and the route that keeps dialogs local."""
    wanted = deepcopy(written)
    queues, routes = wanted.objects["queues"], wanted.objects["routes"]
    usual_queue = {key: spec.default for key, spec in KINDS["queues"].keys.items()}
    for name, service in wanted.objects["services"].items():
        if service["queue"] == name:
            queues.setdefault(name, current.objects["queues"].get(name, usual_queue))
    if wanted.options.get("local_route"):
        routes.setdefault(LOCAL_ROUTE, dict(USUAL_LOCAL_ROUTE))
    elif "local_route" not in wanted.options and LOCAL_ROUTE in current.objects["routes"]:
        routes.setdefault(LOCAL_ROUTE, current.objects["routes"][LOCAL_ROUTE])
    return wanted


def check(
    scope: Place, wanted: Definitions, current: Definitions, links: Collection[str], drop: bool
) -> None:
    after = {k: ({} if drop else current.objects[k]) | wanted.objects[k] for k in KINDS}
    for kind, objects in wanted.objects.items():
        for name, values in objects.items():
            place = (*scope, kind, name)
            if name in current.built_in[kind]:
                raise Mistake(place, f"{title(kind, name)} is built in. Remove it from the file")
            for key, spec in KINDS[kind].keys.items():
                if spec.refers_to is not None and values[key] is not None:
                    _check_names((*place, key), values[key], spec.refers_to, after, current)
    for name, values in wanted.objects["contracts"].items():
        old = current.objects["contracts"].get(name, values)
        if not drop and not allows_all(values["types"], old["types"]):
            raise Mistake(
                (*scope, "contracts", name, "types"),
                f"contract {name!r} exists with other types, and can only gain more. Give the new "
                "one another name, or pass --drop to replace it, which fails its open dialogs",
            )
    for name, values in wanted.objects["topics"].items():
        for link in values["linked_subscribers"]:
            if link not in links:
                cure = did_you_mean(link, links) or " Make it first, with `brokerd link`."
                place = (*scope, "topics", name, "linked_subscribers")
                raise Mistake(place, f"there is no link {link!r}.{cure}")
    for name, values in wanted.objects["event_notifications"].items():
        local = None if values["broker_instance"] else after["services"].get(values["service"])
        if local is not None and NOTIFICATION_CONTRACT not in local["contracts"]:
            place = (*scope, "event_notifications", name, "service")
            raise Mistake(place, f"this service must list the contract {NOTIFICATION_CONTRACT!r}")
    seen: dict[tuple[str, ...], str] = {}
    for name, values in after["priorities"].items():
        other = seen.setdefault(criteria(values), name)
        if other != name:
            raise Mistake(
                (*scope, "priorities", name if name in wanted.objects["priorities"] else other),
                f"priorities {other!r} and {name!r} would match the same dialogs. Keep one",
            )


def criteria(priority: Values) -> tuple[str, ...]:
    return priority["contract"], priority["local_service"], priority["remote_service"]


def _check_names(
    place: Place,
    names: str | Collection[str],
    kind: str,
    after: dict[str, dict[str, Values]],
    current: Definitions,
) -> None:
    for name in [names] if isinstance(names, str) else names:
        if name in after[kind] or name in current.built_in[kind]:
            continue
        if name in current.objects[kind]:
            raise Mistake(place, f"--drop would drop {title(kind, name)}. Define it in the file")
        cure = did_you_mean(name, [*after[kind], *current.built_in[kind]]) or " Define it."
        raise Mistake(place, f"there is no {title(kind, name)}.{cure}")

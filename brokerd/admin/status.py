"""The daemon at a glance. Each figure is a counter or a look-up, so no backlog slows this."""

from collections.abc import Iterator
from importlib.metadata import version

from brokerd import descriptors
from brokerd.admin import cluster, figures, outboxes
from brokerd.admin.slices import in_slices
from brokerd.admin.views import links
from brokerd.build import BUILD
from brokerd.engine import queries
from brokerd.engine.state.transaction import Transaction
from brokerd.runtime.answers import encodable
from brokerd.runtime.runtime import Runtime
from brokerd_protocol import operations as ops
from brokerd_protocol.text import counted

_VERSION = version("brokerd")
HALF_CLOSED_PILE = 100
_REASONS_SHOWN = 50

#: What a problem or a warning is about, perhaps its name, and its text.
Note = tuple[str, object, str]


async def report(runtime: Runtime, tx: Transaction, op: ops.Status) -> dict[str, object]:
    await runtime.folded()
    engine, database = runtime.engine, tx.database
    queues = [queue for queue in database.queues.values() if not queue.built_in]
    services = [service for service in database.services.values() if not service.built_in]
    held = [
        {
            "database": one.database,
            "to_service": one.to_service,
            "link": one.link,
            "messages": count,
            "reason": links.explain(engine, one),
        }
        for one, count in links.summarise(engine)[:_REASONS_SHOWN]
    ]
    peers = list(engine.links.peers.values())
    of_queues = await figures.of_queues(runtime, queues)
    problems = list(_problems(runtime))
    notes: list[Note] = [
        ("held", [row["database"], row["to_service"]], f"{row['messages']} held: {row['reason']}")
        for row in held
        if row["to_service"]
    ]
    notes += [("link", p.name, queries.why_down(p)) for p in peers if links.state(p) == "down"]
    notes += [("queue", one.name, f"The {one} is disabled.") for one in queues if not one.enabled]
    notes += [
        (
            "service",
            service.name,
            f"The {service} has {service.half_closed} dialogs that the far side has ended and it "
            "has not. End them when their last message arrives, or set an idle limit.",
        )
        for service in services
        if service.half_closed >= HALF_CLOSED_PILE
    ]
    notes += [
        ("dialogs", None, f"The dialogs of {sweep.subject} are being dealt with ({sweep.action}).")
        for sweep in engine.catalog.sweeps
    ]
    notes += [
        ("queue", one.queue.name if one.queue.database is database else None, one.last_failure)
        for one in engine.monitors.values()
        if one.failures
    ]
    notes += [
        (
            "failing",
            row["name"],
            f"The queue {row['name']!r} has {counted(row['parked_groups'], 'parked group')}. See "
            "`brokerd causes`, and then `brokerd queue resume` or discard.",
        )
        for row in of_queues
        if row["parked_groups"]
    ]
    notes += [("daemon", None, text) for text in runtime.disk.warnings() + descriptors.warnings()]
    if runtime.replication is not None:
        notes += [("cluster", None, text) for text in runtime.replication.status.warnings()]
    notes += [("outbox", None, " ".join(texts)) for texts in outboxes.refusals(runtime)]
    orphans = sum(queries.is_orphan(engine, entry) for entry in engine.prepared.values())
    if orphans:
        said = f"{counted(orphans, 'transaction')} in doubt. See `brokerd resolve`."
        notes.append(("transactions", None, said))
    if not database.enabled:
        notes.append(("daemon", None, database.why_disabled))
    if database.dead_letters:
        said = f"{counted(database.dead_letters, 'dead letter')} to retry or discard."
        notes.append(("dead", None, said))
    return {
        "healthy": not problems,
        "problems": [encodable(text) for _, _, text in problems],
        "warnings": [encodable(text) for _, _, text in notes],
        "subjects": [[subject, name] for subject, name, _ in problems + notes],
        "version": _VERSION,
        "build": BUILD,
        "uptime": (engine.now - runtime.started_at) / 1000,
        "database": database.name,
        "syncs": engine.changes.durable - engine.history.epochs[-1][1],
        "transmission_queue": engine.instance.transmitting,
        "dead_letters": database.dead_letters,
        "held": held,
        "in_doubt": orphans,
        "sweeps": len(engine.catalog.sweeps),
        "links": [
            {"name": p.name, "state": links.state(p), "backlog": links.backlog(p)} for p in peers
        ],
        "cluster": cluster.describe(runtime),
        "queues": of_queues,
        "services": [
            {
                "name": s.name,
                "messages": s.messages,
                "dialogs": s.dialogs,
                "half_closed": s.half_closed,
            }
            async for s in in_slices(services)
        ],
    }


def find_problems(runtime: Runtime) -> list[str]:
    return [text for _, _, text in _problems(runtime)]


def _problems(runtime: Runtime) -> Iterator[Note]:
    engine = runtime.engine
    yield from (("daemon", None, text) for text in runtime.disk.problems())
    for peer in engine.links.peers.values():
        if links.state(peer) == "held":
            yield "link", peer.name, queries.why_down(peer)
    if any(engine.now - p.prepared_at > queries.OLD_AFTER_MS for p in engine.prepared.values()):
        said = "A transaction has been in doubt for over a minute. Run `brokerd resolve`."
        yield "transactions", None, said
    yield from (("outbox", None, " ".join(texts)) for texts in outboxes.problems(runtime))
    if runtime.replication is not None:
        yield from (
            ("cluster", None, text) for text in runtime.replication.status.problems.values()
        )
    if engine.disk_is_low:
        said = "Free disk space is below disk_reserve, so sends are refused. Free some."
        yield "daemon", None, said
    if engine.instance.transmitting >= engine.limits.max_transmission:
        yield "held", None, "The transmission queue is full. Fix what holds its messages."

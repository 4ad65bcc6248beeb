"""The daemon at a glance. Each figure is a counter or a look-up, so no backlog slows this."""

from importlib.metadata import version

from brokerd import descriptors
from brokerd.admin import cluster, figures, outboxes
from brokerd.admin.slices import in_slices
from brokerd.admin.views import links
from brokerd.engine import queries
from brokerd.engine.state.transaction import Transaction
from brokerd.runtime.answers import encodable
from brokerd.runtime.runtime import Runtime
from brokerd_protocol import operations as ops
from brokerd_protocol.text import counted

_VERSION = version("brokerd")
HALF_CLOSED_PILE = 100
_REASONS_SHOWN = 50


async def report(runtime: Runtime, tx: Transaction, op: ops.Status) -> dict[str, object]:
    await runtime.folded()
    engine, database = runtime.engine, tx.database
    queues = [queue for queue in database.queues.values() if not queue.built_in]
    services = [service for service in database.services.values() if not service.built_in]
    held = [
        {
            "to_service": one.to_service,
            "link": one.link,
            "messages": count,
            "reason": links.explain(engine, one),
        }
        for one, count in links.summarise(engine)[:_REASONS_SHOWN]
    ]
    peers = list(engine.links.peers.values())
    of_queues = await figures.of_queues(runtime, queues)
    problems = find_problems(runtime)
    warnings = [f"{row['messages']} held: {row['reason']}" for row in held if row["to_service"]]
    warnings += [queries.why_down(peer) for peer in peers if links.state(peer) == "down"]
    warnings += [f"The {queue} is disabled." for queue in queues if not queue.enabled]
    warnings += [
        f"The {service} has {service.half_closed} dialogs that the far side has ended and it has "
        "not. End them when their last message arrives, or set an idle limit."
        for service in services
        if service.half_closed >= HALF_CLOSED_PILE
    ]
    warnings += [
        f"The dialogs of {sweep.subject} are being dealt with ({sweep.action})."
        for sweep in engine.catalog.sweeps
    ]
    warnings += [monitor.last_failure for monitor in engine.monitors.values() if monitor.failures]
    warnings += [
        f"The queue {row['name']!r} has {counted(row['parked_groups'], 'parked group')}. See the "
        "view failing_messages, and retry or discard."
        for row in of_queues
        if row["parked_groups"]
    ]
    warnings += runtime.disk.warnings() + descriptors.warnings()
    warnings += runtime.replication.status.warnings() if runtime.replication else []
    warnings += map(" ".join, outboxes.refusals(runtime))
    orphans = sum(queries.is_orphan(engine, entry) for entry in engine.prepared.values())
    if orphans:
        warnings.append(f"{counted(orphans, 'transaction')} in doubt. See `brokerd resolve`.")
    if not database.enabled:
        warnings.append(database.why_disabled)
    if database.dead_letters:
        warnings.append(f"{counted(database.dead_letters, 'dead letter')} to retry or discard.")
    return {
        "healthy": not problems,
        "problems": list(map(encodable, problems)),
        "warnings": list(map(encodable, warnings)),
        "version": _VERSION,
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
    engine = runtime.engine
    problems = runtime.disk.problems() + [
        queries.why_down(p) for p in engine.links.peers.values() if links.state(p) == "held"
    ]
    if any(engine.now - p.prepared_at > queries.OLD_AFTER_MS for p in engine.prepared.values()):
        problems.append("A transaction has been in doubt for over a minute. Run `brokerd resolve`.")
    problems += map(" ".join, outboxes.problems(runtime))
    problems += runtime.replication.status.problems.values() if runtime.replication else []
    if engine.disk_is_low:
        problems.append("Free disk space is below disk_reserve, so sends are refused. Free some.")
    if engine.instance.transmitting >= engine.limits.max_transmission:
        problems.append("The transmission queue is full. Fix what holds its messages.")
    return problems

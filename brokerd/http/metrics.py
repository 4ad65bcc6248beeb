"""Prometheus metrics. They are read from the engine at each scrape, so cost nothing in between."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from brokerd.admin import figures, outboxes
from brokerd.admin.slices import in_slices
from brokerd.admin.status import find_problems
from brokerd.admin.views import links
from brokerd.engine import queries
from brokerd.runtime.replication import ClusterStatus
from brokerd.runtime.runtime import Runtime

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_VERSION = version("brokerd")
_COUNTER = CounterMetricFamily
_QUEUE, _SERVICE = ("database", "queue"), ("database", "service")
_OUTBOX, _CLUSTER = ("database", "outbox"), ("cluster",)


class Family(NamedTuple):
    labels: tuple[str, ...]
    about: str
    kind: type[CounterMetricFamily | GaugeMetricFamily] = GaugeMetricFamily


#: Each name has `brokerd_` before it.
FAMILIES = {
    "info": Family(("version",), "Always 1."),
    "healthy": Family((), "1 if /healthz answers ok, else 0."),
    "uptime_seconds": Family((), "Time since the daemon started."),
    "syncs_total": Family((), "Batches written to the disk.", _COUNTER),
    "longest_stall_seconds": Family(
        (), "The longest that the event loop kept clients waiting, in the last minute."
    ),
    "disk_low": Family((), "1 while sends are refused for lack of disk space."),
    "disk_free_bytes": Family((), "Free space on the data directory's disk."),
    "locks": Family((), "Locks that transactions hold."),
    "transactions_in_doubt": Family((), "Prepared transactions whose client has gone."),
    "transmission_messages": Family((), "Messages in the transmission queue."),
    "held_messages": Family(
        ("database", "to_service"), "Waiting messages, for the 50 destinations with most."
    ),
    "database_enabled": Family(("database",), "1 if the database's broker is enabled."),
    "dead_letters": Family(("database",), "Dead letters to retry or discard."),
    "queue_enabled": Family(_QUEUE, "1 if the queue is enabled."),
    "queue_depth": Family(_QUEUE, "Messages in the queue."),
    "queue_oldest_age_seconds": Family(_QUEUE, "The age of its oldest message, or 0."),
    "queue_enqueued_total": Family(_QUEUE, "Messages that have arrived in the queue.", _COUNTER),
    "queue_received_total": Family(
        _QUEUE, "Messages received by transactions that committed.", _COUNTER
    ),
    "queue_readers": Family(_QUEUE, "Readers that wait for a message."),
    "queue_busy_readers": Family(_QUEUE, "Open transactions that have received from the queue."),
    "queue_failing_groups": Family(_QUEUE, "Groups with a message that was rolled back."),
    "queue_parked_groups": Family(_QUEUE, "Groups that wait for an operator."),
    "service_dialogs": Family(_SERVICE, "The service's dialog endpoints."),
    "service_half_closed_dialogs": Family(_SERVICE, "Those that only the far side has ended."),
    "outbox_pending_rows": Family(_OUTBOX, "Rows that wait for the outbox's relay."),
    "outbox_refused_rows": Family(_OUTBOX, "Rows that the daemon has refused."),
    "outbox_oldest_age_seconds": Family(_OUTBOX, "The age of the oldest pending row, or 0."),
    "outbox_silence_seconds": Family(_OUTBOX, "The time since a relay last reported."),
    "link_up": Family(("link",), "1 if the link is connected."),
    "link_backlog_messages": Family(("link",), "Messages that the link has yet to deliver."),
    "link_certificate_expiry_timestamp_seconds": Family(
        ("link",), "When the linked daemon's certificate expires."
    ),
    "cluster_primary": Family(_CLUSTER, "1 on the cluster's primary, and 0 on a standby."),
    "cluster_standbys": Family(_CLUSTER, "Standbys that could take over."),
    "cluster_lag_seconds": Family(_CLUSTER, "The time since this node last had all of the log."),
    "cluster_log_bytes": Family(_CLUSTER, "The size of the records that the log keeps."),
}
_QUEUE_FIGURES = {
    "queue_enabled": "enabled",
    "queue_depth": "depth",
    "queue_oldest_age_seconds": "oldest_age",
    "queue_enqueued_total": "enqueued",
    "queue_received_total": "received",
    "queue_readers": "readers",
    "queue_busy_readers": "busy_readers",
    "queue_failing_groups": "failing_groups",
    "queue_parked_groups": "parked_groups",
}
_DESTINATIONS = 50  # senders choose these names, so there could be any number

Readings = dict[str, dict[tuple[str, ...], float]]


async def read(runtime: Runtime) -> Readings:
    """Reads the figures on the event loop, so that `render` can run on a thread."""
    engine = runtime.engine
    found: Readings = {name: {} for name in FAMILIES if not name.startswith("cluster_")}
    found["info"][_VERSION,] = 1
    found["healthy"][()] = not find_problems(runtime)
    found["uptime_seconds"][()] = (runtime.now() - runtime.started_at) / 1000
    found["syncs_total"][()] = engine.changes.durable - engine.history.epochs[-1][1]
    found["longest_stall_seconds"][()] = runtime.stalls.longest
    found["disk_low"][()] = engine.disk_is_low
    found["disk_free_bytes"][()] = engine.disk_free
    found["locks"][()] = len(engine.locks.holders)
    in_doubt = (queries.is_orphan(engine, entry) for entry in engine.prepared.values())
    found["transactions_in_doubt"][()] = sum(in_doubt)
    found["transmission_messages"][()] = engine.instance.transmitting
    held = found["held_messages"]
    for waiting, count in links.summarise(engine)[:_DESTINATIONS]:
        if waiting.to_service:
            key = waiting.database or "", waiting.to_service
            held[key] = held.get(key, 0) + count
    queues = []
    async for database in in_slices(engine.catalog.databases.values()):
        found["database_enabled"][database.name,] = database.enabled
        found["dead_letters"][database.name,] = database.dead_letters
        queues += [queue for queue in database.queues.values() if not queue.built_in]
        async for service in in_slices(database.services.values()):
            if not service.built_in:
                key = database.name, service.name
                found["service_dialogs"][key] = service.dialogs
                found["service_half_closed_dialogs"][key] = service.half_closed
    rows = await figures.of_queues(runtime, queues)
    async for queue, row in in_slices(zip(queues, rows, strict=True)):
        for name, figure in _QUEUE_FIGURES.items():
            found[name][queue.database.name, queue.name] = row[figure] or 0
    async for outbox in in_slices(engine.catalog.outboxes):
        key = outbox.database.name, outbox.name
        found["outbox_silence_seconds"][key] = outboxes.silence(runtime, outbox)
        if outbox.report is not None:
            found["outbox_pending_rows"][key] = outbox.report.pending
            found["outbox_refused_rows"][key] = outbox.report.refused
            found["outbox_oldest_age_seconds"][key] = outbox.report.oldest_age
    for peer in engine.links.peers.values():
        found["link_up"][peer.name,] = peer.is_up
        found["link_backlog_messages"][peer.name,] = links.backlog(peer)
        expiry = peer.keys[0].expires_at / 1000
        found["link_certificate_expiry_timestamp_seconds"][peer.name,] = expiry
    return found | (_read_node(runtime.replication.status) if runtime.replication else {})


def read_standby(node: ClusterStatus) -> Readings:
    return {"info": {(_VERSION,): 1}, "healthy": {(): not node.problems}, **_read_node(node)}


def _read_node(node: ClusterStatus) -> Readings:
    return {
        "cluster_primary": {(node.name,): node.is_primary},
        "cluster_standbys": {(node.name,): len(node.standbys)},
        "cluster_lag_seconds": {(node.name,): node.lag},
        "cluster_log_bytes": {(node.name,): node.log_size},
    }


def render(readings: Readings) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Snapshot(readings))
    return generate_latest(registry)


class _Snapshot(Collector):
    def __init__(self, readings: Readings) -> None:
        self._readings = readings

    def collect(self) -> Iterator[Metric]:
        for name, readings in self._readings.items():
            labels, about, kind = FAMILIES[name]
            family = kind(f"brokerd_{name}", about, labels=labels)
            for values, reading in readings.items():
                family.add_metric(values, float(reading))
            yield family

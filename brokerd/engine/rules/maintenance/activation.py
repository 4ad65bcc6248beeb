"""When a queue needs another reader: Service Broker's rule, without its five-second interval."""

from brokerd.engine.core import Engine
from brokerd.engine.rules.catalog import users
from brokerd.engine.rules.delivery import notifications
from brokerd.engine.state.entries import EventNotification, Queue
from brokerd.engine.state.monitors import ActivatedReader, Monitor
from brokerd.engine.state.users import User
from brokerd_protocol.system import QUEUE_ACTIVATION

_EMPTY_COUNTS_FOR_MS = 1000
_NOTIFY_AGAIN_MS = 60_000
_FIRST_REST_MS, _LONGEST_REST_MS = 250, 60_000


def review_monitors(engine: Engine) -> None:
    """After a change of definitions: a monitor for each queue that activates or has readers."""
    catalog, monitors = engine.catalog, engine.monitors
    redefined, catalog.redefined_queues = catalog.redefined_queues, {}
    for queue in redefined:
        if queue.id in catalog.by_id and (queue.activation or listeners(queue)):
            monitors.setdefault(queue, Monitor(queue))
        elif queue in monitors and not monitors[queue].readers:
            del monitors[queue]


def listeners(queue: Queue) -> list[EventNotification]:
    return [one for one in queue.notifications if one.event == QUEUE_ACTIVATION]


def activate_if_needed(engine: Engine, monitor: Monitor) -> ActivatedReader | None:
    """Notify the queue's listeners, or return a reader to start, if one is needed."""
    queue = monitor.queue
    if not _has_work_for_another(engine, monitor):
        return None
    if queue.activation is None:
        if (
            monitor_state(monitor) != "NOTIFIED"
            or engine.now - monitor.activated_at > _NOTIFY_AGAIN_MS
        ):
            monitor.activated_at, queue.is_received_from = engine.now, False
            notifications.announce(engine, queue, QUEUE_ACTIVATION)
        return None
    if (
        not queue.activation_enabled
        or len(monitor.readers) >= queue.max_readers
        or not all(one.user.has_received for one in monitor.readers)  # a reader is starting
        or engine.now < monitor.rests_until
    ):
        return None
    home = queue.database_id
    grants = (("connect", home, None), ("receive", home, queue.id), ("send", home, None))
    user = User(name=f"reader:{queue.name}", grants=grants)
    monitor.readers.append(reader := ActivatedReader(queue, queue.activation, user, engine.now))
    monitor.activated_at, queue.is_received_from = engine.now, False
    return reader


def finish_reader(
    engine: Engine, monitor: Monitor, reader: ActivatedReader, failure: str | None
) -> None:
    monitor.readers.remove(reader)
    engine.catalog.redefined_queues[monitor.queue] = None  # it may have stayed only for its readers
    users.restrict_grants(engine, reader.user, (), None)
    if failure is None and not reader.user.has_received:
        failure = "exited without receiving"
    if failure is None:
        monitor.failures, monitor.last_failure = 0, ""
        return
    rest = min(_FIRST_REST_MS << min(monitor.failures, 20), _LONGEST_REST_MS)
    monitor.failures, monitor.rests_until = monitor.failures + 1, engine.now + rest
    monitor.last_failure = f"The reader {reader.program!r} of {reader.queue} {failure}."
    engine.notices.append(f"{monitor.last_failure} The next starts in {rest / 1000:g} s or more.")


def note_recovery(engine: Engine, monitor: Monitor) -> None:
    """A reader that has worked for a good while ends the run of failures."""
    if any(engine.now - reader.started_at > _LONGEST_REST_MS for reader in monitor.readers):
        monitor.failures, monitor.last_failure = 0, ""


def monitor_state(monitor: Monitor) -> str:
    if monitor.queue.is_received_from:
        return "RECEIVES_OCCURRING" if monitor.readers or monitor.queue.depth else "INACTIVE"
    return "NOTIFIED" if monitor.activated_at else "INACTIVE"


def _has_work_for_another(engine: Engine, monitor: Monitor) -> bool:
    """A locked or paused group is no work for another reader, however long its backlog."""
    queue = monitor.queue
    if not queue.enabled or queue in engine.waits.watchers:
        return False
    if monitor.readers and engine.now - queue.last_empty_at < _EMPTY_COUNTS_FOR_MS:
        return False
    return engine.ready.first(queue) is not None

"""What a rolled-back receive does to its messages and their queue: the poison policies."""

from brokerd.engine.core import Engine
from brokerd.engine.rules.delivery import dead_letters, delivery, notifications
from brokerd.engine.rules.dialogs import endpoints, groups
from brokerd.engine.state.catalog import Queue
from brokerd.engine.state.dialog_states import ENDED
from brokerd.engine.state.entities import Endpoint, Failures
from brokerd_protocol import system
from brokerd_protocol.errors import DialogFault
from brokerd_protocol.text import counted

_PAUSING_POLICIES = ("backoff", "dead_letter")
_FIRST_PAUSE_MS = 100
_LONGEST_PAUSE_MS = 300_000
_ROLLBACKS_THAT_DISABLE = 5
_MAX_MARKS = 16
_MAX_REASON = 4000


def is_suspect(endpoint: Endpoint, message_id: int) -> bool:
    return (
        endpoint.failures is not None
        and endpoint.service.queue.poison in _PAUSING_POLICIES
        and endpoint.failures.rollbacks(message_id) >= 2
    )


def note_success(engine: Engine, endpoint: Endpoint) -> None:
    """The message at the head of the inbox is gone."""
    if endpoint.failures is not None:
        endpoints.end_pause(engine, endpoint)
        endpoint.failures = endpoint.failures._replace(alone=0)
    queue = endpoint.service.queue
    if queue.rollbacks:
        queue.rollbacks = 0
        engine.catalog.changed(queue)


def queues_of(cursors: dict[Endpoint, int]) -> list[Queue]:
    return list({one.service.queue: None for one in cursors if one.state not in ENDED})


def blame(engine: Engine, cursors: dict[Endpoint, int], reason: str, alone: bool) -> None:
    """Charge an attempt to the messages before the cursors. `alone` says that there is one."""
    if len(reason) > _MAX_REASON:  # a traceback says most at its ends
        reason = f"{reason[: _MAX_REASON // 2]}...{reason[-_MAX_REASON // 2 :]}"
    for endpoint, cursor in cursors.items():
        if endpoint.state not in ENDED:
            _note_failure(engine, endpoint, cursor - 1, alone, reason)


def blame_queues(engine: Engine, queues: list[Queue]) -> None:
    for queue in queues:
        if queue.poison == "disable" and queue.enabled:
            _count_rollback(engine, queue)


def _note_failure(engine: Engine, endpoint: Endpoint, last: int, alone: bool, reason: str) -> None:
    before = endpoint.failures or Failures((), 0, "", 0)
    marks = dict(before.marks)
    if len(marks) >= _MAX_MARKS:
        last = max((reach for reach in marks if reach <= last), default=last)
    marks[last] = marks.get(last, 0) + 1
    failures = Failures(tuple(marks.items()), before.alone + alone, reason, before.retry_at)
    endpoint.failures = failures
    queue, head = endpoint.service.queue, endpoint.inbox.head
    if queue.poison == "dead_letter" and failures.alone >= queue.max_attempts:
        _give_up(engine, endpoint, failures)
        return
    if is_suspect(endpoint, head) and not endpoint.group.paused:
        doublings = min(failures.rollbacks(head) - 2, 20)
        pause = min(_FIRST_PAUSE_MS << doublings, _LONGEST_PAUSE_MS)
        endpoint.failures = failures._replace(retry_at=engine.now + pause)
        groups.set_paused(engine, endpoint, True)
    endpoints.reconcile(engine, endpoint)


def _give_up(engine: Engine, endpoint: Endpoint, failures: Failures) -> None:
    summary = (
        f"Message {endpoint.inbox.head} failed {counted(failures.alone, 'time')} at "
        f"{endpoint.service}, which failed its dialog."
    )
    reason, code = f"{summary} Last failure: {failures.reason}", DialogFault.POISON_MESSAGE
    head = engine.boxes.next_run(endpoint.inbox)
    # Ending the dialog would discard a system message silently.
    if head is not None and head.type in system.SYSTEM_TYPES:
        dead_letters.bury(engine, endpoint, head, incoming=True, reason=reason, code=code)
    delivery.end(engine, endpoint, system.ErrorInfo(int(code), summary), reason)


def _count_rollback(engine: Engine, queue: Queue) -> None:
    queue.rollbacks += 1
    engine.catalog.changed(queue)
    if queue.rollbacks >= _ROLLBACKS_THAT_DISABLE:
        queue.enabled = False
        engine.waits.wake_readers(queue)
        engine.notices.append(f"Disabled {queue} after {queue.rollbacks} rollbacks in a row.")
        notifications.announce(engine, queue, system.QUEUE_DISABLED)

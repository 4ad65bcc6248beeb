"""What a rolled-back receive does to its messages and their queue: the poison policies."""

from hashlib import blake2b

from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import milliseconds
from brokerd.engine.rules.delivery import dead_letters, delivery, notifications
from brokerd.engine.rules.dialogs import endpoints, groups
from brokerd.engine.state.dialog_states import ENDED
from brokerd.engine.state.entities import LAST_FAILURE, PARKED, Endpoint, Failures
from brokerd.engine.state.entries import Queue
from brokerd_protocol import operations as ops
from brokerd_protocol import system
from brokerd_protocol.errors import DialogFault
from brokerd_protocol.text import counted

_PAUSING_POLICIES = ("backoff", "dead_letter", "park")
_FIRST_PAUSE_MS = 100
_LONGEST_PAUSE_MS = 300_000
_MOST_DOUBLINGS = 48
_ROLLBACKS_THAT_DISABLE = 5
_MAX_MARKS = 16
_MAX_REASON = 4000
_MAX_REJECTION = 1000  # characters of a handler's reason that the far side is told
_NO_FAILURES = Failures((), 0, "", 0)


def is_suspect(endpoint: Endpoint, message_id: int) -> bool:
    """Whether the message must be received alone, so that it takes the blame alone."""
    failures, queue = endpoint.failures, endpoint.service.queue
    if failures is None:
        return False
    rollbacks = failures.rollbacks(message_id)
    return (
        message_id == failures.culprit
        or (rollbacks >= 1 and (failures.crashed or queue.retry_delay > 0))
        or (rollbacks >= 2 and queue.poison in _PAUSING_POLICIES)
    )


def note_success(engine: Engine, endpoint: Endpoint) -> None:
    """The message at the head of the inbox is gone."""
    if endpoint.failures is not None:
        endpoints.end_pause(engine, endpoint)
        if not 0 < endpoint.inbox.head <= endpoint.failures.culprit:
            endpoint.failures = endpoint.failures._replace(alone=0, deferred_until=0)
    queue = endpoint.service.queue
    if queue.rollbacks:
        queue.rollbacks = 0
        engine.catalog.changed(queue)


def retry_now(engine: Engine, endpoint: Endpoint) -> None:
    """End the pause. A parked message gets all of its attempts again."""
    failures = endpoint.failures
    assert failures is not None
    is_parked = PARKED in (failures.retry_at, failures.deferred_until)
    endpoint.failures = failures._replace(
        alone=0 if is_parked else failures.alone, deferred_until=0
    )
    endpoints.end_pause(engine, endpoint)
    endpoints.reconcile(engine, endpoint)


def begin_deferred_pause(engine: Engine, endpoint: Endpoint) -> bool:
    """The culprit's turn has come. Returns whether its group now pauses."""
    failures = endpoint.failures
    if failures is None or failures.deferred_until <= engine.now:
        return False
    endpoint.failures = failures._replace(deferred_until=0)
    _pause(engine, endpoint, failures.deferred_until)
    endpoints.reconcile(engine, endpoint)
    return True


def queues_of(cursors: dict[Endpoint, int]) -> list[Queue]:
    return list({one.service.queue: None for one in cursors if one.state not in ENDED})


def blame(
    engine: Engine, cursors: dict[Endpoint, int], reason: str, alone: bool, crashed: bool = False
) -> None:
    """Charge an attempt to the messages before the cursors. `alone` says that there is one."""
    reason = _shortened(f"{reason} Its worker may have crashed." if crashed else reason)
    for endpoint, cursor in cursors.items():
        if endpoint.state not in ENDED:
            failures = _with_failure(endpoint, cursor - 1, alone, reason)
            endpoint.failures = failures._replace(crashed=crashed)
            _apply_policy(engine, endpoint, alone, None)


def blame_named(
    engine: Engine, endpoint: Endpoint, op: ops.Rollback, reason: str, was_alone: bool
) -> None:
    """Charge an attempt to the one message that the rollback names, and do as it asks."""
    assert op.id is not None
    if endpoint.state in ENDED:
        return
    before, reason = endpoint.failures or _NO_FAILURES, _shortened(reason)
    if op.id == endpoint.inbox.head:
        # Naming the culprit has it come alone, and makes its attempts take turns with new work.
        is_named = not was_alone or op.retry_after is not None or before.culprit == op.id
        failures = _with_failure(endpoint, op.id, True, reason)
        endpoint.failures = failures._replace(culprit=op.id if is_named else 0)
    else:
        marks = ((op.id, before.rollbacks(op.id) + 1),)
        endpoint.failures = Failures(marks, 1, reason, before.retry_at, op.id)
    _apply_policy(engine, endpoint, True, op)


def blame_queues(engine: Engine, queues: list[Queue]) -> None:
    for queue in queues:
        if queue.poison == "disable" and queue.enabled:
            _count_rollback(engine, queue)


def _shortened(reason: str) -> str:
    """A traceback says most at its ends."""
    if len(reason) <= _MAX_REASON:
        return reason
    return f"{reason[: _MAX_REASON // 2]}...{reason[-_MAX_REASON // 2 :]}"


def _with_failure(endpoint: Endpoint, last: int, alone: bool, reason: str) -> Failures:
    before = endpoint.failures or _NO_FAILURES
    if before.culprit > endpoint.inbox.head:  # an earlier message fails now
        before = _NO_FAILURES._replace(retry_at=before.retry_at)
    marks = dict(before.marks)
    if len(marks) >= _MAX_MARKS:
        last = max((reach for reach in marks if reach <= last), default=last)
    marks[last] = marks.get(last, 0) + 1
    return Failures(tuple(marks.items()), before.alone + alone, reason, before.retry_at)


def _apply_policy(
    engine: Engine, endpoint: Endpoint, alone: bool, asked: ops.Rollback | None
) -> None:
    failures, queue = endpoint.failures, endpoint.service.queue
    assert failures is not None
    is_rejected = asked is not None and asked.reject
    is_spent = failures.alone >= queue.max_attempts and (alone or not failures.crashed)
    if is_rejected or (is_spent and queue.poison == "dead_letter"):
        if failures.culprit <= endpoint.inbox.head:  # or sound messages before it would be lost
            _give_up(engine, endpoint, failures, is_rejected)
            return
        until = 0
    elif is_spent and queue.poison == "park":
        until = PARKED
    elif asked is not None and asked.retry_after is not None:
        until = engine.now + milliseconds(asked.retry_after)
    else:
        until = engine.now + _backoff(engine, endpoint, failures, alone)
    if failures.culprit and _has_sound_before(engine, endpoint, failures.culprit):
        endpoint.failures = failures._replace(deferred_until=until)
    else:
        _pause(engine, endpoint, until)
    endpoints.reconcile(engine, endpoint)


def _has_sound_before(engine: Engine, endpoint: Endpoint, culprit: int) -> bool:
    """Whether its group has messages before the culprit, which its pause must not hold up."""
    return (
        culprit > endpoint.inbox.head
        or engine.cache.first_ready_member(endpoint.group) is not endpoint
    )


def _backoff(engine: Engine, endpoint: Endpoint, failures: Failures, alone: bool) -> int:
    """The queue's own pause after this failure, in milliseconds."""
    queue, message_id = endpoint.service.queue, failures.culprit or endpoint.inbox.head
    first = milliseconds(queue.retry_delay)
    longest = milliseconds(queue.retry_max_delay) or max(first, _LONGEST_PAUSE_MS)
    if not first:
        doublings = min(failures.rollbacks(message_id) - 2, _MOST_DOUBLINGS)
        pauses = doublings >= 0 and queue.poison in _PAUSING_POLICIES
        return min(_FIRST_PAUSE_MS << doublings, longest) if pauses else 0
    if not alone:  # the messages of a failed batch come again at once, one by one
        return 0
    usual = min(first << min(failures.alone - 1, _MOST_DOUBLINGS), longest)
    least, most = usual * 4 // 5, min(usual * 6 // 5, longest)
    noise = blake2b(f"{message_id}/{failures.alone}".encode(), key=engine.epoch, digest_size=8)
    return least + int.from_bytes(noise.digest()) % (most - least + 1)


def _pause(engine: Engine, endpoint: Endpoint, until: int) -> None:
    if until <= engine.now or endpoint.group.paused:
        return
    assert endpoint.failures is not None
    endpoint.failures = endpoint.failures._replace(retry_at=until)
    groups.set_paused(engine, endpoint, True)
    queue, head = endpoint.service.queue, endpoint.inbox.head
    if until == PARKED:
        engine.notices.append(
            f"Parked message {head} of {queue} after {counted(endpoint.failures.alone, 'failure')}."
            f" Its group waits for `brokerd retry {head}` or `brokerd discard {head}`."
        )


def _give_up(engine: Engine, endpoint: Endpoint, failures: Failures, is_rejected: bool) -> None:
    message, place = f"Message {endpoint.inbox.head}", f"at {endpoint.service}"
    if is_rejected:
        summary = reason = f"{message} was rejected {place}: {failures.reason[:_MAX_REJECTION]}"
    else:
        times = counted(failures.alone, "time")
        summary = f"{message} failed {times} {place}, which failed its dialog."
        reason = summary + LAST_FAILURE + failures.reason
    code, head = DialogFault.POISON_MESSAGE, engine.boxes.next_run(endpoint.inbox)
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

"""An operator's remedies: retry, discard and purge."""

from brokerd.engine.core import Engine
from brokerd.engine.permissions import may_receive
from brokerd.engine.rules.arguments import make_runs, milliseconds
from brokerd.engine.rules.delivery import arrival, dead_letters, delivery
from brokerd.engine.rules.dialogs import dialogs, endpoints, failures, groups
from brokerd.engine.rules.maintenance import sweeps
from brokerd.engine.state.dialog_states import ENDED
from brokerd.engine.state.entities import POST, DeadLetter, Endpoint, Group
from brokerd.engine.state.entries import Database, Service
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import errors, system
from brokerd_protocol import operations as ops


def retry(engine: Engine, tx: Transaction, op: ops.Retry) -> None:
    """Post a dead letter again, or end a failing message's pause."""
    letter = _dead_letter(engine, tx, op.id)
    if letter is not None:
        _repost(engine, letter)
    else:
        failures.retry_now(engine, _failing(engine, tx, op.id))


def discard(engine: Engine, tx: Transaction, op: ops.Discard) -> None:
    """Delete a dead letter, or a failing message so that its dialog goes on without it."""
    letter = _dead_letter(engine, tx, op.id)
    if letter is not None:
        dead_letters.remove(engine, letter)
        return
    endpoint = _failing(engine, tx, op.id)
    groups.lock(engine, tx, endpoint.group)
    run = engine.boxes.next_run(endpoint.inbox)
    assert run is not None
    if run.taken:
        raise errors.InvalidArgument(f"This transaction has received message {op.id}.")
    endpoints.consume(engine, endpoint, run, op.id)
    failures.note_success(engine, endpoint)
    endpoints.reconcile(engine, endpoint)


def purge(engine: Engine, tx: Transaction, op: ops.Purge) -> None:
    if (op.queue, op.service, op.state, op.older_than) == (None, None, None, None):
        raise errors.InvalidArgument(
            "Say what to purge: pass 'queue', 'service', 'state' or 'older_than'."
        )
    sweeps.await_large_commits(engine, tx)
    chosen = [s for s in engine.catalog.services_of(tx.database) if not s.built_in]
    if op.queue is not None:
        queue = tx.database.queues.need(op.queue)
        chosen = [service for service in chosen if service.queue is queue]
    if op.service is not None:
        may_purge_dropped = may_receive(tx.user, tx.database, None)  # their queue is gone
        chosen = [
            s for s in chosen if s.name == op.service and (may_purge_dropped or not s.dropped)
        ]
        if not chosen:
            tx.database.services.need(op.service)
    action = sweeps.COUNT if op.dry_run else sweeps.PURGE
    sweep = sweeps.start(engine, tx, action, tx.database, chosen)
    sweep.state = op.state
    if op.older_than is not None:
        sweep.active_before = engine.now - milliseconds(op.older_than)


def _dead_letter(engine: Engine, tx: Transaction, letter_id: int) -> DeadLetter | None:
    letter = engine.dead_letters.get(letter_id)
    return letter if letter is not None and letter.database_id == tx.database.id else None


def _failing(engine: Engine, tx: Transaction, message_id: int) -> Endpoint:
    handle = engine.cache.owner_of_message(message_id)
    endpoint = None if handle is None else engine.cache.endpoint(handle)
    if (
        endpoint is None
        or endpoint.service.database is not tx.database
        or endpoint.state in ENDED
        or endpoint.failures is None
        or endpoint.inbox.head != message_id
    ):
        raise errors.UnknownObject(
            f"No dead letter or failing message has the id {message_id}. The views dead_letters "
            "and failing_messages list them."
        )
    return endpoint


def _repost(engine: Engine, letter: DeadLetter) -> None:
    if letter.type in system.SYSTEM_TYPES:
        raise errors.InvalidArgument(f"Dead letter {letter.id} is a system message. Discard it.")
    home = engine.catalog.need(Database, letter.database_id)
    if not letter.from_database_id or (letter.group_id and letter.to_service in home.services):
        _requeue(engine, letter)
        return
    database = engine.catalog.get(Database, letter.from_database_id)
    service = None if database is None else database.services.get(letter.from_service)
    if service is None:
        raise errors.UnknownService(
            f"Dead letter {letter.id} came from service {letter.from_service!r}, which is gone. "
            "Create it again, or discard the letter."
        )
    (run,) = make_runs(engine, [letter.body], letter.type, letter.encoding, letter.headers)
    group = groups.fresh(engine, service)
    sender = dialogs.new_endpoint(engine, service, group, POST, letter.to_service, letter.contract)
    sender.is_initiator = letter.from_initiator
    sender.target_group = letter.target_group if letter.from_initiator else None
    find = engine.catalog.find_service
    known = find(service.database, letter.to_service, letter.to_broker)
    if letter.link is not None:
        sender.is_initiator = True  # over a link, nothing else may open a dialog
        if (peer := engine.links.peers.get(letter.link)) is not None:
            sender.peer_id, sender.link = peer.id, peer.name
        elif known or find(service.database, letter.to_service):
            raise errors.UnknownObject(
                f"Dead letter {letter.id} was for link {letter.link!r}, which is gone, and would "
                f"now reach the local {letter.to_service!r}. Link again, or discard the letter."
            )
    elif known is not find(service.database, letter.to_service) and known:
        sender.broker_instance = letter.to_broker
    dead_letters.remove(engine, letter)
    delivery.post_now(engine, sender, run)


def _requeue(engine: Engine, letter: DeadLetter) -> None:
    """A message that was in a queue, or came over a link, goes back there as a post."""
    service = engine.catalog.need(Database, letter.database_id).services.need(letter.to_service)
    (run,) = make_runs(engine, [letter.body], letter.type, letter.encoding, letter.headers)
    group = letter.target_group if letter.from_initiator else None
    handle, conversation = engine.new_uuid(), engine.new_uuid()
    target = arrival.new_target(
        engine, service, handle, conversation, POST, letter.from_service, letter.contract, group
    )
    target.link = letter.link
    if (source := engine.catalog.get(Database, letter.from_database_id)) is not None:
        target.far_broker = source.broker_id
    if (former := _former_group(engine, service, letter)) is not None:
        endpoints.establish(engine, target, former)
    arrival.place(engine, target, run)
    dead_letters.remove(engine, letter)  # only now, as the group's state may hang on it


def _former_group(engine: Engine, service: Service, letter: DeadLetter) -> Group | None:
    if letter.group_name is not None:
        return groups.unchecked_named(engine, service, letter.group_name)
    if letter.group_id is None:
        return None
    group = engine.cache.group(letter.group_id)
    if group is None:
        return groups.fresh(engine, service, letter.group_id)
    is_callers = group.hidden and not group.paused  # no reader of the queue would find it there
    return group if group.service is service and not is_callers else None

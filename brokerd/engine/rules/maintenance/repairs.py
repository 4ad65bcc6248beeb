"""An operator's remedies: retry, discard, redirect and purge."""

from hashlib import blake2b
from uuid import UUID

from brokerd.engine.core import Engine
from brokerd.engine.internal import RepairSome
from brokerd.engine.permissions import may_receive
from brokerd.engine.rules.arguments import check_name, make_runs, milliseconds
from brokerd.engine.rules.delivery import arrival, dead_letters, delivery, routing
from brokerd.engine.rules.dialogs import dialogs, endpoints, failures, groups
from brokerd.engine.rules.maintenance import sweeps
from brokerd.engine.state.dialog_states import ENDED
from brokerd.engine.state.entities import POST, DeadLetter, Endpoint, Group
from brokerd.engine.state.entries import LOCAL, Database, Service
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import errors, system
from brokerd_protocol import operations as ops

_MOST_HELD_BACK = 10_000  # groups


def retry(engine: Engine, tx: Transaction, op: ops.Retry) -> None:
    """Post a dead letter again, or end a failing message's pause."""
    letter = _dead_letter(engine, tx, op.id)
    if letter is not None:
        _repost(engine, letter, _sender_of(engine, letter))
    else:
        failures.retry_now(engine, _need_failing(engine, tx, op.id))


def discard(engine: Engine, tx: Transaction, op: ops.Discard) -> None:
    """Delete a dead letter, or a failing message so that its dialog goes on without it."""
    letter = _dead_letter(engine, tx, op.id)
    if letter is not None:
        dead_letters.remove(engine, letter)
        return
    endpoint = _need_failing(engine, tx, op.id)
    groups.lock(engine, tx, endpoint.group)
    _drop_head(engine, endpoint)


def repair_some(engine: Engine, tx: Transaction, op: RepairSome) -> list[str | None]:
    """For each message: "" if it was repaired, why it could not be, or None if it has gone."""
    engine.cache.prefetch([handle for _, handle in op.messages if handle is not None])
    outcomes: list[str | None] = []
    for message_id, handle in op.messages:
        try:
            if handle is None and (letter := _dead_letter(engine, tx, message_id)):
                _repair_letter(engine, letter, op)
            elif endpoint := _failing(engine, tx, message_id, handle):
                _repair_failing(engine, endpoint, op)
            else:
                outcomes.append(None)
                continue
            outcomes.append("")
        except errors.BrokerError as error:
            outcomes.append(str(error))
    return outcomes


def _repair_letter(engine: Engine, letter: DeadLetter, op: RepairSome) -> None:
    if not op.is_retry:
        if not op.is_dry_run:
            dead_letters.remove(engine, letter)
        return
    if op.held_back and _line_of(letter) in op.held_back:
        raise errors.InvalidArgument("It follows a letter of its group that could not be retried.")
    try:
        sender = _sender_of(engine, letter)
        if not op.is_dry_run:
            _repost(engine, letter, sender)
    except errors.BrokerError:
        is_ordered = letter.group_id or letter.target_group or letter.is_one_of_many
        has_room = len(op.held_back) < _MOST_HELD_BACK
        if is_ordered and has_room and letter.type not in system.SYSTEM_TYPES:
            op.held_back.add(_line_of(letter))
        raise


def _line_of(letter: DeadLetter) -> bytes:
    """Letters with the same one must be retried in order."""
    if (name := letter.group_name or letter.target_group) is not None:
        return blake2b(f"{letter.to_service}/{name}".encode(), digest_size=16).digest()
    return letter.group_id or letter.conversation


def _repair_failing(engine: Engine, endpoint: Endpoint, op: RepairSome) -> None:
    if not op.is_retry and endpoint.group_id in engine.locks.holders:
        raise errors.InvalidArgument(
            "A transaction holds its group. Try again when that has ended."
        )
    if not op.is_dry_run:
        (failures.retry_now if op.is_retry else _drop_head)(engine, endpoint)


def _drop_head(engine: Engine, endpoint: Endpoint) -> None:
    run, head = engine.boxes.next_run(endpoint.inbox), endpoint.inbox.head
    assert run is not None
    if run.taken:
        raise errors.InvalidArgument(f"This transaction has received message {head}.")
    endpoints.consume(engine, endpoint, run, head)
    failures.note_success(engine, endpoint)
    endpoints.reconcile(engine, endpoint)


def redirect(engine: Engine, tx: Transaction, op: ops.Redirect) -> None:
    """It covers the dialogs of the services whose queues the user may receive on."""
    home = tx.database
    check_name(engine, "new", op.new, remote=True)
    if op.old == op.new:
        raise errors.InvalidArgument("'old' and 'new' are the same. Name another service.")
    is_routed = any(r.address != LOCAL for r in routing.matching_routes(engine, home, op.new, None))
    if not (is_routed or engine.catalog.find_service(home, op.new)):
        cure = home.services.did_you_mean(op.new) or " Create either first."
        raise errors.UnknownService(f"There is no service {op.new!r}, and no route to it.{cure}")
    sweeps.await_large_commits(engine, tx)
    senders = [
        service
        for service in engine.catalog.services_of(home)
        if not service.built_in
        and may_receive(tx.user, home, None if service.dropped else service.queue)
    ]
    sweep = sweeps.start(engine, tx, sweeps.REDIRECT, home, senders)
    sweep.to_service, sweep.new_service, sweep.is_dry_run = op.old, op.new, op.dry_run


def purge(engine: Engine, tx: Transaction, op: ops.Purge) -> None:
    if {op.queue, op.service, op.to_service, op.state, op.older_than} == {None}:
        raise errors.InvalidArgument(
            "Say what to purge: pass 'queue', 'service', 'to_service', 'state' or 'older_than'."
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
    sweep.state, sweep.to_service = op.state, op.to_service
    if op.older_than is not None:
        sweep.active_before = engine.now - milliseconds(op.older_than)


def _dead_letter(engine: Engine, tx: Transaction, letter_id: int) -> DeadLetter | None:
    letter = engine.dead_letters.get(letter_id)
    return letter if letter is not None and letter.database_id == tx.database.id else None


def _failing(
    engine: Engine, tx: Transaction, message_id: int, handle: bytes | None
) -> Endpoint | None:
    endpoint = None if handle is None else engine.cache.endpoint(handle)
    if endpoint is None or endpoint.service.database is not tx.database:
        return None
    is_failing = endpoint.state not in ENDED and endpoint.failures is not None
    return endpoint if is_failing and endpoint.inbox.head == message_id else None


def _need_failing(engine: Engine, tx: Transaction, message_id: int) -> Endpoint:
    endpoint = _failing(engine, tx, message_id, engine.cache.owner_of_message(message_id))
    if endpoint is None:
        raise errors.UnknownObject(
            f"No dead letter or failing message has the id {message_id}. The views dead_letters "
            "and failing_messages list them."
        )
    return endpoint


def _sender_of(engine: Engine, letter: DeadLetter) -> Service | None:
    """Who posts the letter again; None if it goes straight back to its queue. Raises if neither."""
    if letter.type in system.SYSTEM_TYPES:
        raise errors.InvalidArgument(f"Dead letter {letter.id} is a system message. Discard it.")
    home = engine.catalog.need(Database, letter.database_id)
    if not letter.from_database_id or (letter.group_id and letter.to_service in home.services):
        home.services.need(letter.to_service)
        return None
    database = engine.catalog.get(Database, letter.from_database_id)
    service = None if database is None else database.services.get(letter.from_service)
    if service is None:
        raise errors.UnknownService(
            f"Dead letter {letter.id} came from service {letter.from_service!r}, which is gone. "
            "Create it again, or discard the letter."
        )
    is_unlinked = letter.link is not None and letter.link not in engine.links.peers
    if is_unlinked and engine.catalog.find_service(service.database, letter.to_service):
        raise errors.UnknownObject(
            f"Dead letter {letter.id} was for link {letter.link!r}, which is gone, and would "
            f"now reach the local {letter.to_service!r}. Link again, or discard the letter."
        )
    return service


def _repost(engine: Engine, letter: DeadLetter, service: Service | None) -> None:
    if service is None:
        _requeue(engine, letter)
        return
    (run,) = make_runs(engine, [letter.body], letter.type, letter.encoding, letter.headers)
    group = groups.fresh(engine, service)
    sender = dialogs.new_endpoint(engine, service, group, POST, letter.to_service, letter.contract)
    sender.is_initiator = letter.from_initiator
    sender.target_group = letter.target_group if letter.from_initiator else None
    if letter.from_initiator and letter.is_one_of_many:  # only a group keeps posts in order
        sender.target_group = letter.target_group or str(UUID(bytes=letter.conversation))
    find = engine.catalog.find_service
    known = find(service.database, letter.to_service, letter.to_broker)
    if letter.link is not None:
        sender.is_initiator = True  # over a link, nothing else may open a dialog
        if (peer := engine.links.peers.get(letter.link)) is not None:
            sender.peer_id, sender.link = peer.id, peer.name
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

"""The verbs that write. Each checks and locks now, and leaves an intent for the commit."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat
from uuid import UUID

from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import (
    check_label,
    check_name,
    check_transaction_size,
    make_runs,
    milliseconds,
)
from brokerd.engine.rules.delivery import delivery, routing, schemas
from brokerd.engine.rules.dialogs import endpoints, groups
from brokerd.engine.state import dialog_states as states
from brokerd.engine.state.entities import DIALOG, LABEL, POST, REQUEST, Endpoint, Group, Run
from brokerd.engine.state.entries import Database, Service, quote
from brokerd.engine.state.peers import Peer
from brokerd.engine.state.transaction import End, Move, Open, Send, SetState, SetTimer, Transaction
from brokerd_protocol import errors, system
from brokerd_protocol import operations as ops
from brokerd_protocol.fields import MAX_SECONDS

_POSTS_AT_ONCE = 1000
_MAX_DESCRIPTION = 3000
_MAX_ERROR_CODE = 2**31 - 1
_WHY_NOT = {
    states.SI: "its first message has not arrived",
    states.DI: "the far side has ended it. End it on this side too",
    states.ER: "it has failed. Receive its Error message and end it",
    states.DO: "this side has ended it",
    states.CD: "this side has ended it",
}


def find_endpoint(engine: Engine, tx: Transaction, handle: bytes) -> Endpoint:
    endpoint = engine.cache.endpoint(handle)
    if (
        endpoint is None
        or not (endpoint.alive or endpoint in tx.overlay.opened)
        or endpoint.service.database is not tx.database
    ):
        raise unknown(tx, handle)
    if endpoint.service.dropped and not endpoint.alive:  # the service may be gone by the commit
        raise errors.UnknownService(f"The dialog's {endpoint.service} was dropped.")
    return endpoint


def unknown(tx: Transaction, handle: bytes) -> errors.UnknownDialog:
    return errors.UnknownDialog(
        f"There is no dialog {UUID(bytes=handle)} in {tx.database}: it has ended, or its "
        "transaction never committed."
    )


def need_sender(database: Database, name: str) -> Service:
    service = database.services.need(name)
    if service.built_in:
        raise errors.BuiltInObject(f"Only the broker sends from {service}.")
    return service


def state_of(tx: Transaction, endpoint: Endpoint) -> str:
    return states.CD if endpoint in tx.overlay.ended else endpoint.state


def new_endpoint(
    engine: Engine,
    service: Service,
    group: Group,
    kind: int,
    to_service: str,
    contract: str,
    handle: bytes | None = None,
) -> Endpoint:
    """An initiator's endpoint, not yet part of the state."""
    endpoint = Endpoint(
        handle=handle or engine.new_uuid(),
        conversation=engine.new_uuid(),
        is_initiator=True,
        kind=kind,
        service_id=service.id,
        far_service=to_service,
        contract=contract,
        priority=endpoints.match_priority(service, to_service, contract),
        state=states.SO,
        active_at=engine.now,
    )
    endpoint.service, endpoint.group, endpoint.group_id = service, group, group.id
    return endpoint


def begin_dialog(engine: Engine, tx: Transaction, op: ops.BeginDialog) -> None:
    if engine.cache.endpoint(op.handle) is not None:
        raise errors.InvalidArgument(f"The handle {UUID(bytes=op.handle)} is in use.")
    if op.request and (op.group is not None or op.lifetime is None):
        raise errors.InvalidArgument("A request needs a 'lifetime', and cannot have a 'group'.")
    endpoint = _open(engine, tx, op, REQUEST if op.request else DIALOG, op.to_service, op.handle)
    engine.cache.endpoints[op.handle] = endpoint  # reserves the handle
    check_transaction_size(engine, tx)


def send(engine: Engine, tx: Transaction, op: ops.Send) -> None:
    if len(op.dialogs) != 1 and not 0 < len(op.dialogs) == len(set(op.dialogs)):
        raise errors.InvalidArgument("'dialogs' must name at least one dialog, and none twice.")
    senders, checked = [], set[Database]()
    if len(op.dialogs) > 1:
        engine.cache.prefetch(op.dialogs)
    for handle in op.dialogs:
        endpoint = find_endpoint(engine, tx, handle)
        if endpoint.kind == POST:
            continue  # replies to a post are dropped
        if not (op.reply and state_of(tx, endpoint) in states.HALF_CLOSED):
            _require(tx, endpoint, states.SEND, "send on")
        queue = endpoint.service.queue
        if queue.retention and not queue.enabled:
            raise errors.RetainingQueueDisabled(
                f"The {queue} retains what {endpoint.service} sends, and is disabled. Enable it."
            )
        check_type(engine, tx.database, endpoint.contract, endpoint.is_initiator, op.type)
        groups.lock(engine, tx, endpoint.group)
        if op.type != system.DEFAULT and not endpoint.peer_id:
            target = _likely_target(engine, endpoint)
            if target is not None and target.database not in checked:  # which has the schema
                _await_check(engine, tx, target, op, op.bodies)
                checked.add(target.database)
        senders.append(endpoint)
    runs = None
    for endpoint in senders:
        runs = _intend_send(engine, tx, endpoint, op, op.bodies, runs)


def post(engine: Engine, tx: Transaction, op: ops.Post) -> None:
    if op.type != system.DEFAULT:
        target = engine.catalog.find_service(tx.database, op.to_service, op.broker_instance)
        _await_check(engine, tx, target, op, [op.body])
    if op.label is None and op.at is None:
        _post(engine, tx, op, op.to_service)
    else:
        _post_for_later(engine, tx, op)


def withdraw(engine: Engine, tx: Transaction, op: ops.Withdraw) -> bool:
    withdrawn = _withdraw(engine, tx, _lock_label(engine, tx, op.from_service, op.label))
    check_transaction_size(engine, tx)
    return withdrawn


def publish(engine: Engine, tx: Transaction, op: ops.Publish) -> None:
    tx.database.services.need(op.from_service)
    topic = tx.database.topics.need(op.topic)
    if topic.subscribers:  # they are all in one database, and so have one schema
        _await_check(engine, tx, tx.database.services[topic.subscribers[0]], op, [op.body])
    _post_to(engine, tx, op, chain(zip(repeat(None), topic.subscribers), topic.linked))


def _post_to(
    engine: Engine, tx: Transaction, op: ops.Publish, subscribers: Iterator[tuple[str | None, str]]
) -> None:
    runs = None
    for count, (link, subscriber) in enumerate(subscribers, 1):
        peer = None if link is None else engine.links.peers.get(link)
        if link is None or peer is not None:  # the link may have gone since an earlier slice
            runs = _post(engine, tx, op, subscriber, peer, runs)
        if count == _POSTS_AT_ONCE:
            raise engine.waits.pause(tx, op, partial(_post_to, engine, tx, op, subscribers))


def end(engine: Engine, tx: Transaction, op: ops.End) -> None:
    error = _read_error(op)
    endpoint = find_endpoint(engine, tx, op.dialog)
    if not op.cleanup:
        _require(tx, endpoint, states.END, "end")
    groups.lock(engine, tx, endpoint.group)
    tx.intend(End(endpoint, error, op.cleanup, op.trace))
    check_transaction_size(engine, tx)


def set_timer(engine: Engine, tx: Transaction, op: ops.SetTimer) -> None:
    endpoint = find_endpoint(engine, tx, op.dialog)
    delay = None if op.seconds is None else milliseconds(op.seconds)
    if delay is not None or state_of(tx, endpoint) in states.ENDED:
        _require(tx, endpoint, states.SET_TIMER, "set a timer on")
    if delay is not None and 0 < endpoint.expires_at < engine.now + delay:
        left = max(0, endpoint.expires_at - engine.now) / 1000
        raise errors.TimerPastLifetime(
            f"'seconds' is {op.seconds}, but dialog {UUID(bytes=op.dialog)} expires in {left} s."
        )
    groups.lock(engine, tx, endpoint.group)
    tx.intend(SetTimer(endpoint, delay, op.trace))
    check_transaction_size(engine, tx)


def move(engine: Engine, tx: Transaction, op: ops.Move) -> None:
    endpoint = find_endpoint(engine, tx, op.dialog)
    _require(tx, endpoint, states.MOVE, "move")
    group: Group | None
    if isinstance(op.group, str):
        group = groups.named(engine, endpoint.service, op.group)
    elif (group := groups.existing(engine, tx, op.group)) is None:
        raise groups.unknown(op.group)
    if group.service is not endpoint.service:
        raise errors.BadDestinationGroup(
            f"Group {UUID(bytes=group.id)} belongs to {group.service}, and the dialog to "
            f"{endpoint.service}."
        )
    if endpoint.is_caller:
        raise errors.CannotMove("A request's dialog keeps its own group.")
    groups.lock(engine, tx, endpoint.group)
    groups.lock(engine, tx, group)
    tx.unranked[tx.overlay.moved.get(endpoint, endpoint.group)] = None
    tx.intend(Move(endpoint, group))
    tx.note_unread(endpoint)
    check_transaction_size(engine, tx)


def _require(tx: Transaction, endpoint: Endpoint, wish: str, verb: str) -> None:
    state = state_of(tx, endpoint)
    outcome = states.TABLE[state][wish]
    if not isinstance(outcome, str):
        why = "the service was dropped" if endpoint.service.dropped else _WHY_NOT[state]
        raise outcome(
            f"Cannot {verb} dialog {UUID(bytes=endpoint.handle)} of {endpoint.service}: {why}."
        )


def _open(
    engine: Engine,
    tx: Transaction,
    op: ops.Opening,
    kind: int,
    to_service: str,
    handle: bytes | None = None,
    own_group: Group | None = None,
) -> Endpoint:
    """With `own_group`, the endpoint joins that, and the operation's group is only locked."""
    service = need_sender(tx.database, op.from_service)
    contract = tx.database.contracts.need(op.contract)
    check_name(engine, "to_service", to_service, remote=True)
    if op.target_group is not None:
        check_label("target_group", op.target_group, engine.limits.max_name)
    if op.lifetime is not None and not 0 < op.lifetime <= MAX_SECONDS:
        raise errors.LifetimeOutOfRange(
            f"'lifetime' is {op.lifetime}; it must be above 0 and at most {MAX_SECONDS} seconds."
        )
    if op.group is None:
        group = own_group or groups.fresh(engine, service)
    else:
        group = groups.related(engine, service, op.group)
    groups.lock(engine, tx, group)
    group = own_group or group
    endpoint = new_endpoint(engine, service, group, kind, to_service, contract.name, handle)
    endpoint.target_group, endpoint.broker_instance = op.target_group, op.broker_instance
    if op.lifetime is not None:
        endpoint.expires_at = engine.now + milliseconds(op.lifetime)
    tx.intend(Open(endpoint))
    return endpoint


def _post(
    engine: Engine,
    tx: Transaction,
    op: ops.OneWay,
    to_service: str,
    peer: Peer | None = None,
    like: list[Run] | None = None,
) -> list[Run]:
    endpoint = _open(engine, tx, op, POST, to_service)
    if peer is not None:
        endpoint.peer_id, endpoint.link = peer.id, peer.name
    check_type(engine, tx.database, endpoint.contract, endpoint.is_initiator, op.type)
    return _intend_send(engine, tx, endpoint, op, [op.body], like)


def _post_for_later(engine: Engine, tx: Transaction, op: ops.Post) -> None:
    """A post with a time or a label. It replaces an earlier one with that label."""
    at = 0
    if op.at is not None:
        if op.delay is not None:
            raise errors.InvalidArgument("Pass only one of 'at' and 'delay'.")
        if not abs(op.at - engine.now / 1000) <= MAX_SECONDS:
            raise errors.InvalidArgument(f"'at' must be within {MAX_SECONDS} seconds of now.")
        at = milliseconds(op.at) if op.at * 1000 > engine.now else 0
    label = None if op.label is None else _lock_label(engine, tx, op.from_service, op.label)
    endpoint = _open(engine, tx, op, POST, op.to_service, own_group=label)
    check_type(engine, tx.database, endpoint.contract, endpoint.is_initiator, op.type)
    _intend_send(engine, tx, endpoint, op, [op.body], None, at)
    if label is not None:
        _withdraw(engine, tx, label)
        if at or op.delay:
            engine.cache.endpoints[endpoint.handle] = endpoint  # for a `withdraw` before the commit
            tx.intend(SetState(label, endpoint.handle))


def _lock_label(engine: Engine, tx: Transaction, from_service: str, label: str) -> Group:
    """While it is locked, the labelled post does not leave, so a withdrawal cannot come late."""
    check_label("label", label, engine.limits.max_name)
    service = tx.database.services.need(from_service)
    group = groups.unchecked_named(engine, service, label, LABEL)
    groups.lock(engine, tx, group)
    return group


def _withdraw(engine: Engine, tx: Transaction, label: Group) -> bool:
    handle = groups.state_of(engine, tx, label)
    post = None if handle is None else engine.cache.endpoint(handle)
    if post is None:
        return False
    head = engine.boxes.next_run(post.outbox) if post.state == states.DO else None
    is_waiting = head is not None and head.not_before > engine.now
    if not (is_waiting or post in tx.overlay.opened):
        return False
    tx.intend(End(post, None, cleanup=True))
    tx.intend(SetState(label, None))
    return True


def _likely_target(engine: Engine, sender: Endpoint) -> Service | None:
    if (far := routing.far_side(engine, sender)) is not None:
        return far.service
    home = sender.service.database
    return engine.catalog.find_service(home, sender.far_service, sender.broker_instance)


def _await_check(
    engine: Engine,
    tx: Transaction,
    target: Service | None,
    op: ops.Send | ops.OneWay,
    bodies: list[bytes],
) -> None:
    """Wait for the verdict of the target's schema. Only the delivery acts on it."""
    if (check := schemas.start_early(engine, target, op.type, op.encoding, bodies)) is not None:
        raise engine.waits.watch(tx, check)


def _intend_send(
    engine: Engine,
    tx: Transaction,
    sender: Endpoint,
    op: ops.Send | ops.OneWay,
    bodies: list[bytes],
    like: list[Run] | None,
    at: int = 0,
) -> list[Run]:
    """Returns the runs, which are `like` for the operation's next recipient."""
    if engine.disk_is_low:
        raise errors.DiskFull(
            "The daemon's disk is nearly full, so it takes no new messages. Receive the waiting "
            "ones, or free some space."
        )
    limit = engine.limits.max_transmission
    if engine.instance.transmitting + tx.overlay.sent_count + len(bodies) > limit and (
        op.delay or at or delivery.would_wait(engine, sender)
    ):
        raise errors.TransmissionQueueFull(
            f"A message for service {sender.far_service!r} would have to wait, and the "
            f"transmission queue is at its limit (max_transmission) of {limit}. Try again later."
        )
    delay = milliseconds(op.delay) if op.delay else 0
    if like is None:
        runs = make_runs(engine, bodies, op.type, op.encoding, op.headers)
    else:
        runs = [run.part() for run in like]
    for run in runs:
        tx.intend(Send(sender, run, delay, at))
    check_transaction_size(engine, tx)
    return runs


def check_type(
    engine: Engine, database: Database, contract_name: str, is_initiator: bool, name: str
) -> None:
    if name in system.SYSTEM_TYPES:
        raise errors.TypeNotInContract(f"Only the broker sends {name!r}. Use end or set_timer.")
    if contract_name == system.DEFAULT:
        if name != system.DEFAULT:
            check_name(engine, "type", name)
        return
    contract = database.contracts.need(contract_name)
    allowed = contract.types.get(name)
    if allowed is None:
        database.message_types.need(name)
        raise errors.TypeNotInContract(
            f"Message type {quote(name)} is not in {contract}, which has: "
            f"{', '.join(map(repr, contract.types))}."
        )
    if allowed not in ("any", "initiator" if is_initiator else "target"):
        refusal = errors.TargetOnlyType if is_initiator else errors.InitiatorOnlyType
        raise refusal(f"Under {contract}, only the {allowed} may send message type {name!r}.")


def _read_error(op: ops.End) -> system.ErrorInfo | None:
    if op.error is None and op.description is None:
        return None
    if op.cleanup:
        raise errors.InvalidArgument("'cleanup' tells the far side nothing, so takes no 'error'.")
    if op.error is None:
        raise errors.ErrorCodeMissing("A 'description' needs an 'error' code with it.")
    if not 0 < op.error <= _MAX_ERROR_CODE:
        raise errors.ErrorCodeNotPositive(
            f"'error' is {op.error}; it must be from 1 to {_MAX_ERROR_CODE}."
        )
    if op.description is None:
        raise errors.ErrorDescriptionMissing("An 'error' code needs a 'description' with it.")
    if len(op.description) > _MAX_DESCRIPTION:
        raise errors.InvalidArgument(
            f"'description' has {len(op.description)} characters; the limit is {_MAX_DESCRIPTION}."
        )
    return system.ErrorInfo(op.error, op.description)

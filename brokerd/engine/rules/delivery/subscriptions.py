"""Query notifications: a subscription fires once, on a dialog of its own."""

from brokerd.engine import permissions
from brokerd.engine.core import Engine
from brokerd.engine.internal import EndSubscriptions, NoteTableChanges, SubscribeToQuery
from brokerd.engine.rules.arguments import check_name
from brokerd.engine.rules.delivery import delivery
from brokerd.engine.rules.dialogs import dialogs, endpoints, groups
from brokerd.engine.state.dialog_states import SEND
from brokerd.engine.state.entities import NOTIFICATION, Run, weigh
from brokerd.engine.state.entries import Database
from brokerd.engine.state.subscriptions import TIMEOUT, Occasion, QuerySubscription
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.users import User, sid_of
from brokerd_protocol import errors, system

_SLICE = 100  # notifications in one step
_OVER_THE_BOUND = Occasion("execution", "resource", "subscribe")


def subscribe(engine: Engine, tx: Transaction, op: SubscribeToQuery) -> None:
    """A request that is already waiting renews its subscription, and a time-out of 0 ends it."""
    check_name(engine, "service", op.service, remote=True)
    local = engine.catalog.find_service(tx.database, op.service, op.broker_instance)
    wanted = QuerySubscription(
        id=engine.new_transient_id(),
        database_id=tx.database.id,
        user_id=tx.user.id if tx.user else 0,
        service=op.service,
        broker_instance=op.broker_instance if local is None else local.database.broker_id,
        message=op.message,
        tables=op.tables,
        created_at=engine.now,
        expires_at=engine.now + 1000 * op.timeout,
    )
    if op.refusal is not None:
        _notify(engine, wanted, op.refusal)
        return
    if (earlier := engine.subscriptions.by_purpose.get(wanted.purpose)) is not None:
        _forget(engine, earlier)
    if op.timeout and len(engine.subscriptions.by_purpose) >= engine.limits.max_subscriptions:
        _notify(engine, wanted, _OVER_THE_BOUND)
    elif op.timeout:
        engine.subscriptions.add(wanted)
        engine.catalog.add(wanted)


def note_changes(engine: Engine, tx: Transaction, op: NoteTableChanges) -> None:
    subscriptions = engine.subscriptions
    for table, occasion in op.tables.items():
        if subscribers := subscriptions.by_table.pop((op.database_id, table), None):
            subscriptions.due.append((subscribers, occasion))
    fire_due(engine)


def end(engine: Engine, tx: Transaction, op: EndSubscriptions) -> None:
    """They end without a notification. Only an admin can end another user's."""
    user, found = tx.user, False
    for subscription in list(engine.subscriptions.by_purpose.values()):
        is_allowed = user is None or user.is_admin or subscription.user_id == user.id
        if is_allowed and op.number in (None, number_of(subscription)):
            _forget(engine, subscription)
            found = True
    if op.number is not None and not found:
        raise errors.UnknownObject(f"There is no subscription {op.number}. It may have fired.")


def number_of(subscription: QuerySubscription) -> int:
    """The id that views and notifications show, which is an int in SQL Server."""
    return subscription.id % 2**31


def next_due(engine: Engine) -> int:
    """0 if nothing will fall due."""
    if engine.subscriptions.due:
        return engine.now
    first = engine.subscriptions.by_expiry.at_or_after(0)
    return 0 if first is None else first.expires_at


def fire_due(engine: Engine) -> None:
    subscriptions = engine.subscriptions
    for _ in range(_SLICE):
        if subscriptions.due:
            subscribers, occasion = subscriptions.due[0]
            subscription, _ = subscribers.popitem()
            if not subscribers:
                subscriptions.due.popleft()
        elif (first := subscriptions.by_expiry.at_or_after(0)) and first.expires_at <= engine.now:
            subscription, occasion = first, TIMEOUT
        else:
            return
        if subscriptions.has(subscription):  # another of its tables may have fired it
            _forget(engine, subscription)
            _notify(engine, subscription, occasion)


def authorize(engine: Engine, tx: Transaction, user: User, op: SubscribeToQuery) -> None:
    """A user may have notifications sent where it may send, or to a queue that it reads."""
    service = engine.catalog.find_service(tx.database, op.service, op.broker_instance)
    if service is not None and permissions.may_receive(user, service.database, service.queue):
        return
    if not permissions.may_send(engine, user, tx.database, op.service, op.broker_instance):
        name = op.service[:256]
        raise permissions.denied(user, "send", f"on service {name!r}", "--service", name)


def _forget(engine: Engine, subscription: QuerySubscription) -> None:
    engine.subscriptions.remove(subscription)
    engine.catalog.remove(subscription)


def _notify(engine: Engine, subscription: QuerySubscription, occasion: Occasion) -> None:
    database = engine.catalog.get(Database, subscription.database_id)
    if database is None or database.dropped or _has_lost_service(engine, database, subscription):
        return
    service = database.services[system.NOTIFICATION_SERVICE]
    group = groups.fresh(engine, service)
    sender = dialogs.new_endpoint(
        engine, service, group, NOTIFICATION, subscription.service, system.QUERY_CONTRACT
    )
    sender.broker_instance = subscription.broker_instance
    endpoints.establish(engine, sender, group)
    endpoints.advance(engine, sender, SEND)
    bodies = [_body(subscription, occasion)]
    run = Run(system.QUERY_NOTIFICATION, system.XML_ENCODING, None, bodies, weigh(bodies, 0))
    delivery.transmit(engine, sender, run)


def _has_lost_service(engine: Engine, home: Database, subscription: QuerySubscription) -> bool:
    """A listener drops its service when it stops. Its notifications would then wait for ever."""
    broker = subscription.broker_instance
    if broker is None or engine.catalog.find_service(home, subscription.service, broker):
        return False
    return any(database.broker_id == broker for database in engine.catalog.databases.values())


def _body(subscription: QuerySubscription, occasion: Occasion) -> bytes:
    """.NET's reader allows no whitespace before the child."""
    return system.xml_body(
        f'<qn:QueryNotification xmlns:qn="{system.QUERY_NOTIFICATION}" '
        f'id="{number_of(subscription)}" type="{occasion.type}" source="{occasion.source}" '
        f'info="{occasion.info}" database_id="{subscription.database_id}" '
        f'sid="0x{sid_of(subscription.user_id).hex().upper()}">'
        f"<qn:Message>{system.xml_text(subscription.message)}</qn:Message></qn:QueryNotification>"
    )

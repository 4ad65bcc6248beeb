"""Defining where messages go: queues, services, topics and event notifications."""

from collections.abc import Iterable
from dataclasses import fields
from itertools import pairwise

from brokerd.engine.core import Engine
from brokerd.engine.internal import ActivateProcedure
from brokerd.engine.rules.arguments import check_name
from brokerd.engine.rules.catalog import grants
from brokerd.engine.rules.catalog.definitions import (
    Options,
    alterable,
    define,
    exists,
    passed,
    refuse_if_used,
    retry_held,
    update,
)
from brokerd.engine.rules.delivery import notifications
from brokerd.engine.rules.maintenance import activation, sweeps
from brokerd.engine.state.entries import Database, EventNotification, Queue, Service, Topic, quote
from brokerd.engine.state.spelling import did_you_mean
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import errors, system
from brokerd_protocol import operations as ops

#: The built-in queue, which no one reads. It also holds dropped services until they are swept.
SYSTEM_QUEUE = "sys.ServiceBrokerQueue"

#: Each is a field of the operation and of the queue alike.
_QUEUE_SETTINGS = [field.name for field in fields(ops.QueueOptions) if field.name != "name"]


def create_queue(engine: Engine, tx: Transaction, op: ops.CreateQueue) -> None:
    wanted = _queue_settings(engine, op)
    if not exists(engine, tx.database.queues, op.name, wanted):
        _check_delays(op.retry_delay or 0, op.retry_max_delay or 0)
        _define_queue(engine, tx.database, op.name, wanted)
        retry_held(engine)


def alter_queue(engine: Engine, tx: Transaction, op: ops.AlterQueue) -> None:
    queue = alterable(tx.database.queues, op.name)
    changes = _queue_settings(engine, op)
    _check_delays(
        changes.get("retry_delay", queue.retry_delay),
        changes.get("retry_max_delay", queue.retry_max_delay),
    )
    if op.activation:
        refuse_if_notifying(queue)
    if op.activation is not None:
        changes["activation_user"] = None
    if (monitor := engine.monitors.get(queue)) is not None:
        monitor.rests_until = 0  # the change may cure the reader's failures
    if op.enabled or op.poison is not None:
        changes["rollbacks"] = 0
    update(engine, queue, changes)
    engine.waits.wake_readers(queue)
    retry_held(engine)


def refuse_if_notifying(queue: Queue) -> None:
    if listening := activation.listeners(queue):
        raise errors.NotifiesAlready(f"The {queue} has the {listening[0]}. Drop that first.")


def activate_procedure(engine: Engine, tx: Transaction, op: ActivateProcedure) -> None:
    update(engine, op.queue, {"activation": op.procedure, "activation_user": op.user_id})
    retry_held(engine)


def drop_queue(engine: Engine, tx: Transaction, op: ops.DropQueue) -> None:
    queue = alterable(tx.database.queues, op.name)
    refuse_if_used(queue, queue.services)
    for notification in list(queue.notifications):
        notifications.drop(engine, notification)
    engine.catalog.remove(queue)
    grants.forget_queue(engine, queue)
    retry_held(engine)
    engine.waits.wake_readers(queue)


def create_service(engine: Engine, tx: Transaction, op: ops.CreateService) -> None:
    database = tx.database
    wanted = _service_settings(database, op, op.contracts)
    if exists(engine, database.services, op.name, wanted):
        return
    if "queue" in wanted:
        queue = wanted.pop("queue")
    elif op.name in database.queues:
        queue = alterable(database.queues, op.name)
    else:
        queue = _define_queue(engine, database, op.name, {})
    wanted.setdefault("contracts", (system.DEFAULT,))
    define(engine, database, Service(name=op.name, queue_id=queue.id, **wanted))
    engine.waits.wake_readers(queue)
    retry_held(engine)


def alter_service(engine: Engine, tx: Transaction, op: ops.AlterService) -> None:
    service = alterable(tx.database.services, op.name)
    contracts = list(service.contracts) if op.contracts is None else op.contracts
    for name in op.drop_contracts or ():
        if name not in contracts:
            raise errors.UnknownContract(f"The {service} does not list contract {name[:256]!r}.")
        contracts.remove(name)
    wanted = _service_settings(tx.database, op, contracts + (op.add_contracts or []))
    changes = {field: value for field, value in wanted.items() if getattr(service, field) != value}
    if not changes:
        raise errors.NothingToAlter(f"The {service} is like that already.")
    if "queue" in changes:
        _change_queue(engine, service, changes.pop("queue"))
    update(engine, service, changes)
    if "idle_limit" in changes:
        sweeps.start(engine, tx, sweeps.REVIEW, service, [service])
    retry_held(engine)


def drop_service(engine: Engine, tx: Transaction, op: ops.DropService) -> None:
    sweeps.await_large_commits(engine, tx)
    database = tx.database
    service = alterable(database.services, op.name)
    refuse_if_used(service, [p for p in database.priorities.values() if p.local_service == op.name])
    refuse_if_used(service, [s for s in database.schedules.values() if s.from_service == op.name])
    for topic in database.topics.values():
        _unsubscribe(engine, topic, service.name)
    retire(engine, service)
    grants.forget_sending(engine, database, service.name)
    sweep = sweeps.start(engine, tx, sweeps.DROP_SERVICE, service, [service])
    if any(endpoint.service is service for endpoint in tx.overlay.touched):
        sweeps.defer(engine, tx, sweep)
    retry_held(engine)


def retire(engine: Engine, service: Service) -> None:
    """Free a dropped service's name at once. `endpoints.reap` removes it after the sweep."""
    engine.catalog.unname(service)
    _change_queue(engine, service, service.database.queues[SYSTEM_QUEUE])
    update(engine, service, {"dropped": True})


def create_topic(engine: Engine, tx: Transaction, op: ops.CreateTopic) -> None:
    if not exists(engine, tx.database.topics, op.name, {}):
        define(engine, tx.database, Topic(name=op.name))


def drop_topic(engine: Engine, tx: Transaction, op: ops.DropTopic) -> None:
    topic = alterable(tx.database.topics, op.name)
    engine.catalog.remove(topic)
    grants.forget_sending(engine, tx.database, topic.name)


def subscribe(engine: Engine, tx: Transaction, op: ops.Subscribe) -> None:
    topic = tx.database.topics.need(op.topic)
    if op.link is not None:
        check_name(engine, "service", op.service, remote=True)
        subscriber = engine.links.peers.need(op.link).name, op.service
        update(engine, topic, {"linked": tuple(dict.fromkeys((*topic.linked, subscriber)))})
    elif (name := alterable(tx.database.services, op.service).name) not in topic.subscribers:
        update(engine, topic, {"subscribers": (*topic.subscribers, name)})


def unsubscribe(engine: Engine, tx: Transaction, op: ops.Unsubscribe) -> None:
    topic = tx.database.topics.need(op.topic)
    if op.link is not None:
        subscriber = engine.links.peers.need(op.link).name, op.service
        update(engine, topic, {"linked": tuple(one for one in topic.linked if one != subscriber)})
    else:
        _unsubscribe(engine, topic, tx.database.services.need(op.service).name)


def create_event_notification(
    engine: Engine, tx: Transaction, op: ops.CreateEventNotification
) -> None:
    queue = alterable(tx.database.queues, op.queue)
    check_name(engine, "service", op.service, remote=True)
    if op.event == system.QUEUE_ACTIVATION and queue.activation:
        raise errors.ActivatesAlready(f"The {queue} starts its own readers. Alter it first.")
    local = tx.database.services.get(op.service) if op.broker_instance is None else None
    if local is not None and system.NOTIFICATION_CONTRACT not in local.contracts:
        raise errors.InvalidArgument(
            f"The {local} must list the contract {system.NOTIFICATION_CONTRACT!r}. Add it there."
        )
    wanted = passed(op, "service", "event", "broker_instance")
    wanted["queue_id"] = queue.id
    if not exists(engine, tx.database.notifications, op.name, wanted):
        define(
            engine, tx.database, EventNotification(name=op.name, created_at=engine.now, **wanted)
        )
        retry_held(engine)


def drop_event_notification(engine: Engine, tx: Transaction, op: ops.DropEventNotification) -> None:
    notifications.drop(engine, alterable(tx.database.notifications, op.name))
    retry_held(engine)


def _queue_settings(engine: Engine, op: ops.QueueOptions) -> Options:
    settings = passed(op, *_QUEUE_SETTINGS)
    if op.activation and op.activation not in engine.programs:
        cure = did_you_mean(op.activation, engine.programs) or " Add it there, and restart."
        raise errors.UnknownObject(
            f"The daemon's configuration file has no program {quote(op.activation)}.{cure}"
        )
    return settings if op.activation is None else settings | {"activation": op.activation or None}


def _check_delays(first: float, longest: float) -> None:
    if 0 < longest < first:
        raise errors.InvalidArgument(
            f"'retry_max_delay' is {longest:g} s, which is less than 'retry_delay', {first:g} s."
        )


def _define_queue(engine: Engine, database: Database, name: str, settings: Options) -> Queue:
    if name.startswith("#"):
        raise errors.InvalidArgument(f"A queue's 'name' cannot begin with '#': {name!r}.")
    return define(engine, database, Queue(name=name, **settings))


def _service_settings(
    database: Database, op: ops.ServiceOptions, contracts: Iterable[str] | None
) -> Options:
    settings = passed(op, "idle_limit")
    if op.queue is not None:
        settings["queue"] = alterable(database.queues, op.queue)
    if contracts is not None:
        names = sorted(database.contracts.need(name).name for name in contracts)
        for name, following in pairwise(names):
            if name == following:
                raise errors.RepeatedContract(f"'contracts' would list {name!r} twice.")
        settings["contracts"] = tuple(names)
    return settings


def _change_queue(engine: Engine, service: Service, queue: Queue) -> None:
    engine.waits.wake_readers(service.queue)
    engine.catalog.move_service(service, queue)
    engine.waits.wake_readers(queue)


def _unsubscribe(engine: Engine, topic: Topic, name: str) -> None:
    if name in topic.subscribers:
        update(engine, topic, {"subscribers": tuple(s for s in topic.subscribers if s != name)})

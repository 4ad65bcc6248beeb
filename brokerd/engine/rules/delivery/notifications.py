"""Event notifications: messages that the broker sends on dialogs of its own."""

from datetime import UTC, datetime

from brokerd.engine.core import Engine
from brokerd.engine.rules.delivery import delivery
from brokerd.engine.rules.dialogs import dialogs, endpoints, groups
from brokerd.engine.state.dialog_states import OPEN, SEND
from brokerd.engine.state.entities import NOTIFICATION, Endpoint, Run, weigh
from brokerd.engine.state.entries import EventNotification, Queue
from brokerd_protocol import system


def announce(engine: Engine, queue: Queue, event: str) -> None:
    for notification in list(queue.notifications):
        if notification.event == event:
            sender = _open_dialog(engine, notification) or _begin_dialog(engine, notification)
            bodies = [_event_body(engine, notification.event, queue)]
            run = Run(
                system.EVENT_NOTIFICATION, system.XML_ENCODING, None, bodies, weigh(bodies, 0)
            )
            endpoints.advance(engine, sender, SEND)
            delivery.transmit(engine, sender, run)


def drop(engine: Engine, notification: EventNotification) -> None:
    engine.catalog.remove(notification)
    sender = _open_dialog(engine, notification)
    if sender is not None:
        delivery.end(engine, sender, None, f"The {notification} was dropped.")


def _open_dialog(engine: Engine, notification: EventNotification) -> Endpoint | None:
    sender = None if notification.dialog is None else engine.cache.endpoint(notification.dialog)
    return sender if sender is not None and sender.alive and sender.state in OPEN else None


def _begin_dialog(engine: Engine, notification: EventNotification) -> Endpoint:
    service = notification.database.services[system.NOTIFICATION_SERVICE]
    group = groups.fresh(engine, service)
    sender = dialogs.new_endpoint(
        engine, service, group, NOTIFICATION, notification.service, system.NOTIFICATION_CONTRACT
    )
    sender.broker_instance = notification.broker_instance
    endpoints.establish(engine, sender, group)
    notification.dialog = sender.handle
    engine.catalog.changed(notification)
    return sender


def _event_body(engine: Engine, event: str, queue: Queue) -> bytes:
    now = datetime.fromtimestamp(engine.now / 1000, UTC).replace(tzinfo=None)
    children = {
        "EventType": event,
        "PostTime": now.isoformat(timespec="milliseconds"),
        "SPID": "0",
        "ServerName": "brokerd",
        "LoginName": "admin",
        "UserName": "dbo",
        "DatabaseName": queue.database.name,
        "SchemaName": "dbo",
        "ObjectName": queue.name,
        "ObjectType": "QUEUE",
    }
    content = "".join(f"<{tag}>{system.xml_text(text)}</{tag}>" for tag, text in children.items())
    return system.xml_body(f"<EVENT_INSTANCE>{content}</EVENT_INSTANCE>")

"""Which rows a user sees. A monitor sees them all, but no body that it could not receive."""

from brokerd.admin.views.dialogs import StoredMessage
from brokerd.engine import permissions
from brokerd.engine.core import Engine
from brokerd.engine.state.entities import DeadLetter, Endpoint, Group
from brokerd.engine.state.entries import (
    LOCAL,
    Contract,
    Database,
    MessageType,
    Named,
    Queue,
    Route,
    Service,
)
from brokerd.engine.state.transaction import Transaction

#: Columns that may hold what applications wrote.
PRIVATE = ("message_body", "headers", "last_failure", "reason")


def may_read(tx: Transaction, source: object) -> bool:
    """Whether the row is of a message, dialog or group on a queue that the user receives on."""
    if isinstance(source, DeadLetter):
        return permissions.may_read(tx.user, tx.database, source)
    if isinstance(source, StoredMessage):
        source = source.endpoint
    if isinstance(source, Endpoint | Group):
        return permissions.may_receive(tx.user, source.service.database, source.service.queue)
    return False


def may_see(engine: Engine, tx: Transaction, source: object) -> bool:
    user = tx.user
    if user is None or permissions.may_monitor(user) or may_read(tx, source):
        return True
    entry = source[0] if type(source) is tuple else source
    if isinstance(entry, Database):
        return permissions.may_connect(user, entry)
    if not isinstance(entry, Named):
        return False
    if permissions.may_define(user, tx.database) or user.owns(entry):
        return True
    if isinstance(entry, Service):
        is_target = permissions.may_send(engine, user, tx.database, entry.name, None)
        return is_target or permissions.may_receive(user, tx.database, entry.queue)
    if isinstance(entry, Queue):
        return permissions.may_receive(user, tx.database, entry)
    if isinstance(entry, Route):  # the usual local route reveals no name, and exports need it
        return entry.address == LOCAL and entry.service is None
    return isinstance(entry, Contract | MessageType) and entry.built_in

"""What a user's grants and ownership allow. A user of None is the admin."""

import shlex

from brokerd.engine.core import Engine
from brokerd.engine.state.entities import DeadLetter
from brokerd.engine.state.entries import Database, Queue
from brokerd.engine.state.users import User
from brokerd_protocol import errors


def may_connect(user: User | None, database: Database) -> bool:
    return user is None or user.is_admin or user.has("connect", database.id)


def may_monitor(user: User | None) -> bool:
    return user is None or user.is_admin or user.has("monitor", 0)


def may_define(user: User | None, database: Database) -> bool:
    return user is None or user.is_admin or user.has("define", database.id)


def may_receive(user: User | None, database: Database, queue: Queue | None) -> bool:
    """With no queue: whether it may receive on all of them."""
    if user is None or user.is_admin:
        return True
    return user.has("receive", database.id, queue.id if queue else None) or user.owns(queue)


def may_send(engine: Engine, user: User, home: Database, name: str, broker: bytes | None) -> bool:
    """A service elsewhere, or not yet created, needs the grant in the sender's database."""
    service = engine.catalog.find_service(home, name, broker)
    database = home if service is None else service.database
    return user.is_admin or user.has("send", database.id, name) or user.owns(service)


def may_read(user: User | None, database: Database, letter: DeadLetter) -> bool:
    """A dead letter belongs to whichever of its two services is in the database that lists it."""
    names = [letter.from_service] if letter.from_database_id == database.id else []
    if not letter.link or not letter.from_database_id:
        names.append(letter.to_service)
    queues = [service.queue for name in names if (service := database.services.get(name))]
    return any(may_receive(user, database, queue) for queue in (*queues, None))


def denied(user: User, permission: str, what: str, *scope: str) -> errors.PermissionDenied:
    """`scope` is the rest of the command that would grant it, as far as the caller may know it."""
    cause = f"The {user} lacks the permission {permission!r} {what}."
    cure = shlex.join(["brokerd", "grant", permission, *scope, "--to", user.name])
    if not user.id:  # an activated reader, which no grant can name
        return errors.PermissionDenied(f"{cause} Its token is good only for its own queue.")
    if permission != "admin":  # which is no cure to suggest
        user.last_denial = cause, cure
    return errors.PermissionDenied(f"{cause} An admin can give it: {cure}")

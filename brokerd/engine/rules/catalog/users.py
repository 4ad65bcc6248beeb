"""Defining users and their grants, and ending other people's transactions."""

from collections.abc import Iterator

from brokerd.engine.core import Engine
from brokerd.engine.internal import RevokeAll, SetOwner
from brokerd.engine.rules.arguments import check_name
from brokerd.engine.rules.catalog import tokens
from brokerd.engine.rules.catalog.definitions import update
from brokerd.engine.rules.links import peers
from brokerd.engine.state.entries import Named
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.users import ADMIN, Grant, User
from brokerd_protocol import errors
from brokerd_protocol import operations as ops


def check_new_name(engine: Engine, name: str) -> None:
    check_name(engine, "name", name)
    if name.lower() == ADMIN or ":" in name:
        raise errors.InvalidArgument(f"{ADMIN!r} is built in, and no user's name has ':' in it.")


def create_user(engine: Engine, name: str, password_hash: str) -> None:
    check_new_name(engine, name)
    if name in engine.users:
        raise errors.ObjectExists(f"The user {name!r} exists, with another password. Alter it.")
    engine.catalog.add(User(id=engine.new_definition_id(), name=name, password_hash=password_hash))


def set_password(engine: Engine, name: str, password_hash: str) -> None:
    update(engine, engine.users.need(name), {"password_hash": password_hash})


def drop_user(engine: Engine, tx: Transaction, op: ops.DropUser) -> None:
    """What the user owned passes to the admin."""
    check_new_name(engine, op.name)
    user = engine.users.need(op.name)
    for entry in engine.catalog.by_id.values():
        if isinstance(entry, Named) and user.owns(entry):
            update(engine, entry, {"owner_id": 0})
    engine.catalog.remove(user)
    tokens.revoke_those_of(engine, user)
    restrict_grants(engine, user, (), tx)


def grant(engine: Engine, tx: Transaction, op: ops.Grant) -> None:
    if _is_for_link(engine, op):
        peers.alter_link(engine, tx, ops.AlterLink(name=op.to, allow=[op.service or ""]))
        return
    user = engine.users.need(op.to)
    user.set_grants(tuple(dict.fromkeys((*user.grants, _read(engine, tx, op)))))
    engine.catalog.changed(user)


def revoke(engine: Engine, tx: Transaction, op: ops.Revoke) -> None:
    if _is_for_link(engine, op):
        peers.alter_link(engine, tx, ops.AlterLink(name=op.to, deny=[op.service or ""]))
        return
    user, revoked = engine.users.need(op.to), _read(engine, tx, op)
    if revoked in user.grants:
        engine.catalog.changed(user)
        restrict_grants(engine, user, tuple(one for one in user.grants if one != revoked), tx)
    elif user.has(*revoked):
        raise errors.InvalidArgument(
            f"The {user} has {op.permission!r} on all of {tx.database}. Revoke that instead."
        )


def revoke_all(engine: Engine, tx: Transaction, op: RevokeAll) -> None:
    user = engine.users.need(op.user)
    engine.catalog.changed(user)
    restrict_grants(engine, user, tuple(one for one in user.grants if one[1] != tx.database.id), tx)


def set_owner(engine: Engine, tx: Transaction, op: SetOwner) -> None:
    update(engine, op.entry, {"owner_id": op.owner_id})


def restrict_grants(
    engine: Engine, user: User, kept: tuple[Grant, ...], but: Transaction | None
) -> None:
    """Leave the user only `kept`. Its open transactions passed the old grants, so they end."""
    user.set_grants(kept)
    for tx in list(open_transactions(engine)):
        if tx.login is user and tx is not but and tx.owner is not None:
            tx.owner.kill(errors.PermissionDenied(f"A permission of {user} was revoked."))


def open_transactions(engine: Engine) -> Iterator[Transaction]:
    """Those that hold or wait for something."""
    waiting = (tx for watchers in engine.waits.watchers.values() for tx in watchers)
    return iter(dict.fromkeys((*engine.locks.holders.values(), *waiting)))


def number_of(engine: Engine, tx: Transaction) -> int:
    """A transaction gets its number when it is first shown, so that the others cost nothing."""
    if not tx.number:
        engine.transactions_seen += 1
        tx.number = engine.transactions_seen
        engine.numbered[tx.number] = tx
    return tx.number


def kill(engine: Engine, tx: Transaction, op: ops.Kill) -> None:
    found = engine.numbered.get(op.id)
    if found is None or found is tx or not (found.locks or found.watched):
        raise errors.UnknownObject(f"There is no open transaction {op.id}. It may have ended.")
    if found.owner is None:
        raise errors.InvalidArgument(f"Transaction {op.id} is prepared. Use `brokerd resolve`.")
    found.owner.kill(errors.TransactionKilled("An operator rolled the transaction back."))


def _is_for_link(engine: Engine, op: ops.Granting) -> bool:
    if op.to in engine.users or op.to not in engine.links.peers:
        return False
    if op.permission != "send" or op.service is None or op.queue is not None:
        raise errors.InvalidArgument("A link can have only 'send', on a 'service'.")
    return True


def _read(engine: Engine, tx: Transaction, op: ops.Granting) -> Grant:
    if op.queue is not None and op.permission != "receive":
        raise errors.InvalidArgument("'queue' goes only with the permission 'receive'.")
    if op.service is not None and op.permission != "send":
        raise errors.InvalidArgument("'service' goes only with the permission 'send'.")
    if op.permission in ("monitor", "admin"):
        return op.permission, 0, None
    if op.service is not None:
        check_name(engine, "service", op.service, remote=True)
    target = op.service if op.queue is None else tx.database.queues.need(op.queue).id
    return op.permission, tx.database.id, target

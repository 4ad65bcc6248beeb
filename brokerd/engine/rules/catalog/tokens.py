"""Tokens for the HTTP API. The daemon stores only their digests."""

from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import check_name, milliseconds
from brokerd.engine.state.entries import Named
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.state.users import ADMIN, Token
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

_DIGEST_SIZE = 32


def create_token(engine: Engine, tx: Transaction, op: ops.CreateToken) -> None:
    check_name(engine, "name", op.name)
    if len(op.digest) != _DIGEST_SIZE or op.lifetime == 0:
        raise errors.InvalidArgument("'digest' must be a SHA-256, and a 'lifetime' above 0.")
    if op.name in engine.catalog.names_of(Token) or op.digest in engine.catalog.tokens:
        raise errors.ObjectExists(f"The token {op.name!r} exists. Revoke it, or use another name.")
    user_id = 0 if op.user == ADMIN else engine.users.need(op.user).id
    token = Token(
        id=engine.new_definition_id(),
        name=op.name,
        digest=op.digest,
        user_id=user_id,
        home_id=tx.database.id,
        created_at=engine.now,
        expires_at=0 if op.lifetime is None else engine.now + milliseconds(op.lifetime),
    )
    engine.catalog.add(token)


def revoke_token(engine: Engine, tx: Transaction, op: ops.RevokeToken) -> None:
    _revoke(engine, engine.catalog.names_of(Token).need(op.name))


def revoke_those_of(engine: Engine, dropped: Named) -> None:
    """Of a user, or of a database."""
    for token in list(engine.catalog.tokens.values()):
        if dropped.id in (token.user_id, token.home_id):
            _revoke(engine, token)


def _revoke(engine: Engine, token: Token) -> None:
    engine.catalog.remove(token)
    engine.definitions_changed = True  # so that its leases are rolled back

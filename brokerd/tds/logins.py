"""Decides whether a driver may log in, as whom, and to which database."""

import asyncio
import logging
from collections.abc import Callable

from brokerd.engine import permissions
from brokerd.engine.state.entries import Database
from brokerd.engine.state.users import ADMIN, User
from brokerd.security.logins import FAILURE_TIME
from brokerd.server.accounts import Accounts
from brokerd.sql.errors import UNSUPPORTED, SqlError
from brokerd.sql.session.service import SqlService
from brokerd.tds.wire.login import Login
from brokerd_protocol import errors

log = logging.getLogger("brokerd")

_LOGIN_FAILED, _CANNOT_OPEN = errors.LoginFailed.number, 4060
_LANGUAGES = ("", "us_english", "english")


def refusal(number: int, message: str) -> SqlError:
    return SqlError(number, message, severity=14, line=1)


async def admit(
    service: SqlService, accounts: Accounts, login: Login, is_wanted: Callable[[], bool]
) -> tuple[User | None, Database]:
    """Raises SqlError. The user is None for the admin, whom `sa` also names."""
    if not login.version:
        raise refusal(
            UNSUPPORTED, "brokerd does not support TDS before 7.1. Set the driver's version."
        )
    if login.refused is not None:
        said = f"brokerd does not support {login.refused}. Log in with a user and a password."
        raise refusal(UNSUPPORTED, said)
    user = await _authenticate(service, accounts, login, is_wanted)
    if login.language.lower() not in _LANGUAGES:
        said = f"brokerd does not support the language {login.language[:128]}. Use us_english."
        raise refusal(UNSUPPORTED, said)
    return user, _database(service, user, login.database)


async def _authenticate(
    service: SqlService, accounts: Accounts, login: Login, is_wanted: Callable[[], bool]
) -> User | None:
    loop, users = service.runtime.loop, service.runtime.engine.users
    slowed_until = loop.time() + FAILURE_TIME
    try:
        known = users.find(login.user, any_case=True)
    except errors.BrokerError:  # two users differ from it only in case
        known = None
    name = known.name if known else ADMIN if login.user.lower() in (ADMIN, "sa") else login.user
    if not accounts.recognise(name, login.password)[0]:
        await accounts.verify(name, login.password, is_wanted)
    is_right, user = accounts.recognise(name, login.password)
    if is_right:
        return user
    # An unknown name may be a password.
    log.warning("Login of %s failed.", repr(name) if known or name == ADMIN else "an unknown user")
    await asyncio.sleep(slowed_until - loop.time())
    raise refusal(_LOGIN_FAILED, f"Login failed for user '{login.user}'.")


def _database(service: SqlService, user: User | None, name: str) -> Database:
    """A login that names none gets `master`, or else the first that it may use."""
    engine = service.runtime.engine
    try:
        named = [service.database_named(name)] if name else engine.catalog.databases.values()
    except errors.BrokerError:
        named = []
    found = next((one for one in named if one and permissions.may_connect(user, one)), None)
    if found is not None:
        return found
    cure = "It does not exist."
    if user is not None and not user.is_admin:
        user.denied_at = engine.now
        cure = f"It does not exist, or the {user} lacks the permission 'connect' there."
    raise refusal(
        _CANNOT_OPEN, f'Cannot open database "{name or "master"}" requested by the login. {cure}'
    )

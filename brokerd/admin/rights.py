"""What a user may do, so that the console offers nothing else."""

from brokerd.engine import permissions
from brokerd.engine.core import Engine
from brokerd.engine.state.entries import LOCAL
from brokerd.engine.state.users import ADMIN, User
from brokerd.runtime.runtime import Runtime

_MOST_NAMES = 2000


async def report(runtime: Runtime, user: str, database: str) -> dict[str, object]:
    engine = runtime.engine
    rights = _describe(engine, None if user == ADMIN else engine.users.need(user), database)
    await runtime.gate.passed()
    return rights


def _describe(engine: Engine, user: User | None, name: str) -> dict[str, object]:
    """`database` is None if the one of that name is gone, or is closed to the user."""
    databases = [
        one for one in engine.catalog.databases.values() if permissions.may_connect(user, one)
    ]
    home = next((one for one in databases if one.name == name), None)
    home = home or next((one for one in databases if one.name.casefold() == name.casefold()), None)
    rights: dict[str, object] = {
        "databases": sorted(one.name for one in databases),
        "database": None if home is None else home.name,
        "is_admin": user is None or user.is_admin,
        "may_monitor": permissions.may_monitor(user),
    }
    if home is None:
        return rights
    services = [one for one in home.services.values() if not one.built_in]
    routed = [one.service for one in home.routes.values() if one.service and one.address != LOCAL]
    targets = [
        target
        for target in dict.fromkeys([*(one.name for one in services), *routed])
        if user is None or permissions.may_send(engine, user, home, target, None)
    ]
    senders = [one.name for one in services if permissions.may_receive(user, home, one.queue)]
    return rights | {
        "may_define": permissions.may_define(user, home),
        "may_purge": permissions.may_receive(user, home, None),
        "senders": senders[:_MOST_NAMES],
        "targets": targets[:_MOST_NAMES],
    }

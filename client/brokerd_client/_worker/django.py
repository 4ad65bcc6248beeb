"""Django renews its database connections around each request, and a worker has no requests."""

import sys
from typing import Any


def is_in_use() -> bool:
    return "django.db" in sys.modules and bool(sys.modules["django.conf"].settings.configured)


def renew_connections() -> None:
    """Close this thread's broken connections, and those past CONN_MAX_AGE."""
    for connection in _connections():
        if not connection.in_atomic_block:  # as it is in a shared commit
            connection.close_if_unusable_or_obsolete()


async def renew_connections_of_async_orm() -> None:
    from asgiref.sync import sync_to_async

    await sync_to_async(renew_connections)()


def close_connections() -> None:
    """Before a thread ends."""
    for connection in _connections():
        connection.close()


def _connections() -> list[Any]:
    if not is_in_use():
        return []
    return list(sys.modules["django.db"].connections.all(initialized_only=True))

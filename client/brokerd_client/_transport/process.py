"""This process, and what its forks and signal handlers mean for its sockets."""

import os
import select
import socket
import sys
from collections.abc import Callable, Sequence

#: Drawn anew in the child of a fork, which must leave its parent's transactions alone.
identity = os.urandom(16)

_SOCKET_PACKAGES = ("brokerd_client", "eventlet", "gevent")  # besides the standard library


class WeaklyHeld:
    """A compiled class takes weak references only by way of an interpreted base."""


def after_fork(action: Callable[[], None]) -> None:
    """Have the child of every fork call `action`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def make_poll(connected: socket.socket) -> Callable[[float], Sequence[object]]:
    """A function that waits some milliseconds for data. A selector would cost 5% per request.

    It is interpreted, because compiled code would begin to wait with a signal still unhandled.
    """
    if not hasattr(select, "poll"):
        return lambda time: select.select([connected], [], [], time / 1000)[0]
    poll = select.poll()
    poll.register(connected, select.POLLIN)
    return lambda time: poll.poll(time)


def reraise_if_foreign(error: OSError) -> None:
    """A signal handler's TimeoutError is an OSError too, and must not pass for a broken socket."""
    place = error.__traceback__
    if error.errno is not None or place is None:
        return
    while place.tb_next is not None:
        place = place.tb_next
    package = place.tb_frame.f_globals.get("__name__", "").partition(".")[0]
    if package not in _SOCKET_PACKAGES and package not in sys.stdlib_module_names:
        raise error


def _draw_identity() -> None:
    global identity
    identity = os.urandom(16)


after_fork(_draw_identity)

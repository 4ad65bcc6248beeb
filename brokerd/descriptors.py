"""Keeps file descriptors in reserve, so that connections cannot take the last ones.

A new descriptor gets the lowest free number. So refusing connections whose descriptor has a high
number keeps those numbers free for other work. Like the limit, the reserve is per process.
"""

import logging
import math
import os
import resource
import time
from contextlib import ExitStack

from brokerd_protocol.errors import DaemonBusy

log = logging.getLogger("brokerd")

_LARGEST_RESERVE = 256
_PROBED = 8  # what a reader's start or a T-SQL session opens
_WARN_FOR = 300.0
_LOG_EVERY = 60.0

_refused_at = _logged_at = -math.inf


def reserve() -> int:
    return min(_limit() // 4, _LARGEST_RESERVE)


def admits_client(descriptor: int) -> bool:
    """Clients stay out of the whole reserve."""
    return descriptor < _limit() - reserve()


def admits(descriptor: int) -> bool:
    """Links, HTTP, readers and T-SQL may use half of the reserve. The store keeps the rest."""
    return descriptor < _limit() - reserve() // 2


def require_spare() -> None:
    """Raises DaemonBusy unless a few files can be opened."""
    with ExitStack() as stack:
        try:
            for _ in range(_PROBED):
                stack.callback(os.close, descriptor := os.open(os.devnull, os.O_RDONLY))
            if admits(descriptor):
                return
        except OSError:
            pass
    raise DaemonBusy(note_shortage())


def note_shortage() -> str:
    """Notes that something was refused, and returns the reason to give."""
    global _refused_at, _logged_at
    _refused_at = time.monotonic()
    if _refused_at - _logged_at >= _LOG_EVERY:
        _logged_at = _refused_at
        log.warning("%s", _shortage("is"))
    return _shortage("is")


def warnings() -> list[str]:
    """The warning outlasts the shortage, during which `brokerd status` cannot connect."""
    ago = time.monotonic() - _refused_at
    return [_shortage(f"refused work {ago:.0f} s ago, as it was")] if ago < _WARN_FOR else []


def _shortage(verb: str) -> str:
    return (
        f"The daemon {verb} short of file descriptors; its limit is {_limit()}. Close some "
        "connections, or raise the limit (ulimit -Hn, or LimitNOFILE under systemd)."
    )


def _limit() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 2**31 if limit == resource.RLIM_INFINITY else limit

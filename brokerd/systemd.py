"""Tells systemd that the daemon is ready, alive or stopping. Without systemd it does nothing."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

log = logging.getLogger("brokerd")


@asynccontextmanager
async def ready() -> AsyncIterator[None]:
    # The variables are removed, so that activated programs cannot notify systemd as the daemon.
    address = os.environ.pop("NOTIFY_SOCKET", "")
    watchdog = os.environ.pop("WATCHDOG_USEC", "")
    _notify(address, "READY=1")
    beating = None
    if address and watchdog.isdecimal() and int(watchdog):
        beating = asyncio.create_task(_beat(address, int(watchdog) / 4e6))
    try:
        yield
    finally:
        if beating is not None:
            beating.cancel()
        _notify(address, "STOPPING=1")


async def _beat(address: str, interval: float) -> None:
    """Feeds the watchdog from the event loop, so that systemd notices a hung loop."""
    while True:
        await asyncio.sleep(interval)
        _notify(address, "WATCHDOG=1")


def _notify(address: str, state: str) -> None:
    if not address:
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
    except OSError as error:
        log.warning("Cannot tell systemd %s: %s. Check NOTIFY_SOCKET.", state, error)

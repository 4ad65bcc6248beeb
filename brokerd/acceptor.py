"""Accepts the connections of one listening socket, while there are file descriptors to spare.

The event loop's own server would accept until none is left, and shows no socket before its TLS
handshake is over.
"""

import asyncio
import errno
import logging
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress

from brokerd import descriptors

log = logging.getLogger("brokerd")

#: Takes an accepted socket and its far host, and returns once a protocol has the socket.
Adopt = Callable[[socket.socket, str], Coroutine[None, None, None]]

_PAUSE = 0.1


class Acceptor:
    def __init__(
        self, bound: socket.socket, adopt: Adopt, max_handshakes: int, refusal: bytes = b""
    ) -> None:
        """`refusal` is sent to a connection that must be closed at once."""
        self._bound, self._adopt = bound, adopt
        self._max_handshakes, self._refusal = max_handshakes, refusal
        self._handshakes: dict[asyncio.Task[None], socket.socket] = {}
        self._loop = asyncio.get_running_loop()
        bound.setblocking(False)
        self._task = self._loop.create_task(self._accept())

    async def stop(self) -> None:
        self._task.cancel()
        # Handshakes end by their sockets. If one is cancelled just after `connection_made`, uvloop
        # never calls `connection_lost`, and the daemon would wait for that call for ever.
        for accepted in self._handshakes.values():
            with suppress(OSError):
                accepted.shutdown(socket.SHUT_RDWR)
        await asyncio.gather(self._task, *self._handshakes, return_exceptions=True)
        self._bound.close()

    async def _accept(self) -> None:
        while True:
            try:
                accepted, origin = await self._loop.sock_accept(self._bound)
            except ConnectionError:
                continue  # it hung up while it waited
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    descriptors.note_shortage()
                else:
                    log.warning("Cannot accept a connection: %s.", error.strerror)
                await asyncio.sleep(_PAUSE)
                continue
            if descriptors.admits(accepted.fileno()):
                self._start_handshake(accepted, origin[0])
            else:
                descriptors.note_shortage()
                with accepted, suppress(OSError):
                    accepted.send(self._refusal)
            await asyncio.sleep(0)

    def _start_handshake(self, accepted: socket.socket, host: str) -> None:
        if len(self._handshakes) >= self._max_handshakes:  # so that idlers cannot lock others out
            del self._handshakes[oldest := next(iter(self._handshakes))]
            oldest.cancel()
        task = self._loop.create_task(self._adopt(accepted, host))
        self._handshakes[task] = accepted
        task.add_done_callback(lambda done: self._handshakes.pop(done, None))

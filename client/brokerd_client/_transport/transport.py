"""A socket that any thread may write whole frames to, and the thread that sends heartbeats.

Heartbeats come from a thread in both clients, so neither slow work nor a blocked event loop
costs a program its transactions.
"""

import os
import select
import selectors
import socket
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from brokerd_protocol import framing

if TYPE_CHECKING:
    from brokerd_client._transport.tls import Cipher

#: The daemon is given up after this many heartbeats without a byte from it.
BEATS_OF_SILENCE = 4

_PING = framing.encode({"t": "ping"})
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_READ_SIZE = 64 * 1024


def _make_poll(connected: socket.socket) -> Callable[[float], Sequence[object]]:
    """A function that waits some milliseconds for data. A selector would cost 5% per request."""
    if not hasattr(select, "poll"):
        return lambda time: select.select([connected], [], [], time / 1000)[0]
    poll = select.poll()
    poll.register(connected, select.POLLIN)
    return poll.poll


class Transport:
    def __init__(self, connected: socket.socket, heartbeat: float, cipher: "Cipher | None") -> None:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setblocking(False)
        self.socket = connected
        self.heartbeat = heartbeat
        self.splitter = framing.Splitter()
        self.cipher = cipher
        self._unsent = bytearray()
        self._writing = threading.Lock()
        self._await_data = _make_poll(connected)
        weakref.finalize(self, connected.close)

    def write(self, data: bytes = b"") -> bool:
        """Send what the socket takes now, and buffer the rest. True if all has been sent."""
        with self._writing:
            if self.cipher is not None and data:
                data = self.cipher.encrypt(data)
            if self._unsent:
                self._unsent += data
                del self._unsent[: self._send(self._unsent)]
            elif (sent := self._send(data)) < len(data):
                self._unsent += memoryview(data)[sent:]
            return not self._unsent

    def drain(self, also_read: bool) -> None:
        """Block until all is sent. A daemon that is too busy to read still sends heartbeats."""
        events = selectors.EVENT_WRITE | (selectors.EVENT_READ if also_read else 0)
        silent_beats = 0
        with _Selector() as selector:
            selector.register(self.socket, events)
            while not self.write():
                if selector.select(self.heartbeat):
                    silent_beats = 0
                    if also_read:
                        self.read_available()
                elif also_read and (silent_beats := silent_beats + 1) > BEATS_OF_SILENCE:
                    raise TimeoutError("the daemon went silent")

    def read_available(self) -> bool:
        try:
            data = self.socket.recv(_READ_SIZE)
        except BlockingIOError:
            return False
        if not data:
            raise ConnectionResetError("the daemon closed the connection")
        self.feed(data)
        return True

    def feed(self, data: bytes) -> None:
        if self.cipher is not None:
            with self._writing:
                data = self.cipher.decrypt(data)
        self.splitter.feed(data)

    def read_frame(self) -> framing.Frame:
        """Block until a frame other than a heartbeat has come."""
        silent_beats = 0
        while True:
            if self.splitter.buffer and (payload := self.splitter.next()) is not None:
                frame = framing.decode_from_daemon(payload)
                if frame["t"] != "ping":
                    return frame
            elif self._await_data(self.heartbeat * 1000):
                silent_beats = 0
                self.read_available()
            elif (silent_beats := silent_beats + 1) > BEATS_OF_SILENCE:
                raise TimeoutError("the daemon went silent")

    def keep_alive(self) -> None:
        _heartbeats.add(self)

    def shut_down(self) -> None:
        """Wake any thread that waits on the socket. The garbage collector closes the socket."""
        _heartbeats.discard(self)
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def _send(self, data: bytes | bytearray) -> int:
        try:
            return self.socket.send(data)
        except BlockingIOError:
            return 0


class _Heartbeats:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._next_beats: weakref.WeakKeyDictionary[Transport, float] = weakref.WeakKeyDictionary()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def add(self, transport: Transport) -> None:
        with self._changed:
            self._next_beats[transport] = time.monotonic() + transport.heartbeat
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="brokerd", daemon=True)
                self._thread.start()
            self._changed.notify()

    def discard(self, transport: Transport) -> None:
        with self._changed:
            self._next_beats.pop(transport, None)

    def _run(self) -> None:
        with self._changed:
            while True:
                self._changed.wait(self._beat())

    def _beat(self) -> float | None:
        """Ping each socket whose heartbeat is nearly due, and return how long to sleep."""
        now = time.monotonic()
        for transport, due in list(self._next_beats.items()):
            if due - now < transport.heartbeat / 4:
                self._next_beats[transport] = now + transport.heartbeat
                with suppress(OSError):  # the next request finds the broken socket
                    transport.write(_PING)
        return min((due - now for due in self._next_beats.values()), default=None)


_heartbeats = _Heartbeats()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_heartbeats.reset)

"""A socket that any thread may write whole frames to, and the thread that sends heartbeats.

Heartbeats come from a thread in both clients, so neither slow work nor a blocked event loop
costs a program its transactions.
"""

import math
import os
import selectors
import socket
import threading
import time
import weakref
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from brokerd_client._transport import process
from brokerd_protocol import framing

if TYPE_CHECKING:
    from brokerd_client._transport.tls import Cipher

#: The daemon is given up after this many heartbeats without a byte from it.
BEATS_OF_SILENCE = 4

_PING = framing.encode({"t": "ping"})
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_READ_SIZE = 64 * 1024


class Transport(process.WeaklyHeld):
    def __init__(self, connected: socket.socket, heartbeat: float, cipher: "Cipher | None") -> None:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setblocking(False)
        self.socket = connected
        self.heartbeat = heartbeat
        self.splitter = framing.Splitter()
        self.cipher = cipher
        self._unsent = bytearray()
        self._is_shut_down = self._is_writing = False
        self._writing = threading.RLock()  # a signal handler may write while its thread does
        self._await_data = process.make_poll(connected)
        self.next_beat = math.inf
        self._copies = [connected]
        _keeper.add(self, self._copies)

    def write(self, data: bytes = b"") -> bool:
        """Send what the socket takes now, and buffer the rest. True if all has been sent."""
        with self._writing:
            if self._is_writing:
                raise BrokenPipeError("a signal has interrupted another write")
            try:
                self._is_writing = True
                if self.cipher is not None and data:
                    data = self.cipher.encrypt(data)
                if self._unsent:
                    self._unsent += data
                    del self._unsent[: self._send(self._unsent)]
                elif (sent := self._send(data)) < len(data):
                    self._unsent += memoryview(data)[sent:]
                return not self._unsent
            finally:
                self._is_writing = False

    def beat(self, now: float) -> None:
        """Ping if that is nearly due. It waits for no write, which a signal may be holding up."""
        if self._is_shut_down:
            self.next_beat = math.inf
        if self.next_beat - now >= self.heartbeat / 4:
            return
        self.next_beat = now + self.heartbeat
        if self._writing.acquire(blocking=False):
            try:
                with suppress(OSError):  # the next request finds the broken socket
                    self.write(_PING)
            finally:
                self._writing.release()

    def duplicate(self) -> socket.socket:
        self._copies.append(copy := self.socket.dup())
        return copy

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
        self.next_beat = time.monotonic() + self.heartbeat
        _keeper.wake()

    def shut_down(self) -> None:
        """Wake any thread that waits on the socket. It is closed when nothing can use it."""
        self._is_shut_down = True
        try:
            self.socket.shutdown(socket.SHUT_RDWR)
        except OSError as error:
            process.reraise_if_foreign(error)

    def _send(self, data: bytes | bytearray) -> int:
        try:
            return self.socket.send(data)
        except BlockingIOError:
            return 0


class _Keeper:
    """A thread that sends the heartbeats, and closes the socket of a transport that has gone.

    A signal handler may run at any moment. So this takes no lock, for which one could wait for
    ever, and has no finalizer in Python, which would swallow its exception.
    """

    def __init__(self) -> None:
        self._sockets: dict[weakref.ref[Transport], list[socket.socket]] = {}
        self._wakes: SimpleQueue[object] = SimpleQueue()
        self._has_thread = False

    def add(self, transport: Transport, copies: list[socket.socket]) -> None:
        """The first of the copies is the transport's own."""
        self._sockets[weakref.ref(transport, self._wakes.put)] = copies
        if not self._has_thread:  # a race starts two, which does no harm
            threading.Thread(target=self._run, name="brokerd", daemon=True).start()
            self._has_thread = True

    def wake(self) -> None:
        self._wakes.put(None)

    def leave_to_parent(self) -> None:
        """A fork's copy would keep a dead parent's connection open, or write into a live one.

        Each descriptor keeps its number, since its owner will still close it.
        """
        with open(os.devnull) as nothing:
            for reference, copies in self._sockets.items():
                for copy in copies:
                    if copy.fileno() >= 0:
                        os.dup2(nothing.fileno(), copy.fileno(), inheritable=False)
                if (transport := reference()) is not None:
                    transport.next_beat = math.inf
        self._wakes, self._has_thread = SimpleQueue(), False

    def _run(self) -> None:
        while True:
            wait = self._tend() - time.monotonic()
            with suppress(Empty):
                self._wakes.get(timeout=None if wait == math.inf else max(0, wait))
                while True:
                    self._wakes.get_nowait()

    def _tend(self) -> float:
        """Returns the time of the next heartbeat."""
        now, soonest = time.monotonic(), math.inf
        for reference, copies in self._sockets.copy().items():
            if (transport := reference()) is None:
                self._sockets.pop(reference, None)
                with suppress(OSError):
                    copies[0].close()
            else:
                transport.beat(now)
                soonest = min(soonest, transport.next_beat)
        return soonest


_keeper = _Keeper()
process.after_fork(_keeper.leave_to_parent)

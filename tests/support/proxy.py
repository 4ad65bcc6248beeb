"""A TCP proxy that cuts, stalls and black-holes. Up is towards the daemon."""

import socket
import threading
from contextlib import suppress

UP, DOWN = "up", "down"


class Proxy:
    def __init__(self, port):
        self.target = port
        self.refusing = False
        self.swallowed = {UP: 0, DOWN: 0}
        self._swallowing = set()
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self._sockets.append(self._listener)
        self.cut()

    def swallow(self, *directions):
        """Drop all that goes this way, a close included, on the present connections."""
        self._swallowing = {(s, way) for s in self._sockets for way in directions}

    def stall(self):
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def cut(self, and_resume=True):
        sockets, self._sockets = self._sockets, []
        for one in sockets:
            _shut(one)
        if and_resume:
            self._flowing.set()

    def _accept(self):
        with self._listener, suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    if self.refusing:
                        raise ConnectionRefusedError
                    far = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    near.close()
                    continue
                self._sockets += [near, far]
                threading.Thread(target=self._relay, args=(near, far), daemon=True).start()

    def _relay(self, near, far):
        with near, far:
            down = threading.Thread(target=self._pump, args=(far, near, DOWN), daemon=True)
            down.start()
            self._pump(near, far, UP)
            down.join()

    def _pump(self, source, sink, way):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._flowing.wait()
                if (source, way) in self._swallowing:
                    self.swallowed[way] += len(data)
                else:
                    sink.sendall(data)
        if (source, way) not in self._swallowing:
            _shut(sink)


def _shut(one):
    with suppress(OSError):
        one.shutdown(socket.SHUT_RDWR)

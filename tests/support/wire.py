"""A bare client, written from protocol/SPEC.md alone."""

import socket
from urllib.parse import urlsplit

import msgpack


class Wire:
    def __init__(self, url):
        self.url = urlsplit(url)
        self.socket = socket.create_connection((self.url.hostname, self.url.port), timeout=30)
        self._file = self.socket.makefile("rb")
        self._id = 0

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self._file.close()
        self.socket.close()

    def write(self, frame):
        payload = frame if isinstance(frame, bytes) else msgpack.packb(frame)
        self.socket.sendall(len(payload).to_bytes(4) + payload)

    def read(self):
        """The next frame but for pings, or None once the daemon has closed."""
        try:
            while header := self._file.read(4):
                frame = msgpack.unpackb(self._file.read(int.from_bytes(header)))
                if frame["t"] != "ping":
                    return frame
        except ConnectionResetError:
            pass
        return None

    def hello(self, **fields):
        login = {"t": "hello", "versions": [1], "user": "admin", "secret": self.url.password}
        self.write(login | fields)
        return self.read()

    def start(self, *ops, tx=None):
        """In a new transaction, unless `tx` is given."""
        self._id += 1
        self.write(
            {"t": "request", "id": self._id, "tx": tx or self._id, "begin": not tx, "ops": ops}
        )
        return self._id

    def ask(self, *ops, tx=None):
        self.start(*ops, tx=tx)
        return self.read()

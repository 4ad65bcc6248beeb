"""TDS by hand, for what no driver can be made to send."""

import socket
import struct

BATCH, RPC, ATTENTION, BULK_LOAD, MANAGER, LOGIN, PRELOGIN = 1, 3, 6, 7, 14, 16, 18
TRANSACTION = struct.pack("<IHQI", 18, 2, 0, 1)


def utf16(text):
    return text.encode("utf-16-le")


def packets(kind, content, status=0, size=4088):
    parts = [content[at : at + size] for at in range(0, len(content), size)] or [b""]
    return b"".join(
        struct.pack(">BBHHBB", kind, status | (n == len(parts)), 8 + len(part), 0, 0, 0) + part
        for n, part in enumerate(parts, 1)
    )


def login(user, password, database="", version=0x74000004, flags=bytes(4), features=None):
    scrambled = bytes((b << 4 & 0xF0 | b >> 4) ^ 0xA5 for b in utf16(password))
    fields = [b"", utf16(user), scrambled, utf16("by hand"), b"", b"", b"", b"", utf16(database)]
    if features is not None:
        fields[5], flags = struct.pack("<I", 94 + 4 + sum(map(len, fields))), b"\0\0\0\x10"
    at, places = 94, b""
    for number, field in enumerate(fields):
        places += struct.pack("<HH", at, len(field) // (1 if number == 5 else 2))
        at += len(field)
    head = struct.pack("<IIIIII", at, version, 4096, 0, 0, 0) + flags + bytes(8)
    return head + places + bytes(22) + b"".join(fields) + (features or b"")


def headers(notification=None):
    """`notification` is a message, options and perhaps a time-out."""
    content = TRANSACTION
    if notification:
        message, options, *timeout = notification
        texts = b"".join(struct.pack("<H", len(utf16(t))) + utf16(t) for t in (message, options))
        texts += b"".join(struct.pack("<I", seconds) for seconds in timeout)
        content += struct.pack("<IH", 6 + len(texts), 1) + texts
    return struct.pack("<I", 4 + len(content)) + content


def nvarchar(text):
    return (
        b"\xe7\x40\x1f"
        + bytes.fromhex("0904D00034")
        + struct.pack("<H", len(utf16(text)))
        + utf16(text)
    )


def call(procedure, *typed_values):
    name = struct.pack("<H", len(procedure)) + utf16(procedure)
    return name + bytes(2) + b"".join(bytes(2) + value for value in typed_values)


class Raw:
    def __init__(self, port, *credentials, **options):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        if credentials:
            self.greeting = self.ask(LOGIN, login(*credentials, **options))

    def send(self, kind, content, status=0):
        self.socket.sendall(packets(kind, content, status))

    def read(self):
        """The next message; empty if the daemon has closed the connection."""
        parts = []
        try:
            while len(head := self._exactly(8)) == 8:
                parts.append(self._exactly(int.from_bytes(head[2:4]) - 8))
                if head[1] & 1:
                    return b"".join(parts)
        except ConnectionError:
            pass
        return b""

    def ask(self, kind, content, status=0):
        self.send(kind, content, status)
        return self.read()

    def batch(self, text, notification=None, status=0):
        return self.ask(BATCH, headers(notification) + utf16(text), status)

    def close(self):
        self.socket.close()

    def _exactly(self, size):
        content = b""
        while len(content) < size and (more := self.socket.recv(size - len(content))):
            content += more
        return content


def error_in(answer):
    """The number of the first error, if the answer starts with one or with changes of state."""
    while answer[:1] in (b"\xe3", b"\xab"):
        answer = answer[3 + int.from_bytes(answer[1:3], "little") :]
    return int.from_bytes(answer[3:7], "little") if answer[:1] == b"\xaa" else None

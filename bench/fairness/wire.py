"""A connection that sends operations by their wire names, and can leave its answers unread."""

import itertools
import socket
from collections.abc import Iterable
from typing import Any

from brokerd_client import address
from brokerd_protocol import FEATURES, VERSION, framing
from brokerd_protocol.framing import Frame
from brokerd_protocol.operations import READERS, Query

_PATIENCE = 120  # seconds
_PER_REQUEST = 10_000
_REQUEST_SIZE = 32 * 1024 * 1024
#: Each has a result, and so must be the last of its request.
_QUERIES = {name for name, reader in READERS.items() if issubclass(reader.cls, Query)}


class Refused(Exception):
    """The daemon answered with an error."""


def op(kind: str, /, **fields: object) -> Frame:
    return {"op": kind, **fields}


COMMIT = op("commit")


class Wire:
    """It has one transaction at a time, besides those that `start` leaves open."""

    def __init__(self, url: str) -> None:
        target = address.parse(url)
        self.socket = socket.create_connection((target.host, target.port), _PATIENCE)
        self.used: set[str] = set()  # the operations that it has sent
        self._splitter, self._numbers, self._tx = framing.Splitter(), itertools.count(1), 0
        login = {"user": target.user, "secret": target.secret, "features": FEATURES}
        self._write({"t": "hello", "versions": [VERSION], **login})
        self.answer()

    def start(self, *operations: Frame) -> None:
        """Begin a transaction with these, and do not wait."""
        self._request(list(operations), next(self._numbers), begin=True)

    def finish(self, answer: Frame) -> None:
        """Commit a started transaction that has answered, and do not wait."""
        self._request([COMMIT], answer["tx"], begin=False)

    def run(self, operations: Iterable[Frame]) -> Any:
        """The last one's result. They go in as few requests as will hold them."""
        some: list[Frame] = []
        size = 0
        for one in operations:
            weight = len(one.get("body", b""))
            is_full = len(some) == _PER_REQUEST or size + weight > _REQUEST_SIZE
            if some and (is_full or some[-1]["op"] in _QUERIES):
                self.call(*some)
                some, size = [], 0
            some.append(one)
            size += weight
        return self.call(*some)

    def call(self, *operations: Frame) -> Any:
        is_new = not self._tx
        tx = self._tx = self._tx or next(self._numbers)
        self._request(list(operations), tx, is_new)
        if operations and operations[-1]["op"] in ("commit", "rollback", "prepare"):
            self._tx = 0
        return self.answer().get("result")

    def commit(self, operations: Iterable[Frame] = ()) -> None:
        self.run(itertools.chain(operations, [COMMIT]))

    def ask(self, operation: Frame) -> Any:
        """One operation in a transaction of its own."""
        result = self.call(operation)
        self.commit()
        return result

    def tsql(self, *batches: str) -> None:
        """Run the batches in one transaction, and read all their output."""
        for text in batches:
            page = self.call(op("tsql", text=text))
            while page["more"]:
                page = self.call(op("tsql"))
        self.commit()

    def answer(self) -> Frame:
        while True:
            while (payload := self._splitter.next()) is None:
                if not (data := self.socket.recv(1 << 20)):
                    raise ConnectionError("The daemon closed the connection.")
                self._splitter.feed(data)
            frame = framing.decode_from_daemon(payload)
            if frame["t"] == "error":
                self._abandon(frame)
                raise Refused(frame["message"])
            if frame["t"] not in ("ping", "committed"):
                return frame

    def _abandon(self, error: Frame) -> None:
        if "tx" in error:
            self._write({"t": "cancel", "tx": error["tx"]})
        self._tx = 0

    def _request(self, operations: list[Frame], tx: int, begin: bool) -> None:
        self.used.update(one["op"] for one in operations)
        request = {"t": "request", "id": next(self._numbers), "tx": tx, "begin": begin}
        self._write(request | {"ops": operations})

    def _write(self, frame: Frame) -> None:
        self.socket.sendall(framing.encode(frame))

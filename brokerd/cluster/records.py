"""What the log's records hold. This is a stored format: see `log.FORMAT`."""

from collections.abc import Sequence
from typing import NamedTuple

import msgpack

from brokerd.cluster import log
from brokerd.cluster.keys import Cipher, ClusterKey
from brokerd.cluster.log import Kind, Record
from brokerd.sqlite.positions import Position
from brokerd.store.replica import LoggedBatch, TableWrites
from brokerd.store.statements import Statements

PART_SIZE = 1024 * 1024


class Claim(NamedTuple):
    format: int
    node: str


class Epoch:
    """Makes and reads the records of one primary's time."""

    def __init__(self, key: ClusterKey, id: bytes) -> None:
        self.id = id
        self._cipher: Cipher = key.cipher("epoch", id)

    def record(self, after: Record, kind: Kind, content: bytes = b"") -> Record:
        number = after.number + 1
        sealed = self._cipher.seal(number, content, bytes([kind]))
        return Record(number, self.id, kind, sealed, after.volume + log.OVERHEAD + len(content))

    def content(self, record: Record) -> bytes:
        return self._cipher.open(record.number, record.content, bytes([record.kind]))

    def claim(self, after: Record, node: str) -> Record:
        return self.record(after, Kind.CLAIM, msgpack.packb((log.FORMAT, node)))

    def read_claim(self, record: Record) -> Claim:
        """A later format may add to it, and must keep its beginning."""
        return Claim(*msgpack.unpackb(self.content(record))[:2])


def pack_batch(statements: Statements, tables: TableWrites) -> bytes:
    packed: bytes = msgpack.packb((statements, tables))
    return packed


def unpack_batch(position: Position, parts: Sequence[bytes]) -> LoggedBatch:
    statements, tables = msgpack.unpackb(b"".join(parts), use_list=False)
    return LoggedBatch(position, {name: list(rows) for name, rows in statements.items()}, tables)

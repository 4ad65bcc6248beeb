"""What the engine asks of stored rows. The store answers; a miss in the cache reads through."""

from collections.abc import Collection
from typing import Protocol

from brokerd.engine.state.changes import Record, RecordKey
from brokerd.engine.state.entities import DeadLetter, Endpoint, Group, Run

#: An endpoint always comes with its group.
Member = tuple[Endpoint, Group]


class Rows(Protocol):
    """The tables as of the last fold, or of one that is sealed. Pages come in key order."""

    def highest_handle(self) -> bytes: ...

    def endpoints(self, handles: Collection[bytes]) -> list[Member]: ...

    def group(self, group_id: bytes) -> Group | None: ...

    def ready_groups(self, service_id: int, from_rank: int, limit: int) -> list[Member]:
        """Groups that are not hidden, each with its first-ranked endpoint."""

    def ready_members(self, group_id: bytes, from_rank: int, limit: int) -> list[Member]: ...

    def due_endpoints(self, from_due_key: int, limit: int) -> list[Member]: ...

    def waiting_endpoints(
        self, destination_id: int, from_place: int, limit: int
    ) -> list[Member]: ...

    def channel_runs(self, channel_id: int, from_id: int, limit: int) -> list[tuple[int, bytes]]:
        """Each run's last id, with its sender's handle."""

    def service_endpoints(
        self, service_ids: Collection[int], after: int, up_to: int, limit: int
    ) -> tuple[list[Member], int]:
        """A bounded stretch of the endpoints by number, and the number that it reached."""

    def service_groups(self, service_id: int, limit: int) -> list[bytes]:
        """Ids of the service's groups that have state."""

    def runs(self, endpoint_number: int, box: int, from_id: int) -> tuple[list[Run], bool]:
        """A page bounded in bytes, and whether there may be more."""

    def small_runs(self, ids: Collection[int]) -> list[Run]: ...

    def owner_of_message(self, message_id: int) -> bytes | None:
        """The handle of the endpoint whose inbox may hold the message."""

    def dead_letters(self, after: int, limit: int, room: int) -> tuple[list[DeadLetter], bool]:
        """A page by id of about `room` bytes at most, and whether there may be more."""

    def record(self, table: str, key: RecordKey) -> Record | None: ...

    def expired_keys(self, table: str, now: int, limit: int) -> list[RecordKey]: ...

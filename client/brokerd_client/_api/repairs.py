"""Finding messages wherever they are, and repairing them."""

from typing import Any, Unpack
from uuid import UUID

from brokerd_client._api.base import BrokerBase
from brokerd_client._api.calls import call
from brokerd_client._core import searching
from brokerd_client._core.arguments import Time, optional_uuid, seconds
from brokerd_client._core.client import Progress
from brokerd_client._transport.steps import Steps
from brokerd_client.message import Message, read_messages
from brokerd_client.options import Filters, SearchFilters
from brokerd_protocol.errors import InvalidArgument
from brokerd_protocol.framing import Frame


def _read(filters: SearchFilters) -> Frame:
    return searching.read_filters(filters, SearchFilters.__annotations__)


class RepairCalls(BrokerBase):
    @call
    def peek(
        self,
        queue: str,
        *,
        top: int = 100,
        dialog: UUID | str | None = None,
        **filters: Unpack[Filters],
    ) -> Steps[list[Message]]:
        """Messages in the order that they would be received, without taking or locking them.

        With filters, those that pass come in the order that they arrived.
        """
        op = {"op": "peek", "queue": queue, "top": top, "dialog": optional_uuid("dialog", dialog)}
        op |= searching.read_filters(filters, Filters.__annotations__)
        return read_messages((yield from self._client.ask(op)))

    @call
    def find(
        self,
        *,
        limit: int | None = 100,
        offset: int = 0,
        body_limit: int | None = None,
        progress: Progress | None = None,
        **filters: Unpack[SearchFilters],
    ) -> Steps[list[dict[str, Any]]]:
        """The messages that pass the filters, each with its `place`."""
        op = _read(filters) | {"offset": offset, "body_limit": body_limit}
        return (yield from searching.find(self._client, op, limit, progress))

    @call
    def causes(
        self,
        *,
        tracebacks: bool = False,
        progress: Progress | None = None,
        **filters: Unpack[SearchFilters],
    ) -> Steps[list[dict[str, Any]]]:
        """Dead letters and failing messages, counted by cause, the most frequent first."""
        op = _read(filters) | {"tracebacks": tracebacks}
        return (yield from searching.count_causes(self._client, op, progress))

    @call
    def retry(
        self,
        id: int | None = None,
        *,
        all: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
        **filters: Unpack[SearchFilters],
    ) -> Steps[dict[str, Any] | None]:
        """Post dead letters again, and end failing messages' pauses. Counts them, if by filter."""
        return (yield from self._repair("retry", id, all, dry_run, progress, filters))

    @call
    def discard(
        self,
        id: int | None = None,
        *,
        all: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
        **filters: Unpack[SearchFilters],
    ) -> Steps[dict[str, Any] | None]:
        """Delete dead letters, and failing messages so that their dialogs go on without them."""
        return (yield from self._repair("discard", id, all, dry_run, progress, filters))

    @call
    def resume_queue(
        self, name: str, *, dry_run: bool = False, progress: Progress | None = None
    ) -> Steps[int]:
        """Wake the queue's paused and parked groups. Returns how many messages were failing."""
        op = {"action": "retry", "queue": name, "places": ["failing"], "dry_run": dry_run}
        return int((yield from searching.repair(self._client, op, progress))["failing"])

    @call
    def redirect(
        self, old: str, new: str, *, dry_run: bool = False, progress: Progress | None = None
    ) -> Steps[dict[str, Any] | None]:
        """Send what is held for one service to another, and count what moved and what is left.

        The result is None if the connection broke; the redirect is finished all the same.
        """
        fields = {"old": old, "new": new, "dry_run": dry_run}
        return (yield from self._sweep("redirect", progress, fields))

    @call
    def purge(
        self,
        *,
        queue: str | None = None,
        service: str | None = None,
        to_service: str | None = None,
        state: str | None = None,
        older_than: Time | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Steps[dict[str, int] | None]:
        """Delete the dialogs that match, with their messages, and return how many of each.

        The result is None if the connection broke; the purge is finished all the same.
        """
        fields = {"queue": queue, "service": service, "to_service": to_service, "state": state}
        options = {"older_than": seconds("older_than", older_than), "dry_run": dry_run}
        return (yield from self._sweep("purge", progress, fields | options))

    def _sweep(
        self, op: str, progress: Progress | None, fields: Frame
    ) -> Steps[dict[str, Any] | None]:
        if progress is None:
            return (yield from self._client.sweep(op, **fields))
        return (yield from self._client.sweep_with_progress(op, progress, **fields))

    def _repair(
        self,
        action: str,
        id: int | None,
        is_all: bool,
        dry_run: bool,
        progress: Progress | None,
        filters: SearchFilters,
    ) -> Steps[dict[str, Any] | None]:
        op = _read(filters)
        if id is None and not (op or is_all):
            raise InvalidArgument(f"Say what to {action}: pass an id, a filter or all=True.")
        if id is not None and (op or is_all or dry_run or progress):
            raise InvalidArgument("An id goes alone. Pass ids=[...] to use it with other options.")
        if id is not None:
            yield from self._client.define(action, id=id)
            return None
        op |= {"action": action, "dry_run": dry_run}
        return (yield from searching.repair(self._client, op, progress))

"""The transmission queue's order: an endpoint with messages due waits in a destination queue."""

from collections.abc import Hashable

from brokerd.engine.state.catalog import Catalog
from brokerd.engine.state.entities import Endpoint
from brokerd.engine.state.entries import DestinationKey, DestinationQueue, Service
from brokerd.engine.state.reasons import Cause, Reason
from brokerd.engine.state.verdicts import Check
from brokerd.engine.state.window import COMPLETE

#: Where an endpoint waits, out of the others' way, while one of its messages is validated.
AWAITING_VALIDATION = DestinationKey(0, "", None)


class Held(Exception):
    """Nothing of the run can be delivered now."""

    def __init__(
        self, cause: Cause, text: str = "", full: Service | None = None, check: Check | None = None
    ) -> None:
        self.reason, self.full, self.check = Reason(cause, text), full, check


class Transmission:
    """Invariant: a destination queue exists while it has messages, and is runnable or blocked."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.destinations = catalog.destinations
        self.runnable: dict[DestinationQueue, None] = dict.fromkeys(self.destinations.values())
        self._blocked: dict[DestinationQueue, None] = {}
        self._validating: dict[DestinationQueue, None] = {}  # those blocked for a check
        #: By order queue: the last reserved id of each stored transaction, lowest first.
        self.turns: dict[DestinationKey, list[int]] = {}
        self.checks: dict[Hashable, Check] = {}  # by the sender's handle, or a link's own key
        self.unstarted_checks: list[Check] = []

    def add_destination(self, destination: DestinationQueue) -> None:
        self._catalog.add(destination)
        destination.waiting.horizon = COMPLETE
        self.unblock(destination)

    def join(self, endpoint: Endpoint, destination: DestinationQueue, place: int) -> None:
        if endpoint.destination is destination:
            destination.waiting.remove(endpoint.place_in_line)
        else:
            self.leave(endpoint)
            endpoint.destination, endpoint.destination_id = destination, destination.id
            destination.messages += endpoint.outbox.count
            self._catalog.changed(destination)
        endpoint.place_in_line = place
        destination.waiting.add(place, endpoint)

    def leave(self, endpoint: Endpoint) -> None:
        destination = endpoint.destination
        if destination is None:
            return
        self.checks.pop(endpoint.handle, None)
        destination.waiting.remove(endpoint.place_in_line)
        destination.messages -= endpoint.outbox.count
        endpoint.destination, endpoint.destination_id, endpoint.place_in_line = None, 0, 0
        if destination.messages:
            self._catalog.changed(destination)
        else:
            self._catalog.remove(destination)
            self.runnable.pop(destination, None)
            self._blocked.pop(destination, None)
            self._validating.pop(destination, None)

    def start_check(self, source: Hashable, check: Check) -> None:
        if self.checks.get(source) is not check:
            self.checks[source] = check
            self.unstarted_checks.append(check)

    def unblock(self, destination: DestinationQueue) -> None:
        destination.reason = None
        self.runnable[destination] = None
        self._blocked.pop(destination, None)
        self._validating.pop(destination, None)

    def unblock_all(self) -> None:
        for destination in self._blocked:
            destination.reason = None
        self.runnable |= self._blocked
        self._blocked, self._validating = {}, {}

    def unblock_validating(self) -> None:
        for destination in list(self._validating):
            self.unblock(destination)

    def block(self, destination: DestinationQueue, reason: Reason) -> None:
        destination.reason = reason
        self.runnable.pop(destination, None)
        self._blocked[destination] = None
        if reason.cause is Cause.VALIDATING:
            self._validating[destination] = None

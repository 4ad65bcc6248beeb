"""The transmission queue's order: each endpoint with something to send waits in one lane."""

from collections.abc import Hashable

from brokerd.engine.state.catalog import Catalog, Lane, LaneKey, Service
from brokerd.engine.state.entities import Endpoint
from brokerd.engine.state.verdicts import Check
from brokerd.engine.state.window import COMPLETE

#: Where an endpoint waits, out of the others' way, while one of its messages is validated.
VALIDATION_LANE = LaneKey(0, "", None)

VALIDATING = "A message is being validated."
OUT_OF_BUDGET = "This step has validated enough."


class Held(Exception):
    """Nothing of the run can be delivered now."""

    def __init__(self, reason: str, full: Service | None = None, check: Check | None = None):
        self.reason, self.full, self.check = reason, full, check


class Transmission:
    """Invariant: a lane exists while it has messages, and is stirred unless it has a reason."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.lanes = catalog.lanes
        self.stirred: dict[Lane, None] = dict.fromkeys(self.lanes.values())
        #: By the key of the lane that would wait for them: the turns of the undecided prepared
        #: transactions that send to a target group, lowest first.
        self.turns: dict[LaneKey, list[int]] = {}
        self.checks: dict[Hashable, Check] = {}  # by the sender's handle, or a link's own key
        self.unstarted_checks: list[Check] = []

    def add_lane(self, lane: Lane) -> None:
        self._catalog.add(lane)
        lane.waiting.horizon = COMPLETE
        self.stir(lane)

    def join(self, endpoint: Endpoint, lane: Lane, place: int) -> None:
        if endpoint.lane is lane:
            lane.waiting.remove(endpoint.lane_place)
        else:
            self.leave(endpoint)
            endpoint.lane, endpoint.lane_id = lane, lane.id
            lane.messages += endpoint.outbox.count
            self._catalog.changed(lane)
        endpoint.lane_place = place
        lane.waiting.add(place, endpoint)

    def leave(self, endpoint: Endpoint) -> None:
        lane = endpoint.lane
        if lane is None:
            return
        self.checks.pop(endpoint.handle, None)
        lane.waiting.remove(endpoint.lane_place)
        lane.messages -= endpoint.outbox.count
        endpoint.lane, endpoint.lane_id, endpoint.lane_place = None, 0, 0
        if lane.messages:
            self._catalog.changed(lane)
        else:
            self._catalog.remove(lane)
            self.stirred.pop(lane, None)

    def start_check(self, source: Hashable, check: Check) -> None:
        if self.checks.get(source) is not check:
            self.checks[source] = check
            self.unstarted_checks.append(check)

    def stir(self, lane: Lane) -> None:
        lane.reason = ""
        self.stirred[lane] = None

    def stir_all(self) -> None:
        for lane in self.lanes.values():
            self.stir(lane)

    def block(self, lane: Lane, reason: str) -> None:
        lane.reason = reason
        self.stirred.pop(lane, None)

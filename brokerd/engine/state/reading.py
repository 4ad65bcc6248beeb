"""Where a transaction has got to in the groups that it holds, so that no receive looks twice."""

from brokerd.engine.state.entities import Endpoint, Group
from brokerd.engine.state.entries import Queue
from brokerd.engine.state.ranking import Ranking


class Members:
    """Invariant: a member with something unread is in `touched`, or has `floor` or a higher rank.

    Only endpoints that the transaction has touched can be listed, as the cache may drop others.
    """

    __slots__ = ("floor", "touched")

    def __init__(self) -> None:
        self.floor = 0
        self.touched: Ranking[Endpoint] = Ranking()


class HeldGroups:
    """By queue: the held groups that have something unread."""

    __slots__ = ("by_queue", "services_moved")

    def __init__(self, services_moved: int) -> None:
        self.by_queue: dict[Queue, Ranking[Group]] = {}
        self.services_moved = services_moved  # the catalog's count, when these were sorted

"""Subscriptions to queries: each is a promise of one notification."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from brokerd.engine.state.entries import Entry
from brokerd.engine.state.window import Window


class Occasion(NamedTuple):
    """Why a subscription fires, in the words of the notification's attributes."""

    source: str
    info: str
    type: str = "change"


TIMEOUT, RESTART = Occasion("timeout", "none"), Occasion("system", "restart")


@dataclass(eq=False, kw_only=True)
class QuerySubscription(Entry):
    database_id: int
    user_id: int
    service: str
    broker_instance: bytes | None
    message: str
    tables: tuple[int, ...]  # their ids in the database
    created_at: int
    expires_at: int

    @property
    def purpose(self) -> tuple[object, ...]:
        """Two subscriptions with one purpose would send the same message at the same moments."""
        where = self.service, self.broker_instance
        return self.database_id, self.user_id, *where, self.message, self.tables

    @property
    def expiry_key(self) -> int:
        return self.expires_at << 64 | self.id


Subscribers = dict[QuerySubscription, None]


class Subscriptions:
    """Invariant: each is in `by_purpose` and `by_expiry` until it fires, and for each of its
    tables either in `by_table` or in `due`.
    """

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.by_purpose: dict[tuple[object, ...], QuerySubscription] = {}
        self.by_table: dict[tuple[int, int], Subscribers] = {}  # by database and table
        self.by_expiry = Window[None, QuerySubscription](None)
        self.due: deque[tuple[Subscribers, Occasion]] = deque()
        # A crash may have come between a table's commit and its notifications.
        if stored := [entry for entry in entries if isinstance(entry, QuerySubscription)]:
            self.due.append((dict.fromkeys(stored), RESTART))
        for subscription in stored:
            self.add(subscription)

    def add(self, subscription: QuerySubscription) -> None:
        self.by_purpose[subscription.purpose] = subscription
        self.by_expiry.add(subscription.expiry_key, subscription)
        for table in subscription.tables:
            self.by_table.setdefault((subscription.database_id, table), {})[subscription] = None

    def has(self, subscription: QuerySubscription) -> bool:
        return self.by_purpose.get(subscription.purpose) is subscription

    def remove(self, subscription: QuerySubscription) -> None:
        del self.by_purpose[subscription.purpose]
        self.by_expiry.remove(subscription.expiry_key)
        for table in subscription.tables:
            key = subscription.database_id, table
            if (subscribers := self.by_table.get(key)) is not None:
                subscribers.pop(subscription, None)
                if not subscribers:
                    del self.by_table[key]

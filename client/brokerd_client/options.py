"""The types of options, so that a type checker finds one that is misspelt."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal, TypedDict
from uuid import UUID

from brokerd_client._core.arguments import Time
from brokerd_client._values import Body

Poison = Literal["backoff", "dead_letter", "park", "disable", "off"]
Validation = Literal["none", "empty", "well_formed_xml", "valid_xml", "json", "valid_json"]


Place = Literal["queued", "delayed", "held", "failing", "dead"]


class Filters(TypedDict, total=False):
    to_service: str | None
    type: str | None
    group: UUID | str | None
    headers: Mapping[str, str | float] | None
    text: str | None
    reason: str | None
    cause: str | None
    since: datetime | Time | None


class SearchFilters(Filters, total=False):
    queue: str | None
    dialog: UUID | str | None
    places: Place | Iterable[Place] | None
    ids: Iterable[int] | None
    before: int | None


class QueueChanges(TypedDict, total=False):
    enabled: bool | None
    retention: bool | None
    poison: Poison | None
    max_attempts: int | None
    retry_delay: Time | None
    retry_max_delay: Time | None
    max_messages: int | None
    activation: str | None
    max_readers: int | None
    activation_enabled: bool | None


class ServiceChanges(TypedDict, total=False):
    queue: str | None
    contracts: Iterable[str] | None
    add_contracts: Iterable[str] | None
    drop_contracts: Iterable[str] | None
    idle_limit: Time | None


class PriorityChanges(TypedDict, total=False):
    level: int
    contract: str | None
    local_service: str | None
    remote_service: str | None


class ScheduleChanges(TypedDict, total=False):
    cron: str
    timezone: str
    from_service: str
    to_service: str
    contract: str
    type: str
    body: Body

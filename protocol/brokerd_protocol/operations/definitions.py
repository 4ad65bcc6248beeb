"""Defining databases and their objects."""

from dataclasses import dataclass
from typing import Annotated

from brokerd_protocol.declaring import (
    Definition,
    operation,
)
from brokerd_protocol.fields import (
    Binary,
    Count,
    Encoding,
    Flag,
    Id,
    Integer,
    Map,
    Seconds,
    Text,
    Texts,
    Whole,
    one_of,
)
from brokerd_protocol.system import QUEUE_ACTIVATION, QUEUE_DISABLED

VALIDATIONS = ("none", "empty", "well_formed_xml", "valid_xml", "json", "valid_json")
SCHEMA_VALIDATIONS = ("valid_xml", "valid_json")
POISON_POLICIES = ("backoff", "dead_letter", "park", "disable", "off")
SENDERS = ("initiator", "target", "any")

Validation = Annotated[str, one_of(*VALIDATIONS)]
Poison = Annotated[str, one_of(*POISON_POLICIES)]
Event = Annotated[str, one_of(QUEUE_DISABLED, QUEUE_ACTIVATION)]


@operation
class CreateDatabase(Definition):
    name: Text


@operation
class AlterDatabase(Definition):
    name: Text
    enabled: Flag | None = None
    new_broker: Flag = False
    error_conversations: Flag = False
    honor_priority: Flag | None = None


@operation
class DropDatabase(Definition):
    name: Text


@operation
class CreateMessageType(Definition):
    name: Text
    validation: Validation | None = None
    schema: Text | None = None


@operation
class AlterMessageType(Definition):
    name: Text
    validation: Validation
    schema: Text | None = None


@operation
class DropMessageType(Definition):
    name: Text


@operation
class CreateContract(Definition):
    name: Text
    types: Map


@operation
class AlterContract(Definition):
    name: Text
    add_types: Map


@operation
class DropContract(Definition):
    name: Text


@dataclass(slots=True, kw_only=True)
class QueueOptions(Definition):
    name: Text
    enabled: Flag | None = None
    retention: Flag | None = None
    poison: Poison | None = None
    max_attempts: Count | None = None
    retry_delay: Seconds | None = None
    retry_max_delay: Seconds | None = None
    max_messages: Whole | None = None
    activation: Text | None = None
    max_readers: Whole | None = None
    activation_enabled: Flag | None = None


@operation
class CreateQueue(QueueOptions):
    pass


@operation
class AlterQueue(QueueOptions):
    pass


@operation
class DropQueue(Definition):
    name: Text


@dataclass(slots=True, kw_only=True)
class ServiceOptions(Definition):
    name: Text
    queue: Text | None = None
    contracts: Texts | None = None
    idle_limit: Seconds | None = None


@operation
class CreateService(ServiceOptions):
    pass


@operation
class AlterService(ServiceOptions):
    add_contracts: Texts | None = None
    drop_contracts: Texts | None = None


@operation
class DropService(Definition):
    name: Text


@dataclass(slots=True, kw_only=True)
class PriorityOptions(Definition):
    name: Text
    level: Integer | None = None
    contract: Text | None = None
    local_service: Text | None = None
    remote_service: Text | None = None


@operation
class CreatePriority(PriorityOptions):
    pass


@operation
class AlterPriority(PriorityOptions):
    pass


@operation
class DropPriority(Definition):
    name: Text


@operation
class CreateTopic(Definition):
    name: Text


@operation
class DropTopic(Definition):
    name: Text


@operation
class Subscribe(Definition):
    topic: Text
    service: Text
    link: Text | None = None


@operation
class Unsubscribe(Definition):
    topic: Text
    service: Text
    link: Text | None = None


@operation
class CreateEventNotification(Definition):
    name: Text
    queue: Text
    service: Text
    event: Event = QUEUE_DISABLED
    broker_instance: Id | None = None


@operation
class DropEventNotification(Definition):
    name: Text


@dataclass(slots=True, kw_only=True)
class ScheduleOptions(Definition):
    name: Text
    cron: Text | None = None
    timezone: Text | None = None
    from_service: Text | None = None
    to_service: Text | None = None
    contract: Text | None = None
    type: Text | None = None
    body: Binary | None = None
    encoding: Encoding | None = None  # of the body, and only with it


@operation
class CreateSchedule(ScheduleOptions):
    pass


@operation
class AlterSchedule(ScheduleOptions):
    pass


@operation
class DropSchedule(Definition):
    name: Text

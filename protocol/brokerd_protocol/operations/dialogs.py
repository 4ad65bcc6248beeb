"""Sending, receiving and ending, and the state of groups."""

from dataclasses import dataclass

from brokerd_protocol.declaring import (
    Operation,
    Query,
    operation,
)
from brokerd_protocol.fields import (
    Binary,
    Bodies,
    Count,
    Encoding,
    Flag,
    Group,
    Headers,
    Id,
    Ids,
    Integer,
    Number,
    Seconds,
    Text,
    Trace,
)
from brokerd_protocol.system import DEFAULT


@dataclass(slots=True, kw_only=True)
class Opening(Operation):
    from_service: Text
    contract: Text = DEFAULT
    group: Group | None = None
    target_group: Text | None = None
    lifetime: Number | None = None
    broker_instance: Id | None = None


@dataclass(slots=True, kw_only=True)
class OneWay(Opening):
    body: Binary
    type: Text = DEFAULT
    encoding: Encoding | None = None
    headers: Headers | None = None
    delay: Seconds | None = None


@operation
class BeginDialog(Opening):
    handle: Id
    to_service: Text
    request: Flag = False


@operation
class Send(Operation):
    dialogs: Ids
    bodies: Bodies
    type: Text = DEFAULT
    encoding: Encoding | None = None
    headers: Headers | None = None
    delay: Seconds | None = None
    reply: Flag = False


@operation
class Post(OneWay):
    to_service: Text
    at: Number | None = None  # seconds since 1970
    label: Text | None = None


@operation
class Withdraw(Query):
    from_service: Text
    label: Text


@operation
class Publish(OneWay):
    topic: Text


@operation
class End(Operation):
    dialog: Id
    error: Integer | None = None
    description: Text | None = None
    cleanup: Flag = False
    trace: Trace | None = None


@operation
class SetTimer(Operation):
    dialog: Id
    seconds: Seconds | None
    trace: Trace | None = None


@operation
class Move(Operation):
    dialog: Id
    group: Group


@operation
class Receive(Query):
    queue: Text | None = None
    top: Count = 100
    timeout: Seconds | None = 0
    dialog: Id | None = None
    group: Group | None = None
    groups: Count = 1
    process: Id | None = None
    silence: Seconds = 0


@operation
class NextGroup(Query):
    queue: Text
    timeout: Seconds | None = 0


@operation
class GetState(Query):
    group: Group
    service: Text | None = None


@operation
class SetState(Operation):
    group: Group
    value: Binary | None
    service: Text | None = None


@operation
class Bury(Operation):
    id: Count
    reason: Text

"""What the relay of an outbox table asks of the daemon. An outbox's name is its identity."""

from brokerd_protocol.declaring import Definition, Operation, Query, operation
from brokerd_protocol.fields import Binary, Seconds, Text, Whole


@operation
class RegisterOutbox(Definition):
    name: Text
    owner: Text | None = None  # an admin may hand it to this user


@operation
class DropOutbox(Definition):
    name: Text


@operation
class GetReceipt(Query):
    name: Text


@operation
class SetReceipt(Operation):
    name: Text
    value: Binary


@operation
class ReportOutbox(Query):
    name: Text
    place: Text
    pending: Whole = 0
    refused: Whole = 0
    oldest_age: Seconds = 0
    error: Text | None = None

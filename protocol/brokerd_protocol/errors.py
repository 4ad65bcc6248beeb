"""The one table of errors. Each class is a wire code, an exception and a row of docs/errors.md.

Numbers below 60000 are SQL Server's. A docstring gives the cause and, where it helps, the cure.
"""

from enum import IntEnum
from typing import ClassVar

BY_NUMBER: dict[int, type["BrokerError"]] = {}


class BrokerError(Exception):
    """The base of every error that brokerd raises."""

    number: int = 60000
    #: Nothing was committed, and the same work may succeed if it is run again.
    retryable: ClassVar[bool] = False
    #: It came from the receive of a `commit_and_receive` whose commit had succeeded.
    committed: bool = False

    def __init_subclass__(cls, *, number: int | None = None, retryable: bool = False) -> None:
        if number is not None:
            cls.number = number
            cls.retryable = retryable
            BY_NUMBER[number] = cls


def from_wire(number: int, message: str) -> BrokerError:
    error = BY_NUMBER.get(number, BrokerError)(message)
    error.number = number  # a newer daemon may know numbers that this table lacks
    return error


class DialogFault(IntEnum):
    """The broker's own codes in Error messages and dead letters, each with its meaning."""

    meaning: str

    def __new__(cls, code: int, meaning: str = "") -> "DialogFault":
        fault = int.__new__(cls, code)
        fault._value_, fault.meaning = code, meaning
        return fault

    CONTRACT_NOT_ACCEPTED = -8408, "The target service does not accept the contract."
    BAD_BODY = -8430, "The first message failed `empty` or `json` validation."
    INITIATOR_ONLY_TYPE = -8437, "The target sent a type that is the initiator's at the far side."
    TARGET_ONLY_TYPE = -8457, "The initiator sent a type that is the target's at the far side."
    FAR_SIDE_GONE = -8462, "The far side was purged, cleaned up, or rejected a later message."
    SERVICE_DROPPED = -8470, "The far service or its database was dropped."
    CONTRACT_DROPPED = -8487, "The dialog's contract was dropped."
    LIFETIME_OVER = -8489, "The dialog's lifetime ran out."
    TYPE_NOT_IN_CONTRACT = -8498, "The far side's contract does not list the message type."
    BAD_LATER_BODY = -8499, "A later message to this side failed `empty` or `json` validation."
    BAD_XML = -9615, "A message failed XML validation."
    CONVERSATIONS_FAILED = -9719, "This database's conversations were all put in error."
    FAR_CONVERSATIONS_FAILED = -9720, "The far database's conversations were all put in error."
    POISON_MESSAGE = -60101, "The far side rejected a message, or failed it `max_attempts` times."
    ABANDONED = -60102, "The far side was idle for longer than its service's `idle_limit`."
    LINK_REMOVED = -60103, "The link that the dialog crossed was removed or reset."
    UNDELIVERABLE = -60104, "Delivering a message met a fault in the daemon."


class UnknownObject(BrokerError, number=208):
    """No queue, topic, route, link, priority, notification, view or message has that name or id."""


class PermissionDenied(BrokerError, number=229):
    """The user lacks the permission that the message names, or the object does not exist."""


class UnknownDatabase(BrokerError, number=911):
    """No database has that name. Create it, or correct the URL."""


class Deadlock(BrokerError, number=1205, retryable=True):
    """Transactions waited for each other's groups, and this one was rolled back."""


class ObjectExists(BrokerError, number=2714):
    """The name is taken by an object with other settings. Alter or drop that one."""


class ObjectInUse(BrokerError, number=3716):
    """Another object refers to the one being dropped. Drop or alter that one first."""


class ErrorCodeNotPositive(BrokerError, number=8165):
    """An application's error code must be above 0; negative codes are the broker's."""


class RepeatedContract(BrokerError, number=8404):
    """A service lists one contract twice."""


class TimerPastLifetime(BrokerError, number=8410):
    """The timer would fire after the dialog has expired."""


class LifetimeOutOfRange(BrokerError, number=8411):
    """A lifetime must be above 0 and at most 2147483647 seconds."""


class ErrorCodeMissing(BrokerError, number=8419):
    """A dialog was ended with a description but no error code."""


class ErrorDescriptionMissing(BrokerError, number=8422):
    """A dialog was ended with an error code but no description."""


class UnknownService(BrokerError, number=8423):
    """This database has no service of that name. Names are case-sensitive."""


class UnknownContract(BrokerError, number=8425):
    """This database has no contract of that name."""


class UnknownDialog(BrokerError, number=8426):
    """No dialog has that handle: it was never committed, or it has ended."""


class AlreadyEnded(BrokerError, number=8427):
    """This side has already ended the dialog."""


class UnknownMessageType(BrokerError, number=8428):
    """This database has no message type of that name."""


class CannotSend(BrokerError, number=8429):
    """The dialog has ended or failed, so nothing more can be sent on it."""


class TypeNotInContract(BrokerError, number=8431):
    """The dialog's contract does not list the message type."""


class TargetOnlyType(BrokerError, number=8432):
    """The initiator sent a type that the contract gives to the target."""


class BodyMissing(BrokerError, number=8433):
    """The body is None. Send an empty body instead."""


class InitiatorOnlyType(BrokerError, number=8434):
    """The target sent a type that the contract gives to the initiator."""


class UnknownGroup(BrokerError, number=8436):
    """No conversation group has that id."""


class CannotMove(BrokerError, number=8438):
    """This side has ended the dialog, so it cannot change groups."""


class BadDestinationGroup(BrokerError, number=8439):
    """A dialog can move only to a group of its own service."""


class CannotSetTimer(BrokerError, number=8458):
    """The dialog has ended or failed, so it cannot have a timer."""


class MessageTooLarge(BrokerError, number=8459):
    """A body or a group's state is past its limit. Split it, or raise the limit."""


class NothingToInitiate(BrokerError, number=8492):
    """A contract needs at least one type that the initiator may send."""


class NothingToAlter(BrokerError, number=8493):
    """The alteration would leave the service as it is."""


class GroupOfOtherService(BrokerError, number=9610):
    """The related group belongs to another service."""


class QueueDisabled(BrokerError, number=9617):
    """The queue is disabled. Enable it."""


class RetainingQueueDisabled(BrokerError, number=9618):
    """The sender's own queue retains what is sent, and is disabled. Enable it."""


class RouteNeedsService(BrokerError, number=9662):
    """A route that names a broker instance must also name a service."""


class BuiltInObject(BrokerError, number=9663):
    """Built-in objects cannot be altered or dropped."""


class ActivatesAlready(BrokerError, number=9718):
    """A queue that starts its own readers cannot also have a QUEUE_ACTIVATION notification."""


class NotifiesAlready(BrokerError, number=9717):
    """A queue with a QUEUE_ACTIVATION notification cannot also start its own readers."""


class BadAddress(BrokerError, number=9744):
    """An address is not tcp://HOST:PORT, link://NAME or local; for a link, not HOST:PORT."""


class RouteLifetimeOutOfRange(BrokerError, number=9746):
    """A route's lifetime must be above 0 and at most 2147483647 seconds."""


class LoginFailed(BrokerError, number=18456):
    """The user or the secret is wrong. The right URL is in the data directory's admin.url."""


class PriorityOutOfRange(BrokerError, number=33302):
    """A priority level must be from 1 to 10."""


class RepeatedPriority(BrokerError, number=33303):
    """Another priority has the same contract, local service and remote service."""


class ProtocolError(BrokerError, number=60001):
    """A frame was malformed, too large or out of turn. The connection is closed."""


class UnsupportedVersion(BrokerError, number=60002):
    """The client and the daemon share no protocol version. Upgrade the older one."""


class UnknownOperation(BrokerError, number=60003):
    """The daemon has no such operation. Upgrade it."""


class InvalidArgument(BrokerError, ValueError, number=60004):
    """An argument is missing, unknown, of the wrong type or out of range. The message names it."""


class TransactionTooLarge(BrokerError, number=60005):
    """A transaction sent or received more than `max_transaction`. Commit more often."""


class TransactionClosed(BrokerError, number=60006):
    """The transaction or savepoint has already ended. Start a new one."""


class Cancelled(BrokerError, number=60007):
    """The client cancelled the request, and its transaction was rolled back."""


class ConnectionLost(BrokerError, number=60008, retryable=True):
    """The daemon could not be reached, or went away before the transaction committed."""


class CommitUnknown(BrokerError, number=60009):
    """A commit was interrupted, and the daemon stayed away or cannot know how it ended."""


class AlreadyCommitted(BrokerError, number=60010):
    """A transaction with this key has already committed, so this one was rolled back."""


class TransmissionQueueFull(BrokerError, number=60011, retryable=True):
    """The message would have to wait, and `max_transmission` messages are waiting already."""


class DiskFull(BrokerError, number=60012, retryable=True):
    """Free disk space is below `disk_reserve`. Sends and new rows are refused; receives go on."""


class RequestTimeout(BrokerError, TimeoutError, number=60013):
    """No reply came within the request's time-out."""


class DialogError(BrokerError, number=60014):
    """A request's dialog failed or ended without a reply. It has `code` and `description`."""

    code: int = 0
    description: str = ""


class TooManyTransactions(BrokerError, number=60015, retryable=True):
    """The connection already has `max_open_transactions` transactions open."""


class InternalError(BrokerError, number=60016):
    """A fault in the daemon; its log has the details. The transaction was rolled back."""


class LinkFailed(BrokerError, number=60017):
    """Two daemons could not be linked: a bad, used or expired token, or no answer."""


class NotSupported(BrokerError, number=60018):
    """Service Broker has this feature, and brokerd does not. The message names it."""


class TooManyConnections(BrokerError, number=60019, retryable=True):
    """The daemon already has `max_connections` clients, or is short of file descriptors."""


class TransactionTimeout(BrokerError, number=60020, retryable=True):
    """The transaction held locks and was idle past `idle_transaction_timeout`."""


class DaemonBusy(BrokerError, number=60021, retryable=True):
    """Clients hold all that `max_pending` allows, descriptors are few, or a file is locked."""


class TransactionKilled(BrokerError, number=60022):
    """An operator rolled the transaction back."""


class SharingError(BrokerError, number=60023):
    """The SQL connection cannot share a commit as it is. The message says what to change."""


class BodyMismatch(BrokerError, number=60024):
    """A message's body does not fit the class that it is read as. The message names the fields."""


def daemon_busy(limit: int) -> DaemonBusy:
    return DaemonBusy(
        f"Clients' uncommitted data is at its limit (max_pending) of {limit} bytes. Try again."
    )


# A client refuses these itself, sparing the upload, in the daemon's words.


def body_too_large(size: int, limit: int) -> MessageTooLarge:
    return MessageTooLarge(
        f"A body of {size} bytes is past the limit of {limit}. Split it, or raise max_body."
    )


def state_too_large(size: int, limit: int) -> MessageTooLarge:
    return MessageTooLarge(
        f"A state of {size} bytes is past the limit of {limit}. Keep less, or raise max_state."
    )


def transaction_too_large(limit: int) -> TransactionTooLarge:
    return TransactionTooLarge(
        f"The transaction is past the limit of {limit} bytes. Commit more often, or raise "
        "max_transaction."
    )

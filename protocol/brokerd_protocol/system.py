"""Service Broker's system message types, and the body of an Error message."""

import html
import re
from typing import NamedTuple

_BROKER = "http://schemas.microsoft.com/SQL/ServiceBroker/"
_NOTIFICATIONS = "http://schemas.microsoft.com/SQL/Notifications/"

DEFAULT = "DEFAULT"
END = _BROKER + "EndDialog"
ERROR = _BROKER + "Error"
TIMER = _BROKER + "DialogTimer"
EVENT_NOTIFICATION = _NOTIFICATIONS + "EventNotification"
NOTIFICATION_CONTRACT = _NOTIFICATIONS + "PostEventNotification"
NOTIFICATION_SERVICE = _NOTIFICATIONS + "EventNotificationService"

QUERY_NOTIFICATION = _NOTIFICATIONS + "QueryNotification"
QUERY_CONTRACT = _NOTIFICATIONS + "PostQueryNotification"
QUEUE_DISABLED, QUEUE_ACTIVATION = "BROKER_QUEUE_DISABLED", "QUEUE_ACTIVATION"

#: Legal on every dialog, and sent only by the broker.
SYSTEM_TYPES = frozenset({END, ERROR, TIMER})

ERROR_SEQUENCE = -1
TIMER_SEQUENCE = -2
XML_ENCODING = "utf-16"

_ERROR_BODY = re.compile(r"<Code>(-?\d{1,10})</Code><Description>(.*)</Description>", re.DOTALL)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class ErrorInfo(NamedTuple):
    """Why a dialog failed. A positive code is an application's, a negative one the broker's."""

    code: int
    description: str


def xml_text(text: str) -> str:
    return html.escape(_NOT_IN_XML.sub("\ufffd", text), quote=False)


def xml_body(document: str) -> bytes:
    return ("\ufeff" + document).encode("utf-16-le")


def error_body(error: ErrorInfo) -> bytes:
    return xml_body(
        f'<?xml version="1.0"?><Error xmlns="{ERROR}"><Code>{error.code}</Code>'
        f"<Description>{xml_text(error.description)}</Description></Error>"
    )


def read_error_body(body: bytes) -> ErrorInfo:
    match = _ERROR_BODY.search(body.decode(XML_ENCODING))
    if match is None:
        raise ValueError("not the body of an Error message")
    return ErrorInfo(int(match[1]), html.unescape(match[2]))

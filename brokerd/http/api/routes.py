"""Every call of the API. Both its checks and its OpenAPI document come from here."""

from typing import NamedTuple

from brokerd.http.api import fields
from brokerd.http.api.fields import (
    ANY,
    BASE64,
    FLAG,
    ID,
    MOMENT,
    OBJECT,
    PAIRS,
    SECONDS,
    TEXT,
    UUID_TEXT,
    Field,
    Fields,
)

DEFAULT_WAIT, DEFAULT_LEASE, DEFAULT_TIMEOUT = 20, 30, 30  # seconds

_A_WHILE = fields.number(0.001, 86_400)
_FROM = {"from": Field(TEXT, "The service that sends it.", True)}
_TO = {"to": Field(TEXT, "The service that it is for.", True)}
_TYPE = {"type": Field(TEXT, "The message type. It is DEFAULT otherwise.")}
_ADDRESSING = {
    **_TYPE,
    "contract": Field(TEXT, "The contract. It is DEFAULT otherwise."),
    "target_group": Field(TEXT, "Its group at the target, whose messages keep their order."),
    "broker_instance": Field(UUID_TEXT, "The broker id of the target's database."),
}
_TIMING = {
    "delay": Field(SECONDS, "Deliver it after so many seconds."),
    "lifetime": Field(SECONDS, "Make it a dead letter if it is not received in so many seconds."),
}
_LATER = {
    "at": Field(MOMENT, "Deliver it then."),
    "label": Field(TEXT, "It replaces a waiting post of the same sender and label."),
}
_HEADER = {"header": Field(PAIRS, "A header, as NAME=VALUE. It may be repeated.")}
_CONTENT = {
    "body": Field(TEXT, "The body, as text. Give at most one of the three forms."),
    "json": Field(ANY, "The body, as a value to be sent as JSON."),
    "body_base64": Field(BASE64, "The body, as bytes."),
    "headers": Field(OBJECT, "The message's headers."),
}
_MESSAGE = {"message": Field(ID, "The id of a leased message. It is needed if there are several.")}
_LEASE = {"lease": Field(_A_WHILE, f"How long the lease lasts: {DEFAULT_LEASE} s, unless given.")}

_REPLY = {**_MESSAGE, **_CONTENT, **_TYPE}
_POST = {
    "from": Field(TEXT, "The service that sends it. It is the one that received, unless given."),
    "to": Field(TEXT, "The service that it is for. Give this or a topic."),
    "topic": Field(TEXT, "The topic to publish it on."),
    **_CONTENT,
    **_ADDRESSING,
    **_TIMING,
    **_LATER,
}
_END = {
    **_MESSAGE,
    "error": Field(ID, "Fail the dialog with this code."),
    "description": Field(TEXT, "What went wrong. It goes with an error."),
}


class Route(NamedTuple):
    path: str
    about: str
    query: Fields
    #: The fields of its JSON body; or None, if the body is a message's.
    body: Fields | None
    answer: str  # the name of a schema


#: By their operation ids. All are POST.
ROUTES = {
    "post": Route(
        "/v1/post",
        "Send one message, one way.",
        {**_FROM, **_TO, **_ADDRESSING, **_HEADER, **_TIMING, **_LATER},
        None,
        "Sent",
    ),
    "publish": Route(
        "/v1/publish",
        "Post a message to each of a topic's subscribers.",
        {**_FROM, "topic": Field(TEXT, "The topic.", True), **_ADDRESSING, **_HEADER, **_TIMING},
        None,
        "Sent",
    ),
    "request": Route(
        "/v1/request",
        "Send a message, and wait for the reply.",
        {
            **_FROM,
            **_TO,
            **_ADDRESSING,
            **_HEADER,
            "timeout": Field(_A_WHILE, f"How long to wait: {DEFAULT_TIMEOUT} s, unless given."),
        },
        None,
        "Answered",
    ),
    "receive": Route(
        "/v1/receive",
        "Wait for messages of one conversation group, and lease them.",
        {
            "queue": Field(TEXT, "The queue.", True),
            "wait": Field(
                fields.number(0, 86_400), f"How long to wait: {DEFAULT_WAIT} s, unless given."
            ),
            "top": Field(
                fields.number(1, fields.MOST_ITEMS, True), "The most messages: 1, unless given."
            ),
            **_LEASE,
        },
        {},
        "Leased",
    ),
    "commit": Route(
        "/v1/leases/{id}/commit",
        "Remove the leased messages, together with what their handling has led to.",
        {},
        {
            "replies": Field(fields.list_of(_REPLY), "Answers on the messages' dialogs."),
            "posts": Field(fields.list_of(_POST), "Messages to services or topics."),
            "ends": Field(fields.list_of(_END), "Dialogs to end, after the replies."),
            "state": Field(ANY, "The group's new state. null removes it."),
        },
        "Ended",
    ),
    "rollback": Route(
        "/v1/leases/{id}/rollback",
        "Return the leased messages to their queue, as having failed.",
        {},
        {
            "reason": Field(TEXT, "It becomes their last_failure."),
            "message": Field(ID, "The id of the one message that failed."),
            "retry_after": Field(SECONDS, "Try that message again after so many seconds."),
            "reject": Field(FLAG, "Make that message a dead letter at once."),
        },
        "Ended",
    ),
    "extend": Route(
        "/v1/leases/{id}/extend",
        "Have a lease last longer, counted from now.",
        _LEASE,
        {},
        "Extended",
    ),
}

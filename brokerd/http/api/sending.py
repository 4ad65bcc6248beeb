"""Posts, publications and requests, which an idempotency key makes safe to repeat."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from brokerd import jsonable
from brokerd.engine.internal import GetOutcome, SetOutcome
from brokerd.http.api.callers import Caller
from brokerd.http.api.failures import Failure
from brokerd.http.api.fields import Values
from brokerd.runtime.local import LocalTransaction
from brokerd_client import Message
from brokerd_client.message import read_messages
from brokerd_protocol import errors, values
from brokerd_protocol.framing import Frame

COMMIT: Frame = {"op": "commit"}

_RENAMED = {"from": "from_service", "to": "to_service", "header": "headers"}
_BODIES = ("body", "json", "body_base64")
_LARGEST_KEPT = 1024 * 1024  # of a reply
_GRACE = 1.0  # the expiry of a request's dialog normally ends the wait first


class Key(NamedTuple):
    name: str
    fingerprint: bytes  # of the call that came with it

    async def recall(self, tx: LocalTransaction) -> Values | None:
        """What the first call with this key did. It waits for one that is in progress."""
        stored = (await tx.run([GetOutcome(f"key {self.name}")])).get("result")
        outcome = None if stored is None else dict(values.unpack(stored))
        if outcome is not None and outcome["fingerprint"] != self.fingerprint:
            said = f"The key {self.name!r} was used for a different call. Use a new key."
            raise Failure(errors.AlreadyCommitted(said), 422)
        return outcome

    def remember(self, **outcome: object) -> SetOutcome:
        return SetOutcome(
            f"key {self.name}", values.pack(outcome | {"fingerprint": self.fingerprint})
        )


def as_fields(given: Values) -> Frame:
    """A call's fields as those of an operation."""
    return {_RENAMED.get(name, name): value for name, value in given.items()}


def with_body(given: Values) -> Values:
    """The fields of a message within JSON, with its body as bytes."""
    forms = [form for form in _BODIES if form in given]
    if len(forms) > 1:
        raise errors.InvalidArgument(
            f"Give a body once, and not as both {forms[0]} and {forms[1]}."
        )
    rest = {name: value for name, value in given.items() if name not in _BODIES}
    pack("headers", rest.get("headers"))
    if "body_base64" in given:
        return rest | {"body": given["body_base64"]}
    text = (
        json.dumps(given["json"], ensure_ascii=False) if "json" in given else given.get("body", "")
    )
    return rest | {"body": text.encode(), "encoding": "utf-8"}


def pack(name: str, value: object) -> bytes:
    try:
        return values.pack(value)
    except (OverflowError, ValueError) as error:
        raise errors.InvalidArgument(f"{name!r} cannot be stored: {error}.") from None


def describe(message: Message) -> dict[str, Any]:
    """A body that was sent as bytes is text only if that text gives the same bytes back."""
    row = jsonable.message_row(message) | {"headers": jsonable.plain(message.headers)}
    if (text := row["body"]) is None:
        return row
    is_exact = message.encoding or text.encode(errors="replace") == message.body
    if is_exact and "\0" not in text:  # JSON takes six bytes for each
        return row
    return row | {"body": None, "body_base64": message.body}


async def send(caller: Caller, op: Frame, key: Key | None) -> Values:
    with caller.transaction() as tx:
        if key is not None and await key.recall(tx):
            return {"repeated": True, "warnings": []}
        reply = await tx.run([op, *([key.remember()] if key else []), COMMIT], len(op["body"]))
    return {"repeated": False, "warnings": reply.get("warnings", [])}


class Request(NamedTuple):
    """One that has been sent. It does not keep the body."""

    dialog: bytes
    target: str
    timeout: float
    key: Key | None
    is_repeated: bool


async def ask(caller: Caller, fields: Frame, timeout: float, key: Key | None) -> Request:
    with caller.transaction() as tx:
        first = await key.recall(tx) if key else None
        dialog = first["dialog"] if first else caller.client.runtime.engine.new_uuid()
        if first is None:
            noting = [key.remember(dialog=dialog)] if key else []
            await tx.run([*_asking(dialog, fields, timeout), *noting, COMMIT], len(fields["body"]))
    return Request(dialog, fields["to_service"], timeout, key, first is not None)


async def await_reply(caller: Caller, request: Request) -> Values:
    """With a key, the reply is stored with the end of its dialog, for a call that is repeated."""
    dialog, target, timeout, key, is_repeated = request
    # The dialog is unknown once it has expired.
    with caller.transaction() as tx, suppress(errors.UnknownDialog):
        if key is not None and "reply" in (known := await key.recall(tx) or {}):
            return _answer(known["reply"], is_repeated)
        receive = {"op": "receive", "dialog": dialog, "top": 1, "timeout": timeout + _GRACE}
        if runs := (await tx.run([receive])).get("result"):
            kept = runs if len(runs[0]["bodies"][0]) <= _LARGEST_KEPT else None
            noting = [key.remember(dialog=dialog, reply=kept)] if key else []
            await tx.run([{"op": "end", "dialog": dialog}, *noting, COMMIT])
            return _answer(runs, is_repeated)
    raise errors.RequestTimeout(f"Service {target!r} did not reply in {timeout:g} s.")


def _asking(dialog: bytes, fields: Frame, timeout: float) -> list[Frame]:
    opening = dict(fields)
    message: Frame = {
        name: opening.pop(name) for name in ("type", "headers", "encoding") if name in fields
    }
    body = opening.pop("body")
    return [
        {"op": "begin_dialog", "handle": dialog, "request": True, "lifetime": timeout, **opening},
        {"op": "send", "dialogs": [dialog], "bodies": [body], **message},
    ]


def _answer(runs: list[Frame] | None, is_repeated: bool) -> Values:
    if runs is None:
        said = "The first call with this key got the reply, which was over 1 MiB and is not kept."
        raise Failure(errors.AlreadyCommitted(said), 410)
    (reply,) = read_messages(runs)
    if reply.is_end or reply.is_error:
        code, description = reply.error or (0, "It ended the dialog without a reply.")
        said = (
            f"The request to service {reply.from_service!r} failed with code {code}: {description}"
        )
        raise Failure(errors.DialogError(said), code=code, description=description)
    return {"repeated": is_repeated, "reply": describe(reply)}

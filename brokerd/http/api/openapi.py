"""The API's OpenAPI document."""

from importlib.metadata import version

from brokerd.http.api.fields import Schema, schema_of
from brokerd.http.api.routes import ROUTES, Route

KEY_HEADER, LONGEST_KEY = "Idempotency-Key", 255

_FAILURES = {
    "400": "A field is wrong, or the daemon refused the message.",
    "401": "The token is missing, wrong, expired or revoked.",
    "403": "The token's user lacks a permission.",
    "404": "There is no such queue, service, topic or lease.",
    "409": "The lease has ended otherwise than was asked, or the queue is disabled.",
    "410": "The lease is over a day old, or the reply was too large to keep.",
    "413": "A body is past its limit.",
    "415": "The request has a Content-Encoding.",
    "422": f"The {KEY_HEADER} was used for a different call.",
    "429": "The token has too many calls and leases open.",
    "500": "The daemon met a fault.",
    "502": "The target failed the request, or ended it without a reply.",
    "503": "The daemon is busy, full or stopping. Repeat the call.",
    "504": "No reply came in time.",
}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _value(kinds: str, about: str = "", **more: object) -> Schema:
    return {"type": kinds.split() if " " in kinds else kinds, **more} | (
        {"description": about} if about else {}
    )


def _object(optional: str = "", **properties: Schema) -> Schema:
    required = [name for name in properties if name not in optional.split()]
    return {"type": "object", "properties": properties, "required": required}


_TEXT, _FLAG, _WHOLE = _value("string"), _value("boolean"), _value("integer")
_UUID, _TIME = _value("string", format="uuid"), _value("string", format="date-time")
_REPEATED = _value(
    "boolean", "Whether an earlier call had done this, so that this one did nothing."
)
_WARNINGS = _value("array", "Of services that do not exist. Their messages wait.", items=_TEXT)
_OUTCOME = _value("string", "How the lease has ended.", enum=["committed", "rolled_back"])
_SCHEMAS = {
    "Message": _object(
        "body_base64",
        id=_WHOLE,
        dialog=_UUID,
        group=_UUID,
        group_name=_value("string null"),
        sequence=_WHOLE,
        type=_TEXT,
        from_service=_TEXT,
        to_service=_TEXT,
        link=_value("string null"),
        contract=_TEXT,
        priority=_WHOLE,
        enqueued_at=_TIME,
        attempts=_value("integer", "1, plus the number of times that it was rolled back."),
        last_failure=_value("string null"),
        status=_TEXT,
        headers=_value("object"),
        is_end=_value("boolean", "The far side has ended the dialog. The commit ends this side."),
        is_timer=_FLAG,
        is_error=_value("boolean", "The dialog has failed. The commit ends this side."),
        error=_object(code=_WHOLE, description=_TEXT) | _value("object null"),
        body=_value("string null", "It is null if the body is not text."),
        body_base64=_value("string", "A body that is not text.", contentEncoding="base64"),
    ),
    "Sent": _object(repeated=_REPEATED, warnings=_WARNINGS),
    "Answered": _object(repeated=_REPEATED, reply=_named("Message")),
    "Leased": _object(
        lease=_value("string null", "It is null if no message came."),
        expires_at=_TIME | _value("string null"),
        messages=_value("array", items=_named("Message")),
        state={"description": "The state of the messages' group, or null."},
    ),
    "Ended": _object(outcome=_OUTCOME, repeated=_REPEATED, warnings=_WARNINGS),
    "Extended": _object(expires_at=_TIME),
    "Error": _object(
        "outcome code description",
        error=_value("string", "The cause, and what to do."),
        name=_value("string", "The error's class."),
        number=_WHOLE,
        retryable=_FLAG,
        outcome=_OUTCOME,
        code=_value("integer", "The code with which the target failed a request."),
        description=_TEXT,
    ),
}


def document() -> Schema:
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "brokerd",
            "version": version("brokerd"),
            "description": "Ordered, exactly-once, transactional messaging.",
        },
        "paths": {route.path: {"post": _operation(name, route)} for name, route in ROUTES.items()},
        "security": [{"bearer": []}, {"basic": []}],
        "components": {
            "schemas": _SCHEMAS,
            "responses": {status: _response(about, "Error") for status, about in _FAILURES.items()},
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "basic": {
                    "type": "http",
                    "scheme": "basic",
                    "description": "The token is the password.",
                },
            },
        },
    }


def _operation(name: str, route: Route) -> Schema:
    parameters: list[Schema] = [
        {
            "name": key,
            "in": "query",
            "required": one.is_required,
            "description": one.about,
            "schema": one.kind.schema,
        }
        for key, one in route.query.items()
    ]
    if "{id}" in route.path:
        parameters.append({"name": "id", "in": "path", "required": True, "schema": _TEXT})
    operation: Schema = {"operationId": name, "summary": route.about, "parameters": parameters}
    if route.body is None:
        about = "For a day, a call with the same key does nothing, and gets the first one's answer."
        key = _value("string", minLength=1, maxLength=LONGEST_KEY)
        parameters.append({"name": KEY_HEADER, "in": "header", "description": about, "schema": key})
        operation["requestBody"] = {"description": "The message's body.", "content": {"*/*": {}}}
    elif route.body:
        operation["requestBody"] = {
            "content": {"application/json": {"schema": schema_of(route.body)}}
        }
    failures = {status: {"$ref": f"#/components/responses/{status}"} for status in _FAILURES}
    return operation | {"responses": {"200": _response("It is done.", route.answer), **failures}}


def _response(about: str, schema: str) -> Schema:
    return {"description": about, "content": {"application/json": {"schema": _named(schema)}}}

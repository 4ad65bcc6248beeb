"""Messages and values as JSON has them, for the commands and the HTTP API alike."""

import base64
import json
from datetime import datetime
from typing import Any

from brokerd_client import Message

_MESSAGE_FIELDS = (
    "id dialog group group_name sequence type from_service to_service link contract priority "
    "enqueued_at attempts last_failure status headers is_end is_timer is_error"
).split()


def message_row(message: Message) -> dict[str, Any]:
    row = {field: getattr(message, field) for field in _MESSAGE_FIELDS}
    error = message.error
    row["error"] = error and {"code": error.code, "description": error.description}
    try:
        return row | {"body": message.text}
    except UnicodeError:
        return row | {"body": None, "body_base64": message.body}


def plain(value: object) -> Any:
    """JSON has no NaN or Infinity, so they go as text. Raises TypeError for a key that it lacks."""
    return json.loads(json.dumps(value, default=as_text), parse_constant=str)


def as_text(value: object) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, datetime) else str(value)

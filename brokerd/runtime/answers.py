"""Keeps the errors that a client is told within what a frame can carry."""

from brokerd_protocol import errors, frames
from brokerd_protocol.framing import Frame

_MAX_TEXT = 16_384


def encodable(text: str) -> str:
    """An error may quote a huge input, or half a surrogate pair from a path or from T-SQL."""
    shown = text[:_MAX_TEXT].encode(errors="backslashreplace").decode()
    return shown + "..." * (len(text) > _MAX_TEXT)


def error_frame(error: errors.BrokerError, **details: object) -> Frame:
    return frames.error_frame(error, **details, message=encodable(str(error)))

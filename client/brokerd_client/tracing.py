"""OpenTelemetry spans, by its conventions for messaging. docs/tracing.md is the manual.

Nothing here imports OpenTelemetry before the program has.
"""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from brokerd_client.message import Message

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from brokerd_client._spans import Spans

__all__ = ["processing", "use_provider"]

_spans: "Spans | None" = None


def use_provider(provider: "TracerProvider | None") -> None:
    """Make spans with this provider, or with None the global one. A no-op one turns them off."""
    global _spans
    from brokerd_client._spans import Spans

    _spans = Spans(provider)


def processing(message: Message) -> AbstractContextManager[object]:
    """A `with` block that is the message's process span. A worker makes one for each handler."""
    spans = active()
    return nullcontext() if spans is None else spans.processing(message)


def sending(
    operation: str,
    destination: str | None,
    type_name: str,
    size: int,
    headers: Mapping[str, Any] | None,
) -> AbstractContextManager[Mapping[str, Any] | None]:
    """A `with` block that is a send span. It gives the headers that the message must have."""
    if (spans := active()) is None:
        return nullcontext(headers)
    return spans.sending(operation, destination, type_name, size, headers)


def active() -> "Spans | None":
    """What makes the spans, if the program has a tracer provider."""
    if _spans is None:
        if "opentelemetry.trace" not in sys.modules:
            return None
        use_provider(None)
    return _spans if _spans is not None and _spans.is_on() else None

"""The spans themselves. This is the only module that imports OpenTelemetry."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, SpanKind, StatusCode

from brokerd_client.message import Message
from brokerd_protocol.fields import TRACE

Headers = Mapping[str, Any] | None

_OFF = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)


class Spans:
    def __init__(self, provider: trace.TracerProvider | None) -> None:
        self._provider = provider
        # Without a provider, this is a proxy for the global one, which may be set later.
        self._tracer = trace.get_tracer("brokerd_client", tracer_provider=provider)

    def is_on(self) -> bool:
        return not isinstance(self._provider or trace.get_tracer_provider(), _OFF)

    @contextmanager
    def sending(
        self,
        operation: str,
        destination: str | None,
        type_name: str,
        size: int,
        headers: Headers,
        received: Headers = None,
    ) -> Iterator[Headers]:
        """`received` is the trace of the message that is being handled."""
        if not isinstance(headers, Mapping | None):
            yield headers  # the caller refuses them
            return
        own = _links(_extract(headers))  # a context that the caller put there is left as it is
        kind = SpanKind.CLIENT if own else SpanKind.PRODUCER
        attributes = _attributes("send", operation, destination, type_name, size)
        with self._span(attributes, kind, _current(received), own):
            yield headers if own else {**_inject(context.get_current()), **(headers or {})}

    @contextmanager
    def processing(self, message: Message) -> Iterator[None]:
        """The send span is both parent and link, so one trace follows the message."""
        size, sender = len(message.body), _extract(message.headers)
        attributes = _attributes("process", "process", message.to_service, message.type, size)
        attributes |= {
            "messaging.message.id": str(message.id),
            "messaging.brokerd.message.attempts": message.attempts,
            "messaging.brokerd.dialog": str(message.dialog),
            "messaging.brokerd.group": message.group_name or str(message.group),
        }
        links = _links(sender) + _links(context.get_current())
        with self._span(attributes, SpanKind.CONSUMER, sender, links):
            yield

    def short_trace(self, received: Headers) -> dict[str, str]:
        """The current context for a timer or an end, which have little room."""
        current = _current(received)
        if TRACE.accepts(carrier := _inject(current)):
            return carrier
        return _inject(
            trace.set_span_in_context(trace.get_current_span(current), context.Context())
        )

    @contextmanager
    def _span(
        self, attributes: dict[str, Any], kind: SpanKind, parent: context.Context, links: list[Link]
    ) -> Iterator[None]:
        name = attributes["messaging.operation.name"]
        if destination := attributes.get("messaging.destination.name"):
            name = f"{name} {destination}"
        span = self._tracer.start_span(name, parent, kind, attributes, links)
        token = context.attach(trace.set_span_in_context(span, parent))  # with its baggage
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException as error:  # the SDK by itself would pass over SystemExit
            cls = type(error)
            error_type = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
            span.set_attribute("error.type", error_type)
            span.set_status(StatusCode.ERROR, cls.__name__)
            with suppress(Exception):  # its __str__ may raise
                span.record_exception(error)
            raise
        finally:
            context.detach(token)
            span.end()


def _attributes(
    kind: str, operation: str, destination: str | None, type_name: str, size: int
) -> dict[str, Any]:
    attributes = {
        "messaging.system": "brokerd",
        "messaging.operation.type": kind,
        "messaging.operation.name": operation,
        "messaging.message.body.size": size,
        "messaging.brokerd.message.type": type_name,
    }
    return attributes | ({"messaging.destination.name": destination} if destination else {})


def _current(received: Headers) -> context.Context:
    """A thread that a handler starts has no context, but its sends belong to the same trace."""
    current = context.get_current()
    return _extract(received) if received and not _links(current) else current


def _extract(headers: Headers) -> context.Context:
    """A header may hold any value, and propagators expect text."""
    texts = {name: value for name, value in (headers or {}).items() if isinstance(value, str)}
    return propagate.extract(texts, context.Context())


def _inject(source: context.Context) -> dict[str, str]:
    carrier: dict[str, str] = {}
    propagate.inject(carrier, source)
    return carrier


def _links(source: context.Context) -> list[Link]:
    span = trace.get_current_span(source).get_span_context()
    return [Link(span)] if span.is_valid else []

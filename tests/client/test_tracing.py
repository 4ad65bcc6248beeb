"""OpenTelemetry spans, and the context that messages carry."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from brokerd_client import END, TIMER, Worker, connect, tracing
from support.helpers import PATIENCE, take


@pytest.fixture
def spans():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracing.use_provider(provider)
    yield lambda: {span.name: span for span in exporter.get_finished_spans()}
    tracing.use_provider(None)


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


def worker_of(queue, style, handlers):
    worker = Worker(queue, concurrency=1)
    for kind, handler in handlers.items():

        async def on_loop(tx, message, handler=handler):
            if calling := handler(tx, message):
                await calling

        worker.on(kind)(on_loop if style == "async" else handler)
    if style == "mixed":
        worker.on("unused")(on_loop)
    return worker


def order(broker, **options):
    with broker.transaction() as tx:
        tx.send(tx.begin_dialog("shop", "billing"), "order", **options)


@pytest.mark.parametrize("style", ["plain", "async", "mixed"])
def test_a_handler_runs_in_a_span_between_the_send_and_its_reply(broker, spans, style):
    seen = []

    def charge(tx, message):
        seen.append(trace.get_current_span().get_span_context())
        return tx.reply(message, "paid")

    order(broker)
    worker_of("billing", style, {"DEFAULT": charge}).run(broker, until_idle=True)
    send, process, reply = (spans()[n] for n in ("send billing", "process billing", "reply shop"))
    assert (send.kind, process.kind) == (trace.SpanKind.PRODUCER, trace.SpanKind.CONSUMER)
    assert process.parent.span_id == send.context.span_id
    assert reply.parent.span_id == process.context.span_id
    assert seen == [process.context]
    assert process.attributes["messaging.message.body.size"] == 5
    assert f"{reply.context.span_id:016x}" in take(broker, "shop")[0].headers["traceparent"]


def test_a_failure_is_recorded(broker, spans):
    order(broker)
    worker_of("billing", "plain", {"DEFAULT": lambda tx, m: 1 / 0}).run(broker, until_idle=True)
    process = spans()["process billing"]
    assert process.attributes["error.type"] == "ZeroDivisionError" and not process.status.is_ok


def test_a_trace_goes_on_through_a_timer_a_restart_and_an_end(broker, daemon, spans):
    handlers = {
        "DEFAULT": lambda tx, m: tx.set_timer(m.dialog, 3600),
        TIMER: lambda tx, m: tx.end(m.dialog),
    }
    order(broker)
    worker_of("billing", "plain", handlers).run(broker, until_idle=True)
    daemon.restart()
    daemon.advance(3600)
    worker_of("billing", "plain", handlers).run(broker, until_idle=True)
    worker_of("shop", "plain", {END: lambda tx, m: None}).run(broker, until_idle=True)
    timer, end = spans()["process billing"], spans()["process shop"]
    assert timer.attributes["messaging.brokerd.message.type"] == TIMER
    assert end.parent.span_id == timer.context.span_id
    assert end.context.trace_id == spans()["send billing"].context.trace_id


@pytest.mark.parametrize("ending", [{}, {"error": 7, "description": "refused"}])
def test_an_end_carries_its_trace_across_a_link(sites, spans, ending):
    order(sites.shop)
    with sites.office.transaction() as tx:
        (message,) = tx.receive("billing", timeout=PATIENCE)
        with tracing.processing(message):
            tx.end(message.dialog, **ending)
    (last,) = take(sites.shop, "shop", timeout=PATIENCE)
    assert f"{spans()['process billing'].context.span_id:016x}" in last.headers["traceparent"]


def test_a_trace_crosses_a_link(sites, spans):
    with sites.shop.transaction() as tx:
        tx.post("shop", "billing", "order")
    (message,) = take(sites.office, "billing", timeout=PATIENCE)
    with tracing.processing(message):
        pass
    assert spans()["process billing"].parent.span_id == spans()["post billing"].context.span_id


def test_a_context_that_the_caller_passes_is_kept(broker, spans):
    own = {"traceparent": f"00-{1:032x}-{2:016x}-01"}
    order(broker, headers=own)
    assert take(broker, "billing")[0].headers == own
    assert [link.context.span_id for link in spans()["send billing"].links] == [2]


def test_without_a_provider_no_header_is_added(broker):
    order(broker)
    assert take(broker, "billing")[0].headers == {}

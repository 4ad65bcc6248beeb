"""The speed workloads. Each gets a fresh database with the services `client` and `server`."""

import asyncio
import math
import statistics
import time
from collections.abc import Awaitable, Callable

from brokerd.bench import CheckFailed, procedures
from brokerd.bench.traffic import Consumers, Tally, body, check_empty, together
from brokerd_client import AsyncBroker, AsyncTransaction, Message

Figures = dict[str, float]

#: Producers, each with a consumer, and messages to a commit.
SHAPES = {"stream": (4, 100), "single": (32, 1)}
ASKERS = 32  # in `dialogs`, each with a responder

_REPLY_TIMEOUT = 30


async def flow(
    broker: AsyncBroker,
    seconds: float,
    pairs: int,
    batch: int,
    far: AsyncBroker | None = None,
    make_body: Callable[[int, int], bytes] = body,
) -> Figures:
    """Producers on a dialog each. The clock stops when the last receive has committed."""
    tally, sent = Tally(), [0] * pairs
    consumers = Consumers(far or broker, "server", tally, math.inf)
    async with broker.transaction() as tx:
        dialogs = [await tx.begin_dialog("client", "server") for _ in range(pairs)]
    started = time.perf_counter()

    async def produce(stream: int) -> None:
        while time.perf_counter() - started < seconds or not sent[stream]:
            async with broker.transaction() as tx:
                for position in range(sent[stream], sent[stream] + batch):
                    await tx.send(dialogs[stream], make_body(stream, position))
            sent[stream] += batch

    async def produce_all() -> None:
        await together(map(produce, range(pairs)))
        consumers.goal = sum(sent)

    await together([produce_all(), consumers.run(pairs, top=batch)])
    await check_empty(far or broker, "server")
    return {"rate": tally.received / (consumers.finished_at - started), "messages": tally.received}


async def request(broker: AsyncBroker, seconds: float) -> Figures:
    """One client on one dialog: from before its send until it has the reply, which is on disk."""
    latencies: list[float] = []

    async def ask() -> None:
        async with broker.transaction() as tx:
            dialog = await tx.begin_dialog("client", "server")
            deadline = time.perf_counter() + seconds
            while (started := time.perf_counter()) < deadline or len(latencies) < 2:
                question = body(0, len(latencies))
                await tx.send(dialog, question)
                replies = await tx.commit_and_receive("client", timeout=_REPLY_TIMEOUT)
                latencies.append((time.perf_counter() - started) * 1000)
                _check_reply(question, replies)

    await _with_responders(broker, 1, False, ask())
    return latency_figures(latencies)


def latency_figures(latencies: list[float]) -> Figures:
    return {
        "rate": len(latencies) / sum(latencies) * 1000,
        "p50_ms": statistics.median(latencies),
        "p99_ms": statistics.quantiles(latencies, n=100, method="inclusive")[98],
        "messages": 2 * len(latencies),
    }


async def dialogs(broker: AsyncBroker, seconds: float) -> Figures:
    """Begin, send, reply, and end on both sides, for each request."""
    finished, started = 0, time.perf_counter()

    async def ask(stream: int) -> None:
        nonlocal finished
        async with broker.transaction() as tx:
            while time.perf_counter() - started < seconds or not finished:
                question = body(stream, finished)
                dialog = await tx.begin_dialog("client", "server")
                await tx.send(dialog, question)
                replies = await tx.commit_and_receive(
                    "client", dialog=dialog, timeout=_REPLY_TIMEOUT
                )
                _check_reply(question, [reply for reply in replies if not reply.is_end])
                await tx.end(dialog)
                finished += 1

    await _with_responders(broker, ASKERS, True, together(map(ask, range(ASKERS))))
    elapsed = time.perf_counter() - started
    if await broker.view("conversation_endpoints", limit=1):
        raise CheckFailed("a dialog that both sides ended is still there")
    return {"rate": finished / elapsed, "messages": 2 * finished}


async def _with_responders(
    broker: AsyncBroker, count: int, end: bool, asking: Awaitable[None]
) -> None:
    async def respond(tx: AsyncTransaction) -> None:
        async with tx:
            while True:
                for message in await tx.commit_and_receive("server", timeout=None):
                    await tx.reply(message, message.body)
                    if end:
                        await tx.end(message.dialog)

    responders = [asyncio.create_task(respond(broker.transaction())) for _ in range(count)]
    try:
        await asking
    finally:
        for responder in responders:
            responder.cancel()
        await asyncio.wait(responders)
    await check_empty(broker, "server")
    await check_empty(broker, "client")


def _check_reply(question: bytes, replies: list[Message]) -> None:
    if [reply.body for reply in replies] != [question]:
        raise CheckFailed("a request did not get exactly its own reply")


WORKLOADS: dict[str, Callable[[AsyncBroker, float], Awaitable[Figures]]] = {
    "stream": lambda broker, seconds: flow(broker, seconds, *SHAPES["stream"]),
    "single": lambda broker, seconds: flow(broker, seconds, *SHAPES["single"]),
    "request": request,
    "dialogs": dialogs,
    "procedure": lambda broker, seconds: procedures.answer(broker, seconds, False),
    "procedure-batch": lambda broker, seconds: procedures.answer(broker, seconds, True),
}

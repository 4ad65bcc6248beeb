"""The workloads of brokerd.bench.speed, step for step, over any peer's client."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from brokerd.bench import CheckFailed
from brokerd.bench.speed import SHAPES, Figures, latency_figures
from brokerd.bench.traffic import body, together

QUEUES = ("client", "server")
#: How long a receive waits. No clock includes the wait that ends a run.
WAIT = 0.5
STALL = 30.0

_SETTLING = 5.0
_TOP = 100  # the default of brokerd's `receive`


class Run(NamedTuple):
    """Only `go` counts for time and CPU: the connections come before it, and `check` after."""

    go: Callable[[], Awaitable[Figures]]
    check: Callable[[], None] = lambda: None
    pids: tuple[int, ...] = ()  # of its own processes, whose CPU counts as the server's


async def settled(count_left: Callable[[], Awaitable[int]]) -> None:
    """Some systems count their messages a moment late."""
    deadline = time.monotonic() + _SETTLING
    while left := await count_left():
        if time.monotonic() > deadline:
            raise CheckFailed(f"{left} messages or endpoints are still stored")
        await asyncio.sleep(0.05)


class Worker(ABC):
    """One producer, consumer or party to requests. It sends to one queue and reads another."""

    @abstractmethod
    async def send(self, bodies: list[bytes]) -> None:
        """Returns once they are on disk."""

    @abstractmethod
    async def exchange(self, bodies: list[bytes]) -> list[bytes]:
        """Send, acknowledge what was last received, and receive: `commit_and_receive`."""

    @abstractmethod
    async def settle(self) -> None:
        """Acknowledge what was last received."""


class Client(ABC):
    """A peer that has the two queues, both empty."""

    @abstractmethod
    async def worker(self, outbox: str | None, inbox: str | None, top: int) -> Worker: ...

    @abstractmethod
    async def left(self) -> int:
        """What is still stored, once the workers have finished."""

    async def prepare(self, workload: str, seconds: float) -> Run:
        if workload == "request":
            return await _request(self, seconds)
        return await _flow(self, *SHAPES[workload], seconds)


async def _flow(client: Client, pairs: int, batch: int, seconds: float) -> Run:
    producers = [await client.worker("server", None, batch) for _ in range(pairs)]
    consumers = [await client.worker(None, "server", batch) for _ in range(pairs)]
    sent, received = [0] * pairs, list[bytes]()
    goal, started, finished_at = math.inf, 0.0, 0.0

    async def produce(stream: int) -> None:
        while time.perf_counter() - started < seconds or not sent[stream]:
            positions = range(sent[stream], sent[stream] + batch)
            await producers[stream].send([body(stream, position) for position in positions])
            sent[stream] += batch

    async def produce_all() -> None:
        nonlocal goal
        await together(map(produce, range(pairs)))
        goal = sum(sent)

    async def consume(worker: Worker) -> None:
        nonlocal finished_at
        bodies = list[bytes]()
        while len(received) < goal:
            if bodies := await worker.exchange([]):
                received.extend(bodies)
                finished_at = time.perf_counter()
            elif time.perf_counter() - finished_at > STALL:
                raise CheckFailed(f"{len(received)} of {goal} messages came")
        if bodies:
            await worker.settle()
            finished_at = time.perf_counter()

    def check() -> None:
        """Each once, in any order: no peer keeps order among competing consumers."""
        expected = {body(stream, n) for stream, count in enumerate(sent) for n in range(count)}
        if len(received) != len(expected) or set(received) != expected:
            raise CheckFailed(f"the {len(received)} received are not the {len(expected)} sent")

    async def run() -> Figures:
        nonlocal started, finished_at
        started = finished_at = time.perf_counter()
        await together([produce_all(), *map(consume, consumers)])
        return {"rate": len(received) / (finished_at - started), "messages": len(received)}

    return Run(run, check)


async def _request(client: Client, seconds: float) -> Run:
    asker = await client.worker("server", "client", _TOP)
    responder = await client.worker("client", "server", _TOP)
    latencies: list[float] = []
    is_over = False

    async def ask() -> None:
        nonlocal is_over
        deadline = time.perf_counter() + seconds
        while (started := time.perf_counter()) < deadline or len(latencies) < 2:
            question = body(0, len(latencies))
            replies = await asker.exchange([question])
            while not replies and time.perf_counter() - started < STALL:
                replies = await asker.exchange([])
            latencies.append((time.perf_counter() - started) * 1000)
            if replies != [question]:
                raise CheckFailed("a request did not get exactly its own reply")
        await asker.settle()
        is_over = True

    async def respond() -> None:
        questions = list[bytes]()
        while not is_over:
            questions = await responder.exchange(questions)

    async def run() -> Figures:
        await together([ask(), respond()])
        return latency_figures(latencies)

    return Run(run)

"""The workloads that cross a link, between two throwaway daemons."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from brokerd.bench import CheckFailed, scale, speed
from brokerd.bench.speed import Figures
from brokerd.bench.traffic import Consumers, Tally, body, together
from brokerd.bench.trial import Trial
from brokerd.relay import relay
from brokerd.throwaway import throwaway_daemon
from brokerd_client import AsyncBroker, AsyncTransaction, connect_async

_DELAY = 0.05  # each way
_TIMEOUT = 60


@asynccontextmanager
async def _pair(trial: Trial, delay: float = 0) -> AsyncIterator[tuple[scale.Rig, scale.Rig]]:
    parent, size, seconds, _ = trial
    with (
        throwaway_daemon(parent=parent) as near,
        throwaway_daemon("--link", "127.0.0.1:0", parent=parent) as far,
    ):
        async with (
            await connect_async(near.url) as sender,
            await connect_async(far.url) as receiver,
            relay(far.link, delay) as between,
        ):
            await sender.create_service("client")
            await receiver.create_service("server")
            address = between.address if delay else None
            token = await receiver.invite_link("near", allow=["server"], address=address)
            await sender.join_link("far", token)
            yield scale.Rig(near, sender, size, seconds), scale.Rig(far, receiver, size, seconds)


async def stream(delay: float, trial: Trial) -> Figures:
    async with _pair(trial, delay) as (near, far):
        figures = await speed.flow(near.broker, trial.seconds, 4, 100, far.broker)
        await _check_all_acknowledged(near.broker)
        return figures


async def backlog(trial: Trial) -> Figures:
    """Posts pile up while the far daemon is away. Then it returns, and they are received."""
    async with _pair(trial) as (near, far):
        count = near.scaled(1_000_000)
        far.daemon.kill()
        await scale.fill(near.broker, count, lambda tx, n: tx.post("client", "server", body(n, 0)))
        started = time.perf_counter()
        (held,) = await near.broker.view("transmission_summary")
        summary_ms = (time.perf_counter() - started) * 1000
        if held["messages"] != count:
            raise CheckFailed(f"{held['messages']} of {count} messages are held")
        await asyncio.to_thread(far.daemon.start)
        started = time.perf_counter()
        consumers = Consumers(far.broker, "server", Tally(), count)
        await consumers.run(4, top=100, groups=100)
        await _check_all_acknowledged(near.broker)
        return {
            "count": count,
            "rate": count / (consumers.finished_at - started),
            "summary_ms": summary_ms,
            "peak_mb": max(near.memory_megabytes(), far.memory_megabytes()),
        }


async def churn(trial: Trial) -> Figures:
    """Dialogs that the initiator ends first, and as many that the target does. None may remain."""
    async with _pair(trial) as (near, far):
        count, started = near.scaled(100_000), time.perf_counter()

        async def begin(tx: AsyncTransaction, number: int) -> None:
            dialog = await tx.begin_dialog("client", "server")
            await tx.send(dialog, b"", type="end first" if number % 2 else "wait")
            if number % 2 == 0:
                await tx.end(dialog)

        async def end(broker: AsyncBroker, queue: str, left: int) -> None:
            async with broker.transaction() as tx:
                while left:
                    found = await tx.commit_and_receive(queue, groups=100, timeout=_TIMEOUT)
                    if not found:
                        raise CheckFailed(f"{left} dialogs of {queue!r} never finished")
                    for message in found:
                        if message.type != "wait":
                            await tx.end(message.dialog)
                            left -= 1

        ends = [end(far.broker, "server", count), end(near.broker, "client", count // 2)]
        await together([scale.fill(near.broker, count, begin), *ends])
        for rig in (near, far):
            await _check_all_acknowledged(rig.broker)
            if any(service["dialogs"] for service in await rig.broker.view("services")):
                raise CheckFailed("a dialog that both sides ended is still there")
        return {"count": count, "rate": count / (time.perf_counter() - started)}


async def _check_all_acknowledged(broker: AsyncBroker) -> None:
    deadline = time.perf_counter() + _TIMEOUT
    while left := (await broker.status())["transmission_queue"]:
        if time.perf_counter() > deadline:
            raise CheckFailed(f"{left} messages were never acknowledged")
        await asyncio.sleep(0.01)


WORKLOADS: dict[str, Callable[[Trial], Awaitable[Figures]]] = {
    "link": partial(stream, 0),
    "link-delayed": partial(stream, _DELAY),
    "link-backlog": backlog,
    "link-dialogs": churn,
}

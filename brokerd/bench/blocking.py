"""Single through the blocking client: the same pairs, as threads of several processes."""

import asyncio
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.synchronize import Barrier
from typing import NamedTuple

from brokerd.bench import CheckFailed
from brokerd.bench.speed import Figures
from brokerd.bench.traffic import Tally, body, check_empty
from brokerd.bench.trial import PAIRS, Result, Trial
from brokerd_client import Broker, Message, connect

_PROCESSES = 4
_POLL = 0.05
_TIMEOUT = 60

_barrier: Barrier  # in a worker process


class _Share(NamedTuple):
    started: float
    sent: int
    received: list[tuple[float, bytes]]  # each with its time, on a clock that processes share


async def measure(trial: Trial) -> Result:
    context = multiprocessing.get_context("spawn")  # this process has threads, so it cannot fork
    async with trial.rig() as rig:
        with ProcessPoolExecutor(
            _PROCESSES, context, _adopt, (context.Barrier(_PROCESSES),)
        ) as pool:

            async def run() -> Figures:
                work = [
                    pool.submit(_work, rig.daemon.url, process, trial.seconds)
                    for process in range(_PROCESSES)
                ]
                shares = await asyncio.gather(*map(asyncio.wrap_future, work))
                await check_empty(rig.broker, "server")
                return _figures(shares)

            return await trial.against_single(run)


def _figures(shares: list[_Share]) -> Figures:
    # A reader notes the time while it holds the dialog, so this is the order of delivery.
    received = sorted(one for share in shares for one in share.received)
    Tally().check([Message({}, 0, content) for _, content in received])
    sent = sum(share.sent for share in shares)
    if len(received) != sent:
        raise CheckFailed(f"{len(received)} of {sent} messages came")
    elapsed = received[-1][0] - min(share.started for share in shares)
    return {"rate": sent / elapsed, "messages": sent}


def _adopt(barrier: Barrier) -> None:
    global _barrier
    _barrier = barrier


def _work(url: str, process: int, seconds: float) -> _Share:
    streams, all_sent = range(process, PAIRS, _PROCESSES), threading.Event()
    with connect(url) as broker, ThreadPoolExecutor(2 * len(streams)) as threads:
        try:
            consumers = [threads.submit(_consume, broker, all_sent) for _ in streams]
            _barrier.wait(_TIMEOUT)
            started = time.monotonic()
            sent = sum(threads.map(lambda one: _produce(broker, one, started + seconds), streams))
            _barrier.wait(_TIMEOUT)
        except BaseException:
            _barrier.abort()
            raise
        finally:
            all_sent.set()
        return _Share(started, sent, [one for consumer in consumers for one in consumer.result()])


def _produce(broker: Broker, stream: int, deadline: float) -> int:
    with broker.transaction() as tx:
        dialog = tx.begin_dialog("client", "server")
    sent = 0
    while time.monotonic() < deadline or not sent:
        with broker.transaction() as tx:
            tx.send(dialog, body(stream, sent))
        sent += 1
    return sent


def _consume(broker: Broker, all_sent: threading.Event) -> list[tuple[float, bytes]]:
    received = []
    with broker.transaction() as tx:
        while True:
            is_last_look = all_sent.is_set()
            if messages := tx.commit_and_receive("server", top=1, timeout=_POLL):
                received.append((time.monotonic(), messages[0].body))
            elif is_last_look:
                return received

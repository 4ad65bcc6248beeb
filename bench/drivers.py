"""One message a commit on eight connections, through a driver and through the blocking client."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import median

import click

from brokerd.bench import CheckFailed
from brokerd.bench.traffic import body
from brokerd.throwaway import throwaway_daemon
from brokerd_client import connect
from brokerd_client.address import parse

_CONNECTIONS = 8
_START_WITHIN = 3.0  # seconds for every process to connect
_BEGIN = """DECLARE @h uniqueidentifier
    BEGIN DIALOG @h FROM SERVICE client TO SERVICE 'server' SELECT CAST(@h AS char(36))"""
_RECEIVE = "WAITFOR (RECEIVE TOP (1) message_body FROM server), TIMEOUT 100"
#: What sends the message of a given number, and what receives a body.
_Loops = tuple[Callable[[int], object], Callable[[], bytes | None]]
_Opener = Callable[[str, str], _Loops]


def _by_client(url: str, tds: str) -> _Loops:
    broker = connect(url)
    with broker.transaction() as tx:
        dialog = tx.begin_dialog("client", "server")

    def send(number: int) -> None:
        with broker.transaction() as tx:
            tx.send(dialog, body(0, number))

    def receive() -> bytes | None:
        with broker.transaction() as tx:
            return next(
                (message.body for message in tx.receive("server", top=1, timeout=0.1)), None
            )

    return send, receive


def _by_driver(url: str, tds: str) -> _Loops:
    import mssql_python

    place, secret = tds.replace(":", ","), parse(url).secret
    options = f"Server={place};UID=admin;PWD={secret};Encrypt=no"
    cursor = mssql_python.connect(options, autocommit=True).cursor()
    dialog = cursor.execute(_BEGIN).fetchval()

    def send(number: int) -> None:
        cursor.execute("SEND ON CONVERSATION ? (?)", dialog, body(0, number))

    def receive() -> bytes | None:
        return next((row[0] for row in cursor.execute(_RECEIVE).fetchall()), None)

    return send, receive


def _work(
    opener: _Opener, url: str, tds: str, seconds: float | None, start: float
) -> tuple[int, float]:
    """Sends for `seconds`, or with None receives until the queue is empty. Also gives its end."""
    send, receive = opener(url, tds)
    time.sleep(max(0, start - time.time()))
    count, last = 0, start
    while receive() if seconds is None else last < start + seconds:
        if seconds is not None:
            send(count)
        count, last = count + 1, time.time()
    return count, last


def _rates(opener: _Opener, seconds: float) -> tuple[float, float]:
    with (
        throwaway_daemon("--tds", "127.0.0.1:0") as daemon,
        ProcessPoolExecutor(_CONNECTIONS, get_context("spawn")) as pool,
    ):
        with connect(daemon.url) as broker:
            broker.create_service("client")
            broker.create_service("server")
        counts, rates = [], []
        for duration in (seconds, None):
            start = time.time() + _START_WITHIN
            work = partial(_work, opener, daemon.url, daemon.tds, duration, start)
            results = [one.result() for one in [pool.submit(work) for _ in range(_CONNECTIONS)]]
            counts.append(sum(count for count, _ in results))
            rates.append(counts[-1] / (max(end for _, end in results) - start))
    if counts[0] != counts[1]:
        raise CheckFailed(f"{counts[0]} messages were sent, and {counts[1]} received.")
    return rates[0], rates[1]


@click.command()
@click.option("--seconds", default=3.0, show_default=True, help="How long each sends.")
@click.option("--runs", default=3, show_default=True, help="Runs of each, taken in turn.")
def main(seconds: float, runs: int) -> None:
    """Print the medians, in messages a second."""
    samples = [(_rates(_by_client, seconds), _rates(_by_driver, seconds)) for _ in range(runs)]
    for place, loop in enumerate(("SEND", "WAITFOR (RECEIVE)")):
        client, driver = (median(run[side][place] for run in samples) for side in (0, 1))
        click.echo(
            f"{loop}: client {client:,.0f}, driver {driver:,.0f}, ratio {driver / client:.2f}"
        )


if __name__ == "__main__":
    main()

"""`brokerd demo`: an order conversation that survives kill -9."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import click

from brokerd.cli import linked_demo
from brokerd.cli.common import clean_up_on_sigterm, require_cluster_extra
from brokerd.cli.output import say
from brokerd.throwaway import throwaway_daemon
from brokerd_client import Broker, ConnectionLost, Transaction, connect

_TIMEOUT = 30


@click.command()
@click.option("--orders", type=click.IntRange(2, 100_000), default=10, show_default=True)
@click.option("--linked", is_flag=True, help="Use two daemons, and cut their link instead.")
@click.option(
    "--cluster", is_flag=True, help="Use two nodes on PostgreSQL, and destroy the primary."
)
def demo(orders: int, linked: bool, cluster: bool) -> None:
    """Bill some orders on a throwaway daemon, killing it half-way."""
    clean_up_on_sigterm()
    if "data" in click.get_current_context().meta:
        raise click.UsageError("The demo makes its own data directory. Leave out --data.")
    if linked and cluster:
        raise click.UsageError("Pass only one of --linked and --cluster.")
    if linked:
        asyncio.run(linked_demo.run(orders))
        return
    with (
        (_with_cluster if cluster else _with_daemon)() as (url, crash),
        ThreadPoolExecutor(1) as pool,
        connect(url) as broker,
    ):
        broker.create_service("shop")
        broker.create_service("billing")
        for number in range(1, orders + 1):
            with broker.transaction() as tx:
                tx.send(tx.begin_dialog("shop", "billing"), {"order": number}, type="order")
        say(f"shop     placed {orders} orders, each on its own dialog")
        collected = pool.submit(_collect_invoices, broker, orders)
        _bill(broker, crash, orders)
        invoices = collected.result()
        left_open = len(broker.view("conversation_endpoints"))
    if left_open or invoices != Counter(range(1, orders + 1)):
        raise click.ClickException(f"Invoices by order: {dict(invoices)}; {left_open} left open.")
    say(f"shop     received {invoices.total()} invoices and ended its dialogs")
    say(f"Every order was billed exactly once: {orders} orders, 0 lost, 0 repeated.")


@contextmanager
def _with_daemon() -> Iterator[tuple[str, Callable[[], None]]]:
    def crash() -> None:
        daemon.kill()
        say("         *** kill -9: the daemon is dead ***")
        daemon.start()
        say("         *** the daemon is back ***")

    with throwaway_daemon() as daemon:
        say("Started a throwaway daemon, with the services 'shop' and 'billing'.")
        yield daemon.url, crash


@contextmanager
def _with_cluster() -> Iterator[tuple[str, Callable[[], None]]]:
    from brokerd.bench.clusters import throwaway_cluster
    from brokerd.bench.postgres import replicated_postgres

    def crash() -> None:
        primary, started = nodes.primary(), time.monotonic()
        primary.destroy()
        say(f"         *** kill -9, and its disk is gone: the primary {primary.name} is lost ***")
        successor, took = nodes.primary().name, time.monotonic() - started
        say(f"         *** {successor} has taken over, after {took:.1f} s ***")

    require_cluster_extra()
    with replicated_postgres() as postgres, throwaway_cluster(postgres.url) as nodes:
        say("Started a throwaway PostgreSQL with a synchronous replica, and two nodes on it.")
        yield nodes.url, crash


def _bill(broker: Broker, crash: Callable[[], None], orders: int) -> None:
    crashed = False

    def bill_one(tx: Transaction) -> int:
        nonlocal crashed
        (order,) = tx.receive("billing", top=1, timeout=_TIMEOUT)
        tx.reply(order, order.json, type="invoice")
        tx.end(order.dialog)
        number = int(order.json["order"])
        if number > orders // 2 and not crashed:
            crashed = True
            tx.flush()
            say(f"billing  has written the invoice for order {number}, but not committed it")
            crash()
        return number

    for _ in range(orders):
        say(f"billing  billed order {_until_committed(broker, bill_one, 'billing')}")


def _collect_invoices(broker: Broker, orders: int) -> Counter[int]:
    def collect_one(tx: Transaction) -> int:
        invoice, end = tx.receive("shop", timeout=_TIMEOUT)
        tx.end(end.dialog)
        return int(invoice.json["order"])

    return Counter(_until_committed(broker, collect_one, "shop   ") for _ in range(orders))


def _until_committed(broker: Broker, work: Callable[[Transaction], int], who: str) -> int:
    while True:
        try:
            with broker.transaction() as tx:
                return work(tx)
        except ConnectionLost:
            if broker.is_closed:
                raise
            say(f"{who}  was told that its transaction did not commit, and runs it again")


COMMANDS = [demo]
